/* The report on jobs. */
#include "server/core/report.h"

#include "server/core/barrier.h"

#include <string.h>

/* What is left of a frame holds the job's barriers. */
enum { RANKS_BYTES = MAX_FRAME_BYTES / 2 };

static char *state_of(const struct member *member)
{
    if (member->lost)
        return "lost";
    if (!member->session)
        return "left";
    if (!member->connected)
        return "disconnected";
    return barriers_hold_rank(member->attempt, member->rank) ? "waiting" : "running";
}

static Wire__RankInfo *rank_info(struct core *core, const struct member *member)
{
    Wire__RankInfo *info = scratch_message(&core->scratch, &wire__rank_info__descriptor);
    info->rank = member->rank;
    info->state = state_of(member);
    info->host = member->host;
    info->pid = member->pid;
    info->cpus = member->cpus;
    info->gpus = member->gpus;
    info->silent_ms =
        core->now_ms - (member->session ? member->session->heard_ms : member->gone_ms);
    return info;
}

static Wire__JobInfo *job_info(struct core *core, const struct attempt *attempt, const char *host)
{
    Wire__JobInfo *info = scratch_message(&core->scratch, &wire__job_info__descriptor);
    info->name = attempt->job;
    info->user = attempt->user->info->name;
    info->attempt = attempt->by_id.id;
    info->world = attempt->world;
    info->restart = attempt->restart;
    info->state = attempt->failure ? "failed" : "running";
    info->failure = attempt->failure ? attempt->failure : "";
    info->age_ms = core->now_ms - attempt->since_ms;

    size_t size_bytes = 0;
    for (uint32_t rank = 0; rank < attempt->world && !info->truncated; rank++) {
        if (!attempt->ranks[rank] || (*host && strcmp(host, attempt->ranks[rank]->host) != 0))
            continue;
        Wire__RankInfo *entry = rank_info(core, attempt->ranks[rank]);
        SCRATCH_PUSH(&core->scratch, info->ranks, info->n_ranks, entry);
        size_bytes += wire__rank_info__get_packed_size(entry) + 3;
        info->truncated = size_bytes > RANKS_BYTES;
    }
    barriers_report(core, attempt, info);
    return info;
}

static bool wants_job(const struct report *report, const struct attempt *attempt)
{
    if (attempt->user != report->reader && !report->reader->info->admin)
        return false;
    Wire__Party party = WIRE__PARTY__INIT;
    party.user = attempt->user->info->name;
    party.job = attempt->job;
    if (report_wants_party(report, &party))
        return true;
    for (uint32_t rank = 0; rank < attempt->world; rank++) {
        const struct member *member = attempt->ranks[rank];
        if (!member)
            continue;
        party.host = member->host;
        party.login = member->session ? member->session->party->login : "";
        if (report_wants_party(report, &party))
            return true;
    }
    return false;
}

void report_jobs(struct report *report)
{
    struct core *core = report->core;
    uint64_t from = report->from;
    for (struct attempt *attempt; (attempt = ID_FROM(&core->attempts, from, struct attempt, by_id));
         from = attempt->by_id.id + 1) {
        if (!wants_job(report, attempt))
            continue;
        Wire__JobInfo *info = job_info(core, attempt, report->query->host);
        if (!report_has_room(report, &info->base)) {
            report_resume_at(report, attempt->by_id.id);
            return;
        }
        SCRATCH_PUSH(&core->scratch, report->page->jobs, report->page->n_jobs, info);
    }
}

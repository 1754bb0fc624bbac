/* The reports on leases: all of them, and the chain that explains one path or every wait. */
#include "server/core/report.h"

#include "server/core/file.h"
#include "server/core/queue.h"
#include "server/core/series.h"

#include <string.h>

enum {
    /* A page ends after this many leases, wanted or not, so that no report stalls renewals. */
    LEASES_EXAMINED = 20000,
    /* A chain has so many holders, waiters, and others that those lead to. Each kind has its own
     * share, so that a million holders cannot hide one waiter. */
    WHY_SHARE = 300,
    WHY_FILES = 100,
};

static int64_t expires_ms(const struct lease *lease)
{
    const struct lease_terms *terms = lease_read_terms(lease);
    if (lease->waiting)
        return terms->call->deadline_ms;
    if (terms->lapse.serial || !lease->session)
        return terms->lapse.due_ms;
    return lease->session->expiry.due_ms;
}

/* It leaves out the paths that the reader may not see. */
static Wire__LeaseInfo *lease_info(struct report *report, const struct lease *lease)
{
    struct core *core = report->core;
    const struct lease_terms *terms = lease_read_terms(lease);
    Wire__LeaseInfo *info = scratch_message(&core->scratch, &wire__lease_info__descriptor);
    size_t path_bytes = 0;
    CLAIM_EACH (claim, lease) {
        if (user_may(report->reader, ACCESS_READ, claim->path) && path_bytes < PAGE_BYTES) {
            SCRATCH_PUSH(&core->scratch, info->paths, info->n_paths, claim->path);
            path_bytes += strlen(claim->path);
        }
    }
    info->token = lease_token(lease);
    info->state = lease->waiting ? "waiting" : lease_is_valid(lease) ? "held" : "ending";
    info->mode = terms->version ? "pin" : lease->shared ? "shared" : "exclusive";
    info->holder = (Wire__Party *)lease_party(lease);
    info->age_ms = core->now_ms - lease->since_ms;
    info->expires_in_ms = expires_ms(lease) > core->now_ms ? expires_ms(lease) - core->now_ms : 0;
    info->detached = terms->detached_ttl_ms != 0;
    info->connected = lease->session && lease->session->peer;
    info->version = terms->version ? version_number(terms->version) : NO_VERSION;
    info->within = terms->within;

    struct claim *blockers[MAX_BLOCKERS];
    size_t count = lease->waiting ? queue_blockers(core, lease, blockers) : 0;
    for (size_t i = 0; i < count; i++)
        SCRATCH_PUSH(&core->scratch, info->waits_for, info->n_waits_for,
                     lease_token(blockers[i]->lease));
    return info;
}

static bool wants_lease(const struct report *report, const struct lease *lease)
{
    if (lease->passed_on || !report_wants_party(report, lease_party(lease)))
        return false;
    CLAIM_EACH (claim, lease)
        if (report_wants_path(report, claim->path))
            return true;
    return false;
}

static bool add_lease(struct report *report, const struct lease *lease)
{
    Wire__LeaseInfo *info = lease_info(report, lease);
    if (!report_has_room(report, &info->base))
        return false;
    SCRATCH_PUSH(&report->core->scratch, report->page->leases, report->page->n_leases, info);
    return true;
}

void report_leases(struct report *report)
{
    uint64_t from = report->from;
    size_t examined = 0, limit = report->query->limit;
    for (struct lease *lease;
         (lease = ID_FROM(&report->core->leases, from, struct lease, by_token));
         from = lease_token(lease) + 1) {
        if (examined++ == LEASES_EXAMINED || (limit && report->page->n_leases == limit) ||
            (wants_lease(report, lease) && !add_lease(report, lease))) {
            report_resume_at(report, lease_token(lease));
            return;
        }
    }
}

struct chain {
    struct core *core;
    struct report *report;
    struct lease **leases;
    size_t count;
    size_t room; /* What is left of the current share. */
};

static enum claim_step add_to_chain(void *context, struct claim *claim)
{
    struct chain *chain = context;
    if (claim->lease->visited)
        return CLAIM_NEXT;
    if (chain->room == 0) {
        chain->report->page->truncated = true;
        return CLAIM_STOP;
    }
    chain->room--;
    SCRATCH_PUSH(&chain->core->scratch, chain->leases, chain->count, claim->lease);
    claim->lease->visited = true;
    return CLAIM_NEXT;
}

/* A waiter leads to those in its way, and a holder to what its own session waits for. */
static void follow(struct chain *chain, const struct lease *lease)
{
    if (lease->waiting) {
        struct claim *blockers[MAX_BLOCKERS];
        size_t count = queue_blockers(chain->core, lease, blockers);
        for (size_t i = 0; i < count; i++)
            add_to_chain(chain, blockers[i]);
        return;
    }
    for (uint32_t slot = 0; lease->session && slot < lease->session->call_count; slot++) {
        const struct call *call = lease->session->calls[slot];
        if (call && call->wait == &QUEUE_WAIT)
            add_to_chain(chain, lease_first_claim(call->subject));
    }
    if (lease->terms)
        LIST_EACH (struct lease_terms, child, &lease->terms->children, in_parent)
            add_to_chain(chain, lease_first_claim(child->lease));
}

static void add_file(struct report *report, const struct file *file)
{
    static char *const states[] = {"sealed", "absent", "dirty"};
    struct core *core = report->core;
    if (report->page->n_files == WHY_FILES)
        return;
    Wire__FileInfo *info = scratch_message(&core->scratch, &wire__file_info__descriptor);
    info->path = (char *)file->path;
    info->state = file->step_count > 0 ? "unfinished" : states[file->state];
    info->size_bytes = file->size_bytes;
    info->token = file->token;
    info->committed_ms = file->committed_ms;
    info->version = file->version ? version_number(file->version) : NO_VERSION;
    SCRATCH_PUSH(&core->scratch, report->page->files, report->page->n_files, info);
}

/* The path's own record, a dirty folder above it, and what is unfinished beneath it. */
static void add_files(struct report *report, const char *path)
{
    struct core *core = report->core;
    const struct file *own = file_find(core, path);
    if (own)
        add_file(report, own);
    for (const struct file *file = file_above(core, path); file;
         file = file_above(core, file->path))
        if (file->state == WIRE__FILE_STATE__DIRTY)
            add_file(report, file);
    PATH_EACH (struct file, file, &core->unfinished, path, in_unfinished) {
        if (report->page->n_files == WHY_FILES)
            break;
        if (file != own)
            add_file(report, file);
    }
}

static void add_holders(struct chain *chain, const char *path)
{
    struct core *core = chain->core;
    claims_in_conflict(core, CLAIMS_HELD, 0, path, false, add_to_chain, chain);
    const struct series *series =
        CONTAINER(path_map_covering(&core->series, path, strlen(path)), struct series, by_path);
    if (series)
        ID_EACH (struct version, version, &series->versions, by_number)
            claims_in_conflict(core, CLAIMS_HELD, version->by_id.id, path, false, add_to_chain,
                               chain);
}

static enum claim_step add_waiter(void *context, struct claim *claim)
{
    struct chain *chain = context;
    const struct report *report = chain->report;
    /* One who waits for a folder above the reader's own is in the reader's way. */
    if (!*report->query->path && !user_may(report->reader, ACCESS_READ, claim->path))
        return CLAIM_NEXT_PATH;
    return report_wants_party(report, lease_party(claim->lease)) ? add_to_chain(chain, claim)
                                                                 : CLAIM_NEXT;
}

void report_why(struct report *report)
{
    const char *path = report->query->path;
    struct chain chain = {report->core, report, .room = WHY_SHARE};
    if (*path) {
        add_holders(&chain, path);
        chain.room = WHY_SHARE;
        claims_in_conflict(report->core, CLAIMS_WAITING, 0, path, false, add_waiter, &chain);
        add_files(report, path);
    } else {
        claims_each_waiting(report->core, add_waiter, &chain);
    }
    chain.room = WHY_SHARE;
    for (size_t i = 0; i < chain.count; i++)
        follow(&chain, chain.leases[i]);

    for (size_t i = 0; i < chain.count; i++) {
        chain.leases[i]->visited = false;
        if (report->size_bytes > PAGE_BYTES || !add_lease(report, chain.leases[i]))
            report->page->truncated = true;
    }
}

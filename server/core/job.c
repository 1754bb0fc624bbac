#include "server/core/job.h"

#include "proto/text.h"
#include "server/core/barrier.h"
#include "server/core/draft.h"
#include "server/core/history.h"

#include <string.h>

enum { LINGER_MS = 10 * 60 * 1000, FAILURE_BYTES = 1000 };

struct attempt *attempt_find(struct core *core, uint64_t id)
{
    return ID_FIND(&core->attempts, id, struct attempt, by_id);
}

static const char *name_of(struct core *core, const struct user *user, const char *job)
{
    return scratch_printf(&core->scratch, "%s/%s", user->info->name, job);
}

static struct attempt *latest_attempt(struct core *core, const struct user *user, const char *job)
{
    return NAME_FIND(&core->attempts_by_name, name_of(core, user, job), struct attempt, by_name);
}

static void give_up_name(struct core *core, struct attempt *attempt)
{
    if (attempt->by_name.name)
        name_map_remove(&core->attempts_by_name, &attempt->by_name);
    free((char *)attempt->by_name.name);
    attempt->by_name.name = NULL;
}

static void free_member(struct member *member)
{
    if (!member)
        return;
    free(member->host);
    free(member->cpus);
    free(member->gpus);
    free(member);
}

void attempt_forget(struct core *core, struct attempt *attempt)
{
    struct error error;
    error_format(&error, STATUS_LOST, "job %s has ended: all its ranks have left", attempt->job);
    barriers_refuse(core, attempt, &error);
    writers_end(core, &attempt->writers, offsetof(struct writer, in_attempt));

    state_delete(core, attempt->by_id.id);
    give_up_name(core, attempt);
    id_map_remove(&core->attempts, &attempt->by_id);
    timer_cancel(core, &attempt->linger);
    attempt->user->used[QUOTA_RANKS] -= attempt->world;
    for (uint32_t rank = 0; rank < attempt->world; rank++)
        free_member(attempt->ranks[rank]);
    for (size_t i = 0; i < OPENINGS_KEPT; i++)
        free_message(attempt->openings[i]);
    free(attempt->ranks);
    free(attempt->job);
    free(attempt->failure);
    free(attempt->earlier_failure);
    free(attempt);
}

static void on_linger_end(struct core *core, struct timer *timer)
{
    struct attempt *attempt = CONTAINER(timer, struct attempt, linger);
    if (attempt->present == 0)
        attempt_forget(core, attempt);
}

static struct attempt *create_attempt(struct core *core, uint64_t id, const Ledger__Attempt *row)
{
    struct attempt *attempt = NEW(struct attempt);
    attempt->by_id.id = id;
    attempt->user = user_named(core, row->user);
    attempt->job = copy_text(row->job);
    attempt->world = row->world;
    attempt->restart = row->restart;
    attempt->since_ms = state_time_of(core, row->started_ms);
    attempt->failure = copy_unless_empty(row->failure);
    attempt->ranks = must(calloc(row->world, sizeof *attempt->ranks));
    list_init(&attempt->writers);
    attempt->user->used[QUOTA_RANKS] += attempt->world;

    struct attempt *earlier = latest_attempt(core, attempt->user, row->job);
    if (earlier) {
        attempt->earlier_failure = earlier->failure ? copy_text(earlier->failure) : NULL;
        give_up_name(core, earlier);
    }
    attempt->by_name.name = copy_text(name_of(core, attempt->user, row->job));
    name_map_add(&core->attempts_by_name, &attempt->by_name);
    id_map_add(&core->attempts, &attempt->by_id);
    return attempt;
}

static void save_attempt(struct core *core, const struct attempt *attempt)
{
    Ledger__Attempt row = LEDGER__ATTEMPT__INIT;
    row.user = attempt->user->info->name;
    row.job = attempt->job;
    row.world = attempt->world;
    row.restart = attempt->restart;
    row.started_ms = state_date_of(core, attempt->since_ms);
    row.failure = attempt->failure;
    STATE_SAVE(core, attempt->by_id.id, ATTEMPT, attempt, &row);
}

static void fail(struct core *core, struct attempt *attempt, const Wire__Party *by,
                 const char *failure)
{
    if (attempt->failure)
        return;
    attempt->failure = copy_text(failure);
    save_attempt(core, attempt);
    history_add(core, "lost", by, "", "job %s: %s", attempt->job, failure);

    struct error error;
    (void)attempt_refusal(attempt, &error);
    barriers_refuse(core, attempt, &error);
    writers_end(core, &attempt->writers, offsetof(struct writer, in_attempt));
    for (uint32_t rank = 0; rank < attempt->world; rank++)
        if (attempt->ranks[rank] && attempt->ranks[rank]->session)
            session_probe(core, attempt->ranks[rank]->session);
}

static void lose(struct core *core, struct member *member, const char *how, const char *why)
{
    member->lost = member->lost || !member->attempt->failure;
    fail(core, member->attempt, member->session->party,
         scratch_printf(&core->scratch, "rank %u on %s %s: %.*s", member->rank, member->host, how,
                        TEXT_START(why, FAILURE_BYTES)));
}

static void count_connection(struct member *member, bool connected)
{
    if (member->connected != connected)
        member->attempt->disconnected += connected ? -1U : 1U;
    member->connected = connected;
}

void members_note_connection(struct session *session)
{
    LIST_EACH (struct member, member, &session->members, in_session)
        count_connection(member, session->peer != NULL);
}

/* So that others are told the rank of whoever they wait for. */
static void label_session(struct session *session, const struct member *member)
{
    Wire__Party party = *session->party;
    party.job = member->attempt->job;
    party.rank = (int32_t)member->rank;
    Wire__Party *labelled = copy_message(&party);
    free_message(session->party);
    session->party = labelled;
}

static struct member *create_member(struct core *core, uint64_t id, struct attempt *attempt,
                                    struct session *session, const Ledger__Member *row)
{
    struct member *member = NEW(struct member);
    *member = (struct member){
        .by_id.id = id,
        .attempt = attempt,
        .session = session,
        .rank = row->rank,
        .connected = true,
        .host = copy_text(session->party->host),
        .cpus = must(strndup(row->cpus, (size_t)text_fit(row->cpus, MAX_NAME_BYTES))),
        .gpus = must(strndup(row->gpus, (size_t)text_fit(row->gpus, MAX_NAME_BYTES))),
        .pid = session->party->pid,
    };
    free_member(attempt->ranks[row->rank]);
    attempt->ranks[row->rank] = member;
    attempt->present++;
    id_map_add(&core->members, &member->by_id);
    list_append(&session->members, &member->in_session);
    count_connection(member, session->peer != NULL);
    label_session(session, member);
    return member;
}

static void remove_member(struct core *core, struct member *member)
{
    struct attempt *attempt = member->attempt;
    state_delete(core, member->by_id.id);
    id_map_remove(&core->members, &member->by_id);
    list_remove(&member->in_session);
    count_connection(member, true);
    member->session = NULL;
    member->gone_ms = core->now_ms;
    if (--attempt->present > 0)
        return;
    if (attempt->failure)
        timer_set(core, &attempt->linger, core->now_ms + LINGER_MS, on_linger_end);
    else
        attempt_forget(core, attempt);
}

void members_end_with_session(struct core *core, struct session *session, const char *loss)
{
    LIST_EACH (struct member, member, &session->members, in_session) {
        if (loss)
            lose(core, member, "was lost", loss);
        remove_member(core, member);
    }
}

void members_list_ended(struct core *core, struct session *session, Wire__Standing *standing)
{
    LIST_EACH (struct member, member, &session->members, in_session) {
        if (!member->attempt->failure)
            continue;
        Wire__Ended *ended = scratch_message(&core->scratch, &wire__ended__descriptor);
        ended->id = member->by_id.id;
        ended->reason = member->attempt->failure;
        SCRATCH_PUSH(&core->scratch, standing->members, standing->n_members, ended);
    }
}

static struct member *find_member(struct core *core, const struct call *call, uint64_t id)
{
    struct member *member = ID_FIND(&core->members, id, struct member, by_id);
    return member && member->attempt->user == call->session->user ? member : NULL;
}

enum status member_of_call(struct core *core, const struct call *call, uint64_t id,
                           struct member **member, struct error *error)
{
    *member = find_member(core, call, id);
    if (!*member)
        return error_set(error, STATUS_LOST, "this rank has left its job, or was lost");
    return (*member)->attempt->failure ? attempt_refusal((*member)->attempt, error) : STATUS_OK;
}

static struct member *first_member(const struct attempt *attempt, bool connected)
{
    for (uint32_t rank = 0; rank < attempt->world; rank++) {
        struct member *member = attempt->ranks[rank];
        if (member && member->session && member->connected == connected)
            return member;
    }
    return NULL;
}

/* An open connection proves little, since a host that died closes none. So the refusal stands only
 * once the holder has renewed; if it expires instead, the newcomer gets in. */
static void challenge(struct core *core, struct call *call, const struct member *holder)
{
    struct session *newcomer = call->session;
    if (newcomer->challenge.member != holder->by_id.id) {
        newcomer->challenge.member = holder->by_id.id;
        newcomer->challenge.renewals = holder->session->renewals;
    }
    call->again = newcomer->challenge.renewals == holder->session->renewals;
    if (call->again)
        session_probe(core, holder->session);
    else
        newcomer->challenge.member = 0;
}

/* A requeued job and its resubmission may share a name, but each counts its own restarts. */
static bool counts_restarts_alike(const struct session *newcomer, const struct member *member)
{
    const char *ours = newcomer->party->allocation;
    const char *theirs = member ? member->session->party->allocation : "";
    return !*ours || !*theirs || strcmp(ours, theirs) == 0;
}

/* Refuses the newcomer, ends the running attempt, or finds that it has room. */
static enum status make_way(struct core *core, struct call *call, struct attempt *attempt,
                            const Wire__Join *join, struct error *error)
{
    struct member *holder = join->rank < attempt->world ? attempt->ranks[join->rank] : NULL;
    holder = holder && holder->session ? holder : NULL;
    const char *newcomer = party_text(core, call->session->party);
    bool comparable =
        join->restart != attempt->restart &&
        counts_restarts_alike(call->session, holder ? holder : first_member(attempt, true));
    if (comparable && join->restart > attempt->restart) {
        fail(core, attempt, call->session->party,
             scratch_printf(&core->scratch, "its launcher restarted it, as %s", newcomer));
        return STATUS_OK;
    }
    if (comparable && join->restart < attempt->restart)
        return error_set(error, STATUS_LOST,
                         "job %s has been restarted: it is at restart %u, and this process at %u",
                         join->job, attempt->restart, join->restart);
    if (holder && !holder->connected) {
        lose(core, holder, "was disconnected, and replaced", newcomer);
        return STATUS_OK;
    }
    if (attempt->disconnected > 0) {
        call->again = true;
        return error_set(error, STATUS_TIMEOUT,
                         "job %s admits nobody until %s, which is disconnected, is back or lost",
                         join->job, party_text(core, first_member(attempt, false)->session->party));
    }
    if (join->world != attempt->world) {
        holder = first_member(attempt, true);
        challenge(core, call, holder);
        return error_set(error, STATUS_CONFLICT,
                         "job %s has a world size of %u, not %u, according to %s; use the same "
                         "size, or another job name",
                         join->job, attempt->world, join->world,
                         party_text(core, holder->session->party));
    }
    if (holder) {
        challenge(core, call, holder);
        return error_set(error, STATUS_CONFLICT,
                         "rank %u of job %s is taken by %s; stop that, or use another job name",
                         join->rank, join->job, party_text(core, holder->session->party));
    }
    return STATUS_OK;
}

static enum status check_join(const Wire__Join *join, struct error *error)
{
    if (join->world < 1 || join->world > MAX_RANKS)
        return error_set(error, STATUS_INVALID, "a world size must be from 1 to the limit of %d",
                         MAX_RANKS);
    if (join->rank >= join->world)
        return error_set(error, STATUS_INVALID,
                         "there is no rank %u in a world of %u: ranks count from 0", join->rank,
                         join->world);
    return state_check_name("job name", join->job, error);
}

static void answer_join(struct core *core, struct call *call, const struct member *member)
{
    Wire__Membership membership = WIRE__MEMBERSHIP__INIT;
    membership.member = member->by_id.id;
    membership.attempt = member->attempt->by_id.id;
    membership.guest = member->session != call->session;
    call_answer(core, call, REPLY(MEMBERSHIP, membership, &membership), KEEP_DURABLY);
}

static struct attempt *begin_attempt(struct core *core, const struct user *user,
                                     const Wire__Join *join)
{
    Ledger__Attempt row = LEDGER__ATTEMPT__INIT;
    row.user = user->info->name;
    row.job = join->job;
    row.world = join->world;
    row.restart = join->restart;
    row.started_ms = core->wall_ms;
    struct attempt *attempt = create_attempt(core, state_new_id(core), &row);
    save_attempt(core, attempt);
    return attempt;
}

enum status job_handle_join(struct core *core, struct call *call, const Wire__Request *request,
                            struct error *error)
{
    const Wire__Join *join = request->join;
    struct user *user = call->session->user;
    if (check_join(join, error))
        return error->status;

    struct member *wrapper = find_member(core, call, join->wrapper);
    if (wrapper && wrapper->rank == join->rank && wrapper->attempt->world == join->world &&
        strcmp(wrapper->attempt->job, join->job) == 0) {
        if (wrapper->attempt->failure)
            return attempt_refusal(wrapper->attempt, error);
        label_session(call->session, wrapper);
        answer_join(core, call, wrapper);
        return STATUS_OK;
    }

    struct attempt *attempt = latest_attempt(core, user, join->job);
    if (attempt && !attempt->failure && make_way(core, call, attempt, join, error))
        return error->status;
    if (!attempt || attempt->failure) {
        if (user_check_quota(core, user, QUOTA_RANKS, join->world, error))
            return error->status;
        attempt = begin_attempt(core, user, join);
    }

    Ledger__Member row = LEDGER__MEMBER__INIT;
    row.attempt = attempt->by_id.id;
    row.session = call->session->by_id.id;
    row.rank = join->rank;
    row.cpus = join->cpus;
    row.gpus = join->gpus;
    struct member *member = create_member(core, state_new_id(core), attempt, call->session, &row);
    row.cpus = member->cpus;
    row.gpus = member->gpus;
    STATE_SAVE(core, member->by_id.id, MEMBER, member, &row);
    answer_join(core, call, member);
    return STATUS_OK;
}

enum status job_handle_leave(struct core *core, struct call *call, const Wire__Request *request,
                             struct error *error)
{
    (void)error;
    struct member *member = find_member(core, call, request->leave->member);
    if (member && *request->leave->failure)
        lose(core, member, "failed", request->leave->failure);
    if (member && member->session == call->session)
        remove_member(core, member);
    call_answer(core, call, NULL, KEEP_NOT);
    return STATUS_OK;
}

bool attempt_load(struct core *core, uint64_t id, const Ledger__Row *loaded)
{
    const Ledger__Attempt *row = loaded->attempt;
    if (row->world < 1 || row->world > MAX_RANKS || !*row->user)
        return false;
    struct attempt *attempt = create_attempt(core, id, row);
    timer_set(core, &attempt->linger, core->now_ms + LINGER_MS, on_linger_end);
    return true;
}

bool member_load(struct core *core, uint64_t id, const Ledger__Row *loaded)
{
    const Ledger__Member *row = loaded->member;
    struct attempt *attempt = attempt_find(core, row->attempt);
    struct session *session = session_find(core, row->session);
    return attempt && session && row->rank < attempt->world && !attempt->ranks[row->rank] &&
           create_member(core, id, attempt, session, row);
}

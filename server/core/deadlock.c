/* The search runs backwards, from what the new waiter keeps from others to those who wait for that,
 * and so on. It is a deadlock if it comes to the new waiter. One that holds nothing, as most do,
 * keeps nothing from anyone, and costs nothing. */
#include "server/core/deadlock.h"

#include "server/core/history.h"
#include "server/core/queue.h"

enum { STEPS_NAMED = 6 };

/* A waiter that cannot go on until the new one does. */
struct stuck {
    struct lease *waiter;
    struct claim *behind; /* The claim that it waits for. */
    size_t cause;         /* The entry that keeps that claim where it is. */
};

struct search {
    struct core *core;
    struct stuck *stuck; /* Entry 0 is the new waiter. */
    size_t count;
    struct stuck step; /* The claim and the cause being followed. */
};

static enum claim_step note_stuck(void *context, struct claim *claim)
{
    struct search *search = context;
    const struct claim *behind = search->step.behind;
    if (behind->lease->waiting && lease_token(claim->lease) <= lease_token(behind->lease))
        return CLAIM_NEXT;
    search->step.waiter = claim->lease;
    if (claim->lease == search->stuck[0].waiter)
        return CLAIM_STOP;
    if (!claim->lease->visited)
        SCRATCH_PUSH(&search->core->scratch, search->stuck, search->count, search->step);
    claim->lease->visited = true;
    return CLAIM_NEXT;
}

/* Notes who waits for `lease`. True if the new waiter does. */
static bool follow(struct search *search, struct lease *lease)
{
    CLAIM_EACH (claim, lease) {
        search->step.behind = claim;
        if (claims_in_conflict(search->core, CLAIMS_WAITING, claim->scope, claim->path,
                               lease->shared, note_stuck, search))
            return true;
    }
    return false;
}

/* A waiter keeps from others its place in line, its thread's leases, and those that it is within.
 */
static bool follow_all_kept_by(struct search *search, struct lease *waiter)
{
    if (waiter != search->stuck[0].waiter && follow(search, waiter))
        return true;
    if (waiter->owner)
        LIST_EACH (struct lease, held, &waiter->session->leases, in_session)
            if (held->owner == waiter->owner && follow(search, held))
                return true;
    for (struct lease *outer = waiter;
         lease_is_valid(outer = lease_find(search->core, lease_read_terms(outer)->within));)
        if (follow(search, outer))
            return true;
    return false;
}

static const char *describe_cycle(struct search *search)
{
    struct core *core = search->core;
    struct lease *waiter = search->stuck[0].waiter;
    const char *text = "";
    struct stuck step = search->step;
    for (int named = 0; named < STEPS_NAMED; named++, step = search->stuck[step.cause]) {
        text = scratch_printf(&core->scratch, "%s%s", text,
                              queue_describe_claim(core, lease_user(waiter), step.behind));
        if (step.cause == 0)
            return scratch_printf(&core->scratch, "%s, and cannot let go until this request ends",
                                  text);
        text = scratch_printf(&core->scratch, "%s, and waits because ", text);
    }
    return scratch_printf(&core->scratch, "%sof others who wait for this caller", text);
}

enum status deadlock_check(struct core *core, struct lease *waiter, struct error *error)
{
    struct search search = {core};
    SCRATCH_PUSH(&core->scratch, search.stuck, search.count, (struct stuck){waiter});
    bool found = false;
    for (size_t i = 0; i < search.count && !found; i++) {
        search.step.cause = i;
        found = follow_all_kept_by(&search, search.stuck[i].waiter);
    }
    for (size_t i = 0; i < search.count; i++)
        search.stuck[i].waiter->visited = false;

    if (!found)
        return STATUS_OK;
    return error_set(error, STATUS_CONFLICT,
                     "waiting for %s would deadlock: %s. Ask for all the paths in one lease",
                     lease_first_claim(waiter)->path, describe_cycle(&search));
}

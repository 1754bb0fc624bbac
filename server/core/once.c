#include "server/core/once.h"

#include "server/core/lease.h"

#include <string.h>

enum { REMEMBERED_MS = 7 * 24 * 60 * 60 * 1000 };

struct once {
    struct name_node by_path;
    uint64_t id;
    struct timer expiry;
    char path[];
};

static void forget(struct core *core, struct timer *timer)
{
    struct once *once = CONTAINER(timer, struct once, expiry);
    state_delete(core, once->id);
    timer_cancel(core, timer);
    name_map_remove(&core->onces, &once->by_path);
    free(once);
}

static void remember(struct core *core, uint64_t id, const Ledger__Once *row)
{
    size_t size = strlen(row->path) + 1;
    struct once *once = must(calloc(1, sizeof *once + size));
    once->by_path.name = memcpy(once->path, row->path, size);
    once->id = id;
    name_map_add(&core->onces, &once->by_path);
    timer_set(core, &once->expiry, state_time_of(core, row->done_ms) + REMEMBERED_MS, forget);
}

enum status once_handle(struct core *core, struct call *call, const Wire__Request *request,
                        struct error *error)
{
    const Wire__Once *once = request->once;
    struct lease *lease;
    if (user_check_path(call->session->user, ACCESS_WRITE, once->path, error) ||
        (once->token && lease_for_writing(core, call, once->token, once->path, &lease, error)))
        return error->status;

    Wire__Outcome outcome = WIRE__OUTCOME__INIT;
    outcome.done = name_map_seek(&core->onces, once->path, MAP_EQUAL) != NULL;
    if (once->token && !outcome.done) {
        if (state_check_room(core, 1, error))
            return error->status;
        Ledger__Once row = LEDGER__ONCE__INIT;
        row.path = once->path;
        row.done_ms = core->wall_ms;
        uint64_t id = state_new_id(core);
        remember(core, id, &row);
        STATE_SAVE(core, id, ONCE, once, &row);
        outcome.done = true;
    }
    call_answer(core, call, REPLY(OUTCOME, outcome, &outcome), KEEP_NOT);
    return STATUS_OK;
}

bool once_load(struct core *core, uint64_t id, const Ledger__Row *row)
{
    if (!*row->once->path || name_map_seek(&core->onces, row->once->path, MAP_EQUAL))
        return false;
    remember(core, id, row->once);
    return true;
}

void onces_free(struct core *core)
{
    for (struct once *once; (once = NAME_AFTER(&core->onces, "", struct once, by_path));)
        forget(core, &once->expiry);
}

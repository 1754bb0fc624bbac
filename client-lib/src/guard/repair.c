/* Finishes dead writers' commits, as repair.h explains. copyhold_acquire() is here because its
 * caller will use final names directly, and so must find them repaired. */
#include "client-lib/src/guard/repair.h"

#include "client-lib/src/guard/strategy.h"
#include "client-lib/src/session/api.h"
#include "proto/common/bounds.h"

#include <assert.h>
#include <stdlib.h>

static enum status repair_keys(struct guard *guard, const struct string_list *keys, size_t *count)
{
    assert(keys->count > 0 && keys->count <= MAX_LEASE_PATHS);
    struct change change = {.root = keys->at[0], .is_repair = true};
    enum status status = change_lease(guard, &change, keys);

    /* Someone else may have been quicker, and then there is nothing to do. */
    change.items = change.unfinished.items;
    if (!status && change.items.count > 0) {
        status = change_prepare(guard, &change);
        if (!status)
            status = change_apply(guard, &change);
    }
    if (!status && count)
        *count += change.items.count;
    status = change_end(guard, &change, status);
    if (status == STATUS_DENIED)
        return guard_fail(guard, STATUS_INCOMPLETE,
                          "%s is incomplete: its writer died after the commit, and you may not "
                          "finish the write (%s); %s",
                          guard_show(guard, change.root), guard->error.message,
                          guard->strategy->stages_in_uploads
                              ? "ask someone who may write there to run `copyhold gc`"
                              : "`copyhold get` can read it meanwhile");
    return status;
}

enum status repair_items(struct guard *guard, const struct item_list *items, size_t *count)
{
    struct string_list keys = items_keys(guard, items);
    enum status status = guard_check(guard);
    for (size_t first = 0; first < keys.count && !status;) {
        struct string_list some = {keys.at + first, guard_keys_that_fit(&keys, first)};
        struct arena mark = guard->arena;
        status = repair_keys(guard, &some, count);
        arena_rewind(&guard->arena, &mark);
        first += some.count;
    }
    return status;
}

enum status repair_path(struct guard *guard, size_t *count)
{
    struct arena mark = guard->arena;
    struct string_list keys = guard_one_key(guard, guard->key);
    struct records records;
    enum status status =
        records_list(guard, (struct records_query){&keys, .only_unfinished = true}, &records);
    for (size_t i = 0; i < records.above.count && !status; i++) {
        struct item *item = records.above.at[i];
        if (item->record->n_unfinished > 0)
            list_add(&guard->arena, &records.items, item);
    }
    if (!status)
        status = repair_items(guard, &records.items, count);
    arena_rewind(&guard->arena, &mark);
    return status;
}

enum status repair_and_acquire(struct guard *guard, bool shared, struct held_lease *held)
{
    struct string_list keys = guard_one_key(guard, guard->key);
    for (int attempt = 0; attempt < MAX_REPAIRS; attempt++) {
        enum status status = guard_acquire(guard, &keys, shared, held);
        if (status || !lease_grant(held->lease)->unfinished)
            return status;
        /* The lease may be shared, and a repair needs an exclusive one. So give it back first. */
        guard_release(guard, held, STATUS_OK);
        status = repair_path(guard, NULL);
        if (status)
            return status;
    }
    return repair_gave_up(guard->key, &guard->error);
}

static enum status find_unreadable(struct guard *guard, const struct string_list *keys,
                                   const struct held_lease *held, struct item_list *found)
{
    if (!guard->strategy->find_unreadable || !lease_grant(held->lease)->unfinished)
        return STATUS_OK;
    struct records records;
    enum status status =
        records_list(guard, (struct records_query){keys, .only_unfinished = true}, &records);
    return status ? status : guard->strategy->find_unreadable(guard, &records.items, found);
}

enum status repair_and_read(struct guard *guard, bool recallable, struct held_lease *held)
{
    struct string_list keys = guard_one_key(guard, guard->key);
    struct backoff backoff = backoff_start(&guard->store_deadline, guard->deadline.store_wait_ms);
    struct error failure = {0};
    for (int repairs = 0; repairs < MAX_REPAIRS;) {
        struct item_list unreadable = {0};
        enum status status = recallable ? guard_acquire_recallable(guard, &keys, held)
                                        : guard_acquire(guard, &keys, true, held);
        if (!status)
            status = find_unreadable(guard, &keys, held, &unreadable);
        if (status || unreadable.count == 0)
            return status;
        guard_release(guard, held, STATUS_OK);
        /* Each repair adds a step to the record, so one that has failed is not tried again. */
        if (!failure.status) {
            repairs++;
            status = repair_items(guard, &unreadable, NULL);
            failure = status == STATUS_INCOMPLETE ? guard->error : failure;
        }
        if (status && status != STATUS_INCOMPLETE)
            return status;
        if (failure.status && !backoff_pause(&backoff, &failure))
            return guard_fail(guard, failure.status, "%s", failure.message);
    }
    return repair_gave_up(guard->key, &guard->error);
}

enum status repair_gave_up(const char *key, struct error *error)
{
    return error_set(error, STATUS_INCOMPLETE,
                     "%s still has an unfinished write after %d repairs; its writers keep dying, "
                     "and `copyhold history` names them",
                     key, MAX_REPAIRS);
}

/* ---- Leases for the caller's own use ---- */

struct acquisition {
    copyhold_session *session;
    copyhold_lease_request options;
    struct deadline deadline;
    Wire__Acquire request; /* Its paths are to be freed. */
    struct error error;
};

static enum status resolve_paths(struct acquisition *call)
{
    const copyhold_lease_request *options = &call->options;
    if (!options->paths || options->path_count == 0)
        return error_set(&call->error, STATUS_INVALID, "a lease needs at least one path");
    if (options->path_count > MAX_LEASE_PATHS)
        return error_set(&call->error, STATUS_INVALID,
                         "a lease on %zu paths is over the limit of %d; lease their folder",
                         options->path_count, MAX_LEASE_PATHS);
    call->request.paths = calloc(options->path_count, sizeof *call->request.paths);
    if (!call->request.paths)
        return error_no_memory(&call->error);

    enum status status = STATUS_OK;
    for (size_t i = 0; i < options->path_count && !status; i++) {
        if (!options->paths[i])
            return error_set(&call->error, STATUS_INVALID, "a path of the lease is NULL");
        struct location location = {0};
        status = location_resolve(session_welcome(call->session), options->paths[i], &location,
                                  &call->error);
        call->request.paths[call->request.n_paths++] = location.key;
        location.key = NULL;
        location_free(&location);
    }
    return status;
}

static enum status begin_acquire(struct acquisition *call, copyhold_session *session,
                                 const copyhold_lease_request *options, const void *result)
{
    struct error *error = &call->error;
    call->session = session;
    call->options = (copyhold_lease_request)COPYHOLD_LEASE_REQUEST_INIT;
    call->request = (Wire__Acquire)WIRE__ACQUIRE__INIT;
    enum status status = api_read_options(&call->options, options, "copyhold_lease_request", error);
    if (!status)
        status = api_read_wait(session, call->options.wait, &call->deadline, NULL, error);
    if (status)
        return status;
    if (!result)
        return error_set(error, STATUS_INVALID, "the argument `lease` or `token` is NULL");
    if (call->options.hold_limit_ms < 0)
        return error_set(error, STATUS_INVALID, "the hold limit is negative; 0 means none");
    call->request.shared = call->options.shared;
    call->request.hold_limit_ms = (uint64_t)call->options.hold_limit_ms;
    call->request.within = session_inherited_token(session);
    return resolve_paths(call);
}

static copyhold_status end_acquire(struct acquisition *call, enum status status)
{
    for (size_t i = 0; i < call->request.n_paths; i++) {
        if (!status)
            key_refresh(call->request.paths[i]);
        free(call->request.paths[i]);
    }
    free(call->request.paths);
    return api_result(status, &call->error);
}

/* Opens a guard for each path, since each may be in a different store. */
static enum status repair_paths(struct acquisition *call, int attempt)
{
    assert(call->request.n_paths == call->options.path_count);
    assert(attempt <= MAX_REPAIRS);
    if (attempt == MAX_REPAIRS)
        return repair_gave_up(call->request.paths[0], &call->error);
    for (size_t i = 0; i < call->options.path_count; i++) {
        struct guard guard;
        enum status status =
            guard_open_waiting(&guard, call->session, call->options.paths[i], call->options.wait);
        if (guard_close(&guard, status ? status : repair_path(&guard, NULL))) {
            call->error = guard.error;
            return status_of_failure(guard.error.status);
        }
    }
    return STATUS_OK;
}

copyhold_status copyhold_acquire(copyhold_session *session, const copyhold_lease_request *request,
                                 copyhold_lease **lease)
{
    if (lease)
        *lease = NULL;
    struct acquisition call;
    enum status status = begin_acquire(&call, session, request, lease);
    for (int attempt = 0; !status; attempt++) {
        status = lease_acquire(session, &call.request, &call.deadline, lease, &call.error);
        if (status || !lease_grant(*lease)->unfinished)
            break;
        lease_release(*lease);
        *lease = NULL;
        status = repair_paths(&call, attempt);
    }
    return end_acquire(&call, status);
}

/* Sets *token to 0 if the grant had to be given back, because something beneath it is unfinished.
 */
static enum status try_detached(struct acquisition *call, uint64_t *token)
{
    Wire__Request acquire = GUARD_REQUEST(ACQUIRE, acquire, &call->request);
    Wire__Reply *reply;
    enum status status = session_call(call->session, &acquire, WIRE__REPLY__BODY_GRANT,
                                      &call->deadline, &reply, &call->error);
    if (status)
        return status;
    Wire__Detached granted = WIRE__DETACHED__INIT;
    granted.token = reply->grant->token;
    *token = reply->grant->unfinished ? 0 : granted.token;
    session_free_reply(reply);
    if (*token)
        return STATUS_OK;
    Wire__Request release = GUARD_REQUEST(RELEASE_DETACHED, release_detached, &granted);
    return session_call(call->session, &release, WIRE__REPLY__BODY__NOT_SET, &call->deadline, NULL,
                        &call->error);
}

copyhold_status copyhold_acquire_detached(copyhold_session *session,
                                          const copyhold_lease_request *request, int64_t ttl_ms,
                                          uint64_t *token)
{
    if (token)
        *token = 0;
    struct acquisition call;
    enum status status = begin_acquire(&call, session, request, token);
    if (!status && ttl_ms < 0)
        status = error_set(&call.error, STATUS_INVALID, "the TTL is negative; 0 means 30s");
    call.request.detached_ttl_ms = ttl_ms ? (uint64_t)ttl_ms : DEFAULT_TTL_MS;
    for (int attempt = 0; !status; attempt++) {
        status = try_detached(&call, token);
        if (status || *token)
            break;
        status = repair_paths(&call, attempt);
    }
    return end_acquire(&call, status);
}

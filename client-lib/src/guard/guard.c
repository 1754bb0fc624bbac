/* The state of one call, and the functions through which it reaches the server and the store. */
#include "client-lib/src/guard/guard.h"

#include "client-lib/src/guard/names.h"
#include "client-lib/src/guard/strategy.h"
#include "client-lib/src/session/api.h"
#include "client-lib/store/multipart.h"
#include "client-lib/store/pool.h"
#include "proto/common/bounds.h"
#include "proto/common/path.h"

#include <assert.h>
#include <string.h>
#include <sys/param.h>

enum { CLEAN_UP_WAIT_MS = 2000, MOST_NAMES = 10, MOST_NAMES_BYTES = 400 };

static const struct held_lease *ended_lease(const struct guard *guard)
{
    const struct held_lease *held = guard->held;
    while (held && copyhold_lease_state(held->lease, NULL) != COPYHOLD_ENDED)
        held = held->outer;
    return held;
}

/* The store's drivers poll this, so a long transfer stops soon after its lease has ended. */
static bool should_stop(void *context)
{
    const struct guard *guard = context;
    if (guard->held)
        session_note_work(guard->session);
    if (guard->is_cleaning_up)
        return false;
    return deadline_is_interrupted(&guard->deadline) || ended_lease(guard);
}

static void relay_notice(void *context, const char *text)
{
    const struct guard *guard = context;
    deadline_notice(&guard->deadline, "%s", text);
}

void guard_moved(void *context, int64_t count_bytes)
{
    struct guard *guard = context;
    if (guard->held || guard->progress.path)
        session_note_work(guard->session);
    if (!guard->progress.path || !guard->wait.progress)
        return;
    guard->progress.done_bytes += (uint64_t)count_bytes;
    guard->wait.progress(guard->wait.context, &guard->progress);
}

enum status guard_set_wait(struct guard *guard, const copyhold_wait *wait)
{
    /* The last call's callbacks must not be used again, even if this fails. */
    guard->deadline = (struct deadline){0};
    guard->wait = (copyhold_wait)COPYHOLD_WAIT_INIT;
    enum status status =
        api_read_wait(guard->session, wait, &guard->deadline, &guard->wait, &guard->error);
    guard->store_deadline = guard->deadline;
    guard->store_deadline.context = guard;
    guard->store_deadline.interrupted = should_stop;
    guard->store_deadline.notice = relay_notice;
    return status;
}

static void *new_pool(copyhold_session *session)
{
    (void)session;
    return store_pool_new();
}

static void free_pool(void *pool, bool is_inherited)
{
    (void)is_inherited; /* A pool sees that for itself. */
    store_pool_free(pool);
}

enum status guard_take_store(struct guard *guard)
{
    assert(!guard->store);
    const Wire__Cluster *cluster = guard->location.cluster;
    struct store_settings settings = {
        .scheme = guard->location.scheme,
        .authority = guard->location.authority,
        .webhdfs = cluster ? (const char *const *)cluster->webhdfs : NULL,
        .webhdfs_count = cluster ? cluster->n_webhdfs : 0,
        .is_sole_cluster =
            !session_is_offline(guard->session) && session_welcome(guard->session)->n_clusters <= 1,
        .cluster_name = cluster ? cluster->name : NULL,
        .authorities = cluster ? (const char *const *)cluster->authorities : NULL,
        .authority_count = cluster ? cluster->n_authorities : 0,
        .min_replicas = guard->options.min_replicas,
        .parallel = guard->options.parallel,
        .deadline = &guard->store_deadline,
        .moved = guard_moved,
        .moved_context = guard,
    };
    guard->pool = session_attachment(guard->session, ATTACHMENT_STORES, new_pool, free_pool);
    enum status status = store_pool_take(guard->pool, &settings, &guard->store, &guard->error);
    if (!status)
        guard->strategy = store_is_multipart(guard->store) ? &by_multipart : &by_rename;
    return status;
}

void guard_give_store(struct guard *guard)
{
    store_pool_give(guard->pool, guard->store);
    guard->store = NULL;
}

enum status guard_open(struct guard *guard, copyhold_session *session, const char *path,
                       const copyhold_file_options *options)
{
    *guard = (struct guard){
        .session = session, .options = COPYHOLD_FILE_OPTIONS_INIT, .wait = COPYHOLD_WAIT_INIT};
    struct error *error = &guard->error;
    enum status status = api_read_options(&guard->options, options, "copyhold_file_options", error);
    if (!status)
        status = guard_set_wait(guard, guard->options.wait);
    if (!status && !path)
        status = guard_fail(guard, STATUS_INVALID, "the path is NULL");
    if (!status)
        status = location_resolve(session_welcome(session), path, &guard->location, error);
    if (status)
        return status;
    if ((unsigned)guard->options.open_sources > COPYHOLD_OPEN_IGNORE ||
        (unsigned)guard->options.leftovers > COPYHOLD_LEFTOVERS_IGNORE)
        return guard_fail(guard, STATUS_INVALID,
                          "`open_sources` or `leftovers` has a value that this library lacks");
    const copyhold_draft *draft = guard->options.draft;
    if (draft && draft->session != session)
        return guard_fail(guard, STATUS_INVALID, "the draft of %s was opened by another session",
                          draft->series);
    if (draft) {
        guard->draft = draft->share;
        guard->options.strict |= draft->strict;
    }
    guard->key = guard->location.key;
    guard->within =
        guard->options.within ? guard->options.within : session_inherited_token(session);
    return guard_take_store(guard);
}

enum status guard_open_waiting(struct guard *guard, copyhold_session *session, const char *path,
                               const copyhold_wait *wait)
{
    copyhold_file_options options = COPYHOLD_FILE_OPTIONS_INIT;
    options.wait = wait;
    return guard_open(guard, session, path, &options);
}

enum status guard_move_to(struct guard *guard, const char *path)
{
    struct location location = {0};
    enum status status = guard_check(guard);
    if (!status)
        status = location_resolve(session_welcome(guard->session), path, &location, &guard->error);
    location_free(status ? &location : &guard->location);
    if (!status)
        guard->location = location;
    guard->key = guard->location.key;
    return status;
}

static enum status end_guard(struct guard *guard, enum status status)
{
    status = guard_release(guard, &guard->draft_pin, status);
    /* After a failed allocation, any other result may rest on an empty string or a short list. */
    if (guard->arena.failed && status != STATUS_NO_MEMORY)
        status = guard_no_memory(guard);
    arena_free(&guard->arena);
    guard_give_store(guard);
    location_free(&guard->location);
    return status;
}

copyhold_status guard_close(struct guard *guard, enum status status)
{
    return api_result(end_guard(guard, status), &guard->error);
}

enum status guard_close_into(struct guard *guard, enum status status, struct guard *outer)
{
    assert(guard != outer);
    status = end_guard(guard, status);
    if (status)
        outer->error = guard->error;
    return status;
}

enum status guard_take_error(struct guard *guard, struct guard *other, enum status status)
{
    status = other->arena.failed ? guard_no_memory(other) : guard_explain(other, status);
    if (status)
        guard->error = other->error;
    return status;
}

enum status guard_check(struct guard *guard)
{
    return guard->arena.failed ? guard_no_memory(guard) : STATUS_OK;
}

const char *key_path(const char *key)
{
    return key + path_root_length(key);
}

const char *guard_show(struct guard *guard, const char *key)
{
    return arena_printf(&guard->arena, "%s%s", guard->location.prefix, key_path(key));
}

void key_refresh(const char *key)
{
    if (key_path(key) == key)
        store_refresh_mounted(key);
}

enum status guard_check_key(struct guard *guard, const char *key)
{
    enum status status = guard_check(guard);
    if (!status)
        status = path_check(key, &guard->error);
    return status ? status : store_check_path(guard->store, key_path(key), &guard->error);
}

static void free_reply(void *reply)
{
    session_free_reply(reply);
}

enum status guard_call(struct guard *guard, Wire__Request *request, Wire__Reply__BodyCase expected,
                       const Wire__Reply **reply)
{
    assert(!reply == (expected == WIRE__REPLY__BODY__NOT_SET));
    Wire__Reply *answer = NULL;
    enum status status = guard_check(guard);
    if (!status)
        status = session_call(guard->session, request, expected, &guard->deadline,
                              reply ? &answer : NULL, &guard->error);
    if (status || !reply)
        return status;
    *reply = answer;
    return arena_defer(&guard->arena, free_reply, answer) ? STATUS_OK : guard_no_memory(guard);
}

/* A refusal is an answer, so the request had no effect. But once the session has ended, the same
 * statuses may come from the library itself, after the request was sent. */
bool guard_outcome_is_unknown(struct guard *guard, enum status status)
{
    bool is_refusal = status == STATUS_INVALID || status == STATUS_INCOMPLETE ||
                      status == STATUS_ABSENT || status == STATUS_CONFLICT ||
                      status == STATUS_LOST || status == STATUS_DENIED;
    return !is_refusal || copyhold_session_state(guard->session) == COPYHOLD_ENDED;
}

bool guard_has_minor_1(const struct guard *guard)
{
    return session_welcome(guard->session)->minor >= 1;
}

enum status guard_need_minor_1(struct guard *guard, const char *what)
{
    return session_need_minor_1(guard->session, what, &guard->error);
}

size_t guard_keys_that_fit(const struct string_list *keys, size_t first)
{
    assert(first < keys->count);
    size_t count = 0;
    for (size_t size_bytes = 0;
         first + count < keys->count && count < MAX_LEASE_PATHS && size_bytes < PAGE_BYTES; count++)
        size_bytes += strlen(keys->at[first + count]);
    return count;
}

static enum status push_lease(struct guard *guard, struct held_lease *held, enum status status)
{
    assert(held != guard->held);
    if (status) {
        held->lease = NULL;
        return status;
    }
    held->outer = guard->held;
    guard->held = held;
    return STATUS_OK;
}

static enum status acquire(struct guard *guard, const struct string_list *keys, bool shared,
                           bool recallable, struct held_lease *held)
{
    assert(!held->lease);
    assert(keys->count > 0 || guard->arena.failed);
    Wire__Acquire request = WIRE__ACQUIRE__INIT;
    request.paths = (char **)keys->at;
    request.n_paths = keys->count;
    request.shared = shared;
    request.recallable = recallable;
    request.within = guard->within;
    request.nested = true;
    enum status status = guard_check(guard);
    if (!status)
        status =
            lease_acquire(guard->session, &request, &guard->deadline, &held->lease, &guard->error);
    return push_lease(guard, held, status);
}

enum status guard_acquire(struct guard *guard, const struct string_list *keys, bool shared,
                          struct held_lease *held)
{
    return acquire(guard, keys, shared, false, held);
}

enum status guard_acquire_recallable(struct guard *guard, const struct string_list *keys,
                                     struct held_lease *held)
{
    return acquire(guard, keys, true, guard_has_minor_1(guard), held);
}

static enum status pin(struct guard *guard, Wire__Pin *request, struct held_lease *held)
{
    assert(!held->lease);
    enum status status = guard_check(guard);
    if (!status)
        status = lease_pin(guard->session, request, &guard->deadline, &held->lease, &guard->error);
    return push_lease(guard, held, status);
}

enum status guard_pin(struct guard *guard, const char *series, int64_t version,
                      struct held_lease *held)
{
    Wire__Pin request = WIRE__PIN__INIT;
    request.series = (char *)series;
    request.number = version;
    return pin(guard, &request, held);
}

enum status guard_take_staging_token(struct guard *guard, struct held_lease *held)
{
    assert(!held->lease);
    enum status status = guard_check(guard);
    if (!status)
        status =
            lease_stage(guard->session, guard->key, &guard->deadline, &held->lease, &guard->error);
    return push_lease(guard, held, status);
}

enum status guard_begin_write(struct guard *guard)
{
    assert(!guard->held);
    if (!guard->draft.writer)
        return STATUS_OK;
    if (!guard_has_minor_1(guard))
        return guard->options.strict ? guard_need_minor_1(guard, "a strict draft") : STATUS_OK;
    Wire__Pin request = WIRE__PIN__INIT;
    request.writer = guard->draft.writer;
    return pin(guard, &request, &guard->draft_pin);
}

enum status guard_check_leases(struct guard *guard)
{
    enum status status = guard_check(guard);
    for (const struct held_lease *held = guard->held; held && !status; held = held->outer)
        status = lease_check(held->lease, &guard->deadline, &guard->error);
    return status;
}

enum status guard_check_not_ended(struct guard *guard)
{
    const struct held_lease *ended = ended_lease(guard);
    return ended ? lease_check(ended->lease, &guard->deadline, &guard->error) : STATUS_OK;
}

enum status guard_explain(struct guard *guard, enum status status)
{
    if (status == STATUS_INTERRUPTED && guard_check_not_ended(guard))
        return guard->error.status;
    return status;
}

enum status guard_release(struct guard *guard, struct held_lease *held, enum status status)
{
    if (!held->lease)
        return status;
    status = guard_explain(guard, status);
    lease_release(guard_disown(guard, held));
    return status;
}

copyhold_lease *guard_disown(struct guard *guard, struct held_lease *held)
{
    copyhold_lease *lease = held->lease;
    assert(lease && guard->held == held);
    guard->held = held->outer;
    held->lease = NULL;
    return lease;
}

void guard_hand_over(struct guard *guard, struct held_lease *from, struct held_lease *to)
{
    to->lease = guard_disown(guard, from);
    push_lease(guard, to, STATUS_OK);
}

enum status guard_on_keys(struct guard *guard, guard_paths_call *call,
                          const struct string_list *keys)
{
    if (guard->arena.failed || keys->count == 0)
        return guard_check(guard);
    const char **paths = arena_array(&guard->arena, keys->count, sizeof *paths);
    if (!paths)
        return guard_no_memory(guard);
    for (size_t i = 0; i < keys->count; i++)
        paths[i] = key_path(keys->at[i]);
    return call(guard->store, paths, keys->count, &guard->error);
}

enum status guard_catch_up(struct guard *guard, const char *folder)
{
    const char *key = arena_join(&guard->arena, folder, name_staging(&guard->arena, 1));
    enum status status = guard_on_keys(guard, store_delete, &(struct string_list){&key, 1});
    return status == STATUS_DENIED || status == STATUS_INVALID ? STATUS_OK : status;
}

enum status guard_warn_or_refuse(struct guard *guard, const char *consequence)
{
    assert(guard->error.status != STATUS_OK);
    if (guard->options.strict)
        return status_of_failure(guard->error.status);
    deadline_notice(&guard->deadline, "warning: %s; %s", guard->error.message, consequence);
    return guard_check(guard);
}

const char *guard_name_some(struct guard *guard, const struct string_list *names)
{
    const char *text = "";
    size_t count = 0;
    for (; count < MIN(names->count, MOST_NAMES) && strlen(text) < MOST_NAMES_BYTES; count++)
        text = arena_printf(&guard->arena, "%s%s%s", text, count ? ", " : "", names->at[count]);
    return count == names->count
               ? text
               : arena_printf(&guard->arena, "%s and %zu more", text, names->count - count);
}

void guard_clean_up(struct guard *guard, enum status (*step)(struct guard *guard, void *context),
                    void *context)
{
    assert(!guard->is_cleaning_up);
    const struct error error = guard->error;
    const struct deadline deadline = guard->deadline;
    const bool failed = guard->arena.failed;

    /* We may be here because of an interruption or a failed allocation, so both are set aside. */
    guard->is_cleaning_up = true;
    guard->arena.failed = false;
    guard->deadline.interrupted = NULL;
    guard->deadline.wait_ms = MIN(deadline.wait_ms, CLEAN_UP_WAIT_MS);
    guard->store_deadline.store_wait_ms = MIN(deadline.store_wait_ms, CLEAN_UP_WAIT_MS);
    if (step(guard, context))
        deadline_notice(&deadline, "left some litter for `copyhold gc`: %s", guard->error.message);

    guard->is_cleaning_up = false;
    guard->arena.failed = failed;
    guard->deadline = deadline;
    guard->store_deadline.store_wait_ms = deadline.store_wait_ms;
    guard->error = error;
}

struct string_list guard_one_key(struct guard *guard, const char *key)
{
    struct string_list keys = {0};
    list_add(&guard->arena, &keys, key);
    return keys;
}

/* ---- The caller's action ---- */

enum status action_read(struct guard *guard, const copyhold_action *theirs,
                        struct caller_action *action)
{
    *action = (struct caller_action){COPYHOLD_ACTION_INIT};
    enum status status =
        api_read_options(&action->callbacks, theirs, "copyhold_action", &guard->error);
    if (!status && !action->callbacks.run)
        return guard_fail(guard, STATUS_INVALID, "the action, or its `run`, is NULL");
    return status;
}

enum status action_run(struct guard *guard, struct caller_action *action)
{
    assert(guard->held);
    assert(action->callbacks.run && !action->has_run);
    enum status status = guard_check_leases(guard);
    if (status)
        return status;
    action->has_run = true;
    copyhold_status result = action->callbacks.run(action->callbacks.context, guard->held->lease);
    status = api_callback_result(result, "the action", &guard->error);
    return status ? status : guard_check_leases(guard);
}

void action_stop(const struct caller_action *action)
{
    if (action->has_run && action->callbacks.stop)
        action->callbacks.stop(action->callbacks.context);
}

/* Steps 4 to 7 of a change: the commit point and everything after it. change.h lists the steps,
 * and change_apply() near the end of this file takes them in order. */
#include "client-lib/src/guard/change.h"

#include "client-lib/src/guard/names.h"
#include "client-lib/src/guard/records.h"
#include "client-lib/src/guard/strategy.h"
#include "proto/common/bounds.h"
#include "proto/common/clock.h"
#include "proto/common/path.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

/* ---- Step 4: commit ----
 *
 * The change is sent to the server in pages. The server only collects the earlier ones. With the
 * last page it checks that our token still holds the lease, and records all of the seals at
 * once. That is the commit point.
 *
 * Before it, the change has not happened. After it, the change stands even if we die at once:
 * the record names what was staged, so a repair can install it.
 * If the last page gets no answer we cannot know which side we are on, and so we delete nothing. */

enum {
    PAGE_CHANGES = 8192,
    /* A server that restarts forgets the earlier pages. One that keeps doing so is not well. */
    MAX_STARTS = 10,
};

struct wire_item {
    Wire__Change change;
    Wire__Seal seal;
};

static Wire__FileState wire_state(const struct item *item)
{
    switch (item->state) {
    case COPYHOLD_FILE_REMOVED:
        return WIRE__FILE_STATE__ABSENT;
    case COPYHOLD_FILE_DIRTY:
        return WIRE__FILE_STATE__DIRTY;
    case COPYHOLD_FILE_UNVERIFIED:
        return WIRE__FILE_STATE__UNSEALED;
    default:
        return WIRE__FILE_STATE__SEALED;
    }
}

/* A repair sends only paths and its own folder. The server keeps the dead writer's seals. */
static void describe_item(const struct guard *guard, const struct change *change, struct item *item,
                          struct wire_item *wire)
{
    *wire = (struct wire_item){WIRE__CHANGE__INIT, WIRE__SEAL__INIT};
    wire->change.path = (char *)item->key;
    wire->change.state = wire_state(item);
    wire->change.version = item->version_place;
    if (strcmp(item->real_key, item->key) != 0)
        wire->change.real_path = (char *)item->real_key;
    if (item->folder) {
        wire->change.folder = (char *)item->folder;
        wire->change.staging_token = change->staging_token;
    }
    if (item->folder && item->staged && !change->is_repair)
        wire->change.staged = (char *)item->staged;
    if (change->is_repair || wire->change.state != WIRE__FILE_STATE__SEALED)
        return;
    wire->change.was_open = item->was_open;
    wire->change.seal = &wire->seal;
    wire->seal.size_bytes = item->seal.size_bytes;
    wire->seal.crc32c = item->seal.crc32c;
    if (item->seal.has_sha256)
        wire->seal.sha256 = (ProtobufCBinaryData){sizeof item->seal.sha256, item->seal.sha256};
    if (guard_has_minor_1(guard) && item->seal.chunks.count > 0) {
        wire->seal.chunk_bytes = item->seal.chunks.chunk_bytes;
        wire->seal.chunk_crcs = (uint32_t *)item->seal.chunks.crcs;
        wire->seal.n_chunk_crcs = item->seal.chunks.count;
    }
}

static enum status fill_page(struct guard *guard, const struct change *change, size_t first,
                             Wire__Commit *commit)
{
    const struct item_list *items = &change->items;
    assert(first < items->count);
    size_t limit = MIN(items->count - first, PAGE_CHANGES);
    struct wire_item *wire = arena_array(&guard->arena, limit, sizeof *wire);
    commit->changes = arena_array(&guard->arena, limit, sizeof *commit->changes);
    if (!wire || !commit->changes)
        return guard_no_memory(guard);
    size_t count = 0;
    for (size_t size_bytes = 0; count < limit && size_bytes < PAGE_BYTES; count++) {
        describe_item(guard, change, items->at[first + count], &wire[count]);
        commit->changes[count] = &wire[count].change;
        size_bytes += wire__change__get_packed_size(&wire[count].change);
    }
    assert(count > 0);
    commit->n_changes = count;
    commit->offset = commit->check_only ? 0 : first;
    commit->more = !commit->check_only && first + count < items->count;
    return guard_check(guard);
}

static void warn_of_clashes(struct guard *guard, const Wire__Outcome *outcome)
{
    for (size_t i = 0; i < outcome->n_clashes; i++)
        deadline_notice(&guard->deadline,
                        "warning: %s; this later write stands, so give each rank's file a name of "
                        "its own",
                        outcome->clashes[i]);
    if (outcome->count > outcome->n_clashes)
        deadline_notice(&guard->deadline, "warning: %" PRIu64 " more names clash in the same way",
                        outcome->count - outcome->n_clashes);
}

/* Sends the page that starts at item *next, and moves *next past it. If the server has restarted
 * and lost the earlier pages, *next goes back to 0. */
static enum status send_page(struct guard *guard, struct change *change, Wire__Commit *commit,
                             size_t *next)
{
    enum status status = fill_page(guard, change, *next, commit);
    if (status)
        return status;
    commit->more |= change->is_adoption;
    Wire__Request request = GUARD_REQUEST(COMMIT, commit, commit);
    const Wire__Reply *reply;
    status = guard_call(guard, &request, WIRE__REPLY__BODY_OUTCOME, &reply);
    if (!status && !guard->options.replaces)
        warn_of_clashes(guard, reply->outcome);
    if (!status)
        *next = reply->outcome->start_over ? 0 : *next + commit->n_changes;
    else if (!commit->check_only && !commit->more && guard_outcome_is_unknown(guard, status))
        change->phase = CHANGE_UNKNOWN;
    return status;
}

static enum status send_pages(struct guard *guard, struct change *change, bool check_only)
{
    assert(change->held.lease || (check_only && change->staging_token));
    assert(change->phase == CHANGE_UNCOMMITTED);
    Wire__Commit commit = WIRE__COMMIT__INIT;
    commit.token =
        change->held.lease ? copyhold_lease_token(change->held.lease) : change->staging_token;
    commit.check_only = check_only;
    commit.repair = change->is_repair;
    commit.writer = change->writer;
    commit.dropping = change->dropping;
    commit.spares_pointer = !change->is_own;
    commit.strict = guard->options.strict && !guard->options.replaces;
    if (!check_only && store_is_node_local(guard->store, key_path(change->root)))
        commit.local_host = (char *)session_host(guard->session);

    enum status status = STATUS_OK;
    for (size_t next = 0, starts = 0; next < change->items.count && !status;) {
        if (next == 0 && ++starts > MAX_STARTS)
            return guard_fail(guard, STATUS_UNREACHABLE,
                              "the server lost the pages of the commit to %s %d times; see its log",
                              guard_show(guard, change->root), MAX_STARTS);
        struct arena mark = guard->arena;
        status = send_page(guard, change, &commit, &next);
        arena_rewind(&guard->arena, &mark);
    }
    return status;
}

enum status change_check(struct guard *guard, struct change *change)
{
    return send_pages(guard, change, true);
}

/* Gives the items a copy of the server's new record, with the fields that are reported to the
 * caller. */
static void note_commit(struct guard *guard, struct change *change, Wire__File *record)
{
    *record = (Wire__File)WIRE__FILE__INIT;
    record->token = copyhold_lease_token(change->held.lease);
    record->committed_ms = clock_wall_ms();
    if (change->writer) {
        record->version_id = guard->draft.version_id;
        record->number = guard->draft.number;
    }
    for (size_t i = 0; i < change->items.count; i++)
        change->items.at[i]->record = record;
}

enum status change_commit(struct guard *guard, struct change *change)
{
    Wire__File *record = arena_array(&guard->arena, 1, sizeof *record);
    enum status status = record ? send_pages(guard, change, false) : guard_no_memory(guard);
    if (!status && !change->is_repair)
        note_commit(guard, change, record);
    return status;
}

/* ---- Steps 5 and 6: what the strategies share ---- */

struct item_list change_earlier(struct guard *guard, const struct change *change)
{
    struct item_list earlier = {0};
    for (size_t i = 0; i < change->unfinished.items.count; i++) {
        struct item *item = change->unfinished.items.at[i];
        if (items_find(&change->items, item->key, strlen(item->key)))
            list_add(&guard->arena, &earlier, item);
    }
    return earlier;
}

/* The first rounds need no pause: one finds that rename cannot replace, and the next renames
 * again after the eviction. */
enum { PROMPT_ROUNDS = 2 };

enum status change_repeat(struct guard *guard, install_round *round, struct item_list *pending)
{
    struct backoff backoff;
    enum status status = STATUS_OK;
    for (int count = 0; pending->count > 0 && !status; count++) {
        struct arena mark = guard->arena;
        if (count == PROMPT_ROUNDS)
            backoff = backoff_start(&guard->store_deadline, guard->deadline.store_wait_ms);
        if (count >= PROMPT_ROUNDS)
            status = item_check_shared(guard, pending->at[0]);
        if (count >= PROMPT_ROUNDS && !status)
            status = items_await(
                guard, &backoff, pending,
                "if what was staged is gone, put or remove it anew, or let `copyhold adopt` "
                "record what is there");
        if (!status)
            status = round(guard, pending);
        arena_rewind(&guard->arena, &mark);
    }
    return status;
}

/* ---- Step 7, and the steps in order ---- */

/* Some stores report a full disk or quota only as an I/O error, so any I/O error counts. */
bool change_lacks_room_to_remove(const struct change *change, enum status status)
{
    bool only_removes = change->new_folders.count == 0;
    for (size_t i = 0; i < change->items.count && only_removes; i++) {
        copyhold_file_state state = change->items.at[i]->state;
        only_removes = state == COPYHOLD_FILE_REMOVED || state == COPYHOLD_FILE_UNVERIFIED;
    }
    return status == STATUS_IO && only_removes;
}

/* Step 7. The server forgets our staging folder, so no later writer will fence us. */
static enum status finish(struct guard *guard, struct change *change)
{
    assert(change->phase == CHANGE_COMMITTED);
    assert(change->held.lease);
    Wire__Finish body = WIRE__FINISH__INIT;
    body.token = copyhold_lease_token(change->held.lease);
    Wire__Request request = GUARD_REQUEST(FINISH, finish, &body);
    return guard_call(guard, &request, WIRE__REPLY__BODY__NOT_SET, NULL);
}

enum status change_apply(struct guard *guard, struct change *change)
{
    assert(change->phase == CHANGE_UNCOMMITTED);
    assert(guard->held == &change->held);
    assert(!change->is_adoption);
    /* Folders are made before the commit. A full disk or a missing right is then a plain
     * failure, and does not leave a commit that cannot be installed. */
    enum status status = guard_check_leases(guard);
    if (!status)
        status = guard->strategy->make_folders(guard, change);
    if (!status && change->items.count > 0)
        status = change_commit(guard, change);
    if (status)
        return status;

    /* The commit point has passed. From here a failure leaves the change for a repair to finish. */
    change->phase = CHANGE_COMMITTED;
    status = guard->strategy->fence(guard, change);
    if (!status)
        status = guard->strategy->install(guard, change);
    if (!status && change->staging.count > 0)
        status = finish(guard, change);
    if (!status)
        change->phase = CHANGE_FINISHED;
    return status;
}

/* Nothing was committed, so no record names our staging folders. Deletes them, and then those of
 * the folders that we made which are still empty. */
static enum status undo_staging(struct guard *guard, void *context)
{
    struct change *change = context;
    assert(change->phase == CHANGE_UNCOMMITTED);
    enum status status = guard->strategy->delete_own(guard, change);
    list_reverse(&change->missing);
    return status ? status : guard_on_keys(guard, store_prune, &change->missing);
}

/* After Finish no record names our staging folders, so we delete them. The earlier writers'
 * folders may still hold files of other paths, so the server is asked about those. */
static enum status clear_up(struct guard *guard, void *context)
{
    struct change *change = context;
    assert(change->phase == CHANGE_FINISHED);
    struct item_list earlier = change_earlier(guard, change);
    struct string_list folders = records_staging_folders(guard, &earlier);
    /* A staging folder may lie in another, which is there to hide it. */
    for (size_t i = folders.count; i-- > 0;) {
        const char *outer = arena_parent(&guard->arena, folders.at[i]);
        if (name_staging_token(path_name(outer)))
            list_add(&guard->arena, &folders, outer);
    }
    list_sort_paths(&folders);
    enum status status = guard->strategy->delete_own(guard, change);
    return status ? status : sweep_folders(guard, &folders, NULL);
}

enum status change_end(struct guard *guard, struct change *change, enum status status)
{
    assert(status || change->phase == CHANGE_UNCOMMITTED || change->phase == CHANGE_FINISHED);
    status = guard_explain(guard, status);
    if (change->phase == CHANGE_FINISHED)
        guard_clean_up(guard, clear_up, change);
    else if (change->phase == CHANGE_UNCOMMITTED && change->staging.count > 0)
        guard_clean_up(guard, undo_staging, change);
    else if (status && change->phase == CHANGE_UNKNOWN)
        error_format(&guard->error, status,
                     "%s; outcome unknown: the change to %s may have been committed, so nothing "
                     "was deleted; `copyhold ls` will tell, and `copyhold gc` clears up",
                     guard->error.message, guard_show(guard, change->root));
    else if (status && change->phase == CHANGE_COMMITTED && !change->is_repair)
        error_format(&guard->error, status,
                     "%s; the change to %s was committed first, and `copyhold gc` finishes it",
                     guard->error.message, guard_show(guard, change->root));
    return guard_release(guard, &change->held, status);
}

/* ---- Abandoned staging folders ---- */

enum { PAGE_TOKENS = 512 };

/* The server answers with those tokens whose lease has ended and that no unfinished commit
 * names. Tokens are never used again, so that answer cannot go out of date. */
static enum status sweep_page(struct guard *guard, const struct string_list *folders,
                              struct string_list *abandoned)
{
    assert(folders->count <= PAGE_TOKENS);
    uint64_t tokens[PAGE_TOKENS];
    for (size_t i = 0; i < folders->count; i++)
        tokens[i] = name_staging_token(path_name(folders->at[i]));
    Wire__Sweep sweep = WIRE__SWEEP__INIT;
    sweep.tokens = tokens;
    sweep.n_tokens = folders->count;
    Wire__Request request = GUARD_REQUEST(SWEEP, sweep, &sweep);
    const Wire__Reply *reply;
    enum status status = guard_call(guard, &request, WIRE__REPLY__BODY_SWEEP, &reply);
    if (status)
        return status;

    for (size_t i = 0; i < folders->count; i++) {
        bool is_free = false;
        for (size_t k = 0; k < reply->sweep->n_tokens && !is_free; k++)
            is_free = reply->sweep->tokens[k] == tokens[i];
        if (is_free)
            list_add(&guard->arena, abandoned, folders->at[i]);
    }
    return guard_check(guard);
}

enum status sweep_find(struct guard *guard, const struct string_list *folders,
                       struct string_list *abandoned)
{
    enum status status = STATUS_OK;
    for (size_t first = 0; first < folders->count && !status; first += PAGE_TOKENS) {
        struct string_list page = {folders->at + first, MIN(folders->count - first, PAGE_TOKENS)};
        status = sweep_page(guard, &page, abandoned);
    }
    return status;
}

enum status sweep_folders(struct guard *guard, const struct string_list *folders, size_t *count)
{
    struct string_list abandoned = {0};
    enum status status = sweep_find(guard, folders, &abandoned);
    if (count)
        *count += abandoned.count;
    return status ? status : guard->strategy->delete_abandoned(guard, &abandoned);
}

/* copyhold_write(), for programs that cannot be made to write into a staging folder.
 *
 * It commits twice. The first commit marks the path dirty, so that reads fail while the program
 * runs and if it dies. The second records the seals. There is no rename to fence, so a writer
 * that outlives its lease is detected by the next read, but not stopped. */
#include "client-lib/src/guard/write_in_place.h"

#include "client-lib/src/guard/change.h"
#include "client-lib/src/guard/download.h"
#include "client-lib/src/guard/guard.h"
#include "client-lib/src/guard/inventory.h"
#include "client-lib/src/guard/owner.h"
#include "client-lib/src/guard/put.h"
#include "client-lib/src/guard/repair.h"
#include "client-lib/src/guard/strategy.h"

#include <assert.h>

/* What was read may have been only in a cache, so it is proved as well, which syncs it. */
static enum status seal_files(struct guard *guard, const struct item_list *files)
{
    items_begin_progress(guard, files);
    enum status status = download_files(guard, files, guard->deadline.store_wait_ms);
    items_end_progress(guard);
    for (size_t i = 0; i < files->count; i++)
        files->at[i]->state = COPYHOLD_FILE_SEALED;
    return status ? status : upload_prove(guard, files);
}

enum status write_seal_found(struct guard *guard, struct change *change,
                             const struct item_list *found)
{
    assert(change->held.lease);
    struct item_list files = {0};
    change->items = (struct item_list){0};
    for (size_t i = 0; i < found->count; i++) {
        struct item *item = found->at[i];
        bool has_record = item->record && item->record->state != WIRE__FILE_STATE__ABSENT;
        if (item->kind != STORE_FILE && !has_record)
            continue;
        item->state = COPYHOLD_FILE_UNVERIFIED;
        item->seal.has_sha256 |= guard->options.sha256;
        list_add(&guard->arena, &change->items, item);
        if (item->kind == STORE_FILE)
            list_add(&guard->arena, &files, item);
    }
    enum status status = seal_files(guard, &files);
    if (!status)
        status = change_commit(guard, change);
    return status ? status : items_report(guard, &files);
}

static enum status seal_whatever_is_there(struct guard *guard, struct change *change)
{
    struct backoff backoff = backoff_start(&guard->store_deadline, guard->deadline.store_wait_ms);
    for (;;) {
        struct arena mark = guard->arena;
        struct inventory inventory;
        enum status status = inventory_take(guard, INVENTORY_TREE, &inventory);
        if (status)
            return status;
        if (inventory.items.count > 0 && inventory.items.at[0]->kind != STORE_MISSING)
            return write_seal_found(guard, change, &inventory.items);
        error_format(&guard->error, STATUS_INCOMPLETE,
                     "%s is incomplete: nothing was written there",
                     guard_show(guard, guard->location.real_key));
        arena_rewind(&guard->arena, &mark);
        if (!backoff_pause(&backoff, &guard->error))
            return guard->error.status;
    }
}

static enum status seal_as_expected(struct guard *guard, struct change *change,
                                    const struct sources *expected)
{
    assert(items_are_sorted(&expected->items));
    change->items = (struct item_list){0};
    if (expected->folders.count > 0)
        item_add(guard, &change->items, guard->key, COPYHOLD_FILE_UNVERIFIED);
    for (size_t i = 0; i < expected->items.count; i++) {
        struct item *item = expected->items.at[i];
        item->file.path = key_path(item->key);
        list_add(&guard->arena, &change->items, item);
    }
    enum status status = upload_prove(guard, &expected->items);
    if (!status)
        status = change_commit(guard, change);
    return status ? status : items_report(guard, &expected->items);
}

static enum status read_expected(struct guard *guard, const char *source, struct sources *expected)
{
    struct source_request request = {&source, 1, .waits = guard->draft.writer};
    enum status status = put_scan_sources(guard, &request, expected);
    if (!status)
        status = put_accept_sources(guard, expected);
    if (!status)
        status = upload_seal_sources(guard, &expected->items);
    return status ? status : put_recheck_sources(guard, expected);
}

/* The program may write anywhere beneath the path, so each series there is asked too. */
static enum status check_owners(struct guard *guard)
{
    struct arena mark = guard->arena;
    struct inventory inventory;
    enum status status = inventory_of_store(guard, INVENTORY_TREE, &inventory);
    struct string_list folders = inventory_series(guard, &inventory);
    list_add_ancestors(&guard->arena, &folders, guard->key);
    if (!status)
        status = owner_check(guard, &folders);
    arena_rewind(&guard->arena, &mark);
    return status;
}

static enum status mark_dirty(struct guard *guard, struct change *change)
{
    assert(change->items.count == 0);
    assert(guard->held == &change->held);
    struct item *item = item_add(guard, &change->items, guard->key, COPYHOLD_FILE_DIRTY);
    if (!item)
        return guard_no_memory(guard);
    item->real_key = guard->location.real_key;
    struct string_list parent = guard_one_key(guard, arena_parent(&guard->arena, guard->key));
    enum status status = change_check(guard, change);
    if (!status)
        status = check_owners(guard);
    if (!status && !guard->strategy->stages_in_uploads)
        status = guard_on_keys(guard, store_make_folders, &parent);
    return status ? status : change_commit(guard, change);
}

static enum status write_leased(struct guard *guard, struct change *change,
                                struct caller_action *writer, const struct sources *expected)
{
    enum status status = mark_dirty(guard, change);
    if (status)
        return status;
    status = action_run(guard, writer);
    if (!status)
        status = expected ? seal_as_expected(guard, change, expected)
                          : seal_whatever_is_there(guard, change);
    action_stop(writer);
    status = guard_explain(guard, status);
    if (status && change->phase != CHANGE_UNKNOWN)
        error_format(&guard->error, status, "%s; %s stays dirty until it is written again",
                     guard->error.message, guard_show(guard, guard->location.real_key));
    return status;
}

copyhold_status copyhold_write(copyhold_session *session, const char *path, const char *expected,
                               const copyhold_action *action, const copyhold_file_options *options)
{
    struct guard guard;
    struct caller_action writer;
    struct sources sources = {0};
    enum status status = guard_open(&guard, session, path, options);
    struct change change = {.root = guard.key, .writer = guard.draft.writer};
    if (!status)
        status = action_read(&guard, action, &writer);
    if (!status)
        status = sources_check_destination(&guard, guard.key);
    if (!status)
        status = guard_begin_write(&guard);
    if (!status && expected)
        status = read_expected(&guard, expected, &sources);
    if (!status)
        status = repair_and_acquire(&guard, false, &change.held);
    if (!status)
        status = write_leased(&guard, &change, &writer, expected ? &sources : NULL);
    return guard_close(&guard, change_end(&guard, &change, status));
}

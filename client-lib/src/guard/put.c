/* copyhold_put(), copyhold_put_into(), copyhold_put_files() and copyhold_put_bytes(), and the
 * writes of a series' own files.
 *
 * To follow a put, read from copyhold_put() at the end of this file to put(), put_change() and
 * write_leased(). The steps that those call are in upload.c and then commit.c. */
#include "client-lib/src/guard/put.h"

#include "client-lib/src/guard/change.h"
#include "client-lib/src/guard/names.h"
#include "client-lib/src/guard/sources.h"
#include "client-lib/src/guard/spool.h"
#include "client-lib/src/guard/strategy.h"
#include "client-lib/src/guard/update.h"
#include "client-lib/src/session/api.h"
#include "proto/common/bounds.h"
#include "proto/common/clock.h"
#include "proto/common/path.h"

#include <assert.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>

/* ---- Waiting for the sources to be finished ---- */

enum {
    /* A log or a temporary file may never be closed, so a job must be able to afford this wait. */
    MOST_WAIT_MS = 30 * 1000,
    /* A program that is saving has nothing open between two files. So once we have seen a
     * writer, the sources must stay unchanged for this long. */
    QUIET_MS = 500,
    /* A temporary file may be renamed between our listing of its folder and our look at it. */
    MOST_MISSES = 3,
};

/* The key of `name` beneath the guard's path. */
static const char *key_beneath(struct guard *guard, const char *name)
{
    struct arena *arena = &guard->arena;
    return arena_join(arena, guard->key,
                      arena_take(arena, location_stored_name(&guard->location, name)));
}

static enum status add_named(struct guard *guard, const struct source_request *request,
                             size_t index, struct sources *sources)
{
    struct arena *arena = &guard->arena;
    const char *source = request->names[index];
    const char *name = request->new_names ? request->new_names[index] : NULL;
    enum status status = name ? STATUS_OK : sources_name(guard, source, &name);
    if (status)
        return status;
    if (*request->prefix)
        name = arena_printf(arena, "%s%s", request->prefix, name);
    return sources_add(guard, sources, source, key_beneath(guard, name),
                       arena_join(arena, guard->location.real_key, name));
}

static enum status scan_once(struct guard *guard, const struct source_request *request,
                             struct sources *sources)
{
    enum status status =
        request->count ? api_require(request->names, "sources", &guard->error) : STATUS_OK;
    for (size_t i = 0; i < request->count && !status; i++)
        status = request->prefix ? add_named(guard, request, i, sources)
                                 : sources_add(guard, sources, request->names[i], guard->key,
                                               guard->location.real_key);
    if (!status)
        status = items_check_distinct(guard, &sources->items);
    if (status || guard->options.open_sources == COPYHOLD_OPEN_IGNORE)
        return status;
    return sources_find_open(guard, sources);
}

/* A number that rises when a file or a byte is added to the sources. */
static uint64_t measure(const struct sources *sources)
{
    uint64_t sum = sources->items.count;
    for (size_t i = 0; i < sources->items.count; i++)
        sum += sources->items.at[i]->seal.size_bytes;
    return sum;
}

/* All threads that write into a draft share one limit on waiting. Adds the time since *since_ms
 * to the draft's total, leaving out the part that another thread has already added. */
static void charge_wait(copyhold_draft *draft, int64_t *since_ms)
{
    int64_t now_ms = clock_now_ms();
    if (draft) {
        int64_t charged_until_ms = atomic_exchange(&draft->source_wait_until_ms, now_ms);
        draft->source_wait_ms += now_ms - MAX(charged_until_ms, *since_ms);
    }
    *since_ms = now_ms;
}

enum status put_scan_sources(struct guard *guard, const struct source_request *request,
                             struct sources *sources)
{
    assert(sources->items.count == 0 && !sources->doubt);
    struct sources fresh = *sources;
    struct arena mark = guard->arena;
    enum status status = scan_once(guard, request, sources);
    if (status || !sources->doubt || !request->waits ||
        guard->options.open_sources != COPYHOLD_OPEN_WAIT)
        return status;

    copyhold_draft *draft = guard->options.draft;
    int64_t limit_ms =
        MIN(MOST_WAIT_MS - (draft ? draft->source_wait_ms : 0), guard->deadline.wait_ms);
    struct backoff backoff = backoff_start(&guard->store_deadline, limit_ms);
    struct error reason;
    int64_t charged_ms = backoff.started_ms, quiet_since_ms = 0;
    uint64_t measured = 0;
    fresh.is_quiet = true;
    for (int misses = 0; !status || (status == STATUS_ABSENT && ++misses < MOST_MISSES);) {
        if (sources->doubt)
            error_format(&reason, STATUS_INCOMPLETE, "%s", sources->doubt);
        if (sources->doubt || status || measure(sources) != measured)
            quiet_since_ms = clock_now_ms();
        else if (clock_now_ms() - quiet_since_ms >= QUIET_MS)
            break;
        measured = measure(sources);
        bool goes_on = backoff_pause(&backoff, &reason);
        charge_wait(draft, &charged_ms);
        if (reason.status == STATUS_INTERRUPTED)
            return guard_fail(guard, STATUS_INTERRUPTED, "%s", reason.message);
        if (!goes_on)
            break;
        arena_rewind(&guard->arena, &mark);
        *sources = fresh;
        status = scan_once(guard, request, sources);
    }
    return status;
}

/* Warns that the sources may be unfinished, or under `strict` refuses them. `doubt` may be NULL. */
static enum status report_doubt(struct guard *guard, const char *doubt)
{
    if (!doubt)
        return STATUS_OK;
    guard->had_open_source = true;
    if (guard->options.draft)
        guard->options.draft->had_open_source = true;
    error_format(&guard->error, STATUS_INCOMPLETE, "%s", doubt);
    return guard_warn_or_refuse(
        guard, guard->draft.writer
                   ? "the version may be unfinished, so retention also keeps the last one "
                     "whose sources were all closed"
                   : "the copy may be unfinished");
}

enum status put_accept_sources(struct guard *guard, const struct sources *sources)
{
    return report_doubt(guard, sources->doubt);
}

enum status put_recheck_sources(struct guard *guard, const struct sources *sources)
{
    if (guard->options.open_sources == COPYHOLD_OPEN_IGNORE)
        return STATUS_OK;
    const char *doubt;
    enum status status = sources_find_changed(guard, sources, &doubt);
    return status ? status : report_doubt(guard, doubt);
}

copyhold_status copyhold_await_source(copyhold_session *session, const char *source,
                                      const copyhold_file_options *options)
{
    struct guard guard;
    enum status status = guard_open(&guard, session, source, options);
    if (!status)
        status = put_scan_sources(&guard, &(struct source_request){&source, 1, .waits = true},
                                  &(struct sources){.is_quiet = true, .stays = true});
    return guard_close(&guard, status);
}

/* ---- The write ---- */

static bool lies_beneath_item(const struct change *change, const char *key)
{
    for (size_t length = strlen(key); (length = path_parent_length(key, length)) > 0;)
        if (items_find(&change->items, key, length))
            return true;
    return false;
}

/* Finds the unfinished commits that must be repaired before we can write.
 *
 * One to the very same path needs no repair, since our commit supersedes it. But one above or
 * beneath a path of ours decides whether that path is a file or a folder, and the store does not
 * show the answer until it is installed. The same goes for any, if we are to compare the file
 * with our own bytes. */
static struct item_list find_clashes(struct guard *guard, const struct change *change)
{
    struct item_list clashes = {0};
    const struct records *unfinished = &change->unfinished;
    for (size_t i = 0; i < unfinished->above.count; i++)
        if (unfinished->above.at[i]->record->n_unfinished > 0)
            list_add(&guard->arena, &clashes, unfinished->above.at[i]);
    if (unfinished->items.count == 0)
        return clashes;

    struct string_list folders = items_ancestors(guard, &change->items);
    for (size_t i = 0; i < change->new_folders.count; i++)
        list_add(&guard->arena, &folders, change->new_folders.at[i]);
    list_sort_paths(&folders);
    for (size_t i = 0; i < unfinished->items.count; i++) {
        struct item *item = unfinished->items.at[i];
        if (change->spares_equal || list_has_path(&folders, item->key, strlen(item->key)) ||
            lies_beneath_item(change, item->key))
            list_add(&guard->arena, &clashes, item);
    }
    return clashes;
}

enum status put_lease(struct guard *guard, struct change *change, const struct string_list *keys)
{
    return change_lease_repairing(guard, change, keys, find_clashes);
}

/* Finds out whether the file is already sealed with our bytes, and whole. It is then best left
 * alone. Where rename cannot replace, writing it again would take it away for a moment, and for
 * good if the writer and the server's record were both lost in that moment. */
static enum status look_for_equal(struct guard *guard, const struct item *ours, bool *is_there)
{
    struct string_list keys = guard_one_key(guard, ours->key);
    struct records records;
    enum status status = records_list(guard, (struct records_query){&keys}, &records);
    struct item *known = items_find(&records.items, ours->key, strlen(ours->key));
    if (status || !known || !seal_matches(&known->seal, &ours->seal))
        return status;
    struct store_file file = {key_path(ours->key), ours->file.local, ours->seal,
                              .memory = ours->file.memory, .memory_bytes = ours->file.memory_bytes};
    status = store_prove(guard->store, &file, 1, &guard->error);
    *is_there = !status && file.verdict == STORE_WHOLE;
    return status;
}

static enum status prepare_and_upload(struct guard *guard, struct change *change)
{
    enum status status = change_prepare(guard, change);
    return status ? status : upload_files(guard, change);
}

/* Steps 2 to 7. The sources are checked again at the last moment before the commit. */
static enum status write_leased(struct guard *guard, struct change *change)
{
    assert(change->held.lease);
    enum status status = prepare_and_upload(guard, change);
    if (!status && change->sources)
        status = put_recheck_sources(guard, change->sources);
    if (!status)
        status = change_apply(guard, change);
    /* Stop the copier before the staging folder is deleted. A copy that is still running might
     * make the folder again. */
    if (change->copier && change->has_copied && change->copier->stop)
        change->copier->stop(change->copier->context);
    return status;
}

enum status put_read_copier(struct guard *guard, copyhold_copier *copier)
{
    *copier = (copyhold_copier)COPYHOLD_COPIER_INIT;
    enum status status =
        api_read_options(copier, guard->options.copier, "copyhold_copier", &guard->error);
    if (!status && guard->options.copier && !copier->copy)
        return guard_fail(guard, STATUS_INVALID, "the copier's `copy` is NULL");
    if (!status && copier->copy && guard->strategy->stages_in_uploads)
        return guard_fail(
            guard, STATUS_INVALID,
            "a copy command cannot write to %s: S3 has no rename, so a file is staged "
            "in an upload that only Copyhold can fill; leave the command out, or run "
            "it under `copyhold write`",
            guard_show(guard, guard->location.real_key));
    return status;
}

enum status put_change(struct guard *guard, struct change *change, const struct string_list *keys)
{
    assert(!change->is_own && !change->is_repair);
    assert(items_are_sorted(&change->items));
    copyhold_copier copier;
    enum status status = put_read_copier(guard, &copier);
    change->copier = copier.copy ? &copier : NULL;
    change->writer = guard->draft.writer;
    if (!status)
        status = put_lease(guard, change, keys);
    if (!status)
        status = write_leased(guard, change);
    change->copier = NULL;
    status = change_end(guard, change, status);
    return status ? status : items_report(guard, &change->items);
}

/* Makes bytes in memory the item's source. `hadoop fs` and copiers can only be given a file. */
static enum status source_from_memory(struct guard *guard, struct item *item, const void *bytes,
                                      size_t count, bool has_copier)
{
    item->seal.size_bytes = count;
    if (has_copier || !store_can_stream(guard->store))
        return spool_write(guard, bytes, count, &item->file.local);
    item->file.memory = count ? (void *)bytes : "";
    item->file.memory_bytes = count;
    return STATUS_OK;
}

enum status put_memory(struct guard *guard, struct change *change, const void *bytes, size_t count)
{
    assert(change->items.count == 1);
    struct string_list keys = guard_one_key(guard, guard->key);
    enum status status =
        source_from_memory(guard, change->items.at[0], bytes, count, guard->options.copier);
    if (status)
        return status;
    items_begin_progress(guard, &change->items);
    return put_change(guard, change, &keys);
}

static enum status lease_root(struct guard *guard, struct change *change)
{
    assert(change->is_own && change->items.count == 0);
    struct string_list keys = guard_one_key(guard, change->root);
    if (!item_add(guard, &change->items, change->root, COPYHOLD_FILE_SEALED))
        return guard_no_memory(guard);
    return put_lease(guard, change, &keys);
}

enum status put_own_lease(struct guard *guard, struct change *change, const char *key)
{
    *change = (struct change){.root = key, .is_own = true};
    return lease_root(guard, change);
}

enum status put_own_upload(struct guard *guard, struct change *change, const char *text)
{
    assert(change->is_own && change->items.count == 1);
    struct item *item = change->items.at[0];
    enum status status = source_from_memory(guard, item, text, strlen(text), false);
    return status ? status : prepare_and_upload(guard, change);
}

enum status put_own_bytes(struct guard *guard, struct change *change, const char *text)
{
    bool is_there = false;
    enum status status = put_own_upload(guard, change, text);
    /* Look only after the upload. A store may lag behind others' changes, but once we have made
     * one of our own, it shows all that came before. */
    if (!status && change->spares_equal)
        status = look_for_equal(guard, change->items.at[0], &is_there);
    return status || is_there ? status : change_apply(guard, change);
}

enum status put_own(struct guard *guard, const char *key, const char *text)
{
    struct change change = {.root = key, .is_own = true, .spares_equal = true};
    enum status status = lease_root(guard, &change);
    if (!status)
        status = put_own_bytes(guard, &change, text);
    return change_end(guard, &change, status);
}

/* Files that the caller has named are leased by those names, if one lease can have so many. Ranks
 * that each put their own files into one folder then do not queue. */
static struct string_list keys_to_lease(struct guard *guard, const struct source_request *request)
{
    struct string_list keys = {0};
    for (size_t i = 0; request->new_names && i < MIN(request->count, MAX_LEASE_PATHS); i++)
        list_add(&guard->arena, &keys, key_beneath(guard, request->new_names[i]));
    bool fits = keys.count > 0 && guard_keys_that_fit(&keys, 0) == request->count;
    return fits ? keys : guard_one_key(guard, guard->key);
}

static enum status put(struct guard *guard, struct source_request *request)
{
    struct sources sources = {0};
    request->waits = guard->draft.writer;
    enum status status = put_scan_sources(guard, request, &sources);
    if (!status)
        status = put_accept_sources(guard, &sources);
    if (status)
        return status;
    struct change change = {sources.items, sources.folders, guard->key, .sources = &sources};
    struct string_list keys = keys_to_lease(guard, request);
    if (guard->options.update)
        return update_change(guard, &change, &keys, put_change);
    items_begin_progress(guard, &change.items);
    return put_change(guard, &change, &keys);
}

enum status put_spooled(struct guard *guard, const char *local)
{
    guard->options.open_sources = COPYHOLD_OPEN_IGNORE;
    return put(guard, &(struct source_request){&local, 1});
}

enum status put_describe_file(struct guard *guard, const char *destination, struct change *change)
{
    *change = (struct change){.root = guard->key, .writer = guard->draft.writer};
    if (location_names_folder(destination))
        return guard_fail(guard, STATUS_INVALID, "%s names a folder; add the file's name",
                          destination);
    struct item *item = item_add(guard, &change->items, guard->key, COPYHOLD_FILE_SEALED);
    if (!item)
        return guard_no_memory(guard);
    item->real_key = guard->location.real_key;
    return sources_check_destination(guard, guard->key);
}

/* As with cp, a file goes into a destination that is spelt as a folder. A tree becomes it. */
static enum status aim_at_folder(struct guard *guard, const char *source, const char *destination)
{
    const char *name;
    if (!location_names_folder(destination) || !sources_is_file(source))
        return STATUS_OK;
    enum status status = sources_name(guard, source, &name);
    return status ? status
                  : guard_move_to(guard, arena_printf(&guard->arena, "%s/%s", destination, name));
}

copyhold_status copyhold_put(copyhold_session *session, const char *source, const char *destination,
                             const copyhold_file_options *options)
{
    struct guard guard;
    enum status status = guard_open(&guard, session, destination, options);
    if (!status)
        status = guard_begin_write(&guard);
    if (!status)
        status = aim_at_folder(&guard, source, destination);
    return guard_close(&guard, status ? status : put(&guard, &(struct source_request){&source, 1}));
}

copyhold_status copyhold_put_into(copyhold_session *session, const char *const *sources,
                                  size_t source_count, const char *folder,
                                  const copyhold_file_options *options)
{
    struct guard guard;
    enum status status = guard_open(&guard, session, folder, options);
    if (!status && source_count == 0)
        status = guard_fail(&guard, STATUS_INVALID, "there is no source to put into %s", folder);
    if (!status)
        status = guard_begin_write(&guard);
    return guard_close(
        &guard, status ? status : put(&guard, &(struct source_request){sources, source_count, ""}));
}

static enum status check_new_names(struct guard *guard, const char *const *names, size_t count)
{
    if (count == 0)
        return guard_fail(guard, STATUS_INVALID, "there is no source to put into %s",
                          guard_show(guard, guard->location.real_key));
    enum status status = api_require(names, "names", &guard->error);
    for (size_t i = 0; i < count && !status; i++)
        if (!names[i] || !name_stays_beneath(names[i]))
            status = guard_fail(guard, STATUS_INVALID,
                                "\"%s\" is not a name beneath %s; give a relative path with no "
                                "empty part, \".\" or \"..\"",
                                names[i] ? names[i] : "(NULL)",
                                guard_show(guard, guard->location.real_key));
    return status;
}

copyhold_status copyhold_put_files(copyhold_session *session, const char *const *sources,
                                   const char *const *names, size_t count, const char *folder,
                                   const copyhold_file_options *options)
{
    struct guard guard;
    struct source_request request = {sources, count, "", .new_names = names};
    enum status status = guard_open(&guard, session, folder, options);
    if (!status)
        status = check_new_names(&guard, names, count);
    if (!status)
        status = guard_begin_write(&guard);
    return guard_close(&guard, status ? status : put(&guard, &request));
}

copyhold_status copyhold_put_bytes(copyhold_session *session, const void *bytes, size_t count,
                                   const char *destination, const copyhold_file_options *options)
{
    struct guard guard;
    struct change change;
    enum status status = guard_open(&guard, session, destination, options);
    if (!status && !bytes && count > 0)
        status = guard_fail(&guard, STATUS_INVALID, "the bytes to put are NULL");
    if (!status)
        status = put_describe_file(&guard, destination, &change);
    if (!status)
        status = guard_begin_write(&guard);
    return guard_close(&guard, status ? status : put_memory(&guard, &change, bytes, count));
}

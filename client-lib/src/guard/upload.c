/* Steps 1 to 3 of a change: everything that comes before the commit point. change.h lists the
 * steps.
 *
 * New bytes never go straight to their final name. They are staged under a name that has our
 * lease's token in it, and the store is then asked until it shows each copy whole. We do not
 * believe a copy that reports success, whether it is our own or the caller's. */
#include "client-lib/src/guard/change.h"

#include "client-lib/src/guard/names.h"
#include "client-lib/src/guard/owner.h"
#include "client-lib/src/guard/repair.h"
#include "client-lib/src/guard/strategy.h"
#include "client-lib/src/session/api.h"
#include "proto/common/path.h"

#include <assert.h>
#include <string.h>

/* ---- Step 1: lease ---- */

static enum status lease_once(struct guard *guard, struct change *change,
                              const struct string_list *keys)
{
    assert(change->phase == CHANGE_UNCOMMITTED);
    assert(change->staging.count == 0 || change->staging_token);
    change->unfinished = (struct records){0};
    enum status status = guard_acquire(guard, keys, false, &change->held);
    if (status || !lease_grant(change->held.lease)->unfinished)
        return status;
    /* Nobody else can commit beneath our lease, so this list stays true while we hold it. */
    return records_list(guard, (struct records_query){keys, .only_unfinished = true},
                        &change->unfinished);
}

enum status change_lease_repairing(struct guard *guard, struct change *change,
                                   const struct string_list *keys, repair_finder *find_more)
{
    for (int attempt = 0; attempt < MAX_REPAIRS; attempt++) {
        struct item_list first = {0};
        enum status status = lease_once(guard, change, keys);
        if (!status && find_more)
            first = find_more(guard, change);
        if (!status && first.count == 0 && !change->is_repair)
            status = guard->strategy->find_unfenceable(guard, change, &first);
        if (status || first.count == 0)
            return status;
        guard_release(guard, &change->held, STATUS_OK);
        status = repair_items(guard, &first, NULL);
        if (status)
            return status;
    }
    return repair_gave_up(change->root, &guard->error);
}

enum status change_lease(struct guard *guard, struct change *change, const struct string_list *keys)
{
    return change_lease_repairing(guard, change, keys, NULL);
}

/* ---- Preflight: what would stop the install is refused before a byte moves ---- */

static bool is_written(const struct item *item)
{
    return item->state == COPYHOLD_FILE_SEALED;
}

static bool parent_is_in(const struct string_list *folders, const char *key)
{
    return list_has_path(folders, key, path_parent_length(key, strlen(key)));
}

static enum status in_the_way(struct guard *guard, const char *key, enum store_kind found,
                              const char *needed)
{
    if (found == STORE_FOLDER && strcmp(key, guard->key) == 0)
        return guard_fail(guard, STATUS_INVALID,
                          "%s is a folder, where a file is needed; give the full name of the "
                          "result, or end it with a slash to put the file into it",
                          guard_show(guard, key));
    const char *what = found == STORE_FILE     ? "a file"
                       : found == STORE_FOLDER ? "a folder"
                                               : "a link or a special file";
    return guard_fail(guard, STATUS_INVALID,
                      "%s is %s, where %s is needed; give the full name of the result, or remove "
                      "it first",
                      guard_show(guard, key), what, needed);
}

static bool is_mounted(const struct guard *guard)
{
    return strcmp(guard->location.scheme, "file") == 0;
}

/* Whether a link may stand where a folder is needed.
 *
 * We cannot resolve a remote store's links, and its home folders often lie behind one, so a link
 * above the change's root is accepted. A local path has had its links resolved already. A link
 * that is there now was made since, by someone else, and is refused. */
static bool is_way_in(const struct guard *guard, const struct change *change, bool writes,
                      const char *link)
{
    if (is_mounted(guard))
        return false;
    return !path_covers(change->root, link) || (!writes && strcmp(change->root, link) == 0);
}

static enum status leads_away(struct guard *guard, const char *link)
{
    return guard_fail(guard, STATUS_INVALID,
                      "%s is a link or a special file where a folder was recorded, and Copyhold "
                      "removes nothing through a link; remove it first",
                      guard_show(guard, link));
}

static bool lies_above(const char *folder, const char *key)
{
    return path_covers(folder, key) && strcmp(folder, key) != 0;
}

/* A bucket's policy often hides what is above a user's prefix, and nothing has to be made there. */
static enum status stat_above(struct guard *guard, struct store_entry *folders, size_t count)
{
    enum status status = store_stat(guard->store, folders, count, &guard->error);
    if (status != STATUS_DENIED || !guard->strategy->stages_in_uploads)
        return status;
    for (size_t i = 0; i < count; i++)
        folders[i].kind = STORE_FOLDER;
    return STATUS_OK;
}

/* keys_stat() of the change's sorted folders, but with few requests to a remote store. If a folder
 * is there, then so is each above it, or a link that is_way_in() accepts. So we start at the
 * parent of the change's root, and look higher only if that is not there. `hadoop fs` pays for each
 * call and not for each path, so there all go in one batch. */
static enum status stat_folders(struct guard *guard, const struct change *change,
                                const struct string_list *folders, struct store_entry **entries)
{
    size_t first = 0;
    if (!is_mounted(guard) && !store_keeps_names(guard->store))
        while (first + 1 < folders->count && lies_above(folders->at[first + 1], change->root))
            first++;
    struct store_entry *all = *entries = arena_array(&guard->arena, folders->count, sizeof *all);
    if (!all || guard->arena.failed)
        return guard_no_memory(guard);
    for (size_t i = 0; i < folders->count; i++)
        all[i] = (struct store_entry){key_path(folders->at[i]), STORE_FOLDER};
    enum status status =
        store_stat(guard->store, all + first, folders->count - first, &guard->error);
    if (!status && first > 0 && all[first].kind != STORE_FOLDER)
        status = stat_above(guard, all, first);
    return status;
}

/* Sorts the folders that the change touches into `present` and the change's `missing`. */
static enum status look_at_folders(struct guard *guard, struct change *change, bool writes,
                                   struct string_list *present)
{
    struct string_list folders = items_ancestors(guard, &change->items);
    for (size_t i = 0; i < change->new_folders.count; i++) {
        list_add_ancestors(&guard->arena, &folders, change->new_folders.at[i]);
        list_add(&guard->arena, &folders, change->new_folders.at[i]);
    }
    list_sort_paths(&folders);

    struct store_entry *entries;
    enum status status = stat_folders(guard, change, &folders, &entries);
    for (size_t i = 0; i < folders.count && !status; i++) {
        const char *key = folders.at[i];
        enum store_kind kind = entries[i].kind;
        if (kind == STORE_FOLDER || (kind == STORE_OTHER && is_way_in(guard, change, writes, key)))
            list_add(&guard->arena, present, key);
        else if (writes && kind == STORE_MISSING)
            list_add(&guard->arena, &change->missing, key);
        else if (writes)
            status = in_the_way(guard, key, kind, "a folder");
        else if (kind == STORE_OTHER)
            status = leads_away(guard, key);
    }
    return status;
}

/* Refuses a final name that is not a regular file, and a folder that we may not write in. One of
 * Copyhold's own files is staged beside its final name, which tests that right soon enough. */
static enum status look_at_files(struct guard *guard, const struct change *change,
                                 const struct string_list *present)
{
    struct item_list written = {0};
    struct string_list parents = {0};
    for (size_t i = 0; i < change->items.count; i++) {
        struct item *item = change->items.at[i];
        if (item->state == COPYHOLD_FILE_UNVERIFIED || !parent_is_in(present, item->key))
            continue;
        if (is_written(item))
            list_add(&guard->arena, &written, item);
        if (!change->is_own || !is_written(item))
            list_add(&guard->arena, &parents, arena_parent(&guard->arena, item->key));
    }
    list_sort_paths(&parents);

    enum status status = items_stat(guard, &written);
    for (size_t i = 0; i < written.count && !status; i++) {
        struct item *item = written.at[i];
        if (item->kind == STORE_FOLDER || item->kind == STORE_OTHER)
            status = in_the_way(guard, item->key, item->kind, "a file");
    }
    return status ? status : guard_on_keys(guard, store_check_writable, &parents);
}

/* The folders above a draft's series are checked when the draft is opened, and again before its
 * switch. So a write into it checks only the series and what lies beneath. */
static enum status check_owners(struct guard *guard, const struct string_list *present)
{
    struct string_list folders = *present;
    for (; folders.count > 0 && strlen(*folders.at) < guard->draft.series_bytes; folders.count--)
        folders.at++;
    return owner_check(guard, &folders);
}

enum status preflight_check(struct guard *guard, struct change *change)
{
    bool writes = change->new_folders.count > 0;
    for (size_t i = 0; i < change->items.count && !writes; i++)
        writes = is_written(change->items.at[i]);

    struct string_list present = {0};
    enum status status = look_at_folders(guard, change, writes, &present);
    if (!status)
        status = check_owners(guard, &present);
    if (status)
        return status;

    /* Stage inside the root if it exists: it may be a mount point or an encryption zone, and no
     * rename can enter those. Otherwise stage beside it, so that it does not appear before its
     * files are whole. */
    if (!change->home)
        change->home = list_has_path(&present, change->root, strlen(change->root))
                           ? change->root
                           : arena_parent(&guard->arena, change->root);

    struct arena mark = guard->arena;
    status = look_at_files(guard, change, &present);
    arena_rewind(&guard->arena, &mark);
    return status;
}

/* ---- Step 2: stage ---- */

const char *change_new_folder(struct guard *guard, const struct change *change, const char *home)
{
    assert(!change->staging_token != !change->held.lease);
    uint64_t token =
        change->staging_token ? change->staging_token : copyhold_lease_token(change->held.lease);
    return arena_join(&guard->arena, home, name_staging(&guard->arena, token));
}

/* A repair stages beside each commit that it takes over, since those may be on different disks. */
const char *change_home_of(struct guard *guard, const struct change *change,
                           const struct item *item)
{
    if (!change->is_repair)
        return change->home;
    const Wire__File *record = item->record;
    return arena_parent(&guard->arena, record->unfinished[record->n_unfinished - 1]->folder);
}

enum status change_prepare(struct guard *guard, struct change *change)
{
    assert(change->phase == CHANGE_UNCOMMITTED);
    assert(guard->held == &change->held);
    assert(change->staging.count == 0);
    enum status status = change->is_repair ? STATUS_OK : change_check(guard, change);
    if (!status)
        status = preflight_check(guard, change);
    if (!status)
        status = guard->strategy->check_fence(guard, change);
    if (status)
        return status;
    status = guard->strategy->make_staging(guard, change, &change->items);
    change->has_no_room = change_lacks_room_to_remove(change, status);
    return change->has_no_room ? STATUS_OK : status;
}

enum { MAX_UPLOADS = 4 };

static struct item_list copy_of(struct guard *guard, const struct item_list *items)
{
    struct item_list copy = {0};
    for (size_t i = 0; i < items->count; i++)
        list_add(&guard->arena, &copy, items->at[i]);
    return copy;
}

/* Sets each item up for a transfer from its source to where it is staged. */
static enum status stage(struct guard *guard, struct change *change, const struct item_list *items)
{
    for (size_t i = 0; i < items->count; i++) {
        struct item *item = items->at[i];
        item->file = (struct store_file){.local = item->file.local,
                                         .memory = item->file.memory,
                                         .memory_bytes = item->file.memory_bytes,
                                         .seal.has_sha256 = guard->options.sha256};
        item->file.replaces = item->is_private ? key_path(item->key) : NULL;
    }
    return guard->strategy->stage(guard, change, items);
}

/* Moves the items with `verdict` from `pending` to `failed`. */
static void set_aside(struct guard *guard, struct item_list *pending, enum store_verdict verdict,
                      struct item_list *failed)
{
    size_t kept = 0;
    for (size_t i = 0; i < pending->count; i++) {
        struct item *item = pending->at[i];
        if (item->file.verdict == verdict)
            list_add(&guard->arena, failed, item);
        else
            pending->at[kept++] = item;
    }
    pending->count = kept;
}

/* Step 3. Asks the store about each pending file until all are whole: closed, replicated,
 * synced, and with the seal's length and checksum. A copy may be late, so the others are waited
 * for. But if `failed` is not NULL, a closed file with the wrong bytes is moved there at once,
 * to be uploaded again. */
static enum status prove(struct guard *guard, struct item_list *pending, struct item_list *failed)
{
    struct backoff backoff = backoff_start(&guard->store_deadline, guard->deadline.store_wait_ms);
    for (;;) {
        enum status status = items_run(guard, store_prove, pending);
        if (status)
            return status;
        items_drop_whole(pending);
        if (failed)
            set_aside(guard, pending, STORE_MISMATCH, failed);
        if (pending->count == 0)
            return guard_check(guard);
        status = items_await(guard, &backoff, pending, "");
        if (status)
            return status;
    }
}

enum status upload_prove(struct guard *guard, const struct item_list *items)
{
    struct item_list pending = copy_of(guard, items);
    return prove(guard, &pending, NULL);
}

/* A transfer computes the seal of the source as it reads it. That is what we commit. */
static void keep_seals(const struct item_list *items)
{
    for (size_t i = 0; i < items->count; i++) {
        struct item *item = items->at[i];
        item->seal = item->file.seal;
    }
}

enum status upload_seal_sources(struct guard *guard, const struct item_list *items)
{
    for (size_t i = 0; i < items->count; i++)
        items->at[i]->file.seal.has_sha256 = guard->options.sha256;
    enum status status = items_run(guard, store_seal_local, items);
    keep_seals(items);
    return status;
}

/* Frees the room that bad copies take, and takes back their progress. */
static enum status discard(struct guard *guard, const struct item_list *failed, int attempt)
{
    assert(failed->count > 0);
    assert(attempt <= MAX_UPLOADS);
    const struct item *first = failed->at[0];
    const char *name = guard_show(guard, first->real_key);
    if (attempt == MAX_UPLOADS)
        return guard_fail(guard, STATUS_INCOMPLETE, "%s is incomplete after %d uploads: %s", name,
                          attempt, first->file.detail);
    deadline_notice(&guard->deadline, "uploading %s again: %s", name, first->file.detail);
    for (size_t i = 0; i < failed->count; i++) {
        const struct item *item = failed->at[i];
        if (item->file.verdict == STORE_MISMATCH)
            guard_moved(guard, -(int64_t)item->file.seal.size_bytes);
    }
    return guard->strategy->discard(guard, failed);
}

/* Uploads with the store's own driver. A file that fails is tried again under a new name. */
static enum status upload_with_retries(struct guard *guard, struct change *change)
{
    const struct item_list *items = &change->items;
    struct item_list pending = copy_of(guard, items);
    enum status status = guard_check(guard);
    for (int attempt = 1; pending.count > 0 && !status; attempt++) {
        struct item_list failed = {0};
        status = stage(guard, change, &pending);
        if (!status)
            status = change->sender ? change->sender->send(guard, &pending, change->sender->context)
                                    : items_run(guard, store_upload, &pending);
        if (!status) {
            set_aside(guard, &pending, STORE_PENDING, &failed);
            status = prove(guard, &pending, &failed);
        }
        if (!status && failed.count > 0)
            status = discard(guard, &failed, attempt);
        /* A transfer that we gave up on may still be writing, so its name cannot be used again. */
        if (!status)
            status = guard->strategy->make_staging(guard, change, &failed);
        pending = failed;
    }
    keep_seals(items);
    return status;
}

static enum status copy_one(struct guard *guard, struct change *change, const struct item *item)
{
    assert(change->copier && change->copier->copy);
    assert(change->held.lease);
    assert(item->staged);
    const char *destination = guard_show(guard, item->staged);
    const char *what = arena_printf(&guard->arena, "the copy of %s", item->file.local);
    enum status status = guard_check_leases(guard);
    if (!status)
        status = deadline_check(&guard->deadline, &guard->error);
    if (status)
        return status;
    const copyhold_copier *copier = change->copier;
    change->has_copied = true;
    session_note_copy(guard->session, true);
    copyhold_status result =
        copier->copy(copier->context, change->held.lease, item->file.local, destination);
    session_note_copy(guard->session, false);
    return api_callback_result(result, what, &guard->error);
}

/* Lets the caller's copier move the bytes. We seal the sources ourselves, and prove the copies. */
static enum status upload_by_copier(struct guard *guard, struct change *change)
{
    const struct item_list *items = &change->items;
    enum status status = stage(guard, change, items);
    if (!status)
        status = upload_seal_sources(guard, items);
    for (size_t i = 0; i < items->count && !status; i++) {
        const struct item *item = items->at[i];
        struct arena mark = guard->arena;
        status = copy_one(guard, change, item);
        arena_rewind(&guard->arena, &mark);
        if (!status)
            guard_moved(guard, (int64_t)item->seal.size_bytes);
    }
    return status ? status : upload_prove(guard, items);
}

enum status upload_stage_stream(struct guard *guard, struct change *change)
{
    assert(change->staging_token && change->items.count == 1);
    enum status status = guard->strategy->make_staging(guard, change, &change->items);
    return status ? status : stage(guard, change, &change->items);
}

enum status upload_stage_folder(struct guard *guard, struct change *change, const char **folder)
{
    assert(change->staging_token && change->home && change->items.count == 0);
    struct item_list stand_in = {0};
    struct item *item = item_add(guard, &stand_in, arena_join(&guard->arena, change->home, "_"),
                                 COPYHOLD_FILE_SEALED);
    enum status status =
        item ? guard->strategy->make_staging(guard, change, &stand_in) : guard_no_memory(guard);
    *folder = status ? NULL : item->folder;
    return status;
}

enum status upload_keep_access(struct guard *guard, const struct change *change)
{
    struct item_list guarded = {0};
    for (size_t i = 0; i < change->items.count; i++) {
        struct item *item = change->items.at[i];
        if (!item->is_private)
            continue;
        item->file.replaces = key_path(item->key);
        list_add(&guard->arena, &guarded, item);
    }
    return guarded.count ? items_run(guard, store_keep_access, &guarded) : guard_check(guard);
}

enum status upload_files(struct guard *guard, struct change *change)
{
    assert(change->phase == CHANGE_UNCOMMITTED);
    assert(!change->is_repair);
    /* A private file stays private, unless it is a series' own, which all its readers need. */
    for (size_t i = 0; i < change->items.count && change->is_own; i++)
        change->items.at[i]->is_private = false;
    enum status status =
        change->copier ? upload_by_copier(guard, change) : upload_with_retries(guard, change);
    return status ? status : upload_keep_access(guard, change);
}

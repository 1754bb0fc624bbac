/* The strategy for stores that can rename: a mounted filesystem, HDFS and SFTP. */
#include "client-lib/src/guard/names.h"
#include "client-lib/src/guard/strategy.h"
#include "client-lib/store/digest.h"
#include "proto/common/path.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* ---- Staging folders ----
 *
 * Staged names are short and plain, so that any copy command can write them. The exception is
 * where `hadoop fs` does the renaming. It needs a JVM for each file that changes its name, and
 * cannot spell a new name that looks like a glob, so there a file may keep its name.
 *
 * Hadoop and Spark skip names that start with "_" or ".", unless a glob matched the name itself.
 * A job that reads every name in a folder would therefore read our staging folder as data. So a
 * short name starts with "_", and a file that keeps its name is staged one folder deeper. */

enum { MAX_ATTEMPTS = 8 };

static bool looks_like_glob(const struct item *item)
{
    return strpbrk(key_path(item->key), GLOB_CHARACTERS) != NULL;
}

static bool keeps_name(const struct guard *guard, const struct change *change,
                       const struct item *item)
{
    if (!store_keeps_names(guard->store) || strcmp(path_name(item->key), TRASH_FOLDER) == 0)
        return false;
    return looks_like_glob(item) || (!change->copier && change->items.count > 1);
}

/* A file called "trash" cannot keep its name in staging, so it could never be installed. */
static enum status refuse_name(struct guard *guard, const struct item *item)
{
    return guard_fail(guard, STATUS_INVALID,
                      "cannot write %s with `hadoop fs`: a file of that name cannot lie in a path "
                      "that holds one of %s; use WebHDFS, or another name",
                      guard_show(guard, item->real_key), GLOB_CHARACTERS);
}

static int compare_leaves(const void *left, const void *right)
{
    const struct item *a = *(struct item *const *)left;
    const struct item *b = *(struct item *const *)right;
    int order = strcmp(a->folder, b->folder);
    if (order == 0)
        order = strcmp(a->leaf, b->leaf);
    return order ? order : strcmp(a->key, b->key);
}

/* Gives each item a staging folder, and adds the new folders' keys to `made`. On entry an item's
 * `folder` is where its staging folder is to go. Items share a folder where they can, but two
 * with the same `leaf` cannot, so the second goes into a second folder. */
static void assign_folders(struct guard *guard, const struct change *change,
                           struct item_list *items, struct string_list *made)
{
    assert(items->count > 0);
    assert(made->count == 0);
    struct arena *arena = &guard->arena;
    qsort(items->at, items->count, sizeof *items->at, compare_leaves);
    const char *home = "", *leaf = "";
    size_t first = 0, next = 0;
    for (size_t i = 0; i < items->count; i++) {
        struct item *item = items->at[i];
        if (strcmp(item->folder, home) != 0)
            next = first = made->count;
        else if (strcmp(item->leaf, leaf) != 0)
            next = first;
        home = item->folder;
        leaf = item->leaf;
        if (next == made->count)
            list_add(arena, made, change_new_folder(guard, change, home));
        if (arena->failed)
            return;
        assert(next < made->count);
        item->folder = made->at[next++];
    }
}

/* Makes the staging folder that hides the items' own staging folders one level deeper. */
static enum status make_outer(struct guard *guard, struct change *change,
                              const struct item_list *items)
{
    assert(change->home && !change->is_repair);
    struct arena *arena = &guard->arena;
    const char *outer = change_new_folder(guard, change, change->home);
    for (size_t i = 0; i < items->count; i++)
        items->at[i]->folder = outer;
    if (!arena->failed)
        list_add(arena, &change->staging, outer);
    return guard_on_keys(guard, store_make_staging, &(struct string_list){&outer, 1});
}

static enum status make_once(struct guard *guard, struct change *change,
                             const struct item_list *items)
{
    struct arena *arena = &guard->arena;
    struct item_list staged = {0};
    struct string_list made = {0};
    bool would_show = false;
    for (size_t i = 0; i < items->count; i++) {
        struct item *item = items->at[i];
        if (item->state == COPYHOLD_FILE_UNVERIFIED)
            continue;
        if (store_keeps_names(guard->store) && looks_like_glob(item) &&
            !keeps_name(guard, change, item))
            return refuse_name(guard, item);
        item->folder = change_home_of(guard, change, item);
        if (change->is_repair && item->staged)
            item->leaf = path_name(item->staged);
        else if (keeps_name(guard, change, item))
            item->leaf = path_name(item->key);
        else /* Some copy commands go by the extension. */
            item->leaf = arena_printf(arena, "_%zu%s", i, name_extension(item->key));
        would_show |= item->state == COPYHOLD_FILE_SEALED && !strchr("_.", *item->leaf);
        list_add(arena, &staged, item);
    }
    if (would_show && !change->is_repair && make_outer(guard, change, &staged))
        return status_of_failure(guard->error.status);
    if (staged.count > 0)
        assign_folders(guard, change, &staged, &made);
    for (size_t i = 0; i < made.count && !arena->failed; i++)
        list_add(arena, &change->staging, made.at[i]);
    return guard_on_keys(guard, store_make_staging, &made);
}

/* Gives each of `items` a `folder` and a `leaf` that nothing has used, and makes the folders,
 * each with a trash folder in it.
 *
 * The next writer fences us by deleting that trash folder, so once deleted it must never come
 * back. That gives two rules. It is never made after the commit. And if the request to make it
 * had to be sent twice, the first copy may still arrive at any time, so we leave that staging
 * folder and take a new one. */
static enum status make_staging_folders(struct guard *guard, struct change *change,
                                        const struct item_list *items)
{
    assert(change->phase == CHANGE_UNCOMMITTED);
    for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        unsigned resends = store_resends(guard->store);
        enum status status = make_once(guard, change, items);
        if (status || store_resends(guard->store) == resends)
            return status;
    }
    return guard_fail(guard, STATUS_UNREACHABLE,
                      "cannot stage %s: %d times the store answered only when asked again; try "
                      "once it is steady",
                      guard_show(guard, change->root), MAX_ATTEMPTS);
}

static enum status name_staged(struct guard *guard, struct change *change,
                               const struct item_list *items)
{
    (void)change;
    enum status status = STATUS_OK;
    for (size_t i = 0; i < items->count && !status; i++) {
        struct item *item = items->at[i];
        assert(item->folder && item->leaf);
        item->staged = arena_join(&guard->arena, item->folder, item->leaf);
        item->file.path = key_path(item->staged);
        status = guard_check_key(guard, item->staged);
    }
    return status;
}

static enum status delete_staged(struct guard *guard, const struct item_list *items)
{
    struct string_list staged = {0};
    for (size_t i = 0; i < items->count; i++)
        list_add(&guard->arena, &staged, items->at[i]->staged);
    return guard_on_keys(guard, store_delete, &staged);
}

/* Makes the missing folders, except those that were made on the way to the staging folder. */
static enum status make_missing(struct guard *guard, const struct change *change)
{
    struct string_list folders = {0};
    for (size_t i = 0; i < change->missing.count; i++)
        if (change->staging.count == 0 || !path_covers(change->missing.at[i], *change->staging.at))
            list_add(&guard->arena, &folders, change->missing.at[i]);
    return guard_on_keys(guard, store_make_folders, &folders);
}

/* ---- Step 5: fence ----
 *
 * An earlier writer may have committed to one of our paths and then lost its lease. It need not
 * be dead. It may be paused, or one of its requests may still be on its way to the store, which
 * knows nothing of leases and would carry it out.
 *
 * So a writer changes a final name in only two ways: it renames a staged file onto it, or it
 * renames it into the trash folder inside its own staging folder. We delete the earlier writer's
 * trash folder and staged files. Its late renames then lack a target or a source, and the store
 * itself refuses them. No clock is involved. */

/* What earlier, unfinished commits to our paths have left. */
struct earlier_writes {
    struct string_list folders; /* Their staging folders. */
    struct string_list trash;   /* The trash folder in each. */
    struct string_list staged;  /* The staged files that our commit supersedes. */
};

/* A repair is about to install the earlier writer's staged file, so that one is not superseded. */
static void add_step(struct guard *guard, const struct item *item, const Wire__Step *step,
                     struct earlier_writes *earlier)
{
    if (*step->staged && !(item->staged && strcmp(step->staged, item->staged) == 0))
        list_add(&guard->arena, &earlier->staged, records_place_of(guard, step));
}

static struct earlier_writes find_earlier_writes(struct guard *guard, const struct change *change)
{
    struct item_list commits = change_earlier(guard, change);
    struct earlier_writes earlier = {records_staging_folders(guard, &commits)};
    for (size_t i = 0; i < commits.count; i++) {
        const Wire__File *record = commits.at[i]->record;
        const struct item *item = items_find(&change->items, record->path, strlen(record->path));
        for (size_t k = 0; k < record->n_unfinished; k++)
            add_step(guard, item, record->unfinished[k], &earlier);
    }
    list_sort_paths(&earlier.staged);
    for (size_t i = 0; i < earlier.folders.count; i++)
        list_add(&guard->arena, &earlier.trash,
                 arena_join(&guard->arena, earlier.folders.at[i], TRASH_FOLDER));
    return earlier;
}

/* The earlier writer may have been another user, whose folders we cannot delete. We must find
 * that out before the commit, because afterwards it is too late to refuse. */
static enum status check_fence(struct guard *guard, const struct change *change)
{
    struct earlier_writes earlier = find_earlier_writes(guard, change);
    enum status status = guard_on_keys(guard, store_check_writable, &earlier.folders);
    if (!status)
        status = guard_on_keys(guard, store_check_writable, &earlier.trash);
    if (status == STATUS_DENIED)
        return guard_fail(guard, status,
                          "cannot take over an unfinished write to %s: %s; ask its owner to run "
                          "`copyhold gc` there",
                          guard_show(guard, change->root), guard->error.message);
    return status;
}

/* The trash goes first. While it exists the earlier writer can still move a final name away, and
 * with its staged file already gone, it could not put anything in its place. */
static enum status fence(struct guard *guard, const struct change *change)
{
    struct earlier_writes earlier = find_earlier_writes(guard, change);
    enum status status = guard_on_keys(guard, store_delete, &earlier.trash);
    return status ? status : guard_on_keys(guard, store_delete, &earlier.staged);
}

/* ---- Step 6: install ----
 *
 * Final names change only by renames out of and into our staging folder, so that the next writer
 * can fence us in turn. To "evict" a file is to rename it into our trash folder. That is how a
 * file is removed, and how room is made on a store whose rename cannot replace. */

/* What a round found should be done about the items that are not yet installed. */
struct install_remedies {
    struct item_list evict;     /* Items whose final name holds the old file. */
    struct item_list prove;     /* Items whose staged file has gone, perhaps to its final name. */
    struct string_list parents; /* Folders that a rename may have missed. */
};

static bool holds_file(const struct item *item)
{
    return item->kind == STORE_FILE || item->kind == STORE_OTHER;
}

/* Checks the lease first, to stop early. The lease may still end just after that check, and it
 * is the fence that makes such a late rename safe. */
static enum status rename_all(struct guard *guard, struct store_move *moves, size_t count)
{
    enum status status = guard_check_leases(guard);
    return status || !count ? status : store_rename(guard->store, moves, count, &guard->error);
}

/* Renames each final name into the trash. */
static enum status evict(struct guard *guard, const struct item_list *items)
{
    struct store_move *moves = arena_array(&guard->arena, items->count, sizeof *moves);
    if (!moves)
        return guard_no_memory(guard);
    for (size_t i = 0; i < items->count; i++) {
        const struct item *item = items->at[i];
        assert(item->folder && item->leaf);
        const char *trash = arena_printf(&guard->arena, "%s/" TRASH_FOLDER "/%s",
                                         key_path(item->folder), item->leaf);
        moves[i] = (struct store_move){key_path(item->key), trash};
    }
    return rename_all(guard, moves, items->count);
}

/* A repair moves each file into its own folder before it installs it. An earlier writer's install
 * might otherwise land just before our eviction, which would then throw the new file away. */
static enum status take_over(struct guard *guard, const struct item_list *items)
{
    struct store_move *moves = arena_array(&guard->arena, items->count, sizeof *moves);
    enum status status = moves ? STATUS_OK : guard_no_memory(guard);
    for (size_t n = 0, count = 1; count > 0 && !status; n++) {
        count = 0;
        for (size_t i = 0; i < items->count; i++) {
            const struct item *item = items->at[i];
            const char *place = records_nth_place(guard, item, n);
            if (place)
                moves[count++] = (struct store_move){key_path(place), key_path(item->staged)};
        }
        status = count ? rename_all(guard, moves, count) : STATUS_OK;
    }
    return status;
}

/* Evicts each file that is still there. A removal is done once a later round sees the name free. */
static enum status removal_round(struct guard *guard, struct item_list *pending)
{
    enum status status = items_stat(guard, pending);
    for (size_t i = 0; i < pending->count && !status; i++) {
        struct item *item = pending->at[i];
        verdict_set(&item->file, holds_file(item) ? STORE_PENDING : STORE_WHOLE,
                    "still there after its removal");
    }
    if (status)
        return status;
    items_drop_whole(pending);
    return evict(guard, pending);
}

/* The order of the looks matters. The caller has looked at the final names, and we now look at
 * the staged files. If a staged file is still there, then what the caller saw under its final
 * name was not that file, installed by a rename whose answer was lost. So it is safe to evict. */
static enum status find_remedies(struct guard *guard, const struct item_list *pending,
                                 struct install_remedies *remedies)
{
    struct arena *arena = &guard->arena;
    struct string_list staged = {0};
    for (size_t i = 0; i < pending->count; i++)
        list_add(arena, &staged, pending->at[i]->staged);
    struct store_entry *entries;
    enum status status = keys_stat(guard, &staged, &entries);
    for (size_t i = 0; i < staged.count && !status; i++) {
        struct item *item = pending->at[i];
        if (entries[i].kind == STORE_MISSING) {
            item->file.path = key_path(item->key);
            item->file.seal = item->seal;
            list_add(arena, &remedies->prove, item);
        } else if (item->kind == STORE_MISSING) {
            list_add(arena, &remedies->parents, arena_parent(arena, item->key));
        } else if (holds_file(item) && item->file.verdict == STORE_MISMATCH) {
            list_add(arena, &remedies->evict, item);
        }
    }
    list_sort_paths(&remedies->parents);
    return status;
}

static void judge_move(struct item *item, enum store_move_outcome outcome)
{
    if (outcome == STORE_MOVED && item->kind == STORE_FILE &&
        item->found_bytes == item->seal.size_bytes)
        verdict_whole(&item->file);
    else if (outcome == STORE_MOVE_OCCUPIED)
        verdict_set(&item->file, STORE_MISMATCH, "another file keeps its name");
    else
        verdict_set(&item->file, STORE_NO_FILE, "not yet under its final name");
}

static enum status write_round(struct guard *guard, struct item_list *pending)
{
    assert(pending->count > 0);
    struct store_move *moves = arena_array(&guard->arena, pending->count, sizeof *moves);
    if (!moves)
        return guard_no_memory(guard);
    for (size_t i = 0; i < pending->count; i++) {
        const struct item *item = pending->at[i];
        assert(item->staged);
        moves[i] =
            (struct store_move){key_path(item->staged), key_path(item->key), .is_staged = true};
    }
    enum status status = take_over(guard, pending);
    if (!status)
        status = rename_all(guard, moves, pending->count);
    if (!status)
        status = items_stat(guard, pending);
    if (status)
        return status;
    for (size_t i = 0; i < pending->count; i++)
        judge_move(pending->at[i], moves[i].outcome);
    items_drop_whole(pending);

    struct install_remedies remedies = {0};
    status = find_remedies(guard, pending, &remedies);
    if (!status)
        status = evict(guard, &remedies.evict);
    if (!status)
        status = guard_on_keys(guard, store_make_folders, &remedies.parents);
    if (!status)
        status = items_run(guard, store_prove, &remedies.prove);
    if (!status)
        items_drop_whole(pending);
    return status;
}

/* Renames each removed file into the trash and each staged file to its final name, and sees that
 * it is so. An earlier writer of the same staged file may be doing the same. */
static enum status install_items(struct guard *guard, const struct item_list *items)
{
    struct item_list removals = {0}, writes = {0};
    for (size_t i = 0; i < items->count; i++) {
        struct item *item = items->at[i];
        if (item->state == COPYHOLD_FILE_UNFINISHED)
            item->staged = arena_join(&guard->arena, item->folder, item->leaf);
        if (item->folder)
            list_add(&guard->arena, item->staged ? &writes : &removals, item);
    }
    enum status status = guard_check(guard);
    if (!status)
        status = change_repeat(guard, removal_round, &removals);
    return status ? status : change_repeat(guard, write_round, &writes);
}

/* Deletes the files where they lie, on a store that is too full for a trash folder. The next
 * writer cannot fence a deletion, so this rests on the lease's timing alone. */
static enum status install_by_deleting(struct guard *guard, const struct item_list *items)
{
    struct string_list keys = {0};
    enum status status = items_stat(guard, items);
    for (size_t i = 0; i < items->count; i++) {
        const struct item *item = items->at[i];
        assert(item->state == COPYHOLD_FILE_REMOVED || item->state == COPYHOLD_FILE_UNVERIFIED);
        if (item->folder && holds_file(item))
            list_add(&guard->arena, &keys, item->key);
    }
    if (!status)
        status = guard_check_leases(guard);
    return status ? status : guard_on_keys(guard, store_delete, &keys);
}

/* After Finish no later writer will fence us. We therefore fence ourselves: once our trash is gone,
 * an eviction of ours that is still on its way cannot take a file away. */
static enum status install(struct guard *guard, const struct change *change)
{
    assert(change->phase == CHANGE_COMMITTED);
    enum status status = change->has_no_room ? STATUS_IO : install_items(guard, &change->items);
    if (change_lacks_room_to_remove(change, status))
        status = install_by_deleting(guard, &change->items);
    struct string_list trash = {0};
    for (size_t i = 0; i < change->staging.count; i++)
        list_add(&guard->arena, &trash,
                 arena_join(&guard->arena, change->staging.at[i], TRASH_FOLDER));
    return status ? status : guard_on_keys(guard, store_delete, &trash);
}

/* ---- What is left afterwards ---- */

static enum status delete_folders(struct guard *guard, const struct string_list *folders)
{
    return guard_on_keys(guard, store_delete, folders);
}

static enum status delete_own(struct guard *guard, const struct change *change)
{
    return delete_folders(guard, &change->staging);
}

/* A repair that failed can leave a write's trash folder without its staged file. */
static enum status find_remains(struct guard *guard, const struct item *item, enum remains *remains)
{
    struct arena mark = guard->arena;
    enum status status = STATUS_OK;
    bool has_staged = false, has_trash = false;
    const char *place;
    /* One by one, in the order in which a late rename could move the file. */
    for (size_t n = 0; !status && !has_staged && (place = records_nth_place(guard, item, n)); n++) {
        struct item_list staged = {0};
        item_add(guard, &staged, place, COPYHOLD_FILE_UNVERIFIED);
        status = items_any_exists(guard, &staged, &has_staged);
    }
    struct item_list trash = {0};
    for (size_t i = 0; i < item->record->n_unfinished; i++)
        item_add(guard, &trash,
                 arena_join(&guard->arena, item->record->unfinished[i]->folder, TRASH_FOLDER),
                 COPYHOLD_FILE_UNVERIFIED);
    if (!status && !has_staged)
        status = items_any_exists(guard, &trash, &has_trash);
    arena_rewind(&guard->arena, &mark);
    if (has_staged || (has_trash && item->state != COPYHOLD_FILE_UNFINISHED))
        *remains = REMAINS_ENOUGH;
    else
        *remains = has_trash ? REMAINS_TRASH : REMAINS_NONE;
    return status;
}

/* A fence stops any commit. */
static enum status find_unfenceable(struct guard *guard, const struct change *change,
                                    struct item_list *found)
{
    (void)change, (void)found;
    return guard_check(guard);
}

const struct strategy by_rename = {
    .find_unfenceable = find_unfenceable,
    .check_fence = check_fence,
    .make_staging = make_staging_folders,
    .stage = name_staged,
    .discard = delete_staged,
    .make_folders = make_missing,
    .fence = fence,
    .install = install,
    .delete_own = delete_own,
    .delete_abandoned = delete_folders,
    .find_remains = find_remains,
};

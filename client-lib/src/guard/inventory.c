/* Builds an inventory from the store's listing and the server's records, and corrects it from
 * the manifests where those records are out of date. */
#include "client-lib/src/guard/inventory.h"

#include "client-lib/src/guard/compare.h"
#include "client-lib/src/guard/names.h"
#include "client-lib/store/digest.h"
#include "proto/common/path.h"
#include "proto/label.h"

#include <assert.h>
#include <string.h>

/* ---- The listing, with the record laid over it ---- */

struct inventory_builder {
    struct guard *guard;
    struct inventory *inventory;
};

static struct item_list *list_for(struct guard *guard, struct inventory *inventory, const char *key)
{
    return name_is_own(path_relative(guard->key, key)) ? &inventory->own : &inventory->items;
}

static enum status add_entry(void *context, const struct store_entry *entry, struct error *error)
{
    struct inventory_builder *builder = context;
    struct guard *guard = builder->guard;
    const char *name = path_relative(key_path(guard->key), entry->path);
    bool is_staging = name_staging_token(path_name(name));
    const char *workspace = strstr(entry->path, "/" WORKSPACE_PREFIX);
    if (workspace && entry->kind == STORE_FOLDER && name_is_placing(name))
        deadline_notice(&guard->deadline, "warning: %.*s " WORKSPACE_MIXTURE,
                        (int)(workspace - entry->path), entry->path);
    if (name_is_scratch(name) && !is_staging)
        return STATUS_OK;

    const char *key = arena_join(&guard->arena, guard->key, name);
    if (guard->arena.failed)
        return error_no_memory(error);
    if (is_staging) {
        list_add(&guard->arena, &builder->inventory->staging, key);
        return STATUS_OK;
    }
    struct item *item =
        item_add(guard, list_for(guard, builder->inventory, key), key,
                 entry->kind == STORE_FOLDER ? COPYHOLD_FILE_FOLDER : COPYHOLD_FILE_UNVERIFIED);
    if (!item)
        return error_no_memory(error);
    if (strcmp(guard->key, guard->location.real_key) != 0)
        item->real_key = arena_join(&guard->arena, guard->location.real_key, name);
    item->kind = entry->kind;
    item->found_bytes = entry->size_bytes;
    return STATUS_OK;
}

/* S3 lets other programs write both "a" and "a/b". */
static enum status refuse_twins(struct guard *guard, const struct item_list *items)
{
    for (size_t i = 1; i < items->count; i++)
        if (strcmp(items->at[i - 1]->key, items->at[i]->key) == 0 &&
            items->at[i - 1]->kind != items->at[i]->kind)
            return guard_fail(guard, STATUS_CONFLICT,
                              "%s is both a file and a folder; `copyhold rm` removes the file",
                              guard_show(guard, items->at[i]->real_key));
    return guard_check(guard);
}

enum status inventory_of_store(struct guard *guard, enum inventory_depth depth,
                               struct inventory *inventory)
{
    *inventory = (struct inventory){0};
    struct inventory_builder builder = {guard, inventory};
    struct string_list keys = guard_one_key(guard, guard->key);
    struct store_entry *top;
    enum status status = keys_stat(guard, &keys, &top);
    if (status || top->kind == STORE_MISSING)
        return status;
    status = add_entry(&builder, top, &guard->error);
    if (!status && top->kind == STORE_FOLDER && depth != INVENTORY_PATH)
        status = store_list(guard->store, key_path(guard->key), depth == INVENTORY_TREE, add_entry,
                            &builder, &guard->error);
    items_sort(&inventory->items);
    items_sort(&inventory->own);
    return status && status != STATUS_ABSENT ? status : refuse_twins(guard, &inventory->items);
}

/* How many bytes of `key` an inventory of this depth shows. The rest lies too deep. */
static size_t shown_length(const struct guard *guard, enum inventory_depth depth, const char *key)
{
    assert(path_covers(guard->key, key));
    const char *name = path_relative(guard->key, key);
    if (depth == INVENTORY_TREE || !*name)
        return strlen(key);
    return depth == INVENTORY_PATH ? strlen(guard->key) : (size_t)(name - key) + strcspn(name, "/");
}

static void apply_record(struct item *found, const struct item *recorded)
{
    assert(recorded->record);
    assert(strcmp(found->key, recorded->key) == 0);
    /* A file was removed, and then a folder took its name. */
    if (found->kind == STORE_FOLDER && recorded->state == COPYHOLD_FILE_REMOVED &&
        recorded->record->n_unfinished == 0)
        return;
    struct item both = *recorded;
    both.kind = found->kind;
    both.found_bytes = found->found_bytes;
    *found = both;
}

/* Adds the folders that committed files lie in, where the store does not show them yet. */
static void add_folders(struct guard *guard, enum inventory_depth depth,
                        struct string_list *folders, struct item_list *items)
{
    struct item_list added = {0};
    list_sort_paths(folders);
    for (size_t i = 0; i < folders->count && !guard->arena.failed; i++) {
        const char *key = folders->at[i];
        if (!path_covers(guard->key, key) || key[shown_length(guard, depth, key)])
            continue;
        struct item *known = items_find(items, key, strlen(key));
        if (!known)
            item_add(guard, &added, key, COPYHOLD_FILE_FOLDER);
        else if (known->state == COPYHOLD_FILE_REMOVED)
            known->state = COPYHOLD_FILE_FOLDER;
    }
    for (size_t i = 0; i < added.count; i++)
        list_add(&guard->arena, items, added.at[i]);
    items_sort(items);
}

static void merge(struct guard *guard, enum inventory_depth depth, const struct item_list *recorded,
                  struct string_list folders, struct inventory *inventory)
{
    assert(items_are_sorted(&inventory->items));
    assert(items_are_sorted(&inventory->own));
    const struct inventory listed = *inventory;
    for (size_t i = 0; i < recorded->count; i++) {
        struct item *item = recorded->at[i];
        if (!path_covers(guard->key, item->key))
            continue;
        struct item_list *list = list_for(guard, inventory, item->key);
        bool is_own = list == &inventory->own;
        if (!is_own && item->state != COPYHOLD_FILE_REMOVED)
            list_add_ancestors(&guard->arena, &folders, item->key);
        if (item->key[shown_length(guard, depth, item->key)])
            continue;
        struct item *found =
            items_find(is_own ? &listed.own : &listed.items, item->key, strlen(item->key));
        if (found)
            apply_record(found, item);
        else
            list_add(&guard->arena, list, item);
    }
    items_sort(&inventory->items);
    items_sort(&inventory->own);
    add_folders(guard, depth, &folders, &inventory->items);
}

static bool is_own_key(const struct guard *guard, const char *key)
{
    return name_is_own(path_relative(guard->key, key));
}

/* Whether the record has a file beneath `folder`, other than Copyhold's own. It goes down a level
 * at a time, and nearly always the first path down ends in one. */
static enum status has_recorded_file(struct guard *guard, const char *folder, bool *has)
{
    struct arena mark = guard->arena;
    struct string_list stack = guard_one_key(guard, folder);
    enum status status = STATUS_OK;
    for (*has = false; stack.count > 0 && !status && !*has;) {
        const char *key = stack.at[--stack.count];
        struct records records;
        status = records_list(guard,
                              (struct records_query){&(struct string_list){&key, 1},
                                                     .depth = WIRE__LIST_DEPTH__CHILDREN},
                              &records);
        for (size_t i = 0; i < records.items.count; i++) {
            const struct item *item = records.items.at[i];
            *has |= item->state != COPYHOLD_FILE_REMOVED && strlen(item->key) > strlen(key) &&
                    path_covers(key, item->key) && !is_own_key(guard, item->key);
        }
        for (size_t i = 0; i < records.folders.count; i++) {
            const char *deeper = records.folders.at[i];
            if (strlen(deeper) > strlen(key) && path_covers(key, deeper) &&
                !is_own_key(guard, deeper))
                list_add(&guard->arena, &stack, deeper);
        }
    }
    arena_rewind(&guard->arena, &mark);
    return status;
}

/* Of the folders at which the server cut its listing short, finds those that are to be shown. One
 * that the store lacks is not, if the record has only Copyhold's own files there. The server cannot
 * tell those from others. */
static enum status find_cut_folders(struct guard *guard, const struct records *records,
                                    const struct inventory *listed, struct string_list *found)
{
    enum status status = STATUS_OK;
    for (size_t i = 0; i < records->folders.count && !status; i++) {
        const char *key = records->folders.at[i];
        if (!path_covers(guard->key, key) || is_own_key(guard, key))
            continue;
        const struct item *item = items_find(&listed->items, key, strlen(key));
        bool has_file = item && item->kind == STORE_FOLDER;
        if (!has_file)
            status = has_recorded_file(guard, key, &has_file);
        if (!has_file)
            continue;
        list_add_ancestors(&guard->arena, found, key);
        list_add(&guard->arena, found, key);
    }
    return status;
}

static void make_dirty(struct item *item)
{
    item->state = COPYHOLD_FILE_DIRTY;
    verdict_set(&item->file, STORE_MISMATCH, "a write in place began and was not sealed");
}

/* A write in place to a folder marks only the folder dirty. So a file beneath it is dirty too,
 * unless it has been committed since, which a higher token shows. */
static void inherit_dirty(struct item *item, const struct records *records, struct item_list *items)
{
    for (size_t length = strlen(item->key); (length = path_parent_length(item->key, length)) > 0;) {
        const struct item *dirty = items_find(&records->items, item->key, length);
        if (!dirty)
            dirty = items_find(&records->above, item->key, length);
        if (!dirty || dirty->record->state != WIRE__FILE_STATE__DIRTY)
            continue;
        if (!item->record || item->record->token < dirty->record->token) {
            if (item->state != COPYHOLD_FILE_REMOVED || item->kind != STORE_MISSING)
                make_dirty(item);
        } else if (item->record->state == WIRE__FILE_STATE__SEALED) {
            struct item *folder = items_find(items, item->key, length);
            if (folder) {
                folder->state = COPYHOLD_FILE_FOLDER;
                verdict_whole(&folder->file);
            }
        }
    }
}

static bool has_dirty(const struct item_list *items)
{
    for (size_t i = 0; i < items->count; i++)
        if (items->at[i]->state == COPYHOLD_FILE_DIRTY)
            return true;
    return false;
}

static bool is_one_sealed_file(const struct guard *guard, const struct item_list *recorded)
{
    return recorded->count == 1 && strcmp(recorded->at[0]->key, guard->key) == 0 &&
           recorded->at[0]->record->state == WIRE__FILE_STATE__SEALED;
}

static enum status take(struct guard *guard, enum inventory_depth depth, bool will_read,
                        struct inventory *inventory)
{
    *inventory = (struct inventory){0};
    struct string_list keys = guard_one_key(guard, guard->key);
    struct records_query query = {&keys, .with_chunks = depth == INVENTORY_PATH};
    if (!guard_has_minor_1(guard))
        query.only_first_page = depth == INVENTORY_PATH;
    else if (depth != INVENTORY_TREE)
        query.depth = depth == INVENTORY_PATH ? WIRE__LIST_DEPTH__PATH : WIRE__LIST_DEPTH__CHILDREN;
    struct records records;
    struct string_list folders = {0};
    enum status status = records_list(guard, query, &records);
    if (!status && !(will_read && is_one_sealed_file(guard, &records.items)))
        status = inventory_of_store(guard, depth, inventory);
    if (!status)
        status = find_cut_folders(guard, &records, inventory, &folders);
    if (status)
        return status;

    bool is_dirty = has_dirty(&records.items) || has_dirty(&records.above);
    merge(guard, depth, &records.items, folders, inventory);
    for (size_t i = 0; i < inventory->items.count && is_dirty; i++) {
        struct item *item = inventory->items.at[i];
        if (item->state == COPYHOLD_FILE_DIRTY)
            make_dirty(item);
        if (item->state != COPYHOLD_FILE_FOLDER)
            inherit_dirty(item, &records, &inventory->items);
    }
    return guard_check(guard);
}

enum status inventory_take(struct guard *guard, enum inventory_depth depth,
                           struct inventory *inventory)
{
    return take(guard, depth, false, inventory);
}

enum status inventory_take_to_read(struct guard *guard, enum inventory_depth depth,
                                   struct inventory *inventory)
{
    return take(guard, depth, true, inventory);
}

struct string_list inventory_series(struct guard *guard, const struct inventory *inventory)
{
    struct string_list series = {0};
    for (size_t i = 0; i < inventory->own.count; i++) {
        const struct item *item = inventory->own.at[i];
        if (item->kind == STORE_FOLDER && strcmp(path_name(item->key), OWN_FOLDER) == 0)
            list_add(&guard->arena, &series, arena_parent(&guard->arena, item->key));
    }
    list_sort_paths(&series);
    return series;
}

enum status inventory_drop_removed(struct guard *guard, struct inventory *inventory)
{
    struct item_list *items = &inventory->items;
    const struct item *first = items->count ? items->at[0] : NULL;
    size_t kept = 0;
    for (size_t i = 0; i < items->count; i++)
        if (items->at[i]->state != COPYHOLD_FILE_REMOVED)
            items->at[kept++] = items->at[i];
    items->count = kept;
    if (kept > 0)
        return STATUS_OK;

    const char *name = guard_show(guard, guard->location.real_key);
    if (first && first->kind == STORE_FILE && first->record && first->record->n_unfinished == 0)
        return guard_fail(guard, STATUS_ABSENT,
                          "%s was removed, though the store shows a file there; if that is a new "
                          "one, `copyhold adopt` seals it",
                          name);
    return guard_fail(guard, STATUS_ABSENT, "%s does not exist%s", name,
                      name_glob_hint(guard->key));
}

/* ---- Seals from the manifests, where the record is behind ---- */

/* Adds each folder above `key` that has a "v<N>" on the way to it. */
static void add_by_name(struct guard *guard, const char *key, struct string_list *series)
{
    for (size_t length = strlen(key); (length = path_parent_length(key, length)) > 0;) {
        const char *last = series->count ? series->at[series->count - 1] : "";
        bool is_repeat = strncmp(last, key, length) == 0 && !last[length];
        if (!is_repeat && label_folder_number(key + length + (key[length] == '/')) >= 0)
            list_add(&guard->arena, series, arena_printf(&guard->arena, "%.*s", (int)length, key));
    }
}

static bool is_suspect_manifest(const struct item *item)
{
    return item->kind == STORE_FILE && manifest_version_of(path_name(item->key)) >= 0 &&
           (!item->record || item->seal.size_bytes != item->found_bytes);
}

/* Adds to `series` the folders that may be series with a record that is behind. Returns true if
 * any folder above the path may be one: not every version keeps its files in a "v<N>" folder
 * (PyTorch-BigGraph's do not). */
static bool find_suspects(struct guard *guard, enum manifest_trigger reason,
                          const struct inventory *inventory, struct string_list *series)
{
    bool counts_unsealed = reason >= MANIFESTS_IF_UNSEALED, is_anywhere = false;
    bool is_absent = true;
    for (size_t i = 0; i < inventory->items.count; i++) {
        const struct item *item = inventory->items.at[i];
        bool is_unsealed = counts_unsealed && item->state == COPYHOLD_FILE_UNVERIFIED;
        bool is_back = item->state == COPYHOLD_FILE_REMOVED && item->kind == STORE_FILE;
        if (is_unsealed || is_back)
            add_by_name(guard, item->key, series);
        is_anywhere |= is_back || (is_unsealed && guard->options.sealed);
        is_absent &= item->state == COPYHOLD_FILE_REMOVED;
    }
    if (counts_unsealed && is_absent)
        add_by_name(guard, guard->key, series);
    for (size_t i = 0; i < inventory->own.count && counts_unsealed; i++) {
        const struct item *item = inventory->own.at[i];
        if (reason == MANIFESTS_ALWAYS ? item->kind == STORE_FILE : is_suspect_manifest(item))
            list_add(&guard->arena, series,
                     arena_parent(&guard->arena, arena_parent(&guard->arena, item->key)));
    }
    return is_anywhere || reason == MANIFESTS_ALWAYS ||
           (counts_unsealed && is_absent && guard->options.sealed);
}

static bool is_of_version(const struct item *item, const struct comparison *comparison,
                          int64_t number)
{
    const Wire__Version *version = records_version(comparison->record, number);
    return version && item->record && item->record->version_id == version->id;
}

static void seal_as(struct item *item, const struct item *described)
{
    *item = (struct item){item->key,  described->real_key, NULL,           COPYHOLD_FILE_SEALED,
                          item->kind, item->found_bytes,   described->seal};
}

/* Gives the items the seals of a version on storage. If the record has another publication with
 * the same number, its seals are taken off first. */
static void apply_manifest(struct guard *guard, enum inventory_depth depth,
                           const struct comparison *comparison,
                           const struct catalog_version *stored, struct item_list *items)
{
    assert(!stored->file.fault && !stored->recorded);
    assert(items_are_sorted(items));
    const struct item_list known = *items;
    for (size_t i = 0; i < known.count; i++) {
        struct item *item = known.at[i];
        if (is_of_version(item, comparison, stored->number))
            *item = (struct item){
                item->key,
                item->real_key,
                NULL,
                item->kind == STORE_MISSING ? COPYHOLD_FILE_REMOVED : COPYHOLD_FILE_UNVERIFIED,
                item->kind,
                item->found_bytes};
    }
    for (size_t i = 0; i < stored->items.count; i++) {
        struct item *described = stored->items.at[i];
        if (!path_covers(guard->key, described->key))
            continue;
        struct item *item = items_find(&known, described->key, strlen(described->key));
        if (item && !item->seal.has_sha256)
            seal_as(item, described);
        else if (!item && (depth == INVENTORY_TREE || strcmp(described->key, guard->key) == 0))
            list_add(&guard->arena, items, described);
    }
    items_sort(items);
    if (items->count > 0 && !items_find(items, guard->key, strlen(guard->key))) {
        item_add(guard, items, guard->key, COPYHOLD_FILE_FOLDER);
        items_sort(items);
    }
}

/* Most folders are no series, and then there is no difference. */
static enum status compare_folder(struct guard *guard, const char *folder,
                                  struct comparison *comparison)
{
    struct string_list own = guard_one_key(guard, arena_join(&guard->arena, folder, OWN_FOLDER));
    struct store_entry *found;
    *comparison = (struct comparison){0};
    enum status status = keys_stat(guard, &own, &found);
    if (!status && found->kind == STORE_FOLDER)
        status = compare_series(guard, folder, SCOPE_ALL, comparison);
    /* As for a write, a ".copyhold" that we may not read is no series of ours. */
    if (status != STATUS_DENIED && status != STATUS_INVALID)
        return status;
    comparison->difference = NULL;
    return STATUS_OK;
}

/* The record has a SHA-256, so the manifest does not count. But a file that the manifest lists
 * and the store shows must not read as absent either. Mark it dirty, so that the read fails. */
static void dispute_removed(const struct catalog_version *stored, const struct item_list *items)
{
    assert(items_are_sorted(&stored->items));
    for (size_t i = 0; i < items->count; i++) {
        struct item *item = items->at[i];
        if (item->state != COPYHOLD_FILE_REMOVED || item->kind != STORE_FILE ||
            !items_find(&stored->items, item->key, strlen(item->key)))
            continue;
        item->state = COPYHOLD_FILE_DIRTY;
        verdict_set(&item->file, STORE_MISMATCH, "storage disagrees with a SHA-256 on record");
    }
}

static enum status apply_version(struct guard *guard, enum inventory_depth depth,
                                 const struct comparison *comparison,
                                 const struct catalog_version *stored, struct item_list *items)
{
    const Wire__Version *recorded = records_published(comparison->record, stored->number);
    const char *folder =
        name_version_folder(&guard->arena, comparison->catalog.series, stored->number);
    if (stored->file.fault && stored->shows && !recorded && path_overlaps(guard->key, folder))
        return guard_fail(guard, STATUS_INCOMPLETE, "%s", stored->file.fault);
    if (stored->file.fault || stored->recorded || (recorded && !stored->is_published))
        return STATUS_OK;
    bool is_vouched_for;
    enum status status = records_have_sha256(guard, recorded, &is_vouched_for);
    if (!status && is_vouched_for)
        dispute_removed(stored, items);
    else if (!status)
        apply_manifest(guard, depth, comparison, stored, items);
    return status;
}

static enum status apply_series(struct guard *guard, const char *series, enum inventory_depth depth,
                                struct inventory *inventory)
{
    struct comparison comparison;
    enum status status = compare_folder(guard, series, &comparison);
    if (status ||
        !(comparison.difference || (comparison.is_read && session_is_offline(guard->session))))
        return status;
    compare_warn(guard, &comparison);
    for (size_t i = 0; i < comparison.catalog.versions.count && !status; i++)
        status = apply_version(guard, depth, &comparison, comparison.catalog.versions.at[i],
                               &inventory->items);
    return status;
}

enum status inventory_apply_manifests(struct guard *guard, enum manifest_trigger reason,
                                      enum inventory_depth depth, struct inventory *inventory)
{
    struct string_list series = {0};
    if (find_suspects(guard, reason, inventory, &series))
        list_add_ancestors(&guard->arena, &series, guard->key);
    list_sort_paths(&series);

    enum status status = guard_check(guard);
    for (size_t i = 0; i < series.count && !status; i++)
        status = apply_series(guard, series.at[i], depth, inventory);
    return status;
}

enum status inventory_check_record(struct guard *guard, const struct item_list *files)
{
    struct arena mark = guard->arena;
    struct string_list folders = {0};
    for (size_t i = 0; i < files->count && folders.count == 0 && !guard->is_checked; i++) {
        const struct item *item = files->at[i];
        if (item->record)
            list_add_ancestors(&guard->arena, &folders, item->key);
    }
    enum status status = STATUS_OK;
    for (size_t i = 0; i < folders.count && !status; i++) {
        struct comparison comparison;
        status = compare_folder(guard, folders.at[i], &comparison);
        if (!status)
            status = compare_refuse(guard, &comparison);
    }
    guard->record_is_behind = status == STATUS_CONFLICT;
    arena_rewind(&guard->arena, &mark);
    return status;
}

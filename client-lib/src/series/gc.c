/* copyhold_gc(): drops the versions that are due, repairs unfinished commits, deletes abandoned
 * staging folders, and writes again whichever of a series' own files are missing. */
#include "client-lib/src/guard/change.h"
#include "client-lib/src/guard/download.h"
#include "client-lib/src/guard/inventory.h"
#include "client-lib/src/guard/owner.h"
#include "client-lib/src/guard/repair.h"
#include "client-lib/src/guard/strategy.h"
#include "client-lib/src/series/series.h"
#include "proto/common/json.h"
#include "proto/common/path.h"
#include "proto/label.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

struct gc_result {
    struct drops drops;
    size_t repaired;  /* Files. */
    size_t swept;     /* Staging folders. */
    size_t forgotten; /* Records of files. */
};

static bool has_beneath(const struct string_list *keys, const char *folder)
{
    for (size_t i = 0; i < keys->count; i++)
        if (path_covers(folder, keys->at[i]))
            return true;
    return false;
}

static void drop_beneath(struct string_list *keys, const char *folder)
{
    size_t kept = 0;
    for (size_t i = 0; i < keys->count; i++)
        if (!path_covers(folder, keys->at[i]))
            keys->at[kept++] = keys->at[i];
    keys->count = kept;
}

/* Leaves alone the staging folders of a series beneath the path that our server may not change.
 * Their tokens may be another server's, and ours cannot say whether they have ended. */
static enum status spare_others(struct guard *guard, struct inventory *inventory)
{
    struct string_list series = inventory_series(guard, inventory);
    bool was_checked = guard->is_checked;
    guard->is_checked = false;
    enum status status = STATUS_OK;
    for (size_t i = 0; i < series.count && !status; i++) {
        if (strcmp(series.at[i], guard->key) == 0 ||
            !has_beneath(&inventory->staging, series.at[i]))
            continue;
        status = owner_check(guard, &(struct string_list){series.at + i, 1});
        if (status == STATUS_CONFLICT) {
            drop_beneath(&inventory->staging, series.at[i]);
            status = STATUS_OK;
        }
    }
    guard->is_checked = was_checked;
    return status;
}

/* Whether `key` is the folder "v<N>" of a number that the series does not have. */
static bool is_of_no_version(const struct guard *guard, const Wire__Series *series, const char *key)
{
    const char *name = path_relative(guard->key, key);
    int64_t number = strchr(name, '/') ? COPYHOLD_NO_VERSION : label_folder_number(name);
    return number >= 0 && !records_version(series, number);
}

/* Adds `top` and the folders beneath it, deepest first, unless there is a file among them. */
static void list_if_fileless(struct guard *guard, const struct item_list *items, const char *top,
                             struct string_list *folders)
{
    assert(items_are_sorted(items));
    size_t before = folders->count;
    for (size_t i = items->count; i-- > 0;) {
        const struct item *item = items->at[i];
        if (!path_covers(top, item->key))
            continue;
        if (item->kind != STORE_FOLDER) {
            folders->count = before;
            return;
        }
        list_add(&guard->arena, folders, item->key);
    }
}

/* A dropped version can leave its folder behind: a staging folder was in it, or the client that
 * dropped it died. Remove it now. */
static enum status prune_dropped_folders(struct guard *guard, const struct item_list *items)
{
    const Wire__Series *series;
    enum status status = records_series(guard, guard->key, SERIES_VERSIONS, &series);
    struct string_list empty = {0};
    for (size_t i = 0; i < items->count && !status; i++) {
        const struct item *item = items->at[i];
        if (item->kind == STORE_FOLDER && is_of_no_version(guard, series, item->key))
            list_if_fileless(guard, items, item->key, &empty);
    }
    return status ? status : guard_on_keys(guard, store_prune, &empty);
}

static enum status sweep(struct guard *guard, bool is_series, bool dry_run,
                         struct gc_result *result)
{
    struct inventory inventory;
    struct string_list abandoned = {0};
    enum status status = inventory_of_store(guard, INVENTORY_TREE, &inventory);
    if (!status && inventory.items.count == 0 && !is_series &&
        result->repaired + result->forgotten == 0)
        return inventory_drop_removed(guard, &inventory);
    if (!status)
        status = spare_others(guard, &inventory);
    if (!status)
        status = sweep_find(guard, &inventory.staging, &abandoned);
    result->swept += abandoned.count;
    if (status || dry_run)
        return status;
    status = guard->strategy->delete_abandoned(guard, &abandoned);
    return status || !is_series ? status : prune_dropped_folders(guard, &inventory.items);
}

enum status gc_sweep_series(struct guard *guard)
{
    return sweep(guard, true, false, &(struct gc_result){0});
}

static enum status repair(struct guard *guard, bool dry_run, struct gc_result *result)
{
    if (dry_run) {
        struct string_list keys = guard_one_key(guard, guard->key);
        struct records records;
        enum status status =
            records_list(guard, (struct records_query){&keys, .only_unfinished = true}, &records);
        result->repaired += records.items.count;
        return status;
    }
    /* An unfinished write may lie in a series further down, which has not been looked at. */
    guard->is_checked = false;
    enum status status = repair_path(guard, &result->repaired);
    guard->is_checked = true;
    return status;
}

/* Refuses to drop anything while the current version is damaged, since an older one may be the
 * last that is whole. With no rule of retention, it refuses only if the series' folder has gone
 * altogether. */
static enum status check_current(struct guard *guard, const Wire__Series *series, bool has_rules)
{
    const Wire__Version *current = records_published(series, series->current);
    struct arena mark = guard->arena;
    struct string_list top = guard_one_key(guard, guard->key);
    struct store_entry *found;
    struct records records;
    enum status status = current ? keys_stat(guard, &top, &found) : STATUS_OK;
    if (!status && current && (has_rules || found->kind == STORE_MISSING)) {
        status = series_files(guard, current->id, &records);
        if (!status)
            status = download_check_sizes(guard, &records.items, download_audit_limit_ms(guard));
    }
    arena_rewind(&guard->arena, &mark);

    /* If it has been replaced meanwhile, its publisher has just proved the next. */
    const Wire__Series *now;
    const struct error error = guard->error;
    if ((status != STATUS_INCOMPLETE && status != STATUS_ABSENT) ||
        (status = series_get(guard, guard->key, SERIES_BRIEF, &now)) ||
        now->switches != series->switches)
        return status;
    const char *name = guard_show(guard, guard->location.real_key);
    return guard_fail(guard, STATUS_INCOMPLETE,
                      "nothing was dropped, since the current version is not whole: %s; switch to "
                      "another, or if %s was emptied or moved by hand, run `copyhold forget %s`",
                      error.message, name, name);
}

/* Marks the versions whose files have all gone, to be dropped. One that is current, tagged or
 * pinned stays, as it would for any drop. */
static enum status mark_missing(struct guard *guard, const Wire__Series *series, bool dry_run,
                                struct drops *drops)
{
    enum status status = guard_catch_up(guard, guard->key);
    for (size_t i = 0; i < series->n_versions && !status; i++) {
        Wire__Version *version = series->versions[i];
        bool shows = true;
        if (version->state == WIRE__VERSION_STATE__PUBLISHED && !version->doomed)
            status = series_shows_files(guard, version->id, &shows);
        if (!status && !shows)
            status = drop_mark(guard, version->number, dry_run);
        if (!status && !shows && dry_run)
            list_add(&guard->arena, &drops->dropped, version);
        if (status == STATUS_CONFLICT)
            deadline_notice(&guard->deadline, "a version whose files have gone stays on record: %s",
                            guard->error.message);
        if (status == STATUS_CONFLICT || status == STATUS_ABSENT)
            status = STATUS_OK;
    }
    return status;
}

static enum status collect_versions(struct guard *guard, const Wire__Series *series,
                                    const copyhold_version_options *options, struct drops *drops)
{
    enum status status = check_current(guard, series, drop_has_rules(options));
    if (!status && options->forget_missing)
        status = mark_missing(guard, series, options->dry_run, drops);
    return status ? status : drop_due(guard, options, drops);
}

/* The steps that free room come before those that need it, so that gc works on a full disk. */
static enum status collect_garbage(struct guard *guard, const copyhold_version_options *options,
                                   struct gc_result *result)
{
    bool dry_run = options->dry_run;
    struct comparison comparison;
    enum status status = series_check(guard, SCOPE_ALL, &comparison);
    const Wire__Series *series = comparison.record;
    if (!status && !series) {
        guard->is_checked = false;
        status = owner_check_above(guard, guard->key, false);
    }
    if (!status && drop_has_rules(options) && !series)
        return guard_fail(guard, STATUS_ABSENT,
                          "%s is not a series, so it has no versions to keep; with --recursive, gc "
                          "finds those beneath it",
                          guard_show(guard, guard->location.real_key));
    if (!status && options->forget_missing)
        status = forget_missing(guard, dry_run, &result->forgotten);
    if (!status && options->forget_missing)
        status = records_series(guard, guard->key, SERIES_VERSIONS, &series);
    if (!status && series)
        status = collect_versions(guard, series, options, &result->drops);
    if (status == STATUS_INCOMPLETE && dry_run && result->forgotten > 0)
        return STATUS_OK; /* The real run would have forgotten the series by now. */
    /* The store may have been too full to write the pointer. Deleting abandoned staging folders
     * may make room. */
    if (status == STATUS_IO && series && !(status = sweep(guard, true, dry_run, result)))
        status = drop_due(guard, options, &result->drops);
    if (!status)
        status = repair(guard, dry_run, result);
    if (!status)
        status = sweep(guard, series, dry_run, result);
    return status || !series || dry_run ? status : manifest_writer_restore_all(guard, guard->key);
}

static json_t *numbers_of(const struct version_list *versions)
{
    json_t *numbers = json_array();
    for (size_t i = 0; i < versions->count && numbers; i++) {
        const Wire__Version *version = versions->at[i];
        if (json_array_append_new(numbers, json_integer(version->number)) != 0) {
            json_decref(numbers);
            numbers = NULL;
        }
    }
    return numbers;
}

static json_t *describe_drops(const struct drops *drops)
{
    json_t *dropped = numbers_of(&drops->dropped), *deferred = numbers_of(&drops->deferred);
    json_t *object = json_pack("{s:O,s:O}", "dropped", dropped, "deferred", deferred);
    json_decref(dropped);
    json_decref(deferred);
    return object;
}

/* A walk over every series beneath a path. */
struct gc_walk {
    struct guard *guard;
    copyhold_version_options options;
    struct gc_result total;
    json_t *series;       /* What was dropped in each. */
    struct error failure; /* The first. */
};

static enum status note_series(struct gc_walk *walk, const char *key,
                               const struct gc_result *result)
{
    walk->total.repaired += result->repaired;
    walk->total.swept += result->swept;
    json_t *entry = describe_drops(&result->drops);
    bool failed = json_object_set_new(entry, "path", json_string(key)) != 0;
    failed |= json_array_append_new(walk->series, entry) != 0;
    return failed ? guard_no_memory(walk->guard) : STATUS_OK;
}

static enum status visit_series(struct gc_walk *walk, const char *key)
{
    struct guard *guard = walk->guard, inner;
    struct gc_result result = {0};
    enum status status =
        guard_open(&inner, guard->session, guard_show(guard, key), &guard->options);
    if (!status)
        status = collect_garbage(&inner, &walk->options, &result);
    /* The inner arena holds the drops, so they are noted first. */
    enum status noted = status == STATUS_ABSENT ? STATUS_OK : note_series(walk, key, &result);
    walk->total.forgotten += result.forgotten;
    status = guard_close_into(&inner, status, guard);
    if (noted)
        return guard_no_memory(guard);
    if (status == STATUS_INTERRUPTED || status == STATUS_NO_MEMORY)
        return status;
    if (status && status != STATUS_ABSENT && walk->failure.status)
        deadline_notice(&guard->deadline, "%s", guard->error.message);
    else if (status && status != STATUS_ABSENT)
        walk->failure = guard->error;
    return STATUS_OK;
}

static enum status collect_everywhere(struct gc_walk *walk)
{
    struct guard *guard = walk->guard;
    struct inventory inventory;
    struct series_info_list recorded = {0};
    enum status status = inventory_of_store(guard, INVENTORY_TREE, &inventory);
    struct string_list keys = inventory_series(guard, &inventory);
    if (!status)
        status = series_list(guard, guard->key, &recorded);
    for (size_t i = 0; i < recorded.count; i++)
        list_add(&guard->arena, &keys, recorded.at[i]->path);
    list_sort_paths(&keys);
    for (size_t i = 0; i < keys.count && !status; i++)
        status = visit_series(walk, keys.at[i]);
    if (status || list_has_path(&keys, guard->key, strlen(guard->key)))
        return status;

    /* Then the plain files between them. A dry run has left the series as they were, and this
     * counts theirs again. */
    copyhold_version_options rest = COPYHOLD_VERSION_OPTIONS_INIT;
    rest.dry_run = walk->options.dry_run;
    rest.forget_missing = walk->options.forget_missing;
    if (rest.dry_run)
        walk->total = (struct gc_result){0};
    return collect_garbage(guard, &rest, &walk->total);
}

static enum status report(struct guard *guard, const struct gc_walk *walk, char **json)
{
    const struct gc_result *total = &walk->total;
    json_t *object = describe_drops(&total->drops);
    json_t *counts = json_pack("{s:I,s:I,s:I}", "repaired", (json_int_t)total->repaired, "swept",
                               (json_int_t)total->swept, "forgotten", (json_int_t)total->forgotten);
    struct buffer text = {.failed =
                              guard->arena.failed || json_object_update(object, counts) ||
                              (walk->series && json_object_set(object, "series", walk->series))};
    json_append(&text, object, 0);
    json_decref(counts);
    *json = buffer_take(&text);
    return *json ? STATUS_OK : guard_no_memory(guard);
}

copyhold_status copyhold_gc(copyhold_session *session, const char *path,
                            const copyhold_version_options *options, char **json)
{
    if (json)
        *json = NULL;
    struct guard guard;
    struct gc_walk walk = {&guard};
    enum status status = series_open(&guard, session, path, options, &walk.options);
    if (!status && walk.options.forget_missing)
        status = guard_need_minor_1(&guard, "forgetting what is missing");
    if (!status && walk.options.each_series)
        status = (walk.series = json_array()) ? collect_everywhere(&walk) : guard_no_memory(&guard);
    else if (!status)
        status = collect_garbage(&guard, &walk.options, &walk.total);
    if ((!status || walk.failure.status) && json && report(&guard, &walk, json))
        status = STATUS_NO_MEMORY;
    if (!status && walk.failure.status)
        status = guard_fail(&guard, walk.failure.status, "%s", walk.failure.message);
    json_decref(walk.series);
    return guard_close(&guard, status);
}

/* copyhold_gc(): finishes what was cut short, drops what is due, and deletes litter. */
#include "client-lib/src/guard/names.h"
#include "client-lib/src/guard/owner.h"
#include "client-lib/src/guard/repair.h"
#include "client-lib/src/guard/survey.h"
#include "client-lib/src/guard/sweep.h"
#include "client-lib/src/series/series.h"
#include "proto/json.h"
#include "proto/path.h"
#include "proto/text.h"

#include <inttypes.h>
#include <string.h>

struct harvest {
    struct drops drops;
    size_t repaired; /* Files. */
    size_t swept;    /* Staging folders. */
};

static enum status restore_own_files(struct guard *guard)
{
    const Wire__Series *series;
    enum status status = series_get(guard, guard->key, false, &series);
    if (status || series->current < 0)
        return status;
    status = announce_owner(guard, true);
    for (size_t i = 0; i < series->n_versions && !status; i++)
        if (series->versions[i]->state == WIRE__VERSION_STATE__PUBLISHED)
            status = announce_manifest(guard, series, series->versions[i]->number, MANIFEST_WANTED);

    struct list pointer =
        records_one_key(guard, arena_join(&guard->arena, guard->key, series->pointer));
    struct store_entry *found = NULL;
    if (!status)
        status = keys_look(guard, &pointer, &found);
    return status || found->kind != STORE_MISSING ? status : announce_pointer(guard, series);
}

/* Our server cannot speak for the tokens of another's series beneath the path. */
static enum status spare_others(struct guard *guard, struct survey *survey)
{
    enum status status = STATUS_OK;
    for (size_t i = 0; i < survey->own.count && !status; i++) {
        const char *key = ((struct item *)survey->own.at[i])->key;
        if (strcmp(path_name(key), OWN_FOLDER) != 0)
            continue;
        const char *series = arena_parent(&guard->arena, key);
        enum owner owner;
        status = owner_of(guard, series, &owner);
        size_t kept = 0;
        for (size_t k = 0; k < survey->staging.count; k++)
            if (owner != OWNER_OTHER || !path_covers(series, survey->staging.at[k]))
                survey->staging.at[kept++] = survey->staging.at[k];
        survey->staging.count = kept;
    }
    return status;
}

/* Whether `key` is the folder "v<N>" of a number that the series does not have. */
static bool is_of_no_version(const Wire__Series *series, const char *key)
{
    const char *name = path_relative(series->path, key);
    uint64_t number;
    if (name[0] != 'v' || !text_to_number(name + 1, &number))
        return false;
    for (size_t i = 0; i < series->n_versions; i++)
        if ((uint64_t)series->versions[i]->number == number)
            return false;
    return true;
}

static void list_if_fileless(struct guard *guard, const struct list *items, const char *top,
                             struct list *folders)
{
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

/* Litter, or a dropper's death, keeps a version's folder past the drop, whoever made that. */
static enum status prune_husks(struct guard *guard, const struct list *items)
{
    const Wire__Series *series;
    enum status status = series_get(guard, guard->key, false, &series);
    struct list husks = {0};
    for (size_t i = 0; i < items->count && !status; i++) {
        const struct item *item = items->at[i];
        if (item->kind == STORE_FOLDER && is_of_no_version(series, item->key))
            list_if_fileless(guard, items, item->key, &husks);
    }
    return status ? status : guard_on_keys(guard, store_prune, &husks);
}

static enum status sweep(struct guard *guard, bool is_series, struct harvest *harvest)
{
    struct survey survey;
    enum status status = survey_store(guard, SURVEY_TREE, &survey);
    if (!status && survey.items.count == 0 && !is_series && harvest->repaired == 0)
        return survey_drop_removed(guard, &survey);
    if (!status)
        status = spare_others(guard, &survey);
    if (!status)
        status = sweep_folders(guard, &survey.staging, &harvest->swept);
    return status || !is_series ? status : prune_husks(guard, &survey.items);
}

static enum status collect_garbage(struct guard *guard, uint32_t keep, struct harvest *harvest)
{
    const Wire__Series *series;
    enum status status = series_get(guard, guard->key, true, &series);
    bool is_series = !status;
    if (status && status != STATUS_ABSENT)
        return status;
    status = announce_owner(guard, false);
    if (!status && keep && !is_series)
        return guard_fail(guard, STATUS_ABSENT, "%s is not a series, so it has no versions to keep",
                          guard_show(guard, guard->location.real_key));
    /* Drops come first: they free room, and supersede what a dead writer left in them. */
    if (!status && is_series)
        status = drop_due(guard, keep, &harvest->drops);
    if (!status)
        status = repair_path(guard, &harvest->repaired);
    if (!status && is_series)
        status = restore_own_files(guard);
    return status ? status : sweep(guard, is_series, harvest);
}

static json_t *numbers_of(const struct list *versions)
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

static enum status report(struct guard *guard, const struct harvest *harvest, char **json)
{
    json_t *dropped = numbers_of(&harvest->drops.dropped);
    json_t *deferred = numbers_of(&harvest->drops.deferred);
    json_t *object =
        json_pack("{s:O,s:O,s:I,s:I}", "dropped", dropped, "deferred", deferred, "repaired",
                  (json_int_t)harvest->repaired, "swept", (json_int_t)harvest->swept);
    struct buffer text = {.failed = guard->arena.failed};
    json_append(&text, object, 0);
    *json = buffer_take(&text);
    json_decref(dropped);
    json_decref(deferred);
    return *json ? STATUS_OK : guard_no_memory(guard);
}

copyhold_status copyhold_gc(copyhold_session *session, const char *path,
                            const copyhold_version_options *options, char **json)
{
    if (json)
        *json = NULL;
    struct guard guard;
    copyhold_version_options ours;
    struct harvest harvest = {0};
    enum status status = series_open(&guard, session, path, options, &ours);
    if (!status)
        status = collect_garbage(&guard, ours.keep, &harvest);
    if (!status && json)
        status = report(&guard, &harvest, json);
    return guard_close(&guard, status);
}

/* Asking the server about a series: its current version, pins, and its switches as they come. */
#include "client-lib/src/series/series.h"

#include "client-lib/src/api.h"
#include "client-lib/src/guard/repair.h"
#include "client-lib/src/job.h"

#include <inttypes.h>
#include <sys/param.h>

enum { SAMPLE_FILES = 8 };

enum status series_open(struct guard *guard, copyhold_session *session, const char *path,
                        const copyhold_version_options *theirs, copyhold_version_options *ours)
{
    *ours = (copyhold_version_options)COPYHOLD_VERSION_OPTIONS_INIT;
    *guard = (struct guard){0};
    enum status status = api_read_options(ours, theirs, "copyhold_version_options", &guard->error);
    if (!status)
        status = guard_open(guard, session, path, ours->files);
    if (!status && ours->job && job_session(ours->job) != session)
        return guard_fail(guard, STATUS_INVALID, "the job was joined by another session");
    return status;
}

enum status series_check_number(struct guard *guard, int64_t number)
{
    if (number < 0)
        return guard_fail(guard, STATUS_INVALID,
                          "%" PRId64 " is not a version's number; those start at 0", number);
    return STATUS_OK;
}

enum status series_get(struct guard *guard, const char *series, bool brief,
                       const Wire__Series **found)
{
    Wire__GetSeries body = WIRE__GET_SERIES__INIT;
    body.series = (char *)series;
    body.brief = brief;
    Wire__Request request = GUARD_REQUEST(GET_SERIES, get_series, &body);
    const Wire__Reply *reply;
    enum status status = guard_ask(guard, &request, WIRE__REPLY__BODY_SERIES, &reply);
    *found = status ? NULL : reply->series;
    return status;
}

enum status series_files(struct guard *guard, uint64_t version_id, struct records *records)
{
    enum status status =
        records_list(guard, (struct records_query){.version_id = version_id}, records);
    struct list *items = &records->items;
    size_t kept = 0;
    for (size_t i = 0; i < items->count; i++) {
        const struct item *item = items->at[i];
        if (item->state != COPYHOLD_FILE_REMOVED || item->record->n_unfinished > 0)
            items->at[kept++] = items->at[i];
    }
    items->count = kept;
    return status;
}

enum status series_shows_files(struct guard *guard, uint64_t version_id, bool *shows)
{
    struct records records;
    struct records_query query = {.version_id = version_id, .only_first_page = true};
    enum status status = records_list(guard, query, &records);
    records.items.count = MIN(records.items.count, SAMPLE_FILES);
    if (!status)
        status = items_look(guard, &records.items);
    *shows = false;
    for (size_t i = 0; i < records.items.count; i++)
        *shows |= ((struct item *)records.items.at[i])->kind != STORE_MISSING;
    return status;
}

/* STATUS_ABSENT for a series that has only drafts, too. */
static enum status get_published(struct guard *guard, const Wire__Series **series)
{
    enum status status = series_get(guard, guard->key, true, series);
    if (status == STATUS_ABSENT || (!status && (*series)->current < 0))
        return guard_fail(guard, STATUS_ABSENT, "%s has no current version",
                          guard_show(guard, guard->location.real_key));
    return status;
}

copyhold_status copyhold_current(copyhold_session *session, const char *series, int64_t *version,
                                 const copyhold_wait *wait)
{
    struct guard guard;
    enum status status = guard_open_waiting(&guard, session, series, wait);
    if (!version)
        return guard_close(&guard,
                           guard_fail(&guard, STATUS_INVALID, "the argument `version` is NULL"));
    const Wire__Series *found = NULL;
    if (!status)
        status = get_published(&guard, &found);
    *version = status ? COPYHOLD_NO_VERSION : found->current;
    return guard_close(&guard, status);
}

enum status series_repair_folder(struct guard *guard, int64_t number)
{
    struct arena *arena = &guard->arena;
    struct list keys = records_one_key(
        guard, arena_join(arena, guard->key, arena_printf(arena, "v%" PRId64, number)));
    struct records records;
    enum status status =
        records_list(guard, (struct records_query){&keys, .only_unfinished = true}, &records);
    return status ? status : repair_items(guard, &records.items, NULL);
}

static enum status refresh_version(struct guard *guard, int64_t number)
{
    const char *folder = arena_printf(&guard->arena, "%s/v%" PRId64, guard->key, number);
    key_refresh(guard->key);
    key_refresh(folder);
    return guard_check(guard);
}

copyhold_status copyhold_pin(copyhold_session *session, const char *series, int64_t version,
                             const copyhold_wait *wait, copyhold_lease **pin)
{
    struct guard guard;
    struct hold hold = {0};
    enum status status = guard_open_waiting(&guard, session, series, wait);
    if (!pin)
        return guard_close(&guard,
                           guard_fail(&guard, STATUS_INVALID, "the argument `pin` is NULL"));
    if (!status && version != COPYHOLD_CURRENT)
        status = series_check_number(&guard, version);
    if (!status)
        status = guard_pin(&guard, guard.key, version, &hold);
    /* Not the whole series: a reader must not wait for the writers of the next version. */
    if (!status && lease_grant(hold.lease)->unfinished)
        status = series_repair_folder(&guard, lease_grant(hold.lease)->number);
    if (!status)
        status = refresh_version(&guard, lease_grant(hold.lease)->number);
    if (status)
        status = guard_release(&guard, &hold, status);
    *pin = hold.lease;
    return guard_close(&guard, status);
}

static enum status watch(struct guard *guard, uint64_t *cursor, int64_t *version)
{
    const Wire__Series *series = NULL;
    enum status status = *cursor ? STATUS_ABSENT : get_published(guard, &series);
    if (!status) {
        *cursor = series->switches;
        *version = series->current;
    }
    if (status != STATUS_ABSENT)
        return status;

    Wire__Watch body = WIRE__WATCH__INIT;
    body.series = (char *)guard->key;
    body.after = *cursor;
    Wire__Request request = GUARD_REQUEST(WATCH, watch, &body);
    const Wire__Reply *reply;
    status = guard_ask(guard, &request, WIRE__REPLY__BODY_SWITCHED, &reply);
    if (!status) {
        *cursor = reply->switched->serial;
        *version = reply->switched->number;
    }
    return status;
}

copyhold_status copyhold_watch(copyhold_session *session, const char *series, uint64_t *cursor,
                               int64_t *version, const copyhold_wait *wait)
{
    struct guard guard;
    enum status status = guard_open_waiting(&guard, session, series, wait);
    if (!status && (!cursor || !version))
        status = guard_fail(&guard, STATUS_INVALID, "the argument `cursor` or `version` is NULL");
    return guard_close(&guard, status ? status : watch(&guard, cursor, version));
}

/* Dropping versions. Any number of clients may be at it at once. */
#include "client-lib/src/guard/remove.h"
#include "client-lib/src/series/manifest.h"
#include "client-lib/src/series/series.h"

static enum status remove_all(struct guard *guard, const Wire__Version *version)
{
    /* The manifest goes first: storage never describes a version that it no longer holds. */
    const char *name = manifest_name(&guard->arena, version->number);
    enum status status =
        remove_own(guard, arena_join(&guard->arena, guard->key, name), version->id);
    struct records records;
    if (!status)
        status = series_files(guard, version->id, &records);
    if (!status)
        status =
            remove_from_version(guard, &records.items, &(struct removal){guard->key, version->id});
    return status;
}

static enum status drop(struct guard *guard, const Wire__Version *version, bool *was_us)
{
    Wire__Dropped body = WIRE__DROPPED__INIT;
    body.version_id = version->id;
    Wire__Request request = GUARD_REQUEST(DROPPED, dropped, &body);
    const Wire__Reply *reply;
    enum status status = remove_all(guard, version);

    /* STATUS_ABSENT may mean that another has finished the drop. The server knows. */
    if (!status || status == STATUS_ABSENT)
        status = guard_ask(guard, &request, WIRE__REPLY__BODY_OUTCOME, &reply);
    *was_us = !status && reply->outcome->done;
    return status == STATUS_ABSENT ? STATUS_OK : status;
}

static enum status collect(struct guard *guard, uint32_t keep, const Wire__Series **series)
{
    Wire__Collect body = WIRE__COLLECT__INIT;
    body.series = (char *)guard->key;
    body.keep = keep;
    Wire__Request request = GUARD_REQUEST(COLLECT, collect, &body);
    const Wire__Reply *reply;
    enum status status = guard_ask(guard, &request, WIRE__REPLY__BODY_SERIES, &reply);
    *series = status ? NULL : reply->series;
    return status;
}

enum status drop_due(struct guard *guard, uint32_t keep, struct drops *drops)
{
    const Wire__Series *series;
    enum status status = collect(guard, keep, &series);

    /* The version that a stale pointer names counts as pinned. */
    if (!status && series->pointer_stale) {
        status = announce_pointer(guard, series);
        if (!status)
            status = collect(guard, keep, &series);
    }
    for (size_t i = 0; !status && i < series->n_versions; i++) {
        const Wire__Version *version = series->versions[i];
        bool was_us = false;
        struct arena mark = guard->arena;
        if (version->state == WIRE__VERSION_STATE__DROPPING)
            status = drop(guard, version, &was_us);
        arena_rewind(&guard->arena, &mark);
        if (was_us)
            list_add(&guard->arena, &drops->dropped, version);
        else if (version->doomed && version->state != WIRE__VERSION_STATE__DROPPING)
            list_add(&guard->arena, &drops->deferred, version);
    }
    return status ? status : guard_check(guard);
}

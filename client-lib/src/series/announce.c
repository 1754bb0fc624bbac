/* Writes a series' owner file, manifests and pointer, each through the guard. */
#include "client-lib/src/guard/names.h"
#include "client-lib/src/guard/owner.h"
#include "client-lib/src/guard/put.h"
#include "client-lib/src/series/manifest.h"
#include "client-lib/src/series/series.h"
#include "proto/path.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* It is made as a staging folder is, with the series' rights, since every user who may publish
 * there must be able to write in it. */
static enum status make_own_folder(struct guard *guard, const char *series)
{
    const char *own = arena_join(&guard->arena, series, OWN_FOLDER);
    struct list folder = records_one_key(guard, own);
    struct list trash = records_one_key(guard, arena_join(&guard->arena, own, TRASH_FOLDER));
    struct store_entry *found;
    enum status status = keys_look(guard, &folder, &found);
    if (status || found->kind != STORE_MISSING)
        return status;
    status = guard_on_keys(guard, store_make_staging, &folder);
    return status ? status : guard_on_keys(guard, store_prune, &trash);
}

enum status announce_take_over(struct guard *guard, const char *series)
{
    enum status status = make_own_folder(guard, series);
    return status
               ? status
               : put_own(guard, arena_join(&guard->arena, series, OWNER_FILE), owner_text(guard));
}

enum status announce_owner(struct guard *guard, bool claims)
{
    enum status status = owner_check_above(guard, guard->key);
    if (status)
        return status;
    guard->owner_is_settled = true;
    enum owner owner = OWNER_US;
    if (claims)
        status = owner_of(guard, guard->key, &owner);
    return status || owner != OWNER_NONE ? status : announce_take_over(guard, guard->key);
}

static enum status point(struct guard *guard, Wire__Point *body)
{
    Wire__Request request = GUARD_REQUEST(POINT, point, body);
    const Wire__Reply *reply;
    if (body->written)
        return guard_ask(guard, &request, WIRE__REPLY__BODY__NOT_SET, NULL);
    enum status status = guard_ask(guard, &request, WIRE__REPLY__BODY_OUTCOME, &reply);
    if (!status)
        body->number = reply->outcome->number;
    return status;
}

/* The number is read under the pointer's lease, so of two switches the later is written last. */
static enum status write_pointer(struct guard *guard, const Wire__Series *series,
                                 struct change *change)
{
    Wire__Point body = WIRE__POINT__INIT;
    body.series = series->path;
    body.token = copyhold_lease_token(change->hold.lease);
    enum status status = point(guard, &body);
    if (status || body.number < 0)
        return status;
    /* That may be the number of a later switch, whose manifest is still to be written. */
    if (body.number != series->current)
        status = announce_manifest(guard, series, body.number, MANIFEST_NEEDED);
    if (!status)
        status =
            put_own_bytes(guard, change, arena_printf(&guard->arena, "%" PRId64 "\n", body.number));
    body.written = true;
    return status ? status : point(guard, &body);
}

enum status announce_pointer(struct guard *guard, const Wire__Series *series)
{
    enum status status = announce_manifest(guard, series, series->current, MANIFEST_NEEDED);
    if (status)
        return status;
    struct change change;
    const char *key = arena_join(&guard->arena, series->path, series->pointer);
    status = put_own_lease(guard, &change, key);
    if (!status)
        status = write_pointer(guard, series, &change);
    return change_end(guard, &change, status);
}

static enum status describe(struct guard *guard, const char *key, const Wire__Grant *pin,
                            const char **text)
{
    const Wire__Series *series;
    struct records records = {0};
    enum status status = series_get(guard, key, false, &series);
    if (!status)
        status = series_files(guard, pin->version_id, &records);
    if (status)
        return status;

    struct manifest manifest = {.version = pin->number, .pointer = series->pointer};
    for (size_t i = 0; i < series->n_versions; i++)
        if (series->versions[i]->id == pin->version_id)
            manifest.published_ms = series->versions[i]->published_ms;
    for (size_t i = 0; i < records.items.count; i++) {
        const struct item *item = records.items.at[i];
        struct manifest_file *file = arena_array(&guard->arena, 1, sizeof *file);
        if (!file)
            return guard_no_memory(guard);
        const char *name = item_name(item, key), *stored = path_relative(key, item->key);
        *file = (struct manifest_file){name, strcmp(name, stored) ? stored : NULL, item->seal};
        list_add(&guard->arena, &manifest.files, file);
    }
    char *formatted = manifest_format(&manifest);
    *text = formatted;
    return formatted && arena_defer(&guard->arena, free, formatted) ? guard_check(guard)
                                                                    : guard_no_memory(guard);
}

/* Files that do not show may have been deleted by hand, or this view of the store may lag. */
static enum status look_for_files(struct guard *guard, const char *series, const Wire__Grant *pin,
                                  bool must_show, bool *shows)
{
    struct backoff backoff = backoff_start(&guard->store_patience, guard->patience.store_wait_ms);
    for (;;) {
        enum status status = series_shows_files(guard, pin->version_id, shows);
        if (status || *shows || !must_show)
            return status;
        error_format(&guard->error, STATUS_INCOMPLETE,
                     "the store shows no file of version %" PRId64 "; if the series was emptied by "
                     "hand, run `copyhold forget %s`",
                     pin->number, guard_show(guard, series));
        if (!backoff_pause(&backoff, &guard->error))
            return status_of_failure(guard->error.status);
    }
}

/* The pin keeps a drop, which removes the manifest first, from being overtaken by this write. */
static enum status write_manifest(struct guard *guard, const char *series, const char *key,
                                  int64_t number, enum manifest_need need)
{
    bool is_new = need == MANIFEST_NEW;
    struct hold pin = {0};
    enum status status = guard_pin(guard, series, number, &pin);
    if (status)
        return status == STATUS_ABSENT ? STATUS_OK : status;
    const Wire__Grant *grant = lease_grant(pin.lease);
    const char *text = NULL;
    bool shows = true;
    if (!is_new)
        status = look_for_files(guard, series, grant, need == MANIFEST_NEEDED, &shows);
    if (!status && !is_new && shows)
        status = make_own_folder(guard, series);
    if (!status && shows)
        status = describe(guard, series, grant, &text);
    if (!status && shows)
        status = put_own(guard, key, text);
    return guard_release(guard, &pin, status);
}

enum status announce_manifest(struct guard *guard, const Wire__Series *series, int64_t number,
                              enum manifest_need need)
{
    bool is_new = need == MANIFEST_NEW;
    struct arena mark = guard->arena;
    const char *key = arena_join(&guard->arena, series->path, manifest_name(&guard->arena, number));
    struct list keys = records_one_key(guard, key);
    struct store_entry *found = NULL;
    enum status status = is_new ? STATUS_OK : keys_look(guard, &keys, &found);
    if (!status && (is_new || found->kind == STORE_MISSING))
        status = write_manifest(guard, series->path, key, number, need);
    arena_rewind(&guard->arena, &mark);
    return status;
}

enum status announce_switch(struct guard *guard, int64_t number, bool is_new, uint32_t keep)
{
    const Wire__Series *series;
    enum status status = series_get(guard, guard->key, true, &series);
    if (!status && is_new)
        status = announce_manifest(guard, series, number, MANIFEST_NEW);
    if (!status)
        status = announce_pointer(guard, series);
    if (status)
        return guard_fail(guard, status,
                          "version %" PRId64 " of %s became current, but its manifest or pointer "
                          "was not written, which `copyhold gc` will do: %s",
                          number, guard_show(guard, guard->location.real_key),
                          guard->error.message);

    /* An old version that will not go is no reason to stop a job that has saved a new one. */
    status = keep ? drop_due(guard, keep, &(struct drops){0}) : STATUS_OK;
    if (!status || status == STATUS_INTERRUPTED || status == STATUS_NO_MEMORY)
        return status;
    patience_notice(&guard->patience, "an old version is left for `copyhold gc`: %s",
                    guard->error.message);
    return STATUS_OK;
}

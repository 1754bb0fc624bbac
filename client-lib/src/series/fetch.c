/* copyhold_fetch(): a verified copy of a pinned version. */
#include "client-lib/src/guard/deliver.h"
#include "client-lib/src/guard/reading.h"
#include "client-lib/src/series/series.h"

#include <inttypes.h>
#include <string.h>

static enum status fetch(struct guard *guard, const Wire__Grant *pin, const char *destination)
{
    struct records records;
    struct delivery delivery = {destination, true};
    enum status status = series_files(guard, pin->version_id, &records);
    if (!status)
        status = reading_select(guard, &records.items, &delivery.files);

    const char *prefix = arena_printf(&guard->arena, "v%" PRId64 "/", pin->number);
    size_t prefix_length = strlen(prefix);
    for (size_t i = 0; i < delivery.files.count; i++) {
        const char *name = item_name(delivery.files.at[i], guard->key);
        bool has_prefix = strncmp(name, prefix, prefix_length) == 0;
        list_add(&guard->arena, &delivery.names, has_prefix ? name + prefix_length : name);
    }
    return status ? status : deliver(guard, &delivery);
}

copyhold_status copyhold_fetch(copyhold_session *session, const char *series, int64_t version,
                               const char *destination, int64_t *fetched,
                               const copyhold_file_options *options)
{
    struct guard guard;
    struct hold pin = {0};
    enum status status = guard_open(&guard, session, series, options);
    if (!status && version != COPYHOLD_CURRENT)
        status = series_check_number(&guard, version);
    if (!status)
        status = guard_pin(&guard, guard.key, version, &pin);
    if (!status)
        status = fetch(&guard, lease_grant(pin.lease), destination);
    if (fetched)
        *fetched = status ? COPYHOLD_NO_VERSION : lease_grant(pin.lease)->number;
    return guard_close(&guard, guard_release(&guard, &pin, status));
}

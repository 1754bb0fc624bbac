/* Passes each call on to a driver that has them. No driver sees an empty batch. */
#include "client-lib/store/driver.h"

#include <assert.h>

bool store_is_multipart(const struct store *store)
{
    return store->driver->multipart != NULL;
}

static const struct multipart_driver *driver_of(const struct store *store)
{
    assert(store_is_multipart(store));
    return store->driver->multipart;
}

static enum status pass_on(store_files_operation *operation, struct store *store,
                           struct store_file *files, size_t count, struct error *error)
{
    return count ? driver_note(store, operation(store, files, count, error)) : STATUS_OK;
}

enum status store_begin_uploads(struct store *store, struct store_file *files, size_t count,
                                struct error *error)
{
    return pass_on(driver_of(store)->begin, store, files, count, error);
}

enum status store_find_uploads(struct store *store, struct store_file *files, size_t count,
                               struct error *error)
{
    return pass_on(driver_of(store)->find, store, files, count, error);
}

enum status store_complete_uploads(struct store *store, struct store_file *files, size_t count,
                                   struct error *error)
{
    return pass_on(driver_of(store)->complete, store, files, count, error);
}

enum status store_abort_uploads(struct store *store, struct store_file *files, size_t count,
                                struct error *error)
{
    return pass_on(driver_of(store)->abort, store, files, count, error);
}

enum status store_inspect(struct store *store, struct store_object *objects, size_t count,
                          struct error *error)
{
    return count ? driver_note(store, driver_of(store)->inspect(store, objects, count, error))
                 : STATUS_OK;
}

enum status store_remove_objects(struct store *store, const struct store_object *objects,
                                 size_t count, int64_t expires_ms, struct error *error)
{
    if (count == 0)
        return STATUS_OK;
    return driver_note(store, driver_of(store)->remove(store, objects, count, expires_ms, error));
}

struct removal_timing store_removal_timing(const struct store *store)
{
    return driver_of(store)->removal_timing;
}

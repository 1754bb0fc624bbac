/* Picks the driver for a scheme, and passes each call on. No driver sees an empty batch. */
#include "client-lib/store/driver.h"
#include "client-lib/store/local.h"
#include "client-lib/store/schemes.h"

#include <string.h>
#include <unistd.h>

enum { SEALING_WORKERS = 4 };

static const struct {
    const char *scheme;
    store_opener *open;
} drivers[] = {
#define X(name, root, open) {name, open},
    STORE_SCHEMES(X)
#undef X
};

enum status store_open(const struct store_settings *settings, struct store **store,
                       struct error *error)
{
    *store = NULL;
    for (size_t i = 0; i < sizeof drivers / sizeof *drivers; i++) {
        if (strcmp(settings->scheme, drivers[i].scheme) != 0)
            continue;
        enum status status = drivers[i].open(settings, store, error);
        if (status)
            return status;
        (*store)->pid = getpid();
        (*store)->settings = (struct store_settings){.scheme = drivers[i].scheme,
                                                     .is_sole_cluster = settings->is_sole_cluster};
        driver_bind(*store, settings);
        return STATUS_OK;
    }
    return error_set(error, STATUS_INVALID, "there is no store for %s:// URLs", settings->scheme);
}

void store_close(struct store *store)
{
    if (!store || store->pid != getpid())
        return;
    chunk_tables_free(&store->tables);
    buffer_free(&store->pooled.key);
    store->driver->close(store);
}

enum status store_check_path(struct store *store, const char *path, struct error *error)
{
    return store->driver->check_path(store, path, error);
}

bool store_is_node_local(struct store *store, const char *path)
{
    return store->driver->is_node_local && store->driver->is_node_local(store, path);
}

bool store_keeps_names(const struct store *store)
{
    return store->driver->keeps_names;
}

unsigned store_resends(const struct store *store)
{
    return store->resends;
}

enum status store_list(struct store *store, const char *folder, bool recursive,
                       store_visitor *visit, void *context, struct error *error)
{
    return driver_note(store, store->driver->list(store, folder, recursive, visit, context, error));
}

static enum status seal_one(void *context, size_t item, const struct store_worker *worker,
                            struct error *error)
{
    struct store_file *files = context;
    return source_scan(&files[item], worker, NULL, NULL, error);
}

enum status store_seal_local(struct store *store, struct store_file *files, size_t count,
                             struct error *error)
{
    return parallel_run(&store->settings, SEALING_WORKERS, count, seal_one, files, error);
}

enum status store_stat(struct store *store, struct store_entry *entries, size_t count,
                       struct error *error)
{
    return count ? driver_note(store, store->driver->stat(store, entries, count, error))
                 : STATUS_OK;
}

enum status store_check_writable(struct store *store, const char *const *folders, size_t count,
                                 struct error *error)
{
    return count ? driver_note(store, store->driver->check_writable(store, folders, count, error))
                 : STATUS_OK;
}

enum status store_upload(struct store *store, struct store_file *files, size_t count,
                         struct error *error)
{
    return count ? driver_note(store, store->driver->upload(store, files, count, error))
                 : STATUS_OK;
}

enum status store_keep_access(struct store *store, struct store_file *files, size_t count,
                              struct error *error)
{
    return count ? driver_note(store, store->driver->keep_access(store, files, count, error))
                 : STATUS_OK;
}

enum status store_prove(struct store *store, struct store_file *files, size_t count,
                        struct error *error)
{
    return count ? driver_note(store, store->driver->prove(store, files, count, error)) : STATUS_OK;
}

enum status store_download(struct store *store, struct store_file *files, size_t count,
                           struct error *error)
{
    return count ? driver_note(store, store->driver->download(store, files, count, error))
                 : STATUS_OK;
}

enum status store_make_folders(struct store *store, const char *const *folders, size_t count,
                               struct error *error)
{
    return count ? driver_note(store, store->driver->make_folders(store, folders, count, error))
                 : STATUS_OK;
}

enum status store_make_staging(struct store *store, const char *const *folders, size_t count,
                               struct error *error)
{
    return count ? driver_note(store, store->driver->make_staging(store, folders, count, error))
                 : STATUS_OK;
}

enum status store_rename(struct store *store, struct store_move *moves, size_t count,
                         struct error *error)
{
    return count ? driver_note(store, store->driver->rename(store, moves, count, error))
                 : STATUS_OK;
}

enum status store_delete(struct store *store, const char *const *paths, size_t count,
                         struct error *error)
{
    return count ? driver_note(store, store->driver->delete_paths(store, paths, count, error))
                 : STATUS_OK;
}

enum status store_prune(struct store *store, const char *const *folders, size_t count,
                        struct error *error)
{
    return count ? driver_note(store, store->driver->prune(store, folders, count, error))
                 : STATUS_OK;
}

enum status store_examine(struct store *store, const char *folder, const char *scratch,
                          store_finding *report, void *context, struct error *error)
{
    if (!store->driver->examine)
        return STATUS_OK;
    return driver_note(store,
                       store->driver->examine(store, folder, scratch, report, context, error));
}

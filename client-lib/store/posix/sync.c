/* Makes changes of name durable, with one fsync() for each folder that a batch touched. */
#include "client-lib/store/posix/posix.h"

#include "client-lib/store/local.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

int posix_sync(int fd)
{
    if (TEMP_FAILURE_RETRY(fsync(fd)) == 0 || errno == EINVAL || errno == ENOTSUP)
        return 0;
    return errno;
}

static enum status sync_one(void *context, size_t item, const struct worker *worker,
                            struct error *error)
{
    (void)worker;
    const struct span *span = (const struct span *)context + item;
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", (int)span->length, span->path);
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return posix_is_missing(errno) ? STATUS_OK
                                       : error_from_errno(error, errno, "cannot sync %s", folder);
    int number = posix_sync(fd);
    close(fd);
    return number && !posix_is_missing(number) ? local_write_failed(error, number, folder)
                                               : STATUS_OK;
}

enum status posix_sync_folders(struct store *store, struct parents *changed, enum status status,
                               struct error *error)
{
    struct span *folders;
    size_t count;
    if (!status)
        status = parents_list(changed, &folders, &count, error);
    if (!status)
        status = parallel_run(&store->settings, POSIX_WORKERS, count, sync_one, folders, error);
    parents_free(changed);
    return status;
}

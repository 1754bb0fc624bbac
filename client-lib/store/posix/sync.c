/* Makes changes of name durable, with one fsync() for each folder that a batch touched. */
#include "client-lib/store/posix/posix.h"

#include "client-lib/store/local.h"
#include "proto/path.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct span {
    const char *path;
    size_t length;
};

static int compare_spans(const void *left, const void *right)
{
    const struct span *a = left, *b = right;
    if (a->length != b->length)
        return a->length < b->length ? -1 : 1;
    return memcmp(a->path, b->path, a->length);
}

void posix_note_parent(struct changed_folders *changed, const char *path, size_t length)
{
    struct span parent = {path, path_parent_length(path, length)};
    if (parent.length > 0)
        buffer_append(&changed->spans, &parent, sizeof parent);
}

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

enum status posix_sync_folders(struct store *store, struct changed_folders *changed,
                               enum status status, struct error *error)
{
    struct span *spans = (struct span *)changed->spans.bytes;
    size_t count = changed->spans.length / sizeof *spans;
    if (!status && changed->spans.failed)
        status = error_no_memory(error);
    if (!status && count > 0) {
        qsort(spans, count, sizeof *spans, compare_spans);
        size_t distinct = 1;
        for (size_t i = 1; i < count; i++)
            if (compare_spans(&spans[i], &spans[distinct - 1]) != 0)
                spans[distinct++] = spans[i];
        status = parallel_run(&store->settings, POSIX_WORKERS, distinct, sync_one, spans, error);
    }
    buffer_free(&changed->spans);
    return status;
}

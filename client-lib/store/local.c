/* Reading and writing the local files of transfers. */
#include "client-lib/store/local.h"

#include "proto/common/text.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/xattr.h>
#include <unistd.h>

enum status source_changed(const char *path, struct error *error)
{
    return error_set(error, STATUS_INCOMPLETE,
                     "%s changed while it was being read; wait until its writer has finished",
                     path);
}

unsigned local_new_mode(const struct store_file *file, bool executable)
{
    return (executable || file->is_executable ? 0777 : 0666) & (file->replaces ? 0700 : 0777);
}

enum status source_open(struct source *source, const struct store_file *file,
                        const struct store_worker *worker, struct error *error)
{
    *source = (struct source){file->local, file->memory, worker, .fd = -1};
    if (file->local) {
        /* Without O_NONBLOCK, opening a FIFO would wait for ever. */
        source->fd = open(file->local, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        if (source->fd < 0 || fstat(source->fd, &source->opened) != 0)
            return error_from_errno(error, errno, "cannot read %s", file->local);
    } else {
        source->opened = (struct stat){.st_mode = S_IFREG, .st_size = (off_t)file->memory_bytes};
    }
    if (!S_ISREG(source->opened.st_mode))
        return error_set(error, STATUS_INVALID,
                         "%s is not a regular file, so nothing says what it should hold; "
                         "save it to a file first",
                         file->local);
    source->copy_mode = local_new_mode(file, source->opened.st_mode & S_IXUSR);
    return digest_start(&source->digest, file->seal.has_sha256, worker->tables, error);
}

static uint64_t unread_bytes(const struct source *source)
{
    assert(source->digest.size_bytes <= (uint64_t)source->opened.st_size);
    return (uint64_t)source->opened.st_size - source->digest.size_bytes;
}

enum status source_read(struct source *source, void *bytes, size_t capacity, size_t *count,
                        struct error *error)
{
    assert((source->path != NULL) == (source->fd >= 0));
    *count = 0;
    size_t wanted = (size_t)MIN(capacity, unread_bytes(source));
    if (wanted == 0)
        return STATUS_OK;
    if (deadline_check(source->worker->deadline, error))
        return STATUS_INTERRUPTED;
    ssize_t got = (ssize_t)wanted;
    if (source->path)
        got = TEMP_FAILURE_RETRY(read(source->fd, bytes, wanted));
    else
        memcpy(bytes, source->memory + source->digest.size_bytes, wanted);
    if (got < 0)
        return error_from_errno(error, errno, "cannot read %s", source->path);
    if (got == 0)
        return source_changed(source->path, error);
    *count = (size_t)got;
    digest_add(&source->digest, bytes, *count);
    worker_moved(source->worker, got);
    return STATUS_OK;
}

enum status source_drain(struct source *source, source_consumer *consume, void *context,
                         struct error *error)
{
    size_t capacity = (size_t)MIN(unread_bytes(source) + 1, CHUNK_BYTES);
    char *chunk = malloc(capacity);
    enum status status = chunk ? STATUS_OK : error_no_memory(error);
    while (!status && unread_bytes(source) > 0) {
        size_t count;
        status = source_read(source, chunk, capacity, &count, error);
        if (!status && consume)
            status = consume(context, chunk, count, error);
    }
    free(chunk);
    return status;
}

enum status source_finish(struct source *source, struct seal *seal, struct error *error)
{
    if (!source->path)
        return digest_finish(&source->digest, seal, error);
    struct stat now;
    char beyond;
    /* The read catches a file whose stated size is not its length, such as one in /proc. */
    ssize_t extra = TEMP_FAILURE_RETRY(read(source->fd, &beyond, 1));
    if (extra < 0 || fstat(source->fd, &now) != 0)
        return error_from_errno(error, errno, "cannot read %s", source->path);
    if (extra > 0 || now.st_size != source->opened.st_size ||
        now.st_mtim.tv_sec != source->opened.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != source->opened.st_mtim.tv_nsec)
        return source_changed(source->path, error);
    return digest_finish(&source->digest, seal, error);
}

void source_retract(const struct source *source)
{
    worker_moved(source->worker, -(int64_t)source->digest.size_bytes);
}

void source_close(struct source *source)
{
    if (source->fd >= 0)
        close(source->fd);
    source->fd = -1;
    digest_free(&source->digest);
}

enum status source_scan(struct store_file *file, const struct store_worker *worker,
                        source_consumer *consume, void *context, struct error *error)
{
    struct store_worker quiet = worker_quiet(worker);
    struct source source;
    enum status status = source_open(&source, file, &quiet, error);
    if (!status)
        status = source_drain(&source, consume, context, error);
    if (!status)
        status = source_finish(&source, &file->seal, error);
    source_close(&source);
    return status;
}

int local_write(int fd, uint64_t offset_bytes, const void *bytes, size_t count)
{
    /* A write past `ulimit -f` would raise SIGXFSZ, which ends the process. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset_bytes + count > limit.rlim_cur)
        return EFBIG;
    for (size_t done = 0; done < count;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, (const char *)bytes + done, count - done));
        if (written <= 0)
            return written < 0 ? errno : ENOSPC;
        done += (size_t)written;
    }
    return 0;
}

unsigned local_kept_mode(unsigned old_mode, unsigned new_mode)
{
    return (old_mode & 0777) | (new_mode & S_IXUSR ? (old_mode & 0444) >> 2 : 0);
}

int local_keep_access(const char *old_file, const char *new_file)
{
    static const char acl_name[] = "system.posix_acl_access";
    struct stat old, made;
    if (lstat(old_file, &old) != 0 || !S_ISREG(old.st_mode) || (old.st_mode & S_IROTH))
        return 0;
    if (lstat(new_file, &made) != 0)
        return errno;
    if (!S_ISREG(made.st_mode))
        return 0;
    mode_t mode = local_kept_mode(old.st_mode, made.st_mode);
    char acl[4096];
    ssize_t acl_bytes = lgetxattr(old_file, acl_name, acl, sizeof acl);
    bool keeps_group = acl_bytes > 0 ? lsetxattr(new_file, acl_name, acl, (size_t)acl_bytes, 0) == 0
                                     : errno != ERANGE;
    if (acl_bytes < 0 && errno == ENODATA)
        lremovexattr(new_file, acl_name);
    if (old.st_gid != made.st_gid && lchown(new_file, (uid_t)-1, old.st_gid) != 0)
        keeps_group = false;
    /* Another group must not get what was given to that one. */
    if (!keeps_group)
        mode &= ~(mode_t)S_IRWXG | (mode & S_IRWXO) << 3;
    /* A filesystem with no modes refuses, and has nothing to keep. */
    if (chmod(new_file, mode) != 0 && errno != EPERM && errno != ENOTSUP && errno != ENOSYS)
        return errno;
    /* Only root may give a file away. Whoever else replaces a file owns it. */
    if (old.st_uid != made.st_uid && lchown(new_file, old.st_uid, (gid_t)-1) != 0)
        return errno == EDQUOT ? errno : 0;
    return 0;
}

enum status local_write_failed(struct error *error, int number, const char *path)
{
    enum status status = error_from_errno(error, number, "cannot write %s", path);
    const char *way_out = number == ENOSPC   ? "free some space there, and try again"
                          : number == EDQUOT ? "free some space there, or ask for a larger quota"
                          : number == EFBIG  ? "see `ulimit -f`, and the filesystem's own limit"
                                             : NULL;
    return way_out ? error_set(error, status, "%s; %s", error->message, way_out) : status;
}

enum status sink_open(struct sink *sink, const struct store_file *file, bool executable,
                      const struct store_worker *worker, struct error *error)
{
    *sink = (struct sink){file->local,        file->most_bytes, file->memory,
                          file->memory_bytes, worker,           .fd = -1};
    if (sink->path) {
        sink->fd = open(sink->path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOCTTY,
                        executable ? 0777 : 0666);
        if (sink->fd < 0)
            return local_write_failed(error, errno, sink->path);
    }
    return digest_start(&sink->digest, file->seal.has_sha256, worker->tables, error);
}

static void copy_to_memory(const struct sink *sink, uint64_t offset, const void *bytes,
                           size_t count)
{
    if (!sink->path && offset < sink->memory_bytes)
        memcpy(sink->memory + offset, bytes, (size_t)MIN(count, sink->memory_bytes - offset));
}

enum status sink_write(struct sink *sink, const void *bytes, size_t count, struct error *error)
{
    assert((sink->path != NULL) == (sink->fd >= 0));
    if (deadline_check(sink->worker->deadline, error))
        return STATUS_INTERRUPTED;
    if (sink->most_bytes && sink->digest.size_bytes + count > sink->most_bytes)
        return error_set(error, STATUS_INCOMPLETE,
                         "a file of Copyhold's own is over its limit of %s",
                         text_of_size(sink->most_bytes).text);
    int number = sink->path ? local_write(sink->fd, sink->digest.size_bytes, bytes, count) : 0;
    if (number)
        return local_write_failed(error, number, sink->path);
    copy_to_memory(sink, sink->digest.size_bytes, bytes, count);
    digest_add(&sink->digest, bytes, count);
    worker_moved(sink->worker, (int64_t)count);
    return STATUS_OK;
}

enum status sink_finish(struct sink *sink, struct seal *seal, struct error *error)
{
    int fd = sink->fd;
    sink->fd = -1;
    if (fd >= 0 && close(fd) != 0)
        return local_write_failed(error, errno, sink->path);
    return digest_finish(&sink->digest, seal, error);
}

void sink_retract(const struct sink *sink)
{
    worker_moved(sink->worker, -(int64_t)sink->digest.size_bytes);
}

void sink_close(struct sink *sink)
{
    if (sink->fd >= 0)
        close(sink->fd);
    sink->fd = -1;
    digest_free(&sink->digest);
}

enum status sink_consume(void *sink, const void *bytes, size_t count, struct error *error)
{
    return sink_write(sink, bytes, count, error);
}

enum status sink_end(struct sink *sink, enum status status, bool is_whole, struct seal *seal,
                     struct error *error)
{
    if (!status && is_whole)
        status = sink_finish(sink, seal, error);
    else
        sink_retract(sink);
    sink_close(sink);
    return status;
}

/* A SHA-256 takes its bytes in order, and so does a pipe. And only sink_write() keeps a write past
 * `ulimit -f` from ending the process. */
bool sink_takes_parts(const struct sink *sink, uint64_t size_bytes)
{
    struct rlimit limit;
    struct stat local;
    if (sink->digest.sha256 || sink->most_bytes)
        return false;
    return !sink->path || (fstat(sink->fd, &local) == 0 && S_ISREG(local.st_mode) &&
                           getrlimit(RLIMIT_FSIZE, &limit) == 0 && size_bytes <= limit.rlim_cur);
}

/* libcurl hands over 16 KiB at a time. Workers that wrote so little would spend their time waiting
 * for the file's lock. */
enum { GATHERED_BYTES = 512 * 1024 };

enum status sink_part_start(struct sink_part *part, const struct store_worker *worker,
                            struct error *error)
{
    part->worker = worker;
    if (part->sink->path && !(part->gathered = malloc(GATHERED_BYTES)))
        return error_no_memory(error);
    return digest_start(&part->digest, false, worker->tables, error);
}

static enum status write_gathered(struct sink_part *part, struct error *error)
{
    uint64_t offset = part->offset + part->digest.size_bytes - part->gathered_bytes;
    for (size_t done = 0; done < part->gathered_bytes;) {
        ssize_t written =
            TEMP_FAILURE_RETRY(pwrite(part->sink->fd, part->gathered + done,
                                      part->gathered_bytes - done, (off_t)(offset + done)));
        if (written <= 0)
            return local_write_failed(error, written < 0 ? errno : ENOSPC, part->sink->path);
        done += (size_t)written;
    }
    part->gathered_bytes = 0;
    return STATUS_OK;
}

static void count_in_part(struct sink_part *part, const void *bytes, size_t count)
{
    copy_to_memory(part->sink, part->offset + part->digest.size_bytes, bytes, count);
    digest_add(&part->digest, bytes, count);
    worker_moved(part->worker, (int64_t)count);
}

enum status sink_part_write(void *context, const void *bytes, size_t count, struct error *error)
{
    struct sink_part *part = context;
    if (!part->sink->path) {
        count_in_part(part, bytes, count);
        return STATUS_OK;
    }
    for (size_t done = 0, some; done < count; done += some) {
        if (part->gathered_bytes == GATHERED_BYTES && write_gathered(part, error))
            return error->status;
        const char *next = (const char *)bytes + done;
        some = MIN(count - done, GATHERED_BYTES - part->gathered_bytes);
        memcpy(part->gathered + part->gathered_bytes, next, some);
        part->gathered_bytes += some;
        count_in_part(part, next, some);
    }
    return STATUS_OK;
}

enum status sink_part_finish(struct sink_part *part, struct error *error)
{
    enum status status = write_gathered(part, error);
    free(part->gathered);
    part->gathered = NULL;
    return status ? status : digest_finish(&part->digest, &part->seal, error);
}

void sink_part_end(struct sink_part *part, bool is_whole)
{
    if (is_whole)
        digest_add_part(&part->sink->digest, &part->seal);
    else
        worker_moved(part->sink->worker, -(int64_t)part->digest.size_bytes);
    digest_free(&part->digest);
    free(part->gathered);
}

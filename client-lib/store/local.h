/* This machine's end of a transfer: the source of an upload, and the sink of a download.
 *
 * Both compute the seal in the one pass, report progress, and fail when the caller gives up. A
 * driver with a checksum of its own feeds it the same bytes. */
#ifndef STORE_LOCAL_H
#define STORE_LOCAL_H

#include "client-lib/store/digest.h"
#include "client-lib/store/parallel.h"

#include <sys/stat.h>

/* Large enough to make system calls cheap, and small enough to stay in the processor's cache. */
enum { CHUNK_BYTES = 256 * 1024 };

struct source {
    const char *path; /* NULL when the bytes are in `memory`. */
    const char *memory;
    const struct store_worker *worker;
    int fd;
    unsigned copy_mode; /* What to create its copy with, before the umask. */
    struct stat opened; /* As it was when opened: its size is what an upload must send. */
    struct digest digest;
};

/* Opens `file->local`, a regular file, or else `file->memory`. Whatever the result, source_close()
 * ends it. */
enum status source_open(struct source *source, const struct store_file *file,
                        const struct store_worker *worker, struct error *error);

/* Reads up to `capacity` bytes. *count is 0 only when all `opened.st_size` have been read. */
enum status source_read(struct source *source, void *bytes, size_t capacity, size_t *count,
                        struct error *error);

typedef enum status source_consumer(void *context, const void *bytes, size_t count,
                                    struct error *error);

/* Reads all the rest, and hands it to `consume` if that is not NULL. */
enum status source_drain(struct source *source, source_consumer *consume, void *context,
                         struct error *error);

/* After the last read. Fails with STATUS_INCOMPLETE if the file has changed since it was opened. */
enum status source_finish(struct source *source, struct seal *seal, struct error *error);

/* The error for a source that changed. */
enum status source_changed(const char *path, struct error *error);

/* Takes back the progress that it reported, for a transfer that will start over. */
void source_retract(const struct source *source);
void source_close(struct source *source);

/* All of the above in one call, with no progress: fills in `file->seal` from `file->local`. */
enum status source_scan(struct store_file *file, const struct store_worker *worker,
                        source_consumer *consume, void *context, struct error *error);

struct sink {
    const char *path;    /* NULL when the bytes go to no file. */
    uint32_t most_bytes; /* Or 0. */
    char *memory;        /* Gets the first `memory_bytes`, if there is no `path`. */
    size_t memory_bytes;
    const struct store_worker *worker;
    int fd;
    struct digest digest;
};

/* Makes or empties `file->local`, if there is one. Whatever the result, sink_close() ends it. */
enum status sink_open(struct sink *sink, const struct store_file *file, bool executable,
                      const struct store_worker *worker, struct error *error);
enum status sink_write(struct sink *sink, const void *bytes, size_t count, struct error *error);

/* After the last write. Closes the file, since some errors appear only then. */
enum status sink_finish(struct sink *sink, struct seal *seal, struct error *error);
void sink_retract(const struct sink *sink);
void sink_close(struct sink *sink);

/* sink_write(), as a source_consumer. */
enum status sink_consume(void *sink, const void *bytes, size_t count, struct error *error);

/* Finishes a download that is whole, or else retracts it, and closes the sink. */
enum status sink_end(struct sink *sink, enum status status, bool is_whole, struct seal *seal,
                     struct error *error);

/* One part of a download, which a worker writes at its own place. Their seals add up, if the parts
 * are cut as digest_add_part() asks. The caller sets the first two fields, and zeroes the rest. */
struct sink_part {
    struct sink *sink;
    uint64_t offset;
    const struct store_worker *worker;
    struct digest digest;
    struct seal seal;
    char *gathered; /* The last bytes of `digest`, which are still to be written. */
    size_t gathered_bytes;
};

bool sink_takes_parts(const struct sink *sink, uint64_t size_bytes);
enum status sink_part_start(struct sink_part *part, const struct store_worker *worker,
                            struct error *error);
enum status sink_part_write(void *context, const void *bytes, size_t count, struct error *error);
enum status sink_part_finish(struct sink_part *part, struct error *error);

/* For each part in order, on the sink's own thread: adds it to the sink's seal, or retracts it. */
void sink_part_end(struct sink_part *part, bool is_whole);

/* Writes all the bytes to a file that holds `offset_bytes` so far. Returns 0 or an errno. */
int local_write(int fd, uint64_t offset_bytes, const void *bytes, size_t count);

/* What to create `file` with in the store, before the umask. */
unsigned local_new_mode(const struct store_file *file, bool executable);

/* The old mode, except that a new file that is executable stays so for those who may read it. */
unsigned local_kept_mode(unsigned old_mode, unsigned new_mode);

/* If `old_file` is a regular file that not everyone may read, gives `new_file`, which is to replace
 * it, its owner, mode and ACL, as far as this user may. Returns 0 or an errno. */
int local_keep_access(const char *old_file, const char *new_file);

/* The error for a failed write, sync or close, with the way out of a full disk. */
enum status local_write_failed(struct error *error, int number, const char *path);

#endif

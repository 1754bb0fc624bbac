/* Reads at any offset.
 *
 * What the caller asks for goes straight to its buffer, in parallel if it is long. What it expects
 * to read next is fetched in the background, into a ring of slots that follow each other in the
 * file. A read anywhere else empties the ring. */
#include "client-lib/store/s3/bucket.h"
#include "client-lib/store/s3/parts.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { RANGE_BYTES = 8 * 1024 * 1024 };

/* A range that goes to memory. */
struct read_range {
    struct s3_range range;
    uint64_t start;
    char *bytes;
};

struct read_slot {
    struct read_range read;
    struct s3_bucket *bucket;
    struct worker_pool *fetching; /* NULL once it has been waited for. */
    struct http_link link;
};

struct s3_reader {
    struct store_reader base;
    struct s3_bucket *bucket;
    struct read_slot slots[S3_MOST_SLOTS];
    unsigned first, count; /* Of the slots that are in use. */
    char path[];
};

static struct read_slot *slot_at(struct s3_reader *reader, unsigned index)
{
    return &reader->slots[(reader->first + index) % S3_MOST_SLOTS];
}

static enum status copy_in(void *context, const void *bytes, size_t count, struct error *error)
{
    (void)error;
    const struct read_range *read = context;
    memcpy(read->bytes + (read->range.next - count - read->start), bytes, count);
    return STATUS_OK;
}

static void aim(struct read_range *read, const char *path, uint64_t start, uint64_t end,
                char *bytes)
{
    *read = (struct read_range){{path, start, end, copy_in, read}, start, bytes};
}

/* ---- What is asked for ---- */

static enum status fetch_one(const struct s3_channel *channel, void *reads, size_t index,
                             struct error *error)
{
    return s3_fetch_range(channel, &((struct read_range *)reads)[index].range, error);
}

static enum status read_directly(struct s3_reader *reader, uint64_t offset, char *bytes,
                                 size_t count, size_t *got, struct error *error)
{
    size_t ranges = howmany(count, RANGE_BYTES);
    struct read_range *reads = calloc(ranges, sizeof *reads);
    if (!reads)
        return error_no_memory(error);
    for (size_t i = 0, done = 0; i < ranges; i++, done += RANGE_BYTES)
        aim(&reads[i], reader->path, offset + done, offset + MIN(done + RANGE_BYTES, count),
            bytes + done);
    enum status status = bucket_run(&reader->bucket->store, fetch_one, reads, ranges, error);
    for (size_t i = 0; i < ranges && (i == 0 || reads[i - 1].range.next == reads[i].start); i++)
        *got += reads[i].range.next - reads[i].start;
    free(reads);
    return status;
}

/* ---- What is expected ---- */

static enum status fetch_ahead(void *context, size_t item, const struct store_worker *worker,
                               struct error *error)
{
    (void)item;
    struct read_slot *slot = context;
    enum status status = s3_fetch_range(&(struct s3_channel){slot->bucket, worker, &slot->link},
                                        &slot->read.range, error);
    http_link_idle(&slot->link);
    return status;
}

/* Its connection goes to the slot that is used next, so few are ever opened. */
static void drop_first(struct s3_reader *reader)
{
    struct read_slot *slot = slot_at(reader, 0), *next = slot_at(reader, reader->count);
    background_cancel(&slot->fetching);
    free(slot->read.bytes);
    slot->read.bytes = NULL;
    struct http_link link = slot->link;
    slot->link = next->link;
    next->link = link;
    reader->first = (reader->first + 1) % S3_MOST_SLOTS;
    reader->count--;
}

static void drop_all(struct s3_reader *reader)
{
    while (reader->count > 0)
        drop_first(reader);
}

/* Fetches on towards `horizon`. While the ring has something, it waits until a request is worth its
 * cost: a whole range, or as much as the ring has. A failure here only means less read-ahead. */
static void top_up(struct s3_reader *reader, uint64_t offset, uint64_t horizon)
{
    while (reader->count < MIN(bucket_workers(reader->bucket), S3_MOST_SLOTS)) {
        uint64_t start =
            reader->count ? slot_at(reader, reader->count - 1)->read.range.end : offset;
        uint64_t count = start < horizon ? MIN(horizon - start, RANGE_BYTES) : 0;
        if (count == 0 || count < MIN(start - offset, RANGE_BYTES))
            return;
        struct read_slot *slot = slot_at(reader, reader->count);
        struct error unused;
        slot->bucket = reader->bucket;
        aim(&slot->read, reader->path, start, start + count, malloc(count));
        if (!slot->read.bytes || background_start(&reader->bucket->store.settings, fetch_ahead,
                                                  slot, &slot->fetching, &unused)) {
            free(slot->read.bytes);
            slot->read.bytes = NULL;
            return;
        }
        reader->count++;
    }
}

/* Takes what the ring has from `offset` on. After a failed fetch the rest is read directly, which
 * will tell whether the failure lasts. */
static enum status read_from_ring(struct s3_reader *reader, uint64_t offset, char *bytes,
                                  size_t count, size_t *got, struct error *error)
{
    while (reader->count > 0 && *got < count) {
        struct read_slot *slot = slot_at(reader, 0);
        const struct read_range *read = &slot->read;
        uint64_t at = offset + *got;
        if (at >= read->range.end) {
            drop_first(reader);
            continue;
        }
        enum status status =
            at < read->start
                ? STATUS_ABSENT
                : background_finish(&slot->fetching, &reader->bucket->store.settings, error);
        if (status || at >= read->range.next) {
            drop_all(reader);
            return status == STATUS_INTERRUPTED || status == STATUS_UNREACHABLE ? status
                                                                                : STATUS_OK;
        }
        size_t step = (size_t)MIN(count - *got, read->range.next - at);
        memcpy(bytes + *got, read->bytes + (at - read->start), step);
        *got += step;
        if (at + step == read->range.end)
            drop_first(reader);
    }
    return STATUS_OK;
}

enum status s3_read(struct store_reader *base, uint64_t offset, void *bytes, size_t count,
                    uint64_t ahead_bytes, size_t *got, struct error *error)
{
    struct s3_reader *reader = (struct s3_reader *)base;
    enum status status = read_from_ring(reader, offset, bytes, count, got, error);
    if (!status && *got < count)
        status =
            read_directly(reader, offset + *got, (char *)bytes + *got, count - *got, got, error);
    if (!status && *got == count)
        top_up(reader, offset + count, offset + count + ahead_bytes);
    /* The guard judges the bytes, and reads again. */
    return status == STATUS_CONFLICT
               ? error_set(error, STATUS_INCOMPLETE, "it was replaced while it was read")
               : status;
}

enum status s3_reader_open(struct store *store, const char *path, struct store_reader **made,
                           struct error *error)
{
    struct s3_reader *reader = calloc(1, sizeof *reader + strlen(path) + 1);
    if (!reader)
        return error_no_memory(error);
    reader->bucket = bucket_of(store);
    memcpy(reader->path, path, strlen(path) + 1);
    *made = &reader->base;
    return STATUS_OK;
}

void s3_reader_close(struct store_reader *base)
{
    struct s3_reader *reader = (struct s3_reader *)base;
    drop_all(reader);
    for (unsigned i = 0; i < S3_MOST_SLOTS; i++)
        http_link_close(&reader->slots[i].link);
    free(reader);
}

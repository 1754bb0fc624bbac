/* A stream fills one part in memory while the parts before it are on their way.
 *
 * The parts take turns in a ring of slots. A slot is filled again only when its last part has
 * arrived, so parts are noted in order, and the ring's size bounds the memory. */
#include "client-lib/store/s3/bucket.h"
#include "client-lib/store/s3/parts.h"
#include "proto/common/text.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct part_slot {
    struct s3_writer *writer;
    char *bytes;
    size_t count;
    unsigned number;             /* Of the part that is on its way, or 0. */
    struct worker_pool *sending; /* Likewise, or NULL. */
    struct http_link link;
    char etag[ETAG_BYTES];
};

struct s3_writer {
    struct store_writer base;
    struct s3_bucket *bucket;
    struct store_file *file;
    unsigned number;     /* Of the part that is being filled. */
    uint64_t part_bytes; /* The size of each slot. */
    unsigned slot_count;
    unsigned current; /* The slot that is being filled. */
    struct part_slot slots[S3_MOST_SLOTS];
    struct buffer parts; /* Those that have arrived. */
};

static enum status send_slot(struct part_slot *slot, const struct s3_channel *channel,
                             struct error *error)
{
    struct s3_body body = {slot->bytes ? slot->bytes : "", .size_bytes = slot->count,
                           .is_payload = true};
    enum status status = s3_hash_body(&body, NULL, channel->worker->deadline, error);
    return status ? status
                  : s3_send_part(channel, slot->writer->file, slot->number, &body, slot->etag,
                                 &(bool){false}, error);
}

static enum status send_in_background(void *context, size_t item, const struct store_worker *worker,
                                      struct error *error)
{
    (void)item;
    struct part_slot *slot = context;
    enum status status =
        send_slot(slot, &(struct s3_channel){slot->writer->bucket, worker, &slot->link}, error);
    http_link_idle(&slot->link);
    return status;
}

/* Waits for the part in the slot, if there is one, and makes the slot empty. */
static enum status collect(struct s3_writer *writer, struct part_slot *slot, struct error *error)
{
    enum status status = background_finish(&slot->sending, &writer->bucket->store.settings, error);
    if (!status && slot->number)
        s3_note_part(&writer->parts, slot->number, slot->count, slot->etag);
    slot->number = 0;
    slot->count = 0;
    return status;
}

/* From the oldest to the current one. */
static enum status collect_all(struct s3_writer *writer, struct error *error)
{
    enum status status = STATUS_OK;
    for (unsigned i = 1; i <= writer->slot_count && !status; i++)
        status = collect(writer, &writer->slots[(writer->current + i) % writer->slot_count], error);
    return status;
}

/* Makes the ring anew, for parts of the size that comes next. No part is on its way. */
static void make_ring(struct s3_writer *writer)
{
    for (unsigned i = 0; i < S3_MOST_SLOTS; i++) {
        assert(!writer->slots[i].sending);
        free(writer->slots[i].bytes);
        writer->slots[i].bytes = NULL;
        writer->slots[i].writer = writer;
    }
    writer->part_bytes = s3_stream_part_bytes(writer->number);
    writer->slot_count = s3_stream_slots(writer->part_bytes, bucket_workers(writer->bucket));
    writer->current = 0;
}

static enum status next_part(struct s3_writer *writer, struct error *error)
{
    if (writer->number == S3_MOST_PARTS)
        return error_set(
            error, STATUS_INVALID,
            "the stream to s3://%s%s is over the limit of 1,112 GiB; split it, or save "
            "it to a file and put that",
            writer->bucket->name, writer->file->path);
    struct part_slot *full = &writer->slots[writer->current];
    full->number = writer->number++;
    enum status status = background_start(&writer->bucket->store.settings, send_in_background, full,
                                          &full->sending, error);
    if (status)
        return status;
    if (s3_stream_part_bytes(writer->number) != writer->part_bytes) {
        status = collect_all(writer, error);
        if (!status)
            make_ring(writer);
        return status;
    }
    writer->current = (writer->current + 1) % writer->slot_count;
    return collect(writer, &writer->slots[writer->current], error);
}

enum status s3_writer_open(struct store *store, struct store_file *file, struct store_writer **made,
                           struct error *error)
{
    assert(file->upload.id);
    struct s3_writer *writer = calloc(1, sizeof *writer);
    if (!writer)
        return error_no_memory(error);
    writer->bucket = bucket_of(store);
    writer->file = file;
    writer->number = 1;
    make_ring(writer);
    *made = &writer->base;
    return STATUS_OK;
}

/* A full part is sent only when more bytes come, so the last one is never empty. */
enum status s3_write(struct store_writer *base, const void *bytes, size_t count,
                     struct error *error)
{
    struct s3_writer *writer = (struct s3_writer *)base;
    for (size_t done = 0, step; done < count; done += step) {
        if (writer->slots[writer->current].count == writer->part_bytes && next_part(writer, error))
            return status_of_failure(error->status);
        struct part_slot *slot = &writer->slots[writer->current];
        if (!slot->bytes && !(slot->bytes = malloc(writer->part_bytes)))
            return error_no_memory(error);
        step = (size_t)MIN(count - done, writer->part_bytes - slot->count);
        memcpy(slot->bytes + slot->count, (const char *)bytes + done, step);
        slot->count += step;
    }
    return STATUS_OK;
}

/* The last part goes over the bucket's own connection, so a short stream opens no other. */
enum status s3_writer_finish(struct store_writer *base, struct error *error)
{
    struct s3_writer *writer = (struct s3_writer *)base;
    struct store_worker caller = worker_inline(&writer->bucket->store.settings);
    caller = worker_quiet(&caller);
    struct s3_channel channel = channel_of(writer->bucket, &caller);
    struct part_slot *last = &writer->slots[writer->current];
    last->number = writer->number;
    enum status status = bucket_end(writer->bucket, send_slot(last, &channel, error));
    if (!status)
        status = collect_all(writer, error);
    if (status)
        return status;
    const char **kept = &writer->file->upload.parts;
    *kept =
        writer->parts.failed ? NULL : chunk_tables_keep_text(caller.tables, writer->parts.bytes);
    return *kept ? STATUS_OK : error_no_memory(error);
}

void s3_writer_close(struct store_writer *base)
{
    struct s3_writer *writer = (struct s3_writer *)base;
    for (unsigned i = 0; i < S3_MOST_SLOTS; i++) {
        background_cancel(&writer->slots[i].sending);
        http_link_close(&writer->slots[i].link);
        free(writer->slots[i].bytes);
    }
    buffer_free(&writer->parts);
    free(writer);
}

/* Reads ranges and whole objects, a large one over several connections. */
#include "client-lib/store/s3/bucket.h"
#include "client-lib/store/s3/parts.h"
#include "proto/common/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* ---- A range ---- */

static enum status write_range(void *context, const void *bytes, size_t count, struct error *error)
{
    struct s3_range *range = context;
    if (count > range->end - range->next)
        return error_set(error, STATUS_IO, "the store sent more than was asked for");
    range->next += count;
    return range->write(range->context, bytes, count, error);
}

static enum status fetch_once(const struct s3_channel *channel, struct s3_range *range,
                              struct error *error)
{
    char span[64], etag[ETAG_BYTES + 2], came[ETAG_BYTES];
    text_format(span, sizeof span,
                range->end == UNKNOWN_SIZE ? "bytes=%" PRIu64 "-" : "bytes=%" PRIu64 "-%" PRIu64,
                range->next, range->end - 1);
    text_format(etag, sizeof etag, "\"%s\"", range->etag);
    struct http_stream stream = {.write = write_range,
                                 .context = range,
                                 .is_range = range->next > 0 || range->end != UNKNOWN_SIZE};
    struct s3_request request = {"read", "GET", range->path,
                                 .headers = {{stream.is_range ? "range" : NULL, span},
                                             {*range->etag ? "if-match" : NULL, etag}},
                                 .download = &stream};
    struct http_reply reply;
    enum status status = s3_send(channel, &request, &reply, error);
    if (reply.streamed && s3_read_etag(http_header(&reply, "ETag:"), came)) {
        if (*range->etag && strcmp(came, range->etag) != 0)
            status = error_set(error, STATUS_CONFLICT, "%s has been replaced", range->path);
        memcpy(range->etag, came, sizeof came);
    }
    if (!status && !reply.streamed && reply.body.length > 0)
        status = error_set(error, STATUS_CONFIG,
                           "the store, or a proxy, does not serve a range of %s", range->path);
    /* SeaweedFS answers for a folder as it would for its marker. */
    if (!status && range->next == 0 &&
        !strcmp(http_header(&reply, "Content-Type:"), "httpd/unix-directory"))
        status = driver_not_a_file(range->path, error);
    else if (reply.status == 416)
        status = STATUS_OK;
    else if (reply.status == 403)
        status = s3_denied_or_absent(channel, range->path, status, error);
    http_reply_free(&reply);
    return status;
}

enum status s3_fetch_range(const struct s3_channel *channel, struct s3_range *range,
                           struct error *error)
{
    const struct deadline *deadline = channel->worker->deadline;
    struct backoff backoff = backoff_start(deadline, deadline->store_wait_ms);
    for (uint64_t before = range->next; range->next < range->end; before = range->next) {
        enum status status = fetch_once(channel, range, error);
        if (status != STATUS_UNREACHABLE)
            return status;
        if (range->next > before)
            backoff = backoff_start(deadline, deadline->store_wait_ms);
        else if (!backoff_pause(&backoff, error))
            return status_of_failure(error->status);
    }
    return STATUS_OK;
}

/* ---- A whole object ---- */

struct fetched_part {
    struct s3_range range;
    struct sink_part local;
};

static enum status fetch_part(const struct s3_channel *channel, void *parts, size_t index,
                              struct error *error)
{
    struct fetched_part *part = (struct fetched_part *)parts + index;
    enum status status = sink_part_start(&part->local, channel->worker, error);
    if (!status)
        status = s3_fetch_range(channel, &part->range, error);
    return status ? status : sink_part_finish(&part->local, error);
}

/* The last part asks for one byte more, so that an object which has grown shows. STATUS_CONFLICT if
 * the parts are not all of one object, or its size is not `size_bytes`. */
static enum status fetch_in_parts(struct store *store, const char *path, uint64_t size_bytes,
                                  struct sink *sink, struct error *error)
{
    uint64_t part_bytes = s3_part_bytes(size_bytes);
    size_t count = howmany(size_bytes, part_bytes);
    struct fetched_part *parts = calloc(count, sizeof *parts);
    if (!parts)
        return error_no_memory(error);
    for (size_t i = 0; i < count; i++) {
        uint64_t offset = i * part_bytes,
                 end = i + 1 < count ? offset + part_bytes : size_bytes + 1;
        parts[i] = (struct fetched_part){{path, offset, end, sink_part_write, &parts[i].local},
                                         {sink, offset}};
    }
    enum status status = bucket_run(store, fetch_part, parts, count, error);
    for (size_t i = 0; i < count && !status; i++)
        if (parts[i].range.next != MIN(parts[i].range.end, size_bytes) ||
            strcmp(parts[i].range.etag, parts[0].range.etag) != 0)
            status = STATUS_CONFLICT;
    for (size_t i = 0; i < count; i++)
        sink_part_end(&parts[i].local, !status);
    free(parts);
    return status;
}

/* `size_bytes` is 0 unless it is to come in parts. STATUS_CONFLICT if it changed meanwhile. */
static enum status fetch_object(const struct s3_channel *channel, const struct store_file *wanted,
                                uint64_t size_bytes, struct seal *seal, struct error *error)
{
    struct sink sink;
    struct s3_range whole = {wanted->path, 0, UNKNOWN_SIZE, sink_consume, &sink};
    enum status status = sink_open(&sink, wanted, false, channel->worker, error);
    if (!status && size_bytes > 0 && sink_takes_parts(&sink, size_bytes + 1))
        status = fetch_in_parts(&channel->bucket->store, wanted->path, size_bytes, &sink, error);
    else if (!status)
        status = s3_fetch_range(channel, &whole, error);
    return sink_end(&sink, status, true, seal, error);
}

struct fetch_batch {
    struct s3_bucket *bucket;
    struct store_file *files;
    uint64_t *sizes; /* As they are expected to be. */
    bool proves;
};

static enum status fetch_file(void *context, const struct store_worker *worker, size_t item,
                              bool in_parts, struct error *error)
{
    const struct fetch_batch *batch = context;
    struct store_file *file = &batch->files[item];
    struct store_worker quiet = worker_quiet(worker);
    struct s3_channel channel = channel_of(batch->bucket, batch->proves ? &quiet : worker);
    if (batch->proves && file->upload.id)
        return s3_prove_upload(&channel, file, error);

    struct store_file nowhere = {file->path, .seal.has_sha256 = file->seal.has_sha256};
    const struct store_file *wanted = batch->proves ? &nowhere : file;
    struct seal found;
    enum status status =
        fetch_object(&channel, wanted, in_parts ? batch->sizes[item] : 0, &found, error);
    /* If it has another size than was expected, the caller is to hear which. */
    if (status == STATUS_CONFLICT)
        status = fetch_object(&channel, wanted, 0, &found, error);
    if (status == STATUS_CONFLICT)
        return verdict_set(file, STORE_PENDING, "it was replaced while it was read");
    if (status)
        return status == STATUS_ABSENT ? verdict_set(file, STORE_NO_FILE, "no such file") : status;
    if (batch->proves)
        return verdict_of_seal(file, &found);
    file->seal = found;
    return verdict_whole(file);
}

static enum status find_sizes(const struct fetch_batch *batch, size_t count, struct error *error)
{
    struct store_entry *entries = calloc(count, sizeof *entries);
    if (!entries)
        return error_no_memory(error);
    size_t asked = 0;
    for (size_t i = 0; i < count; i++)
        if (!batch->files[i].is_sealed && !batch->files[i].most_bytes)
            entries[asked++].path = batch->files[i].path;
    enum status status = store_stat(&batch->bucket->store, entries, asked, error);
    for (size_t i = 0, next = 0; i < count; i++) {
        const struct store_file *file = &batch->files[i];
        batch->sizes[i] = next < asked && entries[next].path == file->path
                              ? entries[next++].size_bytes
                              : file->seal.size_bytes;
    }
    free(entries);
    return status;
}

static enum status fetch_files(struct store *store, struct store_file *files, size_t count,
                               bool proves, struct error *error)
{
    struct fetch_batch batch = {bucket_of(store), files, calloc(count, sizeof *batch.sizes),
                                proves};
    enum status status = batch.sizes ? STATUS_OK : error_no_memory(error);
    if (!status && !proves)
        status = find_sizes(&batch, count, error);
    if (!status)
        status = parallel_move_files(&store->settings, bucket_workers(batch.bucket), batch.sizes,
                                     count, fetch_file, &batch, error);
    free(batch.sizes);
    return bucket_end(batch.bucket, status);
}

enum status s3_download(struct store *store, struct store_file *files, size_t count,
                        struct error *error)
{
    return fetch_files(store, files, count, false, error);
}

enum status s3_prove(struct store *store, struct store_file *files, size_t count,
                     struct error *error)
{
    return fetch_files(store, files, count, true, error);
}

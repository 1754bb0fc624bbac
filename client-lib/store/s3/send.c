/* Sends files as the parts of their uploads.
 *
 * A part's MD5 goes before its bytes, and the server refuses a part that does not match. So each
 * part is read twice: for its MD5 and its seal, and then to send it. The second reading comes from
 * the page cache, and no part is ever held in memory. If the source changes in between, the server
 * notices. */
#include "client-lib/store/s3/bucket.h"
#include "client-lib/store/s3/parts.h"
#include "proto/common/text.h"

#include <openssl/provider.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* OpenSSL also calls an algorithm unsupported if it lacked the memory to load it. */
static enum status md5_failed(struct error *error)
{
    if (!EVP_default_properties_is_fips_enabled(NULL) && !OSSL_PROVIDER_available(NULL, "fips"))
        return error_no_memory(error);
    return error_set(error, STATUS_CONFIG,
                     "in FIPS mode OpenSSL will not compute the MD5 by which S3 checks a part; set "
                     "OPENSSL_CONF to a configuration that allows it");
}

enum status s3_hash_body(struct s3_body *body, struct digest *digest,
                         const struct deadline *deadline, struct error *error)
{
    EVP_MD_CTX *md5 = EVP_MD_CTX_new();
    char *chunk = malloc((size_t)MIN(body->size_bytes + 1, CHUNK_BYTES));
    enum status status = md5 && chunk ? STATUS_OK : error_no_memory(error);
    bool is_hashed = !status && EVP_DigestInit_ex(md5, EVP_md5(), NULL);
    for (uint64_t done = 0; done < body->size_bytes && is_hashed && !status; done += CHUNK_BYTES) {
        size_t count = (size_t)MIN(body->size_bytes - done, CHUNK_BYTES);
        status = deadline_check(deadline, error);
        if (!status)
            status = s3_body_read(body, done, chunk, count, error);
        if (!status && digest)
            digest_add(digest, chunk, count);
        is_hashed = !status && EVP_DigestUpdate(md5, chunk, count);
    }
    if (!status && !(is_hashed && EVP_DigestFinal_ex(md5, body->md5, NULL)))
        status = md5_failed(error);
    EVP_MD_CTX_free(md5);
    free(chunk);
    return status;
}

/* Unless the object is encrypted, an ETag that looks like an MD5 is one. That shows damage even on
 * a server that does not check. */
static bool shows_damage(const struct http_reply *reply, const struct s3_body *body,
                         const char *etag)
{
    char md5[2 * sizeof body->md5 + 1];
    text_of_bytes(md5, body->md5, sizeof body->md5);
    return !*http_header(reply, "x-amz-server-side-encryption:") && strlen(etag) == strlen(md5) &&
           strspn(etag, "0123456789abcdef") == strlen(md5) && strcmp(etag, md5) != 0;
}

enum status s3_send_part(const struct s3_channel *channel, const struct store_file *file,
                         unsigned number, const struct s3_body *body, char etag[ETAG_BYTES],
                         bool *is_aborted, struct error *error)
{
    struct buffer query = {0};
    if (file->upload.id) {
        s3_upload_query(file, &query);
        buffer_printf(&query, "&partNumber=%u", number);
    }
    struct s3_request request = {"write", "PUT", file->path, query.bytes, .body = body};
    struct http_reply reply = {0};
    enum status status =
        query.failed ? error_no_memory(error) : s3_send(channel, &request, &reply, error);
    if (!status &&
        (!s3_read_etag(http_header(&reply, "ETag:"), etag) || shows_damage(&reply, body, etag)))
        status = error_set(error, STATUS_INCOMPLETE, "part %u of s3://%s%s arrived damaged", number,
                           channel->bucket->name, file->path);
    *is_aborted = status == STATUS_ABSENT;
    if (*is_aborted)
        status = error_set(error, STATUS_INCOMPLETE, "someone has aborted the upload of s3://%s%s",
                           channel->bucket->name, file->path);
    http_reply_free(&reply);
    buffer_free(&query);
    return status;
}

struct sent_part {
    struct seal seal;
    char etag[ETAG_BYTES]; /* "" until it has arrived. */
    bool is_aborted;
};

struct file_sending {
    struct store_file *file;
    struct source source;
    uint64_t part_bytes;
    size_t count;
    struct sent_part *parts;
};

static enum status send_part(const struct s3_channel *channel, void *context, size_t index,
                             struct error *error)
{
    struct file_sending *sending = context;
    const struct source *source = &sending->source;
    struct sent_part *part = &sending->parts[index];
    uint64_t offset = index * sending->part_bytes;
    struct s3_body body = {source->path ? NULL : source->memory, source, offset,
                           MIN(sending->part_bytes, (uint64_t)source->opened.st_size - offset),
                           .is_payload = true};
    struct digest digest;
    enum status status = digest_start(&digest, false, channel->worker->tables, error);
    if (!status)
        status = s3_hash_body(&body, &digest, channel->worker->deadline, error);
    if (!status)
        status = digest_finish(&digest, &part->seal, error);
    digest_free(&digest);
    return status ? status
                  : s3_send_part(channel, sending->file, (unsigned)index + 1, &body, part->etag,
                                 &part->is_aborted, error);
}

static enum status send_parts(const struct s3_channel *channel, struct file_sending *sending,
                              bool in_parts, struct error *error)
{
    uint64_t size_bytes = (uint64_t)sending->source.opened.st_size;
    if (size_bytes > S3_MOST_FILE_BYTES)
        return error_set(error, STATUS_INVALID,
                         "%s has %s, over the limit of 5 TiB on S3; split it", sending->source.path,
                         text_of_size(size_bytes).text);
    sending->part_bytes = sending->file->upload.id ? s3_part_bytes(size_bytes) : S3_MOST_FILE_BYTES;
    sending->count = MAX(howmany(size_bytes, sending->part_bytes), 1);
    sending->parts = calloc(sending->count, sizeof *sending->parts);
    if (!sending->parts)
        return error_no_memory(error);
    if (in_parts)
        return bucket_run(&channel->bucket->store, send_part, sending, sending->count, error);
    enum status status = STATUS_OK;
    for (size_t i = 0; i < sending->count && !status; i++)
        status = send_part(channel, sending, i, error);
    return status;
}

/* The parts were read by their offsets, and source_finish() reads on from where the file ended. */
static enum status finish_source(struct file_sending *sending, struct seal *seal,
                                 struct error *error)
{
    if (sending->source.path)
        lseek(sending->source.fd, sending->source.opened.st_size, SEEK_SET);
    return source_finish(&sending->source, seal, error);
}

static enum status seal_parts(const struct s3_channel *channel, struct file_sending *sending,
                              struct seal *seal, struct error *error)
{
    struct buffer list = {0};
    for (size_t i = 0; i < sending->count; i++) {
        const struct sent_part *part = &sending->parts[i];
        digest_add_part(&sending->source.digest, &part->seal);
        s3_note_part(&list, (unsigned)i + 1, part->seal.size_bytes, part->etag);
    }
    const char **kept = &sending->file->upload.parts;
    *kept = list.failed ? NULL : chunk_tables_keep_text(channel->worker->tables, list.bytes);
    buffer_free(&list);
    return *kept ? finish_source(sending, seal, error) : error_no_memory(error);
}

/* A part went wrong. Unless the source is to blame, the file is worth another upload. */
static enum status give_up(const struct s3_channel *channel, struct file_sending *sending,
                           struct error *error)
{
    bool is_aborted = false;
    for (size_t i = 0; i < sending->count; i++) {
        const struct sent_part *part = &sending->parts[i];
        is_aborted |= part->is_aborted;
        if (*part->etag)
            worker_moved(channel->worker, -(int64_t)part->seal.size_bytes);
    }
    enum status status = finish_source(sending, &(struct seal){0}, error);
    return status
               ? status
               : verdict_set(sending->file, STORE_PENDING, "%s",
                             is_aborted ? "someone aborted its upload" : "a part arrived damaged");
}

struct upload_batch {
    struct s3_bucket *bucket;
    struct store_file *files;
};

/* A SHA-256 takes its bytes in order, so it costs one more reading. */
static enum status upload_one(void *context, const struct store_worker *worker, size_t item,
                              bool in_parts, struct error *error)
{
    const struct upload_batch *batch = context;
    struct s3_channel channel = channel_of(batch->bucket, worker);
    struct store_file *file = &batch->files[item], plain = *file;
    plain.seal.has_sha256 = false;
    struct file_sending sending = {file};
    enum status status = source_open(&sending.source, &plain, worker, error);
    if (!status && file->seal.has_sha256)
        status = source_scan(file, worker, NULL, NULL, error);
    if (!status)
        status = send_parts(&channel, &sending, in_parts, error);

    if (status == STATUS_INCOMPLETE && sending.parts) {
        status = give_up(&channel, &sending, error);
    } else if (!status && !(status = seal_parts(&channel, &sending, &plain.seal, error))) {
        if (!file->seal.has_sha256)
            file->seal = plain.seal;
        status = seal_matches(&file->seal, &plain.seal) ? verdict_whole(file)
                                                        : source_changed(file->local, error);
    }
    source_close(&sending.source);
    free(sending.parts);
    return status;
}

enum status s3_upload(struct store *store, struct store_file *files, size_t count,
                      struct error *error)
{
    struct upload_batch batch = {bucket_of(store), files};
    uint64_t *sizes = calloc(count, sizeof *sizes);
    if (!sizes)
        return error_no_memory(error);
    for (size_t i = 0; i < count; i++) {
        struct stat found;
        sizes[i] = files[i].local && stat(files[i].local, &found) == 0 ? (uint64_t)found.st_size
                                                                       : files[i].memory_bytes;
    }
    enum status status = parallel_move_files(&store->settings, bucket_workers(batch.bucket), sizes,
                                             count, upload_one, &batch, error);
    free(sizes);
    return bucket_end(batch.bucket, status);
}

/* The calls of multipart.h. The guard decides when each is safe: see guard/by_multipart.c. */
#include "client-lib/store/http/url.h"
#include "client-lib/store/s3/bucket.h"
#include "client-lib/store/s3/parts.h"
#include "client-lib/store/s3/xml.h"
#include "proto/common/text.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MARK_HEADER "x-amz-meta-copyhold"

enum {
    MOST_ID_BYTES = 1024,
    /* A server that numbers its uploads uses an id again after a restart. */
    LEAST_ID_BYTES = 16,
    /* The margin is for the clocks of a server's gateways, and for a request that one has accepted
     * and not yet carried out. */
    REMOVAL_EXPIRY_MS = 10 * 1000,
    REMOVAL_MARGIN_MS = 5 * 1000,
};

static struct store_file *file_at(void *files, size_t index)
{
    return (struct store_file *)files + index;
}

static enum status keep(const struct s3_channel *channel, struct buffer *text, const char **kept,
                        struct error *error)
{
    *kept =
        text->failed ? NULL : chunk_tables_keep_text(channel->worker->tables, buffer_text(text));
    buffer_free(text);
    return *kept ? STATUS_OK : error_no_memory(error);
}

/* An id is percent-encoded already, but one from the server's record may be anything. */
void s3_upload_query(const struct store_file *file, struct buffer *query)
{
    buffer_printf(query, "uploadId=");
    url_append_keeping(query, file->upload.id, URL_UNRESERVED "%");
}

bool s3_read_etag(const char *text, char etag[ETAG_BYTES])
{
    text += *text == '"';
    size_t length = strspn(text, URL_UNRESERVED "+/=:");
    text_format(etag, ETAG_BYTES, "%.*s", (int)length, text);
    return length > 0 && length < ETAG_BYTES && (!text[length] || !strcmp(text + length, "\""));
}

void s3_note_part(struct buffer *parts, unsigned number, uint64_t size_bytes, const char *etag)
{
    buffer_printf(parts, "%u %" PRIu64 " %s\n", number, size_bytes, etag);
}

/* ---- Beginning ---- */

static enum status begin_one(const struct s3_channel *channel, void *files, size_t index,
                             struct error *error)
{
    struct store_file *file = file_at(files, index);
    struct s3_request request = {"write", "POST", file->path, "uploads=",
                                 .headers = {{MARK_HEADER, file->upload.mark},
                                             {"content-type", "application/octet-stream"}}};
    char id[MOST_ID_BYTES] = "";
    const struct xml_field fields[] = {XML_FIELD("InitiateMultipartUploadResult", "UploadId", id),
                                       {0}};
    struct http_reply reply;
    enum status status = s3_send(channel, &request, &reply, error);
    if (!status)
        status = xml_read(&reply.body, fields, error);
    http_reply_free(&reply);
    if (status)
        return status;
    if (strlen(id) < LEAST_ID_BYTES)
        return error_set(
            error, STATUS_CONFIG,
            "this S3 server is unfit: it calls an upload \"%s\", so it may give that "
            "id to another, which a late request could then complete; use another server",
            id);
    struct buffer encoded = {0};
    url_append_component(&encoded, id);
    return keep(channel, &encoded, &file->upload.id, error);
}

/* SeaweedFS keeps these names for itself. It stores what is beneath them, and never lists it. */
static bool is_in_hidden_folder(const char *path)
{
    return strstr(path, "/.uploads/") || strstr(path, ".versions/");
}

static enum status begin(struct store *store, struct store_file *files, size_t count,
                         struct error *error)
{
    const struct s3_bucket *bucket = bucket_of(store);
    for (size_t i = 0; i < count && !bucket->has_only_keys; i++)
        if (is_in_hidden_folder(files[i].path))
            return error_set(error, STATUS_INVALID,
                             "cannot write s3://%s%s: some S3 servers hide a folder named .uploads "
                             "or *.versions from their listings; use another name",
                             bucket->name, files[i].path);
    return bucket_run(store, begin_one, files, count, error);
}

/* ---- The store's list of parts ---- */

struct part_listing {
    struct buffer parts;
    uint64_t count;       /* Of those in `parts`, which are numbered from 1 with no gap. */
    uint64_t total_bytes; /* Likewise. */
    bool has_gap;
    bool is_list;
    bool is_truncated;
    uint64_t number, size_bytes; /* These three are of the part that is being read. */
    char etag[ETAG_BYTES];
};

static enum status read_part(void *context, const char *parent, const char *name, const char *text,
                             struct error *error)
{
    (void)error;
    struct part_listing *listing = context;
    bool is_in_part = strcmp(parent, "Part") == 0;
    listing->is_list |= strcmp(name, "ListPartsResult") == 0;
    if (strcmp(name, "IsTruncated") == 0)
        listing->is_truncated = strcmp(text, "true") == 0;
    else if (is_in_part && strcmp(name, "PartNumber") == 0)
        text_to_number(text, &listing->number);
    else if (is_in_part && strcmp(name, "Size") == 0)
        text_to_number(text, &listing->size_bytes);
    else if (is_in_part && strcmp(name, "ETag") == 0)
        listing->has_gap |= !s3_read_etag(text, listing->etag);
    /* SeaweedFS lists a part twice if it was sent twice. */
    if (strcmp(name, "Part") != 0 || (listing->count > 0 && listing->number == listing->count))
        return STATUS_OK;
    listing->has_gap |= listing->number != ++listing->count || listing->count > S3_MOST_PARTS;
    listing->total_bytes += listing->size_bytes;
    s3_note_part(&listing->parts, (unsigned)listing->count, listing->size_bytes, listing->etag);
    return STATUS_OK;
}

static enum status list_page(const struct s3_channel *channel, const struct store_file *file,
                             struct part_listing *listing, struct error *error)
{
    struct buffer query = {0};
    s3_upload_query(file, &query);
    if (listing->count > 0)
        buffer_printf(&query, "&part-number-marker=%" PRIu64, listing->count);
    struct s3_request request = {"list the parts of", "GET", file->path, query.bytes};
    struct http_reply reply = {0};
    uint64_t before = listing->count;
    listing->is_list = listing->is_truncated = false;
    enum status status =
        query.failed ? error_no_memory(error) : s3_send(channel, &request, &reply, error);
    if (!status)
        status = xml_visit(&reply.body, read_part, listing, error);
    if (!status && (!listing->is_list || (listing->is_truncated && listing->count == before)))
        status = error_set(error, STATUS_IO, "the store does not list the parts of %s", file->path);
    http_reply_free(&reply);
    buffer_free(&query);
    return !status && listing->parts.failed ? error_no_memory(error) : status;
}

/* Gives the file a verdict by the number and the sizes of the parts. */
static enum status list_parts(const struct s3_channel *channel, struct store_file *file,
                              struct part_listing *listing, struct error *error)
{
    enum status status;
    do
        status = list_page(channel, file, listing, error);
    while (!status && listing->is_truncated && !listing->has_gap);
    /* SeaweedFS lists an upload that has gone as one with no parts. */
    if (status == STATUS_ABSENT || (!status && listing->count == 0))
        return verdict_set(file, STORE_NO_FILE, "its upload has gone");
    if (status)
        return status;
    if (listing->has_gap)
        return verdict_set(file, STORE_MISMATCH, "its upload lacks a part");
    return listing->total_bytes == file->seal.size_bytes
               ? verdict_whole(file)
               : verdict_of_size(file, STORE_MISMATCH, listing->total_bytes);
}

enum status s3_prove_upload(const struct s3_channel *channel, struct store_file *file,
                            struct error *error)
{
    assert(file->upload.parts);
    struct part_listing listing = {0};
    enum status status = list_parts(channel, file, &listing, error);
    if (!status && file->verdict == STORE_NO_FILE)
        file->verdict = STORE_MISMATCH;
    else if (!status && file->verdict == STORE_WHOLE &&
             strcmp(buffer_text(&listing.parts), file->upload.parts) != 0)
        verdict_set(file, STORE_MISMATCH, "the store lists other parts than were sent");
    buffer_free(&listing.parts);
    return status;
}

static enum status find_one(const struct s3_channel *channel, void *files, size_t index,
                            struct error *error)
{
    struct store_file *file = file_at(files, index);
    struct part_listing listing = {0};
    enum status status = list_parts(channel, file, &listing, error);
    if (!status && file->verdict == STORE_WHOLE)
        return keep(channel, &listing.parts, &file->upload.parts, error);
    buffer_free(&listing.parts);
    return status;
}

static enum status find(struct store *store, struct store_file *files, size_t count,
                        struct error *error)
{
    return bucket_run(store, find_one, files, count, error);
}

/* ---- Completing and aborting ---- */

static void write_completion(const char *parts, struct buffer *xml)
{
    buffer_printf(xml,
                  "<CompleteMultipartUpload xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">");
    for (const char *line = parts; *line; line += strcspn(line, "\n") + 1) {
        const char *etag = strchr(strchr(line, ' ') + 1, ' ') + 1;
        buffer_printf(xml, "<Part><PartNumber>%.*s</PartNumber><ETag>\"%.*s\"</ETag></Part>",
                      (int)strcspn(line, " "), line, (int)strcspn(etag, "\n"), etag);
    }
    buffer_printf(xml, "</CompleteMultipartUpload>");
}

/* It is not sent again here. Ceph answers an id that is spent, or being completed, with a 500, so
 * only a look can tell whether a failure was one. */
static enum status complete_one(const struct s3_channel *channel, void *files, size_t index,
                                struct error *error)
{
    struct store_file *file = file_at(files, index);
    struct buffer query = {0}, xml = {0};
    s3_upload_query(file, &query);
    write_completion(file->upload.parts, &xml);
    struct s3_body body = {xml.bytes, .size_bytes = xml.length};
    struct s3_answer answer = {0};
    struct s3_request request = {"complete",
                                 "POST",
                                 file->path,
                                 query.bytes,
                                 .headers = {{"content-type", "application/xml"}},
                                 .body = &body,
                                 .tries_once = true,
                                 .answer = &answer};
    enum status status = query.failed || xml.failed
                             ? error_no_memory(error)
                             : s3_hash_body(&body, NULL, channel->worker->deadline, error);
    if (!status)
        status = s3_do(channel, &request, error);
    buffer_free(&query);
    buffer_free(&xml);
    if (status != STATUS_UNREACHABLE && status != STATUS_ABSENT && status != STATUS_IO &&
        status != STATUS_INCOMPLETE)
        return status ? status : verdict_whole(file);
    return verdict_set(file, STORE_PENDING, "the request to complete it was %s%s",
                       *answer.text ? "answered " : "not answered", answer.text);
}

static enum status complete(struct store *store, struct store_file *files, size_t count,
                            struct error *error)
{
    return bucket_run(store, complete_one, files, count, error);
}

static enum status abort_one(const struct s3_channel *channel, void *files, size_t index,
                             struct error *error)
{
    const struct store_file *file = file_at(files, index);
    /* With no id this would be the request to delete the object. */
    if (!*file->upload.id)
        return STATUS_OK;
    struct buffer query = {0};
    s3_upload_query(file, &query);
    struct s3_request request = {"abort the upload of", "DELETE", file->path, query.bytes};
    enum status status = query.failed ? error_no_memory(error) : s3_do(channel, &request, error);
    buffer_free(&query);
    return status == STATUS_ABSENT ? STATUS_OK : status;
}

static enum status abort_all(struct store *store, struct store_file *files, size_t count,
                             struct error *error)
{
    return bucket_run(store, abort_one, files, count, error);
}

/* ---- Objects ---- */

/* An identity is the ETag in hex, a dash, and the mark's CRC. */
static enum status read_object(const struct http_reply *reply, struct store_object *object,
                               struct error *error)
{
    _Static_assert(IDENTITY_BYTES >= 2 * ETAG_BYTES + sizeof "-01234567", "room for an identity");
    char etag[ETAG_BYTES], hex[2 * ETAG_BYTES];
    if (!s3_read_etag(http_header(reply, "ETag:"), etag) ||
        !text_to_number(http_header(reply, "Content-Length:"), &object->size_bytes))
        return error_set(error, STATUS_IO, "the store tells no ETag or no length of %s",
                         object->path);
    text_format(object->mark, sizeof object->mark, "%s", http_header(reply, MARK_HEADER ":"));
    text_of_bytes(hex, etag, strlen(etag));
    text_format(object->identity, sizeof object->identity, "%s-%08" PRIx32, hex,
                digest_crc32c(object->mark, strlen(object->mark)));
    return STATUS_OK;
}

static void quote_etag(const char *identity, char quoted[ETAG_BYTES + 2])
{
    size_t count = 0;
    quoted[count++] = '"';
    for (const char *at = identity; count < ETAG_BYTES && strspn(at, "0123456789abcdef") >= 2;
         at += 2)
        quoted[count++] = (char)strtol((char[]){at[0], at[1], '\0'}, NULL, 16);
    quoted[count++] = '"';
    quoted[count] = '\0';
}

static enum status inspect_one(const struct s3_channel *channel, void *objects, size_t index,
                               struct error *error)
{
    struct store_object *object = (struct store_object *)objects + index;
    *object = (struct store_object){object->path};
    struct http_reply reply;
    enum status status =
        s3_send(channel, &(struct s3_request){"look at", "HEAD", object->path}, &reply, error);
    status = status ? s3_denied_or_absent(channel, object->path, status, error)
                    : read_object(&reply, object, error);
    http_reply_free(&reply);
    return status == STATUS_ABSENT ? STATUS_OK : status;
}

static enum status inspect(struct store *store, struct store_object *objects, size_t count,
                           struct error *error)
{
    return bucket_run(store, inspect_one, objects, count, error);
}

enum status s3_remove_key(const struct s3_channel *channel, const char *path, const char *etag,
                          int64_t expires_ms, struct error *error)
{
    struct s3_answer answer = {0};
    struct s3_request request = {"remove",
                                 "DELETE",
                                 path,
                                 .headers = {{etag ? "if-match" : NULL, etag}},
                                 .expires_ms = expires_ms == NEVER_EXPIRES ? 0 : expires_ms,
                                 .answer = &answer};
    enum status status = s3_do(channel, &request, error);
    if (status == STATUS_CONFIG && strcmp(answer.code, "NotImplemented") == 0) {
        request.headers[0][0] = NULL;
        status = s3_do(channel, &request, error);
    }
    bool is_answer =
        status == STATUS_ABSENT || status == STATUS_CONFLICT || status == STATUS_TIMEOUT;
    return is_answer ? STATUS_OK : status;
}

struct removal_batch {
    const struct store_object *objects;
    int64_t expires_ms;
};

static enum status remove_one(const struct s3_channel *channel, void *context, size_t index,
                              struct error *error)
{
    const struct removal_batch *batch = context;
    const struct store_object *object = &batch->objects[index];
    char etag[ETAG_BYTES + 2];
    quote_etag(object->identity, etag);
    return s3_remove_key(channel, object->path, *object->identity ? etag : NULL, batch->expires_ms,
                         error);
}

/* One request for each object: the expiry of a batch is checked before its body has come. */
static enum status remove_all(struct store *store, const struct store_object *objects, size_t count,
                              int64_t expires_ms, struct error *error)
{
    bool needs_clock = expires_ms != NEVER_EXPIRES && !bucket_of(store)->knows_clock;
    enum status status =
        needs_clock ? inspect(store, &(struct store_object){objects->path}, 1, error) : STATUS_OK;
    if (!status && needs_clock && !bucket_of(store)->knows_clock)
        return error_set(error, STATUS_CONFIG,
                         "this S3 server is unfit: its replies have no date, so a request to "
                         "remove %s cannot be made to expire",
                         objects->path);
    return status ? status
                  : bucket_run(store, remove_one, &(struct removal_batch){objects, expires_ms},
                               count, error);
}

const struct multipart_driver s3_multipart = {
    begin, find, complete, abort_all, inspect, remove_all, {REMOVAL_EXPIRY_MS, REMOVAL_MARGIN_MS},
};

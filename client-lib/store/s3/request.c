/* Signs a request, sends it, and decides from the reply whether to send it again.
 *
 * Some refusals are mended at once, by signing afresh: for the bucket's own region, by the store's
 * own clock, or with new keys. Throttling, the server's errors and lost answers are retried after a
 * growing pause. An error may also come inside a 200, since a server answers early when it has long
 * work to do. */
#include "client-lib/store/http/url.h"
#include "client-lib/store/s3/bucket.h"
#include "client-lib/store/s3/xml.h"
#include "proto/common/clock.h"
#include "proto/common/text.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#define CEPH_ID_START "tx000"

enum {
    RENEW_EARLY_MS = 5 * 60 * 1000,
    RENEW_AGAIN_MS = 1000,
    FRESH_KEYS_MS = 10 * 1000,
    TOLERATED_SKEW_S = 60,
    LEAST_SILENCE_MS = 5 * 1000,
    MOST_SILENCE_MS = 60 * 1000,
    MOST_PROMPT_TRIES = 4,
};

/* One sending of a request. */
struct s3_attempt {
    const struct s3_channel *channel;
    const struct s3_request *request;
    struct aws_keys keys; /* These three are the bucket's, as they were when it was signed. */
    char region[AWS_REGION_BYTES];
    struct aws_endpoint endpoint;
    int64_t keys_found_ms;
    int64_t signed_s;
    uint64_t sent_bytes; /* Of the body. */
    char code[64];       /* Of the error in the reply, or "". */
    char message[256];
    char named_region[AWS_REGION_BYTES];
};

static int64_t store_time_ms(const struct s3_bucket *bucket, int64_t time_ms)
{
    return time_ms + bucket->clock_offset_ms;
}

/* ---- Keys ---- */

/* Another thread may hold the mutex for as long as it takes to get new keys. */
static enum status lock(struct s3_bucket *bucket, const struct deadline *deadline,
                        struct error *error)
{
    for (;;) {
        int64_t until_ms = clock_wall_ms() + INTERRUPT_POLL_MS;
        struct timespec until = {until_ms / 1000, until_ms % 1000 * 1000000};
        if (pthread_mutex_timedlock(&bucket->mutex, &until) == 0)
            return STATUS_OK;
        if (deadline_check(deadline, error))
            return STATUS_INTERRUPTED;
    }
}

/* The files are read again, since a tool may have put new keys there. If that fails while the old
 * keys still work, they go on being used. */
static enum status renew_keys(const struct s3_channel *channel, struct aws_keys *found,
                              struct error *error)
{
    struct s3_bucket *bucket = channel->bucket;
    struct aws_config config;
    struct key_search search = {&config, channel->link, channel->worker->deadline,
                                store_time_ms(bucket, clock_now_ms()) / 1000, error};
    enum status status = aws_config_load(&config, error);
    if (!status)
        status = aws_find_keys(&search, found);
    aws_config_free(&config);
    if (!status)
        bucket->keys = *found;

    int64_t now_ms = clock_now_ms();
    bucket->found_ms = now_ms;
    int64_t left_ms = bucket->keys.expires_s * 1000 - store_time_ms(bucket, now_ms);
    if (status && (status == STATUS_INTERRUPTED || left_ms <= 0))
        return status;
    int64_t lasts_ms = MAX(left_ms - RENEW_EARLY_MS, MAX(left_ms / 2, RENEW_AGAIN_MS));
    bucket->renewal_ms = bucket->keys.expires_s ? now_ms + lasts_ms : INT64_MAX;
    return STATUS_OK;
}

static enum status copy_settings(struct s3_attempt *attempt, struct error *error)
{
    struct s3_bucket *bucket = attempt->channel->bucket;
    enum status status = lock(bucket, attempt->channel->worker->deadline, error);
    if (status)
        return status;
    if (clock_now_ms() >= bucket->renewal_ms)
        status = renew_keys(attempt->channel, &attempt->keys, error);
    attempt->keys = bucket->keys;
    attempt->keys_found_ms = bucket->found_ms;
    attempt->endpoint = bucket->endpoint;
    memcpy(attempt->region, bucket->region, sizeof attempt->region);
    pthread_mutex_unlock(&bucket->mutex);
    return status;
}

/* ---- Sending ---- */

enum status s3_body_read(const struct s3_body *body, uint64_t offset, void *bytes, size_t count,
                         struct error *error)
{
    assert(offset + count <= body->size_bytes);
    offset += body->offset;
    if (body->memory) {
        memcpy(bytes, body->memory + offset, count);
        return STATUS_OK;
    }
    for (size_t done = 0; done < count;) {
        ssize_t got = TEMP_FAILURE_RETRY(
            pread(body->source->fd, (char *)bytes + done, count - done, (off_t)(offset + done)));
        if (got < 0)
            return error_from_errno(error, errno, "cannot read %s", body->source->path);
        if (got == 0)
            return source_changed(body->source->path, error);
        done += (size_t)got;
    }
    return STATUS_OK;
}

static enum status read_body(void *context, void *bytes, size_t capacity, size_t *count,
                             struct error *error)
{
    struct s3_attempt *attempt = context;
    const struct s3_body *body = attempt->request->body;
    *count = (size_t)MIN(capacity, body->size_bytes - attempt->sent_bytes);
    enum status status = s3_body_read(body, attempt->sent_bytes, bytes, *count, error);
    attempt->sent_bytes += *count;
    if (body->is_payload)
        worker_moved(attempt->channel->worker, (int64_t)*count);
    return status;
}

/* A certificate for "*.s3.amazonaws.com" does not cover a bucket that has a dot in its name. */
static bool is_in_host(const struct s3_bucket *bucket, const struct aws_endpoint *endpoint)
{
    const char *name = bucket->name;
    if (bucket->style != STYLE_AUTO)
        return bucket->style == STYLE_VIRTUAL;
    return !endpoint->is_custom && !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-")];
}

static enum status add_headers(const struct s3_request *request, struct aws_message *message,
                               struct error *error)
{
    enum status status = STATUS_OK;
    for (size_t i = 0; i < sizeof request->headers / sizeof *request->headers && !status; i++)
        if (request->headers[i][0])
            status = aws_add_header(message, request->headers[i][0], request->headers[i][1], error);
    if (status || !request->body)
        return status;
    uint8_t md5[sizeof request->body->md5 * 2];
    EVP_EncodeBlock(md5, request->body->md5, sizeof request->body->md5);
    return aws_add_header(message, "content-md5", (char *)md5, error);
}

/* The store's clock is never behind what we take it for, and both times are rounded down. So a
 * request expires there no later than it does here. */
static enum status sign(struct s3_attempt *attempt, struct aws_message *message, struct buffer *url,
                        struct error *error)
{
    const struct s3_bucket *bucket = attempt->channel->bucket;
    int64_t expires_ms = attempt->request->expires_ms;
    attempt->signed_s = store_time_ms(bucket, clock_now_ms()) / 1000;
    struct aws_signer signer = {&attempt->keys, attempt->region, "s3", attempt->signed_s};
    if (expires_ms) {
        assert(bucket->knows_clock);
        signer.lasts_s = store_time_ms(bucket, expires_ms) / 1000 - attempt->signed_s;
        if (signer.lasts_s <= 0)
            return error_set(error, STATUS_TIMEOUT, "the request has expired");
    }
    signer.time_s -= attempt->request->held_up_s;
    return aws_sign(message, &signer, url, error);
}

static enum status exchange(struct s3_attempt *attempt, struct http_reply *reply,
                            struct error *error)
{
    const struct s3_channel *channel = attempt->channel;
    const struct s3_request *request = attempt->request;
    const struct s3_body *body = request->body;
    const char *name = channel->bucket->name;
    bool is_virtual = is_in_host(channel->bucket, &attempt->endpoint);
    struct buffer host = {0}, path = {0}, url = {0};
    buffer_printf(&host, "%s%s%s", is_virtual ? name : "", is_virtual ? "." : "",
                  attempt->endpoint.host);
    buffer_printf(&path, "%s%s%s", attempt->endpoint.path, is_virtual ? "" : "/",
                  is_virtual ? "" : name);
    url_append_escaped(&path, is_virtual || request->path[1] ? request->path : "");
    struct aws_message message = {request->method,
                                  attempt->endpoint.scheme,
                                  host.bytes,
                                  path.bytes,
                                  request->query ? request->query : "",
                                  .body = ""};
    if (body) {
        message.body = body->is_payload ? NULL : body->memory;
        message.body_bytes = (size_t)body->size_bytes;
    }
    enum status status =
        host.failed || path.failed ? error_no_memory(error) : add_headers(request, &message, error);
    if (!status)
        status = sign(attempt, &message, &url, error);
    /* A body can be sent again, so it need not wait a round trip to be asked for. */
    if (!status && body)
        status = path_list_add(&message.headers, "Expect:", strlen("Expect:"), error);

    const struct deadline *deadline = channel->worker->deadline;
    struct http_stream upload = {read_body, body ? body->size_bytes : 0, .context = attempt};
    struct http_request sent = {
        request->method,
        url.bytes,
        body ? &upload : request->download,
        message.headers.paths,
        message.headers.count,
        channel->bucket->ca_file,
        "AWS_CA_BUNDLE",
        .may_use_proxy = true,
        .silence_ms = MIN(MAX(deadline->store_wait_ms / 2, LEAST_SILENCE_MS), MOST_SILENCE_MS)};
    /* To join many parts takes some servers minutes, in which they send nothing. */
    if (request->tries_once)
        sent.silence_ms = MAX(sent.silence_ms, deadline->store_wait_ms);
    if (!status)
        status = http_exchange(channel->link, &sent, deadline, reply, error);
    path_list_free(&message.headers);
    buffer_free(&host);
    buffer_free(&path);
    buffer_free(&url);
    return status;
}

/* ---- What the reply says ---- */

/* The date was written before the reply came, and is rounded down. After a download it is stale. */
static void learn_from(struct s3_bucket *bucket, const struct s3_request *request,
                       const struct http_reply *reply)
{
    time_t date_s = curl_getdate(http_header(reply, "Date:"), NULL);
    if (date_s > 0 && !(request->download && reply->streamed)) {
        bucket->clock_offset_ms = date_s * 1000 - clock_now_ms();
        bucket->knows_clock = true;
    }
    if (strcmp(http_header(reply, "Server:"), "AmazonS3") == 0 ||
        strncmp(http_header(reply, "x-amz-request-id:"), CEPH_ID_START, strlen(CEPH_ID_START)) == 0)
        bucket->has_only_keys = true;
}

static enum status read_error(struct s3_attempt *attempt, const struct http_reply *reply,
                              struct error *error)
{
    if (reply->status < 300 && !strstr(buffer_text(&reply->body), "<Error"))
        return STATUS_OK;
    const struct xml_field fields[] = {XML_FIELD("Error", "Code", attempt->code),
                                       XML_FIELD("Error", "Message", attempt->message),
                                       XML_FIELD("Error", "Region", attempt->named_region),
                                       {0}};
    text_format(attempt->named_region, sizeof attempt->named_region, "%s",
                http_header(reply, "x-amz-bucket-region:"));
    if (xml_read(&reply->body, fields, error) == STATUS_NO_MEMORY)
        return STATUS_NO_MEMORY;
    /* A server may quote the request, or a part of it. */
    char token_start[17];
    text_format(token_start, sizeof token_start, "%s", attempt->keys.token);
    if (strstr(attempt->message, attempt->keys.secret) || strcasestr(attempt->message, "x-amz-") ||
        (*token_start && strstr(attempt->message, token_start)))
        attempt->message[0] = '\0';
    return STATUS_OK;
}

/* `codes` has a space before and after each. */
static bool is_one_of(const char *code, const char *codes)
{
    const char *found = *code ? strstr(codes, code) : NULL;
    while (found && (found == codes || found[-1] != ' ' || found[strlen(code)] != ' '))
        found = strstr(found + 1, code);
    return found != NULL;
}

static enum status status_of_error(long number, const char *code)
{
    if (is_one_of(code, " QuotaExceeded XMinioStorageFull ") || number == 507)
        return STATUS_IO;
    if (is_one_of(code, " NoSuchBucket InvalidBucketName ") || number == 501 || number / 100 == 3)
        return STATUS_CONFIG;
    if (is_one_of(code, " SlowDown InternalError ServiceUnavailable RequestTimeout IncompleteBody "
                        "OperationAborted ConditionalRequestConflict KMS.ThrottlingException ") ||
        number >= 500 || number == 429 || number == 408)
        return STATUS_UNREACHABLE;
    if (is_one_of(code, " NoSuchUpload ") || number == 404)
        return STATUS_ABSENT;
    if (is_one_of(code, " BadDigest InvalidDigest XAmzContentSHA256Mismatch ") || number == 416)
        return STATUS_INCOMPLETE;
    if (is_one_of(code, " AccessDenied ExpiredToken InvalidToken TokenRefreshRequired ") ||
        number == 401 || number == 403)
        return STATUS_DENIED;
    return number == 412 ? STATUS_CONFLICT : STATUS_IO;
}

static enum status explain(const struct s3_attempt *attempt, long number, struct error *error)
{
    const struct aws_endpoint *endpoint = &attempt->endpoint;
    enum status status = status_of_error(number, attempt->code);
    struct s3_answer answer;
    text_format(answer.code, sizeof answer.code, "%s", attempt->code);
    text_format(answer.text, sizeof answer.text, "%ld%s%s%s%s%s", number, *attempt->code ? " " : "",
                attempt->code, *attempt->message ? " (" : "", attempt->message,
                *attempt->message ? ")" : "");
    if (attempt->request->answer)
        *attempt->request->answer = answer;
    error_format(error, status, "%s://%s answered %s", endpoint->scheme, endpoint->host,
                 answer.text);
    if (status == STATUS_DENIED)
        return error_set(error, status, "%s; check the keys from %s, and the bucket's policy",
                         error->message, attempt->keys.source);
    if (status == STATUS_CONFIG)
        return error_set(error, status, "%s; check the bucket's name, the endpoint and the region",
                         error->message);
    return status;
}

/* Servers differ in what they call keys that have expired, and the reply to a HEAD has no code. But
 * a user who simply lacks a right must not ask for new keys at each request. */
static bool blames_keys(const struct s3_attempt *attempt, long number)
{
    if (is_one_of(attempt->code,
                  " ExpiredToken InvalidToken TokenRefreshRequired InvalidAccessKeyId "))
        return true;
    return *attempt->keys.token &&
           ((number == 400 && !*attempt->code) ||
            (number > 400 && clock_now_ms() - attempt->keys_found_ms > FRESH_KEYS_MS));
}

/* Whether a refusal has a cause that the next signature will not have. */
static bool mend(const struct s3_attempt *attempt, long number, bool *has_renewed)
{
    struct s3_bucket *bucket = attempt->channel->bucket;
    const char *region = attempt->named_region;
    bool is_elsewhere = aws_is_region(region) && strcmp(region, attempt->region) != 0;
    bool is_skewed = llabs(store_time_ms(bucket, clock_now_ms()) / 1000 - attempt->signed_s) >
                     (attempt->request->expires_ms ? 1 : TOLERATED_SKEW_S);
    if (number != 301 && number != 307 && number != 400 && number != 401 && number != 403)
        return false;
    bool may_have_expired =
        !*has_renewed && !is_elsewhere && !is_skewed && blames_keys(attempt, number);
    *has_renewed |= may_have_expired;

    struct error unused;
    struct aws_endpoint moved = attempt->endpoint;
    if (is_elsewhere && !moved.is_custom &&
        aws_endpoint(&bucket->config, "s3", region, &moved, &unused))
        return false;
    if (lock(bucket, attempt->channel->worker->deadline, &unused))
        return false;
    if (is_elsewhere) {
        text_format(bucket->region, sizeof bucket->region, "%s", region);
        bucket->endpoint = moved;
    }
    /* Unless another thread has renewed them meanwhile. */
    if (may_have_expired && strcmp(bucket->keys.id, attempt->keys.id) == 0 &&
        strcmp(bucket->keys.token, attempt->keys.token) == 0)
        bucket->renewal_ms = 0;
    pthread_mutex_unlock(&bucket->mutex);
    return is_elsewhere || is_skewed || may_have_expired;
}

static enum status try_once(struct s3_attempt *attempt, struct http_reply *reply,
                            struct error *error)
{
    struct s3_bucket *bucket = attempt->channel->bucket;
    const struct s3_request *request = attempt->request;
    if (request->answer)
        *request->answer = (struct s3_answer){0};
    enum status status = copy_settings(attempt, error);
    if (status)
        return status;
    status = exchange(attempt, reply, error);
    if (!status) {
        learn_from(bucket, request, reply);
        status = read_error(attempt, reply, error);
    }
    if (!status && (reply->status / 100 != 2 || *attempt->code))
        status = explain(attempt, reply->status, error);
    /* A gateway that reports a timeout may still be waiting for the server behind it. */
    if (request->expires_ms && (reply->resent || status == STATUS_UNREACHABLE))
        bucket->store.resends++;
    if (status && request->body && request->body->is_payload)
        worker_moved(attempt->channel->worker, -(int64_t)attempt->sent_bytes);
    return status;
}

enum status s3_send(const struct s3_channel *channel, const struct s3_request *request,
                    struct http_reply *reply, struct error *error)
{
    const struct s3_bucket *bucket = channel->bucket;
    const struct deadline *deadline = channel->worker->deadline;
    *reply = (struct http_reply){0};
    if (bucket->unusable.status)
        return error_set(error, bucket->unusable.status, "%s", bucket->unusable.message);
    struct backoff backoff = {0};
    bool has_renewed = false;
    for (int prompt_tries = 0;;) {
        struct s3_attempt attempt = {channel, request};
        enum status status = try_once(&attempt, reply, error);
        bool is_local = request->download && reply->streamed && !reply->lost;
        if (!status || status == STATUS_INTERRUPTED || status == STATUS_NO_MEMORY || is_local)
            return status;
        error_format(error, status, "cannot %s s3://%s%s: %s", request->verb, bucket->name,
                     request->subject ? request->subject : request->path, error->message);

        bool may_repeat = !request->tries_once && !(request->download && reply->streamed);
        bool is_damaged = status == STATUS_INCOMPLETE && request->body && reply->status == 400;
        /* A connection that was kept may have been closed by the server. */
        bool may_be_stale = reply->lost && !reply->silent && prompt_tries == 0;
        bool is_prompt = (may_repeat && (is_damaged || may_be_stale)) ||
                         (!reply->lost && mend(&attempt, reply->status, &has_renewed));
        if (!is_prompt || ++prompt_tries > MOST_PROMPT_TRIES) {
            if (!backoff.deadline)
                backoff = backoff_start(deadline, deadline->store_wait_ms);
            if (status != STATUS_UNREACHABLE || !may_repeat || !backoff_pause(&backoff, error))
                return status_of_failure(error->status);
        }
        http_reply_free(reply);
        *reply = (struct http_reply){0};
    }
}

enum status s3_do(const struct s3_channel *channel, const struct s3_request *request,
                  struct error *error)
{
    struct http_reply reply;
    enum status status = s3_send(channel, request, &reply, error);
    http_reply_free(&reply);
    return status;
}

enum status s3_get_setting(const struct s3_channel *channel, const char *query,
                           struct http_reply *reply, struct error *error)
{
    struct s3_request request = {"read the settings of", "GET", "/", query};
    enum status status = s3_send(channel, &request, reply, error);
    if (status != STATUS_ABSENT)
        return status;
    buffer_free(&reply->body);
    return STATUS_OK;
}

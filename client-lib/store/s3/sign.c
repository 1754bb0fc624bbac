/* A request is rewritten in a canonical form, whose hash is signed with a key that is derived from
 * the secret for one day, region and service. */
#include "client-lib/store/s3/sign.h"

#include "client-lib/store/http/url.h"
#include "proto/common/text.h"

#include <inttypes.h>
#include <openssl/hmac.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#define ALGORITHM "AWS4-HMAC-SHA256"

enum { HASH_BYTES = 32, HEX_BYTES = 2 * HASH_BYTES + 1, DAY_BYTES = sizeof "20260131" - 1 };

struct signing {
    struct aws_message *message;
    const struct aws_signer *signer;
    char time[sizeof "20260131T235959Z"];
    char scope[128];
    char payload[HEX_BYTES];
    struct buffer names; /* Of the headers, in order and joined by ";". */
    struct buffer query; /* In order. */
};

enum status aws_add_header(struct aws_message *message, const char *name, const char *value,
                           struct error *error)
{
    struct buffer line = {0};
    buffer_printf(&line, "%s: %s", name, value);
    enum status status = line.failed
                             ? error_no_memory(error)
                             : path_list_add(&message->headers, line.bytes, line.length, error);
    buffer_free(&line);
    return status;
}

static bool hash(const void *bytes, size_t count, char hex[HEX_BYTES])
{
    uint8_t sum[HASH_BYTES];
    if (!EVP_Digest(bytes, count, sum, NULL, EVP_sha256(), NULL))
        return false;
    text_of_bytes(hex, sum, sizeof sum);
    return true;
}

/* By name alone, so that a name comes before every longer one that it begins. */
static int compare_names(const void *left, const void *right)
{
    const char *a = *(const char *const *)left, *b = *(const char *const *)right;
    size_t a_bytes = strcspn(a, ":="), b_bytes = strcspn(b, ":=");
    int order = memcmp(a, b, MIN(a_bytes, b_bytes));
    return order ? order : (a_bytes > b_bytes) - (a_bytes < b_bytes);
}

static enum status order_headers(struct signing *signing, struct error *error)
{
    struct aws_message *message = signing->message;
    const struct aws_signer *signer = signing->signer;
    enum status status = aws_add_header(message, "host", message->host, error);
    if (!status && !signer->lasts_s)
        status = aws_add_header(message, "x-amz-date", signing->time, error);
    if (!status && !signer->lasts_s && strcmp(signer->service, "s3") == 0)
        status = aws_add_header(message, "x-amz-content-sha256", signing->payload, error);
    if (!status && !signer->lasts_s && *signer->keys->token)
        status = aws_add_header(message, "x-amz-security-token", signer->keys->token, error);
    if (status)
        return status;
    const struct path_list *headers = &message->headers;
    qsort(headers->paths, headers->count, sizeof *headers->paths, compare_names);
    for (size_t i = 0; i < headers->count; i++)
        buffer_printf(&signing->names, "%s%.*s", i ? ";" : "", (int)strcspn(headers->paths[i], ":"),
                      headers->paths[i]);
    return STATUS_OK;
}

static void add_parameter(struct buffer *query, const char *name, const char *value)
{
    buffer_printf(query, "&%s=", name);
    url_append_component(query, value);
}

static enum status order_query(struct signing *signing, struct error *error)
{
    const struct aws_signer *signer = signing->signer;
    struct buffer all = {0};
    buffer_printf(&all, "%s", signing->message->query);
    if (signer->lasts_s) {
        buffer_printf(&all, "&X-Amz-Algorithm=" ALGORITHM "&X-Amz-Date=%s&X-Amz-Expires=%" PRId64,
                      signing->time, signer->lasts_s);
        add_parameter(&all, "X-Amz-Credential", signer->keys->id);
        url_append_component(&all, signing->scope);
        add_parameter(&all, "X-Amz-SignedHeaders", buffer_text(&signing->names));
        if (*signer->keys->token)
            add_parameter(&all, "X-Amz-Security-Token", signer->keys->token);
    }
    struct path_list parameters = {0};
    enum status status = all.failed ? error_no_memory(error) : STATUS_OK;
    for (const char *rest = buffer_text(&all); *rest && !status; rest += strspn(rest, "&")) {
        size_t length = strcspn(rest, "&");
        status = length ? path_list_add(&parameters, rest, length, error) : STATUS_OK;
        rest += length;
    }
    if (parameters.count > 0)
        qsort(parameters.paths, parameters.count, sizeof *parameters.paths, compare_names);
    for (size_t i = 0; i < parameters.count; i++)
        buffer_printf(&signing->query, "%s%s", i ? "&" : "", parameters.paths[i]);
    path_list_free(&parameters);
    buffer_free(&all);
    return status;
}

static bool hash_request(const struct signing *signing, char hex[HEX_BYTES])
{
    const struct aws_message *message = signing->message;
    struct buffer text = {.failed = signing->names.failed || signing->query.failed};
    buffer_printf(&text, "%s\n%s\n%s\n", message->method, message->path,
                  buffer_text(&signing->query));
    for (size_t i = 0; i < message->headers.count; i++) {
        const char *line = message->headers.paths[i];
        int name_bytes = (int)strcspn(line, ":");
        buffer_printf(&text, "%.*s:%s\n", name_bytes, line, line + name_bytes + strlen(": "));
    }
    buffer_printf(&text, "\n%s\n%s", buffer_text(&signing->names), signing->payload);
    bool is_done = !text.failed && hash(text.bytes, text.length, hex);
    buffer_free(&text);
    return is_done;
}

static bool make_signature(const struct signing *signing, char hex[HEX_BYTES])
{
    const struct aws_signer *signer = signing->signer;
    char day[DAY_BYTES + 1], to_sign[512];
    if (!hash_request(signing, hex))
        return false;
    text_format(day, sizeof day, "%.*s", DAY_BYTES, signing->time);
    text_format(to_sign, sizeof to_sign, ALGORITHM "\n%s\n%s\n%s", signing->time,
                signing->scope + 1, hex);

    /* Each HMAC is the key of the next, and the last is the signature. */
    const char *const steps[] = {day, signer->region, signer->service, "aws4_request", to_sign};
    char key[sizeof "AWS4" + sizeof signer->keys->secret];
    text_format(key, sizeof key, "AWS4%s", signer->keys->secret);
    size_t key_bytes = strlen(key);
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++, key_bytes = HASH_BYTES) {
        uint8_t next[HASH_BYTES];
        if (!HMAC(EVP_sha256(), key, (int)key_bytes, (const uint8_t *)steps[i], strlen(steps[i]),
                  next, NULL))
            return false;
        memcpy(key, next, sizeof next);
    }
    text_of_bytes(hex, key, HASH_BYTES);
    return true;
}

static enum status attach(const struct signing *signing, const char *signature, struct buffer *url,
                          struct error *error)
{
    struct aws_message *message = signing->message;
    buffer_printf(url, "%s://%s%s%s%s", message->scheme, message->host, message->path,
                  signing->query.length ? "?" : "", buffer_text(&signing->query));
    if (signing->signer->lasts_s) {
        add_parameter(url, "X-Amz-Signature", signature);
        return url->failed ? error_no_memory(error) : STATUS_OK;
    }
    struct buffer value = {0};
    buffer_printf(&value, ALGORITHM " Credential=%s%s, SignedHeaders=%s, Signature=%s",
                  signing->signer->keys->id, signing->scope, buffer_text(&signing->names),
                  signature);
    enum status status = url->failed || value.failed
                             ? error_no_memory(error)
                             : aws_add_header(message, "authorization", value.bytes, error);
    buffer_free(&value);
    return status;
}

enum status aws_sign(struct aws_message *message, const struct aws_signer *signer,
                     struct buffer *url, struct error *error)
{
    struct signing signing = {message, signer, .payload = "UNSIGNED-PAYLOAD"};
    struct tm parts = {0};
    gmtime_r(&(time_t){signer->time_s}, &parts);
    strftime(signing.time, sizeof signing.time, "%Y%m%dT%H%M%SZ", &parts);
    text_format(signing.scope, sizeof signing.scope, "/%.*s/%s/%s/aws4_request", DAY_BYTES,
                signing.time, signer->region, signer->service);
    if (message->body && !signer->lasts_s &&
        !hash(message->body, message->body_bytes, signing.payload))
        return error_no_memory(error);

    char signature[HEX_BYTES];
    enum status status = order_headers(&signing, error);
    if (!status)
        status = order_query(&signing, error);
    if (!status)
        status = make_signature(&signing, signature) ? attach(&signing, signature, url, error)
                                                     : error_no_memory(error);
    buffer_free(&signing.names);
    buffer_free(&signing.query);
    return status;
}

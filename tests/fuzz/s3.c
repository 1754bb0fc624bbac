/* S3's replies, through the real driver. No socket is opened.
 *
 * The first line is the letters of support/store_calls.h, or U for the life of an upload. Each
 * further line answers one request, with a status, a space, the ETag, a space, and the body. A
 * status of 0 is a lost connection. The secret and the token must be in no message. */
#include "client-lib/store/http/http.h"
#include "proto/common/clock.h"
#include "tests/fuzz/support/store_calls.h"

#include <stdlib.h>
#include <string.h>

REPLACES(http_exchange);

static struct input *replies;

static void add_header(struct http_reply *reply, const char *name, const char *value)
{
    buffer_printf(&reply->headers, "%s: %s%c", name, value, 0);
}

enum status __wrap_http_exchange(struct http_link *link, const struct http_request *request,
                                 const struct deadline *deadline, struct http_reply *reply,
                                 struct error *error)
{
    (void)link, (void)deadline;
    require(strncmp(request->url, "http://s3.test/b", 16) == 0 && !strpbrk(request->url, " \r\n"));
    for (size_t i = 0; i < request->header_count; i++)
        require(!strpbrk(request->headers[i], "\r\n"));

    struct input line = input_take_section(replies, "\n");
    *reply = (struct http_reply){.status = strtol(input_take(&line, " ").text, NULL, 10) % 1000};
    add_header(reply, "ETag", input_take(&line, " ").text);
    add_header(reply, "Date", "Sun, 09 Sep 2001 01:46:40 GMT");
    add_header(reply, "Content-Length", "9");
    const struct http_stream *stream = request->stream;
    reply->streamed = stream && stream->write && reply->status == (stream->is_range ? 206 : 200);
    if (reply->streamed && line.left_bytes > 0)
        return stream->write(stream->context, line.next, line.left_bytes, error);
    buffer_append(&reply->body, line.next, line.left_bytes);
    reply->lost = reply->status == 0;
    return reply->lost ? error_set(error, STATUS_UNREACHABLE, "the connection was lost")
                       : STATUS_OK;
}

static enum status write_and_remove(struct store *store, struct error *error)
{
    struct store_file file = {"/d/a", .memory = "123456789", .memory_bytes = 9, .upload.mark = "m"};
    struct store_object object = {file.path};
    enum status status = store_begin_uploads(store, &file, 1, error);
    if (!status)
        status = store_upload(store, &file, 1, error);
    if (!status)
        status = store_find_uploads(store, &file, 1, error);
    if (!status && file.verdict == STORE_WHOLE)
        status = store_complete_uploads(store, &file, 1, error);
    if (!status)
        status = store_inspect(store, &object, 1, error);
    require(!strchr(object.identity, '/') && (!file.upload.id || !strchr(file.upload.id, '/')));
    return status ? status : store_remove_objects(store, &object, 1, clock_now_ms() + 9000, error);
}

/* A listing's keys are percent-encoded, so they can be any bytes. */
static void note_decoded(const struct input *input)
{
    int length = 0;
    char *decoded = curl_easy_unescape(NULL, input->next, (int)input->left_bytes, &length);
    require(decoded);
    fuzz_note_input(decoded, (size_t)length);
    curl_free(decoded);
}

void fuzz_one(struct input *input)
{
    clearenv();
    setenv("AWS_ENDPOINT_URL", "http://s3.test", 1);
    setenv("AWS_ACCESS_KEY_ID", "id", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "SecretKey", 1);
    setenv("AWS_SESSION_TOKEN", "SecretToken", 1);
    bool is_known = memmem(input->next, input->left_bytes, "Secret", strlen("Secret"));
    note_decoded(input);
    const char *letters = input_take(input, "\n").text;
    replies = input;

    struct store_settings settings = store_calls_settings("s3");
    settings.authority = "b@s3.test";
    struct store *store;
    struct error error = {0};
    require(store_open(&settings, &store, &error) == STATUS_OK);
    if (*letters == 'U') {
        fuzz_check_error(write_and_remove(store, &error), &error);
        store_close(store);
    } else { /* S3 has no rename, its writers need an upload, and its readers start threads. */
        store_calls_run(store, strpbrk(letters, "roi") ? "" : letters, &error);
    }
    require(is_known || !strstr(error.message, "Secret"));
}

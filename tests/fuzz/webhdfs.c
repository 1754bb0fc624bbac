/* WebHDFS's replies, through the real driver. No socket is opened.
 *
 * The first line is the letters of support/errands.h, after K for Kerberos in place of a token and
 * R for two replicas. Each further line answers one request, with a status, a space, and the body
 * or a redirect's location. A status of 0 is a lost connection. The token must go to the NameNodes
 * alone, and into no message. */
#include "client-lib/store/webhdfs/webhdfs.h"
#include "client-lib/store/http/http.h"
#include "tests/fuzz/support/store_calls.h"

#include <stdlib.h>
#include <string.h>

REPLACES(http_exchange);

static const char TOKEN[] = "SecretToken";

static struct input *replies;
static bool token_is_known; /* The input holds it, so it may come back from there. */

static bool is_namenode(const char *url)
{
    return strncmp(url, "https://nn1:9871/", 17) == 0 || strncmp(url, "https://nn2:9871/", 17) == 0;
}

static enum status drain(const struct http_stream *stream, struct error *error)
{
    char bytes[64];
    size_t count = 1;
    enum status status = STATUS_OK;
    while (!status && count > 0)
        status = stream->read(stream->context, bytes, sizeof bytes, &count, error);
    return status;
}

enum status __wrap_http_exchange(struct http_link *link, const struct http_request *request,
                                 const struct deadline *deadline, struct http_reply *reply,
                                 struct error *error)
{
    (void)link, (void)deadline;
    require(strncmp(request->url, "https://", 8) == 0 && !strpbrk(request->url, " \r\n"));
    require(is_namenode(request->url) || token_is_known || !strstr(request->url, TOKEN));
    require(is_namenode(request->url) || !request->with_kerberos);

    struct input line = input_take_section(replies, "\n");
    *reply = (struct http_reply){.status = strtol(input_take(&line, " ").text, NULL, 10) % 1000};
    reply->wants_kerberos = reply->status == 401;
    reply->lost = reply->status == 0;
    const struct http_stream *stream = request->stream;
    bool is_download = stream && stream->write && (reply->status == 200 || reply->lost);
    bool is_upload = stream && stream->read && stream->size_bytes > 0 && line.left_bytes == 0;
    reply->streamed = is_upload || is_download;
    enum status status = STATUS_OK;
    if (is_download)
        status = stream->write(stream->context, line.next, line.left_bytes, error);
    else if (is_upload)
        status = drain(stream, error);
    else
        buffer_append(reply->status == 307 ? &reply->location : &reply->body, line.next,
                      line.left_bytes);
    reply->lost &= !status;
    return reply->lost ? error_set(error, STATUS_UNREACHABLE, "the connection was lost") : status;
}

void fuzz_one(struct input *input)
{
    token_is_known = memmem(input->next, input->left_bytes, TOKEN, strlen(TOKEN));
    const char *letters = input_take(input, "\n").text;
    replies = input;
    setenv("COPYHOLD_HDFS_TOKEN", strchr(letters, 'K') ? "" : TOKEN, 1);

    struct webhdfs_addresses addresses = {0};
    struct store *store;
    struct error error;
    require(webhdfs_addresses_add(&addresses, "https://nn1:9871", &error) == STATUS_OK);
    require(webhdfs_addresses_add(&addresses, "https://nn2:9871", &error) == STATUS_OK);
    require(webhdfs_store_open(&addresses, &(struct hadoop_conf){0}, "me@nn1", &store, &error) ==
            STATUS_OK);
    store->settings = store_calls_settings("swebhdfs");
    store->settings.min_replicas = strchr(letters, 'R') ? 2 : 1;
    store_calls_run(store, letters + strspn(letters, "KR"), &error);
    require(token_is_known || !strstr(error.message, TOKEN));
}

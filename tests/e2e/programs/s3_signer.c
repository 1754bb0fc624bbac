/* Signs each request that it reads as a line of JSON, and prints the URL and the headers. */
#include "client-lib/store/http/url.h"
#include "client-lib/store/s3/sign.h"
#include "proto/common/text.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static const char *text_in(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static void sign(const json_t *request)
{
    struct aws_keys keys = {0};
    text_format(keys.id, sizeof keys.id, "%s", text_in(request, "id"));
    text_format(keys.secret, sizeof keys.secret, "%s", text_in(request, "secret"));
    text_format(keys.token, sizeof keys.token, "%s", text_in(request, "token"));
    struct aws_signer signer = {&keys, text_in(request, "region"), text_in(request, "service"),
                                json_integer_value(json_object_get(request, "time")),
                                json_integer_value(json_object_get(request, "lasts"))};
    struct buffer path = {0}, query = {0}, url = {0};
    struct error error;
    const char *name, *body = text_in(request, "body");
    json_t *value;
    url_append_escaped(&path, text_in(request, "path"));
    json_object_foreach (json_object_get(request, "query"), name, value) {
        buffer_printf(&query, "&%s=", name);
        url_append_component(&query, json_string_value(value));
    }
    struct aws_message message = {text_in(request, "method"),
                                  "https",
                                  text_in(request, "host"),
                                  path.bytes,
                                  buffer_text(&query),
                                  .body = body,
                                  .body_bytes = body ? strlen(body) : 0};
    json_object_foreach (json_object_get(request, "headers"), name, value) {
        if (aws_add_header(&message, name, json_string_value(value), &error))
            abort();
    }
    if (aws_sign(&message, &signer, &url, &error))
        abort();
    printf("%s", url.bytes);
    for (size_t i = 0; i < message.headers.count; i++)
        printf("\t%s", message.headers.paths[i]);
    putchar('\n');
    path_list_free(&message.headers);
    buffer_free(&path);
    buffer_free(&query);
    buffer_free(&url);
}

int main(void)
{
    for (json_t *request; (request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL));) {
        sign(request);
        json_decref(request);
    }
    return 0;
}

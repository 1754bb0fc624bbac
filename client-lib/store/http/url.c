#include "client-lib/store/http/url.h"

#include <string.h>
#include <strings.h>

void url_append_keeping(struct buffer *url, const char *text, const char *kept)
{
    while (*text) {
        size_t plain = strspn(text, kept);
        buffer_append(url, text, plain);
        text += plain;
        if (*text)
            buffer_printf(url, "%%%02X", (unsigned char)*text++);
    }
}

void url_append_escaped(struct buffer *url, const char *text)
{
    url_append_keeping(url, text, URL_UNRESERVED "/");
}

size_t url_escaped_length(const char *text)
{
    size_t length = 0;
    for (; *text; text++)
        length += strchr(URL_UNRESERVED "/", *text) ? 1 : 3;
    return length;
}

void url_append_component(struct buffer *url, const char *text)
{
    url_append_keeping(url, text, URL_UNRESERVED);
}

bool url_is_secure(const char *url)
{
    return strncmp(url, "https://", 8) == 0;
}

size_t url_origin_length(const char *url)
{
    size_t start = url_is_secure(url) ? 8 : strncmp(url, "http://", 7) == 0 ? 7 : 0;
    size_t end = start + strspn(url + start, URL_UNRESERVED ":[]");
    return start > 0 && end > start && (url[end] == '/' || url[end] == '\0') ? end : 0;
}

bool url_same_origin(const char *a, const char *b)
{
    size_t length = url_origin_length(a);
    return length > 0 && length == url_origin_length(b) && strncasecmp(a, b, length) == 0;
}

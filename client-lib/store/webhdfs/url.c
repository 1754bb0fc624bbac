/* WebHDFS's paths, and which redirects are followed. */
#include "client-lib/store/webhdfs/url.h"

#include <string.h>
#include <strings.h>

#define WEBHDFS_PREFIX "/webhdfs/v1"
#define DECODED_AGAIN "%+" /* All that a second decoding changes. */

bool url_decoding_matters(const char *path)
{
    return strpbrk(path, DECODED_AGAIN) != NULL;
}

bool url_is_plain(const char *path)
{
    return url_escaped_length(path) == strlen(path);
}

void url_append_path(struct buffer *url, const char *path, bool twice)
{
    buffer_printf(url, WEBHDFS_PREFIX);
    for (; *path; path++) {
        if (twice && strchr(DECODED_AGAIN, *path))
            buffer_printf(url, "%%25%02X", *path);
        else
            url_append_escaped(url, (char[]){*path, '\0'});
    }
}

void url_append_with_path(struct buffer *url, const char *redirect, const char *path, bool twice)
{
    size_t origin_length = url_origin_length(redirect);
    if (strncmp(redirect + origin_length, WEBHDFS_PREFIX "/", strlen(WEBHDFS_PREFIX "/")) != 0) {
        buffer_printf(url, "%s", redirect);
        return;
    }
    buffer_append(url, redirect, origin_length);
    url_append_path(url, path, twice);
    buffer_printf(url, "%s", redirect + strcspn(redirect, "?"));
}

const char *url_query_after(const char *url, const char *path)
{
    const char *parts[] = {WEBHDFS_PREFIX, path, "?"};
    url += url_origin_length(url);
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        if (strncmp(url, parts[i], strlen(parts[i])) != 0)
            return NULL;
        url += strlen(parts[i]);
    }
    return url;
}

bool url_append_redirect(struct buffer *url, const char *from, const char *location)
{
    if (url_origin_length(location) == 0 || (url_is_secure(from) && !url_is_secure(location)))
        return false;
    /* What is already encoded stays as it is. Some releases leave other scripts raw. */
    url_append_keeping(url, location, URL_UNRESERVED "/%?&=:[]@!$'()*+,;");
    return true;
}

/* Percent-encoding, and the origins of URLs. No I/O. */
#ifndef HTTP_URL_H
#define HTTP_URL_H

#include "proto/common/buffer.h"

#define URL_UNRESERVED "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~"

/* Appends a path or a query value, with all but unreserved characters and "/" percent-encoded. */
void url_append_escaped(struct buffer *url, const char *text);
size_t url_escaped_length(const char *text);

/* The same, with "/" encoded too. */
void url_append_component(struct buffer *url, const char *text);

/* The same, with all but the characters in `kept` encoded. */
void url_append_keeping(struct buffer *url, const char *text, const char *kept);

bool url_is_secure(const char *url);

/* The length of "http[s]://host[:port]" at the start of `url`. 0 if it has another scheme, a user
 * name, or a character that no host has. */
size_t url_origin_length(const char *url);

bool url_same_origin(const char *a, const char *b);

#endif

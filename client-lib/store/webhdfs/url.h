/* The URLs that WebHDFS's requests go to. No I/O. */
#ifndef WEBHDFS_URL_H
#define WEBHDFS_URL_H

#include "client-lib/store/http/url.h"

/* Whether a second decoding would change the path. */
bool url_decoding_matters(const char *path);

/* Whether the path needs no escapes. */
bool url_is_plain(const char *path);

/* Appends what follows the origin in the URL of `path`, for a server that may decode it `twice`. */
void url_append_path(struct buffer *url, const char *path, bool twice);

/* Appends `redirect` with `path` in place of its own, unless it has another form than a
 * DataNode's URL. */
void url_append_with_path(struct buffer *url, const char *redirect, const char *path, bool twice);

/* What follows the "?" in `url`, if that is exactly a DataNode's URL for `path`. Or else NULL. */
const char *url_query_after(const char *url, const char *path);

/* Appends the URL that a redirect from `from` leads to. False if it must not be followed: it is
 * not plain HTTP, or it would take data and a token out of TLS. */
bool url_append_redirect(struct buffer *url, const char *from, const char *location);

#endif

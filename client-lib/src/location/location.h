/* From what a user wrote to the server's name for a file and the store that holds it. */
#ifndef LOCATION_LOCATION_H
#define LOCATION_LOCATION_H

#include "client-lib/src/session/session.h"

struct location {
    char *scheme;    /* One of those in store/schemes.h. */
    char *authority; /* As written, or "". On S3 it is as in the key. */
    char *prefix;    /* Put before a store's path to spell it as the user would: "" or
                        "webhdfs://nn:9870". */
    char *key;       /* The canonical path, spelt as the store keeps it: on HDFS ':' is "%3A". */
    char *real_key;  /* The same with the user's own names. */
    const Wire__Cluster *cluster; /* From the session's Welcome, or NULL. */
};

/* Resolves "//", ".", "..", a trailing slash, a relative path and, on a mounted filesystem,
 * symbolic links, of which the last may dangle. The path need not exist. */
enum status location_resolve(const Wire__Welcome *welcome, const char *text,
                             struct location *location, struct error *error);

/* After location_resolve(): reads `text` as rm does. For a local symbolic link the location becomes
 * that of the link itself. Refuses a last part of "." or "..", and a slash after a link. */
enum status location_for_removal(const char *text, struct location *location, struct error *error);

/* The path on this machine that `text` names, unresolved and pointing into it. NULL if it is a URL
 * of another store. */
const char *location_local_path(const char *text);

/* Whether it is spelt so that it can only be a folder: "new/", "." or "..". */
bool location_names_folder(const char *text);

/* Safe on a zeroed location, and after a failed location_resolve(). */
void location_free(struct location *location);

/* A path or a name as `location`'s store keeps it. To be freed; NULL when out of memory. */
char *location_stored_name(const struct location *location, const char *real_name);

#endif

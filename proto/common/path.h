/* Canonical paths: the one name by which the server knows a file.
 *
 * A canonical path is a root, then "/component" any number of times. The root is empty for a
 * mounted filesystem and "scheme://name" otherwise; with no component it is followed by "/".
 * No component is empty, "." or "..", and the whole is UTF-8.
 *
 *     /scratch/run/model.bin     hdfs:///run/model.bin     sftp://head/data     s3://bucket/run
 *
 * Nothing here touches a filesystem: the client resolves symbolic links first. */
#ifndef COMMON_PATH_H
#define COMMON_PATH_H

#include "proto/common/error.h"

#include <stddef.h>

/* Refuses a path that is not canonical or is over a limit. */
enum status path_check(const char *path, struct error *error);

/* The length of the root: path + path_root_length(path) is the path within its store. */
size_t path_root_length(const char *path);

/* Resolves "//", ".", ".." and a trailing slash, in place, in a path that starts with "/". */
void path_normalize(char *path);

/* Whether `path` is `folder` or lies beneath it. By component: /a covers /a/b but not /ab. */
bool path_covers(const char *folder, const char *path);
bool path_any_covers(char *const *folders, size_t count, const char *path);

/* Whether either covers the other. */
bool path_overlaps(const char *a, const char *b);

/* The part of `path` beneath `folder`, which covers it, with no leading slash. "" if equal. */
const char *path_relative(const char *folder, const char *path);

/* The last component, or "" for the top of a store. */
const char *path_name(const char *path);

/* The length of the parent of the path that is the first `length` bytes. 0 at the top. */
size_t path_parent_length(const char *path, size_t length);

/* These two return a string to free(), or NULL when out of memory. The top is its own parent. */
char *path_parent(const char *path);
char *path_join(const char *folder, const char *relative);

#endif

/* The manifest of a version, and the pointer file, as text. No I/O. docs/guard.md has the formats.
 */
#ifndef SERIES_MANIFEST_H
#define SERIES_MANIFEST_H

#include "client-lib/src/guard/arena.h"
#include "client-lib/store/store.h"

struct manifest_file {
    const char *name;      /* The writer's, relative to the series. */
    const char *stored_as; /* Where the store could not hold that name, or else NULL. */
    struct seal seal;
};

struct manifest {
    int64_t version;
    int64_t published_ms;
    const char *pointer; /* The pointer file's name. */
    struct list files;   /* Each a struct manifest_file. */
};

/* Where a version's manifest lies, relative to the series. */
const char *manifest_name(struct arena *arena, int64_t version);

/* The version whose manifest has the last component `name`, or -1. */
int64_t manifest_version_of(const char *name);

/* The text, to be freed, or NULL when out of memory. */
char *manifest_format(const struct manifest *manifest);

/* Every name that it yields is one that name_is_plain() accepts. `origin` is for messages. */
enum status manifest_parse(struct arena *arena, const char *origin, const char *text, size_t length,
                           struct manifest *manifest, struct error *error);

/* The number in a pointer file, or -1. */
int64_t manifest_parse_pointer(const char *text, size_t length);

#endif

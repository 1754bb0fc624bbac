/* What the server has on record about files. */
#ifndef GUARD_RECORDS_H
#define GUARD_RECORDS_H

#include "client-lib/src/guard/item.h"

struct records_query {
    const struct string_list *keys; /* These and all beneath them. They must fit in one request. */
    uint64_t version_id;            /* Or else this version's. */
    bool only_unfinished;
    bool only_first_page;
    bool with_chunks; /* The seals come with their chunk tables, which may be large. */
    /* Other than TREE: for one key. A server before minor 1 lists the whole tree all the same. */
    Wire__ListDepth depth;
};

struct records {
    struct item_list items; /* Sorted. Each is SEALED, UNFINISHED, REMOVED or DIRTY, as recorded. */
    struct item_list above; /* The same for the keys' ancestors. */
    uint64_t revision;      /* Of a version, when the listing began. */
    struct string_list
        folders; /* Those at which the depth left out records that are not REMOVED. */
};

/* Lists the records, page by page. Fails on one that names a path in another store, or a staging
 * folder that its writer could not have made. */
enum status records_list(struct guard *guard, struct records_query query, struct records *records);

/* Copies what says which file an item is, and where: its keys, state, seal and record. A failure
 * sets `arena->failed`. */
void records_copy_item(struct arena *arena, const struct item *item, struct item *copy);

enum series_detail { SERIES_BRIEF, SERIES_VERSIONS, SERIES_WITH_META, SERIES_ENCLOSING };

/* The record of the series at `key`, or with SERIES_ENCLOSING a brief one of the nearest at or
 * above it. *series is NULL if there is none. */
enum status records_series(struct guard *guard, const char *key, enum series_detail detail,
                           const Wire__Series **series);

/* The version of that number in any state, or only if it is published. `series` may be NULL. */
const Wire__Version *records_version(const Wire__Series *series, int64_t number);
const Wire__Version *records_published(const Wire__Series *series, int64_t number);

/* The version that has the tag, or NULL. */
const Wire__Version *records_tagged(const Wire__Series *series, const char *tag);

/* Whether a file of the version, which may be NULL, is sealed with a SHA-256. */
enum status records_have_sha256(struct guard *guard, const Wire__Version *version, bool *have);

/* The staging folders that the unfinished commits of these items name, sorted. */
struct string_list records_staging_folders(struct guard *guard, const struct item_list *items);

/* Where a step puts the file that it is to install: a repair moves that into its own folder. */
const char *records_place_of(struct guard *guard, const Wire__Step *step);

/* The nth place where the file of an item's unfinished commit may be, or NULL past the last. The
 * places are the writer's staging folder and then each repair's. The file only moves forward, to
 * a later place or to its final name, so a reader who looks in that order cannot miss it. An upload
 * is no such place. */
const char *records_nth_place(struct guard *guard, const struct item *item, size_t n);

#endif

/* Staged writes, for the public calls and for a series' own files, and the checks that a write's
 * sources are finished. */
#ifndef GUARD_PUT_H
#define GUARD_PUT_H

#include "client-lib/src/guard/change.h"
#include "client-lib/src/guard/sources.h"

/* Takes every step of change.h for the change's items, under a lease on `keys`. Uses the
 * caller's copier if there is one, and reports the files to the caller. */
enum status put_change(struct guard *guard, struct change *change, const struct string_list *keys);

/* change_lease() for a write, which needs more to be repaired first. */
enum status put_lease(struct guard *guard, struct change *change, const struct string_list *keys);

/* Copies and checks the caller's copier. Its `copy` is NULL if there is none. */
enum status put_read_copier(struct guard *guard, copyhold_copier *copier);

/* Starts a change that writes one file at the guard's path, which the caller spelt `destination`.
 * Refuses a name that no file can have. */
enum status put_describe_file(struct guard *guard, const char *destination, struct change *change);

/* put_change() for such a change, with these bytes. */
enum status put_memory(struct guard *guard, struct change *change, const void *bytes, size_t count);

/* Puts a temporary file of our own at the guard's path. */
enum status put_spooled(struct guard *guard, const char *local);

/* Writes one of Copyhold's own files. There are two calls, so that the caller can decide on the
 * text while it holds the lease. Whatever the results, change_end() must follow. */
enum status put_own_lease(struct guard *guard, struct change *change, const char *key);
enum status put_own_bytes(struct guard *guard, struct change *change, const char *text);

/* The first half of put_own_bytes(), which commits nothing. The second is change_apply(). */
enum status put_own_upload(struct guard *guard, struct change *change, const char *text);

/* Both steps, and the end. A file that is already sealed with that text is not touched. */
enum status put_own(struct guard *guard, const char *key, const char *text);

/* The local files and trees that the caller asked us to copy. */
struct source_request {
    const char *const *names; /* Of local files and trees. */
    size_t count;
    /* Each source is stored at the guard's path, then this prefix ("v7/" or ""), then its own
     * name. With NULL there is one source, which is stored at the guard's path itself. */
    const char *prefix;
    bool waits;                   /* For open sources, unless the caller's options say otherwise. */
    const char *const *new_names; /* If not NULL, they take the place of the sources' own. */
};

/* Walks the sources. While it waits for open ones it walks them again, since their writer may
 * add or rename files. `sources` starts zeroed, except for its fields marked "In". */
enum status put_scan_sources(struct guard *guard, const struct source_request *request,
                             struct sources *sources);

/* Warns of the sources that are still open, or under `strict` refuses them. */
enum status put_accept_sources(struct guard *guard, const struct sources *sources);

/* Does the same for what has happened to the sources since put_scan_sources(). Call it after all
 * have been sealed, and before the last is committed. Fails if a source was rewritten. */
enum status put_recheck_sources(struct guard *guard, const struct sources *sources);

#endif

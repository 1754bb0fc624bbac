/* What the parts of this folder share. Here the guard's path is the series, unless one is named. */
#ifndef SERIES_SERIES_H
#define SERIES_SERIES_H

#include "client-lib/src/guard/records.h"

/* series.c */

/* guard_open() for a call that takes version options, which it reads into *ours. */
enum status series_open(struct guard *guard, copyhold_session *session, const char *path,
                        const copyhold_version_options *theirs, copyhold_version_options *ours);

/* Refuses a negative number. */
enum status series_check_number(struct guard *guard, int64_t number);

enum status series_get(struct guard *guard, const char *series, bool brief,
                       const Wire__Series **found);

/* The committed files of a version, without those that were removed from it. */
enum status series_files(struct guard *guard, uint64_t version_id, struct records *records);

/* Whether the store shows one of the first few files of a version. */
enum status series_shows_files(struct guard *guard, uint64_t version_id, bool *shows);

/* Repairs what is beneath "v<number>", such as the removal of a file that the version has lost. */
enum status series_repair_folder(struct guard *guard, int64_t number);

/* draft.c */

/* Opens `guard->draft`, first dropping a version that is in its way. */
enum status draft_open(struct guard *guard, int64_t number,
                       const copyhold_version_options *options);
enum status draft_end_share(struct guard *guard, bool discard);

/* One OpenDraft. Sets `guard->draft`, whose writer is 0 if a version is in the way. */
enum status draft_ask_to_open(struct guard *guard, Wire__OpenDraft *body);

/* switch.c */

/* Makes `guard->draft` current, and then does what announce_switch() does. */
enum status switch_to_draft(struct guard *guard, const copyhold_version_options *options);

/* Sends a Switch. `start_over` may be NULL if it names no writer. */
enum status switch_send(struct guard *guard, Wire__Switch *body, bool *start_over);

/* announce.c: the files that describe a series to those who have only the store. */

/* Refuses another server's series. With `claims`, writes the owner file if there is none. */
enum status announce_owner(struct guard *guard, bool claims);

/* Writes the owner file of `series`, whatever it said. */
enum status announce_take_over(struct guard *guard, const char *series);

/* Writes the pointer file, after the manifest that it names if that is missing. */
enum status announce_pointer(struct guard *guard, const Wire__Series *series);

enum manifest_need {
    MANIFEST_NEW,    /* The caller has just published the version. */
    MANIFEST_NEEDED, /* The pointer is to name it, so wait for the store to show its files. */
    MANIFEST_WANTED, /* Leave it be if the store shows none of them. */
};

/* Writes the manifest of a published version, unless the store has it or the version has gone. */
enum status announce_manifest(struct guard *guard, const Wire__Series *series, int64_t number,
                              enum manifest_need need);

/* After a switch to `number`: the manifest, the pointer, then retention. */
enum status announce_switch(struct guard *guard, int64_t number, bool is_new, uint32_t keep);

/* drop.c */

struct drops {
    struct list dropped;  /* Each a Wire__Version that this call dropped. */
    struct list deferred; /* Each a Wire__Version that waits for its pins to end. */
};

/* Applies `keep`, and drops whatever is due. */
enum status drop_due(struct guard *guard, uint32_t keep, struct drops *drops);

#endif

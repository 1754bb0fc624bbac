/* The checks. They see what clients believe, what the ledger and the store really hold, and what
 * calls return. They never look inside the server's core. */
#ifndef SIM_PROMISES_H
#define SIM_PROMISES_H

#include "copyhold.h"
#include "ledger.pb-c.h"
#include "tests/sim/models/storage.h"

#define SERIES "hdfs:///s"

struct client;

/* The first eight have the numbers of the design's promises. */
enum promise {
    EXCLUSION = 1,
    NO_DIRTY_READ,
    NO_STALE_PUBLISH,
    WHOLE_VERSIONS,
    DURABILITY,
    NO_SILENT_WAIT,
    NO_LOCK_IN,
    LAST_WORD,
    KEPT_BYTES, /* No stream or move loses what it has. */
    JOBS,       /* Barriers and once do as they say. */
    PROGRESS,   /* Without faults everything finishes, and leaves nothing behind. */
};

/* The exit status of a worker that finds one broken. */
enum { EXIT_BROKEN = 3 };

#define promise(which, holds, ...) ((holds) ? (void)0 : promise_broken(which, __VA_ARGS__))
PRINTF_LIKE(2) _Noreturn void promise_broken(enum promise which, const char *format, ...);

void promises_begin(void);
void promises_check(void); /* After every step. */

/* The ledger has gone, so nothing more can be checked against it. */
void promises_forget_ledger(void);

/* `before` and `after` are NULL for a row that is absent, or of a kind that is not decoded. */
void promises_note_row(uint64_t id, const Ledger__Row *before, const Ledger__Row *after);
void promises_note_change(const struct name *name, const struct node *sender);

/* S3 has accepted a request to delete the name, whether or not it finds something there. */
void promises_note_removal(const struct name *name);

/* leases.c */

void leases_begin(void);
void leases_check(void);
void leases_note_row(uint64_t token);

/* A script may rely on its detached lease until this time on its own clock. 0 ends that. */
void leases_trust_detached(uint64_t token, const copyhold_lease_request *request, int64_t until_ms);
void leases_before_revoking(uint64_t token);

/* The token of some lease that a client trusts, or 0. */
uint64_t leases_any_token(void);

/* The client that trusts that lease now, or NULL. */
const struct node *leases_valid_holder(uint64_t token);

/* The copy or move for which that lease was taken, or NULL. */
const struct transfer *leases_transfer(uint64_t token);

/* files.c */

/* One value of a file, as committed. */
struct commit {
    const struct commit *older;
    uint64_t step; /* When it became durable. */
    uint64_t token;
    const struct content *content; /* NULL if it is absent or dirty. */
    bool is_dirty;
    const struct transfer *transfer; /* What it is a part of, or NULL. */
};

struct history {
    struct history *next;
    struct name *name;
    const Wire__File *record; /* The ledger's, or NULL. */
    const struct commit *commit;
    bool was_dirty; /* Ever, so its final name may hold anything until a write is finished. */
};

/* Of every file that has been committed to. */
extern struct history *histories;

void files_begin(void);
void files_check(void);
void files_note_row(const Ledger__File *before, const Ledger__File *after);
void files_note_change(const struct name *name);
void files_note_removal(const struct name *name);

/* The last commit to the file by that step. Before the first, there is one that has no content. */
const struct commit *files_commit_at(const char *key, uint64_t step);

/* That at one moment since `step` each of the files held that content, or was absent. */
void files_check_held(enum promise which, size_t count, const char *const *keys,
                      const struct content *const *contents, uint64_t step);
void files_check_refused(const char *key, struct content *content);

/* That each final name at or beneath `key` is as committed. */
void files_check_finished(const char *key);

bool files_were_dirty(void);

/* streams.c */

enum { UNSEEN = '.' };

/* What one reader has been given. */
struct reading {
    const char *key;
    uint64_t asked_step, opened_step; /* When the call that opened it began, and returned. */
    uint64_t size_bytes;
    char *seen; /* Each byte of the file, or UNSEEN. */
};

struct reading *streams_note_open(const char *key, uint64_t size_bytes, uint64_t asked_step);
void streams_check_read(struct reading *reading, uint64_t offset, size_t asked, const char *bytes,
                        size_t got);

/* Of a read that failed in a process that lives. */
void streams_check_failure(const struct reading *reading, copyhold_status status,
                           const char *message);

void streams_note_change(const struct name *name, const struct node *sender);

/* transfers.c */

/* A copy or a move of a file or a tree. */
struct transfer {
    const struct name *source, *destination;
    bool is_move;
    uint64_t step;   /* When it began. */
    bool is_revoked; /* One of its leases may have been. */
};

/* Of the file's newest commit, at the end of the step in which the transfer made it. */
void transfers_check_commit(const struct transfer *transfer, const struct history *history);

/* Of one file at or beneath the source, once the call has succeeded. */
void transfers_check_done(const struct transfer *transfer, const char *key);

/* versions.c */

enum { MAX_VERSION_SIZE = 8 };

/* A version as it was published. */
struct edition {
    struct edition *older;
    uint64_t id;
    int64_t number;
    uint64_t current_step;   /* The last step after which it was current, or 0. */
    uint64_t published_step; /* Likewise, published. */
    size_t count;
    struct name *names[MAX_VERSION_SIZE];
    const struct content *contents[MAX_VERSION_SIZE];
};

struct local;

void versions_begin(void);
void versions_note_row(uint64_t id, const Ledger__Row *before, const Ledger__Row *after);
void versions_check(void);
void versions_check_write(uint64_t id, const struct node *writer);
void versions_check_pin(uint64_t id, const struct node *holder);

/* That the version was current at some moment since `step`. */
void versions_check_switched(int64_t number, uint64_t step);
void versions_check_fetched(int64_t number, bool as_current, const struct local *folder,
                            uint64_t step);
int64_t versions_current(void);
bool versions_is_published(int64_t number);

/* How many versions were published before that one, which is published; or else -1. */
int64_t versions_order(int64_t number);

/* lock_in.c */

/* One file of a manifest. */
struct described {
    const struct described *next;
    const char *series; /* Where the manifest lay. */
    const struct name *name;
    const struct content *content;
};

/* Where the series is now. It starts as SERIES. */
extern const char *series_key;

void lock_in_begin(void);

/* The files in a version's manifest, or NULL if it has none. */
const struct described *lock_in_files(int64_t number);

/* While this is set, storage is being damaged by hand, and is not checked. */
extern bool lock_in_is_suspended;

/* The files of this manifest are about to be deleted by hand. */
void lock_in_excuse(int64_t number);

/* That storage, read with no server, describes only versions that it holds. */
void lock_in_check(void);

/* The number in the pointer file, or -1. */
int64_t lock_in_pointer(void);
bool lock_in_has_manifest(int64_t number);

/* last_word.c */

enum { MAX_NUMBERS = 64, TAG_KINDS = 2 };

extern const char *const tag_names[TAG_KINDS];

/* What a series holds, by storage alone. */
struct shelf {
    int64_t current;
    const struct content *manifests[MAX_NUMBERS]; /* Of the versions that are whole. */
    int64_t tags[TAG_KINDS];                      /* Their numbers, or -1. */
};

void last_word_begin(void);

/* Someone has changed storage or the ledger by hand, so the record may be behind from now on. */
void last_word_allow_differences(bool allowed);

/* That a failure or a warning says that the record is behind only if it may be. */
void last_word_check_message(const char *message);

struct shelf last_word_read(void);

/* That storage holds `expected` after `act`. */
void last_word_check_shelf(const struct shelf *expected, const char *act);

/* That the folder is a copy of that version on storage. */
void last_word_check_copy(int64_t number, const struct local *folder);

/* That the JSON of copyhold_versions() lists just what is on storage, and comes from the record. */
void last_word_check_listing(const char *json);

/* waits.c */

/* A client is about to go on waiting for an answer. */
void waits_check_call(const struct client *client, int64_t started_ms, int64_t deadline_ms);

/* Of a call that failed in a process that lives. */
void waits_check_failure(copyhold_status status, const char *message);

#endif

/* libcopyhold: leases, guarded files, versions and jobs for programs that share storage.
 *
 *     copyhold_session *session;
 *     if (copyhold_connect(NULL, &session) ||
 *         copyhold_put(session, "model.bin", "hdfs:///run/model.bin", NULL))
 *         fprintf(stderr, "%s\n", copyhold_last_error());
 *
 * Options. A struct that starts with `size` may grow at its end in a later release. Start from its
 * _INIT macro, or pass NULL for the defaults. The library keeps no pointer into one after the call,
 * except where this header says so. A struct that the library passes to a callback may grow too.
 *
 * Paths are local paths, or URLs with the scheme file, hdfs, webhdfs, swebhdfs, sftp or s3, which
 * may follow "copyhold+". A URL is taken literally, with no percent-decoding and no globs.
 *
 * Threads. Any thread may use a session, and several at once. End every other handle before its
 * session. Callbacks run on the thread that made the call. After fork(), the child may open new
 * sessions; the old handles fail there with COPYHOLD_INVALID, and ending them only frees memory.
 *
 * The library never prints, exits or installs a signal handler. */
#ifndef COPYHOLD_H
#define COPYHOLD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* Results. Each is also the exit code of the `copyhold` command. */
typedef enum copyhold_status {
    COPYHOLD_OK = 0,
    COPYHOLD_INVALID = 64,     /* A bad argument, or over a limit. */
    COPYHOLD_INCOMPLETE = 65,  /* Incomplete, corrupt or dirty data; a failed proof. */
    COPYHOLD_ABSENT = 66,      /* No such file; no current version. */
    COPYHOLD_UNREACHABLE = 69, /* The server or a store did not answer in time. */
    COPYHOLD_NO_MEMORY = 71,
    COPYHOLD_CONFLICT = 73, /* A lost switch, another's draft, a duplicate rank, a deadlock. */
    COPYHOLD_IO = 74,
    COPYHOLD_TIMEOUT = 75, /* Waiting for a lease or for ranks. */
    COPYHOLD_LOST = 76,    /* A lease, session or job member has ended. */
    COPYHOLD_DENIED = 77,
    COPYHOLD_CONFIG = 78,
    COPYHOLD_INTERRUPTED = 130
} copyhold_status;

typedef struct copyhold_session copyhold_session;
typedef struct copyhold_lease copyhold_lease; /* A lease or a pin. */
typedef struct copyhold_job copyhold_job;
typedef struct copyhold_draft copyhold_draft;
typedef struct copyhold_output copyhold_output;
typedef struct copyhold_writer copyhold_writer;
typedef struct copyhold_reader copyhold_reader;

const char *copyhold_version(void);
const char *copyhold_status_name(copyhold_status status);

/* The URL schemes that this library has a store for, such as "hdfs". Count `index` up from 0 until
 * the result is NULL. */
const char *copyhold_scheme(size_t index);

/* Why this thread's last failed call failed. It stays until another fails, so cleaning up first is
 * safe. It may quote any bytes of a name: see copyhold_printable(). */
const char *copyhold_last_error(void);

/* For a callback to say why it fails: `return copyhold_fail(COPYHOLD_IO, "rsync exited 12");` */
copyhold_status copyhold_fail(copyhold_status status, const char *message);

/* Frees what a function here returned "to be freed". */
void copyhold_free(void *memory);

/* A copy of `text`, to be freed, with control characters and invalid bytes written as \xNN. */
char *copyhold_printable(const char *text);

/* Reads "500ms", "30s", "5m", "2h" or bare seconds. */
copyhold_status copyhold_parse_duration(const char *text, int64_t *duration_ms);

/* ---- Waiting ---- */

#define COPYHOLD_DEFAULT (-1)

typedef struct copyhold_progress {
    size_t size;
    const char *path; /* What is being put, fetched or verified. */
    uint64_t done_bytes;
    uint64_t total_bytes; /* Of a stream's writer: what it has been given so far. */
    uint64_t total_files;
} copyhold_progress;

/* How a call waits. Where a call is given none, it uses its session's, and where it is given one
 * with no callback at all, its session's callbacks. */
typedef struct copyhold_wait {
    size_t size;
    /* The deadline for each wait; 0 tries once. COPYHOLD_DEFAULT is the session's, or else 10
     * minutes, and 2 for a store to show the right bytes. */
    int64_t timeout_ms;
    void *context; /* Passed to the callbacks, each of which may be NULL. */
    /* Asked many times a second. True ends the call with COPYHOLD_INTERRUPTED. */
    bool (*interrupted)(void *context);
    /* Told, now and then, whom or what the call is waiting for, and of anything to warn about. */
    void (*notice)(void *context, const char *text);
    void (*progress)(void *context, const copyhold_progress *progress);
} copyhold_wait;

/* ---- Sessions ---- */

typedef struct copyhold_session_options {
    size_t size;
    /* NULL: $COPYHOLD_CONNECT, ~/.config/copyhold/connect, then /etc/copyhold/connect. */
    const char *connect_file;
    int64_t ttl_ms;            /* How long leases outlive this process. 0: 30 s. */
    const char *program;       /* What others are told that this is. NULL: the program's name. */
    const copyhold_wait *wait; /* Copied. Its context must outlive the session. */
    /* Use no server and no connect file. Such a session reads from storage alone: it serves fetch,
     * verify, get, list, versions, current and find_tag, and is otherwise as one that has ended. */
    bool offline;
} copyhold_session_options;

/* Opens a session, which a thread then renews, and reconnects, until copyhold_close(). */
copyhold_status copyhold_connect(const copyhold_session_options *options,
                                 copyhold_session **session);

/* Ends the session and frees it, whatever the result. Waits up to a TTL for a server that is away.
 * NULL is allowed, here and in every function that ends a handle. */
copyhold_status copyhold_close(copyhold_session *session);

typedef enum copyhold_state {
    COPYHOLD_VALID = 0,
    COPYHOLD_IN_DOUBT = 1, /* The server has not been heard from. Do nothing until it is. */
    COPYHOLD_ENDED = 2
} copyhold_state;

copyhold_state copyhold_session_state(copyhold_session *session);

/* For supervisors: returns once the session has been renewed, or it, a lease or a job of it has
 * ended, since *seen, or after `timeout_ms`. Updates *seen, which starts at 0. */
void copyhold_await_news(copyhold_session *session, uint64_t *seen, int64_t timeout_ms);

/* The one name by which the server knows `path`, to be freed. */
copyhold_status copyhold_resolve(copyhold_session *session, const char *path, char **canonical);

/* ---- Leases ---- */

typedef struct copyhold_lease_request {
    size_t size;
    const char *const *paths; /* Each covers all beneath it. */
    size_t path_count;
    bool shared;
    int64_t hold_limit_ms; /* If not 0, the lease ends this long after its grant. */
    const copyhold_wait *wait;
} copyhold_lease_request;

/* Waits until every path in `request` is granted, or its deadline passes. Finishes first any write
 * beneath them whose writer died after its commit. On NFS, drops what is cached about each path
 * and the names directly in it.
 *
 * On COPYHOLD_OK the caller owns *lease and ends it with copyhold_release(). On any other result
 * nothing is held or queued. Leases of one session conflict like any others. */
copyhold_status copyhold_acquire(copyhold_session *session, const copyhold_lease_request *request,
                                 copyhold_lease **lease);

/* Frees the lease, without waiting for the server. COPYHOLD_LOST if it had already ended. */
copyhold_status copyhold_release(copyhold_lease *lease);

/* The fencing token: higher than that of every earlier lease that conflicts with this one. */
uint64_t copyhold_lease_token(const copyhold_lease *lease);

/* Whether the lease may be used now. Does no I/O. If `valid_until_ms` is not NULL it gets the time
 * on CLOCK_BOOTTIME, in milliseconds, up to which no conflicting lease can be granted. */
copyhold_state copyhold_lease_state(const copyhold_lease *lease, int64_t *valid_until_ms);

/* Waits while the lease is in doubt. COPYHOLD_OK if it is valid, COPYHOLD_LOST if it has ended. */
copyhold_status copyhold_lease_check(const copyhold_lease *lease, const copyhold_wait *wait);

/* A detached lease belongs to no process. It lasts `ttl_ms` (0: 30 s) from its grant or its last
 * renewal. Any session of the same user may renew or release it. Renewing with 0 keeps its TTL. */
copyhold_status copyhold_acquire_detached(copyhold_session *session,
                                          const copyhold_lease_request *request, int64_t ttl_ms,
                                          uint64_t *token);
copyhold_status copyhold_renew_detached(copyhold_session *session, uint64_t token, int64_t ttl_ms,
                                        const copyhold_wait *wait);
copyhold_status copyhold_release_detached(copyhold_session *session, uint64_t token,
                                          const copyhold_wait *wait);

/* Ends a lease. Its paths pass on when its holder has released it or must have stopped using it,
 * and at once if it is detached. */
copyhold_status copyhold_revoke(copyhold_session *session, uint64_t token,
                                const copyhold_wait *wait);

/* ---- Guarded files ---- */

/* Copies bytes in place of the library, which then proves that they arrived. */
typedef struct copyhold_copier {
    size_t size;
    void *context;
    /* Copies one local file to a staging name, spelt with the scheme and host that the caller
     * wrote. The copy may go on after this returns, while `lease` is valid. */
    copyhold_status (*copy)(void *context, const copyhold_lease *lease, const char *source,
                            const char *destination);
    /* Called once before the lease is released, if `copy` was: end any copy that still runs.
     * May be NULL. */
    void (*stop)(void *context);
} copyhold_copier;

typedef enum copyhold_file_state {
    COPYHOLD_FILE_SEALED = 0,     /* Written through Copyhold; from verify, also found whole. */
    COPYHOLD_FILE_UNVERIFIED = 1, /* Copyhold has no seal for it. */
    COPYHOLD_FILE_UNFINISHED = 2, /* Committed, and readable, but not yet under its final name. */
    COPYHOLD_FILE_DIRTY = 3,      /* An in-place write began and was not sealed. */
    COPYHOLD_FILE_MISSING = 4,    /* Sealed, but not in the store. */
    COPYHOLD_FILE_CORRUPT = 5,    /* Sealed, but the store has other bytes. */
    COPYHOLD_FILE_REMOVED = 6,
    COPYHOLD_FILE_FOLDER = 7
} copyhold_file_state;

const char *copyhold_file_state_name(copyhold_file_state state);

typedef struct copyhold_file {
    size_t size;
    const char *path; /* In full, with the scheme and host that the caller wrote. */
    const char *name; /* Beneath the path that the caller named; for that path, its last part. */
    copyhold_file_state state;
    uint64_t size_bytes;
    uint32_t crc32c;       /* 0 without a seal. */
    const uint8_t *sha256; /* 32 bytes, or NULL. */
    uint64_t token;        /* Of its last commit, or 0. */
    int64_t committed_ms;  /* Since the epoch, or 0. */
    int64_t version;       /* The version that it belongs to, or COPYHOLD_NO_VERSION. */
    const char *detail;    /* What is wrong with it, or "". */
    bool skipped;          /* With `update`: the destination had it already. */
} copyhold_file;

/* What a write does about a source that a process of this machine still has open for writing. */
typedef enum copyhold_open_sources {
    /* A write into a version waits for the close, for 30 s in all or its timeout if that is less.
     * Then, like any other write, it goes on with a notice. */
    COPYHOLD_OPEN_WAIT = 0,
    COPYHOLD_OPEN_WARN = 1,  /* Go on at once, with the notice. */
    COPYHOLD_OPEN_IGNORE = 2 /* Do not look: the caller wrote the sources, and has finished. */
} copyhold_open_sources;

/* What a get or a fetch does about other files in the folder that it delivers into. */
typedef enum copyhold_leftovers {
    COPYHOLD_LEFTOVERS_WARN = 0,
    /* Make the folder equal to the source. COPYHOLD_INVALID for a home, a root, a parent of the
     * working folder, and a folder that holds the source, a series or a mount. */
    COPYHOLD_LEFTOVERS_DELETE = 1,
    COPYHOLD_LEFTOVERS_IGNORE = 2
} copyhold_leftovers;

/* One struct serves every call that touches a store. Each reads the fields that apply to it. */
typedef struct copyhold_file_options {
    size_t size;
    const copyhold_wait *wait;
    /* The token of a lease that the caller holds on the path, as for a read-modify-write. The call
     * then works under it instead of waiting for it. 0: $COPYHOLD_TOKEN, if that is set. */
    uint64_t within;
    copyhold_draft *draft;         /* Writes: the files join this draft. */
    const copyhold_copier *copier; /* Writes: NULL lets the library copy. */
    bool sha256;                   /* Writes: seal with SHA-256 as well as CRC32C. */
    bool sealed;                   /* Reads: refuse a file that has no seal. */
    bool recursive;                /* List and remove: go beneath the first level. */
    uint32_t min_replicas;         /* Writes to HDFS: live replicas to wait for. 0: one. */
    uint32_t parallel;             /* Files to move at once. 0: the library's choice. */
    /* Told of each file written, read, removed, listed, verified or adopted. May be NULL. */
    void (*each_file)(void *context, const copyhold_file *file);
    void *context;
    copyhold_open_sources open_sources;
    copyhold_leftovers leftovers;
    /* Writes and switches: refuse, instead of giving a notice, a source that is still being written
     * and a file in the draft's folder that the version lacks (COPYHOLD_INCOMPLETE), and a name
     * that another rank wrote with other bytes (COPYHOLD_CONFLICT). A draft that is opened so stays
     * so. */
    bool strict;
    bool replaces; /* Writes into a draft: to replace another rank's file is intended. */
    /* Put, get and copy: skip each file that the destination already has whole, with the same seal.
     * A tree is then written in several commits, so that an interrupted copy can resume. */
    bool update;
    /* Readers: the whole file will be read in order, so fetch ahead without limit. */
    bool sequential;
    /* Fetches: only the files whose names in the version match one of `include`, if there are any,
     * and none of `exclude`. They are patterns as for fnmatch(), in which * matches slashes too. */
    const char *const *include;
    size_t include_count;
    const char *const *exclude;
    size_t exclude_count;
} copyhold_file_options;

/* Copies a local file or tree to `destination`, its full new name, in one commit. Readers see all
 * of the old bytes or all of the new. A tree adds and replaces files, and removes none. A file goes
 * into a `destination` that ends in a slash or is ".". COPYHOLD_INCOMPLETE if the source is
 * rewritten meanwhile. */
copyhold_status copyhold_put(copyhold_session *session, const char *source, const char *destination,
                             const copyhold_file_options *options);

/* The same for several files and trees, each to `folder`/<its name>, in one commit. */
copyhold_status copyhold_put_into(copyhold_session *session, const char *const *sources,
                                  size_t source_count, const char *folder,
                                  const copyhold_file_options *options);

/* The same, but each goes to `folder`/`names`[i], which may have slashes in it. */
copyhold_status copyhold_put_files(copyhold_session *session, const char *const *sources,
                                   const char *const *names, size_t count, const char *folder,
                                   const copyhold_file_options *options);

/* Waits, as a publish would, for the files of a local file or tree to be closed. For a caller who
 * lists a folder by itself. One that stays open is no failure. */
copyhold_status copyhold_await_source(copyhold_session *session, const char *source,
                                      const copyhold_file_options *options);

/* Copies a file or tree to the local name `destination`, which is read as by copyhold_put(). No
 * file appears there until all have been verified. COPYHOLD_ABSENT only if nothing was committed
 * and nothing is there. */
copyhold_status copyhold_get(copyhold_session *session, const char *source, const char *destination,
                             const copyhold_file_options *options);

/* The same for one file that fits in memory. *bytes is to be freed, and is followed by a NUL. */
copyhold_status copyhold_put_bytes(copyhold_session *session, const void *bytes, size_t count,
                                   const char *destination, const copyhold_file_options *options);
copyhold_status copyhold_get_bytes(copyhold_session *session, const char *source, void **bytes,
                                   size_t *count, const copyhold_file_options *options);

/* Copies a file, or with `recursive` a tree, from one stored path to another, which is read as by
 * copyhold_put(). The two may be in different stores. The bytes are verified as they pass. */
copyhold_status copyhold_copy(copyhold_session *session, const char *source,
                              const char *destination, const copyhold_file_options *options);

/* Copies a file or a tree, and then removes it. Whenever it is stopped, the bytes are under at
 * least one of the two names. COPYHOLD_CONFLICT for a file of a published version. */
copyhold_status copyhold_move(copyhold_session *session, const char *source,
                              const char *destination, const copyhold_file_options *options);

/* Removes a file, or with `recursive` a tree, so that no late write brings it back. Of a symbolic
 * link it removes only the link. */
copyhold_status copyhold_remove(copyhold_session *session, const char *path,
                                const copyhold_file_options *options);

/* Tells `each_file` of a file, or of what is in a folder, ordered by name, without Copyhold's own
 * folders. copyhold_stat() tells it of the path itself. Neither takes a lease or reads bytes. */
copyhold_status copyhold_list(copyhold_session *session, const char *path,
                              const copyhold_file_options *options);
copyhold_status copyhold_stat(copyhold_session *session, const char *path,
                              const copyhold_file_options *options);

/* Work that is done under a lease. It may go on only while `lease` is valid. */
typedef struct copyhold_action {
    size_t size;
    void *context;
    copyhold_status (*run)(void *context, const copyhold_lease *lease);
    void (*stop)(void *context); /* As a copier's. */
} copyhold_action;

/* Marks `path` dirty, lets `action` write it in place, and seals it: as the local file or tree
 * `expected`, once the store shows those bytes, or if that is NULL as whatever is there. */
copyhold_status copyhold_write(copyhold_session *session, const char *path, const char *expected,
                               const copyhold_action *action, const copyhold_file_options *options);

/* Verifies a file or tree where it lies, then runs `action` under a shared lease. */
copyhold_status copyhold_read(copyhold_session *session, const char *path,
                              const copyhold_action *action, const copyhold_file_options *options);

/* Checks every file against its seal. COPYHOLD_INCOMPLETE if any is missing, corrupt or dirty. */
copyhold_status copyhold_verify(copyhold_session *session, const char *path,
                                const copyhold_file_options *options);

/* Makes the record of each series at or beneath `path` equal to storage, in one step, and seals
 * other files as they are. */
copyhold_status copyhold_adopt(copyhold_session *session, const char *path,
                               const copyhold_file_options *options);

/* The same for one series, only if it differs: safe at the start of every rank. Otherwise it takes
 * no lease and needs only the right to read. COPYHOLD_CONFLICT, leaving the decision to
 * copyhold_adopt(), where it would empty the record, overrule a SHA-256 or take the series from
 * another server. `adopted` may be NULL. */
copyhold_status copyhold_adopt_if_needed(copyhold_session *session, const char *series,
                                         const copyhold_file_options *options, bool *adopted);

/* Drops the server's record of everything at or beneath `path`. The files stay. */
copyhold_status copyhold_forget(copyhold_session *session, const char *path,
                                const copyhold_file_options *options);

/* ---- Streams ----
 *
 * A stream moves bytes straight between the caller and the store. With `hadoop fs`, a copier or a
 * 0.1 server it goes through a temporary file instead, and behaves the same. One thread at a time
 * may use a stream. The callbacks in `options` are used only while it opens: each later call takes
 * its own `wait`. */

/* Starts a new file. Until the commit nobody sees it, and nobody waits for it, except the switch of
 * a draft that it joins. End it with copyhold_writer_commit() or copyhold_writer_abort(). */
copyhold_status copyhold_writer_open(copyhold_session *session, const char *destination,
                                     const copyhold_file_options *options,
                                     copyhold_writer **writer);

/* Appends all the bytes. After a failure, every later write and the commit fail too. */
copyhold_status copyhold_writer_write(copyhold_writer *writer, const void *bytes, size_t count,
                                      const copyhold_wait *wait);

/* For a caller who must seek or read after all: brings what was written back into a temporary file,
 * verified, and gives that file's descriptor, which the writer owns. The commit then puts whatever
 * is in that file. */
copyhold_status copyhold_writer_descriptor(copyhold_writer *writer, const copyhold_wait *wait,
                                           int *fd);

/* Proves the bytes, takes the path's lease, and commits. Frees the writer, whatever the result. If
 * `file` is not NULL it is told of the file, as `each_file` would be. */
copyhold_status copyhold_writer_commit(copyhold_writer *writer, const copyhold_wait *wait,
                                       void (*file)(void *context, const copyhold_file *file),
                                       void *context);

/* Frees the writer, and leaves the destination as it was. */
void copyhold_writer_abort(copyhold_writer *writer);

/* Opens one file. The reader keeps the bytes that it opened: when someone wants to replace or
 * remove the file, the library first copies it to a temporary file, and they wait only for that. */
copyhold_status copyhold_reader_open(copyhold_session *session, const char *source,
                                     const copyhold_file_options *options,
                                     copyhold_reader **reader);
uint64_t copyhold_reader_size(const copyhold_reader *reader);

/* Reads `count` bytes at `offset`, or fewer at the end of the file. Each has been verified. A file
 * whose seal has no chunk checksums, or has a SHA-256, is first copied and verified whole. */
copyhold_status copyhold_reader_read(copyhold_reader *reader, uint64_t offset, void *bytes,
                                     size_t count, size_t *got, const copyhold_wait *wait);

/* Makes a verified temporary copy, as for mmap(), and gives its descriptor, which the reader owns.
 */
copyhold_status copyhold_reader_descriptor(copyhold_reader *reader, const copyhold_wait *wait,
                                           int *fd);

/* After fork(): opens in the child's `session` the same bytes as `inherited` has open. If they are
 * gone, since the parent closed its reader and the file was then replaced, COPYHOLD_LOST. */
copyhold_status copyhold_reader_reopen(copyhold_session *session, const copyhold_reader *inherited,
                                       const copyhold_wait *wait, copyhold_reader **reader);
void copyhold_reader_close(copyhold_reader *reader);

/* ---- Versions ----
 *
 * Storage has the last word. Where it has a version, a pointer or a tag that the server's record
 * cannot explain, reads go by its manifests, with a notice. Whatever writes, switches, pins or
 * deletes there is COPYHOLD_CONFLICT until the series is adopted. */

#define COPYHOLD_NO_VERSION (-1)
#define COPYHOLD_CURRENT (-1)
#define COPYHOLD_ANY_VERSION (-2)
#define COPYHOLD_NEXT (-3) /* For a draft or a publish: one above every version, or 1. */

typedef struct copyhold_version_options {
    size_t size;
    const copyhold_file_options *files; /* How to wait and how to move bytes. */
    copyhold_job *job;                  /* Whose draft it is. NULL: anyone's who has no job. */
    const char *pointer;                /* The pointer file's name. NULL: as before, or CURRENT. */
    uint32_t keep; /* After a switch, and in gc: keep the versions last published, so many. */
    /* What a draft must have before its switch: a finished share from each of so many ranks, and
     * these files, named relative to the series. */
    uint32_t ranks;
    const char *const *expected;
    size_t expected_count;
    /* Further rules of retention. A version stays if any rule keeps it, or if it is current, tagged
     * or pinned. With no rule, all stay. */
    uint64_t keep_every;  /* Keep those whose numbers are multiples of this. */
    uint32_t keep_best;   /* Keep so many with the lowest numbers in their metadata, */
    const char *best_key; /* under this key, */
    bool best_is_highest; /* or with the highest. */
    /* Publishing: each is "KEY=VALUE". It is that of the rank that switches, which is rank 0. */
    const char *const *meta;
    size_t meta_count;
    int64_t *published;  /* copyhold_publish(): gets the version's number. May be NULL. */
    bool verify;         /* copyhold_switch(): first read every byte, and not only the sizes. */
    bool dry_run;        /* gc: change nothing, and tell what would be done. */
    bool each_series;    /* gc: treat every series beneath the path as if it were named. */
    bool forget_missing; /* gc: drop the records of what was deleted by hand. */
    /* copyhold_draft_switch(): the caller has seen that a source was still being written. Retention
     * then also keeps the last version whose sources were all closed. */
    bool had_open_source;
    /* As `expected`, but named relative to the version's own folder, as "_SUCCESS" is. */
    const char *const *required;
    size_t required_count;
} copyhold_version_options;

/* Every rank of the job calls this with its own sources, or none. Puts each at
 * `series`/v<version>/<its name>, and returns when all ranks have and the version is current. A
 * failure ends the job's attempt. With no job the caller is a job of one. */
copyhold_status copyhold_publish(copyhold_session *session, const char *series, int64_t version,
                                 const char *const *sources, size_t source_count,
                                 const copyhold_version_options *options);

/* The steps of a publish, for writers that need them apart. Files join the draft through
 * copyhold_file_options, may lie anywhere in the series, and count while this session lives. */
copyhold_status copyhold_draft_open(copyhold_session *session, const char *series, int64_t version,
                                    const copyhold_version_options *options,
                                    copyhold_draft **draft);
int64_t copyhold_draft_version(const copyhold_draft *draft);
/* Says that this rank's files are all there. */
copyhold_status copyhold_draft_finish(copyhold_draft *draft, const copyhold_wait *wait);
/* Holds back the switch, by any rank, until copyhold_release(). Each write into the draft does this
 * for itself: call it for a file that is being made, and will be put later. *pin is NULL if the
 * server is too old. */
copyhold_status copyhold_draft_pin(copyhold_draft *draft, const copyhold_wait *wait,
                                   copyhold_lease **pin);
/* Waits for the writes into the draft that are under way, and makes it current, if what was current
 * when it was opened still is. */
copyhold_status copyhold_draft_switch(copyhold_draft *draft,
                                      const copyhold_version_options *options);
/* Both of those, as copyhold_publish() does them: with a `job`, every rank calls this. */
copyhold_status copyhold_draft_publish(copyhold_draft *draft,
                                       const copyhold_version_options *options);
/* Makes this session's files in the draft no longer count. */
copyhold_status copyhold_draft_discard(copyhold_draft *draft, const copyhold_wait *wait);
/* Frees the handle. The files go on counting. */
void copyhold_draft_close(copyhold_draft *draft);

/* An output is a folder that some other program, such as Spark, writes straight to the store. Its
 * files then join a draft by being renamed, and no byte is uploaded again. End it before its draft,
 * with copyhold_output_commit() or copyhold_output_abort(). */
copyhold_status copyhold_output_open(copyhold_draft *draft, const copyhold_file_options *options,
                                     copyhold_output **output);

/* The folder that the program is to make. No other output ever has that name. */
const char *copyhold_output_path(const copyhold_output *output);

/* The program may write while this is valid. */
const copyhold_lease *copyhold_output_lease(const copyhold_output *output);

/* Chooses one file, `source` beneath the output's folder, to be `name` in the version. Once any is
 * chosen, the others are left out. If `crc32c` is not NULL the caller vouches that the file is
 * closed and has that checksum, and on HDFS it is not read. */
copyhold_status copyhold_output_add(copyhold_output *output, const char *source, const char *name,
                                    uint64_t size_bytes, const uint32_t *crc32c);

/* Waits until every file is closed, seals it as it is, and moves it into the draft's "v<N>/". Frees
 * the output, and deletes what is left of its folder, whatever the result. COPYHOLD_INCOMPLETE if
 * there is no file, or if `options` has no job of several ranks and a `required` one is missing. */
copyhold_status copyhold_output_commit(copyhold_output *output,
                                       const copyhold_version_options *options);
void copyhold_output_abort(copyhold_output *output);

/* Rolls back or forward to a published version, if `from` is current or is COPYHOLD_ANY_VERSION.
 * COPYHOLD_INCOMPLETE, with nothing changed, if the version is not whole on storage. */
copyhold_status copyhold_switch(copyhold_session *session, const char *series, int64_t version,
                                int64_t from, const copyhold_version_options *options);

/* COPYHOLD_ABSENT if neither the record nor storage has a published version. If the store cannot be
 * reached, this, copyhold_versions() and copyhold_watch() go by the record, with a notice. */
copyhold_status copyhold_current(copyhold_session *session, const char *series, int64_t *version,
                                 const copyhold_wait *wait);

/* Gives a JSON object, to be freed, with "path", "current" and "versions". */
copyhold_status copyhold_versions(copyhold_session *session, const char *series,
                                  const copyhold_wait *wait, char **json);

/* Gives a JSON object, to be freed, whose "series" sums up each at or beneath `path`. With NULL,
 * each that the user may read. */
copyhold_status copyhold_series(copyhold_session *session, const char *path,
                                const copyhold_wait *wait, char **json);

/* Resolves a version, or COPYHOLD_CURRENT, and defers its drop until copyhold_release(). */
copyhold_status copyhold_pin(copyhold_session *session, const char *series, int64_t version,
                             const copyhold_wait *wait, copyhold_lease **pin);
int64_t copyhold_pin_version(const copyhold_lease *pin);

/* Makes a verified copy of a version's files in the local folder `destination`, without their
 * "v<N>/". If `fetched` is not NULL it gets the version's number. */
copyhold_status copyhold_fetch(copyhold_session *session, const char *series, int64_t version,
                               const char *destination, int64_t *fetched,
                               const copyhold_file_options *options);

/* A tag names one publication of a version, and keeps it from retention. It starts with a letter.
 * Giving it to another version moves it. */
copyhold_status copyhold_tag(copyhold_session *session, const char *series, int64_t version,
                             const char *tag, const copyhold_file_options *options);
copyhold_status copyhold_untag(copyhold_session *session, const char *series, const char *tag,
                               const copyhold_file_options *options);
copyhold_status copyhold_find_tag(copyhold_session *session, const char *series, const char *tag,
                                  int64_t *version, const copyhold_wait *wait);

/* As copyhold_pin() and copyhold_fetch(), for the version that has the tag. */
copyhold_status copyhold_pin_tag(copyhold_session *session, const char *series, const char *tag,
                                 const copyhold_wait *wait, copyhold_lease **pin);
copyhold_status copyhold_fetch_tag(copyhold_session *session, const char *series, const char *tag,
                                   const char *destination, int64_t *fetched,
                                   const copyhold_file_options *options);

/* Deletes one version. COPYHOLD_CONFLICT if it is current, tagged or pinned. */
copyhold_status copyhold_drop(copyhold_session *session, const char *series, int64_t version,
                              const copyhold_file_options *options);

/* Deletes every version, the current and the tagged ones too, and then the series' own files and
 * its record. Other files stay. COPYHOLD_CONFLICT while a version is pinned or being written. */
copyhold_status copyhold_drop_all(copyhold_session *session, const char *series,
                                  const copyhold_file_options *options);

/* Finishes interrupted writes and deletes debris at and beneath `path`. In a series it also drops
 * abandoned drafts and the versions that no rule keeps. Gives a JSON object, to be freed, of what
 * it did: "dropped" and "deferred" list versions; "repaired", "swept" and "forgotten" count. `json`
 * may be NULL. With `each_series`, "series" has the first two for each, with its "path". A series
 * that fails then holds up no other, and there is an object though the result is that failure. */
copyhold_status copyhold_gc(copyhold_session *session, const char *path,
                            const copyhold_version_options *options, char **json);

/* Tries, in `folder`, what the guard relies on and some S3 servers lack, and reads the bucket's
 * settings. Gives a JSON list, to be freed, of objects with "check", "detail", "remedy" and a
 * "result" of "ok", "warning" or "failed". For other stores the list is empty. */
copyhold_status copyhold_examine_store(copyhold_session *session, const char *folder,
                                       const copyhold_wait *wait, char **json);

/* Waits for the first switch after *cursor, which starts at 0, and moves the cursor past it. From
 * 0 the current version, if there is one, comes at once. */
copyhold_status copyhold_watch(copyhold_session *session, const char *series, uint64_t *cursor,
                               int64_t *version, const copyhold_wait *wait);

/* Waits until the current version is another than at the last call with *cursor, which starts at 0,
 * and pins it. Unlike copyhold_watch() it skips those that came and went meanwhile. */
copyhold_status copyhold_follow(copyhold_session *session, const char *series, uint64_t *cursor,
                                const copyhold_wait *wait, copyhold_lease **pin);

/* ---- Jobs ---- */

typedef struct copyhold_job_options {
    size_t size;
    const char *name; /* NULL, and COPYHOLD_DEFAULT for the numbers: ask the launcher. */
    int32_t rank;
    int32_t world;
    int32_t restart; /* A higher count than the running attempt's ends that attempt. */
    const copyhold_wait *wait;
    /* The caller worked `rank` and `world` out from the launcher's, as by starting several ranks in
     * each task. So the launcher still tells this job from another of its name. */
    bool follows_launcher;
    /* If not 0, the attempt is ended when no rank has reported progress, waited for a lease or
     * worked on a transfer for `stall_ms`, or when the first report takes longer than `start_ms`.
     */
    int64_t stall_ms;
    int64_t start_ms;
} copyhold_job_options;

/* Joins a job as one rank. With no launcher and no options, the process is a fresh job of one. */
copyhold_status copyhold_join(copyhold_session *session, const copyhold_job_options *options,
                              copyhold_job **job);

/* Frees the handle, without waiting for the server. A `failure` other than NULL ends the attempt,
 * and the others are told it. With none, COPYHOLD_LOST if the attempt had already ended. */
copyhold_status copyhold_leave(copyhold_job *job, const char *failure);

const char *copyhold_job_name(const copyhold_job *job);
int32_t copyhold_job_rank(const copyhold_job *job);
int32_t copyhold_job_world(const copyhold_job *job);
uint64_t copyhold_job_attempt(const copyhold_job *job); /* The same in all ranks; never reused. */

/* Children that are given this in $COPYHOLD_MEMBER share the rank instead of claiming it. */
uint64_t copyhold_job_member(const copyhold_job *job);

/* COPYHOLD_LOST, with the reason, once the attempt is known to have ended. Does no I/O. */
copyhold_status copyhold_job_check(const copyhold_job *job);

#define COPYHOLD_NO_STEP (-1)

/* Reports the step that this rank has reached. Call it at every step: the report goes with the
 * session's next renewal. COPYHOLD_NO_STEP says that the rank has left its training loop, and is
 * not to be timed. */
copyhold_status copyhold_job_progress(copyhold_job *job, int64_t step);

/* Every rank calls this after each step, with the same rising numbers. Once any has passed
 * `wants_to`, as after a signal, *should becomes true at one step in all of them. Only then does
 * the call wait for the server. It reports progress too. COPYHOLD_LOST if the attempt has ended. */
copyhold_status copyhold_job_should_stop(copyhold_job *job, int64_t step, bool wants_to,
                                         bool *should, const copyhold_wait *wait);

/* For supervisors, who call these from the start, and do no I/O. The first is whether the ranks
 * have agreed on a step to stop at. The second is NULL, or says how the attempt has stalled, and is
 * to be freed. The server ends a stalled attempt after 15 s, unless a rank does so with more to
 * say. */
bool copyhold_job_is_stopping(const copyhold_job *job);
char *copyhold_job_stall(const copyhold_job *job);

/* Returns when every rank is waiting at `name`. A timeout's message lists the missing ranks. */
copyhold_status copyhold_barrier(copyhold_job *job, const char *name, const copyhold_wait *wait);

typedef struct copyhold_value {
    const char *bytes; /* Followed by a NUL. */
    size_t count;
} copyhold_value;

/* A barrier that gives every rank's value, by rank. *values is one block, to be freed. */
copyhold_status copyhold_gather(copyhold_job *job, const char *name, const void *bytes,
                                size_t count, copyhold_value **values, const copyhold_wait *wait);

/* Runs `action` in one rank of the job, or of each node, while the others wait. If it fails or
 * dies, only that rank is told, and another takes over. Success is remembered for a week; on
 * each node, only until the job is restarted or requeued. */
copyhold_status copyhold_once(copyhold_job *job, const char *key, bool each_node,
                              const copyhold_action *action, const copyhold_wait *wait);

/* ---- Launchers ---- */

/* What the environment says of this process. Where launchers nest, the innermost speaks. */
typedef struct copyhold_launch {
    size_t size;
    /* "copyhold" (its `exec`), "torchrun", "env" (RANK and WORLD_SIZE, as from DeepSpeed),
     * "kubeflow", "openmpi", "mpich", "pals", "jsrun", "srun", "pmi", "pbsdsh", "kubernetes" or
     * "none". */
    const char *launcher;
    const char *job; /* $COPYHOLD_JOB, the launcher's, or else the scheduler's. May be NULL. */
    int32_t rank;
    int32_t world;      /* COPYHOLD_DEFAULT if neither the launcher nor $COPYHOLD_WORLD says. */
    int32_t local_rank; /* Among the ranks on this node, or COPYHOLD_DEFAULT if it does not say. */
    int32_t restart;
    const char *explanation; /* For people: which variables gave what, and which were ignored. */
    /* A wrapper that sets $COPYHOLD_MEMBER sets $COPYHOLD_OUTER to this, so that its children can
     * tell a launcher that was started inside it from one that was around it. */
    const char *outer;
    uint64_t member; /* $COPYHOLD_MEMBER; or 0, also if that rank only submitted this job. */
} copyhold_launch;

/* Needs no session. *launch is one block, to be freed. COPYHOLD_CONFIG, naming the variables, if
 * they are malformed or contradict each other. */
copyhold_status copyhold_detect_launcher(copyhold_launch **launch);

/* Whether this rank is one that logs, if `choice` is "main" (rank 0), "local_main" (the first on
 * each node) or "all". NULL: $COPYHOLD_LOG_RANKS, or else "main". For a number that is
 * COPYHOLD_DEFAULT it asks the launcher. */
copyhold_status copyhold_should_log(const char *choice, int32_t rank, int32_t local_rank,
                                    bool *should);

/* ---- Reports ---- */

typedef struct copyhold_query {
    size_t size;
    const char *path; /* Only what overlaps this. NULL, here and below, matches all. */
    const char *job;
    const char *user;
    const char *host;
    uint32_t limit; /* Only so many: the newest events, or the oldest leases. 0 for all. */
    const copyhold_wait *wait;
} copyhold_query;

/* Gives a JSON object, to be freed, on one topic: "status", "leases", "why", "jobs", "series",
 * "files" (of a series' current version), "history" or "users". It has "truncated": true if it
 * leaves out leases. Later releases only add keys to it. */
copyhold_status copyhold_report(copyhold_session *session, const char *topic,
                                const copyhold_query *query, char **json);

/* ---- Administration ---- */

typedef struct copyhold_user {
    size_t size;
    const char *name;
    bool admin;              /* May do and see everything. */
    const char *const *read; /* Paths, each covering all beneath it. */
    size_t read_count;
    const char *const *write; /* These may be read too. */
    size_t write_count;
    const copyhold_wait *wait;
} copyhold_user;

/* Gives the text of the new user's connect file, to be freed. It holds the only copy of their
 * token, and this session's addresses. */
copyhold_status copyhold_add_user(copyhold_session *session, const copyhold_user *user,
                                  char **connect_text);

/* Add the rights in `user` to those that the user of that name has, or take them away. Both apply
 * to open sessions at once, and a lease that the user may no longer hold is ended. To revoke is
 * COPYHOLD_CONFLICT if a wider right would still allow the same. */
copyhold_status copyhold_grant_rights(copyhold_session *session, const copyhold_user *user);
copyhold_status copyhold_revoke_rights(copyhold_session *session, const copyhold_user *user);

/* The user's connections close at once, and their leases run out. */
copyhold_status copyhold_remove_user(copyhold_session *session, const char *name,
                                     const copyhold_wait *wait);

/* Writes a copy of the server's ledger to a local file, for `copyhold-server --restore`. An
 * earlier file is replaced only by a whole one. `size_bytes` may be NULL. */
copyhold_status copyhold_backup(copyhold_session *session, const char *path, uint64_t *size_bytes,
                                const copyhold_wait *wait);

/* Makes a standby the active server: the one at `address`, or with NULL the first. Returns once
 * that one answers, and gives its address, to be freed. `active` may be NULL. COPYHOLD_CONFLICT if
 * another has taken over instead. */
copyhold_status copyhold_handover(copyhold_session *session, const char *address, char **active,
                                  const copyhold_wait *wait);

/* ---- Initialisers ---- */

/* clang-format off */
#define COPYHOLD_WAIT_INIT            {.size = sizeof(copyhold_wait), .timeout_ms = COPYHOLD_DEFAULT}
#define COPYHOLD_SESSION_OPTIONS_INIT {.size = sizeof(copyhold_session_options)}
#define COPYHOLD_LEASE_REQUEST_INIT   {.size = sizeof(copyhold_lease_request)}
#define COPYHOLD_COPIER_INIT          {.size = sizeof(copyhold_copier)}
#define COPYHOLD_FILE_OPTIONS_INIT    {.size = sizeof(copyhold_file_options)}
#define COPYHOLD_ACTION_INIT          {.size = sizeof(copyhold_action)}
#define COPYHOLD_VERSION_OPTIONS_INIT {.size = sizeof(copyhold_version_options)}
#define COPYHOLD_QUERY_INIT           {.size = sizeof(copyhold_query)}
#define COPYHOLD_USER_INIT            {.size = sizeof(copyhold_user)}
#define COPYHOLD_JOB_OPTIONS_INIT     {.size = sizeof(copyhold_job_options), .rank = COPYHOLD_DEFAULT, \
                                       .world = COPYHOLD_DEFAULT, .restart = COPYHOLD_DEFAULT}
/* clang-format on */

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif

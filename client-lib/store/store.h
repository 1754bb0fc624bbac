/* Where bytes are kept: a mounted filesystem, HDFS, an SFTP server or S3, behind one interface.
 *
 * A store may report success before the data is whole. So each call only reports what the store
 * said, and the guard decides what that proves. Any change may also land late, after its call
 * has failed or timed out.
 *
 * A path here is absolute within the store and spelt as the store keeps it: path_root_length()
 * bytes into a canonical path. Calls take batches, because `hadoop fs` starts a JVM for each.
 * The items of a batch are independent, and run in any order or in parallel. An outcome that the
 * guard expects is reported in the item. Anything else fails the call, and leaves each item done
 * or not.
 *
 * A store that does not answer, or says to try later, is retried for `store_wait_ms` and is then
 * STATUS_UNREACHABLE. One thread at a time uses a `struct store`. */
#ifndef STORE_STORE_H
#define STORE_STORE_H

#include "proto/common/deadline.h"

#include <stddef.h>

struct store;
struct chunk_tables;

/* The CRC32C of each `chunk_bytes` of a file, by which part of it can be verified. The last chunk
 * may be short. A `count` of 0 means that there is no table: the file is one chunk, or is old.
 *
 * A table never owns its `crcs`, so a seal is copied by assignment and is never freed. Those that a
 * store fills in belong to the store, and last until store_close() or store_pool_give(). */
struct chunk_table {
    uint64_t chunk_bytes;
    uint32_t count;
    const uint32_t *crcs;
};

/* What a file must contain. */
struct seal {
    uint64_t size_bytes;
    uint32_t crc32c;
    bool has_sha256;
    uint8_t sha256[32];
    struct chunk_table chunks;
};

/* Whether they agree in everything that both state, apart from their chunk tables. */
bool seal_matches(const struct seal *a, const struct seal *b);

struct store_settings {
    const char *scheme;         /* One of those in schemes.h. */
    const char *authority;      /* "[user@]host[:port]" as the user wrote it, or "". */
    const char *const *webhdfs; /* For "hdfs": NameNode URLs from the server's configuration. */
    size_t webhdfs_count;
    bool is_sole_cluster;           /* The server takes every HDFS URL for one cluster. */
    const char *cluster_name;       /* What its configuration calls the cluster, or NULL. */
    const char *const *authorities; /* The other names that it has there. */
    size_t authority_count;
    unsigned min_replicas;           /* Live replicas that a proof asks of each block. 0 means 1. */
    unsigned parallel;               /* Files moved at once. 0 means the driver's choice. */
    const struct deadline *deadline; /* Outlives the store. */
    /* Told of each further run of bytes moved, on the calling thread. Negative when a transfer
     * starts over. May be NULL. */
    void (*moved)(void *context, int64_t count_bytes);
    void *moved_context;
    struct chunk_tables *tables; /* Set by store_open(), for the drivers. */
};

/* Cheap: it reaches the store only when a later call needs to. Copies the strings. */
enum status store_open(const struct store_settings *settings, struct store **store,
                       struct error *error);

/* In a child of fork() this does nothing, nor does closing a stream: the connections are the
 * parent's. The child may make no other call on them. */
void store_close(struct store *store);

/* Refuses, with STATUS_INVALID and no I/O over a network, a path that this store cannot hold. */
enum status store_check_path(struct store *store, const char *path, struct error *error);

/* Whether `path`, or its nearest existing parent, is on a disk that only this host sees. */
bool store_is_node_local(struct store *store, const char *path);

/* Whether a file should keep its last component in staging, at its final name and in the trash.
 * `hadoop fs` moves many files into one folder in a call, but needs a JVM for each that changes its
 * name, and has no way to spell a new path that holds a glob character. */
bool store_keeps_names(const struct store *store);
#define GLOB_CHARACTERS "*?[]{}\\"

enum finding_result { FINDING_OK, FINDING_WARNING, FINDING_FAILED };

typedef void store_finding(void *context, const char *check, enum finding_result result,
                           const char *detail, const char *remedy);

/* Tries whatever the guard relies on and some servers of this kind lack, and reports each finding.
 * It works in `scratch`, a new staging folder in `folder`. Most stores have nothing to try. */
enum status store_examine(struct store *store, const char *folder, const char *scratch,
                          store_finding *report, void *context, struct error *error);

/* Looking */

enum store_kind { STORE_MISSING, STORE_FILE, STORE_FOLDER, STORE_OTHER };

struct store_entry {
    const char *path;
    enum store_kind kind; /* Out. A symbolic link is STORE_OTHER. */
    uint64_t size_bytes;  /* Out. */
    int64_t modified_ms;  /* Out of store_stat(), or 0 where the store does not tell. */
    bool is_public;       /* Out of store_stat(): everyone is known to have the right to read it. */
    bool is_executable; /* Out of store_stat(): a file that its owner is known to be able to run. */
};

/* Looks past any cached answer, as far as the store allows. */
enum status store_stat(struct store *store, struct store_entry *entries, size_t count,
                       struct error *error);

/* For a caller who will use a mounted filesystem by itself: makes NFS drop what it has cached about
 * `path`, and about the names directly in it, if they have changed. Opens no file. */
void store_refresh_mounted(const char *path);

/* Whether some process has a mounted file open for writing, or mapped so. `fd` is read-only. The
 * kernel tells only of a local disk, and only to the file's owner and to root. */
enum writer_presence { WRITER_NONE, WRITER_SOME, WRITER_UNKNOWN };
enum writer_presence store_probe_writer(int fd);

/* A result other than STATUS_OK ends the listing with that status. It may not call the store. */
typedef enum status store_visitor(void *context, const struct store_entry *entry,
                                  struct error *error);

/* Visits what is in `folder`, or all that is beneath it, in any order. Each path is `folder` and
 * then plain components, whatever the store replied. STATUS_ABSENT if there is no such folder. */
enum status store_list(struct store *store, const char *folder, bool recursive,
                       store_visitor *visit, void *context, struct error *error);

/* Fails with STATUS_DENIED if this user is seen to lack the right to add and remove names in one
 * of the folders. A missing folder passes. */
enum status store_check_writable(struct store *store, const char *const *folders, size_t count,
                                 struct error *error);

/* Moving bytes */

enum store_verdict {
    STORE_WHOLE,    /* There, closed and as sealed. */
    STORE_NO_FILE,  /* Not there, or not yet seen from here. */
    STORE_PENDING,  /* Open, or short of replicas: time may mend it. */
    STORE_MISMATCH, /* Closed as far as the store can tell, with other or unreadable bytes. */
};

struct store_file {
    const char *path;  /* In the store. */
    const char *local; /* A file on this machine: the source, or where a download goes. */
    struct seal seal;
    /* In place of a `local` that is NULL, where store_can_stream(). An upload sends all
     * `memory_bytes` from here. A download puts that many here, and only seals the rest. */
    void *memory;
    size_t memory_bytes;
    /* For a write: the path of a file that it is to replace, and that is not `is_public`, or NULL.
     * A driver that tells `is_public` then uploads the new one for its owner alone. */
    const char *replaces;
    bool is_executable; /* For a write with no `local`. */
    /* For a download: the caller has a seal to judge the bytes by, so a driver need not find out
     * whether the file is closed. `seal.size_bytes` may then hold the size to expect, as a hint. */
    bool is_sealed;
    /* For a proof: only the size in `seal` is known. If the file is whole, the rest is filled in,
     * from HDFS's checksum where that is a CRC32C of the bytes, and otherwise by reading it. */
    bool learns_seal;
    /* For a download: if not 0, the file is one of Copyhold's own, which never changes in place. A
     * driver may then read it in one request. One of more bytes fails the call as INCOMPLETE. */
    uint32_t most_bytes;
    /* The store's own kind of checksum, which a driver notes while it uploads and uses when it
     * proves. Starts zeroed. */
    struct {
        uint64_t block_bytes;
        uint8_t digest[16];
    } native;
    /* See multipart.h. What a store fills in lasts as long as its chunk tables do. */
    struct {
        const char *id; /* It is one component of a path. */
        const char *mark;
        const char *parts;
    } upload;
    enum store_verdict verdict; /* Out. */
    char detail[96];            /* Out, unless whole: "1.2 GiB of 4.0 GiB, still open". */
};

/* Copies each `local` to its `path`, a fresh name in a folder that exists, and makes no parent.
 * Reads the source once, and fills in `seal`, with a SHA-256 if `seal.has_sha256` is set. A source
 * that changes meanwhile is STATUS_INCOMPLETE. A transfer that broke off, and is worth another try
 * under another name, gets STORE_PENDING. The rest get STORE_WHOLE, which proves nothing yet. */
enum status store_upload(struct store *store, struct store_file *files, size_t count,
                         struct error *error);

/* Gives each `path` the mode of its `replaces`, unless everyone may read that. */
enum status store_keep_access(struct store *store, struct store_file *files, size_t count,
                              struct error *error);

/* Fills in `seal` from `local` as store_upload() does, for bytes that someone else will copy. */
enum status store_seal_local(struct store *store, struct store_file *files, size_t count,
                             struct error *error);

/* Checks once whether each `path` matches its seal and is closed, replicated and synced. It uses
 * the store's checksum where `native`, or else `local` if not NULL, lets that be matched, and
 * otherwise reads the file back. Each store can show only part of this:
 *
 *     mounted     Read back, then fsync(). An open writer is seen only on a local disk.
 *     WebHDFS     HDFS's checksum. The NameNode says if it is closed, and counts replicas.
 *     hadoop fs   HDFS's checksum, which fails on an open file. It cannot count replicas.
 *     SFTP        Read back, and synced if the server can. An open writer is not seen.
 *     S3          Each part's MD5, and the list of parts. An object is read back. */
enum status store_prove(struct store *store, struct store_file *files, size_t count,
                        struct error *error);

/* Copies each `path` over its `local`, or only reads it if that is NULL, and fills in `seal` from
 * the bytes that came, with a SHA-256 if `seal.has_sha256` is set. STORE_WHOLE says only that the
 * file was closed and was read to its end: the caller compares seals. */
enum status store_download(struct store *store, struct store_file *files, size_t count,
                           struct error *error);

/* Streams. Other calls may be made on the store while one is open, and each call on a stream uses
 * the store's deadline and callbacks as they are then. Close a stream before its store. */

struct store_writer;
struct store_reader;

/* False for `hadoop fs`, which moves only whole files. */
bool store_can_stream(const struct store *store);

/* As store_upload() of one file, with no `local` and no known length. `file` must outlive the
 * writer. A driver may put off making the file, so any error may first come from a later call. */
enum status store_writer_open(struct store *store, struct store_file *file,
                              struct store_writer **writer, struct error *error);

/* Appends all the bytes, and gathers small runs before it sends them. After a failure, every later
 * write and the finish fail alike. */
enum status store_write(struct store_writer *writer, const void *bytes, size_t count,
                        struct error *error);

/* Closes the file, and fills in its `seal` and `native` for store_prove(). Call it at most once. */
enum status store_writer_finish(struct store_writer *writer, struct error *error);

/* Frees the writer, which may be NULL. What an unfinished one wrote is the caller's to delete. */
void store_writer_close(struct store_writer *writer);

/* STATUS_ABSENT if there is no such file, either here or from the first read. Copies `path`. */
enum status store_reader_open(struct store *store, const char *path, struct store_reader **reader,
                              struct error *error);

/* Whether it goes on reading the file that it opened after that is replaced or removed. This is so
 * on a local disk, and not on any other store. */
bool store_reader_keeps_bytes(const struct store_reader *reader);

/* Reads `count` bytes, unverified, or fewer only at the end of the file. `ahead_bytes` is how much
 * the caller expects to read next in sequence: a driver may fetch that early, and never fetches
 * more. After a failure the reader may be used again. */
enum status store_read(struct store_reader *reader, uint64_t offset, void *bytes, size_t count,
                       uint64_t ahead_bytes, size_t *got, struct error *error);
void store_reader_close(struct store_reader *reader);

/* Changing names. Each change is durable when its call returns. */

/* Makes each folder and its missing parents. One that exists is no error. */
enum status store_make_folders(struct store *store, const char *const *folders, size_t count,
                               struct error *error);

#define TRASH_FOLDER "trash"

/* A file may leave the trash by way of this name, after that of its staging folder. */
#define LEAVING_SUFFIX ".leaving"

/* Makes each staging folder, its missing parents, and the trash inside it. Both take the group,
 * mode and ACL of the staging folder's parent, so that whoever may write there can fence them. */
enum status store_make_staging(struct store *store, const char *const *folders, size_t count,
                               struct error *error);

/* Rises at least when a driver repeats a step of store_make_staging() that went unanswered. The
 * first attempt may still land, at any time. */
unsigned store_resends(const struct store *store);

enum store_move_outcome {
    STORE_MOVED,
    STORE_MOVE_MISSING,  /* The source, or the target's folder, is not there. A rename that was
                          * sent twice ends so after it succeeded: look before you conclude. */
    STORE_MOVE_OCCUPIED, /* The target exists, and this store's rename cannot replace it. */
};

struct store_move {
    const char *from;
    const char *to;
    enum store_move_outcome outcome; /* Out. */
    bool is_staged; /* The caller made the source, so a driver need not see that it is no folder. */
};

/* Renames files, each in one atomic step that replaces the target where the store can. Never makes
 * a parent, and never deletes the target as a step of its own. A folder at either end is
 * STATUS_CONFLICT. */
enum status store_rename(struct store *store, struct store_move *moves, size_t count,
                         struct error *error);

/* Deletes each file, or folder with all in it, and sees that it is gone. Missing is no error. */
enum status store_delete(struct store *store, const char *const *paths, size_t count,
                         struct error *error);

/* Removes those of the folders that are empty, by an operation that refuses the others. Unlike
 * other batches this goes in order, so list a folder after those inside it. */
enum status store_prune(struct store *store, const char *const *folders, size_t count,
                        struct error *error);

#endif

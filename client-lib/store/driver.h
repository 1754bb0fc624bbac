/* What a driver gives store.c, and the helpers that drivers share. Each operation is the
 * store_*() of the same name in store.h. To add a store, write a driver and add its row to
 * schemes.h. */
#ifndef STORE_DRIVER_H
#define STORE_DRIVER_H

#include "client-lib/store/digest.h"
#include "client-lib/store/multipart.h"
#include "proto/common/buffer.h"
#include "proto/common/error.h"

#include <stddef.h>
#include <sys/types.h>

typedef enum status store_files_operation(struct store *store, struct store_file *files,
                                          size_t count, struct error *error);
typedef enum status store_paths_operation(struct store *store, const char *const *paths,
                                          size_t count, struct error *error);

/* Streams. stream.c reports progress, writes 1 to CHUNK_BYTES at a time, fills in `file->seal`
 * before the finish, and zeroes *got before a read. An open that fails leaves nothing to close. */
typedef enum status driver_writer_open(struct store *store, struct store_file *file,
                                       struct store_writer **writer, struct error *error);
typedef enum status driver_write(struct store_writer *writer, const void *bytes, size_t count,
                                 struct error *error);
typedef enum status driver_writer_finish(struct store_writer *writer, struct error *error);
typedef void driver_writer_close(struct store_writer *writer);
typedef enum status driver_reader_open(struct store *store, const char *path,
                                       struct store_reader **reader, struct error *error);
typedef enum status driver_read(struct store_reader *reader, uint64_t offset, void *bytes,
                                size_t count, uint64_t ahead_bytes, size_t *got,
                                struct error *error);
typedef void driver_reader_close(struct store_reader *reader);

struct multipart_driver {
    store_files_operation *begin, *find, *complete, *abort;
    enum status (*inspect)(struct store *store, struct store_object *objects, size_t count,
                           struct error *error);
    enum status (*remove)(struct store *store, const struct store_object *objects, size_t count,
                          int64_t expires_ms, struct error *error);
    struct removal_timing removal_timing;
};

struct store_driver {
    bool keeps_names;
    bool is_stateless; /* It connects to nothing and learns nothing, so a pool need not keep it. */
    void (*close)(struct store *store); /* Frees the driver's struct, and `store` within it. */
    /* Whether the configuration files that it went by still say the same. NULL: always. */
    bool (*is_current)(struct store *store);
    enum status (*check_path)(struct store *store, const char *path, struct error *error);
    bool (*is_node_local)(struct store *store, const char *path); /* NULL: never. */
    enum status (*stat)(struct store *store, struct store_entry *entries, size_t count,
                        struct error *error);
    enum status (*list)(struct store *store, const char *folder, bool recursive,
                        store_visitor *visit, void *context, struct error *error);
    enum status (*rename)(struct store *store, struct store_move *moves, size_t count,
                          struct error *error);
    store_files_operation *upload, *keep_access, *prove, *download;
    store_paths_operation *check_writable, *make_folders, *make_staging, *delete_paths, *prune;
    const struct multipart_driver *multipart; /* In place of `rename`, or NULL. */
    enum status (*examine)(struct store *store, const char *folder, const char *scratch,
                           store_finding *report, void *context,
                           struct error *error); /* Or NULL. */

    /* All of these, or none. */
    driver_writer_open *writer_open;
    driver_write *write;
    driver_writer_finish *writer_finish;
    driver_writer_close *writer_close;
    driver_reader_open *reader_open;
    driver_read *read;
    driver_reader_close *reader_close;
};

/* The first member of each driver's own struct, which starts zeroed. A pool hands one store to many
 * callers in turn, so a driver reads `settings` at each call and keeps no copy of it. */
struct store {
    const struct store_driver *driver;
    struct store_settings settings; /* Its strings are not kept: a driver copies what it needs. */
    _Atomic unsigned resends;       /* For store_resends(). Any worker may add to it. */
    pid_t pid;                      /* Of the process that opened it. */
    bool has_failed;                /* So what it has learnt and connected may be out of date. */
    struct chunk_tables tables;     /* Of the seals that it has filled in. */
    struct {
        struct buffer key; /* All that it was opened with, or empty if not by a pool. */
        int64_t opened_ms;
        int64_t given_ms;   /* When it last became idle. */
        struct store *next; /* In the list of idle stores. */
    } pooled;
};

/* The first members of a driver's own writer and reader. stream.c fills them in after the open. */

struct store_writer {
    struct store *store;
    struct store_file *file;
    struct digest digest;
    struct buffer gathered; /* Small writes that the driver has not yet been given. */
    struct error failure;   /* The first. */
};

struct store_reader {
    struct store *store;
    bool keeps_bytes; /* The driver sets this one. */
};

/* Gives the store the deadline, callbacks and numbers of a new caller. */
void driver_bind(struct store *store, const struct store_settings *settings);

/* Returns `status`, the result of a call on the store, and sets `has_failed` if that calls for it.
 */
enum status driver_note(struct store *store, enum status status);

/* Each allocates its store and sets `driver`. store_open() sets `settings`. */
typedef enum status store_opener(const struct store_settings *settings, struct store **store,
                                 struct error *error);

store_opener posix_store_open;
store_opener hdfs_store_open; /* Picks WebHDFS where its address is known, or `hadoop fs`. */
store_opener hadoop_store_open;
store_opener sftp_store_open;
store_opener s3_store_open;

/* A `check_path` for a store that is a Unix filesystem. */
enum status driver_check_unix_path(struct store *store, const char *path, struct error *error);

/* For an error that says that HDFS cannot be reached. */
#define WAYS_TO_WEBHDFS                                                                            \
    "write the URL as webhdfs://namenode:9870/path (the port is 50070 before Hadoop 3, and 14000 " \
    "for HttpFS), or set dfs.namenode.http-address in $HADOOP_CONF_DIR/hdfs-site.xml, or add "     \
    "`webhdfs = http://namenode:9870` under [hdfs] in the server's configuration"

/* A `check_path` for HDFS, however it is reached. */
enum status driver_check_hdfs_path(struct store *store, const char *path, struct error *error);

/* Tries once to delete those of the entries that are not STORE_MISSING. */
typedef enum status driver_deleter(struct store *store, const struct store_entry *entries,
                                   size_t count, struct error *error);

/* A `delete_paths` that looks and deletes by turns, since a late writer may still add names. */
enum status driver_delete_until_gone(struct store *store, driver_deleter *delete_seen,
                                     const char *const *paths, size_t count, struct error *error);

/* The error for a reader whose path is a folder, a link or the like. */
enum status driver_not_a_file(const char *path, struct error *error);

/* The errors for a rename that meets a folder, and for a folder that cannot be made. */
enum status driver_folder_in_the_way(const char *path, struct error *error);
enum status driver_file_in_the_way(const char *folder, struct error *error);

/* store_list() for a store that lists one folder at a time. */

struct folder_walk;

/* Calls walk_found() for each name in `folder`. STATUS_ABSENT if there is no such folder. */
typedef enum status folder_lister(struct store *store, const char *folder, struct folder_walk *walk,
                                  struct error *error);

/* Passes over "." and "..", and refuses any other name that is not one plain component. */
enum status walk_found(struct folder_walk *walk, const char *name, enum store_kind kind,
                       uint64_t size_bytes, struct error *error);

/* Visits a folder before what is in it. One folder is listed at a time, however deep the tree. */
enum status walk_folders(struct store *store, folder_lister *list, const char *folder,
                         bool recursive, store_visitor *visit, void *context, struct error *error);

/* The folders whose entries a batch changed, so that a driver syncs each of them once. */

/* The first `length` bytes of `path`. */
struct path_span {
    const char *path;
    size_t length;
};

struct path_span span_of_parent(const char *path);

/* Orders two spans, for qsort(). */
int span_compare(const void *left, const void *right);

/* Starts zeroed. It points into the paths that it was given. */
struct parents {
    struct buffer spans;
};

/* Notes the parent of the path that is the first `length` bytes. */
void parents_add(struct parents *parents, const char *path, size_t length);

/* Gives each folder once. They last until parents_free(). */
enum status parents_list(struct parents *parents, struct path_span **folders, size_t *count,
                         struct error *error);
void parents_free(struct parents *parents);

/* A growing array of paths, which it owns. Starts zeroed. */

struct path_list {
    const char **paths;
    size_t count;
    size_t capacity;
};

/* Adds a copy of the first `length` bytes of `path`. */
enum status path_list_add(struct path_list *list, const char *path, size_t length,
                          struct error *error);
void path_list_reverse(struct path_list *list);
void path_list_free(struct path_list *list);

#endif

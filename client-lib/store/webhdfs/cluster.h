/* The WebHDFS driver's state, and the one way in which it asks the cluster for anything.
 *
 * call_run() finds the active NameNode, authenticates, follows the redirect to a DataNode, and
 * retries what is worth retrying. An observer NameNode answers reads with status 200 and old
 * facts, so before a store call believes a read it sees that its NameNode is the active one. A node
 * that was active after the call began knows of every change that ended before it, whatever it has
 * become since. A change needs no such check, since only the active NameNode accepts one. */
#ifndef WEBHDFS_CLUSTER_H
#define WEBHDFS_CLUSTER_H

#include "client-lib/store/driver.h"
#include "client-lib/store/http/http.h"
#include "client-lib/store/parallel.h"
#include "client-lib/store/webhdfs/hadoop_conf.h"
#include "client-lib/store/webhdfs/locate.h"
#include "client-lib/store/webhdfs/reply.h"
#include "client-lib/store/webhdfs/tokens.h"

#include <pthread.h>

enum {
    MAX_DATANODES = 64,
    /* Up to this size, it matters little which DataNode does the work. */
    SHORT_TRANSFER_BYTES = 2 * 1024 * 1024,
};

/* Hadoop 3.1.0 to 3.1.2 and 3.2.0 decode a path twice, and so take "a+b" for "a b". */
enum decoding { DECODING_UNKNOWN, DECODES_ONCE, DECODES_TWICE };

/* What is known of the NameNode in use. */
struct webhdfs_route {
    size_t namenode; /* An index into the addresses. */
    bool known;      /* Seen to be active at some time, so `gateway` is about this one. */
    bool active;     /* Seen to be so during this store call. */
    bool gateway;    /* It may be HttpFS or an old release, which ignore some options. */
    bool shuns_jmx;  /* JMX has once failed to say that it is active. */
    bool kerberos;   /* It has asked for a login, and no token serves. */
    enum decoding decoding;
    struct delegation_token token; /* The last that was found in Hadoop's files. */
};

/* What is known of a DataNode. */
struct datanode {
    char origin[ORIGIN_BYTES]; /* As in a redirect. */
    bool failed;               /* It did not answer the last request. */
    char ip[IP_BYTES];         /* What its name led to then, or "". */
    enum decoding decoding;
};

/* What a recent redirect has in common with any other to the same DataNode. */
struct known_redirect {
    char origin[ORIGIN_BYTES]; /* Or "". */
    char query[1536];          /* Each "&name=value". It may hold a token. */
    int64_t given_ms;
    unsigned uses;
};

/* For new files. All 0 until the first upload. */
struct file_defaults {
    uint64_t block_bytes;
    uint64_t own_replicas;   /* By this machine's configuration, or 0. */
    uint64_t usual_replicas; /* What a DataNode uses when it is not told. */
};

struct webhdfs_cluster {
    struct store store;
    struct webhdfs_addresses namenodes;
    struct hadoop_conf conf;
    char *host; /* As in the user's URL, or "". */
    struct hadoop_user user;
    char *token;   /* COPYHOLD_HDFS_TOKEN, or NULL. */
    char *ca_file; /* Or NULL. */
    unsigned umask;
    struct file_defaults defaults;
    bool refuses_concat;       /* It has done so once, so uploads no longer go in parts. */
    _Atomic bool lacks_crc32c; /* It has given a file's checksum in another form. */
    pthread_mutex_t lock;      /* Guards the next four, which workers share. */
    struct known_redirect redirect;
    struct webhdfs_route route;
    struct datanode datanodes[MAX_DATANODES]; /* A ring, in which the oldest gives way. */
    size_t datanodes_added;
    struct http_link links[MAX_WORKERS];
};

/* Every store call begins with the first and ends with the second, which returns `status`. */
struct webhdfs_cluster *cluster_begin(struct store *store);
enum status cluster_end(struct webhdfs_cluster *cluster, enum status status);

/* Meaningful once a request to this store has been answered. */
bool cluster_is_gateway(struct webhdfs_cluster *cluster);

/* Finds the active NameNode, so that the workers of a batch do not each do so. With
 * `accepts_stale`, one that was active during an earlier store call will do. */
enum status cluster_reach(struct webhdfs_cluster *cluster, const char *verb, const char *path,
                          bool accepts_stale, struct error *error);

/* parallel_run(), and how many tasks that runs at once. */
enum status cluster_run(struct webhdfs_cluster *cluster, size_t count, parallel_task *task,
                        void *context, struct error *error);
unsigned cluster_workers(const struct webhdfs_cluster *cluster);

/* Has later transfers go elsewhere if they can. `origin` may be "". */
void datanode_avoid(struct webhdfs_cluster *cluster, const char *origin);

struct webhdfs_call {
    const char *method;
    const char *op; /* NULL: only reach the NameNode. */
    const char *path;
    const char *verb;    /* For errors: "cannot <verb> <path>". */
    struct buffer query; /* Further parameters, each "&name=value". */
    bool redirected;     /* A DataNode does the work. */
    bool is_short;       /* It moves at most SHORT_TRANSFER_BYTES, so any DataNode will do. */
    bool
        accepts_stale; /* A success does no harm if it is an observer's. An error is asked again. */
    struct http_stream *stream;
    unsigned expected; /* ERROR_BIT()s that the caller deals with. The others fail the call. */

    struct remote_error remote_error; /* Out. */
    json_t *json;                     /* Out. NULL if the reply had no body. */
    bool repeated;                    /* Out. An earlier attempt may have taken effect. */
    char datanode[ORIGIN_BYTES];      /* Out. The last that it went to, or "". */
};

void call_add(struct webhdfs_call *call, const char *name, const char *value);
void call_add_number(struct webhdfs_call *call, const char *name, uint64_t value);

/* Adds the mode of a new file or folder, as it is before the umask. */
void call_add_mode(struct webhdfs_call *call, const struct webhdfs_cluster *cluster, unsigned mode);

/* Whatever the result, call_free() ends the call. */
enum status call_run(struct webhdfs_cluster *cluster, const struct store_worker *worker,
                     struct webhdfs_call *call, struct error *error);
void call_free(struct webhdfs_call *call);

/* Goes on with a call whose stream has paused. It cannot start over, so it is not retried. */
enum status call_resume(struct webhdfs_cluster *cluster, const struct store_worker *worker,
                        struct webhdfs_call *call, struct error *error);

/* The errors for a remote error that the caller cannot deal with after all, and for a strange
 * reply. */
enum status call_refused(const struct webhdfs_call *call, struct error *error);
enum status call_malformed(const struct webhdfs_call *call, struct error *error);

/* `found->kind` is STORE_MISSING if nothing is there. */
enum status cluster_stat(struct webhdfs_cluster *cluster, const struct store_worker *worker,
                         const char *path, struct file_status *found, struct error *error);
enum status call_stat(struct webhdfs_cluster *cluster, const struct store_worker *worker,
                      const char *path, bool accepts_stale, struct file_status *found,
                      struct error *error);

/* As webhdfs_stat(), within a store call that has begun. */
enum status cluster_stat_all(struct webhdfs_cluster *cluster, struct store_entry *entries,
                             size_t count, bool accepts_stale, struct error *error);

/* The operations of struct store_driver. */
enum status webhdfs_stat(struct store *store, struct store_entry *entries, size_t count,
                         struct error *error);
enum status webhdfs_list(struct store *store, const char *folder, bool recursive,
                         store_visitor *visit, void *context, struct error *error);
enum status webhdfs_rename(struct store *store, struct store_move *moves, size_t count,
                           struct error *error);
store_paths_operation webhdfs_check_writable, webhdfs_make_folders, webhdfs_make_staging,
    webhdfs_delete, webhdfs_prune;
store_files_operation webhdfs_upload, webhdfs_keep_access, webhdfs_prove, webhdfs_download;
driver_writer_open webhdfs_writer_open;
driver_write webhdfs_write;
driver_writer_finish webhdfs_writer_finish;
void webhdfs_writer_close(struct store_writer *base);
driver_reader_open webhdfs_reader_open;
driver_read webhdfs_read;
void webhdfs_reader_close(struct store_reader *base);

/* A batch, as each task of parallel_run() sees it. */
struct webhdfs_batch {
    struct webhdfs_cluster *cluster;
    union {
        struct store_move *moves;
        struct store_file *files;
        const char *const *paths;
    };
};

/* Reaches the cluster, runs `task` for each item, and calls cluster_end(). `verb` and `path`, which
 * is the first item's, are for errors. */
enum status batch_run(struct webhdfs_batch *batch, const char *verb, const char *path, size_t count,
                      parallel_task *task, struct error *error);

#endif

/* The S3 driver's state, its requests, and the operations that its files give s3.c. */
#ifndef S3_BUCKET_H
#define S3_BUCKET_H

#include "client-lib/store/local.h"
#include "client-lib/store/s3/credentials.h"

#include <pthread.h>

enum { S3_WORKERS = 8, ETAG_BYTES = 128 };

struct s3_bucket {
    struct store store;
    char name[AWS_NAME_BYTES];
    struct aws_config config; /* As it was at the opening. */
    struct error unusable;    /* Why no request can be made, if there is such a reason. */
    char *ca_file;
    enum { STYLE_AUTO, STYLE_PATH, STYLE_VIRTUAL } style;

    /* The store's clock is never behind clock_now_ms() plus this, once a reply has told the date.
     */
    _Atomic int64_t clock_offset_ms;
    _Atomic bool knows_clock;
    /* Whether it is known to be AWS or Ceph. Any other may be a filesystem, as SeaweedFS is, which
     * lists a folder for some minutes after its last file has gone. See also listing.c. */
    _Atomic bool has_only_keys;
    _Atomic bool has_asked_of_versions;

    pthread_mutex_t mutex; /* Guards the next five. It is held while the keys are renewed. */
    char region[AWS_REGION_BYTES];
    struct aws_endpoint endpoint;
    struct aws_keys keys;
    int64_t found_ms;   /* When the keys were found. */
    int64_t renewal_ms; /* When the keys are to be found again. */

    struct http_link links[MAX_WORKERS];
};

/* One thread's way to the bucket. */
struct s3_channel {
    struct s3_bucket *bucket;
    const struct store_worker *worker;
    struct http_link *link;
};

struct s3_bucket *bucket_of(struct store *store);
struct s3_channel channel_of(struct s3_bucket *bucket, const struct store_worker *worker);
unsigned bucket_workers(const struct s3_bucket *bucket);

/* Comes last in each operation, and returns `status`. */
enum status bucket_end(struct s3_bucket *bucket, enum status status);

typedef enum status s3_task(const struct s3_channel *channel, void *items, size_t index,
                            struct error *error);

/* parallel_run(), and then bucket_end(). */
enum status bucket_run(struct store *store, s3_task *task, const void *items, size_t count,
                       struct error *error);

/* ---- request.c ---- */

/* Bytes to send, which can be sent again: in `memory`, or else in a file. */
struct s3_body {
    const char *memory;
    const struct source *source;
    uint64_t offset;
    uint64_t size_bytes;
    bool is_payload; /* It is a file's bytes: they count as progress, and are not hashed to sign. */
    uint8_t md5[16];
};

/* How the store refused the last try of a request, for a caller to whom the result says too little.
 */
struct s3_answer {
    char code[64];  /* Such as "NoSuchUpload", or "". */
    char text[336]; /* The HTTP status, the code and the message, or "" if no refusal came. */
};

struct s3_request {
    const char *verb; /* For messages: "cannot <verb> s3://bucket/path". */
    const char *method;
    const char *path;          /* "/" for the bucket itself. */
    const char *query;         /* Percent-encoded, or NULL. */
    const char *headers[2][2]; /* Each is a name in lower case, or NULL, and a value. */
    const struct s3_body *body;
    struct http_stream *download;
    const char *subject; /* The path for messages, if it is not `path`. */
    int64_t expires_ms;  /* If not 0, the store refuses it after this time of clock_now_ms(). */
    int64_t held_up_s;   /* For a trial: it is signed as if it had been so long on its way. */
    bool tries_once;     /* It is sent again only if the store is known to have refused it. */
    struct s3_answer *answer; /* Out, or NULL. */
};

/* Sends the request until it has an answer, or the wait for the store runs out. A download that
 * breaks after its first byte is not sent again. Whatever the result, http_reply_free() ends the
 * reply. The results that are answers:
 *
 *     STATUS_ABSENT      There is no such object or upload.
 *     STATUS_CONFLICT    It is not the object that "if-match" names.
 *     STATUS_INCOMPLETE  The body arrived damaged, or the range starts past the end.
 *     STATUS_TIMEOUT     The request has expired. */
enum status s3_send(const struct s3_channel *channel, const struct s3_request *request,
                    struct http_reply *reply, struct error *error);

/* The same, for a caller who needs only the result. */
enum status s3_do(const struct s3_channel *channel, const struct s3_request *request,
                  struct error *error);

/* Asks for one of the bucket's settings, such as "versioning=". One that the bucket lacks gives an
 * empty reply. Whatever the result, http_reply_free() ends it. */
enum status s3_get_setting(const struct s3_channel *channel, const char *query,
                           struct http_reply *reply, struct error *error);

/* Copies `count` bytes of the body, from `offset` on. */
enum status s3_body_read(const struct s3_body *body, uint64_t offset, void *bytes, size_t count,
                         struct error *error);

/* ---- listing.c ---- */

struct s3_listed {
    const char *path; /* "/" and the key, or a common prefix. It ends in "/" if it is a folder. */
    uint64_t size_bytes;
    int64_t modified_ms;
};

struct s3_listing {
    const char *prefix; /* Of the paths. */
    bool is_delimited;  /* What is beneath a "/" after the prefix is listed as one folder. */
    unsigned page_keys; /* Or 0, for as many as the store allows. */
    size_t most_pages;  /* Or 0. */
    enum status (*visit)(void *context, const struct s3_listed *listed, struct error *error);
    void *context;
    const bool *is_enough; /* Or NULL. Once `visit` has set it, no more pages are asked for. */
    bool is_cut_short;     /* Out: there are more pages. */
};

/* The keys beneath each folder are visited together. */
enum status s3_list(const struct s3_channel *channel, struct s3_listing *listing,
                    struct error *error);

/* ---- names.c ---- */

/* Fills in `entry` by listings, which tell more than a HEAD does of why they fail. */
enum status s3_look_up(const struct s3_channel *channel, struct store_entry *entry,
                       struct error *error);

/* Without the right to list all of a bucket, a missing object can be "access denied". Returns
 * STATUS_ABSENT if `status`, the result of a GET or a HEAD, means that. */
enum status s3_denied_or_absent(const struct s3_channel *channel, const char *path,
                                enum status status, struct error *error);

enum status s3_stat(struct store *store, struct store_entry *entries, size_t count,
                    struct error *error);
enum status s3_list_folder(struct store *store, const char *folder, bool recursive,
                           store_visitor *visit, void *context, struct error *error);
store_paths_operation s3_make_folders, s3_delete, s3_prune;

/* ---- uploads.c: the life of a multipart upload, and of its object ---- */

/* `upload.parts` has a line for each part, which this appends. */
void s3_note_part(struct buffer *parts, unsigned number, uint64_t size_bytes, const char *etag);

/* Copies an ETag without its quotes. False if it is empty, or has what no ETag has. */
bool s3_read_etag(const char *text, char etag[ETAG_BYTES]);

/* The query that names the file's upload. */
void s3_upload_query(const struct store_file *file, struct buffer *query);

enum status s3_prove_upload(const struct s3_channel *channel, struct store_file *file,
                            struct error *error);

/* As store_remove_objects(). `etag` is in quotes, or NULL. */
enum status s3_remove_key(const struct s3_channel *channel, const char *path, const char *etag,
                          int64_t expires_ms, struct error *error);

extern const struct multipart_driver s3_multipart;

/* ---- send.c ---- */

/* Fills in the body's `md5`. Adds its bytes to `digest`, unless that is NULL. */
enum status s3_hash_body(struct s3_body *body, struct digest *digest,
                         const struct deadline *deadline, struct error *error);

/* Sends one part of the file's upload, or the whole of a file that has none. */
enum status s3_send_part(const struct s3_channel *channel, const struct store_file *file,
                         unsigned number, const struct s3_body *body, char etag[ETAG_BYTES],
                         bool *is_aborted, struct error *error);
store_files_operation s3_upload;

/* ---- fetch.c ---- */

struct s3_range {
    const char *path;
    uint64_t
        next;     /* Rises as the bytes come. It stops short of `end` only where the object ends. */
    uint64_t end; /* Or UNKNOWN_SIZE. */
    source_consumer *write;
    void *context;
    char etag[ETAG_BYTES]; /* If not "", another object under that name is STATUS_CONFLICT. */
};

/* Goes on where it was, if the transfer breaks. */
enum status s3_fetch_range(const struct s3_channel *channel, struct s3_range *range,
                           struct error *error);
store_files_operation s3_download, s3_prove;

/* ---- writer.c, reader.c and examine.c ---- */

driver_writer_open s3_writer_open;
driver_write s3_write;
driver_writer_finish s3_writer_finish;
driver_writer_close s3_writer_close;
driver_reader_open s3_reader_open;
driver_read s3_read;
driver_reader_close s3_reader_close;

enum status s3_examine(struct store *store, const char *folder, const char *scratch,
                       store_finding *report, void *context, struct error *error);

#endif

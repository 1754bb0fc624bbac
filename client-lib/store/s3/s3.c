/* Opens a bucket, and has the driver's table. docs/reference/s3.md says what users see. */
#include "client-lib/store/s3/bucket.h"
#include "proto/common/clock.h"
#include "proto/common/text.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { MOST_KEY_BYTES = 1024 };

struct s3_bucket *bucket_of(struct store *store)
{
    return (struct s3_bucket *)store;
}

struct s3_channel channel_of(struct s3_bucket *bucket, const struct store_worker *worker)
{
    assert(worker->index < MAX_WORKERS);
    return (struct s3_channel){bucket, worker, &bucket->links[worker->index]};
}

unsigned bucket_workers(const struct s3_bucket *bucket)
{
    unsigned asked = bucket->store.settings.parallel;
    return asked ? MIN(asked, MAX_WORKERS) : S3_WORKERS;
}

enum status bucket_end(struct s3_bucket *bucket, enum status status)
{
    for (size_t i = 0; i < MAX_WORKERS; i++)
        http_link_idle(&bucket->links[i]);
    return status;
}

struct s3_batch {
    struct s3_bucket *bucket;
    s3_task *task;
    void *items;
};

static enum status run_task(void *context, size_t item, const struct store_worker *worker,
                            struct error *error)
{
    const struct s3_batch *batch = context;
    struct s3_channel channel = channel_of(batch->bucket, worker);
    return batch->task(&channel, batch->items, item, error);
}

enum status bucket_run(struct store *store, s3_task *task, const void *items, size_t count,
                       struct error *error)
{
    struct s3_batch batch = {bucket_of(store), task, (void *)items};
    return bucket_end(batch.bucket,
                      parallel_run(&store->settings, S3_WORKERS, count, run_task, &batch, error));
}

/* The reply that begins an upload has the key in XML, which cannot hold these. */
static bool is_beyond_xml(const char *at)
{
    return ((unsigned char)*at < ' ' && !strchr("\t\n\r", *at)) ||
           strncmp(at, "\xEF\xBF\xBE", 3) == 0 || strncmp(at, "\xEF\xBF\xBF", 3) == 0;
}

static enum status check_path(struct store *store, const char *path, struct error *error)
{
    if (strlen(path + 1) > MOST_KEY_BYTES)
        return error_set(error, STATUS_INVALID,
                         "the key %.*s... has %zu bytes, over S3's limit of %d; shorten it",
                         TEXT_START(path + 1, 60), strlen(path + 1), MOST_KEY_BYTES);
    if (strchr(path, '\\'))
        return error_set(error, STATUS_INVALID,
                         "some S3 servers take the backslash in %s for a slash; use another name",
                         path);
    for (const char *at = path; *at; at++)
        if (is_beyond_xml(at))
            return error_set(error, STATUS_INVALID,
                             "S3 cannot name the control character in %s; use another name", path);
    /* Some servers are filesystems, and every file may be copied to one. */
    return driver_check_unix_path(store, path, error);
}

/* Objects have no modes, and a folder is there as soon as something is in it. */

static enum status pass_files(struct store *store, struct store_file *files, size_t count,
                              struct error *error)
{
    (void)store, (void)files, (void)count, (void)error;
    return STATUS_OK;
}

static enum status pass_paths(struct store *store, const char *const *paths, size_t count,
                              struct error *error)
{
    (void)store, (void)paths, (void)count, (void)error;
    return STATUS_OK;
}

static bool is_current(struct store *store)
{
    const struct buffer *then = &bucket_of(store)->config.lines;
    struct aws_config now;
    struct error unused;
    bool is_same = !aws_config_load(&now, &unused) && now.lines.length == then->length &&
                   memcmp(buffer_text(&now.lines), buffer_text(then), then->length) == 0;
    aws_config_free(&now);
    return is_same;
}

static void close_bucket(struct store *store)
{
    struct s3_bucket *bucket = bucket_of(store);
    for (size_t i = 0; i < MAX_WORKERS; i++)
        http_link_close(&bucket->links[i]);
    aws_config_free(&bucket->config);
    free(bucket->ca_file);
    free(bucket);
}

static const struct store_driver driver = {
    .close = close_bucket,
    .is_current = is_current,
    .check_path = check_path,
    .stat = s3_stat,
    .list = s3_list_folder,
    .upload = s3_upload,
    .keep_access = pass_files,
    .prove = s3_prove,
    .download = s3_download,
    .check_writable = pass_paths,
    .make_folders = s3_make_folders,
    .make_staging = pass_paths,
    .delete_paths = s3_delete,
    .prune = s3_prune,
    .multipart = &s3_multipart,
    .examine = s3_examine,
    .writer_open = s3_writer_open,
    .write = s3_write,
    .writer_finish = s3_writer_finish,
    .writer_close = s3_writer_close,
    .reader_open = s3_reader_open,
    .read = s3_read,
    .reader_close = s3_reader_close,
};

static enum status read_style(struct s3_bucket *bucket, struct error *error)
{
    const char *style =
        aws_in_profile(&bucket->config, bucket->config.profile, "s3.addressing_style");
    if (style && strcasecmp(style, "path") == 0)
        bucket->style = STYLE_PATH;
    else if (style && strcasecmp(style, "virtual") == 0)
        bucket->style = STYLE_VIRTUAL;
    else if (style && strcasecmp(style, "auto") != 0)
        return error_set(error, STATUS_CONFIG,
                         "addressing_style is \"%s\", and must be auto, path or virtual", style);
    return STATUS_OK;
}

/* The URL's server is the one whose name the lease has. If the configuration leads to another, a
 * write would go there under the wrong lease. */
static enum status configure(struct s3_bucket *bucket, const char *leased, struct error *error)
{
    struct aws_config *config = &bucket->config;
    char name[AWS_NAME_BYTES];
    if (aws_config_load(config, error) || s3_server_name(config, name, error) ||
        aws_region(config, bucket->region, error) || read_style(bucket, error) ||
        aws_endpoint(config, "s3", bucket->region, &bucket->endpoint, error))
        return status_of_failure(error->status);
    if (strcmp(name, leased) != 0)
        return error_set(
            error, STATUS_CONFIG,
            "this bucket %s is on the S3 server \"%s\", and the configuration leads to "
            "\"%s\"; set AWS_PROFILE or AWS_ENDPOINT_URL for the first",
            bucket->name, *leased ? leased : "aws", *name ? name : "aws");
    if (strstr(bucket->name, "--x-s3"))
        return error_set(error, STATUS_INVALID,
                         "%s is a directory bucket, which Copyhold does not support; use a general "
                         "purpose bucket",
                         bucket->name);
    const char *ca_file = aws_setting(config, "AWS_CA_BUNDLE", "ca_bundle");
    return ca_file && !(bucket->ca_file = strdup(ca_file)) ? error_no_memory(error) : STATUS_OK;
}

/* The authority is canonical. A call that needs only the server, such as `forget`, works even if
 * the bucket cannot be used. */
enum status s3_store_open(const struct store_settings *settings, struct store **store,
                          struct error *error)
{
    struct s3_bucket *bucket = calloc(1, sizeof *bucket);
    if (!bucket)
        return error_no_memory(error);
    const char *authority = settings->authority, *server = strchr(authority, '@');
    text_format(bucket->name, sizeof bucket->name, "%.*s", (int)strcspn(authority, "@"), authority);
    bucket->store.driver = &driver;
    bucket->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    bucket->clock_offset_ms = clock_wall_ms() - clock_now_ms();
    if (configure(bucket, server ? server + 1 : "", error))
        bucket->unusable = *error;
    *store = &bucket->store;
    return STATUS_OK;
}

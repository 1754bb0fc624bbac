/* Sends whole files, and computes on the way the checksum that HDFS should report for them. */
#include "client-lib/store/webhdfs/upload.h"

#include "proto/common/path.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    USUAL_BLOCK_BYTES = 128 * 1024 * 1024,
    USUAL_REPLICAS = 3,
    MAX_BLOCKS = 10000, /* The default of dfs.namenode.fs-limits.max-blocks-per-file. */
};

/* The checksum depends on the block size, so that must be known before the first byte is sent.
 * This machine's configuration comes before the cluster's. */
enum status upload_learn_defaults(struct webhdfs_cluster *cluster, struct error *error)
{
    if (cluster->defaults.block_bytes)
        return STATUS_OK;
    uint64_t block_bytes, replicas, usual_block_bytes, usual_replicas = 0;
    enum status status = hadoop_conf_layout(&cluster->conf, &block_bytes, &replicas, error);
    if (status)
        return status;
    struct store_worker worker = worker_inline(&cluster->store.settings);
    struct webhdfs_call call = {"GET",
                                "GETSERVERDEFAULTS",
                                "/",
                                "read the defaults for",
                                .expected = ERROR_BIT(UNSUPPORTED),
                                .accepts_stale = true};
    status = call_run(cluster, &worker, &call, error);
    if (!reply_defaults(call.json, &usual_block_bytes, &usual_replicas))
        usual_block_bytes = USUAL_BLOCK_BYTES;
    call_free(&call);
    if (!status)
        cluster->defaults =
            (struct file_defaults){block_bytes ? block_bytes : usual_block_bytes, replicas,
                                   usual_replicas ? usual_replicas : USUAL_REPLICAS};
    return status;
}

/* HttpFS, and Hadoop before 2.8, make missing parents whatever they are told. */
static enum status check_parent(struct webhdfs_cluster *cluster, const struct store_worker *worker,
                                const char *path, struct error *error)
{
    char *parent = path_parent(path);
    if (!parent)
        return error_no_memory(error);
    struct file_status found;
    enum status status = cluster_stat(cluster, worker, parent, &found, error);
    if (!status && found.kind != STORE_FOLDER)
        status = error_set(error, STATUS_ABSENT, "cannot write %s on HDFS: there is no folder %s",
                           path, parent);
    free(parent);
    return status;
}

static void describe_file(struct webhdfs_call *call, const struct webhdfs_cluster *cluster,
                          const struct new_file *file)
{
    const struct file_defaults *defaults = &cluster->defaults;
    unsigned min_replicas = cluster->store.settings.min_replicas;
    call_add(call, "overwrite", "false");
    call_add(call, "createparent", "false");
    call_add(call, "createflag", "create,sync_block"); /* Otherwise no DataNode syncs its disk. */
    call_add_number(call, "blocksize", file->block_bytes);
    call_add_mode(call, cluster, file->mode);
    if (defaults->own_replicas || min_replicas > defaults->usual_replicas)
        call_add_number(call, "replication", MAX(defaults->own_replicas, min_replicas));
}

static enum status read_nothing(void *context, void *bytes, size_t capacity, size_t *count,
                                struct error *error)
{
    (void)context, (void)bytes, (void)capacity, (void)error;
    *count = 0;
    return STATUS_OK;
}

struct http_stream upload_no_bytes(void)
{
    return (struct http_stream){.read = read_nothing};
}

enum status upload_create(struct webhdfs_cluster *cluster, const struct store_worker *worker,
                          const struct new_file *file, struct http_stream *stream,
                          struct remote_error *outcome, struct error *error)
{
    struct http_stream empty = upload_no_bytes();
    struct webhdfs_call call = {"PUT",   "CREATE",           file->path,
                                "write", .redirected = true, .stream = stream ? stream : &empty};
    call.expected = ERROR_BIT(BROKEN) | ERROR_BIT(EXISTS);
    call.is_short = stream && stream->size_bytes <= SHORT_TRANSFER_BYTES;
    describe_file(&call, cluster, file);
    enum status status =
        cluster_is_gateway(cluster) ? check_parent(cluster, worker, file->path, error) : STATUS_OK;
    if (!status)
        status = call_run(cluster, worker, &call, error);
    if (!status && call.remote_error.kind == REMOTE_EXISTS && stream && !call.repeated)
        status = call_refused(&call, error);
    *outcome = call.remote_error;
    outcome->kind = outcome->kind ? REMOTE_BROKEN : REMOTE_NONE;
    call_free(&call);
    return status;
}

struct webhdfs_upload {
    struct source source;
    struct checksum checksum;
};

static enum status read_source(void *context, void *bytes, size_t capacity, size_t *count,
                               struct error *error)
{
    struct webhdfs_upload *upload = context;
    enum status status = source_read(&upload->source, bytes, capacity, count, error);
    checksum_add(&upload->checksum, bytes, *count);
    return status;
}

static enum status note_sums(struct webhdfs_upload *upload, struct store_file *file,
                             struct error *error)
{
    enum status status = source_finish(&upload->source, &file->seal, error);
    bool summed = checksum_finish(&upload->checksum, file->native.digest);
    file->native.block_bytes = summed ? upload->checksum.block_bytes : 0;
    return status ? status : verdict_whole(file);
}

static enum status send_whole(struct webhdfs_cluster *cluster, struct webhdfs_upload *upload,
                              const struct new_file *new_file, struct store_file *file,
                              struct error *error)
{
    const struct store_worker *worker = upload->source.worker;
    struct http_stream stream = {.read = read_source,
                                 .size_bytes = (uint64_t)upload->source.opened.st_size,
                                 .context = upload};
    struct remote_error outcome;
    checksum_start(&upload->checksum, new_file->block_bytes);
    enum status status = upload_create(cluster, worker, new_file, &stream, &outcome, error);
    if (!status && !outcome.kind && upload->source.digest.size_bytes == stream.size_bytes) {
        status = note_sums(upload, file, error);
    } else if (!status) {
        source_retract(&upload->source);
        verdict_set(file, STORE_PENDING, "the upload broke off: %s",
                    outcome.kind ? outcome.text : "it was accepted before its end");
        status = upload_create(cluster, worker, new_file, NULL, &outcome, error);
    }
    checksum_free(&upload->checksum);
    return status;
}

static enum status upload_one(void *context, const struct store_worker *worker, size_t item,
                              bool in_parts, struct error *error)
{
    const struct webhdfs_batch *batch = context;
    struct webhdfs_cluster *cluster = batch->cluster;
    struct store_file *file = &batch->files[item];
    struct webhdfs_upload upload;
    enum status status = source_open(&upload.source, file, worker, error);
    struct new_file new_file = {file->path, upload.source.copy_mode, cluster->defaults.block_bytes};
    while (!status && (uint64_t)upload.source.opened.st_size / new_file.block_bytes >= MAX_BLOCKS)
        new_file.block_bytes *= 2;
    bool is_judged = false;
    /* A SHA-256 takes its bytes in order. */
    if (!status && in_parts && !file->seal.has_sha256)
        status = concat_upload(cluster, &upload.source, &new_file, file, &is_judged, error);
    if (!status && !is_judged)
        status = send_whole(cluster, &upload, &new_file, file, error);
    source_close(&upload.source);
    return status;
}

enum status webhdfs_upload(struct store *store, struct store_file *files, size_t count,
                           struct error *error)
{
    uint64_t *sizes = calloc(count, sizeof *sizes);
    if (!sizes)
        return error_no_memory(error);
    struct stat found;
    for (size_t i = 0; i < count; i++)
        if (files[i].local && stat(files[i].local, &found) == 0)
            sizes[i] = (uint64_t)found.st_size;
    struct webhdfs_batch batch = {cluster_begin(store), .files = files};
    enum status status = upload_learn_defaults(batch.cluster, error);
    if (!status)
        status = parallel_move_files(&store->settings, cluster_workers(batch.cluster), sizes, count,
                                     upload_one, &batch, error);
    free(sizes);
    return cluster_end(batch.cluster, status);
}

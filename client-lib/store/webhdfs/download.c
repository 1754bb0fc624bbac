/* Downloads whole files, a large one over several connections. */
#include "client-lib/store/webhdfs/check.h"
#include "client-lib/store/webhdfs/parts.h"
#include "client-lib/store/webhdfs/range.h"
#include "proto/common/text.h"

#include <stdlib.h>

/* After check_unchanged(), which would have explained more. */
static void judge_range(const struct file_check *check, const struct webhdfs_range *range)
{
    if (range->state == RANGE_NO_FILE)
        check_gone(check);
    /* A DataNode looks the file up for itself, and may have asked a NameNode that lags. To go on
     * from the end of what it found would join two files. */
    else if (range->state == RANGE_SHORT)
        verdict_set(check->file, STORE_PENDING, "a DataNode sees a shorter file than the NameNode");
    else if (range->state == RANGE_UNREADABLE)
        verdict_set(check->file, STORE_MISMATCH,
                    "unreadable after %s of %s: a block is corrupt or missing",
                    text_of_size(range->next).text, text_of_size(check->found.size_bytes).text);
}

static enum status read_in_order(const struct file_check *check, struct sink *sink,
                                 struct error *error)
{
    struct webhdfs_range range = {check->cluster,          check->file->path, 0,
                                  check->found.size_bytes, sink_consume,      .context = sink};
    enum status status = range_read(&range, check->worker, error);
    if (!status && range.end > 0)
        status = check_unchanged(check, error);
    if (check_is_whole(check, status))
        judge_range(check, &range);
    return status;
}

/* In parts. Each is written at its own place in the local file, and their seals add up. */

struct download_part {
    struct webhdfs_range range;
    struct sink_part local;
};

static enum status read_part(void *parts, size_t item, const struct store_worker *worker,
                             struct error *error)
{
    struct download_part *part = (struct download_part *)parts + item;
    enum status status = sink_part_start(&part->local, worker, error);
    if (!status)
        status = range_read(&part->range, worker, error);
    return status ? status : sink_part_finish(&part->local, error);
}

static enum status read_in_parts(const struct file_check *check, struct sink *sink,
                                 const struct part_layout *layout, struct error *error)
{
    struct download_part *parts = calloc(layout->count, sizeof *parts);
    if (!parts)
        return error_no_memory(error);
    for (size_t i = 0; i < layout->count; i++) {
        uint64_t offset = i * layout->part_bytes;
        parts[i] = (struct download_part){{check->cluster, check->file->path, offset,
                                           offset + part_size(layout, i), sink_part_write,
                                           .context = &parts[i].local},
                                          {sink, offset}};
    }
    enum status status = cluster_run(check->cluster, layout->count, read_part, parts, error);
    if (!status)
        status = check_unchanged(check, error);
    for (size_t i = 0; i < layout->count && check_is_whole(check, status); i++)
        judge_range(check, &parts[i].range);
    for (size_t i = 0; i < layout->count; i++)
        sink_part_end(&parts[i].local, check_is_whole(check, status));
    free(parts);
    return status;
}

enum status download_found(const struct file_check *check, const struct store_file *wanted,
                           struct seal *seal, struct error *error)
{
    struct sink sink;
    struct part_layout layout = parts_lay_out(check->cluster, check->found.size_bytes, 1);
    enum status status =
        sink_open(&sink, wanted, check->found.mode & S_IXUSR, check->worker, error);
    if (!status && check->in_parts && layout.count > 1 &&
        sink_takes_parts(&sink, layout.size_bytes))
        status = read_in_parts(check, &sink, &layout, error);
    else if (!status)
        status = read_in_order(check, &sink, error);
    return sink_end(&sink, status, check_is_whole(check, status), seal, error);
}

/* The short ways: one OPEN, with no look at the blocks before and none at the file after. They
 * leave *is_judged false if the answer was not plain. */

/* A file of Copyhold's own never changes in place. */
static enum status read_own_file(const struct file_check *check, bool *is_judged,
                                 struct error *error)
{
    struct sink sink;
    struct http_stream stream = {.write = sink_consume, .context = &sink};
    struct webhdfs_call call = {
        "GET", "OPEN", check->file->path, "read", .redirected = true, .stream = &stream};
    call.is_short = call.accepts_stale = true;
    call.expected = ABSENCE_ERRORS | ERROR_BIT(BROKEN) | ERROR_BIT(OTHER);
    enum status status = sink_open(&sink, check->file, false, check->worker, error);
    if (!status)
        status = call_run(check->cluster, check->worker, &call, error);
    enum remote_error_kind kind = call.remote_error.kind;
    call_free(&call);
    *is_judged = kind != REMOTE_BROKEN && kind != REMOTE_OTHER;
    if (kind)
        check_gone(check);
    else
        verdict_whole(check->file);
    return sink_end(&sink, status, !kind, &check->file->seal, error);
}

/* The caller's seal will judge the bytes. One more is asked for, to see that the file ends. */
static enum status read_sealed_file(const struct file_check *check, const struct store_entry *entry,
                                    bool *is_judged, struct error *error)
{
    struct sink sink;
    struct webhdfs_range range = {check->cluster,        entry->path,  0,
                                  entry->size_bytes + 1, sink_consume, .context = &sink,
                                  .is_verified = true};
    enum status status = sink_open(&sink, check->file, entry->is_executable, check->worker, error);
    if (!status)
        status = range_read(&range, check->worker, error);
    *is_judged = range.state == RANGE_SHORT && range.next == entry->size_bytes;
    verdict_whole(check->file);
    return sink_end(&sink, status, *is_judged, &check->file->seal, error);
}

struct download_batch {
    struct webhdfs_cluster *cluster;
    struct store_file *files;
    size_t count;
    struct store_entry *expected; /* What each is taken to be. Its kind is STORE_FILE, if known. */
    uint64_t *sizes;              /* The same, or 0. */
};

static enum status download_one(void *context, const struct store_worker *worker, size_t item,
                                bool in_parts, struct error *error)
{
    const struct download_batch *batch = context;
    const struct store_entry *expected = &batch->expected[item];
    struct store_file *file = &batch->files[item];
    /* The size of a file with no seal is not known yet, but if it is alone it may go in parts. */
    struct file_check check = {batch->cluster, worker, file, in_parts || batch->count == 1};
    bool is_judged = false;
    enum status status = STATUS_OK;
    if (file->most_bytes)
        status = read_own_file(&check, &is_judged, error);
    else if (file->is_sealed && !in_parts && expected->kind == STORE_FILE &&
             expected->size_bytes == file->seal.size_bytes)
        status = read_sealed_file(&check, expected, &is_judged, error);
    if (status || is_judged)
        return status;
    status = check_closed(&check, false, error);
    return check_is_whole(&check, status) ? download_found(&check, file, &file->seal, error)
                                          : status;
}

/* A local copy takes its mode from the file's status, so a seal alone does not do for that. */
static bool needs_status(const struct store_file *file)
{
    return file->is_sealed && file->local && !file->most_bytes;
}

static enum status find_expected(struct download_batch *batch, struct error *error)
{
    size_t asked = 0, count = batch->count;
    for (size_t i = 0; i < count; i++)
        if (needs_status(&batch->files[i]))
            batch->expected[asked++].path = batch->files[i].path;
    enum status status = cluster_stat_all(batch->cluster, batch->expected, asked, true, error);
    /* From the last, so that each answer has moved to its file's place before it is overwritten. */
    for (size_t i = count; i-- > 0;) {
        const struct store_file *file = &batch->files[i];
        batch->expected[i] = needs_status(file) ? batch->expected[--asked]
                                                : (struct store_entry){file->path, STORE_FILE,
                                                                       file->seal.size_bytes};
        batch->sizes[i] = file->is_sealed ? batch->expected[i].size_bytes : 0;
    }
    return status;
}

enum status webhdfs_download(struct store *store, struct store_file *files, size_t count,
                             struct error *error)
{
    struct download_batch batch = {cluster_begin(store), files, count,
                                   calloc(count, sizeof *batch.expected),
                                   calloc(count, sizeof *batch.sizes)};
    enum status status = batch.expected && batch.sizes
                             ? cluster_reach(batch.cluster, "read", files->path, true, error)
                             : error_no_memory(error);
    if (!status)
        status = find_expected(&batch, error);
    if (!status)
        status = parallel_move_files(&store->settings, cluster_workers(batch.cluster), batch.sizes,
                                     count, download_one, &batch, error);
    free(batch.sizes);
    free(batch.expected);
    return cluster_end(batch.cluster, status);
}

/* copyhold_writer_open() and its companions: a put whose bytes come from the caller, a piece at a
 * time. The bytes are in one of three places, and only ever move down this list:
 *
 *     in memory   While they are few. The stream then holds no connection and has made nothing on
 *                 storage, so a program can keep a thousand open. The commit is an ordinary put.
 *     staged      They go straight to the store, and are sealed as they pass.
 *     spooled     They go to a temporary file, if the store or the server cannot stream, a copier
 *                 is to move them, or the caller wants a descriptor. The commit is a put again.
 *
 * A staged stream takes the steps of change.h, but the lease comes only after the proof. It may be
 * open for hours, and nobody should wait for that. So its staging folder is named for a staging
 * token, which is a lease on no path. `gc` spares the folder while that token lives, or a commit
 * names it. Others are free to change the path meanwhile, so what was checked at the open is
 * checked again under the lease.
 *
 * Where the stage is an upload, it must be begun under the lease. There the stream holds the path
 * from its opening, and the lease of its commit is taken within that one. */
#include "client-lib/src/guard/download.h"
#include "client-lib/src/guard/put.h"
#include "client-lib/src/guard/repair.h"
#include "client-lib/src/guard/spool.h"
#include "client-lib/src/guard/strategy.h"
#include "client-lib/src/session/api.h"
#include "proto/common/buffer.h"

#include <assert.h>
#include <stdlib.h>
#include <unistd.h>

struct copyhold_writer {
    struct guard guard;     /* It has no store while the bytes are in memory. */
    struct change change;   /* Of one item. */
    copyhold_copier copier; /* The caller's. */
    pid_t opener;
    struct error failure; /* The first, which every later call repeats. */

    struct held_lease path_lease; /* From the opening on, if the store stages in uploads. */

    struct buffer memory;

    struct store_writer *upload; /* Not NULL while the bytes are going to the store. */
    struct store_file file;      /* The staged file, as that knows it. */
    struct held_lease token;     /* The staging token. */

    int fd;            /* Of the temporary file, or -1. */
    const char *local; /* Its name. */
};

static struct item *item_of(const copyhold_writer *writer)
{
    assert(writer->change.items.count == 1);
    return writer->change.items.at[0];
}

static bool is_in_memory(const copyhold_writer *writer)
{
    return !writer->upload && writer->fd < 0;
}

static const char *name_of(copyhold_writer *writer)
{
    return guard_show(&writer->guard, writer->guard.location.real_key);
}

/* ---- Opening ---- */

/* What seems to be in the way may be a file whose removal is committed. We hold no lease that would
 * tell us of that, so a refusal counts only after a repair. */
static enum status preflight_without_lease(struct guard *guard, struct change *change)
{
    struct change fresh = *change;
    enum status status = preflight_check(guard, change);
    if (status != STATUS_INVALID)
        return status;
    *change = fresh;
    status = repair_path(guard, NULL);
    return status ? status : preflight_check(guard, change);
}

/* Takes the staging token, and refuses what the commit would refuse as things stand. An older
 * server cannot be asked without the lease, and `hadoop fs` would start a JVM for each look. */
static enum status begin_change(copyhold_writer *writer)
{
    struct guard *guard = &writer->guard;
    struct change *change = &writer->change;
    enum status status = STATUS_OK;
    if (guard_has_minor_1(guard) || session_is_offline(guard->session))
        status = guard_take_staging_token(guard, &writer->token);
    change->staging_token = copyhold_lease_token(writer->token.lease);
    if (change->staging_token)
        status = change_check(guard, change);
    if (status || !store_can_stream(guard->store))
        return status;
    return preflight_without_lease(guard, change);
}

/* Ends the upload and the change, whichever step they had reached, and leaves the change as new. */
static enum status end_change(copyhold_writer *writer, enum status status)
{
    struct change *change = &writer->change;
    store_writer_close(writer->upload);
    writer->upload = NULL;
    status = change_end(&writer->guard, change, status);
    *change = (struct change){change->items, .root = change->root, .writer = change->writer};
    for (size_t i = 0; i < change->items.count; i++)
        change->items.at[i]->is_private = false;
    return guard_release(&writer->guard, &writer->token, status);
}

static enum status lease_path(copyhold_writer *writer)
{
    struct guard *guard = &writer->guard;
    struct string_list keys = guard_one_key(guard, guard->key);
    enum status status = change_lease(guard, &writer->change, &keys);
    if (status)
        return guard_release(guard, &writer->change.held, status);
    guard_hand_over(guard, &writer->change.held, &writer->path_lease);
    guard->within = copyhold_lease_token(writer->path_lease.lease);
    return STATUS_OK;
}

static enum status open_writer(copyhold_writer *writer, const char *destination)
{
    struct guard *guard = &writer->guard;
    enum status status = put_read_copier(guard, &writer->copier);
    if (!status)
        status = put_describe_file(guard, destination, &writer->change);
    if (!status)
        status = guard_begin_write(guard);
    if (!status && guard->strategy->stages_in_uploads)
        status = lease_path(writer);
    if (!status)
        status = end_change(writer, begin_change(writer));
    guard_give_store(guard);
    return status;
}

static copyhold_status end_writer(copyhold_writer *writer, enum status status)
{
    /* A child of fork() only frees its memory: the staged file is still its parent's. */
    if (writer->opener != getpid())
        writer->change.staging = (struct string_list){0};
    status = guard_release(&writer->guard, &writer->path_lease, end_change(writer, status));
    if (writer->fd >= 0)
        close(writer->fd);
    buffer_free(&writer->memory);
    copyhold_status result = guard_close(&writer->guard, status);
    free(writer);
    return result;
}

copyhold_status copyhold_writer_open(copyhold_session *session, const char *destination,
                                     const copyhold_file_options *options, copyhold_writer **writer)
{
    struct error error;
    if (api_require(writer, "writer", &error))
        return api_result(error.status, &error);
    *writer = NULL;
    copyhold_writer *made = calloc(1, sizeof *made);
    if (!made)
        return api_result(error_no_memory(&error), &error);
    made->fd = -1;
    made->opener = getpid();
    struct guard *guard = &made->guard;
    enum status status = guard_open(guard, session, destination, options);
    if (!status)
        status = open_writer(made, destination);
    if (!status)
        status = guard_check(guard);
    if (status)
        return end_writer(made, status);

    /* The caller may now free whatever its options pointed to. */
    guard->options.wait = NULL;
    guard->options.draft = NULL;
    guard->options.copier = made->copier.copy ? &made->copier : NULL;
    *writer = made;
    return COPYHOLD_OK;
}

/* ---- Writing ---- */

static enum status begin_call(copyhold_writer *writer, const copyhold_wait *wait)
{
    struct guard *guard = &writer->guard;
    enum status status = guard_set_wait(guard, wait);
    if (!status && writer->failure.status)
        return guard_fail(guard, writer->failure.status, "%s", writer->failure.message);
    /* A session in doubt is no reason to hold up bytes that nobody sees yet. */
    return status ? status : guard_check_not_ended(guard);
}

/* Nobody knows how much of a failed write has arrived, so the stream cannot go on. */
static copyhold_status end_call(copyhold_writer *writer, enum status status)
{
    status = guard_explain(&writer->guard, status);
    if (status && !writer->failure.status) {
        writer->failure = writer->guard.error;
        writer->failure.status = status;
    }
    return api_result(status, &writer->guard.error);
}

static enum status start_upload(copyhold_writer *writer)
{
    struct guard *guard = &writer->guard;
    enum status status = begin_change(writer);
    if (!status)
        status = upload_stage_stream(guard, &writer->change);
    if (status)
        return status;
    items_begin_progress(guard, &writer->change.items);
    writer->file = item_of(writer)->file;
    return store_writer_open(guard->store, &writer->file, &writer->upload, &guard->error);
}

static enum status start_spool(copyhold_writer *writer)
{
    enum status status = spool_name(&writer->guard, &writer->local);
    return status ? status : spool_open(&writer->guard, writer->local, &writer->fd);
}

static enum status pass_on(copyhold_writer *writer, const void *bytes, size_t count)
{
    struct guard *guard = &writer->guard;
    assert(!is_in_memory(writer));
    if (count == 0)
        return STATUS_OK;
    if (!writer->upload)
        return spool_append(guard, writer->local, writer->fd, bytes, count);
    /* The length is not known, so the total is what we have been given so far. */
    guard->progress.total_bytes += count;
    return store_write(writer->upload, bytes, count, &guard->error);
}

static enum status leave_memory(copyhold_writer *writer, bool must_spool)
{
    struct guard *guard = &writer->guard;
    enum status status = guard_take_store(guard);
    if (status)
        return status;
    bool can_stage =
        guard_has_minor_1(guard) && store_can_stream(guard->store) && !writer->copier.copy;
    status = can_stage && !must_spool ? start_upload(writer) : start_spool(writer);
    if (!status)
        status = pass_on(writer, writer->memory.bytes, writer->memory.length);
    buffer_free(&writer->memory);
    return status;
}

static enum status append(copyhold_writer *writer, const void *bytes, size_t count)
{
    if (is_in_memory(writer) && count <= spool_memory_bytes() - writer->memory.length) {
        buffer_append(&writer->memory, bytes, count);
        return writer->memory.failed ? guard_no_memory(&writer->guard) : STATUS_OK;
    }
    enum status status = is_in_memory(writer) ? leave_memory(writer, false) : STATUS_OK;
    return status ? status : pass_on(writer, bytes, count);
}

copyhold_status copyhold_writer_write(copyhold_writer *writer, const void *bytes, size_t count,
                                      const copyhold_wait *wait)
{
    struct error error;
    if (api_require(writer, "writer", &error))
        return api_result(error.status, &error);
    enum status status = begin_call(writer, wait);
    if (!status && count > 0)
        status = api_require(bytes, "bytes", &writer->guard.error);
    if (!status && count > 0)
        status = append(writer, bytes, count);
    return end_call(writer, status);
}

/* ---- Proving ---- */

static enum status lost_staged_file(copyhold_writer *writer, const char *how)
{
    struct guard *guard = &writer->guard;
    const char *where =
        guard->strategy->stages_in_uploads ? "on S3" : guard_show(guard, item_of(writer)->staged);
    return guard_fail(guard, STATUS_INCOMPLETE,
                      "%s was not written: its staged copy %s %s; a stream cannot be sent twice, "
                      "so write it again",
                      name_of(writer), where, how);
}

/* Fails at once if the staged file is not there. No wait would help: a store shows us our own
 * changes, so someone has deleted or moved it, or a folder above it. */
static enum status look_at_staged(copyhold_writer *writer, struct store_entry **found)
{
    struct string_list keys = guard_one_key(&writer->guard, item_of(writer)->staged);
    enum status status = keys_stat(&writer->guard, &keys, found);
    if (!status && (*found)->kind != STORE_FILE)
        return lost_staged_file(writer, "has gone, as it would if a folder above it was removed or "
                                        "renamed by hand");
    return status;
}

/* Steps 2 and 3. A put would upload a bad copy again, but we no longer have the bytes. */
static enum status finish_and_prove(copyhold_writer *writer)
{
    struct guard *guard = &writer->guard;
    struct item *item = item_of(writer);
    enum status status = store_writer_finish(writer->upload, &guard->error);
    store_writer_close(writer->upload);
    writer->upload = NULL;
    items_end_progress(guard);
    item->file = writer->file;
    item->seal = item->file.seal;

    struct backoff backoff = backoff_start(&guard->store_deadline, guard->deadline.store_wait_ms);
    while (!status && !(status = items_run(guard, store_prove, &writer->change.items))) {
        struct store_entry *found;
        if (item->file.verdict == STORE_WHOLE)
            break;
        if (item->file.verdict == STORE_MISMATCH)
            return lost_staged_file(
                writer, arena_printf(&guard->arena, "is damaged (%s)", item->file.detail));
        if (item->file.verdict == STORE_NO_FILE)
            status = look_at_staged(writer, &found);
        if (!status)
            status = items_await(guard, &backoff, &writer->change.items, "");
    }
    return status;
}

/* ---- Going over to a temporary file ---- */

static enum status bring_back(copyhold_writer *writer)
{
    struct guard *guard = &writer->guard;
    struct item_list staged = {0};
    struct item *copy = item_add(guard, &staged, item_of(writer)->staged, COPYHOLD_FILE_SEALED);
    enum status status = copy ? spool_name(guard, &writer->local) : guard_no_memory(guard);
    if (!status)
        status = finish_and_prove(writer);
    if (status)
        return status;
    copy->seal = item_of(writer)->seal;
    copy->file.local = writer->local;
    status = download_files(guard, &staged, guard->deadline.store_wait_ms);
    if (!status)
        status = spool_open(guard, writer->local, &writer->fd);
    /* Adding nothing moves the position to the end, where a stream's was. */
    if (!status)
        status = spool_append(guard, writer->local, writer->fd, "", 0);
    return end_change(writer, status);
}

copyhold_status copyhold_writer_descriptor(copyhold_writer *writer, const copyhold_wait *wait,
                                           int *fd)
{
    struct error error;
    if (api_require(writer, "writer", &error) || api_require(fd, "fd", &error))
        return api_result(error.status, &error);
    enum status status = begin_call(writer, wait);
    *fd = -1;
    /* This leaves the stream as it was, since some programs only ask whether they can. */
    if (!status && writer->upload && writer->guard.strategy->stages_in_uploads)
        return api_result(error_set(&error, STATUS_INVALID,
                                    "what has been streamed to %s cannot be read or changed, since "
                                    "S3 does not give parts back; ask for the descriptor before "
                                    "the first MiB, or in Python open it with stream=False",
                                    name_of(writer)),
                          &error);
    if (!status && writer->upload)
        status = bring_back(writer);
    else if (!status && is_in_memory(writer))
        status = leave_memory(writer, true);
    *fd = status ? -1 : writer->fd;
    return end_call(writer, status);
}

/* ---- Committing ---- */

/* The wait for the lease may have been long, so the staged file gets one more look. */
static enum status check_under_lease(copyhold_writer *writer)
{
    struct guard *guard = &writer->guard;
    struct change *change = &writer->change, now = *change;
    now.missing = (struct string_list){0};
    struct store_entry *found;
    enum status status = preflight_check(guard, &now);
    if (!status)
        status = guard->strategy->check_fence(guard, change);
    if (status || writer->path_lease.lease)
        return status; /* There was no such wait. */
    status = look_at_staged(writer, &found);
    if (!status && found->size_bytes != item_of(writer)->seal.size_bytes)
        status = lost_staged_file(writer, "was changed after it had been proved");
    return status ? status : upload_keep_access(guard, change);
}

static enum status commit_staged(copyhold_writer *writer)
{
    struct guard *guard = &writer->guard;
    struct string_list keys = guard_one_key(guard, guard->key);
    enum status status = finish_and_prove(writer);
    if (!status)
        status = put_lease(guard, &writer->change, &keys);
    if (!status)
        status = check_under_lease(writer);
    if (!status)
        status = change_apply(guard, &writer->change);
    status = end_change(writer, status);
    return status ? status : items_report(guard, &writer->change.items);
}

static enum status commit(copyhold_writer *writer)
{
    struct guard *guard = &writer->guard;
    if (writer->upload)
        return commit_staged(writer);
    if (writer->fd >= 0)
        return put_spooled(guard, writer->local);
    enum status status = guard_take_store(guard);
    return status ? status
                  : put_memory(guard, &writer->change, writer->memory.bytes, writer->memory.length);
}

copyhold_status copyhold_writer_commit(copyhold_writer *writer, const copyhold_wait *wait,
                                       void (*file)(void *context, const copyhold_file *file),
                                       void *context)
{
    struct error error;
    if (api_require(writer, "writer", &error))
        return api_result(error.status, &error);
    struct guard *guard = &writer->guard;
    guard->options.each_file = file;
    guard->options.context = context;
    enum status status = begin_call(writer, wait);
    if (!status)
        status = commit(writer);
    return end_writer(writer, status);
}

void copyhold_writer_abort(copyhold_writer *writer)
{
    if (!writer)
        return;
    /* The callbacks of the last call may be gone by now. */
    guard_set_wait(&writer->guard, NULL);
    writer->guard.arena.failed = false; /* An abort has no result, and sets no last error. */
    end_writer(writer, STATUS_OK);
}

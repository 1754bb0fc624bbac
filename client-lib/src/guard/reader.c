/* copyhold_reader_open() and the calls on an open reader.
 *
 * A reader keeps the bytes that it opened, in the cheapest of three ways:
 *
 *     A file on a local disk is held open, and so outlasts its name.
 *     Any other file that has a chunk table is read under a lease. If the lease is recalled
 *     (recall.h), the file is first saved to the reader's *copy*, a temporary file.
 *     The rest are downloaded whole when they are opened: into memory, or into the copy.
 *
 * The copy always holds a verified start of the file, so its length says what it has. Whoever adds
 * to it writes the same bytes at the same offsets. So it needs no lock, though the caller, the
 * session's thread and forked children may all use it at once. */
#include "client-lib/src/guard/chunks.h"
#include "client-lib/src/guard/descriptor.h"
#include "client-lib/src/guard/get.h"
#include "client-lib/src/guard/recall.h"
#include "client-lib/src/guard/repair.h"
#include "client-lib/src/session/api.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    /* A file of so few chunks is read at once. That takes one request, and no lease is kept. */
    FEW_CHUNKS = 4,
    /* How many readers of a session keep a connection between reads. Those that read in sequence
     * gain most from it, and may go on to the higher limit. */
    MOST_CONNECTIONS = 8,
    MOST_CONNECTIONS_IN_SEQUENCE = 32,
    /* How long a save waits for the right bytes. A writer is waiting, perhaps to mend the file. */
    SAVE_WAIT_MS = 5000,
};

struct copyhold_reader {
    /* These are constant once it is open. */
    copyhold_session *session;
    struct arena arena;
    const char *path; /* Resolved, and as a caller would write it. */
    struct item item;
    uint32_t parallel;
    bool is_sequential;
    bool goes_by_manifests; /* The record was behind storage. */
    char *bytes;            /* The whole file if it is small, or NULL. */
    int local_fd;           /* The stored file if it is on a local disk, or -1. */
    bool has_chunks;        /* It was not downloaded whole. */

    atomic_int copy_fd; /* Or -1. */
    struct recall_watch watch;

    /* The rest is for the caller's thread. */
    struct chunk_reader chunks;
    struct guard guard; /* Open while `is_connected`. It is what holds the store. */
    bool is_connected;
    bool is_counted;            /* By recall_count_connection(). */
    bool is_busy;               /* In a call that may change `chunks`. */
    uint64_t next_offset;       /* Where the last read ended, */
    uint64_t sequence_bytes;    /* and how much was read in sequence up to there. */
    copyhold_reader *successor; /* See go_by_manifests(). */
};

static uint64_t size_of(const copyhold_reader *reader)
{
    return reader->item.seal.size_bytes;
}

/* ---- The copy ---- */

static bool copy_reaches(const copyhold_reader *reader, uint64_t end)
{
    return reader->copy_fd >= 0 && descriptor_size(reader->copy_fd) >= end;
}

static enum status make_copy(copyhold_reader *reader, struct error *error)
{
    int fd = -1, none = -1;
    enum status status = reader->copy_fd < 0 ? descriptor_create(&fd, error) : STATUS_OK;
    if (fd >= 0 && !atomic_compare_exchange_strong(&reader->copy_fd, &none, fd))
        descriptor_close(&fd);
    return status;
}

struct copy_position {
    int fd;
    uint64_t offset;
};

static enum status add_to_copy(void *context, const void *bytes, size_t count, struct error *error)
{
    struct copy_position *position = context;
    position->offset += count;
    return descriptor_write(position->fd, position->offset - count, bytes, count, error);
}

static enum status complete_copy(struct guard *guard, copyhold_reader *reader,
                                 struct chunk_reader *chunks)
{
    enum status status = make_copy(reader, &guard->error);
    if (status)
        return status;
    struct copy_position position = {reader->copy_fd, descriptor_size(reader->copy_fd)};
    if (position.offset >= size_of(reader))
        return STATUS_OK;
    /* A copy that cannot fit would fill the disk, and keep a writer waiting, for nothing. */
    status = descriptor_check_room(position.fd, size_of(reader) - position.offset, &guard->error);
    if (!status)
        status = chunks_read_rest(guard, chunks, position.offset, add_to_copy, &position);
    /* Another may have completed it first, and let a writer replace the file. */
    return status && copy_reaches(reader, size_of(reader)) ? STATUS_OK : status;
}

static enum status open_guard(const copyhold_reader *reader, const copyhold_wait *wait,
                              struct guard *guard)
{
    copyhold_file_options options = COPYHOLD_FILE_OPTIONS_INIT;
    options.wait = wait;
    options.parallel = reader->parallel;
    options.sequential = reader->is_sequential;
    enum status status = guard_open(guard, reader->session, reader->path, &options);
    guard->is_checked = reader->goes_by_manifests;
    return status;
}

/* Runs on the session's thread, so it has a connection and a cache of its own. */
static enum status save(void *context, const copyhold_wait *wait, struct error *error)
{
    copyhold_reader *reader = context;
    struct guard guard;
    struct chunk_reader chunks;
    chunks_begin(&chunks, &reader->item);
    chunks.most_wait_ms = SAVE_WAIT_MS;
    enum status status = open_guard(reader, wait, &guard);
    if (!status)
        status = complete_copy(&guard, reader, &chunks);
    chunks_end(&chunks);
    *error = guard.error;
    return (enum status)guard_close(&guard, status);
}

/* ---- Opening and closing ---- */

/* Once the lease has gone, a file that is not as sealed has most likely been replaced. */
static enum status check_hope(void *context, struct error *error)
{
    const copyhold_reader *reader = context;
    const char *outcome = recall_outcome(&reader->watch);
    if (!outcome)
        return STATUS_OK;
    return error_set(error, STATUS_LOST,
                     "%s has been replaced or removed since it was opened, so open it again. Its "
                     "old bytes could not be kept: %s",
                     reader->path, outcome);
}

/* One opening, of a path, or again of what `inherited` has open. */
struct reader_opening {
    copyhold_reader *reader;
    const copyhold_reader *inherited;
    bool needs_lease; /* Out: the reader must keep the guard's. */
};

static enum status remember(struct guard *guard, copyhold_reader *reader, const struct item *item)
{
    arena_free(&reader->arena);
    reader->path = arena_printf(&reader->arena, "%s", guard_show(guard, guard->location.real_key));
    reader->parallel = guard->options.parallel;
    reader->is_sequential = guard->options.sequential;
    reader->goes_by_manifests = guard->is_checked;
    records_copy_item(&reader->arena, item, &reader->item);
    return reader->arena.failed ? guard_no_memory(guard) : guard_check(guard);
}

static void begin_chunks(copyhold_reader *reader)
{
    reader->has_chunks = true;
    chunks_begin(&reader->chunks, &reader->item);
    reader->chunks.local_fd = reader->local_fd;
    reader->chunks.check_hope = check_hope;
    reader->chunks.context = reader;
    if (reader->local_fd >= 0) /* No wait will change what that descriptor shows. */
        reader->chunks.most_wait_ms = 0;
}

/* Whatever is amiss with the file, the other ways of opening it will report. */
static bool hold_local_file(struct guard *guard, copyhold_reader *reader, const struct item *item)
{
    struct error unused;
    if (item->state == COPYHOLD_FILE_SEALED &&
        store_is_node_local(guard->store, key_path(item->key)) &&
        !descriptor_open(key_path(item->key), &reader->local_fd, &unused) &&
        descriptor_size(reader->local_fd) != item->seal.size_bytes)
        descriptor_close(&reader->local_fd);
    return reader->local_fd >= 0;
}

/* A lease that is taken `within` the caller's ends with that, which may be before the reader
 * closes. The lease in $COPYHOLD_TOKEN is different: its holder waits for this process. */
static bool can_keep_lease(const struct guard *guard)
{
    return guard_has_minor_1(guard) && store_can_stream(guard->store) &&
           (!guard->options.within ||
            guard->options.within == session_inherited_token(guard->session));
}

static enum status await_size(struct guard *guard, const struct item *item)
{
    struct chunk_reader chunks;
    chunks_begin(&chunks, item);
    enum status status = chunks_await_size(guard, &chunks);
    chunks_end(&chunks);
    return status;
}

static enum status download_whole(struct guard *guard, copyhold_reader *reader, struct item *item)
{
    struct whole_copy copy;
    enum status status = chunks_copy_whole(guard, item, &copy);
    if (status)
        return status;
    int shared_fd = atomic_exchange(&reader->copy_fd, copy.fd);
    descriptor_close(&shared_fd);
    reader->bytes = copy.bytes;
    return STATUS_OK;
}

static enum status open_item(struct guard *guard, const struct item_list *items, void *context)
{
    struct reader_opening *opening = context;
    copyhold_reader *reader = opening->reader;
    struct item *item = items->at[0];
    enum status status = get_check_file(guard, items);
    if (status)
        return status;
    if (opening->inherited) {
        if (item->state == COPYHOLD_FILE_UNVERIFIED ||
            !seal_matches(&item->seal, &opening->inherited->item.seal))
            return guard_fail(guard, STATUS_ABSENT, "it has been replaced");
        item->seal = opening->inherited->item.seal;
    }

    bool goes_by_chunks = item->seal.chunks.count > FEW_CHUNKS && chunks_can_verify(item);
    bool is_local = goes_by_chunks && hold_local_file(guard, reader, item);
    opening->needs_lease = goes_by_chunks && !is_local && can_keep_lease(guard);
    if (is_local)
        status = guard_check_leases(guard);
    else
        status =
            opening->needs_lease ? await_size(guard, item) : download_whole(guard, reader, item);
    if (!status)
        status = remember(guard, reader, item);
    if (!status && (is_local || opening->needs_lease))
        begin_chunks(reader);
    return status ? status : items_report(guard, &(struct item_list){items->at, 1});
}

static enum status lease_and_open(struct guard *guard, enum manifest_trigger reason,
                                  struct reader_opening *opening)
{
    if (session_is_offline(guard->session))
        return get_leased(guard, MANIFESTS_ALWAYS, INVENTORY_PATH, open_item, opening);
    struct held_lease held = {0};
    enum status status = repair_and_read(guard, true, &held);
    if (!status)
        status = get_leased(guard, reason, INVENTORY_PATH, open_item, opening);
    if (status || !opening->needs_lease)
        return guard_release(guard, &held, status);

    /* The copy is made now, empty, so that a child that is forked before the recall shares it.
     * Most readers never need it, so a failure can wait until one does. */
    copyhold_reader *reader = opening->reader;
    make_copy(reader, &guard->error);
    reader->watch.save = save;
    reader->watch.context = reader;
    return recall_watch(guard->session, &reader->watch, guard_disown(guard, &held), &guard->error);
}

static enum status new_reader(struct guard *guard, copyhold_reader **reader)
{
    *reader = calloc(1, sizeof **reader);
    if (!*reader)
        return guard_no_memory(guard);
    (*reader)->session = guard->session;
    (*reader)->local_fd = -1;
    (*reader)->copy_fd = -1;
    return STATUS_OK;
}

static void disconnect(copyhold_reader *reader)
{
    if (!reader->is_connected)
        return;
    chunks_disconnect(&reader->chunks);
    guard_close(&reader->guard, STATUS_OK);
    if (reader->is_counted)
        recall_uncount_connection(&reader->watch);
    reader->is_connected = reader->is_counted = false;
}

static void free_reader(copyhold_reader *reader)
{
    recall_unwatch(&reader->watch);
    /* If another thread was reading when this process was forked, its cache and its connection
     * were copied half-way through a change. Those are left alone. */
    if (reader->has_chunks && !reader->is_busy) {
        disconnect(reader);
        chunks_end(&reader->chunks);
    }
    descriptor_close(&(int){reader->copy_fd});
    descriptor_close(&reader->local_fd);
    arena_free(&reader->arena);
    free(reader->bytes);
    free(reader);
}

void copyhold_reader_close(copyhold_reader *reader)
{
    if (reader && reader->successor)
        free_reader(reader->successor);
    if (reader)
        free_reader(reader);
}

/* Ends the guard of an opening, which can still fail it, and hands out the reader. */
static copyhold_status finish_opening(struct guard *guard, enum status status,
                                      copyhold_reader *made, copyhold_reader **reader)
{
    copyhold_status result = guard_close(guard, status);
    if (result)
        copyhold_reader_close(made);
    if (reader)
        *reader = result ? NULL : made;
    return result;
}

copyhold_status copyhold_reader_open(copyhold_session *session, const char *source,
                                     const copyhold_file_options *options, copyhold_reader **reader)
{
    struct guard guard;
    struct reader_opening opening = {0};
    enum status status = guard_open(&guard, session, source, options);
    if (!status)
        status = api_require(reader, "reader", &guard.error);
    if (!status)
        status = new_reader(&guard, &opening.reader);
    if (!status)
        status = lease_and_open(&guard, MANIFESTS_IF_UNSEALED, &opening);
    return finish_opening(&guard, status, opening.reader, reader);
}

uint64_t copyhold_reader_size(const copyhold_reader *reader)
{
    return reader ? size_of(reader) : 0;
}

/* ---- After fork() ---- */

/* Takes all that the child can use of its parent's without a lease. */
static enum status inherit(struct guard *guard, const copyhold_reader *inherited,
                           copyhold_reader *reader)
{
    int copy_fd = -1;
    enum status status = remember(guard, reader, &inherited->item);
    reader->goes_by_manifests = inherited->goes_by_manifests;
    if (!status && inherited->bytes) {
        reader->bytes = malloc(size_of(reader) + 1);
        if (!reader->bytes)
            return guard_no_memory(guard);
        memcpy(reader->bytes, inherited->bytes, size_of(reader));
    }
    if (!status && !inherited->bytes)
        status = descriptor_share(inherited->copy_fd, &copy_fd, &guard->error);
    reader->copy_fd = copy_fd;
    if (!status)
        status = descriptor_share(inherited->local_fd, &reader->local_fd, &guard->error);
    if (!status && reader->local_fd >= 0)
        begin_chunks(reader);
    return status;
}

/* A writer gets the file only after the parent has saved it, and our lease comes after that
 * writer's. So if the file has changed, the copy that we share has all that it ever will. */
static enum status lease_again(struct guard *guard, struct reader_opening *opening)
{
    const copyhold_reader *inherited = opening->inherited;
    enum status status = lease_and_open(
        guard, inherited->goes_by_manifests ? MANIFESTS_ALWAYS : MANIFESTS_IF_UNSEALED, opening);
    if (status != STATUS_ABSENT && status != STATUS_INCOMPLETE && status != STATUS_INVALID)
        return status;
    if (copy_reaches(opening->reader, size_of(inherited)))
        return STATUS_OK;
    return guard_fail(guard, STATUS_LOST,
                      "the bytes of %s that were open before fork() are gone: %s; keep the file "
                      "open in the parent, with room for it in TMPDIR, or open it in the child",
                      inherited->path, guard->error.message);
}

copyhold_status copyhold_reader_reopen(copyhold_session *session, const copyhold_reader *inherited,
                                       const copyhold_wait *wait, copyhold_reader **reader)
{
    struct guard guard = {0};
    if (!inherited || !reader)
        return finish_opening(
            &guard,
            guard_fail(&guard, STATUS_INVALID, "the argument `inherited` or `reader` is NULL"),
            NULL, reader);
    struct reader_opening opening = {.inherited =
                                         inherited->successor ? inherited->successor : inherited};
    enum status status = guard_open_waiting(&guard, session, inherited->path, wait);
    guard.options.parallel = inherited->parallel;
    guard.options.sequential = inherited->is_sequential;
    if (!status)
        status = new_reader(&guard, &opening.reader);
    if (!status)
        status = inherit(&guard, opening.inherited, opening.reader);
    if (!status && !opening.reader->bytes && opening.reader->local_fd < 0 &&
        !copy_reaches(opening.reader, size_of(inherited)))
        status = lease_again(&guard, &opening);
    return finish_opening(&guard, status, opening.reader, reader);
}

/* ---- Reading ---- */

/* Begins a call that needs the store. Whatever the result, end_call() follows. */
static enum status begin_call(copyhold_reader *reader, const copyhold_wait *wait)
{
    assert(reader->has_chunks);
    reader->is_busy = true;
    if (reader->is_connected)
        return guard_set_wait(&reader->guard, wait);
    reader->is_connected = true;
    return open_guard(reader, wait, &reader->guard);
}

/* A record that is behind storage may show only when some chunk fails. A get would then go by the
 * manifests. So does a reader, through a successor that takes over its calls, provided that all it
 * has read so far is true of the manifest's file too. */
static enum status go_by_manifests(copyhold_reader *reader, enum status status)
{
    assert(!reader->goes_by_manifests && !reader->successor);
    struct guard *guard = &reader->guard;
    const struct error behind = guard->error;
    struct reader_opening opening = {0};
    enum status reopened = new_reader(guard, &opening.reader);
    if (!reopened)
        reopened = lease_and_open(guard, MANIFESTS_ALWAYS, &opening);
    if (!reopened && descriptor_size(reader->copy_fd) == 0 &&
        chunks_agree_with(&reader->chunks, &opening.reader->item.seal)) {
        recall_unwatch(&reader->watch);
        reader->successor = opening.reader;
        return STATUS_OK;
    }
    copyhold_reader_close(opening.reader);
    if (reopened == STATUS_INTERRUPTED || reopened == STATUS_NO_MEMORY)
        return reopened;
    guard->error = behind;
    return status;
}

/* Keeps the connection for the next call if the session has fewer than `most_connections`. If it
 * succeeds and the reader has a successor, the call is still to be made, on that. */
static enum status end_call(copyhold_reader *reader, enum status status, unsigned most_connections,
                            struct error *error)
{
    if (status && reader->guard.record_is_behind)
        status = go_by_manifests(reader, status);
    if (status)
        *error = reader->guard.error;
    bool keeps = !status && !reader->successor && most_connections > 0;
    if (keeps && reader->local_fd < 0 && !reader->is_counted)
        keeps = reader->is_counted = recall_count_connection(&reader->watch, most_connections);
    if (!keeps)
        disconnect(reader);
    reader->is_busy = false;
    return status;
}

/* How much to read ahead: half of what has been read in sequence so far. So a long run soon needs
 * few requests, and no run moves more than one and a half times what it reads. */
static uint64_t note_read(copyhold_reader *reader, uint64_t offset, size_t count)
{
    uint64_t before = offset == reader->next_offset ? reader->sequence_bytes : 0;
    reader->next_offset = offset + count;
    reader->sequence_bytes = before + count;
    return reader->is_sequential ? UINT64_MAX : before / 2;
}

static enum status read_range(copyhold_reader *reader, uint64_t offset, char *bytes, size_t count,
                              const copyhold_wait *wait, struct error *error)
{
    if (reader->bytes) {
        memcpy(bytes, reader->bytes + offset, count);
        return STATUS_OK;
    }
    uint64_t ahead_bytes = note_read(reader, offset, count);
    size_t done =
        reader->has_chunks ? chunks_read_cached(&reader->chunks, offset, bytes, count) : 0;
    if (done == count)
        return STATUS_OK;
    if (!reader->has_chunks || copy_reaches(reader, offset + count)) {
        disconnect(reader);
        return descriptor_read_exactly(reader->copy_fd, offset, bytes, count, error);
    }

    enum status status = begin_call(reader, wait);
    if (!status)
        status = chunks_read(&reader->guard, &reader->chunks, offset + done, bytes + done,
                             count - done, ahead_bytes);
    /* The file may have been saved, and then replaced, while we read. */
    if (status && status != STATUS_INTERRUPTED && copy_reaches(reader, offset + count)) {
        end_call(reader, STATUS_OK, 0, error);
        return descriptor_read_exactly(reader->copy_fd, offset, bytes, count, error);
    }
    return end_call(reader, status, ahead_bytes ? MOST_CONNECTIONS_IN_SEQUENCE : MOST_CONNECTIONS,
                    error);
}

/* A call that is answered from memory refuses what any other would. */
static enum status check_call(const copyhold_reader *reader, const copyhold_wait *wait,
                              struct error *error)
{
    enum status status = api_require(reader, "reader", error);
    return status ? status
                  : api_read_wait(reader->session, wait, &(struct deadline){0}, NULL, error);
}

copyhold_status copyhold_reader_read(copyhold_reader *reader, uint64_t offset, void *bytes,
                                     size_t count, size_t *got, const copyhold_wait *wait)
{
    struct error error;
    if (api_require(got, "got", &error))
        return api_result(STATUS_INVALID, &error);
    *got = 0;
    enum status status = check_call(reader, wait, &error);
    if (status || count == 0 || offset >= size_of(reader))
        return api_result(status, &error);
    count = (size_t)MIN(count, size_of(reader) - offset);
    status = api_require(bytes, "bytes", &error);
    if (!status && !reader->successor)
        status = read_range(reader, offset, bytes, count, wait, &error);
    if (!status && reader->successor)
        status = read_range(reader->successor, offset, bytes, count, wait, &error);
    if (!status)
        *got = count;
    return api_result(status, &error);
}

static enum status copy_all(copyhold_reader *reader, const copyhold_wait *wait, struct error *error)
{
    if (copy_reaches(reader, size_of(reader)))
        return STATUS_OK;
    if (reader->bytes) {
        enum status status = make_copy(reader, error);
        return status ? status
                      : descriptor_write(reader->copy_fd, 0, reader->bytes, size_of(reader), error);
    }
    if (!reader->has_chunks)
        return error_set(error, STATUS_IO, "the temporary copy of %s has been cut short",
                         reader->path);
    struct guard *guard = &reader->guard;
    enum status status = begin_call(reader, wait);
    if (!status) {
        struct arena mark = guard->arena;
        items_begin_progress(guard, &(struct item_list){&(struct item *){&reader->item}, 1});
        status = complete_copy(guard, reader, &reader->chunks);
        items_end_progress(guard);
        arena_rewind(&guard->arena, &mark);
    }
    if (!status)
        recall_unwatch(&reader->watch);
    return end_call(reader, status, 0, error);
}

copyhold_status copyhold_reader_descriptor(copyhold_reader *reader, const copyhold_wait *wait,
                                           int *fd)
{
    struct error error;
    if (api_require(fd, "fd", &error))
        return api_result(STATUS_INVALID, &error);
    *fd = -1;
    enum status status = check_call(reader, wait, &error);
    if (!status && !reader->successor)
        status = copy_all(reader, wait, &error);
    if (!status && reader->successor)
        status = copy_all(reader = reader->successor, wait, &error);
    if (!status)
        *fd = reader->copy_fd;
    return api_result(status, &error);
}

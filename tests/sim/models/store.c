/* A store driver that is as bad as store.h allows. Each item of a batch is a step of its own, and
 * the items go in either order.
 *
 * Changes are judged by the store's true state. Looks may lag, as on an observer NameNode, but not
 * behind what this client has already seen or done. Downloads may lag behind that too, as from a
 * cache. S3 never lags. */
#include "tests/sim/models/store.h"

#include "client-lib/store/digest.h"
#include "client-lib/store/pool.h"
#include "tests/sim/models/local.h"
#include "tests/sim/models/store_state.h"
#include "tests/sim/models/uploads.h"
#include "tests/sim/world/fiber.h"
#include "tests/sim/world/tally.h"

#include <assert.h>
#include <string.h>
#include <sys/param.h>

/* Copyhold's own small files may lag only so much: see LAG_MS in the guard's compare.c. */
enum { LONGEST_OWN_LAG_US = 900 * US_PER_MS };

bool store_is_full;

struct owned_table {
    struct owned_table *older;
    size_t count;
    uint32_t crcs[];
};

struct store_pool {
    int taken;
};

/* The items of one call. */
struct store_call {
    struct store *store;
    size_t count, done;
    bool is_backwards;
    size_t at; /* The one in hand. */
    enum status status;
    struct error *error;
};

static enum status check_alive(const struct store *store, struct error *error)
{
    assert(!store->is_closed);
    return store->client->is_dead ? error_set(error, STATUS_INTERRUPTED, "the process has crashed")
                                  : STATUS_OK;
}

enum status store_begin_call(struct store *store, struct error *error)
{
    return check_alive(store, error) ? error->status : deadline_check(store->deadline, error);
}

static struct store_call begin(struct store *store, size_t count, struct error *error)
{
    struct store_call call = {store, count, .is_backwards = count > 1 && one_in(2), .error = error};
    call.status = count ? deadline_check(store->deadline, error) : STATUS_OK;
    return call;
}

static bool next(struct store_call *call)
{
    if (check_alive(call->store, call->error))
        call->status = STATUS_INTERRUPTED;
    call->at = call->is_backwards ? call->count - 1 - call->done : call->done;
    return !call->status && call->done++ < call->count;
}

void store_travel(const struct name *name)
{
    storage_tempt(name);
    fiber_sleep(random_scale(100, 3200));
}

int64_t store_shown_time_us(void)
{
    if (s3_kind || !fault_strikes(FAULT_STALE_VIEW))
        return world.now_us;
    client_note_trouble(client_running());
    return world.now_us - fault_span_us();
}

static const struct state *look(struct client *client, const struct name *name)
{
    store_travel(name);
    int64_t time_us = store_shown_time_us();
    client->view_us = MAX(client->view_us, time_us);
    const struct state *state = name_at(name, client->view_us);
    trace("store: sees %s at %s%s",
          state->kind == STORE_FOLDER ? "a folder" : content_text(state->content), name->path,
          state == name->state ? "" : ", which is stale");
    return state;
}

/* A driver that hears nothing may also try again, and succeed; then the store has had the operation
 * twice. */
bool store_submit(const struct operation *operation, enum store_move_outcome *outcome,
                  unsigned *resends)
{
    struct client *client = client_running();
    bool may_repeat = operation->kind != OPERATION_WRITE;
    if (fault_strikes(FAULT_WRITER_CRASH))
        client_crash(client);
    else if (fault_strikes(FAULT_WRITER_PAUSE))
        client_pause(client);
    store_travel(operation->name);

    if (client->is_dead || fault_strikes(FAULT_LATE_CHANGE)) {
        if (!one_in(4))
            storage_apply_late(operation);
        return false;
    }
    if (may_repeat && fault_strikes(FAULT_REPEATED_CHANGE)) {
        storage_apply_late(operation);
        ++*resends;
    }
    *outcome = storage_apply(operation);
    client->view_us = world.now_us;
    if (!fault_strikes(FAULT_UNHEARD_CHANGE))
        return true;
    if (!may_repeat || one_in(2))
        return false;
    *outcome = storage_apply(operation);
    return true;
}

static enum store_move_outcome perform(struct store_call *call, struct operation operation)
{
    enum store_move_outcome outcome = STORE_MOVE_MISSING;
    if (!store_submit(&operation, &outcome, &call->store->resends))
        call->status = error_set(call->error, STATUS_UNREACHABLE, "the store timed out");
    return outcome;
}

bool store_copy(struct name *name, const struct content *content)
{
    struct operation write = {OPERATION_WRITE, name, .content = content};
    if (!s3_kind && fault_strikes(FAULT_EARLY_SUCCESS)) {
        write.content = content_spoilt(content);
        write.stays_open = !one_in(3);
    }
    enum store_move_outcome outcome;
    if (!store_submit(&write, &outcome, &(unsigned){0}))
        return false;
    if (write.stays_open)
        storage_apply_late(&(struct operation){OPERATION_CLOSE, name,
                                               .content = one_in(4) ? write.content : content});
    return outcome == STORE_MOVED;
}

bool store_send(struct store_file *file, const struct content *content)
{
    file->upload.parts = "1";
    return file->upload.id ? uploads_send(file, content) : store_copy(name_of(file->path), content);
}

enum status store_open(const struct store_settings *settings, struct store **store,
                       struct error *error)
{
    (void)error;
    *store = WORLD_NEW(struct store);
    **store = (struct store){client_running(), settings->deadline};
    return STATUS_OK;
}

/* Its chunk tables are spoilt, so that whoever still uses one is refused by the server. */
void store_close(struct store *store)
{
    if (!store)
        return;
    assert(!store->is_closed && store->open_streams == 0);
    store->is_closed = true;
    for (struct owned_table *table = store->tables; table; table = table->older)
        memset(table->crcs, 0, table->count * sizeof *table->crcs);
}

/* There are no connections to keep, so the pool only sees that every store comes back. */
struct store_pool *store_pool_new(void)
{
    return WORLD_NEW(struct store_pool);
}

void store_pool_free(struct store_pool *pool)
{
    assert(!pool || pool->taken == 0);
}

enum status store_pool_take(struct store_pool *pool, const struct store_settings *settings,
                            struct store **store, struct error *error)
{
    if (pool)
        pool->taken++;
    return store_open(settings, store, error);
}

void store_pool_give(struct store_pool *pool, struct store *store)
{
    if (pool && store)
        pool->taken--;
    store_close(store);
}

enum status store_check_path(struct store *store, const char *path, struct error *error)
{
    (void)store, (void)path, (void)error;
    return STATUS_OK;
}

bool store_is_node_local(struct store *store, const char *path)
{
    (void)path;
    return store->client->sees_local_disk;
}

void store_refresh_mounted(const char *path)
{
    (void)path;
}

unsigned store_resends(const struct store *store)
{
    return store->resends;
}

bool store_keeps_names(const struct store *store)
{
    return store->client->keeps_names;
}

enum status store_check_writable(struct store *store, const char *const *folders, size_t count,
                                 struct error *error)
{
    (void)store, (void)folders, (void)count, (void)error;
    return STATUS_OK;
}

static struct chunk_table table_of(struct store *store, const struct content *content)
{
    /* Copyhold's own files are long, and nobody reads a part of one. */
    size_t size_bytes = content->seal.size_bytes, count = howmany(size_bytes, CHUNK_BYTES);
    if (count < 2 || size_bytes > FRESH_BYTES)
        return (struct chunk_table){0};
    struct owned_table *table = world_alloc(sizeof *table + count * sizeof *table->crcs);
    *table = (struct owned_table){store->tables, count};
    store->tables = table;
    for (size_t i = 0, at = 0; i < count; i++, at += CHUNK_BYTES)
        table->crcs[i] = digest_crc32c(content->bytes + at, MIN(CHUNK_BYTES, size_bytes - at));
    return (struct chunk_table){CHUNK_BYTES, (uint32_t)count, table->crcs};
}

/* Its CRC stands in for a SHA-256. */
void store_seal(struct store *store, struct seal *seal, const struct content *content)
{
    *seal = (struct seal){content->seal.size_bytes, content->seal.crc32c, seal->has_sha256};
    memcpy(seal->sha256, &seal->crc32c, sizeof seal->crc32c);
    if (!store->client->seals_whole)
        seal->chunks = table_of(store, content);
}

static struct store_entry entry_of(const char *path, const struct state *state)
{
    return (struct store_entry){path, state->kind,
                                state->content ? state->content->seal.size_bytes : 0};
}

enum status store_stat(struct store *store, struct store_entry *entries, size_t count,
                       struct error *error)
{
    struct store_call call = begin(store, count, error);
    while (next(&call)) {
        const char *path = entries[call.at].path;
        entries[call.at] = entry_of(path, look(store->client, name_of(path)));
    }
    return call.status;
}

enum status store_list(struct store *store, const char *folder, bool recursive,
                       store_visitor *visit, void *context, struct error *error)
{
    const struct name *top = name_of(folder);
    if (look(store->client, top)->kind != STORE_FOLDER)
        return error_set(error, STATUS_ABSENT, "%s does not exist", folder);
    enum status status = STATUS_OK;
    for (const struct name *name = top; !status && (name = name_after(name, top));) {
        struct store_entry entry = entry_of(name->path, name_at(name, store->client->view_us));
        if (entry.kind != STORE_MISSING && (recursive || name->parent == top))
            status = visit(context, &entry, error);
    }
    return status;
}

enum status store_seal_local(struct store *store, struct store_file *files, size_t count,
                             struct error *error)
{
    (void)error;
    for (size_t i = 0; i < count; i++)
        store_seal(store, &files[i].seal, local_content(local_find(files[i].local)));
    return STATUS_OK;
}

enum status store_upload(struct store *store, struct store_file *files, size_t count,
                         struct error *error)
{
    struct store_call call = begin(store, count, error);
    while (next(&call)) {
        struct store_file *file = &files[call.at];
        assert(file->local || store_can_stream(store));
        const struct content *content = file->local ? local_content(local_find(file->local))
                                                    : content_of(file->memory, file->memory_bytes);
        store_seal(store, &file->seal, content);
        if (store_send(file, content))
            verdict_whole(file);
        else
            verdict_set(file, STORE_PENDING, "the transfer broke off");
    }
    return call.status;
}

static bool is_closed_file(struct store_file *file, const struct state *state)
{
    if (state->kind != STORE_FILE)
        verdict_set(file, STORE_NO_FILE, "no such file");
    else if (state->is_open)
        verdict_set(file, STORE_PENDING, "still open");
    return state->kind == STORE_FILE && !state->is_open;
}

/* Files here have no modes. */
enum status store_keep_access(struct store *store, struct store_file *files, size_t count,
                              struct error *error)
{
    (void)store, (void)files, (void)count, (void)error;
    return STATUS_OK;
}

enum status store_prove(struct store *store, struct store_file *files, size_t count,
                        struct error *error)
{
    struct store_call call = begin(store, count, error);
    while (next(&call)) {
        struct store_file *file = &files[call.at];
        if (file->upload.id) {
            uploads_prove(file);
            continue;
        }
        const struct state *state = look(store->client, name_of(file->path));
        if (is_closed_file(file, state))
            verdict_of_seal(file, &state->content->seal);
    }
    return call.status;
}

enum status store_download(struct store *store, struct store_file *files, size_t count,
                           struct error *error)
{
    struct store_call call = begin(store, count, error);
    while (next(&call)) {
        struct store_file *file = &files[call.at];
        struct name *name = name_of(file->path);
        store_travel(name);
        int64_t time_us = store_shown_time_us();
        if (file->most_bytes)
            time_us = MAX(time_us, world.now_us - LONGEST_OWN_LAG_US);
        struct state state = *name_at(name, time_us);
        trace("store: reads %s from %s", content_text(state.content), name->path);
        state.is_open &= !file->is_sealed;
        if (!is_closed_file(file, &state))
            continue;
        if (file->most_bytes && state.content->seal.size_bytes > file->most_bytes)
            return error_set(error, STATUS_INCOMPLETE, "%s is too long", name->path);
        if (file->local)
            local_set(local_find(file->local), state.content);
        else if (file->memory)
            memcpy(file->memory, state.content->bytes,
                   MIN(file->memory_bytes, state.content->seal.size_bytes));
        name->downloaded_bytes += state.content->seal.size_bytes;
        store_seal(store, &file->seal, state.content);
        verdict_whole(file);
    }
    return call.status;
}

static enum status on_each(struct store_call call, enum operation_kind kind,
                           const char *const *paths)
{
    while (next(&call))
        perform(&call, (struct operation){kind, name_of(paths[call.at])});
    return call.status;
}

enum status store_make_folders(struct store *store, const char *const *folders, size_t count,
                               struct error *error)
{
    return on_each(begin(store, count, error), OPERATION_MAKE_FOLDER, folders);
}

enum status store_make_staging(struct store *store, const char *const *folders, size_t count,
                               struct error *error)
{
    if (s3_kind)
        return STATUS_OK;
    if (store_is_full)
        return error_set(error, STATUS_IO, "the store is full");
    struct store_call call = begin(store, count, error);
    while (next(&call)) {
        struct name *trash = name_of(world_printf("%s/trash", folders[call.at]));
        perform(&call, (struct operation){OPERATION_MAKE_FOLDER, trash});
    }
    return call.status;
}

enum status store_rename(struct store *store, struct store_move *moves, size_t count,
                         struct error *error)
{
    struct store_call call = begin(store, count, error);
    while (next(&call)) {
        struct store_move *move = &moves[call.at];
        move->outcome =
            perform(&call, (struct operation){OPERATION_RENAME, name_of(move->from),
                                              name_of(move->to), store->client->replaces});
        tally->feats[FEAT_EVICTION] += move->outcome == STORE_MOVE_OCCUPIED;
    }
    return call.status;
}

enum status store_delete(struct store *store, const char *const *paths, size_t count,
                         struct error *error)
{
    return on_each(begin(store, count, error), OPERATION_DELETE, paths);
}

enum status store_prune(struct store *store, const char *const *folders, size_t count,
                        struct error *error)
{
    struct store_call call = begin(store, count, error);
    call.is_backwards = false;
    return on_each(call, OPERATION_PRUNE, folders);
}

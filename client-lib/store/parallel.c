/* The threads of one batch, and the relay between them and the caller. */
#include "client-lib/store/parallel.h"

#include "client-lib/store/thread.h"
#include "proto/common/text.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct worker_pool {
    parallel_task *task;
    void *context;
    size_t count;
    struct chunk_tables *tables;
    struct deadline deadline; /* The workers' own. */
    atomic_size_t next_item;
    atomic_uint next_index;
    atomic_bool stopping;
    _Atomic int64_t moved_bytes; /* Not yet passed on. */
    pthread_t threads[MAX_WORKERS];
    unsigned started; /* How many of those there are. */

    pthread_mutex_t mutex;            /* Guards the rest. */
    pthread_cond_t finished;          /* Signalled as each worker ends. */
    unsigned ended;                   /* Workers that have ended. */
    struct error failure;             /* The first. */
    char notice[ERROR_MESSAGE_BYTES]; /* The latest not yet passed on: workers wait alike. */
};

void worker_moved(const struct store_worker *worker, int64_t count_bytes)
{
    if (worker->moved && count_bytes != 0)
        worker->moved(worker->moved_context, count_bytes);
}

struct store_worker worker_quiet(const struct store_worker *worker)
{
    return (struct store_worker){
        .index = worker->index, .deadline = worker->deadline, .tables = worker->tables};
}

struct store_worker worker_inline(const struct store_settings *settings)
{
    return (struct store_worker){
        .deadline = settings->deadline,
        .moved = settings->moved,
        .moved_context = settings->moved_context,
        .tables = settings->tables,
    };
}

static bool is_stopping(void *context)
{
    struct worker_pool *pool = context;
    return pool->stopping;
}

static void note_moved(void *context, int64_t count_bytes)
{
    struct worker_pool *pool = context;
    pool->moved_bytes += count_bytes;
}

static void note_notice(void *context, const char *text)
{
    struct worker_pool *pool = context;
    pthread_mutex_lock(&pool->mutex);
    text_format(pool->notice, sizeof pool->notice, "%s", text);
    pthread_mutex_unlock(&pool->mutex);
}

static void stop(struct worker_pool *pool, const struct error *cause)
{
    pthread_mutex_lock(&pool->mutex);
    if (!pool->stopping)
        pool->failure = *cause;
    pool->stopping = true;
    pthread_mutex_unlock(&pool->mutex);
}

static void *work(void *context)
{
    struct worker_pool *pool = context;
    struct store_worker worker = {pool->next_index++, &pool->deadline, note_moved, pool,
                                  pool->tables};
    struct error error = {0};
    for (size_t item; !pool->stopping && (item = pool->next_item++) < pool->count;) {
        error.status = pool->task(pool->context, item, &worker, &error);
        if (error.status)
            stop(pool, &error);
    }
    pthread_mutex_lock(&pool->mutex);
    pool->ended++;
    pthread_cond_signal(&pool->finished);
    pthread_mutex_unlock(&pool->mutex);
    return NULL;
}

/* False if no thread could be had. Otherwise join_workers() follows. */
static bool start_workers(struct worker_pool *pool, unsigned wanted, const struct deadline *callers)
{
    assert(wanted <= MAX_WORKERS);
    monotonic_cond_init(&pool->finished);
    pool->deadline = *callers;
    pool->deadline.context = pool;
    pool->deadline.interrupted = is_stopping;
    pool->deadline.notice = note_notice;
    while (pool->started < wanted && thread_start(&pool->threads[pool->started], work, pool))
        pool->started++;
    if (pool->started == 0)
        pthread_cond_destroy(&pool->finished);
    return pool->started > 0;
}

static void join_workers(struct worker_pool *pool)
{
    for (unsigned i = 0; i < pool->started; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->finished);
}

/* Waits for one poll at most, takes the pending notice, and says whether all have ended. */
static bool await_workers(struct worker_pool *pool, char *notice)
{
    pthread_mutex_lock(&pool->mutex);
    if (pool->ended < pool->started)
        monotonic_cond_wait(&pool->finished, &pool->mutex, INTERRUPT_POLL_MS);
    assert(pool->ended <= pool->started);
    bool all_ended = pool->ended == pool->started;
    memcpy(notice, pool->notice, sizeof pool->notice);
    pool->notice[0] = '\0';
    pthread_mutex_unlock(&pool->mutex);
    return all_ended;
}

/* Relays until the workers have ended, and gives their result. */
static enum status relay(struct worker_pool *pool, const struct store_worker *caller,
                         struct error *error)
{
    for (bool all_ended = false; !all_ended;) {
        char notice[sizeof pool->notice];
        struct error reason;
        all_ended = await_workers(pool, notice);
        worker_moved(caller, atomic_exchange(&pool->moved_bytes, 0));
        if (*notice)
            deadline_notice(caller->deadline, "%s", notice);
        if (!all_ended && !pool->stopping && deadline_check(caller->deadline, &reason))
            stop(pool, &reason);
    }
    join_workers(pool);
    if (pool->failure.status)
        *error = pool->failure;
    return pool->failure.status;
}

enum status parallel_run(const struct store_settings *settings, unsigned usual_workers,
                         size_t count, parallel_task *task, void *context, struct error *error)
{
    struct store_worker caller = worker_inline(settings);
    size_t wanted = MIN(settings->parallel ? settings->parallel : usual_workers, count);
    struct worker_pool pool = {task, context, count, settings->tables,
                               .mutex = PTHREAD_MUTEX_INITIALIZER};
    if (wanted > 1 && start_workers(&pool, (unsigned)MIN(wanted, MAX_WORKERS), caller.deadline))
        return relay(&pool, &caller, error);
    enum status status = STATUS_OK;
    for (size_t item = 0; item < count && !status; item++) {
        status = deadline_check(caller.deadline, error);
        if (!status)
            status = task(context, item, &caller, error);
    }
    return status;
}

/* ---- A batch of files ---- */

struct sized_batch {
    unsigned workers;
    const uint64_t *sizes;
    uint64_t total_bytes;
    file_mover *move;
    void *context;
};

/* Whether the file's share of the batch would earn it two connections or more. */
static bool goes_in_parts(const struct sized_batch *batch, size_t item)
{
    uint64_t half_bytes = batch->sizes[item] / 2;
    return batch->workers > 1 && half_bytes >= LEAST_PART_BYTES &&
           half_bytes >= batch->total_bytes / batch->workers;
}

static enum status move_whole(void *context, size_t item, const struct store_worker *worker,
                              struct error *error)
{
    const struct sized_batch *batch = context;
    return goes_in_parts(batch, item) ? STATUS_OK
                                      : batch->move(batch->context, worker, item, false, error);
}

enum status parallel_move_files(const struct store_settings *settings, unsigned workers,
                                const uint64_t *sizes, size_t count, file_mover *move,
                                void *context, struct error *error)
{
    struct sized_batch batch = {workers, sizes, 0, move, context};
    for (size_t i = 0; i < count; i++)
        batch.total_bytes += sizes[i];
    struct store_worker caller = worker_inline(settings);
    enum status status = STATUS_OK;
    for (size_t i = 0; i < count && !status; i++)
        if (goes_in_parts(&batch, i))
            status = move(context, &caller, i, true, error);
    return status ? status : parallel_run(settings, workers, count, move_whole, &batch, error);
}

/* ---- A task in the background ---- */

enum status background_start(const struct store_settings *settings, parallel_task *task,
                             void *context, struct worker_pool **running, struct error *error)
{
    assert(!*running);
    struct worker_pool *pool = malloc(sizeof *pool);
    if (!pool)
        return error_no_memory(error);
    *pool = (struct worker_pool){task, context, 1, .mutex = PTHREAD_MUTEX_INITIALIZER};
    if (!start_workers(pool, 1, settings->deadline)) {
        free(pool);
        return error_set(error, STATUS_NO_MEMORY, "cannot start a thread; see `ulimit -u`");
    }
    *running = pool;
    return STATUS_OK;
}

enum status background_finish(struct worker_pool **running, const struct store_settings *settings,
                              struct error *error)
{
    struct store_worker caller = {.deadline = settings->deadline};
    enum status status = *running ? relay(*running, &caller, error) : STATUS_OK;
    free(*running);
    *running = NULL;
    return status;
}

void background_cancel(struct worker_pool **running)
{
    if (!*running)
        return;
    (*running)->stopping = true;
    join_workers(*running);
    free(*running);
    *running = NULL;
}

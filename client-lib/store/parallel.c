/* The threads of one batch, and the relay between them and the caller. */
#include "client-lib/store/parallel.h"

#include "proto/text.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

struct crew {
    parallel_task *task;
    void *context;
    size_t count;
    struct patience patience; /* The workers' own. */
    atomic_size_t next_item;
    atomic_uint next_index;
    atomic_bool stopping;
    _Atomic int64_t moved_bytes; /* Not yet passed on. */

    pthread_mutex_t mutex;            /* Guards the rest. */
    pthread_cond_t finished;          /* Signalled as each worker ends. */
    unsigned ended;                   /* Workers that have ended. */
    struct error failure;             /* The first. */
    char notice[ERROR_MESSAGE_BYTES]; /* The latest not yet passed on: workers wait alike. */
};

void worker_moved(const struct worker *worker, int64_t count_bytes)
{
    if (worker->moved && count_bytes != 0)
        worker->moved(worker->moved_context, count_bytes);
}

struct worker worker_quiet(const struct worker *worker)
{
    return (struct worker){.index = worker->index, .patience = worker->patience};
}

struct worker worker_inline(const struct store_settings *settings)
{
    return (struct worker){
        .patience = settings->patience,
        .moved = settings->moved,
        .moved_context = settings->moved_context,
    };
}

static bool is_stopping(void *context)
{
    struct crew *crew = context;
    return crew->stopping;
}

static void note_moved(void *context, int64_t count_bytes)
{
    struct crew *crew = context;
    crew->moved_bytes += count_bytes;
}

static void note_notice(void *context, const char *text)
{
    struct crew *crew = context;
    pthread_mutex_lock(&crew->mutex);
    text_format(crew->notice, sizeof crew->notice, "%s", text);
    pthread_mutex_unlock(&crew->mutex);
}

static void stop(struct crew *crew, const struct error *cause)
{
    pthread_mutex_lock(&crew->mutex);
    if (!crew->stopping)
        crew->failure = *cause;
    crew->stopping = true;
    pthread_mutex_unlock(&crew->mutex);
}

static void *work(void *context)
{
    struct crew *crew = context;
    struct worker worker = {crew->next_index++, &crew->patience, note_moved, crew};
    struct error error = {0};
    for (size_t item; !crew->stopping && (item = crew->next_item++) < crew->count;) {
        error.status = crew->task(crew->context, item, &worker, &error);
        if (error.status)
            stop(crew, &error);
    }
    pthread_mutex_lock(&crew->mutex);
    crew->ended++;
    pthread_cond_signal(&crew->finished);
    pthread_mutex_unlock(&crew->mutex);
    return NULL;
}

/* Returns how many started, which may be none. */
static unsigned start_workers(struct crew *crew, pthread_t *threads, unsigned wanted)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    unsigned started = 0;
    while (started < wanted && pthread_create(&threads[started], NULL, work, crew) == 0)
        started++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

/* Waits for one poll at most, takes the pending notice, and says whether all have ended. */
static bool await_workers(struct crew *crew, unsigned started, char *notice)
{
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_nsec += INTERRUPT_POLL_MS * 1000000L;
    until.tv_sec += until.tv_nsec / 1000000000L;
    until.tv_nsec %= 1000000000L;

    pthread_mutex_lock(&crew->mutex);
    if (crew->ended < started)
        pthread_cond_timedwait(&crew->finished, &crew->mutex, &until);
    bool all_ended = crew->ended == started;
    memcpy(notice, crew->notice, sizeof crew->notice);
    crew->notice[0] = '\0';
    pthread_mutex_unlock(&crew->mutex);
    return all_ended;
}

static void relay(struct crew *crew, unsigned started, const struct worker *caller)
{
    for (bool all_ended = false; !all_ended;) {
        char notice[sizeof crew->notice];
        struct error error;
        all_ended = await_workers(crew, started, notice);
        worker_moved(caller, atomic_exchange(&crew->moved_bytes, 0));
        if (*notice)
            patience_notice(caller->patience, "%s", notice);
        if (!all_ended && !crew->stopping && patience_check(caller->patience, &error))
            stop(crew, &error);
    }
}

/* False if no thread could be had, and so nothing was done. */
static bool run_on_threads(struct crew *crew, unsigned wanted, const struct worker *caller)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&crew->finished, &monotonic);
    pthread_condattr_destroy(&monotonic);

    crew->patience = *caller->patience;
    crew->patience.context = crew;
    crew->patience.interrupted = is_stopping;
    crew->patience.notice = note_notice;

    pthread_t threads[MAX_WORKERS];
    unsigned started = start_workers(crew, threads, wanted);
    relay(crew, started, caller);
    for (unsigned i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    pthread_cond_destroy(&crew->finished);
    return started > 0;
}

enum status parallel_run(const struct store_settings *settings, unsigned usual_workers,
                         size_t count, parallel_task *task, void *context, struct error *error)
{
    struct worker caller = worker_inline(settings);
    size_t wanted = MIN(settings->parallel ? settings->parallel : usual_workers, count);
    struct crew crew = {task, context, count, .mutex = PTHREAD_MUTEX_INITIALIZER};
    if (wanted > 1 && run_on_threads(&crew, (unsigned)MIN(wanted, MAX_WORKERS), &caller)) {
        if (crew.failure.status)
            *error = crew.failure;
        return crew.failure.status;
    }
    enum status status = STATUS_OK;
    for (size_t item = 0; item < count && !status; item++) {
        status = patience_check(caller.patience, error);
        if (!status)
            status = task(context, item, &caller, error);
    }
    return status;
}

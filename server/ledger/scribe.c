#include "server/ledger/scribe.h"

#include "server/base/memory.h"

#include <pthread.h>

struct errand {
    scribe_errand *run; /* Or NULL. */
    void *context;
};

struct scribe {
    struct ledger *ledger;
    void (*done)(void *context);
    void *context;
    pthread_t thread;

    pthread_mutex_t lock; /* Guards `state`. */
    pthread_cond_t changed;
    enum { IDLE, WRITING, WRITTEN, STOPPING } state;
    struct batch batch;        /* The thread's while WRITING. */
    struct error result;       /* Likewise. */
    struct errand errand;      /* Likewise. */
    struct errand next_errand; /* Goes with the next batch. */
};

static void set_state(struct scribe *scribe, int state)
{
    pthread_mutex_lock(&scribe->lock);
    scribe->state = state;
    pthread_mutex_unlock(&scribe->lock);
    pthread_cond_broadcast(&scribe->changed);
}

static bool await_work(struct scribe *scribe)
{
    pthread_mutex_lock(&scribe->lock);
    while (scribe->state != WRITING && scribe->state != STOPPING)
        pthread_cond_wait(&scribe->changed, &scribe->lock);
    bool work = scribe->state == WRITING;
    pthread_mutex_unlock(&scribe->lock);
    return work;
}

static void *run(void *argument)
{
    struct scribe *scribe = argument;
    while (await_work(scribe)) {
        scribe->result.status = ledger_write(scribe->ledger, &scribe->batch, &scribe->result);
        batch_clear(&scribe->batch);
        if (scribe->errand.run && !scribe->result.status)
            scribe->errand.run(scribe->errand.context, scribe->ledger);
        set_state(scribe, WRITTEN);
        scribe->done(scribe->context);
    }
    return NULL;
}

enum status scribe_start(struct ledger *ledger, void (*done)(void *context), void *context,
                         struct scribe **started, struct error *error)
{
    struct scribe *scribe = NEW(struct scribe);
    *scribe = (struct scribe){ledger, done, context, .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER};
    int number = pthread_create(&scribe->thread, NULL, run, scribe);
    if (number) {
        free(scribe);
        return error_from_errno(error, number, "cannot start the ledger's thread");
    }
    *started = scribe;
    return STATUS_OK;
}

void scribe_submit(struct scribe *scribe, struct batch *batch)
{
    struct batch empty = scribe->batch;
    scribe->batch = *batch;
    *batch = empty;
    scribe->errand = scribe->next_errand;
    scribe->next_errand.run = NULL;
    set_state(scribe, WRITING);
}

void scribe_lend(struct scribe *scribe, scribe_errand *errand, void *context)
{
    scribe->next_errand = (struct errand){errand, context};
}

bool scribe_collect(struct scribe *scribe, bool wait, struct error *error)
{
    pthread_mutex_lock(&scribe->lock);
    while (wait && scribe->state == WRITING)
        pthread_cond_wait(&scribe->changed, &scribe->lock);
    bool written = scribe->state == WRITTEN;
    if (written)
        scribe->state = IDLE;
    pthread_mutex_unlock(&scribe->lock);

    error->status = STATUS_OK;
    if (written && scribe->result.status)
        *error = scribe->result;
    return written;
}

void scribe_stop(struct scribe *scribe)
{
    if (!scribe)
        return;
    scribe_collect(scribe, true, &(struct error){0});
    set_state(scribe, STOPPING);
    pthread_join(scribe->thread, NULL);
    batch_free(&scribe->batch);
    free(scribe);
}

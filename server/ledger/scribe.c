#include "server/ledger/scribe.h"

#include "server/base/memory.h"

#include <pthread.h>

struct errand {
    scribe_errand *run; /* Or NULL. */
    void *context;
};

struct scribe {
    struct ledger *ledger;

    pthread_mutex_t lock; /* Guards `state`. */
    pthread_cond_t changed;
    enum { IDLE, WRITING, WRITTEN } state;
    struct batch batch;        /* The writing thread's while WRITING. */
    struct error result;       /* Likewise. */
    struct errand errand;      /* Likewise. */
    struct errand next_errand; /* Goes with the next batch. */
};

struct scribe *scribe_new(struct ledger *ledger)
{
    struct scribe *scribe = NEW(struct scribe);
    *scribe = (struct scribe){ledger, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    return scribe;
}

void scribe_submit(struct scribe *scribe, struct batch *batch)
{
    struct batch empty = scribe->batch;
    scribe->batch = *batch;
    *batch = empty;
    scribe->errand = scribe->next_errand;
    scribe->next_errand.run = NULL;
    scribe->state = WRITING;
}

void scribe_write(struct scribe *scribe)
{
    scribe->result.status = ledger_write(scribe->ledger, &scribe->batch, &scribe->result);
    batch_clear(&scribe->batch);
    if (scribe->errand.run && !scribe->result.status)
        scribe->errand.run(scribe->errand.context, scribe->ledger);
}

void scribe_sign(struct scribe *scribe, void (*tell)(void *context), void *context)
{
    pthread_mutex_lock(&scribe->lock);
    scribe->state = WRITTEN;
    if (tell)
        tell(context);
    pthread_cond_broadcast(&scribe->changed);
    pthread_mutex_unlock(&scribe->lock);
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

void scribe_free(struct scribe *scribe)
{
    if (!scribe)
        return;
    scribe_collect(scribe, true, &(struct error){0});
    batch_free(&scribe->batch);
    free(scribe);
}

/* What pump.c, which runs a pump, shares with pump_life.c, which starts and ends one. */
#ifndef SESSION_PUMP_STATE_H
#define SESSION_PUMP_STATE_H

#include "client-lib/src/session/link.h"
#include "client-lib/src/session/pump.h"

#include <pthread.h>

struct pump {
    LIST_ENTRY(pump) registered;
    pthread_mutex_t lock;
    struct logic *logic;
    struct link link;
    struct endpoints endpoints; /* Of the address being dialled. */
    const char *connect_path;
    char pins[PINS_TEXT_BYTES]; /* From the latest reading of that file. */
    bool *is_forked;

    pthread_t thread;
    int bell;               /* An eventfd that wakes the thread. */
    int64_t sleep_until_ms; /* When the thread will wake by itself. 0 if it is awake, or rung. */
    short watched;          /* The events that it sleeps on. */
    bool is_resolving;      /* It is inside a name lookup, which nothing can cut short. */
    bool is_stopping;

    TAILQ_HEAD(, waiter) sleepers; /* The waiters other than the reader. */
    bool has_reader;
    bool had_reader; /* Since the thread last looked. */
};

/* The session's thread. */
void *pump_run(void *argument);

/* These two need the lock. */
void pump_ring(struct pump *pump);
void pump_hang_up(struct pump *pump, const struct error *why);

void pump_destroy(struct pump *pump);

#endif

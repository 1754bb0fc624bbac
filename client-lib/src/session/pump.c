/* The session's thread, and the callers who do its work when that is quicker.
 *
 * All I/O is done under the lock and never blocks; only poll() and name lookups happen outside it.
 * A caller sends its own request and, as the "reader", polls for its own answer: send, poll and
 * recv, with no other thread involved. While callers keep doing so, the thread leaves the socket
 * alone and only looks in every TICK_MS. No user code runs in a reader, so none can starve it. */
#include "client-lib/src/session/pump.h"

#include "client-lib/src/session/link.h"
#include "proto/clock.h"
#include "proto/frame.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    TICK_MS = 25,
    LONGEST_SLEEP_MS = 1000, /* poll() does not count the time that a machine is suspended. */
};

/* A thread inside pump_wait(). */
struct waiter {
    TAILQ_ENTRY(waiter) link;
    const struct call *call;
    uint64_t news;      /* The logic's count when it began. */
    uint64_t dead_ends; /* Likewise. */
    bool is_imminent;
    pthread_cond_t wakeup;
};

struct pump {
    LIST_ENTRY(pump) registered;
    pthread_mutex_t lock;
    struct logic *logic;
    struct link link;
    struct endpoints endpoints; /* Of the address being dialled. */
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

/* Moving bytes. All of these need the lock. */

static void hang_up(struct pump *pump, const struct error *why)
{
    link_close(&pump->link);
    if (pump->logic->phase == PHASE_OPEN)
        pump->endpoints.count = 0;
    logic_disconnected(pump->logic, clock_now_ms(), why,
                       pump->endpoints.tried < pump->endpoints.count);
}

static enum status deliver_frames(struct pump *pump, struct error *error)
{
    struct buffer *in = &pump->link.in;
    int64_t now_ms = clock_now_ms();
    size_t done = 0;
    for (size_t size; done < in->length; done += size) {
        if (frame_measure(in->bytes + done, in->length - done, MAX_FRAME_BYTES, &size, error))
            return error->status;
        if (size == 0)
            break;
        if (logic_receive(pump->logic, now_ms, in->bytes + done, size, error))
            return error->status;
    }
    buffer_consume(in, done);
    return STATUS_OK;
}

static void receive(struct pump *pump)
{
    if (pump->link.state < LINK_SHAKING_HANDS)
        return;
    /* The frames come first: the last may say why the connection closed. */
    struct error error;
    enum status status = link_receive(&pump->link, &error);
    if (deliver_frames(pump, &error) || status)
        hang_up(pump, &error);
}

static void transmit(struct pump *pump)
{
    struct link *link = &pump->link;
    struct error error;
    if (link->state < LINK_SHAKING_HANDS)
        return;
    if ((link->state == LINK_OPEN &&
         logic_output(pump->logic, clock_now_ms(), &link->out, &error)) ||
        link_send(link, &error)) {
        receive(pump);
        if (link->state != LINK_CLOSED)
            hang_up(pump, &error);
    }
}

static bool has_news(const struct pump *pump, const struct waiter *waiter)
{
    const struct call *call = waiter->call;
    return (call && (call->state == CALL_ANSWERED || call->waiting)) ||
           waiter->news != pump->logic->news || waiter->dead_ends != pump->logic->dead_ends;
}

static void ring(struct pump *pump)
{
    if (pump->sleep_until_ms)
        eventfd_write(pump->bell, 1);
    pump->sleep_until_ms = 0;
}

/* Sends what is due, and wakes whoever has something to do. It comes before every unlocking. */
static void settle(struct pump *pump)
{
    if (*pump->is_forked)
        return;
    transmit(pump);

    bool is_read = pump->has_reader;
    bool needs_reading = false;
    for (struct waiter *one = TAILQ_FIRST(&pump->sleepers); one; one = TAILQ_NEXT(one, link)) {
        bool can_read = one->is_imminent && pump->link.state == LINK_OPEN;
        if (has_news(pump, one)) {
            pthread_cond_signal(&one->wakeup);
        } else if (!is_read && can_read) {
            pthread_cond_signal(&one->wakeup);
            is_read = true;
        } else {
            needs_reading = pump->link.state == LINK_OPEN;
        }
    }
    if (logic_deadline(pump->logic) < pump->sleep_until_ms ||
        (link_wants_to_write(&pump->link) && !(pump->watched & POLLOUT)) ||
        (needs_reading && !is_read && !(pump->watched & POLLIN)))
        ring(pump);
}

/* Callers */

void pump_lock(struct pump *pump)
{
    pthread_mutex_lock(&pump->lock);
}

void pump_unlock(struct pump *pump)
{
    settle(pump);
    pthread_mutex_unlock(&pump->lock);
}

static void read_awhile(struct pump *pump, struct waiter *waiter, int64_t timeout_ms)
{
    pump->has_reader = pump->had_reader = true;
    settle(pump);
    if (pump->link.state == LINK_OPEN && !has_news(pump, waiter)) {
        /* If the socket is closed and its number reused meanwhile, this only wastes a tick. */
        struct pollfd socket = {.fd = pump->link.fd, .events = POLLIN};
        pthread_mutex_unlock(&pump->lock);
        int ready = poll(&socket, 1, (int)MIN(timeout_ms, TICK_MS));
        pthread_mutex_lock(&pump->lock);
        if (ready > 0)
            receive(pump);
    }
    pump->has_reader = false;
}

static void sleep_awhile(struct pump *pump, struct waiter *waiter, int64_t timeout_ms)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&waiter->wakeup, &attributes);
    pthread_condattr_destroy(&attributes);

    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    int64_t nanoseconds = until.tv_nsec + MIN(timeout_ms, LONGEST_SLEEP_MS) * 1000000;
    until.tv_sec += nanoseconds / 1000000000;
    until.tv_nsec = nanoseconds % 1000000000;

    TAILQ_INSERT_TAIL(&pump->sleepers, waiter, link);
    settle(pump);
    if (!has_news(pump, waiter))
        pthread_cond_timedwait(&waiter->wakeup, &pump->lock, &until);
    TAILQ_REMOVE(&pump->sleepers, waiter, link);
    pthread_cond_destroy(&waiter->wakeup);
}

void pump_wait(struct pump *pump, const struct call *call, int64_t until_ms, bool is_imminent)
{
    struct waiter waiter = {
        .call = call,
        .news = pump->logic->news,
        .dead_ends = pump->logic->dead_ends,
        .is_imminent = is_imminent,
    };
    int64_t timeout_ms = MAX(until_ms - clock_now_ms(), 0);
    if (is_imminent && !pump->has_reader && pump->link.state == LINK_OPEN)
        read_awhile(pump, &waiter, timeout_ms);
    else
        sleep_awhile(pump, &waiter, timeout_ms);
}

/* The thread */

/* Returns false if the pump was stopped during the lookup, and its logic may be gone. */
static bool dial(struct pump *pump)
{
    struct error error;
    struct address address;
    const struct connect_file *file = pump->logic->file;
    enum status status = address_parse(logic_address(pump->logic), &address, &error);
    if (!status && !address.socket_path && pump->endpoints.tried >= pump->endpoints.count) {
        struct endpoints found;
        pump->is_resolving = true;
        pump_unlock(pump);
        status = link_resolve(&address, &found, &error);
        pump_lock(pump);
        if (pump->is_stopping)
            return false;
        pump->is_resolving = false;
        pump->endpoints = found;
        logic_resolved(pump->logic, clock_now_ms());
    }
    if (status ||
        link_dial(&pump->link, &address, &pump->endpoints, file->tls ? file->pin : NULL, &error))
        hang_up(pump, &error);
    return true;
}

static void sleep_until_needed(struct pump *pump)
{
    struct link *link = &pump->link;
    settle(pump);
    bool is_left_to_callers =
        link->state == LINK_OPEN &&
        (pump->has_reader || (pump->had_reader && TAILQ_EMPTY(&pump->sleepers)));
    pump->had_reader = false;
    int64_t now_ms = clock_now_ms();
    int64_t longest_ms = is_left_to_callers ? TICK_MS : LONGEST_SLEEP_MS;
    int64_t timeout_ms = MAX(MIN(logic_deadline(pump->logic) - now_ms, longest_ms), 0);
    pump->sleep_until_ms = now_ms + timeout_ms;
    pump->watched = (is_left_to_callers ? 0 : POLLIN) | (link_wants_to_write(link) ? POLLOUT : 0);

    struct pollfd fds[] = {
        {.fd = pump->bell, .events = POLLIN},
        {.fd = link->state != LINK_CLOSED && pump->watched ? link->fd : -1,
         .events = pump->watched},
    };
    pthread_mutex_unlock(&pump->lock);
    poll(fds, 2, (int)timeout_ms);
    pthread_mutex_lock(&pump->lock);
    pump->sleep_until_ms = 0;
    if (fds[0].revents)
        eventfd_read(pump->bell, &(eventfd_t){0});

    struct error error;
    if (link->state == LINK_CONNECTING && fds[1].revents) {
        if (link_finish_dial(link, &error))
            hang_up(pump, &error);
        else
            logic_connected(pump->logic, clock_now_ms());
    } else if (!pump->has_reader && (fds[1].revents || is_left_to_callers)) {
        receive(pump);
    }
}

static void destroy(struct pump *pump);

static void *run(void *argument)
{
    struct pump *pump = argument;
    bool is_orphan = false;
    pump_lock(pump);
    while (!pump->is_stopping) {
        struct error why;
        enum logic_order order = logic_step(pump->logic, clock_now_ms(), &why);
        if (order == LOGIC_DIAL)
            is_orphan = !dial(pump);
        else if (order == LOGIC_HANG_UP)
            hang_up(pump, &why);
        else
            sleep_until_needed(pump);
    }
    /* Now rather than at the thread's exit, so that no fork() finds OpenSSL's locks taken. */
    if (pump->link.context)
        OPENSSL_thread_stop();
    pthread_mutex_unlock(&pump->lock);
    if (is_orphan)
        destroy(pump);
    return NULL;
}

/* Starting, stopping and forking. A fork() waits for every pump's lock, so that the child gets
 * whole structures and none of OpenSSL's locks held by a thread that it does not have. */

static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, pump) registry = LIST_HEAD_INITIALIZER(registry);
static int fork_handlers_result;

static void before_fork(void)
{
    pthread_mutex_lock(&registry_lock);
    for (struct pump *pump = LIST_FIRST(&registry); pump; pump = LIST_NEXT(pump, registered))
        pthread_mutex_lock(&pump->lock);
}

static void after_fork(void)
{
    for (struct pump *pump = LIST_FIRST(&registry); pump; pump = LIST_NEXT(pump, registered))
        pthread_mutex_unlock(&pump->lock);
    pthread_mutex_unlock(&registry_lock);
}

static void after_fork_in_child(void)
{
    for (struct pump *pump = LIST_FIRST(&registry); pump; pump = LIST_NEXT(pump, registered)) {
        link_disown(&pump->link);
        if (pump->bell != -1)
            close(pump->bell);
        pump->bell = -1;
        if (!pump->is_stopping)
            *pump->is_forked = true;
    }
    after_fork();
}

static void install_fork_handlers(void)
{
    fork_handlers_result = pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

static void destroy(struct pump *pump)
{
    pthread_mutex_lock(&registry_lock);
    LIST_REMOVE(pump, registered);
    link_free(&pump->link);
    if (pump->bell != -1)
        close(pump->bell);
    pthread_mutex_unlock(&registry_lock);
    pthread_mutex_destroy(&pump->lock);
    free(pump);
}

/* Returns 0 or an errno. The thread blocks every signal: they are the program's, not ours. */
static int start_thread(struct pump *pump)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int number = pthread_create(&pump->thread, NULL, run, pump);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return number;
}

enum status pump_start(struct logic *logic, bool *is_forked, struct pump **pump,
                       struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_fork_handlers);
    struct pump *made = fork_handlers_result ? NULL : calloc(1, sizeof *made);
    if (!made)
        return error_no_memory(error);
    made->logic = logic;
    made->is_forked = is_forked;
    pthread_mutex_init(&made->lock, NULL);
    TAILQ_INIT(&made->sleepers);

    pthread_mutex_lock(&registry_lock);
    LIST_INSERT_HEAD(&registry, made, registered);
    made->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int number = made->bell == -1 ? errno : start_thread(made);
    pthread_mutex_unlock(&registry_lock);
    if (number) {
        destroy(made);
        return error_from_errno(error, number, "cannot start the session's thread");
    }
    *pump = made;
    return STATUS_OK;
}

void pump_stop(struct pump *pump)
{
    if (*pump->is_forked) {
        destroy(pump);
        return;
    }
    pump_lock(pump);
    pthread_t thread = pump->thread;
    bool is_resolving = pump->is_resolving;
    pump->is_stopping = true;
    ring(pump);
    pthread_mutex_unlock(&pump->lock);
    if (is_resolving) { /* It frees the pump when its lookup returns. */
        pthread_detach(thread);
        return;
    }
    pthread_join(thread, NULL);
    destroy(pump);
}

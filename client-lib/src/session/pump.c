/* The session's thread, and the callers who do its work when that is quicker.
 *
 * All I/O is done under the lock and never blocks; only poll() and name lookups happen outside it.
 * A caller sends its own request and, as the "reader", polls for its own answer: send, poll and
 * recv, with no other thread involved. While callers keep doing so, the thread leaves the socket
 * alone and only looks in every TICK_MS. No user code runs in a reader, so none can starve it. */
#include "client-lib/src/session/pump_state.h"

#include "proto/clock.h"
#include "proto/frame.h"

#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>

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

/* Moving bytes. All of these need the lock. */

void pump_hang_up(struct pump *pump, const struct error *why)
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

/* A session outlives a change of the server's key if its connect file has been brought up to date.
 */
static bool learn_new_pin(struct pump *pump)
{
    struct error ignored;
    struct connect_file file;
    char pins[PINS_TEXT_BYTES];
    bool is_read = connect_file_read(pump->connect_path, &file, &ignored) == STATUS_OK;
    connect_file_pins(&file, pins);
    bool is_new = is_read && strcmp(file.token, pump->logic->file->token) == 0 &&
                  strcmp(pins, pump->pins) != 0;
    if (is_new)
        memcpy(pump->pins, pins, sizeof pins);
    connect_file_free(&file);
    return is_new;
}

static void receive(struct pump *pump)
{
    if (pump->link.state < LINK_SHAKING_HANDS)
        return;
    /* The frames come first: the last may say why the connection closed. */
    struct error error;
    enum status status = link_receive(&pump->link, &error);
    if (status == STATUS_DENIED && learn_new_pin(pump))
        error.status = STATUS_UNREACHABLE;
    if (deliver_frames(pump, &error) || status)
        pump_hang_up(pump, &error);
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
            pump_hang_up(pump, &error);
    }
}

static bool has_news(const struct pump *pump, const struct waiter *waiter)
{
    const struct call *call = waiter->call;
    return (call && (call->state == CALL_ANSWERED || call->waiting)) ||
           waiter->news != pump->logic->news || waiter->dead_ends != pump->logic->dead_ends;
}

void pump_ring(struct pump *pump)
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
        pump_ring(pump);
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
        link_dial(&pump->link, &address, &pump->endpoints, file->tls ? pump->pins : NULL, &error))
        pump_hang_up(pump, &error);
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
    pump->watched = is_left_to_callers ? 0 : POLLIN;
    if (link_wants_to_write(link))
        pump->watched |= POLLOUT;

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
            pump_hang_up(pump, &error);
        else
            logic_connected(pump->logic, clock_now_ms());
    } else if (!pump->has_reader && (fds[1].revents || is_left_to_callers)) {
        receive(pump);
    }
}

void *pump_run(void *argument)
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
            pump_hang_up(pump, &why);
        else
            sleep_until_needed(pump);
    }
    /* Now rather than at the thread's exit, so that no fork() finds OpenSSL's locks taken. */
    if (pump->link.context)
        OPENSSL_thread_stop();
    pthread_mutex_unlock(&pump->lock);
    if (is_orphan)
        pump_destroy(pump);
    return NULL;
}

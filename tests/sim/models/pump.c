/* The simulator's version of session/pump.h: events take the place of the thread and the socket. */
#include "client-lib/src/session/pump.h"

#include "proto/clock.h"
#include "proto/frame.h"
#include "tests/sim/models/client.h"
#include "tests/sim/promises/promises.h"
#include "tests/sim/world/fiber.h"

struct sleeper {
    LIST_ENTRY(sleeper) link;
    struct fiber *fiber;
    const struct call *call;
    uint64_t news;      /* The logic's count when it began. */
    uint64_t dead_ends; /* Likewise. */
};

struct pump {
    struct logic *logic;
    struct client *client;
    struct end *end; /* NULL between connections. */
    struct buffer out;
    struct event timer;
    int64_t timer_ms; /* What that is set for. */
    LIST_HEAD(, sleeper) sleepers;
};

static void hang_up(struct pump *pump, const struct error *why)
{
    trace("hangs up: %s", why->message);
    end_close(pump->end, true);
    pump->end = NULL;
    logic_disconnected(pump->logic, clock_now_ms(), why, false);
}

static void transmit(struct pump *pump)
{
    struct error error;
    struct buffer *out = &pump->out;
    enum status status = logic_output(pump->logic, clock_now_ms(), out, &error);
    for (size_t done = 0, size = 0; done < out->length && !status; done += size) {
        status =
            frame_measure(out->bytes + done, out->length - done, MAX_FRAME_BYTES, &size, &error);
        end_send(pump->end, PACKET_FRAME, out->bytes + done, size);
    }
    out->length = 0;
    if (status)
        hang_up(pump, &error);
}

static void wake_sleepers(struct pump *pump)
{
    for (struct sleeper *one = LIST_FIRST(&pump->sleepers); one; one = LIST_NEXT(one, link))
        if ((one->call && (one->call->state == CALL_ANSWERED || one->call->waiting)) ||
            one->news != pump->logic->news || one->dead_ends != pump->logic->dead_ends)
            fiber_wake(one->fiber);
}

static void settle(struct pump *pump)
{
    if (pump->end)
        transmit(pump);
    wake_sleepers(pump);
    int64_t deadline_ms = logic_deadline(pump->logic);
    if (deadline_ms == INT64_MAX)
        event_cancel(&pump->timer);
    else if (deadline_ms != pump->timer_ms || !pump->timer.is_due)
        event_set(&pump->timer, node_moment_us(&pump->client->node, deadline_ms));
    pump->timer_ms = deadline_ms;
}

static void receive(struct end *end, const struct packet *packet)
{
    static const struct error closed = {STATUS_UNREACHABLE, "the connection was closed"};
    struct pump *pump = end->owner;
    struct error error;
    if (packet->kind == PACKET_OPEN) {
        logic_connected(pump->logic, clock_now_ms());
    } else if (packet->kind == PACKET_CLOSE) {
        hang_up(pump, &closed);
    } else {
        trace("gets%s", frame_text(&wire__reply__descriptor, packet));
        if (logic_receive(pump->logic, clock_now_ms(), packet->bytes, packet->size_bytes, &error))
            hang_up(pump, &error);
    }
    settle(pump);
}

static void dial(struct pump *pump)
{
    size_t index = pump->logic->address;
    const int64_t *blocked_until_us = pump->client->blocked_until_us[index];
    struct end *far = servers_accept(index, &pump->client->node);
    pump->end = WORLD_NEW(struct end);
    pump->end->receive = receive;
    pump->end->owner = pump;
    end_init(pump->end, far, &pump->client->node, &blocked_until_us[0]);
    end_init(far, pump->end, servers_node(index), &blocked_until_us[1]);
    end_send(pump->end, PACKET_OPEN, NULL, 0);
}

static void on_timer(void *subject)
{
    struct pump *pump = subject;
    struct error why;
    enum logic_order order = logic_step(pump->logic, clock_now_ms(), &why);
    if (order == LOGIC_DIAL)
        dial(pump);
    else if (order == LOGIC_HANG_UP)
        hang_up(pump, &why);
    settle(pump);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): pump.h decides. */
enum status pump_start(struct logic *logic, const char *connect_path, bool *is_forked,
                       struct pump **pump, struct error *error)
{
    (void)connect_path, (void)is_forked, (void)error;
    struct pump *made = *pump = WORLD_NEW(struct pump);
    made->logic = logic;
    made->client = client_running();
    made->client->pump = made;
    made->timer = (struct event){.node = world.running, .fire = on_timer, .subject = made};
    settle(made);
    return STATUS_OK;
}

void pump_stop(struct pump *pump)
{
    if (pump->end)
        end_close(pump->end, true);
    event_cancel(&pump->timer);
    buffer_free(&pump->out);
    pump->client->pump = NULL;
}

/* A fiber is never interrupted, so it needs no lock. */
void pump_lock(struct pump *pump)
{
    (void)pump;
}

void pump_unlock(struct pump *pump)
{
    settle(pump);
}

void pump_wait(struct pump *pump, const struct call *call, int64_t until_ms, bool is_imminent)
{
    (void)is_imminent;
    if (call)
        waits_check_call(pump->client, call->started_ms, call->deadline_ms);
    struct sleeper sleeper = {.fiber = fiber_self(),
                              .call = call,
                              .news = pump->logic->news,
                              .dead_ends = pump->logic->dead_ends};
    settle(pump);
    LIST_INSERT_HEAD(&pump->sleepers, &sleeper, link);
    fiber_wait(node_moment_us(&pump->client->node, until_ms));
    LIST_REMOVE(&sleeper, link);
}

const struct logic *pump_logic(const struct pump *pump)
{
    return pump->logic;
}

void pump_kill(struct pump *pump)
{
    static const struct error crash = {STATUS_DENIED, "the process has crashed"};
    if (pump->end)
        end_close(pump->end, one_in(2));
    pump->end = NULL;
    logic_disconnected(pump->logic, 0, &crash, false);
    settle(pump);
}

void pump_cut(struct pump *pump)
{
    if (pump->end)
        end_cut(pump->end);
}

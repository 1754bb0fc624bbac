/* A server's trips to the ledger. With a standby, each write is guarded by the ledger's serial, and
 * the real tenure.c says who may answer and who may take over. */
#include "tests/sim/models/rows.h"
#include "tests/sim/models/server_state.h"
#include "tests/sim/world/faults.h"
#include "tests/sim/world/tally.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

enum { LOOKS_PER_TENURE = 3 };

struct trip {
    struct server *server;
    bool is_write;
    struct batch batch;
    uint64_t serial; /* What a write expects, or what a read found. */
    int64_t sent_ms;
    bool has_succeeded;
    struct event event; /* Its arrival at the ledger, and then back at the server. */
};

static bool has_standby(void)
{
    return servers_count() > 1;
}

static int64_t delay_us(void)
{
    return fault_strikes(FAULT_SLOW_LEDGER) ? fault_span_us() : random_scale(50, 1600);
}

static void plan_duty(struct server *server, int64_t time_ms)
{
    if (has_standby())
        event_set(&server->duty, node_moment_us(&server->node, time_ms));
}

static void after_read(struct server *server, const struct trip *trip)
{
    int64_t now_ms = node_now_ms(&server->node), length_ms = server->tenure.length_ms;
    lookout_see(&server->lookout, trip->serial, length_ms, now_ms);
    plan_duty(server,
              MIN(lookout_vacant_ms(&server->lookout), now_ms + length_ms / LOOKS_PER_TENURE));
}

static void come_back(void *subject)
{
    struct trip *trip = subject;
    struct server *server = trip->server;
    if (server->trip != trip)
        return;
    server->trip = NULL;
    if (!trip->is_write)
        return after_read(server, trip);
    if (!trip->has_succeeded || fault_strikes(FAULT_FAILED_LEDGER))
        return has_standby() ? server_step_down(server) : server_crash(server);

    server->serial = trip->serial + 1;
    tenure_confirm(&server->tenure, trip->sent_ms);
    plan_duty(server, tenure_renewal_due_ms(&server->tenure));
    if (server->core)
        return server_written(server);
    server_activate(server);
}

static void arrive(void *subject)
{
    struct trip *trip = subject;
    if (!trip->is_write) {
        trip->serial = rows.serial;
    } else if (trip->serial == rows.serial && !fault_strikes(FAULT_FAILED_LEDGER)) {
        const struct node *writer = &trip->server->node;
        if (rows.writer && rows.writer != writer) {
            trace("ledger: %s has taken over", writer->name);
            tally->feats[FEAT_TAKEOVER]++;
        }
        trip->has_succeeded = true;
        rows.serial++;
        rows.writer = writer;
        rows_apply(&trip->batch);
    }
    trip->event = (struct event){.node = &trip->server->node, .fire = come_back, .subject = trip};
    event_set(&trip->event, world.now_us + delay_us());
}

static struct trip *set_out(struct server *server)
{
    struct trip *trip = server->trip = WORLD_NEW(struct trip);
    *trip = (struct trip){server, .serial = server->serial, .sent_ms = node_now_ms(&server->node)};
    trip->event = (struct event){.fire = arrive, .subject = trip};
    event_set(&trip->event, world.now_us + delay_us());
    event_cancel(&server->duty);
    return trip;
}

void election_write(struct server *server)
{
    struct trip *trip = set_out(server);
    const struct buffer *encoded = &server->changes.encoded;
    trip->is_write = true;
    trip->batch.encoded.length = encoded->length;
    trip->batch.encoded.bytes =
        memcpy(world_alloc(encoded->length), buffer_text(encoded), encoded->length);
    batch_clear(&server->changes);
}

static void do_duty(void *subject)
{
    struct server *server = subject;
    bool is_vacant = node_now_ms(&server->node) >= lookout_vacant_ms(&server->lookout);
    if (!server->core && is_vacant)
        server->serial = server->lookout.serial;
    if (server->core || is_vacant)
        set_out(server)->is_write = true;
    else
        set_out(server);
}

void election_start(struct server *server)
{
    server->duty = (struct event){.node = &server->node, .fire = do_duty, .subject = server};
    server->tenure = (struct tenure){.length_ms = MAX(world.ttl_ms / 2, MIN_TENURE_MS)};
    server->lookout = (struct lookout){0};
    server->serial = rows.serial;
    if (has_standby())
        event_set(&server->duty, world.now_us);
    else
        server_activate(server);
}

/* What was sent to ZooKeeper may land at any time. A local disk has it now, or never will. */
void election_stop(struct server *server)
{
    struct trip *trip = server->trip;
    server->trip = NULL;
    event_cancel(&server->duty);
    if (!trip || trip->event.node || has_standby())
        return;
    event_cancel(&trip->event);
    if (one_in(2))
        arrive(trip);
}

bool election_may_answer(const struct server *server)
{
    return !has_standby() || tenure_holds(&server->tenure, node_now_ms(&server->node));
}

/* Ties the network, the core and the ledger together, and holds replies until they are true.
 *
 * Each turn of the loop feeds the core whatever has arrived. Its changes gather in one batch and
 * its replies in one list. When the scribe is free it takes the batch, and the list goes out once
 * that is durable. So a reply never tells of anything that a power cut could take back. */
#include "server/server.h"

#include "proto/clock.h"
#include "proto/text.h"
#include "server/backup.h"
#include "server/base/log.h"
#include "server/home.h"
#include "server/ledger/scribe.h"
#include "server/monitor.h"
#include "server/notify.h"
#include "server/reload.h"

#include <openssl/sha.h>
#include <string.h>
#include <sys/param.h>

/* The loop wakes this often. A longer gap than STALL_MS means that the server itself stood still.
 */
enum { HEARTBEAT_MS = 40, STALL_MS = 100, STALL_LOGGED_MS = 1000 };

/* A write to the ledger that takes this long makes the server unhealthy. */
enum { STUCK_WRITE_MS = 10 * 1000 };

struct held_reply {
    struct connection *connection;
    uint64_t id;
    struct blob *body;
    bool last;
};

struct held_replies {
    struct held_reply *replies;
    size_t count, capacity;
};

struct server {
    struct config *config;
    struct home home;
    struct ledger *ledger;
    struct scribe *scribe;
    struct core *core;
    struct net *net;
    struct http *http; /* Or NULL. */
    struct backup backup;

    uv_loop_t loop;
    uv_prepare_t turn_end;
    uv_timer_t tick;
    uv_async_t written;
    uv_signal_t signals[2];
    uv_signal_t hangup;

    struct batch changes;          /* Since the scribe last took them. */
    struct held_replies gathering; /* Replies that wait for those. */
    struct held_replies writing;   /* Replies that wait for the scribe's batch. */
    bool scribe_is_busy;
    uint64_t submitted_ms; /* Since when, on the loop's clock. */

    int64_t last_seen_ms; /* On the monotonic clock. */
    int64_t stalled_ms;   /* How far the core's clock has fallen behind that. */
    int64_t tick_due_ms;  /* On the core's clock. */
    struct error failure; /* Once set, nothing more is acknowledged. */
};

/* Renewals could not be read during a stall, so the core's clock leaves it out. */
static struct moment now(struct server *server)
{
    int64_t seen_ms = (int64_t)(uv_hrtime() / 1000000);
    int64_t gap_ms = server->last_seen_ms ? seen_ms - server->last_seen_ms : 0;
    server->last_seen_ms = seen_ms;
    if (gap_ms > STALL_MS)
        server->stalled_ms += gap_ms - HEARTBEAT_MS;
    if (gap_ms > STALL_LOGGED_MS && server->net)
        log_line("stalled for %s; every session is credited with it",
                 text_of_duration(gap_ms).text);
    return (struct moment){seen_ms - server->stalled_ms, clock_wall_ms()};
}

static void on_send(void *context, struct peer *peer, uint64_t id, struct blob *body,
                    enum delivery delivery)
{
    struct server *server = context;
    struct connection *connection = net_connection_of(peer);
    net_promise(connection, body);
    if (delivery == DELIVER_AT_ONCE) {
        net_send(connection, id, body, false);
        return;
    }
    struct held_replies *held = &server->gathering;
    if (held->count == held->capacity) {
        held->capacity = MAX(2 * held->capacity, 64);
        held->replies = must(realloc(held->replies, held->capacity * sizeof *held->replies));
    }
    held->replies[held->count++] =
        (struct held_reply){connection, id, body, delivery == DELIVER_LAST};
}

static void on_log(void *context, const char *text)
{
    (void)context;
    log_line("%s", text);
}

static void release(struct held_replies *held)
{
    for (size_t i = 0; i < held->count; i++) {
        struct held_reply *reply = &held->replies[i];
        net_send(reply->connection, reply->id, reply->body, reply->last);
    }
    held->count = 0;
}

static void collect(struct server *server, bool wait)
{
    if (!server->scribe_is_busy || server->failure.status ||
        !scribe_collect(server->scribe, wait, &server->failure))
        return;
    if (server->failure.status) {
        uv_stop(&server->loop);
        return;
    }
    server->scribe_is_busy = false;
    release(&server->writing);
}

static void submit(struct server *server)
{
    if (server->scribe_is_busy)
        return;
    if (batch_is_empty(&server->changes)) {
        release(&server->gathering);
        return;
    }
    struct held_replies empty = server->writing;
    server->writing = server->gathering;
    server->gathering = empty;
    server->scribe_is_busy = true;
    server->submitted_ms = uv_now(&server->loop);
    scribe_submit(server->scribe, &server->changes);
}

/* Returns once all that has happened is durable, or the ledger has failed. */
static void drain(struct server *server)
{
    collect(server, true);
    submit(server);
    collect(server, true);
}

static void on_written(uv_async_t *handle)
{
    collect(handle->data, false);
}

static void wake_loop(void *server)
{
    uv_async_send(&((struct server *)server)->written);
}

static void on_tick(uv_timer_t *timer)
{
    struct server *server = timer->data;
    server->tick_due_ms = INT64_MAX;
    core_tick(server->core, now(server));
}

static void schedule_tick(struct server *server)
{
    if (server->tick_due_ms != INT64_MAX && server->tick_due_ms <= core_next_tick_ms(server->core))
        return;
    int64_t now_ms = now(server).now_ms;
    server->tick_due_ms = MIN(core_next_tick_ms(server->core), now_ms + HEARTBEAT_MS);
    uv_update_time(&server->loop);
    uv_timer_start(&server->tick, on_tick, (uint64_t)MAX(server->tick_due_ms - now_ms, 0), 0);
}

static void on_turn_end(uv_prepare_t *handle)
{
    struct server *server = handle->data;
    submit(server);
    net_flush(server->net);
    /* Flushing may have handled left-over requests, or found a connection closed. */
    if (!server->scribe_is_busy && (server->gathering.count || !batch_is_empty(&server->changes)))
        wake_loop(server);
    schedule_tick(server);
}

static void on_request(void *context, struct connection *connection, const Wire__Request *request)
{
    struct server *server = context;
    struct peer *peer = net_state(connection);
    bool stranger = !peer->session && !peer->dismissed;
    server->config->core.crowded = net_is_crowded(server->net);
    core_request(server->core, now(server), peer, request);
    if (peer->session)
        net_admit(connection, core_user_of(peer), server->config->buffer_bytes);
    else if (stranger && peer->refusal && peer->refusal != STATUS_LOST)
        log_sparingly("refused %s: %s", net_peer_name(connection), status_name(peer->refusal));
}

static void on_malformed(void *context, struct connection *connection, const struct error *error)
{
    struct server *server = context;
    log_sparingly("refused %s: %s", net_peer_name(connection), error->message);
    core_dismiss(server->core, now(server), net_state(connection), error);
}

static void on_closed(void *context, struct connection *connection)
{
    struct server *server = context;
    core_disconnect(server->core, now(server), net_state(connection));
}

static enum status on_backup(void *context, const Wire__Backup *request, Wire__BackupPage *page,
                             struct error *error)
{
    struct server *server = context;
    return backup_serve(&server->backup, &server->home, server->scribe, request, page, error);
}

static enum status on_health(void *context, struct error *error)
{
    struct server *server = context;
    int64_t busy_ms = (int64_t)(uv_now(&server->loop) - server->submitted_ms);
    if (server->scribe_is_busy && busy_ms > STUCK_WRITE_MS)
        return error_set(error, STATUS_UNREACHABLE, "a write to the ledger has taken %s so far",
                         text_of_duration(busy_ms).text);
    return STATUS_OK;
}

static bool on_token(void *context, const char *token)
{
    return core_knows_token(((struct server *)context)->core, token);
}

static enum status on_report(void *context, const char *token, const Wire__Query *query,
                             struct blob **report, struct error *error)
{
    struct server *server = context;
    server->config->core.crowded = net_is_crowded(server->net);
    return core_report(server->core, now(server), token, query, report, error);
}

static void on_hangup(uv_signal_t *handle, int number)
{
    (void)number;
    struct server *server = handle->data;
    reload_run(server->config, &server->home, server->net, server->http);
}

static void on_signal(uv_signal_t *handle, int number)
{
    log_line("stopping on %s; sessions carry on at the next start",
             number == SIGTERM ? "SIGTERM" : "SIGINT");
    notify_stopping();
    uv_stop(handle->loop);
}

static enum status load_row(void *core, const struct batch_row *row, struct error *error)
{
    return core_load(core, row, error);
}

static enum status load(struct server *server, struct error *error)
{
    struct config *config = server->config;
    if (home_open(config->state, &server->home, error) ||
        home_open_ledger(&server->home, config->takeover, &server->ledger, error))
        return error->status;
    config->core.server = ledger_server_id(server->ledger);
    must(SHA256((const uint8_t *)server->home.token, strlen(server->home.token),
                config->core.admin_token_sha256));
    struct core_output output = {server, &server->changes, on_send, on_log, on_backup};
    server->core = core_new(&config->core, output, now(server));
    return ledger_load(server->ledger, load_row, server->core, error);
}

static void start_handles(struct server *server)
{
    uv_loop_t *loop = &server->loop;
    uv_prepare_init(loop, &server->turn_end);
    uv_timer_init(loop, &server->tick);
    uv_async_init(loop, &server->written, on_written);
    server->turn_end.data = server->tick.data = server->written.data = server;
    server->tick_due_ms = INT64_MAX;
    uv_prepare_start(&server->turn_end, on_turn_end);
    for (int i = 0; i < 2; i++) {
        uv_signal_init(loop, &server->signals[i]);
        uv_signal_start(&server->signals[i], on_signal, i ? SIGINT : SIGTERM);
    }
    uv_signal_init(loop, &server->hangup);
    server->hangup.data = server;
    uv_signal_start(&server->hangup, on_hangup, SIGHUP);
}

static enum status serve(struct server *server, struct error *error)
{
    if (load(server, error) ||
        scribe_start(server->ledger, wake_loop, server, &server->scribe, error))
        return error->status;
    core_start(server->core, now(server));
    server->net = net_new(&server->loop, (struct net_events){server, sizeof(struct peer),
                                                             on_request, on_malformed, on_closed});
    struct http_source source = {server, on_health, on_token, on_report};
    if (monitor_start(server->config, &server->home, &server->loop, server->net, source,
                      &server->http, error) ||
        home_listen(&server->home, server->config, server->net, error))
        return error->status;

    const struct connect_file *connect = &server->home.connect;
    log_line("copyhold-server %s ready on %s%s; clients need %s/connect", COPYHOLD_BUILD_VERSION,
             connect->addresses[0],
             !server->config->listen ? ""
             : connect->tls          ? " (TLS)"
                                     : " (no TLS)",
             server->home.path);
    notify_ready();
    uv_run(&server->loop, UV_RUN_DEFAULT);

    drain(server);
    if (server->failure.status)
        return error_set(error, server->failure.status,
                         "%s. Nothing acknowledged is lost: mend that, then start the server again",
                         server->failure.message);
    net_flush(server->net);
    return STATUS_OK;
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static void tear_down(struct server *server)
{
    http_close(server->http);
    scribe_stop(server->scribe);
    backup_drop(&server->backup);
    if (server->net)
        net_close(server->net);
    /* With every connection closed, this only frees them. */
    release(&server->writing);
    release(&server->gathering);
    uv_walk(&server->loop, close_handle, NULL);
    while (uv_run(&server->loop, UV_RUN_DEFAULT))
        continue;
    uv_loop_close(&server->loop);

    net_free(server->net);
    if (server->core)
        core_free(server->core);
    ledger_close(server->ledger);
    home_close(&server->home);
    batch_free(&server->changes);
    free(server->writing.replies);
    free(server->gathering.replies);
}

enum status server_run(struct config *config, struct error *error)
{
    struct server server = {.config = config};
    int code = uv_loop_init(&server.loop);
    if (code)
        return error_from_errno(error, -code, "cannot start the event loop");
    start_handles(&server);
    enum status status = serve(&server, error);
    tear_down(&server);
    return status;
}

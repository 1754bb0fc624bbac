/* Sessions: a client's presence, which outlives its connections and ends when it is not renewed.
 *
 * The timing argument. A client sends a renewal at time S and the server reads it at R >= S. The
 * server keeps the session until R + TTL, on a clock that may lag but never hurries. The client
 * trusts it only until S + TTL, less a margin for drift. So the client stops first. A restart gives
 * every session a full TTL, which is later still. */
#ifndef CORE_SESSION_H
#define CORE_SESSION_H

#include "server/core/call.h"
#include "server/core/user.h"

struct session {
    struct id_node by_id;
    struct user *user;
    Wire__Party *party; /* Who it is, for others to be told. */
    uint64_t key;       /* The secret that resumes it. */

    struct peer *peer;   /* NULL while it is disconnected. */
    uint64_t connection; /* The highest number seen. */

    int64_t ttl_ms;
    int64_t heard_ms;    /* Its last renewal. */
    uint64_t renewals;   /* Counts them, to tell whether it answered a probe. */
    bool probed;         /* A probe has gone since. */
    struct timer expiry; /* When the last renewal runs out. */

    struct call **calls; /* By slot; some may be NULL. */
    uint32_t call_count;

    struct list leases;  /* Held, and not ending. */
    struct list ending;  /* Leases that every renewal must mention until they are released. */
    struct list members; /* Its ranks in jobs. */
    struct list writers; /* Its shares in drafts. */

    /* The member that stands in the way of its Join, and that session's renewals at the time. */
    struct {
        uint64_t member, renewals;
    } challenge;
};

struct session *session_find(struct core *core, uint64_t id);

enum status session_check_ttl(const struct core *core, uint64_t ttl_ms, struct error *error);

/* Accepts a new or resumed session on `peer`, or says why not. */
enum status session_hello(struct core *core, struct peer *peer, const Wire__Request *request,
                          struct error *error);

void session_renew(struct core *core, struct session *session, uint64_t request_id);

/* Asks the client to renew now. */
void session_probe(struct core *core, struct session *session);

/* Withdraws the session's waits and parts it from its connection. */
void session_disconnect(struct core *core, struct session *session);

/* Sends `why` as the answer to `request_id`, or 0, and hangs up. */
void session_dismiss(struct core *core, struct peer *peer, uint64_t request_id,
                     const struct error *why);

/* Gives up all that it has, and frees it. `loss` is NULL if the client asked for that. */
void session_end(struct core *core, struct session *session, const char *loss);

/* Starts a loaded session's TTL. */
void session_start(struct core *core, struct session *session);

handler session_handle_close;
loader session_load;

#endif

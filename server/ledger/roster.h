/* What the servers of one ledger know of each other, and the secrets that they share.
 *
 * Each keeps an ephemeral znode while it runs. That is for people and for a handover's choice:
 * neither safety nor a takeover depends on it. */
#ifndef LEDGER_ROSTER_H
#define LEDGER_ROSTER_H

#include "proto/connect_file.h"
#include "server/ledger/head.h"

struct roster_entry {
    bool is_up; /* The rest is empty unless it is. */
    char process[NONCE_BYTES];
    char version[32];
    char pin[PIN_TEXT_BYTES]; /* Of its key, or "" without TLS. */
};

/* In the order of the ensemble's `servers`. */
struct roster {
    struct roster_entry servers[MAX_SERVERS];
};

enum status roster_read(struct zk *zk, const struct ensemble *ensemble, int64_t deadline_ms,
                        struct roster *roster, struct error *error);

/* Enters this server, unless `roster` shows that it is in. */
enum status roster_sign(struct zk *zk, const struct ensemble *ensemble, const struct roster *roster,
                        const struct roster_entry *entry, int64_t deadline_ms, struct error *error);

/* The first to offer a secret of this name wins, and `secret` becomes the winner's. */
enum status roster_agree(struct zk *zk, const char *name, struct buffer *secret,
                         struct error *error);

/* Lets the next offer win. */
enum status roster_forget(struct zk *zk, const char *name, struct error *error);

#endif

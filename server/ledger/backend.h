/* What a kind of ledger provides. Only the files of this folder include it. */
#ifndef LEDGER_BACKEND_H
#define LEDGER_BACKEND_H

#include "server/ledger/ledger.h"

/* Each is as its namesake in ledger.h. */
struct ledger_backend {
    enum status (*load)(struct ledger *ledger, ledger_visitor *visit, void *context,
                        struct error *error);
    enum status (*write)(struct ledger *ledger, const struct batch *batch, struct error *error);
    void (*close)(struct ledger *ledger);
    bool (*is_ours)(struct ledger *ledger); /* NULL if it always is. */
};

/* A backend embeds this in its own state. */
struct ledger {
    const struct ledger_backend *backend;
    char server_id[SERVER_ID_BYTES];
};

/* The identity of a ledger that is being created. */
void ledger_choose_id(const struct ledger_options *options, char server_id[SERVER_ID_BYTES]);

/* On failure it may still leave a ledger in *opened, to be closed. */
enum status sqlite_open(const struct ledger_options *options, struct ledger **opened,
                        struct error *error);

#endif

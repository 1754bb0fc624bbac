/* The running server. */
#ifndef SERVER_SERVER_H
#define SERVER_SERVER_H

#include "server/config.h"

/* Serves until SIGTERM or SIGINT, or until the ledger fails. */
enum status server_run(struct config *config, struct error *error);

#endif

/* The server's configuration: its defaults, then its file, then its command line. */
#ifndef SERVER_CONFIG_H
#define SERVER_CONFIG_H

#include "server/core/core.h"

struct config {
    char *state;      /* The state directory. */
    char *listen;     /* HOST:PORT, or NULL for a Unix socket. */
    char **advertise; /* Hosts for the connect file, in place of those that `listen` implies. */
    size_t advertise_count;
    bool tls;
    char *certificate; /* A site's own, or NULL. */
    char *key;         /* NULL if it is in the certificate's file. */
    bool takeover;
    struct core_settings core;
    struct scratch memory; /* Holds all that the rest points to. */
};

/* `path` may be NULL, for the defaults. Free *config with config_free(), on failure too. */
enum status config_read(const char *path, struct config *config, struct error *error);
void config_free(struct config *config);

#endif

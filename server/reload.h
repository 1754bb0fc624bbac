/* SIGHUP: reading the configuration and the certificate again. */
#ifndef SERVER_RELOAD_H
#define SERVER_RELOAD_H

#include "server/home.h"
#include "server/net/http.h"

/* Applies the limits, the TTLs, the advertised hosts and the certificate, and logs what would need
 * a restart. If any of it is bad, it logs why and changes nothing. `http` may be NULL. */
void reload_run(struct config *config, struct home *home, struct net *net, struct http *http);

#endif

/* Sets up the HTTP server as the configuration says. */
#ifndef SERVER_MONITOR_H
#define SERVER_MONITOR_H

#include "server/home.h"
#include "server/net/http.h"

/* *http stays NULL if it is not switched on. Otherwise close it, on failure too. */
enum status monitor_start(const struct config *config, struct home *home, uv_loop_t *loop,
                          struct net *net, struct http_source source, struct http **http,
                          struct error *error);

/* Starts to serve, or starts again, with the certificate as its files now are. */
enum status monitor_serve(const struct config *config, struct home *home, struct http *http,
                          struct error *error);

#endif

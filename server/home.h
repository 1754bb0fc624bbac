/* The state directory:
 *
 *     lock        held by the running server
 *     ledger.db   and SQLite's log beside it, unless the ledger is in ZooKeeper
 *     identity    the administrator's token, and the port that was picked
 *     tls.pem     the server's own key and certificate
 *     socket      unless it listens on TCP
 *     connect     for clients; written anew, to the same effect, at each start
 *     backup.db   for a moment, while a backup is made */
#ifndef SERVER_HOME_H
#define SERVER_HOME_H

#include "proto/connect_file.h"
#include "server/config.h"
#include "server/ledger/ledger.h"
#include "server/net/net.h"

#define LEDGER_FILE "ledger.db"
#define LEAVING_FILE LEDGER_FILE ".leaving" /* These two mark a move that is not finished. */
#define ARRIVING_FILE LEDGER_FILE ".arriving"
#define KEY_FILE "tls.pem"

struct home {
    char *path; /* Absolute. */
    int lock_fd;
    bool has_identity; /* So there must be a ledger too. */
    char token[TOKEN_TEXT_BYTES];
    uint64_t port;               /* The one that port 0 stands for, or 0. */
    struct connect_file connect; /* Once it listens. */
    struct scratch memory;
};

/* Makes the directory if need be, and locks it. Call home_close() on failure too. */
enum status home_open(const char *path, struct home *home, struct error *error);

enum status home_open_ledger(struct home *home, bool takeover, struct ledger **ledger,
                             struct error *error);

/* Adds the way out to the STATUS_ABSENT of a ledger that a server has used, and gives its status.
 */
enum status home_blame_missing_ledger(struct home *home, struct error *error);

/* Makes this the administrator's token, durably. */
enum status home_set_token(struct home *home, const char *token, struct error *error);

/* Starts to listen, then writes the connect file. */
enum status home_listen(struct home *home, const struct config *config, struct net *net,
                        struct error *error);

/* Reads the certificate again, and rewrites the connect file. A failure changes nothing. */
enum status home_refresh(struct home *home, const struct config *config, struct net *net,
                         struct error *error);

/* The files of the certificate and its key: the site's, or else our own, made if need be. */
enum status home_certificate(struct home *home, const struct config *config,
                             const char **chain_path, const char **key_path, struct error *error);

/* The path of a file in the directory. It lasts until home_close(). */
char *home_file(struct home *home, const char *name);

bool home_has(struct home *home, const char *name);

/* Replaces a private file, atomically and durably, and frees `text`. */
enum status home_write(struct home *home, const char *name, struct buffer *text,
                       struct error *error);

/* Makes the directory's entries durable. False with errno set if it cannot. */
bool home_sync(const struct home *home);

void home_close(struct home *home);

#endif

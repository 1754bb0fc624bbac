/* Usage: echo PORT DATABASE
 *
 * The limit for any server that keeps a SQLite ledger. It reads whatever has arrived, stores or
 * deletes a row for each request in one durable transaction, and sends the requests back. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { MAX_CLIENTS = 1024, REQUEST_BYTES = 256 };

static struct client {
    char request[REQUEST_BYTES];
    ssize_t length;
    int64_t row; /* That its last request stored, or 0. */
} clients[MAX_CLIENTS];

static sqlite3 *db;
static sqlite3_stmt *begin, *insert, *delete, *commit;

static void check(int failed, const char *what)
{
    if (failed) {
        fprintf(stderr, "echo: cannot %s\n", what);
        exit(1);
    }
}

static void run(sqlite3_stmt *statement)
{
    check(sqlite3_step(statement) != SQLITE_DONE, sqlite3_sql(statement));
    sqlite3_reset(statement);
}

static void open_database(const char *path)
{
    check(sqlite3_open_v2(path, &db,
                          SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, NULL) ||
              sqlite3_exec(db,
                           "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
                           "PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF;"
                           "CREATE TABLE requests (id INTEGER PRIMARY KEY, body BLOB)",
                           NULL, NULL, NULL) ||
              sqlite3_prepare_v2(db, "BEGIN", -1, &begin, NULL) ||
              sqlite3_prepare_v2(db, "INSERT INTO requests VALUES (?, ?)", -1, &insert, NULL) ||
              sqlite3_prepare_v2(db, "DELETE FROM requests WHERE id = ?", -1, &delete, NULL) ||
              sqlite3_prepare_v2(db, "COMMIT", -1, &commit, NULL),
          "open the database");
}

static void record(struct client *client)
{
    static int64_t last_row;
    if (client->row) {
        sqlite3_bind_int64(delete, 1, client->row);
        client->row = 0;
        run(delete);
    } else {
        sqlite3_bind_int64(insert, 1, client->row = ++last_row);
        sqlite3_bind_blob(insert, 2, client->request, (int)client->length, SQLITE_STATIC);
        run(insert);
    }
}

static void watch(int epoll, int fd)
{
    check(fd < 0 || fd >= MAX_CLIENTS, "take another connection");
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
}

static void turn(int epoll, int listener)
{
    struct epoll_event events[MAX_CLIENTS];
    int count = epoll_wait(epoll, events, MAX_CLIENTS, -1);
    run(begin);
    for (int i = 0; i < count; i++) {
        int fd = events[i].data.fd;
        if (fd == listener)
            watch(epoll, accept(listener, NULL, NULL));
        else if ((clients[fd].length = recv(fd, clients[fd].request, REQUEST_BYTES, 0)) > 0)
            record(&clients[fd]);
        else
            close(fd);
    }
    run(commit);
    for (int i = 0; i < count; i++) {
        int fd = events[i].data.fd;
        if (clients[fd].length > 0)
            send(fd, clients[fd].request, (size_t)clients[fd].length, MSG_NOSIGNAL);
        clients[fd].length = 0;
    }
}

int main(int count, char **words)
{
    check(count != 3, "run without a port and a database");
    open_database(words[2]);
    struct sockaddr_in name = {
        AF_INET, htons((uint16_t)strtoul(words[1], NULL, 10)), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    check(bind(listener, (struct sockaddr *)&name, sizeof name) || listen(listener, MAX_CLIENTS),
          "listen");
    int epoll = epoll_create1(0);
    watch(epoll, listener);
    for (;;)
        turn(epoll, listener);
}

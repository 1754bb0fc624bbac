/* A client's socket, with TLS or without. */
#include "tests/bench/load/load.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

enum { READ_BYTES = 16 * 1024 };

static int dial(const char *address)
{
    if (strncmp(address, "unix:", 5) == 0) {
        struct sockaddr_un name = {AF_UNIX};
        snprintf(name.sun_path, sizeof name.sun_path, "%s", address + 5);
        int fd = socket(AF_UNIX, SOCK_STREAM, 0);
        return connect(fd, (struct sockaddr *)&name, sizeof name) ? -1 : fd;
    }
    char host[INET_ADDRSTRLEN];
    const char *colon = strchrnul(address, ':');
    snprintf(host, sizeof host, "%.*s", (int)(colon - address), address);
    struct sockaddr_in name = {AF_INET, htons((uint16_t)strtoul(colon + !!*colon, NULL, 10))};
    if (inet_pton(AF_INET, host, &name.sin_addr) != 1)
        die("%s is not an IPv4 address and a port", address);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return connect(fd, (struct sockaddr *)&name, sizeof name) ? -1 : fd;
}

void link_open(struct client *client, const char *address, SSL_CTX *tls)
{
    client->fd = dial(address);
    if (client->fd < 0)
        die("cannot connect to %s: %s", address, strerror(errno));
    fcntl(client->fd, F_SETFL, O_NONBLOCK);
    if (tls) {
        client->tls = SSL_new(tls);
        SSL_set_fd(client->tls, client->fd);
        SSL_set_connect_state(client->tls);
    }
}

static bool must_wait(const struct client *client, ssize_t result)
{
    if (client->tls)
        return SSL_get_error(client->tls, (int)result) == SSL_ERROR_WANT_READ;
    return result < 0 && errno == EAGAIN;
}

/* Requests are small and one at a time, so only a handshake makes this wait. */
void link_send(struct client *client)
{
    struct buffer *output = &client->output;
    if (output->length == 0)
        return;
    ssize_t count = client->tls ? SSL_write(client->tls, output->bytes, (int)output->length)
                                : send(client->fd, output->bytes, output->length, MSG_NOSIGNAL);
    if (count == (ssize_t)output->length)
        buffer_consume(output, output->length);
    else if (!client->tls || !must_wait(client, count))
        client->is_cut = true;
}

bool link_receive(struct client *client)
{
    static char chunk[READ_BYTES];
    ssize_t count = client->tls ? SSL_read(client->tls, chunk, sizeof chunk)
                                : recv(client->fd, chunk, sizeof chunk, 0);
    client->is_cut = count <= 0 && !must_wait(client, count);
    if (count > 0)
        buffer_append(&client->input, chunk, (size_t)count);
    return count > 0;
}

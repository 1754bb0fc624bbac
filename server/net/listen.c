#include "server/net/listen.h"

#include "server/base/memory.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The kernel lowers this to net.core.somaxconn. */
enum { BACKLOG = 65535 };

/* Returns 0 or an errno. */
static int bind_and_listen(const struct sockaddr *name, socklen_t length, int *fd)
{
    *fd = socket(name->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (*fd < 0)
        return errno;
    setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (name->sa_family == AF_INET6)
        setsockopt(*fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (bind(*fd, name, length) == 0 && listen(*fd, BACKLOG) == 0)
        return 0;
    int number = errno;
    close(*fd);
    return number;
}

enum status listen_on_socket(const char *path, int *fd, struct error *error)
{
    struct sockaddr_un name;
    int folder_fd;
    unlink(path);
    int number = address_of_socket(path, &name, &folder_fd);
    if (!number)
        number = bind_and_listen((struct sockaddr *)&name, sizeof name, fd);
    if (folder_fd >= 0)
        close(folder_fd);
    if (number)
        return error_from_errno(error, number, "cannot listen on %s", path);
    /* It is the token that lets a client in. */
    chmod(path, 0666);
    return STATUS_OK;
}

static unsigned port_of(int fd)
{
    struct sockaddr_storage name;
    socklen_t length = sizeof name;
    char port[8] = "0";
    if (getsockname(fd, (struct sockaddr *)&name, &length) == 0)
        getnameinfo((struct sockaddr *)&name, length, NULL, 0, port, sizeof port, NI_NUMERICSERV);
    return (unsigned)strtoul(port, NULL, 10);
}

enum status listen_on_tcp(const struct address *address, const char *option, unsigned *port,
                          int *fd, struct error *error)
{
    bool kept = strcmp(address->port, "0") == 0 && *port;
    char service[16];
    snprintf(service, sizeof service, "%u",
             kept ? *port : (unsigned)strtoul(address->port, NULL, 10));

    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *names;
    int code = getaddrinfo(address->host, service, &hints, &names);
    if (code)
        return error_set(error, STATUS_CONFIG,
                         "cannot listen on %s: %s; give an address of this machine, or 0.0.0.0",
                         address->host, gai_strerror(code));
    /* Moving on from a port that is taken would hide the server that has it. */
    int number = EADDRNOTAVAIL;
    for (struct addrinfo *name = names; name && number && number != EADDRINUSE;
         name = name->ai_next)
        number = bind_and_listen(name->ai_addr, name->ai_addrlen, fd);
    freeaddrinfo(names);
    if (number)
        return error_set(error, STATUS_CONFIG,
                         "cannot listen on %s port %s%s: %s; choose another with %s", address->host,
                         service, kept ? ", which its connect file names" : "", strerror(number),
                         option);
    *port = port_of(*fd);
    return STATUS_OK;
}

static void add_address(const char *host, unsigned port, struct connect_file *file)
{
    if (file->address_count == MAX_ADDRESSES)
        return;
    struct buffer text = {0};
    bool v6 = strchr(host, ':');
    buffer_printf(&text, "%s%s%s:%u", v6 ? "[" : "", host, v6 ? "]" : "", port);
    file->addresses[file->address_count++] = must(buffer_take(&text));
}

static bool is_worth_trying(const struct ifaddrs *interface, bool v6_too)
{
    const struct sockaddr *name = interface->ifa_addr;
    if (!name || !(interface->ifa_flags & IFF_UP) || interface->ifa_flags & IFF_LOOPBACK)
        return false;
    return name->sa_family == AF_INET ||
           (v6_too && name->sa_family == AF_INET6 &&
            !IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)name)->sin6_addr));
}

void listen_advertise(const char *host, unsigned port, struct connect_file *file)
{
    bool v6_too = strcmp(host, "::") == 0;
    if (!v6_too && strcmp(host, "0.0.0.0") != 0) {
        add_address(host, port, file);
        return;
    }

    char name[NI_MAXHOST] = "";
    if (gethostname(name, sizeof name - 1) == 0 && *name && !strpbrk(name, " /"))
        add_address(name, port, file);
    struct ifaddrs *interfaces = NULL;
    size_t named = file->address_count;
    getifaddrs(&interfaces);
    for (struct ifaddrs *interface = interfaces; interface; interface = interface->ifa_next)
        if (is_worth_trying(interface, v6_too) &&
            getnameinfo(interface->ifa_addr, sizeof(struct sockaddr_in6), name, sizeof name, NULL,
                        0, NI_NUMERICHOST) == 0)
            add_address(name, port, file);
    freeifaddrs(interfaces);
    if (file->address_count == named)
        add_address("127.0.0.1", port, file);
}

/* This machine's address, and free ports on it. */
#include "client-lib/cli/exec/exec.h"
#include "client-lib/cli/util.h"

#include <errno.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static bool is_routable(const struct sockaddr *address)
{
    const union address *known = (const void *)address;
    if (address && address->sa_family == AF_INET)
        return ntohl(known->v4.sin_addr.s_addr) >> 24 != IN_LOOPBACKNET;
    return address && address->sa_family == AF_INET6 &&
           !IN6_IS_ADDR_LOOPBACK(&known->v6.sin6_addr) &&
           !IN6_IS_ADDR_LINKLOCAL(&known->v6.sin6_addr);
}

/* Many systems map their own name to 127.0.1.1, and some to nothing. */
static bool name_is_routable(const char *name)
{
    struct addrinfo *found;
    if (getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        return false;
    bool routable = is_routable(found->ai_addr);
    freeaddrinfo(found);
    return routable;
}

/* Leaves `name` empty if there is no default route. */
static void find_default_interface(char name[IF_NAMESIZE])
{
    FILE *routes = fopen("/proc/net/route", "re");
    char line[256], destination[16];
    bool found = false;
    while (routes && !found && fgets(line, sizeof line, routes))
        found = sscanf(line, "%15s %15s", name, destination) == 2 &&
                strcmp(destination, "00000000") == 0;
    if (!found)
        name[0] = '\0';
    if (routes)
        fclose(routes);
}

/* The default route's interface comes before the others, and IPv4 before IPv6. */
static bool find_interface_address(char *text, socklen_t size)
{
    char preferred[IF_NAMESIZE];
    find_default_interface(preferred);
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return false;
    int best = 0;
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        if (!(each->ifa_flags & IFF_RUNNING) || !is_routable(each->ifa_addr))
            continue;
        bool v4 = each->ifa_addr->sa_family == AF_INET;
        int score = 1 + v4 + 2 * (strcmp(each->ifa_name, preferred) == 0);
        socklen_t length = v4 ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
        if (score > best &&
            !getnameinfo(each->ifa_addr, length, text, size, NULL, 0, NI_NUMERICHOST))
            best = score;
    }
    freeifaddrs(all);
    return best > 0;
}

char *network_address(void)
{
    char name[HOST_NAME_MAX + 1] = "", number[NI_MAXHOST];
    gethostname(name, sizeof name - 1);
    bool numeric = !name_is_routable(name) && find_interface_address(number, sizeof number);
    return format("%s", numeric ? number : name);
}

/* Returns a socket, or -1. */
static int bind_any(sa_family_t family, int *port)
{
    union address address = {.v6 = {.sin6_family = family}};
    socklen_t length = family == AF_INET ? sizeof address.v4 : sizeof address.v6;
    int descriptor = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return -1;
    if (family == AF_INET6) /* The port must then be free for IPv4 as well. */
        setsockopt(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (bind(descriptor, &address.any, length) < 0 ||
        getsockname(descriptor, &address.any, &length) < 0) {
        close(descriptor);
        return -1;
    }
    *port = ntohs(family == AF_INET ? address.v4.sin_port : address.v6.sin6_port);
    return descriptor;
}

copyhold_status network_reserve_port(int *socket, int *port)
{
    *socket = bind_any(AF_INET6, port);
    if (*socket < 0)
        *socket = bind_any(AF_INET, port);
    if (*socket < 0)
        return fail(COPYHOLD_IO, "cannot find a free port: %s", strerror(errno));
    return COPYHOLD_OK;
}

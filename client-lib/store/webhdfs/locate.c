/* From the name in a URL to the web addresses of the NameNodes behind it. */
#include "client-lib/store/webhdfs/locate.h"

#include "proto/buffer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { NAME_BYTES = 300 };

static const char SEPARATORS[] = ", \t\r\n";

struct search {
    const struct site *site;
    bool secure;
    bool guess;
    struct webhdfs_addresses *addresses;
    struct error *error;
};

static size_t host_length(const char *address)
{
    return *address == '[' ? strcspn(address, "]") + (strchr(address, ']') != NULL)
                           : strcspn(address, ":");
}

static const char *port_of(const char *address, const char *usual)
{
    const char *colon = address + host_length(address);
    return *colon == ':' ? colon + 1 : usual;
}

static bool same_rpc_address(const char *a, const char *b)
{
    return a && b && host_length(a) == host_length(b) && strncasecmp(a, b, host_length(a)) == 0 &&
           strcmp(port_of(a, "8020"), port_of(b, "8020")) == 0;
}

/* Copies out the next name of a list with commas, which may be NULL. */
static bool next_name(const char **list, char name[NAME_BYTES])
{
    if (!*list)
        return false;
    *list += strspn(*list, SEPARATORS);
    size_t length = strcspn(*list, SEPARATORS);
    snprintf(name, NAME_BYTES, "%.*s", (int)length, *list);
    *list += length;
    return length > 0;
}

static enum status add_address(const struct search *search, const char *host, const char *port)
{
    struct buffer url = {0};
    buffer_printf(&url, "%s://%.*s:%s", search->secure ? "https" : "http", (int)host_length(host),
                  host, port_of(port, search->secure ? "9871" : "9870"));
    enum status status = url.failed
                             ? error_no_memory(search->error)
                             : webhdfs_addresses_add(search->addresses, url.bytes, search->error);
    buffer_free(&url);
    return status;
}

/* `suffix` is "", ".nameservice" or ".nameservice.namenode". `rpc` may be NULL. */
static enum status add_namenode(const struct search *search, const char *suffix, const char *rpc)
{
    const char *protocol = search->secure ? "https" : "http";
    const char *web = site_get(search->site, "dfs.namenode.%s-address%s", protocol, suffix);
    if (!web)
        return search->guess && rpc ? add_address(search, rpc, "") : STATUS_OK;
    /* The same property tells the NameNode where to listen. */
    bool wildcard = strncmp(web, "0.0.0.0", 7) == 0 || strncmp(web, "[::]", 4) == 0;
    if (wildcard && !rpc)
        return STATUS_OK;
    return add_address(search, wildcard ? rpc : web, web);
}

/* Adds the NameNodes of a nameservice. With `member`, only sees whether one has that address. */
static enum status visit_service(const struct search *search, const char *service,
                                 const char *member, bool *found)
{
    const char *list = site_get(search->site, "dfs.ha.namenodes.%s", service);
    char id[NAME_BYTES] = "", suffix[2 * NAME_BYTES + 2];
    enum status status = STATUS_OK;
    next_name(&list, id);
    do {
        snprintf(suffix, sizeof suffix, ".%.*s%s%s", NAME_BYTES - 1, service, *id ? "." : "", id);
        const char *rpc = site_get(search->site, "dfs.namenode.rpc-address%s", suffix);
        *found |= member ? same_rpc_address(rpc, member) : rpc || *id;
        if (!member)
            status = add_namenode(search, suffix, rpc);
    } while (!status && next_name(&list, id));
    return status;
}

static enum status add_by_rpc_address(const struct search *search, const char *address,
                                      const char *default_name)
{
    const char *services = site_get(search->site, "dfs.nameservices");
    bool found = false;
    for (char service[NAME_BYTES]; next_name(&services, service);) {
        visit_service(search, service, address, &found);
        if (found)
            return visit_service(search, service, NULL, &found);
    }
    /* Properties with no suffix describe one NameNode, and say nothing about another cluster. */
    if (same_rpc_address(address, site_get(search->site, "dfs.namenode.rpc-address")) ||
        same_rpc_address(address, default_name))
        return add_namenode(search, "", address);
    return search->guess ? add_address(search, address, "") : STATUS_OK;
}

static void find_default_name(const struct site *site, char name[NAME_BYTES])
{
    const char *url = site_get(site, "fs.defaultFS");
    url = url ? url : site_get(site, "fs.default.name");
    url = url && strncmp(url, "hdfs://", 7) == 0 ? url + 7 : "";
    snprintf(name, NAME_BYTES, "%.*s", (int)strcspn(url, "/"), url);
}

enum status locate_namenodes(const struct site *site, const char *scheme, const char *authority,
                             bool guess, struct webhdfs_addresses *addresses, struct error *error)
{
    const char *policy = site_get(site, "dfs.http.policy");
    bool native = strcmp(scheme, "hdfs") == 0;
    bool secure =
        native ? policy && strcasecmp(policy, "HTTPS_ONLY") == 0 : strcmp(scheme, "swebhdfs") == 0;
    struct search search = {site, secure, guess, addresses, error};

    char default_name[NAME_BYTES];
    find_default_name(site, default_name);
    const char *name = *authority ? authority : default_name;
    if (!*name)
        return STATUS_OK;
    bool is_service = false;
    enum status status = visit_service(&search, name, NULL, &is_service);
    if (status || is_service || addresses->count > 0)
        return status;
    if (!native && *authority)
        return add_address(&search, authority, authority);
    return add_by_rpc_address(&search, name, default_name);
}

/* Reads "u=rwx,g=rx,o=", which names the rights that the mask leaves. */
static bool read_symbolic_umask(const char *text, unsigned *umask)
{
    static const char classes[] = "ogu", rights[] = "xwr";
    unsigned allowed = 0;
    for (char clause[NAME_BYTES]; next_name(&text, clause);) {
        size_t who = strspn(clause, "ugoa");
        if (who == 0 || clause[who] != '=' || clause[who + 1 + strspn(clause + who + 1, rights)])
            return false;
        for (unsigned bit = 0; bit < 9; bit++)
            if ((memchr(clause, classes[bit / 3], who) || memchr(clause, 'a', who)) &&
                strchr(clause + who, rights[bit % 3]))
                allowed |= 1u << bit;
    }
    *umask = ~allowed & 0777;
    return true;
}

enum status locate_umask(const struct site *site, unsigned *umask, struct error *error)
{
    const char *text = site_get(site, "fs.permissions.umask-mode");
    char *end = NULL;
    *umask = text ? (unsigned)strtoul(text, &end, 8) & 0777 : 022;
    if (text && *end && !read_symbolic_umask(text, umask))
        return error_set(error, STATUS_CONFIG,
                         "Hadoop's fs.permissions.umask-mode is \"%s\"; write it as 022, or as "
                         "u=rwx,g=rx,o=rx",
                         text);
    return STATUS_OK;
}

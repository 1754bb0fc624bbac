#include "client-lib/src/location/location.h"

#include "client-lib/src/location/real_path.h"
#include "client-lib/src/session/api.h"
#include "client-lib/src/session/handle.h"
#include "client-lib/store/s3/config.h"
#include "client-lib/store/schemes.h"
#include "proto/common/path.h"
#include "proto/common/text.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { SSH_PORT = 22, HIGHEST_PORT = 65535 };

/* What a user wrote, cut up. The parts point into the text. */
struct url_parts {
    const char *text;
    const char *scheme; /* One of ours, in lower case. */
    const char *authority;
    size_t authority_length;
    const char *path;
};

#define X(name, root, open) name,
static const char *const SCHEMES[] = {STORE_SCHEMES(X) NULL};
#undef X

#define X(name, root, open) root,
static const enum scheme_root ROOTS[] = {STORE_SCHEMES(X)};
#undef X

enum { SCHEME_COUNT = sizeof ROOTS / sizeof *ROOTS };

const char *copyhold_scheme(size_t index)
{
    return index < SCHEME_COUNT ? SCHEMES[index] : NULL;
}

static enum scheme_root root_of(const char *scheme)
{
    size_t i = 0;
    while (i < SCHEME_COUNT - 1 && strcmp(SCHEMES[i], scheme) != 0)
        i++;
    assert(strcmp(SCHEMES[i], scheme) == 0);
    return ROOTS[i];
}

static bool is_hdfs(const char *scheme)
{
    return root_of(scheme) == ROOT_HDFS;
}

/* `scheme` is the `length` bytes of `text` that name one that has no store. */
static enum status refuse_scheme(const char *text, const char *scheme, size_t length,
                                 struct error *error)
{
    error_format(error, STATUS_INVALID,
                 "%s: the scheme \"%.*s\" is not supported; use a local path, or %s", text,
                 (int)length, scheme, SCHEMES[0]);
    for (size_t i = 1; i < SCHEME_COUNT; i++)
        error_format(error, STATUS_INVALID, "%s%s%s", error->message,
                     i + 1 < SCHEME_COUNT ? ", " : " or ", SCHEMES[i]);
    return STATUS_INVALID;
}

static const char *find_word(const char *const *words, const char *text, size_t length)
{
    while (*words && (strlen(*words) != length || strncasecmp(text, *words, length) != 0))
        words++;
    return *words;
}

/* Python's pathlib, and tools like it, join the two slashes of a URL. */
static bool starts_with_port(const char *path)
{
    size_t length = strcspn(path + 1, "/"), host = strcspn(path + 1, ":");
    return host > 0 && host + 1 < length &&
           strspn(path + host + 2, "0123456789") == length - host - 1;
}

/* Hadoop prints "hdfs:/a" and "file:/a" with one slash, so those are URLs too. What looks like a
 * URL is never taken for a local name, since a save there would seem to succeed. */
static enum status split_url(const char *text, struct url_parts *url, struct error *error)
{
    static const char prefix[] = "copyhold+";
    static const char *const foreign[] = {"s3a",  "s3n",   "dbfs",  "maprfs", "gs",
                                          "abfs", "abfss", "wasb",  "wasbs",  "viewfs",
                                          "ofs",  "http",  "https", NULL};
    *url = (struct url_parts){.text = text, .scheme = "file", .authority = "", .path = text};
    const char *start = text + (strncasecmp(text, prefix, strlen(prefix)) ? 0 : strlen(prefix));
    size_t length = strcspn(start, ":/");
    if (length == 0 || start[length] != ':')
        return STATUS_OK;
    const char *scheme = find_word(SCHEMES, start, length), *rest = start + length + 1;
    if (scheme && *rest != '/' && strcmp(scheme, "file") != 0)
        return error_set(
            error, STATUS_INVALID,
            "%s: write a URL with its full path, as %s://%s/path, or a local name as ./%s", text,
            scheme,
            is_hdfs(scheme)              ? ""
            : root_of(scheme) == ROOT_S3 ? "bucket"
                                         : "host",
            text);
    if (*rest != '/')
        return STATUS_OK;
    bool has_authority = rest[1] == '/';
    if (!scheme && !has_authority && start == text && !find_word(foreign, start, length))
        return STATUS_OK;
    if (!scheme)
        return refuse_scheme(text, start, length, error);
    if (!has_authority && is_hdfs(scheme) && starts_with_port(rest))
        return error_set(
            error, STATUS_INVALID,
            "%s seems to have lost a slash; write %s:/%s for a host, or %s://%s for a path", text,
            scheme, rest, scheme, rest);
    url->scheme = scheme;
    url->authority = rest + (has_authority ? 2 : 0);
    url->authority_length = strcspn(url->authority, "/");
    url->path = url->authority + url->authority_length;
    return STATUS_OK;
}

const char *location_local_path(const char *text)
{
    struct url_parts url;
    struct error unused;
    if (split_url(text, &url, &unused) || strcmp(url.scheme, "file") != 0)
        return NULL;
    bool is_here = url.authority_length == 0 || find_word((const char *[]){"localhost", NULL},
                                                          url.authority, url.authority_length);
    return is_here ? url.path : NULL;
}

bool location_names_folder(const char *text)
{
    const char *slash = strrchr(text, '/'), *name = slash ? slash + 1 : text;
    return (slash && !*name) || strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

/* "host[:port]", without the user. */
static const char *host_of(const char *authority)
{
    const char *at = strrchr(authority, '@');
    return at ? at + 1 : authority;
}

static size_t host_length(const char *host)
{
    const char *bracket = *host == '[' ? strchr(host, ']') : NULL;
    return bracket ? (size_t)(bracket + 1 - host) : strcspn(host, ":");
}

static bool spells(const char *name, size_t name_length, const char *host, size_t length)
{
    return length > 0 && name_length == length && strncasecmp(name, host, length) == 0;
}

static bool cluster_is_called(const Wire__Cluster *cluster, const char *host, size_t length)
{
    for (size_t i = 0; i < cluster->n_authorities; i++)
        if (spells(cluster->authorities[i], strlen(cluster->authorities[i]), host, length))
            return true;
    for (size_t i = 0; i < cluster->n_webhdfs; i++) {
        const char *name = strstr(cluster->webhdfs[i], "://");
        if (name && spells(name + 3, strcspn(name + 3, "/"), host, length))
            return true;
    }
    return spells(cluster->name, strlen(cluster->name), host, length);
}

/* By host and port first, since two clusters may share a host. `n_clusters` if there is none. */
static size_t find_cluster(const Wire__Welcome *welcome, const char *host)
{
    size_t lengths[] = {strlen(host), host_length(host)};
    for (size_t pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < welcome->n_clusters; i++)
            if (cluster_is_called(welcome->clusters[i], host, lengths[pass]))
                return i;
    return welcome->n_clusters;
}

static enum status append_hdfs_root(const Wire__Welcome *welcome, const struct url_parts *url,
                                    struct location *location, struct buffer *key,
                                    struct error *error)
{
    assert(key->length == 0);
    /* With one cluster any host means that one, so "hdfs://user/me" would quietly be "/me". */
    const char *host = location->authority;
    if (find_word((const char *[]){"user", "tmp", NULL}, host, strlen(host)) &&
        find_cluster(welcome, host) == welcome->n_clusters)
        return error_set(
            error, STATUS_INVALID,
            "%s names the host \"%s\"; for the folder /%s write %s:///%s%s, with three "
            "slashes, and for such a host add its port",
            url->text, host, host, url->scheme, host, url->path);
    buffer_printf(key, "hdfs://");
    if (welcome->n_clusters <= 1) {
        location->cluster = welcome->n_clusters ? welcome->clusters[0] : NULL;
        return STATUS_OK;
    }
    size_t found = find_cluster(welcome, host_of(location->authority));
    if (found < welcome->n_clusters) {
        location->cluster = welcome->clusters[found];
        buffer_printf(key, "%s", location->cluster->name);
        return STATUS_OK;
    }
    struct buffer names = {0};
    for (size_t i = 0; i < welcome->n_clusters; i++)
        buffer_printf(&names, "%s%s", i ? ", " : "", welcome->clusters[i]->name);
    error_format(error, STATUS_CONFIG,
                 "%s: the server knows several HDFS clusters (%s), and \"%s\" is none of them; "
                 "name one in the URL, or add this host to the server's configuration",
                 url->text, buffer_text(&names), location->authority);
    buffer_free(&names);
    return STATUS_CONFIG;
}

static enum status append_sftp_root(const struct url_parts *url, const char *authority,
                                    struct buffer *key, struct error *error)
{
    const char *host = host_of(authority);
    size_t length = host_length(host);
    uint64_t port = SSH_PORT;
    bool is_sound =
        host[length] == '\0' || (host[length] == ':' && text_to_number(host + length + 1, &port));
    if (length == 0 || !is_sound || port == 0 || port > HIGHEST_PORT)
        return error_set(error, STATUS_INVALID, "%s: write it as sftp://[user@]host[:port]/path",
                         url->text);
    buffer_printf(key, "sftp://");
    for (size_t i = 0; i < length; i++)
        buffer_printf(key, "%c", host[i] >= 'A' && host[i] <= 'Z' ? host[i] - 'A' + 'a' : host[i]);
    if (port != SSH_PORT)
        buffer_printf(key, ":%u", (unsigned)port);
    return STATUS_OK;
}

/* The driver gets the canonical authority, and so can see that it reaches the server named there.
 */
static enum status append_s3_root(struct location *location, struct buffer *key,
                                  struct error *error)
{
    enum status status = s3_append_root(key, location->authority, error);
    if (status)
        return status;
    free(location->authority);
    location->authority = key->failed ? NULL : strdup(key->bytes + strlen("s3://"));
    return location->authority ? STATUS_OK : error_no_memory(error);
}

/* HDFS and SFTP have a folder through which any file has a second name. */
static enum status refuse_alias(const struct url_parts *url, const char *path, struct error *error)
{
    const char *alias = is_hdfs(url->scheme) ? "/.reserved" : "/~";
    if (root_of(url->scheme) == ROOT_S3 || !path_covers(alias, path))
        return STATUS_OK;
    return error_set(error, STATUS_INVALID,
                     "%s: a path under %s is a second name for a file, which a lease would miss; "
                     "write its full path",
                     url->text, alias);
}

static enum status resolve_remote(const Wire__Welcome *welcome, const struct url_parts *url,
                                  struct location *location, struct error *error)
{
    struct buffer key = {0};
    enum status status = STATUS_OK;
    switch (
        root_of(url->scheme)) { /* No default, so that the compiler asks for a new root's case. */
    case ROOT_HDFS:
        status = append_hdfs_root(welcome, url, location, &key, error);
        break;
    case ROOT_SFTP:
        status = append_sftp_root(url, location->authority, &key, error);
        break;
    case ROOT_S3:
        status = append_s3_root(location, &key, error);
        break;
    case ROOT_MOUNTED:
        break;
    }
    size_t root_length = key.length;
    buffer_printf(&key, "/%s", url->path);
    location->real_key = buffer_take(&key);
    if (status)
        return status;
    if (!location->real_key)
        return error_no_memory(error);
    path_normalize(location->real_key + root_length);
    return refuse_alias(url, location->real_key + root_length, error);
}

static enum status resolve_local(const struct url_parts *url, struct location *location,
                                 struct error *error)
{
    if (*location->authority && strcasecmp(location->authority, "localhost") != 0)
        return error_set(
            error, STATUS_INVALID,
            "%s: a file URL cannot name a host; write file:///path, with three slashes", url->text);
    if (!*url->path)
        return error_set(error, STATUS_INVALID, "the path \"%s\" is empty", url->text);
    return real_path_resolve(url->path, &location->real_key, error);
}

static char *spell(const char *scheme, const char *text, size_t untouched)
{
    if (!is_hdfs(scheme))
        return strdup(text);
    struct buffer spelt = {0};
    buffer_append(&spelt, text, untouched);
    for (const char *rest = text + untouched; *rest; rest++)
        buffer_append(&spelt, *rest == ':' ? "%3A" : rest, *rest == ':' ? 3 : 1);
    return buffer_take(&spelt);
}

char *location_stored_name(const struct location *location, const char *real_name)
{
    return spell(location->scheme, real_name, path_root_length(real_name));
}

enum status location_resolve(const Wire__Welcome *welcome, const char *text,
                             struct location *location, struct error *error)
{
    *location = (struct location){0};
    struct url_parts url;
    if (api_require(text, "path", error))
        return STATUS_INVALID;
    if (strnlen(text, 2 * (size_t)MAX_PATH_BYTES) == 2 * (size_t)MAX_PATH_BYTES)
        return path_check(text, error);
    if (split_url(text, &url, error))
        return error->status;

    struct buffer prefix = {0};
    if (url.path != text)
        buffer_printf(&prefix, "%s://%.*s", url.scheme, (int)url.authority_length, url.authority);
    location->prefix = buffer_take(&prefix);
    location->scheme = strdup(url.scheme);
    location->authority = strndup(url.authority, url.authority_length);
    if (!location->prefix || !location->scheme || !location->authority)
        return error_no_memory(error);

    enum status status = root_of(url.scheme) == ROOT_MOUNTED
                             ? resolve_local(&url, location, error)
                             : resolve_remote(welcome, &url, location, error);
    if (status)
        return status;
    location->key = location_stored_name(location, location->real_key);
    return location->key ? path_check(location->key, error) : error_no_memory(error);
}

enum status location_for_removal(const char *text, struct location *location, struct error *error)
{
    size_t length = strlen(text), dots = 0;
    while (length > 0 && text[length - 1] == '/')
        length--;
    while (dots < length && text[length - 1 - dots] == '.')
        dots++;
    if (dots > 0 && dots <= 2 && (dots == length || text[length - 1 - dots] == '/'))
        return error_set(error, STATUS_INVALID,
                         "will not remove %s, which ends in a dot or two; name the folder in full",
                         text);
    const char *local = location_local_path(text);
    char *link = NULL;
    enum status status = local ? real_path_of_link(local, &link, error) : STATUS_OK;
    if (status || !link)
        return status;
    if (location_names_folder(local)) {
        error_format(
            error, STATUS_INVALID,
            "%s is a link to %s; leave out the slash to remove the link, or name the folder", link,
            location->key);
        free(link);
        return STATUS_INVALID;
    }
    free(location->key);
    free(location->real_key);
    location->key = link;
    location->real_key = strdup(link);
    return location->real_key ? path_check(link, error) : error_no_memory(error);
}

void location_free(struct location *location)
{
    free(location->scheme);
    free(location->authority);
    free(location->prefix);
    free(location->key);
    free(location->real_key);
    *location = (struct location){0};
}

copyhold_status copyhold_resolve(copyhold_session *session, const char *path, char **canonical)
{
    struct error error;
    if (api_require(canonical, "canonical", &error))
        return api_result(error.status, &error);
    *canonical = NULL;
    if (session_usable(session, &error))
        return api_result(error.status, &error);
    struct location location;
    enum status status = location_resolve(session_welcome(session), path, &location, &error);
    if (status == STATUS_OK) {
        *canonical = location.key;
        location.key = NULL;
    }
    location_free(&location);
    return api_result(status, &error);
}

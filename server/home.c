#include "server/home.h"

#include "proto/clock.h"
#include "proto/settings.h"
#include "proto/text.h"
#include "server/net/certificate.h"
#include "server/net/listen.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { IDENTITY_FORMAT = 1, TOKEN_BYTES = 32 };

char *home_file(struct home *home, const char *name)
{
    return scratch_printf(&home->memory, "%s/%s", home->path, name);
}

bool home_has(struct home *home, const char *name)
{
    return access(home_file(home, name), F_OK) == 0;
}

static bool sync_folder(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool synced = fd >= 0 && fsync(fd) == 0;
    if (fd >= 0)
        close(fd);
    return synced;
}

bool home_sync(const struct home *home)
{
    return sync_folder(home->path);
}

enum status home_write(struct home *home, const char *name, struct buffer *text,
                       struct error *error)
{
    const char *path = home_file(home, name);
    const char *draft = scratch_printf(&home->memory, "%s.new", path);
    unlink(draft);
    FILE *file = fopen(draft, "wxe");
    bool written = file && fputs(buffer_text(text), file) >= 0 && fflush(file) == 0 &&
                   fsync(fileno(file)) == 0 && rename(draft, path) == 0 && home_sync(home);
    enum status status =
        written ? STATUS_OK : error_from_errno(error, errno, "cannot write %s", path);
    if (text->failed)
        memory_exhausted();
    if (file)
        fclose(file);
    buffer_free(text);
    return status;
}

static enum status set_format(void *target, const char *label, const char *value,
                              struct error *error)
{
    (void)target, (void)label;
    uint64_t format;
    if (!text_to_number(value, &format) || format != IDENTITY_FORMAT)
        return error_set(error, STATUS_CONFIG, "run a newer copyhold-server to read %s", value);
    return STATUS_OK;
}

static enum status set_token(void *target, const char *label, const char *value,
                             struct error *error)
{
    (void)label, (void)error;
    snprintf(target, TOKEN_TEXT_BYTES, "%s", value);
    return STATUS_OK;
}

static enum status set_port(void *target, const char *label, const char *value, struct error *error)
{
    (void)label;
    if (!text_to_number(value, target) || *(uint64_t *)target > UINT16_MAX)
        return error_set(error, STATUS_CONFIG, "\"%s\" is not a port", value);
    return STATUS_OK;
}

static bool is_whole_token(const char *token)
{
    return strspn(token, "0123456789abcdef") == 2 * TOKEN_BYTES && !token[2 * TOKEN_BYTES];
}

static enum status read_identity(struct home *home, struct error *error)
{
    static const struct setting settings[] = {
        {"identity", "format", set_format},
        {"identity", "token", set_token, offsetof(struct home, token)},
        {"identity", "port", set_port, offsetof(struct home, port)},
        {0},
    };
    const char *path = home_file(home, "identity");
    struct buffer text = {0};
    enum status status = settings_load(path, &text, error);
    home->has_identity = status != STATUS_ABSENT;
    if (!status)
        status = settings_parse(path, buffer_text(&text), text.length, settings, home, error);
    buffer_free(&text);

    if (!home->has_identity) {
        uint8_t token[TOKEN_BYTES];
        random_fill(token, sizeof token);
        text_of_bytes(home->token, token, sizeof token);
        return STATUS_OK;
    }
    if (!status && !is_whole_token(home->token))
        return error_set(error, STATUS_CONFIG,
                         "%s has no whole token; delete it to have a new one made", path);
    return status;
}

static enum status write_identity(struct home *home, struct error *error)
{
    struct buffer text = {0};
    buffer_printf(&text, "[identity]\nformat = %d\ntoken = %s\nport = %" PRIu64 "\n",
                  IDENTITY_FORMAT, home->token, home->port);
    return home_write(home, "identity", &text, error);
}

enum status home_set_token(struct home *home, const char *token, struct error *error)
{
    if (!is_whole_token(token))
        return error_set(error, STATUS_INCOMPLETE,
                         "the znode \"token\" of the ledger holds no whole token; delete it");
    snprintf(home->token, sizeof home->token, "%s", token);
    home->has_identity = true;
    return write_identity(home, error);
}

/* Others may pass through, to reach the socket, but every file is private. */
static enum status make_directory(struct home *home, const char *path, struct error *error)
{
    char *prefix = scratch_printf(&home->memory, "%s/", path);
    for (char *slash = prefix; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(prefix, 0700) == 0) {
            chmod(prefix, 0711);
            sync_folder(scratch_printf(&home->memory, "%s/..", prefix));
        } else if (errno != EEXIST && access(prefix, F_OK) != 0) {
            return error_from_errno(error, errno, "cannot make the state directory %s", path);
        }
    }
    home->path = realpath(path, NULL);
    if (!home->path)
        return error_from_errno(error, errno, "cannot use the state directory %s", path);
    return STATUS_OK;
}

enum status home_open(const char *path, struct home *home, struct error *error)
{
    *home = (struct home){.lock_fd = -1};
    umask(0077);
    enum status status = make_directory(home, path, error);
    if (status)
        return status;
    home->lock_fd = open(home_file(home, "lock"), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (home->lock_fd >= 0 && flock(home->lock_fd, LOCK_EX | LOCK_NB) == 0)
        return read_identity(home, error);
    if (errno == EWOULDBLOCK)
        return error_set(error, STATUS_CONFLICT,
                         "another server is already running on %s; use its connect file, or "
                         "another --state",
                         home->path);
    return error_from_errno(error, errno, "cannot lock the state directory %s", home->path);
}

enum status home_blame_missing_ledger(struct home *home, struct error *error)
{
    if (home_has(home, LEAVING_FILE) || home_has(home, ARRIVING_FILE))
        return error_set(error, STATUS_INCOMPLETE,
                         "%s; run --move-ledger again, to finish the move", error->message);
    return error_set(
        error, STATUS_INCOMPLETE,
        "%s, though a server has run here. If it is elsewhere, mend [zookeeper] in the "
        "configuration. Restore a backup with --restore, or delete %s to start with "
        "no leases and no seals",
        error->message, home_file(home, "identity"));
}

enum status home_open_ledger(struct home *home, bool takeover, struct ledger **ledger,
                             struct error *error)
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    struct ledger_options options = {home_file(home, LEDGER_FILE), host, takeover,
                                     !home->has_identity};
    enum status status = ledger_open(&options, ledger, error);
    return status == STATUS_ABSENT ? home_blame_missing_ledger(home, error) : status;
}

enum status home_certificate(struct home *home, const struct config *config,
                             const char **chain_path, const char **key_path, struct error *error)
{
    *chain_path = config->certificate ? config->certificate : home_file(home, KEY_FILE);
    *key_path = config->key ? config->key : *chain_path;
    if (config->certificate || access(*chain_path, F_OK) == 0)
        return STATUS_OK;
    struct buffer pem = {0};
    return certificate_make(&pem, error) ? error->status : home_write(home, KEY_FILE, &pem, error);
}

/* Says how to reach the TCP port. *tls stays NULL if TLS is off. */
static enum status describe_port(struct home *home, const struct config *config,
                                 struct connect_file *connect, SSL_CTX **tls, struct error *error)
{
    const char *chain_path, *key_path;
    struct address address;
    if (address_parse(config->listen, &address, error) ||
        (config->tls && (home_certificate(home, config, &chain_path, &key_path, error) ||
                         certificate_load(chain_path, key_path, tls, connect->pin, error))))
        return error->status;
    for (size_t i = 0; i < config->advertise_count; i++)
        listen_advertise(config->advertise[i], (unsigned)home->port, connect);
    for (size_t i = 0; i < config->ensemble.server_count; i++)
        connect->addresses[connect->address_count++] = copy_text(config->ensemble.servers[i]);
    if (connect->address_count == 0)
        listen_advertise(address.host, (unsigned)home->port, connect);
    return STATUS_OK;
}

static enum status write_connect(struct home *home, const struct config *config,
                                 struct connect_file *connect, struct error *error)
{
    connect->tls = config->tls;
    memcpy(connect->token, home->token, sizeof home->token);
    struct buffer text = {0};
    connect_file_format(connect, &text);
    return home_write(home, "connect", &text, error);
}

static enum status listen_remotely(struct home *home, const struct config *config, struct net *net,
                                   struct error *error)
{
    struct address address;
    unsigned port = (unsigned)home->port;
    int fd;
    if (address_parse(config->listen, &address, error) ||
        listen_on_tcp(&address, "--listen", &port, &fd, error))
        return error->status;
    home->port = port;

    SSL_CTX *tls = NULL;
    enum status status = describe_port(home, config, &home->connect, &tls, error);
    if (status)
        close(fd);
    else
        net_listen(net, fd, tls);
    SSL_CTX_free(tls);
    return status;
}

static enum status listen_locally(struct home *home, const char *path, struct net *net,
                                  struct error *error)
{
    int fd;
    enum status status = listen_on_socket(path, &fd, error);
    if (status)
        return status;
    net_listen(net, fd, NULL);
    home->connect.addresses[home->connect.address_count++] =
        copy_text(scratch_printf(&home->memory, "unix:%s", path));
    return STATUS_OK;
}

enum status home_listen(struct home *home, const struct config *config, struct net *net,
                        struct error *error)
{
    if ((config->listen ? listen_remotely(home, config, net, error)
                        : listen_locally(home, home_file(home, "socket"), net, error)) ||
        write_identity(home, error))
        return error->status;
    return write_connect(home, config, &home->connect, error);
}

enum status home_refresh(struct home *home, const struct config *config, struct net *net,
                         struct error *error)
{
    if (!config->listen)
        return write_connect(home, config, &home->connect, error);
    struct connect_file connect = {0};
    SSL_CTX *tls = NULL;
    enum status status = describe_port(home, config, &connect, &tls, error);
    if (!status)
        status = write_connect(home, config, &connect, error);
    if (!status && tls)
        net_replace_tls(net, tls);
    SSL_CTX_free(tls);
    connect_file_free(status ? &connect : &home->connect);
    if (!status)
        home->connect = connect;
    return status;
}

void home_close(struct home *home)
{
    if (home->lock_fd >= 0)
        close(home->lock_fd);
    connect_file_free(&home->connect);
    scratch_clear(&home->memory);
    free(home->path);
}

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

static char *file_in(struct home *home, const char *name)
{
    return scratch_printf(&home->memory, "%s/%s", home->path, name);
}

static bool sync_folder(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool synced = fd >= 0 && fsync(fd) == 0;
    if (fd >= 0)
        close(fd);
    return synced;
}

/* Replaces a private file, atomically and durably, and frees `text`. */
static enum status write_file(struct home *home, const char *name, struct buffer *text,
                              struct error *error)
{
    const char *path = file_in(home, name);
    const char *draft = scratch_printf(&home->memory, "%s.new", path);
    unlink(draft);
    FILE *file = fopen(draft, "wxe");
    bool written = file && fputs(buffer_text(text), file) >= 0 && fflush(file) == 0 &&
                   fsync(fileno(file)) == 0 && rename(draft, path) == 0 && sync_folder(home->path);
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

static enum status read_identity(struct home *home, struct error *error)
{
    static const struct setting settings[] = {
        {"identity", "format", set_format},
        {"identity", "token", set_token, offsetof(struct home, token)},
        {"identity", "port", set_port, offsetof(struct home, port)},
        {0},
    };
    const char *path = file_in(home, "identity");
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
    if (!status && strspn(home->token, "0123456789abcdef") != 2 * TOKEN_BYTES)
        return error_set(error, STATUS_CONFIG,
                         "%s has no whole token; delete it to have a new one made", path);
    return status;
}

static enum status write_identity(struct home *home, struct error *error)
{
    struct buffer text = {0};
    buffer_printf(&text, "[identity]\nformat = %d\ntoken = %s\nport = %" PRIu64 "\n",
                  IDENTITY_FORMAT, home->token, home->port);
    return write_file(home, "identity", &text, error);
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
    home->lock_fd = open(file_in(home, "lock"), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (home->lock_fd >= 0 && flock(home->lock_fd, LOCK_EX | LOCK_NB) == 0)
        return read_identity(home, error);
    if (errno == EWOULDBLOCK)
        return error_set(error, STATUS_CONFLICT,
                         "another server is already running on %s; use its connect file, or "
                         "another --state",
                         home->path);
    return error_from_errno(error, errno, "cannot lock the state directory %s", home->path);
}

enum status home_open_ledger(struct home *home, bool takeover, struct ledger **ledger,
                             struct error *error)
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    struct ledger_options options = {file_in(home, "ledger.db"), host, takeover,
                                     !home->has_identity};
    enum status status = ledger_open(&options, ledger, error);
    if (status == STATUS_ABSENT)
        return error_set(
            error, STATUS_INCOMPLETE,
            "%s, though a server has run here. Restore a backup, or delete %s to start "
            "with no leases and no seals",
            error->message, file_in(home, "identity"));
    return status;
}

static enum status load_tls(struct home *home, const struct config *config, SSL_CTX **tls,
                            struct error *error)
{
    const char *chain = config->certificate ? config->certificate : file_in(home, "tls.pem");
    if (!config->certificate && access(chain, F_OK) != 0) {
        struct buffer pem = {0};
        if (certificate_make(&pem, error) || write_file(home, "tls.pem", &pem, error))
            return error->status;
    }
    return certificate_load(chain, config->key ? config->key : chain, tls, home->connect.pin,
                            error);
}

static enum status listen_remotely(struct home *home, const struct config *config,
                                   const struct address *address, struct net *net,
                                   struct error *error)
{
    SSL_CTX *tls = NULL;
    unsigned port = (unsigned)home->port;
    int fd;
    enum status status = config->tls ? load_tls(home, config, &tls, error) : STATUS_OK;
    if (!status)
        status = listen_on_tcp(address, &port, &fd, error);
    if (!status)
        net_listen(net, fd, tls);
    SSL_CTX_free(tls);
    if (status)
        return status;

    home->port = port;
    for (size_t i = 0; i < config->advertise_count; i++)
        listen_advertise(config->advertise[i], port, &home->connect);
    if (config->advertise_count == 0)
        listen_advertise(address->host, port, &home->connect);
    return STATUS_OK;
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
    struct address address = {.socket_path = file_in(home, "socket")};
    if (config->listen && address_parse(config->listen, &address, error))
        return error->status;
    if (config->listen && address.socket_path)
        return error_set(error, STATUS_INVALID,
                         "the Unix socket is always in the state directory; leave out \"%s\"",
                         config->listen);

    home->connect.tls = config->tls;
    memcpy(home->connect.token, home->token, sizeof home->token);
    if (address.socket_path ? listen_locally(home, address.socket_path, net, error)
                            : listen_remotely(home, config, &address, net, error))
        return error->status;
    if (write_identity(home, error))
        return error->status;
    struct buffer text = {0};
    connect_file_format(&home->connect, &text);
    return write_file(home, "connect", &text, error);
}

void home_close(struct home *home)
{
    if (home->lock_fd >= 0)
        close(home->lock_fd);
    connect_file_free(&home->connect);
    scratch_clear(&home->memory);
    free(home->path);
}

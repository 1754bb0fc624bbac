#include "server/secrets.h"

#include "proto/settings.h"
#include "server/ledger/roster.h"

static const char TOKEN_ZNODE[] = "token";

static enum status agree_on_token(struct zk *zk, struct home *home, struct error *error)
{
    struct buffer token = {0};
    buffer_printf(&token, "%s", home->token);
    enum status status = roster_agree(zk, TOKEN_ZNODE, &token, error);
    if (!status)
        status = home_set_token(home, buffer_text(&token), error);
    buffer_free(&token);
    return status;
}

static enum status agree_on_key(struct zk *zk, struct home *home, const struct config *config,
                                struct error *error)
{
    const char *path, *key_path;
    struct buffer pem = {0};
    if (home_certificate(home, config, &path, &key_path, error) ||
        settings_load(path, &pem, error) || roster_agree(zk, KEY_FILE, &pem, error)) {
        buffer_free(&pem);
        return error->status;
    }
    return home_write(home, KEY_FILE, &pem, error);
}

enum status secrets_agree(struct zk *zk, struct home *home, const struct config *config,
                          struct error *error)
{
    if (config->tls && !config->certificate && agree_on_key(zk, home, config, error))
        return error->status;
    return agree_on_token(zk, home, error);
}

enum status secrets_impose(struct zk *zk, struct home *home, const struct config *config,
                           struct error *error)
{
    if (roster_forget(zk, TOKEN_ZNODE, error) || roster_forget(zk, KEY_FILE, error))
        return error->status;
    return secrets_agree(zk, home, config, error);
}

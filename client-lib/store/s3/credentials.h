/* Finds the keys that sign requests, in the places and the order that AWS's command line does.
 *
 * No message here holds a secret, or anything that a program or a server sent along with one. */
#ifndef S3_CREDENTIALS_H
#define S3_CREDENTIALS_H

#include "client-lib/store/http/http.h"
#include "client-lib/store/s3/config.h"
#include "client-lib/store/s3/sign.h"

/* One search for keys. */
struct key_search {
    const struct aws_config *config;
    struct http_link *link;
    const struct deadline *deadline;
    int64_t time_s; /* By the store's clock, which ours may be far from. */
    struct error *error;
};

/* STATUS_UNREACHABLE means that it is worth another try. */
enum status aws_find_keys(const struct key_search *search, struct aws_keys *keys);

/* The rest is for the sources, in key_services.c. */

/* `token` and `expiry` may be NULL. Fails if they cannot be keys. `keys->source` is set already. */
enum status aws_set_keys(struct aws_keys *keys, const char *id, const char *secret,
                         const char *token, const char *expiry, struct error *error);

/* Reads the JSON of a credential_process, a container or an instance. */
enum status aws_read_keys(struct aws_keys *keys, const struct buffer *json, struct error *error);

struct aws_role {
    const char *arn;
    const char *session_name; /* This and the rest may be NULL. */
    const char *external_id;
    const char *duration_s;
    const char *token_file; /* For a web identity. Without one, the role's source signs. */
};

enum status aws_keys_of_role(const struct key_search *search, const struct aws_role *role,
                             const struct aws_keys *source, struct aws_keys *keys);
bool aws_is_in_container(void);
enum status aws_keys_of_container(const struct key_search *search, struct aws_keys *keys);
enum status aws_keys_of_instance(const struct key_search *search, struct aws_keys *keys);

#endif

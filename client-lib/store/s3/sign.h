/* AWS's Signature Version 4. No I/O.
 *
 * libcurl can sign too, but release 7.88 signs the URL as it is written, which servers refuse, and
 * no release can make a signature that expires. */
#ifndef S3_SIGN_H
#define S3_SIGN_H

#include "client-lib/store/driver.h"

struct aws_keys {
    char id[256];
    char secret[256];
    char token[12 * 1024]; /* Or "". */
    int64_t expires_s;     /* Since 1970, or 0 if they do not say. */
    char source[128];      /* Where they are from, for messages. */
};

struct aws_message {
    const char *method;
    const char *scheme;
    const char *host;
    const char *path;  /* Percent-encoded. */
    const char *query; /* Likewise: "a=1&b=", in any order. */
    /* Each is "name: value", with the name in lower case. Signing adds to them. */
    struct path_list headers;
    const void *body; /* NULL if it is not to be signed, which only S3 allows. */
    size_t body_bytes;
};

struct aws_signer {
    const struct aws_keys *keys;
    const char *region;
    const char *service;
    int64_t time_s;
    int64_t lasts_s; /* If not 0, the signature goes in the query, and expires after so long. */
};

/* Signs all the headers. Appends the message's URL to `url`. */
enum status aws_sign(struct aws_message *message, const struct aws_signer *signer,
                     struct buffer *url, struct error *error);

enum status aws_add_header(struct aws_message *message, const char *name, const char *value,
                           struct error *error);

#endif

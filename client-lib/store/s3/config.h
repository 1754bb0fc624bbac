/* The settings of AWS's command line: its environment variables, and the profiles in its two shared
 * files. Nothing here uses the network. */
#ifndef S3_CONFIG_H
#define S3_CONFIG_H

#include "proto/common/buffer.h"

struct aws_config {
    /* A section, a key and a value, each with its NUL, for every line. The sections are "profile X"
     * and "services X" from the config file, and "credentials X" from the other. A key that is
     * indented beneath "s3 =" starts with "s3.". */
    struct buffer lines;
    const char *profile; /* The one in use. It points into the environment. */
};

/* Whatever the result, aws_config_free() ends it. */
enum status aws_config_load(struct aws_config *config, struct error *error);
void aws_config_free(struct aws_config *config);

/* All of these give NULL for what is unset or empty. */
const char *aws_variable(const char *name);
const char *aws_in_section(const struct aws_config *config, const char *kind, const char *name,
                           const char *key);
const char *aws_in_profile(const struct aws_config *config, const char *profile, const char *key);

/* The variable, or else the key in the profile that is in use. */
const char *aws_setting(const struct aws_config *config, const char *variable, const char *key);

bool aws_has_profile(const struct aws_config *config, const char *profile);
bool aws_is_true(const char *value);

enum { AWS_NAME_BYTES = 256, AWS_REGION_BYTES = 64 };

bool aws_is_region(const char *text);
enum status aws_region(const struct aws_config *config, char region[AWS_REGION_BYTES],
                       struct error *error);

struct aws_endpoint {
    const char *scheme;        /* "http" or "https". */
    char host[AWS_NAME_BYTES]; /* In lower case, and with its port unless that is the usual one. */
    char path[AWS_NAME_BYTES]; /* "" or "/prefix". */
    bool is_custom;            /* The user named it, so it is the same for every region. */
};

/* Where `service`, which is "s3" or "sts", is served for that region. */
enum status aws_endpoint(const struct aws_config *config, const char *service, const char *region,
                         struct aws_endpoint *endpoint, struct error *error);

/* What tells this S3 server from others that may have a bucket of the same name. "" for AWS. */
enum status s3_server_name(const struct aws_config *config, char name[AWS_NAME_BYTES],
                           struct error *error);

/* Appends the root of a canonical path, for the "bucket" or "bucket@server" of a URL. */
enum status s3_append_root(struct buffer *root, const char *authority, struct error *error);

#endif

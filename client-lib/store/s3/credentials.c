/* The order of the sources, and those that are on this machine. */
#include "client-lib/store/s3/credentials.h"

#include "client-lib/store/child.h"
#include "client-lib/store/s3/xml.h"
#include "proto/common/json.h"
#include "proto/common/text.h"

#include <string.h>
#include <sys/param.h>

enum {
    MOST_CHAINED_ROLES = 8,
    MOST_WORDS = 64,
    MOST_OUTPUT_BYTES = 64 * 1024,
    PROCESS_SILENCE_MS = 60 * 1000,
};

#define BLANKS " \t\r\n"

/* A key that was pasted, or read with $(cat), may have blanks around it. Within it, one could forge
 * a header. */
static bool copy_key(char *key, size_t room_bytes, const char *text)
{
    text = text ? text + strspn(text, BLANKS) : "";
    size_t length = 0;
    while (text[length] > ' ' && text[length] <= '~')
        length++;
    text_format(key, room_bytes, "%.*s", (int)length, text);
    return length < room_bytes && !text[length + strspn(text + length, BLANKS)];
}

enum status aws_set_keys(struct aws_keys *keys, const char *id, const char *secret,
                         const char *token, const char *expiry, struct error *error)
{
    if (!copy_key(keys->id, sizeof keys->id, id) ||
        !copy_key(keys->secret, sizeof keys->secret, secret) ||
        !copy_key(keys->token, sizeof keys->token, token))
        return error_set(error, STATUS_CONFIG,
                         "a key from %s is too long, or has a space or an odd character in it",
                         keys->source);
    if (!*keys->id || !*keys->secret)
        return error_set(error, STATUS_CONFIG, "%s gives no %s, and S3 needs both of the pair",
                         keys->source, *keys->id ? "secret access key" : "access key id");
    keys->expires_s = expiry ? xml_time_ms(expiry) / 1000 : 0;
    return STATUS_OK;
}

static const char *text_in(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

enum status aws_read_keys(struct aws_keys *keys, const struct buffer *json, struct error *error)
{
    json_t *object;
    json_error_t problem; /* It quotes the text, so it is not passed on. */
    if (!json_parse(buffer_text(json), json->length, 0, &object, &problem))
        return error_no_memory(error);
    const char *token = text_in(object, "SessionToken");
    enum status status =
        json_is_object(object)
            ? aws_set_keys(keys, text_in(object, "AccessKeyId"), text_in(object, "SecretAccessKey"),
                           token ? token : text_in(object, "Token"), text_in(object, "Expiration"),
                           error)
            : error_set(error, STATUS_CONFIG,
                        "%s must give a JSON object with AccessKeyId and SecretAccessKey",
                        keys->source);
    json_decref(object);
    return status;
}

/* ---- credential_process ---- */

/* Cuts a command into words in place, by a shell's quotes and backslashes. As with AWS's tools, no
 * shell runs, so nothing is expanded. False if a quote is not closed, or there are too many. */
static bool split_command(char *command, const char *words[MOST_WORDS + 1])
{
    size_t count = 0;
    char *out = command, quote = '\0';
    for (const char *in = command; *(in += strspn(in, BLANKS)) && count < MOST_WORDS;) {
        words[count++] = out;
        for (; *in && (quote || !strchr(BLANKS, *in)); in++) {
            bool escapes =
                *in == '\\' && in[1] && (!quote || (quote == '"' && strchr("\"\\", in[1])));
            if (escapes)
                *out++ = *++in;
            else if (quote ? *in == quote : *in == '"' || *in == '\'')
                quote = (char)(quote ? '\0' : *in);
            else
                *out++ = *in;
        }
        in += *in != '\0';
        *out++ = '\0';
    }
    words[count] = NULL;
    return !quote && count > 0 && count < MOST_WORDS;
}

static enum status keys_of_process(const struct key_search *search, const char *command,
                                   struct aws_keys *keys)
{
    struct error *error = search->error;
    struct buffer line = {0};
    struct child_process child = {0};
    const char *words[MOST_WORDS + 1];
    int exit_status = 0;
    buffer_printf(&line, "%s", command);
    enum status status = line.failed ? error_no_memory(error) : STATUS_OK;
    if (!status && !split_command(line.bytes, words))
        status = error_set(error, STATUS_CONFIG, "%s has a quote that is not closed", keys->source);
    if (!status)
        status = child_start(&child, words, NULL, keys->source,
                             MAX(search->deadline->store_wait_ms, PROCESS_SILENCE_MS), error);
    while (!status && child.data_fd >= 0 && child.output.length <= MOST_OUTPUT_BYTES)
        status = child_receive(&child, search->deadline, error);
    if (!status && child.data_fd < 0)
        status = child_await(&child, search->deadline, &exit_status, error);
    if (!status && exit_status != 0 && exit_status != CHILD_EXIT_UNKNOWN)
        status = error_set(error, STATUS_DENIED,
                           "%s ended with status %d; run it by hand to see why, since its output "
                           "may be secret",
                           keys->source, exit_status);
    if (!status)
        status = aws_read_keys(keys, &child.output, error);
    child_end(&child);
    buffer_free(&line);
    return status;
}

/* ---- The order ---- */

static enum status keys_of_environment(const struct key_search *search, struct aws_keys *keys)
{
    text_format(keys->source, sizeof keys->source, "the environment");
    const char *token = aws_variable("AWS_SESSION_TOKEN");
    return aws_set_keys(keys, aws_variable("AWS_ACCESS_KEY_ID"),
                        aws_variable("AWS_SECRET_ACCESS_KEY"),
                        token ? token : aws_variable("AWS_SECURITY_TOKEN"), NULL, search->error);
}

/* A profile's own keys, with no role. STATUS_ABSENT if it has none. */
static enum status keys_in_profile(const struct key_search *search, const char *profile,
                                   struct aws_keys *keys)
{
    const struct aws_config *config = search->config;
    const char *command = aws_in_profile(config, profile, "credential_process");
    bool has_file = aws_in_section(config, "credentials", profile, "aws_access_key_id");
    text_format(keys->source, sizeof keys->source, "the %sprofile \"%s\"",
                command && !has_file ? "credential_process of the " : "", profile);
    if (command && !has_file)
        return keys_of_process(search, command, keys);
    const char *kind = has_file ? "credentials" : "profile";
    const char *id = aws_in_section(config, kind, profile, "aws_access_key_id");
    if (!id)
        return STATUS_ABSENT;
    return aws_set_keys(keys, id, aws_in_section(config, kind, profile, "aws_secret_access_key"),
                        aws_in_section(config, kind, profile, "aws_session_token"), NULL,
                        search->error);
}

static enum status keys_of_named_source(const struct key_search *search, const char *source,
                                        struct aws_keys *keys)
{
    if (strcasecmp(source, "Environment") == 0)
        return keys_of_environment(search, keys);
    if (strcasecmp(source, "EcsContainer") == 0)
        return aws_keys_of_container(search, keys);
    if (strcasecmp(source, "Ec2InstanceMetadata") == 0)
        return aws_keys_of_instance(search, keys);
    return error_set(search->error, STATUS_CONFIG,
                     "credential_source must be Environment, EcsContainer or Ec2InstanceMetadata");
}

static enum status refuse_login(const struct key_search *search, const char *profile)
{
    return error_set(search->error, STATUS_CONFIG,
                     "the AWS profile \"%s\" needs a login by SSO or MFA, which Copyhold cannot "
                     "do; use another profile that has `credential_process = aws configure "
                     "export-credentials --profile %s --format process`",
                     profile, profile);
}

static struct aws_role role_of(const struct aws_config *config, const char *profile)
{
    return (struct aws_role){aws_in_profile(config, profile, "role_arn"),
                             aws_in_profile(config, profile, "role_session_name"),
                             aws_in_profile(config, profile, "external_id"),
                             aws_in_profile(config, profile, "duration_seconds"),
                             aws_in_profile(config, profile, "web_identity_token_file")};
}

/* The keys at the end of a chain of roles, each of which names its `source_profile`. */
static enum status keys_at_end(const struct key_search *search, const char *profile,
                               struct aws_keys *keys)
{
    const struct aws_config *config = search->config;
    struct aws_role role = role_of(config, profile);
    const char *source = aws_in_profile(config, profile, "credential_source");
    if (role.arn && role.token_file)
        return aws_keys_of_role(search, &role, NULL, keys);
    if (source)
        return keys_of_named_source(search, source, keys);
    if (aws_in_profile(config, profile, "sso_account_id"))
        return refuse_login(search, profile);
    return keys_in_profile(search, profile, keys);
}

/* STATUS_ABSENT if the profile says nothing of keys. */
static enum status keys_of_profile(const struct key_search *search, struct aws_keys *keys)
{
    const struct aws_config *config = search->config;
    struct aws_role roles[MOST_CHAINED_ROLES];
    size_t count = 0;
    const char *profile = config->profile;
    for (const char *next = profile; next;) {
        profile = next;
        struct aws_role role = role_of(config, profile);
        /* A profile that is another's source gives its own keys, if it has any. */
        if (!role.arn || role.token_file ||
            (count > 0 && aws_in_profile(config, profile, "aws_access_key_id")))
            break;
        if (aws_in_profile(config, profile, "mfa_serial"))
            return refuse_login(search, config->profile);
        if (count == MOST_CHAINED_ROLES)
            return error_set(search->error, STATUS_CONFIG,
                             "each source_profile from the AWS profile \"%s\" on leads to another",
                             config->profile);
        roles[count++] = role;
        next = aws_in_profile(config, profile, "source_profile");
    }
    enum status status = keys_at_end(search, profile, keys);
    if (status == STATUS_ABSENT && count > 0)
        return error_set(
            search->error, STATUS_CONFIG,
            "a role needs keys to be assumed with, and the AWS profile \"%s\" has none", profile);
    while (count > 0 && !status)
        status = aws_keys_of_role(search, &roles[--count], keys, keys);
    return status;
}

/* AWS's own tools try the instance last, unasked. Outside AWS that is a wait for nothing. */
static bool asks_for_instance(const struct aws_config *config)
{
    const char *is_disabled = aws_variable("AWS_EC2_METADATA_DISABLED");
    return is_disabled ? strcasecmp(is_disabled, "false") == 0
                       : aws_setting(config, "AWS_EC2_METADATA_SERVICE_ENDPOINT",
                                     "ec2_metadata_service_endpoint") != NULL;
}

enum status aws_find_keys(const struct key_search *search, struct aws_keys *keys)
{
    const struct aws_config *config = search->config;
    if (aws_variable("AWS_ACCESS_KEY_ID"))
        return keys_of_environment(search, keys);
    struct aws_role web = {aws_variable("AWS_ROLE_ARN"), aws_variable("AWS_ROLE_SESSION_NAME"),
                           .token_file = aws_variable("AWS_WEB_IDENTITY_TOKEN_FILE")};
    if (web.arn && web.token_file && !aws_in_profile(config, config->profile, "role_arn"))
        return aws_keys_of_role(search, &web, NULL, keys);
    enum status status = keys_of_profile(search, keys);
    if (status != STATUS_ABSENT)
        return status;
    if (aws_is_in_container())
        return aws_keys_of_container(search, keys);
    if (asks_for_instance(config))
        return aws_keys_of_instance(search, keys);
    return error_set(
        search->error, STATUS_CONFIG,
        "there are no keys for S3; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
        "AWS_PROFILE, or for the role of an EC2 instance "
        "AWS_EC2_METADATA_DISABLED=false");
}

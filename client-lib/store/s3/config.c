/* Reads the shared files, and works out the endpoint and what its buckets are called. */
#include "client-lib/store/s3/config.h"

#include "client-lib/store/http/url.h"
#include "proto/common/settings.h"
#include "proto/common/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define DIGITS "0123456789"

static void lower(char *text)
{
    for (; *text; text++)
        *text = (char)(*text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text);
}

static bool is_made_of(const char *text, const char *characters, size_t room_bytes)
{
    return *text && !text[strspn(text, characters)] && strlen(text) < room_bytes;
}

static bool ends_with(const char *text, const char *ending)
{
    return strlen(text) >= strlen(ending) && !strcmp(text + strlen(text) - strlen(ending), ending);
}

/* ---- The two files ---- */

struct config_reader {
    struct buffer *lines;
    bool has_credentials; /* It is the credentials file, whose sections are bare names. */
    char block[64];       /* "s3." beneath a line "s3 =", and otherwise "". */
};

static void add_section(const struct config_reader *reader, const char *section)
{
    char copy[AWS_NAME_BYTES];
    text_format(copy, sizeof copy, "%s", section);
    size_t kind_bytes = strcspn(copy, " \t");
    if (reader->has_credentials || strcmp(copy, "default") == 0) {
        buffer_printf(reader->lines, "%s %s", reader->has_credentials ? "credentials" : "profile",
                      copy);
    } else {
        const char *name = settings_bare_value(copy + kind_bytes);
        buffer_printf(reader->lines, "%.*s %s", (int)kind_bytes, section, name ? name : "");
    }
    buffer_append(reader->lines, "", 1);
}

static enum status add_line(void *context, const struct settings_line *line, struct error *error)
{
    struct config_reader *reader = context;
    lower(line->key);
    /* A command has quotes of its own. */
    const char *value = strcmp(line->key, "credential_process") == 0
                            ? line->value + strspn(line->value, " \t")
                            : settings_bare_value(line->value);
    if (!value)
        return error_set(error, STATUS_CONFIG, "a quote is not closed");
    if (!line->is_indented)
        reader->block[0] = '\0';
    if (!*value && !line->is_indented) {
        text_format(reader->block, sizeof reader->block, "%s.", line->key);
        return STATUS_OK;
    }
    add_section(reader, line->section);
    buffer_printf(reader->lines, "%s%s%c%s%c", reader->block, line->key, 0, value, 0);
    return reader->lines->failed ? error_no_memory(error) : STATUS_OK;
}

static enum status load_file(const char *variable, const char *usual, struct config_reader reader,
                             struct error *error)
{
    const char *name = aws_variable(variable), *home = aws_variable("HOME");
    name = name ? name : usual;
    bool is_at_home = strncmp(name, "~/", 2) == 0;
    if (is_at_home && !home)
        return STATUS_OK;
    struct buffer path = {0}, text = {0};
    buffer_printf(&path, "%s%s", is_at_home ? home : "", name + is_at_home);
    enum status status =
        path.failed ? error_no_memory(error) : settings_load(path.bytes, &text, error);
    if (!status)
        status =
            settings_scan(path.bytes, buffer_text(&text), text.length, add_line, &reader, error);
    buffer_free(&path);
    buffer_free(&text);
    return status == STATUS_ABSENT ? STATUS_OK : status;
}

enum status aws_config_load(struct aws_config *config, struct error *error)
{
    const char *named = aws_variable("AWS_PROFILE");
    named = named ? named : aws_variable("AWS_DEFAULT_PROFILE");
    *config = (struct aws_config){.profile = named ? named : "default"};
    enum status status = load_file("AWS_CONFIG_FILE", "~/.aws/config",
                                   (struct config_reader){&config->lines}, error);
    if (!status)
        status = load_file("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials",
                           (struct config_reader){&config->lines, true}, error);
    if (status || strcmp(config->profile, "default") == 0 || aws_has_profile(config, named))
        return status;
    return error_set(error, STATUS_CONFIG,
                     "there is no AWS profile \"%s\"; its settings go under [profile %s] in "
                     "~/.aws/config, or under [%s] in ~/.aws/credentials",
                     config->profile, config->profile, config->profile);
}

void aws_config_free(struct aws_config *config)
{
    buffer_free(&config->lines);
}

/* ---- Looking a setting up ---- */

const char *aws_variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static const char *after(const char *text)
{
    return text + strlen(text) + 1;
}

/* The last of several lines counts. A `key` of NULL stands for any. */
const char *aws_in_section(const struct aws_config *config, const char *kind, const char *name,
                           const char *key)
{
    char wanted[2 * AWS_NAME_BYTES];
    text_format(wanted, sizeof wanted, "%s %s", kind, name);
    const char *section = buffer_text(&config->lines), *end = section + config->lines.length;
    const char *found = NULL;
    for (; section < end; section = after(after(after(section))))
        if (strcmp(section, wanted) == 0 && (!key || strcmp(after(section), key) == 0))
            found = after(after(section));
    return found && *found ? found : NULL;
}

const char *aws_in_profile(const struct aws_config *config, const char *profile, const char *key)
{
    const char *value = aws_in_section(config, "credentials", profile, key);
    return value ? value : aws_in_section(config, "profile", profile, key);
}

bool aws_has_profile(const struct aws_config *config, const char *profile)
{
    return aws_in_profile(config, profile, NULL) != NULL;
}

const char *aws_setting(const struct aws_config *config, const char *variable, const char *key)
{
    const char *value = aws_variable(variable);
    return value ? value : aws_in_profile(config, config->profile, key);
}

bool aws_is_true(const char *value)
{
    return value && strcasecmp(value, "true") == 0;
}

/* ---- Regions and endpoints ---- */

bool aws_is_region(const char *text)
{
    return is_made_of(text, LOWER_CASE DIGITS "-_ABCDEFGHIJKLMNOPQRSTUVWXYZ", AWS_REGION_BYTES);
}

enum status aws_region(const struct aws_config *config, char region[AWS_REGION_BYTES],
                       struct error *error)
{
    const char *named = aws_variable("AWS_REGION");
    named = named ? named : aws_setting(config, "AWS_DEFAULT_REGION", "region");
    if (named && !aws_is_region(named))
        return error_set(error, STATUS_CONFIG,
                         "\"%s\" cannot be a region; set AWS_REGION, or the profile's `region`, to "
                         "one such as us-east-1",
                         named);
    text_format(region, AWS_REGION_BYTES, "%s", named ? named : "us-east-1");
    return STATUS_OK;
}

static const char *custom_url(const struct aws_config *config, const char *service)
{
    if (aws_is_true(aws_setting(config, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
                                "ignore_configured_endpoint_urls")))
        return NULL;
    bool is_s3 = strcmp(service, "s3") == 0;
    const char *services = aws_in_profile(config, config->profile, "services");
    const char *url = aws_variable(is_s3 ? "AWS_ENDPOINT_URL_S3" : "AWS_ENDPOINT_URL_STS");
    if (!url)
        url = aws_variable("AWS_ENDPOINT_URL");
    if (!url && services)
        url = aws_in_section(config, "services", services,
                             is_s3 ? "s3.endpoint_url" : "sts.endpoint_url");
    /* Where awscli-plugin-endpoint has it, as the guides of many S3 servers still say. */
    if (!url && is_s3)
        url = aws_in_profile(config, config->profile, "s3.endpoint_url");
    return url ? url : aws_in_profile(config, config->profile, "endpoint_url");
}

/* The message leaves the URL out, since a wrong one may have a password in it. */
static enum status read_url(const char *url, struct aws_endpoint *endpoint, struct error *error)
{
    size_t origin_bytes = url_origin_length(url);
    if (origin_bytes == 0 || strlen(url) >= AWS_NAME_BYTES ||
        url[origin_bytes + strspn(url + origin_bytes, URL_UNRESERVED "/")])
        return error_set(error, STATUS_CONFIG,
                         "AWS_ENDPOINT_URL, or the profile's `endpoint_url`, must be a URL such as "
                         "https://s3.example.org:7480, with no user name or space");
    *endpoint = (struct aws_endpoint){url_is_secure(url) ? "https" : "http", .is_custom = true};
    const char *host = strstr(url, "//") + 2, *usual_port = url_is_secure(url) ? ":443" : ":80";
    text_format(endpoint->host, AWS_NAME_BYTES, "%.*s", (int)(url + origin_bytes - host), host);
    lower(endpoint->host);
    if (ends_with(endpoint->host, usual_port))
        *strrchr(endpoint->host, ':') = '\0';
    text_format(endpoint->path, AWS_NAME_BYTES, "%s", url + origin_bytes);
    while (ends_with(endpoint->path, "/"))
        *strrchr(endpoint->path, '/') = '\0';
    return STATUS_OK;
}

static bool is_in_china(const char *region)
{
    return strncmp(region, "cn-", 3) == 0;
}

enum status aws_endpoint(const struct aws_config *config, const char *service, const char *region,
                         struct aws_endpoint *endpoint, struct error *error)
{
    const char *url = custom_url(config, service);
    if (url)
        return read_url(url, endpoint, error);
    /* To go on would send a request that was meant for another server to AWS. */
    const char *services = aws_in_profile(config, config->profile, "services");
    if (services && !aws_in_section(config, "services", services, NULL))
        return error_set(error, STATUS_CONFIG,
                         "the AWS profile \"%s\" names [services %s], which ~/.aws/config lacks",
                         config->profile, services);
    bool is_fips = aws_is_true(aws_setting(config, "AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint"));
    bool is_dual =
        strcmp(service, "s3") == 0 &&
        aws_is_true(aws_setting(config, "AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint"));
    *endpoint = (struct aws_endpoint){"https"};
    text_format(endpoint->host, AWS_NAME_BYTES, "%s%s%s.%s.amazonaws.com%s", service,
                is_fips ? "-fips" : "", is_dual ? ".dualstack" : "", region,
                is_in_china(region) ? ".cn" : "");
    return STATUS_OK;
}

/* ---- What a bucket is called ---- */

static enum status read_name(const char *text, char name[AWS_NAME_BYTES], struct error *error)
{
    if (!is_made_of(text, URL_UNRESERVED ":[]", AWS_NAME_BYTES))
        return error_set(error, STATUS_INVALID,
                         "the name of an S3 server, in COPYHOLD_S3_NAME or after the @ of a URL, "
                         "may have only letters, digits and -._:");
    text_format(name, AWS_NAME_BYTES, "%s", strcasecmp(text, "aws") ? text : "");
    lower(name);
    return STATUS_OK;
}

/* On AWS a bucket has one name at every endpoint, but China and GovCloud have names of their own.
 */
enum status s3_server_name(const struct aws_config *config, char name[AWS_NAME_BYTES],
                           struct error *error)
{
    const char *named = aws_setting(config, "COPYHOLD_S3_NAME", "copyhold_s3_name");
    if (named)
        return read_name(named, name, error);
    char region[AWS_REGION_BYTES];
    struct aws_endpoint endpoint;
    if (aws_region(config, region, error) || aws_endpoint(config, "s3", region, &endpoint, error))
        return status_of_failure(error->status);
    if (ends_with(endpoint.host, ".amazonaws.com.cn"))
        named = "aws-cn";
    else if (ends_with(endpoint.host, ".amazonaws.com"))
        named = strstr(endpoint.host, "us-gov-") ? "aws-us-gov" : "";
    text_format(name, AWS_NAME_BYTES, "%s%s", named ? named : endpoint.host,
                named ? "" : endpoint.path);
    for (char *slash; (slash = strchr(name, '/'));)
        *slash = '~';
    lower(name);
    return STATUS_OK;
}

enum status s3_append_root(struct buffer *root, const char *authority, struct error *error)
{
    size_t bucket_bytes = strcspn(authority, "@");
    /* The URL is not repeated, since it may be an "s3://key:secret@bucket". */
    if (bucket_bytes == 0 || bucket_bytes >= AWS_NAME_BYTES ||
        !isalnum((unsigned char)*authority) || strspn(authority, URL_UNRESERVED) != bucket_bytes)
        return error_set(error, STATUS_INVALID,
                         "write an S3 URL as s3://bucket/path; the endpoint and the keys come from "
                         "AWS_ENDPOINT_URL, AWS_PROFILE and the like, as for `aws s3`");
    char name[AWS_NAME_BYTES];
    struct aws_config config = {0};
    enum status status = authority[bucket_bytes]
                             ? read_name(authority + bucket_bytes + 1, name, error)
                             : aws_config_load(&config, error);
    if (!status && !authority[bucket_bytes])
        status = s3_server_name(&config, name, error);
    if (!status)
        buffer_printf(root, "s3://%.*s%s%s", (int)bucket_bytes, authority, *name ? "@" : "", name);
    aws_config_free(&config);
    return status;
}

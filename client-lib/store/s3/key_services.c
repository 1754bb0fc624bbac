/* The sources of keys that are reached over HTTP: STS, a container's agent, and an instance. */
#include "client-lib/store/http/url.h"
#include "client-lib/store/s3/credentials.h"
#include "client-lib/store/s3/xml.h"
#include "proto/common/settings.h"
#include "proto/common/text.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <string.h>

enum { SILENCE_MS = 10 * 1000, LINE_BYTES = 16 * 1024 };

/* Where ECS and EKS run their agents. */
#define ECS_AGENT "169.254.170.2"
#define EKS_AGENT "169.254.170.23"
#define EKS_AGENT_V6 "[fd00:ec2::23]"
#define INSTANCE_SERVICE "http://169.254.169.254"

/* Fails unless the reply is a 200. Whatever the result, http_reply_free() ends it. */
static enum status ask(const struct key_search *search, struct http_request request,
                       const char *source, struct http_reply *reply)
{
    struct error *error = search->error;
    request.ca_file = aws_setting(search->config, "AWS_CA_BUNDLE", "ca_bundle");
    request.ca_variable = "AWS_CA_BUNDLE";
    request.silence_ms = SILENCE_MS;
    enum status status = http_exchange(search->link, &request, search->deadline, reply, error);
    if (status)
        return error_set(error, status, "no keys came from %s: %s", source, error->message);
    if (reply->status == 200)
        return STATUS_OK;
    char code[64] = "";
    xml_read(&reply->body, (struct xml_field[]){XML_FIELD("Error", "Code", code), {0}}, error);
    bool may_pass = reply->status >= 500 || reply->status == 429 || !strcmp(code, "Throttling") ||
                    !strcmp(code, "IDPCommunicationError");
    return error_set(error, may_pass ? STATUS_UNREACHABLE : STATUS_DENIED,
                     "no keys came from %s: it answered %ld%s%s", source, reply->status,
                     *code ? " " : "", code);
}

/* Appends a token from a file, which its owner replaces from time to time. */
static enum status read_token(const char *path, struct buffer *token, struct error *error)
{
    enum status status = settings_load(path, token, error);
    while (token->length > 0 && strchr(" \t\r\n", token->bytes[token->length - 1]))
        token->bytes[--token->length] = '\0';
    return status == STATUS_ABSENT ? error->status = STATUS_CONFIG : status;
}

/* ---- STS ---- */

static void add_field(struct buffer *form, const char *name, const char *value)
{
    if (!value)
        return;
    buffer_printf(form, "&%s=", name);
    url_append_component(form, value);
}

static enum status write_form(const struct key_search *search, const struct aws_role *role,
                              struct buffer *form)
{
    char session_name[64];
    text_format(session_name, sizeof session_name, "copyhold-%" PRId64, search->time_s);
    struct buffer token = {0};
    enum status status =
        role->token_file ? read_token(role->token_file, &token, search->error) : STATUS_OK;
    buffer_printf(form, "Version=2011-06-15&Action=AssumeRole%s",
                  role->token_file ? "WithWebIdentity" : "");
    add_field(form, "RoleArn", role->arn);
    add_field(form, "RoleSessionName", role->session_name ? role->session_name : session_name);
    add_field(form, "DurationSeconds", role->duration_s);
    add_field(form, "ExternalId", role->token_file ? NULL : role->external_id);
    add_field(form, "WebIdentityToken", token.bytes);
    buffer_free(&token);
    return !status && form->failed ? error_no_memory(search->error) : status;
}

/* Takes the bytes off the front of the buffer. */
static enum status read_form(void *context, void *bytes, size_t capacity, size_t *count,
                             struct error *error)
{
    (void)error;
    struct buffer *form = context;
    *count = capacity < form->length ? capacity : form->length;
    memcpy(bytes, form->bytes, *count);
    buffer_consume(form, *count);
    return STATUS_OK;
}

static enum status post_form(const struct key_search *search, struct buffer *form,
                             const struct aws_keys *signer, const char *source,
                             struct http_reply *reply)
{
    struct error *error = search->error;
    char region[AWS_REGION_BYTES], path[AWS_NAME_BYTES + 1];
    struct aws_endpoint endpoint;
    if (aws_region(search->config, region, error) ||
        aws_endpoint(search->config, "sts", region, &endpoint, error))
        return status_of_failure(error->status);
    text_format(path, sizeof path, "%s/", endpoint.path);
    struct aws_message message = {"POST",
                                  endpoint.scheme,
                                  endpoint.host,
                                  path,
                                  "",
                                  .body = form->bytes,
                                  .body_bytes = form->length};
    struct buffer url = {0};
    enum status status =
        aws_add_header(&message, "content-type", "application/x-www-form-urlencoded", error);
    if (!status && signer)
        status = aws_sign(&message, &(struct aws_signer){signer, region, "sts", search->time_s},
                          &url, error);
    else
        buffer_printf(&url, "%s://%s%s", endpoint.scheme, endpoint.host, path);
    struct http_stream body = {read_form, form->length, .context = form};
    struct http_request request = {"POST",
                                   url.bytes,
                                   &body,
                                   message.headers.paths,
                                   message.headers.count,
                                   .may_use_proxy = true};
    if (!status)
        status = url.failed ? error_no_memory(error) : ask(search, request, source, reply);
    path_list_free(&message.headers);
    buffer_free(&url);
    return status;
}

enum status aws_keys_of_role(const struct key_search *search, const struct aws_role *role,
                             const struct aws_keys *source, struct aws_keys *keys)
{
    struct aws_keys sent = {0};
    char expiry[64] = "";
    const struct xml_field fields[] = {XML_FIELD("Credentials", "AccessKeyId", sent.id),
                                       XML_FIELD("Credentials", "SecretAccessKey", sent.secret),
                                       XML_FIELD("Credentials", "SessionToken", sent.token),
                                       XML_FIELD("Credentials", "Expiration", expiry),
                                       {0}};
    struct buffer form = {0};
    struct http_reply reply = {0};
    text_format(keys->source, sizeof keys->source, "STS, for the role %s", role->arn);
    enum status status = write_form(search, role, &form);
    if (!status)
        status = post_form(search, &form, source, keys->source, &reply);
    if (!status)
        status = xml_read(&reply.body, fields, search->error);
    if (!status)
        status = aws_set_keys(keys, sent.id, sent.secret, sent.token, expiry, search->error);
    http_reply_free(&reply);
    buffer_free(&form);
    return status;
}

/* ---- A container, and an instance ---- */

/* `token` may be "", and then there is no such header. */
static enum status ask_agent(const struct key_search *search, const char *method, const char *url,
                             const char *header, const char *token, const char *source,
                             struct http_reply *reply)
{
    char line[LINE_BYTES];
    *reply = (struct http_reply){0};
    if (strpbrk(token, "\r\n") || strlen(header) + strlen(token) + sizeof ": " > sizeof line)
        return error_set(search->error, STATUS_CONFIG,
                         "the token for %s is too long, or has more than one line", source);
    text_format(line, sizeof line, "%s: %s", header, token);
    struct http_request request = {method, url, NULL, &(const char *){line}, *token != '\0'};
    return ask(search, request, source, reply);
}

bool aws_is_in_container(void)
{
    return aws_variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") ||
           aws_variable("AWS_CONTAINER_CREDENTIALS_FULL_URI");
}

/* Without TLS, the token and the keys must not leave this machine. */
static bool is_safe_agent(const char *url)
{
    if (url_origin_length(url) == 0 || url_is_secure(url))
        return url_origin_length(url) > 0;
    const char *start = url + strlen("http://");
    char host[AWS_NAME_BYTES];
    text_format(host, sizeof host, "%.*s",
                (int)(*start == '[' ? strcspn(start, "]") + 1 : strcspn(start, ":/")), start);
    static const char *const known[] = {"localhost", "[::1]", ECS_AGENT, EKS_AGENT, EKS_AGENT_V6};
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (strcmp(host, known[i]) == 0)
            return true;
    uint8_t address[4];
    return inet_pton(AF_INET, host, address) == 1 && address[0] == IN_LOOPBACKNET;
}

enum status aws_keys_of_container(const struct key_search *search, struct aws_keys *keys)
{
    const char *relative = aws_variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    const char *full = aws_variable("AWS_CONTAINER_CREDENTIALS_FULL_URI");
    const char *token_file = aws_variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    const char *given = aws_variable("AWS_CONTAINER_AUTHORIZATION_TOKEN");
    char url[2048];
    text_format(url, sizeof url, "%s%s", relative ? "http://" ECS_AGENT : "",
                relative ? relative
                : full   ? full
                         : "");
    if (!is_safe_agent(url))
        return error_set(search->error, STATUS_CONFIG,
                         "AWS_CONTAINER_CREDENTIALS_FULL_URI must be an https URL, or an http URL "
                         "on this machine");
    text_format(keys->source, sizeof keys->source, "the container's agent");
    struct buffer token = {0};
    struct http_reply reply = {0};
    enum status status = token_file ? read_token(token_file, &token, search->error) : STATUS_OK;
    if (!status)
        status =
            ask_agent(search, "GET", url, "Authorization",
                      given && !token_file ? given : buffer_text(&token), keys->source, &reply);
    if (!status)
        status = aws_read_keys(keys, &reply.body, search->error);
    http_reply_free(&reply);
    buffer_free(&token);
    return status;
}

/* By version 2 of the protocol: a token for the session, the role's name, and then its keys. */
enum status aws_keys_of_instance(const struct key_search *search, struct aws_keys *keys)
{
    if (aws_is_true(aws_variable("AWS_EC2_METADATA_DISABLED")))
        return error_set(search->error, STATUS_CONFIG,
                         "the AWS profile asks for the instance's role, which "
                         "AWS_EC2_METADATA_DISABLED forbids; unset that, or use another profile");
    const char *service = aws_setting(search->config, "AWS_EC2_METADATA_SERVICE_ENDPOINT",
                                      "ec2_metadata_service_endpoint");
    service = service ? service : INSTANCE_SERVICE;
    int origin_bytes = (int)url_origin_length(service);
    if (origin_bytes == 0)
        return error_set(
            search->error, STATUS_CONFIG,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT must be a URL such as http://host:port");
    text_format(keys->source, sizeof keys->source, "the instance's metadata service");
    struct http_reply token, role = {0}, reply = {0};
    char url[1024];
    text_format(url, sizeof url, "%.*s/latest/api/token", origin_bytes, service);
    enum status status = ask_agent(search, "PUT", url, "X-aws-ec2-metadata-token-ttl-seconds", "60",
                                   keys->source, &token);
    struct http_reply *steps[] = {&role, &reply};
    for (size_t i = 0; i < sizeof steps / sizeof *steps && !status; i++) {
        const char *name = buffer_text(&role.body);
        text_format(url, sizeof url, "%.*s/latest/meta-data/iam/security-credentials/%.*s",
                    origin_bytes, service, (int)strspn(name, URL_UNRESERVED "+=,@"), name);
        status = ask_agent(search, "GET", url, "X-aws-ec2-metadata-token", buffer_text(&token.body),
                           keys->source, steps[i]);
    }
    if (!status)
        status = aws_read_keys(keys, &reply.body, search->error);
    http_reply_free(&token);
    http_reply_free(&role);
    http_reply_free(&reply);
    return status;
}

/* Single requests to a NameNode: the URL, the credentials, and what the reply means. */
#include "client-lib/store/webhdfs/attempt.h"

#include "client-lib/store/webhdfs/locate.h"
#include "client-lib/store/webhdfs/url.h"
#include "proto/common/json.h"
#include "proto/common/path.h"
#include "proto/common/text.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* A silent NameNode must leave time to try the others. */
enum { LONGEST_NAMENODE_SILENCE_MS = 30 * 1000 };

const char *attempt_namenode(const struct webhdfs_attempt *attempt)
{
    assert(attempt->route.namenode < attempt->cluster->namenodes.count);
    return attempt->cluster->namenodes.urls[attempt->route.namenode];
}

const char *attempt_token(const struct webhdfs_attempt *attempt)
{
    if (attempt->cluster->token)
        return attempt->cluster->token;
    return *attempt->route.token.text && !attempt->route.kerberos ? attempt->route.token.text
                                                                  : NULL;
}

enum status attempt_exchange(const struct webhdfs_attempt *attempt, struct http_request *request,
                             struct http_reply *reply, struct error *error)
{
    assert(attempt->worker->index < MAX_WORKERS);
    const struct store_worker *worker = attempt->worker;
    static const char *const headers[] = {
        "X-XSRF-HEADER: copyhold", /* For clusters that guard against cross-site requests. */
        "Content-Type: application/octet-stream",
        /* Waiting to be asked means that a dead connection costs no bytes, and so no new name. */
        "Expect: 100-continue",
    };
    const struct http_stream *stream = request->stream;
    bool has_body = strcmp(request->method, "PUT") == 0 || strcmp(request->method, "POST") == 0;
    request->headers = headers;
    request->header_count = 1 + has_body + (stream && stream->read && stream->size_bytes > 0);
    request->may_use_proxy =
        false; /* It is for the internet: Hadoop's own clients ignore it too. */
    request->ca_file = attempt->cluster->ca_file;
    request->ca_variable = "COPYHOLD_HDFS_CA_FILE";
    request->silence_ms = MAX(request->silence_ms, SHORTEST_SILENCE_MS);
    return http_exchange(&attempt->cluster->links[worker->index], request, worker->deadline, reply,
                         error);
}

void attempt_target(const struct webhdfs_attempt *attempt, const struct webhdfs_call *call,
                    struct buffer *target)
{
    /* A NameNode that decodes twice does so only for a GET. */
    bool twice = attempt->route.decoding == DECODES_TWICE && strcmp(call->method, "GET") == 0;
    buffer_printf(target, "%s", attempt_namenode(attempt));
    url_append_path(target, call->path, twice);
    buffer_printf(target, "?op=%s%s", call->op, buffer_text(&call->query));
    target->failed |= call->query.failed;
}

static void add_parameter(struct buffer *url, const char *name, const char *value)
{
    if (!value)
        return;
    buffer_printf(url, "&%s=", name);
    url_append_escaped(url, value);
}

static enum status request_once(struct webhdfs_attempt *attempt, struct http_request request,
                                struct http_reply *reply, struct error *error)
{
    const struct hadoop_user *user = &attempt->cluster->user;
    const char *token = attempt_token(attempt);
    struct buffer url = {0};
    buffer_printf(&url, "%s", request.url);
    add_parameter(&url, "delegation", token);
    add_parameter(&url, "user.name", token || attempt->route.kerberos ? NULL : user->name);
    add_parameter(&url, "doas", token ? NULL : user->proxied);
    request.url = buffer_text(&url);
    request.silence_ms =
        MIN(attempt->worker->deadline->store_wait_ms / 4, LONGEST_NAMENODE_SILENCE_MS);
    enum status status =
        url.failed ? error_no_memory(error) : attempt_exchange(attempt, &request, reply, error);
    buffer_free(&url);
    return status;
}

/* As for Hadoop's client, a token comes before a ticket. But one that was refused is not shown
 * again, and the files are read afresh in case a newer one has been put there. */
static enum status choose_login(struct webhdfs_attempt *attempt, struct error *error)
{
    const struct webhdfs_cluster *cluster = attempt->cluster;
    struct buffer names = {0};
    struct delegation_token found = {0};
    locate_aliases(&cluster->conf, cluster->host, &names);
    enum status status = names.failed ? error_no_memory(error)
                                      : tokens_find(&cluster->conf, buffer_text(&names),
                                                    &cluster->namenodes, &found, error);
    buffer_free(&names);
    if (status == STATUS_NO_MEMORY)
        return status;
    if (status)
        text_format(attempt->token_problem, sizeof attempt->token_problem, "%s", error->message);
    attempt->route.kerberos = !*found.text || strcmp(found.text, attempt->route.token.text) == 0;
    if (*found.text)
        attempt->route.token = found;
    return STATUS_OK;
}

/* Kerberos is tried only when asked for. Its cookie then serves until that expires. */
enum status attempt_request(struct webhdfs_attempt *attempt, const char *method,
                            const struct buffer *target, struct http_stream *stream,
                            struct http_reply *reply, struct error *error)
{
    if (target->failed)
        return error_no_memory(error);
    struct http_request request = {method, target->bytes, stream};
    enum status status = request_once(attempt, request, reply, error);
    if (!status && reply->status == 401 && reply->wants_kerberos && !attempt_token(attempt)) {
        http_reply_free(reply);
        status = choose_login(attempt, error);
        request.with_kerberos = attempt->route.kerberos;
        if (!status)
            status = request_once(attempt, request, reply, error);
    }
    attempt->namenode_failed = reply->lost;
    return status;
}

static enum status read_reply(const struct webhdfs_attempt *attempt, const struct http_reply *reply,
                              struct webhdfs_call *call, struct error *error)
{
    json_error_t problem;
    if (!json_parse(buffer_text(&reply->body), reply->body.length, 0, &call->json, &problem))
        return error_no_memory(error);
    if (reply->status != 200 && reply->status != 201)
        reply_remote_error(reply->status, call->json, attempt_token(attempt), &call->remote_error);
    else if (!call->json && reply->body.length > 0)
        return call_malformed(call, error);

    enum remote_error_kind kind = call->remote_error.kind;
    if (kind == REMOTE_NOT_WEBHDFS || kind == REMOTE_UNAUTHENTICATED) {
        size_t length = strlen(call->remote_error.text);
        text_format(call->remote_error.text + length, sizeof call->remote_error.text - length,
                    ", from %s", attempt_namenode(attempt));
    }
    return STATUS_OK;
}

static enum status read_failure(const struct http_reply *reply, struct webhdfs_call *call,
                                enum status status, struct error *error)
{
    if (!reply->lost)
        return status;
    assert(!reply->streamed || call->stream);
    if (reply->streamed && reply->silent && call->stream->write)
        return error_set(error, STATUS_UNREACHABLE, "cannot %s %s on HDFS: %s", call->verb,
                         call->path, error->message);
    call->remote_error.kind = REMOTE_LATER;
    text_format(call->remote_error.text, sizeof call->remote_error.text, "%s", error->message);
    return STATUS_OK;
}

enum status attempt_read(struct webhdfs_attempt *attempt, enum status status,
                         const struct http_reply *reply, struct webhdfs_call *call,
                         struct error *error)
{
    status =
        status ? read_failure(reply, call, status, error) : read_reply(attempt, reply, call, error);
    enum remote_error_kind kind = call->remote_error.kind;
    attempt->namenode_failed |= kind == REMOTE_NOT_ACTIVE;
    attempt->streamed |= reply->streamed;
    call->repeated |= reply->resent;
    if (reply->streamed && remote_error_is_transient(kind))
        call->remote_error.kind = REMOTE_BROKEN;
    return status;
}

enum status attempt_ask(struct webhdfs_attempt *attempt, struct webhdfs_call *call,
                        struct error *error)
{
    struct buffer target = {0};
    struct http_reply reply = {0};
    attempt_target(attempt, call, &target);
    enum status status = attempt_request(attempt, call->method, &target, NULL, &reply, error);
    status = attempt_read(attempt, status, &reply, call, error);
    http_reply_free(&reply);
    buffer_free(&target);
    return status;
}

/* Finds out what no server announces: whether it is the active one, and how it reads a URL. */

static enum status get_page(struct webhdfs_attempt *attempt, const char *page,
                            struct http_reply *reply, struct error *error)
{
    struct buffer target = {0};
    buffer_printf(&target, "%s%s", attempt_namenode(attempt), page);
    enum status status = attempt_request(attempt, "GET", &target, NULL, reply, error);
    buffer_free(&target);
    return status;
}

/* Only the active NameNode accepts a change, so this tries one on a path that does not exist.
 * Safe mode is checked after that, so a safe-mode error also means an active node, which still
 * serves reads. */
static enum status try_a_change(struct webhdfs_attempt *attempt, struct webhdfs_call *call,
                                struct error *error)
{
    struct webhdfs_call probe = {"PUT", "SETTIMES", "/.copyhold-no-such-file", "look at"};
    enum status status = attempt_ask(attempt, &probe, error);
    if (remote_error_is_transient(probe.remote_error.kind) &&
        probe.remote_error.kind != REMOTE_SAFE_MODE)
        call->remote_error = probe.remote_error;
    call_free(&probe);
    return status;
}

/* Any answer but "active" leaves the question open, since JMX may be switched off or restricted. */
static enum status ask_jmx(struct webhdfs_attempt *attempt, struct webhdfs_call *call,
                           bool *is_active, struct error *error)
{
    struct http_reply reply = {0};
    json_t *beans = NULL;
    json_error_t problem;
    enum status status = get_page(
        attempt, "/jmx?get=Hadoop:service=NameNode,name=NameNodeStatus::State", &reply, error);
    if (status)
        status = attempt_read(attempt, status, &reply, call, error);
    else if (!json_parse(buffer_text(&reply.body), reply.body.length, 0, &beans, &problem))
        status = error_no_memory(error);
    *is_active = reply_is_active(beans);
    json_decref(beans);
    http_reply_free(&reply);
    return status;
}

/* For a server with no /isActive: HttpFS, or a NameNode before 3.2. JMX comes first, since a
 * change takes the lock that all of the NameNode's clients wait for. */
static enum status probe_older(struct webhdfs_attempt *attempt, struct webhdfs_call *call,
                               struct error *error)
{
    bool is_active;
    enum status status = ask_jmx(attempt, call, &is_active, error);
    if (status || call->remote_error.kind || is_active)
        return status;
    return try_a_change(attempt, call, error);
}

static enum status probe_afresh(struct webhdfs_attempt *attempt, struct webhdfs_call *call,
                                struct error *error)
{
    struct http_reply reply = {.status = 404};
    bool lacks_page = attempt->route.known && attempt->route.gateway;
    enum status status = lacks_page ? STATUS_OK : get_page(attempt, "/isActive?", &reply, error);
    if (status) {
        status = attempt_read(attempt, status, &reply, call, error);
    } else if (reply.status == 405) {
        attempt->namenode_failed = true;
        call->remote_error.kind = REMOTE_NOT_ACTIVE;
        text_format(call->remote_error.text, sizeof call->remote_error.text,
                    "%s is not the active NameNode", attempt_namenode(attempt));
    } else {
        attempt->route.gateway = reply.status != 200;
        if (attempt->route.gateway)
            status = probe_older(attempt, call, error);
    }
    attempt->route.known = attempt->route.active = !status && !call->remote_error.kind;
    http_reply_free(&reply);
    return status;
}

/* A NameNode closes the connection after each /isActive, and a new one may cost a TLS handshake. So
 * once it is known, JMX is asked instead, for as long as that says "active". */
enum status probe_active(struct webhdfs_attempt *attempt, struct webhdfs_call *call,
                         struct error *error)
{
    struct webhdfs_route *route = &attempt->route;
    if (route->known && !route->gateway && !route->shuns_jmx) {
        enum status status = ask_jmx(attempt, call, &route->active, error);
        if (status || call->remote_error.kind || route->active)
            return status;
        route->shuns_jmx = true;
    }
    return probe_afresh(attempt, call, error);
}

/* A failure that may pass tells nothing. */
static enum decoding decoding_of(const struct webhdfs_call *probe)
{
    enum remote_error_kind kind = probe->remote_error.kind;
    if (remote_error_is_transient(kind) || kind == REMOTE_UNAUTHENTICATED ||
        kind == REMOTE_NOT_WEBHDFS)
        return DECODING_UNKNOWN;
    return kind == REMOTE_UNDECODABLE ? DECODES_TWICE : DECODES_ONCE;
}

/* A name that ends in "%" cannot be decoded a second time, and a server that tries says so. It is
 * looked for beneath the call's own path, since a Router may serve no other. */
enum status probe_decoding(struct webhdfs_attempt *attempt, struct webhdfs_call *call,
                           struct error *error)
{
    char *path = path_join(call->path, "%");
    struct webhdfs_call probe = {"GET", "GETFILESTATUS", path, "look at"};
    enum status status = path ? attempt_ask(attempt, &probe, error) : error_no_memory(error);
    attempt->route.decoding = status ? DECODING_UNKNOWN : decoding_of(&probe);
    if (attempt->route.decoding == DECODING_UNKNOWN)
        call->remote_error = probe.remote_error;
    call_free(&probe);
    free(path);
    return status;
}

/* The NameNode's answer does not hold for a DataNode: a Router, or a cluster that is being
 * upgraded, mixes releases. */
enum status probe_datanode_decoding(struct webhdfs_attempt *attempt,
                                    const struct webhdfs_call *call, const char *url,
                                    enum decoding *decoding, struct http_reply *reply,
                                    struct error *error)
{
    struct buffer target = {0};
    size_t length = strcspn(url, "?");
    const char *credentials = strchr(url + length, '&'); /* All that follows "?op=...". */
    buffer_printf(&target, "%.*s/%%25?op=OPEN%s", (int)length, url, credentials ? credentials : "");
    struct http_request request = {"GET", buffer_text(&target)};
    request.silence_ms = attempt->worker->deadline->store_wait_ms;
    struct webhdfs_call probe = {"GET", "OPEN", call->path, call->verb};
    enum status status =
        target.failed ? error_no_memory(error) : attempt_exchange(attempt, &request, reply, error);
    if (!status)
        status = attempt_read(attempt, status, reply, &probe, error);
    *decoding = status ? DECODING_UNKNOWN : decoding_of(&probe);
    call_free(&probe);
    buffer_free(&target);
    return status;
}

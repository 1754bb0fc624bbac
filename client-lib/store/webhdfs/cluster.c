/* Sends a call until it has an answer: failover, authentication, the redirect, and retries. */
#include "client-lib/store/webhdfs/cluster.h"

#include "client-lib/store/webhdfs/url.h"
#include "proto/json.h"
#include "proto/text.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum {
    /* A silent NameNode must leave time to try the others. A DataNode may rightly be silent for a
     * minute, while it mends its pipeline. */
    SHORTEST_SILENCE_MS = 5 * 1000,
    LONGEST_NAMENODE_SILENCE_MS = 30 * 1000,
    MAX_FAULTS = 3,
};

/* One call, across its attempts. */
struct errand {
    struct cluster *cluster;
    const struct worker *worker;
    struct route route;      /* A copy, for this attempt. */
    char dead_datanode[256]; /* A host to keep away from in the next attempt, or "". */
    bool namenode_failed;    /* This attempt's failure calls for another NameNode. */
    unsigned faults;
};

static struct route current_route(struct cluster *cluster)
{
    pthread_mutex_lock(&cluster->lock);
    struct route route = cluster->route;
    pthread_mutex_unlock(&cluster->lock);
    return route;
}

struct cluster *cluster_begin(struct store *store)
{
    struct cluster *cluster = (struct cluster *)store;
    cluster->route.active = false;
    return cluster;
}

bool cluster_is_gateway(struct cluster *cluster)
{
    return current_route(cluster).gateway;
}

/* Tells the other workers what this attempt learnt, unless one of them has already moved on. */
static void share_route(const struct errand *errand)
{
    struct cluster *cluster = errand->cluster;
    struct route route = errand->route;
    if (errand->namenode_failed) {
        route.namenode = (route.namenode + 1) % cluster->namenodes.count;
        route.active = false;
    }
    pthread_mutex_lock(&cluster->lock);
    if (cluster->route.namenode == errand->route.namenode)
        cluster->route = route;
    pthread_mutex_unlock(&cluster->lock);
}

static const char *namenode_url(const struct errand *errand)
{
    return errand->cluster->namenodes.urls[errand->route.namenode];
}

static enum status exchange(const struct errand *errand, struct http_request *request,
                            struct http_reply *reply, struct error *error)
{
    const struct worker *worker = errand->worker;
    request->ca_file = errand->cluster->ca_file;
    request->silence_ms = MAX(request->silence_ms, SHORTEST_SILENCE_MS);
    return http_exchange(&errand->cluster->links[worker->index], request, worker->patience, reply,
                         error);
}

/* `target` is a URL whose query lacks only the credentials. */
static enum status ask_once(struct errand *errand, const char *method, const char *target,
                            const struct http_stream *stream, bool with_kerberos,
                            struct http_reply *reply, struct error *error)
{
    const struct cluster *cluster = errand->cluster;
    const char *credential = cluster->token ? cluster->token : cluster->user;
    struct buffer url = {0};
    buffer_printf(&url, "%s", target);
    if (credential && !errand->route.kerberos) {
        buffer_printf(&url, "&%s=", cluster->token ? "delegation" : "user.name");
        url_append_escaped(&url, credential);
    }
    struct http_request request = {
        .method = method,
        .url = buffer_text(&url),
        .stream = stream,
        .with_kerberos = with_kerberos,
        .silence_ms = MIN(errand->worker->patience->store_wait_ms / 4, LONGEST_NAMENODE_SILENCE_MS),
    };
    enum status status =
        url.failed ? error_no_memory(error) : exchange(errand, &request, reply, error);
    buffer_free(&url);
    return status;
}

/* Kerberos is tried only when asked for. Its cookie then serves until that expires. */
static enum status ask_namenode(struct errand *errand, const char *method,
                                const struct buffer *target, const struct http_stream *stream,
                                struct http_reply *reply, struct error *error)
{
    if (target->failed)
        return error_no_memory(error);
    enum status status = ask_once(errand, method, target->bytes, stream, false, reply, error);
    if (!status && reply->status == 401 && reply->wants_kerberos && !errand->cluster->token) {
        http_reply_free(reply);
        errand->route.kerberos = true;
        status = ask_once(errand, method, target->bytes, stream, true, reply, error);
    }
    errand->namenode_failed = reply->lost;
    return status;
}

static void note_datanode(struct errand *errand, const char *url)
{
    const char *host = strstr(url, "//") + 2;
    snprintf(errand->dead_datanode, sizeof errand->dead_datanode, "%.*s", (int)strcspn(host, ":/["),
             host);
}

/* The NameNode puts in the URL whatever the DataNode needs, so nothing else of ours goes there. */
static enum status follow(struct errand *errand, struct call *call, struct http_reply *reply,
                          struct error *error)
{
    struct buffer url = {0};
    bool allowed = url_append_redirect(&url, namenode_url(errand), buffer_text(&reply->location));
    struct http_request request = {
        .method = call->method,
        .url = buffer_text(&url),
        .stream = call->stream,
        .silence_ms = MAX(errand->worker->patience->store_wait_ms, 2 * SHORTEST_SILENCE_MS),
    };
    enum status status = url.failed ? error_no_memory(error) : STATUS_OK;
    if (!status && !allowed)
        status = error_set(error, STATUS_IO,
                           "cannot %s %s on HDFS: %s redirected to an address that is not HTTP, or "
                           "is less secure; see the cluster's dfs.http.policy",
                           call->verb, call->path, namenode_url(errand));
    if (!status) {
        http_reply_free(reply);
        status = exchange(errand, &request, reply, error);
        if (reply->lost && !url_same_origin(request.url, namenode_url(errand)))
            note_datanode(errand, request.url);
    }
    buffer_free(&url);
    return status;
}

static enum status read_reply(const struct errand *errand, const struct http_reply *reply,
                              struct call *call, struct error *error)
{
    json_error_t problem;
    if (!json_parse(buffer_text(&reply->body), reply->body.length, 0, &call->json, &problem))
        return error_no_memory(error);
    if (reply->status != 200 && reply->status != 201)
        reply_refusal(reply->status, call->json, errand->cluster->token, &call->refusal);
    else if (!call->json && reply->body.length > 0)
        return call_malformed(call, error);

    enum refusal_kind kind = call->refusal.kind;
    if (kind == REFUSAL_NOT_WEBHDFS || kind == REFUSAL_UNAUTHENTICATED) {
        size_t length = strlen(call->refusal.text);
        text_format(call->refusal.text + length, sizeof call->refusal.text - length, ", from %s",
                    namenode_url(errand));
    }
    return STATUS_OK;
}

/* A failure of the network becomes a refusal, like those that the cluster sends. */
static enum status read_failure(const struct http_reply *reply, struct call *call,
                                enum status status, struct error *error)
{
    if (!reply->lost)
        return status;
    if (reply->streamed && reply->silent && call->stream->write)
        return error_set(error, STATUS_UNREACHABLE, "cannot %s %s on HDFS: %s", call->verb,
                         call->path, error->message);
    call->refusal.kind = REFUSAL_LATER;
    text_format(call->refusal.text, sizeof call->refusal.text, "%s", error->message);
    return STATUS_OK;
}

static enum status send_call(struct errand *errand, struct call *call, struct error *error)
{
    struct buffer target = {.failed = call->query.failed};
    buffer_printf(&target, "%s/webhdfs/v1", namenode_url(errand));
    url_append_escaped(&target, call->path);
    buffer_printf(&target, "?op=%s%s", call->op, buffer_text(&call->query));
    if (call->redirected && *errand->dead_datanode) {
        buffer_printf(&target, "&excludedatanodes=%s", errand->dead_datanode);
        *errand->dead_datanode = '\0';
    }

    /* HttpFS sends a file's bytes itself, but takes them only after a redirect. */
    bool uploading = call->stream && call->stream->read;
    struct http_reply reply = {0};
    enum status status =
        ask_namenode(errand, call->method, &target, uploading ? NULL : call->stream, &reply, error);
    if (!status && call->redirected && reply.status == 307)
        status = follow(errand, call, &reply, error);
    else if (!status && uploading && reply.status / 100 == 2)
        status = call_malformed(call, error);
    status = status ? read_failure(&reply, call, status, error)
                    : read_reply(errand, &reply, call, error);

    enum refusal_kind kind = call->refusal.kind;
    errand->namenode_failed |= kind == REFUSAL_NOT_ACTIVE;
    if (reply.streamed &&
        (kind == REFUSAL_LATER || kind == REFUSAL_NOT_ACTIVE || kind == REFUSAL_FAULT))
        call->refusal.kind = REFUSAL_BROKEN;
    http_reply_free(&reply);
    buffer_free(&target);
    return status;
}

/* For a server with no /isActive: HttpFS, or an old NameNode. Only the active one lets a change
 * through, so this asks for one that would change nothing, to a file that is not there. */
static enum status try_a_change(struct errand *errand, struct call *call, struct error *error)
{
    struct call probe = {"PUT", "SETTIMES", "/.copyhold-no-such-file", "look at"};
    enum status status = send_call(errand, &probe, error);
    enum refusal_kind kind = probe.refusal.kind;
    if (errand->namenode_failed || kind == REFUSAL_LATER || kind == REFUSAL_FAULT)
        call->refusal = probe.refusal;
    call_free(&probe);
    return status;
}

/* Sets `route.active`, or else a refusal in `call`. */
static enum status see_that_active(struct errand *errand, struct call *call, struct error *error)
{
    struct buffer target = {0};
    struct http_reply reply = {0};
    buffer_printf(&target, "%s/isActive?", namenode_url(errand));
    enum status status = ask_namenode(errand, "GET", &target, NULL, &reply, error);
    if (status) {
        status = read_failure(&reply, call, status, error);
    } else if (reply.status == 405) {
        errand->namenode_failed = true;
        call->refusal.kind = REFUSAL_NOT_ACTIVE;
        text_format(call->refusal.text, sizeof call->refusal.text, "%s is not the active NameNode",
                    namenode_url(errand));
    } else {
        errand->route.gateway = reply.status != 200;
        if (errand->route.gateway)
            status = try_a_change(errand, call, error);
    }
    errand->route.active = !status && !call->refusal.kind;
    http_reply_free(&reply);
    buffer_free(&target);
    return status;
}

static enum status attempt(struct errand *errand, struct call *call, struct error *error)
{
    json_decref(call->json);
    call->json = NULL;
    call->refusal.kind = REFUSAL_NONE;
    errand->route = current_route(errand->cluster);
    errand->namenode_failed = false;
    enum status status = errand->route.active ? STATUS_OK : see_that_active(errand, call, error);
    if (errand->route.active)
        status = send_call(errand, call, error);
    share_route(errand);
    return status;
}

static bool worth_retrying(struct errand *errand, enum refusal_kind kind)
{
    return kind == REFUSAL_LATER || kind == REFUSAL_NOT_ACTIVE ||
           (kind == REFUSAL_FAULT && ++errand->faults < MAX_FAULTS);
}

enum status call_run(struct cluster *cluster, const struct worker *worker, struct call *call,
                     struct error *error)
{
    struct errand errand = {cluster, worker};
    struct backoff backoff = backoff_start(worker->patience, worker->patience->store_wait_ms);
    for (size_t untried = cluster->namenodes.count;; call->repeated = true) {
        enum status status = attempt(&errand, call, error);
        enum refusal_kind kind = call->refusal.kind;
        if (status || !kind || call->expected & 1u << kind)
            return status;
        status = call_refused(call, error);
        if (!worth_retrying(&errand, kind))
            return status;
        /* Every NameNode gets its turn before a pause, and so before the deadline is looked at. */
        if (errand.namenode_failed && --untried > 0)
            continue;
        untried = cluster->namenodes.count;
        if (!backoff_pause(&backoff, error))
            return status_of_failure(error->status);
    }
}

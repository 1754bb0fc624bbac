/* Drives libcurl's multi interface, so that the caller's deadline is asked between polls. */
#include "client-lib/store/http/http.h"

#include "client-lib/store/fork.h"
#include "client-lib/store/http/url.h"
#include "client-lib/store/http/wakeup.h"
#include "proto/common/clock.h"
#include "proto/common/text.h"

#include <arpa/inet.h>
#include <assert.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/socket.h>

enum {
    MAX_BODY_BYTES = 64 * 1024 * 1024, /* A listing that cannot be paged is the largest. */
    MAX_HEADERS_BYTES = 64 * 1024,
    STREAM_BUFFER_BYTES = 256 * 1024,
    CONNECT_MS = 10 * 1000,
};

struct http_exchange {
    struct http_request request; /* From the first pause on, its `url` is `origin`. */
    struct http_reply reply;
    struct http_link *link;
    CURLM *multi; /* These two are the link's, until a pause makes them the exchange's own. */
    CURL *easy;
    struct curl_slist *headers;
    struct error *error;
    enum status failure; /* Of a callback, with `error` filled in. */
    int64_t heard_ms;    /* When a byte last moved. */
    int unanswered;      /* Requests that libcurl has sent since it last had a reply. */
    bool is_starved;     /* An upload has sent all that there is for now. */
    char origin[];
};

static pthread_once_t curl_once = PTHREAD_ONCE_INIT;
static CURLcode curl_readiness;

static void start_curl(void)
{
    curl_readiness = curl_global_init(CURL_GLOBAL_DEFAULT);
}

void http_link_idle(struct http_link *link)
{
    if (link->multi)
        curl_multi_cleanup(link->multi);
    link->multi = NULL;
}

void http_link_close(struct http_link *link)
{
    buffer_free(&link->cookie);
    buffer_free(&link->cookie_origin);
    curl_easy_cleanup(link->easy);
    http_link_idle(link);
    if (link->share)
        curl_share_cleanup(link->share);
    *link = (struct http_link){0};
}

void http_reply_free(struct http_reply *reply)
{
    buffer_free(&reply->body);
    buffer_free(&reply->location);
    buffer_free(&reply->headers);
}

/* Opens each connection's socket so that no program that the host starts inherits it, nor does a
 * child that it forks. */
static curl_socket_t on_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose;
    struct http_exchange *exchange = context;
    if (address->family == AF_INET)
        inet_ntop(AF_INET, &((struct sockaddr_in *)&address->addr)->sin_addr,
                  exchange->reply.peer_ip, IP_BYTES);
    int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
    if (fd >= 0)
        fork_closes(fd);
    return fd;
}

static int on_close(void *context, curl_socket_t fd)
{
    (void)context;
    return fork_close(fd) != 0;
}

/* The value of the header in `line`, if it has this name, which includes the colon. */
static const char *header_value(const char *line, const char *name)
{
    if (strncasecmp(line, name, strlen(name)) != 0)
        return NULL;
    return line + strlen(name) + strspn(line + strlen(name), " \t");
}

const char *http_header(const struct http_reply *reply, const char *name)
{
    const struct buffer *headers = &reply->headers;
    for (size_t at = 0; at < headers->length; at += strlen(headers->bytes + at) + 1) {
        const char *value = header_value(headers->bytes + at, name);
        if (value)
            return value;
    }
    return "";
}

/* A "100 Continue", or a proxy's answer to CONNECT, comes before the reply and is no part of it. */
static void keep_header(struct buffer *headers, const char *line)
{
    if (strncmp(line, "HTTP/", 5) == 0)
        buffer_consume(headers, headers->length);
    if (headers->length < MAX_HEADERS_BYTES) {
        buffer_append(headers, line, strcspn(line, "\r\n"));
        buffer_append(headers, "", 1);
    }
}

static bool keep_cookie(struct http_link *link, const char *url, const char *cookie)
{
    buffer_free(&link->cookie);
    buffer_free(&link->cookie_origin);
    buffer_append(&link->cookie, cookie, strcspn(cookie, ";\r\n"));
    buffer_append(&link->cookie_origin, url, url_origin_length(url));
    return !link->cookie.failed && !link->cookie_origin.failed;
}

static size_t on_header(char *bytes, size_t size, size_t count, void *context)
{
    struct http_exchange *exchange = context;
    struct http_reply *reply = &exchange->reply;
    struct buffer line = {0};
    buffer_append(&line, bytes, size * count);
    const char *value = header_value(buffer_text(&line), "Location:");
    if (value && reply->location.length == 0)
        buffer_append(&reply->location, value, strcspn(value, "\r\n"));
    value = header_value(buffer_text(&line), "WWW-Authenticate:");
    reply->wants_kerberos |= value && strcasestr(value, "Negotiate");
    value = header_value(buffer_text(&line), "Set-Cookie:");
    if (value && exchange->request.with_kerberos && header_value(value, "hadoop.auth="))
        line.failed |= !keep_cookie(exchange->link, exchange->request.url, value);
    keep_header(&reply->headers, buffer_text(&line));
    if (line.failed || reply->location.failed || reply->headers.failed)
        exchange->failure = error_no_memory(exchange->error);
    buffer_free(&line);
    exchange->heard_ms = clock_now_ms();
    return exchange->failure ? 0 : size * count;
}

static bool is_download(struct http_exchange *exchange)
{
    const struct http_stream *stream = exchange->request.stream;
    curl_easy_getinfo(exchange->easy, CURLINFO_RESPONSE_CODE, &exchange->reply.status);
    return stream && stream->write && exchange->reply.status == (stream->is_range ? 206 : 200);
}

static enum status keep_body(struct buffer *body, const char *bytes, size_t count,
                             struct error *error)
{
    if (body->length + count > MAX_BODY_BYTES)
        return error_set(error, STATUS_IO, "its reply is over the limit of %s",
                         text_of_size(MAX_BODY_BYTES).text);
    buffer_append(body, bytes, count);
    return body->failed ? error_no_memory(error) : STATUS_OK;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context)
{
    struct http_exchange *exchange = context;
    const struct http_stream *stream = exchange->request.stream;
    if (is_download(exchange))
        exchange->failure = stream->write(stream->context, bytes, size * count, exchange->error);
    else
        exchange->failure = keep_body(&exchange->reply.body, bytes, size * count, exchange->error);
    exchange->heard_ms = clock_now_ms();
    return exchange->failure ? 0 : size * count;
}

static size_t on_upload(char *bytes, size_t size, size_t count, void *context)
{
    struct http_exchange *exchange = context;
    const struct http_stream *stream = exchange->request.stream;
    size_t given = 0;
    exchange->reply.streamed = true;
    exchange->is_starved = stream->must_pause && stream->must_pause(stream->context);
    if (exchange->is_starved)
        return CURL_READFUNC_PAUSE;
    exchange->failure = stream->read(stream->context, bytes, size * count, &given, exchange->error);
    exchange->heard_ms = clock_now_ms();
    return exchange->failure ? CURL_READFUNC_ABORT : given;
}

/* When a kept connection closes with no reply, libcurl sends the request again on a new one, and
 * this is its only sign of that. The first copy may yet be carried out. */
static int on_traffic(CURL *easy, curl_infotype kind, char *bytes, size_t count, void *context)
{
    (void)easy;
    struct http_exchange *exchange = context;
    if (kind == CURLINFO_HEADER_OUT && memmem(bytes, count, " HTTP/1.1\r\n", 11))
        exchange->reply.resent |= ++exchange->unanswered > 1;
    else if (kind == CURLINFO_HEADER_IN)
        exchange->unanswered = 0;
    return 0;
}

static bool is_change(const struct http_request *request)
{
    return strcmp(request->method, "GET") != 0;
}

static bool is_upload(const struct http_request *request)
{
    return request->stream && request->stream->read && request->stream->size_bytes > 0;
}

static bool add_header(struct curl_slist **headers, const char *line)
{
    struct curl_slist *longer = curl_slist_append(*headers, line);
    *headers = longer ? longer : *headers;
    return longer != NULL;
}

static bool make_headers(const struct http_request *request, struct curl_slist **headers)
{
    bool is_made = true;
    for (size_t i = 0; i < request->header_count && is_made; i++)
        is_made = add_header(headers, request->headers[i]);
    bool has_body = strcmp(request->method, "PUT") == 0 || strcmp(request->method, "POST") == 0;
    return is_made && (!has_body || is_upload(request) || add_header(headers, "Content-Length: 0"));
}

/* Keeps the first failure in `code`. */
#define SET(option, value) (code = code ? code : curl_easy_setopt(easy, CURLOPT_##option, value))

static CURLcode set_options(struct http_exchange *exchange)
{
    const struct http_request *request = &exchange->request;
    CURL *easy = exchange->easy;
    CURLcode code = CURLE_OK;
    SET(SHARE, exchange->link->share);
    SET(URL, request->url);
    if (!request->may_use_proxy) {
        SET(PROXY, "");
        /* Left to itself, libcurl sends no query when it has no memory for a copy of that. */
        SET(REQUEST_TARGET, request->url + url_origin_length(request->url));
    }
    SET(NOBODY, (long)(strcmp(request->method, "HEAD") == 0));
    SET(CUSTOMREQUEST, request->method);
    SET(HTTPHEADER, exchange->headers);
    SET(USERAGENT, "copyhold/" COPYHOLD_BUILD_VERSION);
    SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    SET(NOSIGNAL, 1L);
    SET(CONNECTTIMEOUT_MS, (long)CONNECT_MS);
    SET(TCP_KEEPALIVE, 1L); /* So that a firewall does not forget a paused transfer. */
    SET(OPENSOCKETFUNCTION, on_socket);
    SET(OPENSOCKETDATA, exchange);
    SET(CLOSESOCKETFUNCTION, on_close);
    SET(HEADERFUNCTION, on_header);
    SET(HEADERDATA, exchange);
    SET(WRITEFUNCTION, on_body);
    SET(WRITEDATA, exchange);
    if (is_change(request) && !is_upload(request)) {
        SET(DEBUGFUNCTION, on_traffic);
        SET(DEBUGDATA, exchange);
        SET(VERBOSE, 1L);
    }
    if (request->ca_file)
        SET(CAINFO, request->ca_file);
    if (request->with_kerberos) {
        SET(HTTPAUTH, CURLAUTH_NEGOTIATE);
        SET(USERPWD, ":");
    } else if (url_same_origin(request->url, buffer_text(&exchange->link->cookie_origin))) {
        SET(COOKIE, buffer_text(&exchange->link->cookie));
    }
    if (request->stream && request->stream->write)
        SET(BUFFERSIZE, (long)STREAM_BUFFER_BYTES);
    if (is_upload(request)) {
        SET(UPLOAD, 1L);
        if (request->stream->size_bytes != UNKNOWN_SIZE) /* Otherwise it goes in chunks. */
            SET(INFILESIZE_LARGE, (curl_off_t)request->stream->size_bytes);
        SET(READFUNCTION, on_upload);
        SET(READDATA, exchange);
        SET(UPLOAD_BUFFERSIZE, (long)STREAM_BUFFER_BYTES);
    }
    return code;
}

/* Before 7.87, libcurl leaves TLS writes to OpenSSL, which raises SIGPIPE on a closed socket. */
static CURLMcode perform_without_sigpipe(CURLM *multi, int *running)
{
    sigset_t pipe_only, before, pending;
    sigemptyset(&pipe_only);
    sigaddset(&pipe_only, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_only, &before);
    CURLMcode code = curl_multi_perform(multi, running);
    if (!sigismember(&before, SIGPIPE) && sigpending(&pending) == 0 &&
        sigismember(&pending, SIGPIPE))
        sigtimedwait(&pipe_only, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return code;
}

/* A download needs no pause in libcurl: its socket is simply left unread. */
static bool is_pausing(struct http_exchange *exchange)
{
    const struct http_stream *stream = exchange->request.stream;
    return exchange->is_starved ||
           (is_download(exchange) && stream->must_pause && stream->must_pause(stream->context));
}

/* CURLE_AGAIN means that it has paused. */
static CURLcode run(struct http_exchange *exchange, const struct deadline *deadline)
{
    CURLM *multi = exchange->multi;
    exchange->heard_ms = clock_now_ms();
    for (int running;;) {
        if (perform_without_sigpipe(multi, &running) != CURLM_OK)
            return CURLE_OUT_OF_MEMORY;
        if (!running) {
            const CURLMsg *message = curl_multi_info_read(multi, &running);
            CURLcode code = message ? message->data.result : CURLE_OUT_OF_MEMORY;
            return code == CURLE_AGAIN ? CURLE_RECV_ERROR : code;
        }
        if (is_pausing(exchange))
            return CURLE_AGAIN;
        exchange->failure = deadline_check(deadline, exchange->error);
        exchange->reply.silent = clock_now_ms() - exchange->heard_ms > exchange->request.silence_ms;
        if (exchange->failure || exchange->reply.silent)
            return CURLE_OPERATION_TIMEDOUT;
        if (curl_multi_poll(multi, NULL, 0, INTERRUPT_POLL_MS, NULL) != CURLM_OK)
            return CURLE_OUT_OF_MEMORY;
    }
}

/* Uses libcurl's fixed texts, since its detailed ones may quote the URL and so a token. */
static enum status explain(struct http_exchange *exchange, CURLcode code, struct error *error)
{
    const char *url = exchange->request.url;
    int origin = (int)url_origin_length(url);
    long number = 0;
    curl_easy_getinfo(exchange->easy, CURLINFO_OS_ERRNO, &number);
    switch (code) {
    case CURLE_OUT_OF_MEMORY:
        return error_no_memory(error);
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        return error_set(error, STATUS_CONFIG,
                         "the certificate of %.*s cannot be verified; use the host name that it "
                         "was issued for, and set %s to its authority's PEM file",
                         origin, url, exchange->request.ca_variable);
    case CURLE_URL_MALFORMAT:
        return error_set(error, STATUS_INVALID, "%.*s is not a valid address", origin, url);
    case CURLE_NOT_BUILT_IN:
    case CURLE_AUTH_ERROR:
        return error_set(error, STATUS_DENIED,
                         "%.*s asks for Kerberos, which failed here; run kinit, and see that "
                         "`curl --version` lists SPNEGO",
                         origin, url);
    default:
        break;
    }
    exchange->reply.lost = true;
    exchange->reply.unresolved = code == CURLE_COULDNT_RESOLVE_HOST;
    if (exchange->reply.silent)
        return error_set(error, STATUS_UNREACHABLE, "%.*s was silent for %s", origin, url,
                         text_of_duration(exchange->request.silence_ms).text);
    if (code == CURLE_COULDNT_CONNECT && number)
        error_format_errno(error, (int)number, "cannot connect to %.*s", origin, url);
    else
        error_format(error, STATUS_UNREACHABLE, "%.*s: %s", origin, url, curl_easy_strerror(code));
    return error->status = STATUS_UNREACHABLE;
}

static void note_own_ip(CURL *easy, struct http_reply *reply)
{
    const char *ip = NULL;
    if (curl_easy_getinfo(easy, CURLINFO_LOCAL_IP, &ip) == CURLE_OK && ip && !strchr(ip, ':'))
        text_format(reply->own_ip, sizeof reply->own_ip, "%s", ip);
}

/* It needs no lock callbacks, since one thread at a time uses a link. */
static CURLSH *open_share(void)
{
    static const curl_lock_data shared[] = {CURL_LOCK_DATA_CONNECT, CURL_LOCK_DATA_DNS,
                                            CURL_LOCK_DATA_SSL_SESSION};
    CURLSH *share = curl_share_init();
    for (size_t i = 0; share && i < sizeof shared / sizeof *shared; i++)
        if (curl_share_setopt(share, CURLSHOPT_SHARE, shared[i]) != CURLSHE_OK) {
            curl_share_cleanup(share);
            return NULL;
        }
    return share;
}

static bool open_link(struct http_link *link)
{
    pthread_once(&curl_once, start_curl);
    return curl_readiness == CURLE_OK && (link->share || (link->share = open_share())) &&
           (link->multi || (link->multi = curl_multi_init())) &&
           (link->easy || (link->easy = curl_easy_init()));
}

static void end_exchange(struct http_exchange *exchange)
{
    struct http_link *link = exchange->link;
    curl_multi_remove_handle(exchange->multi, exchange->easy);
    curl_easy_reset(exchange->easy);
    /* After a failed look-up of a name, libcurl 7.88 refuses a buffer size for that handle. */
    if (exchange->reply.unresolved && exchange->easy == link->easy)
        link->easy = NULL;
    if (exchange->easy != link->easy)
        curl_easy_cleanup(exchange->easy);
    if (exchange->multi != link->multi)
        curl_multi_cleanup(exchange->multi);
    curl_slist_free_all(exchange->headers);
    free(exchange);
}

/* Takes the handles from the link, which makes others when it needs them. */
static void pause_exchange(struct http_exchange *exchange, struct http_reply *reply)
{
    struct http_link *link = exchange->link;
    if (exchange->multi == link->multi) {
        link->multi = NULL;
        link->easy = NULL;
        exchange->request.url = exchange->origin;
        wakeup_close_on_exec(exchange->multi);
    }
    exchange->request.stream->paused = exchange;
    *reply = (struct http_reply){.status = 200, .streamed = true};
}

/* Runs the exchange, unless `code` is already a failure, until it pauses or ends. */
static enum status go_on(struct http_exchange *exchange, CURLcode code,
                         const struct deadline *deadline, struct http_reply *reply,
                         struct error *error)
{
    if (!code) {
        code = run(exchange, deadline);
        if (code == CURLE_AGAIN) {
            pause_exchange(exchange, reply);
            return STATUS_OK;
        }
        exchange->reply.streamed |= is_download(exchange);
        note_own_ip(exchange->easy, &exchange->reply);
    }
    enum status status = exchange->failure;
    if (!status && code)
        status = explain(exchange, code, error);
    *reply = exchange->reply;
    end_exchange(exchange);
    return status;
}

enum status http_exchange(struct http_link *link, const struct http_request *request,
                          const struct deadline *deadline, struct http_reply *reply,
                          struct error *error)
{
    assert(!request->stream || !request->stream->paused);
    *reply = (struct http_reply){0};
    if (deadline_check(deadline, error))
        return STATUS_INTERRUPTED;
    size_t origin_length = url_origin_length(request->url);
    struct http_exchange *exchange =
        open_link(link) ? calloc(1, sizeof *exchange + origin_length + 1) : NULL;
    if (!exchange)
        return error_no_memory(error);
    *exchange = (struct http_exchange){*request, {0}, link, link->multi, link->easy, NULL, error};
    text_format(exchange->origin, origin_length + 1, "%.*s", (int)origin_length, request->url);

    CURLcode code =
        make_headers(request, &exchange->headers) ? set_options(exchange) : CURLE_OUT_OF_MEMORY;
    if (!code && curl_multi_add_handle(link->multi, link->easy) != CURLM_OK)
        code = CURLE_OUT_OF_MEMORY;
    return go_on(exchange, code, deadline, reply, error);
}

enum status http_resume(struct http_stream *stream, int64_t silence_ms,
                        const struct deadline *deadline, struct http_reply *reply,
                        struct error *error)
{
    struct http_exchange *exchange = stream->paused;
    assert(exchange);
    stream->paused = NULL;
    exchange->error = error;
    exchange->request.silence_ms = silence_ms;
    bool was_starved = exchange->is_starved;
    exchange->is_starved = false;
    CURLcode code = was_starved ? curl_easy_pause(exchange->easy, CURLPAUSE_CONT) : CURLE_OK;
    return go_on(exchange, code, deadline, reply, error);
}

void http_cancel(struct http_stream *stream)
{
    if (!stream->paused)
        return;
    http_reply_free(&stream->paused->reply);
    end_exchange(stream->paused);
    stream->paused = NULL;
}

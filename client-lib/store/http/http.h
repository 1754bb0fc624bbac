/* One HTTP exchange through libcurl, which the caller can interrupt. It follows no redirect. */
#ifndef HTTP_HTTP_H
#define HTTP_HTTP_H

#include "proto/common/buffer.h"
#include "proto/common/deadline.h"

#include <curl/curl.h>

/* One thread's connections, kept open between exchanges. Starts zeroed. */
struct http_link {
    CURLSH *share; /* Owns the connections, TLS sessions and DNS cache, which outlive `multi`. */
    CURLM *multi;  /* Only from an exchange until the next http_link_idle(). */
    CURL *easy;
    /* The session that Kerberos opened. libcurl's cookie jar ignores ports, and would show it to a
     * DataNode on the NameNode's host. */
    struct buffer cookie;
    struct buffer cookie_origin;
};

/* Frees the multi handle, and keeps the connections for later exchanges.
 *
 * A multi handle holds a pair of sockets for curl_multi_wakeup(), which older releases of
 * libcurl open without close-on-exec. That is costly to mend (wakeup.h), so the handle is not kept
 * while the caller runs and may start other programs. */
void http_link_idle(struct http_link *link);
void http_link_close(struct http_link *link);

#define UNKNOWN_SIZE UINT64_MAX

/* A file's bytes, going out or coming in. */
struct http_stream {
    enum status (*read)(void *context, void *bytes, size_t capacity, size_t *count,
                        struct error *error);
    uint64_t size_bytes; /* What `read` will give in all, or UNKNOWN_SIZE. */
    enum status (*write)(void *context, const void *bytes, size_t count, struct error *error);
    /* Whether there is nothing to `read` yet, or no more to `write` for now. NULL: never. */
    bool (*must_pause)(void *context);
    void *context;
    bool is_range;                /* What it is to `write` comes with status 206, and not 200. */
    struct http_exchange *paused; /* Out. The exchange, while it waits for http_resume(). */
};

struct http_request {
    const char *method;
    const char *url;
    struct http_stream *stream; /* Or NULL. The body of an error is never written to it. */
    const char *const *headers; /* Each is "Name: value". */
    size_t header_count;
    const char *ca_file;     /* NULL for the system's authorities. */
    const char *ca_variable; /* The environment variable that sets it, for a message. */
    bool may_use_proxy;      /* As https_proxy, http_proxy and no_proxy say. */
    bool with_kerberos;
    int64_t silence_ms; /* Gives up when no byte has moved for this long. */
};

enum { IP_BYTES = 16 }; /* IPv4 only, as Hadoop knows its DataNodes. */

struct http_reply {
    long status;        /* 0 if none came. */
    struct buffer body; /* Unless it went to the stream. */
    struct buffer location;
    struct buffer headers; /* For http_header(). */
    bool wants_kerberos;
    bool streamed;          /* The stream was used, or a download had begun. */
    bool silent;            /* It ended for `silence_ms`. */
    bool lost;              /* The failure was the network's or the peer's, not this machine's. */
    bool resent;            /* libcurl sent it again, after a kept connection gave no reply. */
    bool unresolved;        /* It was that the host's name is unknown. */
    char peer_ip[IP_BYTES]; /* Where a new connection was made or tried, or "". */
    char own_ip[IP_BYTES];  /* This end of the connection, or "". */
};

/* STATUS_OK means that a whole reply came, whatever it says, or that the stream has paused, which
 * reads as status 200. No error repeats the URL's query. Whatever the result, http_reply_free()
 * ends the reply. */
enum status http_exchange(struct http_link *link, const struct http_request *request,
                          const struct deadline *deadline, struct http_reply *reply,
                          struct error *error);
void http_reply_free(struct http_reply *reply);

/* The value of a header of the reply, or "". `name` includes the colon. */
const char *http_header(const struct http_reply *reply, const char *name);

/* Goes on with a paused exchange, with the same results. Meanwhile its link may make others, but
 * must stay open, and neither it nor the stream may move. */
enum status http_resume(struct http_stream *stream, int64_t silence_ms,
                        const struct deadline *deadline, struct http_reply *reply,
                        struct error *error);

/* Hangs up, if the stream is paused. */
void http_cancel(struct http_stream *stream);

#endif

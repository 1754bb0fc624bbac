/* ZooKeeper. A lock that nobody else wants is one ephemeral node, which is its cheapest. A
 * contended one follows its lock recipe: a sequential node, and a watch on the one before. */
#include "tests/bench/load/load.h"

#include "proto/frame.h"

#include <arpa/inet.h>
#include <string.h>

enum { OP_CREATE = 1, OP_DELETE = 2, OP_GET_DATA = 4, OP_GET_CHILDREN = 8 };
enum { PERSISTENT = 0, EPHEMERAL = 1, EPHEMERAL_SEQUENTIAL = 3, ALL_RIGHTS = 31 };
enum { NO_NODE = -101, NODE_EXISTS = -110, WATCH_EVENT = -1 };
enum { REPLY_HEAD_BYTES = 16, PASSWORD_BYTES = 16, MAX_TIMEOUT_MS = 600000 };
enum step { FIRST, MAKING_FOLDER, LISTING, WATCHING };

static void put_int(struct buffer *out, int32_t number)
{
    uint32_t big = htonl((uint32_t)number);
    buffer_append(out, &big, sizeof big);
}

static void put_text(struct buffer *out, const char *text)
{
    put_int(out, (int32_t)strlen(text));
    buffer_append(out, text, strlen(text));
}

static int32_t int_at(const char *bytes)
{
    uint32_t big;
    memcpy(&big, bytes, sizeof big);
    return (int32_t)ntohl(big);
}

/* `argument` is a node's kind, a version, or whether to watch. */
static void ask(struct client *client, int32_t op, const char *path, int32_t argument)
{
    struct buffer *out = &client->output;
    put_int(out, 0);
    put_int(out, (int32_t)++client->sequence);
    put_int(out, op);
    put_text(out, path);
    if (op == OP_CREATE) {
        put_text(out, "");
        put_int(out, 1);
        put_int(out, ALL_RIGHTS);
        put_text(out, "world");
        put_text(out, "anyone");
    }
    if (op == OP_CREATE || op == OP_DELETE)
        put_int(out, argument);
    else
        buffer_append(out, &(char){(char)argument}, 1);
    frame_write_header(out->bytes, out->length - FRAME_HEADER_BYTES);
}

static void open_session(struct buffer *out)
{
    static const char zeroes[PASSWORD_BYTES];
    buffer_append(out, zeroes, 16); /* The frame's length, the protocol, the last zxid. */
    put_int(out, MAX_TIMEOUT_MS);
    buffer_append(out, zeroes, 8); /* No session to resume. */
    put_int(out, PASSWORD_BYTES);
    buffer_append(out, zeroes, PASSWORD_BYTES);
    frame_write_header(out->bytes, out->length - FRAME_HEADER_BYTES);
}

static const char *folder_of(const struct client *client)
{
    static char folder[64];
    if (!*folder)
        snprintf(folder, sizeof folder, "/%s", client->plan->run);
    return folder;
}

static void begin(struct client *client)
{
    bool contended = client->plan->contended;
    if (client->operation == GREET) {
        open_session(&client->output);
    } else if (client->operation == ACQUIRE) {
        stpcpy(stpcpy(client->key, folder_of(client)), strrchr(client->path, '/'));
        ask(client, OP_CREATE, client->key, contended ? EPHEMERAL_SEQUENTIAL : EPHEMERAL);
    } else if (client->operation == RELEASE) {
        ask(client, OP_DELETE, client->key, -1);
    } else {
        die("this driver has no barrier");
    }
}

static void list_contenders(struct client *client)
{
    client->step = LISTING;
    ask(client, OP_GET_CHILDREN, folder_of(client), false);
}

/* Returns whether the lock is the client's. If not, it watches the contender before it. */
static bool read_contenders(struct client *client, const char *list)
{
    const char *own = strrchr(client->key, '/') + 1;
    size_t length = strlen(own);
    const char *before = NULL;
    for (int32_t i = 0; i < int_at(list); i++) {
        const char *name = list + 8 + (size_t)i * (4 + length);
        if (memcmp(name, own, length) < 0 && (!before || memcmp(name, before, length) > 0))
            before = name;
    }
    if (!before)
        return true;
    char path[sizeof client->key];
    snprintf(path, sizeof path, "%s/%.*s", folder_of(client), (int)length, before);
    client->step = WATCHING;
    ask(client, OP_GET_DATA, path, true);
    return false;
}

static bool read_reply(struct client *client, const char *reply)
{
    if (client->operation == GREET && client->step == FIRST) {
        client->step = MAKING_FOLDER;
        ask(client, OP_CREATE, folder_of(client), PERSISTENT);
        return false;
    }
    int32_t code = int_at(reply + REPLY_HEAD_BYTES - 4);
    const char *body = reply + REPLY_HEAD_BYTES;
    if (client->step == WATCHING && (code == 0 || code == NO_NODE)) {
        if (code == NO_NODE || int_at(reply) == WATCH_EVENT)
            list_contenders(client);
        return false;
    }
    if (code && (client->step != MAKING_FOLDER || code != NODE_EXISTS))
        die("ZooKeeper answered with error %d", code);
    if (client->operation != ACQUIRE || !client->plan->contended)
        return true;
    if (client->step == LISTING)
        return read_contenders(client, body);
    snprintf(client->key, sizeof client->key, "%.*s", int_at(body), body + 4);
    list_contenders(client);
    return false;
}

static size_t receive(struct client *client, const char *bytes, size_t count, bool *done)
{
    size_t used;
    struct error error;
    if (frame_measure(bytes, count, SIZE_MAX, &used, &error))
        die("%s", error.message);
    *done = used && read_reply(client, bytes + FRAME_HEADER_BYTES);
    return used;
}

const struct driver ZOOKEEPER_DRIVER = {"zookeeper", begin, receive};

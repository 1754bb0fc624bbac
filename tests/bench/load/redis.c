/* Redis, with the lock that its manual gives for one instance: SET NX PX to take it, and a script
 * that deletes it only if it is still the caller's. */
#include "tests/bench/load/load.h"

#include <inttypes.h>
#include <string.h>

static const char UNLOCK[] =
    "return redis.call('get', KEYS[1]) == ARGV[1] and redis.call('del', KEYS[1]) or 0";

static void command(struct client *client, size_t count, const char *const *words)
{
    char head[32] = "*0\r\n";
    head[1] = (char)('0' + count);
    buffer_append(&client->output, head, 4);
    for (size_t i = 0; i < count; i++) {
        size_t length = strlen(words[i]);
        buffer_append(&client->output, head, (size_t)sprintf(head, "$%zu\r\n", length));
        buffer_append(&client->output, words[i], length);
        buffer_append(&client->output, "\r\n", 2);
    }
}

static void begin(struct client *client)
{
    static char ttl_ms[24];
    if (client->operation == GREET) {
        snprintf(ttl_ms, sizeof ttl_ms, "%" PRIu64, client->plan->ttl_ms);
        if (asprintf((char **)&client->state, "%020u", client->rank) < 0)
            die("out of memory");
        command(client, 3, (const char *[]){"SCRIPT", "LOAD", UNLOCK});
    } else if (client->operation == ACQUIRE) {
        command(client, 6,
                (const char *[]){"SET", client->path, client->state, "NX", "PX", ttl_ms});
    } else if (client->operation == RELEASE) {
        command(client, 5,
                (const char *[]){"EVALSHA", client->key, "1", client->path, client->state});
    } else {
        die("this driver has no barrier");
    }
}

static size_t receive(struct client *client, const char *bytes, size_t count, bool *done)
{
    enum { HEAD_BYTES = sizeof "$40\r\n" - 1, SHA1_BYTES = 40 };
    static const char *const expected[] = {
        [GREET] = "$40\r\n", [ACQUIRE] = "+OK\r\n", [RELEASE] = ":1\r\n"};
    const char *start = expected[client->operation];
    if (!memchr(bytes, '\n', count))
        return 0;
    if (strncmp(bytes, start, strlen(start)) != 0)
        die("Redis answered %s", bytes);
    size_t used = strlen(start) + (client->operation == GREET ? SHA1_BYTES + 2 : 0);
    if (count < used)
        return 0;
    if (client->operation == GREET)
        memcpy(client->key, bytes + HEAD_BYTES, SHA1_BYTES);
    *done = true;
    return used;
}

const struct driver REDIS_DRIVER = {"redis", begin, receive};

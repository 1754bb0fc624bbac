/* PyTorch's TCPStore, with the barrier that PyTorch builds on it: each rank adds to a counter, the
 * last sets a key, and all wait for that. From version 2.2 a connection opens with a magic number,
 * whose command has pushed the others up by one. */
#include "tests/bench/load/load.h"

#include <inttypes.h>
#include <string.h>

enum { SET = 0, ADD = 3, WAIT = 5, VALIDATE_MAGIC = 0x3C85F7CE };
enum step { ADDING, WAITING };

static void put_command(struct client *client, int command)
{
    buffer_append(&client->output, &(char){(char)(command + (int)client->handle)}, 1);
}

static void put_number(struct client *client, uint64_t number)
{
    buffer_append(&client->output, &number, sizeof number);
}

static void put_key(struct client *client, const char *kind)
{
    int length = snprintf(client->key, sizeof client->key, "/%s/%s/%" PRIu64, client->plan->run,
                          kind, client->round);
    put_number(client, (uint64_t)length);
    buffer_append(&client->output, client->key, (size_t)length);
}

static void begin_1(struct client *client)
{
    if (client->operation != GREET && client->operation != ARRIVE)
        die("this driver has no locks");
    put_command(client, ADD);
    put_key(client, client->operation == GREET ? "joined" : "arrived");
    put_number(client, 1);
}

static void begin_2(struct client *client)
{
    if (client->operation == GREET) {
        put_command(client, 0);
        buffer_append(&client->output, &(uint32_t){VALIDATE_MAGIC}, sizeof(uint32_t));
        client->handle = 1;
    }
    begin_1(client);
}

static size_t receive(struct client *client, const char *bytes, size_t count, bool *done)
{
    uint64_t arrived;
    if (client->step == WAITING) {
        *done = true;
        return 1;
    }
    if (count < sizeof arrived)
        return 0;
    *done = client->operation == GREET;
    if (*done)
        return sizeof arrived;

    memcpy(&arrived, bytes, sizeof arrived);
    if (arrived == client->plan->clients) {
        put_command(client, SET);
        put_key(client, "open");
        put_number(client, 0);
    }
    put_command(client, WAIT);
    put_number(client, 1);
    put_key(client, "open");
    client->step = WAITING;
    return sizeof arrived;
}

const struct driver TCPSTORE_1_DRIVER = {"tcpstore1", begin_1, receive};
const struct driver TCPSTORE_2_DRIVER = {"tcpstore2", begin_2, receive};

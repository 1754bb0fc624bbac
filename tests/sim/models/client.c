/* The lives of client processes, and what the library asks of their host. */
#include "tests/sim/models/client.h"

#include "proto/connect_file.h"
#include "tests/sim/models/uploads.h"
#include "tests/sim/promises/promises.h"
#include "tests/sim/world/faults.h"

#include <string.h>
#include <sys/param.h>
#include <sys/types.h>

enum renames { RENAMES_REPLACE, RENAMES_REFUSE, RENAMES_MIXED, RENAME_KINDS };

struct client *clients;

static int last_number;
static enum renames renames;

void clients_begin(void)
{
    clients = NULL;
    last_number = 0;
    renames = (enum renames)random_below(RENAME_KINDS);
}

struct client *client_new(void)
{
    struct client *client = WORLD_NEW(struct client);
    node_init(&client->node, "client", ++last_number);
    client->replaces = renames == RENAMES_MIXED ? one_in(2) : renames == RENAMES_REPLACE;
    client->keeps_names = !s3_kind && !client->replaces && one_in(2);
    client->keeps_bytes = !s3_kind && one_in(4);
    client->memory_bytes = one_in(4) ? FRESH_BYTES : random_below(FRESH_BYTES);
    client->seals_whole = one_in(8);
    client->next = clients;
    return clients = client;
}

void client_retire(struct client *client)
{
    client_exit(client);
    struct client **link = &clients;
    while (*link != client)
        link = &(*link)->next;
    *link = client->next;
}

struct client *client_running(void)
{
    return (struct client *)world.running;
}

struct client *clients_choose(void)
{
    struct client *chosen = NULL;
    uint64_t count = 0;
    for (struct client *client = clients; client; client = client->next) {
        if (!client->io_thread || client->is_dead)
            continue;
        if (&client->node == world.running)
            return client;
        if (one_in(++count))
            chosen = client;
    }
    return chosen;
}

void client_exit(struct client *client)
{
    copyhold_close(client->session);
    client->session = NULL;
    client->is_dead = false;
    client->troubled_step = 0;
}

void client_notice(void *unused, const char *text)
{
    (void)unused;
    trace("says: %s", text);
    last_word_check_message(text);
    client_running()->noticed_ms = node_now_ms(world.running);
}

bool client_connect(struct client *client)
{
    if (copyhold_session_state(client->session) != COPYHOLD_ENDED)
        return true;
    client_exit(client);
    copyhold_wait wait = COPYHOLD_WAIT_INIT;
    wait.timeout_ms = 8 * world.ttl_ms;
    wait.notice = client_notice;
    copyhold_session_options options = COPYHOLD_SESSION_OPTIONS_INIT;
    options.connect_file = options.program = "sim";
    options.ttl_ms = world.ttl_ms;
    options.wait = &wait;
    trace("starts a process; its rename %s", client->replaces ? "replaces" : "cannot replace");
    return copyhold_connect(&options, &client->session) == COPYHOLD_OK;
}

void client_note_trouble(struct client *client)
{
    client->troubled_step = MAX(client->troubled_step, world.step);
}

void client_crash(struct client *client)
{
    trace("%s has crashed", client->node.name);
    client->is_dead = true;
    io_thread_kill(client->io_thread);
}

void client_pause(struct client *client)
{
    client->node.paused_until_us = world.now_us + fault_span_us();
    trace("%s is paused until %.6f", client->node.name,
          (double)client->node.paused_until_us / US_PER_S);
}

void client_cut(struct client *client)
{
    trace("the connection of %s is cut", client->node.name);
    io_thread_cut(client->io_thread);
}

enum status connect_file_read(const char *path, struct connect_file *file, struct error *error)
{
    (void)path, (void)error;
    *file = (struct connect_file){.address_count = servers_count(), .token = SERVER_TOKEN};
    for (size_t i = 0; i < file->address_count; i++)
        file->addresses[i] = servers_node(i)->name;
    return STATUS_OK;
}

void connect_file_free(struct connect_file *file)
{
    (void)file;
}

/* The linker sends the library's calls here, so that a trace is the same on every machine. */
int __wrap_gethostname(char *name, size_t size_bytes);
pid_t __wrap_getpid(void);
int __wrap_sched_getaffinity(void);

int __wrap_gethostname(char *name, size_t size_bytes)
{
    strncpy(name, world.running->name, size_bytes);
    return 0;
}

pid_t __wrap_getpid(void)
{
    return 1;
}

int __wrap_sched_getaffinity(void)
{
    return -1;
}

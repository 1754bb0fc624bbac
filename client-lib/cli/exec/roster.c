/* The two gathers by which ranks learn each other's nodes, then addresses, ports and GPUs. */
#include "client-lib/cli/exec/exec.h"
#include "client-lib/cli/output.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CARD_ADDRESS, CARD_GPU_POOL, CARD_GPUS, CARD_PORTS };

static void number_nodes(struct roster *roster, const copyhold_value *names)
{
    json_t *numbers = json_object();
    size_t host_length = strcspn(names[0].bytes, "/") + 1;
    roster->node_of = must(calloc((size_t)roster->world, sizeof *roster->node_of));
    roster->one_machine = true;
    for (int rank = 0; rank < roster->world; rank++) {
        const char *name = names[rank].bytes;
        if (!json_object_get(numbers, name))
            json_object_set_new_nocheck(numbers, name, json_integer(roster->nodes++));
        roster->node_of[rank] = (int)json_integer_value(json_object_get(numbers, name));
        roster->one_machine &= strncmp(name, names[0].bytes, host_length) == 0;
    }
    json_decref(numbers);
}

copyhold_status roster_find_nodes(struct roster *roster, int local_rank)
{
    roster->rank = copyhold_job_rank(roster->job);
    roster->world = copyhold_job_world(roster->job);
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    /* SLURM may run several nodes on one machine. A value that was merely inherited is the same
     * in all the ranks of a host, and does no harm. */
    const char *node = getenv("SLURMD_NODENAME");
    char *name = format("%s/%s", host, node && strcmp(node, host) != 0 ? node : "");
    copyhold_value *names;
    copyhold_status status =
        copyhold_gather(roster->job, "exec: hosts", name, strlen(name), &names, NULL);
    free(name);
    if (status)
        return status;
    number_nodes(roster, names);
    copyhold_free(names);

    roster->node_rank = roster->node_of[roster->rank];
    for (int rank = 0; rank < roster->world; rank++) {
        bool here = roster->node_of[rank] == roster->node_rank;
        roster->local_world += here;
        roster->local_rank += here && rank < roster->rank;
    }
    if (local_rank != COPYHOLD_DEFAULT)
        roster->local_rank = local_rank;
    /* Each rank may be in a container with a host name of its own. */
    if (roster->local_world <= roster->local_rank)
        roster->local_world = roster->local_rank + 1;
    return COPYHOLD_OK;
}

static copyhold_status add_ports(struct roster *roster, json_t *card)
{
    while (roster->socket_count < (roster->rank ? 1 : PORT_TOTAL)) {
        int port;
        copyhold_status status =
            network_reserve_port(&roster->sockets[roster->socket_count], &port);
        if (status)
            return status;
        roster->socket_count++;
        json_array_append_new(card, json_integer(port));
    }
    return COPYHOLD_OK;
}

static void release_ports(struct roster *roster)
{
    while (roster->socket_count)
        close(roster->sockets[--roster->socket_count]);
}

static copyhold_status gather_cards(struct roster *roster, const json_t *card)
{
    char *text = must(json_dumps(card, JSON_COMPACT));
    copyhold_value *values;
    copyhold_status status =
        copyhold_gather(roster->job, "exec: ports", text, strlen(text), &values, NULL);
    free(text);
    if (status)
        return status;
    roster->cards = json_array();
    for (int rank = 0; rank < roster->world && !status; rank++) {
        json_array_append_new(roster->cards, json_loads(values[rank].bytes, 0, NULL));
        if (!roster_address(roster, rank) || !roster_gpus(roster, rank))
            status = fail(COPYHOLD_CONFLICT, "rank %d is not running this `copyhold exec`", rank);
    }
    copyhold_free(values);
    return status;
}

copyhold_status roster_exchange(struct roster *roster, const char *address, const char *gpus)
{
    /* Loopback works whether or not the machine's own name resolves. */
    char *ours = address               ? format("%s", address)
                 : roster->one_machine ? format("127.0.0.1")
                                       : network_address();
    size_t length = strlen(ours);
    bool bracketed = ours[0] == '[' && ours[length - 1] == ']';
    if (bracketed)
        ours[length - 1] = '\0';
    json_t *card = json_pack("[oIo]", output_string(ours + bracketed), (json_int_t)devices_pool(),
                             output_string(gpus));
    free(ours);
    copyhold_status status = add_ports(roster, card);
    if (!status)
        status = gather_cards(roster, card);
    json_decref(card);
    release_ports(roster);
    return status;
}

static const json_t *entry(const struct roster *roster, int rank, int index)
{
    return json_array_get(json_array_get(roster->cards, (size_t)rank), (size_t)index);
}

const char *roster_address(const struct roster *roster, int rank)
{
    return json_string_value(entry(roster, rank, CARD_ADDRESS));
}

int roster_port(const struct roster *roster, int rank, int which)
{
    return (int)json_integer_value(entry(roster, rank, CARD_PORTS + which));
}

const char *roster_gpus(const struct roster *roster, int rank)
{
    return json_string_value(entry(roster, rank, CARD_GPUS));
}

bool roster_same_gpu_pool(const struct roster *roster, int rank)
{
    return roster->node_of[rank] == roster->node_rank &&
           json_equal(entry(roster, rank, CARD_GPU_POOL),
                      entry(roster, roster->rank, CARD_GPU_POOL));
}

void roster_free(struct roster *roster)
{
    json_decref(roster->cards);
    free(roster->node_of);
}

/* Connections as TCP gives them: in order, but late, cut with or without notice, or held up by a
 * partition. Unlike TCP, one may also deliver a frame a second time, later. */
#ifndef SIM_NETWORK_H
#define SIM_NETWORK_H

#include "tests/sim/world/world.h"

#include <protobuf-c/protobuf-c.h>

enum packet_kind { PACKET_OPEN, PACKET_FRAME, PACKET_CLOSE };

struct packet {
    STAILQ_ENTRY(packet) link;
    enum packet_kind kind;
    int64_t arrival_us;
    size_t size_bytes;
    char bytes[];
};

/* One end of a connection. Both last for the run. */
struct end {
    struct end *other;
    void (*receive)(struct end *end, const struct packet *packet);
    void *owner;
    const int64_t *blocked_until_us; /* Nothing arrives here before then. */
    bool is_closed;
    bool is_cut;                 /* Nothing more is sent to it. */
    unsigned frames;             /* How many it has received. */
    STAILQ_HEAD(, packet) inbox; /* On their way here. */
    struct event arrival;
};

void end_init(struct end *end, struct end *other, struct node *node,
              const int64_t *blocked_until_us);
void end_send(struct end *end, enum packet_kind kind, const void *bytes, size_t size_bytes);

/* A host that loses power tells nobody. Its peer finds out when it next sends. */
void end_close(struct end *end, bool tells);

/* Loses what is on its way, in one direction or both. Either end may or may not be told. */
void end_cut(struct end *end);

/* For traces. It lasts until the next call. */
const char *frame_text(const ProtobufCMessageDescriptor *type, const struct packet *packet);

#endif

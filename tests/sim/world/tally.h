/* What the runs of one worker did, in memory that outlives it. A simulation in which nothing goes
 * wrong, or nothing succeeds, keeps every promise; these counts show that this one is neither. */
#ifndef SIM_TALLY_H
#define SIM_TALLY_H

#include "tests/sim/world/faults.h"

#define FEAT_TABLE(X)                                 \
    X(LOCK, "locks")                                  \
    X(DETACHED, "detached leases")                    \
    X(REVOKE, "revocations")                          \
    X(NESTED, "writes within another's lease")        \
    X(PUT, "puts")                                    \
    X(UPDATE, "read-modify-writes")                   \
    X(WRITE, "writes in place")                       \
    X(GET, "gets")                                    \
    X(REMOVE, "removals")                             \
    X(STREAM, "streams committed")                    \
    X(ABORT, "streams aborted")                       \
    X(DESCRIPTOR, "streams finished by descriptor")   \
    X(RANGE, "ranges read")                           \
    X(KEPT, "ranges read after their file changed")   \
    X(REOPEN, "readers reopened")                     \
    X(RECALL, "idle readers recalled")                \
    X(COPY, "copies")                                 \
    X(FILE_MOVE, "moves")                             \
    X(SKIP, "files that an update skipped")           \
    X(REPAIR, "files repaired")                       \
    X(EVICTION, "renames that could not replace")     \
    X(COMPLETION, "uploads completed")                \
    X(EXPIRED_REMOVAL, "removals that came too late") \
    X(GC, "collections")                              \
    X(PUBLISH, "publishes")                           \
    X(COLLECTIVE, "shares of a collective publish")   \
    X(DRAFT, "drafts switched to")                    \
    X(SWITCH, "rollbacks and switches")               \
    X(PIN, "pins")                                    \
    X(FETCH, "fetches")                               \
    X(DROP, "versions dropped")                       \
    X(ADOPT, "series rebuilt from storage")           \
    X(TAG, "tags set or removed")                     \
    X(RESTORE, "ledgers restored")                    \
    X(MOVE, "series moved or copied by hand")         \
    X(TIDY, "versions deleted by hand")               \
    X(STORED_READ, "reads that went by storage")      \
    X(REFUSAL, "changes refused until an adoption")   \
    X(KILLED_ADOPTION, "adoptions killed")            \
    X(FULL, "drops on a full store")                  \
    X(GATHER, "barriers passed")                      \
    X(ONCE, "steps run once")                         \
    X(RESTART, "restarts")                            \
    X(TAKEOVER, "takeovers")

enum feat {
#define X(name, text) FEAT_##name,
    FEAT_TABLE(X)
#undef X
        FEAT_KINDS
};

struct tally {
    uint64_t seed; /* The one that is running. */
    uint64_t runs;
    uint64_t steps;
    uint64_t simulated_ms;
    uint64_t faults[FAULT_KINDS];
    uint64_t feats[FEAT_KINDS];
};

extern struct tally *tally;

#endif

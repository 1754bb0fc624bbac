/* What goes wrong, and when. Each run draws its own kinds of fault and its own rates, since a run
 * with every kind at once seldom gets far enough to be interesting. */
#ifndef SIM_FAULTS_H
#define SIM_FAULTS_H

#include "tests/sim/world/world.h"

/* The number is how many chances the fault gets, in a run of middling violence, for each strike.
 * Those with none strike between any two steps. The last two are S3's. */
#define FAULT_TABLE(X)                                         \
    X(CLIENT_CRASH, 0, "client crashes")                       \
    X(CLIENT_PAUSE, 0, "client pauses")                        \
    X(SERVER_CRASH, 0, "server crashes")                       \
    X(SERVER_PAUSE, 0, "server pauses")                        \
    X(CUT, 0, "connection is cut, with what it carries")       \
    X(PARTITION, 0, "network is partitioned")                  \
    X(DATE_STEP, 0, "date steps")                              \
    X(LATE_MESSAGE, 150, "message is late")                    \
    X(REPEATED_MESSAGE, 60, "message is repeated")             \
    X(SLOW_LEDGER, 60, "ledger is slow")                       \
    X(FAILED_LEDGER, 150, "ledger write fails")                \
    X(WRITER_CRASH, 30, "client crashes in a store call")      \
    X(WRITER_PAUSE, 30, "client pauses in a store call")       \
    X(STREAM_CRASH, 12, "client crashes with a stream open")   \
    X(LATE_CHANGE, 25, "store times out, and acts later")      \
    X(REPEATED_CHANGE, 20, "store acts now and again late")    \
    X(UNHEARD_CHANGE, 40, "store acts, but is not heard")      \
    X(EARLY_SUCCESS, 6, "copy succeeds before it is whole")    \
    X(BROKEN_STREAM, 20, "stream to or from the store breaks") \
    X(BAD_READ, 10, "read is short or has a wrong byte")       \
    X(STALE_VIEW, 4, "store shows the past")                   \
    X(HIDDEN_ERROR, 10, "completion fails inside a 200")       \
    X(SLOW_COMPLETION, 6, "completion is slow")

enum fault {
#define X(name, chances, text) FAULT_##name,
    FAULT_TABLE(X)
#undef X
        FAULT_KINDS
};

const char *fault_name(enum fault fault);

void faults_begin(void);

/* No more begin. Those that have begun run their course. */
void faults_stop(void);

/* Whether the fault strikes here. If so, the caller must carry it out. */
bool fault_strikes(enum fault fault);
bool fault_has_struck(enum fault fault);
bool faults_have_struck(void);

/* How long a fault lasts: from a moment to a few TTLs. */
int64_t fault_span_us(void);

void faults_after_step(void);

#endif

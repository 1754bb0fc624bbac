/* The ledger as it really is: the rows that a power cut would leave. */
#ifndef SIM_ROWS_H
#define SIM_ROWS_H

#include "ledger.pb-c.h"
#include "server/base/batch.h"
#include "tests/sim/world/world.h"

struct row {
    struct batch_row stored;
    const Ledger__Row *decoded; /* Only of a file, a series, a version or a lease. */
    Ledger__Row__KindCase kind;
};

extern struct rows {
    struct row at[1024]; /* By rising id. */
    size_t count;
    uint64_t serial;           /* Of the last write. The next must name it. */
    const struct node *writer; /* Who made that. */
} rows;

void rows_begin(void);

/* Stores the changes and tells the promises of each. Keeps pointers into the batch. */
void rows_apply(const struct batch *batch);

const struct row *rows_find(uint64_t id);
size_t rows_count(Ledger__Row__KindCase kind);

#endif

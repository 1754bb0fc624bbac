/* What store.c shares with store_streams.c. */
#ifndef SIM_STORE_STATE_H
#define SIM_STORE_STATE_H

#include "tests/sim/models/client.h"
#include "tests/sim/models/store.h"

struct store {
    struct client *client;
    const struct deadline *deadline;
    unsigned resends;
    int open_streams;
    bool is_closed;
    struct owned_table *tables; /* Those that it has filled in. */
};

/* Fails if the caller has given up, or its process has crashed. */
enum status store_begin_call(struct store *store, struct error *error);

/* Fills in the seal, with a chunk table that lasts until the store is closed. */
void store_seal(struct store *store, struct seal *seal, const struct content *content);

/* Writes the file, or sends its upload's part. False if that broke off. */
bool store_send(struct store_file *file, const struct content *content);

/* Waits for a round trip to the store. */
void store_travel(const struct name *name);

/* The time whose state a download shows: as a rule, now. */
int64_t store_shown_time_us(void);

/* Sends one change through whatever faults strike. False if the caller hears nothing. */
bool store_submit(const struct operation *operation, enum store_move_outcome *outcome,
                  unsigned *resends);

#endif

/* A thread that writes batches to the ledger, so that a slow disk never holds up the event loop.
 * Whatever gathers while it writes one batch is the next: that is the group commit. */
#ifndef LEDGER_SCRIBE_H
#define LEDGER_SCRIBE_H

#include "server/ledger/ledger.h"

struct scribe;

/* `done` is called on the scribe's thread after each write. */
enum status scribe_start(struct ledger *ledger, void (*done)(void *context), void *context,
                         struct scribe **scribe, struct error *error);

/* Takes the contents of `batch`. The one before must have been collected. */
void scribe_submit(struct scribe *scribe, struct batch *batch);

typedef void scribe_errand(void *context, struct ledger *ledger);

/* Lends the ledger to `errand`, on the scribe's thread, once the next batch to be submitted has
 * been written. Later batches wait for it. Only one errand may be pending. */
void scribe_lend(struct scribe *scribe, scribe_errand *errand, void *context);

/* Whether the submitted batch has been dealt with, and if so with what result in `error`. */
bool scribe_collect(struct scribe *scribe, bool wait, struct error *error);

void scribe_stop(struct scribe *scribe); /* Accepts NULL. */

#endif

/* Hands the ledger one batch at a time, which one thread may write while another waits for it.
 * Whatever gathers meanwhile is the next batch: that is the group commit. */
#ifndef LEDGER_SCRIBE_H
#define LEDGER_SCRIBE_H

#include "server/ledger/ledger.h"

struct scribe;

struct scribe *scribe_new(struct ledger *ledger);

/* Takes the contents of `batch`. The one before must have been collected. Some thread must then
 * call scribe_write() and scribe_sign(). */
void scribe_submit(struct scribe *scribe, struct batch *batch);
void scribe_write(struct scribe *scribe);

/* Lets the batch be collected. Calls `tell`, unless that is NULL, before anyone can. */
void scribe_sign(struct scribe *scribe, void (*tell)(void *context), void *context);

typedef void scribe_errand(void *context, struct ledger *ledger);

/* Lends the ledger to `errand`, as a part of the next scribe_write(). Later batches wait for it.
 * Only one errand may be pending. */
void scribe_lend(struct scribe *scribe, scribe_errand *errand, void *context);

/* Whether the submitted batch has been dealt with, and if so with what result in `error`. */
bool scribe_collect(struct scribe *scribe, bool wait, struct error *error);

void scribe_free(struct scribe *scribe); /* Waits for a write. Accepts NULL. */

#endif

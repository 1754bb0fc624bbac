/* Repair: finishing a commit whose writer died before it had installed its files.
 *
 * The record of such a commit still names what was staged, so nothing is lost. A repair is an
 * ordinary change (change.h) with nothing to upload. It takes a new lease and a new staging folder,
 * commits to say that it has taken over, fences the old writer, and installs. If it dies too, the
 * next repair treats it like any other writer.
 *
 * A repair takes leases of its own, so the caller must hold none on the paths, other than the
 * one that is the guard's `within`. */
#ifndef GUARD_REPAIR_H
#define GUARD_REPAIR_H

#include "client-lib/src/guard/records.h"

/* Each time that we give a lease back to repair, another writer may commit and die. We give up
 * after this many times. */
enum { MAX_REPAIRS = 16 };

/* Repairs those of `items` that are still unfinished, under leases on just their paths. Adds their
 * number to *count, if that is not NULL. */
enum status repair_items(struct guard *guard, const struct item_list *items, size_t *count);

/* Repairs all that is on, above or beneath the guard's path. */
enum status repair_path(struct guard *guard, size_t *count);

/* Takes a lease on the guard's path under which every final name is as committed. */
enum status repair_and_acquire(struct guard *guard, bool shared, struct held_lease *held);

/* Takes a shared lease on the guard's path under which every committed file can be read. That needs
 * a repair only where what is staged cannot be read. A user who may not repair waits for another.
 */
enum status repair_and_read(struct guard *guard, bool recallable, struct held_lease *held);

/* The error for when MAX_REPAIRS were not enough. */
enum status repair_gave_up(const char *key, struct error *error);

#endif

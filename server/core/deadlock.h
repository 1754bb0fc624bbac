/* Finds the cycle that a new waiter would close. */
#ifndef CORE_DEADLOCK_H
#define CORE_DEADLOCK_H

#include "server/core/lease.h"

/* `waiter` is the last in line. STATUS_CONFLICT, with the cycle, if it could never be granted. */
enum status deadlock_check(struct core *core, struct lease *waiter, struct error *error);

#endif

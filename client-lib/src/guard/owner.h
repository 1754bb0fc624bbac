/* Which server a series belongs to. Two servers know nothing of each other's leases. */
#ifndef GUARD_OWNER_H
#define GUARD_OWNER_H

#include "client-lib/src/guard/guard.h"

enum owner { OWNER_NONE, OWNER_US, OWNER_OTHER };

/* What the owner file holds when it names this session's server. */
const char *owner_text(struct guard *guard);

enum status owner_of(struct guard *guard, const char *folder, enum owner *owner);

/* Refuses if one of the folders is another server's series. */
enum status owner_check(struct guard *guard, const struct list *folders);

/* The same for `key` and every folder above it. */
enum status owner_check_above(struct guard *guard, const char *key);

#endif

/* Leases in the ledger. */
#ifndef CORE_LEASE_ROW_H
#define CORE_LEASE_ROW_H

#include "server/core/lease.h"

void lease_save(struct core *core, const struct lease *lease);

/* Records a new lease and answers its request, so that a restart keeps both. */
void lease_save_grant(struct core *core, const struct lease *lease, struct call *call);

loader lease_load;

#endif

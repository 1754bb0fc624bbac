/* The memory of steps that have succeeded. Leases see to it that one rank runs a step at a time. */
#ifndef CORE_ONCE_H
#define CORE_ONCE_H

#include "server/core/state.h"

handler once_handle;
loader once_load;
void onces_free(struct core *core);

#endif

/* Sets of ranks, in words. */
#ifndef CORE_RANKS_H
#define CORE_RANKS_H

#include "server/core/job.h"

/* "17 (gpu03), 40-47 (never joined)", for the ranks below `count` that are `chosen`. Without an
 * attempt it gives only the ranges. In scratch memory. */
const char *ranks_describe(struct core *core, const struct attempt *attempt, const bool *chosen,
                           uint32_t count);

#endif

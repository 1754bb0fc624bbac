/* Calls that wait for a series' next switch. */
#ifndef CORE_WATCH_H
#define CORE_WATCH_H

#include "server/core/series.h"

void watchers_tell(struct core *core, const struct series *series);

handler watch_handle;

#endif

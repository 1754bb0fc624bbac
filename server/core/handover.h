/* An administrator's request that another server become the active. The driver carries it out. */
#ifndef CORE_HANDOVER_H
#define CORE_HANDOVER_H

#include "server/core/call.h"

handler handover_handle;

#endif

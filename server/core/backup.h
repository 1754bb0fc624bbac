/* The core's part in a backup: who may take one, and the record that they did. */
#ifndef CORE_BACKUP_H
#define CORE_BACKUP_H

#include "server/core/state.h"

handler backup_handle;

#endif

/* The requests that read the record of files. */
#ifndef CORE_LISTING_H
#define CORE_LISTING_H

#include "server/core/state.h"

handler listing_handle_list, listing_handle_sweep;

#endif

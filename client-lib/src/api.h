/* What every public function does at the boundary: read options of any age, and record failure. */
#ifndef SRC_API_H
#define SRC_API_H

#include "client-lib/store/wait.h"

#include <copyhold.h>

/* Overlays the caller's options, if not NULL, on `ours`, which holds the _INIT defaults. Refuses a
 * struct whose `size` was not set, or a newer one that uses a field that this build lacks. */
enum status api_read_options(void *ours, const void *theirs, const char *type_name,
                             struct error *error);

/* The caller's way of waiting, filled in from the session's. `full`, if not NULL, gets the same as
 * a copyhold_wait, for its progress callback. Also refuses a NULL session, and one from before a
 * fork(). */
enum status api_read_wait(copyhold_session *session, const copyhold_wait *theirs,
                          struct patience *patience, copyhold_wait *full, struct error *error);

/* The last line of a public function: keeps a failure for copyhold_last_error(). */
copyhold_status api_result(enum status status, const struct error *error);

/* Turns what a user's callback returned, and gave to copyhold_fail(), into an error. */
enum status api_callback_result(copyhold_status result, const char *what, struct error *error);

#endif

/* Drives a session's logic in the real world. The lock, the thread and the socket are all behind
 * these five functions, so a simulator links its own in their place. */
#ifndef SESSION_PUMP_H
#define SESSION_PUMP_H

#include "client-lib/src/session/logic.h"

struct pump;

/* `logic` and `connect_path`, where its connect file came from, must outlive the pump. From now on
 * the logic may be touched only under the lock. In the child of a fork(), *is_forked becomes true,
 * and the pump does no more I/O. */
enum status pump_start(struct logic *logic, const char *connect_path, bool *is_forked,
                       struct pump **pump, struct error *error);

/* Hangs up, and frees the pump. */
void pump_stop(struct pump *pump);

void pump_lock(struct pump *pump);

/* First sends whatever the logic has to send. */
void pump_unlock(struct pump *pump);

/* Sends, then gives up the lock until `call` is answered or has a `waiting` reply, or until the
 * logic has news, or until `until_ms`. May return sooner. `call` may be NULL. `is_imminent` says
 * that the answer is expected at once, which makes it worth reading on this thread. */
void pump_wait(struct pump *pump, const struct call *call, int64_t until_ms, bool is_imminent);

#endif

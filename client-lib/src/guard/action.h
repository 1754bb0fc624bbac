/* The caller's own work under the guard's newest hold. */
#ifndef GUARD_ACTION_H
#define GUARD_ACTION_H

#include "client-lib/src/guard/guard.h"

struct action {
    copyhold_action callbacks;
    bool has_run;
};

enum status action_read(struct guard *guard, const copyhold_action *theirs, struct action *action);

/* Fails too if the lease did not last. */
enum status action_run(struct guard *guard, struct action *action);

/* Ends what the action left running, if it ran. Comes before the release. */
void action_stop(const struct action *action);

#endif

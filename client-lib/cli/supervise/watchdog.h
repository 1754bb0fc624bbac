/* A separate process that keeps a process group from running past a deadline.
 *
 * It does so whatever becomes of the process that started it, and it alone stops and continues the
 * group, so that a late SIGCONT can never undo a SIGSTOP. If that process dies, it kills the group.
 */
#ifndef CLI_WATCHDOG_H
#define CLI_WATCHDOG_H

#include <copyhold.h>
#include <stdatomic.h>
#include <sys/types.h>

/* Memory that both processes share. After changing it, call watchdog_wake(). */
struct leash {
    atomic_int group;          /* The process group, or 0. */
    atomic_llong run_until_ms; /* The group is stopped from then, on the clock of now_ms(). */
    atomic_bool resume;        /* The terminal stopped the group: continue it when it may run. */
    atomic_bool was_stopped;   /* Set by the watchdog as each pause begins. */
};

struct watchdog {
    pid_t pid;
    int socket;          /* Wakes it. Its closing tells it that we have died. */
    struct leash *leash; /* NULL if it has not been started. */
};

/* Call this before there are other threads, or a connection that the watchdog would keep open. */
copyhold_status watchdog_start(struct watchdog *watchdog);
void watchdog_wake(const struct watchdog *watchdog);
bool watchdog_lives(const struct watchdog *watchdog);
void watchdog_dismiss(struct watchdog *watchdog);

#endif

/* Lends the controlling terminal to a program that runs in a process group of its own. */
#ifndef CLI_TERMINAL_H
#define CLI_TERMINAL_H

#include <stdbool.h>
#include <sys/types.h>

struct terminal {
    int descriptor; /* -1 if there is no terminal. */
    bool wanted;    /* The program should have it whenever it runs and we are in the foreground. */
    bool lent;      /* It has it now. */
};

/* An `interactive` program wants the terminal from the start, if stdin and stdout are it. Any other
 * gets it when it first needs it, so that a pager at the end of our pipeline keeps it till then. */
struct terminal terminal_open(bool interactive);
void terminal_close(struct terminal *terminal);

bool terminal_is_ours(const struct terminal *terminal);

/* Safe after fork(). */
void terminal_give(const struct terminal *terminal, pid_t group);

/* Lends it to `group` if it is wanted, or with 0 takes it back. */
void terminal_lend(struct terminal *terminal, pid_t group);

/* The program was stopped by `number`. Stops our own job too if the shell should know, and returns
 * whether the program is then to be continued. */
bool terminal_follow_stop(struct terminal *terminal, int number);

#endif

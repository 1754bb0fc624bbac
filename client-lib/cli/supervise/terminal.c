/* Job control, as a shell would do it for the program. */
#include "client-lib/cli/supervise/terminal.h"

#include "client-lib/cli/signals.h"

#include <fcntl.h>
#include <unistd.h>

struct terminal terminal_open(bool interactive)
{
    struct terminal terminal = {
        .descriptor = open("/dev/tty", O_RDWR | O_CLOEXEC),
        .wanted = interactive && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO),
    };
    if (terminal.descriptor >= 0)
        signals_set_caught(SIGTSTP, true);
    return terminal;
}

void terminal_close(struct terminal *terminal)
{
    if (terminal->descriptor < 0)
        return;
    terminal_lend(terminal, 0);
    signals_set_caught(SIGTSTP, false);
    close(terminal->descriptor);
}

bool terminal_is_ours(const struct terminal *terminal)
{
    return terminal->descriptor >= 0 && tcgetpgrp(terminal->descriptor) == getpgrp();
}

void terminal_give(const struct terminal *terminal, pid_t group)
{
    /* From the background, tcsetpgrp() would stop the caller with SIGTTOU. */
    sigset_t blocked, before;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTTOU);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    tcsetpgrp(terminal->descriptor, group);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void terminal_lend(struct terminal *terminal, pid_t group)
{
    if (group && terminal->wanted && terminal_is_ours(terminal)) {
        terminal_give(terminal, group);
        terminal->lent = true;
    } else if (!group && terminal->lent) {
        terminal_give(terminal, getpgrp());
        terminal->lent = false;
    }
}

bool terminal_follow_stop(struct terminal *terminal, int number)
{
    if (terminal->descriptor < 0 || number == SIGSTOP)
        return false;
    if (number != SIGTSTP) {
        terminal->wanted = true;
        if (terminal_is_ours(terminal))
            return true;
    }
    terminal_lend(terminal, 0);
    signals_set_caught(SIGTSTP, false);
    kill(0, number); /* Returns after `fg` or `bg`. */
    signals_set_caught(SIGTSTP, true);
    return true;
}

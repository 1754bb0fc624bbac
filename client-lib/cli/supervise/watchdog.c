/* The watchdog process. */
#include "client-lib/cli/supervise/watchdog.h"

#include "client-lib/cli/util.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* poll() does not count the time that a machine is suspended, so no sleep may be long. */
enum { LONGEST_SLEEP_MS = 100 };

/* When a stopped group loses the last parent that it has elsewhere in its session, the kernel
 * continues it. A child of ours in the group keeps the wrapper's death from doing that. */
static pid_t plant_anchor(pid_t group)
{
    pid_t anchor = fork();
    if (anchor == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (;;)
            pause();
    }
    if (anchor > 0)
        setpgid(anchor, group);
    return anchor;
}

static void pull_anchor(pid_t *anchor)
{
    if (*anchor > 0) {
        kill(*anchor, SIGKILL);
        waitpid(*anchor, NULL, 0);
    }
    *anchor = 0;
}

/* Returns false once the wrapper has gone. */
static bool doze(int socket, int64_t timeout_ms)
{
    struct pollfd wrapper = {.fd = socket, .events = POLLIN};
    if (timeout_ms <= 0 || timeout_ms > LONGEST_SLEEP_MS)
        timeout_ms = LONGEST_SLEEP_MS;
    char bytes[256];
    return poll(&wrapper, 1, (int)timeout_ms) <= 0 || read(socket, bytes, sizeof bytes) > 0;
}

static void keep_watch(struct leash *leash, int socket)
{
    pid_t stopped = 0, anchor = 0;
    int64_t left_ms;
    do {
        left_ms = leash->run_until_ms - now_ms();
        pid_t group = leash->group;
        if (anchor > 0 && waitpid(anchor, NULL, WNOHANG) == anchor)
            anchor = 0;
        if (group && left_ms <= 0) {
            /* Every time round, in case someone else has continued it. */
            kill(-group, SIGSTOP);
            if (stopped != group) {
                leash->was_stopped = true;
                pull_anchor(&anchor);
                anchor = plant_anchor(group);
            }
            stopped = group;
        } else if (stopped || atomic_exchange(&leash->resume, false)) {
            if (group)
                kill(-group, SIGCONT);
            pull_anchor(&anchor);
            stopped = 0;
        }
    } while (doze(socket, left_ms));

    pid_t group = leash->group;
    if (group)
        kill(-group, SIGKILL);
    pull_anchor(&anchor);
}

static _Noreturn void become_watchdog(struct leash *leash, int socket)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    prctl(PR_SET_NAME, "lease-watchdog"); /* Out of the way of `killall copyhold`. */
    for (int descriptor = 0; descriptor <= STDERR_FILENO; descriptor++)
        close(descriptor);
    keep_watch(leash, socket);
    _exit(0);
}

copyhold_status watchdog_start(struct watchdog *watchdog)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail(COPYHOLD_IO, "cannot start the watchdog: %s", strerror(errno));
    struct leash *leash =
        mmap(NULL, sizeof *leash, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    must(leash == MAP_FAILED ? NULL : leash);

    pid_t pid = fork();
    if (pid == 0) {
        close(ends[0]);
        become_watchdog(leash, ends[1]);
    }
    int cause = errno;
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        munmap(leash, sizeof *leash);
        return fail(COPYHOLD_IO, "cannot start the watchdog: %s", strerror(cause));
    }
    /* A signal to the wrapper's whole group must not reach it. */
    setpgid(pid, pid);
    *watchdog = (struct watchdog){.pid = pid, .socket = ends[0], .leash = leash};
    return COPYHOLD_OK;
}

void watchdog_wake(const struct watchdog *watchdog)
{
    send(watchdog->socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool watchdog_lives(const struct watchdog *watchdog)
{
    siginfo_t news = {0};
    return waitid(P_PID, (id_t)watchdog->pid, &news, WEXITED | WNOHANG | WNOWAIT) == 0 &&
           !news.si_pid;
}

void watchdog_dismiss(struct watchdog *watchdog)
{
    if (!watchdog->leash)
        return;
    close(watchdog->socket);
    kill(watchdog->pid, SIGKILL);
    while (waitpid(watchdog->pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    munmap(watchdog->leash, sizeof *watchdog->leash);
    watchdog->leash = NULL;
}

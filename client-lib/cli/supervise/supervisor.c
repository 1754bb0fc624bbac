/* The main thread's part in running a program: start it, wait for it, and end what it leaves. */
#include "client-lib/cli/supervise/supervisor.h"

#include "client-lib/cli/output.h"
#include "client-lib/cli/progress.h"
#include "client-lib/cli/signals.h"
#include "client-lib/cli/supervise/spawn.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    DEFAULT_WAIT_MS = 600000,
    DEFAULT_GRACE_MS = 2000,
    LAST_WORDS_MS = 1000,
    TICK_MS = 50,
    SLOW_DEATH_MS = 5000,
};

copyhold_status supervisor_open(struct supervisor *supervisor, struct call *call)
{
    *supervisor = (struct supervisor){
        .call = call,
        .environment = environment_copy(),
        .grace_ms = DEFAULT_GRACE_MS,
    };
    const char *connect_file = call->options[OPTION_CONNECT].text;
    if (connect_file) {
        /* In full, since the program may change its directory. */
        char *path = absolute_path(connect_file);
        supervisor_export(supervisor, "COPYHOLD_CONNECT", path);
        free(path);
    }
    copyhold_status status = COPYHOLD_OK;
    if (call->program) {
        /* Orphans of the group come to us, so seeing it gone does not depend on init's reaping. */
        prctl(PR_SET_CHILD_SUBREAPER, 1);
        status = watchdog_start(&supervisor->watchdog);
    }
    return status ? status : call_connect(call);
}

void supervisor_close(struct supervisor *supervisor)
{
    supervisor_stop(supervisor);
    watchdog_dismiss(&supervisor->watchdog);
    words_free(supervisor->environment);
}

void supervisor_export(struct supervisor *supervisor, const char *name, const char *value)
{
    environment_set(&supervisor->environment, name, value);
}

static bool may_run(const struct supervisor *supervisor)
{
    return now_ms() < supervisor->watchdog.leash->run_until_ms;
}

static void signal_all(const struct supervisor *supervisor, int number)
{
    pid_t group = supervisor->watchdog.leash->group;
    if (group)
        kill(-group, number);
    if (supervisor->child && getpgid(supervisor->child) != group)
        kill(supervisor->child, number);
}

static void resume(const struct supervisor *supervisor)
{
    supervisor->watchdog.leash->resume = true;
    watchdog_wake(&supervisor->watchdog);
}

/* Reaps what has exited, and returns whether anything is left. An empty group is forgotten at
 * once, because its number may be given to a stranger. */
static bool anything_remains(struct supervisor *supervisor)
{
    struct leash *leash = supervisor->watchdog.leash;
    if (supervisor->child && waitpid(supervisor->child, NULL, WNOHANG) != 0)
        supervisor->child = 0;
    for (pid_t pid; leash->group && (pid = waitpid(-leash->group, NULL, WNOHANG)) > 0;)
        if (pid == supervisor->child)
            supervisor->child = 0;
    if (leash->group && kill(-leash->group, 0) < 0 && errno == ESRCH)
        leash->group = 0;
    return leash->group || supervisor->child;
}

/* A process that is stuck in the kernel, as on a dead NFS mount, may yet finish a write. */
static void await_death(struct supervisor *supervisor)
{
    int64_t began_ms = now_ms();
    int64_t patience_ms =
        SLOW_DEATH_MS + call_number(supervisor->call, OPTION_WAIT, DEFAULT_WAIT_MS);
    for (bool said = false; anything_remains(supervisor); signals_sleep(TICK_MS / 10)) {
        int group = supervisor->watchdog.leash->group;
        signal_all(supervisor, SIGKILL);
        watchdog_wake(&supervisor->watchdog);
        if (now_ms() - began_ms > patience_ms) {
            output_error(
                format("process group %d will not end; leaving the lease to expire", group));
            _exit(COPYHOLD_IO);
        }
        if (now_ms() - began_ms > SLOW_DEATH_MS && !said) {
            output_notice("waiting for process group %d, which has been killed, to end", group);
            said = true;
        }
    }
}

void supervisor_stop(struct supervisor *supervisor)
{
    if (!supervisor->watchdog.leash)
        return;
    if (anything_remains(supervisor) && may_run(supervisor)) {
        signal_all(supervisor, SIGTERM);
        int64_t deadline_ms = now_ms() + supervisor->grace_ms;
        while (anything_remains(supervisor) && may_run(supervisor) && now_ms() < deadline_ms)
            signals_sleep(TICK_MS / 10);
    }
    await_death(supervisor);
    minder_stop(&supervisor->minder);
}

static copyhold_status mind(struct supervisor *supervisor, const copyhold_lease *lease)
{
    struct minder *minder = &supervisor->minder;
    if (!lease)
        supervisor->watchdog.leash->run_until_ms = INT64_MAX;
    if (!lease || lease == minder->lease)
        return COPYHOLD_OK;
    supervisor_stop(supervisor);
    if (!supervisor->token_hidden)
        supervisor_export(supervisor, "COPYHOLD_TOKEN",
                          number_phrase((int64_t)copyhold_lease_token(lease)).text);
    minder->lease = lease;
    minder->watchdog = &supervisor->watchdog;
    minder->patience_ms = call_number(supervisor->call, OPTION_WAIT, DEFAULT_WAIT_MS);
    return minder_start(minder);
}

static bool copies(const struct supervisor *supervisor)
{
    return supervisor->call->command->program == PROGRAM_COPIES;
}

static void forward_signals(const struct supervisor *supervisor)
{
    for (int number; (number = signals_take());) {
        /* These two ask a program for something, such as a checkpoint, and would kill its helpers.
         */
        if (number == SIGUSR1 || number == SIGUSR2) {
            kill(supervisor->child, number);
            continue;
        }
        signal_all(supervisor, number);
        /* A stopped program cannot answer, and a copy's answer is not the command's. */
        if (number != SIGTSTP && (copies(supervisor) || !may_run(supervisor)))
            signals_interrupt(number);
    }
}

/* Why the program may not start or go on, if there is a reason. */
static copyhold_status check(struct supervisor *supervisor)
{
    if (signals_interruption())
        return fail(COPYHOLD_INTERRUPTED, "interrupted");
    if (!watchdog_lives(&supervisor->watchdog))
        return fail(COPYHOLD_IO, "the watchdog process was killed");
    copyhold_status status = minder_check(&supervisor->minder);
    if (status || !supervisor->job || !(status = copyhold_job_check(supervisor->job)))
        return status;
    /* The program may have reported the failure itself, and be about to exit with its cause. */
    if (!supervisor->job_ended_ms)
        supervisor->job_ended_ms = now_ms();
    return supervisor->child && now_ms() - supervisor->job_ended_ms < LAST_WORDS_MS ? COPYHOLD_OK
                                                                                    : status;
}

/* Reaps the group's orphans too. Returns whether the program itself has exited or stopped. */
static bool poll_child(const struct supervisor *supervisor, int *how)
{
    pid_t pid, group = supervisor->watchdog.leash->group;
    while (group && (pid = waitpid(-group, how, WNOHANG)) > 0)
        if (pid == supervisor->child)
            return true;
    return waitpid(supervisor->child, how, WNOHANG | WUNTRACED) > 0;
}

static copyhold_status await_exit(struct supervisor *supervisor, struct terminal *terminal,
                                  int *how)
{
    for (;; signals_sleep(TICK_MS)) {
        forward_signals(supervisor);
        bool changed = poll_child(supervisor, how);
        if (changed && !WIFSTOPPED(*how)) {
            supervisor->child = 0;
            return COPYHOLD_OK;
        }
        bool resuming = changed && terminal_follow_stop(terminal, WSTOPSIG(*how));
        copyhold_status status = check(supervisor);
        if (status)
            return status;
        /* While the group is stopped, Ctrl-C must reach someone who can act on it. */
        terminal_lend(terminal, may_run(supervisor) ? supervisor->watchdog.leash->group : 0);
        if (resuming)
            resume(supervisor);
    }
}

static copyhold_status judge(struct call *call, const char *name, int how, int start_errno)
{
    call->program_exit = WIFEXITED(how) ? WEXITSTATUS(how) : 128 + WTERMSIG(how);
    if (start_errno)
        return fail(COPYHOLD_IO, "cannot run %s: %s", name, strerror(start_errno));
    if (WIFSIGNALED(how))
        return fail(COPYHOLD_IO, "%s was killed by signal %d (%s)", name, WTERMSIG(how),
                    strsignal(WTERMSIG(how)));
    if (call->program_exit)
        return fail(COPYHOLD_IO, "%s exited with status %d", name, call->program_exit);
    return COPYHOLD_OK;
}

static copyhold_status see_through(struct supervisor *supervisor, struct spawn *spawn,
                                   struct terminal *terminal)
{
    struct call *call = supervisor->call;
    supervisor->child = spawn->pid;
    int how = 0;
    copyhold_status status = await_exit(supervisor, terminal, &how);
    int start_errno = spawn_finish(spawn);
    call->stdout_taken |= !copies(supervisor) && !start_errno;
    if (status) {
        char *cause = format("%s", copyhold_last_error());
        supervisor_stop(supervisor);
        status = fail(status, "ended %s: %s", spawn->words[0], cause);
        free(cause);
        return status;
    }
    anything_remains(supervisor);
    /* Ctrl-C went to the program's group alone, but was meant for the script that runs us too. */
    if (terminal->lent && WIFSIGNALED(how) && WTERMSIG(how) == SIGINT)
        kill(0, SIGINT);
    call->self_explanatory = supervisor->transparent && !start_errno && WIFEXITED(how) && how != 0;
    return judge(call, spawn->words[0], how, start_errno);
}

copyhold_status supervisor_run(struct supervisor *supervisor, const copyhold_lease *lease,
                               char **words)
{
    supervisor->call->program_exit = 0;
    copyhold_status status = mind(supervisor, lease);
    if (status)
        return status;
    struct spawn spawn = {
        .words = words,
        .environment = supervisor->environment,
        .to_stderr = copies(supervisor) && call_has(supervisor->call, OPTION_JSON),
    };
    if (!copies(supervisor))
        progress_clear();

    signals_divert(true);
    struct terminal terminal = terminal_open(!copies(supervisor));
    status = check(supervisor);
    if (!status)
        status = spawn_start(&spawn, supervisor->watchdog.leash, &terminal);
    if (!status)
        status = see_through(supervisor, &spawn, &terminal);
    terminal_close(&terminal);
    signals_divert(false);
    for (int number; (number = signals_take());)
        if (number != SIGTSTP && number != SIGUSR1 && number != SIGUSR2)
            signals_interrupt(number);
    return status;
}

static copyhold_status run_program(void *context, const copyhold_lease *lease)
{
    struct supervisor *supervisor = context;
    return supervisor_run(supervisor, lease, supervisor->call->program);
}

static copyhold_status run_copy(void *context, const copyhold_lease *lease, const char *source,
                                const char *destination)
{
    struct supervisor *supervisor = context;
    /* A name must not be taken for one of the program's options. */
    char *safe_source = format("%s%s", source[0] == '-' ? "./" : "", source);
    const struct placeholder names[] = {{"{src}", safe_source}, {"{dst}", destination}, {0}};
    char **words = words_fill(supervisor->call->program, names);
    copyhold_status status = supervisor_run(supervisor, lease, words);
    words_free(words);
    free(safe_source);
    return status;
}

static void stop(void *context)
{
    supervisor_stop(context);
}

copyhold_action supervisor_action(struct supervisor *supervisor)
{
    return (copyhold_action){sizeof(copyhold_action), supervisor, run_program, stop};
}

copyhold_copier supervisor_copier(struct supervisor *supervisor)
{
    supervisor->token_hidden = true;
    return (copyhold_copier){sizeof(copyhold_copier), supervisor, run_copy, stop};
}

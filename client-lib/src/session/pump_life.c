/* Starting and stopping pumps, and seeing them through fork() and exit().
 *
 * A fork() waits for every pump's lock, so that the child gets whole structures, and none of
 * OpenSSL's locks held by a thread that it does not have. */
#include "client-lib/src/session/pump_state.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, pump) registry = LIST_HEAD_INITIALIZER(registry);
static int fork_handlers_result;

static void before_fork(void)
{
    pthread_mutex_lock(&registry_lock);
    for (struct pump *pump = LIST_FIRST(&registry); pump; pump = LIST_NEXT(pump, registered))
        pthread_mutex_lock(&pump->lock);
}

static void after_fork(void)
{
    for (struct pump *pump = LIST_FIRST(&registry); pump; pump = LIST_NEXT(pump, registered))
        pthread_mutex_unlock(&pump->lock);
    pthread_mutex_unlock(&registry_lock);
}

static void after_fork_in_child(void)
{
    for (struct pump *pump = LIST_FIRST(&registry); pump; pump = LIST_NEXT(pump, registered)) {
        link_disown(&pump->link);
        if (pump->bell != -1)
            close(pump->bell);
        pump->bell = -1;
        if (!pump->is_stopping)
            *pump->is_forked = true;
    }
    after_fork();
}

static void install_fork_handlers(void)
{
    fork_handlers_result = pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

/* At exit OpenSSL may free its tables while our threads still run. If we are the first to use it
 * we ask it not to; if not, sessions that use it end just before. */
static void before_openssl_goes(void)
{
    /* Not for ever, since exit() may have been called by a signal handler, over a held lock. */
    struct timespec limit = {.tv_sec = time(NULL) + 2};
    if (pthread_mutex_timedlock(&registry_lock, &limit) != 0)
        return;
    for (struct pump *pump = LIST_FIRST(&registry); pump; pump = LIST_NEXT(pump, registered)) {
        if (pthread_mutex_timedlock(&pump->lock, &limit) != 0)
            continue;
        if (pump->link.context && !pump->is_stopping) {
            pump_hang_up(pump, &(struct error){STATUS_DENIED, "the process is exiting"});
            link_free(&pump->link);
        }
        pthread_mutex_unlock(&pump->lock);
    }
    pthread_mutex_unlock(&registry_lock);
}

/* Needs the registry's lock. */
static void prepare_openssl(void)
{
    static bool is_prepared;
    is_prepared = is_prepared || (OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL) &&
                                  OPENSSL_atexit(before_openssl_goes));
}

void pump_destroy(struct pump *pump)
{
    pthread_mutex_lock(&registry_lock);
    LIST_REMOVE(pump, registered);
    link_free(&pump->link);
    if (pump->bell != -1)
        close(pump->bell);
    pthread_mutex_unlock(&registry_lock);
    pthread_mutex_destroy(&pump->lock);
    free(pump);
}

/* Returns 0 or an errno. The thread blocks every signal: they are the program's, not ours. */
static int start_thread(struct pump *pump)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int number = pthread_create(&pump->thread, NULL, pump_run, pump);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return number;
}

enum status pump_start(struct logic *logic, const char *connect_path, bool *is_forked,
                       struct pump **pump, struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_fork_handlers);
    struct pump *made = fork_handlers_result ? NULL : calloc(1, sizeof *made);
    if (!made)
        return error_no_memory(error);
    made->logic = logic;
    made->is_forked = is_forked;
    made->connect_path = connect_path;
    connect_file_pins(logic->file, made->pins);
    pthread_mutex_init(&made->lock, NULL);
    TAILQ_INIT(&made->sleepers);

    pthread_mutex_lock(&registry_lock);
    if (logic->file->tls && *logic->file->pin)
        prepare_openssl();
    LIST_INSERT_HEAD(&registry, made, registered);
    made->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int number = made->bell == -1 ? errno : start_thread(made);
    pthread_mutex_unlock(&registry_lock);
    if (number) {
        pump_destroy(made);
        return error_from_errno(error, number, "cannot start the session's thread");
    }
    *pump = made;
    return STATUS_OK;
}

void pump_stop(struct pump *pump)
{
    if (*pump->is_forked) {
        pump_destroy(pump);
        return;
    }
    pump_lock(pump);
    pthread_t thread = pump->thread;
    bool is_resolving = pump->is_resolving;
    pump->is_stopping = true;
    pump_ring(pump);
    pthread_mutex_unlock(&pump->lock);
    if (is_resolving) { /* It frees the pump when its lookup returns. */
        pthread_detach(thread);
        return;
    }
    pthread_join(thread, NULL);
    pump_destroy(pump);
}

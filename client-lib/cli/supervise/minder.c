/* The thread that follows a lease on the watchdog's behalf. */
#include "client-lib/cli/supervise/minder.h"

#include "client-lib/cli/output.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

enum { LONGEST_SLEEP_MS = 50, SHORTEST_LEAD_MS = 5, LONGEST_LEAD_MS = 500 };

static void note_doubt(struct minder *minder, copyhold_state state)
{
    if (state == COPYHOLD_VALID)
        minder->doubted_since_ms = 0;
    else if (!minder->doubted_since_ms)
        minder->doubted_since_ms = now_ms();
}

/* The group is stopped ahead of the doubt, so there can be a pause that the lease never shows. */
static void announce_pause(struct minder *minder, copyhold_state state)
{
    struct leash *leash = minder->watchdog->leash;
    bool was_stopped = atomic_exchange(&leash->was_stopped, false);
    if (!minder->paused && (was_stopped || state == COPYHOLD_IN_DOUBT)) {
        minder->paused = true;
        output_notice("the lease is in doubt: the program is stopped until the server answers");
    }
    if (minder->paused && state == COPYHOLD_VALID && now_ms() < leash->run_until_ms) {
        minder->paused = false;
        output_notice("the lease has survived: the program continues");
    }
}

static void follow(struct minder *minder)
{
    struct leash *leash = minder->watchdog->leash;
    int64_t until_ms = 0;
    copyhold_state state = copyhold_lease_state(minder->lease, &until_ms);
    /* A busy machine may be slow to run the watchdog, so it gets a twentieth of the TTL. */
    int64_t lead_ms = (until_ms - now_ms()) / 20;
    if (lead_ms > minder->lead_ms)
        minder->lead_ms = lead_ms < LONGEST_LEAD_MS ? lead_ms : LONGEST_LEAD_MS;
    until_ms -= minder->lead_ms;
    /* Only a valid lease can buy the group more time. */
    if (until_ms < leash->run_until_ms ||
        (until_ms > leash->run_until_ms && state == COPYHOLD_VALID)) {
        leash->run_until_ms = until_ms;
        watchdog_wake(minder->watchdog);
    }
    if (state == COPYHOLD_ENDED) {
        minder->verdict = COPYHOLD_LOST;
        return;
    }
    note_doubt(minder, state);
    announce_pause(minder, state);
    if (minder->doubted_since_ms && now_ms() - minder->doubted_since_ms >= minder->patience_ms)
        minder->verdict = COPYHOLD_UNREACHABLE;
}

static void *run(void *context)
{
    struct minder *minder = context;
    struct pollfd quit = {.fd = minder->quit[0], .events = POLLIN};
    int sleep_ms = minder->lead_ms < LONGEST_SLEEP_MS ? (int)minder->lead_ms : LONGEST_SLEEP_MS;
    while (!minder->verdict && poll(&quit, 1, sleep_ms) <= 0)
        follow(minder);
    return NULL;
}

copyhold_status minder_start(struct minder *minder)
{
    minder->verdict = COPYHOLD_OK;
    minder->doubted_since_ms = 0;
    minder->paused = false;
    minder->lead_ms = SHORTEST_LEAD_MS;
    follow(minder);
    int cause = pipe2(minder->quit, O_CLOEXEC) < 0 ? errno : 0;
    if (!cause) {
        /* Signals stay with the main thread. This also lets it print while CMD has the terminal. */
        sigset_t all, before;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        cause = pthread_create(&minder->thread, NULL, run, minder);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        if (!cause)
            return COPYHOLD_OK;
        close(minder->quit[0]);
        close(minder->quit[1]);
    }
    minder->lease = NULL;
    return fail(COPYHOLD_IO, "cannot start a thread: %s", strerror(cause));
}

void minder_stop(struct minder *minder)
{
    if (!minder->lease)
        return;
    close(minder->quit[1]);
    pthread_join(minder->thread, NULL);
    close(minder->quit[0]);
    minder->lease = NULL;
}

copyhold_status minder_check(const struct minder *minder)
{
    if (!minder->lease || !minder->verdict)
        return COPYHOLD_OK;
    if (minder->verdict == COPYHOLD_LOST)
        return copyhold_lease_check(minder->lease, NULL);
    return fail(COPYHOLD_UNREACHABLE, "the server was unreachable for longer than --wait (%s)",
                duration_phrase(minder->patience_ms).text);
}

#include "server/crew.h"

#include <pthread.h>
#include <uv.h>

enum {
    /* A chore loses the helm when two looks in a row have seen it. */
    LOOK_NS = 4 * 1000 * 1000,
    /* Past this, working on while the disk is busy gains more than the wake-ups cost. */
    SLOW_CHORE_NS = 600 * 1000,
    CHORES_AVERAGED = 16,
};

struct crew {
    crew_steer *steer;
    void *context;

    uv_mutex_t lock; /* Guards the rest. */
    uv_cond_t call;  /* To the thread that keeps watch. */
    bool is_manned;  /* A thread is at the helm, and not at a chore. */
    pthread_t helmsman;
    uint64_t chores; /* How many have begun. */
    uint64_t began_ns;
    int64_t usual_ns; /* What a chore takes. */
    bool is_dozing;   /* The watch waits for a call, since there have been no chores. */
    bool is_over;
};

static bool chores_are_slow(const struct crew *crew)
{
    return crew->usual_ns > SLOW_CHORE_NS;
}

void crew_begin_chore(struct crew *crew)
{
    uv_mutex_lock(&crew->lock);
    crew->is_manned = false;
    crew->chores++;
    crew->began_ns = uv_hrtime();
    bool calls = crew->is_dozing || chores_are_slow(crew);
    uv_mutex_unlock(&crew->lock);
    if (calls)
        uv_cond_signal(&crew->call);
}

bool crew_end_chore(struct crew *crew)
{
    uv_mutex_lock(&crew->lock);
    /* One freak, such as a checkpoint, should not make them all count as slow. */
    int64_t took_ns = (int64_t)(uv_hrtime() - crew->began_ns), most_ns = 3 * SLOW_CHORE_NS;
    crew->usual_ns += ((took_ns < most_ns ? took_ns : most_ns) - crew->usual_ns) / CHORES_AVERAGED;
    bool keeps_helm = pthread_equal(crew->helmsman, pthread_self());
    crew->is_manned |= keeps_helm;
    uv_mutex_unlock(&crew->lock);
    return keeps_helm;
}

/* Needs the lock. Returns true once this thread has the helm, and false if the work is over. */
static bool keep_watch(struct crew *crew)
{
    for (uint64_t seen = UINT64_MAX; !crew->is_over;) {
        bool is_same = crew->chores == seen;
        if (!crew->is_manned && (is_same || chores_are_slow(crew))) {
            crew->is_manned = true;
            crew->helmsman = pthread_self();
            return true;
        }
        seen = crew->chores;
        crew->is_dozing = is_same;
        if (crew->is_dozing)
            uv_cond_wait(&crew->call, &crew->lock);
        else
            (void)!uv_cond_timedwait(&crew->call, &crew->lock, LOOK_NS);
        crew->is_dozing = false;
    }
    return false;
}

/* Needs the lock. */
static void take_turn(struct crew *crew)
{
    uv_mutex_unlock(&crew->lock);
    bool is_over = crew->steer(crew, crew->context);
    uv_mutex_lock(&crew->lock);
    crew->is_over |= is_over;
    if (is_over)
        uv_cond_signal(&crew->call);
}

static void *stand_watches(void *argument)
{
    struct crew *crew = argument;
    uv_mutex_lock(&crew->lock);
    while (keep_watch(crew))
        take_turn(crew);
    uv_mutex_unlock(&crew->lock);
    return NULL;
}

enum status crew_run(crew_steer *steer, void *context, struct error *error)
{
    struct crew crew = {steer, context, .is_manned = true, .helmsman = pthread_self()};
    pthread_t mate;
    int number = -uv_mutex_init(&crew.lock);
    if (!number)
        number = -uv_cond_init(&crew.call);
    if (!number)
        number = pthread_create(&mate, NULL, stand_watches, &crew);
    if (number)
        return error_from_errno(error, number, "cannot start a second thread");

    uv_mutex_lock(&crew.lock);
    take_turn(&crew);
    uv_mutex_unlock(&crew.lock);
    stand_watches(&crew);
    pthread_join(mate, NULL);
    uv_cond_destroy(&crew.call);
    uv_mutex_destroy(&crew.lock);
    return STATUS_OK;
}

#include "tests/sim/world/faults.h"

#include "tests/sim/models/client.h"
#include "tests/sim/models/server.h"
#include "tests/sim/models/uploads.h"
#include "tests/sim/world/tally.h"

enum {
    STEPS_FOR_EACH_STRIKE = 100,
    MOST_STRIKES = 6,               /* Of each kind in a run, so that some work gets done. */
    LONG_OUTAGE_US = 16 * US_PER_S, /* Longer than a client waits for a silent server. */
};

static const struct {
    unsigned chances;
    const char *text;
} kinds[] = {
#define X(name, chances, text) {chances, text},
    FAULT_TABLE(X)
#undef X
};

static struct plan {
    unsigned chances[FAULT_KINDS]; /* 0 if this run has none of that kind. */
    unsigned strikes[FAULT_KINDS];
    unsigned total_strikes;
    unsigned mean_steps; /* Between those that can strike anywhere. */
    uint64_t next_step;
} plan;

const char *fault_name(enum fault fault)
{
    return kinds[fault].text;
}

void faults_begin(void)
{
    static const unsigned mildness[] = {1, 2, 2, 4}; /* In halves. */
    plan = (struct plan){.mean_steps = STEPS_FOR_EACH_STRIKE * ANY_OF(mildness) / 2};
    plan.next_step = random_below(plan.mean_steps);
    if (one_in(50))
        return;
    for (enum fault fault = 0; fault < (s3_kind ? FAULT_KINDS : FAULT_HIDDEN_ERROR); fault++)
        if (one_in(2))
            plan.chances[fault] = kinds[fault].chances * ANY_OF(mildness) / 2 + 1;
}

void faults_stop(void)
{
    trace("faults stop");
    for (enum fault fault = 0; fault < FAULT_KINDS; fault++)
        plan.chances[fault] = 0;
}

bool fault_strikes(enum fault fault)
{
    if (!plan.chances[fault] || !one_in(plan.chances[fault]))
        return false;
    trace("FAULT: %s", kinds[fault].text);
    tally->faults[fault]++;
    plan.total_strikes++;
    if (++plan.strikes[fault] == MOST_STRIKES * (fault == FAULT_STALE_VIEW ? 10 : 1))
        plan.chances[fault] = 0;
    return true;
}

bool fault_has_struck(enum fault fault)
{
    return plan.strikes[fault] > 0;
}

bool faults_have_struck(void)
{
    return plan.total_strikes > 0;
}

int64_t fault_span_us(void)
{
    int64_t ttl_us = world.ttl_ms * US_PER_MS;
    return one_in(2) ? random_scale(500, ttl_us) : random_between(ttl_us / 2, 3 * ttl_us);
}

/* Of one client or all, from one server or both, in one direction or both. */
static void partition(struct client *victim)
{
    int64_t until_us = world.now_us + (one_in(16) ? LONG_OUTAGE_US : fault_span_us());
    uint64_t links = one_in(2) ? UINT64_MAX : random_below(UINT64_MAX);
    bool is_of_all = one_in(4);
    for (struct client *client = clients; client; client = client->next)
        for (int link = 0; link < 2 * MAX_SERVERS && (is_of_all || client == victim); link++)
            if (links >> link & 1)
                client->blocked_until_us[link / 2][link % 2] = until_us;
    trace("%s cut off until %.6f", is_of_all ? "all" : victim->node.name,
          (double)until_us / US_PER_S);
}

static void strike(enum fault fault, struct client *victim)
{
    switch (fault) {
    case FAULT_CLIENT_CRASH:
        return client_crash(victim);
    case FAULT_CLIENT_PAUSE:
        return client_pause(victim);
    case FAULT_SERVER_CRASH:
        return servers_crash_one();
    case FAULT_SERVER_PAUSE:
        return servers_pause_one();
    case FAULT_CUT:
        return client_cut(victim);
    case FAULT_PARTITION:
        return partition(victim);
    default:
        world.wall_offset_ms = world.wall_offset_ms == 1 ? 60 * 60 * 1000 : 1;
    }
}

void faults_after_step(void)
{
    if (world.step < plan.next_step)
        return;
    plan.next_step = world.step + 1 + random_below(2 * (uint64_t)plan.mean_steps);
    enum fault fault = (enum fault)random_below(FAULT_DATE_STEP + 1);
    struct client *victim = clients_choose();
    if (victim && fault_strikes(fault))
        strike(fault, victim);
}

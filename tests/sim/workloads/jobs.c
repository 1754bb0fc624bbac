/* Jobs whose ranks are processes of their own. All have one name, so launches collide. */
#include "tests/sim/workloads/workload.h"
#include "tests/sim/world/fiber.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_RANKS = 3 };

struct launch {
    int32_t world, restart;
    int64_t number; /* The version to publish, or COPYHOLD_NO_VERSION to meet. */
};

struct rank {
    struct client *client;
    const struct launch *launch;
    int32_t rank;
};

/* One rank's arrival at a gather. Its value is its index here. */
static struct arrival {
    uint64_t attempt;
    int32_t rank;
    bool has_timed_out;
    bool has_passed;             /* Someone has been given its value. */
    uint8_t company[MOST_RANKS]; /* With these. */
} arrivals[UINT8_MAX];
static uint8_t arrival_count;

static struct {
    bool has_succeeded;   /* Some run of the step has. */
    bool is_acknowledged; /* Some call has said so. */
} once;

void jobs_workload_begin(void)
{
    arrival_count = 0;
    memset(&once, 0, sizeof once);
}

static void check_opening(const copyhold_job *job, uint8_t ours, const copyhold_value *values)
{
    uint8_t company[MOST_RANKS] = {0};
    for (int32_t rank = 0; rank < copyhold_job_world(job); rank++) {
        promise(JOBS, values[rank].count == 1, "a barrier opened without rank %d", rank);
        company[rank] = (uint8_t)values[rank].bytes[0];
    }
    promise(JOBS, company[copyhold_job_rank(job)] == ours, "a rank got an earlier gather's values");
    for (int32_t rank = 0; rank < copyhold_job_world(job); rank++) {
        struct arrival *arrival = &arrivals[company[rank]];
        promise(JOBS, arrival->attempt == copyhold_job_attempt(job) && arrival->rank == rank,
                "a barrier counted an arrival from another attempt or rank");
        promise(JOBS, !arrival->has_timed_out, "a barrier counted rank %d, which timed out", rank);
        promise(JOBS, !arrival->has_passed || !memcmp(arrival->company, company, sizeof company),
                "one arrival of rank %d opened a barrier twice", rank);
        arrival->has_passed = true;
        memcpy(arrival->company, company, sizeof company);
    }
}

static bool gather(struct task *task, copyhold_job *job)
{
    uint8_t ours = arrival_count++;
    struct arrival *arrival = &arrivals[ours];
    *arrival = (struct arrival){copyhold_job_attempt(job), copyhold_job_rank(job)};
    copyhold_value *values;
    copyhold_status status = copyhold_gather(job, "epoch", &ours, 1, &values, &task->wait);
    bool has_passed = task_judge(task, "copyhold_gather", status);
    if (has_passed)
        check_opening(job, ours, values);
    copyhold_free(values);
    arrival->has_timed_out = status == COPYHOLD_TIMEOUT;
    promise(DURABILITY, !arrival->has_timed_out || !arrival->has_passed,
            "rank %d timed out at a barrier that had opened for the others", arrival->rank);
    tally->feats[FEAT_GATHER] += has_passed;
    return has_passed;
}

static copyhold_status run_step(void *context, const copyhold_lease *lease)
{
    (void)context;
    promise(JOBS, !once.is_acknowledged || copyhold_lease_state(lease, NULL) != COPYHOLD_VALID,
            "a step runs again after its success was acknowledged");
    task_linger();
    if (one_in(3))
        return copyhold_fail(COPYHOLD_INCOMPLETE, "the step failed");
    once.has_succeeded = true;
    tally->feats[FEAT_ONCE]++;
    return COPYHOLD_OK;
}

static bool run_once(struct task *task, copyhold_job *job)
{
    copyhold_action action = {sizeof action, NULL, run_step};
    if (!TRY(task, copyhold_once, job, "prepare", false, &action, &task->wait))
        return false;
    promise(JOBS, once.has_succeeded, "a step is said to be done, and no run of it succeeded");
    return once.is_acknowledged = true;
}

static bool meet(struct task *task, copyhold_job *job)
{
    if (one_in(4) && !run_once(task, job))
        return false;
    for (int round = 0; round < 3; round++) {
        if (one_in(3))
            task_linger();
        if (!gather(task, job) && one_in(2))
            return false;
    }
    return true;
}

static void work(struct task *task, const struct rank *rank)
{
    const struct launch *launch = rank->launch;
    copyhold_job_options options = {sizeof options, "job",           rank->rank,
                                    launch->world,  launch->restart, &task->wait};
    copyhold_job *job;
    bool is_well = TRY(task, copyhold_join, task->session, &options, &job);
    if (is_well && launch->number == COPYHOLD_NO_VERSION)
        is_well = meet(task, job);
    else if (is_well)
        tally->feats[FEAT_COLLECTIVE] += is_well = task_publish_share(task, job, launch->number);
    copyhold_leave(job, is_well ? NULL : "it gave up");
}

static void run_rank(void *subject)
{
    const struct rank *rank = subject;
    if (one_in(3))
        task_linger();
    if (client_connect(rank->client)) {
        struct task task;
        task_init(&task, rank->client);
        if (!one_in(4))
            task.wait.timeout_ms = 4 * world.ttl_ms;
        work(&task, rank);
    }
    client_retire(rank->client);
}

static void launch_job(int64_t number)
{
    struct launch launch = {one_in(5) ? MOST_RANKS : 2, one_in(8), number};
    struct rank ranks[MOST_RANKS];
    for (int32_t i = 0; i < launch.world; i++) {
        ranks[i] = (struct rank){client_new(), &launch, i};
        fiber_start(&ranks[i].client->node, run_rank, &ranks[i]);
    }
    fiber_join();
}

void task_meet(struct task *task)
{
    client_exit(task->client);
    launch_job(COPYHOLD_NO_VERSION);
}

void task_publish_together(struct task *task)
{
    int64_t number = task_next_number(task);
    client_exit(task->client);
    launch_job(number);
}

/* The shape of a run: a few clients work through faults, the faults stop, and then one clears up.
 */
#include "tests/sim/workloads/workload.h"

#include "tests/sim/world/fiber.h"

#include <inttypes.h>

enum { STORM_TTLS = 25 };

struct mix {
    const char *name;
    int most_tasks;       /* Of each client. */
    task_body *tasks[16]; /* Repeated for weight. */
};

static const struct mix mixes[] = {
    {"leases",
     6,
     {task_lock, task_lock, task_lock, task_lock_twice, task_detached, task_revoke, task_revoke,
      task_put_within}},
    {"files",
     5,
     {task_put, task_put, task_put_tree, task_update, task_write, task_get, task_get, task_get_tree,
      task_remove, task_remove, task_gc, task_lock, task_revoke}},
    {"rewrites", 5, {task_put, task_put, task_update, task_get, task_remove, task_gc}},
    {"streams",
     4,
     {task_put, task_put, task_put, task_put_tree, task_abort_stream, task_hold_file,
      task_hold_file, task_hold_file, task_remove, task_gc, task_lock, task_revoke}},
    {"transfers",
     5,
     {task_put, task_put, task_put_tree, task_put_changes, task_put_changes, task_copy, task_copy,
      task_move, task_move, task_move, task_move, task_hold_file, task_remove, task_gc,
      task_revoke}},
    {"versions",
     3,
     {task_publish, task_publish, task_publish, task_publish_together, task_draft, task_switch,
      task_switch, task_pin, task_fetch, task_collect, task_meddle, task_tag, task_drop,
      task_adopt_if_needed}},
    {"open versions",
     4,
     {task_publish, task_publish, task_publish, task_draft, task_switch, task_hold_version,
      task_hold_version, task_hold_version, task_collect, task_drop}},
    {"jobs", 2, {task_meet, task_meet, task_meet, task_publish_together}},
    {"everything",
     3,
     {task_lock, task_detached, task_revoke, task_put, task_put_tree, task_update, task_get,
      task_remove, task_gc, task_publish, task_pin, task_fetch, task_collect, task_meet,
      task_hold_file}},
};

/* A late request to delete does harm only if the file has been put again. */
static const struct mix removals = {"removals", 10, {task_put, task_remove}};

static const struct mix *mix;
static struct event calm, backup;

static bool is_interrupted(void *context)
{
    const struct task *task = context;
    return world.now_us >= task->interrupt_us;
}

void task_init(struct task *task, struct client *client)
{
    static const int64_t waits_in_half_ttls[] = {0, 1, 4, 12, 12, 12};
    *task = (struct task){client,
                          client->session,
                          world.step,
                          .wait = COPYHOLD_WAIT_INIT,
                          .files = COPYHOLD_FILE_OPTIONS_INIT,
                          .versions = COPYHOLD_VERSION_OPTIONS_INIT};
    task->wait.timeout_ms = ANY_OF(waits_in_half_ttls) * world.ttl_ms / 2;
    task->wait.context = task;
    task->wait.notice = client_notice;
    if (one_in(12)) {
        task->wait.interrupted = is_interrupted;
        task->interrupt_us = world.now_us + random_scale(1000, 256 * US_PER_MS);
    }
    task->files.wait = &task->wait;
    task->versions.files = &task->files;
}

bool task_judge(struct task *task, const char *call, copyhold_status status)
{
    if (task->client->is_dead)
        return false;
    trace("== %s: %s", call, status ? copyhold_last_error() : "ok");
    if (status)
        waits_check_failure(status, copyhold_last_error());
    promise(PROGRESS, !status || !task->must_succeed, "after the faults, %s fails: %s", call,
            copyhold_last_error());
    return !status;
}

void task_linger(void)
{
    fiber_sleep(random_scale(1000, 2 * world.ttl_ms * US_PER_MS));
}

static void work(void *subject)
{
    struct client *client = subject;
    size_t kinds = 0;
    while (mix->tasks[kinds])
        kinds++;
    for (int64_t left = random_between(2, mix->most_tasks); left > 0; left--) {
        if (one_in(2))
            task_linger();
        if (!client_connect(client))
            continue;
        struct task task;
        task_init(&task, client);
        mix->tasks[random_below(kinds)](&task);
        if (one_in(6))
            client_exit(client);
    }
    client_retire(client);
}

static void on_calm(void *unused)
{
    (void)unused;
    faults_stop();
}

static void on_backup(void *unused)
{
    (void)unused;
    servers_back_up();
}

static void direct(void *is_over)
{
    event_set(&backup, random_scale(1000, 4 * world.ttl_ms * US_PER_MS));
    event_set(&calm, STORM_TTLS * world.ttl_ms * US_PER_MS);
    for (int64_t count = random_between(2, 3); count > 0; count--) {
        struct client *client = client_new();
        fiber_start(&client->node, work, client);
    }
    fiber_join();
    event_cancel(&calm);
    event_cancel(&backup);
    faults_stop();
    aftermath_run(client_running());
    *(bool *)is_over = true;
}

void workload_start(bool *is_over)
{
    mix = s3_kind && one_in(4) ? &removals : &ANY_OF(mixes);
    trace("workload: %s; TTL %" PRId64 "ms; %zu server(s)", mix->name, world.ttl_ms,
          servers_count());
    calm = (struct event){.fire = on_calm};
    backup = (struct event){.fire = on_backup};
    leases_workload_begin();
    files_workload_begin();
    jobs_workload_begin();
    fiber_start(&client_new()->node, direct, is_over);
}

/* Once the faults have stopped: all that was left half done can be finished, nothing stays behind,
 * and the series survives its operator. */
#include "proto/common/path.h"
#include "tests/sim/models/rows.h"
#include "tests/sim/workloads/workload.h"
#include "tests/sim/world/fiber.h"

#include <inttypes.h>

enum { TIMEOUT_MS = 60 * 1000 };

static bool is_quiet(void)
{
    return storage_is_settled() && rows_count(LEDGER__ROW__KIND_SESSION) == 0 &&
           rows_count(LEDGER__ROW__KIND_LEASE) == 0;
}

void aftermath_await_quiet(void)
{
    int64_t deadline_us = world.now_us + TIMEOUT_MS * US_PER_MS;
    while (!is_quiet()) {
        promise(PROGRESS, world.now_us < deadline_us, "%zu sessions and %zu leases never end",
                rows_count(LEDGER__ROW__KIND_SESSION), rows_count(LEDGER__ROW__KIND_LEASE));
        fiber_sleep(world.ttl_ms * US_PER_MS / 2);
    }
}

struct task *task_calmly(struct task *task)
{
    task_init(task, task->client);
    task->must_succeed = true;
    task->wait.interrupted = NULL;
    task->wait.timeout_ms = TIMEOUT_MS;
    return task;
}

void client_connect_patiently(struct client *client)
{
    int64_t deadline_us = world.now_us + TIMEOUT_MS * US_PER_MS;
    while (!client_connect(client))
        promise(PROGRESS, world.now_us < deadline_us, "no server serves: %s",
                copyhold_last_error());
}

static bool exists(const char *key)
{
    return name_of(key)->state->kind != STORE_MISSING;
}

/* On S3 a folder goes with its last file, though the removal of that may be unfinished. */
static bool needs_gc(const char *key)
{
    const struct history *history = histories;
    while (history && !(history->record && history->record->n_unfinished > 0 &&
                        path_covers(key, history->record->path)))
        history = history->next;
    return history || exists(key);
}

static void check_no_leftovers(void)
{
    promise(PROGRESS, !uploads_any_left(), "gc has left an upload at %s", uploads_any_left()->path);
    const struct name *top = name_of("/");
    for (const struct name *name = top; name; name = name_after(name, top))
        promise(PROGRESS, !name->is_scratch || name->state->kind == STORE_MISSING, "gc has left %s",
                name->path);
    files_check_finished("/");
}

static void check_described(void)
{
    promise(NO_LOCK_IN, lock_in_pointer() == versions_current(),
            "after gc the pointer names version %" PRId64 ", and %" PRId64 " is current",
            lock_in_pointer(), versions_current());
    for (int64_t number = 0; number < 32; number++)
        promise(NO_LOCK_IN, lock_in_has_manifest(number) == versions_is_published(number),
                "after gc version %" PRId64 " has a manifest or is published, but not both",
                number);
}

void aftermath_run(struct client *client)
{
    aftermath_await_quiet();
    client_connect_patiently(client);
    client_exit(client);
    aftermath_await_quiet();
    client_connect_patiently(client);

    struct task task = {client};
    if (needs_gc(FOLDER)) {
        task_get(task_calmly(&task)); /* Before any repair: a reader needs none. */
        task_gc(task_calmly(&task));
        task_get(task_calmly(&task));
        task_get_tree(task_calmly(&task));
        if (one_in(3))
            task_recall_file(&task);
    }
    if (needs_gc(SERIES)) {
        task_calmly(&task);
        TRY(&task, copyhold_gc, task.session, SERIES, &task.versions, NULL);
        check_described();
        if (one_in(3))
            task_recall_version(&task);
    }
    check_no_leftovers();
    if (one_in(4)) {
        task_put(task_calmly(&task));
        if (exists(SERIES))
            task_publish(task_calmly(&task));
    }
    if (versions_current() != COPYHOLD_NO_VERSION) {
        task_fetch(task_calmly(&task));
        operator_run(client);
    } else if (one_in(4)) {
        mishap_run_on_file(&task);
    }
    client_retire(client);
}

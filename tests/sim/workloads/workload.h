/* What clients do, through copyhold.h alone. Each task is a few calls, and checks their results. */
#ifndef SIM_WORKLOAD_H
#define SIM_WORKLOAD_H

#include "tests/sim/models/client.h"
#include "tests/sim/models/local.h"
#include "tests/sim/models/uploads.h"
#include "tests/sim/promises/promises.h"
#include "tests/sim/world/tally.h"

#define FOLDER "hdfs:///d"
#define TREE FOLDER "/t"

/* One thread's turn at something. */
struct task {
    struct client *client;
    copyhold_session *session;
    uint64_t step;     /* When it began. */
    bool must_succeed; /* The faults are over, and it has no rivals. */
    int64_t interrupt_us;
    copyhold_wait wait;
    copyhold_file_options files;
    copyhold_version_options versions;
};

typedef void task_body(struct task *task);

/* The task's options point into it, so it may not be moved. */
void task_init(struct task *task, struct client *client);

/* Checks and traces a call's result. True if it succeeded in a process that still lives. */
bool task_judge(struct task *task, const char *call, copyhold_status status);
#define TRY(task, function, ...) task_judge(task, #function, function(__VA_ARGS__))

/* Spends from a moment to a TTL or two. */
void task_linger(void);

/* Runs the whole of one seed's work, and ends with `is_over` set. */
void workload_start(bool *is_over);

/* leases.c */
void leases_workload_begin(void);
task_body task_lock, task_lock_twice, task_detached, task_revoke, task_put_within;

/* files.c */
void files_workload_begin(void);
const char *task_choose_key(void);
void task_put_file(struct task *task, const char *key, struct content *content);
bool task_judge_read(struct task *task, copyhold_status status);
task_body task_put, task_put_tree, task_put_changes, task_update, task_write, task_get,
    task_get_tree, task_remove, task_copy, task_move, task_gc;

/* streams.c */
task_body task_abort_stream, task_hold_file, task_hold_version, task_recall_file,
    task_recall_version;

/* A put and a get by way of a stream. The caller judges the result. */
copyhold_status task_stream_file(struct task *task, const char *key, const struct content *content);
copyhold_status task_read_through(struct task *task, const char *key,
                                  const struct content **content);

/* versions.c */
task_body task_publish, task_draft, task_switch, task_pin, task_fetch, task_collect, task_meddle,
    task_tag, task_drop, task_adopt_if_needed;
bool task_publish_share(struct task *task, copyhold_job *job, int64_t number);
int64_t task_next_number(struct task *task);
void task_await_version(void);

/* jobs.c */
void jobs_workload_begin(void);
task_body task_publish_together, task_meet;

/* aftermath.c */
void aftermath_run(struct client *client);

/* Starts the task afresh, as one that has all the time it needs and must succeed. */
struct task *task_calmly(struct task *task);
void client_connect_patiently(struct client *client);

/* Until every session and lease has ended, and no change is on its way to the store. */
void aftermath_await_quiet(void);

/* series_calls.c: calls on a series when there are no faults, each judged by what storage holds. */

void series_calls_begin(void);

/* Makes some change. With `may_refuse` it may fail instead, and must then have changed nothing. */
void series_call_change(struct task *task, bool may_refuse);

/* With `may_refuse` it may be refused for a SHA-256. */
void series_call_read(struct task *task, bool may_refuse);

/* The versions on storage, and on record since the last adoption, are sealed with SHA-256. */
bool series_calls_use_sha256(void);

/* Publishes a version with SHA-256. */
void series_call_publish_with_sha256(struct task *task);

/* Some version on storage, or -1. */
int64_t shelf_choose(const struct shelf *shelf, bool may_be_current);
bool shelf_is_tagged(const struct shelf *shelf, int64_t number);

/* mishaps.c: damages a healthy series, or a file, by hand, and sees that calls refuse. */
void mishap_run(struct task *task);
void mishap_run_on_file(struct task *task);

/* operator.c */
void operator_erase(const char *key);
void operator_write(const char *key, const struct content *content);
void operator_copy(const char *from, const char *to);
void operator_run(struct client *client);

#endif

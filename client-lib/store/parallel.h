/* Runs the items of a batch on several threads, on behalf of the thread that called the library.
 *
 * The user's callbacks may run only on that thread, so it stays behind to relay: progress and
 * notices from the workers, and interruption to them. Workers block every signal. */
#ifndef STORE_PARALLEL_H
#define STORE_PARALLEL_H

#include "client-lib/store/store.h"

enum { MAX_WORKERS = 64 };

/* What a task uses in place of the store's settings. */
struct store_worker {
    unsigned index; /* Below MAX_WORKERS and unique among running tasks: picks a connection. */
    const struct deadline *deadline; /* Interrupted, too, once another item has failed. */
    void (*moved)(void *context, int64_t count_bytes); /* May be NULL. */
    void *moved_context;
    struct chunk_tables *tables; /* Keeps the tables of its seals. If NULL, they have none. */
};

void worker_moved(const struct store_worker *worker, int64_t count_bytes);

/* A copy of `worker` that reports no progress, for reading that is not the transfer itself. */
struct store_worker worker_quiet(const struct store_worker *worker);

/* The worker that stands for the calling thread. */
struct store_worker worker_inline(const struct store_settings *settings);

typedef enum status parallel_task(void *context, size_t item, const struct store_worker *worker,
                                  struct error *error);

/* Calls `task` for each item below `count`, on `settings->parallel` threads, or `usual_workers` if
 * that is 0. The first failure stops the rest and is the result. No task is running on return.
 * One item, or one worker, needs no thread. */
enum status parallel_run(const struct store_settings *settings, unsigned usual_workers,
                         size_t count, parallel_task *task, void *context, struct error *error);

/* Starting a transfer takes about as long as moving a megabyte or two. */
enum { LEAST_PART_BYTES = 16 * 1024 * 1024 };

/* Only on the calling thread is `in_parts` true, so it may then use every connection. */
typedef enum status file_mover(void *context, const struct store_worker *worker, size_t item,
                               bool in_parts, struct error *error);

/* Moves a batch of files, given their sizes. Those that would leave connections idle if they had
 * only one go first, one by one and in parts. The rest go side by side. */
enum status parallel_move_files(const struct store_settings *settings, unsigned workers,
                                const uint64_t *sizes, size_t count, file_mover *move,
                                void *context, struct error *error);

/* One task that goes on after its caller has returned, as a stream's do. Its worker's `index` means
 * nothing, and it reports no progress. Exactly one of the last two calls ends it. */
struct worker_pool;
enum status background_start(const struct store_settings *settings, parallel_task *task,
                             void *context, struct worker_pool **running, struct error *error);

/* Waits for it, and gives its result. If the caller is interrupted, so is the task. */
enum status background_finish(struct worker_pool **running, const struct store_settings *settings,
                              struct error *error);

/* Interrupts it, and waits for it. Both calls set *running to NULL, and then do nothing. */
void background_cancel(struct worker_pool **running);

#endif

/* Usage: api THREADS SECONDS
 *
 * Cycles through the public C API, each thread with a session and a path of its own. The library
 * does not wait for the answer to a release, so it shares a commit with the next acquire. */
#include "tests/bench/latency.h"

#include <copyhold.h>
#include <pthread.h>

enum { MAX_THREADS = 1024 };

static struct worker {
    pthread_t thread;
    copyhold_session *session;
    char path[64];
    struct latencies latencies;
} workers[MAX_THREADS];

static int64_t deadline_ns;

static void check(copyhold_status status)
{
    if (status) {
        fprintf(stderr, "api: %s\n", copyhold_last_error());
        exit(1);
    }
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    copyhold_lease_request request = COPYHOLD_LEASE_REQUEST_INIT;
    request.paths = &(const char *){worker->path};
    request.path_count = 1;
    for (int64_t began_ns; (began_ns = now_ns()) < deadline_ns;) {
        copyhold_lease *lease;
        check(copyhold_acquire(worker->session, &request, &lease));
        check(copyhold_release(lease));
        latencies_add(&worker->latencies, now_ns() - began_ns);
    }
    return NULL;
}

int main(int count, char **words)
{
    unsigned long threads = count == 3 ? strtoul(words[1], NULL, 10) : 0;
    if (threads == 0 || threads > MAX_THREADS)
        check(copyhold_fail(COPYHOLD_INVALID, "usage: api THREADS SECONDS"));
    for (unsigned i = 0; i < threads; i++) {
        snprintf(workers[i].path, sizeof workers[i].path, "hdfs:///api/shard-%05u", i);
        check(copyhold_connect(NULL, &workers[i].session));
    }

    int64_t start_ns = now_ns();
    deadline_ns = start_ns + (int64_t)(strtod(words[2], NULL) * 1e9);
    for (unsigned i = 0; i < threads; i++)
        pthread_create(&workers[i].thread, NULL, work, &workers[i]);
    for (unsigned i = 0; i < threads; i++)
        pthread_join(workers[i].thread, NULL);
    int64_t elapsed_ns = now_ns() - start_ns;

    static struct latencies all;
    for (struct worker *worker = workers; worker < workers + threads; worker++) {
        for (size_t i = 0; i < worker->latencies.count; i++)
            latencies_add(&all, worker->latencies.each_ns[i]);
        check(copyhold_close(worker->session));
    }
    latencies_print(&all, elapsed_ns);
    return 0;
}

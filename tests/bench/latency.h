/* How long each round took, and the line of JSON that sums them up. */
#ifndef BENCH_LATENCY_H
#define BENCH_LATENCY_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

struct latencies {
    int64_t *each_ns;
    size_t count, capacity;
};

static inline int64_t now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static inline void latencies_add(struct latencies *all, int64_t took_ns)
{
    if (all->count == all->capacity) {
        all->capacity = 2 * all->capacity + 1024;
        int64_t *grown = realloc(all->each_ns, all->capacity * sizeof *grown);
        if (!grown)
            abort();
        all->each_ns = grown;
    }
    all->each_ns[all->count++] = took_ns;
}

static inline int latencies_order(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

static inline void latencies_print(struct latencies *all, int64_t elapsed_ns)
{
    size_t count = all->count, middle = count / 2, high = count * 99 / 100;
    if (count > 0)
        qsort(all->each_ns, count, sizeof *all->each_ns, latencies_order);
    printf("{\"count\": %zu, \"per_second\": %.1f, \"p50_us\": %.1f, \"p99_us\": %.1f}\n", count,
           (double)count * 1e9 / (double)elapsed_ns, count ? (double)all->each_ns[middle] / 1e3 : 0,
           count ? (double)all->each_ns[high] / 1e3 : 0);
    fflush(stdout);
}

#endif

/* Cuts a batch into calls: one for each group, and more where a command line would be too long. */
#include "client-lib/store/hadoop/hadoop.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    USUAL_JVMS = 4,
    ARGUMENT_OVERHEAD_BYTES = 128, /* Pointers, a scratch folder's name, a separator. */
    MOST_COMMAND_BYTES = 1024 * 1024,
};

struct plan {
    struct store *store;
    const struct hadoop_batch *batch;
    struct order *orders;
    size_t *starts; /* The first order of each call, and then the number of orders. */
};

void hadoop_describe_path(void *items, struct order *order)
{
    order->path = ((const char *const *)items)[order->item];
}

static int compare_orders(const void *left, const void *right)
{
    const struct order *a = left, *b = right;
    int by_group = span_compare(&a->group, &b->group);
    return by_group ? by_group : (a->item > b->item) - (a->item < b->item);
}

/* Returns the number of calls. */
static size_t cut(const struct plan *plan, size_t count)
{
    /* The environment and Hadoop's class path take from the same allowance. */
    size_t allowed_bytes = (size_t)MIN(sysconf(_SC_ARG_MAX) / 2, MOST_COMMAND_BYTES);
    size_t root_bytes = strlen(((const struct hadoop_store *)plan->store)->root);
    size_t calls = 0, used_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        const struct order *order = &plan->orders[i];
        /* At worst, each byte is escaped as three. */
        size_t bytes = 3 * strlen(order->path) + 2 * root_bytes + ARGUMENT_OVERHEAD_BYTES;
        if (i == 0 || order->alone || used_bytes + bytes > allowed_bytes ||
            span_compare(&order->group, &order[-1].group) != 0) {
            plan->starts[calls++] = i;
            used_bytes = 0;
        }
        used_bytes += bytes;
    }
    plan->starts[calls] = count;
    return calls;
}

static enum status run_call(void *context, size_t call, const struct worker *worker,
                            struct error *error)
{
    const struct plan *plan = context;
    size_t first = plan->starts[call];
    return plan->batch->call(plan->store, plan->batch->items, plan->orders + first,
                             plan->starts[call + 1] - first, worker, error);
}

static enum status run_plan(struct plan *plan, struct error *error)
{
    const struct hadoop_batch *batch = plan->batch;
    size_t count = 0;
    for (size_t i = 0; i < batch->count; i++) {
        plan->orders[count] = (struct order){.item = i};
        batch->describe(batch->items, &plan->orders[count]);
        count += plan->orders[count].path != NULL;
    }
    qsort(plan->orders, count, sizeof *plan->orders, compare_orders);
    struct store_settings settings = plan->store->settings;
    if (batch->in_order)
        settings.parallel = 1;
    return parallel_run(&settings, USUAL_JVMS, cut(plan, count), run_call, plan, error);
}

enum status hadoop_run_batch(struct store *store, const struct hadoop_batch *batch,
                             struct error *error)
{
    struct plan plan = {store, batch, calloc(batch->count + 1, sizeof *plan.orders),
                        calloc(batch->count + 1, sizeof *plan.starts)};
    enum status status =
        plan.orders && plan.starts ? run_plan(&plan, error) : error_no_memory(error);
    free(plan.orders);
    free(plan.starts);
    return status;
}

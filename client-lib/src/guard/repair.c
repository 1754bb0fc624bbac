/* Takes over unfinished commits, and finishes them. */
#include "client-lib/src/guard/repair.h"

#include "client-lib/src/guard/change.h"

static enum status repair_keys(struct guard *guard, const struct list *keys, size_t *count)
{
    struct change change = {.root = keys->at[0], .is_repair = true};
    enum status status = change_lease(guard, &change, keys);

    /* Someone else may have been quicker, and then there is nothing to do. */
    change.items = change.unfinished.items;
    if (!status && change.items.count > 0) {
        status = change_prepare(guard, &change);
        if (!status)
            status = change_apply(guard, &change);
    }
    if (!status && count)
        *count += change.items.count;
    status = change_end(guard, &change, status);
    if (status == STATUS_DENIED)
        return guard_fail(guard, STATUS_INCOMPLETE,
                          "%s is incomplete: its writer died after the commit, and you may not "
                          "finish the write (%s); `copyhold get` can read it meanwhile",
                          guard_show(guard, change.root), guard->error.message);
    return status;
}

enum status repair_items(struct guard *guard, const struct list *items, size_t *count)
{
    struct list keys = items_keys(guard, items);
    enum status status = guard_check(guard);
    for (size_t first = 0; first < keys.count && !status;) {
        struct list some = {keys.at + first, guard_keys_that_fit(&keys, first)};
        struct arena mark = guard->arena;
        status = repair_keys(guard, &some, count);
        arena_rewind(&guard->arena, &mark);
        first += some.count;
    }
    return status;
}

enum status repair_path(struct guard *guard, size_t *count)
{
    struct arena mark = guard->arena;
    struct list keys = records_one_key(guard, guard->key);
    struct records records;
    enum status status =
        records_list(guard, (struct records_query){&keys, .only_unfinished = true}, &records);
    for (size_t i = 0; i < records.above.count && !status; i++) {
        const struct item *item = records.above.at[i];
        if (item->record->n_unfinished > 0)
            list_add(&guard->arena, &records.items, item);
    }
    if (!status)
        status = repair_items(guard, &records.items, count);
    arena_rewind(&guard->arena, &mark);
    return status;
}

enum status repair_and_acquire(struct guard *guard, bool shared, struct hold *hold)
{
    struct list keys = records_one_key(guard, guard->key);
    for (int attempt = 0; attempt < MAX_REPAIRS; attempt++) {
        enum status status = guard_acquire(guard, &keys, shared, hold);
        if (status || !lease_grant(hold->lease)->unfinished)
            return status;
        guard_release(guard, hold, STATUS_OK);
        status = repair_path(guard, NULL);
        if (status)
            return status;
    }
    return repair_gave_up(guard->key, &guard->error);
}

enum status repair_gave_up(const char *key, struct error *error)
{
    return error_set(error, STATUS_INCOMPLETE,
                     "%s still has an unfinished write after %d repairs; its writers keep dying, "
                     "and `copyhold history` names them",
                     key, MAX_REPAIRS);
}

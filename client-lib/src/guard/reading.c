/* Downloads files until they match their seals. */
#include "client-lib/src/guard/reading.h"

#include "client-lib/src/guard/records.h"
#include "client-lib/src/guard/spool.h"
#include "client-lib/store/digest.h"

#include <stdlib.h>

enum status reading_select(struct guard *guard, const struct list *items, struct list *files)
{
    for (size_t i = 0; i < items->count; i++) {
        const struct item *item = items->at[i];
        if (item->state == COPYHOLD_FILE_DIRTY)
            return guard_fail(guard, STATUS_INCOMPLETE,
                              "%s is dirty: a write in place began and was not sealed; write it "
                              "again, remove it, or accept it with `copyhold adopt`",
                              guard_show(guard, item->real_key));
        if (item->state == COPYHOLD_FILE_UNVERIFIED && guard->options.sealed)
            return guard_fail(guard, STATUS_INCOMPLETE,
                              "%s has no seal, so nothing says that it is whole; if you trust it, "
                              "seal it with `copyhold adopt`",
                              guard_show(guard, item->real_key));
        if (item->state != COPYHOLD_FILE_FOLDER)
            list_add(&guard->arena, files, item);
    }
    return guard_check(guard);
}

static enum status download(struct guard *guard, const struct list *items)
{
    for (size_t i = 0; i < items->count; i++) {
        struct item *item = items->at[i];
        item->file = (struct store_file){
            .path = item->file.path,
            .local = item->file.local,
            .seal.has_sha256 = item->seal.has_sha256,
            .is_sealed = item->state != COPYHOLD_FILE_UNVERIFIED,
        };
    }
    enum status status = items_run(guard, store_download, items);
    for (size_t i = 0; i < items->count && !status; i++) {
        struct item *item = items->at[i];
        struct seal found = item->file.seal;
        if (item->file.verdict != STORE_WHOLE)
            continue;
        if (item->state == COPYHOLD_FILE_UNVERIFIED)
            item->seal = found;
        item->found_bytes = found.size_bytes;
        item->file.seal = item->seal;
        verdict_of_seal(&item->file, &found);
        if (item->file.verdict != STORE_WHOLE)
            guard_moved(guard, -(int64_t)found.size_bytes);
    }
    return status;
}

/* Tries each place that an unfinished commit may have left a file in, and then its final name. */
static enum status read_once(struct guard *guard, struct list *pending)
{
    for (size_t n = 0;; n++) {
        struct list staged = {0};
        for (size_t i = 0; i < pending->count; i++) {
            struct item *item = pending->at[i];
            const char *place = records_nth_place(guard, item, n);
            item->file.path = key_path(place ? place : item->key);
            item->file.verdict = STORE_NO_FILE;
            if (place)
                list_add(&guard->arena, &staged, item);
        }
        enum status status = download(guard, staged.count ? &staged : pending);
        if (!status)
            items_drop_whole(pending);
        if (status || staged.count == 0)
            return status;
    }
}

static const char *advise(struct guard *guard, const struct list *pending, size_t total)
{
    size_t missing = 0;
    for (size_t i = 0; i < pending->count; i++) {
        const struct item *item = pending->at[i];
        missing += item->record && item->file.verdict == STORE_NO_FILE;
    }
    if (missing < total)
        return "";
    const char *name = guard_show(guard, guard->location.real_key);
    return arena_printf(&guard->arena,
                        "if %s was emptied or deleted by hand, `copyhold forget %s` drops the "
                        "server's record of it",
                        name, name);
}

enum status reading_run(struct guard *guard, const struct list *files, int64_t limit_ms)
{
    struct list pending = {0};
    for (size_t i = 0; i < files->count; i++)
        list_add(&guard->arena, &pending, files->at[i]);
    enum status status = read_once(guard, &pending);

    /* Only now: containers with host names of their own may well share one local disk. */
    for (size_t i = 0; i < pending.count && !status; i++)
        status = item_check_shared(guard, pending.at[i]);

    struct backoff backoff = backoff_start(&guard->store_patience, limit_ms);
    while (pending.count > 0 && !status) {
        struct arena mark = guard->arena;
        status = items_await(guard, &backoff, &pending, advise(guard, &pending, files->count));
        if (!status)
            status = read_once(guard, &pending);
        arena_rewind(&guard->arena, &mark);
    }
    return status ? status : guard_check_holds(guard);
}

int64_t reading_audit_limit_ms(const struct guard *guard)
{
    return guard->wait.timeout_ms < 0 ? 0 : guard->patience.store_wait_ms;
}

enum status reading_text(struct guard *guard, const char *key, const char **text, size_t *count)
{
    struct list files = {0};
    struct item *item = item_add(guard, &files, key, COPYHOLD_FILE_UNVERIFIED);
    if (!item)
        return guard_no_memory(guard);
    char *bytes = NULL;
    enum status status = spool_name(guard, &item->file.local);
    if (!status)
        status = reading_run(guard, &files, reading_audit_limit_ms(guard));
    if (!status)
        status = spool_read(guard, item->file.local, &bytes, count);
    if (status)
        return status;
    *text = bytes;
    return arena_defer(&guard->arena, free, bytes) ? STATUS_OK : guard_no_memory(guard);
}

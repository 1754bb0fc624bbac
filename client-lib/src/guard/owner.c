/* Reads owner files. One names us only if it has exactly the bytes that we would write, so that a
 * later format is safely taken for another's. */
#include "client-lib/src/guard/owner.h"

#include "client-lib/src/guard/item.h"
#include "client-lib/src/guard/names.h"
#include "client-lib/store/digest.h"
#include "proto/json.h"

#include <string.h>

const char *owner_text(struct guard *guard)
{
    const char *server = session_welcome(guard->session)->server;
    struct buffer text = {0};
    json_append(&text, json_pack("{s:i,s:s}", "format", 1, "server", server), JSON_SORT_KEYS);
    return arena_printf(&guard->arena, "%s\n", arena_take(&guard->arena, buffer_take(&text)));
}

static enum status read_owners(struct guard *guard, const struct list *folders, struct list *files)
{
    const char *ours = owner_text(guard);
    struct seal seal = {strlen(ours), digest_crc32c(ours, strlen(ours))};
    for (size_t i = 0; i < folders->count; i++) {
        const char *key = arena_join(&guard->arena, folders->at[i], OWNER_FILE);
        struct item *item = item_add(guard, files, key, COPYHOLD_FILE_SEALED);
        if (!item)
            return guard_no_memory(guard);
        item->seal = seal;
        item->file = (struct store_file){.path = key_path(key), .is_sealed = true};
    }

    /* Most folders have none, and a look is far cheaper than a download. */
    struct list found = {0};
    enum status status = items_look(guard, files);
    for (size_t i = 0; i < files->count && !status; i++)
        if (((struct item *)files->at[i])->kind == STORE_FILE)
            list_add(&guard->arena, &found, files->at[i]);

    /* These bytes are no part of what the caller is moving. */
    const char *reported = guard->progress.path;
    guard->progress.path = NULL;
    if (!status)
        status = items_run(guard, store_download, &found);
    guard->progress.path = reported;
    return status;
}

static enum owner judge(const struct item *item)
{
    if (item->kind != STORE_FILE || item->file.verdict == STORE_NO_FILE)
        return OWNER_NONE;
    bool is_ours = item->file.verdict == STORE_WHOLE && seal_matches(&item->seal, &item->file.seal);
    return is_ours ? OWNER_US : OWNER_OTHER;
}

enum status owner_of(struct guard *guard, const char *folder, enum owner *owner)
{
    struct list files = {0};
    enum status status = read_owners(guard, &(struct list){(void **)&folder, 1}, &files);
    *owner = status || files.count == 0 ? OWNER_NONE : judge(files.at[0]);
    return status;
}

static enum status check_all(struct guard *guard, const struct list *folders)
{
    struct arena mark = guard->arena;
    struct list files = {0};
    enum status status = read_owners(guard, folders, &files);
    for (size_t i = 0; i < files.count && !status; i++) {
        if (judge(files.at[i]) != OWNER_OTHER)
            continue;
        const char *series = guard_show(guard, folders->at[i]);
        status = guard_fail(guard, STATUS_CONFLICT,
                            "the series %s belongs to another server, which its " OWNER_FILE
                            " names; connect to that one, or if it is gone for good, run "
                            "`copyhold adopt %s`",
                            series, series);
    }
    arena_rewind(&guard->arena, &mark);
    return status;
}

enum status owner_check(struct guard *guard, const struct list *folders)
{
    if (guard->owner_is_settled)
        return STATUS_OK;
    enum status status = check_all(guard, folders);
    if (status != STATUS_DENIED && status != STATUS_INVALID)
        return status;

    /* A ".copyhold" that we may not read, or whose path would be too long, is no series of ours
     * to respect. It must not hide the others. */
    for (size_t i = 0; i < folders->count; i++) {
        status = check_all(guard, &(struct list){folders->at + i, 1});
        if (status && status != STATUS_DENIED && status != STATUS_INVALID)
            return status;
    }
    return STATUS_OK;
}

enum status owner_check_above(struct guard *guard, const char *key)
{
    struct list folders = {0};
    list_add_ancestors(&guard->arena, &folders, key);
    list_add(&guard->arena, &folders, key);
    return owner_check(guard, &folders);
}

/* The public reads: copyhold_get(), copyhold_get_bytes(), copyhold_read(), copyhold_verify(),
 * copyhold_list() and copyhold_stat().
 *
 * A read takes a shared lease, finds out what is beneath its path (inventory.h), and downloads
 * it (download.h). A get then moves the files into place (local_install.h). */
#include "client-lib/src/guard/get.h"

#include "client-lib/src/guard/download.h"
#include "client-lib/src/guard/guard.h"
#include "client-lib/src/guard/inventory.h"
#include "client-lib/src/guard/local_install.h"
#include "client-lib/src/guard/repair.h"
#include "client-lib/store/digest.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static enum status list_and_read(struct guard *guard, enum manifest_trigger reason,
                                 enum inventory_depth depth, get_step *read, void *context)
{
    struct inventory inventory;
    enum status status = reason == MANIFESTS_ALWAYS
                             ? inventory_take(guard, depth, &inventory)
                             : inventory_take_to_read(guard, depth, &inventory);
    if (!status)
        status = inventory_apply_manifests(guard, reason, depth, &inventory);
    guard->is_checked = reason == MANIFESTS_ALWAYS;
    if (!status)
        status = inventory_drop_removed(guard, &inventory);
    /* "Absent" is an answer too, and it is true only if the lease has lasted. */
    if (status == STATUS_ABSENT && guard_check_leases(guard))
        return guard->error.status;
    return status ? status : read(guard, &inventory.items, context);
}

enum status get_leased(struct guard *guard, enum manifest_trigger reason,
                       enum inventory_depth depth, get_step *read, void *context)
{
    assert(guard->held || session_is_offline(guard->session));
    enum status status = list_and_read(guard, reason, depth, read, context);
    if (status && guard->record_is_behind)
        status = list_and_read(guard, MANIFESTS_ALWAYS, depth, read, context);
    return status;
}

static enum status lease_and_read(struct guard *guard, enum manifest_trigger reason,
                                  enum inventory_depth depth, get_step *read, void *context)
{
    if (session_is_offline(guard->session))
        return get_leased(guard, MANIFESTS_ALWAYS, depth, read, context);
    struct held_lease held = {0};
    enum status status = repair_and_read(guard, false, &held);
    if (!status)
        status = get_leased(guard, reason, depth, read, context);
    return guard_release(guard, &held, status);
}

static bool is_special(const struct item *item)
{
    return item->state == COPYHOLD_FILE_UNVERIFIED && item->kind == STORE_OTHER;
}

static enum status refuse_special(struct guard *guard, const struct item *item)
{
    return guard_fail(guard, STATUS_INVALID,
                      "%s is a link or a special file, which Copyhold does not copy; get the files "
                      "beside it by name",
                      guard_show(guard, item->real_key));
}

struct get_paths {
    const char *source; /* Both as the caller wrote them. */
    const char *destination;
};

static enum status get_items(struct guard *guard, const struct item_list *items, void *context)
{
    assert(items->count > 0);
    const struct get_paths *paths = context;
    const struct item *top = items->at[0];
    struct local_copy copy = {paths->destination,
                              top->state == COPYHOLD_FILE_FOLDER || items->count > 1};
    /* The copy of a link gets the link's name, and not that of the file it leads to. */
    const char *named =
        location_names_folder(paths->source) ? guard->location.real_key : paths->source;
    copy.name = strchr(named, '/') ? strrchr(named, '/') + 1 : named;
    enum status status = download_select(guard, items, &copy.files);
    struct string_list parents = items_ancestors(guard, items);
    for (size_t i = 0; i < items->count && !status; i++) {
        const struct item *item = items->at[i];
        bool is_folder = item->state == COPYHOLD_FILE_FOLDER;
        bool is_empty = is_folder && !list_has_path(&parents, item->key, strlen(item->key));
        if (is_special(item))
            status = refuse_special(guard, item);
        else if (copy.is_tree && (!is_folder || (is_empty && i > 0)))
            list_add(&guard->arena, is_folder ? &copy.folders : &copy.names,
                     item_name(item, guard->key));
    }
    return status ? status : local_install(guard, &copy);
}

copyhold_status copyhold_get(copyhold_session *session, const char *source, const char *destination,
                             const copyhold_file_options *options)
{
    struct guard guard;
    enum status status = guard_open(&guard, session, source, options);
    /* A file that is skipped is not read, so nothing else would show that its seal is out of date.
     */
    enum manifest_trigger reason = guard.options.update ? MANIFESTS_ALWAYS : MANIFESTS_IF_UNSEALED;
    if (!status)
        status = lease_and_read(&guard, reason, INVENTORY_TREE, get_items,
                                &(struct get_paths){source, destination});
    return guard_close(&guard, status);
}

struct file_contents {
    char *bytes;
    size_t count;
};

enum status get_check_file(struct guard *guard, const struct item_list *items)
{
    assert(items->count > 0);
    const struct item *item = items->at[0];
    if (item->state == COPYHOLD_FILE_FOLDER)
        return guard_fail(guard, STATUS_INVALID, "%s is a folder; name a file in it",
                          guard_show(guard, item->real_key));
    return is_special(item) ? refuse_special(guard, item)
                            : download_select(guard, items, &(struct item_list){0});
}

static enum status get_bytes(struct guard *guard, const struct item_list *items, void *context)
{
    struct file_contents *contents = context;
    char *bytes = NULL;
    enum status status = get_check_file(guard, items);
    if (!status)
        status = download_to_memory(guard, items->at[0], UINT64_MAX, &bytes);
    if (!status)
        status = items_report(guard, &(struct item_list){items->at, 1});
    if (status)
        free(bytes);
    else
        *contents = (struct file_contents){bytes, items->at[0]->seal.size_bytes};
    return status;
}

copyhold_status copyhold_get_bytes(copyhold_session *session, const char *source, void **bytes,
                                   size_t *count, const copyhold_file_options *options)
{
    struct guard guard;
    enum status status = guard_open(&guard, session, source, options);
    if (!bytes || !count)
        return guard_close(
            &guard, guard_fail(&guard, STATUS_INVALID, "the argument `bytes` or `count` is NULL"));
    struct file_contents contents = {0};
    if (!status)
        status =
            lease_and_read(&guard, MANIFESTS_IF_UNSEALED, INVENTORY_PATH, get_bytes, &contents);
    *bytes = contents.bytes;
    *count = contents.count;
    return guard_close(&guard, status);
}

/* Checks files where they lie. Links and special files have no bytes of their own to check. */
static enum status check_in_place(struct guard *guard, const struct item_list *files,
                                  int64_t limit_ms)
{
    struct item_list readable = {0};
    for (size_t i = 0; i < files->count; i++) {
        struct item *item = files->at[i];
        if (item->state != COPYHOLD_FILE_DIRTY && !is_special(item))
            list_add(&guard->arena, &readable, item);
    }
    items_begin_progress(guard, &readable);
    enum status status = download_files(guard, &readable, limit_ms);
    items_end_progress(guard);
    return status;
}

static enum status check_for_action(struct guard *guard, const struct item_list *items,
                                    void *unused)
{
    (void)unused;
    struct item_list files = {0};
    enum status status = download_select(guard, items, &files);
    if (!status)
        status = check_in_place(guard, &files, guard->deadline.store_wait_ms);
    return status ? status : items_report(guard, &files);
}

copyhold_status copyhold_read(copyhold_session *session, const char *path,
                              const copyhold_action *action, const copyhold_file_options *options)
{
    struct guard guard;
    struct held_lease held = {0};
    struct caller_action work = {0};
    enum status status = guard_open(&guard, session, path, options);
    if (!status)
        status = action_read(&guard, action, &work);
    if (!status)
        status = repair_and_acquire(&guard, true, &held);
    if (!status)
        status = get_leased(&guard, MANIFESTS_IF_UNSEALED, INVENTORY_TREE, check_for_action, NULL);
    if (!status)
        status = action_run(&guard, &work);
    action_stop(&work);
    return guard_close(&guard, guard_release(&guard, &held, status));
}

/* Gives a file the state that its verdict implies, and says whether that is a fault. */
static bool note_fault(const struct guard *guard, struct item *item)
{
    if (item->state == COPYHOLD_FILE_UNVERIFIED && guard->options.sealed)
        verdict_set(&item->file, STORE_MISMATCH, "it has no seal");
    if (item->file.verdict == STORE_WHOLE)
        return false;
    if (item->state == COPYHOLD_FILE_SEALED || item->state == COPYHOLD_FILE_UNFINISHED)
        item->state =
            item->file.verdict == STORE_NO_FILE ? COPYHOLD_FILE_MISSING : COPYHOLD_FILE_CORRUPT;
    return true;
}

static enum status verify(struct guard *guard, const struct item_list *items, void *unused)
{
    (void)unused;
    struct item_list files = {0}, faults = {0};
    bool has_seal = false;
    for (size_t i = 0; i < items->count; i++) {
        struct item *item = items->at[i];
        has_seal |= item->state == COPYHOLD_FILE_SEALED;
        if (item->state != COPYHOLD_FILE_FOLDER)
            list_add(&guard->arena, &files, item);
    }
    if (!has_seal && session_is_offline(guard->session))
        return guard_fail(guard, STATUS_ABSENT,
                          "no manifest describes a file in %s, so there is nothing to verify it by "
                          "without a server",
                          guard_show(guard, guard->location.real_key));
    enum status status = check_in_place(guard, &files, download_audit_limit_ms(guard));
    if (status && status != STATUS_INCOMPLETE)
        return status;
    for (size_t i = 0; i < files.count; i++)
        if (note_fault(guard, files.at[i]))
            list_add(&guard->arena, &faults, files.at[i]);
    if (items_report(guard, &files))
        return STATUS_NO_MEMORY;
    if (status || faults.count == 0)
        return status;
    const struct item *first = faults.at[0];
    return guard_fail(guard, STATUS_INCOMPLETE, "%s is %s: %s (%zu of %zu files are not whole)",
                      guard_show(guard, first->real_key), copyhold_file_state_name(first->state),
                      first->file.detail, faults.count, files.count);
}

copyhold_status copyhold_verify(copyhold_session *session, const char *path,
                                const copyhold_file_options *options)
{
    struct guard guard;
    enum status status = guard_open(&guard, session, path, options);
    if (!status)
        status = lease_and_read(&guard, MANIFESTS_ALWAYS, INVENTORY_TREE, verify, NULL);
    return guard_close(&guard, status);
}

/* ---- Listing, which takes no lease and judges a file by its size alone ---- */

static void judge_by_size(struct item *item)
{
    if (item->state != COPYHOLD_FILE_SEALED)
        return;
    item_judge_size(item);
    if (item->file.verdict != STORE_WHOLE)
        item->state =
            item->file.verdict == STORE_NO_FILE ? COPYHOLD_FILE_MISSING : COPYHOLD_FILE_CORRUPT;
}

static enum status list(struct guard *guard, enum inventory_depth depth)
{
    struct inventory inventory;
    enum status status = inventory_take(guard, depth, &inventory);
    if (!status)
        status = inventory_apply_manifests(guard, MANIFESTS_IF_REMOVED, depth, &inventory);
    if (!status)
        status = inventory_drop_removed(guard, &inventory);
    if (status)
        return status;

    assert(inventory.items.count > 0);
    struct item_list shown = inventory.items;
    const struct item *top = shown.at[0];
    bool is_folder = top->state == COPYHOLD_FILE_FOLDER ||
                     (top->state == COPYHOLD_FILE_DIRTY && shown.count > 1);
    if (is_folder && depth != INVENTORY_PATH)
        shown = (struct item_list){shown.at + 1, shown.count - 1};
    for (size_t i = 0; i < shown.count; i++)
        judge_by_size(shown.at[i]);
    return items_report(guard, &shown);
}

copyhold_status copyhold_list(copyhold_session *session, const char *path,
                              const copyhold_file_options *options)
{
    struct guard guard;
    enum status status = guard_open(&guard, session, path, options);
    if (!status)
        status = list(&guard, guard.options.recursive ? INVENTORY_TREE : INVENTORY_CHILDREN);
    return guard_close(&guard, status);
}

copyhold_status copyhold_stat(copyhold_session *session, const char *path,
                              const copyhold_file_options *options)
{
    struct guard guard;
    enum status status = guard_open(&guard, session, path, options);
    return guard_close(&guard, status ? status : list(&guard, INVENTORY_PATH));
}

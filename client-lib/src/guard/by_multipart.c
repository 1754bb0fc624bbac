/* The strategy for S3, which cannot rename. docs/internals/guard.md has the argument.
 *
 * A write is an upload at the final name, and to install it is to complete it. An upload's id works
 * once. So when it has been completed, by its writer or by a repair, no late request of that writer
 * can change anything. That is the fence, and it is why a committed upload is always completed
 * before the next one is begun, and never aborted: see store_abort_uploads().
 *
 * A removal has no such id, and equal bytes have equal ETags. So its request is made to expire, and
 * the path passes on only when it has.
 *
 * An item's `staged` names no object. Its last component is "_" and the upload's id, or for a
 * removal the identity of the object that is to go. The name of its folder marks the upload's
 * object. */
#include "client-lib/src/guard/strategy.h"
#include "client-lib/src/guard/upload_notes.h"
#include "client-lib/store/digest.h"
#include "client-lib/store/multipart.h"
#include "proto/common/clock.h"
#include "proto/common/path.h"
#include "proto/common/text.h"

#include <assert.h>
#include <string.h>
#include <sys/param.h>

/* How many objects are looked at, or removed under one expiry, at a time. */
enum { BATCH_OBJECTS = 256 };

static struct item_list batch_of(const struct item_list *items, size_t first, size_t most)
{
    return (struct item_list){items->at + first, MIN(items->count - first, most)};
}

static bool is_removal(const struct item *item)
{
    return item->state == COPYHOLD_FILE_REMOVED;
}

/* Our own item's, or that of the last commit in the record. "" for a removal that found no object.
 */
static const char *staged_of(const struct item *item)
{
    const Wire__File *record = item->record;
    if (item->staged || !record || record->n_unfinished == 0)
        return item->staged ? item->staged : "";
    return record->unfinished[record->n_unfinished - 1]->staged;
}

/* An upload's id, or an object's identity. */
static const char *id_of(const struct item *item)
{
    const char *leaf = *staged_of(item) ? path_name(staged_of(item)) : "";
    return leaf + (*leaf == '_');
}

static const char *name_staged(struct guard *guard, const struct item *item, const char *id)
{
    return arena_printf(&guard->arena, "%s/_%s", item->folder, id);
}

/* Sorts items of the server's record, and aims the `file` of each write at its upload. A removal
 * that found no object has sent no request, and is in neither list. */
static void split_commits(struct guard *guard, const struct item_list *items,
                          struct item_list *writes, struct item_list *removals)
{
    for (size_t i = 0; i < items->count; i++) {
        struct item *item = items->at[i];
        if (!*id_of(item))
            continue;
        list_add(&guard->arena, is_removal(item) ? removals : writes, item);
        if (item->state == COPYHOLD_FILE_UNFINISHED)
            item->file = (struct store_file){
                key_path(item->key), .seal = item->seal,
                .upload = {id_of(item), path_name(arena_parent(&guard->arena, item->staged))}};
    }
}

typedef void object_judge(struct guard *guard, struct item *item,
                          const struct store_object *object);

/* Shows `judge` what is under each item's final name. */
static enum status inspect(struct guard *guard, const struct item_list *items, object_judge *judge)
{
    struct store_object *objects =
        arena_array(&guard->arena, MIN(items->count, BATCH_OBJECTS), sizeof *objects);
    enum status status = objects ? guard_check(guard) : guard_no_memory(guard);
    for (size_t first = 0; first < items->count && !status; first += BATCH_OBJECTS) {
        struct item_list some = batch_of(items, first, BATCH_OBJECTS);
        for (size_t i = 0; i < some.count; i++)
            objects[i].path = key_path(some.at[i]->key);
        status = store_inspect(guard->store, objects, some.count, &guard->error);
        for (size_t i = 0; i < some.count && !status; i++)
            judge(guard, some.at[i], &objects[i]);
    }
    return status ? status : guard_check(guard);
}

static void judge_write(struct guard *guard, struct item *item, const struct store_object *object)
{
    (void)guard;
    if (strcmp(object->mark, item->file.upload.mark) == 0)
        verdict_whole(&item->file);
    else
        verdict_set(&item->file, STORE_NO_FILE, "its upload does not show under its name");
}

/* Another object under that name is not ours to remove. */
static void judge_removal(struct guard *guard, struct item *item, const struct store_object *object)
{
    (void)guard;
    if (strcmp(object->identity, id_of(item)) == 0)
        verdict_set(&item->file, STORE_PENDING, "still there after its removal");
    else
        verdict_whole(&item->file);
}

/* ---- Before staging: earlier commits ---- */

/* An upload that has gone has been completed, or never will be. A repair would change nothing. */
static enum status find_open(struct guard *guard, const struct item_list *writes,
                             struct item_list *found)
{
    enum status status = items_run(guard, store_find_uploads, writes);
    for (size_t i = 0; i < writes->count; i++)
        if (status || writes->at[i]->file.verdict != STORE_NO_FILE)
            list_add(&guard->arena, found, writes->at[i]);
    return status ? status : guard_check(guard);
}

static enum status find_unfenceable(struct guard *guard, const struct change *change,
                                    struct item_list *found)
{
    struct item_list writes = {0};
    split_commits(guard, &change->unfinished.items, &writes, found);
    return find_open(guard, &writes, found);
}

/* A user who may not list an upload's parts takes it for open. */
static enum status find_unreadable(struct guard *guard, const struct item_list *unfinished,
                                   struct item_list *found)
{
    struct item_list hidden = {0};
    split_commits(guard, unfinished, &hidden, &(struct item_list){0});
    enum status status = inspect(guard, &hidden, judge_write);
    items_drop_whole(&hidden);
    if (status)
        return status;
    status = find_open(guard, &hidden, found);
    return status == STATUS_DENIED ? guard_check(guard) : status;
}

static enum status find_remains(struct guard *guard, const struct item *item, enum remains *remains)
{
    struct item copy = *item;
    struct item_list writes = {0}, removals = {0}, open = {0};
    split_commits(guard, &(struct item_list){&(struct item *){&copy}, 1}, &writes, &removals);
    enum status status = find_open(guard, &writes, &open);
    if (!status)
        status = inspect(guard, &removals, judge_removal);
    if (removals.count > 0)
        *remains = copy.file.verdict == STORE_WHOLE ? REMAINS_TRASH : REMAINS_ENOUGH;
    else
        *remains = open.count ? REMAINS_ENOUGH : REMAINS_NONE;
    return status;
}

/* A user who may not list an upload's parts may not complete it either. */
static enum status check_fence(struct guard *guard, const struct change *change)
{
    struct item_list writes = {0};
    if (change->is_repair)
        split_commits(guard, &change->items, &writes, &(struct item_list){0});
    return items_run(guard, store_find_uploads,
                     &(struct item_list){writes.at, MIN(writes.count, 1)});
}

/* ---- Step 2: stage ---- */

/* The time is taken before the lease is checked. So the lease had not passed on when the requests
 * were dated, however long we are paused after that, and whoever comes next can wait them out. */
static enum status remove_objects(struct guard *guard, const struct store_object *objects,
                                  size_t count)
{
    struct removal_timing timing = store_removal_timing(guard->store);
    int64_t expires_ms = clock_now_ms() + timing.expiry_ms;
    enum status status = guard_check_leases(guard);
    return status ? status
                  : store_remove_objects(guard->store, objects, count, expires_ms, &guard->error);
}

static void note_object(struct guard *guard, struct item *item, const struct store_object *object)
{
    item->staged = *object->identity ? name_staged(guard, item, object->identity) : NULL;
}

/* A removal writes nothing before its commit, so the right to delete is tried on a name in its own
 * staging folder. Afterwards it would be too late to refuse. */
static enum status stage_removals(struct guard *guard, const struct item_list *removals)
{
    enum status status = inspect(guard, removals, note_object);
    for (size_t i = 0; i < removals->count && !status; i++) {
        if (!removals->at[i]->staged)
            continue;
        const char *key = arena_join(&guard->arena, removals->at[i]->folder, "_");
        return remove_objects(guard, &(struct store_object){key_path(key)}, 1);
    }
    return status;
}

/* The folder is only a name until a note is written in it. */
static enum status make_staging(struct guard *guard, struct change *change,
                                const struct item_list *items)
{
    struct item_list removals = {0};
    const char *folder = NULL;
    for (size_t i = 0; i < items->count; i++) {
        struct item *item = items->at[i];
        if (item->state == COPYHOLD_FILE_UNVERIFIED)
            continue;
        if (!folder) {
            folder = change_new_folder(guard, change, change_home_of(guard, change, item));
            list_add(&guard->arena, &change->staging, folder);
        }
        item->folder = folder;
        if (is_removal(item) && !change->is_repair)
            list_add(&guard->arena, &removals, item);
    }
    return stage_removals(guard, &removals);
}

/* No part is sent before its upload is in a note. A writer that dies between the two steps leaves
 * uploads that nobody can tell for its own, but they are empty. */
static enum status stage(struct guard *guard, struct change *change, const struct item_list *items)
{
    enum status status = STATUS_OK;
    for (size_t first = 0; first < items->count && !status; first += NOTE_UPLOADS) {
        struct item_list some = batch_of(items, first, NOTE_UPLOADS);
        for (size_t i = 0; i < some.count; i++) {
            some.at[i]->file.path = key_path(some.at[i]->key);
            some.at[i]->file.upload.mark = path_name(some.at[i]->folder);
        }
        const char *note;
        status = note_name(guard, some.at[0]->folder, change->notes.count, &note);
        if (!status)
            status = items_run(guard, store_begin_uploads, &some);
        if (status)
            return status;
        for (size_t i = 0; i < some.count; i++)
            some.at[i]->staged = name_staged(guard, some.at[i], some.at[i]->file.upload.id);
        list_add(&guard->arena, &change->notes, note);
        status = note_write(guard, note, &some);
    }
    return status;
}

static enum status discard(struct guard *guard, const struct item_list *items)
{
    struct item_list begun = {0};
    for (size_t i = 0; i < items->count; i++)
        if (items->at[i]->file.upload.id)
            list_add(&guard->arena, &begun, items->at[i]);
    enum status status = items_run(guard, store_abort_uploads, &begun);
    for (size_t i = 0; i < begun.count && !status; i++)
        begun.at[i]->file.upload.id = NULL;
    return status;
}

/* A folder needs an object of its own only if nothing else will be in it. */
static enum status make_empty_folders(struct guard *guard, const struct change *change)
{
    struct string_list filled = items_ancestors(guard, &change->items), empty = {0};
    for (size_t i = 0; i < change->missing.count; i++)
        list_add_ancestors(&guard->arena, &filled, change->missing.at[i]);
    list_sort_paths(&filled);
    for (size_t i = 0; i < change->missing.count; i++)
        if (!list_has_path(&filled, change->missing.at[i], strlen(change->missing.at[i])))
            list_add(&guard->arena, &empty, change->missing.at[i]);
    return guard_on_keys(guard, store_make_folders, &empty);
}

/* ---- Step 5: fence ---- */

/* Waits until every request to delete that has been dated by now is harmless. A caller's own limit
 * does not shorten it, or one who always waits briefly could never finish. */
static enum status wait_out_removals(struct guard *guard, const struct item *first)
{
    struct removal_timing timing = store_removal_timing(guard->store);
    int64_t wait_ms = timing.expiry_ms + timing.margin_ms, until_ms = clock_now_ms() + wait_ms;
    deadline_notice(&guard->deadline, "waiting %s: a request to remove %s may still be on its way",
                    text_of_duration(wait_ms).text, guard_show(guard, first->real_key));
    for (int64_t now_ms; (now_ms = clock_now_ms()) < until_ms;) {
        if (deadline_check(&guard->store_deadline, &guard->error))
            return STATUS_INTERRUPTED;
        clock_sleep_ms(MIN(until_ms - now_ms, INTERRUPT_POLL_MS));
    }
    return STATUS_OK;
}

/* A server that failed half-way through a Complete may keep the upload beside its object, and to
 * abort it would then free the object's bytes. */
static enum status abort_unless_installed(struct guard *guard, struct item_list *uploads)
{
    enum status status = inspect(guard, uploads, judge_write);
    items_drop_whole(uploads);
    return status ? status : items_run(guard, store_abort_uploads, uploads);
}

/* A repair is about to complete the uploads, and a writer meets only those that have gone. So only
 * `adopt` ever aborts one here, where storage has been changed by hand and must stay as it is. */
static enum status fence(struct guard *guard, const struct change *change)
{
    struct item_list earlier = change_earlier(guard, change), writes = {0}, removals = {0};
    split_commits(guard, &earlier, &writes, &removals);
    enum status status =
        change->is_repair ? guard_check(guard) : abort_unless_installed(guard, &writes);
    return status || removals.count == 0 ? status : wait_out_removals(guard, removals.at[0]);
}

/* ---- Step 6: install ---- */

/* Sorts the uploads into those that may have been completed, and those that are still to be. */
static enum status complete(struct guard *guard, const struct item_list *pending,
                            struct item_list *spent)
{
    struct item_list unlisted = {0}, ready = {0};
    for (size_t i = 0; i < pending->count; i++)
        if (!pending->at[i]->file.upload.parts)
            list_add(&guard->arena, &unlisted, pending->at[i]);
    enum status status = items_run(guard, store_find_uploads, &unlisted);
    for (size_t i = 0; i < pending->count; i++) {
        struct item *item = pending->at[i];
        if (item->file.upload.parts)
            list_add(&guard->arena, &ready, item);
        else if (item->file.verdict == STORE_NO_FILE)
            list_add(&guard->arena, spent, item);
    }
    if (!status)
        status = items_run(guard, store_complete_uploads, &ready);
    for (size_t i = 0; i < ready.count; i++) {
        ready.at[i]->file.upload.parts = NULL;
        if (ready.at[i]->file.verdict == STORE_WHOLE)
            list_add(&guard->arena, spent, ready.at[i]);
    }
    return status;
}

/* An object without the mark may still have the right bytes, if the bucket was copied by hand. It
 * is read only if its upload has gone, since until then a late Complete could still take effect. */
static enum status read_back(struct guard *guard, struct item *item)
{
    struct store_file upload = item->file, stored = {item->file.path, .seal = item->seal};
    enum status status = store_find_uploads(guard->store, &upload, 1, &guard->error);
    if (status || upload.verdict != STORE_NO_FILE)
        return status;
    status = store_prove(guard->store, &stored, 1, &guard->error);
    if (!status && stored.verdict == STORE_WHOLE)
        return verdict_whole(&item->file);
    return status
               ? status
               : guard_fail(guard, STATUS_INCOMPLETE,
                            "%s is incomplete: the upload of its last write has gone, as it does "
                            "by a lifecycle rule, or if another program writes there; put or "
                            "remove it anew, or let `copyhold adopt` record what is there",
                            guard_show(guard, item->real_key));
}

/* Only our mark on the object shows that an upload was completed: an error can come inside a 200.
 */
static enum status write_round(struct guard *guard, struct item_list *pending)
{
    struct item_list spent = {0};
    enum status status = guard_check_leases(guard);
    if (!status)
        status = complete(guard, pending, &spent);
    if (!status)
        status = inspect(guard, &spent, judge_write);
    for (size_t i = 0; i < spent.count && !status; i++)
        if (spent.at[i]->file.verdict != STORE_WHOLE)
            status = read_back(guard, spent.at[i]);
    if (!status)
        items_drop_whole(pending);
    return status;
}

static enum status removal_round(struct guard *guard, struct item_list *pending)
{
    struct store_object *objects =
        arena_array(&guard->arena, MIN(pending->count, BATCH_OBJECTS), sizeof *objects);
    enum status status = objects ? STATUS_OK : guard_no_memory(guard);
    for (size_t first = 0; first < pending->count && !status; first += BATCH_OBJECTS) {
        struct item_list some = batch_of(pending, first, BATCH_OBJECTS);
        for (size_t i = 0; i < some.count; i++) {
            objects[i].path = key_path(some.at[i]->key);
            text_format(objects[i].identity, IDENTITY_BYTES, "%s", id_of(some.at[i]));
        }
        status = remove_objects(guard, objects, some.count);
    }
    if (!status)
        status = inspect(guard, pending, judge_removal);
    if (!status)
        items_drop_whole(pending);
    return status;
}

/* Some servers ignore If-Match, so a repair first sees that the object is still the same one. */
static enum status install_removals(struct guard *guard, const struct change *change,
                                    struct item_list *removals)
{
    const struct item *first = removals->at[0];
    unsigned resends = store_resends(guard->store);
    enum status status = change->is_repair ? inspect(guard, removals, judge_removal) : STATUS_OK;
    if (!status && change->is_repair)
        items_drop_whole(removals);
    if (!status)
        status = change_repeat(guard, removal_round, removals);
    return status || store_resends(guard->store) == resends ? status
                                                            : wait_out_removals(guard, first);
}

static enum status install(struct guard *guard, const struct change *change)
{
    assert(change->phase == CHANGE_COMMITTED);
    struct item_list writes = {0}, removals = {0};
    split_commits(guard, &change->items, &writes, &removals);
    enum status status = guard_check(guard);
    if (!status && removals.count > 0)
        status = install_removals(guard, change, &removals);
    return status ? status : change_repeat(guard, write_round, &writes);
}

/* ---- What is left afterwards ---- */

static enum status delete_own(struct guard *guard, const struct change *change)
{
    enum status status = change->phase == CHANGE_UNCOMMITTED && !change->is_repair
                             ? discard(guard, &change->items)
                             : STATUS_OK;
    return status ? status : notes_delete(guard, &change->notes);
}

/* No unfinished commit names the folder, so nobody will ever complete one of its uploads. Only the
 * notes that were read are deleted, since a writer that was paused may be adding another. */
static enum status delete_folder(struct guard *guard, const char *folder)
{
    struct folder_notes notes;
    enum status status = notes_read(guard, folder, &notes);
    if (!status && notes.is_foreign) {
        deadline_notice(&guard->deadline,
                        "warning: leaving %s, whose list of uploads is damaged or from a later "
                        "release",
                        guard_show(guard, folder));
        return STATUS_OK;
    }
    if (!status)
        status = abort_unless_installed(guard, &notes.uploads);
    if (!status)
        status = notes_delete(guard, &notes.keys);
    if (status || (notes.keys.count > 0 && !notes.has_others))
        return status;
    return guard_on_keys(guard, notes.has_others ? store_delete : store_prune,
                         &(struct string_list){&folder, 1});
}

static enum status delete_abandoned(struct guard *guard, const struct string_list *folders)
{
    enum status status = guard_check(guard);
    for (size_t i = 0; i < folders->count && !status; i++) {
        struct arena mark = guard->arena;
        status = delete_folder(guard, folders->at[i]);
        arena_rewind(&guard->arena, &mark);
    }
    return status;
}

const struct strategy by_multipart = {
    .stages_in_uploads = true,
    .find_unfenceable = find_unfenceable,
    .check_fence = check_fence,
    .make_staging = make_staging,
    .stage = stage,
    .discard = discard,
    .make_folders = make_empty_folders,
    .fence = fence,
    .install = install,
    .delete_own = delete_own,
    .delete_abandoned = delete_abandoned,
    .find_remains = find_remains,
    .find_unreadable = find_unreadable,
};

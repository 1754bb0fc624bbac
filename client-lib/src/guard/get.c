/* The public reads: copyhold_get(), copyhold_get_bytes(), copyhold_read() and copyhold_verify(). */
#include "client-lib/src/guard/action.h"
#include "client-lib/src/guard/deliver.h"
#include "client-lib/src/guard/reading.h"
#include "client-lib/src/guard/repair.h"
#include "client-lib/src/guard/spool.h"
#include "client-lib/src/guard/survey.h"
#include "client-lib/store/digest.h"

#include <string.h>

static enum status survey_present(struct guard *guard, enum survey_depth depth,
                                  struct survey *survey)
{
    enum status status = survey_take(guard, depth, survey);
    if (!status)
        status = survey_drop_removed(guard, survey);
    /* That a file is absent is an answer too, and as good as the lease under which it was found. */
    if (status == STATUS_ABSENT && guard_check_holds(guard))
        return guard->error.status;
    return status;
}

static enum status lease_and_survey(struct guard *guard, enum survey_depth depth, struct hold *hold,
                                    struct survey *survey)
{
    struct list keys = records_one_key(guard, guard->key);
    enum status status = guard_acquire(guard, &keys, true, hold);
    return status ? status : survey_present(guard, depth, survey);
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

static enum status get_surveyed(struct guard *guard, const struct list *items,
                                const char *destination)
{
    const struct item *top = items->at[0];
    struct delivery delivery = {destination,
                                top->state == COPYHOLD_FILE_FOLDER || items->count > 1};
    enum status status = reading_select(guard, items, &delivery.files);
    struct list parents = items_ancestors(guard, items);
    for (size_t i = 0; i < items->count && !status; i++) {
        const struct item *item = items->at[i];
        bool is_folder = item->state == COPYHOLD_FILE_FOLDER;
        bool is_empty = is_folder && !list_has_path(&parents, item->key, strlen(item->key));
        if (is_special(item))
            status = refuse_special(guard, item);
        else if (delivery.is_tree && (!is_folder || (is_empty && i > 0)))
            list_add(&guard->arena, is_folder ? &delivery.folders : &delivery.names,
                     item_name(item, guard->key));
    }
    return status ? status : deliver(guard, &delivery);
}

copyhold_status copyhold_get(copyhold_session *session, const char *source, const char *destination,
                             const copyhold_file_options *options)
{
    struct guard guard;
    struct hold hold = {0};
    struct survey survey;
    enum status status = guard_open(&guard, session, source, options);
    if (!status)
        status = lease_and_survey(&guard, SURVEY_TREE, &hold, &survey);
    if (!status)
        status = get_surveyed(&guard, &survey.items, destination);
    return guard_close(&guard, guard_release(&guard, &hold, status));
}

static enum status get_bytes(struct guard *guard, const struct list *items, void **bytes,
                             size_t *count)
{
    struct item *item = items->at[0];
    if (item->state == COPYHOLD_FILE_FOLDER)
        return guard_fail(guard, STATUS_INVALID, "%s is a folder; name a file in it",
                          guard_show(guard, item->real_key));
    if (is_special(item))
        return refuse_special(guard, item);
    struct list files = {0};
    enum status status = reading_select(guard, items, &files);
    if (!status)
        status = spool_name(guard, &item->file.local);
    if (!status) {
        items_begin_progress(guard, &files);
        status = reading_run(guard, &files, guard->patience.store_wait_ms);
    }
    if (!status)
        status = items_tell(guard, &files);
    char *text = NULL;
    if (!status)
        status = spool_read(guard, item->file.local, &text, count);
    *bytes = text;
    return status;
}

copyhold_status copyhold_get_bytes(copyhold_session *session, const char *source, void **bytes,
                                   size_t *count, const copyhold_file_options *options)
{
    struct guard guard;
    struct hold hold = {0};
    struct survey survey;
    enum status status = guard_open(&guard, session, source, options);
    if (!bytes || !count)
        return guard_close(
            &guard, guard_fail(&guard, STATUS_INVALID, "the argument `bytes` or `count` is NULL"));
    *bytes = NULL;
    *count = 0;
    if (!status)
        status = lease_and_survey(&guard, SURVEY_PATH, &hold, &survey);
    if (!status)
        status = get_bytes(&guard, &survey.items, bytes, count);
    return guard_close(&guard, guard_release(&guard, &hold, status));
}

/* Checks files where they lie. Links and special files have no bytes of their own to check. */
static enum status check_in_place(struct guard *guard, const struct list *files, int64_t limit_ms)
{
    struct list readable = {0};
    for (size_t i = 0; i < files->count; i++) {
        const struct item *item = files->at[i];
        if (item->state != COPYHOLD_FILE_DIRTY && !is_special(item))
            list_add(&guard->arena, &readable, item);
    }
    items_begin_progress(guard, &readable);
    enum status status = reading_run(guard, &readable, limit_ms);
    items_end_progress(guard);
    return status;
}

copyhold_status copyhold_read(copyhold_session *session, const char *path,
                              const copyhold_action *action, const copyhold_file_options *options)
{
    struct guard guard;
    struct hold hold = {0};
    struct survey survey;
    struct list files = {0};
    struct action reader = {0};
    enum status status = guard_open(&guard, session, path, options);
    if (!status)
        status = action_read(&guard, action, &reader);
    if (!status)
        status = repair_and_acquire(&guard, true, &hold);
    if (!status)
        status = survey_present(&guard, SURVEY_TREE, &survey);
    if (!status)
        status = reading_select(&guard, &survey.items, &files);
    if (!status)
        status = check_in_place(&guard, &files, guard.patience.store_wait_ms);
    if (!status)
        status = items_tell(&guard, &files);
    if (!status)
        status = action_run(&guard, &reader);
    action_stop(&reader);
    return guard_close(&guard, guard_release(&guard, &hold, status));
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

static enum status verify(struct guard *guard, const struct list *items)
{
    struct list files = {0}, faults = {0};
    for (size_t i = 0; i < items->count; i++)
        if (((struct item *)items->at[i])->state != COPYHOLD_FILE_FOLDER)
            list_add(&guard->arena, &files, items->at[i]);
    enum status status = check_in_place(guard, &files, reading_audit_limit_ms(guard));
    if (status && status != STATUS_INCOMPLETE)
        return status;
    for (size_t i = 0; i < files.count; i++)
        if (note_fault(guard, files.at[i]))
            list_add(&guard->arena, &faults, files.at[i]);
    if (items_tell(guard, &files))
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
    struct hold hold = {0};
    struct survey survey;
    enum status status = guard_open(&guard, session, path, options);
    if (!status)
        status = lease_and_survey(&guard, SURVEY_TREE, &hold, &survey);
    if (!status)
        status = verify(&guard, &survey.items);
    return guard_close(&guard, guard_release(&guard, &hold, status));
}

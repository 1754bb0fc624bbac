/* copyhold_adopt() and copyhold_forget(): making the server's record from storage, and dropping it.
 *
 * An adoption holds one lease on its path throughout, and takes the guard's leases from that one.
 * It verifies every version of a series before it records any, and writes the owner file last. */
#include "client-lib/src/guard/names.h"
#include "client-lib/src/guard/owner.h"
#include "client-lib/src/guard/reading.h"
#include "client-lib/src/guard/repair.h"
#include "client-lib/src/guard/survey.h"
#include "client-lib/src/guard/write.h"
#include "client-lib/src/series/manifest.h"
#include "client-lib/src/series/series.h"
#include "proto/path.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct adoption {
    struct guard *guard;
    const char *series;
    int64_t *numbers; /* Of its manifests, rising. */
    size_t count;
    const Wire__Series *known; /* What our server has and may keep, or NULL. */
    int64_t latest;            /* The version that was published last, and when. */
    int64_t latest_ms;
    char pointer[256]; /* The pointer's name, by that version's manifest. */
};

typedef enum status version_step(struct adoption *adoption, const struct manifest *manifest,
                                 struct list *files);

static enum status forget(struct guard *guard, const char *key)
{
    Wire__Forget body = WIRE__FORGET__INIT;
    body.token = copyhold_lease_token(guard->hold->lease);
    body.path = (char *)key;
    Wire__Request request = GUARD_REQUEST(FORGET, forget, &body);
    return guard_ask(guard, &request, WIRE__REPLY__BODY_OUTCOME, NULL);
}

static enum status list_files(struct adoption *adoption, const struct manifest *manifest,
                              struct list *files)
{
    struct guard *guard = adoption->guard;
    struct arena *arena = &guard->arena;
    enum status status = STATUS_OK;
    for (size_t i = 0; i < manifest->files.count && !status; i++) {
        const struct manifest_file *file = manifest->files.at[i];
        const char *stored =
            arena_take(arena, location_stored_name(&guard->location,
                                                   file->stored_as ? file->stored_as : file->name));
        struct item *item = item_add(guard, files, arena_join(arena, adoption->series, stored),
                                     COPYHOLD_FILE_SEALED);
        if (!item)
            return guard_no_memory(guard);
        if (strcmp(stored, file->name) != 0)
            item->real_key = arena_join(arena, adoption->series, file->name);
        item->seal = file->seal;
        status = guard_check_key(guard, item->key);
    }
    return status ? status : items_check_distinct(guard, files);
}

static enum status take_step(struct adoption *adoption, int64_t number, version_step *step)
{
    struct guard *guard = adoption->guard;
    struct arena *arena = &guard->arena;
    const char *key = arena_join(arena, adoption->series, manifest_name(arena, number));
    const char *origin = guard_show(guard, key), *text;
    size_t length;
    struct manifest manifest;
    struct list files = {0};
    enum status status = reading_text(guard, key, &text, &length);
    if (!status)
        status = manifest_parse(arena, origin, text, length, &manifest, &guard->error);
    if (!status && manifest.version != number)
        status = guard_fail(guard, STATUS_INCOMPLETE, "the manifest %s describes version %" PRId64,
                            origin, manifest.version);
    if (!status)
        status = list_files(adoption, &manifest, &files);
    if (!status)
        status = step(adoption, &manifest, &files);
    if (status == STATUS_INCOMPLETE)
        return guard_fail(guard, status,
                          "%s; to adopt the series without version %" PRId64 ", delete %s",
                          guard->error.message, number, origin);
    return status;
}

static enum status for_each_version(struct adoption *adoption, version_step *step)
{
    enum status status = STATUS_OK;
    for (size_t i = 0; i < adoption->count && !status; i++) {
        struct arena mark = adoption->guard->arena;
        status = take_step(adoption, adoption->numbers[i], step);
        arena_rewind(&adoption->guard->arena, &mark);
    }
    return status;
}

static enum status verify_version(struct adoption *adoption, const struct manifest *manifest,
                                  struct list *files)
{
    struct guard *guard = adoption->guard;
    if (manifest->published_ms >= adoption->latest_ms) {
        if (strlen(manifest->pointer) >= sizeof adoption->pointer)
            return guard_fail(guard, STATUS_INCOMPLETE, "the pointer's name is too long");
        memcpy(adoption->pointer, manifest->pointer, strlen(manifest->pointer) + 1);
        adoption->latest = manifest->version;
        adoption->latest_ms = manifest->published_ms;
    }
    items_begin_progress(guard, files);
    enum status status = reading_run(guard, files, reading_audit_limit_ms(guard));
    items_end_progress(guard);
    return status;
}

static bool is_known(const struct adoption *adoption, int64_t number)
{
    for (size_t i = 0; adoption->known && i < adoption->known->n_versions; i++) {
        const Wire__Version *version = adoption->known->versions[i];
        if (version->number == number && version->state != WIRE__VERSION_STATE__DRAFT)
            return true;
    }
    return false;
}

static enum status open_draft(struct adoption *adoption, int64_t number)
{
    struct guard *guard = adoption->guard;
    Wire__OpenDraft body = WIRE__OPEN_DRAFT__INIT;
    body.series = (char *)adoption->series;
    body.number = number;
    body.pointer = adoption->pointer;
    enum status status = draft_ask_to_open(guard, &body);
    if (!status && !guard->draft.writer)
        return guard_fail(guard, STATUS_CONFLICT,
                          "the server has another version %" PRId64 " of %s; `copyhold forget` the "
                          "series, then adopt it",
                          number, guard_show(guard, adoption->series));
    return status;
}

static enum status record_version(struct adoption *adoption, const struct manifest *manifest,
                                  struct list *files)
{
    struct guard *guard = adoption->guard;
    if (is_known(adoption, manifest->version))
        return STATUS_OK;
    enum status status = open_draft(adoption, manifest->version);
    struct change change = {*files, .root = adoption->series, .writer = guard->draft.writer,
                            .hold = *guard->hold};
    if (!status)
        status = change_commit(guard, &change);
    struct records records = {0};
    if (!status)
        status = series_files(guard, guard->draft.version_id, &records);

    Wire__Switch body = WIRE__SWITCH__INIT;
    body.series = (char *)adoption->series;
    body.number = manifest->version;
    body.from = guard->draft.from;
    body.writer = guard->draft.writer;
    body.revision = records.revision;
    body.published_ms = manifest->published_ms;
    bool start_over = records.items.count != files->count;
    if (!status && !start_over)
        status = switch_send(guard, &body, &start_over);
    if (!status && start_over)
        return guard_fail(guard, STATUS_CONFLICT,
                          "the server has a draft of version %" PRId64 " of %s with other files; "
                          "`copyhold forget` the series, then adopt it",
                          manifest->version, guard_show(guard, adoption->series));
    return status ? status : items_tell(guard, files);
}

static enum status read_pointer(struct adoption *adoption, int64_t *number)
{
    struct guard *guard = adoption->guard;
    const char *key = arena_join(&guard->arena, adoption->series, adoption->pointer), *text;
    struct list keys = records_one_key(guard, key);
    struct store_entry *found;
    enum status status = keys_look(guard, &keys, &found);
    if (!status && found->kind == STORE_MISSING) {
        *number = adoption->latest;
        patience_notice(&guard->patience,
                        "%s is missing, so version %" PRId64 ", the last published, is current",
                        guard_show(guard, key), *number);
        return STATUS_OK;
    }
    size_t length;
    if (!status)
        status = reading_text(guard, key, &text, &length);
    if (status)
        return status;
    *number = manifest_parse_pointer(text, length);
    for (size_t i = 0; i < adoption->count; i++)
        if (adoption->numbers[i] == *number)
            return STATUS_OK;
    return guard_fail(guard, STATUS_INCOMPLETE,
                      "%s names no version that has a manifest; correct it, or delete it to make "
                      "the last published one current",
                      guard_show(guard, key));
}

/* What our server remembers of a series that another has owned since is out of date. */
static enum status recall(struct adoption *adoption, bool *has_news)
{
    struct guard *guard = adoption->guard;
    enum owner owner;
    enum status status = owner_of(guard, adoption->series, &owner);
    if (!status && owner == OWNER_OTHER)
        status = forget(guard, adoption->series);
    if (!status)
        status = series_get(guard, adoption->series, false, &adoption->known);
    for (size_t i = 0; i < adoption->count; i++)
        *has_news |= !is_known(adoption, adoption->numbers[i]);
    return status == STATUS_ABSENT ? STATUS_OK : status;
}

static enum status record_series(struct adoption *adoption, int64_t current)
{
    struct guard *guard = adoption->guard;
    Wire__Switch body = WIRE__SWITCH__INIT;
    body.series = (char *)adoption->series;
    body.number = current;
    body.from_any = true;
    const Wire__Series *series;
    enum status status = for_each_version(adoption, record_version);
    if (!status)
        status = series_get(guard, adoption->series, true, &series);
    if (!status && series->current != current)
        status = switch_send(guard, &body, NULL);
    return status ? status : announce_pointer(guard, series);
}

static enum status adopt_series(struct adoption *adoption)
{
    int64_t current = COPYHOLD_NO_VERSION;
    bool has_news = false;
    enum status status = for_each_version(adoption, verify_version);
    if (!status && adoption->count > 0)
        status = read_pointer(adoption, &current);
    if (!status)
        status = recall(adoption, &has_news);
    if (!status && has_news)
        status = record_series(adoption, current);
    adoption->guard->draft = (struct share){0};
    return status ? status : announce_take_over(adoption->guard, adoption->series);
}

static int compare_numbers(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

/* `own` is a survey's list of own files, and `folder` a ".copyhold" among them. */
static enum status adopt_folder(struct guard *guard, const struct list *own, const char *folder)
{
    struct adoption adoption = {guard, arena_parent(&guard->arena, folder),
                                arena_array(&guard->arena, own->count, sizeof(int64_t))};
    if (!adoption.numbers)
        return guard_no_memory(guard);
    bool has_owner = false;
    for (size_t i = 0; i < own->count; i++) {
        const struct item *item = own->at[i];
        if (item->kind != STORE_FILE || !path_covers(folder, item->key))
            continue;
        int64_t number = manifest_version_of(path_relative(folder, item->key));
        if (number >= 0)
            adoption.numbers[adoption.count++] = number;
        has_owner |= strcmp(path_relative(adoption.series, item->key), OWNER_FILE) == 0;
    }
    qsort(adoption.numbers, adoption.count, sizeof *adoption.numbers, compare_numbers);
    return has_owner || adoption.count > 0 ? adopt_series(&adoption) : STATUS_OK;
}

static enum status adopt_all_series(struct guard *guard)
{
    struct survey survey;
    enum status status = survey_store(guard, SURVEY_TREE, &survey);
    for (size_t i = 0; i < survey.own.count && !status; i++) {
        const struct item *item = survey.own.at[i];
        struct arena mark = guard->arena;
        if (item->kind == STORE_FOLDER && strcmp(path_name(item->key), OWN_FOLDER) == 0)
            status = adopt_folder(guard, &survey.own, item->key);
        arena_rewind(&guard->arena, &mark);
    }
    return status;
}

static enum status adopt_other_files(struct guard *guard, struct change *change)
{
    struct survey survey;
    enum status status = survey_take(guard, SURVEY_TREE, &survey);
    if (status)
        return status;
    struct list others = {0};
    for (size_t i = 0; i < survey.items.count; i++) {
        const struct item *item = survey.items.at[i];
        if (!item->record || !item->record->version_id)
            list_add(&guard->arena, &others, item);
    }
    const struct item *top = survey.items.count ? survey.items.at[0] : NULL;
    if (!top || top->kind == STORE_MISSING)
        return guard_fail(guard, STATUS_ABSENT, "%s does not exist",
                          guard_show(guard, guard->location.real_key));
    return write_seal_found(guard, change, &others);
}

copyhold_status copyhold_adopt(copyhold_session *session, const char *path,
                               const copyhold_file_options *options)
{
    struct guard guard;
    enum status status = guard_open(&guard, session, path, options);
    struct change change = {.root = guard.key};
    guard.owner_is_settled = true;
    if (!status)
        status = repair_and_acquire(&guard, false, &change.hold);
    if (!status) {
        guard.within = copyhold_lease_token(change.hold.lease);
        struct arena mark = guard.arena;
        status = adopt_all_series(&guard);
        arena_rewind(&guard.arena, &mark);
    }
    if (!status)
        status = adopt_other_files(&guard, &change);
    return guard_close(&guard, change_end(&guard, &change, status));
}

copyhold_status copyhold_forget(copyhold_session *session, const char *path,
                                const copyhold_file_options *options)
{
    struct guard guard;
    struct hold hold = {0};
    enum status status = guard_open(&guard, session, path, options);
    struct list keys = records_one_key(&guard, guard.key);
    if (!status)
        status = guard_acquire(&guard, &keys, false, &hold);
    if (!status)
        status = forget(&guard, guard.key);
    return guard_close(&guard, guard_release(&guard, &hold, status));
}

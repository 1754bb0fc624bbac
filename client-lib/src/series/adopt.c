/* copyhold_adopt() and copyhold_adopt_if_needed(), which make the server's record equal to
 * storage.
 *
 * An adoption holds one lease on its path throughout. It reads a series from storage, plans what
 * the record is to hold, and verifies the files. Then a single request replaces the record. So
 * it can be killed at any moment: the record is either as it was, or as it should be. */
#include "client-lib/src/guard/change.h"
#include "client-lib/src/guard/download.h"
#include "client-lib/src/guard/inventory.h"
#include "client-lib/src/guard/names.h"
#include "client-lib/src/guard/owner.h"
#include "client-lib/src/guard/repair.h"
#include "client-lib/src/guard/strategy.h"
#include "client-lib/src/guard/write_in_place.h"
#include "client-lib/src/series/series.h"
#include "proto/common/clock.h"
#include "proto/common/path.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* One series on its way from storage into the record. */
struct series_adoption {
    struct guard *guard;
    const char *series;
    /* For plain `adopt`, what is on storage beneath the guard's path. NULL for `--if-needed`,
     * which leaves every doubtful decision to a person, and reads the bytes of the current
     * version only. */
    const struct item_list *on_storage;
    struct comparison found;

    /* The plan. */
    struct version_list versions; /* As an Adopt takes them, by rising number. */
    int64_t current;
    struct change change; /* Its items are the files of the new versions, and the series' own. */
    struct item_list verified; /* Items whose bytes were read, to tell the caller of. */
    size_t lost;               /* How many versions on record storage no longer has. */
};

/* ---- The plan ---- */

static enum status refuse_version(struct series_adoption *adoption,
                                  const struct catalog_version *stored, const char *cause)
{
    struct guard *guard = adoption->guard;
    const struct catalog *catalog = &adoption->found.catalog;
    const char *pointer = guard_show(guard, catalog->pointer_file.key);
    bool is_current = stored->number == catalog->pointer;
    return guard_fail(guard, STATUS_INCOMPLETE,
                      "%s; to adopt the series without version %" PRId64 ", delete %s%s%s", cause,
                      stored->number, guard_show(guard, stored->file.key),
                      is_current ? " and " : "", is_current ? pointer : "");
}

/* Keeps a version that is on record. Its tags stay too, unless storage has tags that the record
 * has never had. */
static enum status keep(struct series_adoption *adoption, const Wire__Version *recorded)
{
    struct guard *guard = adoption->guard;
    Wire__Version *version = arena_array(&guard->arena, 1, sizeof *version);
    if (!version)
        return guard_no_memory(guard);
    *version = *recorded;
    if (!adoption->found.tags_are_known)
        series_add_stored_tags(guard, &adoption->found, version);
    list_add(&guard->arena, &adoption->versions, version);
    return STATUS_OK;
}

static enum status plan_stored(struct series_adoption *adoption,
                               const struct catalog_version *stored)
{
    struct guard *guard = adoption->guard;
    const char *name = guard_show(guard, adoption->series);
    if (stored->file.fault)
        return refuse_version(adoption, stored, stored->file.fault);
    if (stored->recorded && !stored->is_published) /* Its drop is under way. */
        return STATUS_OK;
    if (!stored->shows) {
        deadline_notice(&guard->deadline,
                        "leaving out version %" PRId64 " of %s: none of its files is there",
                        stored->number, name);
        return STATUS_OK;
    }
    if (stored->recorded)
        return keep(adoption, stored->recorded);
    list_add(&guard->arena, &adoption->versions,
             series_describe_stored(guard, &adoption->found, stored));
    return guard_check(guard);
}

/* A version whose writer died before the manifest, or whose manifest was deleted, is still good. */
static enum status plan_undescribed(struct series_adoption *adoption, const Wire__Version *version)
{
    struct guard *guard = adoption->guard;
    struct arena mark = guard->arena;
    struct records records;
    enum status status = series_files(guard, version->id, &records);
    if (!status)
        status = adoption->on_storage
                     ? download_files(guard, &records.items, download_audit_limit_ms(guard))
                     : download_check_sizes(guard, &records.items, 0);
    arena_rewind(&guard->arena, &mark);
    if (status != STATUS_INCOMPLETE)
        return status ? status : keep(adoption, version);
    deadline_notice(&guard->deadline, "version %" PRId64 " of %s is no longer on storage",
                    version->number, guard_show(guard, adoption->series));
    return STATUS_OK;
}

static int compare_numbers(const void *left, const void *right)
{
    const Wire__Version *a = *(Wire__Version *const *)left;
    const Wire__Version *b = *(Wire__Version *const *)right;
    return (a->number > b->number) - (a->number < b->number);
}

static const Wire__Version *find_planned(const struct series_adoption *adoption, int64_t number)
{
    Wire__Series planned = WIRE__SERIES__INIT;
    planned.versions = adoption->versions.at;
    planned.n_versions = adoption->versions.count;
    return records_version(&planned, number);
}

/* A copy made with a shell glob has the pointer and the versions' folders, but no manifests. The
 * folder that the pointer names was whole when the pointer was written. So it becomes the only
 * version, and is sealed as it is. */
static enum status plan_bare(struct series_adoption *adoption)
{
    assert(adoption->on_storage);
    assert(!adoption->found.catalog.has_own_folder);
    struct guard *guard = adoption->guard;
    struct catalog *catalog = &adoption->found.catalog;
    struct catalog_version *stored = arena_array(&guard->arena, 1, sizeof *stored);
    if (!stored)
        return guard_no_memory(guard);
    const char *folder = name_version_folder(&guard->arena, adoption->series, catalog->pointer);
    *stored = (struct catalog_version){catalog->pointer, .manifest.published_ms = clock_wall_ms()};
    for (size_t i = 0; i < adoption->on_storage->count; i++) {
        struct item *item = adoption->on_storage->at[i];
        if (item->kind != STORE_FILE || !path_covers(folder, item->key))
            continue;
        item->seal.has_sha256 = guard->options.sha256;
        list_add(&guard->arena, &stored->items, item);
    }
    if (stored->items.count == 0)
        return STATUS_OK;
    deadline_notice(&guard->deadline, "%s has no manifest, so its files are sealed as they are",
                    guard_show(guard, folder));
    list_add(&guard->arena, &catalog->versions, stored);
    list_add(&guard->arena, &adoption->versions,
             series_describe_stored(guard, &adoption->found, stored));
    return guard_check(guard);
}

static enum status plan_versions(struct series_adoption *adoption)
{
    const struct catalog *catalog = &adoption->found.catalog;
    const Wire__Series *record = adoption->found.record;
    enum status status = STATUS_OK;
    for (size_t i = 0; i < catalog->versions.count && !status; i++)
        status = plan_stored(adoption, catalog->versions.at[i]);
    for (size_t i = 0; record && i < record->n_versions && !status; i++) {
        const Wire__Version *version = record->versions[i];
        if (version->state == WIRE__VERSION_STATE__PUBLISHED &&
            !catalog_find(catalog, version->number))
            status = plan_undescribed(adoption, version);
    }
    if (!status && adoption->on_storage && adoption->found.difference && !catalog->has_own_folder &&
        !records_published(record, catalog->pointer))
        status = plan_bare(adoption);
    if (status || adoption->guard->arena.failed)
        return status ? status : guard_check(adoption->guard);

    struct version_list *versions = &adoption->versions;
    if (versions->count > 0)
        qsort(versions->at, versions->count, sizeof *versions->at, compare_numbers);
    for (size_t i = 0; record && i < record->n_versions; i++)
        adoption->lost += record->versions[i]->state == WIRE__VERSION_STATE__PUBLISHED &&
                          !find_planned(adoption, record->versions[i]->number);
    return STATUS_OK;
}

static int64_t last_published(const struct series_adoption *adoption)
{
    assert(adoption->versions.count > 0);
    const Wire__Version *latest = adoption->versions.at[0];
    for (size_t i = 1; i < adoption->versions.count; i++) {
        const Wire__Version *version = adoption->versions.at[i];
        if (version->published_ms >= latest->published_ms)
            latest = version;
    }
    return latest->number;
}

static enum status choose_current(struct series_adoption *adoption)
{
    struct guard *guard = adoption->guard;
    const struct catalog *catalog = &adoption->found.catalog;
    const Wire__Series *record = adoption->found.record;
    const char *pointer = guard_show(guard, catalog->pointer_file.key);
    bool is_valid = find_planned(adoption, catalog->pointer) != NULL;

    /* If the record explains storage, its last switch stands, even if the pointer was not
     * written. */
    adoption->current = catalog->pointer;
    if (!adoption->found.difference && record && find_planned(adoption, record->current) &&
        (is_valid || record->pointer_stale || !catalog->pointer_file.is_there)) {
        adoption->current = record->current;
    } else if (!catalog->pointer_file.is_there) {
        adoption->current = last_published(adoption);
        deadline_notice(&guard->deadline,
                        "%s is missing, so version %" PRId64 ", the last published, is current",
                        pointer, adoption->current);
    } else if (!is_valid) {
        return guard_fail(
            guard, STATUS_INCOMPLETE,
            "%s names no version that has a manifest and files; correct it, or delete "
            "it to make the last published one current",
            pointer);
    }
    return STATUS_OK;
}

static void add_own(struct series_adoption *adoption, const struct catalog_file *file)
{
    struct item *item =
        file->is_there && !file->fault && file->seal.size_bytes > 0
            ? item_add(adoption->guard, &adoption->change.items, file->key, COPYHOLD_FILE_SEALED)
            : NULL;
    if (item)
        item->seal = file->seal;
}

/* Lists what is to be committed: the files of the new versions, and the series' own files. With
 * seals for the latter, later comparisons need only the quick check. */
static void list_files(struct series_adoption *adoption)
{
    struct catalog *catalog = &adoption->found.catalog;
    for (size_t i = 0; i < adoption->versions.count; i++) {
        Wire__Version *version = adoption->versions.at[i];
        const struct catalog_version *stored = catalog_find(catalog, version->number);
        version->pointed = version->number == catalog->pointer;
        if (stored)
            add_own(adoption, &stored->file);
        for (size_t k = 0; stored && !version->id && k < stored->items.count; k++) {
            struct item *item = stored->items.at[k];
            item->version_place = (uint32_t)i + 1;
            list_add(&adoption->guard->arena, &adoption->change.items, item);
        }
    }
    if (adoption->versions.count > 0) {
        add_own(adoption, &catalog->tags_file);
        add_own(adoption, &catalog->pointer_file);
    }
}

/* Decides what the record is to hold. It changes nothing. */
static enum status adoption_plan(struct series_adoption *adoption)
{
    assert(adoption->found.is_read);
    assert(adoption->versions.count == 0 && adoption->change.items.count == 0);
    struct guard *guard = adoption->guard;
    const struct catalog *catalog = &adoption->found.catalog;
    adoption->current = COPYHOLD_NO_VERSION;
    enum status status = plan_versions(adoption);
    if (!status && adoption->versions.count == 0 && adoption->found.difference)
        return guard_fail(guard, STATUS_INCOMPLETE,
                          "%s names no version that has a manifest and files; delete it to start "
                          "again",
                          guard_show(guard, catalog->pointer_file.key));
    if (!status && adoption->versions.count > 0 && catalog->tags_file.fault)
        return guard_fail(guard, STATUS_INCOMPLETE,
                          "%s; correct it, or delete it to adopt the series without its tags",
                          catalog->tags_file.fault);
    if (!status && adoption->versions.count > 0)
        status = choose_current(adoption);
    if (status)
        return status;
    list_files(adoption);
    status = items_check_distinct(guard, &adoption->change.items);
    if (status == STATUS_INVALID)
        return guard_fail(guard, STATUS_INCOMPLETE,
                          "two manifests of %s claim one name, so delete the one that is wrong: %s",
                          guard_show(guard, adoption->series), guard->error.message);
    return status;
}

/* Checks the files of the planned versions against their manifests. */
static enum status adoption_verify(struct series_adoption *adoption)
{
    struct guard *guard = adoption->guard;
    int64_t limit_ms = download_audit_limit_ms(guard);
    enum status status = STATUS_OK;
    for (size_t i = 0; i < adoption->versions.count && !status; i++) {
        const Wire__Version *version = adoption->versions.at[i];
        const struct catalog_version *stored =
            catalog_find(&adoption->found.catalog, version->number);
        bool reads = adoption->on_storage || version->number == adoption->current;
        if (!stored || (!reads && version->id))
            continue;
        items_begin_progress(guard, &stored->items);
        status = (reads ? download_files : download_check_sizes)(guard, &stored->items, limit_ms);
        items_end_progress(guard);
        if (status == STATUS_INCOMPLETE && stored->file.key)
            return refuse_version(adoption, stored, guard->error.message);
        for (size_t k = 0; k < stored->items.count && !version->id; k++) {
            struct item *item = stored->items.at[k];
            item->state = COPYHOLD_FILE_SEALED;
            list_add(&guard->arena, &adoption->verified, item);
        }
    }
    return status;
}

/* ---- For a server before minor 1, which has no Adopt ---- */

static enum status replay_version(struct series_adoption *adoption, const Wire__Version *version)
{
    assert(!version->id);
    struct guard *guard = adoption->guard;
    const struct catalog *catalog = &adoption->found.catalog;
    Wire__OpenDraft draft = WIRE__OPEN_DRAFT__INIT;
    draft.series = (char *)adoption->series;
    draft.number = version->number;
    draft.pointer = (char *)catalog->pointer_name;
    enum status status = draft_ask_to_open(guard, &draft);
    struct change change = {catalog_find(catalog, version->number)->items, .root = adoption->series,
                            .writer = guard->draft.writer, .held = *guard->held};
    if (!status && change.writer)
        status = change_commit(guard, &change);
    struct records records = {0};
    if (!status)
        status = series_files(guard, guard->draft.version_id, &records);

    Wire__Switch body = WIRE__SWITCH__INIT;
    body.series = (char *)adoption->series;
    body.number = version->number;
    body.from = guard->draft.from;
    body.writer = guard->draft.writer;
    body.revision = records.revision;
    body.published_ms = version->published_ms;
    bool start_over = !change.writer || records.items.count != change.items.count;
    if (!status && !start_over)
        status = switch_send(guard, &body, &start_over);
    guard->draft = (struct draft_share){0};
    if (!status && start_over)
        return guard_fail(guard, STATUS_CONFLICT,
                          "someone is publishing version %" PRId64 " of %s; adopt it again later",
                          version->number, guard_show(guard, adoption->series));
    return status;
}

/* Forgets the series, and publishes each version again. This is not one step, so other clients
 * may see the versions come one by one. The plan must keep no version from the record. */
static enum status adoption_replay(struct series_adoption *adoption)
{
    assert(!guard_has_minor_1(adoption->guard));
    struct guard *guard = adoption->guard;
    enum status status = forget_path(guard, adoption->series);
    for (size_t i = 0; i < adoption->versions.count && !status; i++)
        status = replay_version(adoption, adoption->versions.at[i]);
    if (status || adoption->versions.count == 0)
        return status;
    Wire__Switch body = WIRE__SWITCH__INIT;
    body.series = (char *)adoption->series;
    body.number = adoption->current;
    body.from_any = true;
    return switch_send(guard, &body, NULL);
}

/* ---- Carrying it out ---- */

/* A switch or a drop may come between the reading and the request, but not for ever. */
enum { MAX_ATTEMPTS = 8 };

static enum status list_unfinished(struct series_adoption *adoption)
{
    struct string_list keys = guard_one_key(adoption->guard, adoption->series);
    return records_list(adoption->guard, (struct records_query){&keys, .only_unfinished = true},
                        &adoption->change.unfinished);
}

static bool is_own(const struct series_adoption *adoption, const char *key)
{
    const char *name = path_relative(adoption->series, key);
    const Wire__Series *record = adoption->found.record;
    return path_covers(OWN_FOLDER, name) ||
           strcmp(name, adoption->found.catalog.pointer_name) == 0 ||
           (record && strcmp(name, record->pointer) == 0);
}

/* Makes sure that no late rename can change the series' own files while we read them. If the
 * record explains storage, a dead writer's commit is repaired. If not, storage wins, and the
 * dead writer is only fenced. */
static enum status settle_own_files(struct series_adoption *adoption, bool *had_work)
{
    struct guard *guard = adoption->guard;
    struct change fenced = {.unfinished = adoption->change.unfinished};
    struct item_list repaired = {0};
    enum status status = STATUS_OK;
    for (size_t i = 0; i < fenced.unfinished.items.count && !status; i++) {
        struct item *item = fenced.unfinished.items.at[i];
        enum remains remains = REMAINS_NONE;
        if (is_own(adoption, item->key))
            status = guard->strategy->find_remains(guard, item, &remains);
        if (remains == REMAINS_ENOUGH && !adoption->found.difference)
            list_add(&guard->arena, &repaired, item);
        else if (remains != REMAINS_NONE)
            item_add(guard, &fenced.items, item->key, COPYHOLD_FILE_UNVERIFIED);
    }
    *had_work = repaired.count + fenced.items.count > 0;
    if (!status && fenced.items.count > 0)
        status = guard->strategy->fence(guard, &fenced);
    return status || repaired.count == 0 ? status : repair_items(guard, &repaired, NULL);
}

static enum status read_storage(struct series_adoption *adoption, bool no_record)
{
    struct guard *guard = adoption->guard;
    struct compare_scope scope = {.skips_quick_check = true, .no_record = no_record};
    bool had_work = false;
    enum status status = compare_series(guard, adoption->series, scope, &adoption->found);
    if (!status)
        status = list_unfinished(adoption);
    if (!status)
        status = settle_own_files(adoption, &had_work);
    if (!status && had_work)
        status = compare_series(guard, adoption->series, scope, &adoption->found);
    return status || !had_work ? status : list_unfinished(adoption);
}

/* Adds to the plan the records that are to go: of own files that are not there, and of commits
 * that only the record still takes for unfinished. */
static enum status list_stale_records(struct series_adoption *adoption)
{
    assert(items_are_sorted(&adoption->change.items));
    struct guard *guard = adoption->guard;
    struct change *change = &adoption->change;
    struct string_list keys =
        guard_one_key(guard, arena_join(&guard->arena, adoption->series, OWN_FOLDER));
    struct string_list stale = {0};
    struct change fenced = {.unfinished = change->unfinished};
    struct records own;
    enum status status = records_list(guard, (struct records_query){&keys}, &own);
    for (size_t i = 0; i < own.items.count; i++) {
        const char *key = own.items.at[i]->key;
        if (strcmp(path_relative(adoption->series, key), OWNER_FILE) != 0)
            list_add(&guard->arena, &stale, key);
    }
    for (size_t i = 0; i < change->unfinished.items.count && !status; i++) {
        const struct item *item = change->unfinished.items.at[i];
        enum remains remains = REMAINS_NONE;
        if (!is_own(adoption, item->key))
            status = guard->strategy->find_remains(guard, item, &remains);
        if (remains == REMAINS_TRASH)
            item_add(guard, &fenced.items, item->key, COPYHOLD_FILE_UNVERIFIED);
        if (remains != REMAINS_ENOUGH)
            list_add(&guard->arena, &stale, item->key);
    }
    if (!status && fenced.items.count > 0)
        status = guard->strategy->fence(guard, &fenced);
    list_sort_paths(&stale);
    const struct item_list planned = change->items;
    for (size_t i = 0; i < stale.count; i++)
        if (!items_find(&planned, stale.at[i], strlen(stale.at[i])))
            item_add(guard, &change->items, stale.at[i], COPYHOLD_FILE_UNVERIFIED);
    items_sort(&change->items);
    return status;
}

/* The files go first, as the pages of a commit that has no last page. The Adopt takes the place
 * of that page, so the files and the versions are recorded together. */
static enum status send_adoption(struct series_adoption *adoption, bool *start_over)
{
    assert(adoption->change.is_adoption);
    assert(adoption->change.held.lease == adoption->guard->held->lease);
    struct guard *guard = adoption->guard;
    const Wire__Series *record = adoption->found.record;
    Wire__Adopt body = WIRE__ADOPT__INIT;
    body.series = (char *)adoption->series;
    body.token = copyhold_lease_token(guard->held->lease);
    body.change_count = adoption->change.items.count;
    body.switches = record ? record->switches : 0;
    body.versions = adoption->versions.at;
    body.n_versions = adoption->versions.count;
    body.current = adoption->current;
    body.pointer = (char *)adoption->found.catalog.pointer_name;
    enum status status = change_commit(guard, &adoption->change);
    Wire__Request request = GUARD_REQUEST(ADOPT, adopt, &body);
    const Wire__Reply *reply;
    if (!status)
        status = guard_call(guard, &request, WIRE__REPLY__BODY_OUTCOME, &reply);
    *start_over = !status && reply->outcome->start_over;
    return status;
}

static enum status leave_to_person(struct series_adoption *adoption, const char *reason)
{
    const char *name = guard_show(adoption->guard, adoption->series);
    return guard_fail(adoption->guard, STATUS_CONFLICT,
                      "%s was not adopted, since %s; if storage is right, run `copyhold adopt %s`",
                      name, reason, name);
}

/* Plans for `--if-needed`, and refuses whatever a person should decide. */
static enum status check_harmless(struct series_adoption *adoption)
{
    assert(!adoption->on_storage);
    const Wire__Series *record = adoption->found.record;
    bool has_sha256 = false;
    enum status status = STATUS_OK;
    for (size_t i = 0;
         record && adoption->found.difference && i < record->n_versions && !has_sha256 && !status;
         i++)
        if (record->versions[i]->state == WIRE__VERSION_STATE__PUBLISHED)
            status = records_have_sha256(adoption->guard, record->versions[i], &has_sha256);
    if (!status && has_sha256)
        return leave_to_person(adoption, "that would overrule a SHA-256 on record");
    if (!status)
        status = adoption_plan(adoption);
    if (adoption->found.difference && !adoption->found.catalog.has_own_folder)
        return leave_to_person(adoption, "it has a pointer and no manifests");
    if (status || !record || record->current < 0)
        return status;
    if (adoption->versions.count == 0)
        return leave_to_person(adoption, "storage has none of the versions on record, and a mount "
                                         "may be missing");
    if (adoption->current != record->current && !adoption->found.difference)
        return leave_to_person(adoption, "storage lacks the current version");
    return STATUS_OK;
}

/* Reads storage and makes the plan. An older server cannot change a part of a record, so there
 * the record is either kept whole or forgotten, and *must_forget says which. */
static enum status plan(struct series_adoption *adoption, bool is_foreign, bool *must_forget)
{
    struct guard *guard = adoption->guard;
    const struct series_adoption fresh = *adoption;
    enum status status = read_storage(adoption, is_foreign);
    if (!status)
        status = adoption->on_storage ? adoption_plan(adoption) : check_harmless(adoption);
    *must_forget = is_foreign;
    if (status || is_foreign || guard_has_minor_1(guard) ||
        (!adoption->found.difference && !adoption->lost))
        return status;
    if (!adoption->on_storage)
        return guard_need_minor_1(guard, "`adopt --if-needed`, though not for plain `adopt`");
    *adoption = fresh;
    *must_forget = true;
    status = read_storage(adoption, true);
    return status ? status : adoption_plan(adoption);
}

static enum status try_adoption(struct series_adoption *adoption, bool is_foreign, bool *start_over)
{
    struct guard *guard = adoption->guard;
    bool must_forget;
    enum status status = plan(adoption, is_foreign, &must_forget);
    if (!status)
        status = guard->strategy->fence(guard, &adoption->change);
    if (!status)
        status = adoption_verify(adoption);
    if (status)
        return status;
    if (!guard_has_minor_1(guard))
        return must_forget ? adoption_replay(adoption) : STATUS_OK;
    /* What our server remembers of a series that another has owned since is out of date. */
    status = must_forget ? forget_path(guard, adoption->series) : list_stale_records(adoption);
    if (status || (!adoption->found.record && adoption->versions.count == 0))
        return status;
    return send_adoption(adoption, start_over);
}

/* The guard's newest lease must cover the series. Adds to *count the versions that it finds, and
 * those that storage has lost. */
static enum status adopt_series(struct guard *guard, const char *series,
                                const struct item_list *on_storage, size_t *count)
{
    assert(guard->held && guard->within == copyhold_lease_token(guard->held->lease));
    assert(guard->is_checked);
    enum owner owner;
    enum status status = owner_of(guard, series, &owner);
    if (!status && owner == OWNER_OTHER && !on_storage)
        return owner_check_identity(guard, series);
    bool start_over = true, has_own_folder = false;
    for (int attempt = 0; start_over && !status; attempt++) {
        if (attempt == MAX_ATTEMPTS)
            return guard_fail(guard, STATUS_TIMEOUT,
                              "%s keeps being switched; adopt it once its writers have stopped",
                              guard_show(guard, series));
        struct arena mark = guard->arena;
        struct series_adoption adoption = {
            guard, series, on_storage,
            .change = {.root = series, .is_own = true, .is_adoption = true, .held = *guard->held}};
        start_over = false;
        status = try_adoption(&adoption, owner == OWNER_OTHER, &start_over);
        if (!status && !start_over)
            status = items_report(guard, &adoption.verified);
        has_own_folder = adoption.found.catalog.has_own_folder;
        *count += adoption.versions.count + adoption.lost;
        arena_rewind(&guard->arena, &mark);
    }
    if (!status && has_own_folder && owner != OWNER_US)
        status = manifest_writer_take_ownership(guard, series);
    return status ? status : manifest_writer_restore_all(guard, series);
}

/* Outermost first: whatever has an own folder or a pointer on storage, or is a series on record. */
static enum status find_series(struct guard *guard, const struct inventory *inventory,
                               struct string_list *keys)
{
    struct series_info_list recorded = {0};
    *keys = inventory_series(guard, inventory);
    for (size_t i = 0; i < inventory->items.count; i++) {
        const struct item *item = inventory->items.at[i];
        if (i > 0 && item->kind == STORE_FILE && strcmp(path_name(item->key), DEFAULT_POINTER) == 0)
            list_add(&guard->arena, keys, arena_parent(&guard->arena, item->key));
    }
    enum status status = series_list(guard, guard->key, &recorded);
    for (size_t i = 0; i < recorded.count; i++)
        list_add(&guard->arena, keys, recorded.at[i]->path);
    list_sort_paths(keys);
    return status;
}

static enum status adopt_all_series(struct guard *guard, size_t *count)
{
    struct arena mark = guard->arena;
    struct inventory inventory;
    struct string_list keys = {0};
    enum status status = inventory_of_store(guard, INVENTORY_TREE, &inventory);
    if (!status)
        status = find_series(guard, &inventory, &keys);
    guard->is_checked = true;
    for (size_t i = 0; i < keys.count && !status; i++)
        status = adopt_series(guard, keys.at[i], &inventory.items, count);
    guard->is_checked = false;
    arena_rewind(&guard->arena, &mark);
    return status;
}

/* Repairs the unfinished commits that can be repaired. The others are fenced and forgotten, and
 * whatever is under their names is then sealed as it is. */
static enum status settle_other_files(struct guard *guard)
{
    struct string_list keys = guard_one_key(guard, guard->key);
    struct change lost = {0};
    enum status status = records_list(guard, (struct records_query){&keys, .only_unfinished = true},
                                      &lost.unfinished);
    for (size_t i = 0; i < lost.unfinished.items.count && !status; i++) {
        const struct item *item = lost.unfinished.items.at[i];
        if (item->state != COPYHOLD_FILE_UNFINISHED || item->record->version_id)
            continue;
        enum remains remains;
        struct store_file installed = {key_path(item->key), .seal = item->seal};
        status = guard->strategy->find_remains(guard, item, &remains);
        if (!status && remains != REMAINS_ENOUGH)
            status = store_prove(guard->store, &installed, 1, &guard->error);
        if (!status && remains != REMAINS_ENOUGH && installed.verdict != STORE_WHOLE) {
            deadline_notice(&guard->deadline,
                            "warning: the last write of %s is lost, since what it staged is gone",
                            guard_show(guard, item->real_key));
            item_add(guard, &lost.items, item->key, COPYHOLD_FILE_UNVERIFIED);
        }
    }
    if (!status && lost.items.count > 0)
        status = guard->strategy->fence(guard, &lost);
    for (size_t i = 0; i < lost.items.count && !status; i++)
        status = forget_path(guard, lost.items.at[i]->key);
    return status ? status : repair_path(guard, NULL);
}

static enum status adopt_other_files(struct guard *guard, bool had_series)
{
    struct inventory inventory;
    enum status status = inventory_take(guard, INVENTORY_TREE, &inventory);
    if (status)
        return status;
    struct item_list others = {0};
    for (size_t i = 0; i < inventory.items.count; i++) {
        struct item *item = inventory.items.at[i];
        if (!item->record || !item->record->version_id)
            list_add(&guard->arena, &others, item);
    }
    const struct item *top = inventory.items.count ? inventory.items.at[0] : NULL;
    if ((!top || top->kind == STORE_MISSING) && !had_series)
        return guard_fail(guard, STATUS_ABSENT, "%s does not exist",
                          guard_show(guard, guard->location.real_key));
    struct change change = {.root = guard->key, .held = *guard->held};
    return write_seal_found(guard, &change, &others);
}

/* The series are adopted before anything is repaired, since a repair that goes by an outdated
 * record could undo later work. */
copyhold_status copyhold_adopt(copyhold_session *session, const char *path,
                               const copyhold_file_options *options)
{
    struct guard guard;
    struct outer_lease whole = {0};
    size_t versions = 0;
    enum status status = guard_open(&guard, session, path, options);
    struct string_list keys = guard_one_key(&guard, guard.key);
    if (!status)
        status = series_lease(&guard, &keys, &whole);
    if (!status)
        status = guard_catch_up(&guard, guard.key);
    if (!status)
        status = adopt_all_series(&guard, &versions);
    if (!status)
        status = settle_other_files(&guard);
    if (!status)
        status = adopt_other_files(&guard, versions > 0);
    return guard_close(&guard, series_release(&guard, &whole, status));
}

/* Finds out whether storage has neither the manifest nor any file of some published version. The
 * record is read again before that counts, since the version may just have been dropped. */
static enum status lacks_version(struct guard *guard, const struct comparison *comparison,
                                 bool *lacks)
{
    const Wire__Series *record = comparison->record, *now = NULL;
    enum status status = STATUS_OK;
    for (size_t i = 0; record && i < record->n_versions && !status && !*lacks; i++) {
        const Wire__Version *version = record->versions[i];
        bool shows = version->state != WIRE__VERSION_STATE__PUBLISHED ||
                     catalog_find(&comparison->catalog, version->number);
        if (!shows)
            status = series_shows_files(guard, version->id, &shows);
        if (!shows && (!status || status == STATUS_ABSENT))
            status = records_series(guard, guard->key, SERIES_VERSIONS, &now);
        const Wire__Version *still = shows ? NULL : records_published(now, version->number);
        *lacks = still && still->id == version->id;
    }
    return status;
}

static enum status needs_adoption(struct guard *guard, bool *needs)
{
    struct arena mark = guard->arena;
    struct comparison comparison;
    enum status status = compare_series(guard, guard->key, SCOPE_ALL, &comparison);
    if (!status && comparison.catalog.has_own_folder)
        status = owner_check_identity(guard, guard->key);
    *needs = comparison.difference != NULL;
    if (!status && !*needs)
        status = lacks_version(guard, &comparison, needs);
    arena_rewind(&guard->arena, &mark);
    return status;
}

copyhold_status copyhold_adopt_if_needed(copyhold_session *session, const char *series,
                                         const copyhold_file_options *options, bool *adopted)
{
    struct guard guard;
    struct outer_lease whole = {0};
    bool needs = false;
    enum status status = guard_open(&guard, session, series, options);
    struct string_list keys = guard_one_key(&guard, guard.key);
    if (!status)
        status = needs_adoption(&guard, &needs);
    if (!status && needs)
        status = series_lease(&guard, &keys, &whole);
    if (!status && needs)
        status = guard_catch_up(&guard, guard.key);
    /* Every rank may have come this far, and only the first has anything to do. */
    if (!status && needs)
        status = needs_adoption(&guard, &needs);
    guard.is_checked = true;
    if (!status && needs)
        status = adopt_series(&guard, guard.key, NULL, &(size_t){0});
    if (adopted)
        *adopted = !status && needs;
    return guard_close(&guard, series_release(&guard, &whole, status));
}

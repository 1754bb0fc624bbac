/* The comparison that compare.h describes: first the quick check, then the full one. */
#include "client-lib/src/guard/compare.h"

#include "client-lib/src/guard/names.h"
#include "client-lib/src/guard/strategy.h"
#include "client-lib/store/digest.h"
#include "proto/common/clock.h"
#include "proto/common/path.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

/* ---- The quick check ----
 *
 * The series' own files are written through the guard, so the server has a seal for each. If
 * they still match those seals, storage holds only what this server's clients wrote. Nothing
 * needs to be parsed, and no bytes are kept. */

/* A NameNode lists no more than a thousand names in one request. */
enum { MOST_LISTED_VERSIONS = 900 };

struct quick_check {
    struct guard *guard;
    const char *series;
    const Wire__Series *record;
    struct records own; /* Of what is in the series' own folder. */
    struct item_list
        items; /* What to read. Each is SEALED as the record expects, or else UNVERIFIED. */
    bool matches;
};

static const struct item *sealed_record(const struct quick_check *check, const char *key)
{
    const struct item *item = items_find(&check->own.items, key, strlen(key));
    return item && item->record->state == WIRE__FILE_STATE__SEALED ? item : NULL;
}

/* Adds a file to those that are to be read. `most_bytes` is the limit if it has no seal. */
static struct item *add_own_file(struct quick_check *check, const char *name, uint32_t most_bytes)
{
    struct guard *guard = check->guard;
    const char *key = arena_join(&guard->arena, check->series, name);
    const struct item *expected = sealed_record(check, key);
    struct item *item = item_add(guard, &check->items, key,
                                 expected ? COPYHOLD_FILE_SEALED : COPYHOLD_FILE_UNVERIFIED);
    if (item && expected)
        item->seal = expected->seal;
    if (item) /* One byte more than expected is enough to show a mismatch. */
        item->file.most_bytes = expected ? (uint32_t)expected->seal.size_bytes + 1 : most_bytes;
    return item;
}

static void add_manifest(struct quick_check *check, int64_t number)
{
    if (number >= 0)
        add_own_file(check, manifest_name(&check->guard->arena, number), 1);
}

static bool has_size(const struct quick_check *check, const struct catalog_file *file)
{
    const struct item *expected = sealed_record(check, file->key);
    return expected && expected->seal.size_bytes == file->seal.size_bytes;
}

/* An older client's `adopt` records no seal for a manifest, so a size is compared only if known. A
 * drop removes the manifest first, so one that is there may be of a later publication. */
static void compare_listing(struct quick_check *check, const struct catalog *catalog)
{
    for (size_t i = 0; i < catalog->versions.count; i++) {
        const struct catalog_version *stored = catalog->versions.at[i];
        const Wire__Version *version = records_version(check->record, stored->number);
        check->matches &=
            version && version->published_ms && version->state != WIRE__VERSION_STATE__DROPPING &&
            (!sealed_record(check, stored->file.key) || has_size(check, &stored->file));
    }
    if (catalog->tags_file.is_there && guard_has_minor_1(check->guard))
        check->matches &= has_size(check, &catalog->tags_file);
}

static void choose_files(struct quick_check *check, struct compare_scope scope,
                         const struct catalog *catalog)
{
    const Wire__Series *record = check->record;
    if (scope.tags && guard_has_minor_1(check->guard) &&
        (!scope.listing || catalog->tags_file.is_there))
        add_own_file(check, TAGS_FILE, 1);

    const Wire__Version *tagged = scope.tag ? records_tagged(record, scope.tag) : NULL;
    int64_t number = scope.number == COPYHOLD_CURRENT && record ? record->current : scope.number;
    if (scope.tag)
        number = tagged ? tagged->number : COPYHOLD_NO_VERSION;
    if (scope.manifest && (!scope.listing || catalog_find(catalog, number)))
        add_manifest(check, number);

    const struct catalog_version_list *listed = &catalog->versions;
    for (size_t i = 1; i <= listed->count && i <= scope.highest; i++) {
        const struct catalog_version *stored = listed->at[listed->count - i];
        if (!scope.manifest || stored->number != number)
            add_manifest(check, stored->number);
    }
}

/* The pointer may name the current version, or one that it has not yet been moved from. */
static bool pointer_matches(struct guard *guard, const Wire__Series *record,
                            const struct store_file *found)
{
    if (!record || record->current < 0)
        return found->verdict == STORE_NO_FILE;
    for (size_t i = 0; i < record->n_versions && found->verdict == STORE_WHOLE; i++) {
        const Wire__Version *version = record->versions[i];
        if (!version->pointed && version->number != record->current)
            continue;
        const char *text = arena_printf(&guard->arena, "%" PRId64 "\n", version->number);
        if (seal_matches(&found->seal,
                         &(struct seal){strlen(text), digest_crc32c(text, strlen(text))}))
            return true;
    }
    return false;
}

static enum status compare_files(struct quick_check *check, const struct item *pointer)
{
    enum status status = catalog_download(check->guard, &check->items);
    for (size_t i = 0; i < check->items.count && !status; i++) {
        const struct item *item = check->items.at[i];
        if (pointer && item == pointer)
            check->matches &= pointer_matches(check->guard, check->record, &item->file);
        else if (item->file.verdict != STORE_NO_FILE)
            check->matches &= item->file.verdict == STORE_WHOLE &&
                              item->state == COPYHOLD_FILE_SEALED &&
                              seal_matches(&item->seal, &item->file.seal);
    }
    /* A file that is longer than expected fails the download. */
    check->matches &= !status;
    return status == STATUS_INCOMPLETE ? STATUS_OK : status;
}

static enum status read_record(struct quick_check *check, struct compare_scope scope)
{
    struct guard *guard = check->guard;
    bool is_brief = !scope.listing && !scope.manifest && !scope.tags;
    enum status status = records_series(guard, check->series,
                                        is_brief ? SERIES_BRIEF : SERIES_VERSIONS, &check->record);
    if (status || !check->record)
        return status;
    if (is_brief)
        return check->record->pointer_stale
                   ? records_series(guard, check->series, SERIES_VERSIONS, &check->record)
                   : STATUS_OK;
    struct string_list keys =
        guard_one_key(guard, arena_join(&guard->arena, check->series, OWN_FOLDER));
    return records_list(guard, (struct records_query){&keys}, &check->own);
}

/* Fills in the result's record, and its catalog's listing if the scope needs that. A false
 * *matches proves nothing, since a publish may be under way. */
static enum status quick_check(struct guard *guard, struct compare_scope scope,
                               struct comparison *result, bool *matches)
{
    assert(!*matches && !result->is_read);
    struct quick_check check = {guard, result->catalog.series, .matches = true};
    enum status status = read_record(&check, scope);
    const Wire__Series *record = result->record = check.record;
    if (status)
        return status;
    if (!record || record->current < 0) {
        /* Before a series is called empty, storage must be seen to have nothing. */
        scope.listing = scope.pointer = true;
    } else if (scope.listing && !scope.highest && record->n_versions > MOST_LISTED_VERSIONS) {
        scope.listing = false;
        scope.manifest = true;
    }
    if (scope.listing)
        status = catalog_list(guard, check.series, &result->catalog);
    compare_listing(&check, &result->catalog);
    if (status || !check.matches)
        return status;

    choose_files(&check, scope, &result->catalog);
    const char *name = record ? record->pointer : DEFAULT_POINTER;
    status =
        compare_files(&check, scope.pointer ? add_own_file(&check, name, MAX_POINTER_BYTES) : NULL);
    *matches = check.matches;
    return status;
}

/* ---- The full comparison ----
 *
 * This takes no lease, so others may publish, switch and drop while it reads, and the store may
 * lag. Either can look like a difference. explain() compares one reading of storage with one
 * snapshot of the record, and confirm_difference() repeats that until a difference has gone or
 * is certain. */

enum {
    /* A shared store may show a replaced file of ours for this long. A difference that does not
     * last longer is taken for that. */
    LAG_MS = 1000,
    FORGET_EVENTS = 100, /* How far back in the history to look for a `forget`. */
};

/* The record, as it was at one moment. */
struct record_snapshot {
    const Wire__Series *series; /* Or NULL. */
    struct records own;         /* Of what is in the series' own folder. */
};

static enum status take_snapshot(struct guard *guard, const char *series, bool is_empty,
                                 struct record_snapshot *snapshot)
{
    *snapshot = (struct record_snapshot){0};
    enum status status =
        is_empty ? STATUS_OK : records_series(guard, series, SERIES_WITH_META, &snapshot->series);
    struct string_list keys = guard_one_key(guard, arena_join(&guard->arena, series, OWN_FOLDER));
    if (status || !snapshot->series)
        return status;
    return records_list(guard, (struct records_query){&keys}, &snapshot->own);
}

static struct item *own_record(const struct record_snapshot *snapshot,
                               const struct catalog_file *file)
{
    return items_find(&snapshot->own.items, file->key, strlen(file->key));
}

/* Whether these are the very bytes that a client of this server last wrote there. */
static bool is_as_sealed(const struct record_snapshot *snapshot, const struct catalog_file *file)
{
    const struct item *item = own_record(snapshot, file);
    return item && item->record->state == WIRE__FILE_STATE__SEALED &&
           seal_matches(&item->seal, &file->seal);
}

static bool has_same_meta(const struct manifest *manifest, const Wire__Version *version)
{
    bool is_same = manifest->meta.count == version->n_meta;
    for (size_t i = 0; i < version->n_meta && is_same; i++)
        is_same = strcmp(manifest->meta.at[i], version->meta[i]) == 0;
    return is_same;
}

static enum status has_same_files(struct guard *guard, const struct catalog_version *stored,
                                  const Wire__Version *version, bool *is_same)
{
    assert(items_are_sorted(&stored->items));
    struct arena mark = guard->arena;
    struct records records;
    enum status status =
        records_list(guard, (struct records_query){.version_id = version->id}, &records);
    *is_same = !status && records.items.count == stored->items.count;
    for (size_t i = 0; i < records.items.count && *is_same; i++) {
        const struct item *ours = records.items.at[i], *theirs = stored->items.at[i];
        *is_same = strcmp(ours->key, theirs->key) == 0 && seal_matches(&ours->seal, &theirs->seal);
    }
    arena_rewind(&guard->arena, &mark);
    return status == STATUS_ABSENT ? STATUS_OK : status;
}

/* Sets `stored->recorded` if the record has this very publication. The number alone does not
 * show that, since a number can be published again after a rollback. The time of publication
 * must match, and so must either the manifest's seal or the list of files. */
static enum status recognise(struct guard *guard, const struct record_snapshot *snapshot,
                             const struct catalog *catalog, struct catalog_version *stored)
{
    const Wire__Version *version = records_version(snapshot->series, stored->number);
    stored->recorded = NULL;
    if (!version || stored->file.fault || version->state == WIRE__VERSION_STATE__DRAFT ||
        version->published_ms != stored->manifest.published_ms)
        return STATUS_OK;
    bool is_same = true;
    enum status status = STATUS_OK;
    if (version->state == WIRE__VERSION_STATE__DROPPING)
        is_same = stored->number != catalog->pointer;
    else if (stored->manifest.meta.count > 0 && guard_has_minor_1(guard) &&
             !has_same_meta(&stored->manifest, version))
        is_same = false;
    else if (!is_as_sealed(snapshot, &stored->file))
        status = has_same_files(guard, stored, version, &is_same);
    if (is_same)
        stored->recorded = version;
    return status;
}

/* Decides which manifests count as published versions. One whose files are all gone is what a
 * deletion by hand leaves behind, and usually does not count. It does if the pointer names it
 * and there are other versions, so that none of those passes for the current one. */
static void mark_published(const Wire__Series *record, const struct catalog *catalog)
{
    bool has_other = (record && record->current >= 0) || catalog_latest(catalog);
    for (size_t i = 0; i < catalog->versions.count; i++) {
        struct catalog_version *stored = catalog->versions.at[i];
        if (stored->recorded)
            stored->is_published = stored->recorded->state == WIRE__VERSION_STATE__PUBLISHED;
        else
            stored->is_published =
                !stored->file.fault &&
                (stored->shows || (has_other && stored->number == catalog->pointer));
    }
}

/* Says how this manifest differs from the record, or returns NULL. One that cannot be parsed is
 * a difference only if the record does not know its number and its folder is there. */
static const char *version_difference(struct guard *guard, const Wire__Series *record,
                                      const struct catalog_version *stored)
{
    const Wire__Version *version = records_version(record, stored->number);
    bool is_known = version && version->published_ms;
    if (stored->file.fault ? is_known || !stored->shows : stored->recorded || !stored->is_published)
        return NULL;
    return arena_printf(&guard->arena,
                        is_known ? "its version %" PRId64 " is not the one on record"
                                 : "it has a version %" PRId64 " that is not on record",
                        stored->number);
}

/* Says how the pointer differs from the record, or returns NULL. A pointer that names nothing
 * real is damage, which `gc` mends, and not a difference. */
static const char *pointer_difference(struct guard *guard, const Wire__Series *record,
                                      const struct catalog *catalog)
{
    /* The pointer is written after the switch, so it may still name an earlier version. The
     * server marks each version that it may name as `pointed`. */
    const Wire__Version *version = records_version(record, catalog->pointer);
    if (catalog->pointer < 0 ||
        (record && version && (version->pointed || version->number == record->current)))
        return NULL;
    const struct catalog_version *stored = catalog_find(catalog, catalog->pointer);
    bool has_current = record && record->current >= 0;
    bool is_valid;
    if (stored)
        is_valid = stored->is_published || (stored->file.fault && stored->shows);
    else if (has_current)
        is_valid = catalog->pointer_has_folder && !record->pointer_stale;
    else /* A copy by a glob omits the manifests. A pointer with another name may not be ours. */
        is_valid = catalog->pointer_has_folder && !version &&
                   strcmp(catalog->pointer_name, DEFAULT_POINTER) == 0;
    if (!is_valid)
        return NULL;
    return arena_printf(
        &guard->arena, "its pointer names version %" PRId64 ", where the record has %s",
        catalog->pointer,
        has_current ? arena_printf(&guard->arena, "%" PRId64, record->current) : "none");
}

static bool names_a_publication(const Wire__Series *record, const struct catalog *catalog,
                                const struct series_tag *tag)
{
    const struct catalog_version *stored = catalog_find(catalog, tag->version);
    if (stored && stored->is_published)
        return stored->manifest.published_ms == tag->published_ms;
    const Wire__Version *version = records_published(record, tag->version);
    return version && version->published_ms == tag->published_ms;
}

bool compare_has_same_tags(const Wire__Series *record, const struct tag_list *tags)
{
    size_t recorded = 0;
    for (size_t i = 0; record && i < record->n_versions; i++)
        recorded += record->versions[i]->n_tags;
    bool is_same = recorded == tags->count;
    for (size_t i = 0; i < tags->count && is_same; i++) {
        const struct series_tag *tag = tags->at[i];
        const Wire__Version *version = records_tagged(record, tag->name);
        is_same = version && version->number == tag->version &&
                  version->published_ms == tag->published_ms;
    }
    return is_same;
}

/* While a commit's file is still staged, the final name holds what the record had before. */
static enum status is_being_replaced(struct guard *guard, const struct item *item, bool *is)
{
    enum remains remains = REMAINS_NONE;
    enum status status = item && item->state == COPYHOLD_FILE_UNFINISHED
                             ? guard->strategy->find_remains(guard, item, &remains)
                             : guard_check(guard);
    /* A reader may lack the right to look, and then goes by the record. */
    *is = status == STATUS_DENIED || remains == REMAINS_ENOUGH;
    return status == STATUS_DENIED ? STATUS_OK : status;
}

static enum status compare_tags(struct guard *guard, const struct record_snapshot *snapshot,
                                struct comparison *result)
{
    const struct catalog *catalog = &result->catalog;
    const struct catalog_file *file = &catalog->tags_file;
    result->tags = (struct tag_list){0};
    for (size_t i = 0; i < catalog->tags.count && !file->fault; i++)
        if (names_a_publication(snapshot->series, catalog, catalog->tags.at[i]))
            list_add(&guard->arena, &result->tags, catalog->tags.at[i]);

    result->tags_are_known = !file->is_there || (!file->fault && is_as_sealed(snapshot, file));
    enum status status = STATUS_OK;
    if (!result->tags_are_known)
        status = is_being_replaced(guard, own_record(snapshot, file), &result->tags_are_known);
    /* An older server cannot record tags, so `adopt` would not help. With such a server, drop.c
     * refuses retention in a series that has tags. */
    if (status || result->difference || result->tags_are_known || !guard_has_minor_1(guard))
        return status;
    if (file->fault ? catalog_latest(catalog) != NULL
                    : !compare_has_same_tags(snapshot->series, &result->tags))
        result->difference = "its tags are not those on record";
    return STATUS_OK;
}

/* Compares the catalog with one snapshot of the record, and sets the first difference. */
static enum status explain(struct guard *guard, const struct record_snapshot *snapshot,
                           struct comparison *result)
{
    const struct catalog_version_list *versions = &result->catalog.versions;
    result->record = snapshot->series;
    for (size_t i = 0; i < versions->count; i++) {
        enum status status = recognise(guard, snapshot, &result->catalog, versions->at[i]);
        if (status)
            return status;
    }
    mark_published(result->record, &result->catalog);
    result->difference = NULL;
    for (size_t i = versions->count; !result->difference && i-- > 0;)
        result->difference = version_difference(guard, result->record, versions->at[i]);
    if (!result->difference)
        result->difference = pointer_difference(guard, result->record, &result->catalog);
    enum status status = compare_tags(guard, snapshot, result);
    return status ? status : guard_check(guard);
}

/* A number that changes with every switch, and with every write of the tags. */
static uint64_t stamp_of(const struct record_snapshot *snapshot, const struct catalog *catalog)
{
    const struct item *tags = own_record(snapshot, &catalog->tags_file);
    return MAX(snapshot->series ? snapshot->series->switches : 0, tags ? tags->record->token : 0);
}

/* Reads the record, then storage, and on a difference the record again, since a publish may have
 * come in between. It is enough that either snapshot explains storage. If neither does, *stamp
 * identifies the state of the record, or is 0 if that changed meanwhile. */
static enum status read_and_explain(struct guard *guard, const char *series, bool no_record,
                                    struct comparison *result, uint64_t *stamp)
{
    struct record_snapshot before, after;
    enum status status = take_snapshot(guard, series, no_record, &before);
    if (!status)
        status = catalog_read(guard, series, before.series, &result->catalog);
    if (!status)
        status = explain(guard, &before, result);
    if (status || !result->difference)
        return status;
    status = take_snapshot(guard, series, no_record, &after);
    if (!status)
        status = explain(guard, &after, result);
    uint64_t first = stamp_of(&before, &result->catalog);
    *stamp = first == stamp_of(&after, &result->catalog) ? first + 1 : 0;
    return status;
}

/* Compares until there is no difference, or until one is certain. It is certain once it has been
 * seen twice, further apart than the store can lag, while the record stood still. With no record
 * at all there is no publish to race with, so once is enough. */
static enum status confirm_difference(struct guard *guard, const char *series, bool no_record,
                                      struct comparison *result)
{
    const Wire__Series *first = result->record;
    int64_t lag_ms = store_is_node_local(guard->store, key_path(series)) ? 0 : LAG_MS;
    struct backoff backoff =
        backoff_start(&guard->store_deadline, guard->deadline.store_wait_ms + 10 * LAG_MS);
    int64_t since_ms = 0;
    for (uint64_t last = 0;;) {
        struct arena mark = guard->arena;
        uint64_t stamp = 0;
        int64_t began_ms = clock_now_ms();
        enum status status = read_and_explain(guard, series, no_record, result, &stamp);
        result->is_read = !status;
        if (status || !result->difference || (stamp && !result->record) ||
            (stamp && stamp == last && began_ms - since_ms >= lag_ms))
            return status;
        if (stamp != last)
            since_ms = clock_now_ms();
        last = stamp;
        error_format(&guard->error, STATUS_TIMEOUT, "%s is not yet seen to match the record: %s",
                     guard_show(guard, series), result->difference);
        *result = (struct comparison){first};
        arena_rewind(&guard->arena, &mark);
        backoff.pause_ms = MAX(backoff.pause_ms, lag_ms / 4);
        if (!backoff_pause(&backoff, &guard->error))
            return status_of_failure(guard->error.status);
    }
}

enum status compare_series(struct guard *guard, const char *series, struct compare_scope scope,
                           struct comparison *result)
{
    *result = (struct comparison){.catalog = {series, .pointer = COPYHOLD_NO_VERSION}};
    bool matches = false;
    enum status status = STATUS_OK;
    if (!scope.skips_quick_check && !scope.no_record)
        status = quick_check(guard, scope, result, &matches);
    return status || matches ? status : confirm_difference(guard, series, scope.no_record, result);
}

enum status compare_refuse(struct guard *guard, const struct comparison *comparison)
{
    if (!comparison->difference)
        return STATUS_OK;
    assert(comparison->is_read);
    const char *series = guard_show(guard, comparison->catalog.series);
    return guard_fail(guard, STATUS_CONFLICT,
                      "the server's record of %s is behind storage: %s. It was moved or changed by "
                      "hand, or the server's state was lost or restored; run `copyhold adopt %s`",
                      series, comparison->difference, series);
}

void compare_warn(struct guard *guard, const struct comparison *comparison)
{
    if (!comparison->difference || session_is_offline(guard->session))
        return;
    const char *series = guard_show(guard, comparison->catalog.series);
    deadline_notice(&guard->deadline,
                    "warning: the server's record of %s is behind storage: %s. Going by its "
                    "manifests; nothing can be written there until `copyhold adopt %s`",
                    series, comparison->difference, series);
}

enum status compare_was_forgotten(struct guard *guard, const struct comparison *comparison,
                                  bool *was)
{
    assert(comparison->catalog.series);
    const struct catalog *catalog = &comparison->catalog;
    *was = false;
    if (comparison->record || session_is_offline(guard->session))
        return STATUS_OK;
    int64_t published_ms = 0;
    for (size_t i = 0; i < catalog->versions.count; i++)
        published_ms = MAX(published_ms, catalog->versions.at[i]->manifest.published_ms);

    Wire__Query query = WIRE__QUERY__INIT;
    query.topic = "history";
    query.path = (char *)catalog->series;
    query.limit = FORGET_EVENTS;
    Wire__Request request = GUARD_REQUEST(QUERY, query, &query);
    const Wire__Reply *reply;
    enum status status = guard_call(guard, &request, WIRE__REPLY__BODY_REPORT, &reply);
    for (size_t i = 0; !status && i < reply->report->n_history; i++) {
        const Wire__Event *event = reply->report->history[i];
        *was |= strcmp(event->kind, "forget") == 0 && path_covers(event->path, catalog->series) &&
                event->time_ms >= published_ms;
    }
    return status;
}

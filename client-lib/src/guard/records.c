/* Pages through ListFiles, and turns records into items. */
#include "client-lib/src/guard/records.h"

#include "client-lib/src/guard/names.h"
#include "client-lib/src/guard/strategy.h"
#include "proto/common/bounds.h"
#include "proto/common/path.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static bool is_path_here(struct guard *guard, const char *key)
{
    size_t root_length = path_root_length(guard->key);
    return !path_check(key, &guard->error) && strncmp(key, guard->key, root_length + 1) == 0;
}

/* That of the nearest staging folder above the file, or 0. An output's files lie deep in theirs. */
static uint64_t token_above(struct arena *arena, const char *key)
{
    for (const char *parent; (parent = arena_parent(arena, key)) != key; key = parent) {
        uint64_t token = name_staging_token(path_name(parent));
        if (token)
            return token;
    }
    return 0;
}

/* Another client wrote these names, and a fence will delete what they name. So accept only
 * staging folders that bear the token of that client's lease, which cannot be anyone else's
 * data. */
static bool is_sound(struct guard *guard, const Wire__Step *step)
{
    if (!is_path_here(guard, step->folder) ||
        name_staging_token(path_name(step->folder)) != step->token)
        return false;
    if (!*step->staged)
        return true;
    return is_path_here(guard, step->staged) &&
           token_above(&guard->arena, step->staged) == step->staged_token;
}

static void read_seal(const Wire__Seal *wire, struct seal *seal)
{
    *seal = (struct seal){wire->size_bytes, wire->crc32c, wire->sha256.len == sizeof seal->sha256};
    if (seal->has_sha256)
        memcpy(seal->sha256, wire->sha256.data, sizeof seal->sha256);
    if (wire->n_chunk_crcs <= MAX_SEAL_CHUNKS)
        seal->chunks =
            (struct chunk_table){wire->chunk_bytes, (uint32_t)wire->n_chunk_crcs, wire->chunk_crcs};
}

static enum status add_record(struct guard *guard, const Wire__File *record,
                              struct item_list *items)
{
    bool is_good = is_path_here(guard, record->path);
    for (size_t i = 0; i < record->n_unfinished && is_good; i++)
        is_good = is_sound(guard, record->unfinished[i]);
    if (!is_good)
        return guard_fail(guard, STATUS_IO,
                          "the server's record of %s names a path that no write of it could have "
                          "used; drop it with `copyhold forget`",
                          record->path);

    struct item *item = item_add(guard, items, record->path, COPYHOLD_FILE_DIRTY);
    if (!item)
        return guard_no_memory(guard);
    item->record = record;
    if (*record->real_path && is_path_here(guard, record->real_path))
        item->real_key = record->real_path;
    if (record->state == WIRE__FILE_STATE__ABSENT)
        item->state = COPYHOLD_FILE_REMOVED;
    if (record->state != WIRE__FILE_STATE__SEALED)
        return STATUS_OK;
    item->state = record->n_unfinished ? COPYHOLD_FILE_UNFINISHED : COPYHOLD_FILE_SEALED;
    if (record->n_unfinished)
        item->staged = record->unfinished[record->n_unfinished - 1]->staged;
    if (record->seal)
        read_seal(record->seal, &item->seal);
    return STATUS_OK;
}

static enum status add_page(struct guard *guard, const Wire__FilePage *page,
                            struct records *records)
{
    enum status status = STATUS_OK;
    for (size_t i = 0; i < page->n_files && !status; i++)
        status = add_record(guard, page->files[i], &records->items);
    for (size_t i = 0; i < page->n_above && !status; i++)
        status = add_record(guard, page->above[i], &records->above);
    for (size_t i = 0; i < page->n_folders; i++)
        if (is_path_here(guard, page->folders[i]))
            list_add(&guard->arena, &records->folders, page->folders[i]);
    return status;
}

enum status records_list(struct guard *guard, struct records_query query, struct records *records)
{
    assert(!query.keys || !query.version_id);
    *records = (struct records){0};
    if (session_is_offline(guard->session))
        return STATUS_OK;
    Wire__ListFiles list = WIRE__LIST_FILES__INIT;
    list.paths = query.keys ? (char **)query.keys->at : NULL;
    list.n_paths = query.keys ? query.keys->count : 0;
    list.version_id = query.version_id;
    list.only_unfinished = query.only_unfinished;
    list.with_chunks = query.with_chunks;
    list.depth = query.depth;
    do {
        Wire__Request request = GUARD_REQUEST(LIST_FILES, list_files, &list);
        const Wire__Reply *reply;
        enum status status = guard_call(guard, &request, WIRE__REPLY__BODY_FILES, &reply);
        if (!status)
            status = add_page(guard, reply->files, records);
        if (status)
            return status;
        /* Keep the first page's revision. A later one would vouch for files that changed after
         * they were listed. */
        if (!*list.after)
            records->revision = reply->files->revision;
        list.after = reply->files->next;
    } while (*list.after && !query.only_first_page);
    items_sort(&records->above);
    return STATUS_OK;
}

static void free_record(void *record)
{
    wire__file__free_unpacked(record, NULL);
}

static const Wire__File *copy_record(struct arena *arena, const Wire__File *record)
{
    uint8_t *packed = malloc(wire__file__get_packed_size(record));
    Wire__File *copy =
        packed ? wire__file__unpack(NULL, wire__file__pack(record, packed), packed) : NULL;
    free(packed);
    arena->failed |= !copy;
    return copy && arena_defer(arena, free_record, copy) ? copy : NULL;
}

void records_copy_item(struct arena *arena, const struct item *item, struct item *copy)
{
    const struct chunk_table *chunks = &item->seal.chunks;
    uint32_t *crcs = chunks->count ? arena_array(arena, chunks->count, sizeof *crcs) : NULL;
    *copy = (struct item){.key = arena_printf(arena, "%s", item->key),
                          .real_key = arena_printf(arena, "%s", item->real_key),
                          .record = item->record ? copy_record(arena, item->record) : NULL,
                          .state = item->state,
                          .seal = item->seal};
    copy->seal.chunks.crcs = crcs ? memcpy(crcs, chunks->crcs, chunks->count * sizeof *crcs) : NULL;
}

enum status records_series(struct guard *guard, const char *key, enum series_detail detail,
                           const Wire__Series **series)
{
    *series = NULL;
    if (session_is_offline(guard->session))
        return STATUS_OK;
    Wire__GetSeries body = WIRE__GET_SERIES__INIT;
    body.series = (char *)key;
    body.enclosing = detail == SERIES_ENCLOSING;
    body.brief = detail == SERIES_BRIEF || body.enclosing;
    body.with_meta = detail == SERIES_WITH_META;
    Wire__Request request = GUARD_REQUEST(GET_SERIES, get_series, &body);
    const Wire__Reply *reply;
    enum status status = guard_call(guard, &request, WIRE__REPLY__BODY_SERIES, &reply);
    if (!status)
        *series = reply->series;
    return status == STATUS_ABSENT ? STATUS_OK : status;
}

static int compare_number(const void *number, const void *version)
{
    int64_t a = *(const int64_t *)number, b = (*(Wire__Version *const *)version)->number;
    return (a > b) - (a < b);
}

const Wire__Version *records_version(const Wire__Series *series, int64_t number)
{
    if (!series || series->n_versions == 0)
        return NULL;
    Wire__Version *const *found = bsearch(&number, series->versions, series->n_versions,
                                          sizeof *series->versions, compare_number);
    return found ? *found : NULL;
}

const Wire__Version *records_published(const Wire__Series *series, int64_t number)
{
    const Wire__Version *version = records_version(series, number);
    return version && version->state == WIRE__VERSION_STATE__PUBLISHED ? version : NULL;
}

const Wire__Version *records_tagged(const Wire__Series *series, const char *tag)
{
    for (size_t i = 0; series && i < series->n_versions; i++)
        for (size_t k = 0; k < series->versions[i]->n_tags; k++)
            if (strcmp(series->versions[i]->tags[k], tag) == 0)
                return series->versions[i];
    return NULL;
}

enum status records_have_sha256(struct guard *guard, const Wire__Version *version, bool *have)
{
    struct arena mark = guard->arena;
    struct records records = {0};
    enum status status =
        version ? records_list(guard, (struct records_query){.version_id = version->id}, &records)
                : STATUS_OK;
    *have = false;
    for (size_t i = 0; i < records.items.count; i++)
        *have |= records.items.at[i]->seal.has_sha256;
    arena_rewind(&guard->arena, &mark);
    return status == STATUS_ABSENT ? STATUS_OK : status;
}

struct string_list records_staging_folders(struct guard *guard, const struct item_list *items)
{
    struct string_list folders = {0};
    for (size_t i = 0; i < items->count; i++)
        for (size_t k = 0; k < items->at[i]->record->n_unfinished; k++)
            list_add(&guard->arena, &folders, items->at[i]->record->unfinished[k]->folder);
    list_sort_paths(&folders);
    return folders;
}

const char *records_place_of(struct guard *guard, const Wire__Step *step)
{
    return step->token == step->staged_token
               ? step->staged
               : arena_join(&guard->arena, step->folder, path_name(step->staged));
}

const char *records_nth_place(struct guard *guard, const struct item *item, size_t n)
{
    bool is_staged = item->state == COPYHOLD_FILE_UNFINISHED && !guard->strategy->stages_in_uploads;
    const Wire__File *record = is_staged ? item->record : NULL;
    for (size_t i = 0; record && i < record->n_unfinished; i++) {
        const Wire__Step *step = record->unfinished[i];
        if (strcmp(step->staged, record->unfinished[record->n_unfinished - 1]->staged) == 0 &&
            n-- == 0)
            return records_place_of(guard, step);
    }
    return NULL;
}

#include "client-lib/src/guard/upload_notes.h"

#include "client-lib/src/guard/names.h"
#include "client-lib/store/multipart.h"
#include "proto/common/json.h"
#include "proto/common/path.h"

#include <assert.h>
#include <string.h>

#define NOTE_PREFIX "uploads-"

enum { NOTE_FORMAT = 1, MOST_NOTE_BYTES = 4 * 1024 * 1024 };

/* The folder that a note's names are relative to. */
static const char *home_of(struct guard *guard, const char *key)
{
    return arena_parent(&guard->arena, arena_parent(&guard->arena, key));
}

enum status note_name(struct guard *guard, const char *folder, size_t n, const char **key)
{
    *key = arena_printf(&guard->arena, "%s/" NOTE_PREFIX "%zu.json", folder, n);
    return guard_check_key(guard, *key);
}

enum status note_write(struct guard *guard, const char *key, const struct item_list *items)
{
    assert(items->count <= NOTE_UPLOADS);
    const char *home = home_of(guard, key);
    json_t *uploads = json_object();
    struct buffer text = {.failed = guard->arena.failed};
    for (size_t i = 0; i < items->count && !text.failed; i++) {
        const struct item *item = items->at[i];
        assert(path_covers(home, item->key));
        text.failed = json_object_set_new(uploads, path_relative(home, item->key),
                                          json_string(item->file.upload.id)) != 0;
    }
    json_append(&text, json_pack("{s:i,s:O}", "format", NOTE_FORMAT, "uploads", uploads),
                JSON_SORT_KEYS);
    json_decref(uploads);
    struct store_file note = {key_path(key), .memory = text.bytes, .memory_bytes = text.length};
    /* A note is no part of the caller's bytes. */
    const char *reported = guard->progress.path;
    guard->progress.path = NULL;
    enum status status =
        text.failed ? guard_no_memory(guard) : store_upload(guard->store, &note, 1, &guard->error);
    guard->progress.path = reported;
    buffer_free(&text);
    if (!status && note.verdict != STORE_WHOLE)
        return guard_fail(guard, STATUS_INCOMPLETE, "cannot write %s: %s", guard_show(guard, key),
                          note.detail);
    return status;
}

static enum status parse_note(struct guard *guard, const char *key, const struct store_file *file,
                              struct folder_notes *notes)
{
    struct arena *arena = &guard->arena;
    json_t *note, *id;
    json_error_t problem;
    size_t count = file->seal.size_bytes <= file->memory_bytes ? file->seal.size_bytes : 0;
    if (!json_parse(file->memory, count, 0, &note, &problem))
        return guard_no_memory(guard);
    const char *home = home_of(guard, key), *mark = path_name(arena_parent(arena, key)), *name;
    json_t *uploads = json_object_get(note, "uploads");
    notes->is_foreign |= json_integer_value(json_object_get(note, "format")) != NOTE_FORMAT;
    json_object_foreach (uploads, name, id) {
        notes->is_foreign |= !json_is_string(id) || !name_stays_beneath(name);
        struct item *item = notes->is_foreign
                                ? NULL
                                : item_add(guard, &notes->uploads, arena_join(arena, home, name),
                                           COPYHOLD_FILE_UNFINISHED);
        if (item)
            item->file = (struct store_file){
                key_path(item->key),
                .upload = {arena_printf(arena, "%s", json_string_value(id)), mark}};
    }
    json_decref(note);
    return guard_check(guard);
}

struct note_search {
    struct guard *guard;
    const char *folder;
    struct folder_notes *notes;
    struct item_list found;
};

static enum status add_note(void *context, const struct store_entry *entry, struct error *error)
{
    struct note_search *search = context;
    struct arena *arena = &search->guard->arena;
    const char *name = path_name(entry->path);
    if (entry->kind != STORE_FILE || strncmp(name, NOTE_PREFIX, strlen(NOTE_PREFIX)) != 0 ||
        entry->size_bytes > MOST_NOTE_BYTES) {
        search->notes->has_others = true;
        return STATUS_OK;
    }
    struct item *item = item_add(search->guard, &search->found,
                                 arena_join(arena, search->folder, name), COPYHOLD_FILE_UNVERIFIED);
    if (item)
        item->file = (struct store_file){key_path(item->key),
                                         .memory = arena_array(arena, entry->size_bytes + 1, 1),
                                         .memory_bytes = entry->size_bytes, .is_sealed = true};
    return arena->failed ? error_no_memory(error) : STATUS_OK;
}

enum status notes_read(struct guard *guard, const char *folder, struct folder_notes *notes)
{
    *notes = (struct folder_notes){0};
    struct note_search search = {guard, folder, notes};
    enum status status =
        store_list(guard->store, key_path(folder), false, add_note, &search, &guard->error);
    if (!status)
        status = items_run(guard, store_download, &search.found);
    for (size_t i = 0; i < search.found.count && !status; i++) {
        const struct item *note = search.found.at[i];
        if (note->file.verdict != STORE_WHOLE)
            continue;
        list_add(&guard->arena, &notes->keys, note->key);
        status = parse_note(guard, note->key, &note->file, notes);
    }
    return status == STATUS_ABSENT ? STATUS_OK : status;
}

/* No name of a note is ever used again, so a late request does no harm. */
enum status notes_delete(struct guard *guard, const struct string_list *keys)
{
    struct store_object *objects = arena_array(&guard->arena, keys->count, sizeof *objects);
    if (!objects || guard->arena.failed)
        return guard_no_memory(guard);
    for (size_t i = 0; i < keys->count; i++)
        objects[i].path = key_path(keys->at[i]);
    return store_remove_objects(guard->store, objects, keys->count, NEVER_EXPIRES, &guard->error);
}

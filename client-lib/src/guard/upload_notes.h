/* A note says which uploads a writer has begun, so that `gc` can abort them if it dies.
 *
 * S3 lists a bucket's uploads, but does not say whose they are. So a writer puts its own in small
 * objects in its staging folder, before it sends any part:
 *
 *     .copyhold-42-<nonce>/uploads-0.json    {"format": 1, "uploads": {"v7/model.bin": "<id>"}}
 *
 * The names are relative to the folder that holds the staging folder. A note that someone has
 * copied elsewhere therefore names no upload. */
#ifndef GUARD_UPLOAD_NOTES_H
#define GUARD_UPLOAD_NOTES_H

#include "client-lib/src/guard/item.h"

enum { NOTE_UPLOADS = 256 };

/* Gives the key of a staging folder's nth note, if the store can hold that. */
enum status note_name(struct guard *guard, const char *folder, size_t n, const char **key);

/* Writes one, of the `file.upload` of each item. There are at most NOTE_UPLOADS. */
enum status note_write(struct guard *guard, const char *key, const struct item_list *items);

/* What is in a staging folder. */
struct folder_notes {
    struct string_list keys;  /* Of the notes. */
    struct item_list uploads; /* Each has its final name, and its `file.upload`. */
    bool has_others;          /* Things that are no notes. */
    bool is_foreign;          /* A note cannot be read, so it may be a later release's. */
};

enum status notes_read(struct guard *guard, const char *folder, struct folder_notes *notes);

enum status notes_delete(struct guard *guard, const struct string_list *keys);

#endif

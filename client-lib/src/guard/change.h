/* A change is one commit of one file or many, from its lease to its release. A put, a removal
 * and a repair are all changes, and differ only in their items. The calls come in this order:
 *
 *     upload.c  change_lease()    1. Lease    The grant carries a token, which only rises.
 *               change_prepare()  2. Stage    Refuse what we can, and make a staging folder.
 *               upload_files()                Copy the new bytes there, if there are any.
 *                                 3. Prove    Ask the store until each copy is whole.
 *     commit.c  change_apply()    4. Commit   The server records the seals: the commit point.
 *                                 5. Fence    Make earlier writers' late requests fail.
 *                                 6. Install  Give each staged file its final name.
 *                                 7. Finish   Tell the server that nothing is left to do.
 *               change_end()      Clean up and release, whichever step was reached.
 *
 * Nothing in upload.c changes a file under its final name, so a writer that dies there has
 * changed nothing. After step 4 the change stands, and if its writer dies, someone else finishes
 * it (repair.h).
 *
 * How to stage, fence and install depends on the store: see strategy.h. A stream may take step 1
 * after step 3, as writer.c explains. */
#ifndef GUARD_CHANGE_H
#define GUARD_CHANGE_H

#include "client-lib/src/guard/guard.h"
#include "client-lib/src/guard/records.h"

/* How far a change has come. This decides what change_end() may delete. */
enum change_phase {
    CHANGE_UNCOMMITTED, /* No record names our staging folders, so we may delete them. */
    CHANGE_UNKNOWN,     /* The commit was sent and not answered. They must stay. */
    CHANGE_COMMITTED,   /* They hold committed files, and must stay until those are installed. */
    CHANGE_FINISHED,    /* The server has been told that all is installed. They may go. */
};

/* Sends the new bytes of a change whose sources are not local files. `send` takes the place of
 * store_upload() on the items' `file`, and gives the same verdicts. */
struct change_sender {
    enum status (*send)(struct guard *guard, const struct item_list *items, void *context);
    void *context;
};

struct change {
    /* Sorted. Each is to become SEALED, REMOVED or DIRTY; UNVERIFIED drops its record. */
    struct item_list items;
    struct string_list new_folders; /* To be made as well, though no item lies in them. */
    const char *root;               /* What the change is about: it covers every item. */
    const char *home;  /* Where to stage. NULL: in `root` if it is a folder, or beside it. */
    uint64_t writer;   /* The draft writer whose files these are, or 0. */
    uint64_t dropping; /* The id of the version whose drop this is part of, or 0. */
    bool is_repair;    /* The items are dead writers' commits, which we take over. */
    bool is_own;       /* Copyhold writes it for itself, so it may be a series' pointer. */
    bool is_adoption;  /* Its pages are for an Adopt, so none is the last. */
    bool spares_equal; /* Its one item is left alone if it already has the new bytes. */
    const struct sources *sources;      /* To be checked again before the commit, or NULL. */
    const copyhold_copier *copier;      /* Who copies the new bytes, or NULL if we do. */
    const struct change_sender *sender; /* Or NULL. */
    uint64_t staging_token;             /* What a stream stages under, ahead of its lease. Or 0. */

    struct held_lease held;
    struct records unfinished;  /* Earlier commits beneath the lease. */
    struct string_list staging; /* Our staging folders, once we have tried to make them. */
    struct string_list missing; /* The folders that it needs and that were not there, sorted. */
    struct string_list notes;   /* In those, the notes of our uploads: see upload_notes.h. */
    bool has_no_room; /* It only removes, and the store had no room for a staging folder. */
    bool has_copied;  /* The copier has been called. */
    enum change_phase phase;
};

/* Takes an exclusive lease on `keys`, which cover the items, and lists the unfinished commits
 * beneath it. If one must be repaired first, it gives the lease back, repairs, and tries again. */
enum status change_lease(struct guard *guard, struct change *change,
                         const struct string_list *keys);

/* The same, where `find_more` picks further unfinished commits to repair first. */
typedef struct item_list repair_finder(struct guard *guard, const struct change *change);
enum status change_lease_repairing(struct guard *guard, struct change *change,
                                   const struct string_list *keys, repair_finder *find_more);

/* Refuses whatever can be refused before a byte moves, and makes the staging folders. */
enum status change_prepare(struct guard *guard, struct change *change);

/* Commits, fences, installs and finishes. New bytes must have been uploaded and proved. */
enum status change_apply(struct guard *guard, struct change *change);

/* Clears up as far as is safe, and releases. Returns `status`, with what is known of the outcome
 * added to its message. */
enum status change_end(struct guard *guard, struct change *change, enum status status);

/* Whether `status` may mean a full store, and the change does nothing but remove. */
bool change_lacks_room_to_remove(const struct change *change, enum status status);

/* The commit alone, for items whose bytes are already in place. */
enum status change_commit(struct guard *guard, struct change *change);

/* Asks whether the server would refuse the commit. */
enum status change_check(struct guard *guard, struct change *change);

/* Refuses a file where a folder is needed and the reverse, a link that would lead the change
 * elsewhere, a folder that this user cannot write in, and another server's series. Fills in the
 * change's `home` and `missing`. */
enum status preflight_check(struct guard *guard, struct change *change);

/* Gives each item of a prepared change its `staged` file and its seal. */
enum status upload_files(struct guard *guard, struct change *change);

/* For a stream that has passed its preflight: makes the staging folder, and sets the item's `file`
 * up for a transfer. */
enum status upload_stage_stream(struct guard *guard, struct change *change);

/* For files that someone else will write, under a staging token: makes one staging folder in the
 * change's `home`, and gives its key. */
enum status upload_stage_folder(struct guard *guard, struct change *change, const char **folder);

/* Gives each staged file the mode of the file that it replaces, if that is private. */
enum status upload_keep_access(struct guard *guard, const struct change *change);

/* Fills in each item's seal from its `file.local`, for bytes that someone else will write. */
enum status upload_seal_sources(struct guard *guard, const struct item_list *items);

/* Waits until each item's `file` is whole. */
enum status upload_prove(struct guard *guard, const struct item_list *items);

/* Deletes those of `folders` whose token, by one answer of the server, has ended and is named by no
 * unfinished commit. Adds their number to *count, if that is not NULL. */
enum status sweep_folders(struct guard *guard, const struct string_list *folders, size_t *count);

/* Finds the same folders, and adds them to `abandoned` without deleting them. */
enum status sweep_find(struct guard *guard, const struct string_list *folders,
                       struct string_list *abandoned);

#endif

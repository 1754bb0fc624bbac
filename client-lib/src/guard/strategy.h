/* The steps of a change (change.h) that depend on what the store can do.
 *
 *               by_rename.c                          by_multipart.c
 *     Stage     A file in a staging folder           An upload, begun at the final name
 *     Fence     Delete what late renames need        Finish earlier commits, before staging
 *     Install   Rename it to its final name          Complete the upload
 *     Remove    Rename the file into the trash       A request that expires
 *
 * The server records an item's `staged` as a key in its staging folder, and never looks further.
 * What that key stands for is the strategy's own affair. */
#ifndef GUARD_STRATEGY_H
#define GUARD_STRATEGY_H

#include "client-lib/src/guard/change.h"

/* What is left on storage of an unfinished commit. */
enum remains {
    /* It has been installed or lost. If the record comes from a backup, to repair the commit might
     * undo later work. */
    REMAINS_NONE,
    /* There is nothing to install, but its writer must still be fenced. */
    REMAINS_TRASH,
    REMAINS_ENOUGH, /* It can be repaired. */
};

struct strategy {
    /* New bytes are staged in an upload at their final name. Only we can write there, and nobody
     * can read there. Uploads must be begun under the lease, since AWS orders them by their start.
     */
    bool stages_in_uploads;

    /* Adds those of the change's `unfinished` commits that a fence cannot stop safely. They must be
     * repaired before it stages anything. */
    enum status (*find_unfenceable)(struct guard *guard, const struct change *change,
                                    struct item_list *found);
    /* Refuses if this user lacks the rights to fence or repair them. */
    enum status (*check_fence)(struct guard *guard, const struct change *change);

    /* Gives each item a `folder` that nothing has used, and adds those to the change's `staging`.
     */
    enum status (*make_staging)(struct guard *guard, struct change *change,
                                const struct item_list *items);
    /* Gives each its `staged`, and aims its `file` there for a transfer and a proof. */
    enum status (*stage)(struct guard *guard, struct change *change, const struct item_list *items);
    /* Throws away what they have staged, which was never committed. */
    enum status (*discard)(struct guard *guard, const struct item_list *items);
    /* Makes as many of the change's `missing` folders as the store needs. */
    enum status (*make_folders)(struct guard *guard, const struct change *change);

    /* Sees to it that the earlier commits to the change's items can no longer change a final name,
     * except in the way that the change itself is about to. */
    enum status (*fence)(struct guard *guard, const struct change *change);
    /* Makes each final name as committed, and sees that it is so. On success nothing that we have
     * sent can change one later. */
    enum status (*install)(struct guard *guard, const struct change *change);

    /* Deletes the change's own staging folders, which no record names. */
    enum status (*delete_own)(struct guard *guard, const struct change *change);
    /* The same for those of others, with all that was staged in them. */
    enum status (*delete_abandoned)(struct guard *guard, const struct string_list *folders);

    /* For an item of the server's record that is unfinished. */
    enum status (*find_remains)(struct guard *guard, const struct item *item,
                                enum remains *remains);
    /* Adds those of such items whose bytes a reader cannot get until they are repaired. NULL if it
     * finds a file wherever that is staged. */
    enum status (*find_unreadable)(struct guard *guard, const struct item_list *unfinished,
                                   struct item_list *found);
};

extern const struct strategy by_rename, by_multipart;

/* For both strategies. */

/* The unfinished commits to the change's items, as items of the server's record. */
struct item_list change_earlier(struct guard *guard, const struct change *change);

/* The key of a staging folder in `home` that has never been used. */
const char *change_new_folder(struct guard *guard, const struct change *change, const char *home);

/* Where the item's staging folder is to be. */
const char *change_home_of(struct guard *guard, const struct change *change,
                           const struct item *item);

/* A store's answer is not trusted: it may be lost, or come from a resend. Each round acts, looks at
 * the result, and drops the items that are done. The others get a verdict that says why not. */
typedef enum status install_round(struct guard *guard, struct item_list *pending);

/* Runs rounds until nothing is pending, or the wait for the store runs out. */
enum status change_repeat(struct guard *guard, install_round *round, struct item_list *pending);

#endif

/* store_list() for a store that lists one folder at a time. */
#ifndef STORE_WALK_H
#define STORE_WALK_H

#include "client-lib/store/store.h"

struct walk;

/* Calls walk_found() for each name in `folder`. STATUS_ABSENT if there is no such folder. */
typedef enum status folder_lister(struct store *store, const char *folder, struct walk *walk,
                                  struct error *error);

/* Passes over "." and "..", and refuses any other name that is not one plain component. */
enum status walk_found(struct walk *walk, const char *name, enum store_kind kind,
                       uint64_t size_bytes, struct error *error);

/* Visits a folder before what is in it. One folder is listed at a time, however deep the tree. */
enum status walk_folders(struct store *store, folder_lister *list, const char *folder,
                         bool recursive, store_visitor *visit, void *context, struct error *error);

#endif

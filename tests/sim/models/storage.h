/* The shared store as it really is: a tree of names, each with all that it has ever held. */
#ifndef SIM_STORAGE_H
#define SIM_STORAGE_H

#include "tests/sim/models/content.h"

/* What a name stood for, from some time on. */
struct state {
    const struct state *older;
    int64_t since_us;
    enum store_kind kind;
    const struct content *content; /* Of a file. */
    bool is_open;                  /* Its writer has not closed it. */
    const char *mark;              /* Of the upload that made it, or NULL. */
};

/* A path that anything has ever mentioned. It lasts for the run. */
struct name {
    const char *path;
    struct name *parent, *first_child, *next_sibling;
    struct name *next_in_bucket;
    bool is_scratch; /* It is, or lies in, a staging folder. */
    bool has_marker; /* On S3: it stays a folder when it is empty. */
    const struct state *state;
    struct history *history;   /* What has been committed to it, or NULL. */
    uint64_t downloaded_bytes; /* By anyone, so far. */
};

enum operation_kind {
    OPERATION_MAKE_FOLDER, /* With its parents. */
    OPERATION_WRITE,       /* Makes no parent. */
    OPERATION_CLOSE,       /* Gives a file that is open its last bytes. */
    OPERATION_RENAME,
    OPERATION_DELETE,
    OPERATION_PRUNE,
    OPERATION_BEGIN, /* This and the rest are S3's. */
    OPERATION_SEND_PART,
    OPERATION_COMPLETE,
    OPERATION_ABORT,
    OPERATION_REMOVE,
};

/* One atomic change. */
struct operation {
    enum operation_kind kind;
    struct name *name;
    struct name *target;           /* Of a rename. */
    bool replaces;                 /* Likewise. */
    const struct content *content; /* Of a write, a close or a part; or a removal's ETag. */
    bool stays_open;               /* Of a write. */
    struct upload *upload;
    int64_t expires_us; /* Of a removal. */
};

void storage_begin(void);

/* Takes a path or a key. */
struct name *name_of(const char *path);

const struct state *name_at(const struct name *name, int64_t time_us);

/* What it holds now if it is a closed file, or else NULL. */
const struct content *name_content(const struct name *name);

/* The next of a walk over all that is beneath `top`, from `top` on. NULL at the end. */
struct name *name_after(const struct name *name, const struct name *top);

enum store_move_outcome storage_apply(const struct operation *operation);

/* On S3: writes an object, or deletes one if `content` is NULL. Its folders come and go with it. */
void storage_set_object(struct name *name, const struct content *content, const char *mark);

/* Applies it at some later time, whatever has become of its sender. */
void storage_apply_late(const struct operation *operation);

/* Someone is about to use the name: the worst time for a late change to it to land. */
void storage_tempt(const struct name *name);

/* Whether no late change is still on its way. */
bool storage_is_settled(void);

#endif

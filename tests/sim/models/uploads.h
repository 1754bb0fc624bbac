/* The store of some runs is S3: multipart.h, with one of the ways in which real servers differ. */
#ifndef SIM_UPLOADS_H
#define SIM_UPLOADS_H

#include "tests/sim/models/storage.h"

enum s3_kind {
    S3_NONE,       /* The store renames. */
    S3_BY_START,   /* As AWS: an upload loses to any write or removal that came after its start. */
    S3_RACY_ABORT, /* As Ceph: a Complete takes time, and does not lock out an Abort. Nor does a
                    * removal heed its ETag. */
};

extern enum s3_kind s3_kind;

void uploads_begin(void);

/* For storage.c: carries out one of the operations that only S3 has. */
enum store_move_outcome uploads_apply(const struct operation *operation);

/* For storage.c: an object has been written or deleted. */
void uploads_overtake(const struct name *name);

/* For store.c. The first is false if the transfer broke off. */
bool uploads_send(const struct store_file *file, const struct content *content);
void uploads_prove(struct store_file *file);

/* Whether the upload that a commit's `staged` names would install that content. */
bool uploads_would_install(const char *staged, const struct content *content);

/* The name of an upload that has a part and has been neither completed nor aborted, or NULL. */
const struct name *uploads_any_left(void);

bool uploads_are_settled(void);

#endif

/* A store that cannot rename, and writes by multipart upload instead: S3.
 *
 * An upload is begun at its final name, and shows nothing there until it is completed. Its parts
 * cannot be read. Its id works once, so a late copy of a Complete changes nothing.
 *
 * What store.h says of batches, lost answers and retries holds here too. So do its calls, except
 * store_rename(). With a `file->upload.id`, store_upload() and a writer send that upload's parts,
 * and store_prove() compares them with those that the store lists. An upload that has gone is a
 * STORE_MISMATCH. With no id, store_upload() is a plain write, which nothing can fence. */
#ifndef STORE_MULTIPART_H
#define STORE_MULTIPART_H

#include "client-lib/store/store.h"

bool store_is_multipart(const struct store *store);

/* Begins an upload at each `path`, whose object will carry `upload.mark`. Fills in `upload.id`. */
enum status store_begin_uploads(struct store *store, struct store_file *files, size_t count,
                                struct error *error);

/* For an upload that someone else may have sent: fills in `upload.parts` from the store's list.
 * STORE_WHOLE if they add up to the seal's size, and STORE_NO_FILE if it was completed or aborted.
 */
enum status store_find_uploads(struct store *store, struct store_file *files, size_t count,
                               struct error *error);

/* Asks once for each upload to be completed with its `upload.parts`. STORE_WHOLE says only that the
 * store claimed success. After STORE_PENDING it may or may not have happened, or happen yet. */
enum status store_complete_uploads(struct store *store, struct store_file *files, size_t count,
                                   struct error *error);

/* One that has gone is no error. On Ceph an Abort that meets a Complete of the same upload lets
 * both succeed, and the object loses its bytes at the next garbage collection. */
enum status store_abort_uploads(struct store *store, struct store_file *files, size_t count,
                                struct error *error);

enum { IDENTITY_BYTES = 320, MARK_BYTES = 64 };

struct store_object {
    const char *path;
    /* Tells this object from others that had or will have its name, unless neither has a mark and
     * their bytes are equal. It is one component of a path, or "" if there is no object. */
    char identity[IDENTITY_BYTES];
    char mark[MARK_BYTES]; /* That of the upload which made it, or "". */
    uint64_t size_bytes;
};

/* Fills in each object from its `path`. */
enum status store_inspect(struct store *store, struct store_object *objects, size_t count,
                          struct error *error);

#define NEVER_EXPIRES INT64_MAX

/* Deletes each object. A server may check the `identity`, if there is one, and may ignore it.
 *
 * The store refuses a request that arrives after `expires_ms`, a time of clock_now_ms(). That is no
 * error, so look afterwards. store_resends() rises for each request that may still be on its way.
 */
enum status store_remove_objects(struct store *store, const struct store_object *objects,
                                 size_t count, int64_t expires_ms, struct error *error);

struct removal_timing {
    int64_t expiry_ms; /* How long a request to delete needs, to reach the store. */
    int64_t margin_ms; /* For how long after its expiry one may still take effect. */
};

struct removal_timing store_removal_timing(const struct store *store);

#endif

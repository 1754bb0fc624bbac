#include "tests/sim/models/uploads.h"

#include "client-lib/store/digest.h"
#include "client-lib/store/multipart.h"
#include "proto/common/path.h"
#include "proto/common/text.h"
#include "tests/sim/models/store_state.h"
#include "tests/sim/promises/promises.h"
#include "tests/sim/world/fiber.h"
#include "tests/sim/world/tally.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct upload {
    struct upload *older; /* By its start. */
    const char *id, *mark;
    struct name *name;
    enum { UPLOAD_UNBORN, UPLOAD_OPEN, UPLOAD_COMPLETING, UPLOAD_GONE } state;
    const struct content *content; /* Its one part, or NULL. */
    bool is_overtaken;             /* To complete it will succeed, and show nothing. */
    bool is_doomed;                /* It was aborted while it was being completed. */
    struct event completion;
};

enum s3_kind s3_kind;

static struct upload *newest;
static unsigned last_id;
static int64_t expiry_ms;

/* It goes by the seed, so the other runs do not depend on this file. */
void uploads_begin(void)
{
    s3_kind = world.seed % 8 == 3 ? S3_BY_START : world.seed % 8 == 7 ? S3_RACY_ABORT : S3_NONE;
    newest = NULL;
    last_id = 0;
    /* A long one lets a request outlive its lease, and a short one lets a pause outlast the wait.
     */
    expiry_ms = s3_kind && one_in(2) ? 2 * world.ttl_ms : world.ttl_ms / 4;
}

static struct upload *find(const char *id)
{
    struct upload *upload = newest;
    while (upload && strcmp(upload->id, id) != 0)
        upload = upload->older;
    return upload;
}

/* NULL if it has gone, or is not at that name. */
static struct upload *upload_of(const struct store_file *file)
{
    struct upload *upload = find(file->upload.id);
    return upload && upload->state != UPLOAD_GONE && upload->name == name_of(file->path) ? upload
                                                                                         : NULL;
}

/* ---- What the server does ---- */

static void overtake(struct upload *from, const struct name *name)
{
    for (; from && s3_kind == S3_BY_START; from = from->older)
        from->is_overtaken |= from->name == name;
}

void uploads_overtake(const struct name *name)
{
    overtake(newest, name);
}

static void end_completion(void *subject)
{
    struct upload *upload = subject;
    upload->state = UPLOAD_GONE;
    trace("store: upload %s is completed%s", upload->id,
          upload->is_doomed      ? ", and its bytes are freed"
          : upload->is_overtaken ? ", too late to show"
                                 : "");
    overtake(upload->older, upload->name);
    if (!upload->is_overtaken)
        storage_set_object(upload->name,
                           upload->is_doomed ? content_spoilt(upload->content) : upload->content,
                           upload->mark);
}

static enum store_move_outcome complete(struct upload *upload)
{
    if (upload->state != UPLOAD_OPEN || !upload->content)
        return upload->state == UPLOAD_COMPLETING ? STORE_MOVE_OCCUPIED : STORE_MOVE_MISSING;
    if (s3_kind == S3_RACY_ABORT) {
        upload->state = UPLOAD_COMPLETING;
        upload->completion = (struct event){.fire = end_completion, .subject = upload};
        event_set(&upload->completion,
                  world.now_us + (fault_strikes(FAULT_SLOW_COMPLETION) ? fault_span_us() : 500));
    } else {
        end_completion(upload);
    }
    return STORE_MOVED;
}

static enum store_move_outcome remove_object(const struct operation *operation)
{
    const struct content *there = operation->name->state->content;
    if (world.now_us > operation->expires_us) {
        tally->feats[FEAT_EXPIRED_REMOVAL]++;
        return STORE_MOVE_MISSING;
    }
    promises_note_removal(operation->name);
    if (s3_kind == S3_BY_START && operation->content && operation->content != there)
        return STORE_MOVE_OCCUPIED;
    uploads_overtake(operation->name);
    if (there)
        storage_set_object(operation->name, NULL, NULL);
    return STORE_MOVED;
}

enum store_move_outcome uploads_apply(const struct operation *operation)
{
    struct upload *upload = operation->upload;
    if (operation->kind == OPERATION_REMOVE)
        return remove_object(operation);
    if (operation->kind == OPERATION_COMPLETE)
        return complete(upload);
    if (operation->kind == OPERATION_BEGIN && upload->state == UPLOAD_UNBORN) {
        upload->state = UPLOAD_OPEN;
        upload->older = newest;
        newest = upload;
    } else if (operation->kind == OPERATION_ABORT && upload->state == UPLOAD_COMPLETING) {
        upload->is_doomed = true;
    } else if (upload->state != UPLOAD_OPEN) {
        return STORE_MOVE_MISSING;
    } else if (operation->kind == OPERATION_ABORT) {
        upload->state = UPLOAD_GONE;
    } else if (operation->kind == OPERATION_SEND_PART) {
        upload->content = operation->content;
    }
    return STORE_MOVED;
}

bool uploads_would_install(const char *staged, const struct content *content)
{
    const struct upload *upload = find(path_name(staged) + 1);
    return upload && upload->state != UPLOAD_GONE && upload->content == content &&
           !upload->is_overtaken && !upload->is_doomed;
}

const struct name *uploads_any_left(void)
{
    const struct upload *upload = newest;
    while (upload && (upload->state == UPLOAD_GONE || !upload->content))
        upload = upload->older;
    return upload ? upload->name : NULL;
}

bool uploads_are_settled(void)
{
    const struct upload *upload = newest;
    while (upload && upload->state != UPLOAD_COMPLETING)
        upload = upload->older;
    return !upload;
}

/* ---- What a client calls ---- */

static enum status perform(struct store *store, struct operation operation, struct error *error)
{
    if (store_begin_call(store, error))
        return error->status;
    return store_submit(&operation, &(enum store_move_outcome){0}, &store->resends)
               ? STATUS_OK
               : error_set(error, STATUS_UNREACHABLE, "the store timed out");
}

bool store_is_multipart(const struct store *store)
{
    (void)store;
    return s3_kind != S3_NONE;
}

enum status store_begin_uploads(struct store *store, struct store_file *files, size_t count,
                                struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        struct upload *upload = WORLD_NEW(struct upload);
        *upload = (struct upload){.id = world_printf("u%u", ++last_id),
                                  .mark = world_printf("%s", files[i].upload.mark),
                                  .name = name_of(files[i].path)};
        if (perform(store, (struct operation){OPERATION_BEGIN, upload->name, .upload = upload},
                    error))
            return error->status;
        files[i].upload.id = upload->id;
    }
    return STATUS_OK;
}

bool uploads_send(const struct store_file *file, const struct content *content)
{
    struct operation send = {OPERATION_SEND_PART, name_of(file->path), .content = content,
                             .upload = find(file->upload.id)};
    if (fault_strikes(FAULT_EARLY_SUCCESS))
        send.content = one_in(2) ? NULL : content_spoilt(content);
    enum store_move_outcome outcome;
    return store_submit(&send, &outcome, &(unsigned){0}) && outcome == STORE_MOVED;
}

void uploads_prove(struct store_file *file)
{
    store_travel(name_of(file->path));
    const struct upload *upload = upload_of(file);
    if (upload && upload->content)
        verdict_of_seal(file, &upload->content->seal);
    else
        verdict_set(file, STORE_MISMATCH, "its upload has gone");
}

enum status store_find_uploads(struct store *store, struct store_file *files, size_t count,
                               struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (store_begin_call(store, error))
            return error->status;
        uploads_prove(&files[i]);
        if (files[i].verdict == STORE_WHOLE)
            files[i].upload.parts = "1";
        else if (!upload_of(&files[i]))
            files[i].verdict = STORE_NO_FILE;
    }
    return STATUS_OK;
}

enum status store_complete_uploads(struct store *store, struct store_file *files, size_t count,
                                   struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        struct upload *upload = find(files[i].upload.id);
        struct operation operation = {OPERATION_COMPLETE, upload->name, .upload = upload};
        enum store_move_outcome outcome = STORE_MOVED;
        assert(files[i].upload.parts);
        if (store_begin_call(store, error))
            return error->status;
        bool is_heard =
            fault_strikes(FAULT_HIDDEN_ERROR) || store_submit(&operation, &outcome, &(unsigned){0});
        if (is_heard && outcome == STORE_MOVED && upload->state == UPLOAD_COMPLETING)
            fiber_sleep(upload->completion.at_us - world.now_us + 1);
        if (is_heard && outcome == STORE_MOVED)
            verdict_whole(&files[i]);
        else
            verdict_set(&files[i], STORE_PENDING, "it was not completed");
        tally->feats[FEAT_COMPLETION] += files[i].verdict == STORE_WHOLE;
    }
    return STATUS_OK;
}

enum status store_abort_uploads(struct store *store, struct store_file *files, size_t count,
                                struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        struct upload *upload = upload_of(&files[i]);
        if (upload &&
            perform(store, (struct operation){OPERATION_ABORT, upload->name, .upload = upload},
                    error))
            return error->status;
    }
    return STATUS_OK;
}

/* An ETag is the size and the CRC. */
enum status store_inspect(struct store *store, struct store_object *objects, size_t count,
                          struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (store_begin_call(store, error))
            return error->status;
        struct store_object *object = &objects[i];
        const struct name *name = name_of(object->path);
        store_travel(name);
        const struct state *state = name->state;
        *object = (struct store_object){object->path};
        if (!state->content)
            continue;
        object->size_bytes = state->content->seal.size_bytes;
        text_format(object->mark, MARK_BYTES, "%s", state->mark ? state->mark : "");
        text_format(object->identity, IDENTITY_BYTES, "%" PRIu64 "-%" PRIu32 "-%s",
                    object->size_bytes, state->content->seal.crc32c, object->mark);
    }
    return STATUS_OK;
}

enum status store_remove_objects(struct store *store, const struct store_object *objects,
                                 size_t count, int64_t expires_ms, struct error *error)
{
    enum status status = STATUS_OK;
    for (size_t i = 0; i < count && !status; i++) {
        struct operation removal = {OPERATION_REMOVE, name_of(objects[i].path),
                                    .expires_us = INT64_MAX};
        if (expires_ms != NEVER_EXPIRES)
            removal.expires_us = node_moment_us(world.running, expires_ms);
        char *rest;
        uint64_t size_bytes = strtoull(objects[i].identity, &rest, 10);
        if (*rest)
            removal.content = content_sealed(size_bytes, (uint32_t)strtoul(rest + 1, NULL, 10));
        status = perform(store, removal, error);
    }
    return status;
}

/* The margin covers the drift between two clients' clocks. A client asks just before it dates a
 * removal, which is the worst moment to be paused. */
struct removal_timing store_removal_timing(const struct store *store)
{
    if (fault_strikes(FAULT_WRITER_PAUSE)) {
        client_pause(store->client);
        fiber_sleep(1);
    }
    return (struct removal_timing){expiry_ms, expiry_ms / 8};
}

/* The simulated store's writers and readers.
 *
 * A reader that does not keep its bytes looks its name up for each read, as WebHDFS does. So it
 * may be given another file, an older one or none, and any read may be short or wrong. */
#include "proto/common/buffer.h"
#include "tests/sim/models/store_state.h"
#include "tests/sim/world/faults.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

struct store_writer {
    struct store *store;
    struct store_file *file;
    struct buffer bytes;
    struct error failure;
};

struct store_reader {
    struct store *store;
    struct name *name;
    const struct content *kept; /* What it opened, if it keeps its bytes. */
};

bool store_can_stream(const struct store *store)
{
    return !store->client->keeps_names;
}

static enum status broke(struct error *error)
{
    client_note_trouble(client_running());
    return error_set(error, STATUS_UNREACHABLE, "the stream broke off");
}

static enum status transmit(struct store *store, const struct name *name, struct error *error)
{
    assert(store_can_stream(store));
    if (store_begin_call(store, error))
        return error->status;
    store_travel(name);
    return fault_strikes(FAULT_BROKEN_STREAM) ? broke(error) : STATUS_OK;
}

enum status store_writer_open(struct store *store, struct store_file *file,
                              struct store_writer **writer, struct error *error)
{
    assert(store_can_stream(store));
    *writer = NULL;
    if (store_begin_call(store, error))
        return error->status;
    struct operation create = {OPERATION_WRITE, name_of(file->path), .content = content_of("", 0),
                               .stays_open = true};
    enum store_move_outcome outcome = STORE_MOVED;
    bool puts_it_off = file->upload.id || one_in(2);
    if (!puts_it_off && (!store_submit(&create, &outcome, &store->resends) || outcome))
        return broke(error);
    *writer = WORLD_NEW(struct store_writer);
    **writer = (struct store_writer){store, file};
    store->open_streams++;
    return STATUS_OK;
}

static enum status result_of(const struct store_writer *writer, struct error *error)
{
    if (writer->failure.status)
        *error = writer->failure;
    return writer->failure.status;
}

enum status store_write(struct store_writer *writer, const void *bytes, size_t count,
                        struct error *error)
{
    if (!writer->failure.status &&
        !transmit(writer->store, name_of(writer->file->path), &writer->failure))
        buffer_append(&writer->bytes, bytes, count);
    return result_of(writer, error);
}

enum status store_writer_finish(struct store_writer *writer, struct error *error)
{
    if (writer->failure.status || store_begin_call(writer->store, &writer->failure))
        return result_of(writer, error);
    const struct buffer *bytes = &writer->bytes;
    const struct content *content =
        content_of(bytes->length ? (const char *)bytes->bytes : "", bytes->length);
    store_seal(writer->store, &writer->file->seal, content);
    return store_send(writer->file, content) ? STATUS_OK : broke(error);
}

void store_writer_close(struct store_writer *writer)
{
    if (!writer)
        return;
    buffer_free(&writer->bytes);
    writer->store->open_streams--;
}

static enum status absent(const struct name *name, struct error *error)
{
    return error_set(error, STATUS_ABSENT, "%s does not exist", name->path);
}

enum status store_reader_open(struct store *store, const char *path, struct store_reader **reader,
                              struct error *error)
{
    *reader = NULL;
    struct store_reader made = {store, name_of(path)};
    if (store->client->keeps_bytes) {
        if (transmit(store, made.name, error))
            return error->status;
        made.kept = made.name->state->content;
        trace("store: opens %s at %s", content_text(made.kept), made.name->path);
        if (!made.kept)
            return absent(made.name, error);
    }
    *reader = WORLD_NEW(struct store_reader);
    **reader = made;
    store->open_streams++;
    return STATUS_OK;
}

bool store_reader_keeps_bytes(const struct store_reader *reader)
{
    return reader->kept != NULL;
}

enum status store_read(struct store_reader *reader, uint64_t offset, void *bytes, size_t count,
                       uint64_t ahead_bytes, size_t *got, struct error *error)
{
    (void)ahead_bytes;
    *got = 0;
    if (transmit(reader->store, reader->name, error))
        return error->status;
    const struct content *content =
        reader->kept ? reader->kept : name_at(reader->name, store_shown_time_us())->content;
    if (content && content->seal.size_bytes > 0 && fault_strikes(FAULT_BAD_READ)) {
        client_note_trouble(reader->store->client);
        content = content_spoilt(content);
    }
    trace("store: reads %zu bytes at %" PRIu64 " of %s from %s", count, offset,
          content_text(content), reader->name->path);
    if (!content)
        return absent(reader->name, error);
    offset = MIN(offset, content->seal.size_bytes);
    *got = MIN(count, content->seal.size_bytes - offset);
    memcpy(bytes, content->bytes + offset, *got);
    reader->name->downloaded_bytes += *got;
    return STATUS_OK;
}

void store_reader_close(struct store_reader *reader)
{
    if (reader)
        reader->store->open_streams--;
}

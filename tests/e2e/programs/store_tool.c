/* store.h over JSON lines, for the tests of the drivers.
 *
 * The first line of input holds the settings. Each further line is a call, such as
 * {"call": "stat", "items": ["/a"]}, and is answered with the status, the items as the call left
 * them, and what the callbacks heard. A call with "interrupt_after_bytes" gives up when that many
 * have moved, and one with "interrupt_on_notice" at its first notice. It has at most one writer and
 * one reader. Its store comes from a pool, and goes back there between "give" and "take". */
#include "client-lib/store/multipart.h"
#include "client-lib/store/pool.h"
#include "client-lib/store/store.h"

#include <jansson.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* What the callbacks of the current call have heard. */
static struct {
    pthread_t thread;
    const json_t *request;
    int64_t moved_bytes;
    json_t *notices;
} heard;

/* What lasts from one call to the next. */
static struct {
    json_t *settings;
    struct deadline deadline;
    struct store_pool *pool;
    struct store *store;
    struct store_writer *writer;
    json_t *written_item; /* Holds the strings of `written`. */
    struct store_file written;
    struct store_reader *reader;
} kept;

static const char *const kinds[] = {"missing", "file", "folder", "other"};
static const char *const verdicts[] = {"whole", "no_file", "pending", "mismatch"};
static const char *const outcomes[] = {"moved", "missing", "occupied"};

static const char *text_in(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static json_int_t number_in(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static bool flag_in(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

/* Text that was cut to fit may end inside a character. */
static json_t *lenient_string(const char *text)
{
    json_t *string = NULL;
    for (size_t length = strlen(text); !string; length--)
        string = json_stringn(text, length);
    return string;
}

static void insist_on_calling_thread(void)
{
    if (!pthread_equal(heard.thread, pthread_self()))
        abort();
}

static bool interrupted(void *context)
{
    (void)context;
    insist_on_calling_thread();
    json_int_t limit_bytes = number_in(heard.request, "interrupt_after_bytes");
    return (limit_bytes > 0 && heard.moved_bytes >= limit_bytes) ||
           (flag_in(heard.request, "interrupt_on_notice") && json_array_size(heard.notices) > 0);
}

static void notice(void *context, const char *text)
{
    (void)context;
    insist_on_calling_thread();
    json_array_append_new(heard.notices, lenient_string(text));
}

static void moved(void *context, int64_t count_bytes)
{
    (void)context;
    insist_on_calling_thread();
    heard.moved_bytes += count_bytes;
}

static void read_hex(const char *hex, uint8_t *bytes, size_t count)
{
    for (size_t i = 0; hex && i < count && hex[2 * i]; i++)
        bytes[i] = (uint8_t)strtoul((char[]){hex[2 * i], hex[2 * i + 1], '\0'}, NULL, 16);
}

static json_t *hex_string(const uint8_t *bytes, size_t count)
{
    char hex[65] = "";
    for (size_t i = 0; i < count; i++)
        snprintf(hex + 2 * i, 3, "%02x", bytes[i]);
    return json_string(hex);
}

static struct store_file file_from_json(const json_t *item)
{
    struct store_file file = {
        .path = text_in(item, "path"),
        .local = text_in(item, "local"),
        .seal = {(uint64_t)number_in(item, "size"), (uint32_t)number_in(item, "crc32c"),
                 text_in(item, "sha256") != NULL},
        .replaces = text_in(item, "replaces"),
        .is_executable = flag_in(item, "is_executable"),
        .is_sealed = flag_in(item, "is_sealed"),
        .native.block_bytes = (uint64_t)number_in(item, "native_block"),
        .upload = {text_in(item, "upload_id"), text_in(item, "upload_mark"),
                   text_in(item, "upload_parts")},
        .verdict = STORE_MISMATCH,
    };
    read_hex(text_in(item, "sha256"), file.seal.sha256, sizeof file.seal.sha256);
    read_hex(text_in(item, "native_digest"), file.native.digest, sizeof file.native.digest);
    return file;
}

static json_t *file_to_json(const struct store_file *file)
{
    const struct seal *seal = &file->seal;
    json_t *crcs = json_array();
    for (uint32_t i = 0; i < seal->chunks.count; i++)
        json_array_append_new(crcs, json_integer(seal->chunks.crcs[i]));
    return json_pack("{ss? ss? sI so sI sI so? sI so ss so ss? ss?}", "path", file->path, "local",
                     file->local, "chunk_bytes", (json_int_t)seal->chunks.chunk_bytes, "chunk_crcs",
                     crcs, "size", (json_int_t)seal->size_bytes, "crc32c", (json_int_t)seal->crc32c,
                     "sha256",
                     seal->has_sha256 ? hex_string(seal->sha256, sizeof seal->sha256) : NULL,
                     "native_block", (json_int_t)file->native.block_bytes, "native_digest",
                     hex_string(file->native.digest, sizeof file->native.digest), "verdict",
                     verdicts[file->verdict], "detail", lenient_string(file->detail), "upload_id",
                     file->upload.id, "upload_parts", file->upload.parts);
}

static enum status add_entry(void *results, const struct store_entry *entry, struct error *error)
{
    json_int_t limit = number_in(heard.request, "most_entries");
    if (limit > 0 && (json_int_t)json_array_size(results) == limit)
        return error_set(error, STATUS_CONFLICT, "the visitor has seen enough");
    json_array_append_new(
        results, json_pack("{ss ss sI sb}", "path", entry->path, "kind", kinds[entry->kind], "size",
                           (json_int_t)entry->size_bytes, "is_executable", entry->is_executable));
    return STATUS_OK;
}

/* One call, as each kind of handler below sees it. */
struct call {
    struct store *store;
    const json_t *items;
    size_t count;
    json_t *results;
    struct error error;
};

static enum status call_stat(struct call *call)
{
    struct store_entry *entries = calloc(call->count + 1, sizeof *entries);
    for (size_t i = 0; i < call->count; i++)
        entries[i].path = json_string_value(json_array_get(call->items, i));
    enum status status = store_stat(call->store, entries, call->count, &call->error);
    for (size_t i = 0; i < call->count && !status; i++)
        add_entry(call->results, &entries[i], &call->error);
    free(entries);
    return status;
}

static enum status call_rename(struct call *call)
{
    struct store_move *moves = calloc(call->count + 1, sizeof *moves);
    for (size_t i = 0; i < call->count; i++)
        json_unpack(json_array_get(call->items, i), "[ss]", &moves[i].from, &moves[i].to);
    enum status status = store_rename(call->store, moves, call->count, &call->error);
    for (size_t i = 0; i < call->count; i++)
        json_array_append_new(call->results, json_string(outcomes[moves[i].outcome]));
    free(moves);
    return status;
}

static enum status call_on_files(struct call *call, __typeof__(store_upload) *operation)
{
    struct store_file *files = calloc(call->count + 1, sizeof *files);
    for (size_t i = 0; i < call->count; i++)
        files[i] = file_from_json(json_array_get(call->items, i));
    /* With "memory", the first file comes from that text, or goes over it. */
    const char *text = text_in(heard.request, "memory");
    char *memory = files[0].memory = text ? strdup(text) : NULL;
    files[0].memory_bytes = text ? strlen(text) : 0;
    enum status status = operation(call->store, files, call->count, &call->error);
    for (size_t i = 0; i < call->count; i++)
        json_array_append_new(call->results, file_to_json(&files[i]));
    if (memory)
        json_object_set_new(json_array_get(call->results, 0), "memory", json_string(memory));
    free(memory);
    free(files);
    return status;
}

static enum status call_on_paths(struct call *call, __typeof__(store_delete) *operation)
{
    const char **paths = calloc(call->count + 1, sizeof *paths);
    for (size_t i = 0; i < call->count; i++)
        paths[i] = json_string_value(json_array_get(call->items, i));
    enum status status = operation(call->store, paths, call->count, &call->error);
    free(paths);
    return status;
}

static enum status call_writer_open(struct call *call)
{
    json_decref(kept.written_item);
    kept.written_item = json_incref(json_array_get(call->items, 0));
    kept.written = file_from_json(kept.written_item);
    return store_writer_open(call->store, &kept.written, &kept.writer, &call->error);
}

/* Writes a local file's bytes, "step" at a time. */
static enum status call_write(struct call *call)
{
    size_t step = (size_t)MAX(number_in(heard.request, "step"), 1);
    FILE *source = fopen(json_string_value(json_array_get(call->items, 0)), "rb");
    char *bytes = malloc(step);
    if (!source || !bytes)
        abort();
    enum status status = STATUS_OK;
    for (size_t count = step; !status && count == step;) {
        count = fread(bytes, 1, step, source);
        status = store_write(kept.writer, bytes, count, &call->error);
    }
    free(bytes);
    fclose(source);
    return status;
}

static enum status call_writer_finish(struct call *call)
{
    enum status status = store_writer_finish(kept.writer, &call->error);
    json_array_append_new(call->results, file_to_json(&kept.written));
    return status;
}

static enum status call_reader_open(struct call *call)
{
    const char *path = json_string_value(json_array_get(call->items, 0));
    enum status status = store_reader_open(call->store, path, &kept.reader, &call->error);
    if (!status)
        json_array_append_new(call->results, json_boolean(store_reader_keeps_bytes(kept.reader)));
    return status;
}

/* Each item is [offset, count, ahead]. The bytes go to the file "local", and each length is told.
 */
static enum status call_read(struct call *call)
{
    FILE *sink = fopen(text_in(heard.request, "local"), "wb");
    enum status status = STATUS_OK;
    for (size_t i = 0, got; i < call->count && !status; i++) {
        json_int_t offset, count, ahead;
        if (!sink || json_unpack(json_array_get(call->items, i), "[III]", &offset, &count, &ahead))
            abort();
        char *bytes = malloc((size_t)MAX(count, 1));
        status = store_read(kept.reader, (uint64_t)offset, bytes, (size_t)count, (uint64_t)ahead,
                            &got, &call->error);
        fwrite(bytes, 1, got, sink);
        json_array_append_new(call->results, json_integer((json_int_t)got));
        free(bytes);
    }
    if (sink)
        fclose(sink);
    return status;
}

static enum status call_close_streams(struct call *call)
{
    (void)call;
    store_writer_close(kept.writer);
    store_reader_close(kept.reader);
    kept.writer = NULL;
    kept.reader = NULL;
    return STATUS_OK;
}

static enum status call_give(struct call *call)
{
    call_close_streams(call);
    store_pool_give(kept.pool, kept.store);
    kept.store = NULL;
    return STATUS_OK;
}

/* Each item, such as "NAME=value", is first added to the environment. */
static enum status call_take(struct call *call)
{
    for (size_t i = 0; i < call->count; i++) {
        char name[64], value[4096];
        if (sscanf(json_string_value(json_array_get(call->items, i)), "%63[^=]=%4095s", name,
                   value) == 2)
            setenv(name, value, 1);
    }
    const json_t *urls = json_object_get(kept.settings, "webhdfs");
    const char *webhdfs[8];
    struct store_settings settings = {
        .scheme = text_in(kept.settings, "scheme"),
        .authority = text_in(kept.settings, "authority"),
        .webhdfs = webhdfs,
        .min_replicas = (unsigned)number_in(kept.settings, "min_replicas"),
        .parallel = (unsigned)number_in(kept.settings, "parallel"),
        .deadline = &kept.deadline,
        .moved = moved,
    };
    for (size_t i = 0; i < json_array_size(urls) && i < 8; i++)
        webhdfs[settings.webhdfs_count++] = json_string_value(json_array_get(urls, i));
    return store_pool_take(kept.pool, &settings, &kept.store, &call->error);
}

static void close_all(void)
{
    call_give(NULL);
    store_pool_free(kept.pool);
}

/* The child closes all that it inherited, and then stays until it is killed. Tells its pid. */
static enum status call_fork(struct call *call)
{
    int closed[2];
    pid_t pid = pipe(closed) == 0 ? fork() : -1;
    if (pid == 0) {
        close_all();
        close(STDOUT_FILENO);
        close(closed[1]);
        sleep(600);
        _exit(0);
    }
    if (pid < 0 || close(closed[1]) != 0 || read(closed[0], &(char){0}, 1) != 0)
        abort();
    close(closed[0]);
    json_array_append_new(call->results, json_integer(pid));
    return STATUS_OK;
}

static enum status dispatch(struct call *call, const char *name)
{
    static const struct {
        const char *name;
        __typeof__(store_upload) *on_files;
        __typeof__(store_delete) *on_paths;
    } batches[] = {
        {"upload", store_upload},
        {"seal_local", store_seal_local},
        {"prove", store_prove},
        {"download", store_download},
        {"begin", store_begin_uploads},
        {"find", store_find_uploads},
        {"complete", store_complete_uploads},
        {"check_writable", NULL, store_check_writable},
        {"make_folders", NULL, store_make_folders},
        {"make_staging", NULL, store_make_staging},
        {"delete", NULL, store_delete},
        {"prune", NULL, store_prune},
    };
    for (size_t i = 0; i < sizeof batches / sizeof *batches; i++)
        if (strcmp(name, batches[i].name) == 0)
            return batches[i].on_files ? call_on_files(call, batches[i].on_files)
                                       : call_on_paths(call, batches[i].on_paths);
    static const struct {
        const char *name;
        enum status (*run)(struct call *call);
    } others[] = {
        {"stat", call_stat},
        {"rename", call_rename},
        {"writer_open", call_writer_open},
        {"write", call_write},
        {"writer_finish", call_writer_finish},
        {"reader_open", call_reader_open},
        {"read", call_read},
        {"close_streams", call_close_streams},
        {"give", call_give},
        {"take", call_take},
        {"fork", call_fork},
    };
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        if (strcmp(name, others[i].name) == 0)
            return others[i].run(call);
    const char *first = json_string_value(json_array_get(call->items, 0));
    if (strcmp(name, "check_path") == 0)
        return store_check_path(call->store, first, &call->error);
    if (strcmp(name, "list") == 0)
        return store_list(call->store, first, flag_in(heard.request, "recursive"), add_entry,
                          call->results, &call->error);
    if (strcmp(name, "is_node_local") != 0)
        abort();
    json_array_append_new(call->results, json_boolean(store_is_node_local(call->store, first)));
    return STATUS_OK;
}

static void answer(enum status status, const struct error *error, json_t *results)
{
    json_t *reply = json_pack("{ss so so? sI so?}", "status", status_name(status), "message",
                              lenient_string(status ? error->message : ""), "items", results,
                              "moved", (json_int_t)heard.moved_bytes, "notices", heard.notices);
    if (status && error->status != status)
        abort();
    json_dumpf(reply, stdout, 0);
    json_decref(reply);
    putchar('\n');
    fflush(stdout);
}

static json_t *next_line(void)
{
    return json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL);
}

int main(void)
{
    heard.thread = pthread_self();
    kept.settings = next_line();
    kept.deadline = (struct deadline){.store_wait_ms = number_in(kept.settings, "wait_ms"),
                                      .interrupted = interrupted,
                                      .notice = notice};
    json_int_t idle_ms = number_in(kept.settings, "idle_ms");
    kept.pool = idle_ms ? store_pool_new_with(idle_ms) : store_pool_new();
    struct call opening = {0};
    enum status status = call_take(&opening);
    answer(status, &opening.error, NULL);
    for (json_t *request; !status && (request = next_line());) {
        heard.request = request;
        heard.moved_bytes = 0;
        heard.notices = json_array();
        const json_t *items = json_object_get(request, "items");
        struct call call = {kept.store, items, json_array_size(items), json_array()};
        answer(dispatch(&call, text_in(request, "call")), &call.error, call.results);
        heard.request = NULL;
        json_decref(request);
    }
    close_all();
    json_decref(kept.written_item);
    json_decref(kept.settings);
    /* So that the sanitizer does not take a leak for memory that is still in use. */
    memset(&kept, 0, sizeof kept);
    return 0;
}

/* Files written a piece at a time, and readers that stay open while their files change. */
#include "tests/sim/workloads/workload.h"
#include "tests/sim/world/fiber.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    LONGEST_READ_BYTES = FRESH_BYTES + 2,
    LONGEST_RECALL_MS = 100, /* For one download and a few messages, with no faults. */
};

/* ---- Writers ---- */

/* As a program that seeks back: it finds what it has written so far, and puts the rest after it. */
static copyhold_status write_by_descriptor(struct task *task, copyhold_writer *writer,
                                           const struct content *content, size_t done)
{
    int fd;
    copyhold_status status = copyhold_writer_descriptor(writer, &task->wait, &fd);
    if (status)
        return status;
    char found[LONGEST_READ_BYTES];
    ssize_t count = pread(fd, found, sizeof found, 0);
    promise(NO_DIRTY_READ, count == (ssize_t)done && memcmp(found, content->bytes, done) == 0,
            "a writer of %s gets back \"%.*s\" for its first %zu bytes", content_text(content),
            (int)count, found, done);
    size_t left = content->seal.size_bytes - done;
    promise(PROGRESS, pwrite(fd, content->bytes + done, left, (off_t)done) == (ssize_t)left,
            "a writer's descriptor cannot be written to");
    tally->feats[FEAT_DESCRIPTOR]++;
    return COPYHOLD_OK;
}

static copyhold_status write_pieces(struct task *task, copyhold_writer *writer,
                                    const struct content *content)
{
    copyhold_status status = COPYHOLD_OK;
    for (size_t done = 0, count; done < content->seal.size_bytes && !status; done += count) {
        if (one_in(4))
            task_linger();
        if (fault_strikes(FAULT_STREAM_CRASH))
            client_crash(task->client);
        if (one_in(12) && (!s3_kind || done <= task->client->memory_bytes))
            return write_by_descriptor(task, writer, content, done);
        count = (size_t)random_between(1, (int64_t)(content->seal.size_bytes - done));
        status = copyhold_writer_write(writer, content->bytes + done, count, &task->wait);
    }
    return status;
}

copyhold_status task_stream_file(struct task *task, const char *key, const struct content *content)
{
    copyhold_writer *writer;
    copyhold_status status = copyhold_writer_open(task->session, key, &task->files, &writer);
    if (status)
        return status;
    copyhold_status written = write_pieces(task, writer, content);
    /* A program may overlook a failed write, and commit all the same. */
    status = copyhold_writer_commit(writer, &task->wait, NULL, NULL);
    promise(NO_DIRTY_READ, status || !written, "a stream is committed after a write to it failed");
    tally->feats[FEAT_STREAM] += !status;
    return status;
}

void task_abort_stream(struct task *task)
{
    const char *key = task_choose_key();
    struct content *content = content_fresh();
    copyhold_writer *writer;
    trace("== streams %s towards %s, and will abort", content_text(content), key);
    if (!TRY(task, copyhold_writer_open, task->session, key, &task->files, &writer))
        return;
    tally->feats[FEAT_ABORT] += task_judge(task, "the writes", write_pieces(task, writer, content));
    copyhold_writer_abort(writer);
    files_check_refused(key, content);
}

/* ---- Readers ---- */

static copyhold_status read_by_descriptor(struct task *task, copyhold_reader *reader,
                                          uint64_t offset, char *bytes, size_t count, size_t *got)
{
    int fd;
    copyhold_status status = copyhold_reader_descriptor(reader, &task->wait, &fd);
    *got = status ? 0 : (size_t)pread(fd, bytes, count, (off_t)offset);
    return status;
}

static copyhold_status read_range(struct task *task, copyhold_reader *reader, uint64_t offset,
                                  char *bytes, size_t count, size_t *got)
{
    return one_in(16) ? read_by_descriptor(task, reader, offset, bytes, count, got)
                      : copyhold_reader_read(reader, offset, bytes, count, got, &task->wait);
}

/* Only readers take the store for a local disk: writers on several hosts would be refused. */
static copyhold_status open_reader(struct task *task, const char *key, copyhold_reader **reader)
{
    task->client->sees_local_disk = task->client->keeps_bytes;
    copyhold_status status = copyhold_reader_open(task->session, key, &task->files, reader);
    task->client->sees_local_disk = false;
    return status;
}

copyhold_status task_read_through(struct task *task, const char *key,
                                  const struct content **content)
{
    *content = NULL;
    copyhold_reader *reader;
    copyhold_status status = open_reader(task, key, &reader);
    if (status)
        return status;
    size_t size_bytes = copyhold_reader_size(reader), done = 0;
    char *bytes = world_alloc(size_bytes + LONGEST_READ_BYTES);
    for (size_t got = 1; got > 0 && !status; done += status ? 0 : got)
        status = read_range(task, reader, done, bytes + done,
                            (size_t)random_between(1, LONGEST_READ_BYTES), &got);
    copyhold_reader_close(reader);
    if (!status)
        *content = content_of(bytes, done);
    return status;
}

/* One reader, and what it has shown so far. */
struct open_file {
    copyhold_reader *reader;
    struct reading *reading;
};

static bool open_file(struct task *task, const char *key, struct open_file *file)
{
    trace("== opens %s", key);
    copyhold_status status = open_reader(task, key, &file->reader);
    if (task_judge_read(task, status) && !status) {
        file->reading = streams_note_open(key, copyhold_reader_size(file->reader), task->step);
        return true;
    }
    copyhold_reader_close(file->reader);
    return false;
}

static bool judge_use(struct task *task, const struct open_file *file, const char *call,
                      copyhold_status status)
{
    if (status && !task->client->is_dead)
        streams_check_failure(file->reading, status, copyhold_last_error());
    return task_judge(task, call, status);
}

static void read_at(struct task *task, const struct open_file *file, uint64_t offset, size_t count)
{
    char bytes[LONGEST_READ_BYTES];
    size_t got;
    trace("== reads %zu bytes at %" PRIu64, count, offset);
    if (!judge_use(task, file, "the read",
                   read_range(task, file->reader, offset, bytes, count, &got)))
        return;
    const struct reading *reading = file->reading;
    streams_check_read(file->reading, offset, count, bytes, got);
    tally->feats[FEAT_RANGE]++;
    tally->feats[FEAT_KEPT] +=
        files_commit_at(reading->key, world.step)->step > reading->opened_step;
}

static void read_somewhere(struct task *task, const struct open_file *file)
{
    read_at(task, file, random_below(LONGEST_READ_BYTES),
            (size_t)random_between(1, one_in(4) ? LONGEST_READ_BYTES : CHUNK_BYTES));
}

/* As the child of a fork does. Its parent then closes the first reader. */
static void reopen(struct task *task, struct open_file *file)
{
    copyhold_reader *second;
    copyhold_status status =
        copyhold_reader_reopen(task->session, file->reader, &task->wait, &second);
    if (!task_judge(task, "copyhold_reader_reopen", status))
        return copyhold_reader_close(second);
    copyhold_reader_close(file->reader);
    file->reader = second;
    tally->feats[FEAT_REOPEN]++;
}

/* `meanwhile` is what the reader's own thread may do between two reads. */
static void hold_open(struct task *task, const char *key, task_body *meanwhile)
{
    struct open_file file;
    if (!open_file(task, key, &file))
        return;
    for (int64_t reads = random_between(1, 5); reads > 0; reads--) {
        struct task other;
        task_init(&other, task->client);
        if (one_in(6))
            meanwhile(&other);
        else if (one_in(10))
            reopen(task, &file);
        else if (one_in(2))
            task_linger();
        read_somewhere(task, &file);
    }
    copyhold_reader_close(file.reader);
}

void task_hold_file(struct task *task)
{
    const char *key = task_choose_key();
    for (int tries = 0; tries < 3 && !files_commit_at(key, world.step)->content; tries++)
        task_linger();
    hold_open(task, key, one_in(3) ? task_remove : task_put);
}

static const char *key_in_version(int64_t number)
{
    return world_printf(SERIES "/v%" PRId64 "/a0", number);
}

void task_hold_version(struct task *task)
{
    task_await_version();
    int64_t number = MAX(versions_current() - random_between(0, 1), 0);
    hold_open(task, key_in_version(number), one_in(2) ? task_publish : task_drop);
}

/* ---- An idle reader, when there are no faults ---- */

/* A call that makes a file change or go while a reader has it open. */
struct disturbance {
    void (*run)(struct task *task, const struct disturbance *disturbance);
    const char *key;
    int64_t number; /* Of the version that the file is in. */
    struct client *client;
};

static void replace(struct task *task, const struct disturbance *disturbance)
{
    task_put_file(task, disturbance->key, content_fresh());
}

static void remove_file(struct task *task, const struct disturbance *disturbance)
{
    TRY(task, copyhold_remove, task->session, disturbance->key, &task->files);
}

static void republish(struct task *task, const struct disturbance *disturbance)
{
    task_publish_share(task, NULL, disturbance->number);
}

static void drop(struct task *task, const struct disturbance *disturbance)
{
    TRY(task, copyhold_drop, task->session, SERIES, disturbance->number, &task->files);
}

static void disturb(const struct disturbance *disturbance)
{
    struct task task = {disturbance->client};
    task_calmly(&task)->wait.timeout_ms = LONGEST_RECALL_MS;
    disturbance->run(&task, disturbance);
}

static void disturb_from_afar(void *subject)
{
    const struct disturbance *disturbance = subject;
    client_connect_patiently(disturbance->client);
    disturb(disturbance);
    client_retire(disturbance->client);
}

/* The call must succeed, though it waits only briefly, and the reader must keep its bytes. */
static void disturb_idle_reader(struct task *task, struct disturbance disturbance)
{
    const char *key = disturbance.key;
    struct open_file file;
    if (!open_file(task_calmly(task), key, &file))
        return;
    if (one_in(2))
        read_somewhere(task, &file);
    uint64_t before_bytes = name_of(key)->downloaded_bytes;
    disturbance.client = one_in(2) ? task->client : client_new();
    if (disturbance.client == task->client)
        disturb(&disturbance);
    else
        fiber_start(&disturbance.client->node, disturb_from_afar, &disturbance);
    fiber_join();
    promise(KEPT_BYTES, files_commit_at(key, world.step)->step > file.reading->opened_step,
            "%s stays as it was, since an idle reader has it open", key);
    uint64_t copied_bytes = name_of(key)->downloaded_bytes - before_bytes;
    promise(KEPT_BYTES, copied_bytes <= file.reading->size_bytes,
            "a writer waits while an idle reader of %s downloads %" PRIu64 " bytes", key,
            copied_bytes);
    read_at(task_calmly(task), &file, 0, LONGEST_READ_BYTES);
    copyhold_reader_close(file.reader);
    tally->feats[FEAT_RECALL]++;
}

void task_recall_file(struct task *task)
{
    disturb_idle_reader(task,
                        (struct disturbance){one_in(2) ? replace : remove_file, task_choose_key()});
}

void task_recall_version(struct task *task)
{
    struct shelf shelf = last_word_read();
    int64_t number = shelf_choose(&shelf, false);
    bool may_drop = !shelf_is_tagged(&shelf, number) && one_in(2);
    const char *key = key_in_version(MAX(number, 0));
    const struct content *content = files_commit_at(key, world.step)->content;
    bool is_in_version = number >= 0 && content && content->share.files > 0;
    if (is_in_version && (may_drop || number > shelf.current))
        disturb_idle_reader(task, (struct disturbance){may_drop ? drop : republish, key, number});
}

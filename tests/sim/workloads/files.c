/* Guarded files, few enough that writers keep meeting. */
#include "tests/sim/models/store.h"
#include "tests/sim/workloads/workload.h"
#include "tests/sim/world/fiber.h"

#include <string.h>

static const char *const keys[] = {FOLDER "/a", TREE "/x", TREE "/sub/y"};
static const char *const *const tree_keys = keys + 1;
enum { TREE_FILES = 2 };

static size_t key_count; /* How many of them this run's single files are among. */

void files_workload_begin(void)
{
    key_count = one_in(2) ? 1 : COUNT_OF(keys);
}

const char *task_choose_key(void)
{
    return keys[random_below(key_count)];
}

static copyhold_status copy(void *context, const copyhold_lease *lease, const char *source,
                            const char *destination)
{
    (void)context, (void)lease;
    if (!store_copy(name_of(destination), local_content(local_find(source))) && one_in(2))
        return copyhold_fail(COPYHOLD_UNREACHABLE, "the copy command broke off");
    return COPYHOLD_OK;
}

static void choose_copier(struct task *task)
{
    static const copyhold_copier copier = {.size = sizeof copier, .copy = copy};
    task->files.copier = !s3_kind && one_in(4) ? &copier : NULL;
}

/* A failure whose message does not say otherwise means that nothing was written. */
static bool judge_write(struct task *task, copyhold_status status, size_t count,
                        const char *const *written, struct content *const *contents)
{
    if (task_judge(task, "the write", status)) {
        files_check_held(DURABILITY, count, written, (const struct content *const *)contents,
                         task->step);
        return true;
    }
    const char *message = copyhold_last_error();
    if (!task->client->is_dead && !strstr(message, "outcome unknown") &&
        !strstr(message, "was committed"))
        for (size_t i = 0; i < count; i++)
            files_check_refused(written[i], contents[i]);
    return false;
}

void task_put_file(struct task *task, const char *key, struct content *content)
{
    enum feat feat = content->is_update ? FEAT_UPDATE : FEAT_PUT;
    bool streams = one_in(3);
    trace("== %s %s in %s", streams ? "streams" : "puts", content_text(content), key);
    choose_copier(task);
    copyhold_status status = streams
                                 ? task_stream_file(task, key, content)
                                 : copyhold_put_bytes(task->session, content->bytes,
                                                      content->seal.size_bytes, key, &task->files);
    tally->feats[feat] += judge_write(task, status, 1, &key, &content);
}

void task_put(struct task *task)
{
    task_put_file(task, task_choose_key(), content_fresh());
}

static const char *name_in_tree(size_t index)
{
    return tree_keys[index] + sizeof TREE;
}

void task_put_tree(struct task *task)
{
    struct local *tree = local_new(NULL, "t", NULL);
    struct content *contents[TREE_FILES];
    const char *sources[TREE_FILES], *names[TREE_FILES];
    for (size_t i = 0; i < TREE_FILES; i++) {
        names[i] = name_in_tree(i);
        sources[i] = local_new(tree, names[i], contents[i] = content_fresh())->handle;
    }
    trace("== puts a tree, from %s on", content_text(contents[0]));
    choose_copier(task);
    copyhold_status status =
        one_in(3)
            ? copyhold_put_files(task->session, sources, names, TREE_FILES, TREE, &task->files)
            : copyhold_put(task->session, tree->handle, TREE, &task->files);
    tally->feats[FEAT_PUT] += judge_write(task, status, TREE_FILES, tree_keys, contents);
}

/* Often what the file holds, or has held, so that it may or may not be skipped. */
static const struct content *choose_known(const char *key)
{
    const struct commit *commit = files_commit_at(key, world.step);
    if (commit->older && one_in(3))
        commit = commit->older;
    return commit->content && !one_in(4) ? commit->content : content_fresh();
}

/* It may take several commits, so each file is judged alone, and a failure may be a partial one. */
void task_put_changes(struct task *task)
{
    struct local *tree = local_new(NULL, "t", NULL);
    const struct content *contents[TREE_FILES];
    for (size_t i = 0; i < TREE_FILES; i++)
        local_new(tree, name_in_tree(i), contents[i] = choose_known(tree_keys[i]));
    trace("== updates the tree to %s and %s", content_text(contents[0]), content_text(contents[1]));
    task->files.update = true;
    if (!TRY(task, copyhold_put, task->session, tree->handle, TREE, &task->files))
        return;
    for (size_t i = 0; i < TREE_FILES; i++) {
        files_check_held(DURABILITY, 1, &tree_keys[i], &contents[i], task->step);
        tally->feats[FEAT_SKIP] += files_commit_at(tree_keys[i], world.step)->step < task->step;
    }
}

/* True if the read gave bytes, or said that there are none. */
bool task_judge_read(struct task *task, copyhold_status status)
{
    bool may_lag = fault_has_struck(FAULT_STALE_VIEW) && !task->must_succeed;
    if (status == COPYHOLD_INCOMPLETE && !task->client->is_dead) {
        bool is_dirty = files_were_dirty() && strstr(copyhold_last_error(), "is dirty");
        /* A read that has lost its lease may find that the file has moved on. */
        promise(NO_DIRTY_READ, is_dirty || may_lag || faults_have_struck() || !task->must_succeed,
                "a file that is whole reads as incomplete: %s", copyhold_last_error());
        if (is_dirty)
            return false;
    }
    return task_judge(task, "the read", status == COPYHOLD_ABSENT ? COPYHOLD_OK : status);
}

static copyhold_status get_bytes(struct task *task, const char *key, const struct content **content)
{
    void *bytes;
    size_t count;
    copyhold_status status = copyhold_get_bytes(task->session, key, &bytes, &count, &task->files);
    *content = status ? NULL : content_of(bytes, count);
    copyhold_free(bytes);
    return status;
}

static bool read_file(struct task *task, const char *key, const struct content **content)
{
    bool streams = one_in(3);
    trace("== %s %s", streams ? "reads through" : "gets", key);
    copyhold_status status = (streams ? task_read_through : get_bytes)(task, key, content);
    if (!task_judge_read(task, status))
        return false;
    files_check_held(NO_DIRTY_READ, 1, &key, content, task->step);
    tally->feats[FEAT_GET]++;
    return true;
}

void task_get(struct task *task)
{
    read_file(task, task_choose_key(), &(const struct content *){NULL});
}

void task_get_tree(struct task *task)
{
    struct local *tree = local_new(NULL, "t", NULL);
    trace("== gets the tree");
    if (!task_judge_read(task, copyhold_get(task->session, TREE, tree->handle, &task->files)))
        return;
    const struct content *contents[TREE_FILES];
    for (size_t i = 0; i < TREE_FILES; i++)
        contents[i] = local_read(tree, name_in_tree(i));
    files_check_held(NO_DIRTY_READ, TREE_FILES, tree_keys, contents, task->step);
    tally->feats[FEAT_GET]++;
}

/* The update that a lock alone loses when its holder pauses. */
void task_update(struct task *task)
{
    const char *key = task_choose_key();
    copyhold_lease_request request = COPYHOLD_LEASE_REQUEST_INIT;
    request.paths = &key;
    request.path_count = 1;
    request.wait = &task->wait;
    request.hold_limit_ms = one_in(4) ? random_scale(1, 64) : 0;
    copyhold_lease *lease;
    if (TRY(task, copyhold_acquire, task->session, &request, &lease)) {
        struct content *content = content_fresh();
        content->is_update = true;
        task->files.within = copyhold_lease_token(lease);
        if (read_file(task, key, &content->before)) {
            if (one_in(2))
                task_linger();
            task_put_file(task, key, content);
        }
    }
    copyhold_release(lease);
}

/* A program that cannot be redirected. Its supervisor lets it run only while the lease is valid. */
static copyhold_status write_in_place(void *context, const copyhold_lease *lease)
{
    const struct local *expected = context;
    const struct content *stages[] = {content_spoilt(expected->content), expected->content};
    struct name *name = name_of(expected->name);
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        fiber_sleep(random_scale(1000, 64 * US_PER_MS));
        if (copyhold_lease_state(lease, NULL) != COPYHOLD_VALID || one_in(8))
            return copyhold_fail(COPYHOLD_LOST, "the program was stopped");
        storage_apply(&(struct operation){OPERATION_WRITE, name, .content = stages[i]});
    }
    return COPYHOLD_OK;
}

void task_write(struct task *task)
{
    const char *key = task_choose_key();
    struct content *content = content_fresh();
    struct local *expected = local_new(NULL, key, content);
    copyhold_action action = {sizeof action, expected, write_in_place};
    trace("== writes %s in place in %s", content_text(content), key);
    copyhold_status status =
        copyhold_write(task->session, key, expected->handle, &action, &task->files);
    tally->feats[FEAT_WRITE] += judge_write(task, status, 1, &key, &content);
}

void task_remove(struct task *task)
{
    static const struct content *const nothing[TREE_FILES];
    const char *key = key_count > 1 && one_in(3) ? TREE : task_choose_key();
    bool is_tree = task->files.recursive = strcmp(key, TREE) == 0;
    trace("== removes %s", key);
    if (!TRY(task, copyhold_remove, task->session, key, &task->files))
        return;
    files_check_held(DURABILITY, is_tree ? TREE_FILES : 1, is_tree ? tree_keys : &key, nothing,
                     task->step);
    tally->feats[FEAT_REMOVE]++;
}

/* Between two files, or between the tree and its twin, in either direction. */
static void transfer(struct task *task, bool is_move)
{
    bool is_tree = task->files.recursive = key_count > 1 && one_in(3);
    const char *ends[] = {is_tree ? TREE : task_choose_key(), FOLDER "/b"};
    if (is_tree)
        ends[1] = FOLDER "/u";
    else if (ends[0] != keys[0] && one_in(2))
        ends[1] = keys[0];
    size_t from = name_of(ends[1])->state->kind != STORE_MISSING && one_in(2);
    const char *source = ends[from], *destination = ends[!from];
    struct transfer *begun = WORLD_NEW(struct transfer);
    *begun = (struct transfer){name_of(source), name_of(destination), is_move, task->step};
    task->files.update = !is_move && one_in(3);
    trace("== %s %s to %s",
          is_move              ? "moves"
          : task->files.update ? "updates"
                               : "copies",
          source, destination);
    task->client->transfer = begun;
    copyhold_status status =
        (is_move ? copyhold_move : copyhold_copy)(task->session, source, destination, &task->files);
    task->client->transfer = NULL;
    if (!task_judge_read(task, status) || status)
        return;
    for (size_t i = 0; i < (is_tree ? TREE_FILES : 1); i++)
        transfers_check_done(begun,
                             is_tree ? world_printf("%s/%s", source, name_in_tree(i)) : source);
    tally->feats[is_move ? FEAT_FILE_MOVE : FEAT_COPY]++;
}

void task_copy(struct task *task)
{
    transfer(task, false);
}

void task_move(struct task *task)
{
    transfer(task, true);
}

void task_gc(struct task *task)
{
    tally->feats[FEAT_GC] += TRY(task, copyhold_gc, task->session, FOLDER, &task->versions, NULL);
}

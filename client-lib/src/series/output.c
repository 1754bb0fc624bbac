/* Outputs: folders that another program writes straight to the store, and whose files then join a
 * draft.
 *
 * An output is staged as a stream is (guard/writer.c), under a staging token, and takes its lease
 * only to commit. Its folder lies in a staging folder with a name that is never used again. So
 * whatever a failed program left there, or writes there late, no other attempt looks at, and `gc`
 * deletes.
 *
 * We never saw the bytes, so a seal says only what the store held once the file was closed. */
#include "client-lib/src/guard/change.h"
#include "client-lib/src/guard/names.h"
#include "client-lib/src/guard/put.h"
#include "client-lib/src/guard/strategy.h"
#include "client-lib/src/series/series.h"
#include "client-lib/src/session/api.h"
#include "client-lib/store/digest.h"
#include "proto/common/path.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Hadoop skips a name that starts with "_", so a job that globs the series does not read this. */
#define OUTPUT_FOLDER "_output"

/* Where Hadoop's committers keep the files of tasks that have not committed. */
#define HADOOP_SCRATCH "_temporary"

struct copyhold_output {
    struct guard guard; /* Its path is the series. */
    struct held_lease token;
    struct change change; /* Its items are the files as they will be in the version. */
    const char *staging;  /* The key of the staging folder, */
    const char *folder;   /* and of the program's folder in it. */
    const char *path;     /* That one, as the caller would write it. */
    pid_t opener;
};

static enum status stage(copyhold_output *output)
{
    struct guard *guard = &output->guard;
    struct change *change = &output->change;
    if (guard->strategy->stages_in_uploads)
        return guard_fail(guard, STATUS_INVALID,
                          "cannot publish in place in %s: S3 cannot rename the files that another "
                          "program has written; publish them from a local folder, or stream them "
                          "into a draft",
                          guard_show(guard, guard->key));
    enum status status = guard_need_minor_1(guard, "publishing in place");
    if (!status)
        status = guard_begin_write(guard);
    if (!status)
        status = guard_take_staging_token(guard, &output->token);
    if (status)
        return status;
    *change = (struct change){.root = guard->key,
                              .home = guard->key,
                              .writer = guard->draft.writer,
                              .staging_token = copyhold_lease_token(output->token.lease)};
    status = upload_stage_folder(guard, change, &output->staging);
    if (status)
        return status;
    output->folder = arena_join(&guard->arena, output->staging, OUTPUT_FOLDER);
    output->path = guard_show(guard, output->folder);
    return guard_check(guard);
}

static copyhold_status end_output(copyhold_output *output, enum status status)
{
    /* A child of fork() only frees its memory. */
    if (output->opener != getpid())
        output->change.staging = (struct string_list){0};
    status = change_end(&output->guard, &output->change, status);
    if (!status && output->change.phase == CHANGE_FINISHED)
        status = items_report(&output->guard, &output->change.items);
    status = guard_release(&output->guard, &output->token, status);
    copyhold_status result = guard_close(&output->guard, status);
    free(output);
    return result;
}

copyhold_status copyhold_output_open(copyhold_draft *draft, const copyhold_file_options *options,
                                     copyhold_output **output)
{
    struct error error;
    copyhold_file_options ours = COPYHOLD_FILE_OPTIONS_INIT;
    if (api_require(output, "output", &error))
        return api_result(error.status, &error);
    *output = NULL;
    if (api_require(draft, "draft", &error) ||
        api_read_options(&ours, options, "copyhold_file_options", &error))
        return api_result(error.status, &error);
    copyhold_output *made = calloc(1, sizeof *made);
    if (!made)
        return api_result(error_no_memory(&error), &error);
    made->opener = getpid();
    ours.draft = draft;
    enum status status = guard_open(&made->guard, draft->session, draft->series, &ours);
    if (!status)
        status = stage(made);
    if (status)
        return end_output(made, status);
    *output = made;
    return COPYHOLD_OK;
}

const char *copyhold_output_path(const copyhold_output *output)
{
    return output ? output->path : "";
}

const copyhold_lease *copyhold_output_lease(const copyhold_output *output)
{
    return output ? output->token.lease : NULL;
}

/* ---- Which files ---- */

/* Both names are as the store keeps them. */
static enum status add_file(copyhold_output *output, const char *source, const char *name,
                            struct seal seal, bool learns_seal)
{
    struct guard *guard = &output->guard;
    struct arena *arena = &guard->arena;
    if (!name_stays_beneath(source) || !name_is_plain(name))
        return guard_fail(guard, STATUS_INVALID,
                          "cannot publish \"%s\" as \"%s\": give relative paths in UTF-8, with no "
                          "part that is empty, \".\" or \"..\", or starts with " OWN_FOLDER,
                          source, name);
    const char *key =
        arena_join(arena, name_version_folder(arena, guard->key, guard->draft.number), name);
    struct item *item = item_add(guard, &output->change.items, key, COPYHOLD_FILE_SEALED);
    if (!item)
        return guard_no_memory(guard);
    item->folder = output->staging;
    item->leaf = store_keeps_names(guard->store)
                     ? path_name(key)
                     : arena_printf(arena, "_%zu", output->change.items.count);
    item->staged = arena_join(arena, output->folder, source);
    item->file =
        (struct store_file){key_path(item->staged), .seal = seal, .learns_seal = learns_seal};
    return guard_check(guard);
}

copyhold_status copyhold_output_add(copyhold_output *output, const char *source, const char *name,
                                    uint64_t size_bytes, const uint32_t *crc32c)
{
    struct error error;
    if (api_require(output, "output", &error) || api_require(source, "source", &error) ||
        api_require(name, "name", &error))
        return api_result(STATUS_INVALID, &error);
    struct seal seal = {size_bytes, crc32c ? *crc32c : 0};
    return api_result(add_file(output, source, name, seal, !crc32c), &output->guard.error);
}

struct output_listing {
    copyhold_output *output;
    struct string_list names, others;
};

static enum status note_entry(void *context, const struct store_entry *entry, struct error *error)
{
    struct output_listing *listing = context;
    struct arena *arena = &listing->output->guard.arena;
    const char *name = path_relative(key_path(listing->output->folder), entry->path);
    if (entry->kind != STORE_FOLDER)
        list_add(arena, entry->kind == STORE_FILE ? &listing->names : &listing->others,
                 arena_printf(arena, "%s", name));
    return arena->failed ? error_no_memory(error) : STATUS_OK;
}

static enum status add_all(copyhold_output *output)
{
    struct guard *guard = &output->guard;
    struct output_listing listing = {output};
    struct string_list left_out = {0};
    /* The program changed the store, and we did not. */
    enum status status = guard_catch_up(guard, output->staging);
    if (!status)
        status = store_list(guard->store, key_path(output->folder), true, note_entry, &listing,
                            &guard->error);
    if (status && status != STATUS_ABSENT)
        return status;
    if (listing.others.count > 0)
        return guard_fail(guard, STATUS_INVALID,
                          "the output has a link or a special file, which a version cannot: %s",
                          guard_name_some(guard, &listing.others));
    status = STATUS_OK;
    for (size_t i = 0; i < listing.names.count && !status; i++) {
        const char *name = listing.names.at[i];
        if (path_covers(HADOOP_SCRATCH, name))
            list_add(&guard->arena, &left_out, name);
        else
            status = add_file(output, name, name, (struct seal){0}, true);
    }
    if (!status && left_out.count > 0) {
        error_format(&guard->error, STATUS_INCOMPLETE,
                     "the output has files of tasks that did not commit: %s",
                     guard_name_some(guard, &left_out));
        status = guard_warn_or_refuse(guard, "they are left out");
    }
    return status;
}

/* ---- Sealing ---- */

/* Gives each item a verdict by its staged file's size. One with no seal yet takes that size. */
static enum status look_at_sizes(struct guard *guard, const struct item_list *items)
{
    struct string_list staged = {0};
    struct store_entry *found;
    for (size_t i = 0; i < items->count; i++)
        list_add(&guard->arena, &staged, items->at[i]->staged);
    enum status status = keys_stat(guard, &staged, &found);
    for (size_t i = 0; i < items->count && !status; i++) {
        struct store_file *file = &items->at[i]->file;
        if (file->learns_seal)
            file->seal.size_bytes = found[i].size_bytes;
        if (found[i].kind != STORE_FILE)
            verdict_set(file, STORE_NO_FILE, "no such file");
        else if (found[i].size_bytes != file->seal.size_bytes)
            verdict_of_size(file, STORE_MISMATCH, found[i].size_bytes);
        else
            verdict_whole(file);
    }
    return status;
}

/* On HDFS a closed file is durable, and the caller's checksum is as good as ours would be. Anywhere
 * else, it is the proof that syncs the file. */
static bool needs_proof(const struct guard *guard, const struct item *item)
{
    bool is_hdfs = strncmp(guard->key, "hdfs://", strlen("hdfs://")) == 0;
    return item->file.learns_seal || !is_hdfs || guard->options.min_replicas > 1;
}

static enum status seal_round(struct guard *guard, struct item_list *pending)
{
    struct item_list unproved = {0};
    enum status status = look_at_sizes(guard, pending);
    for (size_t i = 0; i < pending->count; i++) {
        struct item *item = pending->at[i];
        item->file.seal.has_sha256 = item->file.learns_seal && guard->options.sha256;
        if (item->file.verdict == STORE_WHOLE && needs_proof(guard, item))
            list_add(&guard->arena, &unproved, item);
    }
    if (!status && unproved.count > 0)
        status = items_run(guard, store_prove, &unproved);
    items_drop_whole(pending);
    return status;
}

static enum status seal_all(struct guard *guard, const struct item_list *items)
{
    struct item_list pending = {0};
    for (size_t i = 0; i < items->count; i++)
        list_add(&guard->arena, &pending, items->at[i]);
    struct backoff backoff = backoff_start(&guard->store_deadline, guard->deadline.store_wait_ms);
    enum status status = guard_check(guard);
    while (!status && !(status = seal_round(guard, &pending)) && pending.count > 0)
        status = items_await(guard, &backoff, &pending, "its writer must close it before it exits");
    for (size_t i = 0; i < items->count; i++) {
        items->at[i]->seal = items->at[i]->file.seal;
        items->at[i]->file.learns_seal = false;
    }
    return status;
}

/* ---- Committing ---- */

static enum status check_files(copyhold_output *output, const copyhold_version_options *options)
{
    struct guard *guard = &output->guard;
    struct item_list *items = &output->change.items;
    enum status status = items_check_distinct(guard, items);
    for (size_t i = 0; i < items->count && !status; i++)
        status = guard_check_key(guard, items->at[i]->key);
    /* Of several ranks, any may have a required file, and it is the switch that checks. */
    copyhold_version_options own = {.required = options->required,
                                    .required_count = options->required_count};
    if (!status && (!options->job || copyhold_job_world(options->job) == 1))
        status = switch_check_expected(guard, items, &own);
    if (!status && items->count == 0)
        return guard_fail(guard, STATUS_INCOMPLETE,
                          "there is nothing to publish: no file was written in the folder %s",
                          output->path);
    return status;
}

static enum status commit(copyhold_output *output, const copyhold_version_options *options)
{
    struct guard *guard = &output->guard;
    struct change *change = &output->change;
    enum status status = guard_check_leases(guard);
    if (!status && change->items.count == 0)
        status = add_all(output);
    if (!status)
        status = check_files(output, options);
    if (!status)
        status = seal_all(guard, &change->items);

    struct string_list keys =
        guard_one_key(guard, name_version_folder(&guard->arena, guard->key, guard->draft.number));
    if (!status)
        status = put_lease(guard, change, &keys);
    if (!status)
        status = preflight_check(guard, change);
    if (!status)
        status = guard->strategy->check_fence(guard, change);
    return status ? status : change_apply(guard, change);
}

copyhold_status copyhold_output_commit(copyhold_output *output,
                                       const copyhold_version_options *options)
{
    struct error error;
    if (api_require(output, "output", &error))
        return api_result(error.status, &error);
    struct guard *guard = &output->guard;
    copyhold_version_options ours = COPYHOLD_VERSION_OPTIONS_INIT;
    copyhold_file_options files = COPYHOLD_FILE_OPTIONS_INIT;
    enum status status = guard_set_wait(guard, NULL);
    if (!status)
        status = api_read_options(&ours, options, "copyhold_version_options", &guard->error);
    if (!status)
        status = api_read_options(&files, ours.files, "copyhold_file_options", &guard->error);
    if (!status)
        status = guard_set_wait(guard, files.wait);
    if (!status)
        status = series_check_options(guard, &ours);
    guard->options.each_file = files.each_file;
    guard->options.context = files.context;
    return end_output(output, status ? status : commit(output, &ours));
}

void copyhold_output_abort(copyhold_output *output)
{
    if (!output)
        return;
    /* The callbacks of the opening may be gone by now. */
    guard_set_wait(&output->guard, NULL);
    end_output(output, STATUS_OK);
}

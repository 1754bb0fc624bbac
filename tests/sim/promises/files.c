/* What each file must hold, by its commits, against what the store holds and readers are given. */
#include "proto/common/path.h"
#include "tests/sim/models/rows.h"
#include "tests/sim/models/uploads.h"
#include "tests/sim/promises/promises.h"
#include "tests/sim/world/tally.h"

#include <inttypes.h>
#include <string.h>

struct history *histories;

static const struct commit never = {0};

void files_begin(void)
{
    histories = NULL;
}

static struct history *history_of(struct name *name)
{
    if (!name->history) {
        name->history = WORLD_NEW(struct history);
        *name->history = (struct history){histories, name, .commit = &never};
        histories = name->history;
    }
    return name->history;
}

static bool was_committed(const struct history *history, const struct content *content)
{
    for (const struct commit *commit = history ? history->commit : NULL; commit;
         commit = commit->older)
        if (commit->content == content)
            return true;
    return false;
}

static void check_lease(const Wire__File *file, uint64_t token)
{
    const struct row *row = rows_find(token);
    promise(NO_STALE_PUBLISH, row && !*row->decoded->lease->ending && !row->decoded->lease->unused,
            "%s is committed under lease %" PRIu64 ", which has ended", file->path, token);
}

static void note_commit(struct history *history, struct commit made)
{
    const char *path = history->name->path;
    const struct content *content = made.content, *last = history->commit->content;
    trace("ledger: %s is %s", path, made.is_dirty ? "dirty" : content_text(content));
    promise(NO_STALE_PUBLISH, !content || !content->is_refused,
            "%s is committed to %s, after its writer was told that it had failed",
            content_text(content), path);
    promise(EXCLUSION, !content || !content->is_update || content->before == last,
            "an update of %s is lost: its writer read %s, and replaces %s", path,
            content_text(content->before), content_text(last));
    made.older = history->commit;
    made.step = world.step;
    struct commit *commit = WORLD_NEW(struct commit);
    *commit = made;
    history->commit = commit;
    history->was_dirty |= made.is_dirty;
}

/* Nobody fences a finished commit, so a late rename into its trash could take a later file. */
static void check_no_trash(const Wire__File *finished)
{
    const char *folder = finished->unfinished[finished->n_unfinished - 1]->folder;
    promise(NO_STALE_PUBLISH,
            name_of(world_printf("%s/trash", folder))->state->kind == STORE_MISSING,
            "the commit to %s is finished, and %s still has its trash", finished->path, folder);
}

void files_note_row(const Ledger__File *before, const Ledger__File *after)
{
    const Wire__File *file = (after ? after : before)->file;
    struct history *history = history_of(name_of(file->path));
    history->record = after ? file : NULL;
    /* Each commit makes a new row. One that is changed in place has been finished. */
    if (after && before)
        check_no_trash(before->file);
    if (!after || before)
        return;
    /* A step bears the token of its writer's lease, of its stream's staging, or of a repair. */
    const Wire__Step *step = file->n_unfinished ? file->unfinished[file->n_unfinished - 1] : NULL;
    bool is_repair = step && step->token != step->staged_token;
    uint64_t token = is_repair ? step->token : file->token;
    check_lease(file, token);
    if (step)
        check_lease(file, step->token);
    if (is_repair) {
        tally->feats[FEAT_REPAIR]++;
        return;
    }
    struct content *content = file->state == WIRE__FILE_STATE__SEALED
                                  ? content_sealed(file->seal->size_bytes, file->seal->crc32c)
                                  : NULL;
    note_commit(history, (struct commit){.token = token,
                                         .content = content,
                                         .is_dirty = file->state == WIRE__FILE_STATE__DIRTY,
                                         .transfer = leases_transfer(token)});
    /* Any later commit of these bytes is of a copy. */
    if (content)
        content->is_update = false;
}

void files_note_change(const struct name *name)
{
    const struct history *history = name->history;
    if (name->is_scratch || name->state->kind != STORE_FILE || (history && history->was_dirty))
        return;
    promise(NO_STALE_PUBLISH, name_content(name) && was_committed(history, name_content(name)),
            "%s appears at %s, and was never committed", content_text(name->state->content),
            name->path);
}

/* Once the removal is finished the name may be written again, and the request would take that. */
void files_note_removal(const struct name *name)
{
    const Wire__File *record = name->history ? name->history->record : NULL;
    promise(NO_STALE_PUBLISH,
            !name->history ||
                (record && record->n_unfinished > 0 && !name->history->commit->content),
            "a request to delete %s is accepted after its removal was finished", name->path);
}

/* Whether a reader who looks in every place that the record names would find it, or on S3 a
 * repair. */
static bool is_staged(const struct history *history)
{
    const Wire__File *record = history->record;
    const char *staged = record->unfinished[record->n_unfinished - 1]->staged;
    if (s3_kind)
        return uploads_would_install(staged, history->commit->content);
    for (size_t i = 0; i < record->n_unfinished; i++) {
        const char *place =
            world_printf("%s%s", record->unfinished[i]->folder, strrchr(staged, '/'));
        if (strcmp(record->unfinished[i]->staged, staged) == 0 &&
            name_content(name_of(place)) == history->commit->content)
            return true;
    }
    return false;
}

void files_check(void)
{
    for (const struct history *history = histories; history; history = history->next) {
        const struct content *committed = history->commit->content;
        const struct name *name = history->name;
        if (history->commit->transfer && history->commit->step == world.step)
            transfers_check_commit(history->commit->transfer, history);
        if (history->commit->is_dirty ||
            (committed ? name_content(name) == committed : name->state->kind == STORE_MISSING))
            continue;
        promise(NO_STALE_PUBLISH, history->record && history->record->n_unfinished > 0,
                "%s holds %s, after the commit of %s was finished", name->path,
                content_text(name->state->content), content_text(committed));
        promise(NO_DIRTY_READ, !committed || is_staged(history),
                "%s is committed to %s, and is under neither its staged nor its final name",
                content_text(committed), name->path);
    }
}

const struct commit *files_commit_at(const char *key, uint64_t step)
{
    const struct commit *commit = history_of(name_of(key))->commit;
    while (commit->step > step)
        commit = commit->older;
    return commit;
}

void files_check_held(enum promise which, size_t count, const char *const *keys,
                      const struct content *const *contents, uint64_t step)
{
    /* Goes back in time to before each commit that does not fit. */
    uint64_t moment = world.step;
    for (size_t i = 0; i < count;) {
        const struct commit *commit = files_commit_at(keys[i], moment);
        if (commit->content == contents[i] && !commit->is_dirty) {
            i++;
            continue;
        }
        promise(which, commit->step > step, "the call says that %s holds %s, but it is %s", keys[i],
                content_text(contents[i]),
                commit->is_dirty ? "dirty" : content_text(commit->content));
        moment = commit->step - 1;
        i = 0;
    }
}

void files_check_refused(const char *key, struct content *content)
{
    content->is_refused = true;
    promise(NO_STALE_PUBLISH, !was_committed(name_of(key)->history, content),
            "the write of %s to %s was committed, and its writer is told that it failed",
            content_text(content), key);
}

void files_check_finished(const char *key)
{
    const char *folder = name_of(key)->path;
    for (const struct history *history = histories; history; history = history->next)
        promise(NO_DIRTY_READ,
                !history->record || history->record->n_unfinished == 0 ||
                    !path_covers(folder, history->name->path),
                "a lease hands out the final name %s, whose write is not finished",
                history->name->path);
}

bool files_were_dirty(void)
{
    const struct history *history = histories;
    while (history && !history->was_dirty)
        history = history->next;
    return history != NULL;
}

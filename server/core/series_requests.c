#include "server/core/series_requests.h"

#include "proto/path.h"
#include "server/core/file.h"
#include "server/core/history.h"
#include "server/core/lease.h"
#include "server/core/series.h"

#include <string.h>

static Wire__Version *version_message(struct core *core, const struct version *version)
{
    Wire__Version *message = scratch_message(&core->scratch, &wire__version__descriptor);
    message->id = version->by_id.id;
    message->number = version_number(version);
    message->state = version->state;
    message->file_count = version->files.count;
    message->size_bytes = version->size_bytes;
    message->published_ms = version->published_ms;
    message->pins = version->pins;
    message->pointed = version->pointed;
    message->doomed = version->doomed;
    return message;
}

static void answer_with_series(struct core *core, struct call *call, const struct series *series,
                               bool brief)
{
    Wire__Series message = WIRE__SERIES__INIT;
    message.path = (char *)series->path;
    message.current = series->current;
    message.pointer = series->pointer;
    if (series->switch_count > 0)
        message.switches = series->switches[series->switch_count - 1]->serial;
    ID_EACH (struct version, version, &series->versions, by_number) {
        bool current = version_number(version) == series->current;
        message.pointer_stale |= version->pointed != current;
        if (current || !brief)
            SCRATCH_PUSH(&core->scratch, message.versions, message.n_versions,
                         version_message(core, version));
    }
    message.pointer_stale |= series->pointer_unwritten;
    call_answer(core, call, REPLY(SERIES, series, &message), KEEP_NOT);
}

enum status series_handle_get(struct core *core, struct call *call, const Wire__Request *request,
                              struct error *error)
{
    const Wire__GetSeries *get = request->get_series;
    struct series *series;
    enum status status = series_of_call(core, call, ACCESS_READ, get->series, &series, error);
    if (status == STATUS_ABSENT && get->enclosing) {
        series = CONTAINER(path_map_covering(&core->series, get->series, strlen(get->series)),
                           struct series, by_path);
        if (series && user_may(call->session->user, ACCESS_READ, series->path))
            status = STATUS_OK;
    }
    if (!status)
        answer_with_series(core, call, series, get->brief);
    return status;
}

enum status series_handle_pin(struct core *core, struct call *call, const Wire__Request *request,
                              struct error *error)
{
    const Wire__Pin *pin = request->pin;
    struct series *series;
    struct version *version;
    enum status status = series_of_call(core, call, ACCESS_READ, pin->series, &series, error);
    if (status)
        return status;
    if (version_published(series, pin->number == NO_VERSION ? series->current : pin->number,
                          &version, error) ||
        user_check_quota(core, call->session->user, QUOTA_LEASES, 1, error))
        return error->status;

    const char *path = series->path;
    struct lease *lease = lease_new(core, call->session, version->by_id.id, &path, 1, true);
    lease_terms(lease)->version = version;
    lease_award(core, lease, call);
    return STATUS_OK;
}

enum status series_handle_point(struct core *core, struct call *call, const Wire__Request *request,
                                struct error *error)
{
    const Wire__Point *point = request->point;
    struct series *series;
    struct version *named;
    struct lease *lease;
    enum status status = series_of_call(core, call, ACCESS_WRITE, point->series, &series, error);
    if (status)
        return status;
    char *pointer = must(path_join(series->path, series->pointer));
    status = lease_for_writing(core, call, point->token, pointer, &lease, error);
    free(pointer);
    if (status ||
        version_published(series, point->written ? point->number : series->current, &named, error))
        return error->status;

    /* From now until it is known to be written, the file may name either. */
    ID_EACH (struct version, version, &series->versions, by_number) {
        bool pointed = version == named || (version->pointed && !point->written);
        if (version->pointed != pointed) {
            version->pointed = pointed;
            version_save(core, version);
        }
    }
    series->pointer_unwritten = !point->written;
    series_save(core, series);

    Wire__Outcome outcome = WIRE__OUTCOME__INIT;
    outcome.number = version_number(named);
    call_answer(core, call, REPLY(OUTCOME, outcome, &outcome), KEEP_DURABLY);
    return STATUS_OK;
}

enum status series_handle_collect(struct core *core, struct call *call,
                                  const Wire__Request *request, struct error *error)
{
    const Wire__Collect *collect = request->collect;
    struct series *series;
    enum status status = series_of_call(core, call, ACCESS_WRITE, collect->series, &series, error);
    if (status)
        return status;

    uint64_t published = 0;
    ID_EACH (struct version, version, &series->versions, by_number)
        published += version->state == WIRE__VERSION_STATE__PUBLISHED;
    ID_EACH (struct version, version, &series->versions, by_number) {
        bool unwanted = false;
        if (version->state == WIRE__VERSION_STATE__DRAFT)
            unwanted = list_is_empty(&version->writers);
        else if (version->state == WIRE__VERSION_STATE__PUBLISHED)
            unwanted = (published-- > collect->keep && collect->keep) || version->doomed;
        if (unwanted && version_number(version) != series->current)
            version_doom(core, version);
    }
    /* Carrying it out again would do no harm, and the answer may be large. */
    answer_with_series(core, call, series, false);
    return STATUS_OK;
}

enum status series_handle_dropped(struct core *core, struct call *call,
                                  const Wire__Request *request, struct error *error)
{
    Wire__Outcome outcome = WIRE__OUTCOME__INIT;
    struct version *version = version_find(core, request->dropped->version_id);
    if (version) {
        const char *path = version->series->path;
        if (!user_may(call->session->user, ACCESS_WRITE, path))
            return error_set(error, STATUS_DENIED, "that version is not yours to drop");
        if (version->state != WIRE__VERSION_STATE__DROPPING)
            return error_set(error, STATUS_CONFLICT,
                             "version %" PRId64 " of %s is not being dropped",
                             version_number(version), path);
        const struct file *left = NAME_AFTER(&version->files, "", struct file, in_version);
        if (left)
            return error_set(error, STATUS_INCOMPLETE, "%s has not been removed yet", left->path);
        history_add(core, "drop", call->session->party, path, "%s %" PRId64,
                    version->published_ms ? "version" : "draft", version_number(version));
        version_forget(core, version);
        outcome.done = true;
    }
    call_answer(core, call, REPLY(OUTCOME, outcome, &outcome), KEEP_DURABLY);
    return STATUS_OK;
}

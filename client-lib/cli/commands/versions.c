/* The commands on a series of versions. */
#include "client-lib/cli/commands/commands.h"
#include "client-lib/cli/output.h"
#include "client-lib/cli/parse.h"
#include "client-lib/cli/reports/report.h"
#include "client-lib/cli/supervise/supervisor.h"

static copyhold_version_options version_options(const struct call *call)
{
    copyhold_version_options options = COPYHOLD_VERSION_OPTIONS_INIT;
    options.pointer = call->options[OPTION_POINTER].text;
    options.keep = (uint32_t)call->options[OPTION_KEEP].number;
    return options;
}

static void print_version(struct call *call, int64_t version)
{
    call_set_number(call, "version", version);
    if (!call_has(call, OPTION_JSON))
        output_line("%s", number_phrase(version).text);
}

copyhold_status command_publish(struct call *call)
{
    if (!call_has(call, OPTION_VERSION))
        return fail(COPYHOLD_INVALID, "publish needs --version N, the new version's number");
    int64_t version = call->options[OPTION_VERSION].number;
    struct supervisor supervisor;
    copyhold_status status = supervisor_open(&supervisor, call);
    copyhold_copier copier = supervisor_copier(&supervisor);
    copyhold_file_options files = files_options(call);
    copyhold_version_options options = version_options(call);
    files.copier = call->program ? &copier : NULL;
    options.files = &files;
    if (!status)
        status = call_join(call, &options.job);
    if (!status) {
        call_record(call,
                    copyhold_publish(call->session, call->operands[0], version, call->operands + 1,
                                     (size_t)call->operand_count - 1, &options));
        copyhold_leave(options.job, call->message);
        status = call->status;
    }
    if (!status)
        call_set_number(call, "version", version);
    supervisor_close(&supervisor);
    return status;
}

copyhold_status command_current(struct call *call)
{
    int64_t version;
    copyhold_status status = call_connect(call);
    if (!status)
        status = copyhold_current(call->session, call->operands[0], &version, NULL);
    if (!status)
        print_version(call, version);
    return status;
}

static void print_versions(const json_t *versions)
{
    struct table *table =
        table_new(">VERSION", "STATE", ">FILES", ">SIZE", "PUBLISHED", ">PINS", NULL);
    size_t i;
    const json_t *version;
    json_array_foreach (versions, i, version) {
        table_add(table, field_phrase(version, "version").text);
        table_add(table, field_text(version, "state"));
        table_add(table, field_phrase(version, "files").text);
        table_add(table, size_phrase((uint64_t)field_number(version, "size_bytes")).text);
        table_add(table, date_phrase(field_number(version, "published_ms")).text);
        table_add(table, field_phrase(version, "pins").text);
    }
    table_print(table, TABLE_ALL_ROWS);
}

/* The report has every series that overlaps the path. Takes the one that is the path. */
static copyhold_status take_series(struct call *call, const json_t *report)
{
    char *canonical;
    copyhold_status status = copyhold_resolve(call->session, call->operands[0], &canonical);
    if (status)
        return status;
    json_t *wanted = output_string(canonical), *series;
    size_t i;
    json_array_foreach (json_object_get(report, "series"), i, series)
        if (json_equal(json_object_get(series, "path"), wanted))
            json_object_update(call->result, series);
    json_decref(wanted);
    copyhold_free(canonical);
    if (!json_object_size(call->result))
        return fail(COPYHOLD_ABSENT,
                    "%s has no versions; if another server published some there, run "
                    "`copyhold adopt`",
                    call->operands[0]);
    return COPYHOLD_OK;
}

copyhold_status command_versions(struct call *call)
{
    json_t *report;
    copyhold_status status = report_fetch(call, "series", call->operands[0], &report);
    if (status)
        return status;
    status = take_series(call, report);
    json_decref(report);
    if (!status && !call_has(call, OPTION_JSON))
        print_versions(json_object_get(call->result, "versions"));
    return status;
}

copyhold_status command_watch(struct call *call)
{
    uint64_t cursor = 0;
    int64_t left = call_number(call, OPTION_COUNT, INT64_MAX);
    copyhold_status status = call_connect(call);
    while (!status && left) {
        int64_t version;
        status = copyhold_watch(call->session, call->operands[0], &cursor, &version, NULL);
        if (!status) {
            print_version(call, version);
            if (call_has(call, OPTION_JSON))
                output_json(call->result);
            json_object_clear(call->result);
            status = output_flush();
            left--;
        } else if (status == COPYHOLD_TIMEOUT && !call_has(call, OPTION_WAIT)) {
            status = COPYHOLD_OK; /* Hours between checkpoints are no fault. */
        }
    }
    call->stdout_taken = !status;
    return status;
}

copyhold_status command_fetch(struct call *call)
{
    int64_t version = call_number(call, OPTION_VERSION, COPYHOLD_CURRENT);
    copyhold_file_options options = files_options(call);
    copyhold_status status = call_connect(call);
    if (!status)
        status = copyhold_fetch(call->session, call->operands[0], version, call->operands[1],
                                &version, &options);
    if (!status)
        print_version(call, version);
    return status;
}

copyhold_status command_switch(struct call *call)
{
    int64_t version, from = call_number(call, OPTION_FROM, COPYHOLD_ANY_VERSION);
    copyhold_status status = parse_number("the version", call->operands[1], 0, INT64_MAX, &version);
    if (!status)
        status = call_connect(call);
    if (!status)
        status = copyhold_switch(call->session, call->operands[0], version, from, NULL);
    if (!status)
        call_set_number(call, "version", version);
    return status;
}

static void print_collection(const json_t *done)
{
    size_t i;
    const json_t *version;
    json_array_foreach (json_object_get(done, "dropped"), i, version)
        output_line("dropped version %lld", json_integer_value(version));
    json_array_foreach (json_object_get(done, "deferred"), i, version)
        output_line("kept version %lld, which is pinned", json_integer_value(version));
    long long repaired = field_number(done, "repaired"), swept = field_number(done, "swept");
    if (repaired)
        output_line("finished %lld interrupted write%s", repaired, plural(repaired));
    if (swept)
        output_line("deleted %lld staging folder%s", swept, plural(swept));
}

copyhold_status command_gc(struct call *call)
{
    copyhold_version_options options = version_options(call);
    char *text;
    json_t *done;
    copyhold_status status = call_connect(call);
    if (!status)
        status = copyhold_gc(call->session, call->operands[0], &options, &text);
    if (!status)
        status = report_parse(text, &done);
    if (status)
        return status;
    if (!call_has(call, OPTION_JSON))
        print_collection(done);
    json_object_update(call->result, done);
    json_decref(done);
    return COPYHOLD_OK;
}

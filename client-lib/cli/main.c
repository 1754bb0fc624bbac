/* The `copyhold` command: parse, run, close the session, and say how it went. */
#include "client-lib/cli/help.h"
#include "client-lib/cli/output.h"
#include "client-lib/cli/parse.h"
#include "client-lib/cli/progress.h"
#include "client-lib/cli/signals.h"

#include <fcntl.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Were stdout closed, the server's socket would take its number and be sent our results. Opened
 * for reading, the stand-in still makes a write fail. */
static void fill_closed_descriptors(void)
{
    int descriptor;
    do
        descriptor = open("/dev/null", O_RDONLY);
    while (descriptor >= 0 && descriptor <= STDERR_FILENO);
    if (descriptor >= 0)
        close(descriptor);
}

static void *allocate(size_t size)
{
    return must(malloc(size));
}

static copyhold_status run_help(const char *name)
{
    const struct command *command;
    if (!name) {
        help_overview();
        return COPYHOLD_OK;
    }
    copyhold_status status = parse_command_name(name, &command);
    if (!status)
        help_command(command);
    return status;
}

static copyhold_status run(struct call *call, char **words)
{
    const char *first = words[0];
    if (!first)
        return fail(COPYHOLD_INVALID, "no command given; `copyhold --help` lists them");
    if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 || strcmp(first, "help") == 0)
        return run_help(words[1]);
    if (strcmp(first, "--version") == 0) {
        output_line("copyhold %s", copyhold_version());
        return COPYHOLD_OK;
    }
    copyhold_status status = parse_call(call, words);
    if (status)
        return status;
    if (call_has(call, OPTION_HELP)) {
        call->stdout_taken = true;
        return run_help(first);
    }
    output_set_quiet(call_has(call, OPTION_QUIET));
    status = signals_catch();
    return status ? status : call->command->run(call);
}

static int exit_code(const struct call *call)
{
    if (call->status && signals_interruption())
        return 128 + signals_interruption();
    return call->status && call->program_exit ? call->program_exit : (int)call->status;
}

static void print_outcome(struct call *call)
{
    if (call->status) {
        json_object_set_new(call->result, "status",
                            json_string(copyhold_status_name(call->status)));
        call_set_number(call, "exit_code", exit_code(call));
        json_object_set_new(call->result, "message", output_string(call->message));
    }
    if (call_has(call, OPTION_JSON) && !call->stdout_taken)
        output_json(call->result);
    progress_clear();
    call_record(call, output_flush());
    if (call->status && !call->self_explanatory)
        output_error(call->message);
}

int main(int argc, char **argv)
{
    fill_closed_descriptors();
    setlocale(LC_CTYPE, "C.UTF-8"); /* Tables measure names, which are shown as UTF-8. */
    json_set_alloc_funcs(allocate, free);

    struct call call = {.result = json_object()};
    call_record(&call, run(&call, argv + (argc > 0)));
    call_disconnect(&call);
    print_outcome(&call);

    json_decref(call.result);
    for (enum option_id id = 0; id < OPTION_TOTAL; id++)
        free(call.options[id].texts);
    free(call.operands);
    free(call.message);
    if (signals_interruption())
        signals_die(signals_interruption());
    return exit_code(&call);
}

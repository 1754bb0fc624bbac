/* The journal: one line when a step is called, and one when it ends. */
#include "tests/faults/client/client.h"

#include <err.h>
#include <jansson.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static json_t *describe(const struct step *step)
{
    return json_pack("{s:s,s:s,s:s,s:s,s:s,s:I}", "name", step->name, "object", step->object,
                     "kind", step->kind, "from", step->from, "value", step->value, "call_ns",
                     (json_int_t)step->call_ns);
}

/* The newline comes first, so that a line which a kill cut short cannot spoil the next. */
static void append(json_t *entry)
{
    char line[8192] = "\n";
    size_t length = json_dumpb(entry, line + 1, sizeof line - 1, JSON_COMPACT) + 1;
    if (length == 1 || length > sizeof line || write(STDOUT_FILENO, line, length) != (long)length)
        err(EXIT_FAILURE, "cannot write the journal");
    json_decref(entry);
}

void journal_call(struct step *step)
{
    step->call_ns = now_ns();
    append(describe(step));
}

copyhold_status journal_end(const struct step *step, copyhold_status status)
{
    json_t *entry = describe(step);
    json_object_set_new(entry, "end_ns", json_integer(now_ns()));
    json_object_set_new(entry, "status", json_integer(status));
    json_object_set_new(entry, "error", json_string(status ? copyhold_last_error() : ""));
    append(entry);
    return status;
}

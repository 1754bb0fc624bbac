/* Runs the checks that a step may have affected, and reports one that fails. */
#include "tests/sim/promises/promises.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

static bool has_changed; /* The store or the record of it has, in this step. */
static bool has_ledger;

void promise_broken(enum promise which, const char *format, ...)
{
    static const char *const titles[] = {
        [EXCLUSION] = "exclusion",
        [NO_DIRTY_READ] = "no dirty read",
        [NO_STALE_PUBLISH] = "no stale publish",
        [WHOLE_VERSIONS] = "whole versions",
        [DURABILITY] = "nothing acknowledged is lost",
        [NO_SILENT_WAIT] = "no silent wait",
        [NO_LOCK_IN] = "no lock-in",
        [LAST_WORD] = "storage has the last word",
        [KEPT_BYTES] = "streams and moves keep their bytes",
        [JOBS] = "jobs",
        [PROGRESS] = "progress",
    };
    printf("seed %" PRIu64 " breaks \"%s\" at %.6f: ", world.seed, titles[which],
           (double)world.now_us / US_PER_S);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    fflush(stdout);
    _exit(EXIT_BROKEN);
}

void promises_begin(void)
{
    has_ledger = true;
    leases_begin();
    files_begin();
    versions_begin();
    lock_in_begin();
    last_word_begin();
}

void promises_forget_ledger(void)
{
    has_ledger = false;
}

void promises_note_row(uint64_t id, const Ledger__Row *before, const Ledger__Row *after)
{
    const Ledger__Row *either = after ? after : before;
    if (!either || !has_ledger)
        return;
    if (either->kind_case == LEDGER__ROW__KIND_LEASE)
        return leases_note_row(id);
    has_changed = true;
    if (either->kind_case == LEDGER__ROW__KIND_FILE)
        files_note_row(before ? before->file : NULL, after ? after->file : NULL);
    else
        versions_note_row(id, before, after);
}

void promises_note_change(const struct name *name, const struct node *sender)
{
    has_changed = true;
    if (!has_ledger)
        return;
    files_note_change(name);
    streams_note_change(name, sender);
}

void promises_note_removal(const struct name *name)
{
    if (has_ledger)
        files_note_removal(name);
}

void promises_check(void)
{
    if (has_ledger)
        leases_check();
    if (has_changed && has_ledger)
        versions_check();
    if (has_changed)
        lock_in_check();
    if (has_changed && has_ledger)
        files_check();
    has_changed = false;
}

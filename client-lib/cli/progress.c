/* The progress bar, and its stand-in for logs. */
#include "client-lib/cli/progress.h"

#include "client-lib/cli/output.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    BAR_AFTER_MS = 500,
    BAR_EVERY_MS = 100,
    LINE_AFTER_MS = 2000,
    LINE_EVERY_MS = 15000,
    BAR_WIDEST = 40,
    BAR_NARROWEST = 10,
};

static struct {
    int64_t started_ms;  /* 0 before the first report. */
    int64_t shown_ms;    /* When it was last shown, or 0. */
    uint64_t done_bytes; /* In the last report. */
    atomic_bool drawn;   /* A bar is on the screen. The supervisor's thread prints too. */
} meter;

void progress_clear(void)
{
    if (atomic_exchange(&meter.drawn, false))
        fputs("\r\033[K", stderr);
}

/* "42% 1.7 GiB of 4.0 GiB, 210.3 MiB/s, 11s left", to be freed. */
static char *describe(const copyhold_progress *progress, double share, int64_t elapsed_ms)
{
    double rate = (double)progress->done_bytes * 1000 / (double)elapsed_ms;
    char *text =
        format("%d%% %s of %s, %s/s", (int)(share * 100), size_phrase(progress->done_bytes).text,
               size_phrase(progress->total_bytes).text, size_phrase((uint64_t)rate).text);
    if (share > 1e-6 && share < 1)
        append(&text, ", %s left",
               duration_phrase((int64_t)((double)elapsed_ms * (1 - share) / share)).text);
    return text;
}

static void draw_bar(const char *figures, double share, int columns)
{
    /* A line that reaches the last column wraps, and could not be erased. */
    int width = columns - (int)strlen(figures) - (int)sizeof "[] ";
    if (width > BAR_WIDEST)
        width = BAR_WIDEST;
    char bar[BAR_WIDEST + 1] = "";
    for (int i = 0; i < width; i++)
        bar[i] = i < (int)(share * width) ? '#' : '.';
    if (width < BAR_NARROWEST)
        fprintf(stderr, "\r%.*s\033[K", columns - 1, figures);
    else
        fprintf(stderr, "\r[%s] %s\033[K", bar, figures);
    meter.drawn = true;
}

static int bar_columns(void)
{
    const char *kind = getenv("TERM");
    return kind && strcmp(kind, "dumb") == 0 ? 0 : output_screen(STDERR_FILENO).columns;
}

void progress_show(const copyhold_progress *progress)
{
    int64_t now = now_ms();
    /* A count that falls is a retry, whose rate owes nothing to the time before it. */
    if (!meter.started_ms || progress->done_bytes < meter.done_bytes)
        meter.started_ms = now;
    meter.done_bytes = progress->done_bytes;
    int64_t elapsed_ms = now - meter.started_ms;
    if (!progress->total_bytes || elapsed_ms < BAR_AFTER_MS || now - meter.shown_ms < BAR_EVERY_MS)
        return;
    int columns = bar_columns();
    if (!columns && (elapsed_ms < LINE_AFTER_MS || now - meter.shown_ms < LINE_EVERY_MS))
        return;
    meter.shown_ms = now;

    double share = (double)progress->done_bytes / (double)progress->total_bytes;
    char *figures = describe(progress, share < 1 ? share : 1, elapsed_ms);
    if (columns)
        draw_bar(figures, share, columns);
    else
        output_notice("%s: %s", progress->path, figures);
    free(figures);
}

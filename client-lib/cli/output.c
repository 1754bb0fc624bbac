/* Everything that the command prints passes through here. */
#include "client-lib/cli/output.h"

#include "client-lib/cli/progress.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static bool notices_hidden;

/* Why a write to stdout first failed. stdio remembers only that one did. */
static int stdout_errno;

void output_set_quiet(bool quiet)
{
    notices_hidden = quiet;
}

static void check_stdout(void)
{
    if (!stdout_errno && ferror(stdout))
        stdout_errno = errno ? errno : EIO;
}

__attribute__((format(printf, 1, 0))) static char *printable(const char *pattern, va_list values)
{
    char *raw;
    char *text = copyhold_printable(must(vasprintf(&raw, pattern, values) < 0 ? NULL : raw));
    free(raw);
    return must(text);
}

void output_line(const char *pattern, ...)
{
    va_list values;
    va_start(values, pattern);
    char *text = printable(pattern, values);
    va_end(values);
    progress_clear();
    puts(text);
    check_stdout();
    copyhold_free(text);
}

void output_notice(const char *pattern, ...)
{
    if (notices_hidden)
        return;
    va_list values;
    va_start(values, pattern);
    char *text = printable(pattern, values);
    va_end(values);
    output_error(text);
    copyhold_free(text);
}

void output_error(const char *message)
{
    char *text = must(copyhold_printable(message));
    progress_clear();
    fprintf(stderr, "copyhold: %s\n", text);
    copyhold_free(text);
}

void output_json(const json_t *document)
{
    progress_clear();
    json_dumpf(document, stdout, JSON_ENSURE_ASCII);
    putchar('\n');
    check_stdout();
}

json_t *output_string(const char *text)
{
    json_t *string = json_string(text);
    if (string)
        return string;
    char *escaped = must(copyhold_printable(text));
    string = json_string(escaped);
    copyhold_free(escaped);
    return must(string);
}

copyhold_status output_flush(void)
{
    fflush(stdout);
    check_stdout();
    if (stdout_errno)
        return fail(COPYHOLD_IO, "cannot write to stdout: %s", strerror(stdout_errno));
    return COPYHOLD_OK;
}

struct screen output_screen(int descriptor)
{
    struct winsize size;
    if (ioctl(descriptor, TIOCGWINSZ, &size) < 0)
        return (struct screen){0};
    return (struct screen){size.ws_col ? size.ws_col : 80, size.ws_row ? size.ws_row : 24};
}

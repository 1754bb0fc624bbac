/* Results go to stdout; failures, warnings and whom we wait for go to stderr. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include "client-lib/cli/util.h"

#include <jansson.h>

void output_set_quiet(bool quiet);

/* One line on stdout or stderr, with any bytes that could drive a terminal made harmless. */
PRINTF_LIKE(1) void output_line(const char *pattern, ...);
PRINTF_LIKE(1) void output_notice(const char *pattern, ...); /* Not under --quiet. */
void output_error(const char *message);

/* One document, on one line. */
void output_json(const json_t *document);

/* A JSON string of any bytes: text that is not UTF-8 has them written as \xNN. */
json_t *output_string(const char *text);

/* COPYHOLD_IO if anything written to stdout so far did not get there. */
copyhold_status output_flush(void);

struct screen {
    int columns; /* Both 0 for what is not a terminal. */
    int rows;
};

struct screen output_screen(int descriptor);

#endif

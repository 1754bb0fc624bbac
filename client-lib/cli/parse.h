/* Reads the command line against the table in syntax.c. */
#ifndef CLI_PARSE_H
#define CLI_PARSE_H

#include "client-lib/cli/call.h"

/* `words` start after the program's name. Fills in the call's command, options, operands and
 * program. With --help, the rest is not checked. */
copyhold_status parse_call(struct call *call, char **words);

copyhold_status parse_command_name(const char *name, const struct command **command);

/* A decimal number in a range. `what` names it in the error. */
copyhold_status parse_number(const char *what, const char *text, int64_t least, int64_t most,
                             int64_t *number);

#endif

/* --help, written from the table in syntax.c. */
#ifndef CLI_HELP_H
#define CLI_HELP_H

#include "client-lib/cli/syntax.h"

void help_overview(void);
void help_command(const struct command *command);

#endif

/* The parts of the man page and of the completions that are written from the command's syntax. Each
 * function prints one to stdout. */
#ifndef DEPLOY_MANUAL_H
#define DEPLOY_MANUAL_H

#include "client-lib/cli/syntax.h"

void man_commands(void);
void man_common_options(void);

void bash_commands(void);
void bash_values(void);

void zsh_summaries(void);
void zsh_commands(void);

#endif

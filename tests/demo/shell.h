/* Running a site's own copy command. */
#ifndef DEMO_SHELL_H
#define DEMO_SHELL_H

#include <copyhold.h>

/* Runs a line of shell with $1 and $2 set, as in `hadoop fs -put "$1" "$2"`. */
copyhold_status shell_copy(const char *command, const char *source, const char *destination);

#endif

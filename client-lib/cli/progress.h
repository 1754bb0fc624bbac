/* Progress on stderr: a bar on a terminal, a line now and then in a log, nothing for quick work. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <copyhold.h>

void progress_show(const copyhold_progress *progress);

/* Erases the bar, if one is drawn, so that something else may be printed. */
void progress_clear(void);

#endif

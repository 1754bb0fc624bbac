/* Copies a template from stdin to stdout, and fills in each line that names a part. */
#include "deploy/manual/manual.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct part {
    const char *line;
    void (*print)(void);
} PARTS[] = {
    {"@MAN_COMMANDS@\n", man_commands},
    {"@MAN_COMMON_OPTIONS@\n", man_common_options},
    {"@BASH_COMMANDS@\n", bash_commands},
    {"@BASH_VALUES@\n", bash_values},
    {"@ZSH_SUMMARIES@\n", zsh_summaries},
    {"@ZSH_COMMANDS@\n", zsh_commands},
    {0},
};

int main(void)
{
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        const struct part *part = PARTS;
        while (part->line && strcmp(part->line, line) != 0)
            part++;
        if (part->line)
            part->print();
        else
            fputs(line, stdout);
    }
    free(line);
    return fflush(stdout) != 0 || ferror(stdout) || ferror(stdin);
}

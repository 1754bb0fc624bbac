/* --help, for the whole program and for each command. */
#include "client-lib/cli/help.h"

#include <stdio.h>
#include <string.h>

enum { TEXT_COLUMNS = 80 };

static void print_wrapped(const char *text)
{
    while (strlen(text) > TEXT_COLUMNS) {
        const char *space = memrchr(text, ' ', TEXT_COLUMNS + 1);
        if (!space)
            break;
        printf("%.*s\n", (int)(space - text), text);
        text = space + 1;
    }
    puts(text);
}

static void print_options(const char *heading, uint64_t options)
{
    if (options)
        printf("\n%s:\n", heading);
    for (enum option_id id = 0; id < OPTION_TOTAL; id++) {
        const struct option_syntax *option = &syntax_options[id];
        if (!((options >> id) & 1))
            continue;
        char spelling[64];
        snprintf(spelling, sizeof spelling, "%s%s%s %s", option->alias ? option->alias : "",
                 option->alias ? ", " : "", option->name, option->value ? option->value : "");
        printf("  %-17s %s\n", spelling, option->help);
    }
}

void help_overview(void)
{
    puts("Usage: copyhold COMMAND [OPTION...] [ARGUMENT...] [-- CMD...]\n\n"
         "Leases, verified files and versions for programs that share storage.");
    for (const struct command *command = syntax_commands; command->name; command++) {
        if (command->heading)
            printf("\n%s:\n", command->heading);
        printf("  %-9s %s\n", command->name, command->summary);
    }
    print_options("Options of every command", COMMON_OPTIONS);
    puts("\nA duration D reads 500ms, 30s, 5m, 2h or bare seconds.\n"
         "`copyhold COMMAND --help` has an example. `copyhold --version` names the release.\n"
         "\nExit codes:\n"
         "  64 bad usage    65 incomplete data   66 absent      69 unreachable\n"
         "  73 conflict     74 I/O error         75 timed out   76 lease or rank lost\n"
         "  77 denied       78 bad configuration");
}

void help_command(const struct command *command)
{
    printf("Usage: copyhold %s%s%s\n\n%s.\n\n", command->name, *command->synopsis ? " " : "",
           command->synopsis, command->summary);
    print_wrapped(command->details);
    print_options("Options", command->options);
    print_options("Options of every command", COMMON_OPTIONS);
    printf("\nExample:\n  %s\n", command->example);
}

/* The names reach the shell as arguments, so they need no quoting. */
#include "tests/demo/shell.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

copyhold_status shell_copy(const char *command, const char *source, const char *destination)
{
    const char *words[] = {"sh", "-c", command, "sh", source, destination, NULL};
    pid_t pid;
    int how;
    if (posix_spawnp(&pid, words[0], NULL, NULL, (char *const *)words, environ) != 0 ||
        waitpid(pid, &how, 0) != pid || how != 0)
        return copyhold_fail(COPYHOLD_IO, "the copy command failed");
    return COPYHOLD_OK;
}

/* dying_writer SOURCE DESTINATION: a put that stops for good just after its commit, as a writer
 * that died there would, but with no TTL to wait out. Succeeds if that is how it went. */
#include <copyhold.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* In place of the C library's. */
int rename(const char *from, const char *to) /* NOLINT(readability-inconsistent-*) */
{
    (void)from, (void)to;
    errno = EIO;
    return -1;
}

int main(int count, char **words)
{
    copyhold_session *session;
    if (count != 3 || copyhold_connect(NULL, &session))
        return EXIT_FAILURE;
    copyhold_status status = copyhold_put(session, words[1], words[2], NULL);
    fprintf(stderr, "%s\n", copyhold_last_error());
    copyhold_close(session);
    return status == COPYHOLD_IO ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* A multi handle has a pair of sockets for curl_multi_wakeup(). Older releases of libcurl, such as
 * 7.88, open them without close-on-exec, and none says which they are. The caller's descriptors
 * are not ours to change, so the pair is known by what a wake-up does to it. */
#include "client-lib/store/http/wakeup.h"

#include <fcntl.h>
#include <stdbool.h>
#include <sys/ioctl.h>

/* New descriptors take the lowest free numbers, so none lies beyond a long run of free ones. */
enum { LONG_RUN = 256 };

static bool has_queued_bytes(int fd)
{
    int to_read = 0, to_send = 0;
    return (ioctl(fd, FIONREAD, &to_read) == 0 && to_read > 0) ||
           (ioctl(fd, TIOCOUTQ, &to_send) == 0 && to_send > 0);
}

static bool is_wakeup_end(CURLM *multi, int fd)
{
    if (!(fcntl(fd, F_GETFL) & O_NONBLOCK) || has_queued_bytes(fd))
        return false;
    bool filled = curl_multi_wakeup(multi) == CURLM_OK && has_queued_bytes(fd);
    curl_multi_poll(multi, NULL, 0, 0, NULL); /* Takes the wake-up out again. */
    return filled && !has_queued_bytes(fd);
}

void wakeup_close_on_exec(CURLM *multi)
{
    for (int fd = 0, free_run = 0, found = 0; found < 2 && free_run < LONG_RUN; fd++) {
        int flags = fcntl(fd, F_GETFD);
        free_run = flags < 0 ? free_run + 1 : 0;
        if (flags == 0 && is_wakeup_end(multi, fd))
            found += fcntl(fd, F_SETFD, FD_CLOEXEC) == 0;
    }
}

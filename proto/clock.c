#include "proto/clock.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int64_t read_ms(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int64_t clock_now_ms(void)
{
    return read_ms(CLOCK_BOOTTIME);
}

int64_t clock_wall_ms(void)
{
    return read_ms(CLOCK_REALTIME);
}

void clock_sleep_ms(int64_t duration_ms)
{
    struct timespec duration = {duration_ms / 1000, duration_ms % 1000 * 1000000};
    nanosleep(&duration, NULL);
}

void random_fill(void *bytes, size_t count)
{
    /* By number, because glibc has had a wrapper only since 2.25. Only a signal can fail it. */
    for (size_t done = 0; done < count;) {
        long got = syscall(SYS_getrandom, (char *)bytes + done, count - done, 0);
        done += got > 0 ? (size_t)got : 0;
    }
}

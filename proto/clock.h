/* Time and chance. A simulator links its own versions of these four in place of clock.c. */
#ifndef PROTO_CLOCK_H
#define PROTO_CLOCK_H

#include <stddef.h>
#include <stdint.h>

/* Never steps, and keeps counting while the machine is suspended. Leases are judged by this. */
int64_t clock_now_ms(void);

/* The date, for people to read. Nothing's safety depends on it. */
int64_t clock_wall_ms(void);

/* May return early, when a signal arrives. */
void clock_sleep_ms(int64_t duration_ms);

/* Fills `bytes` from the kernel's generator. Good for secrets, and safe across fork(). */
void random_fill(void *bytes, size_t count);

#endif

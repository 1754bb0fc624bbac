/* Barriers and gathers. One exists only while a rank waits at it. */
#ifndef CORE_BARRIER_H
#define CORE_BARRIER_H

#include "server/core/job.h"

/* Gives `why` to every rank that waits at any of the attempt's barriers. */
void barriers_refuse(struct core *core, struct attempt *attempt, const struct error *why);

/* Adds those that wait, then those that opened last. */
void barriers_report(struct core *core, const struct attempt *attempt, Wire__JobInfo *job);

/* The first arrival at any barrier that still waits, or INT64_MAX. */
int64_t barriers_since_ms(const struct attempt *attempt);

bool barriers_hold_rank(const struct attempt *attempt, uint32_t rank);

handler barrier_handle;

#endif

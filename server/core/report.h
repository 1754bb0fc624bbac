/* Reports for people: who holds, who waits, and for what. A user sees only what their rights allow.
 */
#ifndef CORE_REPORT_H
#define CORE_REPORT_H

#include "server/core/user.h"

/* One page. `result` points into scratch memory and the state. */
enum status report_make(struct core *core, const struct user *reader, const Wire__Query *query,
                        Wire__Report *result, struct error *error);

handler report_handle_query;

/* The rest is for the files that make the topics. */

struct report {
    struct core *core;
    const struct user *reader;
    const Wire__Query *query;
    Wire__Report *page;
    uint64_t from;     /* The cursor, where it is a number. */
    size_t size_bytes; /* Of the page so far. */
};

/* Counts an entry that is about to be added. False if it must go on the next page. */
bool report_has_room(struct report *report, const ProtobufCMessage *entry);

/* Ends the page. The next starts at `id`. */
void report_resume_at(struct report *report, uint64_t id);

bool report_wants_path(const struct report *report, const char *path);
bool report_wants_party(const struct report *report, const Wire__Party *party);

void report_leases(struct report *report);
void report_why(struct report *report);
void report_jobs(struct report *report);

#endif

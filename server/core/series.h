/* Series: folders with numbered versions, one of them current. */
#ifndef CORE_SERIES_H
#define CORE_SERIES_H

#include "server/core/session.h"

enum { SWITCHES_KEPT = 64 };

struct series {
    struct name_node by_path;
    struct id_node by_id;
    struct map versions;    /* By number. */
    int64_t current;        /* Or NO_VERSION. */
    char *pointer;          /* The pointer file's name. */
    bool pointer_unwritten; /* A write of it began, and is not known to have ended. */
    Wire__Switched *switches[SWITCHES_KEPT]; /* The last few, oldest first, for watchers. */
    size_t switch_count;
    char path[];
};

struct version {
    struct id_node by_id;
    struct id_node by_number;
    struct series *series;
    Wire__VersionState state;
    int64_t published_ms;
    bool pointed; /* The pointer file may name it. */
    bool doomed;  /* To be dropped once nothing pins it. */

    struct map files; /* By path. */
    uint64_t size_bytes;
    uint64_t revision; /* What the last listing said, or 0 if the files have changed since. */
    uint32_t pins;
    struct list writers; /* Of a draft. */
};

static inline int64_t version_number(const struct version *version)
{
    return (int64_t)version->by_number.id;
}

struct series *series_find(struct core *core, const char *path);

/* Checks the path and the caller's right to it. STATUS_ABSENT if it is no series. */
enum status series_of_call(struct core *core, const struct call *call, enum access access,
                           const char *path, struct series **series, struct error *error);

struct series *series_new(struct core *core, const char *path, const char *pointer);
void series_save(struct core *core, const struct series *series);

/* Makes a published version current, records that, and tells the watchers. */
void series_switch(struct core *core, struct version *version, const Wire__Party *by);

/* These two need their files and pins to be gone. */
void series_forget(struct core *core, struct series *series);
void version_forget(struct core *core, struct version *version);

struct version *version_find(struct core *core, uint64_t id);
struct version *version_numbered(const struct series *series, int64_t number);

/* STATUS_ABSENT, saying which there are, unless that version is published. */
enum status version_published(const struct series *series, int64_t number, struct version **version,
                              struct error *error);

struct version *version_new_draft(struct core *core, struct series *series, int64_t number);
void version_save(struct core *core, const struct version *version);

/* Dooms it, and begins its drop unless it is pinned. */
void version_doom(struct core *core, struct version *version);

/* Who has one of its pins, in scratch memory. */
const char *version_describe_pin(struct core *core, const struct user *reader,
                                 const struct version *version);

loader series_load, version_load;

#endif

/* The guard is the part of the library that writes and reads files safely. `struct guard` is the
 * state of one public call: its options, its memory, its leases, and its connections to the
 * server and the store. change.h describes a write, and download.h a read.
 *
 * Some words are used throughout:
 *
 *     key      A canonical path, spelt as the store keeps it.
 *     seal     The length and checksums that a file must have.
 *     record   What the server knows about a file or a series.
 *     storage  What the store shows, which may lag, or may have been changed by hand.
 *     own      Copyhold's own files in a series: manifests, tags, the pointer and the owner file.
 *
 * A function that takes a guard and fails leaves the reason in `guard->error`. */
#ifndef GUARD_GUARD_H
#define GUARD_GUARD_H

#include "client-lib/src/guard/arena.h"
#include "client-lib/src/lease/lease.h"
#include "client-lib/src/location/location.h"
#include "client-lib/store/store.h"

/* A lease or a pin that the call holds. They form a stack, and are released newest first. Work
 * on the store is interrupted as soon as one of them has ended. */
struct held_lease {
    copyhold_lease *lease;    /* NULL when nothing is held. */
    struct held_lease *outer; /* The one that was taken before it. */
};

/* This session's part in a draft. */
struct draft_share {
    uint64_t writer; /* 0 outside a draft. */
    uint64_t version_id;
    int64_t number;
    int64_t from;        /* What was current when it was opened. */
    size_t series_bytes; /* The length of its series' key. */
};

struct copyhold_draft {
    copyhold_session *session;
    struct draft_share share;
    bool strict; /* It was opened so, which holds for every write into it and for its switch. */
    /* Threads that write into it share one limit on waiting for open sources. */
    _Atomic int64_t source_wait_ms;       /* For how long one or more of them have waited, */
    _Atomic int64_t source_wait_until_ms; /* counted up to this moment. */
    _Atomic bool had_open_source;
    char series[]; /* In full, as the caller would write it. */
};

struct guard {
    copyhold_session *session;
    copyhold_file_options options;
    copyhold_wait wait;             /* The caller's, filled in from the session's. */
    struct deadline deadline;       /* For the server. */
    struct deadline store_deadline; /* The same, but also interrupted when a lease has ended. */
    struct location location;       /* Of the path that the caller named. */
    const char *key;                /* That path's key. */
    struct store *store;
    const struct strategy *strategy; /* How to write to such a store. It outlasts `store`. */
    struct store_pool *pool;         /* The session's, to which the store goes back. May be NULL. */
    struct draft_share draft;        /* The draft that the caller's files join. */
    struct held_lease draft_pin;     /* See guard_begin_write(). */
    struct held_lease *held;         /* The newest lease or pin, or NULL. */
    uint64_t within;                 /* The lease that ours are taken from, or 0. */
    bool is_checked;                 /* Its series has passed the checks of owner.h already. */
    bool has_owner_file;             /* And the last of those found that file, naming our server. */
    bool removes_tree;               /* It is to remove all that is beneath `key`. */
    bool record_is_behind;      /* A read has stopped, since storage has what the record lacks. */
    bool had_open_source;       /* A source that it put may have been unfinished. */
    bool is_cleaning_up;        /* See guard_clean_up(). */
    copyhold_progress progress; /* Reported while its `path` is set. */
    struct arena arena;
    struct error error;
};

#define guard_fail(guard, ...) error_set(&(guard)->error, __VA_ARGS__)
#define guard_no_memory(guard) error_no_memory(&(guard)->error)

/* Reads the options and resolves `path`. Whatever the result, guard_close() ends the guard, and
 * returns `status` as the public function's result. */
enum status guard_open(struct guard *guard, copyhold_session *session, const char *path,
                       const copyhold_file_options *options);
enum status guard_open_waiting(struct guard *guard, copyhold_session *session, const char *path,
                               const copyhold_wait *wait);
copyhold_status guard_close(struct guard *guard, enum status status);

/* For a guard that outlives one call, as a stream's does: begins a later call, which waits in its
 * own way. Fails in a child of fork(). */
enum status guard_set_wait(struct guard *guard, const copyhold_wait *wait);

/* The session keeps its stores between calls, and with them their connections. guard_open() takes
 * one, and guard_close() gives it back. A stream can do without one in between. The chunk tables
 * that the store has filled in go with it. */
enum status guard_take_store(struct guard *guard);
void guard_give_store(struct guard *guard);

/* Makes the guard's path `path` instead, which is in the same store. */
enum status guard_move_to(struct guard *guard, const char *path);

/* Ends a guard that was opened for a part of `outer`'s work, and hands any error on to that. */
enum status guard_close_into(struct guard *guard, enum status status, struct guard *outer);

/* For a call with two guards: returns `status`, which came of `other`'s work, as `guard`'s own. */
enum status guard_take_error(struct guard *guard, struct guard *other, enum status status);

/* Fails if an allocation in the arena has failed. Call it before acting on a list or a string. */
enum status guard_check(struct guard *guard);

/* A key as the store takes it, and as the caller would write it. */
const char *key_path(const char *key);
const char *guard_show(struct guard *guard, const char *key);

/* Call this before a key is handed to the caller. On a mounted filesystem it refreshes cached
 * attributes, so that the caller sees what the lease's last holder wrote. */
void key_refresh(const char *key);

/* Refuses a key that the server or the store cannot hold. */
enum status guard_check_key(struct guard *guard, const char *key);

/* An initialiser: GUARD_REQUEST(FINISH, finish, &finish) */
#define GUARD_REQUEST(KIND, field, body)                             \
    {                                                                \
        .base = PROTOBUF_C_MESSAGE_INIT(&wire__request__descriptor), \
        .body_case = WIRE__REQUEST__BODY_##KIND, .field = (body)     \
    }

/* Sends a request with session_call(). The reply lives in the arena. `reply` is NULL exactly
 * when the reply has no body. */
enum status guard_call(struct guard *guard, Wire__Request *request, Wire__Reply__BodyCase expected,
                       const Wire__Reply **reply);

/* Whether a request that failed with `status` may have taken effect all the same. */
bool guard_outcome_is_unknown(struct guard *guard, enum status status);

/* Whether the server has the features that copyhold.proto marks "minor 1". If it does not, the
 * second function fails with a message that names `what`. */
bool guard_has_minor_1(const struct guard *guard);
enum status guard_need_minor_1(struct guard *guard, const char *what);

/* A list of one key, for a query or a lease. */
struct string_list guard_one_key(struct guard *guard, const char *key);

/* How many of `keys`, from `first` on, fit in one request. */
size_t guard_keys_that_fit(const struct string_list *keys, size_t first);

/* These take a lease or a pin, and make `held` the guard's newest. guard_release() ends it. */
enum status guard_acquire(struct guard *guard, const struct string_list *keys, bool shared,
                          struct held_lease *held);
enum status guard_pin(struct guard *guard, const char *series, int64_t version,
                      struct held_lease *held);

/* A shared lease that its holder will give back on request: see recall.h. */
enum status guard_acquire_recallable(struct guard *guard, const struct string_list *keys,
                                     struct held_lease *held);
/* The same for a staging token, for a file that is to go to the guard's path. Needs minor 1. */
enum status guard_take_staging_token(struct guard *guard, struct held_lease *held);

/* Comes first in a call that writes. If that is into a draft, it pins the draft until the guard
 * ends, so that nobody switches to it meanwhile. */
enum status guard_begin_write(struct guard *guard);

/* Waits while one of the guard's leases is in doubt, and fails if one has ended. */
enum status guard_check_leases(struct guard *guard);

/* The same, but does not wait. */
enum status guard_check_not_ended(struct guard *guard);

/* Returns `status`, except that an interruption by the end of a lease becomes STATUS_LOST. */
enum status guard_explain(struct guard *guard, enum status status);

/* Releases `held`, which must be the newest, or else empty. Returns guard_explain()'s result. */
enum status guard_release(struct guard *guard, struct held_lease *held, enum status status);

/* Takes `held`, which must be the newest, away from the guard. The caller now owns the lease. */
copyhold_lease *guard_disown(struct guard *guard, struct held_lease *held);

/* Makes `to` hold the newest lease in place of `from`. */
void guard_hand_over(struct guard *guard, struct held_lease *from, struct held_lease *to);

/* A store call on a list of keys: store_delete(), store_prune() and their like. */
typedef enum status guard_paths_call(struct store *store, const char *const *paths, size_t count,
                                     struct error *error);
enum status guard_on_keys(struct guard *guard, guard_paths_call *call,
                          const struct string_list *keys);

/* Makes sure that later looks at the store show all that others did before now. A store such as
 * an observer NameNode may lag, but never behind the caller's own last change. So this makes a
 * harmless change: it deletes a name in `folder` that is not there. */
enum status guard_catch_up(struct guard *guard, const char *folder);

/* Runs a step that may fail without harm, since `gc` does the same later. The step is not
 * interrupted, waits only briefly, and leaves the guard's error as it was. */
void guard_clean_up(struct guard *guard, enum status (*step)(struct guard *guard, void *context),
                    void *context);

/* Deals with a doubt about a write, which the caller has put in `guard->error`. Under `strict`
 * it is returned as the failure. Otherwise it becomes a warning, followed by `consequence`. */
enum status guard_warn_or_refuse(struct guard *guard, const char *consequence);

/* The first few of some names, for a message: "a, b and 3 more". */
const char *guard_name_some(struct guard *guard, const struct string_list *names);

/* Tells the caller that more bytes have moved. */
void guard_moved(void *context, int64_t count_bytes);

/* The caller's own work, which copyhold_read() and copyhold_write() run under the newest lease. */
struct caller_action {
    copyhold_action callbacks;
    bool has_run;
};

/* Copies and checks the caller's struct. */
enum status action_read(struct guard *guard, const copyhold_action *theirs,
                        struct caller_action *action);

/* Runs the action. Fails also if a lease ended while it ran. */
enum status action_run(struct guard *guard, struct caller_action *action);

/* Ends what the action left running, if it ran. Comes before the release. */
void action_stop(const struct caller_action *action);

#endif

/* Keeping a session alive: connecting, greeting, renewing, and knowing how long it is good for. */
#include "client-lib/src/session/calls.h"

#include "proto/clock.h"
#include "proto/frame.h"
#include "proto/text.h"

#include <string.h>
#include <sys/param.h>

/* Why a lease that reads as valid here has not been handed on there.
 *
 * We read our clock, S, and then send a renewal. The server gets it later, and from that moment
 * keeps the session for a TTL by its own clock; a restart or a stall only lengthens that. If the
 * answer comes, we count on S + TTL - margin. Time in the network, in a queue or in a stopped
 * process therefore shortens our claim and never the server's. The margin covers a server whose
 * clock runs up to 5% faster than ours (a crystal is off by 0.01%), and that both clocks are read
 * in whole milliseconds.
 *
 *     TTL 30 s     0.0  we send       4.0  it arrives     9.0  the answer arrives
 *                 28.5  we stop      34.0  the server may hand the paths on
 *
 * A lease that the server wants back is named in every answer from then on, so no such answer
 * extends it, and the server waits out the last renewal that did.
 *
 * Renewing each third of a TTL leaves a third to notice that a connection is silent, and most of a
 * third to make another, before the session is in doubt. */
enum {
    DRIFT_DIVISOR = 20,
    ROUNDING_MS = 2,
    RENEWALS_PER_TTL = 3,

    SHORTEST_SILENCE_MS = 500, /* A new connection loses our place in line, so do not be hasty. */
    LONGEST_SILENCE_MS = 10 * 1000,
    DIAL_MS = 2000,     /* Long enough for TCP to send its SYN twice. */
    MOST_DOUBLINGS = 2, /* Of those three, for a server that is swamped rather than gone. */

    FIRST_PAUSE_MS = 10,
    LONGEST_PAUSE_MS = 1000,
    PAUSES_PER_TTL = 8, /* A restarted server gives us one TTL to come back. */

    FAIR_ANSWER_MS = 10 * 1000, /* What a server gets to answer in, however short the wait. */
    LATE_ANSWER_MS = 5 * 1000,  /* And to say that a longer wait has timed out. */
};

#define LONGEST_TTL_MS (INT64_MAX / 4)

void logic_init(struct logic *logic, const struct connect_file *file, Wire__Process *process,
                int64_t ttl_ms)
{
    *logic = (struct logic){
        .file = file,
        .process = process,
        .ttl_ms = ttl_ms,
        .untried = file->address_count,
        .pause_ms = FIRST_PAUSE_MS,
    };
    random_fill(&logic->key, sizeof logic->key);
    calls_init(logic);
}

void logic_free(struct logic *logic)
{
    calls_free(logic);
    logic_free_reply(logic->welcome);
    logic_free_reply(logic->standing);
}

const char *logic_address(const struct logic *logic)
{
    return logic->file->addresses[logic->address];
}

static enum status end_session(struct logic *logic, const struct error *why)
{
    logic->phase = PHASE_ENDED;
    logic->trouble = *why;
    logic->valid_until_ms = 0;
    logic->news++;
    return why->status;
}

/* Timers */

static int64_t ttl_ms(const struct logic *logic)
{
    return logic->ttl_ms ? logic->ttl_ms : DEFAULT_TTL_MS;
}

static int64_t silence_limit_ms(const struct logic *logic)
{
    int64_t limit_ms = LONGEST_SILENCE_MS;
    if (logic->welcome)
        limit_ms = MIN(MAX(ttl_ms(logic) / RENEWALS_PER_TTL, SHORTEST_SILENCE_MS), limit_ms);
    if (logic->phase == PHASE_DIALING)
        limit_ms = MIN(limit_ms, DIAL_MS);
    return limit_ms << MIN(logic->timeouts / logic->file->address_count, MOST_DOUBLINGS);
}

static int64_t renewal_due_ms(const struct logic *logic)
{
    return logic->is_probed ? 0 : logic->renewal_ms + ttl_ms(logic) / RENEWALS_PER_TTL;
}

int64_t logic_deadline(const struct logic *logic)
{
    switch (logic->phase) {
    case PHASE_RESTING:
        return logic->phase_ms;
    case PHASE_DIALING:
    case PHASE_GREETING:
        return logic->phase_ms + silence_limit_ms(logic);
    case PHASE_OPEN:
        if (!logic->renewal_id)
            return renewal_due_ms(logic);
        return MAX(logic->renewal_ms, logic->heard_ms) + silence_limit_ms(logic);
    default:
        return INT64_MAX;
    }
}

enum logic_order logic_step(struct logic *logic, int64_t now_ms, struct error *why)
{
    if (now_ms < logic_deadline(logic) || (logic->phase == PHASE_OPEN && !logic->renewal_id))
        return LOGIC_CARRY_ON;
    if (logic->phase == PHASE_RESTING) {
        logic->phase = PHASE_DIALING;
        logic->phase_ms = now_ms;
        return LOGIC_DIAL;
    }
    error_format(why, STATUS_TIMEOUT, "no answer in %s",
                 text_of_duration(silence_limit_ms(logic)).text);
    logic->timeouts++;
    return LOGIC_HANG_UP;
}

/* Connections */

void logic_resolved(struct logic *logic, int64_t now_ms)
{
    logic->phase_ms = now_ms;
}

void logic_connected(struct logic *logic, int64_t now_ms)
{
    logic->phase = PHASE_GREETING;
    logic->phase_ms = now_ms;
}

/* Jitter keeps the ranks that lost a server together from returning together. */
static int64_t take_pause_ms(struct logic *logic)
{
    uint16_t chance;
    random_fill(&chance, sizeof chance);
    int64_t pause_ms = MIN(logic->pause_ms, ttl_ms(logic) / PAUSES_PER_TTL);
    logic->pause_ms = MIN(2 * logic->pause_ms, LONGEST_PAUSE_MS);
    logic->untried = logic->file->address_count;
    return pause_ms / 2 + chance % (pause_ms / 2 + 1);
}

/* When a standby has said why nobody serves, that another address is dead adds nothing. */
static void note_trouble(struct logic *logic, const struct error *why)
{
    if (logic->excused_by && logic->excused_by != logic->address + 1)
        return;
    error_format(&logic->trouble, STATUS_UNREACHABLE, "%s the server at %s: %s",
                 logic->phase == PHASE_OPEN ? "lost the connection to" : "cannot reach",
                 logic_address(logic), why->message);
    logic->excused_by = logic->has_excuse ? logic->address + 1 : 0;
    logic->has_excuse = false;
}

void logic_disconnected(struct logic *logic, int64_t now_ms, const struct error *why,
                        bool has_alternative)
{
    if (logic->phase == PHASE_ENDED)
        return;
    if (why->status == STATUS_DENIED) {
        end_session(logic, why);
        return;
    }
    bool was_open = logic->phase == PHASE_OPEN;
    note_trouble(logic, why);
    logic->phase = PHASE_RESTING;
    logic->phase_ms = now_ms;
    logic->renewal_id = 0;
    if (!was_open && has_alternative)
        return;
    /* An address that worked is tried again first, unless it went silent: then it comes last. */
    if (!was_open || why->status == STATUS_TIMEOUT)
        logic->address = (logic->address + 1) % logic->file->address_count;
    if (logic->referral)
        logic->address = logic->referral - 1;
    logic->referral = 0;
    logic->dead_ends += !was_open;
    if (was_open || --logic->untried == 0)
        logic->phase_ms += take_pause_ms(logic);
}

/* Sending */

static enum status append_renewal(struct logic *logic, int64_t now_ms, struct buffer *out,
                                  struct error *error)
{
    Wire__Request request = WIRE__REQUEST__INIT;
    Wire__Renew renew = WIRE__RENEW__INIT;
    Wire__Hello hello = WIRE__HELLO__INIT;
    if (logic->phase == PHASE_OPEN) {
        request.body_case = WIRE__REQUEST__BODY_RENEW;
        request.renew = &renew;
    } else {
        hello.oldest_protocol = hello.newest_protocol = PROTOCOL_VERSION;
        hello.token = (char *)logic->file->token;
        hello.session = logic->welcome ? logic->welcome->welcome->session : 0;
        hello.key = logic->key;
        hello.connection = ++logic->connection;
        hello.ttl_ms = (uint64_t)logic->ttl_ms;
        hello.process = logic->process;
        request.body_case = WIRE__REQUEST__BODY_HELLO;
        request.hello = &hello;
    }
    request.id = logic->renewal_id = ++logic->last_id;
    logic->renewal_ms = now_ms;
    logic->is_probed = false;
    return frame_append(out, &request.base, error);
}

enum status logic_output(struct logic *logic, int64_t now_ms, struct buffer *out,
                         struct error *error)
{
    if (logic->phase == PHASE_GREETING && !logic->renewal_id)
        return append_renewal(logic, now_ms, out, error);
    if (logic->phase != PHASE_OPEN)
        return STATUS_OK;
    if (!logic->renewal_id && now_ms >= renewal_due_ms(logic) &&
        append_renewal(logic, now_ms, out, error))
        return error->status;
    return calls_output(logic, now_ms, out, error);
}

/* Receiving */

/* Only an address of the connect file is followed: the others are tried in turn anyway. */
static void take_referral(struct logic *logic, const Wire__Standby *standby)
{
    logic->excused_by = 0;
    logic->has_excuse = !*standby->active;
    for (size_t i = 0; i < logic->file->address_count; i++)
        if (i != logic->address && strcmp(logic->file->addresses[i], standby->active) == 0)
            logic->referral = i + 1;
}

/* A refusal of a Hello or a renewal, or of the connection as a whole. */
static enum status take_refusal(struct logic *logic, const Wire__Reply *reply, struct error *error)
{
    enum status status = status_from_wire(reply->status);
    bool is_misfit = status == STATUS_INVALID || status == STATUS_CONFIG;
    bool is_final = status == STATUS_LOST || status == STATUS_DENIED ||
                    (is_misfit && logic->phase == PHASE_GREETING);
    if (reply->body_case == WIRE__REPLY__BODY_STANDBY)
        take_referral(logic, reply->standby);
    if (reply->again || !is_final)
        return error_set(error, STATUS_UNREACHABLE, "%s", reply->message);
    if (status == STATUS_LOST)
        error_format(error, status, "%s", *reply->message ? reply->message : "the session ended");
    else
        error_format(error, status, "the server at %s refused the session: %s",
                     logic_address(logic), reply->message);
    return end_session(logic, error);
}

static bool is_sound_renewal(const struct logic *logic, const Wire__Reply *reply)
{
    if (logic->phase == PHASE_OPEN)
        return reply->body_case == WIRE__REPLY__BODY_STANDING;
    if (reply->body_case != WIRE__REPLY__BODY_WELCOME)
        return false;
    const Wire__Welcome *welcome = reply->welcome;
    return welcome->protocol == PROTOCOL_VERSION && welcome->session != 0 &&
           welcome->ttl_ms >= MIN_TTL_MS && welcome->ttl_ms <= LONGEST_TTL_MS &&
           (!logic->welcome || welcome->session == logic->welcome->welcome->session);
}

static void take_renewal(struct logic *logic, Wire__Reply *reply)
{
    if (logic->phase == PHASE_GREETING) {
        logic->phase = PHASE_OPEN;
        logic->ttl_ms = (int64_t)reply->welcome->ttl_ms;
        logic->trouble.status = STATUS_OK;
        logic->excused_by = logic->referral = 0;
        calls_resend(logic);
    } else {
        logic->timeouts = 0;
    }
    logic_free_reply(logic->standing);
    *(logic->welcome ? &logic->standing : &logic->welcome) = reply;
    calls_apply_standing(logic);

    int64_t margin_ms = logic->ttl_ms / DRIFT_DIVISOR + ROUNDING_MS;
    logic->valid_until_ms = logic->renewal_ms + logic->ttl_ms - margin_ms;
    logic->renewal_id = 0;
    logic->news++;
}

enum status logic_receive(struct logic *logic, int64_t now_ms, const char *frame,
                          size_t frame_bytes, struct error *error)
{
    ProtobufCMessage *message;
    if (frame_decode(&wire__reply__descriptor, frame, frame_bytes, &message, error))
        return error->status;
    Wire__Reply *reply = (Wire__Reply *)message;
    logic->heard_ms = now_ms;
    /* Not at the Welcome: a server that greets and then fails must still be backed off from. */
    if (logic->phase == PHASE_OPEN && reply->id != 0)
        logic->pause_ms = FIRST_PAUSE_MS;

    bool is_renewal = reply->id != 0 && reply->id == logic->renewal_id;
    if (logic->phase == PHASE_OPEN && reply->id != 0 && !is_renewal) {
        if (!calls_receive(logic, reply))
            return STATUS_OK;
        error_format(error, STATUS_LOST, "the session was closed");
        return end_session(logic, error);
    }

    enum status status = STATUS_OK;
    if (reply->status != STATUS_OK) {
        status = take_refusal(logic, reply, error);
    } else if (is_renewal && is_sound_renewal(logic, reply)) {
        take_renewal(logic, reply);
        return STATUS_OK;
    } else if (reply->id != 0) {
        status = error_set(error, STATUS_INVALID, "malformed reply: it does not renew the session");
    } else if (reply->body_case == WIRE__REPLY__BODY_PROBE) {
        logic->is_probed = true;
    }
    logic_free_reply(reply);
    return status;
}

/* What callers ask */

copyhold_state logic_state(const struct logic *logic, const struct call *call, int64_t now_ms,
                           int64_t *valid_until_ms)
{
    bool has_ended = call && call->has_ended;
    if (valid_until_ms)
        *valid_until_ms = MIN(logic->valid_until_ms, has_ended ? call->valid_until_ms : INT64_MAX);
    if (has_ended || logic->phase == PHASE_ENDED)
        return COPYHOLD_ENDED;
    return now_ms < logic->valid_until_ms ? COPYHOLD_VALID : COPYHOLD_IN_DOUBT;
}

struct vigil logic_start_vigil(struct logic *logic, int64_t now_ms, int64_t deadline_ms)
{
    /* A caller that tries once is owed a try of its own. */
    if (logic->phase == PHASE_RESTING && logic->phase_ms > deadline_ms)
        logic->phase_ms = now_ms;
    return (struct vigil){now_ms, deadline_ms, logic->dead_ends};
}

bool logic_is_hopeless(const struct logic *logic, const struct vigil *vigil, int64_t now_ms)
{
    if (now_ms < vigil->deadline_ms)
        return false;
    if (logic->phase != PHASE_OPEN &&
        logic->dead_ends - vigil->dead_ends >= logic->file->address_count)
        return true;
    return now_ms >= MAX(vigil->started_ms + FAIR_ANSWER_MS, vigil->deadline_ms + LATE_ANSWER_MS);
}

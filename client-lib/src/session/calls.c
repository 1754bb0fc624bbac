/* Requests: their slots, their resending, and the giving back of what they won. */
#include "client-lib/src/session/calls.h"

#include "proto/frame.h"
#include "proto/text.h"

#include <stdlib.h>
#include <string.h>

/* Waits may never fill every slot, or the release that would end one of them could not be sent. */
enum { MAX_ASKING = MAX_SLOTS - 64, ENVELOPE_BYTES = 32, WAIT_GRAIN_MS = 100 };

void logic_free_reply(Wire__Reply *reply)
{
    if (reply)
        wire__reply__free_unpacked(reply, NULL);
}

static void free_call(struct call *call)
{
    logic_free_reply(call->waiting);
    logic_free_reply(call->reply);
    free(call->reason);
    free(call);
}

void calls_init(struct logic *logic)
{
    TAILQ_INIT(&logic->queued);
    TAILQ_INIT(&logic->asked);
    TAILQ_INIT(&logic->answered);
}

static void free_list(struct call_list *list)
{
    for (struct call *call = TAILQ_FIRST(list), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        free_call(call);
    }
}

void calls_free(struct logic *logic)
{
    free_list(&logic->queued);
    free_list(&logic->asked);
    free_list(&logic->answered);
}

/* Takes a call out of its list, and out of its slot. */
static void unlist(struct logic *logic, struct call *call)
{
    struct call_list *lists[] = {&logic->queued, &logic->asked, &logic->answered};
    TAILQ_REMOVE(lists[call->state], call, link);
    if (call->state == CALL_ASKED)
        logic->slots[call->slot / 64] &= ~(UINT64_C(1) << call->slot % 64);
    if (call->state != CALL_ANSWERED && call->errand != ERRAND_GIVE_BACK)
        logic->asking--;
}

static enum claim claim_of(const Wire__Request *request)
{
    switch (request->body_case) {
    case WIRE__REQUEST__BODY_ACQUIRE:
        return request->acquire->detached_ttl_ms ? CLAIM_DETACHED : CLAIM_LEASE;
    case WIRE__REQUEST__BODY_PIN:
        return CLAIM_LEASE;
    case WIRE__REQUEST__BODY_JOIN:
        return CLAIM_MEMBER;
    default:
        return CLAIM_NONE;
    }
}

enum status logic_ask(struct logic *logic, const Wire__Request *request, int64_t started_ms,
                      int64_t deadline_ms, struct call **call, struct error *error)
{
    Wire__Request bare = *request;
    bare.id = bare.slot = bare.wait_ms = 0;
    size_t body_bytes = wire__request__get_packed_size(&bare);
    if (body_bytes > MAX_FRAME_BYTES - ENVELOPE_BYTES)
        return error_set(error, STATUS_INVALID, "a request of %zu bytes is over the limit of %s",
                         body_bytes + ENVELOPE_BYTES, text_of_size(MAX_FRAME_BYTES).text);
    if (logic->asking >= MAX_ASKING)
        return error_set(error, STATUS_INVALID,
                         "this session is at its limit of %d unanswered requests; open another",
                         MAX_ASKING);
    struct call *made = malloc(sizeof *made + body_bytes);
    if (!made)
        return error_no_memory(error);
    *made = (struct call){
        .claim = claim_of(request),
        .is_close = request->body_case == WIRE__REQUEST__BODY_CLOSE,
        .started_ms = started_ms,
        .deadline_ms = deadline_ms,
        .body_bytes = body_bytes,
    };
    wire__request__pack(&bare, made->body);
    TAILQ_INSERT_TAIL(&logic->queued, made, link);
    logic->asking++;
    *call = made;
    return STATUS_OK;
}

void logic_drop(struct logic *logic, struct call *call)
{
    bool is_live = logic->phase != PHASE_ENDED;
    if (is_live && call->state == CALL_ASKED) {
        call->errand = ERRAND_CANCEL;
        call->is_due = logic->has_due = true;
        return;
    }
    unlist(logic, call);
    if (!is_live || !call->held || (call->claim == CLAIM_GUEST && !call->is_failure)) {
        free_call(call);
        return;
    }
    call->state = CALL_QUEUED;
    if (call->errand == ERRAND_CANCEL)
        TAILQ_INSERT_HEAD(&logic->queued, call, link);
    else
        TAILQ_INSERT_TAIL(&logic->queued, call, link);
    call->errand = ERRAND_GIVE_BACK;
}

void logic_drop_failed(struct logic *logic, struct call *call, const char *failure)
{
    free(call->reason);
    call->reason = strdup(failure);
    call->is_failure = true;
    logic->news++;
    logic_drop(logic, call);
}

Wire__Reply *logic_keep(struct logic *logic, struct call *call)
{
    Wire__Reply *reply = call->reply;
    call->reply = NULL;
    unlist(logic, call);
    free_call(call);
    return reply;
}

/* Sending */

/* The lowest, because the server keeps an answer for every slot that was ever used. */
static bool take_slot(struct logic *logic, uint32_t *slot)
{
    for (uint32_t word = 0; word < MAX_SLOTS / 64; word++) {
        if (logic->slots[word] == UINT64_MAX)
            continue;
        uint32_t bit = (uint32_t)__builtin_ctzll(~logic->slots[word]);
        logic->slots[word] |= UINT64_C(1) << bit;
        *slot = word * 64 + bit;
        return true;
    }
    return false;
}

/* What a cancelled call wins must be given back before the next claim, which would otherwise be
 * refused as a deadlock or a duplicate rank, and before a close, which spares a detached lease. */
static bool must_hold_back(const struct logic *logic, const struct call *next)
{
    if (!next->is_close && (next->claim == CLAIM_NONE || next->errand != ERRAND_ASK))
        return false;
    for (struct call *call = TAILQ_FIRST(&logic->asked); call; call = TAILQ_NEXT(call, link))
        if (call->claim != CLAIM_NONE && call->errand == ERRAND_CANCEL)
            return true;
    return false;
}

static void admit_queued(struct logic *logic)
{
    for (struct call *call; (call = TAILQ_FIRST(&logic->queued));) {
        if (must_hold_back(logic, call) || !take_slot(logic, &call->slot))
            return;
        TAILQ_REMOVE(&logic->queued, call, link);
        TAILQ_INSERT_TAIL(&logic->asked, call, link);
        call->state = CALL_ASKED;
        call->id = ++logic->last_id;
        call->is_due = logic->has_due = true;
    }
}

/* Two packed messages, one after the other, read as their union. So the body is packed once. */
static enum status append_ask(const struct call *call, const Wire__Request *envelope,
                              struct buffer *out, struct error *error)
{
    char *frame = buffer_reserve(out, FRAME_HEADER_BYTES + ENVELOPE_BYTES + call->body_bytes);
    if (!frame)
        return error_no_memory(error);
    size_t envelope_bytes = wire__request__pack(envelope, (uint8_t *)frame + FRAME_HEADER_BYTES);
    memcpy(frame + FRAME_HEADER_BYTES + envelope_bytes, call->body, call->body_bytes);
    frame_write_header(frame, envelope_bytes + call->body_bytes);
    buffer_grew(out, FRAME_HEADER_BYTES + envelope_bytes + call->body_bytes);
    return STATUS_OK;
}

/* Coarsely, so that the server's message quotes the wait that was asked for, not 1ms less. */
static uint64_t wait_left_ms(const struct call *call, int64_t now_ms)
{
    now_ms -= (now_ms - call->started_ms) % WAIT_GRAIN_MS;
    return call->deadline_ms > now_ms ? (uint64_t)(call->deadline_ms - now_ms) : 0;
}

static enum status append_call(const struct call *call, int64_t now_ms, struct buffer *out,
                               struct error *error)
{
    Wire__Request request = WIRE__REQUEST__INIT;
    request.id = call->id;
    request.slot = call->slot;
    if (call->errand == ERRAND_ASK) {
        request.wait_ms = wait_left_ms(call, now_ms);
        return append_ask(call, &request, out, error);
    }

    Wire__Empty cancel = WIRE__EMPTY__INIT;
    Wire__Release release = WIRE__RELEASE__INIT;
    Wire__Detached detached = WIRE__DETACHED__INIT;
    Wire__Leave leave = WIRE__LEAVE__INIT;
    release.token = detached.token = leave.member = call->held;
    if (call->errand == ERRAND_CANCEL) {
        request.body_case = WIRE__REQUEST__BODY_CANCEL;
        request.cancel = &cancel;
    } else if (call->claim == CLAIM_LEASE) {
        request.body_case = WIRE__REQUEST__BODY_RELEASE;
        request.release = &release;
    } else if (call->claim == CLAIM_DETACHED) {
        request.body_case = WIRE__REQUEST__BODY_RELEASE_DETACHED;
        request.release_detached = &detached;
    } else {
        if (call->is_failure)
            leave.failure = call->reason ? call->reason : "out of memory";
        request.body_case = WIRE__REQUEST__BODY_LEAVE;
        request.leave = &leave;
    }
    return frame_append(out, &request.base, error);
}

enum status calls_output(struct logic *logic, int64_t now_ms, struct buffer *out,
                         struct error *error)
{
    admit_queued(logic);
    if (!logic->has_due)
        return STATUS_OK;
    for (struct call *call = TAILQ_FIRST(&logic->asked); call; call = TAILQ_NEXT(call, link)) {
        if (call->is_due && append_call(call, now_ms, out, error))
            return error->status;
        call->is_due = false;
    }
    logic->has_due = false;
    return STATUS_OK;
}

void calls_resend(struct logic *logic)
{
    for (struct call *call = TAILQ_FIRST(&logic->asked); call; call = TAILQ_NEXT(call, link))
        call->is_due = logic->has_due = true;
}

/* Receiving */

static const Wire__Standing *latest_standing(const struct logic *logic)
{
    const Wire__Reply *reply = logic->standing ? logic->standing : logic->welcome;
    if (reply->body_case == WIRE__REPLY__BODY_WELCOME)
        return reply->welcome->standing;
    return reply->standing;
}

/* An ending sticks, even if a server that crashed before recording it never repeats it. */
static void check_standing(struct call *call, const Wire__Standing *standing,
                           int64_t valid_until_ms)
{
    if (!standing || !call->held || call->has_ended)
        return;
    bool is_member = call->claim == CLAIM_MEMBER || call->claim == CLAIM_GUEST;
    Wire__Ended **ended = is_member ? standing->members : standing->leases;
    size_t count = is_member ? standing->n_members : standing->n_leases;
    for (size_t i = 0; i < count && !call->has_ended; i++) {
        if (ended[i]->id != call->held)
            continue;
        call->has_ended = true;
        call->valid_until_ms = valid_until_ms;
        call->reason = strdup(ended[i]->reason);
    }
}

void calls_apply_standing(struct logic *logic)
{
    const Wire__Standing *standing = latest_standing(logic);
    if (!standing || standing->n_leases + standing->n_members == 0)
        return;
    for (struct call *call = TAILQ_FIRST(&logic->answered); call; call = TAILQ_NEXT(call, link))
        check_standing(call, standing, logic->valid_until_ms);
}

static void note_winnings(struct logic *logic, struct call *call, const Wire__Reply *reply)
{
    if (reply->status != STATUS_OK || call->claim == CLAIM_NONE)
        return;
    if (call->claim != CLAIM_MEMBER && reply->body_case == WIRE__REPLY__BODY_GRANT)
        call->held = reply->grant->token;
    if (call->claim == CLAIM_MEMBER && reply->body_case == WIRE__REPLY__BODY_MEMBERSHIP) {
        call->held = reply->membership->member;
        call->claim = reply->membership->guest ? CLAIM_GUEST : CLAIM_MEMBER;
    }
    /* A renewal overtakes replies that wait for the ledger, so the end may have come first. */
    check_standing(call, latest_standing(logic), 0);
}

bool calls_receive(struct logic *logic, Wire__Reply *reply)
{
    struct call *call = TAILQ_FIRST(&logic->asked);
    while (call && call->id != reply->id)
        call = TAILQ_NEXT(call, link);
    if (!call) { /* An answer and the answer to its cancel may both come. */
        logic_free_reply(reply);
        return false;
    }
    logic_free_reply(call->waiting);
    call->waiting = reply->waiting ? reply : NULL;
    if (reply->waiting)
        return false;

    unlist(logic, call);
    if (call->errand == ERRAND_GIVE_BACK) {
        logic_free_reply(reply);
        free_call(call);
        return false;
    }
    bool has_closed = call->is_close && reply->status == STATUS_OK;
    call->state = CALL_ANSWERED;
    call->reply = reply;
    TAILQ_INSERT_TAIL(&logic->answered, call, link);
    note_winnings(logic, call, reply);
    if (call->errand == ERRAND_CANCEL)
        logic_drop(logic, call);
    return has_closed;
}

#include "tests/sim/models/network.h"

#include "proto/frame.h"
#include "tests/sim/world/faults.h"

#include <inttypes.h>
#include <string.h>

static void post(struct end *to, enum packet_kind kind, const void *bytes, size_t size_bytes)
{
    struct packet *packet = world_alloc(sizeof *packet + size_bytes);
    packet->kind = kind;
    packet->size_bytes = size_bytes;
    if (size_bytes)
        memcpy(packet->bytes, bytes, size_bytes);
    packet->arrival_us =
        world.now_us +
        (fault_strikes(FAULT_LATE_MESSAGE) ? fault_span_us() : random_between(20, 500));
    if (STAILQ_EMPTY(&to->inbox))
        event_set(&to->arrival, packet->arrival_us);
    STAILQ_INSERT_TAIL(&to->inbox, packet, link);
}

static void arrive(void *subject)
{
    struct end *end = subject;
    if (world.now_us < *end->blocked_until_us) {
        event_set(&end->arrival, *end->blocked_until_us + random_between(0, 5000));
        return;
    }
    struct packet *packet = STAILQ_FIRST(&end->inbox);
    STAILQ_REMOVE_HEAD(&end->inbox, link);
    if (!STAILQ_EMPTY(&end->inbox))
        event_set(&end->arrival, STAILQ_FIRST(&end->inbox)->arrival_us);

    if (end->is_closed) {
        if (packet->kind != PACKET_CLOSE)
            end_send(end, PACKET_CLOSE, NULL, 0);
        return;
    }
    /* Not the greeting, since a second one only ends the connection. */
    if (packet->kind == PACKET_FRAME && end->frames++ > 0 && !end->is_cut &&
        fault_strikes(FAULT_REPEATED_MESSAGE))
        post(end, PACKET_FRAME, packet->bytes, packet->size_bytes);
    end->is_closed = packet->kind == PACKET_CLOSE;
    end->receive(end, packet);
}

void end_init(struct end *end, struct end *other, struct node *node,
              const int64_t *blocked_until_us)
{
    end->other = other;
    end->blocked_until_us = blocked_until_us;
    end->arrival = (struct event){.node = node, .fire = arrive, .subject = end};
    STAILQ_INIT(&end->inbox);
}

void end_send(struct end *end, enum packet_kind kind, const void *bytes, size_t size_bytes)
{
    if (!end->other->is_cut)
        post(end->other, kind, bytes, size_bytes);
}

void end_close(struct end *end, bool tells)
{
    if (tells && !end->is_closed)
        end_send(end, PACKET_CLOSE, NULL, 0);
    end->is_closed = true;
}

void end_cut(struct end *end)
{
    for (int side = 0; side < 2; side++, end = end->other) {
        if (!one_in(3)) {
            STAILQ_INIT(&end->inbox);
            event_cancel(&end->arrival);
        }
        if (!end->is_cut && !one_in(3))
            post(end, PACKET_CLOSE, NULL, 0);
        end->is_cut = true;
    }
}

static void describe(struct buffer *text, const ProtobufCMessage *message);

/* Leaves out zeros and empty strings, as the wire does. */
static void describe_value(struct buffer *text, const ProtobufCFieldDescriptor *field,
                           const void *value)
{
    bool is_long = field->type == PROTOBUF_C_TYPE_UINT64 || field->type == PROTOBUF_C_TYPE_INT64 ||
                   field->type == PROTOBUF_C_TYPE_SINT64 || field->type == PROTOBUF_C_TYPE_FIXED64;
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        if (!*(void *const *)value)
            return;
        buffer_printf(text, " %s{", field->name);
        describe(text, *(void *const *)value);
        buffer_printf(text, " }");
    } else if (field->type == PROTOBUF_C_TYPE_STRING) {
        if (**(char *const *)value)
            buffer_printf(text, " %s=\"%s\"", field->name, *(char *const *)value);
    } else if (field->type != PROTOBUF_C_TYPE_BYTES) {
        int64_t number = is_long ? *(const int64_t *)value : *(const uint32_t *)value;
        if (number)
            buffer_printf(text, " %s=%" PRId64, field->name, number);
    }
}

static void describe(struct buffer *text, const ProtobufCMessage *message)
{
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        const char *value = (const char *)message + field->offset;
        const void *quantifier = (const char *)message + field->quantifier_offset;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            /* Lists are of pointers and 64-bit numbers, or else are not shown. */
            for (size_t k = 0; k < *(const size_t *)quantifier; k++)
                describe_value(text, field, *(char *const *)value + k * sizeof(uint64_t));
        } else if (!(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) ||
                   *(const uint32_t *)quantifier == field->id) {
            describe_value(text, field, value);
        }
    }
}

const char *frame_text(const ProtobufCMessageDescriptor *type, const struct packet *packet)
{
    static struct buffer text;
    struct error error;
    ProtobufCMessage *message;
    buffer_free(&text);
    if (frame_decode(type, packet->bytes, packet->size_bytes, &message, &error))
        return " malformed";
    describe(&text, message);
    protobuf_c_message_free_unpacked(message, NULL);
    return buffer_text(&text);
}

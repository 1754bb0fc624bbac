/* Walks protobuf-c's descriptors, so that a new request or field is fuzzed with no change here. */
#include "tests/fuzz/support/words.h"

#include <openssl/sha.h>
#include <string.h>

struct heard_number {
    const char *field;
    uint64_t number;
};

static void *member_at(const ProtobufCMessage *message, unsigned offset)
{
    return (char *)message + offset;
}

static uint64_t read_number(const struct words *words, const char *text)
{
    size_t back = strspn(text, "^");
    if (back == 0)
        return strtoull(text, NULL, 10);
    const char *field = text + back;
    for (size_t i = words->heard_count; i-- > 0;)
        if (strcmp(words->heard[i].field, field) == 0 && --back == 0)
            return words->heard[i].number;
    return 0;
}

static void set_field(struct words *words, ProtobufCMessage *message,
                      const ProtobufCFieldDescriptor *field, const void *value, size_t size)
{
    void *place = member_at(message, field->offset);
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        *(uint32_t *)member_at(message, field->quantifier_offset) = field->id;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        size_t *count = member_at(message, field->quantifier_offset);
        char **array = place;
        *array = scratch_grow(&words->memory, *array, *count, size);
        place = *array + size * (*count)++;
    }
    memcpy(place, value, size);
}

static void set_scalar(struct words *words, ProtobufCMessage *message,
                       const ProtobufCFieldDescriptor *field, char *text)
{
    uint64_t wide = read_number(words, text);
    uint32_t narrow = (uint32_t)wide;
    ProtobufCBinaryData bytes = {strlen(text), (uint8_t *)text};
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        break;
    case PROTOBUF_C_TYPE_STRING:
        set_field(words, message, field, &text, sizeof text);
        break;
    case PROTOBUF_C_TYPE_BYTES:
        /* No mutation would ever find the hash of a token. */
        if (strcmp(field->name, "token_sha256") == 0 && bytes.len > 0)
            bytes = (ProtobufCBinaryData){
                SHA256_DIGEST_LENGTH,
                SHA256(bytes.data, bytes.len, scratch_alloc(&words->memory, SHA256_DIGEST_LENGTH))};
        set_field(words, message, field, &bytes, sizeof bytes);
        break;
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
        set_field(words, message, field, &wide, sizeof wide);
        break;
    default:
        set_field(words, message, field, &narrow, sizeof narrow);
    }
}

void words_fill(struct words *words, struct input *line, ProtobufCMessage *message)
{
    while (line->left_bytes > 0) {
        char *word = input_take(line, " ").text;
        if (*word == '}')
            return;
        char *value = word + strcspn(word, "={");
        if (*value)
            *value++ = '\0';
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field_by_name(message->descriptor, word);
        if (field && field->type == PROTOBUF_C_TYPE_MESSAGE) {
            ProtobufCMessage *inner = scratch_message(&words->memory, field->descriptor);
            words_fill(words, line, inner);
            set_field(words, message, field, &inner, sizeof inner);
        } else if (field) {
            set_scalar(words, message, field, value);
        }
    }
}

void words_hear(struct words *words, const ProtobufCMessage *reply)
{
    for (unsigned i = 0; i < reply->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &reply->descriptor->fields[i];
        bool is_unset = field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF &&
                        *(uint32_t *)member_at(reply, field->quantifier_offset) != field->id;
        if (is_unset || field->label == PROTOBUF_C_LABEL_REPEATED)
            continue;
        const void *value = member_at(reply, field->offset);
        if (field->type == PROTOBUF_C_TYPE_MESSAGE && *(ProtobufCMessage *const *)value)
            words_hear(words, *(ProtobufCMessage *const *)value);
        if (field->type == PROTOBUF_C_TYPE_UINT64 && *(const uint64_t *)value)
            SCRATCH_PUSH(&words->memory, words->heard, words->heard_count,
                         ((struct heard_number){field->name, *(const uint64_t *)value}));
    }
}

/* Protobuf messages spelt as words, which survive mutation far better than their encoding does.
 *
 *     commit{ token=^token changes{ path=/a seal{ size_bytes=3 } } }
 *
 * "^token" is the last number that a reply had in a field of that name, and "^^token" the one
 * before. A word that makes no sense is passed over. */
#ifndef FUZZ_WORDS_H
#define FUZZ_WORDS_H

#include "server/base/memory.h"
#include "tests/fuzz/support/fuzz.h"

/* Starts zeroed. scratch_clear() of `memory` ends it, and the messages that it filled. */
struct words {
    struct scratch memory;
    struct heard_number *heard; /* Oldest first. */
    size_t heard_count;
};

/* Sets fields of `message` until a "}" or the end of `line`. */
void words_fill(struct words *words, struct input *line, ProtobufCMessage *message);

/* Remembers the numbers in a reply. */
void words_hear(struct words *words, const ProtobufCMessage *reply);

#endif

/* Reports as JSON, with the protocol's field names as keys. */
#ifndef PROTO_JSON_H
#define PROTO_JSON_H

#include <jansson.h>
#include <protobuf-c/protobuf-c.h>

/* Every field is there, defaults too. NULL when out of memory. */
json_t *json_of_message(const ProtobufCMessage *message);

/* As json_string(), but for any bytes: text that is not UTF-8 has them written as \xNN. */
json_t *json_of_text(const char *text);

#endif

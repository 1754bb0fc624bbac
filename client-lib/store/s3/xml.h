/* The XML of S3's and STS's replies, which is elements with text and nothing else. */
#ifndef S3_XML_H
#define S3_XML_H

#include "proto/common/buffer.h"

/* Called at the end of each element. `parent` is "" for the root. `text` is what follows the
 * element's last child, so it means something only in an element that has none. */
typedef enum status xml_visitor(void *context, const char *parent, const char *name,
                                const char *text, struct error *error);

/* STATUS_IO if it is not a whole document. */
enum status xml_visit(const struct buffer *document, xml_visitor *visit, void *context,
                      struct error *error);

/* Room for the text of an element. One that does not fit is taken for missing. */
struct xml_field {
    const char *parent;
    const char *name; /* NULL ends a table. */
    char *text;
    size_t room_bytes;
};

#define XML_FIELD(parent, name, array)     \
    {                                      \
        parent, name, array, sizeof(array) \
    }

/* Fills in each field, or leaves it as it was if the document lacks it. */
enum status xml_read(const struct buffer *document, const struct xml_field *fields,
                     struct error *error);

/* Reads a time such as "2026-01-31T23:59:59.000Z" as milliseconds since 1970. 0 if it is none. */
int64_t xml_time_ms(const char *text);

#endif

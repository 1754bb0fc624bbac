/* Expat does the parsing. */
#include "client-lib/store/s3/xml.h"

#include "proto/common/text.h"

#include <expat.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_DEPTH = 8, NAME_BYTES = 48 };

struct xml_reader {
    XML_Parser parser;
    xml_visitor *visit;
    void *context;
    struct error *error;
    enum status status;
    char names[MOST_DEPTH + 1][NAME_BYTES]; /* "", and then each element that is open. */
    size_t depth;
    struct buffer text;
};

static void on_start(void *context, const char *name, const char **attributes)
{
    (void)attributes;
    struct xml_reader *reader = context;
    if (++reader->depth <= MOST_DEPTH)
        text_format(reader->names[reader->depth], NAME_BYTES, "%s", name);
    buffer_consume(&reader->text, reader->text.length);
}

static void on_text(void *context, const char *text, int length)
{
    struct xml_reader *reader = context;
    buffer_append(&reader->text, text, (size_t)length);
}

static void on_end(void *context, const char *name)
{
    struct xml_reader *reader = context;
    if (reader->depth-- <= MOST_DEPTH && !reader->status)
        reader->status = reader->text.failed
                             ? error_no_memory(reader->error)
                             : reader->visit(reader->context, reader->names[reader->depth], name,
                                             buffer_text(&reader->text), reader->error);
    buffer_consume(&reader->text, reader->text.length);
}

enum status xml_visit(const struct buffer *document, xml_visitor *visit, void *context,
                      struct error *error)
{
    struct xml_reader reader = {XML_ParserCreate(NULL), visit, context, error};
    if (!reader.parser)
        return error_no_memory(error);
    XML_SetUserData(reader.parser, &reader);
    XML_SetElementHandler(reader.parser, on_start, on_end);
    XML_SetCharacterDataHandler(reader.parser, on_text);
    /* While it completes an upload, a server sends blanks to keep the connection alive. */
    size_t blanks = strspn(buffer_text(document), " \t\r\n");
    bool is_whole = XML_Parse(reader.parser, buffer_text(document) + blanks,
                              (int)(document->length - blanks), true) == XML_STATUS_OK;
    enum XML_Error fault = XML_GetErrorCode(reader.parser);
    XML_ParserFree(reader.parser);
    buffer_free(&reader.text);
    if (reader.status || is_whole)
        return reader.status;
    return fault == XML_ERROR_NO_MEMORY
               ? error_no_memory(error)
               : error_set(error, STATUS_IO, "the reply is not S3's XML (%s); check the endpoint",
                           XML_ErrorString(fault));
}

static enum status fill_field(void *fields, const char *parent, const char *name, const char *text,
                              struct error *error)
{
    (void)error;
    for (const struct xml_field *field = fields; field->name; field++)
        if (strcmp(field->name, name) == 0 && strcmp(field->parent, parent) == 0 &&
            strlen(text) < field->room_bytes)
            text_format(field->text, field->room_bytes, "%s", text);
    return STATUS_OK;
}

enum status xml_read(const struct buffer *document, const struct xml_field *fields,
                     struct error *error)
{
    return xml_visit(document, fill_field, (void *)fields, error);
}

int64_t xml_time_ms(const char *text)
{
    struct tm parts = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    if (!rest)
        return 0;
    int64_t fraction_ms = 0;
    if (*rest == '.')
        for (int64_t unit_ms = 100; *++rest >= '0' && *rest <= '9'; unit_ms /= 10)
            fraction_ms += (*rest - '0') * unit_ms;
    strptime(rest, "%z", &parts); /* With no zone, it is UTC. */
    int64_t offset_s = parts.tm_gmtoff;
    return (timegm(&parts) - offset_s) * 1000 + fraction_ms;
}

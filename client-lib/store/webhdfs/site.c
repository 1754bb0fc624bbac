/* Parses Hadoop's XML with expat: properties, <final>, XInclude and ${variables}. */
#include "client-lib/store/webhdfs/site.h"

#include "proto/buffer.h"

#include <errno.h>
#include <expat.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_INCLUDE_DEPTH = 8,
    MAX_SUBSTITUTIONS = 20, /* As in Hadoop. */
    MAX_VALUE_BYTES = 64 * 1024,
};

enum field {
    FIELD_NAME,
    FIELD_VALUE,
    FIELD_FINAL,
    FIELD_COUNT,
};

static const char *const field_names[FIELD_COUNT] = {"name", "value", "final"};

struct loading {
    const char *folder;
    json_t *values;
    json_t *finals; /* The names that a later file may not set again. */
    unsigned depth;
    struct error *error;
    enum status status;
};

/* One file's parser. */
struct reader {
    struct loading *loading;
    struct buffer fields[FIELD_COUNT];
    struct buffer *open_field; /* The one whose text is being read, or NULL. */
};

static void load_file(struct loading *loading, const char *name);

static json_t *trimmed(const struct buffer *field)
{
    static const char space[] = " \t\r\n";
    const char *text = buffer_text(field) + strspn(buffer_text(field), space);
    size_t length = strlen(text);
    while (length > 0 && strchr(space, text[length - 1]))
        length--;
    return field->failed ? NULL : json_stringn(text, length);
}

static bool keep_property(struct loading *loading, const struct buffer *fields)
{
    json_t *name = trimmed(&fields[FIELD_NAME]);
    const char *key = json_string_value(name);
    bool kept = key && !fields[FIELD_FINAL].failed;
    if (kept && !json_object_get(loading->finals, key)) {
        kept = json_object_set_new(loading->values, key, trimmed(&fields[FIELD_VALUE])) == 0;
        if (kept && strstr(buffer_text(&fields[FIELD_FINAL]), "true"))
            kept = json_object_set_new(loading->finals, key, json_true()) == 0;
    }
    json_decref(name);
    return kept;
}

static struct buffer *field_named(struct reader *reader, const char *name)
{
    for (size_t i = 0; i < FIELD_COUNT; i++)
        if (strcmp(name, field_names[i]) == 0)
            return &reader->fields[i];
    return NULL;
}

static void on_start(void *context, const char *element, const char **attributes)
{
    struct reader *reader = context;
    reader->open_field = field_named(reader, element);
    for (; *attributes; attributes += 2) {
        struct buffer *field = field_named(reader, attributes[0]);
        if (field && strcmp(element, "property") == 0)
            buffer_printf(field, "%s", attributes[1]);
        else if (strcmp(element, "http://www.w3.org/2001/XInclude include") == 0 &&
                 strcmp(attributes[0], "href") == 0)
            load_file(reader->loading, attributes[1]);
    }
}

static void on_text(void *context, const char *text, int length)
{
    struct reader *reader = context;
    if (reader->open_field)
        buffer_append(reader->open_field, text, (size_t)length);
}

static void clear_fields(struct reader *reader)
{
    for (size_t i = 0; i < FIELD_COUNT; i++)
        buffer_free(&reader->fields[i]);
}

static void on_end(void *context, const char *element)
{
    struct reader *reader = context;
    struct loading *loading = reader->loading;
    reader->open_field = NULL;
    if (strcmp(element, "property") != 0)
        return;
    if (!loading->status && !keep_property(loading, reader->fields))
        loading->status = error_no_memory(loading->error);
    clear_fields(reader);
}

static void parse(struct loading *loading, XML_Parser parser, FILE *file, const char *path)
{
    char chunk[4096];
    for (bool last = false; !last && !loading->status;) {
        size_t count = fread(chunk, 1, sizeof chunk, file);
        last = count < sizeof chunk;
        if (ferror(file))
            loading->status = error_from_errno(loading->error, errno, "cannot read %s", path);
        else if (XML_Parse(parser, chunk, (int)count, last) == XML_STATUS_OK || loading->status)
            continue;
        else if (XML_GetErrorCode(parser) == XML_ERROR_NO_MEMORY)
            loading->status = error_no_memory(loading->error);
        else
            loading->status = error_set(
                loading->error, STATUS_CONFIG, "%s, line %lu: %s; mend it, or set HADOOP_CONF_DIR",
                path, XML_GetCurrentLineNumber(parser), XML_ErrorString(XML_GetErrorCode(parser)));
    }
}

static void read_file(struct loading *loading, const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file) {
        if (errno != ENOENT && errno != ENOTDIR)
            loading->status = error_from_errno(loading->error, errno, "cannot read %s", path);
        return;
    }
    struct reader reader = {loading};
    XML_Parser parser = XML_ParserCreateNS(NULL, ' ');
    if (parser) {
        XML_SetUserData(parser, &reader);
        XML_SetElementHandler(parser, on_start, on_end);
        XML_SetCharacterDataHandler(parser, on_text);
        parse(loading, parser, file, path);
        XML_ParserFree(parser);
    } else {
        loading->status = error_no_memory(loading->error);
    }
    clear_fields(&reader);
    fclose(file);
}

static void load_file(struct loading *loading, const char *name)
{
    if (loading->status)
        return;
    if (strncmp(name, "file:", 5) == 0)
        name += 5;
    struct buffer path = {0};
    buffer_printf(&path, "%s%s%s", *name == '/' ? "" : loading->folder, *name == '/' ? "" : "/",
                  name);
    if (path.failed)
        loading->status = error_no_memory(loading->error);
    else if (++loading->depth > MAX_INCLUDE_DEPTH)
        loading->status =
            error_set(loading->error, STATUS_CONFIG,
                      "%s is included more than %d deep; see whether it includes itself",
                      path.bytes, MAX_INCLUDE_DEPTH);
    else
        read_file(loading, path.bytes);
    loading->depth--;
    buffer_free(&path);
}

/* Takes "name", "env.NAME" or "env.NAME:-default". */
static const char *variable(const json_t *values, char *name)
{
    if (strncmp(name, "env.", 4) != 0)
        return json_string_value(json_object_get(values, name));
    char *fallback = strstr(name, ":-");
    if (fallback)
        *fallback = '\0';
    const char *value = getenv(name + 4);
    return value && *value ? value : fallback ? fallback + 2 : value;
}

/* An unknown variable stays as it is. False when out of memory. */
static bool resolve(const json_t *values, json_t *value)
{
    for (int i = 0; i < MAX_SUBSTITUTIONS && json_string_length(value) < MAX_VALUE_BYTES; i++) {
        const char *text = json_string_value(value);
        const char *start = strstr(text, "${");
        const char *end = start ? strchr(start, '}') : NULL;
        if (!end)
            break;
        char name[256];
        snprintf(name, sizeof name, "%.*s", (int)(end - start - 2), start + 2);
        const char *replacement = variable(values, name);
        if (!replacement)
            break;
        struct buffer next = {0};
        buffer_printf(&next, "%.*s%s%s", (int)(start - text), text, replacement, end + 1);
        bool set = !next.failed && json_string_set_nocheck(value, buffer_text(&next)) == 0;
        buffer_free(&next);
        if (!set)
            return false;
    }
    return true;
}

enum status site_load(struct site *site, struct error *error)
{
    const char *conf = getenv("HADOOP_CONF_DIR"), *home = getenv("HADOOP_HOME");
    struct buffer folder = {0};
    if (conf && *conf)
        buffer_printf(&folder, "%s", conf);
    else if (home && *home)
        buffer_printf(&folder, "%s/etc/hadoop", home);
    else
        buffer_printf(&folder, "/etc/hadoop/conf");

    site->values = json_object();
    struct loading loading = {buffer_text(&folder), site->values, json_object(), .error = error};
    if (folder.failed || !loading.values || !loading.finals)
        loading.status = error_no_memory(error);
    load_file(&loading, "core-site.xml");
    load_file(&loading, "hdfs-site.xml");
    for (void *at = json_object_iter(site->values); at && !loading.status;
         at = json_object_iter_next(site->values, at))
        if (!resolve(site->values, json_object_iter_value(at)))
            loading.status = error_no_memory(error);
    json_decref(loading.finals);
    buffer_free(&folder);
    return loading.status;
}

const char *site_get(const struct site *site, const char *format, ...)
{
    char name[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    const char *value = json_string_value(json_object_get(site->values, name));
    return value && *value ? value : NULL;
}

void site_free(struct site *site)
{
    json_decref(site->values);
    site->values = NULL;
}

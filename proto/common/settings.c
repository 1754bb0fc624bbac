/* inih parses the lines, and we look its sections and keys up in a table. Around it is what it
 * lacks: UTF-16, quotes, Unicode blanks, '#' after a value, and sections or lines that overflow its
 * buffers.
 *
 * Only Debian's inih has options for any of that, and they are global. In the client library they
 * belong to the program that loaded us, so we set none. */
#include "proto/common/settings.h"

#include "proto/common/text.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <ini.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { NAME_BYTES = 64, SECTION_BYTES = 256, MAX_TABLE = 64 };

enum { INIH_SECTION_BYTES = 49 }; /* It cuts a longer one short, and does not say so. */

struct settings_parser {
    const struct setting *table;
    settings_visitor *visit; /* In place of a table. */
    void *target;
    bool is_indented;       /* The line was. */
    char *rest;             /* The text not yet read, which we may cut up. */
    char *line;             /* The whole of the line that inih is looking at. */
    int line_number;        /* Its number, from 1. */
    bool is_cut;            /* inih's buffer took only the start of it. */
    const char *heading;    /* The last line that began with '['. */
    int seen_on[MAX_TABLE]; /* The line on which each key was set, or 0. */
    int failed_on;          /* The first line that a `set` or this file refused, or 0. */
    struct error *error;
};

/* The length of whichever of `marks` starts `text`, or 0. */
static size_t starts_with_any(const char *text, const char *const *marks)
{
    for (; *marks; marks++)
        if (strncmp(text, *marks, strlen(*marks)) == 0)
            return strlen(*marks);
    return 0;
}

/* Text pasted from a web page brings no-break spaces and curly quotes. */
static const char *const BLANKS[] = {" ", "\t", "\v", "\f", "\u00A0", "\uFEFF", "\u200B", NULL};
static const char *const DOUBLE_QUOTES[] = {"\"", "\u201C", "\u201D", NULL};
static const char *const SINGLE_QUOTES[] = {"'", "\u2018", "\u2019", NULL};

static char *skip_blanks(char *text)
{
    for (size_t length; (length = starts_with_any(text, BLANKS));)
        text += length;
    return text;
}

static char *trim(char *text)
{
    text = skip_blanks(text);
    char *end = text;
    for (char *at = text; *at; at = skip_blanks(at + 1))
        end = at + 1;
    *end = '\0';
    return text;
}

static bool only_comment_follows(char *text)
{
    text = skip_blanks(text);
    return *text == '\0' || *text == '#' || *text == ';';
}

char *settings_bare_value(char *text)
{
    char *value = skip_blanks(text);
    const char *const *quotes =
        starts_with_any(value, SINGLE_QUOTES) ? SINGLE_QUOTES : DOUBLE_QUOTES;
    size_t opening = starts_with_any(value, quotes);
    for (char *at = opening ? value + opening : text; *at; at++) {
        size_t mark = starts_with_any(at, opening ? quotes : BLANKS);
        if (mark && only_comment_follows(at + mark)) {
            *at = '\0';
            return opening ? value + opening : skip_blanks(text);
        }
    }
    return opening ? NULL : value;
}

/* Gives inih the next line, or as much of it as fits. It is trimmed, or inih would take an indented
 * key for more of the value before it. */
static char *read_line(char *start, int capacity, void *context)
{
    struct settings_parser *parser = context;
    if (!*parser->rest || parser->failed_on)
        return NULL;
    char *line = parser->rest;
    char *end = line + strcspn(line, "\r\n");
    parser->rest = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
    *end = '\0';
    parser->line = trim(line);
    parser->is_indented = parser->line != line;
    parser->line_number++;
    if (*parser->line == '[')
        parser->heading = parser->line;
    parser->is_cut = strlen(parser->line) > (size_t)capacity - 3;
    snprintf(start, (size_t)capacity, "%.*s\n", TEXT_START(parser->line, capacity - 3));
    return start;
}

static size_t edit_distance(const char *a, const char *b)
{
    size_t row[NAME_BYTES];
    size_t length = strnlen(b, NAME_BYTES - 1);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t best = MIN(MIN(row[j], row[j - 1]) + 1, diagonal + (*a != b[j - 1]));
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[length];
}

static const struct setting *nearest(const struct setting *table, const char *section,
                                     const char *key, size_t *distance)
{
    const struct setting *best = table;
    *distance = SIZE_MAX;
    for (; table->section; table++) {
        size_t here =
            2 * edit_distance(key, table->key) + (strcasecmp(section, table->section) != 0);
        if (here < *distance) {
            best = table;
            *distance = here;
        }
    }
    return best;
}

static enum status apply(struct settings_parser *parser, char *section, char *key, char *text)
{
    char *label = section + strcspn(section, " \t");
    if (*label)
        *label++ = '\0';
    label = settings_bare_value(label);
    for (char *at = key; *at; at++)
        *at = (char)(*at == '-' || *at == ' ' ? '_' : tolower((unsigned char)*at));

    size_t distance;
    const char *in = *section ? section : parser->table->section;
    const struct setting *setting = nearest(parser->table, in, key, &distance);
    if (distance)
        return error_set(parser->error, STATUS_CONFIG,
                         "[%s] has no key \"%s\"; the nearest is \"%s\" in [%s]", in, key,
                         setting->key, setting->section);
    if (!label || (*label && !setting->repeatable))
        return error_set(parser->error, STATUS_CONFIG, "its section must read [%s]",
                         setting->section);

    assert(setting - parser->table < MAX_TABLE);
    int *seen_on = &parser->seen_on[setting - parser->table];
    if (*seen_on && !setting->repeatable)
        return error_set(parser->error, STATUS_CONFIG, "%s was set on line %d; keep only one", key,
                         *seen_on);
    *seen_on = parser->line_number;

    const char *value = settings_bare_value(text);
    if (!value)
        return error_set(parser->error, STATUS_CONFIG, "the quote after %s is not closed", key);
    if (setting->set((char *)parser->target + setting->offset, label, value, parser->error))
        return error_set(parser->error, parser->error->status, "%s: %s", key,
                         parser->error->message);
    return STATUS_OK;
}

static int on_setting(void *context, const char *section, const char *key, const char *value)
{
    struct settings_parser *parser = context;
    if (!value) /* The host program has set ini_allow_no_value. */
        return false;
    if (strlen(section) >= INIH_SECTION_BYTES)
        section = parser->heading + 1;
    /* inih ends a value at " ;" even between quotes, and drops the blank that makes '#' a comment.
     */
    if (parser->is_cut || strpbrk(parser->line, ";#"))
        value = strpbrk(parser->line, "=:") + 1;

    char section_copy[SECTION_BYTES];
    char key_copy[NAME_BYTES];
    text_format(section_copy, sizeof section_copy, "%.*s", (int)strcspn(section, "]"), section);
    text_format(key_copy, sizeof key_copy, "%s", key);
    /* The line is not needed again, so it takes the value, which apply() cuts up. */
    char *text = memmove(parser->line, value, strlen(value) + 1);
    struct settings_line line = {trim(section_copy), trim(key_copy), text, parser->is_indented};
    if (parser->visit ? parser->visit(parser->target, &line, parser->error)
                      : apply(parser, trim(section_copy), line.key, text))
        parser->failed_on = parser->line_number;
    return !parser->failed_on;
}

/* Copies `text`, from UTF-16 if it starts with that byte-order mark. Returns whether it is text. */
static bool to_utf8(const char *text, size_t length, struct buffer *copy)
{
    size_t room = 2 * length;
    char *out = buffer_reserve(copy, room);
    if (!out)
        return false;
    if (length < 2 || (memcmp(text, "\xFF\xFE", 2) != 0 && memcmp(text, "\xFE\xFF", 2) != 0)) {
        buffer_append(copy, text, length);
    } else {
        iconv_t converter = iconv_open("UTF-8", "UTF-16");
        if ((intptr_t)converter == -1)
            return false;
        size_t result = iconv(converter, (char **)&text, &length, &out, &room);
        iconv_close(converter);
        if (result == (size_t)-1)
            return false;
        buffer_grew(copy, (size_t)(out - copy->bytes));
    }
    return strlen(copy->bytes) == copy->length;
}

static enum status parse(const char *name, const char *text, size_t length,
                         struct settings_parser parser)
{
    struct error *error = parser.error;
    struct buffer copy = {0};
    if (!to_utf8(text, length, &copy)) {
        bool no_memory = copy.failed;
        buffer_free(&copy);
        return no_memory ? error_no_memory(error)
                         : error_set(error, STATUS_CONFIG, "%s is not a text file", name);
    }
    parser.rest = copy.bytes;
    int line = ini_parse_stream(read_line, &parser, on_setting, &parser);
    buffer_free(&copy);

    if (line == 0)
        return STATUS_OK;
    if (line < 0 || (line == parser.failed_on && error->status == STATUS_NO_MEMORY))
        return error_no_memory(error);
    return error_set(error, STATUS_CONFIG, "%s, line %d: %s", name, line,
                     line == parser.failed_on
                         ? error->message
                         : "expected \"key = value\", \"[section]\" or a comment");
}

enum status settings_parse(const char *name, const char *text, size_t length,
                           const struct setting *table, void *target, struct error *error)
{
    return parse(name, text, length, (struct settings_parser){table, NULL, target, .error = error});
}

enum status settings_scan(const char *name, const char *text, size_t length,
                          settings_visitor *visit, void *target, struct error *error)
{
    return parse(name, text, length, (struct settings_parser){NULL, visit, target, .error = error});
}

enum status settings_load(const char *path, struct buffer *text, struct error *error)
{
    enum { CHUNK_BYTES = 4096 };
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t count = fd < 0 ? -1 : 1;
    while (count > 0 && text->length <= MAX_SETTINGS_BYTES && buffer_reserve(text, CHUNK_BYTES)) {
        count = TEMP_FAILURE_RETRY(read(fd, text->bytes + text->length, CHUNK_BYTES));
        buffer_grew(text, count > 0 ? (size_t)count : 0);
    }
    int number = errno;
    if (fd >= 0)
        close(fd);

    if (count < 0) {
        if (error_from_errno(error, number, "cannot read %s", path) == STATUS_INVALID)
            error->status = STATUS_CONFIG;
        return status_of_failure(error->status);
    }
    if (text->failed)
        return error_no_memory(error);
    if (text->length > MAX_SETTINGS_BYTES)
        return error_set(error, STATUS_CONFIG, "%s is over the limit of 1 MiB for settings", path);
    return STATUS_OK;
}

/* Whether `value` is read back as it is, when it stands between two of `quote`. */
static bool survives(const char *value, const char *quote, struct buffer *text)
{
    struct buffer line = {0};
    buffer_printf(&line, "= %s%s%s", quote, value, quote);
    const char *read = line.failed ? NULL : settings_bare_value(trim(line.bytes) + 1);
    bool same = read && strcmp(read, value) == 0;
    text->failed |= line.failed;
    buffer_free(&line);
    return same;
}

void settings_write(struct buffer *text, const char *key, const char *value)
{
    const char *quote = survives(value, "", text) ? "" : survives(value, "\"", text) ? "\"" : "'";
    buffer_printf(text, "%s = %s%s%s\n", key, quote, value, quote);
}

enum status settings_set_switch(void *target, const char *label, const char *value,
                                struct error *error)
{
    (void)label;
    static const char *const words[] = {"off", "on", "no", "yes", "false", "true", "0", "1"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        if (strcasecmp(value, words[i]) == 0) {
            *(bool *)target = i % 2;
            return STATUS_OK;
        }
    }
    return error_set(error, STATUS_CONFIG, "\"%s\" is neither on nor off", value);
}

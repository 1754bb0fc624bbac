/* INI files as people save them: the connect file and the server's configuration.
 *
 * Line endings, a byte-order mark, UTF-16, indentation, quotes around a value, a trailing comment
 * and the letter case of names make no difference, and '-' or ' ' in a key reads as '_'. A key that
 * is unknown or repeated is refused with its line. */
#ifndef COMMON_SETTINGS_H
#define COMMON_SETTINGS_H

#include "proto/common/buffer.h"

enum { MAX_SETTINGS_BYTES = 1024 * 1024 };

struct setting {
    const char *section; /* NULL ends a table. Keys before any section are in the table's first. */
    const char *key;
    /* `label` is the "prod" of [hdfs prod], or "". A failure's message needs no file or line. */
    enum status (*set)(void *target, const char *label, const char *value, struct error *error);
    size_t offset;   /* Added to `target`. */
    bool repeatable; /* `set` is called for each occurrence. Only such a key may have a label. */
};

/* `name` is for messages. A failure is STATUS_CONFIG. */
enum status settings_parse(const char *name, const char *text, size_t length,
                           const struct setting *table, void *target, struct error *error);

/* One "key = value" of a file whose keys are not ours to list. The strings last for one call. */
struct settings_line {
    const char *section; /* All that is between the brackets. */
    char *key;
    char *value; /* With any quotes and comment: see settings_bare_value(). */
    bool is_indented;
};

typedef enum status settings_visitor(void *target, const struct settings_line *line,
                                     struct error *error);

/* As settings_parse(), but with no table. No message repeats the text of a line. */
enum status settings_scan(const char *name, const char *text, size_t length,
                          settings_visitor *visit, void *target, struct error *error);

/* Cuts the blanks, quotes and comment off a value, in place. NULL if a quote is not closed. */
char *settings_bare_value(char *text);

/* Appends a file of up to MAX_SETTINGS_BYTES to `text`. STATUS_ABSENT if there is none. */
enum status settings_load(const char *path, struct buffer *text, struct error *error);

/* Appends "key = value", quoted where that is needed to read it back. */
void settings_write(struct buffer *text, const char *key, const char *value);

/* A `set` for a bool: on, off, yes, no, true, false, 1 or 0. */
enum status settings_set_switch(void *target, const char *label, const char *value,
                                struct error *error);

#endif

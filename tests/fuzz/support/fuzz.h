/* What the fuzz targets share. Their inputs are text, so that a seed or a failure can be read. */
#ifndef FUZZ_FUZZ_H
#define FUZZ_FUZZ_H

#include "proto/common/buffer.h"

/* What is left to read. It may hold any bytes. */
struct input {
    const char *next;
    size_t left_bytes;
};

/* Each target defines this. */
void fuzz_one(struct input *input);

/* A part of the input, in memory of its own, so that a read past its NUL is seen. */
struct piece {
    char *text; /* Freed when fuzz_one() returns. */
    size_t length;
};

/* Takes all up to `separator` or the end, and passes over the separator. NULL takes all. */
struct piece input_take(struct input *input, const char *separator);

/* The same, as an input of its own. */
struct input input_take_section(struct input *input, const char *separator);

#define require(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *condition, const char *file, int line);

/* Requires that a failure is explained, and in UTF-8 if the input was. Returns `status`. */
enum status fuzz_check_error(enum status status, const struct error *error);
void fuzz_check_text(const char *text);

/* Counts these bytes as input too, for a target whose input is in an encoding. */
void fuzz_note_input(const char *text, size_t length);

/* Declares __wrap_<name>, which gets the calls to a function that rules.mk lists. */
#define REPLACES(name) extern __typeof__(name) __real_##name, __wrap_##name

#endif

/* libFuzzer's entry point, the input's pieces, and a clock that moves only in a sleep. */
#include "tests/fuzz/support/fuzz.h"

#include "proto/common/clock.h"
#include "proto/common/text.h"
#include "server/base/memory.h"

#include <stdio.h>
#include <string.h>

static struct scratch pieces;
static bool input_is_utf8;
static int64_t now_ms;

int64_t clock_now_ms(void)
{
    return now_ms;
}

int64_t clock_wall_ms(void)
{
    return now_ms;
}

void clock_sleep_ms(int64_t duration_ms)
{
    now_ms += duration_ms;
}

enum status random_check(struct error *error)
{
    (void)error;
    return STATUS_OK;
}

void random_fill(void *bytes, size_t count)
{
    memset(bytes, 7, count);
}

struct piece input_take(struct input *input, const char *separator)
{
    const char *end =
        separator ? memmem(input->next, input->left_bytes, separator, strlen(separator)) : NULL;
    size_t length = end ? (size_t)(end - input->next) : input->left_bytes;
    struct piece piece = {scratch_alloc(&pieces, length + 1), length};
    memcpy(piece.text, input->next, length);
    piece.text[length] = '\0';
    length += end ? strlen(separator) : 0;
    *input = (struct input){input->next + length, input->left_bytes - length};
    return piece;
}

struct input input_take_section(struct input *input, const char *separator)
{
    struct piece piece = input_take(input, separator);
    return (struct input){piece.text, piece.length};
}

void fuzz_fail(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: not so that %s\n", file, line, condition);
    abort();
}

void fuzz_note_input(const char *text, size_t length)
{
    input_is_utf8 &= strlen(text) == length && text_is_utf8(text);
}

void fuzz_check_text(const char *text)
{
    if (input_is_utf8 && !text_is_utf8(text))
        fuzz_fail(scratch_printf(&pieces, "this is UTF-8: %s", text), __FILE__, __LINE__);
}

enum status fuzz_check_error(enum status status, const struct error *error)
{
    if (status) {
        require(error->status == status && *error->message);
        fuzz_check_text(error->message);
    }
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count)
{
    struct input input = input_take_section(&(struct input){(const char *)bytes, count}, NULL);
    input_is_utf8 = true;
    fuzz_note_input(input.next, count);
    now_ms = 1000;
    fuzz_one(&input);
    scratch_clear(&pieces);
    return 0;
}

#include "tests/sim/models/rows.h"

#include "tests/sim/promises/promises.h"

#include <assert.h>
#include <string.h>

struct rows rows;

void rows_begin(void)
{
    rows.count = 0;
    rows.serial = 1;
    rows.writer = NULL;
}

static size_t place_of(uint64_t id)
{
    size_t low = 0;
    for (size_t high = rows.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (rows.at[middle].stored.id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct row *rows_find(uint64_t id)
{
    size_t place = place_of(id);
    return place < rows.count && rows.at[place].stored.id == id ? &rows.at[place] : NULL;
}

size_t rows_count(Ledger__Row__KindCase kind)
{
    size_t count = 0;
    for (size_t i = 0; i < rows.count; i++)
        count += rows.at[i].kind == kind;
    return count;
}

static void *allocate(void *unused, size_t size_bytes)
{
    (void)unused;
    return world_alloc(size_bytes);
}

static void leave(void *unused, void *memory)
{
    (void)unused, (void)memory;
}

static struct row decode(const struct batch_row *stored)
{
    static ProtobufCAllocator allocator = {allocate, leave};
    /* A row has one field, and its tag is in the first byte. */
    struct row row = {*stored, NULL, (Ledger__Row__KindCase)(stored->bytes[0] >> 3)};
    if (row.kind == LEDGER__ROW__KIND_FILE || row.kind == LEDGER__ROW__KIND_SERIES ||
        row.kind == LEDGER__ROW__KIND_VERSION || row.kind == LEDGER__ROW__KIND_LEASE)
        row.decoded = ledger__row__unpack(&allocator, stored->length, stored->bytes);
    return row;
}

void rows_apply(const struct batch *batch)
{
    struct batch_row change;
    for (size_t cursor = 0; batch_next(batch, &cursor, &change);) {
        struct row *row = &rows.at[place_of(change.id)];
        size_t later = (size_t)(rows.at + rows.count - row);
        bool exists = later > 0 && row->stored.id == change.id;
        const Ledger__Row *before = exists ? row->decoded : NULL;
        if (exists && change.length == 0) {
            memmove(row, row + 1, (later - 1) * sizeof *row);
            rows.count--;
        } else if (!exists && change.length > 0) {
            assert(rows.count < COUNT_OF(rows.at));
            memmove(row + 1, row, later * sizeof *row);
            rows.count++;
        }
        if (change.length > 0)
            *row = decode(&change);
        promises_note_row(change.id, before, change.length > 0 ? row->decoded : NULL);
    }
}

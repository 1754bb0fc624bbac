#include "client-lib/store/s3/parts.h"

#include <sys/param.h>

#define SMALL_PART_BYTES (16 * MIB)
#define LARGE_PART_BYTES (288 * MIB)

enum { SMALL_PARTS = 6400 };

uint64_t s3_part_bytes(uint64_t size_bytes)
{
    uint64_t part_bytes = SMALL_PART_BYTES;
    while (size_bytes / part_bytes >= S3_MOST_PARTS)
        part_bytes *= 2;
    return part_bytes;
}

uint64_t s3_stream_part_bytes(unsigned number)
{
    return number <= SMALL_PARTS ? SMALL_PART_BYTES : LARGE_PART_BYTES;
}

unsigned s3_stream_slots(uint64_t part_bytes, unsigned workers)
{
    return MIN(workers, part_bytes == SMALL_PART_BYTES ? S3_MOST_SLOTS : 2);
}

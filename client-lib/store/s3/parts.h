/* How an upload is cut into parts. AWS allows 10,000, of 5 MiB to 5 GiB. No I/O. */
#ifndef S3_PARTS_H
#define S3_PARTS_H

#include <stdint.h>

#define MIB (UINT64_C(1) << 20)
#define S3_MOST_FILE_BYTES (UINT64_C(5) << 40)

enum { S3_MOST_PARTS = 10000 };

/* The size of all parts but the last, for a file of known size. It suits digest_add_part(). */
uint64_t s3_part_bytes(uint64_t size_bytes);

/* A stream's length is not known, and each part on its way takes memory. So its parts are small for
 * the first 100 GiB, and then large enough to pass 1 TiB. Parts count from 1. */
uint64_t s3_stream_part_bytes(unsigned number);

/* How many parts of that size a stream holds at once: no more than 256 MiB of small ones, and two
 * large ones. */
unsigned s3_stream_slots(uint64_t part_bytes, unsigned workers);

enum { S3_MOST_SLOTS = 15 };

#endif

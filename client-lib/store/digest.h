/* Computes a seal from bytes as they pass, in bounded memory, and judges a file by one. */
#ifndef STORE_DIGEST_H
#define STORE_DIGEST_H

#include "client-lib/store/store.h"
#include "proto/common/buffer.h"

#include <openssl/evp.h>

/* Owns the chunk tables of finished digests. Starts zeroed, and any thread may add to it. */
struct chunk_tables {
    struct kept_table *_Atomic newest;
};

void chunk_tables_free(struct chunk_tables *tables);

/* Makes a copy of `text` that lasts as long as the tables do. NULL when out of memory. */
const char *chunk_tables_keep_text(struct chunk_tables *tables, const char *text);

/* The size of the chunks of a file of this size: a power of two, which never falls as a file grows.
 *
 *     File, up to   16 MiB   64 MiB    512 MiB   2 GiB   8 GiB   32 GiB   128 GiB   1 TiB
 *     Chunk         64 KiB   256 KiB   1 MiB     2 MiB   4 MiB   8 MiB    16 MiB    128 MiB
 *     Table         1 KiB    1 KiB     2 KiB     4 KiB   8 KiB   16 KiB   32 KiB    32 KiB */
uint64_t chunk_bytes_for(uint64_t size_bytes);

struct digest {
    uint64_t size_bytes;
    uint64_t chunk_bytes;
    struct buffer crcs;          /* A uint32_t for each full chunk. */
    uint32_t tail_crc;           /* Of the bytes after those. */
    struct chunk_tables *tables; /* Where the table will be kept. */
    EVP_MD_CTX *sha256;          /* NULL unless asked for. */
    bool failed;                 /* OpenSSL refused some bytes. */
};

/* If `tables` is NULL the seal gets no chunk table. Whatever the result, digest_free() ends it.
 * That is also safe on a zeroed digest. */
enum status digest_start(struct digest *digest, bool with_sha256, struct chunk_tables *tables,
                         struct error *error);
void digest_add(struct digest *digest, const void *bytes, size_t count);

/* As digest_add() of the bytes that `part` seals, for a file whose parts were moved in parallel.
 * The digest must have no SHA-256. The part must have its table, unless it is a single chunk, and
 * start at a multiple of chunk_bytes_for() its own size. That holds if all parts but the last have
 * one size, which is a multiple of chunk_bytes_for() itself, and the last is no larger. */
void digest_add_part(struct digest *digest, const struct seal *part);
enum status digest_finish(struct digest *digest, struct seal *seal, struct error *error);
void digest_free(struct digest *digest);

/* The standard CRC32C of one run of bytes. */
uint32_t digest_crc32c(const void *bytes, size_t count);

/* Sets the verdict and its detail. Returns STATUS_OK, since a verdict is not a failed call. */
PRINTF_LIKE(3)
enum status verdict_set(struct store_file *file, enum store_verdict verdict, const char *format,
                        ...);
enum status verdict_whole(struct store_file *file);

/* Sets `verdict`, with a detail such as "1.2 GiB of 4.0 GiB, still open" if it is STORE_PENDING. */
enum status verdict_of_size(struct store_file *file, enum store_verdict verdict,
                            uint64_t found_bytes);

/* STORE_WHOLE if `found` matches the file's seal, and STORE_MISMATCH, saying how, if not. */
enum status verdict_of_seal(struct store_file *file, const struct seal *found);

#endif

/* Computes a seal from bytes as they pass, in constant memory, and judges a file by one. */
#ifndef STORE_DIGEST_H
#define STORE_DIGEST_H

#include "client-lib/store/store.h"

#include <openssl/evp.h>

struct digest {
    uint64_t size_bytes;
    uint32_t crc_state;
    EVP_MD_CTX *sha256; /* NULL unless asked for. */
    bool failed;        /* OpenSSL refused some bytes. */
};

/* Whatever the result, digest_free() ends it. That is also safe on a zeroed digest. */
enum status digest_start(struct digest *digest, bool with_sha256, struct error *error);
void digest_add(struct digest *digest, const void *bytes, size_t count);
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

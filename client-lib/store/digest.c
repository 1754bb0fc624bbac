/* Seals: a CRC32C for each chunk, which combine into that of the file, and SHA-256 by OpenSSL. */
#include "client-lib/store/digest.h"

#include "proto/common/bounds.h"
#include "proto/common/crc32c.h"
#include "proto/common/text.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* A small chunk makes a small read cheap, and a short table spares the server, which holds every
 * table in memory. So a table has at most 256 entries until its chunks reach 512 KiB. From there
 * the two grow together, which keeps a chunk of a huge file small enough for a reader to hold. */
enum { LEAST_CHUNK_BYTES = 64 * 1024, USUAL_CHUNKS = 256, CHUNK_BYTES_PER_ENTRY = 2048 };

static bool chunks_suffice(uint64_t chunk_bytes, uint64_t size_bytes)
{
    uint64_t most = MIN(MAX(chunk_bytes / CHUNK_BYTES_PER_ENTRY, USUAL_CHUNKS), MAX_SEAL_CHUNKS);
    return size_bytes == 0 || (size_bytes - 1) / chunk_bytes < most;
}

uint64_t chunk_bytes_for(uint64_t size_bytes)
{
    uint64_t chunk_bytes = LEAST_CHUNK_BYTES;
    while (!chunks_suffice(chunk_bytes, size_bytes))
        chunk_bytes *= 2;
    return chunk_bytes;
}

struct kept_table {
    struct kept_table *older;
    uint32_t crcs[];
};

void chunk_tables_free(struct chunk_tables *tables)
{
    for (struct kept_table *table = atomic_exchange(&tables->newest, NULL), *older; table;
         table = older) {
        older = table->older;
        free(table);
    }
}

static void *keep_bytes(struct chunk_tables *tables, size_t size_bytes)
{
    struct kept_table *kept = malloc(sizeof *kept + size_bytes);
    if (!kept)
        return NULL;
    kept->older = atomic_exchange(&tables->newest, kept);
    return kept->crcs;
}

const char *chunk_tables_keep_text(struct chunk_tables *tables, const char *text)
{
    char *copy = keep_bytes(tables, strlen(text) + 1);
    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

uint32_t digest_crc32c(const void *bytes, size_t count)
{
    return crc32c_extend(0, bytes, count);
}

enum status digest_start(struct digest *digest, bool with_sha256, struct chunk_tables *tables,
                         struct error *error)
{
    *digest = (struct digest){.chunk_bytes = LEAST_CHUNK_BYTES, .tables = tables};
    if (!with_sha256)
        return STATUS_OK;
    digest->sha256 = EVP_MD_CTX_new();
    if (!digest->sha256 || !EVP_DigestInit_ex(digest->sha256, EVP_sha256(), NULL))
        return error_no_memory(error);
    return STATUS_OK;
}

static uint32_t *full_chunks(const struct digest *digest, size_t *count)
{
    *count = digest->crcs.length / sizeof(uint32_t);
    return (uint32_t *)digest->crcs.bytes;
}

static uint64_t tail_bytes(const struct digest *digest)
{
    return digest->size_bytes % digest->chunk_bytes;
}

/* Doubles the chunks, by merging neighbours, until the table has room for `count` more bytes. */
static void make_room(struct digest *digest, uint64_t count)
{
    while (!chunks_suffice(digest->chunk_bytes, digest->size_bytes + count)) {
        size_t full;
        uint32_t *crcs = full_chunks(digest, &full);
        for (size_t i = 0; i < full / 2; i++)
            crcs[i] = crc32c_of_chunks(&crcs[2 * i], 2, digest->chunk_bytes);
        if (full % 2)
            digest->tail_crc = crc32c_combine(crcs[full - 1], digest->tail_crc, tail_bytes(digest));
        digest->crcs.length = full / 2 * sizeof *crcs;
        digest->chunk_bytes *= 2;
    }
}

/* Takes `crc` as that of the tail with `count` more bytes, which end within its chunk. */
static void grow_tail(struct digest *digest, uint32_t crc, uint64_t count)
{
    assert(count > 0 && tail_bytes(digest) + count <= digest->chunk_bytes);
    digest->size_bytes += count;
    bool is_full = tail_bytes(digest) == 0;
    digest->tail_crc = is_full ? 0 : crc;
    if (is_full)
        buffer_append(&digest->crcs, &crc, sizeof crc);
}

void digest_add(struct digest *digest, const void *bytes, size_t count)
{
    make_room(digest, count);
    for (size_t done = 0, step; done < count; done += step) {
        step = (size_t)MIN(count - done, digest->chunk_bytes - tail_bytes(digest));
        grow_tail(digest, crc32c_extend(digest->tail_crc, (const char *)bytes + done, step), step);
    }
    if (digest->sha256 && !EVP_DigestUpdate(digest->sha256, bytes, count))
        digest->failed = true;
}

void digest_add_part(struct digest *digest, const struct seal *part)
{
    const struct chunk_table *table = &part->chunks;
    uint64_t chunk_bytes = chunk_bytes_for(part->size_bytes);
    assert(!digest->sha256 && digest->size_bytes % chunk_bytes == 0);
    assert(table->count ? table->chunk_bytes == chunk_bytes : part->size_bytes <= chunk_bytes);
    make_room(digest, part->size_bytes);
    for (uint64_t done = 0, step; done < part->size_bytes; done += step) {
        step = MIN(part->size_bytes - done, chunk_bytes);
        uint32_t crc = table->count ? table->crcs[done / chunk_bytes] : part->crc32c;
        grow_tail(digest, crc32c_combine(digest->tail_crc, crc, step), step);
    }
}

static enum status keep_table(const struct digest *digest, struct chunk_table *table,
                              struct error *error)
{
    size_t full;
    const uint32_t *crcs = full_chunks(digest, &full);
    uint32_t *kept = keep_bytes(digest->tables, (full + 1) * sizeof *crcs);
    if (!kept)
        return error_no_memory(error);
    memcpy(kept, crcs, full * sizeof *crcs);
    kept[full] = digest->tail_crc;
    *table =
        (struct chunk_table){digest->chunk_bytes, (uint32_t)full + (tail_bytes(digest) > 0), kept};
    return STATUS_OK;
}

enum status digest_finish(struct digest *digest, struct seal *seal, struct error *error)
{
    if (digest->crcs.failed)
        return error_no_memory(error);
    size_t full;
    const uint32_t *crcs = full_chunks(digest, &full);
    assert(full == digest->size_bytes / digest->chunk_bytes);
    uint32_t crc = crc32c_combine(crc32c_of_chunks(crcs, full, digest->chunk_bytes),
                                  digest->tail_crc, tail_bytes(digest));
    *seal = (struct seal){digest->size_bytes, crc, digest->sha256 != NULL};
    if (digest->failed ||
        (digest->sha256 && !EVP_DigestFinal_ex(digest->sha256, seal->sha256, NULL)))
        return error_set(error, STATUS_IO, "OpenSSL failed to compute a SHA-256");
    bool has_table = digest->tables && digest->size_bytes > digest->chunk_bytes;
    return has_table ? keep_table(digest, &seal->chunks, error) : STATUS_OK;
}

void digest_free(struct digest *digest)
{
    EVP_MD_CTX_free(digest->sha256);
    digest->sha256 = NULL;
    buffer_free(&digest->crcs);
}

bool seal_matches(const struct seal *a, const struct seal *b)
{
    if (a->size_bytes != b->size_bytes || a->crc32c != b->crc32c)
        return false;
    return !a->has_sha256 || !b->has_sha256 || memcmp(a->sha256, b->sha256, sizeof a->sha256) == 0;
}

enum status verdict_set(struct store_file *file, enum store_verdict verdict, const char *format,
                        ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_vformat(file->detail, sizeof file->detail, format, arguments);
    va_end(arguments);
    file->verdict = verdict;
    return STATUS_OK;
}

enum status verdict_whole(struct store_file *file)
{
    file->verdict = STORE_WHOLE;
    file->detail[0] = '\0';
    return STATUS_OK;
}

enum status verdict_of_size(struct store_file *file, enum store_verdict verdict,
                            uint64_t found_bytes)
{
    assert(verdict != STORE_WHOLE);
    uint64_t sealed_bytes = file->seal.size_bytes;
    struct phrase found = text_of_size(found_bytes), sealed = text_of_size(sealed_bytes);
    const char *state = verdict == STORE_PENDING ? ", still open" : "";
    /* Rounding must not hide the difference. */
    if (found_bytes != sealed_bytes && strcmp(found.text, sealed.text) == 0)
        return verdict_set(file, verdict, "%" PRIu64 " of %" PRIu64 " bytes%s", found_bytes,
                           sealed_bytes, state);
    return verdict_set(file, verdict, "%s %s %s%s", found.text,
                       found_bytes > sealed_bytes ? "instead of" : "of", sealed.text, state);
}

enum status verdict_of_seal(struct store_file *file, const struct seal *found)
{
    if (found->size_bytes != file->seal.size_bytes)
        return verdict_of_size(file, STORE_MISMATCH, found->size_bytes);
    if (file->learns_seal)
        file->seal = *found;
    if (found->crc32c != file->seal.crc32c)
        return verdict_set(file, STORE_MISMATCH,
                           "the right length, but checksum %08" PRIx32 " instead of %08" PRIx32,
                           found->crc32c, file->seal.crc32c);
    if (!seal_matches(found, &file->seal))
        return verdict_set(file, STORE_MISMATCH, "the right length, but another SHA-256 checksum");
    return verdict_whole(file);
}

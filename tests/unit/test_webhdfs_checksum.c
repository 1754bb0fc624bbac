/* HDFS's file checksum, against values that HDFS itself gives. */
#include "client-lib/store/webhdfs/checksum.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include <cmocka.h>

enum { MIB = 1024 * 1024 };

static void expect_digest(const void *bytes, size_t count, size_t step, const char *expected)
{
    struct checksum checksum;
    uint8_t digest[CHECKSUM_DIGEST_BYTES];
    char hex[2 * sizeof digest + 1];
    checksum_start(&checksum, MIB);
    for (size_t done = 0; done < count; done += step)
        checksum_add(&checksum, (const char *)bytes + done, MIN(step, count - done));
    assert_true(checksum_finish(&checksum, digest));
    checksum_free(&checksum);
    for (size_t i = 0; i < sizeof digest; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    assert_string_equal(hex, expected);
}

/* From the tests of Hadoop, and of the Go client colinmarc/hdfs. */
static void short_files_match_published_values(void **state)
{
    (void)state;
    static const char line[] = "12345678901234\n";
    char lines[8 * 15];
    for (size_t i = 0; i < sizeof lines; i++)
        lines[i] = line[i % 15];
    expect_digest("", 0, 1, "70bc8f4b72a86921468bf8e8441dce51");
    expect_digest("bar\n", 4, 4, "27c076e4987344253650d3335a5d08ce");
    expect_digest("Test content", 12, 5, "1b9c0a445fed3c0bf1e1aa7438d96b15");
    expect_digest(lines, 15, 15, "7267e9528002723a30939aefc238d665");
    expect_digest(lines, 30, 15, "fc09371298117c4943cf089b4bd79c96");
    expect_digest(lines, 60, 15, "009476431d851dd7b0a8d057a404d7b9");
    expect_digest(lines, 120, 15, "a58cdc3c0967fc8cddb7fed5960d06f2");
}

static void blocks_are_summed_alike_however_the_bytes_arrive(void **state)
{
    (void)state;
    static uint8_t bytes[4 * MIB + 1];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)(i % 251);
    static const size_t steps[] = {7, 511, 512, 513, MIB - 1, sizeof bytes};
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        expect_digest(bytes, MIB, steps[i], "5308c3e1a769f0720d623f114382e545");
        expect_digest(bytes, MIB + 1, steps[i], "745e83782217476516c5d6f59dae93f0");
        expect_digest(bytes, 2 * MIB + 1, steps[i], "97055526166474320b19b915e045c088");
        expect_digest(bytes, 4 * MIB + 1, steps[i], "5a848153ecbadd027e2d197e11f2494c");
    }
}

static void a_block_size_that_splits_a_chunk_gives_no_checksum(void **state)
{
    (void)state;
    for (uint64_t block_bytes = 0; block_bytes <= 1000; block_bytes += 1000) {
        struct checksum checksum;
        uint8_t digest[CHECKSUM_DIGEST_BYTES];
        checksum_start(&checksum, block_bytes);
        checksum_add(&checksum, "x", 1);
        assert_false(checksum_finish(&checksum, digest));
        checksum_free(&checksum);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(short_files_match_published_values),
        cmocka_unit_test(blocks_are_summed_alike_however_the_bytes_arrive),
        cmocka_unit_test(a_block_size_that_splits_a_chunk_gives_no_checksum),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

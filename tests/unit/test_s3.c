/* How files and streams are cut into parts, at sizes that no test can upload, and S3's times. */
#include "client-lib/store/digest.h"
#include "client-lib/store/s3/parts.h"
#include "client-lib/store/s3/xml.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/param.h>

#include <cmocka.h>

#define GIB (1024 * MIB)

static void any_file_fits_in_the_parts_that_aws_allows(void **state)
{
    (void)state;
    for (uint64_t size = 1; size <= S3_MOST_FILE_BYTES; size += size / 7 + 1) {
        uint64_t part = s3_part_bytes(size);
        assert_in_range(part, 5 * MIB, 5 * GIB);
        assert_in_range(howmany(size, part), 1, S3_MOST_PARTS);
        assert_int_equal(part % chunk_bytes_for(part), 0);
    }
}

static void a_stream_passes_1_tib_and_holds_256_mib_at_most_up_to_100_gib(void **state)
{
    (void)state;
    uint64_t total = 0;
    for (unsigned number = 1; number <= S3_MOST_PARTS; number++) {
        uint64_t part = s3_stream_part_bytes(number);
        assert_in_range(part, 5 * MIB, 5 * GIB);
        assert_in_range(part * s3_stream_slots(part, 64), part,
                        (total < 100 * GIB ? 256 : 576) * MIB);
        total += part;
    }
    assert_int_equal(total / GIB, 1112);
}

static void times_are_read_in_any_zone(void **state)
{
    (void)state;
    assert_int_equal(xml_time_ms("2001-09-09T01:46:40Z"), 1000000000000);
    assert_int_equal(xml_time_ms("2001-09-09T01:46:40.25Z"), 1000000000250);
    assert_int_equal(xml_time_ms("2001-09-09T03:46:40.123456+02:00"), 1000000000123);
    assert_int_equal(xml_time_ms("yesterday"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_file_fits_in_the_parts_that_aws_allows),
        cmocka_unit_test(a_stream_passes_1_tib_and_holds_256_mib_at_most_up_to_100_gib),
        cmocka_unit_test(times_are_read_in_any_zone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

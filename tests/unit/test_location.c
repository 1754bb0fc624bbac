/* One file has one name, however it is spelt. */
#include "client-lib/src/location/location.h"
#include "proto/common/bounds.h"

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

static Wire__Cluster prod = {.name = "prod",
                             .n_authorities = 2,
                             .authorities = (char *[]){"nn1", "shared:8020"},
                             .n_webhdfs = 1,
                             .webhdfs = (char *[]){"http://web.example:9870/"}};
static Wire__Cluster lab = {
    .name = "lab", .n_authorities = 2, .authorities = (char *[]){"nn1:9000", "[::1]"}};
static Wire__Cluster *clusters[] = {&prod, &lab};
static const Wire__Welcome NO_CLUSTER = {0};
static const Wire__Welcome ONE_CLUSTER = {.n_clusters = 1, .clusters = clusters};
static const Wire__Welcome TWO_CLUSTERS = {.n_clusters = 2, .clusters = clusters};

static void expect_key(const Wire__Welcome *welcome, const char *text, const char *key)
{
    struct location location;
    struct error error;
    if (location_resolve(welcome, text, &location, &error))
        fail_msg("%s: %s", text, error.message);
    assert_string_equal(location.key, key);
    location_free(&location);
}

static void expect_refusal(const Wire__Welcome *welcome, const char *text, enum status status,
                           const char *words)
{
    struct location location;
    struct error error;
    assert_int_equal(location_resolve(welcome, text, &location, &error), status);
    if (!strstr(error.message, words))
        fail_msg("\"%s\" lacks \"%s\"", error.message, words);
    location_free(&location);
}

static void every_hdfs_url_means_the_one_cluster(void **state)
{
    (void)state;
    const char *spellings[] = {"hdfs:///a/b",         "hdfs:/a/b",
                               "HDFS://nn:8020/a/b/", "webhdfs://me@nn:9870//a/./b",
                               "hdfs://x/../a/b",     "swebhdfs://[::1]:9871/a/c/../b"};
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
        expect_key(&NO_CLUSTER, spellings[i], "hdfs:///a/b");
        expect_key(&ONE_CLUSTER, spellings[i], "hdfs:///a/b");
    }
    expect_key(&NO_CLUSTER, "hdfs://nn", "hdfs:///");
    expect_refusal(&NO_CLUSTER, "hdfs:///.reserved/raw/a", STATUS_INVALID, "second name");
}

static void several_clusters_are_told_apart(void **state)
{
    (void)state;
    expect_key(&TWO_CLUSTERS, "hdfs://prod/a", "hdfs://prod/a");
    expect_key(&TWO_CLUSTERS, "hdfs://me@NN1:8020/a", "hdfs://prod/a");
    expect_key(&TWO_CLUSTERS, "webhdfs://web.example:9870/a", "hdfs://prod/a");
    expect_key(&TWO_CLUSTERS, "hdfs://nn1:9000/a", "hdfs://lab/a");
    expect_key(&TWO_CLUSTERS, "hdfs://[::1]:8020/a", "hdfs://lab/a");
    expect_refusal(&TWO_CLUSTERS, "hdfs://shared:1/a", STATUS_CONFIG, "(prod, lab)");
    expect_refusal(&TWO_CLUSTERS, "hdfs:///a", STATUS_CONFIG, "several");
}

static void hdfs_keeps_a_colon_escaped(void **state)
{
    (void)state;
    struct location location;
    struct error error;
    assert_int_equal(location_resolve(&ONE_CLUSTER, "WebHDFS://Nn:1/at 10:30", &location, &error),
                     STATUS_OK);
    assert_string_equal(location.scheme, "webhdfs");
    assert_string_equal(location.authority, "Nn:1");
    assert_string_equal(location.prefix, "webhdfs://Nn:1");
    assert_string_equal(location.key, "hdfs:///at 10%3A30");
    assert_string_equal(location.real_key, "hdfs:///at 10:30");
    assert_ptr_equal(location.cluster, &prod);
    char *name = location_stored_name(&location, "a:b/c");
    assert_string_equal(name, "a%3Ab/c");
    free(name);
    location_free(&location);
}

static void s3_goes_by_bucket_and_server(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"", "eu-west-1", "s3://b/a:b"},
        {"https://s3.eu-west-1.amazonaws.com", "", "s3://b/a:b"},
        {"", "cn-north-1", "s3://b@aws-cn/a:b"},
        {"", "us-gov-west-1", "s3://b@aws-us-gov/a:b"},
        {"https://RGW.lab:443/", "", "s3://b@rgw.lab/a:b"},
        {"http://rgw.lab:7480/s3", "", "s3://b@rgw.lab:7480~s3/a:b"},
        {"http://amazonaws.com.lab", "", "s3://b@amazonaws.com.lab/a:b"},
    };
    clearenv();
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        setenv("AWS_ENDPOINT_URL", cases[i][0], 1);
        setenv("AWS_REGION", cases[i][1], 1);
        expect_key(&NO_CLUSTER, "copyhold+s3://b//a:b/", cases[i][2]);
    }
    expect_key(&NO_CLUSTER, "s3://b@aws/a", "s3://b/a");
    setenv("COPYHOLD_S3_NAME", "Lab", 1);
    expect_key(&NO_CLUSTER, "s3://b", "s3://b@lab/");
    expect_refusal(&NO_CLUSTER, "s3:///a", STATUS_INVALID, "s3://bucket/path");
    expect_refusal(&NO_CLUSTER, "s3:bucket/a", STATUS_INVALID, "s3://bucket/path");
}

static void sftp_goes_by_host_and_port(void **state)
{
    (void)state;
    expect_key(&NO_CLUSTER, "sftp://me@Head:22/a:b/", "sftp://head/a:b");
    expect_key(&NO_CLUSTER, "sftp://head:02222/a", "sftp://head:2222/a");
    expect_key(&NO_CLUSTER, "sftp://[FE80::1]:22/a", "sftp://[fe80::1]/a");
    expect_refusal(&NO_CLUSTER, "sftp:///a", STATUS_INVALID, "host[:port]");
    expect_refusal(&NO_CLUSTER, "sftp://head:65536/a", STATUS_INVALID, "host[:port]");
    expect_refusal(&NO_CLUSTER, "sftp://head/~/a", STATUS_INVALID, "full path");
}

static void expect_beneath(const char *top, const char *text, const char *relative)
{
    char key[PATH_MAX + 64];
    snprintf(key, sizeof key, "%s/%s", top, relative);
    expect_key(&NO_CLUSTER, text, key);
}

static void links_are_followed_as_the_kernel_would(void **state)
{
    (void)state;
    char scratch[] = "/tmp/copyhold-location-XXXXXX", top[PATH_MAX];
    assert_true(mkdtemp(scratch) && chdir(scratch) == 0 && getcwd(top, sizeof top));
    assert_true(mkdir("a", 0700) == 0 && mkdir("a/b", 0700) == 0);
    const char *links[][2] = {
        {"a/b", "deep"}, {"deep/new", "dangling"}, {top, "top"}, {"loop", "loop"}};
    for (size_t i = 0; i < 4; i++)
        assert_int_equal(symlink(links[i][0], links[i][1]), 0);

    expect_beneath(top, ".//a/./b/", "a/b");
    expect_beneath(top, "deep/../x", "a/x");
    expect_beneath(top, "top/top/dangling", "a/b/new");
    expect_beneath(top, "no/such/../../deep/x", "a/b/x");
    expect_beneath(top, "at:/x", "at:/x");
    expect_refusal(&NO_CLUSTER, "loop/x", STATUS_INVALID, "symbolic links");

    for (size_t i = 0; i < 4; i++)
        unlink(links[i][1]);
    assert_true(rmdir("a/b") == 0 && rmdir("a") == 0 && chdir("/") == 0 && rmdir(scratch) == 0);
    expect_key(&NO_CLUSTER, "no-such-file", "/no-such-file");
    expect_key(&NO_CLUSTER, "../..", "/");
    expect_key(&NO_CLUSTER, "file://localhost/no-such/%41", "/no-such/%41");
    expect_key(&NO_CLUSTER, "file:/no-such", "/no-such");
}

static void bad_paths_are_refused_by_cause(void **state)
{
    (void)state;
    expect_refusal(&NO_CLUSTER, "", STATUS_INVALID, "empty");
    expect_refusal(&NO_CLUSTER, NULL, STATUS_INVALID, "NULL");
    expect_refusal(&NO_CLUSTER, "s3a://bucket/a", STATUS_INVALID, "\"s3a\" is not supported");
    expect_refusal(&NO_CLUSTER, "file://data/a", STATUS_INVALID, "three slashes");
    expect_refusal(&NO_CLUSTER, "/no-such/\xff", STATUS_INVALID, "not UTF-8");
    static char huge[3 * MAX_PATH_BYTES];
    for (size_t length = MAX_PATH_BYTES + 1; length < sizeof huge; length += MAX_PATH_BYTES) {
        memset(huge, 'a', length);
        *huge = '/';
        expect_refusal(&NO_CLUSTER, huge, STATUS_INVALID, "limit of 8000");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_hdfs_url_means_the_one_cluster),
        cmocka_unit_test(several_clusters_are_told_apart),
        cmocka_unit_test(hdfs_keeps_a_colon_escaped),
        cmocka_unit_test(sftp_goes_by_host_and_port),
        cmocka_unit_test(s3_goes_by_bucket_and_server),
        cmocka_unit_test(links_are_followed_as_the_kernel_would),
        cmocka_unit_test(bad_paths_are_refused_by_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

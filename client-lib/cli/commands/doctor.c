/* doctor: checks each thing that a job depends on, and says how to mend what is wrong. */
#include "client-lib/cli/base/output.h"
#include "client-lib/cli/commands/commands.h"
#include "client-lib/cli/exec/exec.h"
#include "client-lib/cli/reports/report.h"
#include "proto/common/clock.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { DEFAULT_WAIT_MS = 5000, TOLERATED_SKEW_MS = 2000, PROBE_BYTES = 1 << 16 };

/* Takes `detail`, which is from format(). */
static void tell(struct cli_call *call, const char *check, const char *result, char *detail,
                 const char *remedy)
{
    json_array_append_new(json_object_get(call->result, "checks"),
                          json_pack("{sssssoss}", "check", check, "result", result, "detail",
                                    output_string(detail), "remedy", remedy));
    if (!call_has(call, OPTION_JSON)) {
        output_line("%-8s %-8s %s", check, result, detail);
        if (*remedy)
            output_line("%-17s %s", "", remedy);
        fflush(stdout);
    }
    free(detail);
}

/* Reports the last error. */
static void tell_failure(struct cli_call *call, const char *check, copyhold_status status,
                         const char *remedy)
{
    tell(call, check, "failed", format("%s", copyhold_last_error()), remedy);
    call_record(call, fail(status, "the %s check failed", check));
}

/* The file that the library will read, and in *source what chose it. To be freed. */
static char *find_connect_file(const struct cli_call *call, const char **source)
{
    const char *given = call->options[OPTION_CONNECT].text, *home = getenv("HOME");
    *source = given ? "--connect" : "COPYHOLD_CONNECT";
    if (!given)
        given = getenv("COPYHOLD_CONNECT");
    if (given && *given)
        return format("%s", given);
    *source = "default";
    char *path = format("%s/.config/copyhold/connect", home ? home : "");
    if (access(path, F_OK) == 0)
        return path;
    free(path);
    return format("/etc/copyhold/connect");
}

static bool check_connect_file(struct cli_call *call)
{
    const char *source;
    char *path = find_connect_file(call, &source);
    struct stat facts;
    bool readable = access(path, R_OK) == 0 && stat(path, &facts) == 0;
    if (!readable)
        tell_failure(call, "connect",
                     fail(COPYHOLD_CONFIG, "%s (%s): %s", path, source, strerror(errno)),
                     "Start `copyhold-server --state DIR`, and set COPYHOLD_CONNECT=DIR/connect.");
    else if (facts.st_mode & S_IRWXO)
        tell(call, "connect", "warning", format("%s (%s) is open to every user", path, source),
             "It holds a credential: `chmod 600` it.");
    else
        tell(call, "connect", "ok", format("%s (%s)", path, source), "");
    free(path);
    return readable;
}

static const char *server_remedy(copyhold_status status)
{
    if (status == COPYHOLD_UNREACHABLE)
        return "Check that the server runs and that no firewall hides its port. Other machines "
               "can reach it only if it was started with --listen.";
    if (status == COPYHOLD_DENIED)
        return "The file is of another server, or its user was removed. Ask for a new one.";
    return "Copy the connect file afresh from the server's state directory.";
}

static int64_t wall_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void check_clock(struct cli_call *call, int64_t server_ms, int64_t asked_ms,
                        int64_t answered_ms)
{
    int64_t behind_ms = server_ms - answered_ms, ahead_ms = asked_ms - server_ms;
    int64_t skew_ms = behind_ms > ahead_ms ? behind_ms : ahead_ms;
    if (skew_ms <= TOLERATED_SKEW_MS)
        tell(call, "clock", "ok",
             format("within %s of the server's", elapsed_phrase(TOLERATED_SKEW_MS).text), "");
    else
        tell(
            call, "clock", "warning",
            format("%s %s the server's", elapsed_phrase(skew_ms).text,
                   behind_ms > ahead_ms ? "behind" : "ahead of"),
            "Leases do not depend on it, but logs, TLS and Kerberos do. Run NTP on both machines.");
}

static bool check_server(struct cli_call *call)
{
    json_t *server;
    copyhold_status status = call_connect(call);
    int64_t asked_ms = wall_ms();
    if (!status)
        status = report_fetch(call, "status", NULL, &server);
    int64_t answered_ms = wall_ms();
    if (status) {
        tell_failure(call, "server", status, server_remedy(status));
        return false;
    }
    tell(call, "server", "ok",
         format("version %s, %s, up %s; answered in %s", field_text(server, "version"),
                field_text(server, "role"), field_duration(server, "uptime_ms").text,
                elapsed_phrase(answered_ms - asked_ms).text),
         "");
    check_clock(call, field_number(server, "time_ms"), asked_ms, answered_ms);
    json_decref(server);
    return true;
}

static void check_launcher(struct cli_call *call)
{
    copyhold_launch *launch;
    copyhold_status status = copyhold_detect_launcher(&launch);
    if (status) {
        tell_failure(call, "launcher", status,
                     "Mend those variables, or give each command --job, --rank and --world.");
        return;
    }
    const char *remedy = "";
    if (launch->world == COPYHOLD_DEFAULT)
        remedy = "Nothing gives the world size: set COPYHOLD_WORLD, or give --world.";
    else if (launch->world > 1 && !launch->job)
        remedy = "Nothing names the job: set COPYHOLD_JOB, or give --job.";
    tell(call, "launcher", *remedy ? "warning" : "ok",
         format("%s: %s", launch->launcher, launch->explanation), remedy);
    json_object_set_new(call->result, "launcher",
                        json_pack("{sssosisisisi}", "name", launch->launcher, "job",
                                  launch->job ? output_string(launch->job) : json_null(), "rank",
                                  launch->rank, "world", launch->world, "local_rank",
                                  launch->local_rank, "restart", launch->restart));
    copyhold_free(launch);
    if (devices_one_core())
        tell(call, "cpu", "warning", format("this process is confined to one CPU core"),
             "To train faster, " ONE_CORE_REMEDY ".");
}

static copyhold_status round_trip(struct cli_call *call, const char *path)
{
    static unsigned char sent[PROBE_BYTES];
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = (unsigned char)(i % 251);
    copyhold_status status = copyhold_put_bytes(call->session, sent, sizeof sent, path, NULL);
    if (status)
        return status;
    void *received = NULL;
    size_t count;
    status = copyhold_get_bytes(call->session, path, &received, &count, NULL);
    if (!status && (count != sizeof sent || memcmp(sent, received, count) != 0))
        status = fail(COPYHOLD_INCOMPLETE, "%s came back with other bytes", path);
    copyhold_free(received);
    copyhold_status removal = copyhold_remove(call->session, path, NULL);
    return removal ? removal : status;
}

static const char *store_remedy(copyhold_status status)
{
    switch (status) {
    case COPYHOLD_ABSENT:
    case COPYHOLD_INVALID:
        return "Name a folder that exists, as a path or a URL.";
    case COPYHOLD_DENIED:
        return "You need the right to write there, both from the store and from the server.";
    case COPYHOLD_UNREACHABLE:
    case COPYHOLD_CONFIG:
        return "Check the URL's host and port, for HDFS that HADOOP_CONF_DIR is set, and for S3 "
               "that "
               "`aws s3 ls` works.";
    case COPYHOLD_TIMEOUT:
        return "Someone holds a lease there: see `copyhold why`.";
    default:
        return "Check the store's free space, quota and health. If it is only slow, raise --wait.";
    }
}

/* A token that works today is no promise for a job that runs for days. */
static const char *token_advice(const char *folder)
{
    static const char *const variables[] = {"COPYHOLD_HDFS_TOKEN", "HADOOP_TOKEN_FILE_LOCATION",
                                            "HADOOP_TOKEN"};
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        const char *value = getenv(variables[i]);
        if (value && *value && strcasestr(folder, "hdfs:/"))
            return "Copyhold cannot renew a delegation token, which usually lasts a day, or a week "
                   "if YARN renews it. For a longer job, keep a ticket fresh with `kinit -kt`, or "
                   "the file in HADOOP_TOKEN_FILE_LOCATION with `hdfs fetchdt`.";
    }
    return "";
}

/* False if the server is unfit, or could not be tried. */
static bool check_s3_server(struct cli_call *call, const char *folder)
{
    char *text;
    copyhold_status status = copyhold_examine_store(call->session, folder, NULL, &text);
    if (status) {
        tell_failure(call, "store", status, store_remedy(status));
        return false;
    }
    json_t *findings = json_loads(text, 0, NULL), *finding;
    size_t index;
    json_array_foreach (findings, index, finding) {
        const char *check = field_text(finding, "check"), *result = field_text(finding, "result");
        tell(call, check, result, format("%s", field_text(finding, "detail")),
             field_text(finding, "remedy"));
        if (strcmp(result, "failed") == 0 && !status)
            status = call_record(call, fail(COPYHOLD_CONFIG, "the %s check failed", check));
    }
    json_decref(findings);
    copyhold_free(text);
    return !status;
}

static bool is_on_s3(struct cli_call *call, const char *folder)
{
    char *canonical;
    bool is = !copyhold_resolve(call->session, folder, &canonical) &&
              strncmp(canonical, "s3://", strlen("s3://")) == 0;
    copyhold_free(canonical);
    return is;
}

static void check_store(struct cli_call *call)
{
    const char *given = call->operands[0], *folder = given ? given : getenv("TMPDIR");
    if (!folder || !*folder)
        folder = "/tmp";
    bool is_s3 = is_on_s3(call, folder);
    if (is_s3 && !check_s3_server(call, folder))
        return;
    char *path = format("%s/copyhold-doctor-%llx-%d", folder, (long long)wall_ms(), getpid());
    int64_t began_ms = clock_now_ms();
    /* On S3 a folder exists only while something is in it. */
    copyhold_status status = is_s3 ? COPYHOLD_OK : copyhold_stat(call->session, folder, NULL);
    if (!status)
        status = round_trip(call, path);
    if (status)
        tell_failure(call, "store", status, store_remedy(status));
    else
        tell(call, "store", "ok",
             format("put, got and removed a file in %s in %s", folder,
                    elapsed_phrase(clock_now_ms() - began_ms).text),
             given ? token_advice(folder)
                   : "To check the store that your jobs use, name a folder in it.");
    free(path);
}

copyhold_status command_doctor(struct cli_call *call)
{
    if (!call_has(call, OPTION_WAIT))
        call->options[OPTION_WAIT] = (struct option_value){true, NULL, DEFAULT_WAIT_MS};
    json_object_set_new(call->result, "checks", json_array());
    bool connected = check_connect_file(call) && check_server(call);
    check_launcher(call);
    if (connected)
        check_store(call);
    else
        tell(call, "store", "skipped", format("it needs the server"), "");
    return call->status;
}

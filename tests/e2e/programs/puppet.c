/* A client that a test works by hand: a command a line on stdin, and for each a line on stdout with
 * its status and its result or error. Notices go to stderr. SIGUSR1 interrupts the call in hand. */
#include <copyhold.h>

#include <dirent.h>
#include <inttypes.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_WORDS = 8, MAX_LEASES = 16, CHILDREN_AT_ONCE = 4 };

static copyhold_session *session;
static copyhold_job *job;
static copyhold_lease *leases[MAX_LEASES];
static char *words[MAX_WORDS]; /* The command, then its arguments. */
static FILE *result;
static atomic_bool is_interrupted;

static void on_signal(int number)
{
    (void)number;
    is_interrupted = true;
}

static bool interrupted(void *context)
{
    (void)context;
    return atomic_exchange(&is_interrupted, false);
}

static void notice(void *context, const char *text)
{
    (void)context;
    fprintf(stderr, "%s\n", text);
}

static int64_t number(int index)
{
    return words[index] ? strtoll(words[index], NULL, 10) : 0;
}

/* Commands that wait take how long as their first argument. */
#define WAIT (&(copyhold_wait){sizeof(copyhold_wait), number(1), NULL, interrupted, notice})

static copyhold_lease **place_of(uint64_t token)
{
    for (size_t i = 0; i < MAX_LEASES; i++)
        if (copyhold_lease_token(leases[i]) == token)
            return &leases[i];
    abort();
}

static copyhold_status take(copyhold_session *taker, const char *path, copyhold_lease **lease)
{
    copyhold_lease_request request = {sizeof request, &path, 1};
    return copyhold_acquire(taker, &request, lease);
}

static copyhold_status do_connect(void) /* WAIT TTL */
{
    copyhold_session_options options = {sizeof options, .ttl_ms = number(2), .wait = WAIT};
    return copyhold_connect(&options, &session);
}

static copyhold_status do_close(void)
{
    for (size_t i = 0; i < MAX_LEASES; i++) {
        copyhold_release(leases[i]);
        leases[i] = NULL;
    }
    copyhold_leave(job, NULL);
    copyhold_status status = copyhold_close(session);
    job = NULL;
    session = NULL;
    return status;
}

static copyhold_status do_acquire(void) /* WAIT PATH [SHARED [HOLD_LIMIT]] */
{
    const char *path = words[2];
    copyhold_lease_request request = {sizeof request, &path, 1, number(3), number(4), WAIT};
    copyhold_lease **lease = place_of(0);
    copyhold_status status = copyhold_acquire(session, &request, lease);
    fprintf(result, "%" PRIu64, copyhold_lease_token(*lease));
    return status;
}

static copyhold_status do_release(void) /* TOKEN */
{
    copyhold_lease **lease = place_of((uint64_t)number(1));
    copyhold_status status = copyhold_release(*lease);
    *lease = NULL;
    return status;
}

static copyhold_status do_state(void) /* [TOKEN] */
{
    static const char *const names[] = {"valid", "in doubt", "ended"};
    fputs(names[words[1] ? copyhold_lease_state(*place_of((uint64_t)number(1)), NULL)
                         : copyhold_session_state(session)],
          result);
    return COPYHOLD_OK;
}

static copyhold_status do_check(void) /* WAIT TOKEN */
{
    return copyhold_lease_check(*place_of((uint64_t)number(2)), WAIT);
}

static copyhold_status do_revoke(void) /* WAIT TOKEN */
{
    return copyhold_revoke(session, (uint64_t)number(2), WAIT);
}

static copyhold_status do_report(void) /* TOPIC */
{
    char *json;
    copyhold_status status = copyhold_report(session, words[1], NULL, &json);
    fputs(json ? json : "", result);
    copyhold_free(json);
    return status;
}

static copyhold_status do_join(void) /* WAIT [NAME RANK WORLD] */
{
    copyhold_job_options options = COPYHOLD_JOB_OPTIONS_INIT;
    if (words[2])
        options = (copyhold_job_options){sizeof options, words[2], (int32_t)number(3),
                                         (int32_t)number(4)};
    options.wait = WAIT;
    return copyhold_join(session, &options, &job);
}

static copyhold_status do_leave(void) /* [FAILURE] */
{
    copyhold_status status = copyhold_leave(job, words[1]);
    job = NULL;
    return status;
}

static copyhold_status do_barrier(void) /* WAIT NAME */
{
    return copyhold_barrier(job, words[2], WAIT);
}

static copyhold_status do_gather(void) /* WAIT TEXT REPEATS */
{
    size_t length = strlen(words[2]), count = length * (size_t)number(3);
    char *bytes = malloc(count + 1);
    for (size_t i = 0; i < count; i++)
        bytes[i] = words[2][i % length];
    copyhold_value *values;
    copyhold_status status = copyhold_gather(job, "values", bytes, count, &values, WAIT);
    for (int32_t rank = 0; values && rank < copyhold_job_world(job); rank++)
        fprintf(result, "%s,", values[rank].bytes);
    copyhold_free(values);
    free(bytes);
    return status;
}

/* Says that it runs, and then reads from stdin how it is to end. */
static copyhold_status step(void *context, const copyhold_lease *lease)
{
    (void)context, (void)lease;
    char line[16];
    notice(NULL, "running the step");
    fputs("ran", result);
    bool succeeds = fgets(line, sizeof line, stdin) && strcmp(line, "succeed\n") == 0;
    return succeeds ? COPYHOLD_OK : copyhold_fail(COPYHOLD_IO, "the step broke");
}

static copyhold_status do_once(void) /* WAIT KEY */
{
    copyhold_action action = {sizeof action, .run = step};
    return copyhold_once(job, words[2], false, &action, WAIT);
}

static copyhold_status do_put(void) /* WAIT SOURCE DESTINATION */
{
    copyhold_file_options options = {sizeof options, WAIT};
    return copyhold_put(session, words[2], words[3], &options);
}

static copyhold_status do_publish(void) /* WAIT SERIES VERSION SOURCE */
{
    const char *source = words[4];
    copyhold_file_options files = {sizeof files, WAIT};
    copyhold_version_options options = {sizeof options, &files};
    return copyhold_publish(session, words[2], number(3), &source, 1, &options);
}

/* Asks for a shared lease with a struct of SIZE bytes, whose bytes past ours are TAIL. */
static copyhold_status do_sized(void) /* SIZE TAIL */
{
    size_t size = (size_t)number(1), room = size < sizeof size ? sizeof size : size;
    const char *path = "/no-such/sized";
    copyhold_lease_request ours = {size, &path, 1, true};
    void *theirs = malloc(room); /* So that ASan sees a read past its end. */
    memset(theirs, (int)number(2), room);
    memcpy(theirs, &ours, room < sizeof ours ? room : sizeof ours);
    copyhold_status status = copyhold_acquire(session, theirs, place_of(0));
    free(theirs);
    return status;
}

/* Threads */

static pthread_barrier_t both_hold;

struct crossing {
    const char *first, *second;
    copyhold_status status;
    char error[1024];
};

static void *cross(void *argument)
{
    struct crossing *crossing = argument;
    copyhold_lease *first = NULL, *second = NULL;
    crossing->status = take(session, crossing->first, &first);
    pthread_barrier_wait(&both_hold);
    if (crossing->status == COPYHOLD_OK)
        crossing->status = take(session, crossing->second, &second);
    snprintf(crossing->error, sizeof crossing->error, "%s", copyhold_last_error());
    copyhold_release(first);
    copyhold_release(second);
    return NULL;
}

static copyhold_status do_cross(void) /* PATH PATH: two threads take them in opposite orders. */
{
    struct crossing ours = {words[1], words[2]}, theirs = {words[2], words[1]};
    pthread_t thread;
    pthread_barrier_init(&both_hold, NULL, 2);
    pthread_create(&thread, NULL, cross, &theirs);
    cross(&ours);
    pthread_join(thread, NULL);
    fprintf(result, "%d %s%s", ours.status + theirs.status, ours.error, theirs.error);
    return COPYHOLD_OK;
}

/* Forks */

static copyhold_status reap(void)
{
    int status;
    return wait(&status) > 0 && status == 0 ? COPYHOLD_OK
                                            : copyhold_fail(COPYHOLD_IO, "a child failed");
}

static int count_sockets(void)
{
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        char target[64] = "";
        if (readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0)
            count += strncmp(target, "socket:", 7) == 0;
    }
    if (folder)
        closedir(folder);
    return count;
}

/* A child tries its parent's handles, tells stderr what came of it, and ends them. */
static copyhold_status do_fork(void)
{
    if (fork() != 0)
        return reap();
    copyhold_status status = copyhold_lease_check(leases[0], NULL);
    fprintf(stderr, "child: %d sockets, state %d, %d %s\n", count_sockets(),
            copyhold_lease_state(leases[0], NULL), status, copyhold_last_error());
    _exit((int)do_close());
}

static copyhold_status do_forks(void) /* COUNT: each child opens a session of its own. */
{
    copyhold_status status = COPYHOLD_OK;
    for (int64_t i = 0; i < number(1) + CHILDREN_AT_ONCE && status == COPYHOLD_OK; i++) {
        if (i >= CHILDREN_AT_ONCE)
            status = reap();
        if (i < number(1) && fork() == 0) {
            alarm(60);
            copyhold_session *own;
            _exit(copyhold_connect(NULL, &own) || copyhold_close(own));
        }
    }
    return status;
}

/* Exits */

static void close_late(void)
{
    fprintf(stderr, "closed at exit: %d\n", do_close());
}

/* Registered before OpenSSL's own, it runs after that. */
static copyhold_status do_at_exit(void) /* PROGRAM_USES_OPENSSL */
{
    atexit(close_late);
    if (number(1))
        OPENSSL_init_ssl(0, NULL);
    return COPYHOLD_OK;
}

static copyhold_status do_exit(void)
{
    exit(0);
}

/* Reading commands */

static void *obey(void *unused)
{
    /* clang-format off */
#define COMMAND(name) {#name, do_##name}
    static const struct {
        const char *name;
        copyhold_status (*run)(void);
    } commands[] = {
        COMMAND(connect), COMMAND(close),   COMMAND(acquire),  COMMAND(release), COMMAND(state),
        COMMAND(check),   COMMAND(revoke),   COMMAND(report),  COMMAND(join),
        COMMAND(leave),   COMMAND(barrier), COMMAND(gather),   COMMAND(once),    COMMAND(put),
        COMMAND(publish), COMMAND(sized),   COMMAND(cross),    COMMAND(fork),    COMMAND(forks),
        COMMAND(at_exit), COMMAND(exit),
    };
    /* clang-format on */
    char *text;
    size_t length;
    result = open_memstream(&text, &length);
    copyhold_status status = COPYHOLD_INVALID;
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
        if (strcmp(words[0], commands[i].name) == 0)
            status = commands[i].run();
    fclose(result);
    char *line = copyhold_printable(status ? copyhold_last_error() : text);
    printf("%d %s\n", status, line);
    fflush(stdout);
    copyhold_free(line);
    free(text);
    return unused;
}

int main(void)
{
    signal(SIGUSR1, on_signal);
    signal(SIGPIPE, SIG_DFL);
    char line[4096];
    while (fgets(line, sizeof line, stdin)) {
        bool in_new_thread = *line == '&';
        char *rest = line + in_new_thread;
        line[strcspn(line, "\n")] = '\0';
        for (size_t i = 0; i < MAX_WORDS; i++)
            words[i] = strsep(&rest, "\t");
        pthread_t thread;
        if (!in_new_thread)
            obey(NULL);
        else if (pthread_create(&thread, NULL, obey, NULL) || pthread_join(thread, NULL))
            return 1;
    }
    do_close();
    return 0;
}

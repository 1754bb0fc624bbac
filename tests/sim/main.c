/* Runs seeds. docs/internals/testing.md says what is modelled.
 *
 * Seeds run in worker processes, so that even a crash of the code under test names its seed. */
#include "proto/common/text.h"
#include "tests/sim/workloads/workload.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MAX_JOBS = 256,
    LONGEST_RUN_S = 30 * 60,
    MOST_STEPS = 1000 * 1000,
    STUCK_S = 60,       /* Of real time, for a run that never ends a step. */
    ENOUGH_RUNS = 1000, /* For every kind of fault and feat to have occurred. */
};

static const char USAGE[] = "usage: simulate [--first SEED] [--count N] [--jobs N] [--verbose]\n"
                            "       simulate --replay SEED\n";

static const char *const feat_names[] = {
#define X(name, text) text,
    FEAT_TABLE(X)
#undef X
};

struct tally *tally;

static void run(uint64_t seed, bool is_tracing)
{
    static const int64_t ttls_ms[] = {200, 600, 1000, 1000, 3000};
    tally->seed = seed;
    world_begin(seed, is_tracing);
    world.ttl_ms = ANY_OF(ttls_ms);
    promises_begin();
    uploads_begin();
    faults_begin();
    contents_begin();
    locals_begin();
    storage_begin();
    clients_begin();
    servers_begin();
    bool is_over = false;
    workload_start(&is_over);
    while (!is_over) {
        promise(PROGRESS,
                world_step() && world.step < MOST_STEPS &&
                    world.now_us < (int64_t)LONGEST_RUN_S * US_PER_S,
                "the work never finishes");
        promises_check();
        faults_after_step();
    }
    servers_end();
    tally->runs++;
    tally->steps += world.step;
    tally->simulated_ms += (uint64_t)world.now_us / US_PER_MS;
}

struct options {
    uint64_t first, count, jobs;
    bool is_replay, is_verbose;
};

static _Noreturn void work(const struct options *options, uint64_t job)
{
    /* The library reads variables, and a run must not depend on ours. */
    clearenv();
    setenv("USER", "sim", 1);
    for (uint64_t i = job; i < options->count; i += options->jobs) {
        if (tally->runs % 100 == 0)
            alarm(STUCK_S);
        run(options->first + i, options->is_replay);
    }
    exit(EXIT_SUCCESS);
}

static void add_tally(struct tally *sum, const struct tally *part)
{
    sum->runs += part->runs;
    sum->steps += part->steps;
    sum->simulated_ms += part->simulated_ms;
    for (size_t i = 0; i < FAULT_KINDS; i++)
        sum->faults[i] += part->faults[i];
    for (size_t i = 0; i < FEAT_KINDS; i++)
        sum->feats[i] += part->feats[i];
}

static bool report(const struct options *options, const struct tally *sum)
{
    bool is_thorough = true;
    uint64_t faults = 0;
    for (size_t i = 0; i < FAULT_KINDS + FEAT_KINDS; i++) {
        bool is_fault = i < FAULT_KINDS;
        uint64_t count = is_fault ? sum->faults[i] : sum->feats[i - FAULT_KINDS];
        bool is_lacking = count == 0 && sum->runs >= ENOUGH_RUNS;
        if (options->is_verbose || is_lacking)
            printf("%12" PRIu64 "  %s%s\n", count,
                   is_fault ? fault_name((enum fault)i) : feat_names[i - FAULT_KINDS],
                   is_lacking ? ": the runs no longer test this" : "");
        is_thorough &= !is_lacking;
        faults += is_fault ? count : 0;
    }
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    struct timeval cpu;
    timeradd(&usage.ru_utime, &usage.ru_stime, &cpu);
    printf("%" PRIu64 " seeds from %" PRIu64 " kept every promise: %" PRIu64 " steps, %" PRIu64
           " faults, %s simulated in %s of CPU\n",
           sum->runs, options->first, sum->steps, faults,
           text_of_duration((int64_t)sum->simulated_ms).text,
           text_of_duration(cpu.tv_sec * 1000 + cpu.tv_usec / 1000).text);
    return is_thorough;
}

static bool read_options(int count, char **arguments, struct options *options)
{
    static const struct option known[] = {
        {"first", required_argument, NULL, 'f'}, {"count", required_argument, NULL, 'c'},
        {"jobs", required_argument, NULL, 'j'},  {"replay", required_argument, NULL, 'r'},
        {"verbose", no_argument, NULL, 'v'},     {0},
    };
    for (int letter; (letter = getopt_long(count, arguments, "", known, NULL)) != -1;) {
        uint64_t *number = letter == 'c'   ? &options->count
                           : letter == 'j' ? &options->jobs
                                           : &options->first;
        options->is_verbose |= letter == 'v';
        options->is_replay |= letter == 'r';
        if (letter == '?' || (letter != 'v' && !text_to_number(optarg, number)))
            return false;
    }
    if (options->is_replay)
        options->count = options->jobs = 1;
    return optind == count && options->jobs > 0 && options->jobs <= MAX_JOBS;
}

int main(int count, char **arguments)
{
    struct options options = {.count = ENOUGH_RUNS, .jobs = 1};
    if (!read_options(count, arguments, &options)) {
        fputs(USAGE, stderr);
        return STATUS_INVALID;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    struct tally *tallies = mmap(NULL, options.jobs * sizeof *tallies, PROT_READ | PROT_WRITE,
                                 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t workers[MAX_JOBS];
    for (uint64_t job = 0; job < options.jobs; job++) {
        tally = &tallies[job];
        if (tallies == MAP_FAILED || (workers[job] = fork()) < 0) {
            perror("simulate: cannot start a worker");
            return EXIT_FAILURE;
        }
        if (workers[job] == 0)
            work(&options, job);
    }

    int result = EXIT_SUCCESS;
    struct tally sum = {0};
    for (uint64_t job = 0; job < options.jobs; job++) {
        int status;
        waitpid(workers[job], &status, 0);
        add_tally(&sum, &tallies[job]);
        if (status == 0)
            continue;
        result =
            WIFEXITED(status) && WEXITSTATUS(status) == EXIT_BROKEN ? EXIT_BROKEN : EXIT_FAILURE;
        if (result != EXIT_BROKEN)
            printf("a worker crashed, hung or leaked, at or before seed %" PRIu64 "\n",
                   tallies[job].seed);
        if (!options.is_replay)
            printf("to see how: %s --replay %" PRIu64 "\n", arguments[0], tallies[job].seed);
    }
    return result ? result : !report(&options, &sum);
}

/* The table of launchers, and the rules for telling which of several is the innermost. */
#include "client-lib/src/launcher.h"

#include "client-lib/src/api.h"
#include "proto/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Each string but the first two is a variable's name, and may be NULL. */
struct launcher {
    const char *name;
    const char *job_prefix; /* Keeps one launcher's job names apart from another's. */
    const char *rank;       /* The launcher is present if this is set, */
    const char *marker;     /* and this too. */
    const char *world;
    const char *local_rank;
    const char *job;
    const char *step;
    const char *restart;
    const char
        *nonce; /* Tells apart jobs whose names repeat. It is a key, so only a hash is shown. */
    bool may_lack_world;
    /* Why the variables, though set, do not make this process a rank; or NULL. */
    const char *(*objection)(void);
};

/* SLURM numbers its batch, extern and interactive steps from here up. */
#define FIRST_SPECIAL_STEP UINT64_C(0xFFFFFFF0)

static const char *object_to_slurm(void)
{
    uint64_t step;
    const char *text = api_variable("SLURM_STEP_ID");
    if (!text)
        return "SLURM_PROCID is set without SLURM_STEP_ID, as in a batch script outside srun";
    if (*text == '-' || (text_to_number(text, &step) && step >= FIRST_SPECIAL_STEP))
        return "SLURM_STEP_ID names the allocation's own shell, not a step of srun";
    return NULL;
}

static const char *object_to_torque(void)
{
    const char *task = api_variable("PBS_TASKNUM");
    return task && strcmp(task, "1") == 0
               ? "PBS_TASKNUM=1 is the job's script, not a task of pbsdsh"
               : NULL;
}

/* `copyhold exec` sets this run id so that frameworks believe RANK, as they do under torchrun. */
static bool is_imitation(const struct launcher *row)
{
    return row->marker && strcmp(row->marker, "TORCHELASTIC_RUN_ID") == 0 &&
           strcmp(api_variable(row->marker), "copyhold-exec") == 0;
}

static const struct launcher EXEC = {"copyhold", .rank = "COPYHOLD_RANK", .world = "COPYHOLD_WORLD",
                                     .may_lack_world = true};

/* Innermost first. SLURM_NTASKS is not here, because one process may be given it for many.
 * srun --mpi=pmi2 and PALS set PMI_RANK too, so it counts early only with Hydra's own variable. */
static const struct launcher LAUNCHERS[] = {
    {"torchrun", "torchrun", "RANK", "TORCHELASTIC_RUN_ID", "WORLD_SIZE", "LOCAL_RANK",
     "TORCHELASTIC_RUN_ID", .restart = "TORCHELASTIC_RESTART_COUNT"},
    {"env", NULL, "RANK", NULL, "WORLD_SIZE", "LOCAL_RANK"},
    {"openmpi", "openmpi", "OMPI_COMM_WORLD_RANK", NULL, "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK", "PMIX_NAMESPACE",
     .nonce = "OMPI_MCA_orte_precondition_transports"},
    {"mpich", NULL, "PMI_RANK", "MPI_LOCALRANKID", "PMI_SIZE", "MPI_LOCALRANKID"},
    {"pals", "pbs", "PALS_RANKID", NULL, "PMI_SIZE", "PALS_LOCAL_RANKID", "PBS_JOBID",
     .may_lack_world = true},
    {"jsrun", "lsf", "JSM_NAMESPACE_RANK", NULL, "JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_LOCAL_RANK",
     "LSB_JOBID"},
    {"srun", "slurm", "SLURM_PROCID", NULL, "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_JOB_ID",
     "SLURM_STEP_ID", "SLURM_RESTART_COUNT", .objection = object_to_slurm},
    {"pmi", NULL, "PMI_RANK", NULL, "PMI_SIZE"},
    {"pbsdsh", "pbs", "PBS_VNODENUM", NULL, "PBS_NP", NULL, "PBS_JOBID", .may_lack_world = true,
     .objection = object_to_torque},
    {"kubernetes", NULL, "JOB_COMPLETION_INDEX", .may_lack_world = true},
};

/* These name the job for a launcher that does not. Not by step: each node may have its own. */
static const struct launcher SCHEDULERS[] = {
    {.job_prefix = "slurm", .job = "SLURM_JOB_ID", .restart = "SLURM_RESTART_COUNT"},
    {.job_prefix = "pbs", .job = "PBS_JOBID"},
    {.job_prefix = "lsf", .job = "LSB_JOBID"},
};

#define COUNT(array) (sizeof(array) / sizeof *(array))

static const char *value_of(const char *name)
{
    return name ? api_variable(name) : NULL;
}

/* Returns false if the text did not fit. */
__attribute__((format(printf, 3, 4))) static bool append(char *text, size_t size,
                                                         const char *format, ...)
{
    size_t used = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    int count = vsnprintf(text + used, size - used, format, arguments);
    va_end(arguments);
    if (count >= 0 && (size_t)count < size - used)
        return true;
    text[text_fit(text, (int)size - 2)] = '\0';
    return false;
}

#define explain(launch, ...) append((launch)->explanation, sizeof(launch)->explanation, __VA_ARGS__)

static uint32_t hash_values(const char *const *names, size_t count)
{
    uint32_t hash = 2166136261U; /* FNV-1a. */
    for (size_t i = 0; i < count; i++) {
        const char *text = value_of(names[i]);
        for (size_t at = 0; text && at <= strlen(text); at++)
            hash = (hash ^ (uint8_t)text[at]) * 16777619U;
    }
    return hash;
}

/* Which launcher */

/* A launcher's name and a hash of its variables, less those that `copyhold exec` overwrites. */
static struct phrase fingerprint(const struct launcher *row)
{
    bool is_overwritten = strcmp(row->rank, "RANK") == 0;
    const char *names[] = {is_overwritten ? "TORCHELASTIC_ERROR_FILE" : row->rank,
                           is_overwritten ? NULL : row->world, row->job, row->step};
    struct phrase phrase;
    snprintf(phrase.text, sizeof phrase.text, "%s:%08" PRIx32, row->name,
             hash_values(names, COUNT(names)));
    return phrase;
}

static bool differs(const char *name, const char *other_name)
{
    return value_of(name) && value_of(other_name) &&
           strcmp(value_of(name), value_of(other_name)) != 0;
}

/* Whether a launcher that is present was started by the command of `copyhold exec`. The wrapper
 * sets RANK to its own rank, and lists in COPYHOLD_OUTER the launchers that were around it. */
static bool is_inside_exec(const struct launcher *row)
{
    if (!value_of("COPYHOLD_MEMBER"))
        return false;
    if (strcmp(row->rank, "RANK") == 0) {
        if (differs("RANK", EXEC.rank) || differs("WORLD_SIZE", EXEC.world))
            return true;
        if (!row->marker)
            return false;
    }
    const char *outer = value_of("COPYHOLD_OUTER");
    return outer && !strstr(outer, fingerprint(row).text);
}

static const struct launcher *choose(struct launch *launch, const char **objection)
{
    const struct launcher *chosen = NULL;
    bool has_exec = value_of(EXEC.rank);
    append(launch->outer, sizeof launch->outer, "1");
    for (const struct launcher *row = LAUNCHERS; row < LAUNCHERS + COUNT(LAUNCHERS); row++) {
        if (!value_of(row->rank) || (row->marker && !value_of(row->marker)) || is_imitation(row))
            continue;
        if (row->objection && row->objection()) {
            *objection = row->objection();
            continue;
        }
        append(launch->outer, sizeof launch->outer, ",%s", fingerprint(row).text);
        if (!chosen && (!has_exec || is_inside_exec(row)))
            chosen = row;
    }
    return chosen || !has_exec ? chosen : &EXEC;
}

/* Its numbers */

/* Leaves *number alone if the variable is not set. */
static enum status read_number(struct launch *launch, const char *what, const char *name,
                               int32_t lowest, int32_t highest, int32_t *number,
                               struct error *error)
{
    const char *text = value_of(name);
    uint64_t value;
    if (!text)
        return STATUS_OK;
    if (!text_to_number(text, &value) || value < (uint64_t)lowest || value > (uint64_t)highest)
        return error_set(error, STATUS_CONFIG,
                         "%s=\"%s\" is not a %s, which is a number from %d to %d; correct it or "
                         "unset it",
                         name, text, what, lowest, highest);
    *number = (int32_t)value;
    explain(launch, "%s%s %d from %s", *launch->explanation ? ", " : "", what, *number, name);
    return STATUS_OK;
}

static enum status count_nodefile(struct launch *launch, struct error *error)
{
    const char *path = value_of("PBS_NODEFILE");
    FILE *file = fopen(path, "re");
    if (!file) {
        error_format_errno(error, errno, "PBS_NP is not set, and PBS_NODEFILE=%s cannot be read",
                           path);
        return error->status = STATUS_CONFIG;
    }
    int32_t lines = 0;
    for (int byte, last = '\n'; lines <= MAX_RANKS && (byte = getc(file)) != EOF; last = byte)
        lines += last == '\n' && byte != '\n';
    fclose(file);
    if (lines == 0 || lines > MAX_RANKS)
        return error_set(error, STATUS_CONFIG, "PBS_NODEFILE=%s must list from 1 to %d hosts", path,
                         MAX_RANKS);
    launch->world = lines;
    explain(launch, ", world size %d from the lines of PBS_NODEFILE", lines);
    return STATUS_OK;
}

/* Sets *source to the variable that gave the world size. */
static enum status read_world(const struct launcher *row, struct launch *launch,
                              const char **source, struct error *error)
{
    *source = row->world;
    if (!value_of(row->world) && !row->may_lack_world)
        return error_set(error, STATUS_CONFIG, "%s is set but %s is not; set both or neither",
                         row->rank, row->world);
    if (!value_of(row->world) && row->objection == object_to_torque && value_of("PBS_NODEFILE")) {
        *source = "PBS_NODEFILE";
        return count_nodefile(launch, error);
    }
    if (!value_of(row->world) && !value_of("COPYHOLD_MEMBER"))
        *source = EXEC.world;
    return read_number(launch, "world size", *source, 1, MAX_RANKS, &launch->world, error);
}

static enum status read_numbers(const struct launcher *row, struct launch *launch,
                                struct error *error)
{
    /* LOCAL_RANK is ours only if RANK is; and by a custom of PyTorch scripts, -1 means none. */
    const char *local = row->local_rank;
    if (row == &EXEC && value_of("RANK") && !differs("RANK", EXEC.rank))
        local = "LOCAL_RANK";
    if (value_of(local) && strcmp(value_of(local), "-1") == 0)
        local = NULL;

    const char *world;
    launch->world = launch->local_rank = COPYHOLD_DEFAULT;
    if (read_number(launch, "rank", row->rank, 0, MAX_RANKS - 1, &launch->rank, error) ||
        read_world(row, launch, &world, error) ||
        read_number(launch, "local rank", local, 0, MAX_RANKS - 1, &launch->local_rank, error) ||
        read_number(launch, "restart count", row->restart, 0, INT32_MAX, &launch->restart, error))
        return error->status;
    const char *culprit = launch->rank >= launch->world         ? row->rank
                          : launch->local_rank >= launch->world ? local
                                                                : NULL;
    if (launch->world != COPYHOLD_DEFAULT && culprit)
        return error_set(error, STATUS_CONFIG,
                         "%s=%s contradicts the world size of %d from %s: ranks count from 0",
                         culprit, value_of(culprit), launch->world, world);
    if (launch->world == 1)
        launch->local_rank = 0;
    return STATUS_OK;
}

/* Its job's name */

/* torchrun's default run id is the word "none". */
static bool names_job(const struct launcher *row)
{
    return row && value_of(row->job) && strcmp(value_of(row->job), "none") != 0;
}

static const struct launcher *find_scheduler(void)
{
    for (size_t i = 0; i < COUNT(SCHEDULERS); i++)
        if (names_job(&SCHEDULERS[i]))
            return &SCHEDULERS[i];
    return NULL;
}

static enum status name_job(const struct launcher *row, struct launch *launch, struct error *error)
{
    const char *given = value_of("COPYHOLD_JOB");
    bool is_nested = row && row != &EXEC && value_of(EXEC.rank);
    const struct launcher *source = names_job(row) ? row : NULL;
    if (!source && !given)
        source = find_scheduler();
    if (given && !is_nested)
        source = NULL;
    if (!source && !given)
        return STATUS_OK;

    char *job = launch->job;
    bool fits =
        source ? append(job, sizeof launch->job, "%s-%s", source->job_prefix, value_of(source->job))
               : append(job, sizeof launch->job, "%s", given);
    if (source && source->step)
        fits &= append(job, sizeof launch->job, ".%s", value_of(source->step));
    if (source && value_of(source->nonce))
        fits &= append(job, sizeof launch->job, "-%08" PRIx32, hash_values(&source->nonce, 1));
    /* A borrowed name may have to serve several runs at once, and their ports tell them apart. */
    if (row && source != row && (source || is_nested)) {
        bool has_port = strcmp(row->rank, "RANK") == 0 && value_of("MASTER_PORT");
        fits &= append(job, sizeof launch->job, ".%s%s%s", row->name, has_port ? "-" : "",
                       has_port ? value_of("MASTER_PORT") : "");
    }
    const char *name = source ? source->job : "COPYHOLD_JOB";
    if (!fits || !text_is_utf8(job))
        return error_set(error, STATUS_CONFIG,
                         "%s does not make a job's name, which is at most %d bytes of UTF-8", name,
                         MAX_NAME_BYTES);
    explain(launch, ", job \"%s\" from %s", job, name);
    if (!source || source == row || (row && row->restart))
        return STATUS_OK;
    return read_number(launch, "restart count", source->restart, 0, INT32_MAX, &launch->restart,
                       error);
}

enum status launcher_detect(struct launch *launch, struct error *error)
{
    *launch = (struct launch){.launcher = "none", .world = 1};
    const char *objection = NULL;
    const struct launcher *row = choose(launch, &objection);
    if (row) {
        launch->launcher = row->name;
        if (read_numbers(row, launch, error))
            return error->status;
    } else {
        explain(launch, "%s, so this is a job of one",
                objection ? objection : "no launcher's variables are set");
    }
    if (name_job(row, launch, error))
        return error->status;

    for (size_t i = 0; row && i < COUNT(LAUNCHERS); i++) {
        const struct launcher *other = &LAUNCHERS[i];
        bool is_same = strcmp(other->rank, row->rank) == 0 ||
                       (row == &EXEC && strcmp(other->rank, "RANK") == 0);
        if (!is_same && !other->marker && value_of(other->rank))
            explain(launch, "; %s is ignored, as an outer launcher's", other->rank);
    }
    return STATUS_OK;
}

void launcher_allocation(char *text, size_t size)
{
    char name[MAX_NAME_BYTES + 1] = "";
    const struct launcher *scheduler = find_scheduler();
    if (scheduler)
        append(name, sizeof name, "%s-%s", scheduler->job_prefix, value_of(scheduler->job));
    api_copy_label(text, size, name);
}

const char *launcher_node_within(const char *host)
{
    const char *node = value_of("SLURMD_NODENAME");
    size_t length = strcspn(host, ".");
    bool is_host = node && strcspn(node, ".") == length && strncmp(node, host, length) == 0;
    return is_host ? NULL : node;
}

enum status launcher_wrapper(uint64_t *member, struct error *error)
{
    const char *text = value_of("COPYHOLD_MEMBER");
    *member = 0;
    if (text && !text_to_number(text, member))
        return error_set(error, STATUS_CONFIG,
                         "COPYHOLD_MEMBER=\"%s\" is not what `copyhold exec` set; unset it", text);
    return STATUS_OK;
}

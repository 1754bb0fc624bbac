/* trainer.c as it is usually written: copy the shard, wait for the other ranks, then name the new
 * checkpoint in a pointer file. It checks every exit status. It uses Copyhold only as it would MPI.
 *
 *     unguarded FOLDER EPOCHS SHARD-COPY PLAIN-COPY */
#include "tests/demo/model.h"
#include "tests/demo/shell.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

static const char *folder, *shard_copy, *plain_copy;

static const char *stored(long epoch, const char *name)
{
    static char path[PATH_MAX];
    if (epoch)
        snprintf(path, sizeof path, "%s/v%ld/%s", folder, epoch, name);
    else
        snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

/* Returns how many bytes it got. */
static size_t download(long epoch, const char *name, void *bytes, size_t most)
{
    FILE *file = shell_copy(plain_copy, stored(epoch, name), name) ? NULL : fopen(name, "rb");
    if (!file)
        return 0;
    size_t count = fread(bytes, 1, most, file);
    fclose(file);
    return count;
}

static copyhold_status resume(const char *name, struct shard *shard, long *epoch)
{
    char text[128] = "";
    download(0, "CURRENT", text, sizeof text - 1);
    *epoch = strtol(text, NULL, 10);
    if (!*epoch)
        return COPYHOLD_OK;
    size_t count = download(*epoch, name, shard, sizeof *shard);
    if (count == sizeof *shard) {
        printf("resumed from epoch %ld\n", *epoch);
        return COPYHOLD_OK;
    }
    snprintf(text, sizeof text, "cannot resume: v%ld/%s has %zu of %zu bytes", *epoch, name, count,
             sizeof *shard);
    return copyhold_fail(COPYHOLD_INCOMPLETE, text);
}

static copyhold_status announce(long epoch)
{
    FILE *file = fopen("CURRENT", "w");
    if (file)
        fprintf(file, "%ld\n", epoch);
    if (!file || fclose(file) != 0)
        return copyhold_fail(COPYHOLD_IO, "cannot write CURRENT");
    copyhold_status status = shell_copy(plain_copy, "CURRENT", stored(0, "CURRENT"));
    if (!status)
        printf("announced epoch %ld\n", epoch);
    return status;
}

static copyhold_status save(copyhold_job *job, const char *name, const struct shard *shard,
                            long epoch)
{
    copyhold_status status = model_write(shard, name);
    if (!status)
        status = shell_copy(shard_copy, name, stored(epoch, name));
    if (!status)
        status = copyhold_barrier(job, "saved", NULL);
    return status || copyhold_job_rank(job) ? status : announce(epoch);
}

static copyhold_status train(copyhold_job *job, long epochs)
{
    char name[32];
    snprintf(name, sizeof name, "shard-%d", copyhold_job_rank(job));
    struct shard shard = {0};
    long epoch;
    copyhold_status status = resume(name, &shard, &epoch);
    while (!status && epoch < epochs) {
        double loss;
        status = model_train(job, &shard, &loss);
        if (status)
            break;
        printf("trained epoch %ld: loss %.3f\n", ++epoch, loss);
        status = save(job, name, &shard, epoch);
    }
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return COPYHOLD_INVALID;
    setvbuf(stdout, NULL, _IOLBF, 0);
    folder = argv[1];
    shard_copy = argv[3];
    plain_copy = argv[4];
    copyhold_session *session = NULL;
    copyhold_job *job = NULL;
    copyhold_status status = copyhold_connect(NULL, &session);
    if (!status)
        status = copyhold_join(session, NULL, &job);
    if (!status)
        status = train(job, strtol(argv[2], NULL, 10));
    if (status)
        fprintf(stderr, "%s\n", copyhold_last_error());
    copyhold_leave(job, NULL);
    copyhold_close(session);
    return (int)status;
}

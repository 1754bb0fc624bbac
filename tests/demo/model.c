/* Least squares by gradient descent, with the features divided among the ranks. */
#include "tests/demo/model.h"

#include <stdio.h>
#include <string.h>

enum { SAMPLES = 2048, STEPS_PER_EPOCH = 3 };

/* A number in [-1, 1) that depends only on the arguments: SplitMix64's finaliser. */
static double noise(int sample, int feature)
{
    uint64_t bits = ((uint64_t)sample << 32 | (uint32_t)feature) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (double)(bits >> 11) / 0x1p52 - 1;
}

static double input(int sample, int feature)
{
    return noise(sample + 1, feature);
}

static double true_weight(int feature)
{
    return noise(0, feature);
}

/* A sample's error is the sum of one term from each rank. */
static copyhold_status find_errors(copyhold_job *job, const struct shard *shard, double *errors)
{
    int first = copyhold_job_rank(job) * SHARD_WEIGHTS;
    double terms[SAMPLES] = {0};
    for (int i = 0; i < SHARD_WEIGHTS; i++) {
        double miss = shard->weights[i] - true_weight(first + i);
        for (int sample = 0; sample < SAMPLES; sample++)
            terms[sample] += miss * input(sample, first + i);
    }

    copyhold_value *all;
    copyhold_status status = copyhold_gather(job, "step", terms, sizeof terms, &all, NULL);
    if (status)
        return status;
    for (int rank = 0; rank < copyhold_job_world(job); rank++) {
        memcpy(terms, all[rank].bytes, sizeof terms);
        for (int sample = 0; sample < SAMPLES; sample++)
            errors[sample] += terms[sample];
    }
    copyhold_free(all);
    return COPYHOLD_OK;
}

copyhold_status model_train(copyhold_job *job, struct shard *shard, double *loss)
{
    int first = copyhold_job_rank(job) * SHARD_WEIGHTS;
    double rate = 2.0 / (SAMPLES + copyhold_job_world(job) * SHARD_WEIGHTS);
    for (int step = 0; step < STEPS_PER_EPOCH; step++) {
        double errors[SAMPLES] = {0};
        copyhold_status status = find_errors(job, shard, errors);
        if (status)
            return status;
        *loss = 0;
        for (int sample = 0; sample < SAMPLES; sample++) {
            *loss += errors[sample] * errors[sample] / SAMPLES;
            for (int i = 0; i < SHARD_WEIGHTS; i++)
                shard->weights[i] -= rate * errors[sample] * input(sample, first + i);
        }
    }
    return COPYHOLD_OK;
}

copyhold_status model_write(const struct shard *shard, const char *path)
{
    FILE *file = fopen(path, "wb");
    bool written = file && fwrite(shard, sizeof *shard, 1, file) == 1;
    if (file && fclose(file) == 0 && written)
        return COPYHOLD_OK;
    return copyhold_fail(COPYHOLD_IO, "cannot write the shard to the working directory");
}

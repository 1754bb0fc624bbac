/* A linear model that is too wide for one rank. Each owns the weights of some of the features, and
 * together they fit it to synthetic data by gradient descent. The arithmetic is deterministic. */
#ifndef DEMO_MODEL_H
#define DEMO_MODEL_H

#include <copyhold.h>

enum { SHARD_WEIGHTS = 256 };

struct shard {
    double weights[SHARD_WEIGHTS];
};

/* Trains for one epoch, with the job's other ranks, and gives the mean squared error. */
copyhold_status model_train(copyhold_job *job, struct shard *shard, double *loss);

/* Writes the shard to a local file. */
copyhold_status model_write(const struct shard *shard, const char *path);

#endif

/* Cuts a large file into parts, which move over a connection each. */
#ifndef WEBHDFS_PARTS_H
#define WEBHDFS_PARTS_H

#include "client-lib/store/webhdfs/cluster.h"

struct part_layout {
    uint64_t size_bytes;
    uint64_t part_bytes; /* Of each but the last. */
    size_t count;        /* At most MAX_WORKERS. It is 1 if the file is not worth cutting. */
};

/* Each part starts at a multiple of `unit_bytes`, and suits digest_add_part(). */
struct part_layout parts_lay_out(const struct webhdfs_cluster *cluster, uint64_t size_bytes,
                                 uint64_t unit_bytes);
uint64_t part_size(const struct part_layout *layout, size_t index);

#endif

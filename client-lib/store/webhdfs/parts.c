/* How many parts a file gets, and how large they are. */
#include "client-lib/store/webhdfs/parts.h"

#include <assert.h>
#include <sys/param.h>

struct part_layout parts_lay_out(const struct webhdfs_cluster *cluster, uint64_t size_bytes,
                                 uint64_t unit_bytes)
{
    assert(unit_bytes > 0);
    uint64_t wanted = MIN(cluster_workers(cluster), size_bytes / LEAST_PART_BYTES);
    if (wanted < 2)
        return (struct part_layout){size_bytes, size_bytes, 1};
    while (unit_bytes % chunk_bytes_for(size_bytes) != 0)
        unit_bytes *= 2;
    uint64_t part_bytes = roundup(howmany(size_bytes, wanted), unit_bytes);
    return (struct part_layout){size_bytes, part_bytes, howmany(size_bytes, part_bytes)};
}

uint64_t part_size(const struct part_layout *layout, size_t index)
{
    assert(index < layout->count);
    return MIN(layout->part_bytes, layout->size_bytes - index * layout->part_bytes);
}

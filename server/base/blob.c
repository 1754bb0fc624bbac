#include "server/base/blob.h"

void blob_drop(struct blob *blob)
{
    if (blob && --blob->references == 0)
        free(blob);
}

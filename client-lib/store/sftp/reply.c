/* Reads the fields of an SFTP reply, and never past its end. */
#include "client-lib/store/sftp/link.h"

#include <sys/stat.h>

static const uint8_t *take(struct reply *reply, size_t count)
{
    reply->overrun |= count > reply->left_bytes;
    if (reply->overrun)
        return NULL;
    reply->next += count;
    reply->left_bytes -= count;
    return reply->next - count;
}

uint32_t reply_u32(struct reply *reply)
{
    const uint8_t *bytes = take(reply, 4);
    return bytes ? (uint32_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3] : 0;
}

const uint8_t *reply_bytes(struct reply *reply, size_t *count)
{
    *count = reply_u32(reply);
    const uint8_t *bytes = take(reply, *count);
    if (bytes)
        return bytes;
    *count = 0;
    return (const uint8_t *)"";
}

struct attributes reply_attributes(struct reply *reply)
{
    struct attributes found = {.present = reply_u32(reply)};
    if (found.present & SFTP_HAS_SIZE) {
        found.size_bytes = (uint64_t)reply_u32(reply) << 32;
        found.size_bytes |= reply_u32(reply);
    }
    if (found.present & SFTP_HAS_OWNER) {
        found.user = reply_u32(reply);
        found.group = reply_u32(reply);
    }
    if (found.present & SFTP_HAS_MODE)
        found.mode = reply_u32(reply);
    if (found.present & SFTP_HAS_TIMES)
        take(reply, 8);
    /* The top bit says that pairs of strings follow. */
    for (uint32_t pairs = found.present >> 31 ? reply_u32(reply) : 0; pairs && !reply->overrun;
         pairs--) {
        take(reply, reply_u32(reply));
        take(reply, reply_u32(reply));
    }
    found.kind = S_ISREG(found.mode)   ? STORE_FILE
                 : S_ISDIR(found.mode) ? STORE_FOLDER
                                       : STORE_OTHER;
    if (found.kind != STORE_FILE)
        found.size_bytes = 0;
    return found;
}

/* The small exchanges that several of the SFTP driver's operations are made of. */
#include "client-lib/store/sftp/sftp.h"

#include <string.h>

enum status sftp_refused(const struct sftp_link *link, uint32_t code, const char *verb,
                         const char *path, struct error *error)
{
    enum status status = STATUS_IO;
    /* This version of the protocol has no code for anything else, a full disk included. */
    const char *cause = "it gives no reason; check its free space, your quota and its log";
    if (code == SFTP_NO_SUCH_FILE) {
        status = STATUS_ABSENT;
        cause = "No such file or directory";
    } else if (code == SFTP_PERMISSION_DENIED) {
        status = STATUS_DENIED;
        cause = "Permission denied";
    }
    return error_set(error, status, "cannot %s %s on %s: %s", verb, path, link->address->role,
                     cause);
}

enum status sftp_look(struct sftp_link *link, enum sftp_type type, const char *path,
                      struct attributes *found, struct error *error)
{
    *found = (struct attributes){.kind = STORE_MISSING};
    struct sftp_reply reply;
    enum status status = sftp_link_query(link, SFTP_ATTRS, &reply, error, type, "s", path);
    if (status || reply.code == SFTP_NO_SUCH_FILE)
        return status;
    if (reply.code != SFTP_OK)
        return sftp_refused(link, reply.code, "look at", path, error);
    *found = sftp_reply_attributes(&reply);
    return reply.overrun ? sftp_link_garbled(link, error) : STATUS_OK;
}

enum status sftp_take_handle(struct sftp_link *link, struct sftp_reply *reply,
                             struct handle *handle, struct error *error)
{
    const uint8_t *bytes = sftp_reply_bytes(reply, &handle->length);
    if (reply->overrun || handle->length > sizeof handle->bytes)
        return sftp_link_garbled(link, error);
    memcpy(handle->bytes, bytes, handle->length);
    return STATUS_OK;
}

enum status sftp_release(struct sftp_link *link, const struct handle *handle, enum status status,
                         struct error *error)
{
    uint32_t code;
    if (!status)
        return sftp_link_ask(link, &code, error, SFTP_CLOSE, "h", handle);
    /* After a failure the link may be in any state. The server closes what it had open. */
    sftp_link_close(link);
    return status;
}

enum status sftp_sync(struct sftp_link *link, const struct handle *handle, const char *path,
                      struct error *error)
{
    uint32_t code = SFTP_OK;
    enum status status = STATUS_OK;
    if (link->can_sync)
        status = sftp_link_ask(link, &code, error, SFTP_EXTENDED, "sh", SFTP_FSYNC, handle);
    return !status && code != SFTP_OK ? sftp_refused(link, code, "sync", path, error) : status;
}

/* OpenSSH opens a folder as it would a file. A server that refuses has nothing more to give. */
static enum status sync_folder(struct sftp_link *link, void *items, size_t item,
                               const struct worker *worker, struct error *error)
{
    (void)worker;
    if (!link->can_sync)
        return STATUS_OK;
    const struct span *folder = (const struct span *)items + item;
    struct sftp_reply reply;
    struct handle handle;
    uint32_t code;
    enum status status = sftp_link_query(link, SFTP_HANDLE, &reply, error, SFTP_OPEN, "buu",
                                         folder->path, folder->length, SFTP_FOR_READ, 0);
    if (status || reply.code != SFTP_OK)
        return status;
    status = sftp_take_handle(link, &reply, &handle, error);
    if (!status)
        status = sftp_link_ask(link, &code, error, SFTP_EXTENDED, "sh", SFTP_FSYNC, &handle);
    return sftp_release(link, &handle, status, error);
}

enum status sftp_sync_folders(struct store *store, struct parents *changed, enum status status,
                              struct error *error)
{
    struct span *folders;
    size_t count;
    if (!status)
        status = parents_list(changed, &folders, &count, error);
    if (!status)
        status = sftp_each(store, SFTP_QUICK, sync_folder, folders, count, error);
    parents_free(changed);
    return status;
}

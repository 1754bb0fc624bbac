#include "server/core/backup.h"

#include "server/core/history.h"
#include "server/core/session.h"

enum status backup_handle(struct core *core, struct call *call, const Wire__Request *request,
                          struct error *error)
{
    if (user_check_admin(call->session->user, "take a backup", error))
        return error->status;
    if (!core->output.backup)
        return error_set(error, STATUS_INVALID, "this server makes no backups");

    bool begins = request->backup->id == 0;
    Wire__BackupPage page = WIRE__BACKUP_PAGE__INIT;
    page.id = begins ? state_new_id(core) : request->backup->id;
    if (core->output.backup(core->output.context, request->backup, &page, error)) {
        call->again = error->status == STATUS_TIMEOUT;
        return error->status;
    }
    /* This row also makes the batch after which the driver copies the ledger. */
    if (begins)
        history_add(core, "backup", call->session->party, "", "began a backup");
    call_answer(core, call, REPLY(BACKUP, backup, &page), begins ? KEEP_IN_MEMORY : KEEP_NOT);
    return STATUS_OK;
}

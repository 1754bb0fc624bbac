/* copyhold_examine_store(), which `doctor` uses. */
#include "client-lib/src/guard/guard.h"
#include "client-lib/src/guard/names.h"
#include "client-lib/src/session/api.h"
#include "proto/common/json.h"

struct findings {
    json_t *list;
    bool failed; /* Memory ran out. */
};

static void add_finding(void *context, const char *check, enum finding_result result,
                        const char *detail, const char *remedy)
{
    static const char *const results[] = {
        [FINDING_OK] = "ok", [FINDING_WARNING] = "warning", [FINDING_FAILED] = "failed"};
    struct findings *findings = context;
    json_t *text = json_of_text(detail);
    json_t *finding = json_pack("{s:s,s:s,s:O,s:s}", "check", check, "result", results[result],
                                "detail", text, "remedy", remedy);
    findings->failed |= json_array_append_new(findings->list, finding) != 0;
    json_decref(text);
}

static enum status delete_scratch(struct guard *guard, void *keys)
{
    return guard_on_keys(guard, store_delete, keys);
}

/* Named for a lease of ours, the scratch folder is safe from `gc` while we live. */
static enum status examine(struct guard *guard, struct findings *findings)
{
    struct arena *arena = &guard->arena;
    struct held_lease held = {0};
    struct string_list leased = guard_one_key(
        guard, arena_join(arena, guard->key, arena_printf(arena, "doctor-%s", name_nonce(arena))));
    enum status status = guard_acquire(guard, &leased, false, &held);
    if (status)
        return status;
    const char *scratch =
        arena_join(arena, guard->key, name_staging(arena, copyhold_lease_token(held.lease)));
    status = guard_check_key(guard, scratch);
    if (!status) {
        status = store_examine(guard->store, key_path(guard->key), key_path(scratch), add_finding,
                               findings, &guard->error);
        guard_clean_up(guard, delete_scratch, &(struct string_list){&scratch, 1});
    }
    return guard_release(guard, &held, status);
}

copyhold_status copyhold_examine_store(copyhold_session *session, const char *folder,
                                       const copyhold_wait *wait, char **json)
{
    struct guard guard;
    enum status status = guard_open_waiting(&guard, session, folder, wait);
    if (api_require(json, "json", &guard.error))
        return guard_close(&guard, STATUS_INVALID);
    struct findings findings = {json_array()};
    if (!status)
        status = examine(&guard, &findings);
    struct buffer text = {.failed = findings.failed || status};
    json_append(&text, findings.list, 0);
    *json = buffer_take(&text);
    return guard_close(&guard, status || *json ? status : guard_no_memory(&guard));
}

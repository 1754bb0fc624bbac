/* For `doctor`: tries each thing that the guard relies on, since servers that call themselves S3
 * differ in all of them. Then it reads the bucket's settings. */
#include "client-lib/store/s3/bucket.h"
#include "client-lib/store/s3/xml.h"
#include "proto/common/clock.h"
#include "proto/common/path.h"
#include "proto/common/text.h"

#include <stdlib.h>
#include <string.h>

#define UNFIT "Copyhold cannot keep its promises on this server. Upgrade it, or use another."

enum { LATE_S = 60, PATIENT_DAYS = 7 };

struct examination {
    struct s3_channel channel;
    const char *folder;
    const char *path; /* Of the object that the trials use. */
    store_finding *report;
    void *context;
    struct error *error;
};

static struct store *store_of(const struct examination *exam)
{
    return &exam->channel.bucket->store;
}

static void require(const struct examination *exam, const char *check, bool holds, const char *good,
                    const char *bad)
{
    exam->report(exam->context, check, holds ? FINDING_OK : FINDING_FAILED, holds ? good : bad,
                 holds ? "" : UNFIT);
}

/* ---- Trials ---- */

static enum status begin(const struct examination *exam, const char *mark, struct store_file *file)
{
    *file = (struct store_file){exam->path, .memory = (char *)mark, .memory_bytes = strlen(mark),
                                .upload.mark = mark};
    return store_begin_uploads(store_of(exam), file, 1, exam->error);
}

/* Sends the mark as the bytes too. *found is what then has the name. */
static enum status write_object(const struct examination *exam, struct store_file *file,
                                struct store_object *found)
{
    struct store *store = store_of(exam);
    enum status status = file->upload.parts ? STATUS_OK : store_upload(store, file, 1, exam->error);
    if (!status && file->upload.parts)
        status = store_complete_uploads(store, file, 1, exam->error);
    *found = (struct store_object){exam->path};
    return status ? status : store_inspect(store, found, 1, exam->error);
}

static enum status try_damaged_part(const struct examination *exam)
{
    struct store_file file;
    enum status status = begin(exam, "damaged", &file);
    if (status)
        return status;
    struct buffer query = {0};
    s3_upload_query(&file, &query);
    buffer_printf(&query, "&partNumber=1");
    struct s3_body body = {"sent", .size_bytes = 4, .is_payload = true};
    struct s3_request request = {"write", "PUT", exam->path, query.bytes, .body = &body};
    status = query.failed ? error_no_memory(exam->error)
                          : s3_hash_body(&body, NULL, exam->channel.worker->deadline, exam->error);
    body.memory = "came";
    if (!status)
        status = s3_do(&exam->channel, &request, exam->error);
    buffer_free(&query);
    if (status && status != STATUS_INCOMPLETE)
        return status;
    require(exam, "checksum", status, "a part with the wrong MD5 is refused",
            "a part with the wrong MD5 is accepted");
    return store_abort_uploads(store_of(exam), &file, 1, exam->error);
}

static enum status try_late_completion(const struct examination *exam, struct store_object *found)
{
    struct store_file first, second;
    struct store_entry listed = {exam->path};
    if (begin(exam, "first", &first) || write_object(exam, &first, found) ||
        s3_look_up(&exam->channel, &listed, exam->error))
        return status_of_failure(exam->error->status);
    require(exam, "visible", strcmp(found->mark, "first") == 0 && listed.kind == STORE_FILE,
            "a completed upload shows at once, with its metadata",
            "a completed upload does not show at once, or has lost its metadata");

    struct store_file spent = first;
    if (begin(exam, "second", &second) || write_object(exam, &second, found) ||
        store_find_uploads(store_of(exam), &spent, 1, exam->error) ||
        write_object(exam, &first, found))
        return status_of_failure(exam->error->status);
    require(exam, "fencing", spent.verdict == STORE_NO_FILE && strcmp(found->mark, "first") != 0,
            "an upload can be completed only once",
            "an upload can be completed again, so a paused writer could replace a newer file");
    return STATUS_OK;
}

/* Signs by a clock that is behind, which is how a request looks that has been long on its way. */
static enum status try_late_removal(const struct examination *exam, struct store_object *found)
{
    struct s3_bucket *bucket = exam->channel.bucket;
    struct store *store = store_of(exam);
    int64_t expiry_ms = store_removal_timing(store).expiry_ms;
    if (!bucket->knows_clock) {
        require(exam, "removal", false, "", "its replies have no date");
        return STATUS_OK;
    }
    struct s3_request late = {"remove", "DELETE", exam->path,
                              .expires_ms = clock_now_ms() + expiry_ms, .held_up_s = LATE_S};
    enum status status = s3_do(&exam->channel, &late, exam->error);
    if (status == STATUS_INTERRUPTED || status == STATUS_UNREACHABLE ||
        (status = store_inspect(store, found, 1, exam->error)))
        return status;
    bool is_kept = *found->identity;
    status = store_remove_objects(store, found, 1, clock_now_ms() + expiry_ms, exam->error);
    if (!status)
        status = store_inspect(store, found, 1, exam->error);
    if (!status)
        require(exam, "removal", is_kept && !*found->identity,
                "a request to delete works until it expires, and no longer",
                is_kept ? "a request to delete leaves the object there"
                        : "a request to delete works after it has expired");
    return status;
}

static enum status count_key(void *count, const struct s3_listed *listed, struct error *error)
{
    (void)listed, (void)error;
    ++*(int *)count;
    return STATUS_OK;
}

/* Deleted keys come first, and take up several pages if the server counts them. */
static enum status try_listing(const struct examination *exam)
{
    enum { DELETED = 6, KEPT = 2 };
    const struct s3_channel *channel = &exam->channel;
    struct buffer path = {0};
    struct s3_body nothing = {""};
    enum status status = s3_hash_body(&nothing, NULL, channel->worker->deadline, exam->error);
    for (int i = 0; i < DELETED + KEPT && !status; i++) {
        buffer_consume(&path, path.length);
        buffer_printf(&path, "%ss/%d%s", exam->path, i, i < DELETED / 2 ? "/deep" : "");
        struct s3_request put = {"write", "PUT", path.bytes, .body = &nothing};
        status = path.failed ? error_no_memory(exam->error) : s3_do(channel, &put, exam->error);
        if (!status && i < DELETED)
            status = s3_remove_key(channel, path.bytes, NULL, NEVER_EXPIRES, exam->error);
    }
    int count = 0;
    if (!status) {
        strrchr(path.bytes, '/')[1] = '\0';
        struct s3_listing listing = {path.bytes, false, 1, 0, count_key, &count};
        status = s3_list(channel, &listing, exam->error);
    }
    buffer_free(&path);
    if (!status)
        require(exam, "listing", count == KEPT, "a listing has just the keys that are there",
                "a listing is wrong after deletions, as SeaweedFS's is in a versioned bucket");
    return status;
}

/* ---- The bucket's settings ---- */

struct rule_reader {
    const struct examination *exam;
    int warnings;
    struct lifecycle_rule {
        char id[128];
        char prefix[1026]; /* With a "/" before it, as a path has. */
        bool is_enabled, expires, archives;
        uint64_t abort_days;
    } rule;
};

static bool reaches_folder(const char *prefix, const char *folder)
{
    return strncmp(folder, prefix, strlen(prefix)) == 0 || path_covers(folder, prefix);
}

static void warn(struct rule_reader *reader, const char *does, const char *remedy)
{
    char detail[256];
    text_format(detail, sizeof detail, "the lifecycle rule \"%s\" %s", reader->rule.id, does);
    reader->exam->report(reader->exam->context, "rules", FINDING_WARNING, detail, remedy);
    reader->warnings++;
}

static void judge_rule(struct rule_reader *reader)
{
    const struct lifecycle_rule *rule = &reader->rule;
    if (!rule->is_enabled || !reaches_folder(rule->prefix, reader->exam->folder))
        return;
    if (rule->expires)
        warn(reader, "deletes objects here by their age",
             "It will delete pinned and current versions too. Use `copyhold gc --keep` instead.");
    if (rule->archives)
        warn(reader, "moves objects here to an archive",
             "They cannot be read until they are restored.");
    if (rule->abort_days > 0 && rule->abort_days < PATIENT_DAYS)
        warn(reader, "aborts uploads here in less than a week",
             "If a writer dies after its commit, the file is lost unless `copyhold gc`, or a "
             "reader, "
             "finishes it before then. Allow 7 days or more.");
}

static enum status read_rule(void *context, const char *parent, const char *name, const char *text,
                             struct error *error)
{
    (void)error;
    struct rule_reader *reader = context;
    struct lifecycle_rule *rule = &reader->rule;
    if (strcmp(name, "ID") == 0)
        text_format(rule->id, sizeof rule->id, "%s", text);
    else if (strcmp(name, "Prefix") == 0)
        text_format(rule->prefix, sizeof rule->prefix, "/%s", text);
    else if (strcmp(name, "DaysAfterInitiation") == 0)
        text_to_number(text, &rule->abort_days);
    rule->is_enabled |= strcmp(name, "Status") == 0 && strcmp(text, "Enabled") == 0;
    rule->expires |= strcmp(parent, "Expiration") == 0 && strncmp(name, "Da", 2) == 0;
    rule->archives |= strcmp(parent, "Transition") == 0 &&
                      (strcmp(text, "GLACIER") == 0 || strcmp(text, "DEEP_ARCHIVE") == 0);
    if (strcmp(name, "Rule") == 0) {
        judge_rule(reader);
        *rule = (struct lifecycle_rule){0};
    }
    return STATUS_OK;
}

/* *is_known is false, and a warning has been given, if this user may not ask or the server cannot
 * answer. */
static enum status get_setting(const struct examination *exam, const char *check, const char *query,
                               struct http_reply *reply, bool *is_known)
{
    enum status status = s3_get_setting(&exam->channel, query, reply, exam->error);
    *is_known = !status;
    if (status == STATUS_INTERRUPTED || status == STATUS_NO_MEMORY)
        return status;
    if (!*is_known)
        exam->report(exam->context, check, FINDING_WARNING, exam->error->message,
                     "Ask the bucket's owner whether it has lifecycle rules or versioning.");
    return STATUS_OK;
}

static enum status read_rules(const struct examination *exam)
{
    struct http_reply reply;
    struct rule_reader reader = {exam};
    bool is_known;
    enum status status = get_setting(exam, "rules", "lifecycle=", &reply, &is_known);
    if (!status && is_known && reply.body.length > 0)
        status = xml_visit(&reply.body, read_rule, &reader, exam->error);
    if (!status && is_known && reader.warnings == 0)
        exam->report(exam->context, "rules", FINDING_OK, "no lifecycle rule endangers files here",
                     "");
    http_reply_free(&reply);
    return status;
}

static enum status read_versioning(const struct examination *exam)
{
    struct http_reply reply;
    char state[16] = "";
    const struct xml_field fields[] = {XML_FIELD("VersioningConfiguration", "Status", state), {0}};
    bool is_known;
    enum status status = get_setting(exam, "versions", "versioning=", &reply, &is_known);
    if (!status && is_known && reply.body.length > 0)
        status = xml_read(&reply.body, fields, exam->error);
    bool keeps = strcmp(state, "Enabled") == 0;
    if (!status && is_known)
        exam->report(exam->context, "versions", keeps ? FINDING_WARNING : FINDING_OK,
                     keeps ? "the bucket is versioned, so a removal frees no room"
                           : "the bucket keeps no old objects",
                     keeps ? "Add a lifecycle rule with NoncurrentVersionExpiration." : "");
    http_reply_free(&reply);
    return status;
}

enum status s3_examine(struct store *store, const char *folder, const char *scratch,
                       store_finding *report, void *context, struct error *error)
{
    struct store_worker caller = worker_inline(&store->settings);
    char *path = path_join(scratch, "trial");
    struct examination exam = {
        channel_of(bucket_of(store), &caller), folder, path, report, context, error};
    struct store_object found;
    enum status status = path ? try_damaged_part(&exam) : error_no_memory(error);
    if (!status)
        status = try_late_completion(&exam, &found);
    if (!status)
        status = try_late_removal(&exam, &found);
    if (!status)
        status = try_listing(&exam);
    if (!status)
        status = read_rules(&exam);
    if (!status)
        status = read_versioning(&exam);
    free(path);
    return bucket_end(exam.channel.bucket, status);
}

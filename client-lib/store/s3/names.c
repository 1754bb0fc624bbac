/* Files and folders, in a store that has only keys.
 *
 * A folder exists while some key starts with its name and a slash. An empty one needs a *marker*,
 * an object whose key ends there, as S3's console makes. */
#include "client-lib/store/s3/bucket.h"
#include "proto/common/path.h"

#include <stdlib.h>
#include <string.h>

#define EMPTY_ETAG "\"d41d8cd98f00b204e9800998ecf8427e\""

enum {
    FEW_KEYS = 16,
    /* A full page of a listing costs about as much as so many lookups. */
    LOOKUPS_A_PAGE = 16,
};

static bool ends_in_slash(const char *path)
{
    return path[strlen(path) - 1] == '/';
}

/* The path of the folder's marker, which is also the prefix of all that is in it. */
static char *marker_of(const char *folder)
{
    struct buffer marker = {0};
    buffer_printf(&marker, "%s%s", folder, ends_in_slash(folder) ? "" : "/");
    return buffer_take(&marker);
}

/* ---- One name ---- */

struct folder_contents {
    char *marker;
    bool has_marker;
    bool has_others;
};

static enum status note_contents(void *context, const struct s3_listed *listed, struct error *error)
{
    (void)error;
    struct folder_contents *contents = context;
    bool is_marker = strcmp(listed->path, contents->marker) == 0;
    contents->has_marker |= is_marker;
    contents->has_others |= !is_marker;
    return STATUS_OK;
}

/* Whatever the result, `contents->marker` is to be freed. */
static enum status look_inside(const struct s3_channel *channel, const char *folder,
                               struct folder_contents *contents, struct error *error)
{
    *contents = (struct folder_contents){marker_of(folder)};
    /* A walk may have to pass many emptied folders, so it takes whole pages. */
    struct s3_listing listing = {contents->marker,
                                 false,
                                 channel->bucket->has_only_keys ? FEW_KEYS : 0,
                                 .visit = note_contents,
                                 .context = contents,
                                 .is_enough = &contents->has_others};
    return contents->marker ? s3_list(channel, &listing, error) : error_no_memory(error);
}

static enum status is_folder(const struct s3_channel *channel, const char *path, bool *is,
                             struct error *error)
{
    struct folder_contents contents;
    enum status status = look_inside(channel, path, &contents, error);
    *is = contents.has_marker || contents.has_others;
    free(contents.marker);
    return status;
}

/* Who may read an object is for the bucket's policy to say, so none is taken for private. A file
 * hides a folder of the same name. */
static void note_entry(struct store_entry *entry, const struct s3_listed *listed)
{
    if (!ends_in_slash(listed->path))
        *entry = (struct store_entry){entry->path, STORE_FILE, listed->size_bytes,
                                      listed->modified_ms, .is_public = true};
    else if (entry->kind == STORE_MISSING)
        entry->kind = STORE_FOLDER;
}

struct name_search {
    struct store_entry *entry;
    bool has_seen_any;
};

static enum status note_if_named(void *context, const struct s3_listed *listed, struct error *error)
{
    (void)error;
    struct name_search *search = context;
    const char *rest = listed->path + strlen(search->entry->path);
    search->has_seen_any = true;
    if (!*rest || strcmp(rest, "/") == 0)
        note_entry(search->entry, listed);
    return STATUS_OK;
}

/* Of the keys that start with the name, the file's is the first. The folder's may be far behind. */
enum status s3_look_up(const struct s3_channel *channel, struct store_entry *entry,
                       struct error *error)
{
    *entry = (struct store_entry){entry->path, entry->path[1] ? STORE_MISSING : STORE_FOLDER};
    if (entry->kind == STORE_FOLDER)
        return STATUS_OK;
    struct name_search search = {entry};
    struct s3_listing listing = {entry->path,         true, FEW_KEYS, 0, note_if_named, &search,
                                 &search.has_seen_any};
    enum status status = s3_list(channel, &listing, error);
    /* A policy for all beneath "run/" does not allow the prefix "run". */
    bool is_in_doubt = status == STATUS_DENIED ||
                       (entry->kind == STORE_MISSING && listing.is_cut_short) ||
                       (entry->kind == STORE_FOLDER && !channel->bucket->has_only_keys);
    if (!is_in_doubt || (status && status != STATUS_DENIED))
        return status;
    bool is_there;
    status = is_folder(channel, entry->path, &is_there, error);
    entry->kind = is_there ? STORE_FOLDER : STORE_MISSING;
    return status;
}

enum status s3_denied_or_absent(const struct s3_channel *channel, const char *path,
                                enum status status, struct error *error)
{
    if (status != STATUS_DENIED)
        return status;
    struct store_entry entry = {path};
    enum status looked = s3_look_up(channel, &entry, error);
    if (looked)
        return looked;
    return entry.kind == STORE_FILE ? error_set(error, STATUS_DENIED, "%s", error->message)
                                    : error_set(error, STATUS_ABSENT, "s3://%s%s does not exist",
                                                channel->bucket->name, path);
}

/* ---- Many names ---- */

/* Some entries of one folder, sorted by name. */
struct sibling_group {
    struct store_entry **at;
    size_t count;
};

static int compare_entries(const void *left, const void *right)
{
    const char *a = (*(struct store_entry *const *)left)->path;
    const char *b = (*(struct store_entry *const *)right)->path;
    struct path_span a_parent = span_of_parent(a), b_parent = span_of_parent(b);
    int order = span_compare(&a_parent, &b_parent);
    return order ? order : strcmp(a, b);
}

static enum status note_sibling(void *context, const struct s3_listed *listed, struct error *error)
{
    const struct sibling_group *group = context;
    char *path = strndup(listed->path, strlen(listed->path) - ends_in_slash(listed->path));
    if (!path)
        return error_no_memory(error);
    struct store_entry *key = &(struct store_entry){path};
    struct store_entry **found =
        *path ? bsearch(&key, group->at, group->count, sizeof *group->at, compare_entries) : NULL;
    while (found && found > group->at && strcmp(found[-1]->path, path) == 0)
        found--;
    for (; found && found < group->at + group->count && !strcmp((*found)->path, path); found++)
        note_entry(*found, listed);
    free(path);
    return STATUS_OK;
}

/* Lists the folder, for no longer than it would take to look each name up. Sets the entries that
 * this leaves in doubt to STORE_OTHER, which S3 does not have. */
static enum status list_siblings(const struct s3_channel *channel, struct sibling_group *group,
                                 struct error *error)
{
    const char *first = group->at[0]->path, *last = group->at[group->count - 1]->path;
    size_t common = 0;
    while (first[common] && first[common] == last[common])
        common++;
    while ((first[common] & 0xC0) == 0x80) /* A prefix must be UTF-8 too. */
        common--;
    /* SeaweedFS finds its second page only if the prefix is a folder's. */
    if (!channel->bucket->has_only_keys)
        common = (size_t)(path_name(first) - first);
    char *prefix = strndup(first, common);
    struct s3_listing listing = {prefix,       true, 0, group->count / LOOKUPS_A_PAGE,
                                 note_sibling, group};
    for (size_t i = 0; i < group->count; i++)
        *group->at[i] = (struct store_entry){group->at[i]->path, STORE_MISSING};
    enum status status = prefix ? s3_list(channel, &listing, error) : error_no_memory(error);
    for (size_t i = 0; i < group->count; i++) {
        enum store_kind *kind = &group->at[i]->kind;
        if (*kind == STORE_FOLDER || (*kind == STORE_MISSING && (status || listing.is_cut_short)))
            *kind = STORE_OTHER;
    }
    free(prefix);
    return status == STATUS_DENIED ? STATUS_OK : status;
}

static enum status look_up_one(const struct s3_channel *channel, void *items, size_t index,
                               struct error *error)
{
    struct store_entry *entry = ((struct store_entry **)items)[index];
    return s3_look_up(channel, entry, error);
}

static size_t count_siblings(struct store_entry *const *sorted, size_t count)
{
    struct path_span parent = span_of_parent(sorted[0]->path);
    size_t siblings = 1;
    for (struct path_span next; siblings < count; siblings++) {
        next = span_of_parent(sorted[siblings]->path);
        if (span_compare(&parent, &next) != 0)
            break;
    }
    return siblings;
}

enum status s3_stat(struct store *store, struct store_entry *entries, size_t count,
                    struct error *error)
{
    struct store_worker caller = worker_inline(&store->settings);
    struct s3_channel channel = channel_of(bucket_of(store), &caller);
    struct store_entry **sorted = calloc(count, sizeof *sorted);
    if (!sorted)
        return error_no_memory(error);
    for (size_t i = 0; i < count; i++) {
        sorted[i] = &entries[i];
        entries[i].kind = STORE_OTHER;
    }
    qsort(sorted, count, sizeof *sorted, compare_entries);
    enum status status = STATUS_OK;
    for (size_t first = 0; first < count && !status;) {
        struct sibling_group group = {sorted + first,
                                      count_siblings(sorted + first, count - first)};
        if (group.count >= LOOKUPS_A_PAGE)
            status = list_siblings(&channel, &group, error);
        first += group.count;
    }
    size_t in_doubt = 0;
    for (size_t i = 0; i < count; i++)
        if (entries[i].kind == STORE_OTHER)
            sorted[in_doubt++] = &entries[i];
    if (!status)
        status = bucket_run(store, look_up_one, sorted, in_doubt, error);
    free(sorted);
    return bucket_end(channel.bucket, status);
}

/* ---- A folder's contents ---- */

struct folder_listing {
    const struct s3_channel *channel;
    const char *marker; /* The folder's own. */
    bool recursive;
    store_visitor *visit;
    void *context;
    struct buffer last; /* The path before this one. The folders on its way have been visited. */
    bool is_there;
};

static enum status visit_start(const struct folder_listing *folder, const char *path, size_t length,
                               struct store_entry entry, struct error *error)
{
    char *start = strndup(path, length);
    if (!start)
        return error_no_memory(error);
    entry.path = start;
    bool is_there = true;
    enum status status = STATUS_OK;
    if (entry.kind == STORE_FOLDER && !folder->recursive && !folder->channel->bucket->has_only_keys)
        status = is_folder(folder->channel, start, &is_there, error);
    if (!status && is_there)
        status = folder->visit(folder->context, &entry, error);
    free(start);
    return status;
}

/* Visits each folder on the way to a key, and then the key. The keys of a folder come together. */
static enum status visit_key(void *context, const struct s3_listed *listed, struct error *error)
{
    struct folder_listing *folder = context;
    const char *path = listed->path;
    enum status status = STATUS_OK;
    folder->is_there = true;
    for (size_t at = strlen(folder->marker); path[at] && !status; at += path[at] == '/') {
        size_t length = strcspn(path + at, "/");
        if (length <= 2 && strspn(path + at, ".") >= length)
            return error_set(
                error, STATUS_INVALID,
                "the key of s3://%s%s has an empty part, \".\" or \"..\", so it cannot "
                "be a file; rename or delete it with S3's own tools",
                folder->channel->bucket->name, path);
        at += length;
        struct store_entry entry = {.kind = STORE_FOLDER};
        if (!path[at])
            note_entry(&entry, listed);
        if (!path[at] || strncmp(path, buffer_text(&folder->last), at + 1) != 0)
            status = visit_start(folder, path, at, entry, error);
    }
    buffer_consume(&folder->last, folder->last.length);
    buffer_printf(&folder->last, "%s", path);
    return !status && folder->last.failed ? error_no_memory(error) : status;
}

enum status s3_list_folder(struct store *store, const char *folder, bool recursive,
                           store_visitor *visit, void *context, struct error *error)
{
    struct store_worker caller = worker_inline(&store->settings);
    struct s3_channel channel = channel_of(bucket_of(store), &caller);
    char *marker = marker_of(folder);
    struct folder_listing contents = {&channel, marker, recursive, visit, context};
    struct s3_listing listing = {marker, !recursive, .visit = visit_key, .context = &contents};
    enum status status = marker ? s3_list(&channel, &listing, error) : error_no_memory(error);
    if (!status && !contents.is_there && folder[1])
        status = error_set(error, STATUS_ABSENT, "s3://%s%s does not exist", channel.bucket->name,
                           folder);
    buffer_free(&contents.last);
    free(marker);
    return bucket_end(channel.bucket, status);
}

/* ---- Making and deleting ---- */

static enum status make_folder(const struct s3_channel *channel, void *folders, size_t index,
                               struct error *error)
{
    const char *folder = ((const char **)folders)[index];
    struct store_entry found = {folder};
    enum status status = s3_look_up(channel, &found, error);
    if (status || found.kind != STORE_MISSING)
        return !status && found.kind == STORE_FILE ? driver_file_in_the_way(folder, error) : status;
    char *marker = marker_of(folder);
    struct s3_body nothing = {""};
    status = marker ? s3_hash_body(&nothing, NULL, channel->worker->deadline, error)
                    : error_no_memory(error);
    if (!status)
        status =
            s3_do(channel, &(struct s3_request){"make", "PUT", marker, .body = &nothing}, error);
    free(marker);
    return status;
}

enum status s3_make_folders(struct store *store, const char *const *folders, size_t count,
                            struct error *error)
{
    return bucket_run(store, make_folder, folders, count, error);
}

/* SeaweedFS takes "name/" for "name". The condition keeps it from deleting a file that has taken
 * the folder's name, since no completed upload has the ETag of a plain, empty object. */
static enum status delete_key(const struct s3_channel *channel, void *paths, size_t index,
                              struct error *error)
{
    const char *path = ((const char **)paths)[index];
    return s3_remove_key(channel, path, ends_in_slash(path) ? EMPTY_ETAG : NULL, NEVER_EXPIRES,
                         error);
}

static enum status note_doomed(void *doomed, const struct s3_listed *listed, struct error *error)
{
    return path_list_add(doomed, listed->path, strlen(listed->path), error);
}

static enum status find_doomed(const struct s3_channel *channel, const struct store_entry *entry,
                               struct path_list *doomed, struct error *error)
{
    if (entry->kind == STORE_FILE)
        return path_list_add(doomed, entry->path, strlen(entry->path), error);
    char *marker = marker_of(entry->path);
    struct s3_listing listing = {marker, .visit = note_doomed, .context = doomed};
    enum status status = marker ? s3_list(channel, &listing, error) : error_no_memory(error);
    free(marker);
    return status;
}

static enum status delete_seen(struct store *store, const struct store_entry *entries, size_t count,
                               struct error *error)
{
    struct store_worker caller = worker_inline(&store->settings);
    struct s3_channel channel = channel_of(bucket_of(store), &caller);
    struct path_list doomed = {0};
    enum status status = STATUS_OK;
    for (size_t i = 0; i < count && !status; i++)
        if (entries[i].kind != STORE_MISSING)
            status = find_doomed(&channel, &entries[i], &doomed, error);
    if (!status)
        status = bucket_run(store, delete_key, doomed.paths, doomed.count, error);
    path_list_free(&doomed);
    return bucket_end(channel.bucket, status);
}

enum status s3_delete(struct store *store, const char *const *paths, size_t count,
                      struct error *error)
{
    return driver_delete_until_gone(store, delete_seen, paths, count, error);
}

/* To delete a marker takes no file with it, whatever has been added meanwhile. */
enum status s3_prune(struct store *store, const char *const *folders, size_t count,
                     struct error *error)
{
    struct store_worker caller = worker_inline(&store->settings);
    struct s3_channel channel = channel_of(bucket_of(store), &caller);
    enum status status = STATUS_OK;
    for (size_t i = 0; i < count && !status; i++) {
        struct folder_contents contents;
        status = look_inside(&channel, folders[i], &contents, error);
        if (!status && contents.has_marker && !contents.has_others && folders[i][1])
            status = delete_key(&channel, &contents.marker, 0, error);
        free(contents.marker);
    }
    return bucket_end(channel.bucket, status);
}

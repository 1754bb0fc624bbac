/* ListObjectsV2, page by page.
 *
 * SeaweedFS reads only a page's worth of each directory, and emptied directories use that up
 * without showing. So its listing of a whole tree leaves keys out, and does not say so. With a
 * delimiter they do show, and the pages are right. A proxy can hide which server answers, so a tree
 * is walked folder by folder on every server that is not known to have only keys. */
#include "client-lib/store/http/url.h"
#include "client-lib/store/s3/bucket.h"
#include "client-lib/store/s3/xml.h"
#include "proto/common/text.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum { TOKEN_BYTES = 4096 };

/* What is said of a page as a whole. It may come after the keys, so it is read first. */
struct page_facts {
    char is_truncated[8];
    char encoding[8];
    char next[TOKEN_BYTES];
};

struct page_reader {
    const struct s3_listing *listing;
    bool is_encoded;
    struct buffer path;
    struct s3_listed listed;
};

/* Keys are asked for in the encoding of a form, since XML cannot hold every character. */
static void set_path(struct page_reader *page, const char *key)
{
    struct buffer *path = &page->path;
    buffer_consume(path, path->length);
    buffer_printf(path, "/%s", key);
    if (!page->is_encoded || path->failed)
        return;
    for (char *plus = path->bytes; (plus = strchr(plus, '+'));)
        *plus = ' ';
    int length = 0;
    char *decoded = curl_easy_unescape(NULL, path->bytes, (int)path->length, &length);
    buffer_consume(path, path->length);
    buffer_append(path, decoded ? decoded : "", (size_t)length);
    path->failed |= !decoded;
    curl_free(decoded);
}

static enum status read_element(void *context, const char *parent, const char *name,
                                const char *text, struct error *error)
{
    struct page_reader *page = context;
    bool is_object = strcmp(parent, "Contents") == 0;
    if (is_object ? !strcmp(name, "Key")
                  : !strcmp(parent, "CommonPrefixes") && !strcmp(name, "Prefix"))
        set_path(page, text);
    else if (is_object && strcmp(name, "Size") == 0)
        text_to_number(text, &page->listed.size_bytes);
    else if (is_object && strcmp(name, "LastModified") == 0)
        page->listed.modified_ms = xml_time_ms(text);
    if (page->path.failed)
        return error_no_memory(error);
    if (strcmp(name, "Contents") != 0 && strcmp(name, "CommonPrefixes") != 0)
        return STATUS_OK;

    struct s3_listed listed = page->listed;
    listed.path = buffer_text(&page->path);
    page->listed = (struct s3_listed){0};
    const char *prefix = page->listing->prefix;
    if (strncmp(listed.path, prefix, strlen(prefix)) != 0 ||
        strlen(listed.path) != page->path.length)
        return error_set(error, STATUS_IO, "the store listed %s when it was asked for %s",
                         listed.path, prefix);
    return page->listing->visit(page->listing->context, &listed, error);
}

/* Anything but a listing must not read as an empty one. */
static enum status read_page(const struct s3_listing *listing, const struct buffer *body,
                             struct page_facts *facts, struct error *error)
{
    const struct xml_field fields[] = {
        XML_FIELD("ListBucketResult", "IsTruncated", facts->is_truncated),
        XML_FIELD("ListBucketResult", "EncodingType", facts->encoding),
        XML_FIELD("ListBucketResult", "NextContinuationToken", facts->next),
        {0}};
    enum status status = xml_read(body, fields, error);
    if (!status && !*facts->is_truncated)
        return error_set(error, STATUS_CONFIG,
                         "the reply for %s is no listing; check the endpoint and addressing_style",
                         listing->prefix);
    struct page_reader page = {listing, strcmp(facts->encoding, "url") == 0};
    if (!status)
        status = xml_visit(body, read_element, &page, error);
    buffer_free(&page.path);
    return status;
}

/* In a versioned bucket, SeaweedFS also counts deleted objects against a page, and those never
 * show. No way of asking gets a whole listing there. A user who may not ask has only `doctor`. */
static enum status refuse_versions(const struct s3_channel *channel, struct error *error)
{
    char state[16] = "";
    const struct xml_field fields[] = {XML_FIELD("VersioningConfiguration", "Status", state), {0}};
    struct http_reply reply;
    enum status status = s3_get_setting(channel, "versioning=", &reply, error);
    if (!status && reply.body.length > 0)
        status = xml_read(&reply.body, fields, error);
    http_reply_free(&reply);
    if (status && status != STATUS_DENIED)
        return status;
    if (*state)
        return error_set(error, STATUS_CONFIG,
                         "s3://%s is unfit: SeaweedFS leaves files out when it lists a versioned "
                         "bucket; use one that has never been versioned",
                         channel->bucket->name);
    channel->bucket->has_asked_of_versions = true;
    return STATUS_OK;
}

static enum status list_page(const struct s3_channel *channel, const struct s3_listing *listing,
                             const char *token, struct page_facts *facts, struct error *error)
{
    struct buffer query = {0};
    buffer_printf(&query, "list-type=2&encoding-type=url%s&prefix=",
                  listing->is_delimited ? "&delimiter=%2F" : "");
    url_append_component(&query, listing->prefix + 1);
    if (listing->page_keys)
        buffer_printf(&query, "&max-keys=%u", listing->page_keys);
    buffer_printf(&query, "%s", *token ? "&continuation-token=" : "");
    url_append_component(&query, token);
    struct s3_request request = {"list", "GET", "/", query.bytes, .subject = listing->prefix};
    struct http_reply reply = {0};
    enum status status =
        query.failed ? error_no_memory(error) : s3_send(channel, &request, &reply, error);
    if (status == STATUS_ABSENT) /* A bucket lists as empty, so this was no bucket. */
        status = error_set(error, STATUS_CONFIG, "%s; check the endpoint", error->message);
    if (!status && !channel->bucket->has_asked_of_versions &&
        strncmp(http_header(&reply, "Server:"), "SeaweedFS", strlen("SeaweedFS")) == 0)
        status = refuse_versions(channel, error);
    if (!status)
        status = read_page(listing, &reply.body, facts, error);
    http_reply_free(&reply);
    buffer_free(&query);
    return status;
}

static bool has_enough(const struct s3_listing *listing)
{
    return listing->is_enough && *listing->is_enough;
}

/* A page may have few keys or none, and still not be the last. */
static enum status list_pages(const struct s3_channel *channel, struct s3_listing *listing,
                              struct error *error)
{
    char token[TOKEN_BYTES] = "";
    for (size_t pages = 1;; pages++) {
        struct page_facts facts = {0};
        enum status status = list_page(channel, listing, token, &facts, error);
        listing->is_cut_short = strcmp(facts.is_truncated, "true") == 0;
        if (status || !listing->is_cut_short || pages == listing->most_pages || has_enough(listing))
            return status;
        if (!*facts.next || strcmp(facts.next, token) == 0)
            return error_set(
                error, STATUS_IO,
                "the store's listing of %s is cut short, and does not say where it goes "
                "on; Copyhold needs ListObjectsV2",
                listing->prefix);
        memcpy(token, facts.next, sizeof token);
    }
}

struct tree_walk {
    const struct s3_listing *tree;
    const char *folder;       /* The prefix that is being listed. */
    struct path_list waiting; /* The last one is next, so a folder's keys come together. */
};

static enum status visit_or_put_off(void *context, const struct s3_listed *listed,
                                    struct error *error)
{
    struct tree_walk *walk = context;
    size_t length = strlen(listed->path);
    if (listed->path[length - 1] == '/' && length > strlen(walk->folder))
        return path_list_add(&walk->waiting, listed->path, length, error);
    return walk->tree->visit(walk->tree->context, listed, error);
}

static enum status walk_tree(const struct s3_channel *channel, const struct s3_listing *tree,
                             struct error *error)
{
    struct tree_walk walk = {tree};
    enum status status = path_list_add(&walk.waiting, tree->prefix, strlen(tree->prefix), error);
    while (!status && walk.waiting.count > 0 && !has_enough(tree)) {
        walk.folder = walk.waiting.paths[--walk.waiting.count];
        struct s3_listing level = {walk.folder,      true,
                                   tree->page_keys,  .visit = visit_or_put_off,
                                   .context = &walk, .is_enough = tree->is_enough};
        status = list_pages(channel, &level, error);
        free((char *)walk.folder);
    }
    path_list_free(&walk.waiting);
    return status;
}

enum status s3_list(const struct s3_channel *channel, struct s3_listing *listing,
                    struct error *error)
{
    assert(listing->is_delimited || !listing->most_pages);
    return listing->is_delimited || channel->bucket->has_only_keys
               ? list_pages(channel, listing, error)
               : walk_tree(channel, listing, error);
}

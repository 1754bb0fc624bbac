#include "tests/sim/models/storage.h"

#include "proto/common/path.h"
#include "tests/sim/models/uploads.h"
#include "tests/sim/promises/promises.h"
#include "tests/sim/world/faults.h"

#include <assert.h>
#include <string.h>

struct latecomer {
    LIST_ENTRY(latecomer) link;
    struct operation operation;
    const struct node *sender;
    struct event landing;
};

static const struct state missing = {.kind = STORE_MISSING}, top_folder = {.kind = STORE_FOLDER};

static struct name *buckets[256];
static LIST_HEAD(, latecomer) latecomers;
static const struct node *sender; /* Of the operation that is being applied. */

void storage_begin(void)
{
    memset(buckets, 0, sizeof buckets);
    LIST_INIT(&latecomers);
    name_of("/")->state = &top_folder;
}

static struct name *intern(const char *path, size_t length)
{
    size_t hash = length;
    for (size_t i = length > 24 ? length - 24 : 0; i < length; i++)
        hash = hash * 31 + (uint8_t)path[i];
    struct name **bucket = &buckets[hash % COUNT_OF(buckets)];
    for (struct name *name = *bucket; name; name = name->next_in_bucket)
        if (strncmp(name->path, path, length) == 0 && !name->path[length])
            return name;

    struct name *name = WORLD_NEW(struct name);
    name->path = memcpy(world_alloc(length + 1), path, length);
    name->state = &missing;
    name->is_scratch = strstr(name->path, "/.copyhold-") != NULL;
    name->next_in_bucket = *bucket;
    *bucket = name;
    if (length > 1) {
        name->parent = intern(path, path_parent_length(path, length));
        name->next_sibling = name->parent->first_child;
        name->parent->first_child = name;
    }
    return name;
}

struct name *name_of(const char *path)
{
    path += path_root_length(path);
    return intern(path, strlen(path));
}

const struct state *name_at(const struct name *name, int64_t time_us)
{
    const struct state *state = name->state;
    while (state->older && state->since_us > time_us)
        state = state->older;
    return state;
}

const struct content *name_content(const struct name *name)
{
    return name->state->is_open ? NULL : name->state->content;
}

struct name *name_after(const struct name *name, const struct name *top)
{
    if (name->first_child)
        return name->first_child;
    while (name != top && !name->next_sibling)
        name = name->parent;
    return name == top ? NULL : name->next_sibling;
}

static struct state *become(struct name *name, enum store_kind kind, const struct content *content,
                            bool is_open)
{
    struct state *state = WORLD_NEW(struct state);
    *state = (struct state){name->state, world.now_us, kind, content, is_open};
    name->state = state;
    name->has_marker &= kind == STORE_FOLDER;
    promises_note_change(name, sender);
    return state;
}

static bool exists(const struct name *name)
{
    return name->state->kind != STORE_MISSING;
}

static bool is_empty_folder(const struct name *name)
{
    for (const struct name *child = name->first_child; child; child = child->next_sibling)
        if (exists(child))
            return false;
    return name->state->kind == STORE_FOLDER && name->parent;
}

static void make_folders(struct name *name)
{
    for (; !exists(name); name = name->parent)
        become(name, STORE_FOLDER, NULL, false);
}

/* `name` is NULL above the root. */
static void drop_empty_prefixes(struct name *name)
{
    for (; s3_kind && name && is_empty_folder(name) && !name->has_marker; name = name->parent)
        become(name, STORE_MISSING, NULL, false);
}

void storage_set_object(struct name *name, const struct content *content, const char *mark)
{
    make_folders(name->parent);
    become(name, content ? STORE_FILE : STORE_MISSING, content, false)->mark = mark;
    drop_empty_prefixes(name->parent);
}

static enum store_move_outcome move(const struct operation *operation)
{
    const struct state *source = operation->name->state;
    if (source->kind != STORE_FILE || !exists(operation->target->parent))
        return STORE_MOVE_MISSING;
    if (exists(operation->target) && !operation->replaces)
        return STORE_MOVE_OCCUPIED;
    become(operation->target, STORE_FILE, source->content, source->is_open);
    become(operation->name, STORE_MISSING, NULL, false);
    return STORE_MOVED;
}

static enum store_move_outcome change(const struct operation *operation)
{
    struct name *name = operation->name;
    switch (operation->kind) {
    case OPERATION_RENAME:
        return move(operation);
    case OPERATION_MAKE_FOLDER:
        name->has_marker |= !exists(name);
        make_folders(name);
        break;
    case OPERATION_WRITE:
    case OPERATION_CLOSE:
        if (s3_kind) {
            uploads_overtake(name);
            storage_set_object(name, operation->content, NULL);
            break;
        }
        if (operation->kind == OPERATION_WRITE ? !exists(name->parent) : !name->state->is_open)
            return STORE_MOVE_MISSING;
        become(name, STORE_FILE, operation->content, operation->stays_open);
        break;
    case OPERATION_DELETE:
        assert(name);
        for (struct name *each = name; each; each = name_after(each, name))
            if (exists(each))
                become(each, STORE_MISSING, NULL, false);
        drop_empty_prefixes(name->parent);
        break;
    case OPERATION_PRUNE:
        if (is_empty_folder(name))
            become(name, STORE_MISSING, NULL, false);
        drop_empty_prefixes(name->parent);
        break;
    default:
        return uploads_apply(operation);
    }
    return STORE_MOVED;
}

static const char *describe(const struct operation *operation)
{
    static const char *const verbs[] = {"mkdir", "write", "close",    "rename", "delete", "prune",
                                        "begin", "part",  "complete", "abort",  "remove"};
    return world_printf("%s %s %s%s", verbs[operation->kind], operation->name->path,
                        operation->target    ? operation->target->path
                        : operation->content ? content_text(operation->content)
                                             : "",
                        operation->stays_open ? ", left open" : "");
}

static enum store_move_outcome apply(const struct operation *operation, const struct node *from)
{
    static const char *const outcomes[] = {"", ": missing", ": occupied"};
    sender = from;
    enum store_move_outcome outcome = change(operation);
    trace("store: %s%s", describe(operation), outcomes[outcome]);
    return outcome;
}

enum store_move_outcome storage_apply(const struct operation *operation)
{
    return apply(operation, world.running);
}

static void land(void *subject)
{
    struct latecomer *late = subject;
    LIST_REMOVE(late, link);
    trace("store: now lands what %s sent:", late->sender->name);
    apply(&late->operation, late->sender);
}

void storage_apply_late(const struct operation *operation)
{
    struct latecomer *late = WORLD_NEW(struct latecomer);
    late->operation = *operation;
    late->sender = world.running;
    late->landing = (struct event){.fire = land, .subject = late};
    LIST_INSERT_HEAD(&latecomers, late, link);
    trace("store: still on its way: %s", describe(operation));
    event_set(&late->landing, world.now_us + fault_span_us());
}

void storage_tempt(const struct name *name)
{
    for (struct latecomer *late = LIST_FIRST(&latecomers); late; late = LIST_NEXT(late, link))
        if ((late->operation.name == name || late->operation.target == name) && one_in(10))
            event_set(&late->landing, world.now_us);
}

bool storage_is_settled(void)
{
    return LIST_EMPTY(&latecomers) && uploads_are_settled();
}

/* Reads a series as someone would who had only the store, at any moment. */
#include "tests/sim/promises/promises.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

/* One file of a manifest. */
struct described {
    struct described *next;
    const struct name *name;
    const struct content *content;
};

static const struct described *read_manifest(const struct name *name)
{
    struct content *manifest = (struct content *)name->state->content;
    if (manifest->manifest)
        return manifest->manifest;
    json_t *root = json_loads(manifest->bytes, 0, NULL), *file;
    size_t index;
    json_array_foreach (json_object_get(root, "files"), index, file) {
        const char *path = json_string_value(json_object_get(file, "name"));
        const char *crc32c = json_string_value(json_object_get(file, "crc32c"));
        json_int_t size_bytes = json_integer_value(json_object_get(file, "size_bytes"));
        struct described *described = WORLD_NEW(struct described);
        *described = (struct described){
            manifest->manifest, name_of(world_printf(SERIES "/%s", path)),
            content_sealed((uint64_t)size_bytes, (uint32_t)strtoul(crc32c, NULL, 16))};
        manifest->manifest = described;
    }
    json_decref(root);
    promise(NO_LOCK_IN, manifest->manifest, "the manifest %s names no file", name->path);
    return manifest->manifest;
}

static const struct name *manifest_of(int64_t number)
{
    for (const struct name *name = name_of(SERIES "/.copyhold")->first_child; name;
         name = name->next_sibling) {
        const char *last = strrchr(name->path, '/') + 1;
        if (*last == 'v' && strtoll(last + 1, NULL, 10) == number)
            return name;
    }
    return NULL;
}

bool lock_in_has_manifest(int64_t number)
{
    const struct name *name = manifest_of(number);
    return name && name_content(name);
}

int64_t lock_in_pointer(void)
{
    const struct content *pointer = name_content(name_of(SERIES "/CURRENT"));
    return pointer ? strtoll(pointer->bytes, NULL, 10) : -1;
}

void lock_in_check(void)
{
    if (versions_current() == COPYHOLD_NO_VERSION)
        return;
    for (const struct name *name = name_of(SERIES "/.copyhold")->first_child; name;
         name = name->next_sibling) {
        if (!name_content(name) || strrchr(name->path, '/')[1] != 'v')
            continue;
        for (const struct described *file = read_manifest(name); file; file = file->next)
            promise(NO_LOCK_IN, file->content && name_content(file->name) == file->content,
                    "the manifest %s says that %s holds %s, and it holds %s", name->path,
                    file->name->path, content_text(file->content),
                    content_text(file->name->state->content));
    }
    int64_t number = lock_in_pointer();
    promise(NO_LOCK_IN, number < 0 || lock_in_has_manifest(number),
            "the pointer names version %" PRId64 ", which has no manifest", number);
}

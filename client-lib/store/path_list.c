/* An array of paths that doubles as it fills. */
#include "client-lib/store/path_list.h"

#include <stdlib.h>
#include <string.h>

enum status path_list_add(struct path_list *list, const char *path, size_t length,
                          struct error *error)
{
    if (list->count == list->capacity) {
        size_t capacity = list->capacity ? 2 * list->capacity : 16;
        const char **paths = realloc(list->paths, capacity * sizeof *paths);
        if (!paths)
            return error_no_memory(error);
        list->paths = paths;
        list->capacity = capacity;
    }
    list->paths[list->count] = strndup(path, length);
    if (!list->paths[list->count])
        return error_no_memory(error);
    list->count++;
    return STATUS_OK;
}

void path_list_reverse(struct path_list *list)
{
    for (size_t low = 0, high = list->count; low + 1 < high; low++, high--) {
        const char *first = list->paths[low];
        list->paths[low] = list->paths[high - 1];
        list->paths[high - 1] = first;
    }
}

void path_list_free(struct path_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free((char *)list->paths[i]);
    free(list->paths);
    *list = (struct path_list){0};
}

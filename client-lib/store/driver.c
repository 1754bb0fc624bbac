/* The checks and errors that are the same for several drivers. */
#include "client-lib/store/driver.h"

#include <limits.h>
#include <string.h>

enum status driver_check_unix_path(struct store *store, const char *path, struct error *error)
{
    (void)store;
    if (strlen(path) >= PATH_MAX)
        return error_set(error, STATUS_INVALID,
                         "the path %.60s... has %zu bytes, over the filesystem's limit of %d; "
                         "shorten it",
                         path, strlen(path), PATH_MAX - 1);
    for (size_t length; *path; path += length) {
        path += strspn(path, "/");
        length = strcspn(path, "/");
        if (length > NAME_MAX)
            return error_set(error, STATUS_INVALID,
                             "the name %.*s has %zu bytes, over the filesystem's limit of %d; "
                             "shorten it",
                             (int)length, path, length, NAME_MAX);
    }
    return STATUS_OK;
}

enum status driver_folder_in_the_way(const char *path, struct error *error)
{
    return error_set(error, STATUS_CONFLICT,
                     "%s is a folder where a file was expected; move it away, or use another name",
                     path);
}

enum status driver_file_in_the_way(const char *folder, struct error *error)
{
    return error_set(error, STATUS_INVALID,
                     "cannot make the folder %s: it, or a name above it, is a file; "
                     "move that away, or use another name",
                     folder);
}

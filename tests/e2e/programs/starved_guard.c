/* starved_guard SOURCE SERIES COPY STRIDE: makes each call of the guard with its first allocation
 * failing, then with the one STRIDE later, and so on until none has failed. Each must succeed or
 * report no memory, and what it leaves must not stop the next. Prints how often each was tried. */
#include <copyhold.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local long countdown; /* The allocation that brings it to 0 fails. */

#define WRAP(type, name, parameters, arguments)                   \
    extern __typeof__(name) __real_##name, __wrap_##name;         \
    __typeof__(type) __wrap_##name parameters                     \
    {                                                             \
        return --countdown == 0 ? NULL : __real_##name arguments; \
    }

WRAP(void *, malloc, (size_t size), (size))
WRAP(void *, calloc, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, (void *old, size_t size), (old, size))
WRAP(char *, strdup, (const char *text), (text))
WRAP(char *, strndup, (const char *text, size_t size), (text, size))

static copyhold_session *session;
static const char *source, *series, *copy;
static char tree[4096];
static int64_t version;
static long stride;

static copyhold_status put(void)
{
    return copyhold_put(session, source, tree, NULL);
}

static copyhold_status get(void)
{
    return copyhold_get(session, tree, copy, NULL);
}

static copyhold_status nothing(void *context, const copyhold_lease *lease)
{
    (void)context, (void)lease;
    return COPYHOLD_OK;
}

static copyhold_status write_in_place(void)
{
    copyhold_action action = COPYHOLD_ACTION_INIT;
    action.run = nothing;
    return copyhold_write(session, tree, NULL, &action, NULL);
}

static copyhold_status remove_tree(void)
{
    copyhold_file_options options = COPYHOLD_FILE_OPTIONS_INIT;
    options.recursive = true;
    return copyhold_remove(session, tree, &options);
}

static copyhold_status publish(void)
{
    return copyhold_publish(session, series, ++version, &source, 1, NULL);
}

static copyhold_status fetch(void)
{
    return copyhold_fetch(session, series, COPYHOLD_CURRENT, copy, NULL, NULL);
}

static copyhold_status collect(void)
{
    copyhold_version_options options = COPYHOLD_VERSION_OPTIONS_INIT;
    options.keep = 1;
    char *json;
    copyhold_status status = copyhold_gc(session, series, &options, &json);
    copyhold_free(json);
    return status;
}

static copyhold_status forget(void)
{
    copyhold_status status = copyhold_gc(session, series, NULL, NULL);
    return status ? status : copyhold_forget(session, series, NULL);
}

static copyhold_status adopt(void)
{
    return copyhold_adopt(session, series, NULL);
}

/* `prepare` has all the memory that it wants, and gives each try the same start. */
static void starve(const char *name, copyhold_status (*prepare)(void),
                   copyhold_status (*call)(void))
{
    for (long tries = 0;; tries++) {
        copyhold_status status = prepare ? prepare() : COPYHOLD_OK;
        countdown = 1 + tries * stride;
        if (!status)
            status = call();
        bool has_failed = countdown <= 0;
        countdown = 0;
        if (status && (status != COPYHOLD_NO_MEMORY || !has_failed)) {
            fprintf(stderr, "%s, allocation %ld: %s\n", name, 1 + tries * stride,
                    copyhold_last_error());
            exit(EXIT_FAILURE);
        }
        if (!has_failed) {
            printf("%s %ld\n", name, tries);
            return;
        }
    }
}

int main(int count, char **words)
{
    if (count != 5 || copyhold_connect(NULL, &session))
        return EXIT_FAILURE;
    source = words[1];
    series = words[2];
    copy = words[3];
    snprintf(tree, sizeof tree, "%s-tree", series);
    stride = strtol(words[4], NULL, 10);
    starve("put", put, put);
    starve("write", NULL, write_in_place);
    starve("get", NULL, get);
    starve("remove", put, remove_tree);
    if (publish())
        return EXIT_FAILURE;
    starve("publish", collect, publish);
    starve("gc", publish, collect);
    starve("adopt", forget, adopt);
    starve("fetch", NULL, fetch);
    return copyhold_close(session) ? EXIT_FAILURE : EXIT_SUCCESS;
}

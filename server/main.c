/* The command line of copyhold-server. */
#include "proto/address.h"
#include "proto/text.h"
#include "server/server.h"

#include <getopt.h>
#include <signal.h>
#include <stdio.h>

static const char USAGE[] =
    "Usage: copyhold-server --state DIR [--listen HOST:PORT] [--config FILE]\n"
    "\n"
    "Grants leases, barriers and version switches, in the foreground, until SIGTERM.\n"
    "Once it is ready it writes DIR/connect, which is all that a client needs.\n"
    "\n"
    "  --state DIR         Where it keeps its ledger and its key. Made if missing.\n"
    "  --listen HOST:PORT  Serve over TLS instead of a Unix socket. 0.0.0.0 means every\n"
    "                      address. Port 0 picks a free port, and keeps it.\n"
    "  --config FILE       Read further settings from an INI file.\n"
    "  --check             Only check the configuration.\n"
    "  --takeover          Use a state directory that another host used last.\n"
    "  --help, --version\n"
    "\n"
    "Example:\n"
    "  copyhold-server --state ~/copyhold --listen 0.0.0.0:0 &\n"
    "  export COPYHOLD_CONNECT=~/copyhold/connect\n";

struct arguments {
    char *state, *listen, *config; /* Each may be NULL. */
    bool check, takeover, help, version;
};

static enum status parse(int count, char **words, struct arguments *arguments, struct error *error)
{
    static const struct option options[] = {
        {"state", required_argument, NULL, 's'},  {"listen", required_argument, NULL, 'l'},
        {"config", required_argument, NULL, 'c'}, {"check", no_argument, NULL, 'k'},
        {"takeover", no_argument, NULL, 't'},     {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},      {0},
    };
    for (int letter; (letter = getopt_long(count, words, ":h", options, NULL)) != -1;) {
        if (letter == '?' || letter == ':' || (optarg && !*optarg))
            return error_set(error, STATUS_INVALID, "%s \"%s\"; see copyhold-server --help",
                             letter == '?' ? "unknown option" : "a value must follow",
                             words[optind - 1 - !*words[optind - 1]]);
        arguments->state = letter == 's' ? optarg : arguments->state;
        arguments->listen = letter == 'l' ? optarg : arguments->listen;
        arguments->config = letter == 'c' ? optarg : arguments->config;
        arguments->check |= letter == 'k';
        arguments->takeover |= letter == 't';
        arguments->help |= letter == 'h';
        arguments->version |= letter == 'v';
    }
    if (optind < count)
        return error_set(error, STATUS_INVALID, "unexpected \"%s\"; see copyhold-server --help",
                         words[optind]);
    return arguments->listen ? address_parse(arguments->listen, &(struct address){0}, error)
                             : STATUS_OK;
}

static enum status run(const struct arguments *arguments, struct config *config,
                       struct error *error)
{
    if (config_read(arguments->config, config, error))
        return error->status;
    config->state = arguments->state ? arguments->state : config->state;
    config->listen = arguments->listen ? arguments->listen : config->listen;
    config->takeover = arguments->takeover;
    if (arguments->check) {
        puts("The configuration is good.");
        return STATUS_OK;
    }
    if (!config->state)
        return error_set(error, STATUS_INVALID,
                         "--state DIR is needed; see copyhold-server --help");

    /* A closed socket, or a file size limit, is then an error that can be reported. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    return server_run(config, error);
}

int main(int count, char **words)
{
    struct arguments arguments = {0};
    struct config config = {0};
    struct error error;
    enum status status = parse(count, words, &arguments, &error);
    if (!status && arguments.help)
        fputs(USAGE, stdout);
    else if (!status && arguments.version)
        puts("copyhold-server " COPYHOLD_BUILD_VERSION);
    else if (!status)
        status = run(&arguments, &config, &error);
    config_free(&config);

    if (status) {
        struct buffer text = {0};
        text_append_printable(&text, error.message);
        fprintf(stderr, "copyhold-server: %s\n", buffer_text(&text));
        buffer_free(&text);
    }
    return (int)status;
}

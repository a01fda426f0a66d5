// visd serve: turns the flags into a listening socket and a server's configuration.
#include <math.h>

#include "base/log.h"
#include "cli/command.h"
#include "cli/model.h"
#include "server/listener.h"
#include "server/server.h"
#include "server/webhook.h"

struct serving {
    const struct flags *flags;
    struct listener listener;
    struct access access;
    char new_key[KEY_MAX_LENGTH + 1]; // empty unless --make-key has just made one
};

// A script reads the first line to learn the port, so it cannot wait in a buffer.
static void announce(const void *context) {
    const struct serving *serving = context;
    puts(serving->listener.url);
    if (serving->new_key[0]) // not in the log, where no key ever goes
        printf("Your key, which is in %s and is not shown again: %s\n", serving->flags->make_key,
               serving->new_key);
    fflush(stdout);
    clearerr(stdout); // a daemon that nobody listens to has not failed
    if (!serving->listener.is_loopback && !serving->access.config.file)
        log_warning("anyone who can reach %s can use every session", serving->listener.url);
}

static struct engine *load(const void *context, struct status *status) {
    const struct serving *serving = context;
    char folder[PATH_MAX] = "";
    struct engine_config config = model_config(serving->flags, folder);
    config.rehearse = true;
    return model_locate(serving->flags->model, folder, status) ? engine_create(&config, status)
                                                               : NULL;
}

// An image sets --make-key for everybody, so it gives way to whatever a user asks for.
static bool makes_key(const struct flags *flags) {
    return flags->make_key && !flags->api_keys && !flags->allow_remote;
}

static const char *keys_file(const struct flags *flags) {
    return makes_key(flags) ? flags->make_key : flags->api_keys;
}

static bool open_access(struct serving *serving, struct status *status) {
    const struct flags *flags = serving->flags;
    if (makes_key(flags) && !keys_make_file(flags->make_key, serving->new_key, status))
        return FAIL_AT(status, "--make-key");
    struct access_config config = {.file = keys_file(flags),
                                   .limits = {.max_sessions = flags->max_key_sessions,
                                              .max_requests = flags->max_key_requests,
                                              .max_bytes = flags->max_key_bytes}};
    return access_init(&serving->access, &config, status);
}

static enum exit_status run(const struct flags *flags, struct status *status) {
    struct url prefixes[COUNT_OF(flags->allow_source.items)];
    for (int i = 0; i < flags->allow_source.count; i++) {
        if (!url_parse_prefix(&prefixes[i], flags->allow_source.items[i], status)) {
            status_locate(status, "--allow-source");
            return EXIT_WRONG_CALL;
        }
    }
    struct serving serving = {.flags = flags};
    if (flags->webhook && !webhook_check_url(flags->webhook, status))
        return EXIT_WRONG_CALL;
    struct origin_policy origins = {.own_name = flags->host,
                                    .names = flags->allow_host.items,
                                    .name_count = flags->allow_host.count,
                                    .cors_origins = flags->cors_origin.items,
                                    .cors_origin_count = flags->cors_origin.count};
    if (!origin_check_policy(&origins, status))
        return EXIT_WRONG_CALL;
    if (!listener_open(&serving.listener, flags->host, (int)flags->port,
                       flags->allow_remote || keys_file(flags), status))
        return status->code == STATUS_FORBIDDEN ? EXIT_WRONG_CALL : EXIT_FAILED;
    origins.any_address = !serving.listener.is_loopback;
    origins.any_name = keys_file(flags) && origins.name_count == 0;
    if (!open_access(&serving, status))
        return EXIT_FAILED;
    if (origin_is_listed(&origins, "*") && !keys_file(flags))
        log_warning("with --cors-origin '*', any page that you open can use every session");

    struct server_config config = {
        .socket = serving.listener.socket,
        .origins = origins,
        .access = &serving.access,
        .state = flags->state,
        .preset = flags->preset,
        .http = {.max_connections = (int)flags->max_connections,
                 .idle_timeout_s = (int)flags->idle_timeout_s,
                 .transfer_timeout_s = (int)flags->transfer_timeout_s,
                 .max_files = (int)flags->max_videos,
                 .logging = (enum request_logging)flags->log_requests},
        .service = {.max_pixels = flags->max_pixels,
                    .max_waiting = (int)flags->max_waiting,
                    .max_sessions = (int)flags->max_sessions,
                    .max_bytes = (size_t)flags->max_flight_bytes,
                    .event_bytes = (size_t)flags->event_history_bytes,
                    .after_ms = (int)lround(flags->after_timeout_s * 1e3)},
        .cameras = {.prefixes = prefixes,
                    .prefix_count = flags->allow_source.count,
                    .file = flags->cameras_file,
                    .max_count = (int)flags->max_cameras,
                    .timeout_ms = flags->source_timeout_s * 1e3,
                    .access = &serving.access},
        .max_image_bytes = (size_t)flags->max_image_bytes,
        .max_video_bytes = (size_t)flags->max_video_bytes,
        .max_infer_json_bytes = (size_t)flags->max_infer_json_bytes,
        .max_json_bytes = (size_t)flags->max_json_bytes,
        .drain_delay_ms = (int)lround(flags->drain_delay_s * 1e3),
        .drain_timeout_s = (int)flags->drain_timeout_s,
        .max_subscribers = (int)flags->max_subscribers,
        .heartbeat_ms = (int)lround(flags->heartbeat_s * 1e3),
        .webhook = flags->webhook,
        .listening = announce,
        .load = load,
        .context = &serving,
    };
    bool ok = server_run(&config, status);
    access_fini(&serving.access);
    return ok ? EXIT_DONE : EXIT_FAILED;
}

const struct command command_serve = {
    .name = "serve",
    .id = COMMAND_SERVE,
    .summary = "run the daemon",
    .details = "Serves the HTTP API. It prints its URL once it listens, and /readyz passes once\n"
               "the model is loaded. SIGTERM or Ctrl-C stops it after the accepted frames are\n"
               "answered.\n",
    .examples = "  visd serve\n"
                "  visd serve --port 0 --state memory\n"
                "  visd serve --cameras cameras.json\n"
                "  visd serve --host 0.0.0.0 --api-keys keys --log-format json\n",
    .run = run,
};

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
};

// A script reads this line to learn the port, so it cannot wait in a buffer.
static void announce(const void *context) {
    const struct serving *serving = context;
    puts(serving->listener.url);
    fflush(stdout);
    if (!serving->listener.is_loopback)
        log_warning("anyone who can reach %s can use every session", serving->listener.url);
}

static struct engine *load(const void *context, struct status *status) {
    const struct serving *serving = context;
    return model_load(serving->flags, status);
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
    if (!listener_open(&serving.listener, flags->host, (int)flags->port, flags->allow_remote,
                       status))
        return status->code == STATUS_FORBIDDEN ? EXIT_WRONG_CALL : EXIT_FAILED;
    origins.any_address = !serving.listener.is_loopback;
    if (origin_is_listed(&origins, "*"))
        log_warning("with --cors-origin '*', any page that you open can use every session");

    struct server_config config = {
        .socket = serving.listener.socket,
        .origins = origins,
        .state = flags->state,
        .preset = flags->preset,
        .http = {.max_connections = (int)flags->max_connections,
                 .idle_timeout_s = (int)flags->idle_timeout_s,
                 .transfer_timeout_s = (int)flags->transfer_timeout_s,
                 .max_files = (int)flags->max_videos},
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
                    .timeout_ms = flags->source_timeout_s * 1e3},
        .max_image_bytes = (size_t)flags->max_image_bytes,
        .max_video_bytes = (size_t)flags->max_video_bytes,
        .max_infer_json_bytes = (size_t)flags->max_infer_json_bytes,
        .max_json_bytes = (size_t)flags->max_json_bytes,
        .drain_timeout_s = (int)flags->drain_timeout_s,
        .max_subscribers = (int)flags->max_subscribers,
        .heartbeat_ms = (int)lround(flags->heartbeat_s * 1e3),
        .webhook = flags->webhook,
        .listening = announce,
        .load = load,
        .context = &serving,
    };
    return server_run(&config, status) ? EXIT_DONE : EXIT_FAILED;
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
                "  visd serve --host 0.0.0.0 --allow-remote --allow-host visd.internal\n",
    .run = run,
};

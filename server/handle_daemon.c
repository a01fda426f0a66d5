// The routes that describe the daemon itself.
#include "base/version.h"
#include "server/handlers.h"

void handle_health(const struct call *call) {
    call_send_json(call, json_pack("{s:s}", "status", "alive"));
}

// While loading or draining, this is refused like any other route.
void handle_readiness(const struct call *call) {
    call_send_json(call, json_pack("{s:s}", "status", "ready"));
}

// Each has its flag's name.
static json_t *describe_limits(const struct api *api) {
    const struct server_config *config = api->config;
    const struct service_limits *service = service_limits(api->service);
    // clang-format off
    return json_pack("{s:i, s:o,"
                     "s:I, s:I, s:i, s:I, s:I, s:I, s:I, s:i, s:i, s:i, s:i, s:I,"
                     "s:o, s:i, s:i, s:i}",
                     "max_cameras", config->cameras.max_count,
                     "source_timeout_s", json_plain_number(config->cameras.timeout_ms / 1e3),
                     "max_image_bytes", (json_int_t)config->max_image_bytes,
                     "max_video_bytes", (json_int_t)config->max_video_bytes,
                     "max_videos", config->http.max_files,
                     "max_pixels", (json_int_t)service->max_pixels,
                     "max_json_bytes", (json_int_t)config->max_json_bytes,
                     "max_infer_json_bytes", (json_int_t)config->max_infer_json_bytes,
                     "max_flight_bytes", (json_int_t)service->max_bytes,
                     "max_waiting", service->max_waiting,
                     "max_sessions", service->max_sessions,
                     "max_connections", config->http.max_connections,
                     "max_subscribers", config->max_subscribers,
                     "event_history_bytes", (json_int_t)service->event_bytes,
                     "after_timeout_s", json_plain_number(service->after_ms / 1e3),
                     "idle_timeout_s", config->http.idle_timeout_s,
                     "transfer_timeout_s", config->http.transfer_timeout_s,
                     "drain_timeout_s", config->drain_timeout_s);
    // clang-format on
}

// The caller's own. A limit is null where there is only the daemon's.
static json_t *describe_key(const struct call *call) {
    const struct access *access = call->api->config->access;
    struct key_limits limits = access_limits(access, call->owner);
    // clang-format off
    return json_pack("{s:b, s:s, s:b, s:o?, s:o?, s:o?}",
                     "required", access->config.file != NULL,
                     "name", call->owner,
                     "read_only", call->grant->read_only,
                     "max_sessions", limits.max_sessions ? json_integer(limits.max_sessions) : NULL,
                     "max_requests", limits.max_requests ? json_integer(limits.max_requests) : NULL,
                     "max_bytes", limits.max_bytes ? json_integer(limits.max_bytes) : NULL);
    // clang-format on
}

void handle_info(const struct call *call) {
    const struct engine_info *model = call->api->model;
    struct options defaults;
    options_init(&defaults, model);
    // clang-format off
    call_send_json(call, json_pack("{s:s, s:o, s:s, s:s, s:s, s:i, s:I, s:o, s:o, s:o, s:o}",
                                   "version", VISD_VERSION,
                                   "model", json_from_bytes(model->model),
                                   "heads", model->heads,
                                   "device", model->device,
                                   "precision", model->precision,
                                   "threads", model->threads,
                                   "resident_bytes", (json_int_t)metrics_resident_bytes(),
                                   "defaults", options_describe(&defaults, model),
                                   "limits", describe_limits(call->api),
                                   "key", describe_key(call),
                                   "routes", routes_describe()));
    // clang-format on
}

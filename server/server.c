// Loading, serving, draining, closing: each step is started by the callback that ends the one
// before. The socket stays open while draining, so that probes and new requests get a 503 that
// says why.
#include "server/server.h"

#include <assert.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/macros.h"
#include "server/routes.h"
#include "server/webhook.h"

enum { OWN_DESCRIPTORS = 64, CAMERA_DESCRIPTORS = 2, SPARE_POOL_THREADS = 4 };

static const int stop_signals[] = {SIGTERM, SIGINT};

struct server {
    struct api api;
    struct http *http;
    struct webhook *webhook;
    double started_ms, drain_deadline_ms;

    uv_loop_t loop;
    uv_signal_t signals[COUNT_OF(stop_signals)];
    uv_signal_t hangup;
    uv_timer_t drain_timer;
    uv_async_t loaded;

    // The loader's until it is joined.
    uv_thread_t loader;
    struct engine *engine;
    struct status status;
};

static void close_the_rest(uv_handle_t *drain_timer) {
    struct server *server = drain_timer->loop->data;
    service_destroy(server->api.service);
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_close((uv_handle_t *)&server->signals[i], NULL);
        signal(stop_signals[i], SIG_IGN); // a repeated one must not spoil a clean exit
    }
    uv_close((uv_handle_t *)&server->hangup, NULL);
    signal(SIGHUP, SIG_IGN);
    uv_close((uv_handle_t *)&server->loaded, NULL);
}

// This may be inside an answer of the store's, with others to follow, so the service ends later.
static void on_webhook_closed(void *context) {
    struct server *server = context;
    uv_close((uv_handle_t *)&server->drain_timer, close_the_rest);
}

static void on_http_closed(void *context) {
    struct server *server = context;
    webhook_close(server->webhook, server->drain_deadline_ms, on_webhook_closed, server);
}

static void on_drained(void *context) {
    struct server *server = context;
    uv_timer_stop(&server->drain_timer);
    http_close(server->http, server->drain_deadline_ms, on_http_closed, server);
}

// Every frame that was answered is in the store, so leaving abruptly loses none of those.
static void on_drain_timeout(uv_timer_t *timer) {
    const struct server *server = timer->loop->data;
    log_error("frames were still running after %d s (--drain-timeout-s); they get no answer",
              server->api.config->drain_timeout_s);
    _exit(EXIT_FAILURE);
}

static void drain(uv_timer_t *timer) {
    struct server *server = timer->loop->data;
    log_info("stopping once the accepted frames are answered");
    uint64_t timeout_ms = (uint64_t)server->api.config->drain_timeout_s * 1000;
    server->api.phase = API_DRAINING;
    server->drain_deadline_ms = clock_steady_ms() + (double)timeout_ms;
    uv_timer_start(timer, on_drain_timeout, timeout_ms, 0);
    cameras_stop(server->api.cameras);
    service_drain(server->api.service, on_drained, server);
}

// The delay is for a balancer that learns of the stop no sooner than the daemon does, and still
// sends requests for a while. A second signal changes nothing: supervisors often send one to the
// process and one to its group.
static void on_signal(uv_signal_t *handle, int number) {
    (void)number;
    struct server *server = handle->loop->data;
    if (server->api.phase == API_LOADING) {
        log_info("stopped while loading");
        _exit(EXIT_SUCCESS);
    }
    if (server->api.phase != API_READY)
        return;

    int delay_ms = server->api.config->drain_delay_ms;
    server->api.phase = API_LEAVING;
    http_end_keep_alive(server->http);
    if (delay_ms == 0) {
        drain(&server->drain_timer);
    } else {
        log_info("no longer ready, but serving for %g s more", delay_ms / 1e3);
        uv_timer_start(&server->drain_timer, drain, (uint64_t)delay_ms, 0);
    }
}

// While the model loads, the cameras file is yet to be read anyway.
static void on_hangup(uv_signal_t *handle, int number) {
    (void)number;
    const struct server *server = handle->loop->data;
    const struct server_config *config = server->api.config;
    if (config->access->config.file)
        access_reload(config->access);
    if (config->cameras.file && server->api.phase == API_READY)
        cameras_reload(server->api.cameras);
}

// Closes a server that never became ready.
static void give_up(struct server *server) {
    server->api.phase = API_DRAINING;
    http_close(server->http, clock_steady_ms(), on_http_closed, server);
}

static void on_loaded(uv_async_t *handle) {
    struct server *server = handle->loop->data;
    struct api *api = &server->api;
    uv_thread_join(&server->loader);
    if (server->engine)
        api->cameras = cameras_create(&server->loop, &api->config->cameras, &server->status);
    if (api->cameras) {
        struct service_config config = {.engine = server->engine,
                                        .state = api->config->state,
                                        .limits = api->config->service,
                                        .preset = api->config->preset,
                                        .sources = cameras_keeper(api->cameras),
                                        .owners = access_limit_keeper(api->config->access)};
        api->service = service_create(&server->loop, &config, &server->status);
    }
    const char *webhook = api->config->webhook;
    if (api->service && webhook)
        server->webhook = webhook_create(&server->loop, api->service, webhook, &server->status);
    if (!api->service || (webhook && !server->webhook) ||
        !cameras_start(api->cameras, api->service, engine_info(server->engine), &server->status)) {
        give_up(server);
        return;
    }
    http_count_bytes(server->http, api->service);
    api->model = engine_info(server->engine);
    api->phase = API_READY;
    log_info("ready in %.1f s: %s on %s, %s, %d threads",
             (clock_steady_ms() - server->started_ms) / 1e3, api->model->model, api->model->device,
             api->model->precision, api->model->threads);
}

static void load(void *context) {
    struct server *server = context;
    const struct server_config *config = server->api.config;
    server->engine = config->load(config->context, &server->status);
    uv_async_send(&server->loaded);
}

// The usual soft limit of 1,024 descriptors would run out before the connections do. Where the hard
// limit is as low, the connections give way, or they would leave none for the store or a camera.
static void fit_descriptors(struct server_config *config) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    getrlimit(RLIMIT_NOFILE, &limit);

    rlim_t others = OWN_DESCRIPTORS + config->http.max_files +
                    (rlim_t)config->cameras.max_count * CAMERA_DESCRIPTORS;
    rlim_t room = limit.rlim_cur - MIN(others, limit.rlim_cur / 2);
    if (room >= (rlim_t)config->http.max_connections)
        return;
    config->http.max_connections = (int)room;
    log_warning("--max-connections is lowered to %d, to fit `ulimit -Hn`", (int)room);
}

// libuv's pool has four threads unless it is told otherwise before its first use. A video can keep
// one for seconds, on a slow disk or a damaged file, and cameras and the store would have to wait.
static void widen_pool(const struct server_config *config) {
    char threads[12];
    snprintf(threads, sizeof threads, "%d", config->http.max_files + SPARE_POOL_THREADS);
    setenv("UV_THREADPOOL_SIZE", threads, 0);
}

// Whether or not it succeeds, the loop then runs to its end.
static void start(struct server *server) {
    const struct server_config *config = server->api.config;
    // None of these can fail on a loop that was made: they share its descriptors.
    uv_timer_init(&server->loop, &server->drain_timer);
    uv_async_init(&server->loop, &server->loaded, on_loaded);
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_signal_init(&server->loop, &server->signals[i]);
        uv_signal_start(&server->signals[i], on_signal, stop_signals[i]);
    }
    uv_signal_init(&server->loop, &server->hangup);
    if (config->cameras.file || config->access->config.file)
        uv_signal_start(&server->hangup, on_hangup, SIGHUP);

    struct http_app app = routes_app(&server->api);
    server->http = http_create(&server->loop, config->socket, &config->http, app, &server->status);
    if (!server->http) {
        uv_close((uv_handle_t *)&server->drain_timer, close_the_rest);
        return;
    }
    config->listening(config->context);
    int error = uv_thread_create(&server->loader, load, server);
    if (error != 0) {
        status_set(&server->status, STATUS_IO, "cannot start a thread: %s", uv_strerror(error));
        give_up(server);
    }
}

bool server_run(const struct server_config *given, struct status *status) {
    struct server_config config = *given;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); // a write past `ulimit -f` fails as on a full disk
    fit_descriptors(&config);
    widen_pool(&config);
    json_object_seed(0); // before there are threads to race for it

    struct server server = {.api = {.config = &config}, .started_ms = clock_steady_ms()};
    int error = uv_loop_init(&server.loop);
    if (error != 0)
        return FAIL(status, STATUS_IO, "cannot start the event loop: %s", uv_strerror(error));
    server.loop.data = &server;
    server.api.loop = &server.loop;
    start(&server);
    uv_run(&server.loop, UV_RUN_DEFAULT);
    error = uv_loop_close(&server.loop);
    assert(error == 0); // every handle was closed
    (void)error;

    cameras_destroy(server.api.cameras);
    engine_destroy(server.engine);
    *status = server.status;
    return server.api.model != NULL; // it was ready once
}

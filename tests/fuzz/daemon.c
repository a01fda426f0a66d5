#include "tests/fuzz/daemon.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"
#include "server/routes.h"
#include "sessions/ticket.h"

enum { QUIET_TURNS = 4 }; // the longest that the daemon works with nothing to show for it

static struct {
    uv_loop_t loop;
    struct sockaddr_un address;
    struct access access;
    struct server_config config;
    struct api api;
    struct engine *engine;
    struct http *http;
} own = {
    .address = {AF_UNIX},
    .config = {.access = &own.access,
               .state = "memory",
               .http = {.max_connections = 16, .idle_timeout_s = 600, .transfer_timeout_s = 600},
               .service = {.max_pixels = 1 << 12, .max_waiting = 2, .after_ms = 1},
               .max_image_bytes = 4096,
               .max_json_bytes = 256,
               .max_infer_json_bytes = 2048}};

static void on_closed(void *context) {
    service_destroy(context);
}

static void on_drained(void *context) {
    http_close(own.http, 0, on_closed, context);
}

static void stop(void) {
    service_drain(own.api.service, on_drained, own.api.service);
    uv_run(&own.loop, UV_RUN_DEFAULT);
    REQUIRE(uv_loop_close(&own.loop) == 0);
    engine_destroy(own.engine);
    access_fini(&own.access);
}

static int listen_in_folder(void) {
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    REQUIRE(snprintf(own.address.sun_path, sizeof own.address.sun_path, "%s", fuzz_path("socket")) <
            (int)sizeof own.address.sun_path);
    REQUIRE(bind(listener, (struct sockaddr *)&own.address, sizeof own.address) == 0 &&
            listen(listener, 1) == 0);
    return listener;
}

struct service *daemon_service(void) {
    if (own.api.service)
        return own.api.service;
    struct status status;
    signal(SIGPIPE, SIG_IGN);
    log_configure(LOG_LEVEL_ERROR, LOG_FORMAT_TEXT);
    REQUIRE(uv_loop_init(&own.loop) == 0 &&
            access_init(&own.access, &(struct access_config){0}, &status));
    REQUIRE(own.engine = engine_create(&(struct engine_config){0}, &status));
    struct service_config config = {own.engine, own.config.state, .limits = own.config.service};
    own.api = (struct api){.config = &own.config,
                           .loop = &own.loop,
                           .phase = API_READY,
                           .model = engine_info(own.engine),
                           .service = service_create(&own.loop, &config, &status)};
    own.http =
        http_create(&own.loop, listen_in_folder(), &own.config.http, routes_app(&own.api), &status);
    REQUIRE(own.api.service && own.http && atexit(stop) == 0);
    http_count_bytes(own.http, own.api.service);
    return own.api.service;
}

static void ignore(struct reply *reply, void *context) {
    (void)reply, (void)context;
}

struct reply_to daemon_ignore(void) {
    return (struct reply_to){ignore, NULL};
}

void daemon_settle(void) {
    for (int quiet = 0; quiet < QUIET_TURNS; quiet++) {
        for (; daemon_service()->unanswered > 0; quiet = 0)
            uv_run(&own.loop, UV_RUN_ONCE);
        uv_run(&own.loop, UV_RUN_NOWAIT);
        quiet -= daemon_service()->unanswered > 0;
    }
}

struct client client_open(void) {
    daemon_service();
    struct client client = {.socket = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0)};
    REQUIRE(connect(client.socket, (struct sockaddr *)&own.address, sizeof own.address) == 0);
    return client;
}

void client_send(struct client *client, struct buffer *bytes) {
    size_t sent = 0;
    for (bool progress = true; progress && !client->dropped;) {
        ssize_t size = sent < bytes->size
                           ? send(client->socket, bytes->data + sent, bytes->size - sent, 0)
                           : 0;
        sent += (size_t)MAX(size, 0);
        daemon_settle();
        char chunk[4096];
        for (progress = false; (size = recv(client->socket, chunk, sizeof chunk, 0)) > 0;
             progress = true)
            buffer_append(&client->received, chunk, (size_t)size);
        client->dropped = size == 0 || errno != EAGAIN;
    }
    buffer_fini(bytes);
}

bool daemon_is_excused(const uint8_t *answer, size_t size) {
    return memmem(answer, size, "told to fail", strlen("told to fail"));
}

int client_status(const struct client *client) {
    const size_t start = sizeof "HTTP/1.1";
    long code =
        client->received.size > start ? strtol((char *)client->received.data + start, NULL, 10) : 0;
    REQUIRE(code != 500 || daemon_is_excused(client->received.data, client->received.size));
    return (int)code;
}

void client_close(struct client *client) {
    close(client->socket);
    buffer_fini(&client->received);
    daemon_settle();
    REQUIRE(daemon_service()->bytes_in_flight == daemon_service()->recalled_bytes);
}

const struct buffer *daemon_picture(void) {
    static struct buffer jpeg;
    uint8_t pixels[16][16][3] = {0};
    for (int i = 0; i < 6 * 6 && jpeg.size == 0; i++)
        pixels[i / 6][i % 6][0] = pixels[8 + i / 6][8 + i % 6][2] = 255;
    struct image image = {.width = 16, .height = 16, .pixels = &pixels[0][0][0]};
    struct status status;
    REQUIRE(jpeg.size > 0 || image_encode_jpeg(&image, 90, &jpeg, &status));
    return &jpeg;
}

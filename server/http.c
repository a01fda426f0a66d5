// libmicrohttpd has no thread of its own here: libuv watches its epoll descriptor and calls
// `pump`. Its sockets are edge-triggered and it cannot wake the loop, so whatever gives it work
// behind epoll's back (a resumed request, a freed connection slot, a half-read upload) must ask
// for another run.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "server/transport.h"

enum {
    // Holds a request's headers and one chunk of its body. It is cleared for every request, so
    // more would speed uploads a little and tax everything else.
    CONNECTION_MEMORY_BYTES = 128 << 10,
    SWEEP_MS = 500,
    LASTING_GRACE_MS = 2000, // a reader that takes nothing must not hold up a restart for long
};

static void on_handle_closed(uv_handle_t *handle) {
    struct http *http = handle->data;
    if (--http->open_handles == 0)
        free(http);
}

// The daemon cannot be stopped while a request is suspended for the disk.
static bool owes_replies(const struct http *http) {
    const struct connection *connection;
    LIST_FOREACH (connection, &http->connections, link)
        if (connection->owed || connection->spooling)
            return true;
    return false;
}

static void finish(struct http *http) {
    uv_close((uv_handle_t *)&http->events, on_handle_closed); // before its descriptor goes
    MHD_stop_daemon(http->daemon);
    uv_close((uv_handle_t *)&http->again, on_handle_closed);
    uv_close((uv_handle_t *)&http->sweep, on_handle_closed);
    http->closed(http->closed_context);
}

static void pump(struct http *http) {
    uv_idle_stop(&http->again);
    MHD_run(http->daemon);

    // A timeout of 0 is the only sign of work left over. A later one is a silent connection's,
    // which the next sweep is soon enough for.
    MHD_UNSIGNED_LONG_LONG timeout_ms = 0;
    if (MHD_get_timeout(http->daemon, &timeout_ms) == MHD_YES && timeout_ms == 0)
        http_wake(http);
    if (http->closed && !owes_replies(http))
        finish(http);
}

static void on_events(uv_poll_t *handle, int error, int events) {
    (void)error, (void)events;
    pump(handle->data);
}

static void on_again(uv_idle_t *handle) {
    pump(handle->data);
}

// An idle handle, because libuv runs a 0 ms timer again without polling, which starves the rest.
void http_wake(struct http *http) {
    uv_idle_start(&http->again, on_again);
}

static void on_sweep(uv_timer_t *handle) {
    connections_sweep(handle->data);
    pump(handle->data);
}

// A connection that there is no memory for is dropped by its first request.
static void on_connection(void *context, struct MHD_Connection *peer, void **slot,
                          enum MHD_ConnectionNotificationCode event) {
    struct http *http = context;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        *slot = connection_create(
            http, MHD_get_connection_info(peer, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
    } else {
        connection_destroy(http, *slot);
        http_wake(http); // at the connection limit, only a further run starts accepting again
    }
    if (LIST_EMPTY(&http->connections))
        uv_timer_stop(&http->sweep);
    else if (!uv_is_active((uv_handle_t *)&http->sweep))
        uv_timer_start(&http->sweep, on_sweep, SWEEP_MS, SWEEP_MS);
}

static size_t keep_escapes(void *context, struct MHD_Connection *peer, char *text) {
    (void)context, (void)peer;
    return strlen(text);
}

static struct MHD_Daemon *start_daemon(struct http *http, int socket) {
    // clang-format off
    return MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_ALLOW_UPGRADE, 0, NULL, NULL,
        request_advance, http,
        MHD_OPTION_LISTEN_SOCKET, socket,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)http->limits.max_connections,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)http->limits.idle_timeout_s,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY_BYTES,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, http,
        MHD_OPTION_NOTIFY_COMPLETED, request_complete, http,
        MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL,
        MHD_OPTION_END);
    // clang-format on
}

static int epoll_descriptor(struct MHD_Daemon *daemon) {
    return MHD_get_daemon_info(daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
}

struct http *http_create(uv_loop_t *loop, int socket, const struct http_limits *limits,
                         struct http_app app, struct status *status) {
    struct http *http = calloc(1, sizeof *http);
    if (http) {
        *http = (struct http){.limits = *limits, .app = app, .keep_alive = true};
        uv_random(NULL, NULL, &http->ids, sizeof http->ids, 0, NULL); // failing, ids only repeat
        http->daemon = start_daemon(http, socket);
    }
    if (!http || !http->daemon ||
        uv_poll_init(loop, &http->events, epoll_descriptor(http->daemon)) != 0) {
        status_set(status, STATUS_IO, "cannot start the HTTP server: out of memory or descriptors");
        if (http && http->daemon)
            MHD_stop_daemon(http->daemon);
        free(http);
        return NULL;
    }
    uv_idle_init(loop, &http->again);
    uv_timer_init(loop, &http->sweep);
    http->events.data = http->again.data = http->sweep.data = http;
    http->open_handles = 3;
    uv_poll_start(&http->events, UV_READABLE, on_events);
    return http;
}

void http_count_bytes(struct http *http, struct service *service) {
    http->budget = service;
}

void http_end_keep_alive(struct http *http) {
    http->keep_alive = false;
}

void http_close(struct http *http, double deadline_ms, void (*closed)(void *context),
                void *context) {
    struct connection *connection;
    LIST_FOREACH (connection, &http->connections, link) {
        if (connection->lasting) {
            connection->lasting->stop(connection->lasting);
            connection->deadline_ms = clock_steady_ms() + LASTING_GRACE_MS;
        }
        connection->owed = connection->answered;
        connection->deadline_ms = fmin(connection->deadline_ms, deadline_ms);
    }
    http->closed = closed;
    http->closed_context = context;
    http_wake(http);
}

// Watches the connections, so that a client that stalls costs the others nothing. Each has a
// deadline, which is generous. But once it has stalled it is dropped sooner, if it holds what is
// running out: a place, a video's place, or bytes in flight.
//
// libmicrohttpd's one timeout is for silence, and it reports no progress of a reply, so a sweep
// asks the kernel.
#include <math.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/log.h"
#include "server/tcp.h"
#include "server/transport.h"
#include "sessions/service.h"

enum {
    // A client has stalled if it has been waited for this long, and has moved fewer bytes.
    STALL_MS = 1000,
    HEADWAY_BYTES = 16 << 10,
    FILE_STALL_SHARE = 6, // a video has more to lose, and gets one part in this many of the timeout
    STALLED_SHARE = 4,    // stalled clients may hold one part in this many of the bytes in flight

    // The kernel would hold megabytes for a slow reader: uncounted, and in a stream stale.
    MAX_UNSENT_BYTES = 64 << 10,
};

// The socket is the daemon's to close, which it does on seeing this.
static void drop(struct http *http, struct connection *connection, const char *reason) {
    log_debug("dropping a connection: %s", reason);
    shutdown(connection->socket, SHUT_RDWR);
    connection->dropped = true;
    http->connection_count--;
}

static bool has_stalled(const struct connection *connection, double since_ms) {
    return !connection->dropped && connection->moved_ms < since_ms &&
           !(connection->request && connection->request->suspended);
}

// Streams are left alone: they are often silent, and have a limit of their own.
static struct connection *find_stalest(const struct http *http, double since_ms, bool with_file) {
    struct connection *connection, *stalest = NULL;
    LIST_FOREACH (connection, &http->connections, link) {
        if (has_stalled(connection, since_ms) && !connection->lasting &&
            (!with_file || (connection->request && connection->request->spool))) {
            stalest = connection;
            since_ms = connection->moved_ms;
        }
    }
    return stalest;
}

// A full daemon does not see new clients, so a place is kept free for the next.
static void keep_a_place(struct http *http) {
    if (http->connection_count < http->limits.max_connections)
        return;
    struct connection *stalest = find_stalest(http, clock_steady_ms() - STALL_MS, false);
    if (stalest)
        drop(http, stalest, "it has stalled, and --max-connections is reached");
}

bool connections_drop_stalled_file(struct http *http) {
    double stall_ms = fmax(STALL_MS, http->limits.idle_timeout_s * 1e3 / FILE_STALL_SHARE);
    struct connection *stalest = find_stalest(http, clock_steady_ms() - stall_ms, true);
    if (stalest)
        drop(http, stalest, "it has stalled, and --max-videos is reached");
    return stalest != NULL;
}

void connection_wait(struct connection *connection, double seconds) {
    connection->moved_ms = clock_steady_ms();
    if (!connection->owed)
        connection->deadline_ms = connection->moved_ms + seconds * 1e3;
}

// Between requests nothing counts as headway, or headers that drip would.
static void note_headway(struct connection *connection, double now_ms) {
    if (!connection->request)
        return;
    uint64_t bytes = tcp_count_bytes(connection->socket);
    if (bytes >= connection->moved_bytes + HEADWAY_BYTES) {
        connection->moved_bytes = bytes;
        connection->moved_ms = now_ms;
    }
}

static size_t held_bytes(const struct connection *connection) {
    if (connection->lasting)
        return connection->lasting->held_bytes(connection->lasting);
    return connection->request ? connection->request->counted_bytes : 0;
}

// libmicrohttpd misses a close that arrives together with the last bytes of a partial body, and
// would hold those bytes until the connection timed out.
static bool has_abandoned_upload(const struct connection *connection) {
    char byte = 0;
    return connection->uploading && !connection->spooling && !connection->progressed &&
           recv(connection->socket, &byte, 1, MSG_PEEK | MSG_DONTWAIT) == 0;
}

// `spare_bytes` is what stalled clients may still hold.
static void judge(struct http *http, struct connection *connection, double now_ms,
                  size_t *spare_bytes) {
    note_headway(connection, now_ms);
    size_t bytes = has_stalled(connection, now_ms - STALL_MS) ? held_bytes(connection) : 0;
    if (now_ms > connection->deadline_ms)
        drop(http, connection, "its time is up");
    else if (has_abandoned_upload(connection))
        drop(http, connection, "its client has left");
    else if (connection->lasting && !http->app.may_go_on(connection->request, http->app.context))
        drop(http, connection, "its key or token is no longer good");
    else if (bytes > *spare_bytes)
        drop(http, connection, "it has stalled, and holds too much of --max-flight-bytes");
    else
        *spare_bytes -= bytes;
}

void connections_sweep(struct http *http) {
    double now_ms = clock_steady_ms();
    size_t spare_bytes = http->budget ? service_limits(http->budget)->max_bytes / STALLED_SHARE : 0;
    struct connection *connection;
    LIST_FOREACH (connection, &http->connections, link) {
        if (!connection->dropped)
            judge(http, connection, now_ms, &spare_bytes);
        connection->progressed = false;
        if (connection->lasting)
            connection->lasting->sweep(connection->lasting);
    }
    keep_a_place(http);
}

struct connection *connection_create(struct http *http, int socket) {
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return NULL;
    connection->socket = socket;
    tcp_limit_unsent(socket, MAX_UNSENT_BYTES);
    connection_wait(connection, http->limits.idle_timeout_s);
    LIST_INSERT_HEAD(&http->connections, connection, link);
    http->connection_count++;
    keep_a_place(http);
    return connection;
}

void connection_destroy(struct http *http, struct connection *connection) {
    if (!connection)
        return;
    http->connection_count -= !connection->dropped;
    LIST_REMOVE(connection, link);
    free(connection);
}

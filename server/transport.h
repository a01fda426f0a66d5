// What the two halves of the transport share: http.c, which runs libmicrohttpd and watches its
// connections, and request.c, which takes one request from its headers to its reply.
#pragma once

#include <microhttpd.h>
#include <sys/queue.h>

#include "server/http.h"

struct connection {
    LIST_ENTRY(connection) link;
    int socket;
    double deadline_ms; // when it is dropped; infinite while the application has its request
    bool uploading;     // a body is on its way
    bool progressed;    // some of it arrived since the last sweep
    bool answered;      // a reply is waiting to leave
    bool owed;          // and http_close waits for that
};

struct http {
    struct http_limits limits;
    struct http_app app;
    struct service *budget; // NULL until http_count_bytes
    bool keep_alive;

    struct MHD_Daemon *daemon;
    LIST_HEAD(, connection) connections;
    uv_poll_t events; // the daemon's epoll descriptor
    uv_idle_t again;  // runs it on the loop's next turn
    uv_timer_t sweep; // ticks while there are connections
    int open_handles;

    void (*closed)(void *context); // set by http_close
    void *closed_context;
};

// Runs the daemon on the loop's next turn. Safe inside its callbacks.
void http_wake(struct http *http);

// libmicrohttpd's access handler and completion callback. `context` is the struct http.
enum MHD_Result request_advance(void *context, struct MHD_Connection *peer, const char *path,
                                const char *method, const char *version, const char *chunk,
                                size_t *chunk_size, void **slot);
void request_complete(void *context, struct MHD_Connection *peer, void **slot,
                      enum MHD_RequestTerminationCode how);

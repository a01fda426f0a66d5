// What the parts of the transport share: http.c, which runs libmicrohttpd, connection.c, which
// watches its clients, request.c, which takes one request from its headers to its reply, and the
// replies that last.
#pragma once

#include <microhttpd.h>
#include <sys/queue.h>

#include "base/random.h"
#include "server/http.h"

// A reply with no end in sight.
struct lasting {
    void (*sweep)(struct lasting *lasting);   // twice a second
    void (*stop)(struct lasting *lasting);    // the daemon is stopping, so it must end
    void (*destroy)(struct lasting *lasting); // its request is complete, however that came about
    size_t (*held_bytes)(const struct lasting *lasting); // in flight, waiting for the client
};

struct connection {
    LIST_ENTRY(connection) link;
    int socket;
    double deadline_ms;   // when it is dropped; infinite while the application has its request
    double moved_ms;      // when its client last made headway, or began to be waited for
    uint64_t moved_bytes; // both ways, as of the last headway
    bool dropped;         // and not yet closed

    struct request *request; // NULL between two
    struct lasting *lasting; // its reply, if that is one of those
    bool uploading;          // its body is on the way
    bool progressed;         // and some of that arrived since the last sweep
    bool spooling;           // it is suspended for the disk
    bool answered;           // its reply is waiting to leave
    bool owed;               // and http_close waits for that
};

struct http {
    struct http_limits limits;
    struct http_app app;
    struct service *budget; // NULL until http_count_bytes
    bool keep_alive;
    struct random ids; // of requests

    struct MHD_Daemon *daemon;
    LIST_HEAD(, connection) connections;
    int connection_count; // apart from the dropped ones
    int lasting_count, spool_count;
    uv_poll_t events; // the daemon's epoll descriptor
    uv_idle_t again;  // runs it on the loop's next turn
    uv_timer_t sweep; // ticks while there are connections
    int open_handles;

    void (*closed)(void *context); // set by http_close
    void *closed_context;
};

struct request {
    struct http *http;
    struct MHD_Connection *peer;
    struct connection *connection;
    const char *method, *path; // the daemon's; gone by the time of request_complete
    double started_ms;
    struct request_label label;
    void *attachment;

    bool deferred;           // the application has yet to admit it
    uint64_t promised_bytes; // by Content-Length
    struct buffer body;
    struct body_limit limit; // its flag is NULL where no body is taken
    struct spool *spool;     // NULL unless the body goes to disk
    size_t spooled_bytes, discarded_bytes;
    size_t counted_bytes; // against the budget: the body, and later the reply

    bool suspended;
    int code;                      // 0 until it is answered
    struct MHD_Response *response; // NULL if it could not be made
};

// Runs the daemon on the loop's next turn. Safe inside its callbacks.
void http_wake(struct http *http);

struct connection *connection_create(struct http *http, int socket);
void connection_destroy(struct http *http, struct connection *connection); // accepts NULL

// The client has this long for its next step.
void connection_wait(struct connection *connection, double seconds);

// Drops those that must go. Call it twice a second.
void connections_sweep(struct http *http);

// Returns whether there was an upload to disk that had stalled.
bool connections_drop_stalled_file(struct http *http);

// Suspend only inside a callback of the daemon. Resuming what is not suspended does nothing.
void request_suspend(struct request *request);
void request_resume(struct request *request);

// Gives a new request its id, and logs one whose answer is leaving.
void request_name(struct request *request);
void request_log_answer(const struct request *request);

// A body that the whole budget cannot hold is too large, not early.
struct body_limit body_limit_within(struct body_limit limit, const struct service *budget);
bool body_limit_check(struct body_limit limit, uint64_t size, struct status *status);

// Moves the body so far to disk, and suspends the request until that is done.
void spool_write(struct request *request);
void spool_destroy(struct request *request);

// Lasting replies may take half of the connections. Past that, this refuses the request.
bool request_may_last(struct request *request);

// Answers, and takes over `response`; NULL drops the connection. `lasting` may be NULL.
void request_respond(struct request *request, int code, struct MHD_Response *response,
                     struct lasting *lasting);

// libmicrohttpd's access handler and completion callback. `context` is the struct http.
enum MHD_Result request_advance(void *context, struct MHD_Connection *peer, const char *path,
                                const char *method, const char *version, const char *chunk,
                                size_t *chunk_size, void **slot);
void request_complete(void *context, struct MHD_Connection *peer, void **slot,
                      enum MHD_RequestTerminationCode how);

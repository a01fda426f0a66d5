// A reply that goes on: events, results as they come, a moving picture. Belongs to the loop's
// thread. What a reader has not taken yet is its backlog. That is bounded and counts towards the
// bytes in flight; the writer decides whether to wait, skip or end when it is full.
#pragma once

#include "server/http.h"

struct stream;

// Neither callback runs inside a function of this header, nor after stream_end.
struct stream_writer {
    size_t max_backlog_bytes; // one message may take the backlog past it
    // The backlog has become empty. May be NULL.
    void (*emptied)(void *context);
    // The reader has left or has taken nothing for the idle timeout, or the daemon has answered
    // its last frame and is stopping. It must call stream_end before it returns.
    void (*stop)(void *context);
    void *context;
};

// Answers a handled request with 200, at once or later; request_add_header may follow. If there
// are too many streams or there is no memory, it refuses the request instead and returns NULL.
struct stream *stream_open(struct request *request, const char *content_type,
                           struct stream_writer writer);

// Whether stream_write would take a message now.
bool stream_has_room(const struct stream *stream);

// Copies a whole message into the backlog, or none of it if there is no room.
bool stream_write(struct stream *stream, const void *bytes, size_t size);

// The same without asking for room, for a writer whose own count of messages is bounded.
void stream_add(struct stream *stream, const void *bytes, size_t size);

// Gives the stream up. The backlog still leaves, followed by `size` last bytes, which always fit.
void stream_end(struct stream *stream, const void *last, size_t size);

// Gives it up by closing the connection, so that the reader cannot take it for whole.
void stream_cut(struct stream *stream);

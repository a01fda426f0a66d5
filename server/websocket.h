// WebSocket (RFC 6455) on a request's connection, with no knowledge of what the messages mean.
// Belongs to the loop's thread. It stops reading while the client does not take its answers, and
// drops a client that answers no ping within the idle timeout.
#pragma once

#include "server/http.h"

struct websocket;

struct websocket_message {
    bool is_text;
    struct buffer bytes;  // the application's to free, and to release from the bytes in flight
    struct status status; // if it could not be kept, `bytes` is empty and this says why
    const char *code;     // as in struct problem
};

// Neither callback runs inside a function of this header.
struct websocket_app {
    struct body_limit text_limit, binary_limit;
    void (*received)(struct websocket_message *message, void *context);
    // The client has gone or the daemon is stopping. The socket must not be used again.
    void (*closed)(void *context);
    void *context;
};

// Answers a handled request, at once or later. Returns NULL if the answer is a refusal.
struct websocket *websocket_open(struct request *request, struct websocket_app app);

void websocket_send(struct websocket *socket, const struct buffer *text);

// A paused socket is not read, which holds the client back. Messages that had been read may still
// be received.
void websocket_pause(struct websocket *socket, bool paused);

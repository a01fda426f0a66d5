// The real routes and service on the stand-in engine, behind a socket of this process's own, and
// one client. The loop runs only inside these calls, so the client knows when all has been
// answered. It has no cameras, so no input can make it connect anywhere.
#pragma once

#include "sessions/service.h"
#include "tests/fuzz/fuzz.h"

enum { DAEMON_MAX_SIZE = 64 }; // a larger option `size` only makes frames slow

// Started by the first call, and stopped when the process ends.
struct service *daemon_service(void);

// For a request whose answer is of no interest. daemon_settle waits for it.
struct reply_to daemon_ignore(void);
void daemon_settle(void);

// Whether a 500 is only the stand-in engine's answer to a magenta picture.
bool daemon_is_excused(const uint8_t *answer, size_t size);

struct client {
    int socket;
    struct buffer received;
    bool dropped; // by the daemon
};

struct client client_open(void);

// Sends the bytes, clears them, and receives until the daemon has nothing more to do.
void client_send(struct client *client, struct buffer *bytes);

// The status of the reply that begins `received`, or 0. A 500 needs an excuse.
int client_status(const struct client *client);

// Checks that the connection leaves nothing among the bytes in flight.
void client_close(struct client *client);

// A small JPEG with two things in it.
const struct buffer *daemon_picture(void);

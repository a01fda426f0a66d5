// A connection to Valkey or Redis that keeps itself open. Commands are pipelined, and each is
// answered once, in order. For the loop's thread, which only redis_open blocks.
//
// No message, here or in the log, quotes the password.
#pragma once

#include <hiredis/hiredis.h>

#include "base/workers.h"

struct redis_address {
    char host[256], user[256], password[1024];
    int port, database;
};

// Whether a text is meant as one, valid or not.
bool redis_is_url(const char *text);

// Reads redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE].
bool redis_parse_url(struct redis_address *address, const char *url, struct status *status);

struct redis_client {
    // Prepares each new connection with redis_ask, on any thread.
    bool (*greet)(redisContext *connection, void *context, struct status *status);
    // If the connection or the command has failed, `reply` is NULL and `status` says why.
    void (*answered)(void *request, const redisReply *reply, const struct status *status);
    // What came without a request, on a connection that `greet` has subscribed.
    void (*heard)(const redisReply *message, void *context);
    // After redis_close, once no greeting is under way.
    void (*released)(void *context);
    void *context;
};

struct redis;

// Fails if the first attempt to connect does.
struct redis *redis_open(uv_loop_t *loop, const struct redis_address *address,
                         struct redis_client client, struct status *status);

// Fails the requests that are not yet answered. Accepts NULL.
void redis_close(struct redis *redis);

// STATUS_OK while it is connected.
const struct status *redis_status(const struct redis *redis);

enum { REDIS_MAX_WORDS = 32 };

struct redis_command {
    const char *words[REDIS_MAX_WORDS];
    size_t sizes[REDIS_MAX_WORDS];
    int count;
};

// Copies the commands. Several run as a transaction, and the last one's reply is the answer. `task`
// is borrowed until its `subject` is answered, which is never before this returns. While the
// connection is down, that takes no time.
void redis_send(struct redis *redis, struct task *task, struct redis_command *commands, int count);

// For `greet`: sends a command and waits. Returns a reply for freeReplyObject, but never an error.
redisReply *redis_ask(redisContext *connection, struct status *status, const char *format, ...);

// Frees what redis_ask returned, and says whether it was a reply.
bool redis_succeeds(redisReply *reply);

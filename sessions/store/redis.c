// Connecting looks up a name and takes several round trips, so it is written as blocking code and
// runs on libuv's pool. The socket then joins the loop, where hiredis only writes and parses. The
// commands of one turn of the loop leave in one write.
#include "sessions/store/redis.h"

#include <curl/curl.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/ioctl.h>

#include "base/log.h"
#include "base/macros.h"

// Silence is counted in ticks, not by the clock: a process that was itself stopped blames nobody.
enum { TIMEOUT_S = 3, TICK_MS = 250, DEFAULT_PORT = 6379, READS_A_TURN = 64 };

struct redis {
    struct redis_address address;
    struct redis_client client;
    struct status status;
    struct task_list requests; // each one's `rank` is the number of replies still to come
    struct status refusal;     // the first error among those to the first
    int silent_ticks;

    redisContext *connection; // NULL while it is down
    uv_poll_t *poll;
    int events;
    uv_timer_t timer;
    uv_idle_t flush;
    int holders; // those two, and an attempt
    bool closed;

    // The pool's while `attempting`.
    bool attempting;
    uv_work_t attempt;
    redisContext *fresh;
    struct status outcome;
};

// ---- The address ----

static bool asks_for_tls(const char *text) {
    return strncasecmp(text, "rediss:", 7) == 0 || strncasecmp(text, "valkeys:", 8) == 0;
}

bool redis_is_url(const char *text) {
    return strncasecmp(text, "redis:", 6) == 0 || strncasecmp(text, "valkey:", 7) == 0 ||
           asks_for_tls(text);
}

// An absent part is empty.
static bool read_part(CURLU *url, CURLUPart part, char *text, size_t size) {
    char *value = NULL;
    CURLUcode code = curl_url_get(url, part, &value, CURLU_URLDECODE);
    bool fits = snprintf(text, size, "%s", value ? value : "") < (int)size;
    curl_free(value);
    return fits && code != CURLUE_URLDECODE;
}

bool redis_parse_url(struct redis_address *address, const char *url, struct status *status) {
    if (asks_for_tls(url))
        return FAIL(status, STATUS_INVALID,
                    "--state cannot use TLS; reach the server through a tunnel, with redis://");
    char host[sizeof address->host], port[8], path[8];
    CURLU *parsed = curl_url();
    bool ok = parsed && strstr(url, "://") && !strpbrk(url, "?#") &&
              curl_url_set(parsed, CURLUPART_URL, url, CURLU_NON_SUPPORT_SCHEME) == CURLUE_OK &&
              read_part(parsed, CURLUPART_HOST, host, sizeof host) &&
              read_part(parsed, CURLUPART_PORT, port, sizeof port) &&
              read_part(parsed, CURLUPART_PATH, path, sizeof path) &&
              read_part(parsed, CURLUPART_USER, address->user, sizeof address->user) &&
              read_part(parsed, CURLUPART_PASSWORD, address->password, sizeof address->password);
    curl_url_cleanup(parsed);
    const char *number = ok && *path ? path + 1 : "";
    if (!ok || strchr(host, '@') || number[strspn(number, "0123456789")] ||
        (*address->user && !*address->password))
        return FAIL(status, STATUS_INVALID,
                    "--state must have the form redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], "
                    "with any punctuation in the password percent-encoded");
    const char *name = host + (*host == '[');
    snprintf(address->host, sizeof address->host, "%.*s", (int)strcspn(name, "]"), name);
    address->port = *port ? (int)strtol(port, NULL, 10) : DEFAULT_PORT;
    address->database = (int)strtol(number, NULL, 10);
    return true;
}

// ---- Connecting ----

static bool fail_connection(const redisContext *connection, struct status *status) {
    if (connection->err == REDIS_ERR_IO && errno == EAGAIN)
        return FAIL(status, STATUS_UNAVAILABLE, "no answer for %d s", TIMEOUT_S);
    return FAIL(status, STATUS_UNAVAILABLE, "%s", connection->errstr);
}

redisReply *redis_ask(redisContext *connection, struct status *status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    redisReply *reply = redisvCommand(connection, format, arguments);
    va_end(arguments);
    if (reply && reply->type != REDIS_REPLY_ERROR)
        return reply;
    if (!reply)
        fail_connection(connection, status);
    else if (strncmp(format, "AUTH", 4) == 0) // a server may quote a command that it does not know
        FAIL(status, STATUS_UNAVAILABLE, "the user or the password was refused");
    else if (strncmp(reply->str, "NOAUTH", 6) == 0 || strstr(reply->str, "unauthenticated"))
        FAIL(status, STATUS_UNAVAILABLE, "it needs a password, as in redis://:PASSWORD@HOST");
    else
        FAIL(status, STATUS_UNAVAILABLE, "%s", reply->str);
    freeReplyObject(reply);
    return NULL;
}

bool redis_succeeds(redisReply *reply) {
    bool ok = reply != NULL;
    freeReplyObject(reply);
    return ok;
}

static bool log_in(redisContext *connection, const struct redis_address *address,
                   struct status *status) {
    const char *user = address->user, *password = address->password;
    if (*password &&
        !redis_succeeds(*user ? redis_ask(connection, status, "AUTH %s %s", user, password)
                              : redis_ask(connection, status, "AUTH %s", password)))
        return false;
    return address->database == 0 ||
           redis_succeeds(redis_ask(connection, status, "SELECT %d", address->database));
}

static void attempt(uv_work_t *work) {
    struct redis *redis = work->data;
    struct status *status = &redis->outcome;
    struct timeval timeout = {.tv_sec = TIMEOUT_S};
    redisContext *fresh =
        redisConnectWithTimeout(redis->address.host, redis->address.port, timeout);
    bool ok = (fresh || FAIL_MEMORY(status)) &&
              ((!fresh->err && redisSetTimeout(fresh, timeout) == REDIS_OK &&
                redisEnableKeepAlive(fresh) == REDIS_OK) ||
               fail_connection(fresh, status)) &&
              log_in(fresh, &redis->address, status) &&
              redis->client.greet(fresh, redis->client.context, status);
    if (!ok)
        redisFree(fresh);
    redis->fresh = ok ? fresh : NULL;
}

static void on_socket(uv_poll_t *poll, int error, int events);

static void watch(struct redis *redis, int events) {
    if (events != redis->events)
        uv_poll_start(redis->poll, events, on_socket);
    redis->events = events;
}

// Takes what an attempt has made onto the loop.
static bool adopt(struct redis *redis, uv_loop_t *loop) {
    redisContext *fresh = redis->fresh;
    uv_poll_t *poll = fresh ? malloc(sizeof *poll) : NULL;
    if (!poll || uv_poll_init_socket(loop, poll, fresh->fd) != 0) { // which makes it non-blocking
        if (fresh)
            FAIL_MEMORY(&redis->outcome);
        redisFree(fresh);
        free(poll);
        return false;
    }
    fresh->flags &= ~REDIS_BLOCK;
    poll->data = redis;
    redis->connection = fresh;
    redis->poll = poll;
    redis->events = redis->silent_ticks = 0;
    redis->status.code = redis->refusal.code = STATUS_OK;
    watch(redis, UV_READABLE);
    return true;
}

// ---- Failing ----

// Those that the callbacks add wait for the next turn.
static void fail_requests(struct redis *redis) {
    struct task_list failed = TAILQ_HEAD_INITIALIZER(failed);
    TAILQ_CONCAT(&failed, &redis->requests, link);
    for (struct task *task = TAILQ_FIRST(&failed), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        redis->client.answered(task->subject, NULL, &redis->status);
    }
}

static void on_flush(uv_idle_t *flush);

static void free_poll(uv_handle_t *poll) {
    free(poll);
}

// The other connection of a client fails for the same causes, so one that only listens is quiet.
static void note_failure(struct redis *redis, const char *cause) {
    struct status before = redis->status;
    FAIL(&redis->status, STATUS_UNAVAILABLE, "the session store is out of reach: %.400s", cause);
    bool is_news = before.code == STATUS_OK || strcmp(before.detail, redis->status.detail) != 0;
    if (is_news && redis->client.answered && !redis->closed)
        log_error("%s (%s:%d)", redis->status.detail, redis->address.host, redis->address.port);
}

static void disconnect(struct redis *redis, const char *cause) {
    if (!redis->connection)
        return;
    note_failure(redis, cause);
    uv_close((uv_handle_t *)redis->poll, free_poll);
    redisFree(redis->connection);
    redis->connection = NULL;
    uv_idle_start(&redis->flush, on_flush);
}

static void let_go(struct redis *redis) {
    if (--redis->holders > 0)
        return;
    redis->client.released(redis->client.context);
    free(redis);
}

static void on_attempted(uv_work_t *work, int cancelled) {
    (void)cancelled;
    struct redis *redis = work->data;
    while (!TAILQ_EMPTY(&redis->requests)) // never written, so no reply would be theirs
        fail_requests(redis);
    redis->attempting = false;
    if (redis->closed)
        redisFree(redis->fresh);
    else if (!adopt(redis, work->loop))
        note_failure(redis, redis->outcome.detail);
    else if (redis->client.answered)
        log_info("the session store is back");
    let_go(redis);
}

static void on_tick(uv_timer_t *timer) {
    struct redis *redis = timer->data;
    if (!redis->connection && !redis->attempting) {
        redis->attempting = true;
        redis->holders++;
        uv_queue_work(timer->loop, &redis->attempt, attempt, on_attempted);
    }
    redis->silent_ticks = TAILQ_EMPTY(&redis->requests) ? 0 : redis->silent_ticks + 1;
    if (redis->silent_ticks > TIMEOUT_S * 1000 / TICK_MS)
        disconnect(redis, "no answer for 3 s");
}

// ---- Talking ----

static void write_some(struct redis *redis) {
    int done = 0;
    if (redisBufferWrite(redis->connection, &done) == REDIS_OK)
        watch(redis, done ? UV_READABLE : UV_READABLE | UV_WRITABLE);
    else
        disconnect(redis, redis->connection->errstr);
}

static void on_flush(uv_idle_t *flush) {
    struct redis *redis = flush->data;
    uv_idle_stop(flush);
    if (redis->connection)
        write_some(redis);
    else
        fail_requests(redis);
}

static void append(struct redis *redis, struct redis_command *command) {
    if (redis->connection && redisAppendCommandArgv(redis->connection, command->count,
                                                    command->words, command->sizes) != REDIS_OK)
        disconnect(redis, redis->connection->errstr);
}

void redis_send(struct redis *redis, struct task *task, struct redis_command *commands, int count) {
    task->rank = count > 1 ? count + 2 : 1;
    TAILQ_INSERT_TAIL(&redis->requests, task, link);
    if (count > 1)
        append(redis, &(struct redis_command){{"MULTI"}, {5}, 1});
    for (int i = 0; i < count; i++)
        append(redis, &commands[i]);
    if (count > 1)
        append(redis, &(struct redis_command){{"EXEC"}, {4}, 1});
    uv_idle_start(&redis->flush, on_flush);
}

// Only a transaction's replies begin with a plain "OK".
static const redisReply *unwrap(const redisReply *reply) {
    bool is_transaction = reply->elements > 1 && reply->element[0]->type == REDIS_REPLY_STATUS;
    return is_transaction ? reply->element[reply->elements - 1] : reply;
}

// After a failover, or with its scripts flushed, the server must be looked up and greeted again.
static bool calls_for_greeting(const char *error) {
    return strstr(error, "READONLY") || strstr(error, "MASTERDOWN") || strstr(error, "NOSCRIPT");
}

static void take_reply(struct redis *redis, const redisReply *reply) {
    struct task *task = TAILQ_FIRST(&redis->requests);
    if (!task) {
        if (redis->client.heard)
            redis->client.heard(reply, redis->client.context);
        return;
    }
    reply = unwrap(reply);
    bool is_error = reply->type == REDIS_REPLY_ERROR;
    if (is_error && calls_for_greeting(reply->str)) {
        disconnect(redis, reply->str);
        return;
    }
    if (is_error && redis->refusal.code == STATUS_OK)
        FAIL(&redis->refusal, STATUS_UNAVAILABLE, "the session store failed: %.400s", reply->str);
    if (--task->rank > 0)
        return;
    TAILQ_REMOVE(&redis->requests, task, link);
    redis->client.answered(task->subject, redis->refusal.code ? NULL : reply, &redis->refusal);
    redis->refusal.code = STATUS_OK;
}

// hiredis reads 16 KiB at a time.
static void read_some(struct redis *redis) {
    int waiting = 1;
    for (int i = 0; i < READS_A_TURN && waiting > 0 && redis->connection; i++) {
        bool ok = redisBufferRead(redis->connection) == REDIS_OK;
        ioctl(redis->connection->fd, FIONREAD, &waiting);
        redis->silent_ticks = 0;
        while (ok && redis->connection) {
            void *reply = NULL;
            ok = redisGetReplyFromReader(redis->connection, &reply) == REDIS_OK;
            if (!reply)
                break;
            take_reply(redis, reply);
            freeReplyObject(reply);
        }
        if (!ok)
            disconnect(redis, redis->connection->errstr);
    }
}

static void on_socket(uv_poll_t *poll, int error, int events) {
    struct redis *redis = poll->data;
    if (error || events & UV_READABLE)
        read_some(redis);
    if (error)
        disconnect(redis, "the connection was reset");
    else if (redis->connection && events & UV_WRITABLE)
        write_some(redis);
}

// ---- Its life ----

struct redis *redis_open(uv_loop_t *loop, const struct redis_address *address,
                         struct redis_client client, struct status *status) {
    struct redis *redis = malloc(sizeof *redis);
    if (!redis) {
        FAIL_MEMORY(status);
        return NULL;
    }
    *redis = (struct redis){.address = *address, .client = client, .holders = 2};
    TAILQ_INIT(&redis->requests);
    redis->attempt.data = redis;
    attempt(&redis->attempt);
    if (!adopt(redis, loop)) {
        FAIL(status, redis->outcome.code, "cannot use the session store at %.100s:%d: %.300s",
             address->host, address->port, redis->outcome.detail);
        free(redis);
        return NULL;
    }
    uv_timer_init(loop, &redis->timer);
    uv_idle_init(loop, &redis->flush);
    redis->timer.data = redis->flush.data = redis;
    uv_timer_start(&redis->timer, on_tick, TICK_MS, TICK_MS);
    return redis;
}

static void on_handle_closed(uv_handle_t *handle) {
    let_go(handle->data);
}

void redis_close(struct redis *redis) {
    if (!redis)
        return;
    redis->closed = true;
    if (redis->connection)
        write_some(redis);
    disconnect(redis, "visd is stopping");
    fail_requests(redis);
    uv_close((uv_handle_t *)&redis->timer, on_handle_closed);
    uv_close((uv_handle_t *)&redis->flush, on_handle_closed);
}

const struct status *redis_status(const struct redis *redis) {
    return &redis->status;
}

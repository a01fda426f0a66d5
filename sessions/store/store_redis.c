// The store on Valkey or Redis. An operation is one call of store_redis.lua, with the same
// arguments and the same shape of answer for all. A second connection hears of the other replicas'
// commits.
//
// Lua hashes every byte of every string, which would double a frame's cost. So states and replies
// go round it: a write sets them aside for the script to rename, and a load is a plain MGET.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "sessions/store/redis.h"
#include "sessions/store/store_backend.h"

__asm__(".pushsection .rodata\n"
        ".global store_redis_script\n"
        "store_redis_script:\n"
        ".incbin \"sessions/store/store_redis.lua\"\n"
        ".byte 0\n"
        ".popsection\n");
extern const char store_redis_script[];

enum { FORMAT = 1, SHA1_BYTES = 20, ENTRY_VALUES = 5 };

struct redis_store {
    struct store store;
    struct redis *commands, *hints;
    bool was_failing;
    int holders; // once it is closed: a greeting on the pool may still read what follows
    struct buffer script;
    char script_name[2 * SHA1_BYTES + 1], channel[32];
};

static const char *const verbs[STORE_VERB_COUNT] = {
    [STORE_LOAD_DUE] = "load_due",
    [STORE_CREATE] = "create",
    [STORE_COMMIT] = "commit",
    [STORE_TOUCH] = "touch",
    [STORE_DELETE] = "delete",
    [STORE_EXPIRE] = "expire",
    [STORE_READ_REPLY] = "read_reply",
    [STORE_LIST] = "list",
    [STORE_LIST_LASTING] = "list_lasting",
    [STORE_SWEEP] = "sweep",
    [STORE_LEASE] = "lease",
    [STORE_WRITE_RECORD] = "write_record",
    [STORE_LIST_RECORDS] = "list_records",
    [STORE_POST] = "post",
    [STORE_READ_JOURNAL] = "read_journal",
};

// ---- Operations ----

static void add_bytes(struct redis_command *command, const struct buffer *bytes) {
    command->words[command->count] = bytes && bytes->size > 0 ? (const char *)bytes->data : "";
    command->sizes[command->count++] = bytes ? bytes->size : 0;
}

static void add_text(struct redis_command *command, const char *text) {
    command->words[command->count] = text;
    command->sizes[command->count++] = strlen(text);
}

static void submit_load(const struct redis_store *self, struct store_op *op) {
    char header[sizeof op->key + 32], state[sizeof header];
    snprintf(header, sizeof header, "visd:session:%s/%s", op->key.owner, op->key.id);
    snprintf(state, sizeof state, "visd:state:%s/%s", op->key.owner, op->key.id);
    struct redis_command command = {.count = 0};
    add_text(&command, "MGET");
    add_text(&command, header);
    add_text(&command, state);
    redis_send(self->commands, &op->task, &command, 1);
}

static void set_aside(struct redis_command *command, const char *name, const struct buffer *bytes) {
    add_text(command, "SET");
    add_text(command, name);
    add_bytes(command, bytes);
}

static void submit_script(const struct redis_store *self, struct store_op *op) {
    const struct store_config *config = &self->store.config;
    const char *texts[] = {"EVALSHA",     self->script_name, "0",          verbs[op->verb],
                           op->key.owner, op->key.id,        self->channel};
    const int64_t numbers[] = {op->now_ms,
                               op->holder,
                               op->record.epoch,
                               op->record.version,
                               op->record.expires_at_ms,
                               op->former.epoch,
                               op->former.version,
                               op->serial,
                               op->limit,
                               op->events.count,
                               op->lease.kind,
                               op->lease.held_ms,
                               op->lease.kept_ms,
                               config->max_sessions,
                               (int64_t)config->max_stored_bytes,
                               (int64_t)config->max_lane_bytes,
                               op->reply ? (int64_t)op->reply->size : 0};
    char digits[COUNT_OF(numbers)][24];
    bool writes_state = op->verb == STORE_CREATE || op->verb == STORE_COMMIT;

    struct redis_command commands[3] = {0}, *next = commands;
    if (writes_state)
        set_aside(next++, "visd:new-state", &op->state);
    if (writes_state && op->reply)
        set_aside(next++, "visd:new-reply", op->reply);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        add_text(next, texts[i]);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        snprintf(digits[i], sizeof digits[i], "%" PRId64, numbers[i]);
        add_text(next, digits[i]);
    }
    add_bytes(next, writes_state ? NULL : &op->state);
    add_bytes(next, &op->events.lines);
    add_bytes(next, &op->notice);
    redis_send(self->commands, &op->task, commands, (int)(next - commands) + 1);
}

static void submit(struct store *store, struct store_op *op) {
    op->task.subject = op;
    if (op->verb == STORE_LOAD)
        submit_load((struct redis_store *)store, op);
    else
        submit_script((struct redis_store *)store, op);
}

// The values of an answer, in turn. Past the last they are 0 and empty.
struct cursor {
    const redisReply *answer;
    size_t next;
};

static const redisReply *next_value(struct cursor *cursor) {
    static const redisReply nothing;
    return cursor->next < cursor->answer->elements ? cursor->answer->element[cursor->next++]
                                                   : &nothing;
}

static int64_t next_number(struct cursor *cursor) {
    const redisReply *value = next_value(cursor);
    return value->str ? strtoll(value->str, NULL, 10) : value->integer;
}

static void next_bytes(struct cursor *cursor, struct buffer *bytes) {
    const redisReply *value = next_value(cursor);
    if (value->len > 0)
        buffer_append(bytes, value->str, value->len);
}

static void next_entry(struct cursor *cursor, struct store_op *op) {
    const char *owner = next_value(cursor)->str;
    struct store_entry entry = {.key = store_key_of(owner, next_value(cursor)->str)};
    entry.number = next_number(cursor);
    entry.lane = (enum store_lane)next_number(cursor);
    const redisReply *bytes = next_value(cursor);
    entry.size = bytes->len;
    store_add_entry(op, entry, bytes->str);
}

// Of a session that has been ended for having expired, only the expiry is left.
static enum status_code read_session(struct store_op *op, const redisReply *answer) {
    struct cursor cursor = {answer, 0};
    char *header = next_value(&cursor)->str;
    int64_t expires_at_ms = header ? strtoll(header, &header, 10) : 0;
    if (!header || !*header)
        return expires_at_ms > op->now_ms - STORE_EXPIRED_KEPT_MS ? STATUS_EXPIRED
                                                                  : STATUS_NOT_FOUND;
    op->record.expires_at_ms = expires_at_ms;
    op->record.epoch = strtoll(header, &header, 10);
    op->record.version = strtoll(header, NULL, 10);
    next_bytes(&cursor, &op->state);
    return expires_at_ms > op->now_ms ? STATUS_OK : STATUS_EXPIRED;
}

static void read_answer(struct store_op *op, const redisReply *answer) {
    struct cursor cursor = {answer, 0};
    op->status.code = (enum status_code)next_number(&cursor);
    op->record.epoch = next_number(&cursor);
    op->record.version = next_number(&cursor);
    op->record.expires_at_ms = next_number(&cursor);
    op->serial = next_number(&cursor);
    int64_t session_count = next_number(&cursor);
    if (session_count >= 0)
        op->store->session_count = (int)session_count;
    op->journal.born = next_number(&cursor);
    op->journal.latest = next_number(&cursor);
    for (int lane = 0; lane < LANE_COUNT; lane++)
        op->journal.dropped[lane] = next_number(&cursor);
    next_bytes(&cursor, &op->state);
    next_bytes(&cursor, &op->found);
    while (cursor.next + ENTRY_VALUES <= answer->elements)
        next_entry(&cursor, op);
    if (op->verb == STORE_LOAD_DUE && op->entry_count > 0)
        op->key = op->entries[0].key;
}

// The connection logs its own failures; those of a server that answers are logged here.
static void answered(void *request, const redisReply *answer, const struct status *status) {
    struct store_op *op = request;
    struct redis_store *self = (struct redis_store *)op->store;
    if (answer && op->verb == STORE_LOAD) {
        op->status.code = read_session(op, answer);
    } else if (answer) {
        read_answer(op, answer);
        self->was_failing &= op->verb != STORE_COMMIT;
    } else {
        op->status = *status;
        if (!self->was_failing && op->store->link->code == STATUS_OK)
            log_error("%s", status->detail);
        self->was_failing |= op->store->link->code == STATUS_OK;
    }
    store_finish(op);
}

// A hint is four texts with NULs between them: its holder, 1 if it posted, an owner and an id.
static void heard(const redisReply *message, void *context) {
    const struct store *store = context;
    const redisReply *hint = message->elements == 3 ? message->element[2] : NULL;
    const char *parts[4] = {hint ? hint->str : NULL};
    for (size_t i = 1; i < COUNT_OF(parts); i++) {
        if (!parts[0] || strchr(parts[i - 1], '\0') == hint->str + hint->len)
            return;
        parts[i] = strchr(parts[i - 1], '\0') + 1;
    }
    if (strtoll(parts[0], NULL, 10) == store->self)
        return;
    struct store_key key = store_key_of(parts[2], parts[3]);
    if (store->config.changed)
        store->config.changed(&key, store->config.context);
    if (store->config.posted && parts[1][0] == '1')
        store->config.posted(store->config.context);
}

// ---- Connections ----

// The script begins with the constants that it shares with C.
static bool write_script(struct redis_store *self, struct status *status) {
#define SHARED(prefix, name)                                                                       \
    { #name, prefix##name }
    static const struct {
        const char *name;
        int value;
    } constants[] = {
        SHARED(STATUS_, OK),          SHARED(STATUS_, NOT_FOUND),
        SHARED(STATUS_, EXPIRED),     SHARED(STATUS_, CONFLICT),
        SHARED(STATUS_, FORBIDDEN),   SHARED(STATUS_, TOO_LARGE),
        SHARED(STATUS_, QUEUE_FULL),  SHARED(, LANE_EVENTS),
        SHARED(, LANE_FRAMES),        SHARED(, LANE_NOTICES),
        SHARED(, LANE_COUNT),         SHARED(, LEASE_VIDEO),
        SHARED(, LEASE_FRAMES),       SHARED(STORE_, ANY_VERSION),
        SHARED(STORE_, DUE_LAG_MS),   SHARED(STORE_, EXPIRED_KEPT_MS),
        SHARED(STORE_, MAX_EXPIRED),  SHARED(STORE_, ENTRY_BYTES),
        {"PAGE", STORE_JOURNAL_PAGE}, {"REPLIES_KEPT", SERVICE_RETRY_FRAMES},
    };
    for (size_t i = 0; i < COUNT_OF(constants); i++)
        buffer_printf(&self->script, "local %s = %d ", constants[i].name, constants[i].value);
    buffer_printf(&self->script, "local NEVER = '%" PRId64 "' %s", STORE_NEVER, store_redis_script);
    return !self->script.failed || FAIL_MEMORY(status);
}

static bool check_format(redisContext *connection, struct status *status) {
    redisReply *format = redis_ask(connection, status, "GET visd:format");
    if (format && !format->str) {
        freeReplyObject(format);
        return redis_succeeds(redis_ask(connection, status, "SETNX visd:format %d", FORMAT));
    }
    bool ok = format && (strtol(format->str, NULL, 10) == FORMAT ||
                         FAIL(status, STATUS_CONFLICT,
                              "its data has format %.20s, and this visd reads %d; upgrade visd, or "
                              "choose another database",
                              format->str, FORMAT));
    freeReplyObject(format);
    return ok;
}

static void advise(redisContext *connection) {
    struct status refusal;
    redisReply *info = redis_ask(connection, &refusal, "INFO");
    if (!info)
        log_warning("cannot tell whether the session store keeps its data: %s", refusal.detail);
    const char *text = info && info->str ? info->str : "";
    if (strstr(text, "aof_enabled:0"))
        log_warning(
            "the session store will lose frames if it restarts; set `appendonly yes` there");
    if (strstr(text, "maxmemory_policy:") && !strstr(text, "maxmemory_policy:noeviction"))
        log_warning(
            "the session store may evict what visd keeps; set `maxmemory-policy noeviction` there");
    freeReplyObject(info);
}

// A read-only replica would answer loads with old states. Even a full server takes this write.
static bool check_primary(redisContext *connection, struct status *status) {
    return redis_succeeds(redis_ask(connection, status, "DEL visd:new-state visd:new-reply"));
}

static bool greet_for_commands(redisContext *connection, void *context, struct status *status) {
    struct redis_store *self = context;
    redisReply *name = check_primary(connection, status) && check_format(connection, status)
                           ? redis_ask(connection, status, "SCRIPT LOAD %s", self->script.data)
                           : NULL;
    if (name && !self->script_name[0]) { // the first greeting; a script's name never changes
        snprintf(self->script_name, sizeof self->script_name, "%s", name->str ? name->str : "");
        advise(connection);
    }
    return redis_succeeds(name);
}

static bool greet_for_hints(redisContext *connection, void *context, struct status *status) {
    const struct redis_store *self = context;
    return redis_succeeds(redis_ask(connection, status, "SUBSCRIBE %s", self->channel));
}

static void let_go(void *context) {
    struct redis_store *self = context;
    if (--self->holders > 0)
        return;
    buffer_fini(&self->script);
    free(self);
}

static void close_store(struct store *store) {
    struct redis_store *self = (struct redis_store *)store;
    self->holders = 1 + (self->commands != NULL) + (self->hints != NULL);
    redis_close(self->hints);
    redis_close(self->commands);
    let_go(self);
}

struct store *store_open_redis(const struct store *common, struct status *status) {
    struct redis_address address;
    if (!redis_parse_url(&address, common->config.place, status))
        return NULL;
    struct redis_store *self = store_allocate(common, sizeof *self, status);
    if (!self)
        return NULL;
    self->store.submit = submit;
    self->store.close = close_store;
    // A server's channels are shared by all of its databases.
    snprintf(self->channel, sizeof self->channel, "visd:hints:%d", address.database);
    struct redis_client commands = {greet_for_commands, answered, NULL, let_go, self};
    struct redis_client hints = {greet_for_hints, NULL, heard, let_go, self};
    if (write_script(self, status))
        self->commands = redis_open(common->loop, &address, commands, status);
    self->hints = self->commands ? redis_open(common->loop, &address, hints, status) : NULL;
    if (!self->hints) {
        close_store(&self->store);
        return NULL;
    }
    self->store.link = redis_status(self->commands);
    return &self->store;
}

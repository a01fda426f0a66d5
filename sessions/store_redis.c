// The store on Valkey or Redis. Every operation is one call of store_redis.lua, with the same
// arguments and the same shape of answer. A second connection hears of the other replicas' commits.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "sessions/redis.h"
#include "sessions/store_backend.h"

__asm__(".pushsection .rodata\n"
        ".global store_redis_script\n"
        "store_redis_script:\n"
        ".incbin \"sessions/store_redis.lua\"\n"
        ".byte 0\n"
        ".popsection\n");
extern const char store_redis_script[];

enum { FORMAT = 1, SHA1_BYTES = 20, MAX_ARGUMENTS = 32, ENTRY_VALUES = 5 };

struct redis_store {
    struct store store;
    struct redis *commands, *hints;
    bool was_failing;
    int holders; // once it is closed: a greeting on the pool may still read what follows
    struct buffer script;
    char script_name[2 * SHA1_BYTES + 1], channel[32];
};

static const char *const verbs[STORE_VERB_COUNT] = {
    [STORE_LOAD] = "load",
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

struct command {
    const char *arguments[MAX_ARGUMENTS];
    size_t sizes[MAX_ARGUMENTS];
    char digits[MAX_ARGUMENTS][24];
    int count;
};

static void add_bytes(struct command *command, const void *bytes, size_t size) {
    command->arguments[command->count] = size > 0 ? bytes : "";
    command->sizes[command->count++] = size;
}

static void add_text(struct command *command, const char *text) {
    add_bytes(command, text, strlen(text));
}

static void submit(struct store *store, struct store_op *op) {
    struct redis_store *self = (struct redis_store *)store;
    const char *texts[] = {"EVALSHA",       self->script_name, "0",
                           verbs[op->verb], op->key.owner,     op->key.id};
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
                               store->config.max_sessions,
                               (int64_t)store->config.max_stored_bytes,
                               (int64_t)store->config.max_lane_bytes};
    const struct buffer *reply = op->reply ? op->reply : &(struct buffer){0};
    const struct buffer *blobs[] = {&op->state, reply, &op->events.lines, &op->notice};

    struct command command = {.count = 0};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        add_text(&command, texts[i]);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        snprintf(command.digits[i], sizeof command.digits[i], "%" PRId64, numbers[i]);
        add_text(&command, command.digits[i]);
    }
    for (size_t i = 0; i < COUNT_OF(blobs); i++)
        add_bytes(&command, blobs[i]->data, blobs[i]->size);
    add_text(&command, self->channel);
    op->task.subject = op;
    redis_send(self->commands, &op->task, command.count, command.arguments, command.sizes);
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
    if (answer) {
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
        SHARED(STATUS_, OK),
        SHARED(STATUS_, NOT_FOUND),
        SHARED(STATUS_, EXPIRED),
        SHARED(STATUS_, CONFLICT),
        SHARED(STATUS_, FORBIDDEN),
        SHARED(STATUS_, TOO_LARGE),
        SHARED(STATUS_, QUEUE_FULL),
        SHARED(, LANE_EVENTS),
        SHARED(, LANE_FRAMES),
        SHARED(, LANE_NOTICES),
        SHARED(, LANE_COUNT),
        SHARED(, LEASE_VIDEO),
        SHARED(, LEASE_FRAMES),
        SHARED(STORE_, ANY_VERSION),
        SHARED(STORE_, DUE_LAG_MS),
        SHARED(STORE_, EXPIRED_KEPT_MS),
        SHARED(STORE_, MAX_EXPIRED),
        {"PAGE", STORE_JOURNAL_PAGE},
        {"REPLIES_KEPT", SERVICE_RETRY_FRAMES},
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

// A server that hides its INFO gets no advice.
static void advise(redisContext *connection) {
    struct status ignored;
    redisReply *info = redis_ask(connection, &ignored, "INFO");
    const char *text = info && info->str ? info->str : "";
    if (strstr(text, "aof_enabled:0"))
        log_warning(
            "the session store will lose frames if it restarts; set `appendonly yes` there");
    if (strstr(text, "maxmemory_policy:") && !strstr(text, "maxmemory_policy:noeviction"))
        log_warning(
            "the session store may evict sessions; set `maxmemory-policy noeviction` there");
    freeReplyObject(info);
}

static bool greet_for_commands(redisContext *connection, void *context, struct status *status) {
    struct redis_store *self = context;
    redisReply *name = check_format(connection, status)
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
    struct redis_store *self = calloc(1, sizeof *self);
    if (!self) {
        FAIL_MEMORY(status);
        return NULL;
    }
    memcpy(&self->store, common, sizeof *common);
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

// What every store must do, run on each: in memory, in a folder and on a real server.
#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "sessions/store/store_backend.h"
#include "tests/support/redis_server.h"
#include "tests/support/rig.h"

TestSuite(store, .timeout = 60);

enum { MAX_SESSIONS = 3, REPLY_BYTES = 100, OTHER_HOLDER = 99 };
enum { LANE_ENTRIES = 250, LANE_BYTES = LANE_ENTRIES * (4 + STORE_ENTRY_BYTES) };

static const int64_t HOUR_MS = 3600000, WEEK_MS = 7 * 24 * 3600000;
static const int64_t EPOCH = INT64_MIN + 7; // which a double would round

// It has a clock of its own.
struct bench {
    uv_loop_t loop;
    const char *place;
    struct store *store;
    int64_t now_ms;
    struct store_op op; // the last
    int posts;
};

// Sessions expire an hour from now, unless it says otherwise.
struct call {
    enum store_verb verb;
    const char *id, *state, *owner, *reply, *events, *notice;
    int64_t epoch, version, expires_at_ms, serial, holder;
    struct store_record former;
    struct store_lease lease;
    int limit;
};

static void note_done(void *done) {
    *(bool *)done = true;
}

static struct buffer buffer_of(const char *text) {
    struct buffer buffer = {0};
    if (text)
        buffer_append(&buffer, text, strlen(text));
    return buffer;
}

// `events` has one letter for each.
static enum status_code run(struct bench *bench, struct call call) {
    bool done = false;
    struct buffer reply = buffer_of(call.reply);
    struct store_op *op = &bench->op;
    store_op_fini(op);
    *op = (struct store_op){note_done,
                            &done,
                            call.verb,
                            store_key_of(call.owner ? call.owner : "the/owner", call.id),
                            bench->now_ms,
                            call.holder,
                            {EPOCH + call.epoch, call.version,
                             call.expires_at_ms ? call.expires_at_ms : bench->now_ms + HOUR_MS},
                            call.former,
                            buffer_of(call.state),
                            call.reply ? &reply : NULL,
                            call.serial,
                            call.limit,
                            {buffer_of(call.events), call.events ? (int)strlen(call.events) : 0},
                            buffer_of(call.notice),
                            .lease = call.lease};
    store_submit(bench->store, op);
    cr_assert(!done);
    while (!done)
        uv_run(&bench->loop, UV_RUN_ONCE);
    op->context = NULL;
    op->reply = NULL;
    buffer_fini(&reply);
    return op->status.code;
}

#define expect(outcome, ...)                                                                       \
    cr_assert_eq(run(bench, (struct call){.verb = __VA_ARGS__}), STATUS_##outcome, "%s: %d: %s",   \
                 bench->place, bench->op.status.code, bench->op.status.detail)

// The last list, as "id=bytes id=bytes".
static const char *listed(const struct bench *bench) {
    static char text[256];
    int length = 0;
    text[0] = '\0';
    for (size_t i = 0; i < bench->op.entry_count; i++) {
        const struct store_entry *entry = &bench->op.entries[i];
        length += snprintf(text + length, sizeof text - (size_t)length, "%s%s%s%s", i ? " " : "",
                           entry->key.id, entry->size ? "=" : "",
                           (char *)bench->op.found.data + entry->start);
    }
    return text;
}

#define expect_list(text, ...)                                                                     \
    do {                                                                                           \
        expect(OK, __VA_ARGS__);                                                                   \
        cr_assert(strcmp(listed(bench), text) == 0, "%s: %s", bench->place, listed(bench));        \
    } while (0)

static void count_post(void *bench) {
    ((struct bench *)bench)->posts++;
}

static void with_store(const char *place, void (*check)(struct bench *)) {
    struct status status;
    struct bench bench = {.place = place};
    struct store_config config = {place,      MAX_SESSIONS, REPLY_BYTES,      REPLY_BYTES,
                                  LANE_BYTES, count_post,   .context = &bench};
    uv_loop_init(&bench.loop);
    bench.store = store_open(&bench.loop, &config, &status);
    cr_assert(bench.store, "%s", status.detail);
    bench.now_ms = clock_utc_ms();
    check(&bench);
    store_op_fini(&bench.op);
    store_close(bench.store);
    uv_run(&bench.loop, UV_RUN_DEFAULT);
    cr_assert_eq(uv_loop_close(&bench.loop), 0);
}

static void with_each_store(void (*check)(struct bench *)) {
    char *folder = folder_create();
    struct redis_server server = redis_server_start();
    with_store("memory", check);
    with_store(folder, check);
    with_store(server.url, check);
    redis_server_stop(&server);
    folder_destroy(folder);
}

#define STORE_TEST(name)                                                                           \
    static void name(struct bench *bench);                                                         \
    Test(store, name) {                                                                            \
        with_each_store(name);                                                                     \
    }                                                                                              \
    static void name(struct bench *bench)

STORE_TEST(a_write_is_a_compare_and_set) {
    expect(CONFLICT, STORE_COMMIT, "a", "ghost");
    expect(NOT_FOUND, STORE_LOAD, "a");
    expect(OK, STORE_CREATE, "a", "first");
    expect(CONFLICT, STORE_CREATE, "a", "rival", .epoch = 1);
    expect(OK, STORE_COMMIT, "a", "second", .reply = "answer");
    cr_assert_eq(bench->op.record.version, 1);
    expect(CONFLICT, STORE_COMMIT, "a", "stale");
    expect(CONFLICT, STORE_COMMIT, "a", "namesake", .epoch = 1, .version = 1);
    expect(CONFLICT, STORE_CREATE, "a", "import", .epoch = 1, .former = {EPOCH, 0});
    expect(CONFLICT, STORE_DELETE, "a");
    expect(NOT_FOUND, STORE_LOAD, "a", .owner = "stranger");
    expect(OK, STORE_LOAD, "a", .epoch = 5);
    cr_assert_str_eq((char *)bench->op.state.data, "second");
    cr_assert(bench->op.record.epoch == EPOCH && bench->op.record.version == 1);

    expect(OK, STORE_CREATE, "a", "import", .epoch = 1, .former = {EPOCH, 1});
    expect(NOT_FOUND, STORE_READ_REPLY, "a", .epoch = 1);
    cr_assert_eq(store_session_count(bench->store), 1);
    expect(OK, STORE_DELETE, "a", .epoch = 1);
    expect(CONFLICT, STORE_COMMIT, "a", "ghost", .epoch = 1);
    cr_assert(store_memory_bytes(bench->store) == 0 && store_session_count(bench->store) == 0);
}

STORE_TEST(an_expired_session_is_ended_once_and_remembered_for_a_week) {
    expect(OK, STORE_CREATE, "a", "state");
    expect(OK, STORE_CREATE, "b", "state");
    bench->now_ms += HOUR_MS - 1;
    expect(OK, STORE_LOAD, "a");
    expect(OK, STORE_TOUCH, "b");
    bench->now_ms += 1;
    expect(EXPIRED, STORE_LOAD, "a");
    cr_assert_str_eq((char *)bench->op.state.data, "state");
    expect_list("b", STORE_LIST);
    expect(NOT_FOUND, STORE_LOAD_DUE); // a touch may be on its way
    expect(CONFLICT, STORE_EXPIRE, "a");

    bench->now_ms += 2000;
    expect(OK, STORE_LOAD_DUE, .owner = "");
    cr_assert_str_eq(bench->op.key.owner, "the/owner");
    cr_assert(strcmp(bench->op.key.id, "a") == 0 && bench->op.state.size == 5);
    expect(OK, STORE_EXPIRE, "a", .events = "x");
    expect(CONFLICT, STORE_EXPIRE, "a", .events = "y");
    expect_list("a=x", STORE_READ_JOURNAL);

    bench->now_ms += WEEK_MS - 2001;
    expect(OK, STORE_SWEEP);
    expect(CONFLICT, STORE_COMMIT, "a", "ghost");
    expect(EXPIRED, STORE_LOAD, "a");
    bench->now_ms += 1;
    expect(NOT_FOUND, STORE_LOAD, "a");
    expect(OK, STORE_EXPIRE, "b");
    expect(OK, STORE_CREATE, "b", "afresh");
    expect(OK, STORE_DELETE, "b");
    expect(NOT_FOUND, STORE_LOAD, "b");
}

STORE_TEST(sessions_are_limited_and_listed) {
    expect(OK, STORE_CREATE, "b", "state", .expires_at_ms = STORE_NEVER);
    expect(OK, STORE_CREATE, "B", "state", .limit = 2);
    expect(QUEUE_FULL, STORE_CREATE, "c", "state", .limit = 2);
    expect(OK, STORE_CREATE, "a", "state", "stranger", .limit = 2);
    expect(TOO_LARGE, STORE_CREATE, "c", "state");
    expect(OK, STORE_CREATE, "B", "import", .former = {EPOCH, 0}, .limit = 2);
    expect_list("B b", STORE_LIST);
    expect_list("B", STORE_LIST, .limit = 1);
    expect_list("b", STORE_LIST, "B");
    cr_assert_eq(bench->op.entries[0].number, STORE_NEVER);
    expect_list("b", STORE_LIST_LASTING, .owner = "");
    cr_assert_str_eq(bench->op.entries[0].key.owner, "the/owner");

    bench->now_ms += HOUR_MS; // the expired take no place
    expect(OK, STORE_CREATE, "c", "state", .limit = 2);
    cr_assert_eq(store_session_count(bench->store), 2);
}

STORE_TEST(the_last_replies_are_kept_and_the_oldest_make_room) {
    expect(OK, STORE_CREATE, "a", "state");
    for (int i = 0; i < 10; i++)
        expect(OK, STORE_COMMIT, "a", "state", .reply = (char[]){'0' + i, '\0'}, .version = i,
               .serial = i);
    expect(NOT_FOUND, STORE_READ_REPLY, "a", .serial = 1);
    expect(NOT_FOUND, STORE_READ_REPLY, "a", .serial = 2, .epoch = 1);
    expect(OK, STORE_READ_REPLY, "a", .serial = 2);
    cr_assert_str_eq((char *)bench->op.found.data, "2");

    bench->now_ms++;
    expect(OK, STORE_CREATE, "b", "state");
    for (int i = 0; i < 3; i++)
        expect(OK, STORE_COMMIT, "b", "state", .reply = "thirty-three bytes of a reply....",
               .version = i, .serial = i);
    expect(NOT_FOUND, STORE_READ_REPLY, "a", .serial = 2);
    expect(OK, STORE_READ_REPLY, "b", .serial = 0);
    cr_assert_eq(store_memory_bytes(bench->store), strcmp(bench->place, "memory") ? 0 : 100);
}

STORE_TEST(only_a_write_that_succeeds_is_posted) {
    expect(OK, STORE_CREATE, "a", "state", .events = "nothing was replaced", .notice = "new");
    expect(OK, STORE_COMMIT, "a", "state", .events = "xyz", .reply = "unwatched");
    expect(CONFLICT, STORE_COMMIT, "a", "state", .events = "lost", .notice = "lost");
    expect(OK, STORE_CREATE, "a", "state", .events = "r", .former = {EPOCH, 1});
    bench->now_ms -= 5000; // another replica's clock
    expect(OK, STORE_POST, "b", .events = "p");
    expect(OK, STORE_DELETE, "a", .events = "d");
    expect_list("a=new a=xyz a=r b=p a=d", STORE_READ_JOURNAL);
    cr_assert_eq(bench->posts, 5);

    const struct store_entry *entries = bench->op.entries;
    cr_assert(entries[0].lane == LANE_NOTICES && entries[1].lane == LANE_EVENTS);
    cr_assert_eq(entries[0].number / 1000, bench->now_ms + 5000);
    cr_assert(entries[1].number == entries[0].number + 3 && entries[4].number > entries[3].number);
    cr_assert(bench->op.journal.latest == entries[4].number &&
              bench->op.journal.born < entries[0].number);
    int64_t second = entries[1].number;
    expect_list("a=r b=p a=d", STORE_READ_JOURNAL, .serial = second);
}

STORE_TEST(the_journal_is_paged_and_each_lane_has_a_limit) {
    expect(OK, STORE_POST, "rare", .notice = "n");
    int64_t start = bench->op.journal.latest;
    for (int i = 0; i < 300; i++)
        expect(OK, STORE_POST, "a", .events = "wxyz");
    for (int i = 0; i < 20; i++)
        expect(OK, STORE_POST, "b", .notice = "n");
    expect(OK, STORE_READ_JOURNAL);
    struct store_journal marks = bench->op.journal;
    cr_assert(marks.dropped[LANE_EVENTS] == start + 50 * 4 && marks.dropped[LANE_NOTICES] == 0);
    cr_assert(bench->op.entry_count == STORE_JOURNAL_PAGE && bench->op.entries[0].number == start);
    cr_assert_eq(marks.latest, bench->op.entries[STORE_JOURNAL_PAGE - 1].number);
    expect(OK, STORE_READ_JOURNAL, .serial = marks.latest);
    cr_assert_eq(bench->op.entry_count, 1 + LANE_ENTRIES + 20 - STORE_JOURNAL_PAGE);
}

STORE_TEST(frames_are_posted_while_somebody_watches) {
    struct store_lease watch = {LEASE_FRAMES, 1000, 1000};
    expect(OK, STORE_CREATE, "a", "state");
    expect(OK, STORE_CREATE, "b", "state");
    expect(OK, STORE_LEASE, "a", .lease = watch);
    expect(OK, STORE_LEASE, "", .owner = "stranger", .lease = watch);
    expect(OK, STORE_COMMIT, "a", "state", .reply = "1", .events = "e");
    expect(OK, STORE_COMMIT, "b", "state", .reply = "2");
    bench->now_ms += 1000;
    expect(OK, STORE_COMMIT, "a", "state", .reply = "3", .version = 1, .serial = 1);
    expect(OK, STORE_LEASE, "", .lease = watch);
    expect(OK, STORE_COMMIT, "b", "state", .reply = "4", .version = 1, .serial = 1);
    expect_list("a=e a=1 b=4", STORE_READ_JOURNAL);
    cr_assert_eq(bench->op.entries[1].lane, LANE_FRAMES);
}

STORE_TEST(a_lease_has_one_holder_and_passes_its_note_on) {
    struct store_lease take = {LEASE_WEBHOOK, 5000, 60000}, give = {LEASE_WEBHOOK, 0, 60000};
    expect(OK, STORE_LEASE, "a", .lease = take);
    int64_t since = bench->op.serial;
    expect(OK, STORE_LEASE, "a", "mine", .lease = take);
    expect(OK, STORE_LEASE, "a", .lease = {LEASE_CAMERA, 5000, 5000}, .holder = OTHER_HOLDER);
    bench->now_ms += 4999;
    expect(CONFLICT, STORE_LEASE, "a", "theirs", .lease = give, .holder = OTHER_HOLDER);
    cr_assert_str_eq((char *)bench->op.found.data, "mine");
    bench->now_ms += 1;
    expect(OK, STORE_LEASE, "a", .lease = take, .holder = OTHER_HOLDER);
    cr_assert(strcmp((char *)bench->op.found.data, "mine") == 0 && bench->op.serial == since);
    expect(CONFLICT, STORE_LEASE, "a", .lease = take);
    expect(OK, STORE_LEASE, "a", "last", .lease = give, .holder = OTHER_HOLDER);
    expect(OK, STORE_LEASE, "a", .lease = take);
    cr_assert_str_eq((char *)bench->op.found.data, "last");
    bench->now_ms += 60000;
    expect(OK, STORE_LEASE, "a", .lease = take);
    cr_assert(bench->op.found.size == 0 && bench->op.serial > since);
}

STORE_TEST(a_video_shuts_out_other_writers) {
    expect(OK, STORE_CREATE, "a", "state");
    expect(OK, STORE_LEASE, "a", .lease = {LEASE_VIDEO, 5000, 5000}, .holder = OTHER_HOLDER);
    expect(FORBIDDEN, STORE_COMMIT, "a", "state");
    expect(FORBIDDEN, STORE_DELETE, "a");
    expect(FORBIDDEN, STORE_CREATE, "a", "state", .former = {EPOCH, 0});
    expect(OK, STORE_COMMIT, "a", "state", .holder = OTHER_HOLDER);
    bench->now_ms += 5000;
    expect(OK, STORE_COMMIT, "a", "state", .version = 1);
}

STORE_TEST(records_are_versioned_limited_and_announced) {
    expect(OK, STORE_WRITE_RECORD, "class/a", "1", .notice = "n");
    int64_t version = bench->op.record.version;
    expect(CONFLICT, STORE_WRITE_RECORD, "class/a", "2", .notice = "lost");
    expect(OK, STORE_WRITE_RECORD, "class/a", "3", .notice = "n", .version = version, .limit = 1);
    expect(CONFLICT, STORE_WRITE_RECORD, "class/a", .notice = "lost", .version = version);
    expect(TOO_LARGE, STORE_WRITE_RECORD, "b", "4", .notice = "lost", .limit = 1);
    expect(OK, STORE_WRITE_RECORD, "b", "5", .notice = "n", .version = STORE_ANY_VERSION);
    version = bench->op.record.version;
    expect_list("class/a=3", STORE_LIST_RECORDS, "class/");
    expect_list("", STORE_LIST_RECORDS, .owner = "stranger");
    expect(OK, STORE_WRITE_RECORD, "class/a", .notice = "n", .version = STORE_ANY_VERSION);
    expect_list("b=5", STORE_LIST_RECORDS);
    cr_assert_eq(bench->op.entries[0].number, version);
    expect_list("class/a=n class/a=n b=n class/a=n", STORE_READ_JOURNAL);
}

// What every store must do, run on each, and then what is particular to the one on disk.
#include <criterion/criterion.h>
#include <limits.h>
#include <sqlite3.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "sessions/store.h"
#include "tests/support/rig.h"

TestSuite(store, .timeout = 60);

static const int64_t HOUR_MS = 3600000, WEEK_MS = 7 * 24 * 3600000;

// Times are hours ahead, so the store's own sweeps find nothing to do.
struct bench {
    uv_loop_t loop;
    struct store *store;
    int64_t now_ms;
    struct store_op op; // the last
};

static void note_done(void *done) {
    *(bool *)done = true;
}

static void append_text(struct buffer *buffer, const char *text) {
    buffer_append(buffer, text, strlen(text));
}

// `text` is the state, and for a commit the reply too. Records expire an hour from now.
static enum status_code run(struct bench *bench, enum store_verb verb, const char *id,
                            int64_t epoch, int64_t version, const char *text) {
    bool done = false;
    struct store_op *op = &bench->op;
    store_op_fini(op);
    *op = (struct store_op){.done = note_done,
                            .context = &done,
                            .verb = verb,
                            .key = {"owner"},
                            .now_ms = bench->now_ms,
                            .record = {epoch, version, bench->now_ms + HOUR_MS},
                            .reply = &op->state,
                            .serial = version,
                            .limit = 10};
    snprintf(op->key.id, sizeof op->key.id, "%s", id);
    append_text(&op->state, text);
    store_submit(bench->store, op);
    while (!done)
        uv_run(&bench->loop, UV_RUN_ONCE);
    op->context = NULL;
    return op->status.code;
}

static enum status_code ask(struct bench *bench, enum store_verb verb, const char *id) {
    return run(bench, verb, id, 0, 0, "");
}

static void with_store(const char *place, void (*check)(struct bench *)) {
    struct status status;
    struct bench bench = {.now_ms = clock_utc_ms()};
    uv_loop_init(&bench.loop);
    bench.store =
        store_open(&bench.loop, &(struct store_config){place, 2, 100, NULL, NULL}, &status);
    cr_assert(bench.store, "%s", status.detail);
    check(&bench);
    store_op_fini(&bench.op);
    store_close(bench.store);
    uv_run(&bench.loop, UV_RUN_DEFAULT);
    cr_assert_eq(uv_loop_close(&bench.loop), 0);
}

static void with_each_store(void (*check)(struct bench *)) {
    char *folder = folder_create();
    with_store("memory", check);
    with_store(folder, check);
    folder_destroy(folder);
}

static void compare_and_set(struct bench *bench) {
    cr_assert_eq(run(bench, STORE_COMMIT, "a", 7, 0, "ghost"), STATUS_CONFLICT);
    cr_assert_eq(ask(bench, STORE_LOAD, "a"), STATUS_NOT_FOUND);
    cr_assert_eq(run(bench, STORE_CREATE, "a", 7, 0, "first"), STATUS_OK);
    cr_assert_eq(run(bench, STORE_CREATE, "a", 8, 0, "rival"), STATUS_CONFLICT);
    cr_assert_eq(run(bench, STORE_COMMIT, "a", 7, 0, "second"), STATUS_OK);
    cr_assert_eq(run(bench, STORE_COMMIT, "a", 7, 0, "stale"), STATUS_CONFLICT);
    cr_assert_eq(run(bench, STORE_COMMIT, "a", 8, 1, "namesake"), STATUS_CONFLICT);
    cr_assert_eq(ask(bench, STORE_LOAD, "a"), STATUS_OK);
    cr_assert_str_eq((char *)bench->op.state.data, "second");
    cr_assert(bench->op.record.epoch == 7 && bench->op.record.version == 1);
    cr_assert_eq(ask(bench, STORE_DELETE, "a"), STATUS_OK);
    cr_assert_eq(run(bench, STORE_COMMIT, "a", 7, 1, "ghost"), STATUS_CONFLICT);
    cr_assert_eq(store_memory_bytes(bench->store), 0);
}

Test(store, a_commit_is_a_compare_and_set) {
    with_each_store(compare_and_set);
}

static void expiry(struct bench *bench) {
    run(bench, STORE_CREATE, "a", 1, 0, "state");
    run(bench, STORE_CREATE, "b", 2, 0, "state");
    cr_assert_eq(run(bench, STORE_CREATE, "c", 3, 0, "state"), STATUS_TOO_LARGE);
    bench->now_ms += HOUR_MS - 1;
    cr_assert_eq(ask(bench, STORE_LOAD, "a"), STATUS_OK);
    run(bench, STORE_TOUCH, "b", 2, 0, "");
    bench->now_ms += 1;
    cr_assert_eq(ask(bench, STORE_LOAD, "a"), STATUS_EXPIRED);
    cr_assert_eq(run(bench, STORE_CREATE, "c", 3, 0, "state"), STATUS_OK);
    ask(bench, STORE_LIST, "");
    cr_assert_eq(bench->op.found.size, 2 * sizeof(struct store_entry));
    cr_assert_str_eq(((struct store_entry *)bench->op.found.data)->id, "b");

    bench->now_ms += WEEK_MS - 1;
    ask(bench, STORE_SWEEP, "");
    cr_assert_eq(run(bench, STORE_COMMIT, "a", 1, 0, "ghost"), STATUS_CONFLICT);
    cr_assert_eq(ask(bench, STORE_LOAD, "a"), STATUS_EXPIRED);
    bench->now_ms += 1;
    cr_assert_eq(ask(bench, STORE_LOAD, "a"), STATUS_NOT_FOUND);
    cr_assert_eq(run(bench, STORE_CREATE, "b", 4, 0, "afresh"), STATUS_OK);
    ask(bench, STORE_DELETE, "b");
    cr_assert_eq(ask(bench, STORE_LOAD, "b"), STATUS_NOT_FOUND);
}

Test(store, an_expired_session_is_remembered_for_a_week) {
    with_each_store(expiry);
}

static void replies(struct bench *bench) {
    run(bench, STORE_CREATE, "a", 1, 0, "state");
    for (int serial = 0; serial < 10; serial++)
        run(bench, STORE_COMMIT, "a", 1, serial, (char[]){(char)('0' + serial), '\0'});
    cr_assert_eq(run(bench, STORE_READ_REPLY, "a", 1, 1, ""), STATUS_NOT_FOUND);
    cr_assert_eq(run(bench, STORE_READ_REPLY, "a", 2, 2, ""), STATUS_NOT_FOUND);
    cr_assert_eq(run(bench, STORE_READ_REPLY, "a", 1, 2, ""), STATUS_OK);
    cr_assert_str_eq((char *)bench->op.found.data, "2");
}

Test(store, the_last_replies_are_kept) {
    with_each_store(replies);
}

static void reply_cap(struct bench *bench) {
    run(bench, STORE_CREATE, "a", 1, 0, "state");
    for (int serial = 0; serial < 5; serial++)
        run(bench, STORE_COMMIT, "a", 1, serial, "thirty bytes of a long reply..");
    cr_assert_eq(store_memory_bytes(bench->store), 90);
    cr_assert_eq(run(bench, STORE_READ_REPLY, "a", 1, 1, ""), STATUS_NOT_FOUND);
    cr_assert_eq(run(bench, STORE_READ_REPLY, "a", 1, 2, ""), STATUS_OK);
}

Test(store, the_oldest_replies_make_room) {
    with_store("memory", reply_cap);
}

static const char *path_in(const char *folder, const char *name) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static void expect_mode(const char *folder, const char *name, mode_t mode) {
    struct stat file;
    cr_assert_eq(stat(path_in(folder, name), &file), 0, "%s", name);
    cr_assert_eq(file.st_mode & 0777, mode, "%s", name);
}

Test(store, the_default_folder_is_private) {
    char *home = folder_create();
    umask(0);
    setenv("HOME", home, 1);
    unsetenv("XDG_STATE_HOME");
    struct rig *rig = rig_open(NULL, (struct service_limits){0});
    rig_create(rig, "a", "{}");
    expect_mode(home, ".local/state/visd", 0700);
    expect_mode(home, ".local/state/visd/sessions.db", 0600);
    expect_mode(home, ".local/state/visd/sessions.db-wal", 0600);
    rig_close(rig);

    setenv("XDG_STATE_HOME", home, 1);
    rig_close(rig_open(NULL, (struct service_limits){0}));
    expect_mode(home, "visd/sessions.db", 0600);
    folder_destroy(home);
}

static void expect_refusal(const char *place, const char *words) {
    uv_loop_t loop;
    struct status status;
    uv_loop_init(&loop);
    cr_assert_null(store_open(&loop, &(struct store_config){.place = place}, &status));
    cr_assert(strstr(status.detail, words), "%s", status.detail);
    cr_assert_eq(uv_loop_close(&loop), 0);
}

static sqlite3 *open_beside(const char *folder, const char *sql) {
    sqlite3 *connection = NULL;
    cr_assert_eq(sqlite3_open(path_in(folder, "sessions.db"), &connection), SQLITE_OK);
    sqlite3_busy_timeout(connection, 10000);
    cr_assert_eq(sqlite3_exec(connection, sql, NULL, NULL, NULL), SQLITE_OK);
    return connection;
}

Test(store, a_place_that_cannot_serve_is_named) {
    char *folder = folder_create();
    struct status status;
    expect_refusal("redis://localhost:6379", "--state takes a folder");
    sqlite3_close(open_beside(folder, "PRAGMA user_version = 2"));
    expect_refusal(folder, "upgrade visd");
    cr_assert(file_write(path_in(folder, "sessions.db"), "a shopping list", 15, &status));
    expect_refusal(folder, "sessions.db: file is not a database");
    expect_refusal(path_in(folder, "sessions.db"), "Not a directory");
    folder_destroy(folder);
}

Test(store, a_frame_that_cannot_be_committed_changes_nothing) {
    char *folder = folder_create();
    struct scene person = {.patches = {{PAINT_RED, 10, 12, 20, 30}}};
    struct rig *rig = rig_open(folder, (struct service_limits){0});
    rig_create(rig, "a", "{}");
    sqlite3_close(open_beside(folder, "CREATE TRIGGER fault BEFORE INSERT ON replies BEGIN"
                                      "  SELECT RAISE(ABORT, 'fault'); END"));
    expect_failure(rig_send(rig, "a", person, " "), STATUS_UNAVAILABLE, "store_unavailable");
    sqlite3_close(open_beside(folder, "DROP TRIGGER fault"));
    expect_json(rig_send(rig, "a", person, " "), "{'frame': 0, 'started': [1]}");
    rig_close(rig);
    folder_destroy(folder);
}

Test(store, a_state_that_cannot_be_read_is_never_overwritten) {
    char *folder = folder_create();
    struct rig *rig = rig_open(folder, (struct service_limits){0});
    rig_create(rig, "a", "{}");
    sqlite3_close(open_beside(folder, "UPDATE sessions SET state = x'5649534453544154ff000000'"));
    expect_failure(rig_put(rig, "a", "{}"), STATUS_CONFLICT, "newer_state");
    sqlite3_close(open_beside(folder, "UPDATE sessions SET state = x''"));
    expect_failure(rig_put(rig, "a", "{}"), STATUS_IO, NULL);
    expect_failure(rig_call(rig, service_get, "a"), STATUS_IO, NULL);
    cr_assert_eq(rig_call(rig, service_delete, "a")->reply.status.code, STATUS_OK);
    rig_create(rig, "a", "{}");
    rig_close(rig);
    folder_destroy(folder);
}

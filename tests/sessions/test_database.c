// What is particular to the store on disk.
#include <criterion/criterion.h>
#include <limits.h>
#include <sqlite3.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "sessions/records.h"
#include "tests/support/rig.h"

TestSuite(database, .timeout = 60);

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

Test(database, the_default_folder_is_private) {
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

Test(database, a_place_that_cannot_serve_is_named) {
    char *folder = folder_create();
    struct status status;
    expect_refusal("postgres://store", "--state takes a folder");
    sqlite3_close(open_beside(folder, "PRAGMA user_version = 99"));
    expect_refusal(folder, "upgrade visd");
    cr_assert(file_write(path_in(folder, "sessions.db"), "a shopping list", 15, &status));
    expect_refusal(folder, "sessions.db: file is not a database");
    expect_refusal(path_in(folder, "sessions.db"), "Not a directory");
    folder_destroy(folder);
}

Test(database, the_format_before_is_upgraded_and_its_sessions_counted) {
    char *folder = folder_create();
    struct service_limits limits = {.max_sessions = 2};
    struct rig *rig = rig_open(folder, limits);
    rig_create(rig, "a", "{'fps': 7}");
    rig_close(rig);
    sqlite3_close(open_beside(folder, "DROP TRIGGER session_added; DROP TRIGGER session_dropped;"
                                      "DROP TABLE owners; PRAGMA user_version = 2"));
    rig = rig_open(folder, limits);
    expect_json(rig_call(rig, service_get, "a"), "{'options': {'fps': 7}}");
    rig_create(rig, "b", "{}");
    expect_failure(rig_put(rig, "c", "{}"), STATUS_UNAVAILABLE, "too_many_sessions");
    rig_close(rig);
    folder_destroy(folder);
}

// SQLite's calls come here.
static atomic_int sync_count;
int fdatasync(int fildes) {
    sync_count++;
    return fsync(fildes);
}

static void note_written(const struct status *status, int64_t version, void *written) {
    (void)version;
    cr_assert_eq(status->code, STATUS_OK);
    *(bool *)written = true;
}

Test(database, a_record_is_synced_and_a_frame_is_not) {
    char *folder = folder_create();
    struct rig *rig = rig_open(folder, (struct service_limits){0});
    rig_create(rig, "a", "{}");
    int before = sync_count;
    bool written = false;
    records_write(rig->service, &(struct record){"ann", "name", "value", 5, 0}, 0, note_written,
                  &written);
    while (!written)
        rig_idle(rig, 1);
    cr_assert_eq(sync_count, before + 1);
    expect_json(rig_send(rig, "a", (struct scene){0}, " "), "{'frame': 0}");
    cr_assert_eq(sync_count, before + 1);
    rig_close(rig);
    folder_destroy(folder);
}

Test(database, a_frame_that_cannot_be_committed_changes_nothing) {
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

Test(database, a_state_that_cannot_be_read_is_never_overwritten) {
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

// Sessions as a client meets them: their life, their results and their limits.
#include <criterion/criterion.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sessions/records.h"
#include "tests/support/rig.h"

TestSuite(service, .timeout = 60);

static const struct service_limits usual;
static const struct scene nothing;
static const struct scene person = {.patches = {{PAINT_RED, 10, 12, 20, 30}}};
static const struct scene pair = {
    .patches = {{PAINT_RED, 10, 12, 20, 30}, {PAINT_BLUE, 60, 20, 24, 16}}};

Test(service, a_session_from_creation_to_deletion) {
    struct rig *rig = rig_open("memory", usual);
    expect_failure(rig_send(rig, "door", person, " "), STATUS_NOT_FOUND, "session_not_found");
    expect_json(rig_create(rig, "door", "{}"),
                "{'id': 'door', 'last_frame': null, 'frames': 0, 'options': {'classes': null, "
                "'min_score': 0.5, 'tracker': 'match', 'fps': 25, 'ttl_s': 86400, 'size': 64}}");
    expect_json(rig_send(rig, "door", person, " "),
                "{'session': 'door', 'frame': 0, 'time_ms': 0, 'width': 96, 'height': 64, "
                "'instances': [{'track_id': 1, 'class_id': 1, 'label': 'person', 'score': 0.95, "
                "'box': [10, 12, 20, 30], 'area': 600, 'mask': {'size': [64, 96]}}], "
                "'started': [1], 'ended': [], 'keyframe': true, 'truncated': false}");

    struct answer *changed = rig_put(rig, "door", "{'mask': 'polygon', 'fps': 10}");
    expect_json(changed, "{'last_frame': 0, 'options': {'size': 64, 'mask': 'polygon'}}");
    cr_assert(!changed->reply.created);
    expect_json(rig_send(rig, "door", pair, " "),
                "{'frame': 1, 'time_ms': 100, 'started': [2], 'instances': "
                "[{'track_id': 1, 'polygons': [{'hole': false}]}, {'label': 'dog'}]}");
    expect_json(rig_send(rig, "door", person, " "), "{'ended': []}");
    expect_json(rig_call(rig, service_tracks, "door"),
                "{'tracks': [{'track_id': 1, 'state': 'live', 'first_frame': 0, 'last_frame': 2, "
                "'frames': 3, 'score': 0.95}, {'track_id': 2, 'state': 'lost', 'label': 'dog'}]}");
    expect_json(rig_send(rig, "door", nothing, "frame=100"), "{'ended': [1, 2]}");
    expect_json(rig_call(rig, service_tracks, "door"),
                "{'tracks': [{'state': 'ended'}, {'state': 'ended'}]}");
    expect_json(rig_call(rig, service_get, "door"),
                "{'last_frame': 100, 'frames': 4, 'counts': {'tracks': {'person': 1, 'dog': 1}}}");

    cr_assert_eq(rig_call(rig, service_delete, "door")->reply.status.code, STATUS_OK);
    expect_failure(rig_call(rig, service_get, "door"), STATUS_NOT_FOUND, "session_not_found");
    expect_failure(rig_call(rig, service_delete, "door"), STATUS_NOT_FOUND, "session_not_found");
    rig_close(rig);
}

Test(service, ids_are_checked_or_generated_and_lists_are_paged) {
    struct rig *rig = rig_open("memory", usual);
    char too_long[SERVICE_MAX_NAME + 2] = "";
    memset(too_long, 'a', SERVICE_MAX_NAME + 1);
    const char *bad_ids[] = {"", ".", "...", "a/b", "a b", "caf\xc3\xa9", too_long};
    for (size_t i = 0; i < COUNT_OF(bad_ids); i++)
        expect_failure(rig_put(rig, bad_ids[i], "{}"), STATUS_INVALID, "invalid_session_id");
    expect_failure(rig_put(rig, "a", "{'size': 1}"), STATUS_INVALID, "invalid_option");

    rig_create(rig, "y", "{}");
    rig_create(rig, "x", "{}");
    expect_json(rig_put(rig, NULL, "{}"), "{'options': {'ttl_s': 300}}");
    struct answer *page;
    service_list(rig->service, SERVICE_DEFAULT_OWNER, NULL, 2, rig_expect(rig, &page));
    expect_json(page, "{'sessions': [{}, {'id': 'x'}], 'next': 'x'}");
    service_list(rig->service, SERVICE_DEFAULT_OWNER, "x", 1, rig_expect(rig, &page));
    expect_json(page, "{'sessions': [{'id': 'y'}], 'next': null}");
    service_list(rig->service, "stranger", NULL, 0, rig_expect(rig, &page));
    expect_json(page, "{'sessions': []}");
    service_get(rig->service, "stranger", "x", rig_expect(rig, &page));
    expect_failure(page, STATUS_NOT_FOUND, "session_not_found");
    rig_close(rig);
}

static struct scene clip_frame(int frame, int width) {
    return (struct scene){{{PAINT_RED, 2 + 4 * frame, 4, 14, 22},
                           {PAINT_BLUE, 70 - 5 * frame, 16, frame % 5 == 3 ? 0 : 18, 18}},
                          .width = width};
}

Test(service, a_clip_gives_the_same_results_among_other_sessions) {
    enum { FRAMES = 12, OTHERS = 7 };
    struct rig *rig = rig_open("memory", usual);
    struct answer *alone[FRAMES], *crowded[FRAMES];
    rig_create(rig, "alone", "{}");
    for (int i = 0; i < FRAMES; i++)
        alone[i] = rig_frame(rig, "alone", clip_frame(i, 96), " ");

    const char *others[OTHERS] = {"b", "c", "d", "e", "f", "g", "h"};
    rig_create(rig, "crowded", "{}");
    for (int k = 0; k < OTHERS; k++)
        rig_create(rig, others[k], "{}");
    for (int i = 0; i < FRAMES; i++) {
        for (int k = 0; k < OTHERS; k++)
            rig_send(rig, others[k], clip_frame(FRAMES - i, 100 + 17 * k), " ");
        crowded[i] = rig_send(rig, "crowded", clip_frame(i, 96), " ");
    }
    for (int i = 0; i < FRAMES; i++)
        cr_assert(json_equal(json_object_get(alone[i]->json, "instances"),
                             json_object_get(rig_wait(crowded[i])->json, "instances")));
    expect_json(crowded[FRAMES - 1], "{'instances': [{'track_id': 1}, {'track_id': 2}]}");
    rig_close(rig);
}

Test(service, sessions_that_come_and_go_leave_no_trace) {
    struct rig *rig = rig_open("memory", usual);
    rig_create(rig, "a", "{}");
    expect_json(rig_send(rig, "a", person, " "), "{'started': [1]}");
    for (int round = 0; round < 3; round++) {
        rig_create(rig, "b", "{}");
        expect_json(rig_send(rig, "b", pair, "frame=0"), "{'started': [1, 2]}");
        cr_assert(!rig->answers->reply.retried);
        rig_call(rig, service_delete, "b");
    }
    expect_json(rig_send(rig, "a", pair, " "), "{'started': [2], 'instances': [{}, {}]}");
    rig_close(rig);
}

Test(service, an_unseen_track_lasts_lost_ms_at_every_rate) {
    struct rig *rig = rig_open("memory", usual);
    const int steps[] = {1, 6, 4}; // 30 and 5 frames a second, and gaps in between
    for (size_t i = 0; i < 2 * COUNT_OF(steps); i++) {
        char id[] = {(char)('a' + i), '\0'};
        int back = i % 2 ? 31 : 30, step = steps[i / 2];
        rig_create(rig, id, "{'lost_ms': 1000}");
        for (int frame = 0; frame < back; frame += step + (step == 4 ? frame % 3 : 0))
            expect_json(rig_send(rig, id, frame == 0 ? person : nothing, "frame=%d&time_ms=%f",
                                 frame, frame * 1000.0 / 30),
                        "{'ended': []}");
        expect_json(rig_send(rig, id, person, "frame=%d&time_ms=%f", back, back * 1000.0 / 30),
                    "{'instances': [{'track_id': %d}], 'ended': [%s]}", back == 30 ? 1 : 2,
                    back == 30 ? "" : "1");
    }
    rig_close(rig);
}

Test(service, a_clock_that_sticks_or_steps_back_resets_nothing) {
    struct rig *rig = rig_open("memory", usual);
    rig_create(rig, "a", "{}");
    const int times[] = {9000, 9040, 9040, 9040, 9040, 9040, 9040, 4040, 4080, 4120};
    for (int i = 0; i < (int)COUNT_OF(times); i++) {
        struct scene scene = {.patches = {{PAINT_RED, 5 * i, 12, 20, 30}}};
        expect_json(rig_send(rig, "a", scene, "frame=%d&time_ms=%d", i, times[i]),
                    "{'frame': %d, 'time_ms': %d, 'instances': [{'track_id': 1}]}", i, times[i]);
    }
    // Nor does a change of clock.
    expect_json(rig_send(rig, "a", nothing, " "), "{'time_ms': 400, 'ended': []}");
    expect_json(rig_send(rig, "a", nothing, "time_ms=1800000000000.25"),
                "{'time_ms': 1800000000000.25, 'ended': []}");
    rig_close(rig);
}

Test(service, frames_may_change_size) {
    struct rig *rig = rig_open("memory", usual);
    rig_create(rig, "a", "{'lost_ms': 0, 'size': 160}");
    expect_json(rig_send(rig, "a", (struct scene){{{PAINT_RED, 80, 72, 200, 216}}, 1280, 720}, " "),
                "{'instances': [{'track_id': 1, 'mask': {'size': [720, 1280]}}]}");
    expect_json(rig_send(rig, "a", (struct scene){{{PAINT_RED, 40, 36, 100, 108}}, 640, 360}, " "),
                "{'instances': [{'track_id': 1, 'mask': {'size': [360, 640]}}]}");
    expect_json(
        rig_send(rig, "a", (struct scene){{{PAINT_RED, 500, 1000, 99, 99}}, 720, 1280}, " "),
        "{'instances': [{'track_id': 2, 'mask': {'size': [1280, 720]}}], 'ended': [1]}");
    rig_close(rig);
}

Test(service, an_idle_session_expires_and_a_waiting_one_does_not) {
    struct rig *rig = rig_open("memory", usual);
    rig_create(rig, "waiting", "{'ttl_s': 2}");
    blob_engine_hold(rig->engine, true);
    struct answer *queued = rig_send(rig, "waiting", person, " ");
    struct answer *created = rig_create(rig, "idle", "{'ttl_s': 1}");
    rig_idle(rig, 5200); // long enough for both to be swept
    expect_json(rig_call(rig, service_get, "waiting"), "{'frames': 0}");
    blob_engine_hold(rig->engine, false);
    expect_json(queued, "{'started': [1]}");
    expect_json(rig_send(rig, "waiting", person, " "), "{'frame': 1, 'started': []}");

    expect_failure(rig_send(rig, "idle", person, " "), STATUS_EXPIRED, "session_expired");
    expect_failure(rig_call(rig, service_get, "idle"), STATUS_EXPIRED, "session_expired");
    struct answer *again = rig_create(rig, "idle", "{}");
    expect_json(again, "{'options': {'ttl_s': 86400}}");
    cr_assert(!json_equal(json_object_get(created->json, "epoch"),
                          json_object_get(again->json, "epoch")));
    rig_close(rig);
}

Test(service, a_single_image_has_no_ids) {
    struct rig *rig = rig_open("memory", usual);
    struct image image = scene_paint(pair);
    struct image_source source = image_as_source(&image);
    struct answer *answer;
    json_t *changes = json_of("{'classes': ['DOG'], 'size': 64, 'mask': 'none'}");
    service_segment(rig->service, SERVICE_DEFAULT_OWNER, &source, changes,
                    rig_expect(rig, &answer));
    expect_json(answer, "{'width': 96, 'height': 64}");
    json_t *expected = json_of(
        "[{'class_id': 18, 'label': 'dog', 'score': 0.95, 'box': [60, 20, 24, 16], 'area': 384}]");
    cr_assert(json_equal(json_object_get(answer->json, "instances"), expected));
    cr_assert_eq(rle_area(&answer->reply.result.instances[0].mask), 384);

    json_object_set_new(changes, "fps", json_integer(5));
    service_segment(rig->service, SERVICE_DEFAULT_OWNER, &source, changes,
                    rig_expect(rig, &answer));
    expect_failure(answer, STATUS_INVALID, "invalid_option");
    source.size--;
    service_segment(rig->service, SERVICE_DEFAULT_OWNER, &source, NULL, rig_expect(rig, &answer));
    expect_failure(answer, STATUS_INVALID, "invalid_image");
    json_decref(changes);
    json_decref(expected);
    image_fini(&image);
    rig_close(rig);
}

Test(service, limits_on_sessions_pixels_and_bytes) {
    struct service_limits limits = {.max_sessions = 1, .max_pixels = 50000, .max_bytes = 100000};
    struct rig *rig = rig_open("memory", limits);
    struct status status;
    rig_create(rig, "a", "{}");
    expect_failure(rig_put(rig, "b", "{}"), STATUS_UNAVAILABLE, "too_many_sessions");
    expect_failure(rig_send(rig, "a", (struct scene){.width = 300, .height = 200}, " "),
                   STATUS_TOO_LARGE, NULL);
    expect_failure(rig_send(rig, "a", (struct scene){.width = 200, .height = 200}, " "),
                   STATUS_TOO_LARGE, "too_many_bytes");
    for (size_t taken = 70000; taken <= 90000; taken += 20000) { // no room to resize; to decode
        cr_assert(service_reserve(rig->service, taken, &status));
        expect_failure(rig_send(rig, "a", person, " "), STATUS_UNAVAILABLE, "too_many_bytes");
        service_release(rig->service, taken);
    }
    for (int i = 0; i < 20; i++)
        expect_json(rig_send(rig, "a", person, " "), "{'frame': %d}", i);
    rig_close(rig);
}

static void stop(void *context) {
    struct rig *rig = context;
    service_destroy(rig->service);
    rig->service = NULL;
}

Test(service, draining_answers_what_was_accepted) {
    struct rig *rig = rig_open("memory", usual);
    rig_create(rig, "a", "{}");
    blob_engine_hold(rig->engine, true);
    struct answer *accepted = rig_send(rig, "a", person, "frame=0");
    struct answer *follower = rig_send(rig, "a", person, "frame=1&after=0");
    struct answer *orphan = rig_send(rig, "a", person, "frame=9&after=8");
    service_drain(rig->service, stop, rig);
    expect_failure(rig_send(rig, "a", person, " "), STATUS_UNAVAILABLE, "draining");
    expect_failure(rig_put(rig, "b", "{}"), STATUS_UNAVAILABLE, "draining");
    expect_failure(orphan, STATUS_UNAVAILABLE, "draining");
    blob_engine_hold(rig->engine, false);
    uv_run(&rig->loop, UV_RUN_DEFAULT);
    expect_json(accepted, "{'frame': 0}");
    expect_json(follower, "{'frame': 1}");
    cr_assert_null(rig->service);
    rig_close(rig);
}

Test(service, what_was_answered_outlives_a_killed_process) {
    char *folder = folder_create();
    pid_t child = fork();
    if (child == 0) {
        struct rig *doomed = rig_open(folder, usual);
        rig_create(doomed, "a", "{'fps': 10}");
        rig_frame(doomed, "a", person, "frame=0");
        rig_frame(doomed, "a", pair, "frame=1");
        raise(SIGKILL);
    }
    int fate = 0;
    cr_assert(waitpid(child, &fate, 0) == child && WTERMSIG(fate) == SIGKILL);

    struct rig *rig = rig_open(folder, usual);
    expect_json(rig_send(rig, "a", pair, "frame=1"), "{'started': [2]}");
    expect_json(rig_send(rig, "a", person, "frame=0"), "{'started': [1]}");
    cr_assert_eq(blob_engine_frames(rig->engine), 0);
    expect_json(rig_send(rig, "a", pair, " "), "{'frame': 2, 'time_ms': 200, 'started': [], "
                                               "'instances': [{'track_id': 1}, {'track_id': 2}]}");
    rig_close(rig);
    folder_destroy(folder);
}

Test(service, two_services_share_a_folder) {
    char *folder = folder_create();
    struct rig *first = rig_open(folder, usual), *second = rig_open(folder, usual);
    rig_create(first, "a", "{}");

    // The first loses its commit to the second, and tracks the frame again on the newer state.
    blob_engine_hold(first->engine, true);
    struct answer *late = rig_send(first, "a", pair, " ");
    rig_wait_for_runs(first, 1);
    expect_json(rig_send(second, "a", person, " "), "{'frame': 0, 'started': [1]}");
    blob_engine_hold(first->engine, false);
    expect_json(late, "{'frame': 1, 'started': [2]}");

    struct answer *held = rig_send(first, "a", pair, "frame=3&after=2");
    rig_idle(first, 20);
    expect_json(rig_send(second, "a", pair, "frame=2"), "{'started': []}");
    expect_json(held, "{'frame': 3}");

    // A commit never brings a deleted session back.
    blob_engine_hold(first->engine, true);
    late = rig_send(first, "a", pair, " ");
    rig_wait_for_runs(first, 3);
    rig_call(second, service_delete, "a");
    blob_engine_hold(first->engine, false);
    expect_failure(late, STATUS_NOT_FOUND, "session_not_found");
    rig_close(first);
    rig_close(second);
    folder_destroy(folder);
}

// What one service has been told, as "name=bytes " for each record or notice.
static void note_record(const struct record *record, void *told) {
    buffer_printf(told, "%s=%s ", record->name, (const char *)record->bytes);
}

static void note_list(const struct status *status, const struct record *records, size_t count,
                      void *told) {
    cr_assert_eq(status->code, STATUS_OK);
    for (size_t i = 0; i < count; i++)
        note_record(&records[i], told);
}

static void note_write(const struct status *status, int64_t version, void *told) {
    buffer_printf(told, "%s ", status->code == STATUS_OK && version > 0 ? "done" : "refused");
}

static void expect_told(struct rig *rig, struct buffer *told, const char *text) {
    while (told->size < strlen(text))
        uv_run(&rig->loop, UV_RUN_ONCE);
    cr_assert_str_eq((char *)told->data, text);
    buffer_fini(told);
}

Test(service, records_and_notices_reach_another_service) {
    char *folder = folder_create();
    struct rig *first = rig_open(folder, usual), *second = rig_open(folder, usual);
    struct buffer told = {0}, heard = {0};
    struct notice_listener writes = {NOTICE_RECORD, note_record, .context = &heard};
    struct notice_listener questions = {"ask", note_record, .context = &heard};
    notice_listen(second->service, &writes);
    notice_listen(second->service, &questions);

    notice_send(first->service, "asked", &(struct record){"ann", "other", "topic", 5, 0});
    notice_send(first->service, "ask", &(struct record){"ann", "who", "has it", 6, 0});
    const char *names[] = {"b", "a", "b"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        records_write(first->service, &(struct record){"ann", names[i], &"123"[i], 1, 0}, 0,
                      note_write, &told);
    expect_told(first, &told, "done done refused ");
    expect_told(second, &heard, "who=has it b= a= ");
    records_list(second->service, "ann", "", note_list, &told);
    expect_told(second, &told, "b=1 a=2 ");
    rig_close(first);
    rig_close(second);
    folder_destroy(folder);
}

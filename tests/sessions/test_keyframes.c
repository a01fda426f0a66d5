// `keyframes: auto` as a client meets it: which frames are key frames, and that nothing but the
// session's own frames has a say in that.
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "sessions/recall.h"
#include "tests/support/rig.h"

TestSuite(keyframes, .timeout = 60);

#define AUTO "{'keyframes': 'auto', 'size': 128}"

static const struct service_limits usual;

static struct scene walker(int x) {
    return (struct scene){{{PAINT_RED, 10 + x, 30, 30, 50}}, 192, 128};
}

static bool is_key(struct answer *answer) {
    expect_json(answer, "{}");
    return json_is_true(json_object_get(answer->json, "keyframe"));
}

// Sends a scene at rest once for each letter: K for a key frame, and . for a carried one.
static void expect_pattern(struct rig *rig, const char *id, const char *expected) {
    char pattern[32] = "";
    for (size_t i = 0; i < strlen(expected); i++)
        pattern[i] = is_key(rig_send(rig, id, walker(0), " ")) ? 'K' : '.';
    cr_assert_str_eq(pattern, expected, "%s: %s, not %s", id, pattern, expected);
}

static void expect_same(struct answer *actual, struct answer *expected) {
    cr_assert_eq(is_key(actual), is_key(expected));
    cr_assert(json_equal(json_object_get(actual->json, "instances"),
                         json_object_get(expected->json, "instances")),
              "%s is not %s", (char *)actual->reply.json.data, (char *)expected->reply.json.data);
}

Test(keyframes, a_carried_frame_skips_the_engine_and_follows_the_object) {
    struct rig *rig = rig_open("memory", usual);
    rig_create(rig, "a", AUTO);
    for (int i = 0; i < 11; i++) {
        struct answer *answer = rig_send(rig, "a", walker(4 * i), " ");
        expect_json(answer, "{'keyframe': %s, 'instances': [{'track_id': 1, 'score': 0.95}]}",
                    i % 5 == 0 ? "true" : "false");
        const int *box = answer->reply.result.instances[0].box;
        cr_assert(abs(box[0] - (10 + 4 * i)) <= 2 && abs(box[1] - 30) <= 2 &&
                      abs(box[2] - 30) <= 2 && abs(box[3] - 50) <= 2,
                  "frame %d: %d %d %d %d", i, box[0], box[1], box[2], box[3]);
    }
    cr_assert_eq(blob_engine_frames(rig->engine), 3);
    expect_json(rig_call(rig, service_tracks, "a"), "{'tracks': [{'frames': 11}]}");
    rig_close(rig);
}

Test(keyframes, no_object_waits_more_than_200_ms_at_any_rate) {
    static const char *const cases[][2] = {
        {"5", "KKK"}, {"9", "KKK"}, {"10", "K.K.K"}, {"24", "K...K...K"}, {"30", "K.....K.....K"}};
    struct rig *rig = rig_open("memory", usual);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char options[64];
        snprintf(options, sizeof options, "{'keyframes': 'auto', 'fps': %s}", cases[i][0]);
        rig_create(rig, cases[i][0], options);
        expect_pattern(rig, cases[i][0], cases[i][1]);
    }
    rig_create(rig, "all", "{'keyframes': 'all'}");
    expect_pattern(rig, "all", "KKK");

    rig_create(rig, "a", AUTO);
    static const int times[] = {1000, 1020, 1040, 1300, 1320, 1320, 900, 920};
    for (size_t i = 0; i < COUNT_OF(times); i++)
        cr_assert_eq(is_key(rig_send(rig, "a", walker(0), "time_ms=%d", times[i])),
                     "K..K.KK."[i] == 'K', "at %d", times[i]);
    rig_close(rig);
}

Test(keyframes, an_object_that_comes_or_goes_is_seen_at_once) {
    struct rig *rig = rig_open("memory", usual);
    struct scene pair = walker(0);
    pair.patches[1] = (struct patch){PAINT_GREEN, 120, 40, 40, 40};
    rig_create(rig, "a", AUTO);
    expect_pattern(rig, "a", "K.");
    expect_json(rig_send(rig, "a", pair, " "), "{'keyframe': true, 'started': [2]}");
    expect_json(rig_send(rig, "a", pair, " "), "{'keyframe': false, 'instances': [{}, {}]}");
    expect_json(rig_send(rig, "a", walker(0), " "), "{'instances': [{'track_id': 1}]}");
    rig_close(rig);
}

Test(keyframes, without_a_usable_history_a_frame_is_a_key_frame) {
    char *folder = folder_create();
    struct rig *rig = rig_open(folder, usual), *other = rig_open(folder, usual);
    rig_create(rig, "a", AUTO);
    expect_pattern(rig, "a", "K.");
    rig_put(rig, "a", "{'min_score': 0.6}");
    expect_pattern(rig, "a", "K.");
    expect_json(rig_send(rig, "a", walker(0), "restart=boot"), "{'keyframe': true, 'ended': [1]}");
    expect_pattern(rig, "a", ".");

    struct scene wider = walker(0);
    wider.width++; // the network's input stays as it is
    cr_assert(is_key(rig_send(rig, "a", wider, " ")));
    expect_pattern(rig, "a", "K.");
    expect_pattern(other, "a", "K.");
    expect_pattern(rig, "a", "K.");

    rig_call(rig, service_delete, "a");
    rig_create(rig, "a", AUTO);
    expect_pattern(rig, "a", "K.");
    rig_close(other);
    rig_close(rig);
    folder_destroy(folder);
}

Test(keyframes, what_is_kept_counts_as_bytes_in_flight_and_is_bounded) {
    enum { MAX_BYTES = 1 << 20, SESSIONS = 40 };
    struct rig *rig = rig_open("memory", (struct service_limits){.max_bytes = MAX_BYTES});
    char ids[SESSIONS][12];
    int carried = 0;
    for (int i = 0; i < SESSIONS; i++) {
        snprintf(ids[i], sizeof ids[i], "%d", i);
        rig_create(rig, ids[i], AUTO);
        expect_pattern(rig, ids[i], "K");
        carried += !is_key(rig_send(rig, ids[i], walker(0), " "));
    }
    cr_assert(carried > 1 && carried < SESSIONS, "%d", carried);
    struct status status;
    cr_assert(!service_reserve(rig->service, MAX_BYTES - MAX_BYTES / RECALL_SHARE / 2, &status));
    for (int i = 0; i < SESSIONS; i++)
        rig_call(rig, service_delete, ids[i]);
    cr_assert(service_reserve(rig->service, MAX_BYTES - MAX_BYTES / RECALL_SHARE / 2, &status));
    service_release(rig->service, MAX_BYTES - MAX_BYTES / RECALL_SHARE / 2);
    rig_close(rig);
}

// One session gets its frames one at a time. The other gets them all at once, among retries,
// clashes and frames that fail in the engine after later ones have been judged against them.
Test(keyframes, results_do_not_depend_on_pace_retries_or_refused_frames) {
    enum { FRAMES = 14 };
    struct scene fault = {{{PAINT_FAULT, 0, 0, 192, 128}}, 192, 128};
    for (int seed = 0; seed < 8; seed++) {
        struct random random = {(uint64_t)seed};
        struct rig *rig = rig_open("memory", (struct service_limits){.max_waiting = 64});
        struct answer *calm[FRAMES], *rushed[FRAMES];
        rig_create(rig, "calm", AUTO);
        rig_create(rig, "rushed", AUTO);
        for (int i = 0; i < FRAMES; i++)
            calm[i] = rig_frame(rig, "calm", walker(3 * i), "frame=%d", i);

        for (int i = 0; i < FRAMES; i++) {
            if (random_below(&random, 4) == 0)
                rig_send(rig, "rushed", fault, " ");
            rushed[i] = rig_send(rig, "rushed", walker(3 * i), " ");
            if (random_below(&random, 4) == 0)
                rig_send(rig, "rushed", walker(3 * i), "frame=0");
            if (random_below(&random, 4) == 0)
                rig_idle(rig, 1);
        }
        for (int i = 0; i < FRAMES; i++)
            expect_same(rushed[i], calm[i]);
        rig_close(rig);
    }
}

Test(keyframes, a_live_session_keeps_only_its_newest_frame_behind_a_key_frame) {
    struct rig *rig = rig_open("memory", usual);
    struct answer *answers[20];
    rig_create(rig, "a", "{'keyframes': 'auto', 'size': 128, 'mode': 'live'}");
    blob_engine_hold(rig->engine, true);
    for (int i = 0; i < 20; i++) {
        answers[i] = rig_send(rig, "a", walker(0), "time_ms=%d", i);
        if (i == 0)
            rig_wait_for_runs(rig, 1);
        else if (i > 1)
            expect_json(answers[i - 1], "{'skipped': true}");
    }
    blob_engine_hold(rig->engine, false);
    expect_json(answers[0], "{'keyframe': true}");
    expect_json(answers[19], "{'keyframe': false, 'instances': [{'box': [10, 30, 30, 50]}]}");
    rig_close(rig);
}

Test(keyframes, a_live_frame_that_takes_the_place_of_a_key_frame_is_one) {
    struct rig *rig = rig_open("memory", usual);
    rig_create(rig, "a", "{'keyframes': 'auto', 'size': 128, 'mode': 'live'}");
    rig_create(rig, "busy", AUTO);
    cr_assert(is_key(rig_send(rig, "a", walker(0), "time_ms=0")));
    blob_engine_hold(rig->engine, true);
    rig_send(rig, "busy", walker(0), " ");
    rig_wait_for_runs(rig, 2);
    struct answer *first = rig_send(rig, "a", walker(0), "time_ms=500"), *last = first;
    for (int i = 1; !first->done; i++) {
        rig_idle(rig, 10);
        last = rig_send(rig, "a", walker(0), "time_ms=500.%06d", i);
        rig_idle(rig, 10);
    }
    expect_json(first, "{'skipped': true}");
    blob_engine_hold(rig->engine, false);
    expect_json(last, "{'instances': [{'track_id': 1}]}");
    cr_assert(!is_key(rig_send(rig, "a", walker(0), "time_ms=510")));
    cr_assert_eq(blob_engine_frames(rig->engine), 3);
    rig_close(rig);
}

// The second frame is judged against one that is then not kept, so it must start again, and is
// skipped instead. The pauses make that likely; any other course must end well too.
Test(keyframes, a_live_frame_behind_one_that_is_skipped_late_is_still_judged) {
    enum { OTHERS = 80 }; // they leave no room for what "a" would keep
    struct rig *rig = rig_open("memory", (struct service_limits){.max_bytes = 2 << 20});
    char ids[OTHERS][12];
    for (int i = 0; i < OTHERS; i++) {
        snprintf(ids[i], sizeof ids[i], "%d", i);
        rig_create(rig, ids[i], AUTO);
        expect_pattern(rig, ids[i], "K");
    }
    rig_create(rig, "a", "{'keyframes': 'auto', 'size': 128, 'mode': 'live'}");
    blob_engine_hold(rig->engine, true);
    rig_send(rig, "a", walker(0), "time_ms=0");
    rig_wait_for_runs(rig, OTHERS + 1);
    struct answer *answers[4] = {rig_send(rig, "a", walker(0), "time_ms=500")};
    rig_idle(rig, 20);
    blob_engine_hold_after(rig->engine, OTHERS + 1);
    rig_idle(rig, 20);
    answers[1] = rig_send(rig, "a", walker(0), "time_ms=1000");
    rig_idle(rig, 20);
    blob_engine_hold(rig->engine, false);
    usleep(20000); // the run ends, unseen by the loop
    struct scene slow_to_prepare = {{{PAINT_RED, 30, 90, 90, 150}}, 576, 384};
    answers[2] = rig_send(rig, "a", slow_to_prepare, "time_ms=1500");
    answers[3] = rig_send(rig, "a", walker(0), "time_ms=1600");
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        if (!json_object_get(rig_wait(answers[i])->json, "skipped"))
            expect_json(answers[i], "{'instances': [{'track_id': 1}]}");
    for (int i = 0; i < OTHERS; i++)
        rig_call(rig, service_delete, ids[i]);
    rig_close(rig);
}

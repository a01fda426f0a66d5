// The rules of `rovis` on instances that are made up, and then its frames' way through the service.
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "tests/support/film.h"
#include "tests/support/rig.h"

TestSuite(rovis, .timeout = 60);

static struct film paper_film(const char *changes) {
    struct film film = film_start(TRACKER_ROVIS);
    film_set(&film, "{'preset': 'paper'}");
    film_set(&film, changes);
    return film;
}

static float look_of_query(const struct film *film) {
    struct track_query query;
    track_recall_query(&film->state.tracks.items[0], &query);
    return query.values[0];
}

Test(rovis, a_track_starts_at_0_3_and_below_that_keeps_its_old_query_down_to_0_25) {
    struct film film = paper_film("{}");
    cr_assert_str_eq(SHOOT(&film, THING(10, .score = 0.31f), THING(90, .score = 0.29f)), "1@10 ");
    cr_assert_str_eq(SHOOT(&film, THING(150, .track_id = 1, .score = 0.31f, .look = 1)), "1@150 ");
    cr_assert_eq(look_of_query(&film), 1);
    cr_assert_str_eq(SHOOT(&film, THING(20, .track_id = 1, .score = 0.26f, .look = 2)), "1@20 ");
    cr_assert_eq(film.result.instances[0].score, 0.26f);
    cr_assert_str_eq(SHOOT(&film, THING(20, .track_id = 1, .score = 0.24f, .look = 3)), "");
    cr_assert_eq(look_of_query(&film), 1);
    cr_assert_float_eq(film.state.tracks.items[0].summary.mean_score, 0.88 / 3, 1e-6);
    film_end(&film);
}

Test(rovis, an_inactive_track_survives_nine_misses_at_any_rate) {
    for (int step_ms = 10; step_ms <= 1000; step_ms *= 10) {
        struct film film = paper_film("{}");
        film.step_ms = step_ms;
        SHOOT(&film, THING(10));
        film_pause(&film, 9);
        cr_assert_str_eq(SHOOT(&film, THING(100, .track_id = 1)), "1@100 ");
        film_pause(&film, 9);
        cr_assert_eq(film.result.ended_count, 0);
        film_pause(&film, 1);
        cr_assert_eq(film.result.ended_count, 1);
        film_end(&film);
    }
    struct film film = paper_film("{'lost_ms': 0}");
    SHOOT(&film, THING(10));
    film_pause(&film, 1);
    cr_assert_str_eq(SHOOT(&film, THING(10, .track_id = 1), THING(10)), "2@10 ");
    film_end(&film);
}

Test(rovis, an_inactive_track_neither_takes_nor_suppresses_a_new_object) {
    struct film film = paper_film("{}");
    SHOOT(&film, THING(10));
    cr_assert_str_eq(SHOOT(&film, THING(10), THING(10, .track_id = 1, .score = 0.2f)), "2@10 ");
    film_end(&film);
}

Test(rovis, the_label_is_a_plain_majority_and_a_tie_goes_to_the_lowest_id) {
    struct film film = paper_film("{}");
    const int seen[] = {DOG, CAR, DOG, CAR, CAR}, voted[] = {18, 3, 18, 3, 3};
    for (int i = 0; i < (int)COUNT_OF(seen); i++) {
        SHOOT(&film, THING(10, .class_index = seen[i], .score = seen[i] == DOG ? 0.9f : 0.4f,
                           .track_id = i > 0));
        cr_assert_eq(film.result.instances[0].class_id, voted[i]);
    }
    film_end(&film);
}

// Things have an IoU of 0.82 when 2 apart, 0.6 when 5, 0.48 when 7 and 0.33 when 10. The one that
// is listed second wins the pixels that they share, so a mask is never simply hidden.
Test(rovis, each_stage_suppresses_by_its_own_rule) {
    static const struct {
        const char *options;
        struct thing better, worse;
        const char *listed;
    } cases[] = {
        {"{}", THING(50, .track_id = 2), THING(52, .track_id = 1, .class_index = DOG), "2@50 "},
        {"{}", THING(50, .track_id = 2), THING(55, .track_id = 1), "1@55 2@50 "},
        {"{}", THING(50), THING(57, .track_id = 1, .class_index = DOG), "1@57 "},
        {"{}", THING(50), THING(57), "3@50 "},
        {"{}", THING(50, .track_id = 1), THING(60), "1@50 3@60 "},
        {"{'track_nms': 'none'}",
         {50, 50, 26, 40, .track_id = 2},
         THING(56, .track_id = 1),
         "1@56 2@50 "},
        {"{}", {50, 50, 26, 40, .track_id = 2}, THING(56, .track_id = 1), "2@50 "},
        {"{'joint_nms': 'none'}", THING(50, .track_id = 1), THING(57), "1@50 3@57 "},
        // The worse one's score of 0.5 decays to 0.05, 0.2, 0.33 and 0.43.
        {"{'track_nms': 'matrix'}", THING(50, .track_id = 2), THING(51, .track_id = 1), "2@50 "},
        {"{'track_nms': 'matrix'}", THING(50, .track_id = 2), THING(55, .track_id = 1),
         "1@55 2@50 "},
        {"{'joint_nms': 'matrix'}", THING(50, .track_id = 1), THING(60), "1@50 "},
        {"{'joint_nms': 'matrix'}", THING(50, .track_id = 1), THING(65), "1@50 3@65 "},
        {"{'joint_nms': 'matrix'}", THING(50), THING(60, .track_id = 1), "3@50 "},
        {"{'joint_nms': 'matrix'}", THING(50, .track_id = 1), THING(57, .class_index = DOG),
         "1@50 3@57 "},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct film film = paper_film(cases[i].options);
        struct thing worse = cases[i].worse;
        worse.score = 0.5f;
        worse.logit = worse.track_id && !cases[i].better.track_id ? 0.5f : 2;
        SHOOT(&film, THING(10), THING(150));
        const char *listed = SHOOT(&film, cases[i].better, worse);
        cr_expect_str_eq(listed, cases[i].listed, "case %zu: %s", i, listed);
        film_end(&film);
    }
}

Test(rovis, matrix_nms_spares_a_mask_whose_rival_is_itself_overlapped) {
    struct film film = paper_film("{'joint_nms': 'matrix'}");
    cr_assert_str_eq(SHOOT(&film, THING(50), THING(58, .score = 0.5f), THING(68, .score = 0.45f)),
                     "1@50 2@70 ");
    film_end(&film);
}

Test(rovis, by_default_look_and_motion_overrule_a_query) {
    struct film film = film_start(TRACKER_ROVIS);
    SHOOT(&film, THING(10), THING(100, .look = 1));
    cr_assert_str_eq(SHOOT(&film, THING(12, .track_id = 2), THING(102, .look = 1, .track_id = 1)),
                     "1@12 2@102 ");
    cr_assert_str_eq(SHOOT(&film, THING(14), THING(104, .look = 1, .track_id = 2, .score = 0.3f)),
                     "1@14 2@104 ");

    struct inquiry inquiry;
    struct status status;
    struct order_step step = {.elapsed_ms = 200};
    cr_assert(inquiry_init(&inquiry, &film.state.tracks, step, &film.state.options, &status));
    cr_assert_float_eq(inquiry.queries[0].box.left * FILM_SIDE, 14 + 5 * 2, 3);
    inquiry_fini(&inquiry);
    film_end(&film);
}

Test(rovis, a_track_without_a_query_keeps_its_id_and_gains_one) {
    struct engine_info other = film_model;
    other.heads = "ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff";
    struct film film = film_start(TRACKER_MATCH);
    SHOOT(&film, THING(10));
    film_set(&film, "{'tracker': 'rovis', 'preset': 'paper'}");
    for (int round = 0; round < 2; round++) {
        cr_assert(!film.state.tracks.items[0].has_query);
        cr_assert_str_eq(SHOOT(&film, THING(12)), "1@12 ");
        cr_assert_str_eq(SHOOT(&film, THING(10, .track_id = 1)), "1@10 ");
        film_reload(&film, &other);
    }
    other.has_track_queries = false;
    film_reload(&film, &other);
    cr_assert_eq(film.state.options.tracker, TRACKER_MATCH);
    cr_assert_str_eq(SHOOT(&film, THING(12)), "1@12 ");
    film_end(&film);
}

#define PAPER "{'preset': 'paper'}"

static const struct service_limits roomy = {.max_waiting = 64};

// The red one grows, and moves so fast that only a query from the frame before finds it.
static struct scene clip_frame(int frame, int colour) {
    int x = 2 + 20 * abs(frame % 6 - 3), side = 6 + frame;
    return (struct scene){
        .patches = {{colour, x, 2, side, side}, {PAINT_BLUE, 40, 44, frame % 5 == 3 ? 0 : 18, 18}}};
}

static void expect_clip_frame(struct answer *answer, int frame) {
    struct patch first = clip_frame(frame, PAINT_RED).patches[0];
    expect_json(answer, "{'instances': [{'track_id': 1, 'box': [%d, 2, %d, %d]}%s]}", first.x,
                first.width, first.height, frame % 5 == 3 ? "" : ", {'track_id': 2}");
}

Test(rovis, results_do_not_depend_on_pace_retries_refusals_or_another_process) {
    enum { FRAMES = 14 };
    struct scene fault = {.patches = {{PAINT_FAULT, 0, 0, 96, 64}}};
    char *folder = folder_create();
    struct rig *rig = rig_open(folder, roomy), *other = rig_open(folder, roomy);
    for (int seed = 0; seed < 6; seed++) {
        struct random random = {(uint64_t)seed};
        struct answer *answers[FRAMES];
        rig_create(rig, "a", PAPER);
        for (int i = 0; i < FRAMES; i++) {
            if (random_below(&random, 4) == 0)
                rig_send(rig, "a", fault, " ");
            answers[i] = rig_send(rig, "a", clip_frame(i, PAINT_RED), " ");
            if (random_below(&random, 4) == 0)
                rig_send(rig, "a", clip_frame(0, PAINT_RED), "frame=0");
            if (random_below(&random, 4) == 0)
                rig_idle(rig, 1);
        }
        for (int i = 0; i < FRAMES; i++)
            expect_clip_frame(answers[i], i);
        rig_call(rig, service_delete, "a");
    }

    // Frame 2 goes into the engine with the queries of frame 0, and must go again with frame 1's.
    rig_create(rig, "b", PAPER);
    expect_clip_frame(rig_send(rig, "b", clip_frame(0, PAINT_RED), "frame=0"), 0);
    int runs = blob_engine_runs(rig->engine);
    blob_engine_hold(rig->engine, true);
    struct answer *late = rig_send(rig, "b", clip_frame(2, PAINT_RED), "frame=2");
    rig_wait_for_runs(rig, runs + 1);
    expect_clip_frame(rig_send(other, "b", clip_frame(1, PAINT_RED), "frame=1"), 1);
    blob_engine_hold(rig->engine, false);
    expect_clip_frame(late, 2);
    rig_close(other);
    rig_close(rig);
    folder_destroy(folder);
}

Test(rovis, sessions_share_a_batch_and_not_their_queries) {
    enum { FRAMES = 8 };
    static const int colours[] = {PAINT_RED, PAINT_GREEN, PAINT_YELLOW};
    static const char *const ids[] = {"red", "green", "yellow"};
    struct rig *rig = rig_open("memory", roomy);
    struct answer *answers[COUNT_OF(ids)];
    for (size_t k = 0; k < COUNT_OF(ids); k++)
        rig_create(rig, ids[k], PAPER);
    for (int i = 0; i < FRAMES; i++) {
        blob_engine_hold(rig->engine, true);
        for (size_t k = 0; k < COUNT_OF(ids); k++)
            answers[k] = rig_send(rig, ids[k], clip_frame(i + 5 * (int)k, colours[k]), " ");
        rig_idle(rig, 20);
        blob_engine_hold(rig->engine, false);
        for (size_t k = 0; k < COUNT_OF(ids); k++)
            expect_clip_frame(answers[k], i + 5 * (int)k);
    }
    cr_assert_eq(blob_engine_frames(rig->engine), FRAMES * (int)COUNT_OF(ids));
    cr_assert_lt(blob_engine_runs(rig->engine), blob_engine_frames(rig->engine));
    rig_close(rig);
}

Test(rovis, a_live_session_keeps_only_its_newest_frame) {
    static const char *const options[] = {
        "{'preset': 'paper', 'mode': 'live'}",
        "{'preset': 'paper', 'mode': 'live', 'keyframes': 'auto'}"};
    for (size_t k = 0; k < COUNT_OF(options); k++) {
        struct rig *rig = rig_open("memory", roomy);
        struct answer *answers[8];
        rig_create(rig, "a", options[k]);
        blob_engine_hold(rig->engine, true);
        for (int i = 0; i < 8; i++) {
            answers[i] = rig_send(rig, "a", clip_frame(i > 0, PAINT_RED), "time_ms=%d", 300 * i);
            if (i == 0)
                rig_wait_for_runs(rig, 1);
            else if (i > 1)
                expect_json(answers[i - 1], "{'skipped': true}");
        }
        blob_engine_hold(rig->engine, false);
        expect_clip_frame(answers[0], 0);
        expect_clip_frame(answers[7], 1);
        cr_assert_eq(blob_engine_frames(rig->engine), 2);
        rig_close(rig);
    }
}

Test(rovis, a_live_frame_that_takes_a_place_at_the_engine_takes_the_queries_too) {
    struct rig *rig = rig_open("memory", roomy);
    rig_create(rig, "a", "{'preset': 'paper', 'mode': 'live'}");
    rig_create(rig, "busy", "{}");
    rig_frame(rig, "a", clip_frame(0, PAINT_RED), " ");
    blob_engine_hold(rig->engine, true);
    rig_send(rig, "busy", clip_frame(0, PAINT_RED), " ");
    rig_wait_for_runs(rig, 2);
    struct answer *first = rig_send(rig, "a", clip_frame(1, PAINT_RED), " ");
    rig_idle(rig, 20);
    struct answer *second = rig_send(rig, "a", clip_frame(1, PAINT_RED), " ");
    expect_json(first, "{'skipped': true}");
    blob_engine_hold(rig->engine, false);
    expect_clip_frame(second, 1);
    cr_assert_eq(blob_engine_frames(rig->engine), 3);
    rig_close(rig);
}

Test(rovis, carried_frames_skip_the_engine_and_keep_the_track) {
    enum { FRAMES = 16 };
    struct rig *rig = rig_open("memory", roomy);
    struct answer *answers[FRAMES];
    rig_create(rig, "a", "{'preset': 'paper', 'keyframes': 'auto', 'size': 128}");
    for (int i = 0; i < FRAMES; i++)
        answers[i] = rig_send(rig, "a",
                              (struct scene){{{PAINT_RED, 10 + 4 * i, 30, 30, 50}}, 192, 128}, " ");
    for (int i = 0; i < FRAMES; i++)
        expect_json(answers[i], "{'keyframe': %s, 'instances': [{'track_id': 1}]}",
                    i % 5 == 0 ? "true" : "false");
    cr_assert_eq(blob_engine_frames(rig->engine), 4);
    rig_close(rig);
}

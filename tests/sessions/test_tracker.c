// The trackers, and the state that they leave, on instances that are made up.
#include <criterion/criterion.h>
#include <string.h>

#include "base/file.h"
#include "base/random.h"
#include "tests/support/film.h"
#include "tests/support/rig.h"

TestSuite(tracker, .timeout = 60);

enum { MATCH_BYTES = 760, ROVIS_BYTES = 1280 }; // the most that a track takes of a state

Test(tracker, a_weak_instance_keeps_a_track_but_starts_none) {
    for (int tracker = TRACKER_MATCH; tracker <= TRACKER_IOU; tracker++) {
        struct film film = film_start(tracker);
        cr_assert_str_eq(SHOOT(&film, THING(10), THING(90, .score = 0.4f)), "1@10 ");
        cr_assert_str_eq(SHOOT(&film, THING(12, .score = 0.3f)), "1@12 ");
        cr_assert_str_eq(SHOOT(&film, THING(14, .score = 0.1f)), "");
        film_pause(&film, 20);
        cr_assert_str_eq(SHOOT(&film, THING(14, .score = 0.3f, .look = 1)), "");
        cr_assert_str_eq(SHOOT(&film, THING(16)), "1@16 ");
        film_end(&film);
    }
}

Test(tracker, the_label_is_a_vote_and_the_id_ignores_it) {
    for (int tracker = TRACKER_MATCH; tracker <= TRACKER_IOU; tracker++) {
        struct film film = film_start(tracker);
        const int seen[] = {CAR, CAR, DOG, CAR, DOG, DOG, DOG};
        const int voted[] = {3, 3, 3, 3, 3, 3, 18};
        for (size_t i = 0; i < COUNT_OF(seen); i++) {
            cr_assert_str_eq(SHOOT(&film, THING(10, .class_index = seen[i])), "1@10 ");
            cr_assert_eq(film.result.instances[0].class_id, voted[i]);
        }
        film_end(&film);
    }
}

Test(tracker, the_score_is_steady_and_a_ghost_fades) {
    for (int stride = 1; stride <= 5; stride += 4) {
        struct film film = film_start(TRACKER_MATCH);
        film.step_ms *= stride;
        SHOOT(&film, THING(10));
        cr_assert_str_eq(SHOOT(&film, THING(10, .score = 0.18f)), "1@10 ");
        cr_assert_gt(film.result.instances[0].score, 0.5f);
        while (*SHOOT(&film, THING(10, .score = 0.18f)))
            cr_assert_lt(film.result.time_ms, 1200);
        cr_assert_gt(film.result.time_ms, 600);
        cr_assert_str_eq(SHOOT(&film, THING(10, .score = 0.18f)), "");
        cr_assert_str_eq(SHOOT(&film, THING(10, .score = 0.5f)), "1@10 ");
        cr_assert_str_eq(SHOOT(&film, THING(10, .score = 0.18f)), "1@10 ");
        film_end(&film);
    }
}

Test(tracker, a_weak_instance_needs_the_look_of_its_track) {
    struct film film = film_start(TRACKER_MATCH);
    SHOOT(&film, THING(10));
    cr_assert_str_eq(SHOOT(&film, THING(10, .score = 0.3f, .look = 1)), "");
    film_pause(&film, 20);
    cr_assert_str_eq(SHOOT(&film, THING(14, .score = 0.3f)), "1@14 ");
    film_end(&film);
}

Test(tracker, an_object_that_blinks_may_come_back_looking_otherwise) {
    for (int missed = 1; missed <= 5; missed += 4) {
        struct film film = film_start(TRACKER_MATCH);
        SHOOT(&film, THING(10));
        film_pause(&film, missed);
        cr_assert_str_eq(SHOOT(&film, THING(10, .look = 1)), missed == 1 ? "1@10 " : "2@10 ");
        film_end(&film);
    }
}

Test(tracker, tracks_follow_a_jolt_of_the_camera_even_when_lost) {
    struct film film = film_start(TRACKER_MATCH);
    for (int frame = 0; frame < 5; frame++)
        SHOOT(&film, THING(0), THING(25, .look = 1), THING(50, .look = 2), THING(75, .look = 3));
    cr_assert_str_eq(SHOOT(&film, THING(75), THING(100, .look = 1), THING(125, .look = 2)),
                     "1@75 2@100 3@125 ");
    cr_assert_str_eq(SHOOT(&film, THING(150, .look = 3)), "4@150 ");
    film_end(&film);
}

Test(tracker, motion_tells_apart_twins_that_pass_unseen) {
    for (int stride = 1; stride <= 3; stride++) {
        struct film film = film_start(TRACKER_MATCH);
        film.step_ms *= stride;
        for (int frame = 0; frame < 60; frame += stride) {
            if (frame > 20 && frame < 40)
                film_pause(&film, 1);
            else
                SHOOT(&film, THING(3 * frame), THING(180 - 3 * frame));
        }
        cr_assert_eq(film.state.tracks.last_id, 2);
        cr_assert_gt(film.result.instances[0].box[0], 150);
        film_end(&film);
    }
}

Test(tracker, colours_tell_apart_twins_that_change_places) {
    enum { PINK = 0xff5050 }; // which the stand-in engine takes for red
    struct rig *rig = rig_open("memory", (struct service_limits){0});
    rig_create(rig, "a", "{}");
    for (int i = 0; i < 4; i++) {
        int x = i % 2 ? 50 : 20;
        struct scene twins = {.patches = {{PAINT_RED, x, 10, 20, 40}, {PINK, 70 - x, 10, 20, 40}}};
        expect_json(rig_send(rig, "a", twins, "time_ms=%d", 900 * i),
                    "{'instances': [{'track_id': 1, 'box': [%d, 10, 20, 40]}, {'track_id': 2}]}",
                    x);
    }
    rig_close(rig);
}

Test(tracker, going_behind_something_hardly_bends_a_course) {
    struct film film = film_start(TRACKER_MATCH);
    for (int x = 0; x < 100; x += 4) // what hides it begins at 100
        SHOOT(&film, {x, 50, MIN(100 - x, 20), 40, .score = x > 80 ? 0.4f : 0.9f});
    float speed = film.state.tracks.items[0].motion.axes[0].velocity * FILM_SIDE / 25;
    cr_assert(speed > 3.7f && speed < 4.1f, "%g pixels a frame", speed);
    film_end(&film);
}

Test(tracker, a_lost_track_returns_by_its_look_within_a_growing_reach) {
    struct film film = film_start(TRACKER_MATCH);
    SHOOT(&film, THING(10));
    film_pause(&film, 30);
    cr_assert_str_eq(SHOOT(&film, THING(10, .look = 1), THING(90)), "1@90 2@10 ");
    film_end(&film);

    film = film_start(TRACKER_MATCH);
    SHOOT(&film, THING(10));
    film_pause(&film, 3);
    cr_assert_str_eq(SHOOT(&film, THING(110)), "2@110 ");
    film_end(&film);

    film = film_start(TRACKER_IOU);
    SHOOT(&film, THING(10));
    film_pause(&film, 30);
    cr_assert_str_eq(SHOOT(&film, THING(10, .look = 1), THING(110)), "1@10 2@110 ");
    film_end(&film);
}

Test(tracker, duplicates_parts_and_hidden_masks_start_nothing) {
    struct film film = film_start(TRACKER_MATCH);
    struct thing whole = THING(10), duplicate = THING(11, .class_index = DOG, .logit = 2);
    struct thing part = {12, 52, 8, 8, .logit = 2}, empty = THING(150, .logit = -1);
    struct thing buried = {12, 70, 19, 10, .class_index = CAR, .logit = 0.5f};
    struct thing carried = {14, 82, 6, 6, .class_index = CAR, .logit = 3};
    for (int i = 0; i < 2; i++)
        cr_assert_str_eq(SHOOT(&film, whole, duplicate, part, empty, buried, carried),
                         "1@10 2@14 ");
    cr_assert_eq(film.result.instances[0].area, 20 * 40 - 6 * 6);
    film_end(&film);
}

Test(tracker, a_track_outlasts_a_mask_that_swallows_most_of_it) {
    struct thing neighbour = {30, 50, 20, 40, .look = 1}, swollen = {14, 50, 36, 40, .look = 1};
    struct film film = film_start(TRACKER_MATCH);
    SHOOT(&film, neighbour, THING(10));
    cr_assert_str_eq(SHOOT(&film, swollen, THING(10, .score = 0.3f, .logit = 2)), "1@30 2@10 ");
    film_end(&film);
}

Test(tracker, max_tracks_cuts_births_and_then_lost_tracks) {
    struct film film = film_start(TRACKER_MATCH);
    film.state.options.max_tracks = 2;
    SHOOT(&film, THING(10), THING(60));
    cr_assert(!film.result.truncated);
    cr_assert_str_eq(SHOOT(&film, THING(150), THING(10), THING(60)), "1@10 2@60 ");
    cr_assert(film.result.truncated);
    cr_assert_str_eq(SHOOT(&film, THING(150), THING(10)), "1@10 3@150 ");
    cr_assert(film.result.ended_count == 1 && film.result.ended[0] == 2);
    film_end(&film);
}

static void shoot_at_random(struct film *film, struct random *random) {
    struct thing things[FILM_MOST];
    int count = random_below(random, FILM_MOST + 1);
    bool has_queries = film->state.options.tracker == TRACKER_ROVIS;
    for (int i = 0; i < count; i++)
        things[i] =
            (struct thing){random_below(random, FILM_SIDE) - 20,
                           random_below(random, FILM_SIDE) - 20,
                           random_below(random, 60),
                           random_below(random, 60),
                           random_below(random, 3),
                           random_below(random, 3),
                           1 - (float)i / FILM_MOST,
                           random_uniform(random, -1, 5),
                           has_queries && i % 2 ? (int)film->state.tracks.last_id - i / 2 : 0};
    film->step_ms = pow(10, random_uniform(random, -1, 4)) * (random_below(random, 9) ? 1 : -1);
    film_shoot(film, things, (size_t)count);
}

Test(tracker, ids_and_masks_keep_their_promises_on_random_frames) {
    enum { FRAMES = 100 };
    for (uint64_t seed = 0; seed < 20; seed++) {
        struct random random = {seed};
        struct film film = film_start(seed % 3);
        film.state.options.preset = (int)(seed / 3 % 2);
        film.state.options.track_nms = film.state.options.joint_nms = (int)(seed / 6 % 3);
        film.state.options.max_tracks = 1 + (int)seed;
        bool alive[FRAMES * FILM_MOST + 1] = {0};
        int64_t last_id = 0;
        for (int frame = 0; frame < FRAMES; frame++) {
            shoot_at_random(&film, &random);
            const struct result *result = &film.result;
            bool sound = film.state.tracks.count <= film.state.options.max_tracks;
            for (int i = 0; i < result->ended_count; i++) {
                sound &= alive[result->ended[i]];
                alive[result->ended[i]] = false;
            }
            for (int i = 0; i < result->started_count; i++) {
                sound &= result->started[i] == ++last_id;
                alive[last_id] = true;
            }
            for (int i = 0; i < result->instance_count; i++) {
                const struct result_instance *instance = &result->instances[i];
                sound &= alive[instance->track_id] && instance->area > 0;
                for (const struct result_instance *other = result->instances; other < instance;
                     other++)
                    sound &= other->track_id < instance->track_id &&
                             rle_overlap(&other->mask, &instance->mask) == 0;
            }
            cr_assert(sound, "seed %d, frame %d", (int)seed, frame);
        }
        cr_assert_gt(last_id, 20);
        film_end(&film);
    }
}

static void expect_bounded_state(enum tracker_kind tracker, size_t track_bytes, int frames) {
    enum { CROWD_START = 20000, CROWD_END = 20100 };
    struct film film = film_start(tracker);
    film.state.options.max_tracks = 8;
    film.state.options.lost_ms = 400;
    size_t most_bytes = 0;
    int truncated_in_crowd = 0, truncated_before = 0;
    for (int frame = 0; frame < frames; frame++) {
        bool crowded = frame >= CROWD_START && frame < CROWD_END;
        struct thing things[FILM_MOST];
        for (int i = 0; i < FILM_MOST; i++)
            things[i] = (struct thing){16 * ((i + frame / 5) % FILM_MOST), 50, 4, 4,
                                       .look = (i + frame / 5) % ENGINE_EMBEDDING_SIZE};
        film_shoot(&film, things, crowded ? FILM_MOST : 1);
        truncated_in_crowd += crowded && film.result.truncated;
        truncated_before += frame < CROWD_START && film.result.truncated;
        if (frame % 50 == 0) {
            struct buffer bytes = film_encode(&film);
            most_bytes = MAX(most_bytes, bytes.size);
            buffer_fini(&bytes);
        }
    }
    cr_assert(truncated_before == 0 && truncated_in_crowd == CROWD_END - CROWD_START);
    cr_assert_gt(film.state.tracks.last_id, frames / 5 - 1000);
    cr_assert_lt(most_bytes, 2048 + track_bytes * 8);
    film_end(&film);
}

Test(tracker, an_endless_stream_keeps_a_bounded_state) {
    expect_bounded_state(TRACKER_MATCH, MATCH_BYTES, 100000);
    expect_bounded_state(TRACKER_ROVIS, ROVIS_BYTES, 50000);
}

static void expect_exact_reloads(enum tracker_kind tracker, size_t track_bytes) {
    struct film films[] = {film_start(tracker), film_start(tracker)};
    struct random randoms[] = {{5}, {5}};
    for (int frame = 0; frame < 200; frame++) {
        shoot_at_random(&films[0], &randoms[0]);
        shoot_at_random(&films[1], &randoms[1]);
        film_reload(&films[1], &film_model);
    }
    struct buffer kept = film_encode(&films[0]), reloaded = film_encode(&films[1]);
    cr_assert(kept.size == reloaded.size && memcmp(kept.data, reloaded.data, kept.size) == 0);
    cr_assert_lt(kept.size, 2048 + track_bytes * (size_t)films[0].state.tracks.count);
    buffer_fini(&kept);
    buffer_fini(&reloaded);
    film_end(&films[0]);
    film_end(&films[1]);
}

Test(tracker, a_stored_state_goes_on_exactly) {
    expect_exact_reloads(TRACKER_MATCH, MATCH_BYTES);
    expect_exact_reloads(TRACKER_ROVIS, ROVIS_BYTES);
}

Test(tracker, other_heads_keep_ids_and_motion_and_drop_embeddings) {
    struct engine_info other = film_model;
    other.heads = "ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff";
    struct film film = film_start(TRACKER_MATCH);
    for (int frame = 0; frame < 10; frame++)
        SHOOT(&film, THING(5 * frame));
    film_pause(&film, 5);
    film_reload(&film, &other);
    cr_assert(!film.state.tracks.items[0].has_embedding);
    cr_assert_str_eq(SHOOT(&film, THING(75, .look = 7)), "1@75 ");
    film_end(&film);
}

// The sample was written by the first release of format 1, and must never be made again.
static struct buffer read_sample(void) {
    struct buffer bytes = {0};
    struct status status;
    cr_assert(file_read("tests/sessions/state_format_1.bin", 1 << 16, &bytes, &status), "%s",
              status.detail);
    return bytes;
}

Test(tracker, format_1_stays_readable) {
    struct buffer bytes = read_sample();
    struct film film = {.step_ms = 40};
    struct status status;
    buffer_append(&bytes, "LATE\2\0\0\0hi", 10); // a section that a later release might add
    cr_assert(state_decode(&film.state, bytes.data, bytes.size, &film_model, &status));
    const struct state *state = &film.state;
    cr_assert(state->options.lost_ms == 1500 && state->options.ttl_s == 86400);
    cr_assert(state->order.last_frame == 79 && state->tracks.count == 2);
    cr_assert(state->tracks.ended_count == 1 && state->tracks.tallies[0].class_id == 3);
    cr_assert_str_eq(SHOOT(&film, THING(80), THING(120, .look = 2), THING(10, .look = 3)),
                     "1@80 3@120 4@10 ");
    cr_assert_str_eq(film.result.instances[1].label, "dog");
    buffer_fini(&bytes);
    film_end(&film);
}

Test(tracker, a_damaged_state_is_refused_or_harmless) {
    struct buffer bytes = read_sample();
    struct film film = {.step_ms = 40};
    struct status status;
    for (size_t size = 0; size < bytes.size; size++)
        cr_assert(!state_decode(&film.state, bytes.data, size, &film_model, &status) &&
                  status.code == STATUS_INVALID);
    int refused = 0;
    for (size_t i = 0; i < bytes.size; i++) {
        bytes.data[i] ^= 0xc1;
        if (state_decode(&film.state, bytes.data, bytes.size, &film_model, &status))
            SHOOT(&film, THING(80), THING(120, .look = 2));
        else
            refused++;
        film_end(&film);
        bytes.data[i] ^= 0xc1;
    }
    cr_assert_gt(refused, 100);
    bytes.data[8] = STATE_FORMAT + 1;
    cr_assert(!state_decode(&film.state, bytes.data, bytes.size, &film_model, &status));
    cr_assert_eq(status.code, STATUS_CONFLICT);
    buffer_fini(&bytes);
}

#include <criterion/criterion.h>
#include <string.h>

#include "base/random.h"
#include "sessions/state.h"
#include "tests/support/rig.h"

TestSuite(census, .timeout = 60);

// Objects are 20 x 50 in a frame of 400 x 200, so the margin is 5 pixels.
enum { WIDTH = 400, HEIGHT = 200, MARGIN = 5, WALKERS = 4 };

static const struct engine_class classes[] = {{1, "person"}};
static const struct engine_info model = {
    .classes = classes,
    .class_count = 1,
    .heads = "0000000000000000000000000000000000000000000000000000000000000000"};

static void open_state(struct state *state) {
    struct status status;
    json_t *changes = json_of("{'lines': [{'name': 'l', 'points': [[0.5, 1], [0.5, 0]]}], "
                              "'zones': [{'name': 'z', 'max_count': 2, 'dwell_s': 1, "
                              "'points': [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]}]}");
    state_init(state, &model);
    cr_assert(options_apply(&state->options, changes, OPTIONS_SESSION, &model, &status));
    json_decref(changes);
    cr_assert(tracks_copy(&state->tracks, &(struct tracks){0}, WALKERS, &status));
    for (int i = 0; i < WALKERS; i++)
        tracks_start(&state->tracks, 0)->summary.frames = 1;
}

// Shows each walker at its distance to the right of the middle, and returns the events.
static json_t *show(struct state *state, const int offsets[WALKERS]) {
    struct result_instance instances[WALKERS];
    for (int i = 0; i < WALKERS; i++)
        instances[i] = (struct result_instance){
            .track_id = i + 1, .class_id = 1, .box = {WIDTH / 2 + offsets[i] - 10, 50, 20, 50}};
    struct result result = {
        .width = WIDTH, .height = HEIGHT, .instances = instances, .instance_count = WALKERS};
    struct census after;
    struct status status;
    cr_assert(census_step(&state->census, &state->options, 40, &model, &result, &after, &status));
    census_fini(&state->census);
    state->census = after;
    json_decref(result.counts);
    return result.events;
}

static struct buffer encode(const struct state *state) {
    struct buffer bytes = {0};
    struct status status;
    cr_assert(state_encode(state, &model, &bytes, &status), "%s", status.detail);
    return bytes;
}

static bool says(const json_t *event, const char *member, const char *text) {
    const char *value = json_string_value(json_object_get(event, member));
    return value && strcmp(value, text) == 0;
}

// What the events have said of one walker.
struct belief {
    int side, inside; // 1 to the right and in the zone, else 0
    bool may_cross;   // it has been beyond the margin since it last crossed
    int crossings;
};

static void believe(struct belief *belief, const json_t *event) {
    belief->inside += says(event, "type", "zone_entered") - says(event, "type", "zone_left");
    if (says(event, "type", "line_crossed")) {
        cr_assert(belief->may_cross);
        belief->side += says(event, "direction", "in") ? 1 : -1;
        belief->may_cross = false;
        belief->crossings++;
    }
}

Test(census, events_follow_random_walks_and_ignore_their_jitter) {
    struct random random = {1};
    struct state states[2]; // the second is stored after each frame
    struct belief beliefs[WALKERS] = {0};
    int offsets[WALKERS] = {-20, -20, -20, -20};
    open_state(&states[0]);
    open_state(&states[1]);
    for (int frame = 0; frame < 2000; frame++) {
        for (int i = 0; i < WALKERS; i++) {
            offsets[i] += random_below(&random, 7) - 3 - offsets[i] / 12;
            beliefs[i].may_cross |= abs(offsets[i]) > MARGIN;
        }
        json_t *events = show(&states[0], offsets), *again = show(&states[1], offsets), *event;
        cr_assert(json_equal(events, again));
        size_t index;
        json_array_foreach (events, index, event) {
            if (!says(event, "type", "zone_alert"))
                believe(&beliefs[json_integer_value(json_object_get(event, "track_id")) - 1],
                        event);
        }
        json_decref(events);
        json_decref(again);
        for (int i = 0; i < WALKERS; i++) {
            bool is_clear = abs(offsets[i]) > MARGIN;
            beliefs[i].may_cross |= is_clear;
            cr_assert(!is_clear || beliefs[i].side == (offsets[i] > 0), "frame %d", frame);
            cr_assert((!is_clear && offsets[i] <= 0) || beliefs[i].inside == (offsets[i] > 0));
        }
        struct status status;
        struct buffer bytes = encode(&states[1]);
        state_fini(&states[1]);
        cr_assert(state_decode(&states[1], bytes.data, bytes.size, &model, &status));
        buffer_fini(&bytes);
    }
    cr_assert_gt(beliefs[0].crossings, 20);
    state_fini(&states[0]);
    state_fini(&states[1]);
}

Test(census, a_damaged_section_is_refused_or_harmless) {
    struct state state;
    struct status status;
    open_state(&state);
    json_decref(show(&state, (int[]){-9, 9, -9, 9}));
    json_decref(show(&state, (int[]){9, -9, 9, 9}));
    struct buffer bytes = encode(&state);
    state_fini(&state);
    int refused = 0;
    for (uint8_t *byte = memmem(bytes.data, bytes.size, "ZONE", 4); byte < bytes.data + bytes.size;
         byte++) {
        *byte ^= 0xc1;
        if (state_decode(&state, bytes.data, bytes.size, &model, &status))
            json_decref(show(&state, (int[]){-9, 9, -9, 9}));
        else
            refused++;
        state_fini(&state);
        *byte ^= 0xc1;
    }
    cr_assert_gt(refused, 50);
    buffer_fini(&bytes);
}

Test(census, a_concave_zone_holds_the_same_points_either_way_round) {
    // A U, open at the top, on a grid of 3 x 3.
    static const int corners[][2] = {{0, 0}, {1, 0}, {1, 2}, {2, 2},
                                     {2, 0}, {3, 0}, {3, 3}, {0, 3}};
    struct region zones[2] = {{.point_count = 8}, {.point_count = 8}};
    for (int i = 0; i < 8; i++)
        zones[0].points[i] = zones[1].points[7 - i] =
            (struct region_point){(float)corners[i][0] / 4, (float)corners[i][1] / 4};
    for (int i = 0; i < 2; i++) {
        char picture[] = "....|....|....|....";
        for (int y = 0; y < 4; y++)
            for (int x = 0; x < 4; x++)
                if (zone_contains(&zones[i], (struct region_point){((float)x + 0.5f) / 4,
                                                                   ((float)y + 0.5f) / 4}))
                    picture[5 * y + x] = '#';
        cr_assert_str_eq(picture, "#.#.|#.#.|###.|....");
    }
    struct region_point in_the_gap = {0.375f, 0.125f};
    cr_assert_float_eq(zone_distance_to_border(zones, in_the_gap, (struct region_scale){400, 200}),
                       50, 1e-3);
}

// The flow, the gate and carrying, on textures whose motion is known.
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "sessions/keyframes/carry.h"
#include "sessions/keyframes/gate.h"

TestSuite(flow, .timeout = 60);

enum { WIDTH = 320, HEIGHT = 224, CELLS = 32, PATCH_PIXELS = FLOW_SHRINK * FLOW_STEP };

static struct status status;

// A disc in front of a wall, each with a texture of its own. Lengths are in pixels.
struct view {
    int seed;
    float pan_x, pan_y; // of the wall
    float x, y, radius; // of the disc
    int noise;          // grey levels either way
};

static float lattice(int seed, int x, int y) {
    uint32_t bits = (uint32_t)x * 0x9e3779b1U ^ (uint32_t)y * 0x85ebca6bU ^ (uint32_t)seed << 20;
    bits = (bits ^ bits >> 15) * 0xc2b2ae35U;
    return (float)(bits >> 24) / 255;
}

// From 0 to 1, with detail at three scales.
static float texture(int seed, float x, float y) {
    float sum = 0;
    for (int size = 6; size <= 96; size *= 4) {
        float u = x / (float)size + 100, v = y / (float)size + 100;
        int left = (int)u, top = (int)v;
        u -= (float)left;
        v -= (float)top;
        sum += (1 - v) * ((1 - u) * lattice(seed, left, top) + u * lattice(seed, left + 1, top)) +
               v * ((1 - u) * lattice(seed, left, top + 1) + u * lattice(seed, left + 1, top + 1));
    }
    return sum / 3;
}

static struct image shoot(struct view view) {
    static int shots;
    struct image image;
    cr_assert(image_init(&image, WIDTH, HEIGHT, &status));
    shots++;
    for (int y = 0; y < HEIGHT; y++) {
        for (int x = 0; x < WIDTH; x++) {
            float across = (float)x + 0.5f - view.x, down = (float)y + 0.5f - view.y;
            float grey =
                hypotf(across, down) < view.radius
                    ? 120 + 125 * texture(view.seed + 1, across * 40 / view.radius,
                                          down * 40 / view.radius)
                    : 10 + 150 * texture(view.seed, (float)x - view.pan_x, (float)y - view.pan_y);
            grey += (float)view.noise * (2 * lattice(100 + shots, x, y) - 1);
            memset(image.pixels + ((ptrdiff_t)y * WIDTH + x) * 3, (int)grey, 3);
        }
    }
    return image;
}

static struct glance glance_at(struct view view) {
    struct image image = shoot(view);
    struct glance glance = {.width = WIDTH, .height = HEIGHT};
    cr_assert(sketch_init(&glance.sketch, &image, &status));
    image_fini(&image);
    return glance;
}

static struct flow flow_between(struct view first, struct view second) {
    struct glance before = glance_at(first), now = glance_at(second);
    struct flow flow;
    cr_assert(flow_measure(&flow, &before.sketch, &now.sketch, &status));
    sketch_fini(&before.sketch);
    sketch_fini(&now.sketch);
    return flow;
}

Test(flow, a_pan_is_found_to_half_a_pixel) {
    static const float pans[][2] = {{0, 0}, {0.7f, -1.3f}, {-5, 2.5f}, {11, 9}, {-27.4f, -16}};
    for (size_t i = 0; i < COUNT_OF(pans); i++) {
        struct flow flow =
            flow_between((struct view){.seed = (int)i},
                         (struct view){.seed = (int)i, .pan_x = pans[i][0], .pan_y = pans[i][1]});
        int right = 0, count = 0;
        for (int y = 4; y < flow.rows - 4; y++) {
            for (int x = 5; x < flow.columns - 5; x++, count++) {
                struct flow_patch patch = flow.patches[y * flow.columns + x];
                right += hypotf(patch.x * PATCH_PIXELS + pans[i][0],
                                patch.y * PATCH_PIXELS + pans[i][1]) < 0.5f;
            }
        }
        cr_expect_geq(right, count * 9 / 10, "pan %zu: %d of %d", i, right, count);
        flow_fini(&flow);
    }
}

static struct instance disc_of(struct view view, float logits[CELLS * CELLS]) {
    float side = 2.5f * view.radius, x = view.x / WIDTH, y = view.y / HEIGHT;
    for (int row = 0; row < CELLS; row++)
        for (int column = 0; column < CELLS; column++)
            logits[row * CELLS + column] =
                view.radius - side * hypotf(((float)column + 0.5f) / CELLS - 0.5f,
                                            ((float)row + 0.5f) / CELLS - 0.5f);
    return (struct instance){
        .box = box_around(x, y, 2 * view.radius / WIDTH, 2 * view.radius / HEIGHT),
        .mask = {box_around(x, y, side / WIDTH, side / HEIGHT), CELLS, CELLS, logits}};
}

static double iou_of(const struct mask *first, const struct mask *second) {
    struct rle a, b;
    cr_assert(mask_render(first, WIDTH, HEIGHT, &a, &status));
    cr_assert(mask_render(second, WIDTH, HEIGHT, &b, &status));
    int64_t shared = rle_overlap(&a, &b);
    double iou = (double)shared / (double)(rle_area(&a) + rle_area(&b) - shared);
    rle_fini(&a);
    rle_fini(&b);
    return iou;
}

// Carries the disc through four frames that each differ from the last by `change`.
static void expect_carried(struct view view, struct view change, double min_iou) {
    float logits[CELLS * CELLS];
    struct instance disc = disc_of(view, logits);
    struct cargo cargo, moved;
    cr_assert(cargo_keep(&cargo, &disc, &(int64_t){7}, 1, &status));
    for (int hop = 0; hop < 4; hop++) {
        struct view next = {
            view.seed,         view.pan_x + change.pan_x, view.pan_y + change.pan_y,
            view.x + change.x, view.y + change.y,         view.radius + change.radius,
            view.noise};
        struct flow flow = flow_between(view, next);
        struct image input = shoot(next);
        cr_assert(cargo_move(&moved, &cargo, &flow, &input, &status));
        image_fini(&input);
        flow_fini(&flow);
        cargo_fini(&cargo);
        cargo = moved;
        view = next;
    }
    disc = disc_of(view, logits);
    cr_assert(cargo.count == 1 && cargo.track_ids[0] == 7);
    double iou = iou_of(&cargo.instances[0].mask, &disc.mask);
    cr_expect_geq(iou, min_iou, "seed %d: IoU %.3f", view.seed, iou);
    cargo_fini(&cargo);
}

Test(flow, a_mask_follows_its_object_and_not_the_background) {
    expect_carried((struct view){1, 0, 0, 120, 100, 40, 2}, (struct view){0}, 0.995);
    expect_carried((struct view){2, 0, 0, 120, 100, 40, 2}, (struct view){.x = 9, .y = 3}, 0.93);
    expect_carried((struct view){3, 0, 0, 120, 100, 40, 2}, (struct view){.pan_x = -8, .pan_y = 4},
                   0.93);
    expect_carried((struct view){4, 0, 0, 120, 100, 40, 2},
                   (struct view){.pan_x = -6, .x = 6, .y = -4}, 0.93);
}

Test(flow, a_mask_grows_with_its_object) {
    expect_carried((struct view){.seed = 5, .x = 160, .y = 110, .radius = 40},
                   (struct view){.radius = 2}, 0.93);
}

Test(flow, a_mask_leaves_the_frame_with_its_object) {
    expect_carried((struct view){.seed = 6, .x = 285, .y = 110, .radius = 40},
                   (struct view){.x = 6}, 0.9);
}

Test(flow, a_mask_smaller_than_a_patch_goes_with_the_picture) {
    expect_carried((struct view){.seed = 7, .x = 160, .y = 112, .radius = 3},
                   (struct view){.pan_x = 8, .x = 8}, 0.7);
}

Test(flow, only_instances_with_a_track_are_kept) {
    float logits[2][CELLS * CELLS];
    struct instance discs[] = {disc_of((struct view){.x = 50, .y = 50, .radius = 9}, logits[0]),
                               disc_of((struct view){.x = 90, .y = 50, .radius = 20}, logits[1])};
    struct cargo cargo;
    cr_assert(cargo_keep(&cargo, discs, (int64_t[]){0, 3}, 2, &status));
    cr_assert(cargo.count == 1 && cargo.track_ids[0] == 3);
    cr_assert_neq(cargo.instances[0].mask.logits, logits[1]);
    cr_assert_eq(iou_of(&cargo.instances[0].mask, &discs[1].mask), 1);
    cargo_fini(&cargo);
}

Test(flow, a_change_of_exposure_is_not_motion) {
    struct glance before = glance_at((struct view){0}), now = glance_at((struct view){0});
    for (int i = 0; i < now.sketch.width * now.sketch.height; i++)
        now.sketch.pixels[i] += 12;
    struct flow flow;
    cr_assert(flow_measure(&flow, &before.sketch, &now.sketch, &status));
    for (int i = 0; i < flow.columns * flow.rows; i++)
        cr_assert(flow.patches[i].x == 0 && flow.patches[i].y == 0 && flow.patches[i].error == 0);
    sketch_fini(&before.sketch);
    sketch_fini(&now.sketch);
    flow_fini(&flow);
}

static bool is_carried(struct view first, struct view second) {
    struct glance before = glance_at(first), now = glance_at(second);
    struct flow flow;
    cr_assert(gate_judge(&now, &before, (struct order_step){.elapsed_ms = 40}, &flow, &status));
    sketch_fini(&before.sketch);
    sketch_fini(&now.sketch);
    flow_fini(&flow);
    return now.carried;
}

Test(flow, the_gate_passes_noise_and_motion_but_not_a_cut_or_what_comes_or_goes) {
    struct view wall = {.noise = 6}, disc = {0, 0, 0, 120, 100, 24, 6};
    cr_expect(is_carried(wall, wall));
    cr_expect(is_carried(wall, (struct view){.pan_x = 14, .pan_y = -9}));
    cr_expect(is_carried(disc, (struct view){0, 0, 0, 126, 98, 24, 6}));
    cr_expect(!is_carried(wall, (struct view){.seed = 9}));
    cr_expect(!is_carried(wall, disc));
    cr_expect(!is_carried(disc, wall));
}

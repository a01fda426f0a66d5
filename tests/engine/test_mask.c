#include <criterion/criterion.h>
#include <stdlib.h>

#include "base/random.h"
#include "engine/mask.h"

TestSuite(mask, .timeout = 60);

enum { MAX_MASKS = 6, MAX_GRID = 20 };

static const struct box WHOLE_FRAME = {0, 0, 1, 1};

// The definition in mask.h, a pixel at a time. Outside the window the logit is far below any other.
static double reference_logit(const struct mask *mask, int width, int height, int x, int y) {
    struct box window = mask->window;
    double u = ((x + 0.5) / width - window.left) / ((double)window.right - window.left);
    double v = ((y + 0.5) / height - window.top) / ((double)window.bottom - window.top);
    if (u < 0 || u >= 1 || v < 0 || v >= 1)
        return -1e9;
    u = CLAMP(u * mask->width - 0.5, 0, mask->width - 1);
    v = CLAMP(v * mask->height - 0.5, 0, mask->height - 1);
    double logit = 0;
    for (int row = (int)v; row < mask->height && row < v + 1; row++)
        for (int column = (int)u; column < mask->width && column < u + 1; column++)
            logit += mask->logits[row * mask->width + column] * (1 - fabs(u - column)) *
                     (1 - fabs(v - row));
    return logit;
}

static struct mask random_mask(struct random *random, float *logits) {
    struct mask mask = {.logits = logits};
    mask.width = 1 + random_below(random, MAX_GRID);
    mask.height = 1 + random_below(random, MAX_GRID);
    mask.window.left = random_uniform(random, -0.4f, 0.8f);
    mask.window.top = random_uniform(random, -0.4f, 0.8f);
    mask.window.right = mask.window.left + random_uniform(random, 0.01f, 1.4f);
    mask.window.bottom = mask.window.top + random_uniform(random, 0.01f, 1.4f);
    float bias = random_uniform(random, -1, 2);
    for (int i = 0; i < mask.width * mask.height; i++)
        logits[i] = bias + random_normal(random);
    return mask;
}

// Which mask holds each pixel, counting from 1; fails if two do. Frees the masks.
static uint8_t *take_owners(struct rle *rles, int count) {
    uint8_t *owners = calloc((size_t)rles[0].width, (size_t)rles[0].height);
    cr_assert(owners);
    int shared = 0;
    for (int i = 0; i < count; i++) {
        for (struct rle_strip strip = {0}; rle_next_strip(&rles[i], &strip);) {
            for (int y = strip.top; y < strip.bottom; y++) {
                shared += owners[strip.x * rles[i].height + y] != 0;
                owners[strip.x * rles[i].height + y] = (uint8_t)(i + 1);
            }
        }
        rle_fini(&rles[i]);
    }
    cr_expect_eq(shared, 0);
    return owners;
}

Test(mask, random_masks_match_the_definition) {
    for (uint64_t seed = 0; seed < 300; seed++) {
        struct random random = {seed};
        int width = 1 + random_below(&random, seed % 2 ? 12 : 90);
        int height = 1 + random_below(&random, seed % 3 ? 300 : 12);
        int count = 1 + random_below(&random, MAX_MASKS);
        float logits[MAX_MASKS][MAX_GRID * MAX_GRID];
        struct mask masks[MAX_MASKS];
        for (int i = 0; i < count; i++)
            masks[i] = random_mask(&random, logits[i]);
        struct rle rles[MAX_MASKS];
        struct status status;
        cr_assert(mask_render_disjoint(masks, (size_t)count, width, height, rles, &status));

        uint8_t *owners = take_owners(rles, count);
        double worst = 0; // by how much an owner's logit, or the background's 0, is beaten
        for (int pixel = 0; pixel < width * height; pixel++) {
            double best = 0, owned = 0;
            for (int i = 0; i < count; i++) {
                double logit =
                    reference_logit(&masks[i], width, height, pixel / height, pixel % height);
                best = MAX(best, logit);
                owned = owners[pixel] == i + 1 ? logit : owned;
            }
            worst = MAX(worst, best - owned);
        }
        free(owners);
        cr_assert_lt(worst, 1e-5, "seed %lu: %g", seed, worst);
    }
}

static void expect_rectangle(const struct mask *mask, int width, int height, struct box expected) {
    struct rle rle;
    struct status status;
    cr_assert(mask_render(mask, width, height, &rle, &status));
    struct box box = rle_box(&rle);
    cr_expect(rle.width == width && rle.height == height);
    cr_expect(box.left == expected.left && box.top == expected.top && box.right == expected.right &&
                  box.bottom == expected.bottom,
              "%dx%d: %g %g %g %g", width, height, box.left, box.top, box.right, box.bottom);
    cr_expect_eq(rle_area(&rle), (int64_t)box_area(expected));
    rle_fini(&rle);
}

Test(mask, a_rectangle_lands_on_its_pixels_and_edges_are_kept) {
    static const int sizes[][2] = {{1920, 1080}, {1080, 1920}, {641, 479},
                                   {333, 777},   {17, 4096},   {1, 1}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        int width = sizes[i][0], height = sizes[i][1];
        float w = (float)width, h = (float)height;
        struct mask mask = {WHOLE_FRAME, 2, 2, (float[]){1, 1, 1, 1}};
        expect_rectangle(&mask, width, height, (struct box){0, 0, w, h});
        struct box inner = {floorf(w / 5), floorf(h / 3), ceilf(w / 2), ceilf(h * 0.9f)};
        mask.window =
            (struct box){inner.left / w, inner.top / h, inner.right / w, inner.bottom / h};
        expect_rectangle(&mask, width, height, inner);
    }
}

Test(mask, a_logit_of_zero_is_outside) {
    const float logits[] = {-1, 1, -1};
    expect_rectangle(&(struct mask){WHOLE_FRAME, 1, 3, logits}, 1, 12, (struct box){0, 4, 1, 8});
    expect_rectangle(&(struct mask){WHOLE_FRAME, 1, 3, (float[]){0, 1, 0}}, 1, 3,
                     (struct box){0, 1, 1, 2});
    expect_rectangle(&(struct mask){WHOLE_FRAME, 2, 1, logits}, 5, 1, (struct box){3, 0, 5, 1});
    expect_rectangle(&(struct mask){WHOLE_FRAME, 1, 2, logits}, 1, 5, (struct box){0, 3, 1, 5});
}

Test(mask, the_earlier_mask_wins_a_tie) {
    float logits[MAX_GRID * MAX_GRID];
    struct mask mask = random_mask(&(struct random){1}, logits);
    struct rle alone, rles[2];
    struct status status;
    cr_assert(mask_render(&mask, 200, 300, &alone, &status));
    cr_assert(mask_render_disjoint((struct mask[]){mask, mask}, 2, 200, 300, rles, &status));
    cr_expect_gt(rle_area(&alone), 0);
    cr_expect_eq(rle_overlap(&alone, &rles[0]), rle_area(&alone));
    cr_expect_eq(rle_area(&rles[1]), 0);
    rle_fini(&alone);
    free(take_owners(rles, 2));
}

Test(mask, windows_with_no_pixel_come_out_empty) {
    const struct box windows[] = {{1, 0, 2, 1},     {0, -3, 1, -2}, {0.5f, 0, 0.5f, 1},
                                  {0, 1, 1, 0},     {0, NAN, 1, 1}, {-INFINITY, 0, INFINITY, 1},
                                  {0, 0, 1, 1e-30f}};
    for (size_t i = 0; i < COUNT_OF(windows); i++)
        expect_rectangle(&(struct mask){windows[i], 2, 2, (float[]){1, -1, 1, 1}}, 10, 10,
                         (struct box){0});
}

Test(mask, logits_that_are_not_finite_still_give_disjoint_masks) {
    const float odd[] = {NAN, INFINITY, -INFINITY, 3e38f, -3e38f, 0};
    for (uint64_t seed = 0; seed < 100; seed++) {
        struct random random = {seed};
        float logits[MAX_MASKS][MAX_GRID * MAX_GRID];
        struct mask masks[MAX_MASKS];
        for (int i = 0; i < MAX_MASKS; i++) {
            masks[i] = random_mask(&random, logits[i]);
            for (int cell = 0; cell < MAX_GRID * MAX_GRID; cell += 1 + random_below(&random, 5))
                logits[i][cell] = odd[random_below(&random, COUNT_OF(odd))];
        }
        struct rle rles[MAX_MASKS];
        struct status status;
        cr_assert(mask_render_disjoint(masks, MAX_MASKS, 50, 130, rles, &status));
        free(take_owners(rles, MAX_MASKS));
    }
}

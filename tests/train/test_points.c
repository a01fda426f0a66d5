// Where the points of a mask's loss fall, and its gradient against finite differences.
#include <criterion/criterion.h>

#include "train/points.h"

TestSuite(points, .timeout = 20);

enum { WIDTH = 8, HEIGHT = 5, COUNT = 2000 };

static struct points points;

Test(points, fall_mostly_where_the_logits_are_near_zero) {
    float ramp[WIDTH];
    for (int x = 0; x < WIDTH; x++)
        ramp[x] = (float)x - 2.5f; // 0 at three eighths
    points_draw(&points, COUNT, (struct raster){WIDTH, 1, ramp}, &(struct random){1});
    cr_assert_eq(points.count, COUNT);
    int near = 0;
    for (int i = 0; i < COUNT; i++)
        near += fabsf(points.items[i].x - 0.375f) < 0.15f;
    cr_expect_float_eq((float)near / COUNT, 0.75f + 0.25f * 0.3f, 0.02f);
}

Test(points, give_the_gradient_of_their_loss) {
    struct random random = {2};
    float values[WIDTH * HEIGHT], pixels[4 * WIDTH * HEIGHT], gradient[WIDTH * HEIGHT],
        unused[WIDTH * HEIGHT];
    for (int i = 0; i < 4 * WIDTH * HEIGHT; i++) {
        values[i / 4] = random_normal(&random);
        pixels[i] = (float)random_below(&random, 2);
    }
    struct raster logits = {WIDTH, HEIGHT, values}, truth = {2 * WIDTH, 2 * HEIGHT, pixels};
    points_draw(&points, COUNT, logits, &random);
    points_loss(&points, logits, truth, 5, gradient);
    for (int i = 0; i < WIDTH * HEIGHT; i++) {
        values[i] += 0.05f;
        float above = points_loss(&points, logits, truth, 5, unused);
        values[i] -= 0.1f;
        float below = points_loss(&points, logits, truth, 5, unused);
        values[i] += 0.05f;
        cr_expect_float_eq(gradient[i], (above - below) / 0.1f, 1e-4f, "cell %d", i);
    }
}

#include "tests/support/bitmaps.h"

#include <criterion/criterion.h>

static void flip_disc(struct bitmap *bitmap, struct random *random) {
    float centre_x = random_uniform(random, 0, (float)bitmap->width);
    float centre_y = random_uniform(random, 0, (float)bitmap->height);
    float radius = random_uniform(random, 0, BITMAP_MAX_SIDE / 2.0f);
    for (int x = 0; x < bitmap->width; x++)
        for (int y = 0; y < bitmap->height; y++)
            bitmap->columns[x * bitmap->height + y] ^=
                hypotf((float)x - centre_x, (float)y - centre_y) < radius;
}

void bitmap_randomize(struct bitmap *bitmap, int width, int height, struct random *random) {
    *bitmap = (struct bitmap){.width = width, .height = height};
    if (random_below(random, 2)) {
        for (int discs = 1 + random_below(random, 5); discs > 0; discs--)
            flip_disc(bitmap, random);
        return;
    }
    int tenths = random_below(random, 11);
    for (int i = 0; i < width * height; i++)
        bitmap->columns[i] = random_below(random, 10) < tenths;
}

struct rle bitmap_to_rle(const struct bitmap *bitmap) {
    struct rle rle;
    struct status status;
    cr_assert(rle_from_columns(&rle, bitmap->width, bitmap->height, bitmap->columns, &status));
    return rle;
}

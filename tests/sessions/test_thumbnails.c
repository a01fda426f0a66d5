#include <criterion/criterion.h>

#include "base/random.h"
#include "sessions/tracking/thumbnails.h"

TestSuite(thumbnails, .timeout = 60);

enum { SIDE = THUMBNAIL_MAX_SIDE };

static void see(struct thumbnails *kept, const struct image *image, int64_t epoch, int64_t id) {
    struct result_instance instance = {
        .track_id = id, .score = 1, .box = {0, 0, SIDE, SIDE}, .area = 1};
    struct result result = {
        .width = SIDE, .height = SIDE, .instances = &instance, .instance_count = 1};
    struct track track = {.summary = {.id = id, .frames = 1}};
    struct thumbnails cuts = {0};
    thumbnails_cut(&cuts, epoch, image, &result, &(struct tracks){.items = &track, .count = 1},
                   false);
    thumbnails_keep(kept, &cuts);
}

Test(thumbnails, those_that_nobody_asks_for_make_room) {
    struct image noise;
    struct status status;
    struct random random = {3};
    cr_assert(image_init(&noise, SIDE, SIDE, &status));
    for (int i = 0; i < SIDE * SIDE * 3; i++)
        noise.pixels[i] = (uint8_t)random_next(&random);

    struct thumbnails kept = {0};
    see(&kept, &noise, 1, 1);
    int64_t count = THUMBNAILS_MAX_BYTES / (int64_t)thumbnails_find(&kept, 1, 1)->size + 10;
    for (int64_t id = 1; id <= count; id++) {
        see(&kept, &noise, 2, id);
        cr_assert_not_null(thumbnails_find(&kept, 1, 1));
        cr_assert_leq(kept.bytes, THUMBNAILS_MAX_BYTES);
    }
    cr_assert_null(thumbnails_find(&kept, 2, 1));
    cr_assert_not_null(thumbnails_find(&kept, 2, count / 2));

    thumbnails_forget(&kept, 2);
    cr_assert_null(thumbnails_find(&kept, 2, count));
    cr_assert_not_null(thumbnails_find(&kept, 1, 1));
    thumbnails_fini(&kept);
    image_fini(&noise);
}

// Clips made from a still of two coloured squares: their labels must follow their pixels.
#include <criterion/criterion.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "train/clips.h"

TestSuite(clips, .timeout = 60);

enum { WIDTH = 160, HEIGHT = 120, SIDE = 96, SQUARE = 48, TOP = 32, SEEDS = 40 };

struct stage {
    char path[32];
    struct coco_annotation squares[2];
    struct coco_category categories[2];
    struct coco_image image;
    struct coco_set set;
    struct video_set videos;
    struct train_config config;
    bool held_back;
    struct classroom classroom;
};

// The square of category c is bright in channel c.
static void stage_init(struct stage *stage) {
    struct status status;
    struct image picture;
    *stage =
        (struct stage){.path = "/tmp/visd-clip-XXXXXX", .categories = {{0, "red"}, {1, "green"}}};
    cr_assert(image_init(&picture, WIDTH, HEIGHT, &status));
    memset(picture.pixels, 0, (size_t)WIDTH * HEIGHT * 3);
    for (int c = 0; c < 2; c++) {
        struct coco_annotation *square = &stage->squares[c];
        *square = (struct coco_annotation){.category_id = c, .area = SQUARE * SQUARE};
        cr_assert(rle_init(&square->mask, WIDTH, HEIGHT, &status));
        for (int x = 16 + 80 * c; x < 16 + 80 * c + SQUARE; x++) {
            cr_assert(
                rle_add_span(&square->mask, x * HEIGHT + TOP, x * HEIGHT + TOP + SQUARE, &status));
            for (int y = TOP; y < TOP + SQUARE; y++)
                picture.pixels[(y * WIDTH + x) * 3 + c] = 255;
        }
    }
    struct buffer file = {0};
    close(mkstemp(stage->path));
    cr_assert(image_encode_jpeg(&picture, 100, &file, &status) &&
              file_write(stage->path, file.data, file.size, &status));
    buffer_fini(&file);
    image_fini(&picture);
    stage->image = (struct coco_image){1, stage->path, {0}, WIDTH, HEIGHT, stage->squares, 2};
    stage->set = (struct coco_set){NULL, &stage->image, 1, stage->categories, 2};
    stage->config =
        (struct train_config){.set = &stage->set, .videos = &stage->videos, .side = SIDE};
    stage->classroom.config = &stage->config;
    stage->classroom.held_back = &stage->held_back;
}

static void stage_fini(struct stage *stage) {
    unlink(stage->path);
    rle_fini(&stage->squares[0].mask);
    rle_fini(&stage->squares[1].mask);
}

static struct clip *make(const struct stage *stage, int seed) {
    struct status status;
    struct clip *clip = calloc(1, sizeof *clip);
    cr_assert(clip_make(clip, &stage->classroom, seed, &status), "%s", status.detail);
    return clip;
}

static void discard(struct clip *clip) {
    clip_fini(clip);
    free(clip);
}

// The share of the pixels that are bright in a colour exactly where its objects' masks are.
static double agreement(const struct clip *clip, const struct clip_frame *frame, int channel) {
    bool labelled[SIDE * SIDE] = {0};
    for (int i = 0; i < clip->object_count; i++)
        for (struct rle_strip strip = {0}; rle_next_strip(&frame->marks[i].mask, &strip);)
            for (int y = strip.top; y < strip.bottom; y++)
                labelled[y * SIDE + strip.x] |=
                    strcmp(clip->labels[i], channel ? "green" : "red") == 0;
    int agreeing = 0;
    for (int i = 0; i < SIDE * SIDE; i++)
        agreeing += labelled[i] == (frame->image.pixels[3 * i + channel] > 127);
    return (double)agreeing / (SIDE * SIDE);
}

Test(clips, label_what_their_pixels_show) {
    struct stage stage;
    stage_init(&stage);
    for (int seed = 0; seed < SEEDS; seed++) {
        struct clip *clip = make(&stage, seed);
        for (int i = 0; i < 2 * CLIP_FRAMES; i++)
            cr_expect_gt(agreement(clip, &clip->frames[i / 2], i % 2), 0.98, "seed %d", seed);
        discard(clip);
    }
    stage_fini(&stage);
}

static float middle(const struct clip *clip, int frame, int object) {
    struct box box = clip->frames[frame].marks[object].box;
    return (box.left + box.right) / 2;
}

Test(clips, have_objects_that_cross_and_vanish) {
    struct stage stage;
    stage_init(&stage);
    int crossings = 0, vanishings = 0, last = CLIP_FRAMES - 1;
    for (int seed = 0; seed < SEEDS; seed++) {
        struct clip *clip = make(&stage, seed);
        const struct clip_mark *before = clip->frames[0].marks, *after = clip->frames[last].marks;
        for (int a = 0; a < clip->object_count; a++) {
            vanishings += before[a].seen && !after[a].seen;
            for (int b = 0; b < a; b++)
                crossings += before[a].seen && after[a].seen && before[b].seen && after[b].seen &&
                             (middle(clip, 0, a) < middle(clip, 0, b)) !=
                                 (middle(clip, last, a) < middle(clip, last, b));
        }
        discard(clip);
    }
    cr_expect_gt(crossings, SEEDS / 2);
    cr_expect_gt(vanishings, SEEDS / 10);
    stage_fini(&stage);
}

Test(clips, never_come_from_an_image_that_is_held_back) {
    struct stage stage;
    struct status status;
    stage_init(&stage);
    cr_expect(clips_check(&stage.classroom, &status));
    stage.held_back = true;
    cr_expect_not(clips_check(&stage.classroom, &status));
    stage_fini(&stage);
}

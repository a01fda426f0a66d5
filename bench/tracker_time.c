// Times tracker_step on a made-up crowd: shaky ellipses on a grid, each near its neighbours and
// like them in look. The rendering of their masks is also timed apart, and taken off.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/random.h"
#include "sessions/tracking/tracker.h"

enum { WIDTH = 854, HEIGHT = 480, SIDE = 64, FRAMES = 100, MOST = 256 };

static float logits[SIDE * SIDE];
static struct instance instances[2 * MOST];
static uint8_t pixels[WIDTH * HEIGHT * 3];

static void make_crowd(int count, struct random *shake) {
    int across = (int)ceil(sqrt(count));
    float step = 1 / (float)across;
    for (int i = 0; i < count; i++) {
        int column = i % across, row = i / across;
        float x = ((float)column + random_uniform(shake, 0.45f, 0.55f)) * step;
        struct box box = box_around(x, ((float)row + 0.5f) * step, 1.2f * step, 1.2f * step);
        instances[i] =
            (struct instance){.score = 0.9f, .box = box, .mask = {box, SIDE, SIDE, logits}};
        instances[i].embedding[0] = 0.8f;
        instances[i].embedding[1 + i % (ENGINE_EMBEDDING_SIZE - 1)] = 0.6f;
    }
}

static double time_rendering(int count, struct status *status) {
    struct mask masks[MOST];
    struct rle rles[MOST] = {0};
    for (int i = 0; i < count; i++)
        masks[i] = instances[i].mask;
    double start_ms = clock_steady_ms();
    bool ok = mask_render_disjoint(masks, (size_t)count, WIDTH, HEIGHT, rles, status);
    double elapsed_ms = clock_steady_ms() - start_ms;
    for (int i = 0; i < count; i++)
        rle_fini(&rles[i]);
    return ok ? elapsed_ms : NAN;
}

// Under `rovis` each object is found twice: by its track's query, and by a static one.
static int add_followers(int count, const struct inquiry *inquiry) {
    for (int i = 0; i < inquiry->count; i++) {
        instances[count + i] = instances[inquiry->track_ids[i] - 1];
        instances[count + i].track = i + 1;
    }
    return count + inquiry->count;
}

static bool time_crowd(const char *name, enum tracker_kind tracker, int count,
                       struct status *status) {
    static const struct engine_class person = {1, "person"};
    const struct engine_info model = {.classes = &person, .class_count = 1, .min_score = 0.5f};
    struct options options;
    options_init(&options, &model);
    options.tracker = tracker;
    struct inquiry inquiry = {0};
    struct tracker_input input = {.instances = instances,
                                  .image = &(struct image){WIDTH, HEIGHT, pixels},
                                  .inquiry = &inquiry,
                                  .width = WIDTH,
                                  .height = HEIGHT,
                                  .step.elapsed_ms = 40,
                                  .options = &options,
                                  .model = &model};
    struct random shake = {1};
    struct tracks tracks = {0}, after = {0};
    double step_ms = 0, rendering_ms = 0;
    bool ok = true;
    for (; ok && input.step.frame < FRAMES; input.step.frame++) {
        struct result result = {0};
        make_crowd(count, &shake);
        ok = inquiry_init(&inquiry, &tracks, input.step, &options, status);
        input.instance_count = add_followers(count, &inquiry);
        double start_ms = clock_steady_ms();
        ok = ok && tracker_step(&tracks, &input, &after, &result, status);
        step_ms += clock_steady_ms() - start_ms;
        rendering_ms += time_rendering(count, status);
        inquiry_fini(&inquiry);
        result_fini(&result);
        tracks_fini(&tracks);
        tracks = after;
    }
    printf("%s, %3d tracks: %.2f ms a frame, and %.2f ms to render their masks\n", name,
           tracks.count, (step_ms - rendering_ms) / FRAMES, rendering_ms / FRAMES);
    tracks_fini(&tracks);
    return ok;
}

int main(void) {
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++)
            logits[y * SIDE + x] = (float)(0.45 * SIDE - hypot(x - SIDE / 2.0, y - SIDE / 2.0));
    memset(pixels, 128, sizeof pixels);
    struct status status;
    if (time_crowd("match", TRACKER_MATCH, 50, &status) &&
        time_crowd("match", TRACKER_MATCH, MOST, &status) &&
        time_crowd("rovis", TRACKER_ROVIS, 50, &status) &&
        time_crowd("rovis", TRACKER_ROVIS, MOST, &status))
        return EXIT_SUCCESS;
    fprintf(stderr, "%s\n", status.detail);
    return EXIT_FAILURE;
}

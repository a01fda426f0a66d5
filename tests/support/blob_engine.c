// Finds blobs by flood fill. A colour is three bits: whether red, green and blue are above half.
#include "tests/support/blob_engine.h"

#include <limits.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "engine/taught.h"

enum { RED = 1, GREEN = 2, YELLOW = 3, BLUE = 4, MAGENTA = 5, CYAN = 6, WHITE = 7 };
enum { MAX_BLOBS = 300, MIN_SATURATION = 32 };
enum { QUERY_COLOUR, QUERY_AREA };

static const struct engine_class classes[] = {
    {1, "person"}, {2, "bicycle"}, {3, "car"}, {10, "traffic light"}, {18, "dog"}};
static const int class_of_colour[] = {
    [RED] = 0, [YELLOW] = 1, [GREEN] = 2, [CYAN] = 3, [BLUE] = 4, [MAGENTA] = ENGINE_UNKNOWN};

struct engine {
    struct engine_info info;
    char heads[65];
    const char *gate;
    int delay_ms;
    atomic_int runs_allowed, runs, frames;
};

struct blob {
    int number; // its mark in the scan's `owners`
    int colour, brightness, area;
    int left, top, right, bottom; // the last column and row are included
};

struct scan {
    const struct image *image;
    int *owners; // by pixel: a blob's number, or 0
    int *stack;
    struct blob blobs[MAX_BLOBS];
    int count;
};

static int setting(const char *name, int fallback) {
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : fallback;
}

struct engine *engine_create(const struct engine_config *config, struct status *status) {
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        FAIL_MEMORY(status);
        return NULL;
    }
    usleep(1000 * (unsigned)setting("BLOB_ENGINE_LOAD_MS", 0));
    const char *digit = getenv("BLOB_ENGINE_HEADS");
    memset(engine->heads, digit ? digit[0] : 'b', sizeof engine->heads - 1);
    engine->runs_allowed = INT_MAX;
    engine->gate = getenv("BLOB_ENGINE_GATE");
    engine->delay_ms = setting("BLOB_ENGINE_DELAY_MS", 0);
    engine->info = (struct engine_info){
        .model = "blobs",
        .device = "cpu",
        .precision = "fp32",
        .heads = engine->heads,
        .threads = MAX(config->threads, 1),
        .batch_size = setting("BLOB_ENGINE_BATCH", 4),
        .classes = classes,
        .class_count = COUNT_OF(classes),
        .min_score = 0.5f,
        .needs_every_frame = true,
        .has_track_queries = setting("BLOB_ENGINE_QUERIES", 1),
        .is_teachable = setting("BLOB_ENGINE_UNKNOWN", 1),
        .has_unknown = setting("BLOB_ENGINE_UNKNOWN", 1),
    };
    return engine;
}

void engine_destroy(struct engine *engine) {
    free(engine);
}

const struct engine_info *engine_info(const struct engine *engine) {
    return &engine->info;
}

void blob_engine_hold(struct engine *engine, bool held) {
    engine->runs_allowed = held ? 0 : INT_MAX;
}

void blob_engine_hold_after(struct engine *engine, int runs) {
    engine->runs_allowed = runs;
}

int blob_engine_runs(const struct engine *engine) {
    return engine->runs;
}

int blob_engine_frames(const struct engine *engine) {
    return engine->frames;
}

static const uint8_t *pixel_at(const struct image *image, int offset) {
    return image->pixels + (size_t)offset * 3;
}

static int brightness_of(const uint8_t *pixel) {
    return MAX(pixel[0], MAX(pixel[1], pixel[2]));
}

// 0 for the background.
static int colour_of(const uint8_t *pixel) {
    int colour = pixel[0] / 128 * RED + pixel[1] / 128 * GREEN + pixel[2] / 128 * BLUE;
    int saturation = brightness_of(pixel) - MIN(pixel[0], MIN(pixel[1], pixel[2]));
    return colour == WHITE || saturation < MIN_SATURATION ? 0 : colour;
}

static void flood(struct scan *scan, struct blob *blob, int seed) {
    const struct image *image = scan->image;
    int depth = 0;
    scan->stack[depth++] = seed;
    scan->owners[seed] = blob->number;
    while (depth > 0) {
        int offset = scan->stack[--depth], x = offset % image->width, y = offset / image->width;
        blob->brightness = MAX(blob->brightness, brightness_of(pixel_at(image, offset)));
        blob->area++;
        blob->left = MIN(blob->left, x);
        blob->top = MIN(blob->top, y);
        blob->right = MAX(blob->right, x);
        blob->bottom = MAX(blob->bottom, y);
        int neighbours[] = {offset - (x > 0), offset + (x + 1 < image->width),
                            y > 0 ? offset - image->width : offset,
                            y + 1 < image->height ? offset + image->width : offset};
        for (size_t i = 0; i < COUNT_OF(neighbours); i++) {
            int next = neighbours[i];
            if (!scan->owners[next] && colour_of(pixel_at(image, next)) == blob->colour) {
                scan->owners[next] = blob->number;
                scan->stack[depth++] = next;
            }
        }
    }
}

static void find_blobs(struct scan *scan) {
    struct blob *yellow = NULL;
    int pixels = scan->image->width * scan->image->height;
    for (int offset = 0; offset < pixels && scan->count < MAX_BLOBS; offset++) {
        int colour = colour_of(pixel_at(scan->image, offset));
        if (colour == 0 || scan->owners[offset])
            continue;
        struct blob *blob = colour == YELLOW ? yellow : NULL;
        if (!blob) {
            blob = &scan->blobs[scan->count++];
            *blob = (struct blob){
                .number = scan->count, .colour = colour, .left = INT_MAX, .top = INT_MAX};
        }
        if (colour == YELLOW)
            yellow = blob;
        flood(scan, blob, offset);
    }
}

static int brighter_first(const void *first, const void *second) {
    const struct blob *a = first, *b = second;
    return a->brightness != b->brightness ? b->brightness - a->brightness : a->number - b->number;
}

static float score_of(const struct blob *blob) {
    return 0.95f * (float)(blob->brightness - 128) / 127;
}

// How far inside the colour a pixel is, so that an edge that was resized lands where it was.
static float margin_of(const uint8_t *pixel, int colour) {
    float margin = INFINITY;
    for (int channel = 0; channel < 3; channel++) {
        float above = (float)pixel[channel] - 127.5f;
        margin = fminf(margin, (colour >> channel) & 1 ? above : -above);
    }
    return margin / 16;
}

// The blob's pixels and one more all round.
static struct blob widen(struct blob blob, const struct image *image) {
    blob.left = MAX(blob.left - 1, 0);
    blob.top = MAX(blob.top - 1, 0);
    blob.right = MIN(blob.right + 1, image->width - 1);
    blob.bottom = MIN(blob.bottom + 1, image->height - 1);
    return blob;
}

static struct box box_of(const struct blob *blob, const struct image *image) {
    float width = (float)image->width, height = (float)image->height;
    return (struct box){(float)blob->left / width, (float)blob->top / height,
                        (float)(blob->right + 1) / width, (float)(blob->bottom + 1) / height};
}

static size_t cells_of(struct blob blob) {
    return (size_t)(blob.right - blob.left + 1) * (size_t)(blob.bottom - blob.top + 1);
}

static float share_of(const struct blob *blob, const struct image *image) {
    return (float)blob->area / (float)(image->width * image->height);
}

static const struct blob *follow(const struct scan *scan, const struct track_query *query) {
    const struct blob *nearest = NULL;
    float least = 1.0f / 3;
    for (const struct blob *blob = scan->blobs; blob < scan->blobs + scan->count; blob++) {
        struct box from = query->box, to = box_of(blob, scan->image);
        float growth = share_of(blob, scan->image) / query->values[QUERY_AREA];
        float distance = hypotf(to.left + to.right - from.left - from.right,
                                to.top + to.bottom - from.top - from.bottom) /
                         2;
        if ((float)blob->colour == query->values[QUERY_COLOUR] && growth >= 0.5f && growth <= 2 &&
            distance < least) {
            least = distance;
            nearest = blob;
        }
    }
    return nearest;
}

static void describe(const struct scan *scan, const struct blob *blob, float *logits,
                     struct instance *instance) {
    struct blob window = widen(*blob, scan->image);
    *instance = (struct instance){
        .class_index = class_of_colour[blob->colour],
        .score = score_of(blob),
        .box = box_of(blob, scan->image),
        .mask = {box_of(&window, scan->image), window.right - window.left + 1,
                 window.bottom - window.top + 1, logits},
        .query = {[QUERY_COLOUR] = (float)blob->colour, [QUERY_AREA] = share_of(blob, scan->image)},
    };
    instance->embedding[blob->colour] = 1;
    for (int y = window.top; y <= window.bottom; y++) {
        for (int x = window.left; x <= window.right; x++) {
            int offset = y * scan->image->width + x;
            float margin = fabsf(margin_of(pixel_at(scan->image, offset), blob->colour));
            *logits++ = scan->owners[offset] == blob->number ? margin : -margin;
        }
    }
}

// The one value of a look that is not 0. Other heads put it elsewhere.
static int look_of(const struct engine *engine, const struct blob *blob) {
    int width = blob->right - blob->left + 1, height = blob->bottom - blob->top + 1;
    int shape = width > 2 * height ? 1 : height > 2 * width ? 2 : 0;
    return 3 * blob->colour + shape + 3 * WHITE * (engine->heads[0] % 2);
}

static void study(const struct engine *engine, const struct scan *scan, struct engine_job *job) {
    *job->study = (struct study){.seen_as = taught_seen_as(job)};
    for (const struct blob *blob = scan->blobs; blob < scan->blobs + scan->count; blob++)
        if (box_iou(box_of(blob, scan->image), job->sitting->object) > 0.5f)
            job->study->parts[0].values[look_of(engine, blob)] = 1;
}

static void find_taught(struct engine_job *job, struct instance instance, int look) {
    instance.by_look = true;
    for (const struct sought *sought = job->sought; sought < job->sought + job->sought_count;
         sought++) {
        instance.class_index = sought->class_index;
        if (sought->class->weights[0][look] > 0.5f &&
            (!job->wanted || job->wanted[sought->class_index])) {
            job->instances[job->instance_count++] = instance;
            return;
        }
    }
}

static bool report(const struct engine *engine, struct scan *scan, struct engine_job *job) {
    qsort(scan->blobs, (size_t)scan->count, sizeof *scan->blobs, brighter_first);
    size_t cells = 1;
    for (int i = 0; i < scan->count; i++)
        cells += cells_of(widen(scan->blobs[i], scan->image));
    job->instances =
        calloc((size_t)(3 * scan->count + job->track_count) + 1, sizeof *job->instances);
    job->logits = calloc(cells, sizeof *job->logits);
    if (!job->instances || !job->logits)
        return false;

    float *logits = job->logits;
    int unknown_count = 0;
    for (int i = 0; i < scan->count; i++) {
        const struct blob *blob = &scan->blobs[i];
        struct instance instance;
        describe(scan, blob, logits, &instance);
        logits += cells_of(widen(*blob, scan->image));
        find_taught(job, instance, look_of(engine, blob));
        if ((blob->colour == MAGENTA || blob->colour == BLUE) && unknown_count < job->max_unknown &&
            instance.score >= job->min_unknown_score) {
            job->instances[job->instance_count] = instance;
            job->instances[job->instance_count++].class_index = ENGINE_UNKNOWN;
            unknown_count++;
        }
        if (blob->colour == MAGENTA || (job->wanted && !job->wanted[instance.class_index]))
            continue;
        if (instance.score >= job->min_score)
            job->instances[job->instance_count++] = instance;
        for (instance.track = 1; instance.track <= job->track_count; instance.track++)
            if (instance.score >= job->min_track_score &&
                follow(scan, &job->tracks[instance.track - 1]) == blob)
                job->instances[job->instance_count++] = instance;
    }
    if (job->sought_count > 0)
        taught_settle(job, job->sought, job->sought_count, engine->info.min_score);
    if (job->sitting)
        study(engine, scan, job);
    return true;
}

static void run_job(const struct engine *engine, struct engine_job *job) {
    if (!job->sitting && colour_of(job->image->pixels) == MAGENTA) {
        FAIL(&job->status, STATUS_DEVICE, "the stand-in engine was told to fail");
        return;
    }
    size_t pixels = (size_t)job->image->width * (size_t)job->image->height;
    struct scan scan = {.image = job->image,
                        .owners = calloc(pixels, sizeof(int)),
                        .stack = calloc(pixels, sizeof(int))};
    bool ok = scan.owners && scan.stack;
    if (ok)
        find_blobs(&scan);
    if (!ok || !report(engine, &scan, job))
        FAIL_MEMORY(&job->status);
    free(scan.owners);
    free(scan.stack);
}

static void wait_at_gate(const char *gate) {
    if (!gate || access(gate, F_OK) != 0)
        return;
    char sign[PATH_MAX];
    snprintf(sign, sizeof sign, "%s.held", gate);
    struct status ignored;
    file_write(sign, "", 0, &ignored);
    while (access(gate, F_OK) == 0)
        usleep(1000);
    unlink(sign);
}

void engine_run(struct engine *engine, struct engine_job *const *jobs, int count) {
    engine->frames += count;
    engine->runs++;
    while (engine->runs > engine->runs_allowed)
        usleep(500);
    wait_at_gate(engine->gate);
    for (int i = 0; i < count; i++) {
        if (engine->delay_ms > 0)
            usleep(1000 * (unsigned)engine->delay_ms);
        run_job(engine, jobs[i]);
    }
}

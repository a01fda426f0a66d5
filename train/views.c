#include "train/views.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "engine/models/scores.h"

enum {
    OBJECTS_PER_TURN = 6, // an image with more comes up more often,
    MAX_TURNS = 3,        // up to this many times an epoch
};

static const float GOOD_IOU = 0.5f, NEAR_IOU = 0.1f;
static const float LEAST_SPARE_PROBABILITY = 0.25f; // of a query that is no object's best

struct views {
    struct classroom *classroom;
    struct program *encode, *decode;
    struct workspace *workspaces; // by thread
    int *turns;                   // an epoch: indexes of images, shuffled
    int turn_count;
};

bool labelled_image_load(const struct coco_image *labels, struct image *image,
                         struct status *status) {
    struct buffer file = {0};
    const struct buffer *bytes = labels->bytes.data ? &labels->bytes : &file;
    bool ok = (bytes->data || file_read(labels->path, (size_t)1 << 30, &file, status)) &&
              (image_decode(bytes->data, bytes->size, INT32_MAX, image, status) ||
               FAIL_AT(status, "%s", labels->path));
    buffer_fini(&file);
    if (!ok || (image->width == labels->width && image->height == labels->height))
        return ok;
    FAIL(status, STATUS_INVALID, "%s is %dx%d when upright, but its labels say %dx%d", labels->path,
         image->width, image->height, labels->width, labels->height);
    image_fini(image);
    return false;
}

struct box view_choose_window(int image_width, int image_height, struct random *random) {
    float full_width = (float)image_width, full_height = (float)image_height;
    float side = sqrtf(full_width * full_height) * random_uniform(random, 0.65f, 1.1f);
    float stretch = expf(random_uniform(random, -0.12f, 0.12f));
    float limit = 1.35f * fminf(full_width, full_height);
    int width = (int)CLAMP(side * stretch, 1, fminf(full_width, limit));
    int height = (int)CLAMP(side / stretch, 1, fminf(full_height, limit));
    int left = random_below(random, image_width - width + 1);
    int top = random_below(random, image_height - height + 1);
    return (struct box){(float)left, (float)top, (float)(left + width), (float)(top + height)};
}

// Cuts the view's window out of the image, in a slightly different light.
static void cut(const struct view *view, const struct image *image, struct image *part,
                struct random *random) {
    uint8_t tones[3][256];
    float gain = random_uniform(random, 0.8f, 1.2f),
          gamma = expf(random_uniform(random, -0.2f, 0.2f));
    for (int c = 0; c < 3; c++) {
        float tint = random_uniform(random, 0.95f, 1.05f);
        for (int value = 0; value < 256; value++)
            tones[c][value] =
                (uint8_t)fminf(255 * gain * tint * powf((float)value / 255, gamma) + 0.5f, 255);
    }
    uint8_t *out = part->pixels;
    for (ptrdiff_t y = 0; y < part->height; y++) {
        const uint8_t *line =
            image->pixels +
            ((y + (int)view->window.top) * image->width + (int)view->window.left) * 3;
        for (ptrdiff_t x = 0; x < part->width; x++)
            for (int c = 0; c < 3; c++)
                *out++ = tones[c][line[(view->mirrored ? part->width - 1 - x : x) * 3 + c]];
    }
}

static bool draw(struct view *view, int side, struct random *random, struct image *picture,
                 struct status *status) {
    struct box window = view->window =
        view_choose_window(view->image->width, view->image->height, random);
    view->mirrored = random_below(random, 2);
    struct image image = {0}, part = {0};
    bool ok = labelled_image_load(view->image, &image, status) &&
              image_init(&part, (int)(window.right - window.left),
                         (int)(window.bottom - window.top), status);
    if (ok)
        cut(view, &image, &part, random);
    ok = ok && image_init(picture, side, side, status) && image_resize(&part, picture, status);
    image_fini(&part);
    image_fini(&image);
    return ok;
}

// The box of what the view shows of a mask, and its area, in fractions of the view.
static struct box visible_part(const struct view *view, const struct rle *mask, float *area) {
    struct box window = view->window, box = {window.right, window.bottom, window.left, window.top};
    *area = 0;
    for (struct rle_strip strip = {0}; rle_next_strip(mask, &strip);) {
        struct box piece =
            box_intersect(window, (struct box){(float)strip.x, (float)strip.top, (float)strip.x + 1,
                                               (float)strip.bottom});
        if (box_area(piece) == 0)
            continue;
        *area += box_area(piece) / box_area(window);
        box = (struct box){fminf(box.left, piece.left), fminf(box.top, piece.top),
                           fmaxf(box.right, piece.right), fmaxf(box.bottom, piece.bottom)};
    }
    float width = window.right - window.left, height = window.bottom - window.top;
    float left = (box.left - window.left) / width, right = (box.right - window.left) / width;
    return (struct box){view->mirrored ? 1 - right : left, (box.top - window.top) / height,
                        view->mirrored ? 1 - left : right, (box.bottom - window.top) / height};
}

// Pairs each detection with the object that its box fits best. Where two objects fit about as well,
// as a person and a coat may, the label decides.
static void pair_with_objects(const struct views *views, struct view *view,
                              const struct detection *detections, int count, float *fits) {
    const struct coco_set *set = views->classroom->config->set;
    for (int k = 0; k < view->image->annotation_count; k++) {
        const struct coco_annotation *truth = &view->image->annotations[k];
        const char *name = set->categories[coco_set_find_category(set, truth->category_id)].name;
        float area;
        struct box box = visible_part(view, &truth->mask, &area);
        for (int i = 0; i < count && !truth->crowd; i++) {
            float iou = box_iou(box, detections[i].box);
            const char *label = views->classroom->model.classes[detections[i].class_index].label;
            float fit = iou * (strcasecmp(label, name) == 0 ? 1 : 0.6f);
            if (iou < NEAR_IOU || fit <= fits[i])
                continue;
            fits[i] = fit;
            view->examples[i].truth = truth;
            view->examples[i].truth_area = area;
            view->examples[i].fit = iou >= GOOD_IOU ? FIT_GOOD : FIT_POOR;
        }
    }
}

static bool find_examples(const struct views *views, struct view *view, struct status *status) {
    const struct model *model = &views->classroom->model;
    struct detection *detections = calloc(model->config.queries, sizeof *detections);
    float *fits = calloc(model->config.queries, sizeof *fits);
    if (!view->examples)
        view->examples = calloc(model->config.queries, sizeof *view->examples);
    bool ok = detections && fits && view->examples;
    int count = !ok ? 0
                    : scores_detect(model, view->ports[PORT_CLASSES], view->ports[PORT_BOXES],
                                    model->config.queries,
                                    views->classroom->config->side * views->classroom->config->side,
                                    detections);
    for (int i = 0; i < count; i++)
        view->examples[i] =
            (struct example){.query = detections[i].query, .box = detections[i].box};
    pair_with_objects(views, view, detections, count, fits);

    view->example_count = 0;
    for (int i = 0; i < count; i++) {
        struct example example = view->examples[i];
        bool first = example.fit == FIT_GOOD; // detections come surest first
        for (int k = 0; first && k < view->example_count; k++)
            first = view->examples[k].fit != FIT_BEST || view->examples[k].truth != example.truth;
        example.fit = first ? FIT_BEST : example.fit;
        if (first || detections[i].probability >= LEAST_SPARE_PROBABILITY)
            view->examples[view->example_count++] = example;
    }
    free(fits);
    free(detections);
    return ok || FAIL_MEMORY(status);
}

static bool make_view(const struct views *views, int64_t number, struct view *view,
                      struct status *status) {
    struct workspace *workspace = &views->workspaces[omp_get_thread_num()];
    struct random random = random_fork(views->classroom->example_seed, number);
    view->image =
        &views->classroom->config->set->images[views->turns[number / 2 % views->turn_count]];

    const struct program *const steps[] = {views->encode, views->decode};
    struct image picture = {0};
    bool ok = draw(view, views->classroom->config->side, &random, &picture, status) &&
              program_place_outputs(steps, COUNT_OF(steps), &view->memory, view->ports, status);
    view->ports[PORT_IMAGE] = picture.pixels;
    ok = ok && program_run(views->encode, PASS_FORWARD, workspace, view->ports, status) &&
         program_run(views->decode, PASS_FORWARD, workspace, view->ports, status) &&
         find_examples(views, view, status);
    image_fini(&picture);
    return ok;
}

bool views_make_pair(const struct views *views, int64_t number, struct view pair[2],
                     struct status *status) {
    return make_view(views, 2 * number, &pair[0], status) &&
           make_view(views, 2 * number + 1, &pair[1], status);
}

void view_fini(struct view *view) {
    workspace_fini(&view->memory);
    free(view->examples);
}

const struct graph *views_graph(const struct views *views) {
    return program_graph(views->encode);
}

static bool plan_epoch(struct views *views, struct status *status) {
    const struct coco_set *set = views->classroom->config->set;
    if (!(views->turns = calloc((size_t)set->image_count * MAX_TURNS + 1, sizeof *views->turns)))
        return FAIL_MEMORY(status);
    struct random random = {views->classroom->example_seed};
    for (int i = 0; i < set->image_count; i++) {
        int objects = 0;
        for (int k = 0; k < set->images[i].annotation_count && !views->classroom->held_back[i]; k++)
            objects += !set->images[i].annotations[k].crowd;
        for (int turn = 0; turn < MAX_TURNS && turn * OBJECTS_PER_TURN < objects; turn++) {
            int place = random_below(&random, ++views->turn_count);
            views->turns[views->turn_count - 1] = views->turns[place];
            views->turns[place] = i;
        }
    }
    return views->turn_count > 0 ||
           FAIL(status, STATUS_INVALID, "the data set has no object with a mask to train on");
}

static bool prepare(struct views *views, struct status *status) {
    struct classroom *classroom = views->classroom;
    int side = classroom->config->side;
    if (!(views->workspaces = calloc(classroom->config->engine.threads, sizeof *views->workspaces)))
        return FAIL_MEMORY(status);
    struct graph *encode = model_encode_graph(&classroom->model, side, side, true);
    return (views->encode = program_create(classroom->cpu, encode, 1, status)) &&
           (views->decode = program_create(
                classroom->cpu, model_decode_graph(&classroom->model, encode, 0), 1, status)) &&
           plan_epoch(views, status);
}

struct views *views_create(struct classroom *classroom, struct status *status) {
    struct views *views = calloc(1, sizeof *views);
    if (views)
        views->classroom = classroom;
    if (views ? prepare(views, status) : FAIL_MEMORY(status))
        return views;
    views_destroy(views);
    return NULL;
}

void views_destroy(struct views *views) {
    if (!views)
        return;
    for (int i = 0; views->workspaces && i < views->classroom->config->engine.threads; i++)
        workspace_fini(&views->workspaces[i]);
    program_destroy(views->decode);
    program_destroy(views->encode);
    free(views->workspaces);
    free(views->turns);
    free(views);
}

// Where one of the sample points along an axis of the mask falls among the image's pixels.
struct point {
    size_t before, after;
    float share; // of `after`
};

enum { POINTS = 2 * HEADS_MASK_SIDE };

// `begin` and `end` are fractions of the view, which shows the pixels from `low` to `high`. Past
// the view's edge the edge repeats, as it does in the heads' crops.
static void place_points(struct point points[POINTS], float begin, float end, float low,
                         float high) {
    for (int i = 0; i < POINTS; i++) {
        float along = begin + (end - begin) * ((float)i + 0.5f) / POINTS;
        float pixel = fminf(fmaxf(low + along * (high - low) - 0.5f, low), high - 1);
        points[i] = (struct point){(size_t)pixel, (size_t)ceilf(pixel), pixel - floorf(pixel)};
    }
}

bool view_draw_truth(const struct view *view, const struct rle *truth, struct box window,
                     float cells[HEADS_MASK_CELLS], struct status *status) {
    uint8_t *columns = malloc((size_t)truth->width * truth->height);
    if (!columns)
        return FAIL_MEMORY(status);
    rle_to_columns(truth, columns);

    struct point xs[POINTS], ys[POINTS];
    place_points(xs, view->mirrored ? 1 - window.left : window.left,
                 view->mirrored ? 1 - window.right : window.right, view->window.left,
                 view->window.right);
    place_points(ys, window.top, window.bottom, view->window.top, view->window.bottom);
    memset(cells, 0, HEADS_MASK_CELLS * sizeof *cells);
    for (int x = 0; x < POINTS; x++) {
        const uint8_t *a = columns + xs[x].before * truth->height,
                      *b = columns + xs[x].after * truth->height;
        for (int y = 0; y < POINTS; y++) {
            size_t up = ys[y].before, down = ys[y].after;
            float upper = (float)a[up] + (float)(b[up] - a[up]) * xs[x].share;
            float lower = (float)a[down] + (float)(b[down] - a[down]) * xs[x].share;
            cells[y / 2 * HEADS_MASK_SIDE + x / 2] += (upper + (lower - upper) * ys[y].share) / 4;
        }
    }
    free(columns);
    return true;
}

struct box view_jitter(struct box box, float share, struct random *random) {
    float across = (box.right - box.left) * share, down = (box.bottom - box.top) * share;
    box.left += across * random_normal(random);
    box.top += down * random_normal(random);
    box.right += across * random_normal(random);
    box.bottom += down * random_normal(random);
    return box;
}

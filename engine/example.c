// A picture has the scale at which the network sees its frame by default, unless the object would
// then be too large for a view.
#include "engine/example.h"

#include <math.h>
#include <string.h>

enum { USUAL_SHORT_SIDE = 480, PADDING_GREY = 116 };

static const float MOST_OBJECT_SIDE = 256;                          // in a picture's pixels
static const float SMALLER = 0.65f, LARGER = 1.6f, SMALLEST = 0.4f; // the other views' scales
static const float MOST_VIEW_SHARE = 0.9f;                          // that an object may fill

static float longer_side(struct box box, float width, float height) {
    return fmaxf((box.right - box.left) * width, (box.bottom - box.top) * height);
}

// Along one axis: a run of pixels around an object, within the image. The object's edges become
// fractions of the run.
static void surround(float *low, float *high, int pixels, float share, int *first, int *count) {
    *count = CLAMP((int)ceilf(share * (float)pixels), 1, pixels);
    *first =
        CLAMP((int)lroundf((*low + *high) / 2 * (float)pixels) - *count / 2, 0, pixels - *count);
    *low = fmaxf((*low * (float)pixels - (float)*first) / (float)*count, 0);
    *high = fminf((*high * (float)pixels - (float)*first) / (float)*count, 1);
}

bool example_cut(const struct image *image, int width, int height, struct box *box,
                 struct image *picture, struct status *status) {
    float scale = fminf((float)USUAL_SHORT_SIDE / (float)MIN(width, height),
                        2.0f * USUAL_SHORT_SIDE / (float)MAX(width, height));
    scale = fminf(scale, MOST_OBJECT_SIDE / longer_side(*box, (float)width, (float)height));
    float across = scale * (float)width, down = scale * (float)height;
    if (!(fminf((box->right - box->left) * across, (box->bottom - box->top) * down) >=
          EXAMPLE_LEAST_BOX))
        return FAIL(status, STATUS_INVALID,
                    "the object is too small or too thin to learn from; show it from nearer");
    int left, top, columns, rows;
    surround(&box->left, &box->right, image->width, EXAMPLE_MAX_SIDE / across, &left, &columns);
    surround(&box->top, &box->bottom, image->height, EXAMPLE_MAX_SIDE / down, &top, &rows);
    across *= (float)columns / (float)image->width;
    down *= (float)rows / (float)image->height;
    return image_init(picture, MIN((int)lroundf(across), EXAMPLE_MAX_SIDE),
                      MIN((int)lroundf(down), EXAMPLE_MAX_SIDE), status) &&
           image_cut(image, (int[]){left, top, columns, rows}, picture, status);
}

// Where a picture's edge goes in a view, so that the object is near the middle.
static int offset_for(float low, float high, int pixels) {
    int spare = EXAMPLE_VIEW_SIDE - pixels;
    int centred = (int)lroundf((EXAMPLE_VIEW_SIDE - (low + high) * (float)pixels) / 2);
    return spare >= 0 ? spare / 2 : CLAMP(centred, spare, 0);
}

static struct box place(struct box box, const struct image *scaled, int left, int top,
                        bool mirrored) {
    float width = (float)scaled->width, height = (float)scaled->height, side = EXAMPLE_VIEW_SIDE;
    box = (struct box){
        ((float)left + box.left * width) / side, ((float)top + box.top * height) / side,
        ((float)left + box.right * width) / side, ((float)top + box.bottom * height) / side};
    return mirrored ? (struct box){1 - box.right, box.top, 1 - box.left, box.bottom} : box;
}

static bool make_view(struct image *view, struct sitting *sitting, const struct image *picture,
                      struct box box, float scale, bool mirrored, struct status *status) {
    enum { SIDE = EXAMPLE_VIEW_SIDE };
    struct image scaled = {0};
    bool ok = image_init(&scaled, (int)ceilf(scale * (float)picture->width),
                         (int)ceilf(scale * (float)picture->height), status) &&
              image_resize(picture, &scaled, status) && image_init(view, SIDE, SIDE, status);
    if (ok) {
        int left = offset_for(box.left, box.right, scaled.width);
        int top = offset_for(box.top, box.bottom, scaled.height);
        memset(view->pixels, PADDING_GREY, (size_t)SIDE * SIDE * 3);
        for (ptrdiff_t y = MAX(top, 0); y < MIN(top + scaled.height, SIDE); y++)
            for (ptrdiff_t x = MAX(left, 0); x < MIN(left + scaled.width, SIDE); x++)
                memcpy(view->pixels + (y * SIDE + (mirrored ? SIDE - 1 - x : x)) * 3,
                       scaled.pixels + ((y - top) * scaled.width + x - left) * 3, 3);
        struct box all = {0, 0, 1, 1};
        sitting->object = place(box, &scaled, left, top, mirrored);
        sitting->picture = box_intersect(place(all, &scaled, left, top, mirrored), all);
    }
    image_fini(&scaled);
    return ok;
}

bool example_views_init(struct example_views *views, const struct image *picture, struct box box,
                        const struct engine_info *model, struct study studies[EXAMPLE_VIEWS],
                        struct status *status) {
    bool has_room = LARGER * longer_side(box, (float)picture->width, (float)picture->height) <=
                    MOST_VIEW_SHARE * EXAMPLE_VIEW_SIDE;
    const float scales[EXAMPLE_VIEWS] = {1, SMALLER, has_room ? LARGER : SMALLEST};
    for (int i = 0; i < EXAMPLE_VIEWS; i++) {
        if (!make_view(&views->images[i], &views->sittings[i], picture, box, scales[i],
                       i == 1 || scales[i] > 1, status))
            return false;
        views->jobs[i] = (struct engine_job){.image = &views->images[i],
                                             .min_score = model->min_score,
                                             .sitting = &views->sittings[i],
                                             .study = &studies[i]};
    }
    return true;
}

bool example_views_check(const struct example_views *views, struct status *status) {
    for (int i = 0; i < EXAMPLE_VIEWS; i++) {
        if (views->jobs[i].status.code != STATUS_OK) {
            *status = views->jobs[i].status;
            return false;
        }
    }
    return true;
}

void example_views_fini(struct example_views *views) {
    for (int i = 0; i < EXAMPLE_VIEWS; i++) {
        image_fini(&views->images[i]);
        engine_job_fini(&views->jobs[i]);
    }
}

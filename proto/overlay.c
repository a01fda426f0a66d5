// A mask's edge is a staircase. Blurred, the mask becomes a smooth slope whose height at a pixel
// tells the distance to the edge, to a fraction of a pixel, and a table turns that height into the
// opacity of the outline and of a faint shadow that sets it off. The tint keeps to the mask's own
// pixels, so that no thin part is lost. The work is confined to the mask's box.
#include "proto/overlay.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/overlay_label.h"

enum {
    MAX_RADIUS = 7, // four sums of 2 x 7 + 1 values still fit 16 bits
    LEVELS = 1024,
    TINT_ALPHA = 97,
    SHADOW_ALPHA = 80,
};

// What a frame's size decides.
struct brush {
    int radius;    // of one box filter; the blur is two of them each way
    uint32_t full; // the blurred height deep inside a mask
    uint8_t line_alpha[LEVELS + 1], shadow_alpha[LEVELS + 1];
};

// A mask's box with a margin, which may reach outside the frame.
struct plane {
    int left, top, width, height;
    uint16_t *heights, *spare; // each height x width
};

// The signed distance, positive inside, at which the blur leaves `level` of 0 .. 1 beside a
// straight edge. Two box filters make a tent, whose integral is a parabola on each side.
static float distance_at(float level, int radius) {
    float reach = (float)(2 * radius + 1);
    return level < 0.5f ? reach * (sqrtf(2 * level) - 1) : reach * (1 - sqrtf(2 * (1 - level)));
}

static void brush_init(struct brush *brush, const struct image *image) {
    // A line under two pixels wide would lose its colour in a 4:2:0 video.
    float line_width = CLAMP(sqrtf((float)image->width * image->height) / 370, 2, 12);
    *brush = (struct brush){.radius = CLAMP((int)roundf(line_width * 0.55f), 1, MAX_RADIUS)};
    brush->full = (uint32_t)pow(2 * brush->radius + 1, 4);
    for (int level = 1; level < LEVELS; level++) {
        float distance = distance_at((float)level / LEVELS, brush->radius);
        // The line lies mostly inside, so that two masks that touch both show theirs.
        float line = CLAMP(line_width / 2 + 0.5f - fabsf(distance - line_width / 4), 0, 1);
        float fade = MAX(1 + distance / (1.4f * line_width), 0);
        brush->line_alpha[level] = (uint8_t)roundf(line * 255);
        brush->shadow_alpha[level] = distance > 0 ? 0 : (uint8_t)roundf(fade * SHADOW_ALPHA);
    }
}

// Sums each value with `radius` neighbours on each side, `step` apart. The plane's margin is wide
// enough to treat it as one long row, whose ends stay zero.
static void box_filter(const uint16_t *restrict in, uint16_t *restrict out, ptrdiff_t size,
                       ptrdiff_t step, int radius) {
    enum { CHUNK = 4096 };
    for (ptrdiff_t start = radius * step, end = size - start; start < end; start += CHUNK) {
        ptrdiff_t stop = MIN(start + CHUNK, end);
        memcpy(out + start, in + start, (size_t)(stop - start) * sizeof *out);
        for (ptrdiff_t offset = step; offset <= radius * step; offset += step) {
#pragma omp simd
            for (ptrdiff_t i = start; i < stop; i++)
                out[i] += in[i - offset] + in[i + offset];
        }
    }
}

static void stamp_mask(struct plane *plane, const struct rle *mask) {
    for (struct rle_strip strip = {0}; rle_next_strip(mask, &strip);)
        for (ptrdiff_t y = strip.top; y < strip.bottom; y++)
            plane->heights[(y - plane->top) * plane->width + strip.x - plane->left] = 1;
}

static void tint_plane(struct image *image, const struct plane *plane, uint32_t color) {
    const uint16_t *inside = plane->heights;
    for (ptrdiff_t y = plane->top; y < plane->top + plane->height; y++)
        for (ptrdiff_t x = plane->left; x < plane->left + plane->width; x++)
            if (*inside++)
                overlay_blend(image->pixels + (y * image->width + x) * 3, color, TINT_ALPHA);
}

static void blur_plane(struct plane *plane, int radius) {
    ptrdiff_t size = (ptrdiff_t)plane->width * plane->height;
    for (int pass = 0; pass < 2; pass++) {
        box_filter(plane->heights, plane->spare, size, 1, radius);
        box_filter(plane->spare, plane->heights, size, plane->width, radius);
    }
}

static void outline_plane(struct image *image, const struct plane *plane, const struct brush *brush,
                          uint32_t color) {
    uint32_t to_level = ((uint32_t)LEVELS << 16) / brush->full;
    int left = MAX(plane->left, 0), right = MIN(plane->left + plane->width, image->width);
    int bottom = MIN(plane->top + plane->height, image->height);
    for (ptrdiff_t y = MAX(plane->top, 0); y < bottom; y++) {
        const uint16_t *heights = plane->heights + (y - plane->top) * plane->width;
        uint8_t *pixel = image->pixels + (y * image->width + left) * 3;
        for (int x = left; x < right; x++, pixel += 3) {
            uint32_t level = (heights[x - plane->left] * to_level) >> 16;
            if (brush->shadow_alpha[level])
                overlay_blend(pixel, 0, brush->shadow_alpha[level]);
            if (brush->line_alpha[level])
                overlay_blend(pixel, color, brush->line_alpha[level]);
        }
    }
}

static bool draw_mask(struct image *image, const struct overlay_object *object,
                      const struct brush *brush, struct status *status) {
    assert(object->mask->width == image->width && object->mask->height == image->height);
    struct box box = rle_box(object->mask);
    int margin = 3 * brush->radius; // two for the blur to spread, one for the filter to read
    struct plane plane = {.left = (int)box.left - margin,
                          .top = (int)box.top - margin,
                          .width = (int)(box.right - box.left) + 2 * margin,
                          .height = (int)(box.bottom - box.top) + 2 * margin};
    size_t size = (size_t)plane.width * plane.height;
    plane.heights = calloc(2 * size, sizeof *plane.heights);
    if (!plane.heights)
        return FAIL_MEMORY(status);
    plane.spare = plane.heights + size;
    uint32_t color = overlay_color(object->track_id);
    stamp_mask(&plane, object->mask);
    tint_plane(image, &plane, color);
    blur_plane(&plane, brush->radius);
    outline_plane(image, &plane, brush, color);
    free(plane.heights);
    return true;
}

bool overlay_draw(struct image *image, const struct overlay_object *objects, int count,
                  struct status *status) {
    struct brush brush;
    brush_init(&brush, image);
    for (int i = 0; i < count; i++)
        if (!draw_mask(image, &objects[i], &brush, status))
            return false;
    return overlay_draw_labels(image, objects, count, status);
}

#include "proto/coco_mask.h"

#include <stdlib.h>

#include "proto/polygon.h"

static bool read_polygon(struct rle *rle, int width, int height, const json_t *polygon,
                         struct status *status) {
    size_t count = json_array_size(polygon);
    double *corners = calloc(count + 1, sizeof *corners);
    if (!corners)
        return FAIL_MEMORY(status);

    bool ok = json_is_array(polygon) && count % 2 == 0;
    for (size_t i = 0; ok && i < count; i++) {
        ok = json_is_number(json_array_get(polygon, i));
        corners[i] = json_number_value(json_array_get(polygon, i));
    }
    ok = ok ? polygon_fill(rle, width, height, corners, count / 2, status)
            : FAIL(status, STATUS_INVALID, "polygons must have the form [[x1, y1, x2, y2, ...]]");
    free(corners);
    return ok;
}

// Joins polygons first .. end - 1 by halves, so that very many parts do not take quadratic time.
static bool read_polygons(struct rle *rle, int width, int height, const json_t *polygons,
                          size_t first, size_t end, struct status *status) {
    if (end - first == 1)
        return read_polygon(rle, width, height, json_array_get(polygons, first), status);

    size_t middle = first + (end - first) / 2;
    struct rle a = {0}, b = {0};
    bool ok = read_polygons(&a, width, height, polygons, first, middle, status) &&
              read_polygons(&b, width, height, polygons, middle, end, status) &&
              rle_union(rle, &a, &b, status);
    rle_fini(&a);
    rle_fini(&b);
    return ok;
}

static bool read_runs(struct rle *rle, int width, int height, const json_t *counts,
                      struct status *status) {
    size_t count = json_array_size(counts);
    uint32_t *runs = calloc(count + 1, sizeof *runs);
    if (!runs)
        return FAIL_MEMORY(status);

    bool ok = json_is_array(counts);
    for (size_t i = 0; ok && i < count; i++) {
        const json_t *item = json_array_get(counts, i);
        double run = json_number_value(item);
        runs[i] = (uint32_t)CLAMP(run, 0, UINT32_MAX);
        ok = json_is_number(item) && runs[i] == run;
    }
    ok = ok ? rle_from_runs(rle, width, height, runs, count, status)
            : FAIL(status, STATUS_INVALID, "\"counts\" must be a string or a list of run lengths");
    free(runs);
    return ok;
}

bool coco_mask_read(struct rle *rle, int width, int height, const json_t *segmentation,
                    struct status *status) {
    *rle = (struct rle){0};
    if (json_array_size(segmentation) > 0)
        return read_polygons(rle, width, height, segmentation, 0, json_array_size(segmentation),
                             status);
    if (!json_is_object(segmentation))
        return FAIL(status, STATUS_INVALID,
                    "\"segmentation\" holds no polygons or RLE, and a box alone is not a mask");

    const json_t *size = json_object_get(segmentation, "size");
    if (json_number_value(json_array_get(size, 0)) != height ||
        json_number_value(json_array_get(size, 1)) != width)
        return FAIL(status, STATUS_INVALID,
                    "the mask's \"size\" must be the image's height and width, [%d, %d]", height,
                    width);
    const json_t *counts = json_object_get(segmentation, "counts");
    if (json_is_string(counts))
        return rle_from_string(rle, width, height, json_string_value(counts),
                               json_string_length(counts), status);
    return read_runs(rle, width, height, counts, status);
}

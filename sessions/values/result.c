#include "sessions/values/result.h"

#include <stdlib.h>

#include "proto/outline.h"
#include "proto/overlay.h"
#include "sessions/values/json.h"

void result_fini(struct result *result) {
    for (int i = 0; i < result->instance_count; i++)
        rle_fini(&result->instances[i].mask);
    free(result->instances);
    free(result->started);
    free(result->ended);
    json_decref(result->events);
    json_decref(result->counts);
    *result = (struct result){0};
}

void result_add(struct result *result, int64_t track_id, const struct engine_class *class,
                float score, struct rle *mask) {
    struct box box = rle_box(mask);
    result->instances[result->instance_count++] = (struct result_instance){
        .track_id = track_id,
        .class_id = class->id,
        .label = class->label,
        .score = score,
        .box = {(int)box.left, (int)box.top, (int)(box.right - box.left),
                (int)(box.bottom - box.top)},
        .area = rle_area(mask),
        .mask = *mask,
    };
    *mask = (struct rle){0};
}

bool result_draw(const struct result *result, struct image *image, struct status *status) {
    struct overlay_object *objects = calloc((size_t)result->instance_count + 1, sizeof *objects);
    struct rle *masks = calloc((size_t)result->instance_count + 1, sizeof *masks);
    bool ok = (objects && masks) || FAIL_MEMORY(status);
    int count = 0;
    for (int i = 0; ok && i < result->instance_count; i++) {
        const struct result_instance *instance = &result->instances[i];
        ok = rle_shrink(&masks[i], &instance->mask, image->width, image->height, status);
        if (ok && rle_area(&masks[i]) > 0)
            objects[count++] = (struct overlay_object){instance->track_id, instance->label,
                                                       instance->score, &masks[i]};
    }
    ok = ok && overlay_draw(image, objects, count, status);
    for (int i = 0; masks && i < result->instance_count; i++)
        rle_fini(&masks[i]);
    free(masks);
    free(objects);
    return ok;
}

static json_t *describe_rle(const struct rle *mask) {
    struct buffer counts = {0};
    rle_to_string(mask, &counts);
    json_t *text = counts.failed ? NULL : json_stringn_nocheck((char *)counts.data, counts.size);
    buffer_fini(&counts);
    return json_pack("{s:[ii], s:o}", "size", mask->height, mask->width, "counts", text);
}

static json_t *describe_polygons(const struct rle *mask) {
    struct outline outline;
    struct status no_memory;
    if (!outline_trace(&outline, mask, &no_memory))
        return NULL;
    json_t *polygons = json_array();
    for (size_t i = 0; i < outline.polygon_count; i++) {
        const struct outline_polygon *polygon = &outline.polygons[i];
        json_t *points = json_array();
        for (size_t k = 0; k < polygon->point_count; k++) {
            points = json_push(points, json_plain_number(polygon->points[k].x));
            points = json_push(points, json_plain_number(polygon->points[k].y));
        }
        polygons =
            json_push(polygons, json_pack("{s:o, s:b}", "points", points, "hole", polygon->hole));
    }
    outline_fini(&outline);
    return polygons;
}

json_t *result_describe_instance(const struct result_instance *instance, enum mask_format format) {
    const int *box = instance->box;
    json_t *object = json_object();
    if (instance->track_id > 0)
        object = json_put(object, "track_id", json_integer(instance->track_id));
    object = json_put(object, "class_id", json_class_id(instance->class_id));
    object = json_put(object, "label", json_string(instance->label));
    object = json_put(object, "score", json_real(round_to(instance->score, RESULT_SCORE_DECIMALS)));
    object = json_put(object, "box", json_pack("[iiii]", box[0], box[1], box[2], box[3]));
    object = json_put(object, "area", json_integer(instance->area));
    if (format == MASK_FORMAT_RLE)
        return json_put(object, "mask", describe_rle(&instance->mask));
    if (format == MASK_FORMAT_POLYGON)
        return json_put(object, "polygons", describe_polygons(&instance->mask));
    return object;
}

static json_t *describe_ids(const int64_t *ids, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        list = json_push(list, json_integer(ids[i]));
    return list;
}

static json_t *describe_timing(const struct result_timing *timing) {
    return json_pack("{s:f, s:f, s:f, s:f}", "decode", round_to(timing->decode_ms, 2), "queue",
                     round_to(timing->queue_ms, 2), "model", round_to(timing->model_ms, 2), "total",
                     round_to(timing->total_ms, 2));
}

bool result_write_json(const struct result *result, const char *session, enum mask_format format,
                       struct buffer *json, struct status *status) {
    json_t *instances = json_array();
    for (int i = 0; i < result->instance_count; i++)
        instances = json_push(instances, result_describe_instance(&result->instances[i], format));

    json_t *object = json_object();
    if (session) {
        object = json_put(object, "session", json_string(session));
        object = json_put(object, "frame", json_frame_number(result->frame));
        object = result->skipped
                     ? json_put(object, "skipped", json_true())
                     : json_put(object, "time_ms", json_plain_number(round_to(result->time_ms, 3)));
    }
    object = json_put(object, "width", json_integer(result->width));
    object = json_put(object, "height", json_integer(result->height));
    object = json_put(object, "instances", instances);
    if (session) {
        object = json_put(object, "started", describe_ids(result->started, result->started_count));
        object = json_put(object, "ended", describe_ids(result->ended, result->ended_count));
        object = json_put(object, "keyframe", json_boolean(!result->skipped && !result->carried));
        object = json_put(object, "truncated", json_boolean(result->truncated));
    }
    if (result->events)
        object = json_join(
            object, json_pack("{s:O, s:O}", "events", result->events, "counts", result->counts));
    object = json_put(object, "timing_ms", describe_timing(&result->timing));
    return json_write(object, json, status);
}

#include "tests/support/film.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#include "tests/support/rig.h"

static const struct engine_class classes[] = {{1, "person"}, {3, "car"}, {18, "dog"}};

const struct engine_info film_model = {
    .heads = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef",
    .classes = classes,
    .class_count = COUNT_OF(classes),
    .min_score = 0.5f,
    .has_track_queries = true,
    .has_unknown = true};

struct film film_start(enum tracker_kind tracker) {
    struct film film = {.step_ms = 40};
    state_init(&film.state, &film_model);
    film_set(&film, (const char *[]){"{'tracker': 'match'}", "{'tracker': 'iou'}",
                                     "{'tracker': 'rovis'}"}[tracker]);
    return film;
}

void film_end(struct film *film) {
    state_fini(&film->state);
    result_fini(&film->result);
}

void film_set(struct film *film, const char *changes) {
    struct status status;
    json_t *object = json_of(changes);
    cr_assert(options_apply(&film->state.options, object, OPTIONS_SESSION, &film_model, &status),
              "%s", status.detail);
    json_decref(object);
}

// As instance.track.
static int place_of(const struct inquiry *inquiry, int track_id) {
    for (int i = 0; i < inquiry->count; i++)
        if (inquiry->track_ids[i] == track_id)
            return i + 1;
    return 0;
}

static struct instance instance_of(struct thing thing, const struct inquiry *inquiry,
                                   float *logit) {
    struct box box = {(float)thing.x / FILM_SIDE, (float)thing.y / FILM_SIDE,
                      (float)(thing.x + thing.width) / FILM_SIDE,
                      (float)(thing.y + thing.height) / FILM_SIDE};
    *logit = thing.logit != 0 ? thing.logit : 1;
    struct instance instance = {.class_index = thing.class_index,
                                .score = thing.score > 0 ? thing.score : 0.9f,
                                .box = box,
                                .mask = {box, 1, 1, logit},
                                .query = {(float)thing.look, 1.0f / 3},
                                .track = place_of(inquiry, thing.track_id)};
    instance.embedding[thing.look] = 1;
    return instance;
}

const char *film_shoot(struct film *film, const struct thing *things, size_t count) {
    struct state *state = &film->state;
    struct order_claim claim = {
        .frame = -1, .has_time = true, .time_ms = state->order.last_time_ms + film->step_ms};
    struct order_step step =
        order_accept(&state->order, &claim, (struct digest){0}, &state->options);
    struct status status;
    struct inquiry inquiry;
    if (!inquiry_init(&inquiry, &state->tracks, step, &state->options, &status))
        cr_assert_fail("%s", status.detail);
    struct instance instances[FILM_MOST];
    float logits[FILM_MOST];
    struct tracker_input input = {.instances = instances,
                                  .width = FILM_SIDE,
                                  .height = FILM_SIDE,
                                  .step = step,
                                  .options = &state->options,
                                  .model = &film_model,
                                  .inquiry = &inquiry};
    for (size_t i = 0; i < count; i++)
        if (!things[i].track_id || place_of(&inquiry, things[i].track_id))
            instances[input.instance_count++] = instance_of(things[i], &inquiry, &logits[i]);
    struct tracks after;
    result_fini(&film->result);
    if (!tracker_step(&state->tracks, &input, &after, &film->result, &status))
        cr_assert_fail("%s", status.detail); // a passing assertion costs more than a frame
    inquiry_fini(&inquiry);
    tracks_fini(&state->tracks);
    state->tracks = after;

    static char text[FILM_MOST * 16];
    text[0] = '\0';
    for (int i = 0; i < film->result.instance_count; i++)
        sprintf(text + strlen(text), "%d@%d ", (int)film->result.instances[i].track_id,
                film->result.instances[i].box[0]);
    return text;
}

void film_pause(struct film *film, int frames) {
    for (int i = 0; i < frames; i++)
        cr_assert_str_eq(film_shoot(film, NULL, 0), "");
}

struct buffer film_encode(const struct film *film) {
    struct buffer bytes = {0};
    struct status status;
    cr_assert(state_encode(&film->state, &film_model, &bytes, &status), "%s", status.detail);
    return bytes;
}

void film_reload(struct film *film, const struct engine_info *reader) {
    struct status status;
    struct buffer bytes = film_encode(film);
    state_fini(&film->state);
    cr_assert(state_decode(&film->state, bytes.data, bytes.size, reader, &status));
    buffer_fini(&bytes);
}

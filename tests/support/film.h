// A session's state and its tracker, fed with rectangles that are made up.
#pragma once

#include "sessions/state.h"
#include "sessions/tracking/tracker.h"

enum { FILM_SIDE = 200, FILM_MOST = 12 };
enum { PERSON, CAR, DOG }; // by class index

extern const struct engine_info film_model;

// A rectangle in pixels. Things of one `look` have one embedding, and one query.
struct thing {
    int x, y, width, height;
    int look, class_index;
    float score, logit; // 0.9 and 1 unless given
    int track_id;       // the track whose query finds it, if that is asked; 0 for a static query
};

struct film {
    struct state state;
    struct result result; // of the last frame
    double step_ms;
};

struct film film_start(enum tracker_kind tracker);
void film_end(struct film *film);

// Changes options, given as JSON with ' for ".
void film_set(struct film *film, const char *changes);

// Things come by falling score. Returns the ids listed, with their x, as in "1@10 2@50 ".
const char *film_shoot(struct film *film, const struct thing *things, size_t count);

#define THINGS(...) ((const struct thing[]){__VA_ARGS__})
#define SHOOT(film, ...) film_shoot(film, THINGS(__VA_ARGS__), COUNT_OF(THINGS(__VA_ARGS__)))
#define THING(left, ...)                                                                           \
    { .x = (left), .y = 50, .width = 20, .height = 40, __VA_ARGS__ }

// Shoots empty frames.
void film_pause(struct film *film, int frames);

struct buffer film_encode(const struct film *film);

// Stores the state, and reads it back under the model `reader`.
void film_reload(struct film *film, const struct engine_info *reader);

// A service on the stand-in engine, with its own loop, and ways to wait for its answers.
#pragma once

#include "sessions/service.h"
#include "tests/support/blob_engine.h"

enum { PAINT_RED = 0xff0000, PAINT_GREEN = 0x00ff00, PAINT_BLUE = 0x0000ff };
enum { PAINT_YELLOW = 0xffff00, PAINT_FAULT = 0xff00ff };

// A rectangle on black. One with no width is not drawn.
struct patch {
    int colour, x, y, width, height;
};

// A picture of up to three patches; 96 x 64 unless it says otherwise.
struct scene {
    struct patch patches[3];
    int width, height;
};

struct answer {
    bool done;
    int place; // among the rig's answers, from 1
    struct reply reply;
    json_t *json;
    struct image image; // what was sent
    struct rig *rig;
    struct answer *older;
};

// It owns every answer until rig_close.
struct rig {
    uv_loop_t loop;
    struct engine *engine;
    struct service *service;
    const char *owner; // of the requests that follow
    struct answer *answers;
    int answered;
};

struct rig *rig_open(const char *state, struct service_limits limits);

// Drains the service, and checks that no byte is left reserved and that the loop closes.
void rig_close(struct rig *rig);

// A new answer, and who fills it in.
struct reply_to rig_expect(struct rig *rig, struct answer **answer);

struct answer *rig_wait(struct answer *answer);
void rig_idle(struct rig *rig, int ms);

// Runs the loop until the engine has begun this many runs.
void rig_wait_for_runs(struct rig *rig, int runs);

// These wait for the answer. Options are JSON, with ' for ". rig_create asserts success, and sets
// `size` so that scenes of the usual size are not resized.
struct answer *rig_put(struct rig *rig, const char *id, const char *options);
struct answer *rig_create(struct rig *rig, const char *id, const char *options);
struct answer *rig_call(struct rig *rig,
                        void (*call)(struct service *, const char *, const char *, struct reply_to),
                        const char *id);

// Sends a scene with parameters such as "frame=2&after=1". rig_frame also waits.
struct answer *rig_send(struct rig *rig, const char *id, struct scene scene, const char *format,
                        ...) __attribute__((format(printf, 4, 5)));
#define rig_frame(...) rig_wait(rig_send(__VA_ARGS__))

struct image scene_paint(struct scene scene);

// Parses JSON with ' for ".
json_t *json_of(const char *text);

// Waits for an answer, and checks that it succeeded and holds the members given. Objects are
// compared by those members alone, at any depth.
#define expect_json(answer, ...) answer_check_json(answer, __LINE__, __VA_ARGS__)
void answer_check_json(struct answer *answer, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// Waits for an answer, and checks its failure. `code` may be NULL.
#define expect_failure(answer, status, code) answer_check_failure(answer, __LINE__, status, code)
void answer_check_failure(struct answer *answer, int line, enum status_code status,
                          const char *code);

// A new folder under $TMPDIR, and its removal.
char *folder_create(void);
void folder_destroy(char *folder);

// The routes that answer with pictures: a session's moving preview, and a track's thumbnail.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "server/handlers.h"
#include "server/stream.h"
#include "sessions/preview.h"

#define BOUNDARY "picture"

enum { MAX_FPS = 1000 };

struct screen {
    struct viewer viewer;
    struct service *service;
    struct request *request;
    struct stream *stream;
    double interval_ms, due_ms;
};

static bool wants_picture(void *context) {
    const struct screen *screen = context;
    return stream_has_room(screen->stream) && clock_steady_ms() >= screen->due_ms;
}

// A browser shows a part only once the next boundary has come, so each brings that along.
static void show_picture(const struct buffer *jpeg, void *context) {
    static const char end[] = "\r\n--" BOUNDARY "\r\n";
    struct screen *screen = context;
    char headers[80];
    int length = snprintf(headers, sizeof headers,
                          "Content-Type: image/jpeg\r\nContent-Length: %zu\r\n\r\n", jpeg->size);
    stream_add(screen->stream, headers, (size_t)length);
    stream_add(screen->stream, jpeg->data, jpeg->size);
    stream_add(screen->stream, end, strlen(end));
    // Frames do not come on the beat, so one that is late lets the next be early.
    screen->due_ms =
        MAX(screen->due_ms + screen->interval_ms, clock_steady_ms() + screen->interval_ms / 2);
}

static void end_screen(void *context) {
    struct screen *screen = context;
    preview_leave(&screen->viewer);
    stream_end(screen->stream, NULL, 0);
    free(screen);
}

static void on_session_found(struct reply *reply, void *context) {
    static const char first[] = "--" BOUNDARY "\r\n";
    struct screen *screen = context;
    // With no backlog allowed, a viewer is ready only once the last picture has left.
    struct stream_writer writer = {.stop = end_screen, .context = screen};
    if (reply_check(reply, screen->request))
        screen->stream =
            stream_open(screen->request, "multipart/x-mixed-replace; boundary=" BOUNDARY, writer);
    if (!screen->stream) {
        free(screen);
        return;
    }
    stream_add(screen->stream, first, strlen(first));
    preview_join(screen->service, &screen->viewer);
}

void handle_preview(const struct call *call) {
    int max_fps = 0;
    if (!call_read_count(call, "max_fps", call_parameter(call, "max_fps"), MAX_FPS, &max_fps))
        return;
    // It would stay blank. A 404 lets a proxy try the next replica without marking this one down.
    if (cameras_is_elsewhere(call->api->cameras, call->owner, call->id)) {
        problem_refuse(call->request, STATUS_NOT_FOUND, "camera_elsewhere",
                       "another replica reads this camera, and only that one has its preview");
        return;
    }
    struct screen *screen = call_allocate(call, sizeof *screen);
    if (!screen)
        return;
    *screen = (struct screen){.viewer = {.key = call_key(call),
                                         .wants = wants_picture,
                                         .show = show_picture,
                                         .ended = end_screen,
                                         .context = screen},
                              .service = call->api->service,
                              .request = call->request,
                              .interval_ms = max_fps > 0 ? 1e3 / max_fps : 0};
    service_get(screen->service, call->owner, call->id,
                (struct reply_to){on_session_found, screen});
}

static void on_thumbnail(struct reply *reply, void *request) {
    if (!reply_check(reply, request))
        return;
    request_reply(request, 200, "image/jpeg", &reply->json);
    request_add_header(request, "Cache-Control", "no-store"); // a better one may replace it
}

void handle_thumbnail(const struct call *call) {
    int track_id = 0;
    if (call_read_count(call, "the track", call->item, INT_MAX, &track_id))
        service_thumbnail(call->api->service, call->owner, call->id, track_id,
                          (struct reply_to){on_thumbnail, call->request});
}

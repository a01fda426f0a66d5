// A video in, and its results out as they come. The session is checked before the upload and
// again after it, but locked only then, so an upload that stalls holds up nobody. The file is
// opened on libuv's pool. A reader that is slow stops the feeder, so no result is lost and none
// piles up.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/json_parse.h"
#include "proto/multipart.h"
#include "server/handlers.h"
#include "server/stream.h"
#include "sessions/feeder.h"
#include "sessions/lock.h"
#include "sessions/values/order.h"

enum { MAX_BACKLOG_BYTES = 256 << 10 };

struct upload {
    const struct api *api;
    struct request *request; // until it is answered
    struct service_lock lock;
    char restart[SERVICE_MAX_NAME + 1];
    struct feeder_config feeding;

    // The pool's while the file is being opened or closed.
    uv_work_t work;
    int file;
    struct video_limits limits;
    struct status opening;

    struct feeder *feeder;
    struct stream *stream; // NULL once the last line is written
    int64_t frames;        // whose results were written
    struct reply refusal;  // of a frame; it is told once the session is free again
    bool draining;
};

static void close_video(uv_work_t *work) {
    struct upload *upload = work->data;
    footage_destroy(upload->feeding.footage);
    close(upload->file);
}

static void on_closed(uv_work_t *work, int cancelled) {
    (void)cancelled;
    free(work->data);
}

static void dispose(struct upload *upload) {
    feeder_destroy(upload->feeder);
    service_unlock(upload->api->service, &upload->lock);
    uv_queue_work(upload->api->loop, &upload->work, close_video, on_closed);
}

// Takes over `last`, the document for the last line.
static void end_stream(struct upload *upload, json_t *last) {
    struct buffer line = {0};
    struct status ignored;
    if (json_write(json_put(last, "frames", json_integer(upload->frames)), &line, &ignored)) {
        stream_add(upload->stream, line.data, line.size);
        stream_end(upload->stream, "\n", 1);
    } else {
        stream_cut(upload->stream);
    }
    buffer_fini(&line);
    upload->stream = NULL;
}

static struct problem problem_of_video(const struct status *status) {
    return (struct problem){.status = status,
                            .code = status->code == STATUS_INVALID ? "invalid_video" : NULL};
}

static json_t *describe_outcome(const struct upload *upload, const struct status *outcome) {
    if (upload->refusal.status.code != STATUS_OK)
        return problem_describe(problem_of_reply(&upload->refusal));
    if (outcome->code == STATUS_OK)
        return json_pack("{s:b}", "done", true);
    return problem_describe(upload->draining ? problem_draining() : problem_of_video(outcome));
}

static void write_result(struct upload *upload, struct reply *reply) {
    if (reply->status.code != STATUS_OK) {
        feeder_stop(upload->feeder, &reply->status);
        upload->refusal = *reply;
        return;
    }
    stream_add(upload->stream, reply->json.data, reply->json.size);
    stream_add(upload->stream, "\n", 1);
    upload->frames++;
}

// It may dispose of the upload. While draining, the few results that are left do not wait for room.
static void advance(void *context) {
    struct upload *upload = context;
    struct fed_frame *fed;
    while ((fed = feeder_peek(upload->feeder)) &&
           (!upload->stream || upload->draining || stream_has_room(upload->stream))) {
        if (upload->stream && upload->refusal.status.code == STATUS_OK)
            write_result(upload, &fed->reply);
        feeder_pop(upload->feeder);
    }
    const struct status *outcome = feeder_outcome(upload->feeder);
    if (outcome && upload->stream)
        end_stream(upload, describe_outcome(upload, outcome));
    if (outcome)
        dispose(upload);
}

// The lock keeps the daemon running, so this is a reader that has left.
static void on_stream_stopped(void *context) {
    struct upload *upload = context;
    stream_end(upload->stream, NULL, 0);
    upload->stream = NULL;
    feeder_stop(upload->feeder, &(struct status){0});
    advance(upload);
}

static void on_draining(void *context) {
    struct upload *upload = context;
    upload->draining = true;
    if (upload->feeder) {
        feeder_stop(upload->feeder, problem_draining().status);
        advance(upload);
    }
}

// Returns whether the feeder runs; either way the request is answered.
static bool start_feeding(struct upload *upload) {
    struct stream_writer writer = {MAX_BACKLOG_BYTES, advance, on_stream_stopped, upload};
    upload->stream = stream_open(upload->request, "application/x-ndjson", writer);
    if (!upload->stream)
        return false;
    char estimate[24];
    int64_t frames = footage_estimate_frames(upload->feeding.footage);
    snprintf(estimate, sizeof estimate, "%" PRId64, frames);
    if (frames > 0)
        request_add_header(upload->request, "Visd-Estimated-Frames", estimate);

    struct status status;
    upload->feeder = feeder_create(upload->api->loop, &upload->feeding, &status);
    if (!upload->feeder)
        end_stream(upload, describe_outcome(upload, &status));
    return upload->feeder != NULL;
}

static void open_video(uv_work_t *work) {
    struct upload *upload = work->data;
    upload->feeding.footage =
        footage_create_sealed(upload->file, "the upload", upload->limits, &upload->opening);
}

static void on_opened(uv_work_t *work, int cancelled) {
    (void)cancelled;
    struct upload *upload = work->data;
    struct problem problem = problem_of_video(&upload->opening);
    if (!upload->feeding.footage)
        problem_send(upload->request, &problem);
    else if (start_feeding(upload))
        return;
    dispose(upload);
}

// Turns the answer about a session into a refusal if it cannot take a video now. Returns whether
// its mode is `ordered`.
static bool judge_session(const struct api *api, const struct store_key *key, struct reply *reply) {
    json_t *session;
    json_parse(&session, reply->json.data, reply->json.size, 0, NULL, &reply->status);
    const json_t *options = json_object_get(session, "options");
    const char *mode = json_string_value(json_object_get(options, "mode"));
    bool ordered = mode && strcmp(mode, "ordered") == 0;
    if (json_is_string(json_object_get(options, "source"))) {
        FAIL(&reply->status, STATUS_CONFLICT,
             "this session reads a source; send the video to another one");
        reply->code = "session_busy";
    } else if (reply->status.code == STATUS_OK) {
        lock_admits(api->service, key, NULL, reply);
    }
    json_decref(session);
    return ordered;
}

static void on_locked(struct reply *reply, void *context) {
    struct upload *upload = context;
    if (reply_check(reply, upload->request))
        uv_queue_work(upload->api->loop, &upload->work, open_video, on_opened);
    else
        dispose(upload);
}

static void on_session_found(struct reply *reply, void *context) {
    struct upload *upload = context;
    struct service *service = upload->api->service;
    // A live session skips no frame that comes alone.
    bool ordered = judge_session(upload->api, &upload->lock.key, reply);
    upload->feeding.max_unanswered = ordered ? service_limits(service)->max_waiting : 1;
    if (reply->status.code != STATUS_OK ||
        !service_lock(service, &upload->lock, (struct reply_to){on_locked, upload}, reply))
        on_locked(reply, upload);
}

struct admission {
    const struct api *api;
    struct request *request;
    struct store_key key;
};

static void on_session_checked(struct reply *reply, void *context) {
    struct admission *admission = context;
    judge_session(admission->api, &admission->key, reply);
    if (reply_check(reply, admission->request))
        request_take_file(admission->request, admission->api->config->max_video_bytes,
                          "--max-video-bytes");
    free(admission);
}

static bool check_call(const struct call *call, struct status *status) {
    struct frame_request frame = {.restart = call_parameter(call, "restart")};
    return order_claim_init(&(struct order_claim){0}, &frame, status) &&
           (!multipart_is_form(request_header(call->request, "Content-Type")) ||
            FAIL(status, STATUS_UNSUPPORTED,
                 "send the video itself as the body, not a form: curl -X POST -T FILE"));
}

void admit_video(const struct call *call) {
    struct status status;
    if (!check_call(call, &status)) {
        call_refuse_invalid(call, &status, "invalid_parameter");
        return;
    }
    struct admission *admission = call_allocate(call, sizeof *admission);
    if (!admission)
        return;
    *admission = (struct admission){call->api, call->request, call_key(call)};
    request_defer(call->request);
    service_get(call->api->service, call->owner, call->id,
                (struct reply_to){on_session_checked, admission});
}

void handle_video(const struct call *call) {
    const struct api *api = call->api;
    struct upload *upload = call_allocate(call, sizeof *upload);
    if (!upload)
        return;
    int file = request_file(call->request);
    if (file < 0) {
        free(upload);
        problem_refuse(call->request, STATUS_INVALID, "invalid_video",
                       "the body is empty; send a video file");
        return;
    }
    *upload = (struct upload){
        .api = api,
        .request = call->request,
        .lock = {.key = call_key(call), .draining = on_draining, .context = upload},
        .feeding = {.service = api->service,
                    .owner = upload->lock.key.owner,
                    .id = upload->lock.key.id,
                    .frame.lock = &upload->lock,
                    .changed = advance,
                    .context = upload},
        .work.data = upload,
        .file = file,
        .limits = {api->model->threads, service_limits(api->service)->max_pixels},
    };
    const char *restart = call_parameter(call, "restart");
    if (restart) {
        snprintf(upload->restart, sizeof upload->restart, "%s", restart);
        upload->feeding.frame.restart = upload->restart;
    }
    service_get(api->service, call->owner, call->id, (struct reply_to){on_session_found, upload});
}

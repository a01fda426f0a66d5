// The routes under /v2. A sequence is an ordinary session, so a request is up to four requests to
// the service: end the last sequence of that name, make the session, track the frame, end it.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/version.h"
#include "server/handlers.h"
#include "server/inference.h"
#include "sessions/values/order.h"

struct exchange {
    struct request *request;
    struct service *service;
    char owner[SERVICE_MAX_NAME + 1];
    struct inference inference;
    int unanswered;      // by the service, which borrows the request's body until then
    struct reply answer; // the first failure, or else the frame's JSON
};

void handle_inference_server(const struct call *call) {
    call_send_json(call, json_pack("{s:s, s:s, s:[ssss]}", "name", "visd", "version", VISD_VERSION,
                                   "extensions", "sequence", "sequence(string_id)",
                                   "binary_tensor_data", "model_configuration"));
}

void handle_inference_live(const struct call *call) {
    call_send_json(call, json_pack("{s:b}", "live", true));
}

void handle_inference_ready(const struct call *call) {
    call_send_json(call, json_pack("{s:s, s:b}", "name", INFERENCE_MODEL, "ready", true));
}

void handle_inference_model(const struct call *call) {
    call_send_json(call, inference_describe_model());
}

void handle_inference_config(const struct call *call) {
    call_send_json(call, inference_describe_config());
}

static void send_tensors(struct exchange *exchange) {
    struct reply *answer = &exchange->answer;
    struct buffer body = {0};
    size_t json_size = 0;
    if (answer->status.code == STATUS_OK)
        inference_write(&exchange->inference, &answer->json, &body, &json_size, &answer->status);
    if (reply_check(answer, exchange->request))
        request_reply(exchange->request, 200,
                      json_size > 0 ? "application/octet-stream" : "application/json", &body);
    if (answer->status.code == STATUS_OK && json_size > 0) {
        char length[24];
        snprintf(length, sizeof length, "%zu", json_size);
        request_add_header(exchange->request, INFERENCE_JSON_LENGTH, length);
    }
    buffer_fini(&body);
}

// The last one to leave answers the client.
static void leave(struct exchange *exchange) {
    if (--exchange->unanswered > 0)
        return;
    send_tensors(exchange);
    service_release(exchange->service, exchange->inference.decoded.size);
    inference_fini(&exchange->inference);
    buffer_fini(&exchange->answer.json);
    free(exchange);
}

static struct reply_to await(struct exchange *exchange, void (*done)(struct reply *, void *)) {
    exchange->unanswered++;
    return (struct reply_to){done, exchange};
}

static void note_failure(struct exchange *exchange, const struct reply *reply) {
    if (reply->status.code != STATUS_OK && exchange->answer.status.code == STATUS_OK) {
        buffer_fini(&exchange->answer.json);
        exchange->answer = *reply; // a failure owns no memory
    }
}

static void on_started(struct reply *reply, void *exchange) {
    note_failure(exchange, reply);
    leave(exchange);
}

static void on_cleared(struct reply *reply, void *exchange) {
    if (reply->status.code != STATUS_NOT_FOUND && reply->status.code != STATUS_EXPIRED)
        note_failure(exchange, reply);
    leave(exchange);
}

// The frame is done even if this failed, and the session then expires by itself.
static void on_ended(struct reply *reply, void *exchange) {
    (void)reply;
    leave(exchange);
}

static void on_result(struct reply *reply, void *context) {
    struct exchange *exchange = context;
    const struct inference *inference = &exchange->inference;
    if (reply->status.code == STATUS_NOT_FOUND || reply->status.code == STATUS_EXPIRED)
        status_set(&reply->status, reply->status.code,
                   "this sequence has %s; send its first request with sequence_start",
                   reply->status.code == STATUS_EXPIRED ? "expired" : "not begun, or has ended");
    note_failure(exchange, reply);
    if (exchange->answer.status.code == STATUS_OK) {
        exchange->answer.json = reply->json;
        reply->json = (struct buffer){0};
        if (inference->ends)
            service_delete(exchange->service, exchange->owner, inference->session,
                           await(exchange, on_ended));
    }
    leave(exchange);
}

// What the service would refuse at once must not cost an earlier sequence its tracks. The options
// are left to the service, which knows the owner's taught classes.
static bool check_start(struct exchange *exchange) {
    const struct inference *inference = &exchange->inference;
    struct status *status = &exchange->answer.status;
    struct order_claim claim;
    struct image_info info;
    if (!order_claim_init(&claim, &inference->frame, status))
        exchange->answer.code = "invalid_parameter";
    else if (!image_probe(&inference->frame.image, service_limits(exchange->service)->max_pixels,
                          &info, status))
        exchange->answer.code = status->code == STATUS_INVALID ? "invalid_image" : NULL;
    else if (!json_object_get(inference->changes, "ttl_s") &&
             json_object_set_new(inference->changes, "ttl_s",
                                 json_integer(SERVICE_GENERATED_TTL_S)) != 0)
        FAIL_MEMORY(status);
    return status->code == STATUS_OK;
}

// All join the session's line at once, so a request that follows on another connection cannot come
// between them.
static void submit(struct exchange *exchange) {
    const struct inference *inference = &exchange->inference;
    struct service *service = exchange->service;
    const char *owner = exchange->owner, *id = inference->session;
    if (!id[0]) {
        service_segment(service, owner, &inference->frame.image, inference->changes,
                        await(exchange, on_result));
        return;
    }
    struct frame_request frame = inference->frame;
    if (inference->starts) {
        if (!check_start(exchange))
            return;
        frame.follows = inference->changes;
        service_delete_for(service, owner, id, inference->changes, await(exchange, on_cleared));
        service_put(service, owner, id, inference->changes, await(exchange, on_started));
    }
    service_frame(service, owner, id, &frame, await(exchange, on_result));
}

static bool measure_json(const struct call *call, size_t *size, struct status *status) {
    const char *length = request_header(call->request, INFERENCE_JSON_LENGTH);
    const char *coding = request_header(call->request, "Content-Encoding");
    size_t body_size = request_body(call->request)->size;
    if (coding && strcasecmp(coding, "identity") != 0)
        return FAIL(status, STATUS_UNSUPPORTED, "send the request without compression");
    if (body_size == 0)
        return FAIL(status, STATUS_INVALID, "the body is empty");
    *size = length ? strtoull(length, NULL, 10) : body_size;
    if (length && (!length[0] || length[strspn(length, "0123456789")] || *size > body_size))
        return FAIL(status, STATUS_INVALID, INFERENCE_JSON_LENGTH " must be from 0 to %zu",
                    body_size);
    return *size <= call->api->config->max_infer_json_bytes ||
           FAIL(status, STATUS_TOO_LARGE,
                "the JSON is larger than %zu bytes; send the input as binary data, or raise "
                "--max-infer-json-bytes",
                call->api->config->max_infer_json_bytes);
}

void handle_inference(const struct call *call) {
    struct exchange *exchange = call_allocate(call, sizeof *exchange);
    if (!exchange)
        return;
    *exchange =
        (struct exchange){.request = call->request, .service = call->api->service, .unanswered = 1};
    snprintf(exchange->owner, sizeof exchange->owner, "%s", call->owner);

    struct status *status = &exchange->answer.status;
    size_t json_size = 0;
    bool ok = measure_json(call, &json_size, status) &&
              inference_read(&exchange->inference, request_body(call->request), json_size, status);
    service_charge(exchange->service, exchange->inference.decoded.size);
    if (ok)
        submit(exchange);
    leave(exchange);
}

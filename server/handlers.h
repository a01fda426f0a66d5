// What a route's handler is given, and the handlers. Each answers its request, at once or through
// the service.
#pragma once

#include "server/problem.h"
#include "server/routes.h"
#include "sessions/store/store.h"

enum { CALL_MAX_PARAMETERS = 32, CALL_MAX_TEXT_BYTES = 16 << 10 };

struct parameter {
    const char *name, *value;
};

// A request that has passed the checks. It lasts until the handler returns.
struct call {
    struct request *request;
    const struct api *api;
    const struct grant *grant; // NULL on a public route, as is the owner
    const char *owner;
    const char *id;                                   // what stood for the route's {id}, or NULL
    const char *item;                                 // likewise for a second such segment
    struct parameter parameters[CALL_MAX_PARAMETERS]; // no name comes twice
    int parameter_count;
};

// handle_daemon.c
void handle_health(const struct call *call);
void handle_readiness(const struct call *call);
void handle_info(const struct call *call);

// handle_classes.c
void handle_classes(const struct call *call);
void handle_teach(const struct call *call);
void handle_examples(const struct call *call);
void handle_forget(const struct call *call);

// handle_inference.c
void handle_inference(const struct call *call);
void handle_inference_server(const struct call *call);
void handle_inference_live(const struct call *call);
void handle_inference_ready(const struct call *call);
void handle_inference_model(const struct call *call);
void handle_inference_config(const struct call *call);

// metrics.c
void handle_metrics(const struct call *call);

// handle_sessions.c
void handle_session_put(const struct call *call);
void handle_session_get(const struct call *call);
void handle_session_delete(const struct call *call);
void handle_session_list(const struct call *call);
void handle_state_get(const struct call *call);
void handle_state_put(const struct call *call);
void handle_tracks(const struct call *call);
void handle_source(const struct call *call);

// handle_token.c
void handle_token(const struct call *call);

// handle_images.c
void handle_frame(const struct call *call);
void handle_segment(const struct call *call);
// Reads a parameter that does not describe the picture.
typedef bool parameter_reader(void *target, const struct parameter *parameter,
                              struct status *status);
// Fills `image` and `target`, or refuses the call.
bool call_read_image(const struct call *call, struct image_source *image, parameter_reader *other,
                     void *target);
// Reads all that a query may say about a frame. Texts are borrowed.
bool parameters_read_frame(const struct parameter *parameters, int count,
                           struct frame_request *frame, struct status *status);

// handle_pictures.c
void handle_preview(const struct call *call);
void handle_thumbnail(const struct call *call);

// handle_socket.c and handle_video.c
void handle_socket(const struct call *call);
void admit_video(const struct call *call); // on the headers, so that a refusal costs no upload
void handle_video(const struct call *call);

// handle_events.c
void handle_events(const struct call *call);

// handle_web.c
void handle_web(const struct call *call);

// For handlers, in call.c.

// Passes the service's answer on to the client.
struct reply_to call_reply_to(const struct call *call);

// Whether the service's answer is a success. If not, it refuses the request with it.
bool reply_check(const struct reply *reply, struct request *request);
struct problem problem_of_reply(const struct reply *reply);

// For what outlasts the handler: memory, or else a refusal and NULL; and the session's name, which
// is whole if the service accepts the call's id.
void *call_allocate(const struct call *call, size_t size);
struct store_key call_key(const struct call *call);

// Answers 200 with `document`, as request_reply_json does.
void call_send_json(const struct call *call, json_t *document);

// Refuses the call. `code` may be NULL.
void call_refuse(const struct call *call, const struct status *status, const char *code);

// Reads a body that is a JSON object, or refuses the call. Leaves `options` NULL for a blank one.
bool call_read_options(const struct call *call, json_t **options);

// Reads a whole number from 1 to `max`.
bool parameter_read_count(const struct parameter *parameter, int max, int *count,
                          struct status *status);

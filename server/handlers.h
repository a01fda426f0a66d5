// The handlers of route_table.c, by file. Each answers its request, at once or through the service.
#pragma once

#include "server/call.h"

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

// The Open Inference Protocol's messages, with Triton's sequence and binary extensions: how a
// request becomes a frame, and a result becomes tensors. Safe on any thread.
#pragma once

#include "sessions/service.h"

#define INFERENCE_MODEL "visd"
#define INFERENCE_VERSION "1"
#define INFERENCE_JSON_LENGTH "Inference-Header-Content-Length"

enum { INFERENCE_OUTPUTS = 5 };

// Zeroed, it is ready to be read into.
struct inference {
    json_t *id; // to be echoed; may be NULL

    char session[SERVICE_MAX_NAME + 1]; // the sequence's; empty for a single image
    bool starts, ends;
    struct frame_request frame; // a single image has only its `image`
    json_t *changes;            // to the options, as in options.h

    struct inference_output {
        int index; // as inference_find_output gives it
        bool binary;
    } outputs[INFERENCE_OUTPUTS];
    int output_count;

    // What `frame` borrows, besides the body.
    json_t *parameters;
    struct buffer decoded;
};

// The first `json_size` bytes of the body are JSON, and the rest are tensors. With no JSON at all,
// the body is one image file.
bool inference_read(struct inference *inference, const struct buffer *body, size_t json_size,
                    struct status *status);
void inference_fini(struct inference *inference);

// Fails, naming the outputs, if there is none of that name.
bool inference_find_output(const char *name, int *index, struct status *status);

// Turns the JSON of the service's reply into a body. `json_size` is 0 if all of that is JSON.
bool inference_write(const struct inference *inference, const struct buffer *result,
                     struct buffer *body, size_t *json_size, struct status *status);

// The model's metadata, and Triton's configuration of it. NULL if memory runs out.
json_t *inference_describe_model(void);
json_t *inference_describe_config(void);

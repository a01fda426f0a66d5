// The routes whose body is a picture. Its bytes stay where the upload put them, and the service
// borrows them until it answers.
#include <limits.h>
#include <string.h>

#include "proto/multipart.h"
#include "server/handlers.h"

static bool read_parameter(struct image_source *image, const struct parameter *parameter,
                           parameter_reader *other, void *target, struct status *status) {
    if (strcmp(parameter->name, "pixels") == 0)
        return image_layout_parse(parameter->value, &image->layout, status);
    if (strcmp(parameter->name, "width") == 0)
        return parameter_read_count(parameter, INT_MAX, &image->width, status);
    if (strcmp(parameter->name, "height") == 0)
        return parameter_read_count(parameter, INT_MAX, &image->height, status);
    return other(target, parameter, status);
}

static bool read_query(const struct parameter *parameters, int count, struct image_source *image,
                       parameter_reader *other, void *target, struct status *status) {
    for (int i = 0; i < count; i++)
        if (!read_parameter(image, &parameters[i], other, target, status))
            return false;
    if (image->layout == IMAGE_ENCODED && (image->width || image->height))
        return FAIL(status, STATUS_INVALID,
                    "width and height describe raw pixels: add pixels=rgb24, bgr24 or nv12, or "
                    "leave them out");
    if (image->layout != IMAGE_ENCODED && !(image->width && image->height))
        return FAIL(status, STATUS_INVALID, "raw pixels need both width and height");
    return true;
}

static bool find_bytes(const struct request *request, struct image_source *image,
                       struct status *status) {
    const struct buffer *body = request_body(request);
    const char *type = request_header(request, "Content-Type");
    image->bytes = body->data;
    image->size = body->size;

    // A picture is known by its bytes, even under the Content-Type of a form.
    struct image_info info;
    if (body->size == 0 || !multipart_is_form(type) || image_probe(image, INT64_MAX, &info, status))
        return true;
    return multipart_find_file(type, body->data, body->size, &image->bytes, &image->size, status);
}

bool call_read_image(const struct call *call, struct image_source *image, parameter_reader *other,
                     void *target) {
    struct status status;
    if (!read_query(call->parameters, call->parameter_count, image, other, target, &status))
        call_refuse_invalid(call, &status, "invalid_parameter");
    else if (!find_bytes(call->request, image, &status))
        call_refuse(call, &status, "invalid_form");
    else
        return true;
    return false;
}

static bool read_order(void *frame, const struct parameter *parameter, struct status *status) {
    return frame_request_parse(frame, parameter->name, parameter->value, status);
}

bool parameters_read_frame(const struct parameter *parameters, int count,
                           struct frame_request *frame, struct status *status) {
    return read_query(parameters, count, &frame->image, read_order, frame, status);
}

void handle_frame(const struct call *call) {
    struct frame_request frame = {0};
    if (call_read_image(call, &frame.image, read_order, &frame))
        service_frame(call->api->service, call->owner, call->id, &frame, call_reply_to(call));
}

static bool read_option(void *changes, const struct parameter *parameter, struct status *status) {
    if (!changes)
        return FAIL_MEMORY(status);
    return options_parse(changes, parameter->name, parameter->value, OPTIONS_IMAGE, status);
}

void handle_segment(const struct call *call) {
    struct image_source image = {0};
    json_t *changes = json_object();
    if (call_read_image(call, &image, read_option, changes))
        service_segment(call->api->service, call->owner, &image, changes, call_reply_to(call));
    json_decref(changes);
}

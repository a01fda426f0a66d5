// Reads a request. A binary tensor stays where the upload put it; only one that came as JSON is
// copied.
#include <errno.h>
#include <inttypes.h>
#include <libavutil/base64.h>
#include <libavutil/hash.h>
#include <libavutil/intreadwrite.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "proto/json_parse.h"
#include "server/inference.h"
#include "sessions/values/json.h"

enum { LENGTH_BYTES = 4 }; // in front of each element of a binary BYTES tensor

struct reader {
    struct inference *inference;
    json_t *document;
    uint64_t long_id; // a sequence_id that jansson cannot hold, or 0
    const uint8_t *tensors;
    size_t tensor_bytes;
    struct status *status;
};

#define REFUSE(reader, ...) FAIL((reader)->status, STATUS_INVALID, __VA_ARGS__)

static bool is_named(const char *name, const char *wanted) {
    return name && strcmp(name, wanted) == 0;
}

static json_t *parameter_of(const json_t *object, const char *name) {
    return json_object_get(json_object_get(object, "parameters"), name);
}

// Sequence ids go up to 2^64 - 1, and jansson gives up at 2^63. So the text is read again with
// quotes around the number that ends at `end`, which must then be the id.
static bool parse_around_long_id(struct reader *reader, const char *text, size_t size, size_t end) {
    size_t start = end;
    while (start > 0 && text[start - 1] >= '0' && text[start - 1] <= '9')
        start--;
    char digits[sizeof "18446744073709551615"];
    snprintf(digits, sizeof digits, "%.*s", (int)(end - start), text + start);
    errno = 0;
    uint64_t number = strtoull(digits, NULL, 10);
    if (errno != 0 || end - start >= sizeof digits)
        return true;

    struct buffer copy = {0};
    buffer_append(&copy, text, start);
    buffer_printf(&copy, "\"%s\"", digits);
    buffer_append(&copy, text + end, size - end);
    bool ok = copy.failed ? FAIL_MEMORY(reader->status)
                          : json_parse(&reader->document, copy.data, copy.size,
                                       JSON_REJECT_DUPLICATES, NULL, reader->status);
    buffer_fini(&copy);
    if (is_named(json_string_value(parameter_of(reader->document, "sequence_id")), digits))
        reader->long_id = number;
    return ok;
}

static bool parse(struct reader *reader, const char *text, size_t size) {
    json_error_t error;
    if (!json_parse(&reader->document, text, size, JSON_REJECT_DUPLICATES, &error, reader->status))
        return false;
    if (reader->document)
        return true;
    if (json_error_code(&error) == json_error_numeric_overflow &&
        !parse_around_long_id(reader, text, size, (size_t)error.position))
        return false;
    return reader->long_id || REFUSE(reader, "the request is not JSON: %s (line %d, column %d)",
                                     error.text, error.line, error.column);
}

// A number, a name and a hash each have their own prefix, so no two sequences share a session.
static bool name_by_text(struct reader *reader, const char *text) {
    char *session = reader->inference->session;
    int length = snprintf(session, SERVICE_MAX_NAME + 1, "seq.%s", text);
    if (length <= SERVICE_MAX_NAME && service_is_id(session))
        return true;
    struct AVHashContext *hash;
    if (av_hash_alloc(&hash, "SHA256") < 0)
        return FAIL_MEMORY(reader->status);
    av_hash_init(hash);
    av_hash_update(hash, (const uint8_t *)text, strlen(text));
    length = snprintf(session, SERVICE_MAX_NAME + 1, "seq_");
    av_hash_final_hex(hash, (uint8_t *)session + length, SERVICE_MAX_NAME + 1 - length);
    av_hash_freep(&hash);
    return true;
}

// Leaves `on` as it is if the object has no such parameter.
static bool read_switch(struct reader *reader, const json_t *object, const char *name, bool *on) {
    const json_t *value = parameter_of(object, name);
    if (value)
        *on = json_is_true(value);
    return !value || json_is_boolean(value) || REFUSE(reader, "%s must be true or false", name);
}

static bool read_sequence(struct reader *reader) {
    struct inference *inference = reader->inference;
    const json_t *id = parameter_of(reader->document, "sequence_id");
    uint64_t number = reader->long_id ? reader->long_id : (uint64_t)json_integer_value(id);
    if (id && !json_is_string(id) && !(json_is_integer(id) && json_integer_value(id) >= 0))
        return REFUSE(reader, "sequence_id must be a string or a whole number from 0 to 2^64 - 1");
    if (number > 0)
        snprintf(inference->session, sizeof inference->session, "seq-%" PRIu64, number);
    else if (json_string_length(id) > 0 && !name_by_text(reader, json_string_value(id)))
        return false;

    if (!read_switch(reader, reader->document, "sequence_start", &inference->starts) ||
        !read_switch(reader, reader->document, "sequence_end", &inference->ends))
        return false;
    return inference->session[0] || !(inference->starts || inference->ends) ||
           REFUSE(reader, "sequence_start and sequence_end need a sequence_id");
}

static bool is_among(const char *name, const char *const *names) {
    while (*names && !is_named(name, *names))
        names++;
    return *names != NULL;
}

// A parameter means what the same text means in a query.
static bool read_parameter(struct reader *reader, const char *name, const char *text) {
    static const char *const order[] = {"frame", "time_ms", "after", "restart", NULL};
    struct inference *inference = reader->inference;
    bool in_sequence = inference->session[0] != '\0';
    if (is_among(name, order))
        return in_sequence ? frame_request_parse(&inference->frame, name, text, reader->status)
                           : REFUSE(reader, "%s needs a sequence_id", name);
    if (is_named(name, "source"))
        return REFUSE(reader, "a sequence gets its frames from its client, and has no source");
    if (!options_parse(inference->changes, name, text,
                       in_sequence ? OPTIONS_SESSION : OPTIONS_IMAGE, reader->status))
        return false;
    return !in_sequence || inference->starts ||
           REFUSE(reader, "send the option %s only with sequence_start", name);
}

static bool read_parameters(struct reader *reader) {
    // There are no priorities, and the client keeps its own time.
    static const char *const protocol[] = {"sequence_id",
                                           "sequence_start",
                                           "sequence_end",
                                           "binary_data_output",
                                           "priority",
                                           "timeout",
                                           NULL};
    json_t *parameters = json_incref(json_object_get(reader->document, "parameters"));
    reader->inference->parameters = parameters;
    if (parameters && !json_is_object(parameters))
        return REFUSE(reader, "parameters must be an object");
    if (!read_sequence(reader))
        return false;
    for (void *member = json_object_iter(parameters); member;
         member = json_object_iter_next(parameters, member)) {
        const char *name = json_object_iter_key(member);
        if (is_among(name, protocol))
            continue;
        const char *text = json_member_as_text(parameters, member, reader->status);
        if (!text || !read_parameter(reader, name, text))
            return false;
    }
    return true;
}

static void want_every_output(struct inference *inference, bool binary) {
    for (int i = 0; i < INFERENCE_OUTPUTS; i++)
        inference->outputs[inference->output_count++] = (struct inference_output){i, binary};
}

static bool read_output(struct reader *reader, const json_t *wanted, bool binary) {
    struct inference *inference = reader->inference;
    struct inference_output output = {.binary = binary};
    const char *name = json_string_value(json_object_get(wanted, "name"));
    if (!inference_find_output(name ? name : "", &output.index, reader->status) ||
        !read_switch(reader, wanted, "binary_data", &output.binary))
        return false;
    for (int i = 0; i < inference->output_count; i++)
        if (inference->outputs[i].index == output.index)
            return REFUSE(reader, "the output %s is asked for twice", name);
    if (parameter_of(wanted, "classification") || parameter_of(wanted, "shared_memory_region"))
        return REFUSE(reader, "%s: there is no classification and no shared memory", name);
    inference->outputs[inference->output_count++] = output;
    return true;
}

static bool read_outputs(struct reader *reader) {
    const json_t *outputs = json_object_get(reader->document, "outputs");
    bool binary = false;
    if (outputs && !json_is_array(outputs))
        return REFUSE(reader, "outputs must be an array");
    if (!read_switch(reader, reader->document, "binary_data_output", &binary))
        return false;
    if (json_array_size(outputs) == 0)
        want_every_output(reader->inference, binary);
    for (size_t i = 0; i < json_array_size(outputs); i++)
        if (!read_output(reader, json_array_get(outputs, i), binary))
            return false;
    return true;
}

static bool decode_base64(struct reader *reader, const json_t *data) {
    struct buffer *decoded = &reader->inference->decoded;
    const json_t *element = json_array_size(data) == 1 ? json_array_get(data, 0) : NULL;
    size_t room = json_string_length(element);
    if (!buffer_reserve(decoded, room))
        return FAIL_MEMORY(reader->status);
    int size =
        room > 0 ? av_base64_decode(decoded->data, json_string_value(element), (int)room) : -1;
    decoded->size = (size_t)MAX(size, 0);
    return size >= 0 || REFUSE(reader, "the data of image must be one string of base64");
}

// Flat, or nested as rows, pixels and channels.
// NOLINTNEXTLINE(misc-no-recursion): three deep at most
static bool flatten(const json_t *data, int depth, struct buffer *bytes) {
    if (json_is_integer(data)) {
        uint8_t byte = (uint8_t)json_integer_value(data);
        buffer_append(bytes, &byte, 1);
        return byte == json_integer_value(data);
    }
    bool ok = json_is_array(data) && depth > 0;
    for (size_t i = 0; ok && i < json_array_size(data); i++)
        ok = flatten(json_array_get(data, i), depth - 1, bytes);
    return ok;
}

static bool read_json_data(struct reader *reader, const json_t *data, struct image_source *image) {
    struct buffer *decoded = &reader->inference->decoded;
    if (reader->tensor_bytes > 0)
        return REFUSE(reader, "bytes follow the JSON, but the input has no binary_data_size");
    if (image->layout == IMAGE_ENCODED && !decode_base64(reader, data))
        return false;
    if (image->layout != IMAGE_ENCODED && !flatten(data, 3, decoded))
        return REFUSE(reader, "the data of pixels must be whole numbers from 0 to 255");
    image->bytes = decoded->data;
    image->size = decoded->size;
    return !decoded->failed || FAIL_MEMORY(reader->status);
}

static bool read_binary_data(struct reader *reader, const json_t *size,
                             struct image_source *image) {
    if (!json_is_integer(size) || json_integer_value(size) != (json_int_t)reader->tensor_bytes)
        return REFUSE(reader, "binary_data_size must be %zu, which is what follows the JSON",
                      reader->tensor_bytes);
    image->bytes = reader->tensors;
    image->size = reader->tensor_bytes;
    if (image->layout != IMAGE_ENCODED)
        return true;
    if (image->size < LENGTH_BYTES || AV_RL32(image->bytes) != image->size - LENGTH_BYTES)
        return REFUSE(reader, "image must be one file, after its length as 4 little-endian bytes");
    image->bytes += LENGTH_BYTES;
    image->size -= LENGTH_BYTES;
    return true;
}

static bool read_shape(struct reader *reader, json_t *input, struct image_source *image) {
    const char *name = json_string_value(json_object_get(input, "name"));
    const char *type = json_string_value(json_object_get(input, "datatype"));
    json_t *shape = json_object_get(input, "shape");
    json_int_t count = 0, height = 0, width = 0;
    if (is_named(name, "image"))
        return (is_named(type, "BYTES") && json_unpack(shape, "[I!]", &count) == 0 && count == 1) ||
               REFUSE(reader, "image must be BYTES of shape [1]");
    if (!is_named(name, "pixels"))
        return REFUSE(reader, "send exactly one input, named image or pixels");
    if (!is_named(type, "UINT8") || json_unpack(shape, "[III!]", &height, &width, &count) != 0 ||
        count != 3 || MIN(height, width) < 1 || MAX(height, width) > INT32_MAX)
        return REFUSE(reader, "pixels must be UINT8 of shape [height, width, 3]");
    *image =
        (struct image_source){.layout = IMAGE_RGB24, .width = (int)width, .height = (int)height};
    return true;
}

static bool read_input(struct reader *reader) {
    struct image_source *image = &reader->inference->frame.image;
    const json_t *inputs = json_object_get(reader->document, "inputs");
    json_t *input = json_array_size(inputs) == 1 ? json_array_get(inputs, 0) : NULL;
    if (!read_shape(reader, input, image))
        return false;
    const json_t *data = json_object_get(input, "data");
    const json_t *size = parameter_of(input, "binary_data_size");
    if (!data == !size)
        return REFUSE(reader, "an input needs either data or the parameter binary_data_size");
    return data ? read_json_data(reader, data, image) : read_binary_data(reader, size, image);
}

static bool read_id(struct reader *reader) {
    json_t *id = json_object_get(reader->document, "id");
    reader->inference->id = json_is_string(id) ? json_incref(id) : NULL;
    return !id || reader->inference->id || REFUSE(reader, "id must be a string");
}

bool inference_read(struct inference *inference, const struct buffer *body, size_t json_size,
                    struct status *status) {
    inference->changes = json_object();
    if (!inference->changes)
        return FAIL_MEMORY(status);
    if (json_size == 0) {
        inference->frame.image = (struct image_source){.bytes = body->data, .size = body->size};
        want_every_output(inference, true);
        return true;
    }
    struct reader reader = {.inference = inference,
                            .tensors = body->data + json_size,
                            .tensor_bytes = body->size - json_size,
                            .status = status};
    bool ok = parse(&reader, (const char *)body->data, json_size) && read_id(&reader) &&
              read_input(&reader) && read_outputs(&reader) && read_parameters(&reader);
    json_decref(reader.document);
    return ok;
}

void inference_fini(struct inference *inference) {
    json_decref(inference->id);
    json_decref(inference->changes);
    json_decref(inference->parameters);
    buffer_fini(&inference->decoded);
}

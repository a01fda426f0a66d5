// The model's tensors, and a result as those. They are made from the result's JSON, which is all
// that is kept of a frame that is sent again.
#include <libavutil/intfloat.h>
#include <libavutil/intreadwrite.h>
#include <stdlib.h>
#include <string.h>

#include "proto/json_parse.h"
#include "server/inference.h"
#include "sessions/values/json.h"

enum datatype { INT32, INT64, FP32, BYTES };

static const char *const datatypes[] = {"INT32", "INT64", "FP32", "BYTES"};

// Each has a row for every instance.
static const struct tensor {
    const char *name;
    enum datatype type;
    const char *field; // of an instance
    int columns;       // 0 if a row is one element
} tensors[INFERENCE_OUTPUTS] = {
    {"track_ids", INT64, "track_id", 0}, {"labels", BYTES, "label", 0},
    {"scores", FP32, "score", 0},        {"boxes", INT32, "box", 4},
    {"masks", BYTES, "mask", 0},
};

bool inference_find_output(const char *name, int *index, struct status *status) {
    for (*index = 0; *index < INFERENCE_OUTPUTS; ++*index)
        if (strcmp(tensors[*index].name, name) == 0)
            return true;
    return FAIL(status, STATUS_INVALID,
                "unknown output \"%.64s\"; the outputs are track_ids, labels, scores, boxes and "
                "masks",
                name);
}

static json_t *describe_shape(const struct tensor *tensor, int rows) {
    return tensor->columns > 0 ? json_pack("[ii]", rows, tensor->columns) : json_pack("[i]", rows);
}

static json_t *describe_tensor(const struct tensor *tensor, int rows) {
    return json_pack("{s:s, s:s, s:o}", "name", tensor->name, "datatype", datatypes[tensor->type],
                     "shape", describe_shape(tensor, rows));
}

json_t *inference_describe_model(void) {
    json_t *outputs = json_array();
    for (int i = 0; i < INFERENCE_OUTPUTS; i++)
        outputs = json_push(outputs, describe_tensor(&tensors[i], -1));
    // clang-format off
    return json_pack("{s:s, s:[s], s:s, s:[{s:s, s:s, s:[i]}, {s:s, s:s, s:[iii]}], s:o}",
                     "name", INFERENCE_MODEL, "versions", INFERENCE_VERSION, "platform", "visd",
                     "inputs", "name", "image", "datatype", "BYTES", "shape", 1,
                               "name", "pixels", "datatype", "UINT8", "shape", -1, -1, 3,
                     "outputs", outputs);
    // clang-format on
}

// Triton's configuration has its own words for the same tensors.
static json_t *configure_tensors(const json_t *described, bool optional) {
    json_t *list = json_array();
    for (size_t i = 0; i < json_array_size(described); i++) {
        const json_t *tensor = json_array_get(described, i);
        const char *type = json_string_value(json_object_get(tensor, "datatype"));
        json_t *word = json_sprintf("TYPE_%s", strcmp(type, "BYTES") == 0 ? "STRING" : type);
        list = json_push(list,
                         json_pack("{s:O, s:o, s:O, s:o*}", "name", json_object_get(tensor, "name"),
                                   "data_type", word, "dims", json_object_get(tensor, "shape"),
                                   "optional", optional ? json_true() : NULL));
    }
    return list;
}

json_t *inference_describe_config(void) {
    json_t *model = inference_describe_model();
    if (!model)
        return NULL;
    // clang-format off
    json_t *config = json_pack("{s:s, s:s, s:i, s:o, s:o, s:{s:I}}",
        "name", INFERENCE_MODEL, "platform", "visd", "max_batch_size", 0,
        "input", configure_tensors(json_object_get(model, "inputs"), true),
        "output", configure_tensors(json_object_get(model, "outputs"), false),
        "sequence_batching", "max_sequence_idle_microseconds",
                             (json_int_t)SERVICE_GENERATED_TTL_S * 1000000);
    // clang-format on
    json_decref(model);
    return config;
}

// A mask is the text of its JSON, in whichever form the `mask` option gives.
static json_t *mask_as_text(const json_t *instance) {
    const json_t *mask = json_object_get(instance, "mask");
    mask = mask ? mask : json_object_get(instance, "polygons");
    char *text = mask ? json_dumps(mask, JSON_COMPACT) : strdup("null");
    json_t *string = json_string_nocheck(text);
    free(text);
    return string;
}

// The tensor's elements, flat.
static json_t *gather(const struct tensor *tensor, const json_t *instances) {
    json_t *data = json_array();
    for (size_t i = 0; i < json_array_size(instances); i++) {
        const json_t *instance = json_array_get(instances, i);
        json_t *value = json_object_get(instance, tensor->field);
        if (strcmp(tensor->field, "mask") == 0)
            data = json_push(data, mask_as_text(instance));
        else if (tensor->columns == 0) // a single image has no track ids
            data = json_push(data, value ? json_incref(value) : json_integer(0));
        for (int k = 0; k < tensor->columns; k++)
            data = json_push(data, json_incref(json_array_get(value, (size_t)k)));
    }
    return data;
}

static void append_element(struct buffer *bytes, enum datatype type, const json_t *element) {
    uint8_t word[8];
    if (type == BYTES)
        AV_WL32(word, (uint32_t)json_string_length(element));
    else if (type == FP32)
        AV_WL32(word, av_float2int((float)json_number_value(element)));
    else
        AV_WL64(word, (uint64_t)json_integer_value(element));
    buffer_append(bytes, word, type == INT64 ? 8 : 4);
    if (type == BYTES)
        buffer_append(bytes, json_string_value(element), json_string_length(element));
}

static json_t *describe_output(struct inference_output output, const json_t *instances,
                               struct buffer *binary) {
    const struct tensor *tensor = &tensors[output.index];
    json_t *object = describe_tensor(tensor, (int)json_array_size(instances));
    json_t *data = gather(tensor, instances);
    if (!output.binary || !data)
        return json_put(object, "data", data);
    size_t start = binary->size;
    for (size_t i = 0; i < json_array_size(data); i++)
        append_element(binary, tensor->type, json_array_get(data, i));
    json_decref(data);
    return json_put(object, "parameters",
                    json_pack("{s:I}", "binary_data_size", (json_int_t)(binary->size - start)));
}

// The protocol's parameters are strings, numbers and booleans.
static json_t *describe_parameters(json_t *result) {
    json_t *parameters = json_object(), *value;
    const char *name;
    json_object_foreach (result, name, value)
        if (json_is_string(value) || json_is_number(value) || json_is_boolean(value))
            parameters = json_put(parameters, name, json_incref(value));
    return parameters;
}

bool inference_write(const struct inference *inference, const struct buffer *result,
                     struct buffer *body, size_t *json_size, struct status *status) {
    json_t *parsed;
    if (!json_parse(&parsed, result->data, result->size, 0, NULL, status))
        return false;
    struct buffer binary = {0};
    bool has_binary = false;
    json_t *outputs = json_array();
    for (int i = 0; i < inference->output_count; i++) {
        has_binary |= inference->outputs[i].binary;
        outputs =
            json_push(outputs, describe_output(inference->outputs[i],
                                               json_object_get(parsed, "instances"), &binary));
    }
    // clang-format off
    bool ok = json_write(json_pack("{s:s, s:s, s:O*, s:o, s:o}",
                                   "model_name", INFERENCE_MODEL, "model_version", INFERENCE_VERSION,
                                   "id", inference->id, "parameters", describe_parameters(parsed),
                                   "outputs", outputs),
                         body, status);
    // clang-format on
    *json_size = has_binary ? body->size : 0;
    if (binary.size > 0)
        buffer_append(body, binary.data, binary.size);
    ok = ok && ((!binary.failed && !body->failed) || FAIL_MEMORY(status));
    buffer_fini(&binary);
    json_decref(parsed);
    return ok;
}

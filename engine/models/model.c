#include "engine/models/model.h"

#include <libavutil/avstring.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/vector.h"
#include "engine/cpu/program.h"
#include "engine/models/built_in.h"
#include "engine/models/detr_family.h"
#include "engine/models/mask2former_family.h"
#include "engine/models/settings.h"
#include "proto/json_file.h"

static const struct family *const FAMILIES[] = {&detr_family, &mask2former_family};

enum { MAX_CONFIG_BYTES = 16 << 20 };

static const char VERSION_NOTE[] = "visd_adapter", ADAPTER_VERSION[] = "1";

// COCO numbers 91 categories and labels 80. A model trained on it never predicts the others.
static bool is_unlabelled_in_coco(json_t *labels, int id) {
    static const int gaps[] = {0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83};
    const char *last = json_string_value(json_object_get(labels, "90"));
    if (json_object_size(labels) != 91 || !last || strcmp(last, "toothbrush") != 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(gaps); i++)
        if (gaps[i] == id)
            return true;
    return false;
}

static bool list_classes(struct model *model, struct status *status) {
    json_t *labels = json_object_get(model->json, "id2label");
    if (!(model->classes = calloc(model->config.labels, sizeof *model->classes)))
        return FAIL_MEMORY(status);
    for (int id = 0; id < model->config.labels; id++) {
        char key[16];
        snprintf(key, sizeof key, "%d", id);
        const char *label = json_string_value(json_object_get(labels, key));
        if (!label)
            return FAIL(status, STATUS_INVALID, "id2label has no label for id %d", id);
        if (!is_unlabelled_in_coco(labels, id))
            model->classes[model->class_count++] = (struct engine_class){id, label};
    }
    return true;
}

static bool configure(struct model *model, struct status *status) {
    const char *type = json_string_value(json_object_get(model->json, "model_type"));
    char known[128] = "";
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        av_strlcatf(known, sizeof known, "%s\"%s\"", i > 0 ? " or " : "", FAMILIES[i]->model_type);
        if (type && strcmp(type, FAMILIES[i]->model_type) == 0)
            model->family = FAMILIES[i];
    }
    if (!model->family)
        return FAIL(status, STATUS_UNSUPPORTED, "model_type is \"%s\", and only %s is supported",
                    type ? type : "", known);
    if (!(model->config.labels = (int)json_object_size(json_object_get(model->json, "id2label"))))
        return FAIL(status, STATUS_INVALID, "id2label is missing or empty");
    if (model->config.labels > SETTINGS_MAX_SIZE)
        return FAIL(status, STATUS_TOO_LARGE, "id2label has more than %d labels",
                    SETTINGS_MAX_SIZE);
    if (!(model->own = calloc(1, model->family->own_bytes)))
        return FAIL_MEMORY(status);
    if (!model->family->configure(model, status))
        return false;
    if (model->config.width > ENGINE_QUERY_SIZE)
        return FAIL(status, STATUS_UNSUPPORTED,
                    "its queries are %d wide, and at most %d is supported", model->config.width,
                    ENGINE_QUERY_SIZE);
    return list_classes(model, status);
}

// One such weight would spoil every result.
static bool check_values(const struct tensors *tensors, const char *file, struct status *status) {
    for (int i = 0; i < tensors->count; i++) {
        const struct tensor *tensor = tensors->items[i];
        if (tensor->data && !isfinite(vector_dot(tensor->data, tensor->data, tensor->count)))
            return FAIL(status, STATUS_INVALID,
                        "%s: tensor %s holds a value that is not a number, or absurdly large", file,
                        tensor->name);
    }
    return true;
}

bool model_load_base(struct model *model, const char *folder, struct status *status) {
    char config_file[PATH_MAX];
    snprintf(config_file, sizeof config_file, "%s/config.json", folder);
    snprintf(model->base_file, sizeof model->base_file, "%s/model.safetensors", folder);
    if (!(model->json = json_file_load(config_file, MAX_CONFIG_BYTES, status)))
        return false;
    if (!configure(model, status))
        return FAIL_AT(status, "%s", config_file);
    char pickle[PATH_MAX];
    snprintf(pickle, sizeof pickle, "%s/pytorch_model.bin", folder);
    if (access(model->base_file, F_OK) != 0 && access(pickle, F_OK) == 0)
        return FAIL(status, STATUS_UNSUPPORTED,
                    "%s is a pickle, which visd never loads; save it as model.safetensors", pickle);
    return tensors_open(&model->base, model->base_file, status) &&
           check_values(&model->base, model->base_file, status) &&
           (tensors_hash(&model->base, model->base_hash) || FAIL_MEMORY(status)) &&
           (!model->family->take_base || model->family->take_base(model, status));
}

bool model_load_adapter(struct model *model, const char *path, struct status *status) {
    if (!path && !model->family->needs_adapter)
        return true;
    const char *name = path ? path : "the built-in adapter";
    snprintf(model->adapter_file, sizeof model->adapter_file, "%s", name);
    if (path ? !tensors_read(&model->adapter, path, status)
             : !tensors_parse(&model->adapter, built_in_adapter, built_in_adapter_size, status))
        return false;

    const char *version = tensors_note(&model->adapter, VERSION_NOTE);
    if (version[0] == '\0')
        return FAIL(status, STATUS_UNSUPPORTED, "%s is not an adapter that visd train wrote", name);
    if (strcmp(version, ADAPTER_VERSION) != 0)
        return FAIL(status, STATUS_UNSUPPORTED,
                    "%s has format version %s, and this visd reads %s; upgrade visd", name, version,
                    ADAPTER_VERSION);
    if (strcmp(tensors_note(&model->adapter, "base"), model->base_hash) != 0)
        return FAIL(status, STATUS_INVALID,
                    "%s was trained on other weights than %s; make one for them with visd train, "
                    "and pass it as --adapter",
                    name, model->base_file);
    return check_values(&model->adapter, name, status) &&
           (!model->family->take_adapter || model->family->take_adapter(model, status));
}

bool model_save_adapter(struct model *model, const char *path, struct status *status) {
    if (!tensors_set_note(&model->adapter, VERSION_NOTE, ADAPTER_VERSION) ||
        !tensors_set_note(&model->adapter, "base", model->base_hash))
        return FAIL_MEMORY(status);
    return check_values(&model->adapter, "training diverged", status) &&
           tensors_save(&model->adapter, path, status);
}

bool model_file_is_adapter(const char *path) {
    struct tensors tensors = {0};
    struct status ignored;
    bool is_adapter =
        tensors_open(&tensors, path, &ignored) && *tensors_note(&tensors, VERSION_NOTE);
    tensors_fini(&tensors);
    return is_adapter;
}

void model_fini(struct model *model) {
    teachable_fini(&model->teachable);
    tensors_fini(&model->adapter);
    tensors_fini(&model->base);
    free(model->classes);
    free(model->own);
    json_decref(model->json);
}

bool model_set_precision(struct model *model, enum precision precision, struct status *status) {
    if (precision == PRECISION_BF16 && !cpu_has_bf16())
        return FAIL(status, STATUS_UNSUPPORTED,
                    "this CPU has no bf16 instructions; use --precision auto");
    bool has_ranges = model->family->needs_adapter;
    if (precision == PRECISION_INT8 && !has_ranges)
        return FAIL(status, STATUS_UNSUPPORTED, "%s does not run in int8; use --precision auto",
                    model->family->model_type);
    if (precision == PRECISION_INT8 && !cpu_has_int8())
        return FAIL(status, STATUS_UNSUPPORTED,
                    "int8 needs a CPU with AVX2; use --precision fp32 or auto");
    model->type = precision != PRECISION_FP32 && cpu_has_bf16() ? TYPE_BF16 : TYPE_F32;
    model->int8 = precision == PRECISION_INT8 ||
                  (precision == PRECISION_AUTO && has_ranges && cpu_has_int8());
    return true;
}

const char *model_precision_name(const struct model *model) {
    return model->int8 ? "int8" : model->type == TYPE_BF16 ? "bf16" : "fp32";
}

float model_classify(const struct model *model, const float *logits, struct detection *detection) {
    int best = 0, no_object = model->config.labels;
    for (int i = 1; i < model->class_count; i++)
        if (logits[model->classes[i].id] > logits[model->classes[best].id])
            best = i;
    float best_logit = logits[model->classes[best].id];
    float highest = fmaxf(best_logit, logits[no_object]), total = 0;
    for (int id = 0; id <= no_object; id++)
        total += expf(logits[id] - highest);
    detection->class_index = best;
    detection->probability = expf(best_logit - highest) / total;
    return expf(logits[no_object] - highest) / total;
}

struct scope model_base_scope(struct model *model, struct graph *graph) {
    return (struct scope){.graph = graph,
                          .tensors = &model->base,
                          .file = model->base_file,
                          .ranges = model->int8 || model->probes ? &model->adapter : NULL,
                          .probes = model->probes};
}

struct scope model_adapter_scope(struct model *model, struct graph *graph, struct random *random) {
    return (struct scope){
        .graph = graph, .tensors = &model->adapter, .file = model->adapter_file, .random = random};
}

struct node *model_image_input(struct graph *graph, int width, int height) {
    return graph_input(graph, PORT_IMAGE, TYPE_U8, (struct shape){1, height, width, 3});
}

struct graph *model_encode_graph(struct model *model, int width, int height, bool for_training) {
    struct graph *graph = graph_create(model->type);
    if (graph)
        model->family->encode(model, graph, model_image_input(graph, width, height), for_training);
    return graph;
}

struct graph *model_encode_unknown_graph(struct model *model, int width, int height, bool looks) {
    struct graph *graph = graph_create(model->type);
    if (graph)
        model->family->encode_unknown(model, graph, model_image_input(graph, width, height), looks);
    return graph;
}

struct graph *model_decode_graph(struct model *model, const struct graph *encode, int slots) {
    struct graph *graph = graph_create(model->type);
    if (graph)
        model->family->decode(model, graph, encode, slots);
    return graph;
}

struct graph *model_follow_graph(struct model *model, const struct graph *encode,
                                 const struct graph *decode, int slots, struct random *random) {
    struct graph *graph = graph_create(model->type);
    if (graph)
        model->family->follow(model, graph, encode, decode, slots, random);
    return graph;
}

struct graph *model_describe_graph(struct model *model, const struct graph *encode, int count,
                                   struct random *random) {
    struct graph *graph = graph_create(model->type);
    if (graph)
        model->family->describe(model, graph, encode, count, random);
    return graph;
}

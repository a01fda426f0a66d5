#include "engine/models/model.h"

#include <stdlib.h>
#include <string.h>

#include "engine/cpu/program.h"
#include "engine/models/built_in.h"
#include "proto/json_file.h"

static const char ADAPTER_VERSION[] = "1";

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

bool model_load_base(struct model *model, const char *folder, struct status *status) {
    char config_file[PATH_MAX];
    snprintf(config_file, sizeof config_file, "%s/config.json", folder);
    snprintf(model->base_file, sizeof model->base_file, "%s/model.safetensors", folder);
    if (!(model->json = json_file_load(config_file, 16 << 20, status)))
        return false;
    if (!detr_config_parse(&model->config, model->json, status) || !list_classes(model, status))
        return FAIL_AT(status, "%s", config_file);
    return tensors_open(&model->base, model->base_file, status) &&
           (tensors_hash(&model->base, model->base_hash) || FAIL_MEMORY(status));
}

bool model_load_adapter(struct model *model, const char *path, struct status *status) {
    const char *name = path ? path : "the built-in adapter";
    snprintf(model->adapter_file, sizeof model->adapter_file, "%s", name);
    if (path ? !tensors_open(&model->adapter, path, status)
             : !tensors_parse(&model->adapter, built_in_adapter, built_in_adapter_size, status))
        return false;

    const char *version = tensors_note(&model->adapter, "visd_adapter");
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
    return true;
}

bool model_save_adapter(struct model *model, const char *path, struct status *status) {
    if (!tensors_set_note(&model->adapter, "visd_adapter", ADAPTER_VERSION) ||
        !tensors_set_note(&model->adapter, "base", model->base_hash))
        return FAIL_MEMORY(status);
    return tensors_save(&model->adapter, path, status);
}

void model_fini(struct model *model) {
    tensors_fini(&model->adapter);
    tensors_fini(&model->base);
    free(model->classes);
    json_decref(model->json);
}

bool model_set_precision(struct model *model, enum precision precision, struct status *status) {
    if (precision == PRECISION_BF16 && !cpu_has_bf16())
        return FAIL(status, STATUS_UNSUPPORTED,
                    "this CPU has no bf16 instructions; use --precision auto");
    if (precision == PRECISION_INT8 && !cpu_has_int8())
        return FAIL(status, STATUS_UNSUPPORTED,
                    "int8 needs a CPU with AVX2; use --precision fp32 or auto");
    model->type = precision != PRECISION_FP32 && cpu_has_bf16() ? TYPE_BF16 : TYPE_F32;
    model->int8 = precision == PRECISION_INT8 || (precision == PRECISION_AUTO && cpu_has_int8());
    return true;
}

const char *model_precision_name(const struct model *model) {
    return model->int8 ? "int8" : model->type == TYPE_BF16 ? "bf16" : "fp32";
}

static struct scope base_scope(struct model *model, struct graph *graph) {
    return (struct scope){.graph = graph,
                          .tensors = &model->base,
                          .file = model->base_file,
                          .ranges = model->int8 || model->probes ? &model->adapter : NULL,
                          .probes = model->probes};
}

static struct scope adapter_scope(struct model *model, struct graph *graph, struct random *random) {
    return (struct scope){
        .graph = graph, .tensors = &model->adapter, .file = model->adapter_file, .random = random};
}

static void output_all(struct graph *graph, enum port first, struct node *const *nodes, int count) {
    for (int i = 0; i < count; i++)
        graph_output(graph, (int)first + i, nodes[i]);
}

static void input_all(struct graph *graph, enum port first, struct node **nodes, int count,
                      const struct graph *source) {
    for (int i = 0; i < count; i++)
        nodes[i] = graph_input_from(graph, (int)first + i, source);
}

struct graph *model_encode_graph(struct model *model, int width, int height, bool for_training) {
    struct graph *graph = graph_create(model->type);
    if (!graph)
        return NULL;
    struct scope base = base_scope(model, graph), adapter = adapter_scope(model, graph, NULL);
    struct node *image =
        graph_input(graph, PORT_IMAGE, TYPE_U8, (struct shape){1, height, width, 3});
    struct node *features[FEATURE_COUNT], *maps[HEADS_MAP_COUNT];
    detr_encode(&base, &model->config, image, features);
    if (for_training) {
        output_all(graph, PORT_FEATURES, features, FEATURE_COUNT);
    } else {
        heads_narrow(&adapter, features, maps);
        graph_output(graph, PORT_MEMORY, features[FEATURE_MEMORY]);
        output_all(graph, PORT_MAPS, maps, HEADS_MAP_COUNT);
    }
    return graph;
}

struct graph *model_decode_graph(struct model *model, const struct graph *encode) {
    struct graph *graph = graph_create(model->type);
    if (!graph)
        return NULL;
    struct scope base = base_scope(model, graph);
    struct detr_outputs outputs =
        detr_decode(&base, &model->config, graph_input_from(graph, PORT_MEMORY, encode));
    graph_output(graph, PORT_QUERIES, outputs.queries);
    graph_output(graph, PORT_CLASSES, outputs.classes);
    graph_output(graph, PORT_BOXES, outputs.boxes);
    return graph;
}

struct graph *model_describe_graph(struct model *model, const struct graph *encode, int count,
                                   struct random *random) {
    struct graph *graph = graph_create(model->type);
    if (!graph)
        return NULL;
    struct scope adapter = adapter_scope(model, graph, random);
    struct node *features[FEATURE_COUNT], *maps[HEADS_MAP_COUNT];
    if (random) {
        input_all(graph, PORT_FEATURES, features, FEATURE_COUNT, encode);
        for (int i = 0; i < FEATURE_COUNT; i++) // weights that are changing cannot be rounded once
            features[i] = graph_cast(graph, features[i], graph->type);
        heads_narrow(&adapter, features, maps);
    } else {
        input_all(graph, PORT_MAPS, maps, HEADS_MAP_COUNT, encode);
    }
    struct node *windows =
        graph_input(graph, PORT_WINDOWS, TYPE_F32, (struct shape){count, 1, 1, 4});
    struct node *chosen =
        graph_input(graph, PORT_CHOSEN, TYPE_F32, (struct shape){count, 1, 1, model->config.width});
    struct heads_outputs outputs = heads_describe(&adapter, maps, windows, chosen);
    graph_output(graph, PORT_LOGITS, outputs.logits);
    graph_output(graph, PORT_QUALITY, outputs.quality);
    graph_output(graph, PORT_EMBEDDING, outputs.embedding);
    return graph;
}

#include "engine/models/teachable.h"

#include <stdlib.h>
#include <string.h>

#include "proto/json_parse.h"

// The number of rows of `width` in a tensor, which may be missing; or -1 if it has another shape.
static int rows_of(const struct tensor *tensor, size_t width) {
    if (!tensor)
        return 0;
    return tensor->data && tensor->count % width == 0 ? (int)(tensor->count / width) : -1;
}

static bool take_exemplars(struct teachable *teachable, const struct tensors *adapter,
                           const char *name, struct status *status) {
    const struct tensor *tensor = tensors_find(adapter, name);
    int count = rows_of(tensor, LOOK_SIZE);
    if (count < 0)
        return FAIL(status, STATUS_INVALID, "tensor %s has a wrong shape", name);
    struct look *all =
        reallocarray(teachable->exemplars, teachable->exemplar_count + count + 1, sizeof *all);
    if (!all)
        return FAIL_MEMORY(status);
    teachable->exemplars = all;
    for (ptrdiff_t i = 0; i < count; i++)
        look_pack(&all[teachable->exemplar_count++], tensor->data + i * LOOK_SIZE);
    return true;
}

static bool take_classes(struct teachable *teachable, const struct tensors *adapter,
                         const struct engine_class *base, int base_count, struct status *status) {
    const struct tensor *tensor = tensors_find(adapter, ADDED_CLASSES_TENSOR);
    int count = rows_of(tensor, sizeof(struct taught_class) / sizeof(float));
    const char *labels = tensors_note(adapter, ADDED_LABELS_NOTE);
    if (!json_parse(&teachable->labels, labels, strlen(labels), 0, NULL, status))
        return false;
    bool sound = count == (int)json_array_size(teachable->labels) && count <= TEACHABLE_MAX_ADDED;
    if (!(teachable->classes = calloc(base_count + TEACHABLE_MAX_ADDED, sizeof *base)))
        return FAIL_MEMORY(status);
    memcpy(teachable->classes, base, base_count * sizeof *base);
    int first_id = MAX(TEACHABLE_FIRST_ADDED_ID, base[base_count - 1].id + 1);
    for (int i = 0; sound && i < count; i++) {
        const char *label = json_string_value(json_array_get(teachable->labels, i));
        teachable->classes[base_count + i] =
            (struct engine_class){.id = first_id + i, .label = label};
        teachable->added[teachable->added_count++] =
            (struct sought){base_count + i, (const struct taught_class *)tensor->data + i};
        sound = label != NULL;
    }
    return sound || FAIL(status, STATUS_INVALID, "its added classes do not fit their labels");
}

bool teachable_init(struct teachable *teachable, const struct tensors *adapter,
                    const struct engine_class *base, int base_count, struct status *status) {
    *teachable =
        (struct teachable){.has_looks = tensors_find(adapter, LOOKS_PREFIX "0.weight") != NULL};
    return take_exemplars(teachable, adapter, LOOKS_EXEMPLARS_TENSOR, status) &&
           take_exemplars(teachable, adapter, ADDED_EXEMPLARS_TENSOR, status) &&
           take_classes(teachable, adapter, base, base_count, status);
}

void teachable_fini(struct teachable *teachable) {
    free(teachable->exemplars);
    free(teachable->classes);
    json_decref(teachable->labels);
    *teachable = (struct teachable){0};
}

struct node *teachable_input(struct graph *graph, struct node *stage) {
    return graph_layer_norm(graph, graph_cast(graph, stage, graph->type), NULL, NULL);
}

struct node *teachable_map(const struct scope *adapter, enum look_level level, struct node *stage) {
    struct graph *graph = adapter->graph;
    struct scope looks = scope_enter(adapter, "looks");
    const char name[] = {(char)('0' + level), '\0'};
    struct node *x = layer_linear(&looks, name, teachable_input(graph, stage), look_size(level));
    return graph_cast(graph, graph_layer_norm(graph, x, NULL, NULL), TYPE_F32);
}

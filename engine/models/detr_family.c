// Objects are described one at a time. The heads' work then stays in a core's cache, and no
// object's mask depends on the others.
#include "engine/models/detr_family.h"

#include <stdlib.h>
#include <string.h>

#include "engine/models/detr_tracks.h"

struct detr {
    struct detr_config config;
    const float *box_weights, *mask_weights; // of the score
};

static bool configure(struct model *model, struct status *status) {
    struct detr *detr = model->own;
    if (!detr_config_parse(&detr->config, model->json, status))
        return false;
    model->config.width = detr->config.width;
    model->config.queries = detr->config.queries;
    return true;
}

static bool find_score_weights(const struct model *model, const char *name, size_t count,
                               const float **weights, struct status *status) {
    const struct tensor *tensor = tensors_find(&model->adapter, name);
    *weights = tensor && tensor->count == count ? tensor->data : NULL;
    return *weights || FAIL(status, STATUS_INVALID, "%s: tensor %s is missing or has a wrong shape",
                            model->adapter_file, name);
}

static bool take_adapter(struct model *model, struct status *status) {
    struct detr *detr = model->own;
    model->has_track_queries = detr_tracks_are_trained(&model->adapter);
    return find_score_weights(model, SCORES_BOX_TENSOR, CUE_BOX_COUNT, &detr->box_weights,
                              status) &&
           find_score_weights(model, SCORES_MASK_TENSOR, CUE_COUNT, &detr->mask_weights, status);
}

// To the memory and the heads' maps, or else, for training, to all the features.
static void encode(struct model *model, struct graph *graph, struct node *image,
                   bool for_training) {
    const struct detr *detr = model->own;
    struct scope base = model_base_scope(model, graph);
    struct scope adapter = model_adapter_scope(model, graph, NULL);
    struct node *features[FEATURE_COUNT], *maps[HEADS_MAP_COUNT];
    detr_encode(&base, &detr->config, image, features);
    if (for_training) {
        graph_output_all(graph, PORT_FEATURES, features, FEATURE_COUNT);
    } else {
        heads_narrow(&adapter, features, maps);
        graph_output(graph, PORT_MEMORY, features[FEATURE_MEMORY]);
        graph_output_all(graph, PORT_MAPS, maps, HEADS_MAP_COUNT);
    }
}

static void decode(struct model *model, struct graph *graph, const struct graph *encode,
                   int slots) {
    (void)slots;
    const struct detr *detr = model->own;
    struct scope base = model_base_scope(model, graph);
    struct detr_outputs outputs =
        detr_decode(&base, &detr->config, graph_input_from(graph, PORT_MEMORY, encode));
    graph_output(graph, PORT_QUERIES, outputs.queries);
    graph_output(graph, PORT_CLASSES, outputs.classes);
    graph_output(graph, PORT_BOXES, outputs.boxes);
}

static void follow(struct model *model, struct graph *graph, const struct graph *encode,
                   const struct graph *decode, int slots, struct random *random) {
    const struct detr *detr = model->own;
    detr_tracks_graph(model, &detr->config, graph, encode, decode, slots, random);
}

static void describe(struct model *model, struct graph *graph, const struct graph *encode,
                     int count, struct random *random) {
    struct scope adapter = model_adapter_scope(model, graph, random);
    struct node *features[FEATURE_COUNT], *maps[HEADS_MAP_COUNT];
    if (random) {
        graph_input_all(graph, PORT_FEATURES, features, FEATURE_COUNT, encode);
        for (int i = 0; i < FEATURE_COUNT; i++) // weights that are changing cannot be rounded once
            features[i] = graph_cast(graph, features[i], graph->type);
        heads_narrow(&adapter, features, maps);
    } else {
        graph_input_all(graph, PORT_MAPS, maps, HEADS_MAP_COUNT, encode);
    }
    struct node *windows =
        graph_input(graph, PORT_WINDOWS, TYPE_F32, (struct shape){count, 1, 1, 4});
    struct node *chosen =
        graph_input(graph, PORT_CHOSEN, TYPE_F32, (struct shape){count, 1, 1, model->config.width});
    struct heads_outputs outputs = heads_describe(&adapter, maps, windows, chosen);
    graph_output(graph, PORT_LOGITS, outputs.logits);
    graph_output(graph, PORT_QUALITY, outputs.quality);
    graph_output(graph, PORT_EMBEDDING, outputs.embedding);
}

// A query gets a mask if its box alone scores a share of what is asked. A mask can raise a low
// score severalfold, and a fair one by less: on held-back images this loses about 2% of the
// instances.
static float least_box_score(float min_score) {
    return min_score * fminf(0.35f + min_score, 0.6f);
}

static int detect(const struct model *model, const struct engine_job *job, void *const *ports,
                  struct detection *found) {
    return scores_detect(model, ports[PORT_CLASSES], ports[PORT_BOXES], model->config.queries,
                         job->image->width * job->image->height, found);
}

static float *guide(const struct model *model, const struct graph *graph,
                    const struct engine_job *job, void **ports) {
    struct detection *found = calloc(model->config.queries, sizeof *found);
    float *guides = found ? detr_tracks_guide(model, graph, job->tracks, job->track_count, found,
                                              detect(model, job, ports, found), ports)
                          : NULL;
    free(found);
    return guides;
}

static int choose(const struct model *model, const struct engine_job *job, void *const *ports,
                  struct detection *chosen) {
    const struct detr *detr = model->own;
    int count = 0, found = detect(model, job, ports, chosen);
    if (job->track_count > 0 && (found = detr_tracks_answer(model, job, ports, chosen, found)) < 0)
        return -1;
    for (struct detection *next = chosen; next < chosen + found; next++) {
        bool tracked = next->adopter || next->query >= model->config.queries;
        float score = scores_apply(detr->box_weights, next->cues, CUE_BOX_COUNT);
        next->window = heads_window(next->box);
        if (score >= least_box_score(tracked ? job->min_track_score : job->min_score) &&
            (!job->wanted || job->wanted[next->class_index]))
            chosen[count++] = *next;
    }
    return count;
}

static void finish(const struct model *model, const struct detection *detection, float quality,
                   struct instance *instance) {
    const struct detr *detr = model->own;
    memcpy(instance->cues, detection->cues, sizeof instance->cues);
    scores_add_mask_cues(instance->cues, instance->mask.logits, quality);
    instance->score = scores_apply(detr->mask_weights, instance->cues, CUE_COUNT);
}

const struct family detr_family = {
    .model_type = "detr",
    .needs_adapter = true,
    .group = 1,
    .min_score = 0.6f,
    .own_bytes = sizeof(struct detr),
    .configure = configure,
    .take_adapter = take_adapter,
    .encode = encode,
    .decode = decode,
    .describe = describe,
    .follow = follow,
    .guide = guide,
    .choose = choose,
    .finish = finish,
};

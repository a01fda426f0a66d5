// Objects are described one at a time. The heads' work then stays in a core's cache, and no
// object's mask depends on the others.
#include "engine/models/detr_family.h"

#include <stdlib.h>
#include <string.h>

#include "engine/models/detr_tracks.h"
#include "engine/models/proposals.h"
#include "engine/models/search.h"

static const float COPIED_SCORE = 0.7f; // of a box, from which on no proposal may copy it

struct detr {
    struct detr_config config;
    const float *box_weights, *mask_weights; // of the score
    const float *unknown_box_weights, *unknown_mask_weights;
};

static bool configure(struct model *model, struct status *status) {
    struct detr *detr = model->own;
    if (!detr_config_parse(&detr->config, model->json, status))
        return false;
    detr->config.labels = model->config.labels;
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

static bool take_unknown(struct model *model, struct status *status) {
    struct detr *detr = model->own;
    return !tensors_find(&model->adapter, PROPOSALS_QUERY_TENSOR) ||
           (find_score_weights(model, PROPOSALS_BOX_TENSOR, PROPOSAL_BOX_CUES,
                               &detr->unknown_box_weights, status) &&
            find_score_weights(model, PROPOSALS_MASK_TENSOR, CUE_COUNT, &detr->unknown_mask_weights,
                               status) &&
            find_score_weights(model, PROPOSALS_QUERY_TENSOR, model->config.width,
                               &model->unknown_query, status));
}

static bool take_adapter(struct model *model, struct status *status) {
    struct detr *detr = model->own;
    model->has_track_queries = detr_tracks_are_trained(&model->adapter);
    return find_score_weights(model, SCORES_BOX_TENSOR, CUE_BOX_COUNT, &detr->box_weights,
                              status) &&
           find_score_weights(model, SCORES_MASK_TENSOR, CUE_COUNT, &detr->mask_weights, status) &&
           take_unknown(model, status);
}

// The base's encoder. `unknown` gets what the network for unknown objects reads, if it has `parts`.
static void see(struct model *model, struct graph *graph, struct node *image,
                struct node *features[FEATURE_ALL], unsigned parts,
                struct node *unknown[UNKNOWN_INPUT_COUNT]) {
    const struct detr *detr = model->own;
    struct scope base = model_base_scope(model, graph);
    memset(unknown, 0, UNKNOWN_INPUT_COUNT * sizeof(void *));
    detr_encode(&base, &detr->config, image, features, unknown + UNKNOWN_LAYERS,
                parts & UNKNOWN_FUSION ? UNKNOWN_MAX_LAYERS : 0);
    unknown[UNKNOWN_PIXELS] = parts & UNKNOWN_SCRATCH ? features[FEATURE_PIXELS] : NULL;
    unknown[UNKNOWN_STRIDE_8] = features[FEATURE_STRIDE_8];
    unknown[UNKNOWN_STRIDE_16] = features[FEATURE_STRIDE_16];
    unknown[UNKNOWN_MEMORY] = features[FEATURE_MEMORY];
}

static void output_maps(const struct scope *adapter, struct node *const features[FEATURE_COUNT]) {
    struct node *maps[HEADS_MAP_COUNT];
    heads_narrow(adapter, features, maps);
    graph_output(adapter->graph, PORT_MEMORY, features[FEATURE_MEMORY]);
    graph_output_all(adapter->graph, PORT_MAPS, maps, HEADS_MAP_COUNT);
    graph_keep(adapter->graph, PORT_FEATURES, FEATURE_COUNT + HEADS_MAP_COUNT);
}

// To the memory and the heads' maps, or else, for training, to all the features.
static void encode(struct model *model, struct graph *graph, struct node *image,
                   bool for_training) {
    struct scope adapter = model_adapter_scope(model, graph, NULL);
    struct node *features[FEATURE_ALL], *unused[UNKNOWN_INPUT_COUNT];
    see(model, graph, image, features, 0, unused);
    if (for_training)
        graph_output_all(graph, PORT_FEATURES, features, FEATURE_COUNT);
    else
        output_maps(&adapter, features);
}

static const enum feature feature_of_level[LOOK_LEVELS] = {FEATURE_STRIDE_16, FEATURE_STRIDE_32};

static void encode_unknown(struct model *model, struct graph *graph, struct node *image,
                           bool looks) {
    struct scope adapter = model_adapter_scope(model, graph, NULL);
    struct node *features[FEATURE_ALL], *inputs[UNKNOWN_INPUT_COUNT];
    unsigned parts = unknown_parts_in(&model->adapter);
    see(model, graph, image, features, parts, inputs);
    output_maps(&adapter, features);
    graph_output(graph, PORT_ANSWERS, unknown_build(&adapter, parts, inputs).answers);
    for (int level = 0; looks && level < LOOK_LEVELS; level++)
        graph_output(graph, PORT_LOOKS + level,
                     teachable_map(&adapter, level, features[feature_of_level[level]]));
}

struct graph *detr_look_inputs_graph(struct model *model, int side) {
    struct graph *graph = graph_create(model->type);
    if (!graph)
        return NULL;
    struct node *features[FEATURE_ALL], *unused[UNKNOWN_INPUT_COUNT];
    see(model, graph, model_image_input(graph, side, side), features, 0, unused);
    for (int level = 0; level < LOOK_LEVELS; level++) {
        struct node *x = teachable_input(graph, features[feature_of_level[level]]);
        graph_output(graph, PORT_LOOKS + level, graph_cast(graph, x, TYPE_F32));
    }
    return graph;
}

struct graph *detr_unknown_inputs_graph(struct model *model, int side, unsigned parts) {
    struct graph *graph = graph_create(model->type);
    if (!graph)
        return NULL;
    struct node *features[FEATURE_ALL], *inputs[UNKNOWN_INPUT_COUNT];
    see(model, graph, model_image_input(graph, side, side), features, parts, inputs);
    for (int i = 0; i < UNKNOWN_INPUT_COUNT; i++)
        if (inputs[i])
            graph_output(graph, PORT_UNKNOWN_INPUTS + i, inputs[i]);
    return graph;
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

static int detect(const struct model *model, const struct findings *frame,
                  struct detection *detections) {
    const struct image *image = frame->job->image;
    return scores_detect(model, frame->ports[PORT_CLASSES], frame->ports[PORT_BOXES],
                         model->config.queries, image->width * image->height, detections);
}

static float *guide(const struct model *model, const struct graph *graph,
                    const struct findings *frame) {
    return detr_tracks_guide(model, graph, frame->job->tracks, frame->job->track_count,
                             frame->detections, frame->count, frame->ports);
}

// Appends the unknown objects to the `count` chosen queries.
static int choose_unknown(const struct detr *detr, const struct engine_job *job,
                          const float *answers, struct detection *chosen, int count) {
    struct box known[count + 1];
    struct proposal_rules rules = {.weights = detr->unknown_box_weights,
                                   .least_score = least_box_score(job->min_unknown_score),
                                   .limit = job->max_unknown,
                                   .known = known};
    for (int i = 0; i < count; i++)
        if (scores_apply(detr->box_weights, chosen[i].cues, CUE_BOX_COUNT) >= COPIED_SCORE)
            known[rules.known_count++] = chosen[i].box;
    int more =
        proposals_list(answers, job->image->width, job->image->height, &rules, chosen + count);
    return more < 0 ? -1 : count + more;
}

static int choose(const struct model *model, const struct findings *frame,
                  struct detection *chosen) {
    const struct detr *detr = model->own;
    const struct engine_job *job = frame->job;
    void *const *ports = frame->ports;
    int count = 0, found = frame->count;
    memcpy(chosen, frame->detections, found * sizeof *chosen);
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
    return job->max_unknown > 0 ? choose_unknown(detr, job, ports[PORT_ANSWERS], chosen, count)
                                : count;
}

// The other objects in an example's picture are what keeps its class from being "any such thing".
static bool study(const struct model *model, const struct engine_job *job, void *const *ports,
                  const struct map_sums sums[LOOK_LEVELS]) {
    const struct detr *detr = model->own;
    struct detection proposals[STUDY_MAX_OTHERS / 2];
    struct box things[COUNT_OF(proposals)];
    struct proposal_rules rules = {.weights = detr->unknown_box_weights,
                                   .least_score = least_box_score(job->min_score),
                                   .limit = COUNT_OF(proposals),
                                   .known = &job->sitting->object,
                                   .known_count = 1};
    int count = proposals_list(ports[PORT_ANSWERS], job->image->width, job->image->height, &rules,
                               proposals);
    for (int i = 0; i < count; i++)
        things[i] = proposals[i].box;
    study_make(job->study, sums, job->sitting, things, count);
    return count >= 0;
}

static int search(const struct model *model, const struct graph *encode,
                  const struct findings *frame, const struct sought *sought, int sought_count,
                  struct detection *found) {
    const struct engine_job *job = frame->job;
    void *const *ports = frame->ports;
    struct look_map maps[LOOK_LEVELS];
    struct map_sums sums[LOOK_LEVELS];
    int count = 0;
    for (int level = 0; level < LOOK_LEVELS; level++) {
        struct shape shape = graph_port(encode, PORT_LOOKS + level)->shape;
        maps[level] =
            (struct look_map){shape.width, shape.height, shape.channels, ports[PORT_LOOKS + level]};
        count = map_sums_init(&sums[level], &maps[level]) ? count : -1;
    }
    if (count == 0 && job->sitting) {
        count = study(model, job, ports, sums) ? 0 : -1;
        job->study->boxed = search_is_boxed(frame->detections, frame->count, job->sitting->object);
    } else if (count == 0) {
        struct search search = {.fine = &maps[LOOK_FINE],
                                .sums = sums,
                                .answers = ports[PORT_ANSWERS],
                                .image_width = job->image->width,
                                .image_height = job->image->height,
                                .known = frame->detections,
                                .known_count = frame->count,
                                .least_score = job->min_score};
        count = search_classes(&search, sought, sought_count, found);
    }
    for (int level = 0; level < LOOK_LEVELS; level++)
        map_sums_fini(&sums[level]);
    return count;
}

static void finish(const struct model *model, const struct detection *detection, float quality,
                   struct instance *instance) {
    const struct detr *detr = model->own;
    memcpy(instance->cues, detection->cues, sizeof instance->cues);
    if (detection->by_look) {
        instance->score = search_score(detection, quality);
        if (detection->on_top) // the logits are the job's own
            taught_put_on_top((float *)instance->mask.logits, &instance->mask, instance->box);
        return;
    }
    scores_add_mask_cues(instance->cues, instance->mask.logits, quality);
    bool unknown = instance->class_index == ENGINE_UNKNOWN;
    if (unknown)
        instance->cues[PROPOSAL_SNUGNESS] = proposals_snugness(instance);
    instance->score = scores_apply(unknown ? detr->unknown_mask_weights : detr->mask_weights,
                                   instance->cues, CUE_COUNT);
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
    .detect = detect,
    .follow = follow,
    .guide = guide,
    .encode_unknown = encode_unknown,
    .search = search,
    .choose = choose,
    .finish = finish,
};

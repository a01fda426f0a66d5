// A score is a class's probability times the mask's mean certainty, so the first alone says which
// queries deserve a mask. Masks are made over the whole frame, and then cut down to their objects.
#include "engine/models/mask2former_family.h"

#include <stdlib.h>
#include <string.h>

enum { LEVELS = MASK2FORMER_LEVELS, STRIDE = MASK2FORMER_STRIDE };

static bool configure(struct model *model, struct status *status) {
    struct mask2former_config *config = model->own;
    if (!mask2former_config_parse(config, model->json, status))
        return false;
    config->labels = model->config.labels;
    model->config.width = config->width;
    model->config.queries = config->queries;
    model->has_track_queries = true;
    return true;
}

static bool take_base(struct model *model, struct status *status) {
    return mask2former_rename(model->own, &model->base, model->base_file, status);
}

static void encode(struct model *model, struct graph *graph, struct node *image,
                   bool for_training) {
    struct scope base = model_base_scope(model, graph);
    struct node *stages[SWIN_STAGES];
    mask2former_backbone(&base, model->own, image, stages);
    struct mask2former_memory memory = mask2former_encode(&base, model->own, stages);
    graph_output_all(graph, PORT_LEVEL_KEYS, memory.keys, LEVELS);
    graph_output_all(graph, PORT_LEVEL_VALUES, memory.values, LEVELS);
    graph_output_all(graph, PORT_SHRUNK_FEATURES, memory.shrunk, LEVELS);
    graph_output(graph, PORT_MASK_FEATURES,
                 for_training ? graph_cast(graph, memory.mask_features, TYPE_F32)
                              : memory.mask_features);
    graph_keep(graph, PORT_FAMILY, PORT_TRACKS - PORT_FAMILY);
}

struct scope mask2former_decoder_scope(struct model *model, struct graph *graph) {
    return model->adapter.count > 0 ? model_adapter_scope(model, graph, NULL)
                                    : model_base_scope(model, graph);
}

struct node *mask2former_decoder(struct model *model, struct graph *graph,
                                 const struct graph *encode, int slots, struct node **all) {
    const struct mask2former_config *config = model->own;
    struct scope decoder = mask2former_decoder_scope(model, graph);
    struct mask2former_memory memory = {0};
    graph_input_all(graph, PORT_LEVEL_KEYS, memory.keys, LEVELS, encode);
    graph_input_all(graph, PORT_LEVEL_VALUES, memory.values, LEVELS, encode);
    graph_input_all(graph, PORT_SHRUNK_FEATURES, memory.shrunk, LEVELS, encode);
    struct node *tracks = NULL, *blanks = NULL;
    if (slots > 0) {
        tracks =
            graph_input(graph, PORT_TRACKS, TYPE_F32, (struct shape){1, 1, slots, config->width});
        blanks = graph_input(graph, PORT_BLANKS, TYPE_F32,
                             (struct shape){1, 1, 1, config->queries + slots});
    }
    struct mask2former_queries queries = mask2former_begin(&decoder, config, tracks, blanks);
    if (all)
        *all = queries.values;
    for (int i = 0; i < config->decoder.layers; i++) {
        mask2former_refine(&decoder, config, &memory, i, &queries);
        if (all)
            *all = graph_concat(graph, *all, queries.values);
    }
    return queries.values;
}

static void decode(struct model *model, struct graph *graph, const struct graph *encode,
                   int slots) {
    struct scope decoder = mask2former_decoder_scope(model, graph);
    struct node *queries = mask2former_decoder(model, graph, encode, slots, NULL);
    queries = graph_cast(graph, queries, graph->type = TYPE_F32);
    graph_output(graph, PORT_QUERIES, queries);
    graph_output(graph, PORT_CLASSES,
                 mask2former_classes(&decoder, model->own, mask2former_norm(&decoder, queries)));
}

size_t mask2former_carried_count(const struct model *model, int slots) {
    return (size_t)slots * model->config.width + model->config.queries + slots;
}

void mask2former_carry(const struct model *model, const struct track_query *tracks, int count,
                       int slots, float *room, void **ports) {
    size_t width = model->config.width;
    float *blanks = ports[PORT_BLANKS] = room + slots * width;
    ports[PORT_TRACKS] = memset(room, 0, mask2former_carried_count(model, slots) * sizeof(float));
    for (int i = 0; i < count; i++)
        memcpy(room + i * width, tracks[i].values, width * sizeof(float));
    for (int i = count; i < slots; i++)
        blanks[model->config.queries + i] = ATTENTION_BLOCKED;
}

static float *guide(const struct model *model, const struct graph *graph,
                    const struct findings *frame) {
    int slots = graph_port(graph, PORT_TRACKS)->shape.width;
    float *room = malloc(mask2former_carried_count(model, slots) * sizeof(float));
    if (room)
        mask2former_carry(model, frame->job->tracks, frame->job->track_count, slots, room,
                          frame->ports);
    return room;
}

// As in MinVIS, an object is known again by its normed query. Channels past an embedding's size
// are added to the first ones, which keeps cosines about as they were.
static struct node *fold(struct graph *graph, struct node *x) {
    int width = x->shape.channels;
    float *ones;
    struct node *kernel =
        graph_constant(graph, (struct shape){ENGINE_EMBEDDING_SIZE, width, 1, 1}, &ones);
    for (int c = 0; c < width && !graph_failed(graph); c++)
        ones[c % ENGINE_EMBEDDING_SIZE * width + c] = 1;
    return graph_conv(graph, x, kernel, NULL, NULL, 1);
}

static void describe(struct model *model, struct graph *graph, const struct graph *encode,
                     int count, struct random *random) {
    (void)random;
    graph->type = TYPE_F32;
    struct scope decoder = mask2former_decoder_scope(model, graph);
    struct node *features = graph_input_from(graph, PORT_MASK_FEATURES, encode);
    struct node *x =
        graph_input(graph, PORT_CHOSEN, TYPE_F32, (struct shape){1, 1, count, model->config.width});
    x = mask2former_norm(&decoder, x);
    graph_output(graph, PORT_EMBEDDING, fold(graph, x));
    x = graph_product(graph, mask2former_mask_embeddings(&decoder, model->own, x), features);
    struct shape masks = {count, features->shape.height, features->shape.width, 1};
    graph_output(graph, PORT_LOGITS, graph_reshape(graph, x, masks));
}

static int choose(const struct model *model, const struct findings *frame,
                  struct detection *chosen) {
    const struct engine_job *job = frame->job;
    const float *logits = frame->ports[PORT_CLASSES];
    int count = 0, labels = model->config.labels;
    for (int row = 0; row < model->config.queries + job->track_count; row++, logits += labels + 1) {
        struct detection detection = {.query = row, .window = {0, 0, 1, 1}};
        model_classify(model, logits, &detection);
        float least = row < model->config.queries ? job->min_score : job->min_track_score;
        if (detection.probability >= least && (!job->wanted || job->wanted[detection.class_index]))
            chosen[count++] = detection;
    }
    return count;
}

// The pixels of the input on which a mask is above 0.
struct extent {
    double certainty, count;
    int left, top, right, bottom;
};

// Takes in the pixels between the centres of cells (x, y) and (x + 1, y + 1). Edges repeat.
static void measure_square(struct extent *extent, const struct mask *mask, int x, int y) {
    const float *above = mask->logits + (ptrdiff_t)MAX(y, 0) * mask->width;
    const float *below = mask->logits + (ptrdiff_t)MIN(y + 1, mask->height - 1) * mask->width;
    int left = MAX(x, 0), right = MIN(x + 1, mask->width - 1);
    if (!(above[left] > 0 || above[right] > 0 || below[left] > 0 || below[right] > 0))
        return;
    int first_row = y * STRIDE + STRIDE / 2, first_column = x * STRIDE + STRIDE / 2;
    for (int row = MAX(first_row, 0); row < MIN(first_row + STRIDE, mask->height * STRIDE); row++) {
        float down = ((float)(row - first_row) + 0.5f) / STRIDE;
        float from = above[left] + (below[left] - above[left]) * down;
        float to = above[right] + (below[right] - above[right]) * down;
        for (int column = MAX(first_column, 0);
             column < MIN(first_column + STRIDE, mask->width * STRIDE); column++) {
            float logit = from + (to - from) * ((float)(column - first_column) + 0.5f) / STRIDE;
            if (logit > 0)
                *extent = (struct extent){extent->certainty + 1 / (1 + expf(-logit)),
                                          extent->count + 1,
                                          MIN(extent->left, column),
                                          MIN(extent->top, row),
                                          MAX(extent->right, column + 1),
                                          MAX(extent->bottom, row + 1)};
        }
    }
}

static struct box in_fractions(struct extent extent, int width, int height) {
    return (struct box){(float)extent.left / (float)width, (float)extent.top / (float)height,
                        (float)extent.right / (float)width, (float)extent.bottom / (float)height};
}

// Keeps the cells under the extent, and those that its edge is blended from.
static void crop(struct mask *mask, struct extent pixels) {
    struct extent cells = {.left = MAX(pixels.left / STRIDE - 1, 0),
                           .top = MAX(pixels.top / STRIDE - 1, 0),
                           .right = MIN((pixels.right - 1) / STRIDE + 2, mask->width),
                           .bottom = MIN((pixels.bottom - 1) / STRIDE + 2, mask->height)};
    int width = cells.right - cells.left, height = cells.bottom - cells.top;
    float *logits = (float *)mask->logits; // the job's own
    for (ptrdiff_t y = 0; y < height; y++)
        memmove(logits + y * width, logits + (cells.top + y) * mask->width + cells.left,
                width * sizeof(float));
    *mask = (struct mask){in_fractions(cells, mask->width, mask->height), width, height, logits};
}

static void finish(const struct model *model, const struct detection *detection, float quality,
                   struct instance *instance) {
    (void)model;
    (void)quality;
    struct mask *mask = &instance->mask;
    struct extent extent = {.left = INT_MAX, .top = INT_MAX};
    for (int y = -1; y < mask->height; y++)
        for (int x = -1; x < mask->width; x++)
            measure_square(&extent, mask, x, y);
    if (extent.count == 0) {
        instance->score = -1; // below any that is asked for
        return;
    }
    instance->score = detection->probability * (float)(extent.certainty / extent.count);
    instance->box = in_fractions(extent, mask->width * STRIDE, mask->height * STRIDE);
    crop(mask, extent);
}

const struct family mask2former_family = {
    .model_type = "mask2former",
    .group = 32,
    .min_score = 0.5f,
    .own_bytes = sizeof(struct mask2former_config),
    .configure = configure,
    .take_base = take_base,
    .encode = encode,
    .decode = decode,
    .describe = describe,
    .guide = guide,
    .choose = choose,
    .finish = finish,
};

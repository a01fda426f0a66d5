// Mask2Former's side of learning track queries. The whole query decoder learns, static queries
// included, on a frozen backbone and pixel decoder. The queries before and after every layer are
// judged by the same heads and the same matching. The graph ends at their masks' embeddings, since
// only the few that are matched need a mask.
#include <stdlib.h>
#include <string.h>

#include "engine/cpu/kernels.h"
#include "engine/models/mask2former_family.h"
#include "train/gradient.h"
#include "train/losses.h"
#include "train/points.h"
#include "train/tutor.h"

// Classes and embeddings have a row for each query, depth after depth.
enum { ALL_CLASSES = TUTOR_PORTS, ALL_EMBEDDINGS, BY_CLASSES, BY_EMBEDDINGS };

static const float CLASS_WEIGHT = 2, BACKGROUND_SHARE = 0.1f, MASK_WEIGHT = 5; // the paper's
static const float HIGHEST_COST = 1000;

struct state {
    const struct model *model;
    struct program *encode, *decode;
    struct kernels kernels;
    int side, grid_side; // of a frame, and of its masks
    size_t cells, rows, depths, classes, mask_width;
    size_t offsets[PORT_MASK_FEATURES + 2]; // of the encoder's ports in a memo, and its end
};

// A desk's scratch. The pointers lead into the same block.
struct sheet {
    struct points points;
    float *carried, *by_classes, *by_embeddings;
    float *logits;                       // of every query's last mask
    float *coverage;                     // of each cell by each object
    float *truth;                        // one object's pixels
    float *embeddings, *masks, *by_mask; // one query's, at every depth
    float *room;
};

static bool copy_decoder(struct model *model, struct status *status) {
    for (int i = 0; i < model->base.count; i++) {
        const struct tensor *source = model->base.items[i];
        if (source->data && mask2former_is_decoders(source->name) &&
            !tensors_add_copy(&model->adapter, source))
            return FAIL_MEMORY(status);
    }
    return true;
}

static struct graph *decode_graph(const struct state *state, struct model *model) {
    static const struct gradient_seed seeds[] = {{ALL_CLASSES, BY_CLASSES},
                                                 {ALL_EMBEDDINGS, BY_EMBEDDINGS}};
    struct graph *graph = graph_create(model->type);
    if (!graph)
        return NULL;
    struct scope decoder = mask2former_decoder_scope(model, graph);
    struct node *all;
    struct node *last =
        mask2former_decoder(model, graph, program_graph(state->encode), TUTOR_SLOTS, &all);
    graph_output(graph, PORT_QUERIES, graph_cast(graph, last, TYPE_F32));
    all = mask2former_norm(&decoder, all);
    graph_output(graph, ALL_CLASSES, mask2former_classes(&decoder, model->own, all));
    graph_output(graph, ALL_EMBEDDINGS, mask2former_mask_embeddings(&decoder, model->own, all));
    gradient_append(graph, seeds, COUNT_OF(seeds), &model->adapter, TUTOR_BY_WEIGHTS);
    return graph;
}

static const struct program *begin(void *context, struct classroom *classroom,
                                   struct status *status) {
    struct state *state = context;
    struct model *model = &classroom->model;
    const struct mask2former_config *config = model->own;
    int side = classroom->config->side, grid_side = side / MASK2FORMER_STRIDE;
    *state = (struct state){.model = model,
                            .kernels = kernels_for(kernels_best_isa()),
                            .side = side,
                            .grid_side = grid_side,
                            .cells = (size_t)grid_side * grid_side,
                            .rows = config->queries + TUTOR_SLOTS,
                            .depths = config->decoder.layers + 1,
                            .classes = config->labels + 1,
                            .mask_width = config->mask_width};
    if (model->adapter.count == 0 && !copy_decoder(model, status))
        return NULL;
    struct graph *encode = model_encode_graph(model, side, side, true);
    if (!(state->encode = program_create(classroom->cpu, encode, 1, status)))
        return NULL;
    for (int port = PORT_LEVEL_KEYS; port <= PORT_MASK_FEATURES; port++)
        state->offsets[port + 1] =
            state->offsets[port] + ROUND_UP(node_bytes(graph_port(encode, port)), 64);
    return state->decode = program_create(classroom->cpu, decode_graph(state, model), 1, status);
}

static void end(void *context) {
    struct state *state = context;
    program_destroy(state->decode);
    program_destroy(state->encode);
}

static size_t memo_bytes(const void *context) {
    const struct state *state = context;
    return state->offsets[PORT_MASK_FEATURES + 1];
}

static void open_memo(const struct state *state, const void *memo, void **ports) {
    for (int port = PORT_LEVEL_KEYS; port <= PORT_MASK_FEATURES; port++)
        ports[port] = (char *)memo + state->offsets[port];
}

static void *study(const void *context, const struct clip_frame *frame, int object_count,
                   struct workspace *workspace, struct status *status) {
    (void)object_count;
    const struct state *state = context;
    void *ports[PORT_COUNT] = {[PORT_IMAGE] = frame->image.pixels};
    void *memo = aligned_alloc(64, memo_bytes(state));
    if (memo || FAIL_MEMORY(status)) {
        open_memo(state, memo, ports);
        if (program_run(state->encode, PASS_FORWARD, workspace, ports, status))
            return memo;
    }
    free(memo);
    return NULL;
}

static struct sheet *sheet_create(const struct state *state) {
    size_t all_rows = state->depths * state->rows;
    const struct {
        size_t place, count;
    } parts[] = {
        {offsetof(struct sheet, carried), mask2former_carried_count(state->model, TUTOR_SLOTS)},
        {offsetof(struct sheet, by_classes), all_rows * state->classes},
        {offsetof(struct sheet, by_embeddings), all_rows * state->mask_width},
        {offsetof(struct sheet, logits), state->rows * state->cells},
        {offsetof(struct sheet, coverage), CLIP_MAX_OBJECTS * state->cells},
        {offsetof(struct sheet, truth), (size_t)state->side * state->side},
        {offsetof(struct sheet, embeddings), state->depths * state->mask_width},
        {offsetof(struct sheet, masks), state->depths * state->cells},
        {offsetof(struct sheet, by_mask), state->cells},
        {offsetof(struct sheet, room), product_scratch_count(state->cells, state->mask_width)},
    };
    size_t total = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        total += parts[i].count;
    struct sheet *sheet = calloc(1, sizeof *sheet + total * sizeof(float));
    for (size_t i = 0, used = 0; sheet && i < COUNT_OF(parts); used += parts[i++].count)
        *(float **)((char *)sheet + parts[i].place) = (float *)(sheet + 1) + used;
    return sheet;
}

static void make_masks(const struct state *state, struct desk *desk, const float *embeddings,
                       size_t count, float *masks) {
    const struct sheet *sheet = desk->scratch;
    state->kernels.product(&(struct product){.a = embeddings,
                                             .b = desk->ports[PORT_MASK_FEATURES],
                                             .a_count = (int)count,
                                             .b_count = (int)state->cells,
                                             .size = (int)state->mask_width,
                                             .out = masks,
                                             .out_step = state->cells,
                                             .scratch = sheet->room});
}

// The share of each cell of `stride` pixels that a mask covers.
static void cover(float *cells, const struct rle *mask, int stride) {
    ptrdiff_t width = mask->width / stride;
    memset(cells, 0, sizeof(float) * width * (mask->height / stride));
    for (struct rle_strip strip = {0}; rle_next_strip(mask, &strip);)
        for (int y = strip.top; y < strip.bottom; y++)
            cells[y / stride * width + strip.x / stride] += 1 / (float)(stride * stride);
}

// A query's row of a port, after the last layer.
static const float *last_of(const struct state *state, const struct desk *desk, int port,
                            size_t row, size_t length) {
    return (const float *)desk->ports[port] + ((state->depths - 1) * state->rows + row) * length;
}

static bool answer(const void *context, struct desk *desk, struct status *status) {
    const struct state *state = context;
    const struct model *model = state->model;
    if (!desk->scratch && !(desk->scratch = sheet_create(state)))
        return FAIL_MEMORY(status);
    struct sheet *sheet = desk->scratch;
    size_t width = model->config.width, used = model->config.queries + desk->track_count;
    mask2former_carry(model, desk->tracks, desk->track_count, TUTOR_SLOTS, sheet->carried,
                      desk->ports);
    open_memo(state, desk->memo, desk->ports);
    if (!program_run(state->decode, PASS_FORWARD, &desk->workspace, desk->ports, status))
        return false;

    make_masks(state, desk, last_of(state, desk, ALL_EMBEDDINGS, 0, state->mask_width), used,
               sheet->logits);
    for (size_t row = 0; row < used; row++) {
        struct detection best;
        model_classify(model, last_of(state, desk, ALL_CLASSES, row, state->classes), &best);
        struct mask mask = {
            {0, 0, 1, 1}, state->grid_side, state->grid_side, sheet->logits + row * state->cells};
        desk->answers[row] = (struct answer){.carry.box = mask_box(&mask),
                                             .probability = best.probability,
                                             .class_id = model->classes[best.class_index].id};
        memcpy(desk->answers[row].carry.values, (float *)desk->ports[PORT_QUERIES] + row * width,
               width * sizeof(float));
    }
    for (int i = 0; i < desk->object_count; i++)
        cover(sheet->coverage + i * state->cells, &desk->objects[i].mark->mask, MASK2FORMER_STRIDE);
    return true;
}

// Every object gets a query, however poor the best is.
static float gain(const void *context, struct desk *desk, int row, int object) {
    const struct state *state = context;
    struct sheet *sheet = desk->scratch;
    int class_id = desk->objects[object].class_id;
    float surprise =
        loss_choice(last_of(state, desk, ALL_CLASSES, row, state->classes), (int)state->classes,
                    class_id < 0 ? desk->answers[row].class_id : class_id, 1, sheet->by_classes);
    float cost =
        loss_mask(sheet->logits + row * state->cells, sheet->coverage + object * state->cells,
                  (int)state->cells, MASK_WEIGHT, sheet->by_mask);
    return HIGHEST_COST - fminf(cost, HIGHEST_COST - 1) + CLASS_WEIGHT * expf(-surprise);
}

// Returns the last depth's loss.
static float correct_class(const struct state *state, struct desk *desk, size_t row, float weight) {
    struct sheet *sheet = desk->scratch;
    int object = desk->answers[row].object, count = (int)state->classes;
    int right = object == NO_OBJECT ? count - 1 : desk->objects[object].class_id;
    float loss = 0;
    for (size_t at = row * count; at < state->depths * state->rows * count;
         at += state->rows * count)
        loss = loss_choice((float *)desk->ports[ALL_CLASSES] + at, count, right,
                           weight * (object == NO_OBJECT ? BACKGROUND_SHARE : 1),
                           sheet->by_classes + at);
    return loss / weight;
}

// Likewise.
static float correct_mask(const struct state *state, struct desk *desk, size_t row, float weight) {
    struct sheet *sheet = desk->scratch;
    const float *features = desk->ports[PORT_MASK_FEATURES],
                *embeddings = desk->ports[ALL_EMBEDDINGS];
    size_t width = state->mask_width;
    for (size_t depth = 0; depth < state->depths; depth++)
        memcpy(sheet->embeddings + depth * width, embeddings + (depth * state->rows + row) * width,
               width * sizeof(float));
    make_masks(state, desk, sheet->embeddings, state->depths, sheet->masks);
    cover(sheet->truth, &desk->objects[desk->answers[row].object].mark->mask, 1);

    float loss = 0;
    struct raster truth = {state->side, state->side, sheet->truth};
    for (size_t depth = 0; depth < state->depths; depth++) {
        struct raster logits = {state->grid_side, state->grid_side,
                                sheet->masks + depth * state->cells};
        points_draw(&sheet->points, (int)MIN(state->cells, POINTS_MOST), logits, &desk->random);
        loss = points_loss(&sheet->points, logits, truth, weight, sheet->by_mask);
        float *gradient = sheet->by_embeddings + (depth * state->rows + row) * width;
        for (size_t cell = 0; cell < state->cells; cell++)
            if (sheet->by_mask[cell] != 0)
                state->kernels.add_scaled(gradient, features + cell * width, sheet->by_mask[cell],
                                          width);
    }
    return loss / weight;
}

static void score_track(const struct state *state, struct desk *desk, size_t row, float loss) {
    const struct sheet *sheet = desk->scratch;
    const float *logits = sheet->logits + row * state->cells;
    const float *truth = sheet->coverage + desk->answers[row].object * state->cells;
    float both = 0, either = 1e-6f;
    for (size_t cell = 0; cell < state->cells; cell++) {
        both += logits[cell] > 0 ? truth[cell] : 0;
        either += logits[cell] > 0 ? 1 : truth[cell];
    }
    desk->scores.shape_loss += loss;
    desk->scores.iou_sum += both / either;
    desk->scores.kept += both / either >= 0.5f;
    desk->scores.seen++;
}

static bool correct(const void *context, struct desk *desk, bool *learnt, struct status *status) {
    (void)learnt;
    const struct state *state = context;
    struct sheet *sheet = desk->scratch;
    size_t statics = state->model->config.queries, used = statics + desk->track_count;
    size_t all_bytes = state->depths * state->rows * sizeof(float);
    desk->ports[BY_CLASSES] = memset(sheet->by_classes, 0, all_bytes * state->classes);
    desk->ports[BY_EMBEDDINGS] = memset(sheet->by_embeddings, 0, all_bytes * state->mask_width);
    float matched = 0;
    for (size_t row = 0; row < used; row++)
        matched += (float)(desk->answers[row].object != NO_OBJECT);
    float class_weight = CLASS_WEIGHT / (matched + BACKGROUND_SHARE * ((float)used - matched));

    for (size_t row = 0; row < used; row++) {
        bool found = desk->answers[row].object != NO_OBJECT;
        float class_loss = correct_class(state, desk, row, class_weight);
        float mask_loss = found ? correct_mask(state, desk, row, MASK_WEIGHT / matched) : 0;
        if (row < statics)
            continue;
        desk->scores.tracks++;
        desk->scores.class_loss += class_loss;
        if (found)
            score_track(state, desk, row, mask_loss);
    }
    return program_run(state->decode, PASS_BACKWARD, &desk->workspace, desk->ports, status);
}

const struct tutor mask2former_tutor = {.model_type = "mask2former",
                                        .state_bytes = sizeof(struct state),
                                        .begin = begin,
                                        .end = end,
                                        .memo_bytes = memo_bytes,
                                        .study = study,
                                        .answer = answer,
                                        .gain = gain,
                                        .correct = correct};

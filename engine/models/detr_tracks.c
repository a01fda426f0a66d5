// A query alone does not lead a frozen DETR back to its object, so a track's last box guides it: as
// its position, and as biases that keep its attention nearby.
#include "engine/models/detr_tracks.h"

#include <stdlib.h>
#include <string.h>

#include "base/assign.h"
#include "base/vector.h"

enum {
    LAYERS = 3, // the earlier ones turn blank queries into objects, which a track's is already
    OCTAVES = 16,
    PLACE_SIZE = 4 * 2 * OCTAVES,
    PAIR_WIDTH = 48,
};

// What is known of a track and a static query before the pass.
enum pair_cue {
    PAIR_IOU,
    PAIR_NEARNESS,
    PAIR_ACROSS,
    PAIR_DOWN,
    PAIR_WIDER,
    PAIR_TALLER,
    PAIR_COSINE,
    PAIR_BEHIND_FOR_TRACK, // how much less it overlaps than the track's best sure rival does
    PAIR_BEHIND_FOR_QUERY, // and than the query's best track
    PAIR_CLASS,
    PAIR_SIZE,
    PAIR_DUPLICATE,
    PAIR_CUES,
};

static const float LEAST_SIDE = 0.02f; // of the image; added to a box's sides before dividing
static const float FAR = -30;          // the lowest bias for something that is there

bool detr_tracks_are_trained(const struct tensors *adapter) {
    return tensors_find(adapter, "tracks.entry.weight") != NULL;
}

static struct node *input(struct graph *graph, int port, int batch, int positions, int channels) {
    return graph_input(graph, port, TYPE_F32, (struct shape){batch, 1, positions, channels});
}

static struct detr_tokens enter(const struct scope *tracks, struct node *queries,
                                struct node *places) {
    struct graph *graph = tracks->graph;
    int width = queries->shape.channels;
    places = graph_relu(graph, layer_linear(tracks, "place.0", places, width));
    return (struct detr_tokens){
        .values = graph_add(graph, layer_gate(tracks, "entry", queries, width, 0), queries),
        .positions = layer_linear(tracks, "place.1", places, width)};
}

// An item for each track, with a position for each static query.
static struct node *for_each_pair(struct graph *graph, struct node *by_track, int queries) {
    struct shape shape = {by_track->shape.width, 1, 1, by_track->shape.channels};
    by_track = graph_reshape(graph, by_track, shape);
    shape.width = queries;
    return graph_broadcast(graph, by_track, shape);
}

// The logit of each static query's having found each track's object.
static struct node *recognise(const struct scope *pair, struct detr_outputs own,
                              struct node *queries, struct node *boxes) {
    struct graph *graph = pair->graph;
    int slots = own.queries->shape.width, count = queries->shape.width;
    struct node *x =
        for_each_pair(graph, layer_linear(pair, "track", own.queries, PAIR_WIDTH), count);
    x = graph_multiply(graph, x, layer_gate(pair, "query", queries, PAIR_WIDTH, 0));
    x = graph_add(
        graph, x,
        layer_linear(pair, "cues", input(graph, PORT_PAIRS, slots, count, PAIR_CUES), PAIR_WIDTH));

    enum type usual_type = graph->type;
    graph->type = TYPE_F32;
    struct node *off =
        graph_multiply(graph, graph_detach(graph, own.boxes), graph_scalar(graph, -1));
    off = graph_add(graph, for_each_pair(graph, off, count), boxes);
    off = graph_multiply(graph, off, input(graph, PORT_SCALES, slots, 1, 4));
    graph->type = usual_type;
    x = graph_relu(graph, graph_add(graph, x, layer_linear(pair, "off", off, PAIR_WIDTH)));
    x = graph_relu(graph, layer_linear(pair, "mix", x, PAIR_WIDTH));
    return graph_cast(graph, layer_linear(pair, "logit", x, 1), TYPE_F32);
}

void detr_tracks_graph(struct model *model, const struct detr_config *config, struct graph *graph,
                       const struct graph *encode, const struct graph *decode, int slots,
                       struct random *random) {
    struct scope adapter = model_adapter_scope(model, graph, random);
    struct scope tracks = scope_enter(&adapter, "tracks"), pair = scope_enter(&tracks, "pair");
    struct scope base = model_base_scope(model, graph);
    base.ranges = NULL;
    base.changes = &tracks;

    int count = config->queries;
    struct node *memory = graph_input_from(graph, PORT_MEMORY, encode);
    struct node *queries = graph_input_from(graph, PORT_QUERIES, decode);
    struct detr_view view = {
        .memory = memory,
        .memory_bias =
            input(graph, PORT_MEMORY_BIAS, 1, slots, (int)shape_positions(memory->shape)),
        .others = enter(&tracks, queries, input(graph, PORT_QUERY_PLACES, 1, count, PLACE_SIZE)),
        .token_bias = input(graph, PORT_TOKEN_BIAS, 1, slots, count + slots)};
    struct node *carried = input(graph, PORT_CARRIED, 1, slots, config->width);
    struct detr_tokens tokens =
        enter(&tracks, carried, input(graph, PORT_TRACK_PLACES, 1, slots, PLACE_SIZE));
    struct detr_outputs own =
        detr_refine(&base, config, MAX(config->decoder.layers - LAYERS, 0), tokens, &view);
    graph_output(graph, PORT_OWN_QUERIES, own.queries);
    graph_output(graph, PORT_OWN_CLASSES, own.classes);
    graph_output(graph, PORT_OWN_BOXES, own.boxes);
    graph_output(graph, PORT_AFFINITIES,
                 recognise(&pair, own, queries, graph_input_from(graph, PORT_BOXES, decode)));
}

// ---- The guides ----

struct spot {
    float x, y, width, height;
};

static struct spot spot_of(struct box box) {
    return (struct spot){(box.left + box.right) / 2, (box.top + box.bottom) / 2,
                         fmaxf(box.right - box.left, 0) + LEAST_SIDE,
                         fmaxf(box.bottom - box.top, 0) + LEAST_SIDE};
}

static void write_place(float *place, struct spot spot) {
    const float values[] = {spot.x, spot.y, spot.width, spot.height};
    for (int octave = 0; octave < OCTAVES; octave++) {
        float frequency = (float)M_PI * exp2f((float)octave / 3);
        for (size_t i = 0; i < COUNT_OF(values); i++, place += 2)
            sincosf(values[i] * frequency, &place[0], &place[1]);
    }
}

// 1 for the same box, falling with the distance and with the ratios of the sides.
static float compare(float cues[PAIR_CUES], struct spot track, struct spot other) {
    cues[PAIR_ACROSS] = asinhf(2 * (other.x - track.x) / track.width);
    cues[PAIR_DOWN] = asinhf(2 * (other.y - track.y) / track.height);
    cues[PAIR_WIDER] = 2 * logf(other.width / track.width);
    cues[PAIR_TALLER] = 2 * logf(other.height / track.height);
    return cues[PAIR_NEARNESS] = 1 / (1 + fabsf(cues[PAIR_ACROSS]) + fabsf(cues[PAIR_DOWN]) +
                                      (fabsf(cues[PAIR_WIDER]) + fabsf(cues[PAIR_TALLER])) / 2);
}

static float bias_for(float nearness) {
    return fmaxf(2 - 2 / nearness, FAR);
}

static float cosine(const float *a, const float *b, int size) {
    float squares = vector_dot(a, a, size) * vector_dot(b, b, size);
    return vector_dot(a, b, size) / sqrtf(squares + 1e-24f);
}

static void bias_memory(float *bias, struct shape map, struct spot spot) {
    for (int y = 0; y < map.height; y++) {
        float down =
            (((float)y + 0.5f) / (float)map.height - spot.y) / (0.7f * spot.height + 0.03f);
        for (int x = 0; x < map.width; x++) {
            float across =
                (((float)x + 0.5f) / (float)map.width - spot.x) / (0.7f * spot.width + 0.03f);
            *bias++ = MAX(-across * across - down * down, FAR);
        }
    }
}

// One track's rows of the pairs' cues and of the bias on tokens.
static void meet_queries(float (*pairs)[PAIR_CUES], float *bias, const struct track_query *track,
                         const struct detection *found, int found_count, const float *queries,
                         int width) {
    float best = 0;
    for (const struct detection *next = found; next < found + found_count; next++) {
        float *cues = pairs[next->query];
        bias[next->query] = bias_for(compare(cues, spot_of(track->box), spot_of(next->box))) +
                            logf(next->probability);
        cues[PAIR_IOU] = box_iou(track->box, next->box);
        cues[PAIR_COSINE] =
            2 * cosine(track->values, queries + (ptrdiff_t)next->query * width, width);
        cues[PAIR_CLASS] = next->cues[CUE_CLASS] / 3;
        cues[PAIR_SIZE] = next->cues[CUE_SIZE];
        cues[PAIR_DUPLICATE] = 2 * next->cues[CUE_DUPLICATE];
        best = fmaxf(best, cues[PAIR_IOU] * next->probability);
    }
    for (const struct detection *next = found; next < found + found_count; next++)
        pairs[next->query][PAIR_BEHIND_FOR_TRACK] =
            3 * (best - pairs[next->query][PAIR_IOU] * next->probability);
}

static void rank_tracks(float (*pairs)[PAIR_CUES], ptrdiff_t queries, int track_count) {
    float best = 0;
    for (int i = 0; i < track_count; i++)
        best = fmaxf(best, pairs[i * queries][PAIR_IOU]);
    for (int i = 0; i < track_count; i++)
        pairs[i * queries][PAIR_BEHIND_FOR_QUERY] = 3 * (best - pairs[i * queries][PAIR_IOU]);
}

static float *place_guides(const struct graph *graph, void **ports) {
    size_t total = 0;
    for (int port = PORT_CARRIED; port <= PORT_SCALES; port++)
        total += shape_count(graph_port(graph, port)->shape);
    float *block = calloc(total, sizeof(float)), *next = block;
    for (int port = PORT_CARRIED; block && port <= PORT_SCALES; port++) {
        ports[port] = next;
        next += shape_count(graph_port(graph, port)->shape);
    }
    return block;
}

float *detr_tracks_guide(const struct model *model, const struct graph *graph,
                         const struct track_query *tracks, int track_count,
                         const struct detection *found, int found_count, void **ports) {
    float *block = place_guides(graph, ports);
    if (!block)
        return NULL;
    struct shape map = graph_port(graph, PORT_MEMORY)->shape;
    ptrdiff_t count = model->config.queries,
              rows = graph_port(graph, PORT_TOKEN_BIAS)->shape.channels;
    float(*pairs)[PAIR_CUES] = ports[PORT_PAIRS], *token_bias = ports[PORT_TOKEN_BIAS];
    for (ptrdiff_t i = 0; i < track_count; i++) {
        struct spot spot = spot_of(tracks[i].box);
        float *bias = token_bias + i * rows, cues[PAIR_CUES];
        for (ptrdiff_t k = 0; k < rows; k++)
            bias[k] = k >= count && k < count + track_count
                          ? bias_for(compare(cues, spot, spot_of(tracks[k - count].box)))
                          : ATTENTION_BLOCKED;
        meet_queries(pairs + i * count, bias, &tracks[i], found, found_count, ports[PORT_QUERIES],
                     model->config.width);
        memcpy((float *)ports[PORT_CARRIED] + i * model->config.width, tracks[i].values,
               model->config.width * sizeof(float));
        bias_memory((float *)ports[PORT_MEMORY_BIAS] + i * shape_positions(map), map, spot);
        write_place((float *)ports[PORT_TRACK_PLACES] + i * PLACE_SIZE, spot);
        for (int k = 0; k < 4; k++)
            ((float *)ports[PORT_SCALES])[4 * i + k] = 1 / (k % 2 ? spot.height : spot.width);
    }
    for (const struct detection *next = found; next < found + found_count; next++) {
        write_place((float *)ports[PORT_QUERY_PLACES] + (ptrdiff_t)next->query * PLACE_SIZE,
                    spot_of(next->box));
        rank_tracks(pairs + next->query, count, track_count);
    }
    return block;
}

bool detr_tracks_adopt(const struct model *model, const float *affinities, int track_count,
                       const struct detection *found, int found_count, int *adopted,
                       struct status *status) {
    float *gains = calloc((size_t)track_count * found_count + 1, sizeof(float));
    if (!gains)
        return FAIL_MEMORY(status);
    for (ptrdiff_t i = 0; i < track_count; i++)
        for (int k = 0; k < found_count; k++)
            gains[i * found_count + k] = affinities[i * model->config.queries + found[k].query];
    bool ok = assign_best(gains, track_count, found_count, adopted, status);
    free(gains);
    return ok;
}

int detr_tracks_answer(const struct model *model, const struct engine_job *job, void *const *ports,
                       struct detection *found, int found_count) {
    struct status status;
    int *adopted = calloc(job->track_count, sizeof *adopted);
    if (!adopted ||
        !detr_tracks_adopt(model, ports[PORT_AFFINITIES], job->track_count, found,
                           job->tracks_answer_alone ? 0 : found_count, adopted, &status)) {
        free(adopted);
        return -1;
    }
    for (int track = 0; track < job->track_count; track++)
        if (adopted[track] >= 0)
            found[adopted[track]].adopter = track + 1;

    struct detection *own = found + found_count;
    int own_count = scores_detect(model, ports[PORT_OWN_CLASSES], ports[PORT_OWN_BOXES],
                                  job->track_count, job->image->width * job->image->height, own);
    for (int i = 0; i < own_count; i++) {
        if (adopted[own[i].query] >= 0)
            continue;
        found[found_count] = own[i];
        found[found_count++].query += model->config.queries;
    }
    free(adopted);
    return found_count;
}

// The driver of deformable attention. A line of queries is a task; neighbours sample neighbouring
// values, which are read where they lie and so stay in cache.
#include "base/macros.h"
#include "engine/cpu/operators.h"

// Of all heads together, rounded up as the kernels ask.
static size_t room_for_points(const struct node *node) {
    return ROUND_UP((size_t)node->inputs[DEFORMABLE_LOGITS]->shape.channels, SAMPLING_STEP);
}

// Fills in each point's level, in the calling thread's scratch, and returns where that ends.
static float *prepare(struct sampling *sampling, const struct call *call) {
    const struct node *node = call->node;
    const struct pyramid *levels = &node->deformable.levels;
    size_t room = room_for_points(node);
    int heads = node->deformable.heads;
    int points = node->inputs[DEFORMABLE_LOGITS]->shape.channels / heads;
    int32_t *widths = (int32_t *)call_scratch(call), *heights = widths + room;
    int32_t *starts = heights + room;
    for (size_t i = 0; i < room; i++) {
        int level = (int)(i % points) / (points / levels->count);
        widths[i] = levels->widths[level];
        heights[i] = levels->heights[level];
        starts[i] = pyramid_start(levels, level);
    }
    *sampling = (struct sampling){.bf16 = node->inputs[DEFORMABLE_VALUES]->type == TYPE_BF16,
                                  .heads = heads,
                                  .points = points,
                                  .size = node->shape.channels / heads,
                                  .widths = widths,
                                  .heights = heights,
                                  .starts = starts,
                                  .scratch = (float *)(starts + room)};
    return sampling->scratch + sampling_scratch_count(room);
}

static void run(const struct call *call) {
    const struct node *node = call->node, *values = node->inputs[DEFORMABLE_VALUES];
    const struct pyramid *levels = &node->deformable.levels;
    size_t room = room_for_points(node), channels = node->shape.channels;
    size_t points = node->inputs[DEFORMABLE_LOGITS]->shape.channels;
#pragma omp parallel
    {
        struct sampling sampling;
        float *offsets = prepare(&sampling, call), *logits = offsets + 2 * room;
        memset(offsets, 0, 3 * room * sizeof(float));
        sampling.offsets = offsets;
        sampling.logits = logits;
        for (size_t part = 0; part < (size_t)node->shape.batch * levels->count; part++) {
            size_t item = part / levels->count, level = part % levels->count;
            int width = levels->widths[level], height = levels->heights[level];
            size_t first = item * node->shape.width + pyramid_start(levels, (int)level);
            sampling.values = (const char *)call->in[DEFORMABLE_VALUES] +
                              item * (node_bytes(values) / node->shape.batch);
#pragma omp for nowait
            for (int y = 0; y < height; y++) {
                for (int x = 0; x < width; x++) {
                    size_t query = first + (size_t)y * width + x;
                    call_copy(call, DEFORMABLE_OFFSETS, query * 2 * points, 2 * points, offsets);
                    call_copy(call, DEFORMABLE_LOGITS, query * points, points, logits);
                    sampling.x = ((float)x + 0.5f) / (float)width;
                    sampling.y = ((float)y + 0.5f) / (float)height;
                    sampling.out = call_target(call, query * channels, logits + room);
                    call->kernels->sample(&sampling);
                    call_write(call, query * channels, channels, sampling.out);
                }
            }
        }
    }
}

static size_t scratch_count(const struct node *node) {
    size_t room = room_for_points(node);
    return 6 * room + sampling_scratch_count(room) + node->shape.channels;
}

const struct cpu_operator cpu_deformable_attention = {run, scratch_count};

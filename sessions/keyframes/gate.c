// Masks go wrong where the flow does: where something turns, blurs, appears or comes out from
// behind something else. So a frame is carried while the flow explains the picture. A little that
// is unexplained adds up from frame to frame, and one spot that comes or goes is enough alone.
#include "sessions/keyframes/gate.h"

#include <math.h>
#include <stdlib.h>

// A patch's misfit is its error over what is usual for its contrast. Past USUAL_MISFIT the patch
// begins to count as unexplained.
static const float USUAL_ERROR = 3 * FLOW_NOISE, USUAL_ERROR_PER_CONTRAST = 0.5f;
static const float USUAL_MISFIT = 0.5f;

// A frame's doubt is the side of a square as large as its unexplained part, as a share of the
// frame.
static const float MAX_DOUBT = 0.55f;

// A spot is a square of patches.
enum { SPOT_SIDE = 4 };
static const float MAX_SPOT_MISFIT = 4;

// What a moving camera brings in at the edge has nothing to be compared with.
static float misfit_at(const struct flow *flow, int x, int y) {
    const struct flow_patch *patch = &flow->patches[y * flow->columns + x];
    float from_x = (float)x + patch->x, from_y = (float)y + patch->y;
    if (from_x < -0.5f || from_x > (float)flow->columns - 0.5f || from_y < -0.5f ||
        from_y > (float)flow->rows - 0.5f)
        return USUAL_MISFIT;
    return patch->error / (USUAL_ERROR + USUAL_ERROR_PER_CONTRAST * patch->contrast);
}

static float doubt_of(const struct flow *flow) {
    float unexplained = 0;
    for (int y = 0; y < flow->rows; y++) {
        for (int x = 0; x < flow->columns; x++) {
            float excess = misfit_at(flow, x, y) - USUAL_MISFIT;
            unexplained += CLAMP(excess, 0, 1);
        }
    }
    return sqrtf(unexplained / (float)(flow->columns * flow->rows));
}

static float misfit_of_spot(const struct flow *flow, int left, int top) {
    float sum = 0;
    for (int y = top; y < top + SPOT_SIDE; y++)
        for (int x = left; x < left + SPOT_SIDE; x++)
            sum += misfit_at(flow, x, y);
    return sum / (SPOT_SIDE * SPOT_SIDE);
}

static bool has_news(const struct flow *flow) {
    for (int top = 0; top + SPOT_SIDE <= flow->rows; top += SPOT_SIDE / 2)
        for (int left = 0; left + SPOT_SIDE <= flow->columns; left += SPOT_SIDE / 2)
            if (misfit_of_spot(flow, left, top) > MAX_SPOT_MISFIT)
                return true;
    return false;
}

// Marks each place of the picture before that a patch came from.
static void mark_sources(const struct flow *flow, bool *sources) {
    const struct flow_patch *patch = flow->patches;
    for (int y = 0; y < flow->rows; y++) {
        for (int x = 0; x < flow->columns; x++, patch++) {
            int column = (int)((float)x + 0.5f + patch->x), row = (int)((float)y + 0.5f + patch->y);
            sources[CLAMP(row, 0, flow->rows - 1) * flow->columns +
                    CLAMP(column, 0, flow->columns - 1)] = true;
        }
    }
}

// How deep a band at the frame's edge a moving camera may have left behind, with room to spare.
static int band_of(const struct flow *flow) {
    float sum = 0;
    for (int i = 0; i < flow->columns * flow->rows; i++)
        sum += MAX(fabsf(flow->patches[i].x), fabsf(flow->patches[i].y));
    return (int)ceilf(2 * sum / (float)(flow->columns * flow->rows));
}

// Whether a spot of the picture before has vanished or been covered.
static bool has_loss(const struct flow *flow, const bool *sources) {
    int band = band_of(flow);
    for (int top = band; top + SPOT_SIDE <= flow->rows - band; top++) {
        for (int x = band, width = 0; x < flow->columns - band; x++) {
            width++;
            for (int y = top; y < top + SPOT_SIDE && width > 0; y++)
                width = sources[y * flow->columns + x] ? 0 : width;
            if (width == SPOT_SIDE)
                return true;
        }
    }
    return false;
}

// Whether the next frame will be soon enough for a key frame, if frames keep their pace. Steps
// such as 1000 / 30 ms do not add up exactly.
static bool can_wait(double since_key_ms, double elapsed_ms) {
    return elapsed_ms > 0 && since_key_ms + elapsed_ms <= GATE_MAX_WAIT_MS + 1e-3;
}

static bool are_of_a_size(const struct glance *a, const struct glance *b) {
    return a->width == b->width && a->height == b->height && a->sketch.width == b->sketch.width &&
           a->sketch.height == b->sketch.height;
}

bool gate_judge(struct glance *glance, const struct glance *before, struct order_step step,
                struct flow *flow, struct status *status) {
    *flow = (struct flow){0};
    if (!before || step.restart || !are_of_a_size(glance, before))
        return true;
    double since_key_ms = before->since_key_ms + step.elapsed_ms;
    if (!can_wait(since_key_ms, step.elapsed_ms))
        return true;
    if (!flow_measure(flow, &before->sketch, &glance->sketch, status))
        return false;
    bool *sources = calloc((size_t)flow->columns * (size_t)flow->rows, sizeof *sources);
    if (!sources)
        return FAIL_MEMORY(status);
    mark_sources(flow, sources);
    float doubt = before->doubt + doubt_of(flow);
    if (doubt <= MAX_DOUBT && !has_news(flow) && !has_loss(flow, sources)) {
        glance->carried = true;
        glance->since_key_ms = since_key_ms;
        glance->doubt = doubt;
    }
    free(sources);
    return true;
}

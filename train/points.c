#include "train/points.h"

#include <libavutil/intfloat.h>
#include <string.h>

#include "train/losses.h"

enum { OVERSAMPLING = 3, DOUBT_SHIFT = 20, DOUBTS = 1 << (31 - DOUBT_SHIFT) };

// The four cells around a point. Past the outer centres, the edge repeats.
struct blend {
    int cells[4];
    float weights[4];
};

static struct blend blend_at(struct raster raster, struct point point) {
    float x = CLAMP(point.x * (float)raster.width - 0.5f, 0, (float)raster.width - 1);
    float y = CLAMP(point.y * (float)raster.height - 0.5f, 0, (float)raster.height - 1);
    int first = (int)y * raster.width + (int)x;
    float across = x - (float)(int)x, down = y - (float)(int)y;
    int right = across > 0, below = down > 0 ? raster.width : 0;
    return (struct blend){
        {first, first + right, first + below, first + below + right},
        {(1 - down) * (1 - across), (1 - down) * across, down * (1 - across), down * across}};
}

static float value_at(struct raster raster, struct point point) {
    struct blend blend = blend_at(raster, point);
    float sum = 0;
    for (int i = 0; i < 4; i++)
        sum += blend.weights[i] * raster.values[blend.cells[i]];
    return sum;
}

static struct point anywhere(struct random *random) {
    float x = random_uniform(random, 0, 1);
    return (struct point){x, random_uniform(random, 0, 1)};
}

// A logit's size, in steps of an eighth of an octave. Counting these spares a sort.
static int sureness(float logit) {
    return (int)(av_float2int(fabsf(logit)) >> DOUBT_SHIFT);
}

void points_draw(struct points *points, int count, struct raster logits, struct random *random) {
    int tried = OVERSAMPLING * count, wanted = 3 * count / 4, counts[DOUBTS] = {0}, cut = 0;
    struct point *candidates = (struct point *)points->room;
    float *values = (float *)(candidates + tried);
    for (int i = 0; i < tried; i++) {
        candidates[i] = anywhere(random);
        values[i] = value_at(logits, candidates[i]);
        counts[sureness(values[i])]++;
    }
    while (counts[cut] < wanted)
        wanted -= counts[cut++];
    points->count = 0;
    for (int i = 0; i < tried; i++)
        if (sureness(values[i]) < cut || (sureness(values[i]) == cut && wanted-- > 0))
            points->items[points->count++] = candidates[i];
    while (points->count < count)
        points->items[points->count++] = anywhere(random);
}

float points_loss(struct points *points, struct raster logits, struct raster truth, float weight,
                  float *gradient) {
    float *values = points->room, *targets = values + points->count;
    float *by_values = targets + points->count;
    for (int i = 0; i < points->count; i++) {
        values[i] = value_at(logits, points->items[i]);
        targets[i] = value_at(truth, points->items[i]);
    }
    float loss = loss_mask(values, targets, points->count, weight, by_values);
    memset(gradient, 0, sizeof(float) * logits.width * logits.height);
    for (int i = 0; i < points->count; i++) {
        struct blend blend = blend_at(logits, points->items[i]);
        for (int k = 0; k < 4; k++)
            gradient[blend.cells[k]] += blend.weights[k] * by_values[i];
    }
    return loss;
}

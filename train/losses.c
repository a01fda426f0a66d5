#include "train/losses.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/vector.h"

static const float TEMPERATURE = 0.12f;

float loss_cross_entropy(float logit, float target, float weight, float *gradient) {
    float tail = expf(-fabsf(logit)), probability = (logit > 0 ? 1 : tail) / (1 + tail);
    *gradient = weight * (probability - target);
    return weight * ((logit > 0 ? logit : 0) - logit * target + logf(1 + tail));
}

float loss_focal(float logit, bool target, float weight, float *gradient) {
    float error, entropy = loss_cross_entropy(logit, target, 1, &error);
    *gradient = weight * error * fabsf(error) * (fabsf(error) + 2 * (1 - fabsf(error)) * entropy);
    return weight * error * error * entropy;
}

float loss_mask(const float *logits, const float *targets, int count, float weight,
                float *gradient) {
    double entropy = 0, shared = 1, total = 1; // the ones keep an empty mask's dice finite
    for (int i = 0; i < count; i++) {
        entropy += loss_cross_entropy(logits[i], targets[i], 1, &gradient[i]);
        float probability = gradient[i] + targets[i];
        shared += 2 * probability * targets[i];
        total += probability + targets[i];
    }
    float by_total = (float)(shared / (total * total)), by_shared = (float)(2 / total);
    for (int i = 0; i < count; i++) {
        float probability = gradient[i] + targets[i];
        float by_dice = (by_total - by_shared * targets[i]) * probability * (1 - probability);
        gradient[i] = weight * (gradient[i] / (float)count + by_dice);
    }
    return weight * (float)(entropy / count + 1 - shared / total);
}

float loss_choice(const float *logits, int count, int right, float weight, float *gradient) {
    float highest = logits[0], total = 0;
    for (int i = 1; i < count; i++)
        highest = MAX(highest, logits[i]);
    for (int i = 0; i < count; i++)
        total += gradient[i] = expf(logits[i] - highest);
    for (int i = 0; i < count; i++)
        gradient[i] = weight * (gradient[i] / total - (float)(i == right));
    return weight * (logf(total) + highest - logits[right]);
}

float loss_box(const float predicted[4], struct box target, float gradient[4]) {
    const float l1_weight = 5, iou_weight = 2;
    const float lows[] = {target.left, target.top}, highs[] = {target.right, target.bottom};
    float shared[2], hull[2], low_inside[2], high_inside[2], loss = 0; // by axis
    for (int axis = 0; axis < 2; axis++) {
        float centre = predicted[axis], side = predicted[2 + axis];
        float low = centre - side / 2, high = centre + side / 2;
        float off = centre - (lows[axis] + highs[axis]) / 2,
              excess = side - (highs[axis] - lows[axis]);
        loss += l1_weight * (fabsf(off) + fabsf(excess));
        gradient[axis] = copysignf(l1_weight, off);
        gradient[2 + axis] = copysignf(l1_weight, excess);
        shared[axis] = fmaxf(fminf(high, highs[axis]) - fmaxf(low, lows[axis]), 0);
        hull[axis] = fmaxf(high, highs[axis]) - fminf(low, lows[axis]);
        low_inside[axis] = (float)(low > lows[axis]);
        high_inside[axis] = (float)(high < highs[axis]);
    }
    // The generalised IoU is overlap / cover - 1 + cover / enclosure.
    float overlap = shared[0] * shared[1], enclosure = hull[0] * hull[1];
    float cover = predicted[2] * predicted[3] + box_area(target) - overlap;
    float by_cover = iou_weight * (overlap / (cover * cover) - 1 / enclosure);
    for (int axis = 0; axis < 2; axis++) {
        float by_shared = overlap > 0 ? (-iou_weight / cover - by_cover) * shared[!axis] : 0;
        float by_hull = iou_weight * cover / (enclosure * enclosure) * hull[!axis];
        float by_high = high_inside[axis] * by_shared + (1 - high_inside[axis]) * by_hull;
        float by_low = -low_inside[axis] * by_shared - (1 - low_inside[axis]) * by_hull;
        gradient[axis] += by_high + by_low;
        gradient[2 + axis] += (by_high - by_low) / 2 + by_cover * predicted[2 + !axis];
    }
    return loss + iou_weight * (2 - overlap / cover - cover / enclosure);
}

// Adds `factor` times the gradient of the cosine of two sightings, by the first.
static void pull(const struct sighting *a, float a_length, const struct sighting *b, float b_length,
                 float cosine, float factor, int size) {
    float along_b = factor / (a_length * b_length),
          along_a = factor * cosine / (a_length * a_length);
#pragma omp simd
    for (int i = 0; i < size; i++)
        a->gradient[i] += along_b * b->embedding[i] - along_a * a->embedding[i];
}

float loss_contrast(const struct sighting *sightings, int count, int size) {
    assert(count <= LOSS_MAX_SIGHTINGS);
    float lengths[LOSS_MAX_SIGHTINGS], cosines[LOSS_MAX_SIGHTINGS], odds[LOSS_MAX_SIGHTINGS],
        loss = 0;
    for (int i = 0; i < count; i++) {
        lengths[i] =
            sqrtf(vector_dot(sightings[i].embedding, sightings[i].embedding, size) + 1e-12f);
        memset(sightings[i].gradient, 0, size * sizeof(float));
    }
    for (int i = 0; i < count; i++) {
        const struct sighting *anchor = &sightings[i];
        float right = 0, all = 0;
        for (int k = 0; k < count; k++) {
            bool same = sightings[k].object == anchor->object;
            cosines[k] = vector_dot(anchor->embedding, sightings[k].embedding, size) /
                         (lengths[i] * lengths[k]);
            odds[k] =
                same && sightings[k].view == anchor->view ? 0 : expf(cosines[k] / TEMPERATURE);
            right += same ? odds[k] : 0;
            all += odds[k];
        }
        if (right == 0)
            continue;
        loss += anchor->weight * logf(all / right);
        for (int k = 0; k < count; k++) {
            float share =
                odds[k] / all - (sightings[k].object == anchor->object ? odds[k] / right : 0);
            float factor = anchor->weight * share / TEMPERATURE;
            pull(anchor, lengths[i], &sightings[k], lengths[k], cosines[k], factor, size);
            pull(&sightings[k], lengths[k], anchor, lengths[i], cosines[k], factor, size);
        }
    }
    return loss;
}

#include "engine/models/scores.h"

#include <assert.h>
#include <stdlib.h>

static_assert((int)CUE_COUNT == (int)ENGINE_CUE_COUNT, "an instance carries every cue");

static const float LEAST_PROBABILITY = 0.02f;

static float logit_of(float probability) {
    probability = CLAMP(probability, 1e-4f, 1 - 1e-4f);
    return logf(probability / (1 - probability));
}

float scores_size_cue(struct box box, float image_pixels) {
    return logf(fmaxf(sqrtf(box_area(box) * image_pixels), 1) / 100);
}

static struct detection read_query(const struct model *model, const float *logits, const float *box,
                                   int image_pixels) {
    struct detection detection = {.box = box_around(box[0], box[1], box[2], box[3])};
    float no_object = model_classify(model, logits, &detection);
    float *cues = detection.cues;
    cues[CUE_ONE] = 1;
    cues[CUE_CLASS] = logit_of(detection.probability);
    cues[CUE_OBJECT] = -logit_of(no_object);
    cues[CUE_SIZE] = scores_size_cue(detection.box, (float)image_pixels);
    cues[CUE_CLASS_BY_SIZE] = cues[CUE_CLASS] * cues[CUE_SIZE];
    return detection;
}

int scores_surer_first(const void *a, const void *b) {
    const struct detection *left = a, *right = b;
    if (left->probability != right->probability)
        return left->probability > right->probability ? -1 : 1;
    return left->query - right->query;
}

static void compare_with_surer(struct detection *detection, const struct detection *surer) {
    float iou = box_iou(detection->box, surer->box), *cues = detection->cues;
    cues[CUE_RIVAL] = fmaxf(cues[CUE_RIVAL], powf(iou, 4));
    if (iou == 0 || detection->class_index != surer->class_index)
        return;
    float smaller = fminf(box_area(detection->box), box_area(surer->box));
    float nested = box_area(box_intersect(detection->box, surer->box)) / smaller;
    cues[CUE_DUPLICATE] = fmaxf(cues[CUE_DUPLICATE], iou * iou);
    cues[CUE_NESTED] = fmaxf(cues[CUE_NESTED], powf(nested, 4));
}

int scores_detect(const struct model *model, const float *class_logits, const float *boxes,
                  int rows, int image_pixels, struct detection *detections) {
    int count = 0;
    for (ptrdiff_t query = 0; query < rows; query++) {
        detections[count] = read_query(model, class_logits + query * (model->config.labels + 1),
                                       boxes + query * 4, image_pixels);
        detections[count].query = (int)query;
        count += detections[count].probability >= LEAST_PROBABILITY;
    }
    qsort(detections, count, sizeof *detections, scores_surer_first);
    for (int i = 0; i < count; i++)
        for (int k = 0; k < i; k++)
            compare_with_surer(&detections[i], &detections[k]);
    return count;
}

void scores_add_mask_cues(float cues[CUE_COUNT], const float logits[HEADS_MASK_CELLS],
                          float quality) {
    float inside = 0, surely = 0, maybe = 0, probability = 0;
    for (int i = 0; i < HEADS_MASK_CELLS; i++) {
        surely += (float)(logits[i] > 1);
        maybe += (float)(logits[i] > -1);
        if (logits[i] > 0) {
            inside++;
            probability += 1 / (1 + expf(-logits[i]));
        }
    }
    cues[CUE_QUALITY] = quality;
    cues[CUE_SHARPNESS] = inside > 0 ? probability / inside : 0.5f;
    cues[CUE_STABILITY] = surely / fmaxf(maybe, 1);
    cues[CUE_FILL] = inside / HEADS_MASK_CELLS;
}

float scores_apply(const float *weights, const float *cues, int count) {
    float sum = 0;
    for (int i = 0; i < count; i++)
        sum += weights[i] * cues[i];
    return 1 / (1 + expf(-sum));
}

// Two steps. First each image's detections are matched to its objects, by category, best score
// first, once for every size range and IoU threshold; that leaves a verdict of a few bits for each.
// Then each category's verdicts, ranked over the whole set, trace a precision-recall curve.
//
// A crowd, or an object outside the size range, is excused: missing it costs nothing, and a
// detection that matches only it counts neither way.
#include "train/ap.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { THRESHOLDS = 10, RECALL_STEPS = 100, MAX_DETECTIONS = 100 };
enum size_range { SIZE_ANY, SIZE_SMALL, SIZE_MEDIUM, SIZE_LARGE, SIZE_RANGES };

static const struct figure {
    const char *name;
    bool recall;
    enum size_range range;
    int max_detections, first_threshold, thresholds;
} figure_table[AP_FIGURE_COUNT] = {
    [AP_MEAN] = {"AP", false, SIZE_ANY, MAX_DETECTIONS, 0, THRESHOLDS},
    [AP_50] = {"AP50", false, SIZE_ANY, MAX_DETECTIONS, 0, 1},
    [AP_75] = {"AP75", false, SIZE_ANY, MAX_DETECTIONS, 5, 1},
    [AP_SMALL] = {"AP_small", false, SIZE_SMALL, MAX_DETECTIONS, 0, THRESHOLDS},
    [AP_MEDIUM] = {"AP_medium", false, SIZE_MEDIUM, MAX_DETECTIONS, 0, THRESHOLDS},
    [AP_LARGE] = {"AP_large", false, SIZE_LARGE, MAX_DETECTIONS, 0, THRESHOLDS},
    [AR_1] = {"AR1", true, SIZE_ANY, 1, 0, THRESHOLDS},
    [AR_10] = {"AR10", true, SIZE_ANY, 10, 0, THRESHOLDS},
    [AR_100] = {"AR100", true, SIZE_ANY, MAX_DETECTIONS, 0, THRESHOLDS},
    [AR_SMALL] = {"AR_small", true, SIZE_SMALL, MAX_DETECTIONS, 0, THRESHOLDS},
    [AR_MEDIUM] = {"AR_medium", true, SIZE_MEDIUM, MAX_DETECTIONS, 0, THRESHOLDS},
    [AR_LARGE] = {"AR_large", true, SIZE_LARGE, MAX_DETECTIONS, 0, THRESHOLDS},
};

struct verdict {
    double score;
    int category_index, image_index;
    int rank;                                        // within its image and category
    uint16_t right[SIZE_RANGES], wrong[SIZE_RANGES]; // a bit for each threshold
};

// An object of the image and category in hand.
struct target {
    const struct coco_annotation *annotation;
    int64_t pixels;
    bool any_part;               // a detection is compared only with the part of it that it covers
    double iou;                  // with the detection in hand
    uint16_t taken[SIZE_RANGES]; // a bit for each threshold
};

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

// An area on a border belongs to both ranges.
static bool is_within(double area, enum size_range range) {
    static const double bounds[SIZE_RANGES][2] = {
        {0, 1e10}, {0, 32 * 32}, {32 * 32, 96 * 96}, {96 * 96, 1e10}};
    return area >= bounds[range][0] && area <= bounds[range][1];
}

static bool is_excused(const struct coco_annotation *annotation, enum size_range range) {
    return annotation->crowd || !is_within(annotation->area, range);
}

// Rounded as numpy's linspace rounds it, which matters for an IoU of exactly 0.9.
static double iou_threshold(int index) {
    return 0.5 + index * ((0.95 - 0.5) / (THRESHOLDS - 1));
}

// The free target that overlaps most, and of equals the last. A crowd is always free.
static struct target *best_target(struct target *targets, int count, enum size_range range,
                                  int threshold, bool excused) {
    struct target *best = NULL;
    double best_iou = iou_threshold(threshold);
    for (struct target *target = targets; target < targets + count; target++) {
        bool taken = target->taken[range] >> threshold & 1 && !target->annotation->crowd;
        if (target->iou >= best_iou && !taken && is_excused(target->annotation, range) == excused) {
            best = target;
            best_iou = target->iou;
        }
    }
    return best;
}

static void judge(struct verdict *verdict, const struct coco_detection *detection,
                  struct target *targets, int count) {
    int64_t pixels = rle_area(&detection->mask);
    for (struct target *target = targets; target < targets + count; target++) {
        int64_t shared = rle_overlap(&detection->mask, &target->annotation->mask);
        int64_t either = target->any_part ? pixels : pixels + target->pixels - shared;
        target->iou = shared > 0 ? (double)shared / (double)either : 0;
    }
    for (enum size_range range = SIZE_ANY; range < SIZE_RANGES; range++) {
        for (int threshold = 0; threshold < THRESHOLDS; threshold++) {
            struct target *match = best_target(targets, count, range, threshold, false);
            if (match)
                verdict->right[range] |= 1 << threshold;
            else
                match = best_target(targets, count, range, threshold, true);
            if (match)
                match->taken[range] |= 1 << threshold;
            else if (is_within(detection->area, range))
                verdict->wrong[range] |= 1 << threshold;
        }
    }
}

// `ranked` is the detections of one image and category, best first.
static bool judge_group(struct ap_scorer *scorer, const struct coco_detection *const *ranked,
                        size_t count, struct status *status) {
    const struct coco_image *image = &scorer->set->images[ranked[0]->image_index];
    int category_index = coco_set_find_category(scorer->set, ranked[0]->category_id);
    if (category_index < 0)
        return true;
    struct target *targets = calloc((size_t)image->annotation_count + 1, sizeof *targets);
    if (!targets)
        return FAIL_MEMORY(status);

    int target_count = 0;
    for (int i = 0; i < image->annotation_count; i++) {
        const struct coco_annotation *annotation = &image->annotations[i];
        if (annotation->category_id == ranked[0]->category_id)
            targets[target_count++] =
                (struct target){.annotation = annotation,
                                .pixels = rle_area(&annotation->mask),
                                .any_part = annotation->crowd && !scorer->whole_crowds};
    }
    for (int rank = 0; rank < (int)MIN(count, MAX_DETECTIONS); rank++) {
        struct verdict verdict = {.score = ranked[rank]->score,
                                  .category_index = category_index,
                                  .image_index = ranked[rank]->image_index,
                                  .rank = rank};
        judge(&verdict, ranked[rank], targets, target_count);
        buffer_append(&scorer->verdicts, &verdict, sizeof verdict);
    }
    free(targets);
    return !scorer->verdicts.failed || FAIL_MEMORY(status);
}

static int compare_groups(const struct coco_detection *a, const struct coco_detection *b) {
    int order = COMPARE(a->image_index, b->image_index);
    return order ? order : COMPARE(a->category_id, b->category_id);
}

static int compare_detections(const void *first, const void *second) {
    const struct coco_detection *a = *(const struct coco_detection *const *)first;
    const struct coco_detection *b = *(const struct coco_detection *const *)second;
    int order = compare_groups(a, b);
    order = order ? order : COMPARE(b->score, a->score);
    return order ? order : COMPARE(a, b);
}

bool ap_add(struct ap_scorer *scorer, const struct coco_detection *detections, size_t count,
            struct status *status) {
    const struct coco_detection **ranked = calloc(count + 1, sizeof(void *));
    if (!ranked)
        return FAIL_MEMORY(status);
    for (size_t i = 0; i < count; i++)
        ranked[i] = &detections[i];
    qsort(ranked, count, sizeof(void *), compare_detections);

    bool ok = true;
    for (size_t first = 0, end = 0; ok && first < count; first = end) {
        while (end < count && compare_groups(ranked[first], ranked[end]) == 0)
            end++;
        ok = judge_group(scorer, ranked + first, end - first, status);
    }
    free(ranked);
    return ok;
}

static int compare_verdicts(const void *first, const void *second) {
    const struct verdict *a = first, *b = second;
    int order = COMPARE(a->category_index, b->category_index);
    order = order ? order : COMPARE(b->score, a->score);
    order = order ? order : COMPARE(a->image_index, b->image_index);
    return order ? order : COMPARE(a->rank, b->rank);
}

// One category's figure at one threshold. Its AP is the mean, over 101 steps of recall, of the best
// precision reached at that recall or beyond.
static double score_curve(const struct figure *figure, int threshold, const struct verdict *ranked,
                          size_t count, int objects) {
    double best[RECALL_STEPS + 1] = {0}, right = 0, wrong = 0;
    int step = 0;
    for (size_t i = 0; i < count; i++) {
        if (ranked[i].rank >= figure->max_detections)
            continue;
        wrong += ranked[i].wrong[figure->range] >> threshold & 1;
        if (!(ranked[i].right[figure->range] >> threshold & 1))
            continue;
        right++;
        while (step < RECALL_STEPS && (step + 1) * (1.0 / RECALL_STEPS) <= right / objects)
            step++;
        best[step] = fmax(best[step], right / (right + wrong));
    }
    if (figure->recall)
        return right / objects;

    double sum = 0, precision = 0;
    for (step = RECALL_STEPS; step >= 0; step--) {
        precision = fmax(precision, best[step]);
        sum += precision;
    }
    return sum / (RECALL_STEPS + 1);
}

static void count_objects(const struct coco_set *set, enum size_range range, int *by_category) {
    memset(by_category, 0, (size_t)set->category_count * sizeof *by_category);
    for (int i = 0; i < set->image_count; i++) {
        for (int j = 0; j < set->images[i].annotation_count; j++) {
            const struct coco_annotation *annotation = &set->images[i].annotations[j];
            int category = coco_set_find_category(set, annotation->category_id);
            if (category >= 0 && !is_excused(annotation, range))
                by_category[category]++;
        }
    }
}

// The mean over the figure's thresholds, and over the categories that have objects.
static double score_figure(const struct figure *figure, const struct verdict *ranked, size_t count,
                           const int *objects, int category_count) {
    double sum = 0;
    int curves = 0;
    size_t end = 0;
    for (int category = 0; category < category_count; category++) {
        size_t first = end;
        while (end < count && ranked[end].category_index == category)
            end++;
        for (int i = 0; objects[category] > 0 && i < figure->thresholds; i++, curves++)
            sum += score_curve(figure, figure->first_threshold + i, ranked + first, end - first,
                               objects[category]);
    }
    return curves > 0 ? sum / curves : NAN;
}

bool ap_summarize(struct ap_scorer *scorer, double figures[AP_FIGURE_COUNT],
                  struct status *status) {
    const struct coco_set *set = scorer->set;
    if (!buffer_reserve(&scorer->verdicts, 0)) // so that there is an array, even of no verdicts
        return FAIL_MEMORY(status);
    int *objects = calloc((size_t)set->category_count, sizeof *objects);
    if (!objects)
        return FAIL_MEMORY(status);

    struct verdict *ranked = (struct verdict *)scorer->verdicts.data;
    size_t count = scorer->verdicts.size / sizeof *ranked;
    qsort(ranked, count, sizeof *ranked, compare_verdicts);
    for (int i = 0; i < AP_FIGURE_COUNT; i++) {
        count_objects(set, figure_table[i].range, objects);
        figures[i] = score_figure(&figure_table[i], ranked, count, objects, set->category_count);
    }
    free(objects);
    return true;
}

const char *ap_figure_name(enum ap_figure figure) {
    return figure_table[figure].name;
}

void ap_write_figure(const double figures[AP_FIGURE_COUNT], enum ap_figure figure,
                     struct buffer *text) {
    if (isnan(figures[figure]))
        buffer_printf(text, "%-9s %6s\n", ap_figure_name(figure), "-");
    else
        buffer_printf(text, "%-9s %6.2f\n", ap_figure_name(figure), 100 * figures[figure]);
}

void ap_fini(struct ap_scorer *scorer) {
    buffer_fini(&scorer->verdicts);
}

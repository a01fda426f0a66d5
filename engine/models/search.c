// A class's weights turn the fine map into a heat map. Its boxes come from three sides: those that
// the unknown objects' queries answer with, even the unsure ones; the base's own, which suit large
// things; and the outlines of the hot spots, for what no query sees. Heat ranks thousands of them
// cheaply, and the best few are then judged by their looks.
#include "engine/models/search.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/vector.h"
#include "engine/models/heads.h"
#include "engine/models/hot_spots.h"
#include "engine/models/proposals.h"

static_assert((int)SEARCH_CUES <= ENGINE_CUE_COUNT, "a detection has room for the cues");

// Logistic regressions, over many classes, of whether a box fits an object of its class. The base's
// boxes hold whole objects, so only their kind is in doubt, which the coarse level tells best.
static const float BASE_WEIGHTS[SEARCH_CUES] = {
    [SEARCH_ONE] = -4.3f,        [SEARCH_COARSE] = 4.5f, [SEARCH_FINE_GRID] = 1.2f,
    [SEARCH_COARSE_GRID] = 3.6f, [SEARCH_SPILL] = -7,    [SEARCH_SHAPE] = -0.3f,
};
static const float OTHER_WEIGHTS[SEARCH_CUES] = {
    [SEARCH_ONE] = -3,         [SEARCH_FINE] = 2.7f,        [SEARCH_COARSE] = 0.4f,
    [SEARCH_FINE_GRID] = 3.6f, [SEARCH_COARSE_GRID] = 1.4f, [SEARCH_SPILL] = -14,
    [SEARCH_SIZE] = 1.4f,      [SEARCH_SHAPE] = -0.17f,     [SEARCH_PASSED_OVER] = -3,
};
static const float QUALITY_WEIGHT = 0.3f, MOST_QUALITY = 2;

enum {
    MAX_CLASSES = 16, // that are searched for in one frame: those with the hottest spots
    MAX_RANKED = 150, // for each class
    MAX_JUDGED = 25,
    MAX_BASE_JUDGED = 12, // of the base's boxes, whatever their heat
};

static const float LEAST_PEAK = 0.15f, LEAST_HEAT = 0.05f, LEAST_FIT_LOGIT = -1.8f;
static const float LEAST_PROBABILITY = 0.1f, SURE_PROBABILITY = 0.7f; // of the base's boxes
static const float BASE_FIT = 0.5f, BASE_FIT_GAIN = 0.3f, SPOT_FIT = 0.3f;
static const float SMALL_CELLS = 4, MOST_SHAPE = 9;
static const float RIM_SHARE = 0.2f, LEAST_RIM_CELLS = 0.8f;
static const float ALIKE_IOU = 0.75f; // of two boxes, of which one is enough to judge
static const float COPY_IOU = 0.4f, PART_SHARE = 0.7f, RIVAL_IOU = 0.6f;
static const float WEARER_AREAS = 1.5f;
static const float LEAST_BOXED_AREA =
    0.06f; // of a view; the base finds smaller things only at times

struct hunt {
    const struct search *search;
    struct detection *boxes; // those of the queries, and then one class's hot spots
    int box_count;
    struct detection *ranked; // room for as many
    float *heat;              // one map
    struct map_sums heats[LOOK_PARTS];
    struct detection *judged; // of all classes
    int judged_count;
};

static struct detection box_of(struct box box, float fit, int query) {
    return (struct detection){.query = query,
                              .by_look = true,
                              .box = box_intersect(box, (struct box){0, 0, 1, 1}),
                              .cues = {[SEARCH_ONE] = 1, [SEARCH_FIT] = logf(fit)}};
}

static void gather_boxes(struct hunt *hunt) {
    const struct search *search = hunt->search;
    float width = (float)search->image_width, height = (float)search->image_height;
    for (int level = 0; level < UNKNOWN_LEVELS; level++) {
        struct grid grid = proposals_grid(search->image_width, search->image_height, level);
        for (int cell = 0; cell < grid.width * grid.height; cell++) {
            float fit = search->answers[(grid.first + cell) * ANSWER_COUNT + ANSWER_FIT];
            if (!(fit > LEAST_FIT_LOGIT))
                continue;
            struct box box =
                proposals_box(search->answers, grid, cell % grid.width, cell / grid.width);
            hunt->boxes[hunt->box_count++] =
                box_of((struct box){box.left / width, box.top / height, box.right / width,
                                    box.bottom / height},
                       1 / (1 + expf(-fit)), -1);
        }
    }
    for (const struct detection *known = search->known; known < search->known + search->known_count;
         known++)
        if (known->probability >= LEAST_PROBABILITY)
            hunt->boxes[hunt->box_count++] =
                box_of(known->box, BASE_FIT + BASE_FIT_GAIN * known->probability, known->query);
}

static struct look_map draw_heat(const struct hunt *hunt, const float *weights) {
    const struct look_map *fine = hunt->search->fine;
    for (ptrdiff_t i = 0; i < (ptrdiff_t)fine->width * fine->height; i++)
        hunt->heat[i] = vector_dot(fine->values + i * LOOK_FINE_SIZE, weights, LOOK_FINE_SIZE) /
                        sqrtf(LOOK_FINE_SIZE);
    return (struct look_map){fine->width, fine->height, 1, hunt->heat};
}

// Fills in the cues that heat gives, and a rank in the place of the probability.
static bool rank(const struct hunt *hunt, const struct taught_class *class,
                 struct detection *next) {
    const struct map_sums *whole = &hunt->heats[0];
    struct box box = next->box;
    float *cues = next->cues, cells = map_sums_mean(whole, box, &cues[SEARCH_HEAT]), wider_heat;
    if (!(cues[SEARCH_HEAT] > (next->query >= 0 ? 0 : LEAST_HEAT)))
        return false;
    float width = box.right - box.left, height = box.bottom - box.top;
    float across = fmaxf(RIM_SHARE * width, LEAST_RIM_CELLS / (float)whole->width);
    float down = fmaxf(RIM_SHARE * height, LEAST_RIM_CELLS / (float)whole->height);
    struct box wider = {box.left - across, box.top - down, box.right + across, box.bottom + down};
    float wider_cells = map_sums_mean(whole, wider, &wider_heat);
    cues[SEARCH_SPILL] =
        (wider_heat * wider_cells - cues[SEARCH_HEAT] * cells) / fmaxf(wider_cells - cells, 1);
    for (int part = 1; part < LOOK_PARTS; part++) {
        float heat;
        map_sums_mean(&hunt->heats[part], look_part(box, part), &heat);
        cues[SEARCH_LAYOUT] += heat / (LOOK_PARTS - 1);
    }
    float off = logf(width * (float)whole->width / (height * (float)whole->height)) - class->aspect;
    cues[SEARCH_SHAPE] = fminf(off * off / class->aspect_variance, MOST_SHAPE);
    cues[SEARCH_SIZE] = logf(cells / (cells + SMALL_CELLS));
    next->probability = (cues[SEARCH_LAYOUT] + cues[SEARCH_HEAT] - cues[SEARCH_SPILL]) *
                        expf(cues[SEARCH_FIT] / 2 + cues[SEARCH_SIZE]);
    return true;
}

static void judge(const struct search *search, const struct taught_class *class,
                  struct detection *next) {
    for (enum look_level level = 0; level < LOOK_LEVELS; level++) {
        for (int part = 0; part < LOOK_PARTS; part++) {
            float look[LOOK_FINE_SIZE];
            map_sums_mean(&search->sums[level], look_part(next->box, part), look);
            vector_normalise(look, look_size(level));
            float likeness =
                vector_dot(look, class->weights[part] + look_start(level), look_size(level));
            if (part == 0)
                next->cues[SEARCH_FINE + level] = likeness;
            else
                next->cues[SEARCH_FINE_GRID + level] += likeness / (LOOK_PARTS - 1);
        }
    }
    next->cues[SEARCH_PASSED_OVER] = fmaxf(2 * class->boxed - 1, 0);
    next->probability = search_score(next, 0);
}

// Leaves the heat of the whole in `hunt`, with nothing below 0.
static bool sum_heats(struct hunt *hunt, const struct taught_class *class) {
    bool ok = true;
    for (int part = LOOK_PARTS - 1; ok && part >= 0; part--) {
        struct look_map heat = draw_heat(hunt, class->weights[part]);
        for (int i = 0; part == 0 && i < heat.width * heat.height; i++)
            hunt->heat[i] = fmaxf(hunt->heat[i], 0);
        map_sums_fini(&hunt->heats[part]);
        ok = map_sums_init(&hunt->heats[part], &heat);
    }
    return ok;
}

static bool hunt_class(struct hunt *hunt, struct sought sought) {
    const struct look_map *fine = hunt->search->fine;
    struct box spots[HOT_SPOTS_MAX_BOXES];
    int spot_count = -1, count = 0;
    if (sum_heats(hunt, sought.class))
        spot_count = hot_spots_outline(hunt->heat, fine->width, fine->height, LEAST_PEAK, spots);
    if (spot_count < 0)
        return false;
    for (int i = 0; i < hunt->box_count + spot_count; i++) {
        struct detection *next = &hunt->ranked[count];
        *next =
            i < hunt->box_count ? hunt->boxes[i] : box_of(spots[i - hunt->box_count], SPOT_FIT, -1);
        next->class_index = sought.class_index;
        count += rank(hunt, sought.class, next);
    }
    qsort(hunt->ranked, count, sizeof *hunt->ranked, scores_surer_first);

    struct detection *judged = hunt->judged + hunt->judged_count;
    int judged_count = 0, base_count = 0;
    for (int i = 0; i < count; i++) {
        bool of_base = hunt->ranked[i].query >= 0;
        bool taken = of_base ? base_count < MAX_BASE_JUDGED
                             : i < MAX_RANKED && judged_count - base_count < MAX_JUDGED;
        for (int k = 0; k < judged_count && taken && !of_base; k++)
            taken = box_iou(hunt->ranked[i].box, judged[k].box) <= ALIKE_IOU;
        if (taken) {
            base_count += of_base;
            judged[judged_count] = hunt->ranked[i];
            judge(hunt->search, sought.class, &judged[judged_count++]);
        }
    }
    hunt->judged_count += judged_count;
    return true;
}

static bool is_copy(const struct detection *next, const struct detection *better) {
    float iou = box_iou(next->box, better->box);
    if (next->class_index != better->class_index)
        return iou > RIVAL_IOU;
    return iou > COPY_IOU || box_share_in(next->box, better->box) > PART_SHARE ||
           box_share_in(better->box, next->box) > PART_SHARE;
}

static bool lies_on_known(const struct search *search, struct box box) {
    for (const struct detection *known = search->known; known < search->known + search->known_count;
         known++)
        if (known->probability >= SURE_PROBABILITY && box_share_in(box, known->box) > PART_SHARE &&
            box_area(known->box) > WEARER_AREAS * box_area(box))
            return true;
    return false;
}

static int keep_best(struct hunt *hunt, struct detection *found) {
    int count = 0;
    qsort(hunt->judged, hunt->judged_count, sizeof *hunt->judged, scores_surer_first);
    for (int i = 0; i < hunt->judged_count && count < TAUGHT_MAX_FOUND; i++) {
        struct detection next = hunt->judged[i];
        bool kept = search_score(&next, MOST_QUALITY) >= hunt->search->least_score;
        for (int k = 0; k < count && kept; k++)
            kept = !is_copy(&next, &found[k]);
        next.window = heads_window(next.box);
        next.on_top = kept && lies_on_known(hunt->search, next.box);
        if (kept)
            found[count++] = next;
    }
    return count;
}

static bool hunt_hottest(struct hunt *hunt, const struct sought *sought, int sought_count) {
    float peaks[sought_count];
    for (int i = 0; i < sought_count; i++) {
        struct look_map heat = draw_heat(hunt, sought[i].class->weights[0]);
        peaks[i] = hot_spots_peak(heat.values, heat.width, heat.height);
    }
    for (int round = 0; round < MAX_CLASSES; round++) {
        int hottest = 0;
        for (int i = 1; i < sought_count; i++)
            hottest = peaks[i] > peaks[hottest] ? i : hottest;
        if (!(peaks[hottest] > LEAST_PEAK))
            break;
        peaks[hottest] = 0;
        if (!hunt_class(hunt, sought[hottest]))
            return false;
    }
    return true;
}

int search_classes(const struct search *search, const struct sought *sought, int sought_count,
                   struct detection *found) {
    size_t room = proposals_grid(search->image_width, search->image_height, UNKNOWN_LEVELS).first +
                  search->known_count + HOT_SPOTS_MAX_BOXES;
    struct hunt hunt = {
        .search = search,
        .boxes = malloc(room * sizeof *hunt.boxes),
        .ranked = malloc(room * sizeof *hunt.ranked),
        .heat = malloc(sizeof(float) * search->fine->width * search->fine->height),
        .judged = malloc(sizeof *hunt.judged * MAX_CLASSES * (MAX_JUDGED + MAX_BASE_JUDGED))};
    int count = -1;
    if (hunt.boxes && hunt.ranked && hunt.heat && hunt.judged) {
        gather_boxes(&hunt);
        if (hunt_hottest(&hunt, sought, sought_count))
            count = keep_best(&hunt, found);
    }
    for (int part = 0; part < LOOK_PARTS; part++)
        map_sums_fini(&hunt.heats[part]);
    free(hunt.boxes);
    free(hunt.ranked);
    free(hunt.heat);
    free(hunt.judged);
    return count;
}

float search_score(const struct detection *found, float quality) {
    float logit =
        vector_dot(found->query >= 0 ? BASE_WEIGHTS : OTHER_WEIGHTS, found->cues, SEARCH_CUES);
    return 1 / (1 + expf(-logit - QUALITY_WEIGHT * CLAMP(quality, -MOST_QUALITY, MOST_QUALITY)));
}

bool search_is_boxed(const struct detection *known, int known_count, struct box example) {
    bool boxed = false;
    for (int i = 0; i < known_count; i++)
        boxed |=
            known[i].probability >= LEAST_PROBABILITY && box_iou(known[i].box, example) > RIVAL_IOU;
    return boxed && box_area(example) >= LEAST_BOXED_AREA;
}

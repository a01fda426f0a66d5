#include "train/lesson.h"

#include <stdlib.h>
#include <string.h>

#include "train/gradient.h"

enum { SPARE_PLACES = 2 }; // for duplicates and mistakes, from which the quality head learns

static const float QUALITY_WEIGHT = 0.25f, EMBEDDING_WEIGHT = 0.1f; // against the mask's 1
static const float BOX_JITTER = 0.025f;                             // of the box's side

struct program *lesson_program_create(struct cpu *cpu, struct model *model,
                                      const struct graph *encode, struct random *random,
                                      struct status *status) {
    static const struct gradient_seed seeds[] = {{PORT_LOGITS, PORT_BY_LOGITS},
                                                 {PORT_QUALITY, PORT_BY_QUALITY},
                                                 {PORT_EMBEDDING, PORT_BY_EMBEDDING}};
    struct graph *graph = model_describe_graph(model, encode, LESSON_SIZE, random);
    if (graph)
        gradient_append(graph, seeds, COUNT_OF(seeds), &model->adapter, PORT_BY_WEIGHTS);
    return program_create(cpu, graph, 1, status);
}

bool lesson_init(struct lesson *lesson, const struct program *program, const struct model *model,
                 struct status *status) {
    lesson->program = program;
    lesson->query_size = model->config.width;
    lesson->queries = calloc((size_t)LESSON_SIZE * lesson->query_size, sizeof(float));
    lesson->ports = calloc(PORT_BY_WEIGHTS + model->adapter.count, sizeof(void *));
    if (!lesson->queries || !lesson->ports)
        return FAIL_MEMORY(status);
    lesson->ports[PORT_WINDOWS] = lesson->windows;
    lesson->ports[PORT_CHOSEN] = lesson->queries;
    lesson->ports[PORT_BY_LOGITS] = lesson->by_logits;
    lesson->ports[PORT_BY_QUALITY] = lesson->by_quality;
    lesson->ports[PORT_BY_EMBEDDING] = lesson->by_embedding;
    return program_place_outputs(&program, 1, &lesson->outputs, lesson->ports, status);
}

void lesson_fini(struct lesson *lesson) {
    workspace_fini(&lesson->workspace);
    workspace_fini(&lesson->outputs);
    free(lesson->ports);
    free(lesson->queries);
}

// Lower comes first. In a crowd of one kind, the odd object out is favoured.
static float rank_of(const struct view *view, const struct example *example, uint64_t pair_seed) {
    if (example->fit != FIT_BEST) {
        struct random random = random_fork(~pair_seed, example->query);
        return random_uniform(&random, 0, 1);
    }
    int alike = 0;
    for (int i = 0; i < view->image->annotation_count; i++)
        alike += view->image->annotations[i].category_id == example->truth->category_id;
    struct random random = random_fork(pair_seed, example->truth - view->image->annotations);
    return random_uniform(&random, 0, sqrtf((float)alike));
}

// Lists up to `limit` of the view's best queries, or of its other ones, by rank.
static int take(const struct view *view, bool best, uint64_t pair_seed,
                const struct example **taken, int limit) {
    float ranks[LESSON_SIZE + 1];
    const struct example *sorted[LESSON_SIZE + 1];
    int count = 0;
    for (int i = 0; i < view->example_count; i++) {
        const struct example *example = &view->examples[i];
        if ((example->fit == FIT_BEST) != best)
            continue;
        float rank = rank_of(view, example, pair_seed);
        int place = count;
        for (; place > 0 && ranks[place - 1] > rank; place--) {
            ranks[place] = ranks[place - 1];
            sorted[place] = sorted[place - 1];
        }
        ranks[place] = rank;
        sorted[place] = example;
        count = MIN(count + 1, limit);
    }
    memcpy(taken, sorted, count * sizeof(void *));
    return count;
}

void lesson_choose(struct lesson *lesson, const struct view *view, uint64_t pair_seed,
                   struct random *random) {
    const struct example **examples = lesson->examples;
    int spare = take(view, false, pair_seed, examples, SPARE_PLACES);
    int best = take(view, true, pair_seed, examples + spare, LESSON_SIZE - spare);
    int period = best > 0 ? best : spare; // what is left is filled with repeats, jittered anew
    for (int i = spare + best; i < LESSON_SIZE; i++)
        examples[i] = period > 0 ? examples[i - period] : NULL;

    lesson->view = view;
    for (int i = 0; i < FEATURE_COUNT; i++)
        lesson->ports[PORT_FEATURES + i] = view->ports[PORT_FEATURES + i];
    for (ptrdiff_t i = 0; i < LESSON_SIZE && examples[i]; i++) {
        int repeats = 0;
        for (int k = 0; k < LESSON_SIZE; k++)
            repeats += examples[k] == examples[i];
        lesson->weights[i] = 1 / sqrtf((float)repeats);
        lesson->windows[i] = heads_window(view_jitter(examples[i]->box, BOX_JITTER, random));
        const float *queries = view->ports[PORT_QUERIES];
        memcpy(lesson->queries + i * lesson->query_size,
               queries + (ptrdiff_t)examples[i]->query * lesson->query_size,
               lesson->query_size * sizeof(float));
    }
}

static bool is_in_view(float begin, float end, int cell) {
    float middle = begin + (end - begin) * ((float)cell + 0.5f) / HEADS_MASK_SIDE;
    return middle >= 0 && middle <= 1;
}

// Against all that the view shows of the object, also outside the window.
static float mask_iou(const float *logits, const float *targets, struct box window,
                      float truth_area) {
    float shared = 0, predicted = 0, labelled = 0;
    for (int i = 0; i < HEADS_MASK_CELLS; i++) {
        if (is_in_view(window.top, window.bottom, i / HEADS_MASK_SIDE) &&
            is_in_view(window.left, window.right, i % HEADS_MASK_SIDE)) {
            predicted += (float)(logits[i] > 0);
            labelled += (float)(targets[i] > 0.5f);
            shared += (float)(logits[i] > 0 && targets[i] > 0.5f);
        }
    }
    labelled = fmaxf(labelled, truth_area / box_area(window) * HEADS_MASK_CELLS);
    return shared > 0 ? shared / (predicted + labelled - shared) : 0;
}

static bool score(struct lesson *lesson, ptrdiff_t i, struct status *status) {
    const struct example *example = lesson->examples[i];
    const float *logits = (const float *)lesson->ports[PORT_LOGITS] + i * HEADS_MASK_CELLS;
    float targets[HEADS_MASK_CELLS], iou = 0;
    if (example->truth) {
        if (!view_draw_truth(lesson->view, &example->truth->mask, lesson->windows[i], targets,
                             status))
            return false;
        iou = mask_iou(logits, targets, lesson->windows[i], example->truth_area);
        if (example->fit != FIT_POOR)
            lesson->scores.mask_loss += loss_mask(logits, targets, HEADS_MASK_CELLS,
                                                  lesson->weights[i], lesson->by_logits[i]);
    }
    if (example->fit == FIT_BEST) {
        lesson->scores.iou_sum += iou;
        lesson->scores.iou_count++;
    }
    lesson->scores.quality_loss +=
        loss_cross_entropy(((const float *)lesson->ports[PORT_QUALITY])[i], iou,
                           QUALITY_WEIGHT * lesson->weights[i], &lesson->by_quality[i]);
    return true;
}

bool lesson_forward(struct lesson *lesson, struct status *status) {
    memset(lesson->by_logits, 0, sizeof lesson->by_logits);
    memset(lesson->by_quality, 0, sizeof lesson->by_quality);
    memset(lesson->by_embedding, 0, sizeof lesson->by_embedding);
    lesson->scores = (struct lesson_scores){0};
    bool ok = program_run(lesson->program, PASS_FORWARD, &lesson->workspace, lesson->ports, status);
    for (int i = 0; ok && i < LESSON_SIZE && lesson->examples[i]; i++)
        ok = score(lesson, i, status);
    return ok;
}

int lesson_list_sightings(struct lesson *lesson, struct sighting *sightings) {
    const float *embeddings = lesson->ports[PORT_EMBEDDING];
    int count = 0;
    for (ptrdiff_t i = 0; i < LESSON_SIZE && lesson->examples[i]; i++)
        if (lesson->examples[i]->fit == FIT_BEST)
            sightings[count++] =
                (struct sighting){.embedding = embeddings + i * ENGINE_EMBEDDING_SIZE,
                                  .gradient = lesson->by_embedding[i],
                                  .object = lesson->examples[i]->truth,
                                  .view = lesson->view,
                                  .weight = EMBEDDING_WEIGHT * lesson->weights[i]};
    return count;
}

bool lesson_backward(struct lesson *lesson, struct status *status) {
    return program_run(lesson->program, PASS_BACKWARD, &lesson->workspace, lesson->ports, status);
}

// An object moves as the patches that came from inside its mask do, so the background at its edge
// has no say. Their mean motion and growth move the mask's window, and what is left over, such as
// the swing of a leg, bends the grid within it. Last, colour mends the edge of one that moved.
#include "sessions/keyframes/carry.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Lengths are in steps of the flow, and places are from the frame's corner.

static const float OUTSIDE_LOGIT = -6;       // beyond a mask's window
static const float SURE_LOGIT = 1;           // a patch that came from less deep inside counts less
static const float MAX_UNWITNESSED_AREA = 4; // a larger mask that no patch came from is gone
static const double STIFFNESS = 2;    // keeps an object of a few patches from growing by chance
static const double MAX_GROWTH = 0.2; // in one frame

// How far a witness is from the trends when it counts half: in each round of fitting them, and for
// bending.
static const float FIT_REACHES[] = {INFINITY, 1, 0.5f, 0.5f};
static const float BEND_REACH = 3;

// What a witness counts at each distance, and what "no bend" counts everywhere.
static const float BEND_SHARES[] = {1, 0.5f, 0.25f};
static const float STRAIGHT_WEIGHT = 0.05f;

// The most that colour changes a logit in one frame, and how far the object must move for that.
static const float MAX_NUDGE = 1, FULL_NUDGE_DISTANCE = 0.5f;
enum { SHADES = 8, COLOURS = SHADES * SHADES * SHADES };

struct point {
    float x, y;
};

// A patch that came from inside the mask.
struct witness {
    struct point place, back; // where it is, and the way back to where it was
    float weight;
};

// Along one axis, the way back from `place` is back + slope * (place - centre).
struct trend {
    float centre, back, slope;
};

// A weighted sum of what the trends leave unexplained.
struct bend {
    float x, y, weight;
};

// Each array has room for every patch.
struct move {
    const struct flow *flow;
    const struct image *input;
    struct witness *witnesses;
    int witness_count;
    struct trend across, down;
    int left, top, columns, rows; // the patches under the new window
    struct bend *bends, *spare;   // of those
};

void cargo_fini(struct cargo *cargo) {
    free(cargo->instances);
    free(cargo->track_ids);
    free(cargo->logits);
    *cargo = (struct cargo){0};
}

static size_t cells_of(const struct mask *mask) {
    return (size_t)mask->width * (size_t)mask->height;
}

// Makes room for those of the instances that have a track.
static bool cargo_init(struct cargo *cargo, const struct instance *instances,
                       const int64_t *track_ids, int instance_count, struct status *status) {
    size_t count = 1, cells = 1;
    for (int i = 0; i < instance_count; i++) {
        count += track_ids[i] > 0;
        cells += track_ids[i] > 0 ? cells_of(&instances[i].mask) : 0;
    }
    *cargo = (struct cargo){
        .instances = malloc(count * sizeof *cargo->instances),
        .track_ids = calloc(count, sizeof *cargo->track_ids),
        .logits = malloc(cells * sizeof *cargo->logits),
        .bytes = count * (sizeof(struct instance) + sizeof(int64_t)) + cells * sizeof(float),
    };
    if (cargo->instances && cargo->track_ids && cargo->logits)
        return true;
    cargo_fini(cargo);
    return FAIL_MEMORY(status);
}

// Appends a copy, and returns its logits.
static float *cargo_add(struct cargo *cargo, const struct instance *instance, int64_t track_id) {
    float *logits = cargo->logits;
    if (cargo->count > 0) {
        const struct mask *last = &cargo->instances[cargo->count - 1].mask;
        logits += last->logits - logits + cells_of(last);
    }
    memcpy(logits, instance->mask.logits, cells_of(&instance->mask) * sizeof *logits);
    cargo->instances[cargo->count] = *instance;
    cargo->instances[cargo->count].mask.logits = logits;
    cargo->track_ids[cargo->count++] = track_id;
    return logits;
}

bool cargo_keep(struct cargo *to, const struct instance *instances, const int64_t *track_ids,
                int count, struct status *status) {
    if (!cargo_init(to, instances, track_ids, count, status))
        return false;
    for (int i = 0; i < count; i++)
        if (track_ids[i] > 0)
            cargo_add(to, &instances[i], track_ids[i]);
    return true;
}

// Two neighbours along an axis, and how far a place is from the first to the second.
struct span {
    int first, second;
    float blend;
};

// Item i has its centre at i + 0.5. What is not a number counts as the first.
static inline struct span span_at(float place, int count) {
    place = place > 0.5f ? MIN(place - 0.5f, (float)(count - 1)) : 0;
    int first = (int)place;
    return (struct span){first, MIN(first + 1, count - 1), place - (float)first};
}

// The item at a fraction of the way along.
static inline int index_at(float fraction, int count) {
    return span_at(fraction * (float)count + 0.5f, count).first;
}

static inline float mix(float from, float to, float share) {
    return from + (to - from) * share;
}

// Reads a mask at places in the frame.
struct reader {
    const struct mask *mask;
    struct point corner, cells_per_step;
};

static struct reader reader_for(const struct mask *mask, const struct flow *flow) {
    struct box window = mask->window;
    float columns = (float)flow->columns, rows = (float)flow->rows;
    return (struct reader){mask,
                           {window.left * columns, window.top * rows},
                           {(float)mask->width / ((window.right - window.left) * columns),
                            (float)mask->height / ((window.bottom - window.top) * rows)}};
}

static inline float read_logit(const struct reader *reader, float x, float y) {
    const struct mask *mask = reader->mask;
    x = (x - reader->corner.x) * reader->cells_per_step.x;
    y = (y - reader->corner.y) * reader->cells_per_step.y;
    if (!(x >= 0 && y >= 0 && x <= (float)mask->width && y <= (float)mask->height))
        return OUTSIDE_LOGIT;
    struct span across = span_at(x, mask->width), down = span_at(y, mask->height);
    const float *upper = mask->logits + (ptrdiff_t)down.first * mask->width;
    const float *lower = mask->logits + (ptrdiff_t)down.second * mask->width;
    return mix(mix(upper[across.first], upper[across.second], across.blend),
               mix(lower[across.first], lower[across.second], across.blend), down.blend);
}

// A patch is trusted as far as it has detail, and fits.
static float trust_of(const struct flow_patch *patch) {
    float ratio = (patch->contrast + 1) / (patch->error + FLOW_NOISE + patch->contrast / 5);
    return ratio * ratio;
}

static void call_witnesses(struct move *move, const struct reader *reader) {
    const struct flow_patch *patch = move->flow->patches;
    move->witness_count = 0;
    for (int y = 0; y < move->flow->rows; y++) {
        for (int x = 0; x < move->flow->columns; x++, patch++) {
            struct point place = {(float)x + 0.5f, (float)y + 0.5f};
            float logit = read_logit(reader, place.x + patch->x, place.y + patch->y);
            if (logit > 0)
                move->witnesses[move->witness_count++] = (struct witness){
                    place, {patch->x, patch->y}, MIN(logit / SURE_LOGIT, 1) * trust_of(patch)};
        }
    }
}

static float trend_at(struct trend trend, float place) {
    return trend.back + trend.slope * (place - trend.centre);
}

static struct point surprise_of(const struct move *move, const struct witness *witness) {
    return (struct point){witness->back.x - trend_at(move->across, witness->place.x),
                          witness->back.y - trend_at(move->down, witness->place.y)};
}

static float agreement_of(const struct move *move, const struct witness *witness, float reach) {
    struct point off = surprise_of(move, witness);
    return 1 / (1 + (off.x * off.x + off.y * off.y) / (reach * reach));
}

struct sums {
    double weight, place, back, place_squared, product;
};

static void sums_add(struct sums *sums, double weight, double place, double back) {
    sums->weight += weight;
    sums->place += weight * place;
    sums->back += weight * back;
    sums->place_squared += weight * place * place;
    sums->product += weight * place * back;
}

// By least squares.
static struct trend sums_fit(const struct sums *sums) {
    double centre = sums->place / sums->weight, back = sums->back / sums->weight;
    double variance = sums->place_squared / sums->weight - centre * centre;
    double slope = (sums->product / sums->weight - centre * back) / (variance + STIFFNESS);
    return (struct trend){(float)centre, (float)back, (float)CLAMP(slope, -MAX_GROWTH, MAX_GROWTH)};
}

// Each round listens less to the witnesses that the round before could not explain.
static void fit_trends(struct move *move) {
    move->across = move->down = (struct trend){0};
    for (size_t round = 0; round < COUNT_OF(FIT_REACHES); round++) {
        struct sums across = {0}, down = {0};
        for (int i = 0; i < move->witness_count; i++) {
            const struct witness *witness = &move->witnesses[i];
            float weight = witness->weight * agreement_of(move, witness, FIT_REACHES[round]);
            sums_add(&across, weight, witness->place.x, witness->back.x);
            sums_add(&down, weight, witness->place.y, witness->back.y);
        }
        move->across = sums_fit(&across);
        move->down = sums_fit(&down);
    }
}

// Where an edge of a box has gone. Both are fractions of the frame.
static float follow(struct trend trend, float edge, int steps) {
    return edge - trend_at(trend, edge * (float)steps) / (1 + trend.slope) / (float)steps;
}

static struct box follow_box(const struct move *move, struct box box) {
    int columns = move->flow->columns, rows = move->flow->rows;
    return (struct box){follow(move->across, box.left, columns), follow(move->down, box.top, rows),
                        follow(move->across, box.right, columns),
                        follow(move->down, box.bottom, rows)};
}

static struct bend bend_add(struct bend sum, struct bend other, float share) {
    return (struct bend){sum.x + share * other.x, sum.y + share * other.y,
                         sum.weight + share * other.weight};
}

// Blurs along rows and turns them into columns, so that doing it twice blurs both ways.
static void spread(const struct bend *from, struct bend *to, int columns, int rows) {
    for (ptrdiff_t y = 0; y < rows; y++, from += columns) {
        for (ptrdiff_t x = 0; x < columns; x++) {
            struct bend sum = from[x];
            for (int i = 1; i < (int)COUNT_OF(BEND_SHARES); i++) {
                if (x - i >= 0)
                    sum = bend_add(sum, from[x - i], BEND_SHARES[i]);
                if (x + i < columns)
                    sum = bend_add(sum, from[x + i], BEND_SHARES[i]);
            }
            to[x * rows + y] = sum;
        }
    }
}

// Each patch under the window gets a mean of the witnesses near it, or none far from them all.
static void find_bends(struct move *move, struct box window) {
    int columns = move->flow->columns, rows = move->flow->rows;
    move->left = span_at(window.left * (float)columns, columns).first;
    move->top = span_at(window.top * (float)rows, rows).first;
    move->columns = span_at(window.right * (float)columns, columns).second + 1 - move->left;
    move->rows = span_at(window.bottom * (float)rows, rows).second + 1 - move->top;
    int count = move->columns * move->rows;
    memset(move->bends, 0, (size_t)count * sizeof *move->bends);
    for (int i = 0; i < move->witness_count; i++) {
        const struct witness *witness = &move->witnesses[i];
        int x = (int)witness->place.x - move->left, y = (int)witness->place.y - move->top;
        struct point off = surprise_of(move, witness);
        float weight = witness->weight * agreement_of(move, witness, BEND_REACH);
        if (x >= 0 && y >= 0 && x < move->columns && y < move->rows)
            move->bends[y * move->columns + x] =
                (struct bend){weight * off.x, weight * off.y, weight};
    }
    spread(move->bends, move->spare, move->columns, move->rows);
    spread(move->spare, move->bends, move->rows, move->columns);
    for (int i = 0; i < count; i++)
        move->bends[i] = bend_add((struct bend){0}, move->bends[i],
                                  1 / (move->bends[i].weight + STRAIGHT_WEIGHT));
}

static float cell_centre(float from, float to, int cell, int cells) {
    return mix(from, to, ((float)cell + 0.5f) / (float)cells);
}

static void resample(const struct move *move, const struct reader *reader, struct box window,
                     float *logits) {
    const struct mask *mask = reader->mask;
    struct bend *bends = move->spare; // along one row of cells
    for (int row = 0; row < mask->height; row++) {
        float y =
            cell_centre(window.top, window.bottom, row, mask->height) * (float)move->flow->rows;
        struct span down = span_at(y - (float)move->top, move->rows);
        const struct bend *upper = move->bends + (ptrdiff_t)down.first * move->columns;
        const struct bend *lower = move->bends + (ptrdiff_t)down.second * move->columns;
        for (int i = 0; i < move->columns; i++) {
            bends[i].x = mix(upper[i].x, lower[i].x, down.blend) +
                         trend_at(move->across, (float)(move->left + i) + 0.5f);
            bends[i].y = mix(upper[i].y, lower[i].y, down.blend) + trend_at(move->down, y);
        }
        for (int column = 0; column < mask->width; column++) {
            float x = cell_centre(window.left, window.right, column, mask->width) *
                      (float)move->flow->columns;
            struct span span = span_at(x - (float)move->left, move->columns);
            struct bend first = bends[span.first], second = bends[span.second];
            *logits++ = read_logit(reader, x + mix(first.x, second.x, span.blend),
                                   y + mix(first.y, second.y, span.blend));
        }
    }
}

// An object too small or too thin to have a witness goes with the patch at its centre.
static void call_bystander(struct move *move, struct box box) {
    const struct flow *flow = move->flow;
    int x = index_at((box.left + box.right) / 2, flow->columns);
    int y = index_at((box.top + box.bottom) / 2, flow->rows);
    const struct flow_patch *patch = &flow->patches[y * flow->columns + x];
    move->witnesses[move->witness_count++] =
        (struct witness){{(float)x + 0.5f, (float)y + 0.5f}, {patch->x, patch->y}, 1};
}

// From 0 for an object at rest to 1 for one that moves fast.
static float unrest_of(const struct move *move) {
    float distance = 0, weight = 0;
    for (int i = 0; i < move->witness_count; i++) {
        const struct witness *witness = &move->witnesses[i];
        distance += witness->weight * (fabsf(witness->back.x) + fabsf(witness->back.y));
        weight += witness->weight;
    }
    return MIN(distance / weight / FULL_NUDGE_DISTANCE, 1);
}

// The colour at a cell's centre, as one of COLOURS.
static int colour_at(const struct image *input, const struct mask *mask, int column, int row) {
    struct box window = mask->window;
    int x = index_at(cell_centre(window.left, window.right, column, mask->width), input->width);
    int y = index_at(cell_centre(window.top, window.bottom, row, mask->height), input->height);
    const uint8_t *rgb = input->pixels + ((ptrdiff_t)y * input->width + x) * 3;
    return (rgb[0] * SHADES / 256 * SHADES + rgb[1] * SHADES / 256) * SHADES +
           rgb[2] * SHADES / 256;
}

// Raises the cells whose colour is commoner inside the mask than around it, and lowers the others,
// by at most `nudge`. That moves only an edge that is in doubt.
static void nudge_by_colour(const struct image *input, const struct mask *mask, float *logits,
                            float nudge) {
    float counts[2][COLOURS] = {0}, totals[2] = {1, 1}, nudges[COLOURS];
    for (int row = 0, cell = 0; row < mask->height; row++) {
        for (int column = 0; column < mask->width; column++, cell++) {
            counts[logits[cell] > 0][colour_at(input, mask, column, row)]++;
            totals[logits[cell] > 0]++;
        }
    }
    for (int i = 0; i < COLOURS; i++) {
        float inside = counts[1][i] / totals[1], outside = counts[0][i] / totals[0];
        float lean = 2 * (inside - outside) / (inside + outside + 2.0f / COLOURS);
        nudges[i] = nudge * CLAMP(lean, -1, 1);
    }
    for (int row = 0; row < mask->height; row++)
        for (int column = 0; column < mask->width; column++)
            *logits++ += nudges[colour_at(input, mask, column, row)];
}

// In patches.
static float area_of(const struct reader *reader) {
    int cells = 0;
    for (size_t i = 0; i < cells_of(reader->mask); i++)
        cells += reader->mask->logits[i] > 0;
    return (float)cells / (reader->cells_per_step.x * reader->cells_per_step.y);
}

static void move_instance(struct move *move, const struct instance *old, int64_t track_id,
                          struct cargo *to) {
    struct reader reader = reader_for(&old->mask, move->flow);
    call_witnesses(move, &reader);
    if (move->witness_count == 0) {
        if (area_of(&reader) > MAX_UNWITNESSED_AREA)
            return;
        call_bystander(move, old->box);
    }
    fit_trends(move);
    float *logits = cargo_add(to, old, track_id);
    struct instance *moved = &to->instances[to->count - 1];
    moved->box = follow_box(move, old->box);
    moved->mask.window = follow_box(move, old->mask.window);
    find_bends(move, moved->mask.window);
    resample(move, &reader, moved->mask.window, logits);
    float unrest = unrest_of(move);
    if (unrest > 0)
        nudge_by_colour(move->input, &moved->mask, logits, unrest * MAX_NUDGE);
}

bool cargo_move(struct cargo *to, const struct cargo *from, const struct flow *flow,
                const struct image *input, struct status *status) {
    size_t patches = (size_t)flow->columns * (size_t)flow->rows;
    struct move move = {.flow = flow,
                        .input = input,
                        .witnesses = malloc(patches * sizeof *move.witnesses),
                        .bends = calloc(patches, sizeof *move.bends),
                        .spare = calloc(patches, sizeof *move.spare)};
    *to = (struct cargo){0};
    bool ok = ((move.witnesses && move.bends && move.spare) || FAIL_MEMORY(status)) &&
              cargo_init(to, from->instances, from->track_ids, from->count, status);
    for (int i = 0; ok && i < from->count; i++)
        move_instance(&move, &from->instances[i], from->track_ids[i], to);
    free(move.witnesses);
    free(move.bends);
    free(move.spare);
    return ok;
}

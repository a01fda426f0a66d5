// The map is smoothed a little, and read at every half cell. An outline is a flood from its peak;
// one that reaches a higher peak is left to that.
#include "engine/models/hot_spots.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>

static const float LEVELS[] = {0.65f, 0.5f, 0.35f};
static const float NEIGHBOURS_SHARE = 0.3f;

struct relief {
    int width, height;
    float *values;
    int *floods; // by point: the last that reached it, from 1
    int *stack;
    int flood_count;
};

static float smoothed(const float *heat, int width, int height, int column, int row) {
    float sum = 0, count = 0;
    for (int y = MAX(row - 1, 0); y <= MIN(row + 1, height - 1); y++) {
        for (int x = MAX(column - 1, 0); x <= MIN(column + 1, width - 1); x++) {
            sum += heat[y * width + x];
            count++;
        }
    }
    return (1 - NEIGHBOURS_SHARE) * heat[row * width + column] + NEIGHBOURS_SHARE * sum / count;
}

float hot_spots_peak(const float *heat, int width, int height) {
    float peak = 0;
    for (int i = 0; i < width * height; i++) {
        float value = smoothed(heat, width, height, i % width, i / width);
        peak = MAX(peak, value);
    }
    return peak;
}

static void draw(struct relief *relief, const float *heat, int width, int height) {
    ptrdiff_t row = relief->width;
    for (int y = 0; y < relief->height; y += 2) {
        float *line = relief->values + y * row;
        for (int x = 0; x < row; x += 2)
            line[x] = smoothed(heat, width, height, x / 2, y / 2);
        for (int x = 1; x < row; x += 2)
            line[x] = (line[x - 1] + line[x + 1]) / 2;
        for (int x = 0; y > 0 && x < row; x++)
            line[x - row] = (line[x - 2 * row] + line[x]) / 2;
    }
}

// The highest point above `least` that no flood has reached, or -1.
static int next_peak(const struct relief *relief, float least) {
    int peak = -1;
    for (int i = 0; i < relief->width * relief->height; i++) {
        if (relief->floods[i] == 0 && relief->values[i] > least) {
            least = relief->values[i];
            peak = i;
        }
    }
    return peak;
}

static float edge_after(int point, int points) {
    return point == points - 1 ? 1 : MAX(((float)point + 0.5f) / (float)(points + 1), 0);
}

// Covers what is above `level` and joined to the peak. Says whether it met nothing higher.
static bool flood(struct relief *relief, int peak, float level, struct box *box) {
    int width = relief->width, depth = 0, number = ++relief->flood_count;
    int left = width, top = relief->height, right = 0, bottom = 0;
    bool alone = true;
    relief->stack[depth++] = peak;
    relief->floods[peak] = number;
    while (depth > 0) {
        int point = relief->stack[--depth], x = point % width, y = point / width;
        left = MIN(left, x);
        top = MIN(top, y);
        right = MAX(right, x);
        bottom = MAX(bottom, y);
        int beside[] = {point - (x > 0), point + (x + 1 < width), y > 0 ? point - width : point,
                        y + 1 < relief->height ? point + width : point};
        for (const int *next = beside; next < beside + COUNT_OF(beside); next++) {
            alone &= relief->values[*next] <= relief->values[peak];
            if (relief->floods[*next] != number && relief->values[*next] > level &&
                relief->values[*next] <= relief->values[peak]) {
                relief->floods[*next] = number;
                relief->stack[depth++] = *next;
            }
        }
    }
    *box = (struct box){edge_after(left - 1, width), edge_after(top - 1, relief->height),
                        edge_after(right, width), edge_after(bottom, relief->height)};
    return alone;
}

int hot_spots_outline(const float *heat, int width, int height, float least,
                      struct box boxes[HOT_SPOTS_MAX_BOXES]) {
    struct relief relief = {.width = 2 * width - 1, .height = 2 * height - 1};
    size_t points = (size_t)relief.width * relief.height;
    relief.values = calloc(points, sizeof(float));
    relief.floods = calloc(points, sizeof(int));
    relief.stack = malloc(points * sizeof(int));
    int count = relief.values && relief.floods && relief.stack ? 0 : -1;
    if (count == 0)
        draw(&relief, heat, width, height);
    for (size_t round = 0; count >= 0 && round < HOT_SPOTS_MAX_BOXES / COUNT_OF(LEVELS); round++) {
        int peak = next_peak(&relief, least);
        for (size_t i = 0; peak >= 0 && i < COUNT_OF(LEVELS); i++) {
            if (!flood(&relief, peak, LEVELS[i] * relief.values[peak], &boxes[count]))
                break;
            count++;
        }
    }
    free(relief.values);
    free(relief.floods);
    free(relief.stack);
    return count;
}

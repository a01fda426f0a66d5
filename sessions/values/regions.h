// The values of the options `zones` and `lines`: named shapes in fractions of the frame. Plain
// values; safe on any thread.
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/status.h"

enum { REGIONS_MAX = 16, REGION_MAX_POINTS = 32, REGION_MAX_NAME = 64 };

enum region_kind { REGION_ZONE, REGION_LINE };

struct region_point {
    float x, y;
};

struct region {
    char name[REGION_MAX_NAME + 1]; // UTF-8
    struct region_point points[REGION_MAX_POINTS];
    int point_count; // 2 for a line
    int max_count;   // of a zone; -1 if not given
    double dwell_s;  // likewise
};

struct regions {
    struct region items[REGIONS_MAX];
    int count;
};

// Reads the option's JSON. A failure names the item at fault, and leaves `regions` half filled.
bool regions_parse(struct regions *regions, enum region_kind kind, const json_t *list,
                   struct status *status);

// What regions_parse reads, as a new array; NULL if memory runs out.
json_t *regions_describe(const struct regions *regions);

// The index of the one with this name, or -1.
int regions_find(const struct regions *regions, const char *name);

// Distances are in the pixels of a frame of this size, so that they are the same in each direction.
struct region_scale {
    double width, height;
};

// By the even-odd rule, so a zone may be concave or cross itself.
bool zone_contains(const struct region *zone, struct region_point point);
double zone_distance_to_border(const struct region *zone, struct region_point point,
                               struct region_scale scale);

// How far a point is to the right of the line, drawn on without end; negative to its left.
double line_offset(const struct region *line, struct region_point point, struct region_scale scale);

// Whether a step from one side of the line to the other passes between its ends.
bool line_is_hit(const struct region *line, struct region_point from, struct region_point to);

// The top and the bottom of each strip of a mask are edges one pixel long. On the line between two
// columns the ends of those edges, taken downward, pair off, which links them all into loops with
// the mask on their right. Each loop is then pulled straight as far as it can go without crossing
// the centre of a pixel.
#include "proto/outline.h"

#include <math.h>
#include <stdlib.h>

// Edges are kept in the order of their strips, so those with an even index are tops, which run to
// the right, and the others are bottoms, which run to the left.
struct edge {
    int x, y;    // its left end
    size_t next; // around the loop; TRACED once it is part of a polygon
};

#define TRACED SIZE_MAX

static bool is_top(size_t edge) {
    return edge % 2 == 0;
}

// Links the edges of one column, left .. right - 1, with those of the next, right .. end - 1.
static void link_columns(struct edge *edges, size_t left, size_t right, size_t end) {
    size_t left_end = right;
    while (left < left_end || right < end) {
        size_t arriving = 0, leaving = 0;
        for (int i = 0; i < 2; i++) {
            // Where two strips meet at a corner, closing the upper one first keeps them apart.
            bool from_left =
                right == end || (left < left_end && edges[left].y < edges[right].y + !is_top(left));
            size_t edge = from_left ? left++ : right++;
            *(is_top(edge) == from_left ? &arriving : &leaving) = edge;
        }
        edges[arriving].next = leaving;
    }
}

static void link_edges(struct edge *edges, size_t count) {
    size_t previous = 0, start = 0;
    while (start < count) {
        size_t end = start;
        while (end < count && edges[end].x == edges[start].x)
            end++;
        if (edges[previous].x + 1 != edges[start].x) {
            link_columns(edges, previous, start, start);
            previous = start;
        }
        link_columns(edges, previous, start, end);
        previous = start;
        start = end;
    }
    link_columns(edges, previous, count, count);
}

// From one point to another, in half pixels, so that the centres of pixels are whole.
struct ray {
    int64_t x, y;
};

static struct ray ray_between(struct outline_point from, struct outline_point to) {
    return (struct ray){(int64_t)(2 * (to.x - from.x)), (int64_t)(2 * (to.y - from.y))};
}

// Writes the corners of the loop that holds edge `first`, and returns how many there are.
static size_t walk_loop(struct edge *edges, size_t first, struct outline_point *corners) {
    size_t count = 0, edge = first;
    do {
        size_t next = edges[edge].next;
        edges[edge].next = TRACED;
        if (edges[next].y != edges[edge].y) {
            float x = (float)(edges[edge].x + is_top(edge));
            corners[count++] = (struct outline_point){x, (float)edges[edge].y};
            corners[count++] = (struct outline_point){x, (float)edges[next].y};
        }
        edge = next;
    } while (edge != first);
    return count;
}

// A slope's true line runs through the middles of its stairs, so those are added to the corners as
// places where a straight line may end. Returns the number of stops, and repeats the first after
// them.
static size_t add_stairs(const struct outline_point *corners, size_t count,
                         struct outline_point *stops) {
    size_t stop_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct outline_point from = corners[i], to = corners[(i + 1) % count];
        struct ray before = ray_between(corners[(i + count - 1) % count], from);
        struct ray after = ray_between(to, corners[(i + 2) % count]);
        stops[stop_count++] = from;
        if (fabsf(to.x - from.x + to.y - from.y) == 1 &&
            before.x * after.x + before.y * after.y > 0)
            stops[stop_count++] = (struct outline_point){(from.x + to.x) / 2, (from.y + to.y) / 2};
    }
    stops[stop_count] = stops[0];
    return stop_count;
}

// Whether `b` points to the right of `a`, on the screen.
static bool turns_right(struct ray a, struct ray b) {
    return a.x * b.y > a.y * b.x;
}

// The directions that pass between the pixels on the two sides of a stretch of a loop.
struct cone {
    struct ray left, right; // both just outside it
};

// Narrows a cone to pass through a pixel's side, whose middle is at `side` and which runs along
// `step`. A zeroed cone is wide open.
static void cone_narrow(struct cone *cone, struct ray side, struct ray step) {
    struct ray left = {side.x + step.y, side.y - step.x},
               right = {side.x - step.y, side.y + step.x};
    bool open = cone->left.x == 0 && cone->left.y == 0;
    if (open || turns_right(cone->left, left))
        cone->left = left;
    if (open || turns_right(right, cone->right))
        cone->right = right;
}

static bool is_corner(struct outline_point point) {
    return (int64_t)(2 * (point.x + point.y)) % 2 == 0;
}

// The index of the farthest of stops 1 .. last that a straight line from stop 0 can reach.
static size_t farthest_reach(const struct outline_point *stops, size_t last) {
    size_t reach = 1;
    struct cone cone = {0};
    for (size_t i = 1; i <= last; i++) {
        struct ray from = ray_between(stops[0], stops[i - 1]), to = ray_between(stops[0], stops[i]);
        struct ray step = {CLAMP(to.x - from.x, -1, 1), CLAMP(to.y - from.y, -1, 1)};
        if (step.x * from.x < 0 || step.y * from.y < 0)
            break; // the loop turns back
        if (!is_corner(stops[i - 1]))
            continue; // the second half of a stair, whose middle is the better end

        // Along a straight stretch, the first pixel and the last are the ones that bind.
        cone_narrow(&cone, (struct ray){from.x + step.x, from.y + step.y}, step);
        if (is_corner(stops[i]))
            cone_narrow(&cone, (struct ray){to.x - step.x, to.y - step.y}, step);
        if (!turns_right(cone.left, cone.right))
            break;
        if (turns_right(cone.left, to) && turns_right(to, cone.right))
            reach = i;
    }
    return reach;
}

// Drops in place the stops that are not needed, and returns how many are left.
static size_t straighten(struct outline_point *stops, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i += farthest_reach(stops + i, count - i))
        stops[kept++] = stops[i];
    return kept;
}

static void list_edges(const struct rle *rle, struct edge *edges) {
    for (struct rle_strip strip = {0}; rle_next_strip(rle, &strip);) {
        *edges++ = (struct edge){.x = strip.x, .y = strip.top};
        *edges++ = (struct edge){.x = strip.x, .y = strip.bottom};
    }
}

static void trace_loops(struct outline *outline, struct edge *edges, size_t count,
                        struct outline_point *corners) {
    struct outline_point *points = outline->points;
    for (size_t i = 0; i < count; i++) {
        if (edges[i].next == TRACED)
            continue;
        size_t stop_count = add_stairs(corners, walk_loop(edges, i, corners), points);
        size_t point_count = straighten(points, stop_count);
        // A loop is met at its upper left, where the mask lies below a part's edge but above a
        // hole's.
        outline->polygons[outline->polygon_count++] =
            (struct outline_polygon){points, point_count, .hole = !is_top(i)};
        points += point_count;
    }
}

bool outline_trace(struct outline *outline, const struct rle *rle, struct status *status) {
    *outline = (struct outline){0};
    size_t count = 0;
    for (struct rle_strip strip = {0}; rle_next_strip(rle, &strip);)
        count += 2;
    if (count == 0)
        return true;

    // An edge brings at most two corners and two stairs, and a loop has at least two edges.
    struct edge *edges = calloc(count, sizeof *edges);
    struct outline_point *corners = calloc(2 * count, sizeof *corners);
    outline->points = calloc(4 * count + 1, sizeof *outline->points);
    outline->polygons = calloc(count / 2, sizeof *outline->polygons);
    bool ok = (edges && corners && outline->points && outline->polygons) || FAIL_MEMORY(status);
    if (ok) {
        list_edges(rle, edges);
        link_edges(edges, count);
        trace_loops(outline, edges, count, corners);
    } else {
        outline_fini(outline);
    }
    free(edges);
    free(corners);
    return ok;
}

void outline_fini(struct outline *outline) {
    free(outline->polygons);
    free(outline->points);
    *outline = (struct outline){0};
}

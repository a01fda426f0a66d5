// The top and the bottom of each strip of a mask are edges one pixel long. On the line between two
// columns the ends of those edges, taken downward, pair off, which links them all into loops with
// the mask on their right. Each loop is then pulled straight as far as it can go without crossing
// the centre of a pixel.
#include "proto/outline.h"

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

// Writes the corners of the loop that holds edge `first`, and then the first corner
// again. Returns how many there are without that one.
static size_t walk_loop(struct edge *edges, size_t first, struct outline_point *corners) {
    size_t count = 0, edge = first;
    do {
        size_t next = edges[edge].next;
        edges[edge].next = TRACED;
        if (edges[next].y != edges[edge].y) {
            int x = edges[edge].x + is_top(edge);
            corners[count++] = (struct outline_point){x, edges[edge].y};
            corners[count++] = (struct outline_point){x, edges[next].y};
        }
        edge = next;
    } while (edge != first);
    corners[count] = corners[0];
    return count;
}

// From a polygon's latest point, in half pixels, so that the centres of pixels are whole.
struct ray {
    int64_t x, y;
};

static struct ray ray_between(struct outline_point from, struct outline_point to) {
    return (struct ray){2 * ((int64_t)to.x - from.x), 2 * ((int64_t)to.y - from.y)};
}

// Whether `b` points to the right of `a`, on the screen.
static bool turns_right(struct ray a, struct ray b) {
    return a.x * b.y > a.y * b.x;
}

// The directions that pass between the pixels on the two sides of a stretch of a loop.
struct cone {
    struct ray left, right; // both just outside it
};

// The narrowest cone through one pixel's side, whose middle is at `side` and which runs along
// `step`.
static struct cone cone_through(struct ray side, struct ray step) {
    return (struct cone){{side.x + step.y, side.y - step.x}, {side.x - step.y, side.y + step.x}};
}

static void cone_narrow(struct cone *cone, struct cone other) {
    if (turns_right(cone->left, other.left))
        cone->left = other.left;
    if (turns_right(other.right, cone->right))
        cone->right = other.right;
}

// The index of the farthest of corners 1 .. last that a straight line from corner 0 can reach.
static size_t farthest_reach(const struct outline_point *corners, size_t last) {
    size_t reach = 1;
    struct cone cone = {0};
    struct ray heading = {0};
    for (size_t i = 1; i <= last; i++) {
        struct ray from = ray_between(corners[0], corners[i - 1]);
        struct ray to = ray_between(corners[0], corners[i]);
        struct ray step = {CLAMP(to.x - from.x, -1, 1), CLAMP(to.y - from.y, -1, 1)};
        if (step.x * heading.x < 0 || step.y * heading.y < 0)
            break; // the loop turns back
        heading = to;

        // Along a straight stretch, the first pixel and the last are the ones that bind.
        struct cone first = cone_through((struct ray){from.x + step.x, from.y + step.y}, step);
        if (i == 1)
            cone = first;
        cone_narrow(&cone, first);
        cone_narrow(&cone, cone_through((struct ray){to.x - step.x, to.y - step.y}, step));
        if (!turns_right(cone.left, cone.right))
            break;
        if (turns_right(cone.left, to) && turns_right(to, cone.right))
            reach = i;
    }
    return reach;
}

// Drops in place the corners that are not needed, and returns how many are left.
static size_t straighten(struct outline_point *corners, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i += farthest_reach(corners + i, count - i))
        corners[kept++] = corners[i];
    return kept;
}

bool outline_trace(struct outline *outline, const struct rle *rle, struct status *status) {
    *outline = (struct outline){0};
    size_t count = 0;
    for (struct rle_strip strip = {0}; rle_next_strip(rle, &strip);)
        count += 2;
    if (count == 0)
        return true;

    // An edge brings at most two corners, and a loop has at least two edges.
    struct edge *edges = calloc(count, sizeof *edges);
    outline->points = calloc(2 * count + 1, sizeof *outline->points);
    outline->polygons = calloc(count / 2, sizeof *outline->polygons);
    if (!edges || !outline->points || !outline->polygons) {
        free(edges);
        outline_fini(outline);
        return FAIL_MEMORY(status);
    }

    struct edge *edge = edges;
    for (struct rle_strip strip = {0}; rle_next_strip(rle, &strip);) {
        *edge++ = (struct edge){.x = strip.x, .y = strip.top};
        *edge++ = (struct edge){.x = strip.x, .y = strip.bottom};
    }
    link_edges(edges, count);

    struct outline_point *points = outline->points;
    for (size_t i = 0; i < count; i++) {
        if (edges[i].next == TRACED)
            continue;
        size_t point_count = straighten(points, walk_loop(edges, i, points));
        // A loop is met at its upper left, where the mask lies below a part but above a hole.
        outline->polygons[outline->polygon_count++] =
            (struct outline_polygon){points, point_count, .hole = !is_top(i)};
        points += point_count;
    }
    free(edges);
    return true;
}

void outline_fini(struct outline *outline) {
    free(outline->polygons);
    free(outline->points);
    *outline = (struct outline){0};
}

// Reading and writing zones and lines, and their geometry.
#include "sessions/values/regions.h"

#include <math.h>
#include <string.h>

#include "base/macros.h"
#include "sessions/values/json.h"

enum { DECIMALS = 6, MAX_COUNT = 1024, MAX_DWELL_S = 365 * 86400 };

static const struct {
    const char *option, *members, *example;
} kinds[] = {
    [REGION_ZONE] = {"zones", "name, points, max_count and dwell_s",
                     "{\"name\": \"queue\", \"points\": [[0, 0.5], [0.5, 0.5], [0.5, 1]]}"},
    [REGION_LINE] = {"lines", "name and points",
                     "{\"name\": \"door\", \"points\": [[0, 0.5], [1, 0.5]]}"},
};

// Twice the area of the triangle; positive if `point` is to the right of the way from a to b.
static double turn(struct region_point a, struct region_point b, struct region_point point) {
    return ((double)b.x - a.x) * ((double)point.y - a.y) -
           ((double)b.y - a.y) * ((double)point.x - a.x);
}

static bool is_within(const json_t *value, double low, double high) {
    return json_is_number(value) && json_number_value(value) >= low &&
           json_number_value(value) <= high;
}

static bool parse_name(struct region *region, const json_t *name, struct status *status) {
    size_t length = json_string_length(name);
    if (length == 0 || length > REGION_MAX_NAME)
        return FAIL(status, STATUS_INVALID, "name must be a text of 1 to %d bytes",
                    REGION_MAX_NAME);
    memcpy(region->name, json_string_value(name), length);
    return true;
}

static bool parse_point(struct region_point *point, const json_t *pair) {
    const json_t *x = json_array_get(pair, 0), *y = json_array_get(pair, 1);
    if (json_array_size(pair) != 2 || !is_within(x, 0, 1) || !is_within(y, 0, 1))
        return false;
    // Rounded as they will be written, so that a stored session judges as a new one does.
    *point = (struct region_point){(float)round_to(json_number_value(x), DECIMALS),
                                   (float)round_to(json_number_value(y), DECIMALS)};
    return true;
}

static bool has_area(const struct region *zone) {
    for (int i = 2; i < zone->point_count; i++)
        if (fabs(turn(zone->points[0], zone->points[i - 1], zone->points[i])) > 1e-7)
            return true;
    return false;
}

static bool parse_points(struct region *region, enum region_kind kind, const json_t *list,
                         struct status *status) {
    size_t count = json_array_size(list);
    struct region_point *points = region->points;
    if (kind == REGION_LINE && count != 2)
        return FAIL(status, STATUS_INVALID, "points must be a list of two [x, y]");
    if (kind == REGION_ZONE && (count < 3 || count > REGION_MAX_POINTS))
        return FAIL(status, STATUS_INVALID, "points must be a list of 3 to %d [x, y]",
                    REGION_MAX_POINTS);
    region->point_count = (int)count;
    for (size_t i = 0; i < count; i++)
        if (!parse_point(&points[i], json_array_get(list, i)))
            return FAIL(status, STATUS_INVALID,
                        "points[%zu] must be [x, y] in fractions of the frame, from 0 to 1", i);
    if (kind == REGION_ZONE)
        return has_area(region) || FAIL(status, STATUS_INVALID, "the points enclose nothing");
    return points[0].x != points[1].x || points[0].y != points[1].y ||
           FAIL(status, STATUS_INVALID, "the two points are the same");
}

static bool parse_limit(struct region *region, enum region_kind kind, const char *name,
                        const json_t *value, struct status *status) {
    double number = json_is_null(value) ? -1 : json_number_value(value);
    if (kind == REGION_ZONE && strcmp(name, "max_count") == 0) {
        if (!json_is_null(value) && (!is_within(value, 0, MAX_COUNT) || number != floor(number)))
            return FAIL(status, STATUS_INVALID, "max_count must be a whole number from 0 to %d",
                        MAX_COUNT);
        region->max_count = (int)number;
        return true;
    }
    if (kind == REGION_ZONE && strcmp(name, "dwell_s") == 0) {
        region->dwell_s = number;
        return json_is_null(value) || is_within(value, 0, MAX_DWELL_S) ||
               FAIL(status, STATUS_INVALID, "dwell_s must be a number from 0 to %d", MAX_DWELL_S);
    }
    return FAIL(status, STATUS_INVALID, "unknown member \"%.64s\"; the members are %s", name,
                kinds[kind].members);
}

static bool parse_region(struct region *region, enum region_kind kind, const json_t *object,
                         struct status *status) {
    *region = (struct region){.max_count = -1, .dwell_s = -1};
    if (!json_is_object(object))
        return FAIL(status, STATUS_INVALID, "must be an object, such as %s", kinds[kind].example);
    const char *name;
    const json_t *value;
    json_object_foreach ((json_t *)object, name, value) {
        if (strcmp(name, "name") != 0 && strcmp(name, "points") != 0 &&
            !parse_limit(region, kind, name, value, status))
            return false;
    }
    return parse_name(region, json_object_get(object, "name"), status) &&
           parse_points(region, kind, json_object_get(object, "points"), status);
}

bool regions_parse(struct regions *regions, enum region_kind kind, const json_t *list,
                   struct status *status) {
    const char *option = kinds[kind].option;
    if (!json_is_array(list) || json_array_size(list) > REGIONS_MAX)
        return FAIL(status, STATUS_INVALID, "%s must be a JSON list of at most %d, such as [%s]",
                    option, REGIONS_MAX, kinds[kind].example);
    regions->count = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        struct region *region = &regions->items[i];
        if (!parse_region(region, kind, json_array_get(list, i), status))
            return FAIL_AT(status, "%s[%zu]", option, i);
        if (regions_find(regions, region->name) >= 0)
            return FAIL(status, STATUS_INVALID, "%s: two are named \"%s\"", option, region->name);
        regions->count++;
    }
    return true;
}

static json_t *describe_region(const struct region *region) {
    json_t *points = json_array();
    for (int i = 0; i < region->point_count; i++)
        points = json_push(
            points, json_pack("[oo]", json_plain_number(round_to(region->points[i].x, DECIMALS)),
                              json_plain_number(round_to(region->points[i].y, DECIMALS))));
    json_t *object = json_pack("{s:s, s:o}", "name", region->name, "points", points);
    if (region->max_count >= 0)
        object = json_put(object, "max_count", json_integer(region->max_count));
    if (region->dwell_s >= 0)
        object = json_put(object, "dwell_s", json_plain_number(region->dwell_s));
    return object;
}

json_t *regions_describe(const struct regions *regions) {
    json_t *list = json_array();
    for (int i = 0; i < regions->count; i++)
        list = json_push(list, describe_region(&regions->items[i]));
    return list;
}

int regions_find(const struct regions *regions, const char *name) {
    for (int i = 0; i < regions->count; i++)
        if (strcmp(regions->items[i].name, name) == 0)
            return i;
    return -1;
}

bool zone_contains(const struct region *zone, struct region_point point) {
    bool inside = false;
    for (int i = 0; i < zone->point_count; i++) {
        struct region_point a = zone->points[i], b = zone->points[(i + 1) % zone->point_count];
        if ((a.y > point.y) != (b.y > point.y) && (turn(a, b, point) > 0) == (b.y > a.y))
            inside = !inside;
    }
    return inside;
}

static double distance_to_edge(struct region_point a, struct region_point b,
                               struct region_point point, struct region_scale scale) {
    double edge_x = (b.x - a.x) * scale.width, edge_y = (b.y - a.y) * scale.height;
    double x = (point.x - a.x) * scale.width, y = (point.y - a.y) * scale.height;
    double square = edge_x * edge_x + edge_y * edge_y;
    double share = square > 0 ? CLAMP((x * edge_x + y * edge_y) / square, 0, 1) : 0;
    return hypot(x - share * edge_x, y - share * edge_y);
}

double zone_distance_to_border(const struct region *zone, struct region_point point,
                               struct region_scale scale) {
    double least = INFINITY;
    for (int i = 0; i < zone->point_count; i++)
        least =
            fmin(least, distance_to_edge(zone->points[i], zone->points[(i + 1) % zone->point_count],
                                         point, scale));
    return least;
}

double line_offset(const struct region *line, struct region_point point,
                   struct region_scale scale) {
    struct region_point a = line->points[0], b = line->points[1];
    double length = hypot((b.x - a.x) * scale.width, (b.y - a.y) * scale.height);
    return turn(a, b, point) * scale.width * scale.height / length;
}

bool line_is_hit(const struct region *line, struct region_point from, struct region_point to) {
    return turn(from, to, line->points[0]) * turn(from, to, line->points[1]) <= 0;
}

// An object counts at once when it steps into a zone or over a line. To undo that it must go back
// by more than a margin, which is wider than masks jitter. So one that hovers on a border counts
// once, and no count waits for frames that may never come.
#include "sessions/census.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "sessions/describe.h"
#include "sessions/events.h"
#include "sessions/values/json.h"

// The margin is the larger of these shares: of the frame's short side, and of the object's long
// one.
static const double MARGIN_OF_FRAME = 0.02, MARGIN_OF_OBJECT = 0.1;

struct round {
    struct census *census;
    const struct options *options;
    const struct engine_info *model;
    struct region_scale scale;
    json_t *events;
    int present[REGIONS_MAX], in_sight[REGIONS_MAX]; // by zone
};

void census_fini(struct census *census) {
    free(census->visitors);
    free(census->totals);
    *census = (struct census){0};
}

static bool has_regions(const struct options *options) {
    return options->zones.count + options->lines.count > 0;
}

static bool make_room(struct census *census, int visitors, int totals, struct status *status) {
    census->visitors = calloc((size_t)visitors + 1, sizeof *census->visitors);
    census->totals = calloc((size_t)totals + 1, sizeof *census->totals);
    return (census->visitors && census->totals) || FAIL_MEMORY(status);
}

static void report(struct round *round, enum event_type type, const struct region *region,
                   json_t *fields) {
    json_t *event = json_pack("{s:s, s:s}", "type", event_type_name(type),
                              type == EVENT_LINE_CROSSED ? "line" : "zone", region->name);
    round->events = json_push(round->events, json_join(event, fields));
}

static json_t *describe_visitor(const struct round *round, const struct visitor *visitor) {
    return json_pack("{s:I, s:o, s:s}", "track_id", (json_int_t)visitor->track_id, "class_id",
                     json_class_id(visitor->class_id), "label",
                     describe_label(round->model, visitor->class_id));
}

static json_t *describe_stay(const struct round *round, const struct visitor *visitor, int zone) {
    return json_put(describe_visitor(round, visitor), "dwell_s",
                    json_plain_number(round_to(visitor->stays[zone].dwell_ms / 1000, 3)));
}

static void leave(struct round *round, struct visitor *visitor, int zone) {
    report(round, EVENT_ZONE_LEFT, &round->options->zones.items[zone],
           describe_stay(round, visitor, zone));
    visitor->stays[zone] = (struct stay){0};
}

static void judge_zone(struct round *round, struct visitor *visitor, int index,
                       struct region_point foot, double margin) {
    const struct region *zone = &round->options->zones.items[index];
    struct stay *stay = &visitor->stays[index];
    bool within = zone_contains(zone, foot);
    if (stay->inside) {
        stay->dwell_ms += visitor->unseen_ms;
        if (!within && zone_distance_to_border(zone, foot, round->scale) > margin)
            leave(round, visitor, index);
    } else if (within) {
        stay->inside = true;
        report(round, EVENT_ZONE_ENTERED, zone, describe_visitor(round, visitor));
    }
    // Steps such as 1000 / 30 ms do not add up exactly.
    bool overdue = zone->dwell_s >= 0 && stay->dwell_ms + 1e-3 >= zone->dwell_s * 1000;
    if (stay->inside && overdue && !stay->alerted)
        report(round, EVENT_ZONE_ALERT, zone,
               json_put(describe_stay(round, visitor, index), "reason", json_string("dwell")));
    stay->alerted = stay->inside && overdue;
    round->in_sight[index] += stay->inside;
}

static void count_crossing(struct round *round, const struct visitor *visitor, int line, bool in) {
    struct census *census = round->census;
    struct line_total *total = census->totals, *end = total + census->total_count;
    while (total < end && (total->line != line || total->class_id != visitor->class_id))
        total++;
    if (total == end) {
        *total = (struct line_total){.line = line, .class_id = visitor->class_id};
        census->total_count += census->total_count < CENSUS_MAX_TOTALS;
    }
    total->in += in;
    total->out += !in;
    report(round, EVENT_LINE_CROSSED, &round->options->lines.items[line],
           json_put(describe_visitor(round, visitor), "direction", json_string(in ? "in" : "out")));
}

static void judge_line(struct round *round, struct visitor *visitor, int index,
                       struct region_point foot, double margin) {
    const struct region *line = &round->options->lines.items[index];
    struct passage *passage = &visitor->passages[index];
    double offset = line_offset(line, foot, round->scale);
    bool right = offset > 0, clear = fabs(offset) > margin;
    if (!passage->placed)
        *passage = (struct passage){.placed = true, .right = right};
    else if (right != (line_offset(line, visitor->foot, round->scale) > 0))
        passage->through = line_is_hit(line, visitor->foot, foot);

    if (right == passage->right) {
        passage->clear |= clear;
    } else if (passage->clear || clear) {
        if (passage->through)
            count_crossing(round, visitor, index, right);
        passage->right = right;
        passage->clear = clear;
    }
}

static void see(struct round *round, struct visitor *visitor,
                const struct result_instance *instance) {
    const int *box = instance->box;
    struct region_scale scale = round->scale;
    // The middle of the lowest row, so that an object cut off by the frame is inside the frame.
    struct region_point foot = {(float)((box[0] + box[2] / 2.0) / scale.width),
                                (float)((box[1] + box[3] - 0.5) / scale.height)};
    double margin = fmax(MARGIN_OF_FRAME * fmin(scale.width, scale.height),
                         MARGIN_OF_OBJECT * MAX(box[2], box[3]));
    visitor->class_id = instance->class_id;
    for (int i = 0; i < round->options->zones.count; i++)
        judge_zone(round, visitor, i, foot, margin);
    for (int i = 0; i < round->options->lines.count; i++)
        judge_line(round, visitor, i, foot, margin);
    visitor->foot = foot;
    visitor->unseen_ms = 0;
}

// The visitors, the instances and the ended ids all come by rising id.
static void visit_all(struct round *round, const struct census *before, const struct result *result,
                      double elapsed_ms) {
    int known = 0, seen = 0, ended = 0;
    while (known < before->visitor_count || seen < result->instance_count) {
        int64_t known_id =
            known < before->visitor_count ? before->visitors[known].track_id : INT64_MAX;
        int64_t seen_id =
            seen < result->instance_count ? result->instances[seen].track_id : INT64_MAX;
        struct visitor visitor = {.track_id = seen_id};
        if (known_id <= seen_id)
            visitor = before->visitors[known++];
        visitor.unseen_ms += elapsed_ms;
        if (visitor.track_id == seen_id)
            see(round, &visitor, &result->instances[seen++]);

        while (ended < result->ended_count && result->ended[ended] < visitor.track_id)
            ended++;
        bool is_gone = ended < result->ended_count && result->ended[ended] == visitor.track_id;
        for (int zone = 0; zone < round->options->zones.count; zone++) {
            if (is_gone && visitor.stays[zone].inside)
                leave(round, &visitor, zone);
            round->present[zone] += visitor.stays[zone].inside;
        }
        if (!is_gone)
            round->census->visitors[round->census->visitor_count++] = visitor;
    }
}

// Only those in sight raise an alert, since a lost track may be back under a new id. The lost ones
// keep it standing, so that a flicker does not raise it again.
static void judge_crowds(struct round *round) {
    for (int i = 0; i < round->options->zones.count; i++) {
        const struct region *zone = &round->options->zones.items[i];
        bool *crowded = &round->census->crowded[i];
        int count = *crowded ? round->present[i] : round->in_sight[i];
        bool too_many = zone->max_count >= 0 && count > zone->max_count;
        if (too_many && !*crowded)
            report(round, EVENT_ZONE_ALERT, zone,
                   json_pack("{s:s, s:i}", "reason", "max_count", "count", count));
        *crowded = too_many;
    }
}

bool census_step(const struct census *before, const struct options *options, double elapsed_ms,
                 const struct engine_info *model, struct result *result, struct census *after,
                 struct status *status) {
    *after = (struct census){0};
    if (!has_regions(options))
        return true;
    if (!make_room(after, before->visitor_count + result->instance_count,
                   before->total_count + result->instance_count * options->lines.count, status))
        return false;
    for (int i = 0; i < before->total_count; i++)
        after->totals[after->total_count++] = before->totals[i];
    memcpy(after->crowded, before->crowded, sizeof after->crowded);

    struct round round = {
        after, options, model, {result->width, result->height}, .events = json_array()};
    visit_all(&round, before, result, elapsed_ms);
    judge_crowds(&round);
    result->events = round.events;
    result->counts = census_describe(after, options, model);
    return (result->events && result->counts) || FAIL_MEMORY(status);
}

json_t *census_depart(const struct census *census, const struct options *options,
                      const struct engine_info *model) {
    struct round round = {.options = options, .model = model, .events = json_array()};
    for (int i = 0; i < census->visitor_count; i++) {
        struct visitor visitor = census->visitors[i];
        for (int zone = 0; zone < options->zones.count; zone++)
            if (visitor.stays[zone].inside)
                leave(&round, &visitor, zone);
    }
    return round.events;
}

static bool is_same_line(const struct region *a, const struct region *b) {
    return a->points[0].x == b->points[0].x && a->points[0].y == b->points[0].y &&
           a->points[1].x == b->points[1].x && a->points[1].y == b->points[1].y;
}

bool census_adapt(const struct census *before, const struct options *old, const struct options *new,
                  struct census *after, struct status *status) {
    *after = (struct census){0};
    if (!has_regions(new))
        return true;
    if (!make_room(after, before->visitor_count, before->total_count, status))
        return false;
    after->visitor_count = before->visitor_count;
    for (int i = 0; i < after->visitor_count; i++) {
        const struct visitor *was = &before->visitors[i];
        after->visitors[i] =
            (struct visitor){was->track_id, was->class_id, was->foot, .unseen_ms = was->unseen_ms};
    }
    for (int zone = 0; zone < new->zones.count; zone++) {
        int was = regions_find(&old->zones, new->zones.items[zone].name);
        after->crowded[zone] = was >= 0 && before->crowded[was];
        for (int i = 0; was >= 0 && i < after->visitor_count; i++)
            after->visitors[i].stays[zone] = before->visitors[i].stays[was];
    }
    for (int line = 0; line < new->lines.count; line++) {
        int was = regions_find(&old->lines, new->lines.items[line].name);
        for (int i = 0; i < before->total_count; i++) {
            if (before->totals[i].line == was) {
                after->totals[after->total_count] = before->totals[i];
                after->totals[after->total_count++].line = line;
            }
        }
        // A line that is moved over an object has not been crossed by it.
        bool stayed = was >= 0 && is_same_line(&old->lines.items[was], &new->lines.items[line]);
        for (int i = 0; stayed && i < after->visitor_count; i++)
            after->visitors[i].passages[line] = before->visitors[i].passages[was];
    }
    return true;
}

static json_t *describe_zone(const struct census *census, int zone,
                             const struct engine_info *model) {
    json_t *counts = json_object();
    for (int i = 0; i < census->visitor_count; i++)
        if (census->visitors[i].stays[zone].inside)
            counts = describe_count(counts, model, census->visitors[i].class_id, 1);
    return counts;
}

static json_t *describe_line(const struct census *census, int line,
                             const struct engine_info *model) {
    json_t *in = json_object(), *out = json_object();
    for (int i = 0; i < census->total_count; i++) {
        const struct line_total *total = &census->totals[i];
        if (total->line == line && total->in > 0)
            in = describe_count(in, model, total->class_id, total->in);
        if (total->line == line && total->out > 0)
            out = describe_count(out, model, total->class_id, total->out);
    }
    return json_pack("{s:o, s:o}", "in", in, "out", out);
}

static json_t *describe_each(const struct census *census, const struct regions *regions,
                             json_t *(*describe)(const struct census *, int,
                                                 const struct engine_info *),
                             const struct engine_info *model) {
    json_t *by_name = json_object();
    for (int i = 0; i < regions->count; i++)
        by_name = json_put(by_name, regions->items[i].name, describe(census, i, model));
    return by_name;
}

json_t *census_describe(const struct census *census, const struct options *options,
                        const struct engine_info *model) {
    json_t *counts = json_object();
    if (options->zones.count > 0)
        counts =
            json_put(counts, "zones", describe_each(census, &options->zones, describe_zone, model));
    if (options->lines.count > 0)
        counts =
            json_put(counts, "lines", describe_each(census, &options->lines, describe_line, model));
    return counts;
}

// Who is in each zone, and how many have crossed each line. Pure functions on plain data: safe on
// any thread.
#pragma once

#include "sessions/values/order.h"
#include "sessions/values/result.h"

// A track that has been seen since the session has had a zone or a line.
struct visitor {
    int64_t track_id;
    int32_t class_id;
    struct region_point foot; // the bottom centre of its mask, as last seen
    double unseen_ms;
    struct stay {
        bool inside, alerted;
        double dwell_ms;  // up to its last sighting
    } stays[REGIONS_MAX]; // by zone
    struct passage {
        bool placed;         // it has been seen since the line was drawn
        bool right;          // the side that it counts as being on
        bool clear;          // it has been beyond the margin on that side
        bool through;        // its last step over the line passed between the line's ends
    } passages[REGIONS_MAX]; // by line
};

struct line_total {
    int32_t line, class_id;
    int64_t in, out;
};

enum { CENSUS_MAX_TOTALS = REGIONS_MAX * OPTIONS_MAX_CLASSES };

// A zeroed struct has seen nothing. Zones and lines are known by their places in the options.
struct census {
    struct visitor *visitors; // by rising track id
    int32_t visitor_count;
    struct line_total *totals;
    int32_t total_count;
    bool crowded[REGIONS_MAX]; // by zone: its max_count has raised an alert that still stands
};

void census_fini(struct census *census);

// Makes the census that follows from `before` and a frame's result, and gives the result its
// `events` and `counts` if there are zones or lines. `after` is overwritten, and is the caller's to
// finish even on failure.
bool census_step(const struct census *before, const struct options *options, double elapsed_ms,
                 const struct engine_info *model, struct result *result, struct census *after,
                 struct status *status);

// The same for a change of options. A zone or a line goes on from the one that had its name.
bool census_adapt(const struct census *before, const struct options *old, const struct options *new,
                  struct census *after, struct status *status);

// The events of all leaving their zones, as in a result; NULL if memory runs out.
json_t *census_depart(const struct census *census, const struct options *options,
                      const struct engine_info *model);

// {zones: {name: {label: n}}, lines: {name: {in: {label: n}, out: {label: n}}}}, either only if
// there are some; NULL if memory runs out.
json_t *census_describe(const struct census *census, const struct options *options,
                        const struct engine_info *model);

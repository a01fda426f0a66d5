// The list of trackers, from which their names, their constants and their rules are all taken.
#pragma once

#include <stdbool.h>

// A row has a constant and a name, and then:
//
//     queries     whether the engine looks for each track with the track's own query
//     predicts    whether a track is expected where it is heading, rather than where it was
//     confident   the rule, in tracking/link.c, for what a track gains from a confident instance
//     weak        and from a weak one
//
// The first is the default.
#define TRACKERS(ROW)                                                                              \
    ROW(TRACKER_MATCH, "match", false, true, match_confident, match_weak)                          \
    ROW(TRACKER_IOU, "iou", false, false, overlap_confident, overlap_weak)                         \
    ROW(TRACKER_ROVIS, "rovis", true, true, match_confident, match_weak)

#define TRACKER_CONSTANT(constant, ...) constant,
#define TRACKER_NAME(constant, name, ...) name,
#define TRACKER_QUERIES(constant, name, queries, ...) queries,

enum tracker_kind { TRACKERS(TRACKER_CONSTANT) TRACKER_COUNT };

static inline bool tracker_has_queries(enum tracker_kind kind) {
    static const bool has_queries[] = {TRACKERS(TRACKER_QUERIES)};
    return has_queries[kind];
}

// An upright rectangle, by its edges. Whoever holds one says in which units.
#pragma once

#include "base/macros.h"

struct box {
    float left, top, right, bottom;
};

static inline float box_area(struct box box) {
    return MAX(box.right - box.left, 0) * MAX(box.bottom - box.top, 0);
}

static inline struct box box_intersect(struct box a, struct box b) {
    return (struct box){MAX(a.left, b.left), MAX(a.top, b.top), MIN(a.right, b.right),
                        MIN(a.bottom, b.bottom)};
}

static inline float box_iou(struct box a, struct box b) {
    float shared = box_area(box_intersect(a, b));
    return shared > 0 ? shared / (box_area(a) + box_area(b) - shared) : 0;
}

static inline struct box box_around(float x, float y, float width, float height) {
    return (struct box){x - width / 2, y - height / 2, x + width / 2, y + height / 2};
}

// About its centre.
static inline struct box box_scale(struct box box, float factor) {
    return box_around((box.left + box.right) / 2, (box.top + box.bottom) / 2,
                      (box.right - box.left) * factor, (box.bottom - box.top) * factor);
}

// The share of `part` that lies in `whole`.
static inline float box_share_in(struct box part, struct box whole) {
    float shared = box_area(box_intersect(part, whole));
    return shared > 0 ? shared / box_area(part) : 0;
}

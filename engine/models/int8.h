// Where a model stores values in 8 bits, and on what scale. Model code marks the points. The
// adapter holds what `visd train` measured at each: a tensor with a value for each channel in
// each row of enum int8_row.
#pragma once

#include "engine/models/layers.h"

#define INT8_PREFIX "int8."

enum int8_row { INT8_LOWEST, INT8_HIGHEST, INT8_MEAN, INT8_ROWS };
enum { INT8_MAX_PROBES = 256 };

// The points of a graph, made fp32 outputs so that they can be measured.
struct int8_probes {
    int first_port, count;
    struct int8_probe {
        struct shape shape;
        struct tensor *range; // zeros, to be filled in
    } items[INT8_MAX_PROBES];
};

enum int8_kind {
    INT8_POSITIVE, // after a ReLU
    INT8_SIGNED,
    INT8_CENTRED, // stored less its channels' means; only linear layers may read it
};

// Marks a value that int8 stores in bytes. At other precisions it returns `x`. Only an
// INT8_CENTRED one may have readers that do not go through the point.
struct node *int8_point(const struct scope *scope, const char *name, struct node *x,
                        enum int8_kind kind);

// DETR as the engine runs it: the base gives classes and boxes, and the adapter's heads give masks.
#pragma once

#include "engine/models/heads.h"
#include "engine/models/model.h"

enum {
    PORT_FEATURES = PORT_FAMILY, // one for each enum feature
    PORT_MEMORY = PORT_FEATURES + FEATURE_MEMORY,
    PORT_MAPS = PORT_FEATURES + FEATURE_COUNT, // one for each of the heads' maps
    PORT_BOXES = PORT_MAPS + HEADS_MAP_COUNT,  // see struct detr_outputs
};

extern const struct family detr_family;

// Boxes around the peaks of a map of heat, whose values each lie on the first pixel of their cell.
#pragma once

#include "base/box.h"

enum { HOT_SPOTS_MAX_BOXES = 48 };

// The height of its highest peak.
float hot_spots_peak(const float *heat, int width, int height);

// Outlines each of the highest peaks above `least` a few times, at shares of its height. Boxes are
// in fractions of the map. Returns their number, or -1 when out of memory.
int hot_spots_outline(const float *heat, int width, int height, float least,
                      struct box boxes[HOT_SPOTS_MAX_BOXES]);

// From HDR video, which many phones record unasked, to the ordinary colours that models know.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { TONE_LEVELS = 4096, TONE_LIGHTS = 65536 };

// Light is linear, and 1 for the white of a sheet of paper.
struct tone_map {
    float share[TONE_LEVELS];    // of the peak, by a sample's high 12 bits
    float gain[TONE_LEVELS];     // from that to light, by the share of the pixel's luminance
    uint8_t sample[TONE_LIGHTS]; // by light, from 0 to 1
};

// For BT.2100's HLG, or else its PQ.
void tone_map_init(struct tone_map *map, bool is_hlg);

// Turns a row of 16-bit RGB into 8-bit RGB, which then fills the first half of it.
void tone_map_row(const struct tone_map *map, uint8_t *row, int width);

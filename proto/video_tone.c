// Read as ordinary video, HDR is dull and grey. So samples become light as in BT.2100, go from
// BT.2020's primaries to BT.709's, and are encoded again for an ordinary display, with BT.2408's
// 203 cd/m2 as white. Only highlights are squeezed, and they keep their hue. A file's own notes on
// its brightness are not read, so a frame's result depends on that frame alone.
#include "proto/video_tone.h"

#include <math.h>
#include <string.h>

#include "base/macros.h"

static const float WHITE_NITS = 203, HLG_PEAK_NITS = 1000, PQ_PEAK_NITS = 10000;
static const float HLG_GAMMA = 1.2f, DISPLAY_GAMMA = 2.4f;
static const float KNEE = 0.75f; // the light above which highlights begin

static const float luminance_weights[3] = {0.2627f, 0.6780f, 0.0593f};
static const float to_bt709[3][3] = {
    {1.6605f, -0.5876f, -0.0728f}, {-0.1246f, 1.1329f, -0.0083f}, {-0.0182f, -0.1006f, 1.1187f}};

// These two give a share of the peak: the scene's light for HLG, and the display's for PQ.
static float decode_hlg(float signal) {
    const float a = 0.17883277f, b = 0.28466892f, c = 0.55991073f;
    return signal <= 0.5f ? signal * signal / 3 : (expf((signal - c) / a) + b) / 12;
}

static float decode_pq(float signal) {
    const float m1 = 0.1593017578125f, m2 = 78.84375f;
    const float c1 = 0.8359375f, c2 = 18.8515625f, c3 = 18.6875f;
    float root = powf(signal, 1 / m2);
    return powf(fmaxf(root - c1, 0) / (c2 - c3 * root), 1 / m1);
}

void tone_map_init(struct tone_map *map, bool is_hlg) {
    for (int i = 0; i < TONE_LEVELS; i++) {
        float share = (i + 0.5f) / TONE_LEVELS;
        map->share[i] = is_hlg ? decode_hlg(share) : decode_pq(share);
        map->gain[i] =
            (is_hlg ? HLG_PEAK_NITS * powf(share, HLG_GAMMA - 1) : PQ_PEAK_NITS) / WHITE_NITS;
    }
    for (int i = 0; i < TONE_LIGHTS; i++)
        map->sample[i] = (uint8_t)roundf(255 * powf(i / (TONE_LIGHTS - 1.0f), 1 / DISPLAY_GAMMA));
}

static float dot(const float a[3], const float b[3]) {
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}

// The factor that bends light above the knee smoothly towards 1.
static float squeeze(float light) {
    float excess = (light - KNEE) / (1 - KNEE);
    return excess > 0 ? (KNEE + (1 - KNEE) * excess / (1 + excess)) / light : 1;
}

void tone_map_row(const struct tone_map *map, uint8_t *row, int width) {
    for (size_t x = 0; x < (size_t)width; x++) {
        uint16_t samples[3];
        memcpy(samples, row + x * sizeof samples, sizeof samples);
        const float wide[3] = {map->share[samples[0] >> 4], map->share[samples[1] >> 4],
                               map->share[samples[2] >> 4]};
        int level = (int)(dot(luminance_weights, wide) * TONE_LEVELS);
        float gain = map->gain[MIN(level, TONE_LEVELS - 1)];
        const float rgb[3] = {dot(to_bt709[0], wide), dot(to_bt709[1], wide),
                              dot(to_bt709[2], wide)};
        gain *= squeeze(gain * MAX(rgb[0], MAX(rgb[1], rgb[2]))) * (TONE_LIGHTS - 1);
        for (int c = 0; c < 3; c++)
            row[x * 3 + c] = map->sample[(int)(MAX(rgb[c], 0) * gain)];
    }
}

// A JPEG, PNG or WebP file, whose checksums are mended here if it is a PNG. The size that its
// header gives must be the one that it decodes to, upright. It is also read as raw pixels.
#include <libavutil/crc.h>
#include <libavutil/intreadwrite.h>
#include <stdlib.h>
#include <string.h>

#include "proto/image.h"
#include "tests/fuzz/fuzz.h"

enum { MAX_PIXELS = 1 << 12, PNG_SIGNATURE_BYTES = 8, CHUNK_FRAME_BYTES = 12 };

static void mend_png(uint8_t *file, size_t size) {
    for (size_t at = PNG_SIGNATURE_BYTES; at + CHUNK_FRAME_BYTES <= size;) {
        size_t length = AV_RB32(file + at);
        if (length > size - at - CHUNK_FRAME_BYTES)
            return;
        uint32_t sum = ~av_crc(av_crc_get_table(AV_CRC_32_IEEE_LE), ~0u, file + at + 4, length + 4);
        at += CHUNK_FRAME_BYTES + length;
        AV_WB32(file + at - sizeof sum, sum);
    }
}

static bool load(const struct image_source *source, struct image_info *info) {
    struct image small;
    struct status status;
    if (!fuzz_verdict(image_probe(source, MAX_PIXELS, info, &status), &status))
        return false;
    REQUIRE(info->width > 0 && info->height > 0 &&
            (int64_t)info->width * info->height <= MAX_PIXELS);
    REQUIRE(image_init(&small, 3, 2, &status));
    bool ok = fuzz_verdict(image_load(source, &small, &status), &status);
    image_fini(&small);
    return ok;
}

FUZZ_TARGET(image) {
    uint8_t *file = malloc(size + (size == 0));
    REQUIRE(file);
    memcpy(file, data, size);
    bool is_png = size > 4 && memcmp(file, "\x89PNG", 4) == 0;
    if (is_png)
        mend_png(file, size);

    struct image_info info;
    struct image whole = {0};
    struct index_map map = {0};
    struct status status;
    bool ok = load(&(struct image_source){IMAGE_ENCODED, file, size, 0, 0}, &info) &&
              fuzz_verdict(image_decode(file, size, MAX_PIXELS, &whole, &status), &status);
    REQUIRE(!ok || (whole.width == info.width && whole.height == info.height));
    if (ok && is_png)
        fuzz_verdict(image_decode_indices(file, size, &map, &status), &status);
    if (!ok && size >= 3)
        load(&(struct image_source){IMAGE_RGB24 + file[0] % 3, file, size, file[1], file[2]},
             &info);
    free(map.indices);
    image_fini(&whole);
    free(file);
    return ok;
}

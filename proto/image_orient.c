// EXIF orientation: reading it, and undoing it.
#include <libexif/exif-data.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "proto/image_codec.h"

static const char EXIF_PREFIX[6] = "Exif\0";

enum { MAX_EXIF_BYTES = 65535, MAX_VALUE_BYTES = 256 };

// libexif copies every value, and skips those for which it gets no memory. Refusing the large ones
// spares it thumbnails and makers' notes, and keeps a block of overlapping values small.
static void *allocate_if_small(ExifLong size) {
    return size <= MAX_VALUE_BYTES ? calloc(1, size) : NULL;
}

static void *reallocate(void *memory, ExifLong size) {
    return realloc(memory, size);
}

static int find_orientation(ExifData *data) {
    const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    if (!entry || !entry->data || entry->components != 1)
        return 0;
    ExifByteOrder order = exif_data_get_byte_order(data);
    ExifLong value = 0;
    if (entry->format == EXIF_FORMAT_SHORT)
        value = exif_get_short(entry->data, order);
    else if (entry->format == EXIF_FORMAT_LONG)
        value = exif_get_long(entry->data, order);
    return value <= 8 ? (int)value : 0;
}

int image_read_orientation(const uint8_t *exif, size_t size) {
    struct buffer block = {0};
    if (size < sizeof EXIF_PREFIX || memcmp(exif, EXIF_PREFIX, sizeof EXIF_PREFIX) != 0)
        buffer_append(&block, EXIF_PREFIX, sizeof EXIF_PREFIX);
    buffer_append(&block, exif, MIN(size, MAX_EXIF_BYTES));
    ExifMem *memory = exif_mem_new(allocate_if_small, reallocate, free);
    ExifData *data = exif_data_new_mem(memory);
    int orientation = 0;
    if (data && !block.failed) {
        exif_data_unset_option(data, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
        exif_data_load_data(data, block.data, (unsigned)block.size);
        orientation = find_orientation(data);
    }
    exif_data_unref(data);
    exif_mem_unref(memory);
    buffer_fini(&block);
    return orientation;
}

void image_orient(const struct image *stored, int orientation, struct image *upright) {
    // Which of the stored picture's axes are read backwards.
    static const struct {
        bool x, y;
    } reversed[9] = {[2] = {true, false}, [3] = {true, true}, [4] = {false, true},
                     [6] = {false, true}, [7] = {true, true}, [8] = {true, false}};
    bool reverse_x = reversed[orientation].x, reverse_y = reversed[orientation].y;
    ptrdiff_t step_x = reverse_x ? -3 : 3;
    ptrdiff_t step_y = (reverse_y ? -1 : 1) * (ptrdiff_t)image_row_bytes(stored);
    const uint8_t *corner = image_row(stored, reverse_y ? stored->height - 1 : 0) +
                            (reverse_x ? image_row_bytes(stored) - 3 : 0);

    bool transposed = image_orientation_transposes(orientation);
    ptrdiff_t across = transposed ? step_y : step_x, down = transposed ? step_x : step_y;
    uint8_t *pixel = upright->pixels;
    for (int y = 0; y < upright->height; y++)
        for (int x = 0; x < upright->width; x++, pixel += 3)
            memcpy(pixel, corner + (y * down + x * across), 3);
}

// PNG, by libspng. The library is shown only the chunks that make pixels, so that text and colour
// profiles, which it would inflate, cost nothing whatever their size or state.
#include <libavutil/intreadwrite.h>
#include <spng.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "proto/image_codec.h"

// A chunk is its length, its type, its data and a checksum.
enum { SIGNATURE_BYTES = 8, CHUNK_HEAD_BYTES = 8, CHUNK_FRAME_BYTES = 12, ANCILLARY_BIT = 0x20 };

struct chunk {
    const uint8_t *type, *data;
    size_t size;
    size_t end; // in the file
};

// Reads the chunk at `offset`, if it is whole.
static bool chunk_at(const struct image_source *file, size_t offset, struct chunk *chunk) {
    if (offset + CHUNK_FRAME_BYTES > file->size)
        return false;
    const uint8_t *start = file->bytes + offset;
    size_t size = AV_RB32(start);
    *chunk = (struct chunk){start + 4, start + CHUNK_HEAD_BYTES, size,
                            offset + CHUNK_FRAME_BYTES + size};
    return chunk->end <= file->size;
}

static bool chunk_is(const struct chunk *chunk, const char *type) {
    return memcmp(chunk->type, type, 4) == 0;
}

struct reader {
    spng_ctx *context;
    const struct image_source *file;
    size_t offset, chunk_end;
};

static bool reader_next_chunk(struct reader *reader) {
    for (struct chunk chunk; chunk_at(reader->file, reader->offset, &chunk);
         reader->offset = chunk.end) {
        if (!(chunk.type[0] & ANCILLARY_BIT) || chunk_is(&chunk, "tRNS")) {
            reader->chunk_end = chunk.end;
            return true;
        }
    }
    return false;
}

static int on_read(spng_ctx *context, void *user, void *destination, size_t wanted) {
    (void)context;
    struct reader *reader = user;
    for (size_t done = 0; done < wanted;) {
        if (reader->offset == reader->chunk_end && !reader_next_chunk(reader))
            return SPNG_IO_EOF;
        size_t size = MIN(wanted - done, reader->chunk_end - reader->offset);
        memcpy((uint8_t *)destination + done, reader->file->bytes + reader->offset, size);
        reader->offset += size;
        done += size;
    }
    return SPNG_OK;
}

// Returns libspng's error. The caller frees `context` whatever happens.
static int reader_open(struct reader *reader, const struct image_source *file,
                       struct spng_ihdr *header) {
    *reader = (struct reader){spng_ctx_new(0), file, 0, MIN(SIGNATURE_BYTES, file->size)};
    if (!reader->context)
        return SPNG_EMEM;
    int error = spng_set_png_stream(reader->context, on_read, reader);
    return error ? error : spng_get_ihdr(reader->context, header);
}

static bool reader_close(struct reader *reader, int error, struct status *status) {
    spng_ctx_free(reader->context);
    if (error == SPNG_EMEM)
        return FAIL_MEMORY(status);
    return !error || FAIL(status, STATUS_INVALID, "the PNG cannot be read: %s",
                          error == SPNG_IO_EOF ? "it is cut short" : spng_strerror(error));
}

// Some programs write EXIF after the pixels, so all chunks are looked at.
static int find_orientation(const struct image_source *file) {
    for (struct chunk chunk = {.end = SIGNATURE_BYTES}; chunk_at(file, chunk.end, &chunk);)
        if (chunk_is(&chunk, "eXIf"))
            return image_read_orientation(chunk.data, chunk.size);
    return 0;
}

static bool probe(const struct image_source *source, struct image_header *header,
                  struct status *status) {
    struct reader reader;
    struct spng_ihdr fields = {0};
    if (!reader_close(&reader, reader_open(&reader, source, &fields), status))
        return false;
    *header = (struct image_header){(int)fields.width, (int)fields.height, find_orientation(source),
                                    (size_t)fields.width * fields.height * 4};
    return true;
}

static int read_pixels(spng_ctx *context, const struct spng_ihdr *fields, struct image *image) {
    size_t count = (size_t)image->width * (size_t)image->height;
    struct spng_trns transparency;
    int error = spng_get_trns(context, &transparency);
    if (error && error != SPNG_ECHUNKAVAIL)
        return error;
    if (error && fields->color_type != SPNG_COLOR_TYPE_GRAYSCALE_ALPHA &&
        fields->color_type != SPNG_COLOR_TYPE_TRUECOLOR_ALPHA)
        return spng_decode_image(context, image->pixels, count * 3, SPNG_FMT_RGB8, 0);

    uint8_t *rgba = malloc(count * 4);
    if (!rgba)
        return SPNG_EMEM;
    error = spng_decode_image(context, rgba, count * 4, SPNG_FMT_RGBA8, SPNG_DECODE_TRNS);
    if (!error)
        image_flatten(rgba, count, image->pixels);
    free(rgba);
    return error;
}

static bool decode(const struct image_source *source, int shrink, struct image *image,
                   struct status *status) {
    (void)shrink;
    struct reader reader;
    struct spng_ihdr fields = {0};
    int error = reader_open(&reader, source, &fields);
    if (!error)
        error = read_pixels(reader.context, &fields, image);
    return reader_close(&reader, error, status);
}

const struct image_codec image_codec_png = {"png", 1, probe, decode};

// Rows are packed from the high bit and padded to whole bytes. The map grows in place, from its
// end.
static void unpack_indices(struct index_map *map, int bits) {
    size_t row_bytes = ((size_t)map->width * bits + 7) / 8;
    for (size_t i = (size_t)map->width * (size_t)map->height; bits < 8 && i-- > 0;) {
        size_t bit = i % map->width * bits;
        uint8_t byte = map->indices[i / map->width * row_bytes + bit / 8];
        map->indices[i] = byte >> (8 - bits - bit % 8) & ((1 << bits) - 1);
    }
}

bool image_decode_indices(const uint8_t *bytes, size_t size, struct index_map *map,
                          struct status *status) {
    enum { MAX_PIXELS = 1 << 28 };
    struct image_source file = {.bytes = bytes, .size = size};
    struct reader reader;
    struct spng_ihdr fields = {0};
    int error = reader_open(&reader, &file, &fields);
    size_t count = (size_t)fields.width * fields.height;
    bool fits = count <= MAX_PIXELS && fields.bit_depth <= 8 &&
                (fields.color_type == SPNG_COLOR_TYPE_INDEXED ||
                 fields.color_type == SPNG_COLOR_TYPE_GRAYSCALE);
    *map = (struct index_map){(int)fields.width, (int)fields.height, NULL};
    if (!error && fits) {
        map->indices = calloc(count + 1, 1);
        error = map->indices
                    ? spng_decode_image(reader.context, map->indices, count, SPNG_FMT_PNG, 0)
                    : SPNG_EMEM;
        if (!error)
            unpack_indices(map, fields.bit_depth);
    }
    return reader_close(&reader, error, status) &&
           (fits ||
            FAIL(status, STATUS_INVALID,
                 "labels must be a palette or 8-bit grey PNG of up to %d pixels", MAX_PIXELS));
}

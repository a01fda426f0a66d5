// Writes JPEG by libjpeg-turbo, straight into a buffer. Errors leave the library by longjmp.
#include <setjmp.h>
#include <stdio.h>

#include <jerror.h>
#include <jpeglib.h>

#include "proto/image_codec.h"

enum { CHUNK_BYTES = 1 << 14 };

struct writer {
    struct jpeg_compress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_destination_mgr destination;
    jmp_buf escape;
    struct buffer *bytes;
    uint8_t chunk[CHUNK_BYTES];
};

static void on_error(j_common_ptr jpeg) {
    struct writer *writer = jpeg->client_data;
    longjmp(writer->escape, 1);
}

static void begin_chunk(j_compress_ptr jpeg) {
    struct writer *writer = jpeg->client_data;
    jpeg->dest->next_output_byte = writer->chunk;
    jpeg->dest->free_in_buffer = CHUNK_BYTES;
}

static boolean keep_full_chunk(j_compress_ptr jpeg) {
    struct writer *writer = jpeg->client_data;
    buffer_append(writer->bytes, writer->chunk, CHUNK_BYTES);
    begin_chunk(jpeg);
    return TRUE;
}

static void keep_last_chunk(j_compress_ptr jpeg) {
    struct writer *writer = jpeg->client_data;
    buffer_append(writer->bytes, writer->chunk, CHUNK_BYTES - jpeg->dest->free_in_buffer);
}

static bool compress(struct writer *writer, const struct image *image, int quality) {
    struct jpeg_compress_struct *jpeg = &writer->jpeg;
    if (setjmp(writer->escape))
        return false;
    jpeg_create_compress(jpeg);
    jpeg->dest = &writer->destination;
    jpeg->image_width = image->width;
    jpeg->image_height = image->height;
    jpeg->input_components = 3;
    jpeg->in_color_space = JCS_RGB;
    jpeg_set_defaults(jpeg);
    jpeg_set_quality(jpeg, quality, TRUE);
    jpeg_start_compress(jpeg, TRUE);
    for (int y = 0; y < image->height; y++)
        jpeg_write_scanlines(jpeg, &(JSAMPROW){image_row(image, y)}, 1);
    jpeg_finish_compress(jpeg);
    return true;
}

bool image_encode_jpeg(const struct image *image, int quality, struct buffer *bytes,
                       struct status *status) {
    struct writer writer = {.destination = {.init_destination = begin_chunk,
                                            .empty_output_buffer = keep_full_chunk,
                                            .term_destination = keep_last_chunk},
                            .bytes = bytes};
    writer.jpeg.client_data = &writer;
    writer.jpeg.err = jpeg_std_error(&writer.errors);
    writer.errors.error_exit = on_error;
    bool ok = compress(&writer, image, quality);
    jpeg_destroy_compress(&writer.jpeg);
    if (!ok && writer.errors.msg_code == JERR_IMAGE_TOO_BIG)
        return FAIL(status, STATUS_TOO_LARGE, "a JPEG cannot be %dx%d", image->width,
                    image->height);
    return (ok && !bytes->failed) || FAIL_MEMORY(status);
}

// JPEG, by libjpeg-turbo. The library paints over damage and only warns, so each warning that means
// lost pixels is made an error. Errors leave the library by longjmp.
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jerror.h>
#include <jpeglib.h>

#include "base/macros.h"
#include "proto/image_codec.h"

// Encoders write about 10 scans. Each costs a pass over the picture, however few bytes it has.
enum { MAX_SCANS = 64 };

struct reader {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    struct status *status;
    const uint8_t *exif;
    size_t exif_size;
    bool notices_missing_data; // so that a file which lacks only its end marker can pass
};

static enum status_code classify(int message) {
    switch (message) {
    case JERR_OUT_OF_MEMORY:
        return STATUS_NO_MEMORY;
    case JERR_IMAGE_TOO_BIG:
        return STATUS_TOO_LARGE;
    case JERR_BAD_PRECISION:
    case JERR_SOF_UNSUPPORTED:
    case JERR_CONVERSION_NOTIMPL:
        return STATUS_UNSUPPORTED;
    default:
        return STATUS_INVALID;
    }
}

static void on_error(j_common_ptr jpeg) {
    struct reader *reader = jpeg->client_data;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    status_set(reader->status, classify(jpeg->err->msg_code), "the JPEG cannot be read: %s",
               message);
    longjmp(reader->escape, 1);
}

static void on_message(j_common_ptr jpeg, int level) {
    const struct reader *reader = jpeg->client_data;
    int message = jpeg->err->msg_code;
    bool harmless = level >= 0 || message == JWRN_EXTRANEOUS_DATA || message == JWRN_JFIF_MAJOR ||
                    message == JWRN_ADOBE_XFORM || message == JWRN_NOT_SEQUENTIAL ||
                    (message == JWRN_JPEG_EOF && reader->notices_missing_data);
    if (!harmless)
        on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg) {
    struct reader *reader = jpeg->client_data;
    if (reader->jpeg.input_scan_number <= MAX_SCANS)
        return;
    status_set(reader->status, STATUS_TOO_LARGE, "the JPEG has more than the limit of %d scans",
               MAX_SCANS);
    longjmp(reader->escape, 1);
}

// Notes where the first EXIF segment lies. jpeg_save_markers would copy every one, into a list that
// it walks each time.
static boolean on_app1(j_decompress_ptr jpeg) {
    struct reader *reader = jpeg->client_data;
    const uint8_t *segment = jpeg->src->next_input_byte;
    size_t available = jpeg->src->bytes_in_buffer;
    size_t size = available < 2 ? 2 : (size_t)MAX(segment[0] << 8 | segment[1], 2);
    if (size > available)
        ERREXIT(jpeg, JERR_INPUT_EOF);
    if (!reader->exif && size >= 2 + sizeof "Exif" &&
        memcmp(segment + 2, "Exif", sizeof "Exif") == 0) {
        reader->exif = segment + 2;
        reader->exif_size = size - 2;
    }
    jpeg->src->skip_input_data(jpeg, (long)size);
    return TRUE;
}

// The caller has set `escape`, and destroys `jpeg` whatever happens.
static void reader_open(struct reader *reader, const struct image_source *source) {
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    jpeg->err = jpeg_std_error(&reader->errors);
    reader->errors.error_exit = on_error;
    reader->errors.emit_message = on_message;
    jpeg->client_data = reader;
    jpeg_create_decompress(jpeg);
    reader->progress.progress_monitor = on_progress;
    jpeg->progress = &reader->progress;
    jpeg_set_marker_processor(jpeg, JPEG_APP0 + 1, on_app1);
    jpeg_mem_src(jpeg, source->bytes, source->size);
    jpeg_read_header(jpeg, TRUE);
}

static bool read_header(struct reader *reader, const struct image_source *source,
                        struct image_header *header) {
    if (setjmp(reader->escape))
        return false;
    reader_open(reader, source);
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    header->width = (int)jpeg->image_width;
    header->height = (int)jpeg->image_height;
    if (reader->exif)
        header->orientation = image_read_orientation(reader->exif, reader->exif_size);
    // With several scans, every coefficient is held until the last.
    for (int i = 0; jpeg_has_multiple_scans(jpeg) && i < jpeg->num_components; i++)
        header->work_bytes += sizeof(JBLOCK) * jpeg->comp_info[i].width_in_blocks *
                              jpeg->comp_info[i].height_in_blocks;
    return true;
}

// CMYK is stored inverted, as Adobe's programs write it: 255 is no ink.
static void convert_cmyk(const uint8_t *cmyk, int width, uint8_t *rgb) {
    for (int x = 0; x < width; x++, cmyk += 4, rgb += 3)
        for (int channel = 0; channel < 3; channel++)
            rgb[channel] = (uint8_t)((cmyk[channel] * cmyk[3] + 127) / 255);
}

static void read_rows(struct jpeg_decompress_struct *jpeg, struct image *image) {
    JSAMPARRAY inks = NULL;
    if (jpeg->out_color_space == JCS_CMYK)
        inks = jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, jpeg->output_width * 4, 1);
    for (int y = 0; y < image->height; y++) {
        JSAMPROW row = image_row(image, y);
        jpeg_read_scanlines(jpeg, inks ? inks : &row, 1);
        if (inks)
            convert_cmyk(inks[0], image->width, row);
    }
}

static bool read_pixels(struct reader *reader, const struct image_source *source, int shrink,
                        struct image *image) {
    if (setjmp(reader->escape))
        return false;
    reader_open(reader, source);
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    reader->notices_missing_data = !jpeg_has_multiple_scans(jpeg) && !jpeg->arith_code;
    if (jpeg->out_color_space != JCS_CMYK)
        jpeg->out_color_space = JCS_RGB;
    jpeg->scale_denom = (unsigned)shrink;
    jpeg_start_decompress(jpeg);
    read_rows(jpeg, image);
    return true;
}

static bool probe(const struct image_source *source, struct image_header *header,
                  struct status *status) {
    struct reader reader = {.status = status};
    bool ok = read_header(&reader, source, header);
    jpeg_destroy_decompress(&reader.jpeg);
    return ok;
}

static bool decode(const struct image_source *source, int shrink, struct image *image,
                   struct status *status) {
    struct reader reader = {.status = status};
    bool ok = read_pixels(&reader, source, shrink, image);
    jpeg_destroy_decompress(&reader.jpeg);
    return ok;
}

const struct image_codec image_codec_jpeg = {"jpeg", 8, probe, decode};

// A label is a rounded chip that cairo draws on a small surface of its own, so the frame never has
// to be converted to cairo's pixel format. Chips sit above their masks. In a crowd they shrink to
// the id alone, and then step aside for each other.
#include "proto/overlay_label.h"

#include <cairo.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_STEPS_ASIDE = 4 };

struct chip {
    char name[96], score[16];
    uint32_t color;
    int font_size;
    double name_width; // with its margins; the score takes the rest
    int width, height;
};

uint32_t overlay_color(int64_t track_id) {
    // Neighbours differ most, since ids that are close tend to be on screen together.
    static const uint32_t palette[] = {
        0x22d3ee, 0xff5c8a, 0xfacc15, 0xa78bfa, 0x34e07a, 0xff8a3d, 0x4f9dff, 0xf069f5, 0xb5f23d,
        0xff5a4f, 0x7ff5d5, 0xffb3d1, 0x14b8a6, 0xffe9a3, 0x7c83ff, 0xd9a066, 0xb3dcff,
    };
    return palette[(uint64_t)(track_id - 1) % COUNT_OF(palette)];
}

static void set_font(cairo_t *cairo, double size) {
    cairo_select_font_face(cairo, "sans-serif", CAIRO_FONT_SLANT_NORMAL, CAIRO_FONT_WEIGHT_BOLD);
    cairo_set_font_size(cairo, size);
}

static cairo_t *create_sheet(int width, int height) {
    cairo_surface_t *surface = cairo_image_surface_create(CAIRO_FORMAT_ARGB32, width, height);
    cairo_t *cairo = cairo_create(surface);
    cairo_surface_destroy(surface);

    // Whatever the desktop prefers: coloured fringes make no sense in a video.
    cairo_font_options_t *options = cairo_font_options_create();
    cairo_font_options_set_antialias(options, CAIRO_ANTIALIAS_GRAY);
    cairo_font_options_set_hint_style(options, CAIRO_HINT_STYLE_SLIGHT);
    cairo_set_font_options(cairo, options);
    cairo_font_options_destroy(options);
    return cairo;
}

static bool check_sheet(cairo_t *cairo, struct status *status) {
    return cairo_status(cairo) == CAIRO_STATUS_SUCCESS ||
           FAIL(status, STATUS_IO, "a label cannot be drawn: %s",
                cairo_status_to_string(cairo_status(cairo)));
}

// A long label is cut between two characters, never inside one.
static int label_length(const char *label) {
    int length = 0;
    while (label[length] && (length < 48 || (length < 52 && (label[length] & 0xc0) == 0x80)))
        length++;
    return length;
}

static double margined_width(cairo_t *ruler, const char *text, double font_size) {
    cairo_text_extents_t extents;
    set_font(ruler, font_size);
    cairo_text_extents(ruler, text, &extents);
    return *text ? ceil(extents.x_advance + font_size * 0.9) : 0;
}

// The text shrinks until the chip fits across the frame.
static struct chip measure_chip(cairo_t *ruler, const struct image *image,
                                const struct overlay_object *object, bool brief) {
    struct chip chip = {.color = overlay_color(object->track_id)};
    if (brief) {
        snprintf(chip.name, sizeof chip.name, "%" PRId64, object->track_id);
    } else {
        snprintf(chip.name, sizeof chip.name, "%.*s %" PRId64, label_length(object->label),
                 object->label, object->track_id);
        snprintf(chip.score, sizeof chip.score, "%.2f", object->score);
    }
    chip.font_size = (int)fmax(11, round(4 + sqrt((double)image->width * image->height) / 76));
    for (;; chip.font_size--) {
        chip.name_width = margined_width(ruler, chip.name, chip.font_size);
        chip.width = (int)(chip.name_width + margined_width(ruler, chip.score, chip.font_size));
        chip.height = (int)round(chip.font_size * 1.6);
        if (chip.width <= image->width || chip.font_size <= 6)
            return chip;
    }
}

static void set_color(cairo_t *cairo, uint32_t color, double alpha) {
    cairo_set_source_rgba(cairo, (color >> 16) / 255.0, ((color >> 8) & 0xff) / 255.0,
                          (color & 0xff) / 255.0, alpha);
}

static void paint_chip(cairo_t *cairo, const struct chip *chip) {
    static const uint32_t dark = 0x10131a;
    double radius = chip->font_size * 0.4;
    double right = chip->width - radius, bottom = chip->height - radius;
    cairo_arc(cairo, right, bottom, radius, 0, M_PI_2);
    cairo_arc(cairo, radius, bottom, radius, M_PI_2, M_PI);
    cairo_arc(cairo, radius, radius, radius, M_PI, 3 * M_PI_2);
    cairo_arc(cairo, right, radius, radius, 3 * M_PI_2, 2 * M_PI);
    cairo_clip(cairo);
    set_color(cairo, chip->color, 1);
    cairo_rectangle(cairo, 0, 0, chip->name_width, chip->height);
    cairo_fill(cairo);
    set_color(cairo, dark, 0.85);
    cairo_rectangle(cairo, chip->name_width, 0, chip->width, chip->height);
    cairo_fill(cairo);

    double margin = round(chip->font_size * 0.45);
    double baseline = round(chip->height / 2.0 + chip->font_size * 0.33);
    set_font(cairo, chip->font_size);
    set_color(cairo, dark, 1);
    cairo_move_to(cairo, margin, baseline);
    cairo_show_text(cairo, chip->name);
    set_color(cairo, 0xffffff, 1);
    cairo_move_to(cairo, chip->name_width + margin, baseline);
    cairo_show_text(cairo, chip->score);
}

// cairo's pixels are 0xAARRGGBB, with the colour already multiplied by the alpha.
static void paste_sheet(struct image *image, cairo_surface_t *sheet, int left, int top) {
    cairo_surface_flush(sheet);
    int width = MIN(cairo_image_surface_get_width(sheet), image->width - left);
    int height = MIN(cairo_image_surface_get_height(sheet), image->height - top);
    const uint32_t *inks = (const uint32_t *)cairo_image_surface_get_data(sheet);
    size_t stride = (size_t)cairo_image_surface_get_stride(sheet) / sizeof *inks;
    for (int y = 0; y < height; y++) {
        uint8_t *pixel = image->pixels + ((size_t)(top + y) * image->width + left) * 3;
        for (int x = 0; x < width; x++, pixel += 3) {
            uint32_t ink = inks[y * stride + x];
            overlay_blend(pixel, 0, ink >> 24);
            for (int c = 0; c < 3; c++)
                pixel[c] += (ink >> (16 - 8 * c)) & 0xff;
        }
    }
}

// The centre of mass moves less from frame to frame than the box does, which follows every limb.
static double center_x(const struct rle *mask) {
    double sum = 0, area = 0;
    for (struct rle_strip strip = {0}; rle_next_strip(mask, &strip);) {
        sum += (strip.x + 0.5) * (strip.bottom - strip.top);
        area += strip.bottom - strip.top;
    }
    return area > 0 ? sum / area : 0;
}

// Tries the place above the mask, then `steps` rows above and below it in turn, and puts the first
// that is least covered by earlier chips in places[count]. Is true if that is not covered at all.
static bool place_chip(const struct image *image, const struct chip *chip, const struct rle *mask,
                       int steps, struct box *places, int count) {
    int gap = chip->height / 6, row = chip->height + gap;
    int left = (int)round(center_x(mask) - chip->width / 2.0);
    left = MAX(MIN(left, image->width - chip->width), 0);
    int first_top = MAX((int)rle_box(mask).top - row, 0);

    float least_covered = INFINITY;
    for (int step = 0; step <= steps && least_covered > 0; step++) {
        int top = first_top + (step % 2 ? -(step + 1) / 2 : step / 2) * row;
        top = MAX(MIN(top, image->height - chip->height), 0);
        struct box place = {left, top, left + chip->width, top + chip->height};
        float covered = 0;
        for (int i = 0; i < count; i++)
            covered += box_area(box_intersect(place, places[i]));
        if (covered < least_covered) {
            least_covered = covered;
            places[count] = place;
        }
    }
    return least_covered == 0;
}

static bool draw_chip(struct image *image, const struct chip *chip, struct box place,
                      struct status *status) {
    cairo_t *cairo = create_sheet(chip->width, chip->height);
    paint_chip(cairo, chip);
    bool ok = check_sheet(cairo, status);
    if (ok)
        paste_sheet(image, cairo_get_target(cairo), (int)place.left, (int)place.top);
    cairo_destroy(cairo);
    return ok;
}

bool overlay_draw_labels(struct image *image, const struct overlay_object *objects, int count,
                         struct status *status) {
    struct box *places = calloc((size_t)count + 1, sizeof *places);
    cairo_t *ruler = create_sheet(1, 1);
    bool ok = places || FAIL_MEMORY(status);
    for (int i = 0; ok && i < count; i++) {
        struct chip chip = measure_chip(ruler, image, &objects[i], false);
        if (!place_chip(image, &chip, objects[i].mask, 0, places, i)) {
            chip = measure_chip(ruler, image, &objects[i], true);
            place_chip(image, &chip, objects[i].mask, MAX_STEPS_ASIDE, places, i);
        }
        ok = check_sheet(ruler, status) && draw_chip(image, &chip, places[i], status);
    }
    cairo_destroy(ruler);
    free(places);
    return ok;
}

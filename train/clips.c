// A frame is painted in layers, each of which is a picture or one object of it, stretched over a
// box of the frame. Every pixel remembers whose it is, which gives the masks of what stays visible.
#include "train/clips.h"

#include <stdlib.h>
#include <string.h>

#include "train/views.h"

enum {
    MAX_PASTED = 6,
    MAX_IN_PLACE = CLIP_MAX_OBJECTS - MAX_PASTED,
    MAX_VIDEO_GAP = 5, // frames, as in ROVIS
    LEAST_PASTED_PIXELS = 32 * 32,
};

static const float LEAST_SEEN_SHARE = 5e-4f; // of the frame

// A labelled picture.
struct sheet {
    struct image image;
    uint8_t *owners; // of each pixel: an object's number from 1, or 0
    int object_count;
    struct cutout {
        const char *label;
        struct box box; // in pixels
        int64_t area;
    } objects[MAX_IN_PLACE];
};

struct layer {
    const struct sheet *sheet;
    int only;          // the one object to paint, from 1; 0 for the whole sheet
    int object;        // that one's number in the clip, from 1
    struct box source; // in the sheet's pixels
    bool mirrored;
    struct placing {
        struct box box; // in fractions of the frame
        float lean;     // how far its top is moved to the right, in widths
    } places[CLIP_FRAMES];
};

static void sheet_fini(struct sheet *sheet) {
    image_fini(&sheet->image);
    free(sheet->owners);
    *sheet = (struct sheet){0};
}

static bool sheet_load(struct sheet *sheet, const struct coco_image *labels,
                       struct status *status) {
    return labelled_image_load(labels, &sheet->image, status) &&
           ((sheet->owners = calloc(labels->width, labels->height)) || FAIL_MEMORY(status));
}

static void sheet_mark(struct sheet *sheet, int object, const struct rle *mask) {
    for (struct rle_strip strip = {0}; rle_next_strip(mask, &strip);)
        for (size_t y = strip.top; y < (size_t)strip.bottom; y++)
            sheet->owners[y * mask->width + strip.x] = (uint8_t)object;
}

// ---- Painting ----

// Where a pixel's centre falls between the sheet's. Past the edge, the edge repeats.
struct between {
    ptrdiff_t before, after, nearest;
    float share; // of `after`
};

static struct between locate(float position, int size) {
    position = CLAMP(position - 0.5f, 0, (float)size - 1);
    int before = (int)position;
    float share = position - (float)before;
    return (struct between){before, before + (share > 0), before + (share > 0.5f), share};
}

static void blend(uint8_t *out, const struct image *image, struct between x, struct between y) {
    const uint8_t *up = image->pixels + y.before * image->width * 3;
    const uint8_t *down = image->pixels + y.after * image->width * 3;
    for (int c = 0; c < 3; c++) {
        float upper =
            (float)up[x.before * 3 + c] * (1 - x.share) + (float)up[x.after * 3 + c] * x.share;
        float lower =
            (float)down[x.before * 3 + c] * (1 - x.share) + (float)down[x.after * 3 + c] * x.share;
        out[c] = (uint8_t)(upper + (lower - upper) * y.share + 0.5f);
    }
}

// `owners` goes column after column, as run lengths do.
static void paint(struct image *frame, uint8_t *owners, const struct layer *layer,
                  struct placing place) {
    const struct sheet *sheet = layer->sheet;
    const struct box box = place.box, source = layer->source;
    const ptrdiff_t side = frame->width;
    for (ptrdiff_t y = 0; y < side; y++) {
        float down = (((float)y + 0.5f) / (float)side - box.top) / (box.bottom - box.top);
        if (layer->only && (down < 0 || down > 1))
            continue;
        struct between row =
            locate(source.top + down * (source.bottom - source.top), sheet->image.height);
        for (ptrdiff_t x = 0; x < side; x++) {
            float across = (((float)x + 0.5f) / (float)side - box.left) / (box.right - box.left) +
                           place.lean * (down - 0.5f);
            if (layer->only && (across < 0 || across > 1))
                continue;
            across = layer->mirrored ? 1 - across : across;
            struct between column =
                locate(source.left + across * (source.right - source.left), sheet->image.width);
            int owner = sheet->owners[row.nearest * sheet->image.width + column.nearest];
            if (layer->only && owner != layer->only)
                continue;
            blend(frame->pixels + (y * side + x) * 3, &sheet->image, column, row);
            owners[x * side + y] = (uint8_t)(layer->only ? layer->object : owner);
        }
    }
}

static bool read_marks(struct clip_frame *frame, int object_count, const uint8_t *owners,
                       struct status *status) {
    int side = frame->image.width;
    uint32_t pixels = (uint32_t)side * side;
    for (int i = 0; i < object_count; i++)
        if (!rle_init(&frame->marks[i].mask, side, side, status))
            return false;
    for (uint32_t start = 0, end = 0; start < pixels; start = end) {
        while (end < pixels && owners[end] == owners[start])
            end++;
        if (owners[start] &&
            !rle_add_span(&frame->marks[owners[start] - 1].mask, start, end, status))
            return false;
    }
    for (struct clip_mark *mark = frame->marks; mark < frame->marks + object_count; mark++) {
        struct box box = rle_box(&mark->mask);
        float scale = 1 / (float)side;
        mark->box =
            (struct box){box.left * scale, box.top * scale, box.right * scale, box.bottom * scale};
        mark->seen = (float)rle_area(&mark->mask) > LEAST_SEEN_SHARE * (float)pixels;
    }
    return true;
}

static bool paint_frame(struct clip *clip, int index, int side, const struct layer *layers,
                        int layer_count, struct status *status) {
    struct clip_frame *frame = &clip->frames[index];
    uint8_t *owners = calloc(side, side);
    bool ok = (owners || FAIL_MEMORY(status)) && image_init(&frame->image, side, side, status);
    for (int i = 0; ok && i < layer_count; i++)
        paint(&frame->image, owners, &layers[i], layers[i].places[index]);
    ok = ok && read_marks(frame, clip->object_count, owners, status);
    free(owners);
    return ok;
}

// ---- Stills ----

static bool has_object(const struct classroom *classroom, int index) {
    const struct coco_image *image = &classroom->config->set->images[index];
    for (int i = 0; i < image->annotation_count && !classroom->held_back[index]; i++)
        if (!image->annotations[i].crowd)
            return true;
    return false;
}

// The fuller of two images, since crowds are where tracking is hard.
static const struct coco_image *draw_still(const struct classroom *classroom,
                                           struct random *random) {
    const struct coco_set *set = classroom->config->set;
    const struct coco_image *best = NULL;
    for (int drawn = 0; drawn < 2;) {
        int index = random_below(random, set->image_count);
        if (!has_object(classroom, index))
            continue;
        if (!drawn++ || set->images[index].annotation_count > best->annotation_count)
            best = &set->images[index];
    }
    return best;
}

static int larger_first(const void *a, const void *b) {
    const struct coco_annotation *left = *(void *const *)a, *right = *(void *const *)b;
    return left->area != right->area ? (left->area > right->area ? -1 : 1) : (int)(left - right);
}

// Where masks overlap, as a tie's and its wearer's may, the smaller lies on top.
static bool load_still(struct sheet *sheet, const struct classroom *classroom,
                       const struct coco_image *image, struct status *status) {
    const struct coco_set *set = classroom->config->set;
    const struct coco_annotation *objects[MAX_IN_PLACE];
    int count = 0;
    for (int i = 0; i < image->annotation_count && count < MAX_IN_PLACE; i++)
        if (!image->annotations[i].crowd)
            objects[count++] = &image->annotations[i];
    qsort(objects, count, sizeof(void *), larger_first);
    if (!sheet_load(sheet, image, status))
        return false;
    for (int i = 0; i < count; i++) {
        const struct rle *mask = &objects[i]->mask;
        int category = coco_set_find_category(set, objects[i]->category_id);
        sheet->objects[i] =
            (struct cutout){set->categories[category].name, rle_box(mask), rle_area(mask)};
        sheet_mark(sheet, ++sheet->object_count, mask);
    }
    return true;
}

// Per frame, in the mover's own sizes.
struct drift {
    float across, down, growth, wobble;
};

// Sends a layer through `box` at some time during the clip, on a straight and slightly shaky way.
static void move(struct layer *layer, struct box box, struct drift motion, struct random *random) {
    float width = box.right - box.left, height = box.bottom - box.top;
    float when = random_uniform(random, 0, CLIP_FRAMES - 1);
    for (int i = 0; i < CLIP_FRAMES; i++) {
        float time = (float)i - when, shakes[5];
        for (size_t k = 0; k < COUNT_OF(shakes); k++)
            shakes[k] = motion.wobble * random_normal(random);
        layer->places[i].box =
            box_around(box.left + width * (0.5f + time * motion.across + shakes[0]),
                       box.top + height * (0.5f + time * motion.down + shakes[1] / 2),
                       width * expf(time * motion.growth + 2 * shakes[2]),
                       height * expf(time * motion.growth + shakes[3]));
        layer->places[i].lean = 3 * shakes[4];
    }
}

static struct drift draw_motion(struct random *random, float speed, float wobble) {
    struct drift motion = {.wobble = wobble};
    motion.across = speed * random_normal(random);
    motion.down = speed * random_normal(random) / 4;
    motion.growth = speed * random_normal(random) / 6;
    return motion;
}

static struct layer whole_sheet(const struct sheet *sheet, struct random *random) {
    struct layer layer = {.sheet = sheet,
                          .source =
                              view_choose_window(sheet->image.width, sheet->image.height, random)};
    layer.mirrored = random_below(random, 2);
    return layer;
}

// Where a box of a layer's sheet lies in a frame.
static struct box shown_at(const struct layer *layer, struct box box, int frame) {
    struct box from = layer->source, to = layer->places[frame].box;
    float across = ((box.left + box.right) / 2 - from.left) / (from.right - from.left);
    float down = ((box.top + box.bottom) / 2 - from.top) / (from.bottom - from.top);
    float width = to.right - to.left, height = to.bottom - to.top;
    return box_around(to.left + width * (layer->mirrored ? 1 - across : across),
                      to.top + height * down,
                      width * (box.right - box.left) / (from.right - from.left),
                      height * (box.bottom - box.top) / (from.bottom - from.top));
}

// Pastes an object so that it passes `other`, at about that one's height.
static void paste(struct layer *layer, const struct layer *scene, struct box other, float pace,
                  struct random *random) {
    struct box natural = shown_at(scene, layer->source, 0);
    float width = natural.right - natural.left, height = natural.bottom - natural.top;
    float scale = (other.bottom - other.top) / height * random_uniform(random, 0.7f, 1.3f);
    scale = fminf(CLAMP(scale, 0.5f, 1.6f), 0.7f / fmaxf(width, 0.8f * height));
    float reach = (other.right - other.left + width * scale) / 2;
    float x = (other.left + other.right) / 2 + reach * 0.8f * random_normal(random);
    float y = (other.top + other.bottom) / 2 + height * scale * 0.15f * random_normal(random);
    layer->mirrored = random_below(random, 2);
    move(layer, box_around(CLAMP(x, 0, 1), CLAMP(y, 0.1f, 0.9f), width * scale, height * scale),
         draw_motion(random, pace, 0.01f + pace / 10), random);
}

static bool animate_still(struct clip *clip, struct sheet sheets[2],
                          const struct classroom *classroom, struct random *random,
                          struct status *status) {
    if (!load_still(&sheets[0], classroom, draw_still(classroom, random), status) ||
        !load_still(&sheets[1], classroom, draw_still(classroom, random), status))
        return false;
    for (; clip->object_count < sheets[0].object_count; clip->object_count++)
        clip->labels[clip->object_count] = sheets[0].objects[clip->object_count].label;

    float pace = expf(random_uniform(random, logf(0.04f), logf(0.7f))); // 30 to 2 frames a second
    struct layer layers[1 + MAX_PASTED] = {whole_sheet(&sheets[0], random)};
    float camera_speed = random_below(random, 3) > 0 ? pace / 8 : 0;
    move(layers, (struct box){0, 0, 1, 1}, draw_motion(random, camera_speed, 0.003f + pace / 100),
         random);

    int count = 1;
    for (int tries = random_below(random, 2 * MAX_PASTED); tries > 0 && count <= MAX_PASTED;
         tries--) {
        const struct sheet *sheet = &sheets[random_below(random, 2)];
        int chosen = random_below(random, sheet->object_count);
        int passed = random_below(random, clip->object_count) - sheets[0].object_count;
        if (sheet->objects[chosen].area < LEAST_PASTED_PIXELS)
            continue;
        struct box other =
            passed >= 0
                ? layers[1 + passed].places[1].box
                : shown_at(layers, sheets[0].objects[sheets[0].object_count + passed].box, 1);
        clip->labels[clip->object_count++] = sheet->objects[chosen].label;
        layers[count] = (struct layer){.sheet = sheet,
                                       .only = chosen + 1,
                                       .object = clip->object_count,
                                       .source = sheet->objects[chosen].box};
        paste(&layers[count++], layers, other, pace, random);
    }
    for (int i = 0; i < CLIP_FRAMES; i++)
        if (!paint_frame(clip, i, classroom->config->side, layers, count, status))
            return false;
    return true;
}

bool clip_film(struct clip *clip, const struct classroom *classroom, const struct coco_image *image,
               int frame_count, bool upside_down, uint64_t seed, struct status *status) {
    struct random random = {seed};
    struct sheet sheet = {0};
    bool ok = load_still(&sheet, classroom, image, status);
    for (int i = 0; i < sheet.object_count; i++)
        clip->labels[clip->object_count++] = sheet.objects[i].label;
    if (ok) {
        struct layer layer = whole_sheet(&sheet, &random);
        float zoom = expf(random_uniform(&random, 0.05f, 0.4f));
        move(&layer, box_around(0.5f, 0.5f, zoom, upside_down ? -zoom : zoom),
             draw_motion(&random, 0.02f, 0.01f), &random);
        for (int i = 0; ok && i < frame_count; i++)
            ok = paint_frame(clip, i, classroom->config->side, &layer, 1, status);
    }
    sheet_fini(&sheet);
    return ok;
}

// ---- Videos ----

static bool is_object(const struct tracing *truth, const struct mark *mark) {
    return mark->role == MARK_OBJECT && mark->mask.runs && !truth->tracks[mark->track].crowd;
}

// Gives the tracks that a frame shows their numbers in the clip, while there is room.
static void enlist(struct clip *clip, int tracks[CLIP_MAX_OBJECTS], const struct video_set *set,
                   const struct tracing *truth, int frame, struct sheet *sheet) {
    struct marks marks = tracing_frame(truth, frame);
    for (const struct mark *mark = marks.items; mark < marks.items + marks.count; mark++) {
        int object = 0;
        while (object < clip->object_count && tracks[object] != mark->track)
            object++;
        if (!is_object(truth, mark) || object == CLIP_MAX_OBJECTS)
            continue;
        tracks[object] = mark->track;
        clip->labels[object] = video_set_label_of(set, truth->tracks[mark->track].class_id);
        clip->object_count = MAX(clip->object_count, object + 1);
        sheet_mark(sheet, object + 1, &mark->mask);
    }
}

static bool cut_video(struct clip *clip, struct sheet sheets[CLIP_FRAMES],
                      const struct classroom *classroom, struct random *random,
                      struct status *status) {
    const struct video_set *set = classroom->config->videos;
    const struct labelled_video *video = &set->videos[random_below(random, set->video_count)];
    int tracks[CLIP_MAX_OBJECTS] = {0}, frame = random_below(random, video->frame_count);
    int direction = frame < video->frame_count / 2 ? 1 : -1;
    for (int i = 0; i < CLIP_FRAMES; i++) {
        struct coco_image labels = {
            .path = video->paths[frame], .width = video->width, .height = video->height};
        if (!sheet_load(&sheets[i], &labels, status))
            return false;
        enlist(clip, tracks, set, &video->truth, frame, &sheets[i]);
        frame += direction * (1 + random_below(random, MAX_VIDEO_GAP));
        frame = CLAMP(frame, 0, video->frame_count - 1);
    }
    struct layer layer = whole_sheet(sheets, random);
    for (int i = 0; i < CLIP_FRAMES; i++) {
        layer.sheet = &sheets[i];
        layer.places[i].box = (struct box){0, 0, 1, 1};
        if (!paint_frame(clip, i, classroom->config->side, &layer, 1, status))
            return false;
    }
    return true;
}

bool clips_check(const struct classroom *classroom, struct status *status) {
    const struct train_config *config = classroom->config;
    for (int i = 0; i < config->set->image_count; i++)
        if (has_object(classroom, i))
            return true;
    for (int i = 0; i < config->videos->video_count; i++) {
        const struct tracing *truth = &config->videos->videos[i].truth;
        for (int k = 0; k < truth->mark_count; k++)
            if (is_object(truth, &truth->marks[k]))
                return true;
    }
    return FAIL(status, STATUS_INVALID, "the data set has no object with a mask to train on");
}

bool clip_make(struct clip *clip, const struct classroom *classroom, uint64_t seed,
               struct status *status) {
    struct random random = {seed};
    struct sheet sheets[CLIP_FRAMES] = {0};
    bool ok = classroom->config->videos->video_count > 0
                  ? cut_video(clip, sheets, classroom, &random, status)
                  : animate_still(clip, sheets, classroom, &random, status);
    for (int i = 0; i < CLIP_FRAMES; i++)
        sheet_fini(&sheets[i]);
    return ok;
}

void clip_fini(struct clip *clip) {
    for (struct clip_frame *frame = clip->frames; frame < clip->frames + CLIP_FRAMES; frame++) {
        image_fini(&frame->image);
        for (int i = 0; i < clip->object_count; i++)
            rle_fini(&frame->marks[i].mask);
    }
    *clip = (struct clip){0};
}

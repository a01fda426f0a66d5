// A mask under construction is always whole: it starts as one run of background, and each span is
// cut out of the last run. Every other way to make a mask goes through that, so all masks are in
// the one form that COCO's own encoder gives.
#include "proto/rle.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

// The compressed string holds each number in groups of 5 bits, lowest first, one to a character.
enum {
    FIRST_CHARACTER = '0',
    GROUP_BITS = 5,
    GROUP_MASK = 0x1f,
    GROUP_SIGN = 0x10,
    GROUP_MORE = 0x20,
    MAX_GROUPS = 7,
    FIRST_RELATIVE_RUN = 3, // from here on, a run is written less the one two places before
};

static uint32_t pixel_count(const struct rle *rle) {
    return (uint32_t)rle->width * (uint32_t)rle->height;
}

static bool reserve(struct rle *rle, size_t needed, struct status *status) {
    if (needed <= rle->capacity)
        return true;
    size_t capacity = MAX(needed, rle->capacity * 2);
    uint32_t *runs = reallocarray(rle->runs, capacity, sizeof *runs);
    if (!runs)
        return FAIL_MEMORY(status);
    rle->runs = runs;
    rle->capacity = capacity;
    return true;
}

// Ends a function that makes a mask.
static bool keep_if(bool ok, struct rle *rle) {
    if (!ok)
        rle_fini(rle);
    return ok;
}

bool rle_init(struct rle *rle, int width, int height, struct status *status) {
    *rle = (struct rle){0};
    if (width < 1 || height < 1 || (int64_t)width * height > UINT32_MAX)
        return FAIL(status, STATUS_INVALID, "a mask cannot be %dx%d pixels", width, height);
    if (!reserve(rle, 16, status))
        return false;
    rle->width = width;
    rle->height = height;
    rle->runs[rle->count++] = pixel_count(rle);
    return true;
}

void rle_fini(struct rle *rle) {
    free(rle->runs);
    *rle = (struct rle){0};
}

bool rle_add_span(struct rle *rle, uint32_t start, uint32_t end, struct status *status) {
    uint32_t total = pixel_count(rle);
    assert(end <= total);
    uint32_t last_end = rle->count % 2 ? total - rle->runs[rle->count - 1] : total;
    if (end <= MAX(start, last_end))
        return true;
    if (!reserve(rle, rle->count + 2, status))
        return false;

    rle->count--;
    if (start <= last_end && rle->count > 0) {
        rle->runs[rle->count - 1] += end - last_end;
    } else {
        rle->runs[rle->count++] = start - last_end;
        rle->runs[rle->count++] = end - start;
    }
    if (end < total)
        rle->runs[rle->count++] = total - end;
    return true;
}

// Adds the `index`th run of a list that came from outside, and moves `offset` past it.
static bool add_foreign_run(struct rle *rle, size_t index, int64_t length, uint32_t *offset,
                            struct status *status) {
    if (length < 0)
        return FAIL(status, STATUS_INVALID, "the mask has a run of negative length");
    if (length > pixel_count(rle) - *offset)
        return FAIL(status, STATUS_INVALID, "the mask's runs cover more than its %dx%d pixels",
                    rle->width, rle->height);
    uint32_t start = *offset;
    *offset += (uint32_t)length;
    return index % 2 == 0 || rle_add_span(rle, start, *offset, status);
}

static bool check_covered(const struct rle *rle, uint32_t offset, struct status *status) {
    return offset == pixel_count(rle) ||
           FAIL(status, STATUS_INVALID, "the mask's runs cover only %u of its %dx%d pixels", offset,
                rle->width, rle->height);
}

bool rle_from_runs(struct rle *rle, int width, int height, const uint32_t *runs, size_t count,
                   struct status *status) {
    bool ok = rle_init(rle, width, height, status);
    uint32_t offset = 0;
    for (size_t i = 0; ok && i < count; i++)
        ok = add_foreign_run(rle, i, runs[i], &offset, status);
    return keep_if(ok && check_covered(rle, offset, status), rle);
}

static bool read_number(const char *text, size_t length, size_t *position, int64_t *number,
                        struct status *status) {
    *number = 0;
    for (int i = 0; i < MAX_GROUPS && *position < length; i++) {
        int group = (uint8_t)text[*position] - FIRST_CHARACTER;
        if (group < 0 || group > (GROUP_MASK | GROUP_MORE))
            break;
        ++*position;
        *number |= (int64_t)(group & GROUP_MASK) << (i * GROUP_BITS);
        if (group & GROUP_MORE)
            continue;
        if (group & GROUP_SIGN)
            *number -= (int64_t)1 << ((i + 1) * GROUP_BITS);
        return true;
    }
    return FAIL(status, STATUS_INVALID, "the mask's counts are not compressed RLE, at offset %zu",
                *position);
}

bool rle_from_string(struct rle *rle, int width, int height, const char *text, size_t length,
                     struct status *status) {
    bool ok = rle_init(rle, width, height, status);
    uint32_t offset = 0;
    int64_t latest[2] = {0}; // of background, and of the object
    for (size_t i = 0, position = 0; ok && position < length; i++) {
        int64_t number;
        ok = read_number(text, length, &position, &number, status);
        latest[i % 2] = number + (i >= FIRST_RELATIVE_RUN ? latest[i % 2] : 0);
        ok = ok && add_foreign_run(rle, i, latest[i % 2], &offset, status);
    }
    return keep_if(ok && check_covered(rle, offset, status), rle);
}

void rle_to_string(const struct rle *rle, struct buffer *text) {
    if (!buffer_reserve(text, rle->count * MAX_GROUPS))
        return;
    for (size_t i = 0; i < rle->count; i++) {
        int64_t number = (int64_t)rle->runs[i] - (i >= FIRST_RELATIVE_RUN ? rle->runs[i - 2] : 0);
        for (bool more = true; more;) {
            int group = (int)(number & GROUP_MASK);
            number >>= GROUP_BITS;
            more = number != (group & GROUP_SIGN ? -1 : 0);
            text->data[text->size++] = (uint8_t)(FIRST_CHARACTER + group + (more ? GROUP_MORE : 0));
        }
    }
    text->data[text->size] = '\0';
}

bool rle_from_columns(struct rle *rle, int width, int height, const uint8_t *columns,
                      struct status *status) {
    bool ok = rle_init(rle, width, height, status);
    uint32_t total = pixel_count(rle);
    for (uint32_t end = 0; ok && end < total;) {
        uint32_t start = end;
        while (start < total && !columns[start])
            start++;
        const uint8_t *clear = memchr(columns + start, 0, total - start);
        end = clear ? (uint32_t)(clear - columns) : total;
        ok = rle_add_span(rle, start, end, status);
    }
    return keep_if(ok, rle);
}

void rle_to_columns(const struct rle *rle, uint8_t *columns) {
    for (size_t i = 0; i < rle->count; i++) {
        memset(columns, (int)(i % 2), rle->runs[i]);
        columns += rle->runs[i];
    }
}

bool rle_copy(struct rle *rle, const struct rle *original, struct status *status) {
    return rle_from_runs(rle, original->width, original->height, original->runs, original->count,
                         status);
}

// The first pixel of a side of `size` whose centre is not before `edge` of the original's.
static uint32_t shrink_edge(int64_t edge, int64_t original_size, int64_t size) {
    return (uint32_t)((2 * edge * size + original_size - 1) / (2 * original_size));
}

bool rle_shrink(struct rle *rle, const struct rle *original, int width, int height,
                struct status *status) {
    assert(width <= original->width && height <= original->height);
    bool ok = rle_init(rle, width, height, status);
    for (struct rle_strip strip = {0}; ok && rle_next_strip(original, &strip);) {
        uint32_t x = shrink_edge(strip.x, original->width, width), column = x * (uint32_t)height;
        if (x < shrink_edge(strip.x + 1, original->width, width))
            ok = rle_add_span(rle, column + shrink_edge(strip.top, original->height, height),
                              column + shrink_edge(strip.bottom, original->height, height), status);
    }
    if (!ok)
        rle_fini(rle);
    return ok;
}

// A run of set pixels, by its offsets. A zeroed span stands before the first.
struct span {
    uint32_t start, end;
    size_t next_run;
};

static bool next_span(const struct rle *rle, struct span *span) {
    if (span->next_run + 1 >= rle->count)
        return false;
    span->start = span->end + rle->runs[span->next_run];
    span->end = span->start + rle->runs[span->next_run + 1];
    span->next_run += 2;
    return true;
}

bool rle_union(struct rle *rle, const struct rle *a, const struct rle *b, struct status *status) {
    assert(a->width == b->width && a->height == b->height);
    const struct rle *masks[2] = {a, b};
    struct span spans[2] = {0};
    bool more[2] = {next_span(a, &spans[0]), next_span(b, &spans[1])};
    bool ok = rle_init(rle, a->width, a->height, status);
    while (ok && (more[0] || more[1])) {
        int first = !more[0] || (more[1] && spans[1].start < spans[0].start);
        ok = rle_add_span(rle, spans[first].start, spans[first].end, status);
        more[first] = next_span(masks[first], &spans[first]);
    }
    return keep_if(ok, rle);
}

bool rle_subtract(struct rle *rle, const struct rle *a, const struct rle *b,
                  struct status *status) {
    assert(a->width == b->width && a->height == b->height);
    struct span span = {0}, hole = {0};
    bool ok = rle_init(rle, a->width, a->height, status), more = next_span(b, &hole);
    while (ok && next_span(a, &span)) {
        uint32_t start = span.start;
        while (ok && start < span.end) {
            while (more && hole.end <= start)
                more = next_span(b, &hole);
            ok = rle_add_span(rle, start, more ? CLAMP(hole.start, start, span.end) : span.end,
                              status);
            start = more ? hole.end : span.end;
        }
    }
    return keep_if(ok, rle);
}

int64_t rle_overlap(const struct rle *a, const struct rle *b) {
    assert(a->width == b->width && a->height == b->height);
    int64_t shared = 0;
    struct span in_a = {0}, in_b = {0};
    while (in_a.end < in_b.end ? next_span(a, &in_a) : next_span(b, &in_b))
        shared += MAX((int64_t)MIN(in_a.end, in_b.end) - MAX(in_a.start, in_b.start), 0);
    return shared;
}

int64_t rle_area(const struct rle *rle) {
    int64_t area = 0;
    for (size_t i = 1; i < rle->count; i += 2)
        area += rle->runs[i];
    return area;
}

bool rle_next_strip(const struct rle *rle, struct rle_strip *strip) {
    struct span rest = {strip->offset, strip->run_end, strip->next_run};
    if (rest.start == rest.end && !next_span(rle, &rest))
        return false;
    uint32_t height = (uint32_t)rle->height, top = rest.start % height;
    uint32_t length = MIN(rest.end - rest.start, height - top);
    *strip = (struct rle_strip){.x = (int)(rest.start / height),
                                .top = (int)top,
                                .bottom = (int)(top + length),
                                .next_run = rest.next_run,
                                .offset = rest.start + length,
                                .run_end = rest.end};
    return true;
}

struct box rle_box(const struct rle *rle) {
    struct rle_strip strip = {0};
    if (!rle_next_strip(rle, &strip))
        return (struct box){0};
    int left = strip.x, top = strip.top, bottom = strip.bottom;
    while (rle_next_strip(rle, &strip)) {
        top = MIN(top, strip.top);
        bottom = MAX(bottom, strip.bottom);
    }
    return (struct box){(float)left, (float)top, (float)strip.x + 1, (float)bottom};
}

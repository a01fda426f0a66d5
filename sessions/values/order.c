#include "sessions/values/order.h"

#include <libavutil/mem.h>
#include <libavutil/murmur3.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

static bool fail_number(const char *name, struct status *status) {
    return FAIL(status, STATUS_INVALID, "%s must be a whole number from 0 to 2^53 - 1", name);
}

static bool fail_time(struct status *status) {
    return FAIL(status, STATUS_INVALID,
                "time_ms must be a number of milliseconds within 2^53 of 0");
}

static bool parse_number(const char *name, const char *text, int64_t *number,
                         struct status *status) {
    char *end = NULL;
    *number = strtoll(text, &end, 10); // an overflow saturates, and is out of range later
    return (end != text && *end == '\0') || fail_number(name, status);
}

static bool note_given(bool *given, const char *name, struct status *status) {
    if (*given)
        return FAIL(status, STATUS_INVALID, "%s is given twice", name);
    *given = true;
    return true;
}

bool frame_request_parse(struct frame_request *request, const char *name, const char *text,
                         struct status *status) {
    text = text ? text : "";
    if (strcmp(name, "frame") == 0)
        return note_given(&request->has_frame, name, status) &&
               parse_number(name, text, &request->frame, status);
    if (strcmp(name, "after") == 0)
        return note_given(&request->has_after, name, status) &&
               parse_number(name, text, &request->after, status);
    if (strcmp(name, "time_ms") == 0) {
        char *end = NULL;
        request->time_ms = strtod(text, &end);
        return note_given(&request->has_time, name, status) &&
               ((end != text && *end == '\0') || fail_time(status));
    }
    if (strcmp(name, "restart") == 0) {
        bool given = request->restart != NULL;
        request->restart = text;
        return note_given(&given, name, status);
    }
    return FAIL(status, STATUS_INVALID,
                "unknown parameter \"%.64s\"; a frame takes frame, time_ms, after and restart, and "
                "options belong to its session",
                name);
}

static bool hash(uint64_t seed, const void *bytes, size_t size, struct digest *digest,
                 struct status *status) {
    struct AVMurMur3 *context = av_murmur3_alloc();
    if (!context)
        return FAIL_MEMORY(status);
    av_murmur3_init_seeded(context, seed);
    av_murmur3_update(context, bytes, size);
    av_murmur3_final(context, digest->bytes);
    av_free(context);
    return true;
}

bool order_digest(const struct image_source *image, struct digest *digest, struct status *status) {
    uint64_t shape =
        image->layout == IMAGE_ENCODED ? 0 : (uint64_t)image->layout << 32 | (uint32_t)image->width;
    return hash(shape, image->bytes, image->size, digest, status);
}

static bool hash_token(const char *token, uint64_t *token_hash, struct status *status) {
    size_t length = strlen(token);
    if (length == 0 || length > SERVICE_MAX_NAME)
        return FAIL(status, STATUS_INVALID, "restart must be a token of 1 to %d bytes",
                    SERVICE_MAX_NAME);
    struct digest digest;
    if (!hash(0, token, length, &digest, status))
        return false;
    memcpy(token_hash, digest.bytes, sizeof *token_hash);
    *token_hash |= 1; // 0 means "none"
    return true;
}

bool order_claim_init(struct order_claim *claim, const struct frame_request *request,
                      struct status *status) {
    *claim = (struct order_claim){
        .frame = request->has_frame ? request->frame : -1,
        .after = request->has_after ? request->after : -1,
        .has_time = request->has_time,
        .time_ms = request->time_ms,
        .arrived_ms = (double)clock_utc_ms(),
    };
    if (request->has_frame && (claim->frame < 0 || claim->frame > SERVICE_MAX_NUMBER))
        return fail_number("frame", status);
    if (request->has_after && (claim->after < 0 || claim->after > SERVICE_MAX_NUMBER))
        return fail_number("after", status);
    if (request->has_frame && claim->after >= claim->frame)
        return FAIL(status, STATUS_INVALID, "after must be below frame");
    if (request->has_time && !(fabs(claim->time_ms) <= (double)SERVICE_MAX_NUMBER))
        return fail_time(status);
    return !request->restart || hash_token(request->restart, &claim->restart, status);
}

static void begin_numbering(struct order *order) {
    order->last_frame = -1;
    for (size_t i = 0; i < COUNT_OF(order->receipts); i++)
        order->receipts[i] = (struct order_receipt){.frame = -1};
}

void order_init(struct order *order) {
    *order = (struct order){0};
    begin_numbering(order);
}

static bool has_other_token(const struct order *order, const struct order_claim *claim) {
    return claim->restart != 0 && claim->restart != order->restarts[0];
}

enum order_verdict order_judge(const struct order *order, const struct order_claim *claim) {
    if (has_other_token(order, claim)) {
        for (int i = 1; i < ORDER_RESTARTS; i++)
            if (order->restarts[i] == claim->restart)
                return ORDER_STALE;
        // Its `after` is a number of the new numbering, which some other frame must begin.
        return claim->after >= 0 ? ORDER_EARLY : ORDER_RESTART;
    }
    if (claim->after > order->last_frame)
        return ORDER_EARLY;
    int64_t highest = claim->frame >= 0 ? claim->frame : SERVICE_MAX_NUMBER;
    return highest > order->last_frame ? ORDER_NEXT : ORDER_PAST;
}

// Two times compare only if they come from one clock. Otherwise the numbers say how long it was.
static void keep_time(struct order *order, const struct order_claim *claim,
                      const struct options *options, struct order_step *step) {
    enum order_clock clock = ORDER_CLOCK_NUMBERS;
    step->time_ms = (double)step->frame * 1000 / options->fps;
    step->elapsed_ms = (double)(step->frame - order->last_frame) * 1000 / options->fps;
    if (claim->has_time || options->mode == MODE_LIVE) {
        clock = claim->has_time ? ORDER_CLOCK_CLIENT : ORDER_CLOCK_ARRIVAL;
        step->time_ms = claim->has_time ? claim->time_ms : claim->arrived_ms;
        if (order->last_clock == (int32_t)clock)
            step->elapsed_ms = fmax(step->time_ms - order->last_time_ms, 0);
    }
    order->last_clock = clock;
    order->last_time_ms = step->time_ms;
}

struct order_step order_accept(struct order *order, const struct order_claim *claim,
                               struct digest digest, const struct options *options) {
    struct order_step step = {.restart = has_other_token(order, claim)};
    if (step.restart) {
        memmove(order->restarts + 1, order->restarts,
                sizeof order->restarts - sizeof *order->restarts);
        order->restarts[0] = claim->restart;
        begin_numbering(order);
    }
    step.frame = claim->frame >= 0 ? claim->frame : order->last_frame + 1;
    keep_time(order, claim, options, &step);

    memmove(order->receipts + 1, order->receipts, sizeof order->receipts - sizeof *order->receipts);
    order->receipts[0] = (struct order_receipt){step.frame, digest};
    order->last_frame = step.frame;
    order->frames++;
    return step;
}

int64_t order_find_retry(const struct order *order, int64_t frame, struct digest digest) {
    for (int age = 0; frame >= 0 && age < SERVICE_RETRY_FRAMES; age++) {
        const struct order_receipt *receipt = &order->receipts[age];
        if (receipt->frame == frame && memcmp(&receipt->digest, &digest, sizeof digest) == 0)
            return order->frames - 1 - age;
    }
    return -1;
}

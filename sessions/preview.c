// The picture is the network's input, which is already decoded and no larger than a preview needs.
// It goes to the pool on a ticket of its own, one at a time for a session, however many watch.
#include "sessions/preview.h"

#include <math.h>
#include <stdlib.h>

#include "sessions/ticket.h"

enum { QUALITY = 80 };

void preview_join(struct service *service, struct viewer *viewer) {
    viewer->waiting = false;
    LIST_INSERT_HEAD(&service->viewers, viewer, link);
}

void preview_leave(struct viewer *viewer) {
    LIST_REMOVE(viewer, link);
}

static bool watches(const struct viewer *viewer, const struct store_key *key) {
    return store_key_compare(&viewer->key, key) == 0;
}

// On a worker. The input's sides were rounded, so it is brought back to the frame's proportions.
static void draw(struct ticket *drawing) {
    const struct image *input = &drawing->input;
    struct reply *reply = &drawing->reply;
    const struct result *result = &reply->result;
    double scale =
        fmin(1, fmin((double)input->width / result->width, (double)input->height / result->height));
    struct image image = {0};
    if (image_init(&image, MAX((int)lround(result->width * scale), 1),
                   MAX((int)lround(result->height * scale), 1), &reply->status) &&
        image_resize(input, &image, &reply->status) && result_draw(result, &image, &reply->status))
        image_encode_jpeg(&image, QUALITY, &reply->json, &reply->status);
    image_fini(&image);
}

static void show(struct ticket *drawing) {
    struct viewer *viewer;
    LIST_FOREACH (viewer, &drawing->service->viewers, link) {
        if (!watches(viewer, &drawing->key))
            continue;
        if (viewer->waiting && !ticket_has_failed(drawing))
            viewer->show(&drawing->reply.json, viewer->context);
        viewer->waiting = false;
    }
    ticket_answer(drawing);
}

static bool copy_instances(struct result *copy, const struct result *result,
                           struct status *status) {
    *copy = (struct result){.width = result->width, .height = result->height};
    copy->instances = calloc((size_t)result->instance_count + 1, sizeof *copy->instances);
    if (!copy->instances)
        return FAIL_MEMORY(status);
    for (int i = 0; i < result->instance_count; i++) {
        copy->instances[copy->instance_count++] = result->instances[i];
        if (!rle_copy(&copy->instances[i].mask, &result->instances[i].mask, status))
            return false;
    }
    return true;
}

static void ignore(struct reply *reply, void *context) {
    (void)reply, (void)context;
}

void preview_offer(struct ticket *frame) {
    bool wanted = false;
    struct viewer *viewer;
    LIST_FOREACH (viewer, &frame->service->viewers, link) {
        if (!watches(viewer, &frame->key))
            continue;
        if (viewer->waiting)
            return;
        wanted |= viewer->wants(viewer->context);
    }
    struct ticket *drawing =
        wanted ? ticket_create(frame->service, TICKET_READ, (struct reply_to){ignore, NULL}) : NULL;
    if (!drawing)
        return;
    LIST_FOREACH (viewer, &frame->service->viewers, link)
        if (watches(viewer, &frame->key))
            viewer->waiting = viewer->wants(viewer->context);
    drawing->key = frame->key;
    drawing->input = frame->input;
    frame->input = (struct image){0};
    if (ticket_reserve(drawing, 2 * image_as_source(&drawing->input).size) &&
        copy_instances(&drawing->reply.result, &frame->reply.result, &drawing->reply.status))
        ticket_work(drawing, false, draw, show);
    else
        show(drawing);
}

void preview_end(struct service *service, const struct store_key *key) {
    for (struct viewer *viewer = LIST_FIRST(&service->viewers), *next; viewer; viewer = next) {
        next = LIST_NEXT(viewer, link);
        if (watches(viewer, key))
            viewer->ended(viewer->context);
    }
}

// A frame is judged against the one that is expected to come before it, and holds on to that one's
// glance. So comparing two pointers tells whether the expectation still stands.
#include "sessions/recall.h"

#include <stdlib.h>

#include "base/clock.h"
#include "sessions/session.h"

struct shared_glance {
    struct glance glance;
    int holders;
    uint64_t catalog_serial; // what was taught in between calls for a key frame
};

static struct shared_glance *hold(struct shared_glance *shared) {
    if (shared)
        shared->holders++;
    return shared;
}

static void let_go(struct shared_glance *shared) {
    if (!shared || --shared->holders > 0)
        return;
    sketch_fini(&shared->glance.sketch);
    free(shared);
}

static bool is_gated(const struct ticket *frame) {
    return frame->kind == TICKET_FRAME && frame->options.keyframes == KEYFRAMES_AUTO;
}

size_t recall_bytes(const struct ticket *frame) {
    return is_gated(frame) ? flow_bytes(frame->input.width, frame->input.height) : 0;
}

bool recall_sketch(struct ticket *frame) {
    if (!is_gated(frame))
        return true;
    struct shared_glance *own = frame->recall.own = malloc(sizeof *own);
    if (!own)
        return FAIL_MEMORY(&frame->reply.status);
    *own = (struct shared_glance){{.width = frame->info.width, .height = frame->info.height},
                                  1,
                                  frame->catalog ? frame->catalog->serial : 0};
    return sketch_init(&own->glance.sketch, &frame->input, &frame->reply.status);
}

// On a worker.
static void judge(struct ticket *frame) {
    struct frame_recall *recall = &frame->recall;
    double start_ms = clock_steady_ms();
    bool follows = recall->basis && recall->basis->catalog_serial == recall->own->catalog_serial;
    gate_judge(&recall->own->glance, follows ? &recall->basis->glance : NULL, recall->step,
               &recall->flow, &frame->reply.status);
    frame->timing.decode_ms += clock_steady_ms() - start_ms;
}

void recall_judge(struct ticket *frame, struct shared_glance *basis, struct order_step step,
                  void (*then)(struct ticket *)) {
    frame->recall.basis = hold(basis);
    frame->recall.step = step;
    ticket_work(frame, true, judge, then);
}

void recall_take_place(struct ticket *frame, const struct ticket *older) {
    frame->recall.basis = hold(older->recall.basis);
}

bool recall_is_carried(const struct ticket *frame) {
    return frame->recall.own && frame->recall.own->glance.carried;
}

static bool track_and_keep(struct ticket *frame, const struct tracker_input *input) {
    struct status *status = &frame->reply.status;
    cargo_fini(&frame->recall.kept); // of an attempt whose commit was lost
    return tracker_step(&frame->session->state.tracks, input, &frame->next.tracks,
                        &frame->reply.result, status) &&
           (!input->track_ids || cargo_keep(&frame->recall.kept, input->instances, input->track_ids,
                                            input->instance_count, status));
}

static bool track_carried(struct ticket *frame, struct tracker_input input) {
    struct cargo moved;
    if (!cargo_move(&moved, &frame->session->recall.cargo, &frame->recall.flow, &frame->input,
                    &frame->reply.status))
        return false;
    input.carried = true;
    input.instances = moved.instances;
    input.instance_count = moved.count;
    input.track_ids = moved.track_ids;
    bool ok = track_and_keep(frame, &input);
    cargo_fini(&moved);
    return ok;
}

bool recall_track(struct ticket *frame, struct tracker_input input) {
    if (!is_gated(frame))
        return track_and_keep(frame, &input);
    if (recall_is_carried(frame))
        return track_carried(frame, input);
    input.track_ids = calloc((size_t)input.instance_count + 1, sizeof *input.track_ids);
    bool ok = input.track_ids ? track_and_keep(frame, &input) : FAIL_MEMORY(&frame->reply.status);
    free(input.track_ids);
    return ok;
}

void recall_keep(struct session *session, struct ticket *frame) {
    struct service *service = session->service;
    struct frame_recall *recall = &frame->recall;
    recall_forget(session);
    if (!recall->own)
        return;
    const struct sketch *sketch = &recall->own->glance.sketch;
    size_t bytes =
        sizeof *session + (size_t)sketch->width * (size_t)sketch->height + recall->kept.bytes;
    if (service->recalled_bytes + bytes > service->limits.max_bytes / RECALL_SHARE)
        return;
    service->recalled_bytes += bytes;
    service_charge(service, bytes);
    session->recall = (struct session_recall){hold(recall->own), recall->kept, session->record,
                                              clock_steady_ms() + RECALL_IDLE_MS, bytes};
    recall->kept = (struct cargo){0};
}

struct shared_glance *recall_last(struct session *session) {
    const struct store_record *left = &session->recall.record;
    if (left->epoch != session->record.epoch || left->version != session->record.version)
        recall_forget(session);
    return session->recall.last;
}

void recall_forget(struct session *session) {
    struct session_recall *recall = &session->recall;
    if (!recall->last)
        return;
    session->service->recalled_bytes -= recall->charge;
    service_release(session->service, recall->charge);
    let_go(recall->last);
    cargo_fini(&recall->cargo);
    *recall = (struct session_recall){0};
}

void frame_recall_fini(struct frame_recall *recall) {
    let_go(recall->own);
    let_go(recall->basis);
    flow_fini(&recall->flow);
    cargo_fini(&recall->kept);
    *recall = (struct frame_recall){0};
}

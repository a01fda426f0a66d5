// The engine keeps no state, so a frame can go through it before the frames ahead have been
// committed. This file foresees their verdicts on a copy of the order. A wrong guess costs only
// time: the head of the line is judged afresh, and started then if it was passed over here.
//
// Under `rovis` the engine needs the tracks as the frame before leaves them. Such a frame is
// prepared and gated ahead like any other, but goes to the engine only from the head of the line.
#include <string.h>

#include "sessions/batcher.h"
#include "sessions/session.h"

// Frames of one session that may be on their way at once: a batch in the engine and one ready.
enum { BATCHES_AHEAD = 2 };

static bool is_live(const struct session *session) {
    return session->state.options.mode == MODE_LIVE;
}

static void skip(struct ticket *frame) {
    frame->reply.result = (struct result){.frame = frame->claim.frame,
                                          .width = frame->info.width,
                                          .height = frame->info.height,
                                          .skipped = true};
    batcher_write_reply(frame);
    session_finish(&frame->session->line, frame);
}

static void detected(struct ticket *frame) {
    struct session *session = frame->session;
    frame->stage = FRAME_DETECTED;
    if (ticket_has_failed(frame))
        session_finish(&session->line, frame);
    session_advance(session);
}

static bool needs_queries(const struct ticket *frame) {
    return tracker_has_queries(frame->options.tracker) && !recall_is_carried(frame);
}

static bool take_queries(struct ticket *frame, struct status *status) {
    const struct session *session = frame->session;
    inquiry_fini(&frame->inquiry);
    frame->inquired = session->record;
    return !needs_queries(frame) || inquiry_init(&frame->inquiry, &session->state.tracks,
                                                 frame->foreseen, &frame->options, status);
}

static void submit(struct ticket *frame) {
    frame->stage = FRAME_QUEUED;
    batcher_submit(frame, &frame->session->turn, detected);
}

static void send_on(struct ticket *frame) {
    if (needs_queries(frame))
        frame->stage = FRAME_READY;
    else
        submit(frame);
}

bool lookahead_inquire(struct ticket *frame) {
    const struct store_record *record = &frame->session->record;
    if (!needs_queries(frame) ||
        (frame->stage == FRAME_DETECTED && frame->inquired.epoch == record->epoch &&
         frame->inquired.version == record->version))
        return false;
    engine_job_fini(&frame->job);
    if (take_queries(frame, &frame->reply.status))
        submit(frame);
    return true;
}

static bool awaits_engine(const struct ticket *frame) {
    return frame->stage == FRAME_READY || frame->stage == FRAME_QUEUED;
}

// A live frame that waits for the engine gives its place to a newer one that is ready too.
static bool overtake(struct ticket *frame) {
    struct ticket *older = TAILQ_PREV(frame, ticket_list, link);
    while (older && older->kind == TICKET_FRAME && !awaits_engine(older))
        older = TAILQ_PREV(older, ticket_list, link);
    if (!older || older->kind != TICKET_FRAME || older->restarts)
        return false;
    struct status ignored; // a frame that cannot overtake waits for its own turn
    if (older->stage == FRAME_READY)
        send_on(frame);
    else if (!take_queries(frame, &ignored) || !batcher_replace(older, frame))
        return false;
    recall_take_place(frame, older);
    skip(older);
    return true;
}

// Likewise one that waits for the gate.
static void overtake_prepared(struct ticket *frame) {
    struct ticket *older = TAILQ_PREV(frame, ticket_list, link);
    if (older && older->stage == FRAME_PREPARED && !older->restarts)
        skip(older);
}

static void judged(struct ticket *frame) {
    if (ticket_has_failed(frame) || recall_is_carried(frame)) {
        detected(frame);
        return;
    }
    send_on(frame);
    session_advance(frame->session);
}

static void prepared(struct ticket *frame) {
    struct session *session = frame->session;
    bool live = frame->options.mode == MODE_LIVE;
    frame->stage = FRAME_QUEUED;
    if (live && !ticket_has_failed(frame))
        overtake_prepared(frame);
    if (ticket_has_failed(frame)) {
        session_finish(&session->line, frame);
    } else if (!live || !overtake(frame)) {
        if (frame->recall.own)
            frame->stage = FRAME_PREPARED;
        else
            send_on(frame);
    }
    session_advance(session);
}

bool lookahead_start(struct ticket *frame) {
    memcpy(&frame->options, &frame->session->state.options, sizeof frame->options);
    if (!batcher_prepare(frame, prepared))
        return false;
    frame->stage = FRAME_PREPARING;
    return true;
}

void lookahead_undo(struct ticket *frame) {
    batcher_undo(frame);
    frame->stage = FRAME_NEW;
}

// Lack of room is no reason to refuse a frame yet: there may be some when it reaches the head.
static bool start_early(struct ticket *frame) {
    if (lookahead_start(frame))
        return true;
    frame->reply = (struct reply){0};
    return false;
}

// Says whether the frame will be accepted if all goes well, and if so moves the order past it.
static bool foresee(struct order *order, struct ticket *frame) {
    enum order_verdict verdict = order_judge(order, &frame->claim);
    frame->restarts = verdict == ORDER_RESTART;
    if (session_is_stray(frame) || (verdict != ORDER_NEXT && verdict != ORDER_RESTART))
        return false;
    frame->foreseen =
        order_accept(order, &frame->claim, (struct digest){0}, &frame->session->state.options);
    return true;
}

// The held frame with the lowest number among those that could follow `order`, or NULL.
static struct ticket *find_ready(const struct session *session, const struct order *order) {
    struct ticket *lowest = NULL, *frame;
    TAILQ_FOREACH (frame, &session->held, link)
        if (order_judge(order, &frame->claim) != ORDER_EARLY &&
            (!lowest || frame->claim.frame < lowest->claim.frame))
            lowest = frame;
    return lowest;
}

static bool goes_before(const struct ticket *frame, const struct ticket *other) {
    if (other->session->busy && other == TAILQ_FIRST(&other->session->line))
        return false;
    bool both_numbered =
        frame->claim.frame >= 0 && other->kind == TICKET_FRAME && other->claim.frame >= 0;
    return frame->arrived_ms < other->arrived_ms ||
           (both_numbered && frame->claim.frame < other->claim.frame);
}

// Walks the line, and lets each held frame in once the one that it follows has gone by.
static void release_held(struct session *session) {
    struct order order = session->state.order;
    struct ticket *next = TAILQ_FIRST(&session->line);
    while (!TAILQ_EMPTY(&session->held)) {
        struct ticket *ready = find_ready(session, &order);
        if (ready && (!next || goes_before(ready, next))) {
            TAILQ_REMOVE(&session->held, ready, link);
            if (next)
                TAILQ_INSERT_BEFORE(next, ready, link);
            else
                TAILQ_INSERT_TAIL(&session->line, ready, link);
            // What it follows may yet be skipped, which must not hold it up again.
            if (is_live(session))
                ready->claim.after = -1;
            next = ready;
        }
        if (!next)
            return;
        if (next->kind == TICKET_FRAME)
            foresee(&order, next);
        next = TAILQ_NEXT(next, link);
    }
}

// Both modes stop at a PUT or a DELETE, because what follows it may get other options.
static void start_in_order(struct session *session) {
    struct order order = session->state.order;
    int room = BATCHES_AHEAD * session->service->model->batch_size;
    for (struct ticket *frame = TAILQ_FIRST(&session->line);
         frame && frame->kind == TICKET_FRAME && room > 0; frame = TAILQ_NEXT(frame, link)) {
        if (foresee(&order, frame) && frame->stage == FRAME_NEW && !start_early(frame))
            return;
        room -= frame->stage >= FRAME_PREPARING && frame->stage <= FRAME_QUEUED;
    }
}

// One frame is prepared at a time, so a flood costs the pool no more than a steady stream. A frame
// that restarts the numbering is never skipped.
static void start_newest(struct session *session) {
    struct order order = session->state.order;
    struct ticket *newest = NULL;
    bool preparing = false;
    for (struct ticket *frame = TAILQ_FIRST(&session->line); frame && frame->kind == TICKET_FRAME;
         frame = TAILQ_NEXT(frame, link)) {
        if (foresee(&order, frame) && frame->stage == FRAME_NEW) {
            if (newest)
                skip(newest);
            newest = frame->restarts ? NULL : frame;
            if (frame->restarts)
                start_early(frame);
        }
        preparing |= frame->stage == FRAME_PREPARING;
    }
    if (newest && !preparing)
        start_early(newest);
}

// The gate takes a session's frames one by one. A frame that it judged against one that no longer
// comes before it starts again, so a refused frame leaves no trace. In `live` mode a frame also
// waits while the engine has the one before, so that a newer one can still take its place.
static void gate_in_order(struct session *session) {
    struct order order = session->state.order;
    struct shared_glance *basis = recall_last(session);
    for (struct ticket *frame = TAILQ_FIRST(&session->line); frame && frame->kind == TICKET_FRAME;
         frame = TAILQ_NEXT(frame, link)) {
        if (!foresee(&order, frame))
            continue;
        if (frame->stage == FRAME_PREPARED) {
            frame->stage = FRAME_GATING;
            recall_judge(frame, basis, frame->foreseen, judged);
        }
        if (frame->stage < FRAME_READY || (awaits_engine(frame) && is_live(session)))
            return;
        if (frame->recall.own && frame->recall.basis != basis) {
            if (frame->stage != FRAME_QUEUED)
                lookahead_undo(frame);
            return;
        }
        basis = frame->recall.own;
    }
}

void lookahead_run(struct session *session) {
    release_held(session);
    gate_in_order(session);
    if (is_live(session)) {
        start_newest(session);
        gate_in_order(session); // a skip may have left a head that the gate has not passed
    } else {
        start_in_order(session);
    }
}

// The head of the line is judged against the committed state, makes a new state beside it, and
// commits by compare-and-set. Only then does the session take the new state and answer. So a
// ticket that fails at any point has changed nothing, and one that loses the commit to another
// process simply stays at the head while the state is loaded again.
#include "sessions/session.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "sessions/announce.h"
#include "sessions/batcher.h"
#include "sessions/curator.h"
#include "sessions/lock.h"
#include "sessions/preview.h"

enum {
    TICK_MS = 50,
    LIVE_PLACES = 5, // a live session needs one at each stage, however low max_waiting is
    LEASE_MS = 1000, // how far a session's expiry is put off, again and again, while frames wait
};

static bool exists(const struct session *session) {
    return session->absence.code == STATUS_OK;
}

void session_finish(struct ticket_list *list, struct ticket *ticket) {
    TAILQ_REMOVE(list, ticket, link);
    if (ticket->kind == TICKET_FRAME)
        ticket->session->frame_count--;
    else
        ticket->session->change_count--;
    ticket_answer(ticket);
}

// Ends the head's turn, after its trip to a worker or the store.
static void finish_head(struct ticket *ticket) {
    struct session *session = ticket->session;
    session->busy = false;
    session_finish(&session->line, ticket);
    session_advance(session);
}

// Returns whether the state has classes that the owner's catalog here does not.
static bool decode(struct session *session) {
    const struct engine_info *model = curator_model(session->service, session->key.owner);
    const struct buffer *bytes = &session->load.state;
    state_fini(&session->state);
    return exists(session) &&
           state_decode(&session->state, bytes->data, bytes->size, model, &session->absence) &&
           state_outruns(&session->state, model);
}

static void end_load(struct session *session) {
    if (session->load.status.code != STATUS_EXPIRED)
        store_op_fini(&session->load);
    session->busy = false;
    session->loaded = true;
    session_advance(session);
}

// The catalog is now newer than the state, so what it still lacks is really gone.
static void on_catalog_read(struct reply *reply, void *context) {
    struct session *session = context;
    session->absence = reply->status;
    session->vetted = true;
    decode(session);
    end_load(session);
}

// Another process may have stored a class that this one has yet to hear of.
static void loaded(void *context) {
    struct session *session = context;
    struct service *service = session->service;
    session->absence = session->load.status;
    session->record = session->load.record;
    if (!decode(session) || (service->draining && service->unanswered == 0))
        end_load(session);
    else
        curator_refresh(service, session->key.owner, (struct reply_to){on_catalog_read, session});
}

static void load(struct session *session) {
    session->busy = true;
    session->doubted = session->vetted = false;
    store_op_fini(&session->load);
    session->load = (struct store_op){
        .verb = STORE_LOAD, .key = session->key, .done = loaded, .context = session};
    store_submit(session->service->store, &session->load);
}

static void tell_source_keeper(const struct ticket *ticket) {
    const struct source_keeper *keeper = &ticket->service->sources;
    if (keeper->settled && ticket->kind != TICKET_FRAME)
        keeper->settled(keeper->context, ticket->key.owner, ticket->key.id,
                        exists(ticket->session) ? &ticket->session->state.options : NULL);
}

static void take_next_state(struct session *session, struct ticket *ticket) {
    if (ticket->op.verb != STORE_COMMIT) {
        thumbnails_forget(&ticket->service->thumbnails, session->record.epoch);
        recall_forget(session);
    }
    state_fini(&session->state);
    session->state = ticket->next;
    ticket->next = (struct state){0};
    session->record = ticket->op.record;
    session->absence.code = ticket->kind == TICKET_DELETE ? STATUS_NOT_FOUND : STATUS_OK;
    // A name may be of a class that could not be read back, which a load finds out.
    session->loaded = exists(session) && ticket->track_id == 0;
    thumbnails_keep(&ticket->service->thumbnails, &ticket->cuts);
    if (ticket->kind == TICKET_FRAME)
        preview_offer(ticket);
    recall_keep(session, ticket);
}

static void written(struct ticket *ticket) {
    struct session *session = ticket->session;
    const struct status *outcome = &ticket->op.status;
    store_op_fini(&ticket->op);
    if (outcome->code == STATUS_OK)
        take_next_state(session, ticket);
    tell_source_keeper(ticket);
    // A write that got no answer may have been made all the same.
    if (outcome->code == STATUS_CONFLICT || outcome->code == STATUS_UNAVAILABLE)
        session->loaded = false;
    if (outcome->code != STATUS_CONFLICT) {
        if (outcome->code != STATUS_OK)
            ticket_fail_store(ticket, outcome);
        finish_head(ticket);
        return;
    }
    buffer_fini(&ticket->reply.json);
    result_fini(&ticket->reply.result);
    state_fini(&ticket->next);
    thumbnails_fini(&ticket->cuts);
    session->busy = false;
    session_advance(session);
}

void session_write(struct ticket *ticket, enum store_verb verb) {
    ticket->session->busy = true;
    ticket_store(ticket, verb, written);
}

int64_t session_expiry(const struct state *state) {
    if (state->options.source[0])
        return STORE_NEVER;
    return clock_utc_ms() + (int64_t)state->options.ttl_s * 1000;
}

static void commit_frame(struct ticket *frame) {
    if (frame->withdrawn && *frame->withdrawn)
        FAIL(&frame->reply.status, STATUS_CONFLICT, "a frame before this one was refused");
    if (ticket_has_failed(frame)) {
        finish_head(frame);
        return;
    }
    service_charge(frame->service, frame->reply.json.size);
    frame->charge += frame->reply.json.size;
    frame->op.record = frame->session->record;
    frame->op.record.expires_at_ms = session_expiry(&frame->next);
    frame->op.reply = &frame->reply.json;
    frame->op.serial = frame->session->state.order.frames;
    session_write(frame, STORE_COMMIT);
}

// On a worker.
static void track(struct ticket *frame) {
    const struct state *state = &frame->session->state;
    const struct engine_info *model = frame->model;
    struct state *next = &frame->next;
    struct reply *reply = &frame->reply;
    *next = (struct state){.options = state->options, .order = state->order};
    struct tracker_input input = batcher_findings(frame);
    input.step = order_accept(&next->order, &frame->claim, frame->digest, &frame->options);
    if (recall_track(frame, input) &&
        census_step(&state->census, &state->options, input.step.elapsed_ms, model, &reply->result,
                    &next->census, &reply->status) &&
        state_encode(next, model, &frame->op.state, &reply->status) &&
        announce_frame(frame, &state->tracks))
        batcher_write_reply(frame);
    if (!ticket_has_failed(frame))
        thumbnails_cut(&frame->cuts, frame->session->record.epoch, &frame->input, &reply->result,
                       &next->tracks, model->is_teachable);
}

// The caller has put the reason in the reply's status.
static void blame_order(struct ticket *frame, const char *code) {
    frame->reply.code = code;
    frame->reply.has_last_frame = true;
    frame->reply.last_frame = frame->session->state.order.last_frame;
}

static void replayed(struct ticket *frame) {
    struct store_op *op = &frame->op;
    if (op->status.code == STATUS_OK) {
        frame->reply.retried = true;
        frame->reply.json = op->found;
        op->found = (struct buffer){0};
    } else if (op->status.code == STATUS_NOT_FOUND) {
        FAIL(&frame->reply.status, STATUS_CONFLICT,
             "frame %" PRId64 " is done, but its result is no longer kept; go on with the next",
             frame->claim.frame);
        blame_order(frame, "frame_order");
    } else {
        ticket_fail_store(frame, &op->status);
    }
    finish_head(frame);
}

// On a worker.
static void hash(struct ticket *frame) {
    frame->has_digest = order_digest(&frame->source, &frame->digest, &frame->reply.status);
}

static void hashed(struct ticket *frame) {
    struct session *session = frame->session;
    frame->stage = FRAME_NEW;
    if (ticket_has_failed(frame))
        session_finish(&session->line, frame);
    session_advance(session);
}

static void serve_past_frame(struct session *session, struct ticket *frame) {
    const struct order *order = &session->state.order;
    if (!frame->has_digest) {
        frame->stage = FRAME_HASHING;
        ticket_work(frame, true, hash, hashed);
        return;
    }
    frame->op.serial = order_find_retry(order, frame->claim.frame, frame->digest);
    if (frame->op.serial >= 0) {
        session->busy = true;
        frame->op.record = session->record;
        ticket_store(frame, STORE_READ_REPLY, replayed);
        return;
    }
    FAIL(&frame->reply.status, STATUS_CONFLICT,
         "this frame is not above the last, %" PRId64 ", nor a retry of one of the last %d; send a "
         "higher number, or a new restart token if the numbering has begun again",
         order->last_frame, SERVICE_RETRY_FRAMES);
    blame_order(frame, "frame_order");
}

bool session_is_stray(const struct ticket *frame) {
    return frame->from_source != (frame->session->state.options.source[0] != '\0');
}

// A frame that was started ahead of its turn may have been passed by a PUT, here or elsewhere.
static bool has_old_options(const struct ticket *frame) {
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison, cert-*): copied byte for byte
    return memcmp(&frame->options, &frame->session->state.options, sizeof frame->options) != 0;
}

// A catalog that has come since the load may still be older than the state: it may have a class as
// forgotten that another process has taught again, and has named a track with.
static bool needs_vetting(const struct session *session) {
    return !session->vetted &&
           state_outruns(&session->state, curator_model(session->service, session->key.owner));
}

static void serve_next_frame(struct session *session, struct ticket *frame) {
    if (frame->stage == FRAME_NEW) {
        lookahead_start(frame);
    } else if (has_old_options(frame)) {
        lookahead_undo(frame);
    } else if (needs_vetting(session)) {
        session->loaded = false;
    } else if (!lookahead_inquire(frame)) {
        session->busy = true;
        ticket_work(frame, true, track, commit_frame);
    }
}

static void serve_frame(struct session *session, struct ticket *frame) {
    if (session_is_stray(frame)) {
        FAIL(&frame->reply.status, STATUS_CONFLICT,
             "a session takes frames from its source or from clients, not both; set source to "
             "null, or use another session");
        frame->reply.code = "has_source";
        return;
    }
    switch (order_judge(&session->state.order, &frame->claim)) {
    case ORDER_NEXT:
    case ORDER_RESTART:
        serve_next_frame(session, frame);
        break;
    case ORDER_EARLY: // what it follows was in the line, and has been refused
        TAILQ_REMOVE(&session->line, frame, link);
        TAILQ_INSERT_TAIL(&session->held, frame, link);
        break;
    case ORDER_PAST:
        serve_past_frame(session, frame);
        break;
    case ORDER_STALE:
        FAIL(&frame->reply.status, STATUS_CONFLICT,
             "a later restart token has replaced this one; use a new token for each restart");
        blame_order(frame, "stale_restart");
        break;
    }
}

static bool is_away(const struct ticket *ticket) {
    return ticket->stage != FRAME_NEW && ticket->stage != FRAME_PREPARED &&
           ticket->stage != FRAME_READY && ticket->stage != FRAME_DETECTED;
}

// Takes the ticket out of the line, sends it away or back to its start, or makes the session busy
// or due for a load.
static void serve(struct session *session, struct ticket *ticket) {
    if (ticket->kind != TICKET_FRAME)
        change_serve(ticket);
    else if (exists(session))
        serve_frame(session, ticket);
    else
        ticket_fail_store(ticket, &session->absence);
    if (!session->busy && !is_away(ticket) && ticket_has_failed(ticket))
        session_finish(&session->line, ticket);
}

// A writer that holds the lock has more to come, even while it waits for its own reader.
static bool has_frames(const struct session *session) {
    return session->frame_count > 0 || lock_find(session->service, &session->key);
}

// Waiting frames are not idleness, and the store must know, since any process may sweep it.
static void keep_alive(struct session *session) {
    int64_t now_ms = clock_utc_ms();
    if (!has_frames(session) || session->record.expires_at_ms - now_ms > LEASE_MS / 2)
        return;
    struct store_op *touch = malloc(sizeof *touch);
    if (!touch)
        return; // the next tick tries again
    session->record.expires_at_ms = now_ms + LEASE_MS;
    *touch = (struct store_op){.verb = STORE_TOUCH,
                               .key = session->key,
                               .record = session->record,
                               .done = free,
                               .context = touch};
    store_submit(session->service->store, touch);
}

static void close_session(struct session *session) {
    struct service *service = session->service;
    tdelete(session, &service->sessions_by_key, store_key_compare);
    LIST_REMOVE(session, link);
    if (LIST_EMPTY(&service->sessions))
        uv_timer_stop(&service->timer);
    recall_forget(session);
    state_fini(&session->state);
    store_op_fini(&session->load);
    free(session);
}

// Another process may change the state while this one has no work, so it is loaded again.
static void rest(struct session *session) {
    if (clock_steady_ms() >= session->recall.until_ms) {
        close_session(session);
    } else if (session->loaded) {
        state_fini(&session->state);
        session->loaded = false;
    }
}

void session_close_resting(struct service *service) {
    for (struct session *session = LIST_FIRST(&service->sessions), *next; session; session = next) {
        next = LIST_NEXT(session, link);
        close_session(session);
    }
}

// There is a place for one ticket that is being served, and for max_waiting behind it. Held frames
// never take them all, or they could shut out the very frame that they wait for.
static bool has_room(const struct session *session, const struct ticket *ticket) {
    int most = session->service->limits.max_waiting;
    if (ticket->kind != TICKET_FRAME)
        return session->change_count <= most;
    if (session->state.options.mode == MODE_LIVE)
        most = MAX(most, LIVE_PLACES);
    if (session->frame_count != most || !TAILQ_EMPTY(&session->line))
        return session->frame_count <= most;
    return order_judge(&session->state.order, &ticket->claim) != ORDER_EARLY;
}

static void admit(struct session *session, struct ticket *ticket) {
    bool is_frame = ticket->kind == TICKET_FRAME;
    TAILQ_REMOVE(&session->arrived, ticket, link);
    if (!has_room(session, ticket)) {
        FAIL(&ticket->reply.status, STATUS_QUEUE_FULL,
             "session \"%s\" has its limit of %d %s waiting; send again once one is answered",
             ticket->key.id, session->service->limits.max_waiting, is_frame ? "frames" : "changes");
        ticket_answer(ticket);
        return;
    }
    session->frame_count += is_frame;
    session->change_count += !is_frame;
    struct ticket_list *list =
        is_frame && ticket->claim.after >= 0 ? &session->held : &session->line;
    TAILQ_INSERT_TAIL(list, ticket, link);
}

// What a held frame follows may have gone to another process.
static bool is_only_holding(const struct session *session) {
    return TAILQ_EMPTY(&session->line) && !TAILQ_EMPTY(&session->held);
}

void session_advance(struct session *session) {
    while (session->loaded) {
        if (exists(session))
            lookahead_run(session);
        else if (TAILQ_EMPTY(&session->line))
            TAILQ_CONCAT(&session->line, &session->held, link); // to be refused
        struct ticket *head = TAILQ_FIRST(&session->line);
        if (head && !session->busy && !is_away(head))
            serve(session, head);
        else if (!TAILQ_EMPTY(&session->arrived))
            admit(session, TAILQ_FIRST(&session->arrived));
        else
            break;
    }
    if (session->loaded && exists(session))
        keep_alive(session);
    if (session->busy)
        return;
    if (!has_frames(session) && session->change_count == 0 && TAILQ_EMPTY(&session->arrived))
        rest(session);
    else if (!session->loaded || (session->doubted && is_only_holding(session)))
        load(session);
}

static void give_up_held(struct session *session) {
    const struct service *service = session->service;
    double due_ms = clock_steady_ms() - service->limits.after_ms;
    for (struct ticket *frame = TAILQ_FIRST(&session->held), *next; frame; frame = next) {
        next = TAILQ_NEXT(frame, link);
        if (service->draining) {
            reply_fail_draining(&frame->reply);
        } else if (frame->arrived_ms <= due_ms) {
            FAIL(&frame->reply.status, STATUS_CONFLICT,
                 "frame %" PRId64 " did not come within %d ms; send it, or send this frame again "
                 "without after",
                 frame->claim.after, service->limits.after_ms);
            blame_order(frame, "after_timeout");
        } else {
            continue;
        }
        session_finish(&session->held, frame);
    }
}

static void tick(uv_timer_t *timer) {
    struct service *service = timer->data;
    for (struct session *session = LIST_FIRST(&service->sessions), *next; session; session = next) {
        next = LIST_NEXT(session, link);
        if (session->loaded && exists(session)) {
            give_up_held(session);
            keep_alive(session);
        }
        session->doubted = true;
        session_advance(session);
    }
}

void session_note_change(struct service *service, const struct store_key *key) {
    struct session **found = tfind(key, &service->sessions_by_key, store_key_compare);
    if (!found)
        return;
    (*found)->doubted = true;
    session_advance(*found);
}

static struct session *open_session(struct service *service, const struct store_key *key) {
    struct session **found = tfind(key, &service->sessions_by_key, store_key_compare);
    if (found)
        return *found;
    struct session *session = calloc(1, sizeof *session);
    if (!session)
        return NULL;
    session->key = *key;
    session->service = service;
    TAILQ_INIT(&session->arrived);
    TAILQ_INIT(&session->line);
    TAILQ_INIT(&session->held);
    if (!tsearch(session, &service->sessions_by_key, store_key_compare)) {
        free(session);
        return NULL;
    }
    if (LIST_EMPTY(&service->sessions))
        uv_timer_start(&service->timer, tick, TICK_MS, TICK_MS);
    LIST_INSERT_HEAD(&service->sessions, session, link);
    return session;
}

void session_enqueue(struct ticket *ticket) {
    struct session *session = open_session(ticket->service, &ticket->key);
    if (!session) {
        FAIL_MEMORY(&ticket->reply.status);
        ticket_answer(ticket);
        return;
    }
    ticket->session = session;
    TAILQ_INSERT_TAIL(&session->arrived, ticket, link);
    session_advance(session);
}

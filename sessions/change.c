// PUTs and DELETEs at the head of a session's line. An import is a PUT that begins a new epoch, so
// a session can end in three ways here: deleted, replaced, or found to have expired. The write that
// ends it carries its last events.
#include <string.h>

#include "base/redact.h"
#include "sessions/announce.h"
#include "sessions/describe.h"
#include "sessions/export.h"
#include "sessions/session.h"
#include "sessions/values/json.h"

static bool admit_source(struct ticket *put) {
    const struct source_keeper *keeper = &put->service->sources;
    const char *url = put->next.options.source;
    if (!*url || strcmp(url, put->session->state.options.source) == 0)
        return true;
    return keeper->admit
               ? keeper->admit(keeper->context, put->key.owner, put->key.id, url, &put->reply)
               : FAIL(&put->reply.status, STATUS_INVALID, "only the daemon takes a source");
}

static bool announce_former(struct ticket *ticket) {
    const struct session *session = ticket->session;
    const struct engine_info *model = ticket->model;
    struct store_events *events = &ticket->op.events;
    if (session->absence.code == STATUS_EXPIRED)
        return announce_expiry(&session->load, model, events, &ticket->reply.status);
    return announce_end(ticket->key.id, &session->state,
                        ticket->kind == TICKET_DELETE ? "deleted" : "replaced", model, events,
                        &ticket->reply.status);
}

static bool tell_replicas(struct ticket *ticket) {
    if (ticket->session->state.options.source[0] || ticket->next.options.source[0])
        notice_attach(&ticket->op, NOTICE_SOURCE);
    return !ticket->op.notice.failed || FAIL_MEMORY(&ticket->reply.status);
}

static bool begin_epoch(struct ticket *put) {
    struct store_op *op = &put->op;
    op->former = put->session->record;
    op->record = (struct store_record){0};
    op->limit = accounts_limits(&put->service->accounts, put->key.owner).max_sessions;
    return store_draw_random(&op->record.epoch, sizeof op->record.epoch, &put->reply.status) &&
           announce_former(put);
}

static bool apply_changes(struct ticket *put, bool is_new) {
    const struct state *state = &put->session->state;
    const struct engine_info *model = put->model;
    struct status *status = &put->reply.status;
    struct state *next = &put->next;
    if (is_new)
        state_init(next, model);
    else
        *next = (struct state){.options = state->options, .order = state->order};
    return (is_new || tracks_copy(&next->tracks, &state->tracks, 0, status)) &&
           options_apply(&next->options, put->changes, OPTIONS_SESSION, model, status) &&
           options_offer_preset(&next->options, put->service->preset, model, status) &&
           census_adapt(&state->census, &state->options, &next->options, &next->census, status);
}

// An export hides the source's password. As in any PUT, a session that has it keeps it.
static bool apply_export(struct ticket *put) {
    const char *known = put->session->state.options.source;
    char shown[URL_SIZE];
    redact_urls(known, shown, sizeof shown);
    if (!export_read(&put->next, &put->imported, put->model, &put->reply.status))
        return false;
    if (!export_translate(&put->next, &put->imported, put->model, &put->reply.status)) {
        put->reply.code =
            put->reply.status.code == STATUS_CONFLICT ? "class_not_taught" : "invalid_state";
        return false;
    }
    if (strcmp(put->next.options.source, shown) == 0)
        memcpy(put->next.options.source, known, URL_SIZE);
    return true;
}

static void serve_put(struct ticket *put, bool is_vacant) {
    const struct engine_info *model = put->model;
    struct status *status = &put->reply.status;
    struct store_record *record = &put->op.record;
    bool imports = put->imported.size > 0, begins = is_vacant || imports;
    put->reply.created = is_vacant;
    memcpy(put->reply.id, put->key.id, sizeof put->reply.id);
    if ((begins && !begin_epoch(put)) ||
        !(imports ? apply_export(put) : apply_changes(put, is_vacant)))
        return;
    if (put->track_id > 0)
        tracks_name(&put->next.tracks, put->track_id, put->naming.class_id, &put->next.options);
    record->expires_at_ms = session_expiry(&put->next);
    if (state_encode(&put->next, model, &put->op.state, status) &&
        json_write(describe_session(put->key.id, record, &put->next, model), &put->reply.json,
                   status) &&
        tell_replicas(put) && admit_source(put))
        session_write(put, begins ? STORE_CREATE : STORE_COMMIT);
}

// A session that can never be read here can still be deleted, though its tracks then end untold.
void change_serve(struct ticket *ticket) {
    const struct session *session = ticket->session;
    enum status_code absence = session->absence.code;
    bool is_vacant = absence == STATUS_NOT_FOUND || absence == STATUS_EXPIRED;
    bool is_deletable =
        absence == STATUS_OK || (session->load.status.code == STATUS_OK &&
                                 absence != STATUS_NO_MEMORY && absence != STATUS_UNAVAILABLE);
    ticket->op.record = session->record;
    ticket_update_model(ticket);
    if (ticket->track_id > 0 &&
        (absence != STATUS_OK || session->record.epoch != ticket->naming.epoch))
        FAIL(&ticket->reply.status, STATUS_CONFLICT, "the session of the named track has ended");
    else if (ticket->kind == TICKET_PUT && (absence == STATUS_OK || is_vacant))
        serve_put(ticket, is_vacant);
    else if (ticket->kind == TICKET_PUT || !is_deletable)
        ticket_fail_store(ticket, &session->absence);
    else if (announce_former(ticket) && tell_replicas(ticket))
        session_write(ticket, STORE_DELETE);
}

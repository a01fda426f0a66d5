// Only the replica that served a track's frames has its picture. Another one asks them all through
// the store, by the session's epoch and the track's id, and waits a moment for an answer.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "sessions/lock.h"
#include "sessions/session.h"
#include "sessions/teaching.h"

#define NOTICE_ASK "picture-wanted"
#define NOTICE_ANSWER "picture"

enum { PATIENCE_MS = 700, STALE_ASK_MS = 10000, NAME_SIZE = 48 };

static void name_track(const struct ticket *ticket, char name[NAME_SIZE]) {
    snprintf(name, NAME_SIZE, "%" PRId64 " %" PRId64, ticket->op.record.epoch, ticket->track_id);
}

static void on_asked(const struct record *notice, void *context) {
    struct service *service = context;
    if (!notice || notice->version / 1000 < clock_utc_ms() - STALE_ASK_MS)
        return;
    char *rest;
    int64_t epoch = strtoll(notice->name, &rest, 10), track_id = strtoll(rest, NULL, 10);
    const struct buffer *scene = thumbnails_find_scene(&service->thumbnails, epoch, track_id);
    if (scene)
        notice_send(service, NOTICE_ANSWER,
                    &(struct record){notice->owner, notice->name, scene->data, scene->size, 0});
}

static void take_picture(struct ticket *ticket, const void *bytes, size_t size) {
    if (!specimen_decode(&ticket->plan->specimen, bytes, size, &ticket->reply.status))
        status_locate(&ticket->reply.status, "the picture of track %" PRId64, ticket->track_id);
    ticket->plan->pictured(ticket);
}

static void free_timer(uv_handle_t *timer) {
    free(timer);
}

static void stop_asking(struct ticket *ticket) {
    TAILQ_REMOVE(&ticket->service->asking, ticket, link);
    uv_close((uv_handle_t *)ticket->plan->patience, free_timer);
}

static void on_answered(const struct record *notice, void *context) {
    struct service *service = context;
    for (struct ticket *ticket = TAILQ_FIRST(&service->asking), *next; notice && ticket;
         ticket = next) {
        next = TAILQ_NEXT(ticket, link);
        char name[NAME_SIZE];
        name_track(ticket, name);
        if (strcmp(name, notice->name) == 0 && strcmp(ticket->key.owner, notice->owner) == 0) {
            stop_asking(ticket);
            take_picture(ticket, notice->bytes, notice->size);
        }
    }
}

void naming_listen(struct service *service) {
    struct notice_listener *listeners = service->picture_listeners;
    TAILQ_INIT(&service->asking);
    listeners[0] = (struct notice_listener){NOTICE_ASK, on_asked, .context = service};
    listeners[1] = (struct notice_listener){NOTICE_ANSWER, on_answered, .context = service};
    notice_listen(service, &listeners[0]);
    notice_listen(service, &listeners[1]);
}

static void give_up(uv_timer_t *timer) {
    struct ticket *ticket = timer->data;
    stop_asking(ticket);
    FAIL(&ticket->reply.status, STATUS_CONFLICT,
         "there is no picture of track %" PRId64 " to learn from: it is very small, or has not "
         "been pictured since a restart; send an image with ?box= instead",
         ticket->track_id);
    ticket->reply.code = "no_picture";
    ticket->plan->pictured(ticket);
}

static bool ask_replicas(struct ticket *ticket) {
    struct service *service = ticket->service;
    uv_timer_t *timer = ticket->plan->patience = malloc(sizeof *timer);
    if (!timer)
        return FAIL_MEMORY(&ticket->reply.status);
    uv_timer_init(store_loop(service->store), timer);
    timer->data = ticket;
    uv_timer_start(timer, give_up, PATIENCE_MS, 0);
    TAILQ_INSERT_TAIL(&service->asking, ticket, link);
    char name[NAME_SIZE];
    name_track(ticket, name);
    notice_send(service, NOTICE_ASK, &(struct record){ticket->key.owner, name, "", 0, 0});
    return true;
}

// On a worker.
static void check_track(struct ticket *ticket) {
    const struct tracks *tracks = &ticket->next.tracks;
    struct reply *reply = &ticket->reply;
    if (!ticket_decode_loaded(ticket) || tracks_find(tracks, ticket->track_id) >= 0)
        return;
    if (ticket->track_id > tracks->last_id) {
        FAIL(&reply->status, STATUS_NOT_FOUND, "session \"%s\" has had no track %" PRId64,
             ticket->key.id, ticket->track_id);
        reply->code = "track_not_found";
    } else {
        FAIL(&reply->status, STATUS_CONFLICT,
             "track %" PRId64
             " has ended; name one that is live or lost, or send an image with ?box=",
             ticket->track_id);
        reply->code = "track_ended";
    }
}

static void find_picture(struct ticket *ticket) {
    const struct buffer *scene = thumbnails_find_scene(&ticket->service->thumbnails,
                                                       ticket->op.record.epoch, ticket->track_id);
    if (ticket_has_failed(ticket) || (!scene && !ask_replicas(ticket)))
        ticket->plan->pictured(ticket);
    else if (scene)
        take_picture(ticket, scene->data, scene->size);
}

static void loaded(struct ticket *ticket) {
    if (ticket->op.status.code == STATUS_OK) {
        ticket_work(ticket, true, check_track, find_picture);
    } else {
        ticket_fail_store(ticket, &ticket->op.status);
        ticket->plan->pictured(ticket);
    }
}

void naming_find_picture(struct ticket *ticket, void (*then)(struct ticket *)) {
    ticket->plan->pictured = then;
    ticket_store(ticket, STORE_LOAD, loaded);
}

// If that failed, the track's next sighting names it, as it does in every other session.
static void on_named(struct reply *reply, void *ticket) {
    (void)reply;
    ticket_answer(ticket);
}

void naming_finish(struct ticket *ticket) {
    struct ticket *put =
        ticket_create(ticket->service, TICKET_PUT, (struct reply_to){on_named, ticket});
    if (!put)
        return;
    put->key = ticket->key;
    put->account = ticket->account;
    put->track_id = ticket->track_id;
    put->naming = (struct naming){ticket->op.record.epoch, ticket->plan->specimen.facts.class_id};
    if (lock_admits(put->service, &put->key, NULL, &put->reply))
        session_enqueue(put);
    else
        ticket_answer(put);
}

// The front door. Each function checks what can be checked at once, and sends the request on: to
// its session's line if it changes the session, and else straight to the store or the batcher.
#include "sessions/service.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sessions/batcher.h"
#include "sessions/describe.h"
#include "sessions/export.h"
#include "sessions/lock.h"
#include "sessions/preview.h"
#include "sessions/session.h"
#include "sessions/teaching.h"
#include "sessions/values/json.h"

enum {
    DEFAULT_PAGE = 100,
    KEPT_REPLY_SHARE = 4, // the memory store's replies may take one part in this many of max_bytes
    UPKEEP_EVERY_MS = 1000,
};

static const size_t MAX_STORED_REPLY_BYTES = (size_t)1 << 30;

static const char id_letters[] =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-";

static struct service_limits with_defaults(struct service_limits given) {
    return (struct service_limits){
        .max_pixels = given.max_pixels ? given.max_pixels : 64000000,
        .max_waiting = given.max_waiting ? given.max_waiting : 16,
        .max_sessions = given.max_sessions ? given.max_sessions : 10000,
        .max_bytes = given.max_bytes ? given.max_bytes : (size_t)1 << 30,
        .after_ms = given.after_ms ? given.after_ms : 5000,
        .event_bytes = given.event_bytes ? given.event_bytes : (size_t)16 << 20,
    };
}

static void on_posted(void *context) {
    const struct service *service = context;
    journal_poll(service->journal);
}

static void on_changed(const struct store_key *key, void *service) {
    session_note_change(service, key);
}

static void on_ended(const struct store_key *key, void *service) {
    preview_end(service, key);
}

static void on_upkeep(uv_timer_t *timer) {
    expiry_run(timer->data);
    sources_run(timer->data);
}

static bool start(struct service *service, uv_loop_t *loop, const char *state,
                  struct status *status) {
    if (service->model->class_count > OPTIONS_MAX_CLASSES)
        return FAIL(status, STATUS_UNSUPPORTED, "the model has more than %d classes",
                    OPTIONS_MAX_CLASSES);
    struct options options;
    options_init(&options, service->model);
    if (!options_offer_preset(&options, service->preset, service->model, status))
        return false;
    const struct service_limits *limits = &service->limits;
    struct store_config store = {.place = state,
                                 .max_sessions = limits->max_sessions,
                                 .max_memory_bytes = limits->max_bytes / KEPT_REPLY_SHARE,
                                 .max_stored_bytes = MAX_STORED_REPLY_BYTES,
                                 .max_lane_bytes = limits->event_bytes / 2,
                                 .posted = on_posted,
                                 .changed = on_changed,
                                 .context = service};
    // With a second thread, one huge image does not hold up everybody's frames.
    struct workers_config pool = {"visd-worker", MAX(service->model->threads, 2), 1,
                                  ticket_run_work, NULL};
    service->store = store_open(loop, &store, status);
    service->journal = service->store ? journal_create(service->store, status) : NULL;
    struct events_config history = {service->store, service->journal, store.max_lane_bytes,
                                    on_ended, service};
    service->events = service->journal ? events_create(&history, status) : NULL;
    service->pool = service->events ? workers_create(loop, &pool, status) : NULL;
    service->batcher = service->pool ? batcher_create(loop, service, status) : NULL;
    if (!service->batcher)
        return false;
    curators_listen(service);
    naming_listen(service);
    return true;
}

struct service *service_create(uv_loop_t *loop, const struct service_config *config,
                               struct status *status) {
    struct service *service = calloc(1, sizeof *service);
    if (!service) {
        FAIL_MEMORY(status);
        return NULL;
    }
    json_object_seed(0); // before any thread makes JSON
    service->engine = config->engine;
    service->replay = config->replay;
    service->preset = config->preset;
    service->sources = config->sources;
    service->accounts.keeper = config->owners;
    service->model = engine_info(config->engine);
    service->limits = with_defaults(config->limits);
    statistics_init(&service->statistics);
    uv_timer_init(loop, &service->timer);
    uv_timer_init(loop, &service->upkeep.timer);
    service->timer.data = service->upkeep.timer.data = service;
    uv_timer_start(&service->upkeep.timer, on_upkeep, UPKEEP_EVERY_MS, UPKEEP_EVERY_MS);
    if (start(service, loop, config->state, status))
        return service;
    service_destroy(service);
    return NULL;
}

static void release(uv_handle_t *timer) {
    free(timer->data);
}

static void close_last_timer(uv_handle_t *upkeep_timer) {
    struct service *service = upkeep_timer->data;
    uv_close((uv_handle_t *)&service->timer, release);
}

void service_destroy(struct service *service) {
    if (!service)
        return;
    assert(service->unanswered == 0);
    store_close(service->store); // first: a session may still be loading, and closes when it has
    session_close_resting(service);
    workers_destroy(service->batcher);
    workers_destroy(service->pool);
    struct account *account;
    SLIST_FOREACH (account, &service->accounts.all, link)
        curator_destroy(account->curator);
    accounts_fini(&service->accounts);
    thumbnails_fini(&service->thumbnails);
    events_destroy(service->events);
    journal_destroy(service->journal);
    uv_close((uv_handle_t *)&service->upkeep.timer, close_last_timer);
}

const struct service_limits *service_limits(const struct service *service) {
    return &service->limits;
}

struct events *service_events(const struct service *service) {
    return service->events;
}

struct store *service_store(const struct service *service) {
    return service->store;
}

const struct statistics *service_statistics(const struct service *service) {
    return &service->statistics;
}

int service_session_count(const struct service *service) {
    return store_session_count(service->store);
}

static bool blame(struct ticket *ticket, const char *code) {
    ticket->reply.code = code;
    return false;
}

bool service_is_id(const char *id) {
    size_t length = strlen(id);
    return length <= SERVICE_MAX_NAME && strspn(id, id_letters) == length &&
           strspn(id, ".") < length;
}

static void set_key(struct ticket *ticket, const char *owner, const char *id) {
    assert(strlen(owner) <= SERVICE_MAX_NAME);
    ticket->key = store_key_of(owner, id);
}

bool service_check_id(const char *id, struct status *status) {
    return service_is_id(id) ||
           FAIL(status, STATUS_INVALID,
                "a session id is 1 to %d letters, digits, dots, underscores and hyphens, and not "
                "only dots",
                SERVICE_MAX_NAME);
}

static bool check_key(struct ticket *ticket, const char *owner, const char *id) {
    if (!service_check_id(id, &ticket->reply.status))
        return blame(ticket, "invalid_session_id");
    set_key(ticket, owner, id);
    return true;
}

static bool check_open(struct ticket *ticket) {
    if (ticket->service->draining)
        reply_fail_draining(&ticket->reply);
    return !ticket->service->draining;
}

// No option's rule depends on another's value, so the defaults are as good as a session's own.
static bool check_options(struct ticket *ticket, const json_t *changes, enum options_scope scope) {
    const struct engine_info *model = ticket->model;
    options_init(&ticket->options, model);
    return options_apply(&ticket->options, changes, scope, model, &ticket->reply.status) ||
           blame(ticket, "invalid_option");
}

// What follows needs the owner's classes; an import, the very latest.
static void await_if(bool accepted, struct ticket *ticket, void (*then)(struct ticket *)) {
    if (accepted)
        curator_await(ticket, ticket->imported.size > 0, then);
    else
        ticket_answer(ticket);
}

static void enqueue(struct ticket *ticket) {
    if (!ticket_has_failed(ticket) &&
        (!ticket->changes || check_options(ticket, ticket->changes, OPTIONS_SESSION)) &&
        lock_admits(ticket->service, &ticket->key, ticket->lock, &ticket->reply))
        session_enqueue(ticket);
    else
        ticket_answer(ticket);
}

static void enqueue_if(bool accepted, struct ticket *ticket) {
    await_if(accepted, ticket, enqueue);
}

static bool copy_changes(struct ticket *put, const json_t *changes, bool generated) {
    put->changes = changes ? json_deep_copy(changes) : json_object();
    if (generated && json_is_object(put->changes) &&
        !json_is_number(json_object_get(changes, "ttl_s")))
        put->changes = json_put(put->changes, "ttl_s", json_integer(SERVICE_GENERATED_TTL_S));
    return put->changes || FAIL_MEMORY(&put->reply.status);
}

static bool generate_key(struct ticket *put, const char *owner) {
    uint64_t bits[2];
    char id[2 * sizeof bits + 1];
    if (!store_draw_random(bits, sizeof bits, &put->reply.status))
        return false;
    snprintf(id, sizeof id, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
    set_key(put, owner, id);
    return true;
}

void service_put(struct service *service, const char *owner, const char *id, const json_t *changes,
                 struct reply_to to) {
    struct ticket *put = ticket_create(service, TICKET_PUT, to);
    if (put)
        enqueue_if(check_open(put) && (id ? check_key(put, owner, id) : generate_key(put, owner)) &&
                       copy_changes(put, changes, !id),
                   put);
}

// It is read again at the head of the line, where it may have to be more than once.
static bool copy_export(struct ticket *put, const struct buffer *exported) {
    struct status *status = &put->reply.status;
    if (!export_read(&put->next, exported, put->model, status))
        return blame(put, status->code == STATUS_CONFLICT  ? "newer_state"
                          : status->code == STATUS_INVALID ? "invalid_state"
                                                           : NULL);
    state_fini(&put->next);
    buffer_append(&put->imported, exported->data, exported->size);
    return (!put->imported.failed || FAIL_MEMORY(status)) && ticket_reserve(put, exported->size);
}

void service_import(struct service *service, const char *owner, const char *id,
                    const struct buffer *exported, struct reply_to to) {
    struct ticket *put = ticket_create(service, TICKET_PUT, to);
    if (put)
        enqueue_if(check_open(put) && check_key(put, owner, id) && copy_export(put, exported), put);
}

void service_delete_for(struct service *service, const char *owner, const char *id,
                        const json_t *changes, struct reply_to to) {
    struct ticket *ticket = ticket_create(service, TICKET_DELETE, to);
    if (ticket)
        enqueue_if(check_open(ticket) && check_key(ticket, owner, id) &&
                       (!changes || copy_changes(ticket, changes, false)),
                   ticket);
}

void service_delete(struct service *service, const char *owner, const char *id,
                    struct reply_to to) {
    service_delete_for(service, owner, id, NULL, to);
}

static bool check_claim(struct ticket *frame, const struct frame_request *given) {
    frame->from_source = given->from_source;
    return order_claim_init(&frame->claim, given, &frame->reply.status) ||
           blame(frame, "invalid_parameter");
}

void service_frame(struct service *service, const char *owner, const char *id,
                   const struct frame_request *request, struct reply_to to) {
    struct ticket *frame = ticket_create(service, TICKET_FRAME, to);
    if (!frame)
        return;
    frame->lock = request->lock;
    frame->withdrawn = request->withdrawn;
    enqueue_if(check_open(frame) && check_key(frame, owner, id) && check_claim(frame, request) &&
                   (!request->follows || copy_changes(frame, request->follows, false)) &&
                   batcher_admit(frame, &request->image),
               frame);
}

// The next four run on a worker.

static void write_session(struct ticket *ticket) {
    if (ticket_decode_loaded(ticket))
        json_write(
            describe_session(ticket->key.id, &ticket->op.record, &ticket->next, ticket->model),
            &ticket->reply.json, &ticket->reply.status);
}

static void write_tracks(struct ticket *ticket) {
    if (ticket_decode_loaded(ticket))
        json_write(describe_tracks(&ticket->next.tracks, ticket->model), &ticket->reply.json,
                   &ticket->reply.status);
}

static void write_export(struct ticket *ticket) {
    if (ticket_decode_loaded(ticket))
        export_write(&ticket->next, ticket->model, &ticket->reply.json, &ticket->reply.status);
}

static void write_page(struct ticket *ticket) {
    const struct store_op *op = &ticket->op;
    json_write(describe_page(op->entries, op->entry_count, (size_t)op->limit - 1),
               &ticket->reply.json, &ticket->reply.status);
}

static void write_fetched(struct ticket *ticket) {
    if (ticket_has_failed(ticket))
        ticket_answer(ticket);
    else
        ticket_work(ticket, true, ticket->work, ticket_answer);
}

// An export must have every label, so it takes a catalog that is newer than the state.
static void fetched(struct ticket *ticket) {
    if (ticket->op.status.code != STATUS_OK)
        ticket_fail_store(ticket, &ticket->op.status);
    if (ticket->work == write_export && !ticket_has_failed(ticket))
        curator_await(ticket, true, write_fetched);
    else
        write_fetched(ticket);
}

static void fetch(struct ticket *ticket) {
    if (ticket_has_failed(ticket))
        ticket_answer(ticket);
    else
        ticket_store(ticket, ticket->op.verb, fetched);
}

// Reads do not wait in a session's line: they show what has been committed.
static void fetch_if(bool accepted, struct ticket *ticket, enum store_verb verb,
                     void (*write)(struct ticket *)) {
    ticket->work = write;
    ticket->op.verb = verb;
    await_if(accepted, ticket, fetch);
}

void service_get(struct service *service, const char *owner, const char *id, struct reply_to to) {
    struct ticket *ticket = ticket_create(service, TICKET_READ, to);
    if (ticket)
        fetch_if(check_key(ticket, owner, id), ticket, STORE_LOAD, write_session);
}

void service_tracks(struct service *service, const char *owner, const char *id,
                    struct reply_to to) {
    struct ticket *ticket = ticket_create(service, TICKET_READ, to);
    if (ticket)
        fetch_if(check_key(ticket, owner, id), ticket, STORE_LOAD, write_tracks);
}

void service_export(struct service *service, const char *owner, const char *id,
                    struct reply_to to) {
    struct ticket *ticket = ticket_create(service, TICKET_READ, to);
    if (ticket)
        fetch_if(check_key(ticket, owner, id), ticket, STORE_LOAD, write_export);
}

static void find_thumbnail(struct ticket *ticket) {
    struct reply *reply = &ticket->reply;
    const struct buffer *jpeg =
        thumbnails_find(&ticket->service->thumbnails, ticket->op.record.epoch, ticket->track_id);
    if (ticket->op.status.code != STATUS_OK) {
        ticket_fail_store(ticket, &ticket->op.status);
    } else if (jpeg) {
        buffer_append(&reply->json, jpeg->data, jpeg->size);
    } else {
        FAIL(&reply->status, STATUS_NOT_FOUND,
             "there is no picture of track %" PRId64 "; only those of recent tracks are kept, and "
             "none across a restart",
             ticket->track_id);
        reply->code = "thumbnail_not_found";
    }
    ticket_answer(ticket);
}

void service_thumbnail(struct service *service, const char *owner, const char *id, int64_t track_id,
                       struct reply_to to) {
    struct ticket *ticket = ticket_create(service, TICKET_READ, to);
    if (!ticket)
        return;
    ticket->track_id = track_id;
    if (check_key(ticket, owner, id))
        ticket_store(ticket, STORE_LOAD, find_thumbnail);
    else
        ticket_answer(ticket);
}

static bool check_page(struct ticket *ticket, const char *owner, const char *cursor, int limit) {
    struct status *status = &ticket->reply.status;
    if (cursor && !service_is_id(cursor))
        FAIL(status, STATUS_INVALID, "cursor must be the `next` of the page before");
    else if (limit < 0 || limit > SERVICE_MAX_PAGE)
        FAIL(status, STATUS_INVALID, "limit must be from 1 to %d", SERVICE_MAX_PAGE);
    if (ticket_has_failed(ticket))
        return blame(ticket, "invalid_parameter");
    set_key(ticket, owner, cursor ? cursor : "");
    ticket->op.limit = (limit > 0 ? limit : DEFAULT_PAGE) + 1;
    return true;
}

void service_list(struct service *service, const char *owner, const char *cursor, int limit,
                  struct reply_to to) {
    struct ticket *ticket = ticket_create(service, TICKET_READ, to);
    if (ticket)
        fetch_if(check_page(ticket, owner, cursor, limit), ticket, STORE_LIST, write_page);
}

// On a worker.
static void write_image(struct ticket *image) {
    struct tracker_input input = batcher_findings(image);
    if (tracker_list_image(&input, &image->reply.result, &image->reply.status))
        batcher_write_reply(image);
}

static void image_detected(struct ticket *image) {
    if (ticket_has_failed(image))
        ticket_answer(image);
    else
        ticket_work(image, true, write_image, ticket_answer);
}

static void image_prepared(struct ticket *image) {
    if (ticket_has_failed(image))
        ticket_answer(image);
    else
        batcher_submit(image, &image->account->image_turn, image_detected);
}

static void start_image(struct ticket *image) {
    if (ticket_has_failed(image) || !check_options(image, image->changes, OPTIONS_IMAGE) ||
        !batcher_admit(image, &image->source) || !batcher_prepare(image, image_prepared))
        ticket_answer(image);
}

void service_segment(struct service *service, const char *owner, const struct image_source *image,
                     const json_t *changes, struct reply_to to) {
    struct ticket *ticket = ticket_create(service, TICKET_IMAGE, to);
    if (!ticket)
        return;
    set_key(ticket, owner, "");
    ticket->source = *image;
    await_if(check_open(ticket) && copy_changes(ticket, changes, false), ticket, start_image);
}

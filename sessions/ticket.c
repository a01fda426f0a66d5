// A ticket's life: its bytes, its trips to other threads, and its one answer. Answers are
// deferred, so a callback that makes a new request never finds a session half changed.
#include "sessions/ticket.h"

#include <assert.h>
#include <stdlib.h>

#include "base/clock.h"
#include "sessions/lock.h"
#include "sessions/teaching.h"

enum { RANK_URGENT, RANK_ORDINARY };

size_t service_flight_bytes(const struct service *service) {
    return service->bytes_in_flight + store_memory_bytes(service->store);
}

bool service_reserve(struct service *service, size_t bytes, struct status *status) {
    size_t limit = service->limits.max_bytes;
    size_t used = service_flight_bytes(service);
    if (bytes > limit)
        return FAIL(status, STATUS_TOO_LARGE,
                    "this needs %zu bytes, and the limit on all bytes in flight is %zu", bytes,
                    limit);
    if (used > limit - bytes)
        return FAIL(status, STATUS_UNAVAILABLE,
                    "the limit of %zu bytes in flight is reached; try again shortly", limit);
    service_charge(service, bytes);
    return true;
}

void service_charge(struct service *service, size_t bytes) {
    service->bytes_in_flight += bytes;
}

void service_release(struct service *service, size_t bytes) {
    assert(bytes <= service->bytes_in_flight);
    service->bytes_in_flight -= bytes;
}

struct ticket *ticket_create(struct service *service, enum ticket_kind kind, struct reply_to to) {
    struct ticket *ticket = calloc(1, sizeof *ticket);
    if (!ticket) {
        struct reply reply = {0};
        FAIL_MEMORY(&reply.status);
        to.done(&reply, to.context);
        return NULL;
    }
    ticket->service = service;
    ticket->model = service->model;
    ticket->kind = kind;
    ticket->to = to;
    ticket->arrived_ms = clock_steady_ms();
    service->unanswered++;
    return ticket;
}

void ticket_update_model(struct ticket *ticket) {
    struct catalog *latest = catalog_hold(ticket->account ? ticket->account->catalog : NULL);
    catalog_let_go(ticket->catalog);
    ticket->catalog = latest;
    ticket->model = latest ? &latest->model : ticket->service->model;
}

bool ticket_decode_loaded(struct ticket *ticket) {
    const struct buffer *bytes = &ticket->op.state;
    struct status status;
    if (state_decode(&ticket->next, bytes->data, bytes->size, ticket->model, &status))
        return true;
    ticket_fail_store(ticket, &status);
    return false;
}

bool ticket_reserve(struct ticket *ticket, size_t bytes) {
    // Asking for the whole again tells a ticket that can never fit from one that must wait.
    service_release(ticket->service, ticket->charge);
    if (service_reserve(ticket->service, ticket->charge + bytes, &ticket->reply.status)) {
        ticket->charge += bytes;
        return true;
    }
    service_charge(ticket->service, ticket->charge);
    ticket->reply.code = "too_many_bytes";
    return false;
}

void ticket_resume(void *ticket) {
    ((struct ticket *)ticket)->then(ticket);
}

void ticket_run_work(void *context, void *const *tickets, int count) {
    (void)context;
    for (int i = 0; i < count; i++)
        ((struct ticket *)tickets[i])->work(tickets[i]);
}

void ticket_work(struct ticket *ticket, bool urgent, void (*work)(struct ticket *),
                 void (*then)(struct ticket *)) {
    ticket_update_model(ticket);
    ticket->work = work;
    ticket->then = then;
    ticket->task = (struct task){
        .done = ticket_resume, .subject = ticket, .rank = urgent ? RANK_URGENT : RANK_ORDINARY};
    workers_submit(ticket->service->pool, &ticket->task);
}

void ticket_store(struct ticket *ticket, enum store_verb verb, void (*then)(struct ticket *)) {
    struct store_op *op = &ticket->op;
    op->verb = verb;
    op->key = ticket->key;
    op->now_ms = clock_utc_ms();
    op->done = ticket_resume;
    op->context = ticket;
    ticket->then = then;
    store_submit(ticket->service->store, op);
}

void ticket_fail_store(struct ticket *ticket, const struct status *status) {
    struct reply *reply = &ticket->reply;
    reply->status = *status;
    switch (status->code) {
    case STATUS_NOT_FOUND:
        reply->code = "session_not_found";
        break;
    case STATUS_EXPIRED:
        reply->code = "session_expired";
        break;
    case STATUS_CONFLICT:
        reply->code = "newer_state";
        break;
    case STATUS_FORBIDDEN:
        lock_refuse(&ticket->key, reply);
        break;
    case STATUS_TOO_LARGE:
        reply->status.code = STATUS_UNAVAILABLE;
        reply->code = "too_many_sessions";
        break;
    case STATUS_QUEUE_FULL:
        reply->code = "key_limit";
        break;
    case STATUS_UNAVAILABLE:
        reply->code = "store_unavailable";
        break;
    case STATUS_INVALID: // the fault is in the store, not in the request
        reply->status.code = STATUS_IO;
        status_locate(&reply->status, "session \"%s\" cannot be read and must be deleted",
                      ticket->key.id);
        break;
    default:
        break;
    }
}

void reply_fail_draining(struct reply *reply) {
    FAIL(&reply->status, STATUS_UNAVAILABLE, "visd is shutting down; try again shortly");
    reply->code = "draining";
}

static void on_caught_up(const struct status *status, void *service) {
    (void)status;
    service_count_answer(service);
}

// Last of all the journal is read, so that subscribers get the events of the last frames.
static void check_drained(void *subject) {
    struct service *service = subject;
    void (*drained)(void *) = service->drained;
    service->checking_drained = false;
    if (service->unanswered > 0)
        return;
    if (!service->caught_up || journal_is_awaited(service->journal)) {
        service->caught_up = true;
        service->unanswered++;
        service->last_read = (struct journal_waiter){on_caught_up, .context = service};
        journal_catch_up(service->journal, &service->last_read);
        return;
    }
    service->drained = NULL;
    drained(service->drained_context);
}

// The news has a task of its own, because it may destroy the service.
static void report_if_drained(struct service *service) {
    if (!service->drained || service->unanswered > 0 || service->checking_drained)
        return;
    service->checking_drained = true;
    service->drain_check = (struct task){.done = check_drained, .subject = service};
    workers_defer(service->pool, &service->drain_check);
}

void service_drain(struct service *service, void (*drained)(void *context), void *context) {
    assert(!service->draining);
    service->draining = true;
    service->drained = drained;
    service->drained_context = context;
    lock_recall_all(service);
    report_if_drained(service);
}

void service_count_answer(struct service *service) {
    service->unanswered--;
    report_if_drained(service);
}

static void deliver(void *subject) {
    struct ticket *ticket = subject;
    struct service *service = ticket->service;
    service_release(service, ticket->charge);
    account_release(ticket->account, ticket->account_charge);
    json_decref(ticket->changes);
    buffer_fini(&ticket->imported);
    store_op_fini(&ticket->op);
    state_fini(&ticket->next);
    image_fini(&ticket->input);
    frame_recall_fini(&ticket->recall);
    inquiry_fini(&ticket->inquiry);
    engine_job_fini(&ticket->job);
    thumbnails_fini(&ticket->cuts);
    catalog_let_go(ticket->catalog);
    if (ticket->plan)
        specimen_fini(&ticket->plan->specimen);
    free(ticket->plan);

    if (ticket->kind == TICKET_FRAME)
        statistics_count_frame(&service->statistics, &ticket->reply);
    ticket->to.done(&ticket->reply, ticket->to.context);
    buffer_fini(&ticket->reply.json);
    result_fini(&ticket->reply.result);
    free(ticket);
    service_count_answer(service);
}

void ticket_answer(struct ticket *ticket) {
    if (ticket->reply.json.failed)
        FAIL_MEMORY(&ticket->reply.status);
    if (ticket->reply.status.code == STATUS_NO_MEMORY) // whichever check met it
        ticket->reply.code = NULL;
    if (ticket_has_failed(ticket)) {
        buffer_fini(&ticket->reply.json);
        result_fini(&ticket->reply.result);
    }
    ticket->task = (struct task){.done = deliver, .subject = ticket};
    workers_defer(ticket->service->pool, &ticket->task);
}

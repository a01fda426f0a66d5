// Finds the stored sessions that have a source, one after another. They are the ones that never
// expire, so the store's index of expiry times leads to them.
#include "base/log.h"
#include "sessions/ticket.h"

static void found(struct ticket *search) {
    const struct service *service = search->service;
    struct store_op *op = &search->op;
    if (op->status.code != STATUS_OK || service->draining) {
        ticket_answer(search);
        return;
    }
    struct state state;
    struct status status;
    search->key = op->key;
    if (state_decode(&state, op->state.data, op->state.size, service->model, &status))
        service->sources.settled(service->sources.context, op->key.owner, op->key.id,
                                 &state.options);
    else
        log_warning("session \"%s\" has no camera: %s", op->key.id, status.detail);
    state_fini(&state);
    store_op_fini(op);
    ticket_store(search, STORE_LOAD_NEXT_LASTING, found);
}

// The store logs its own failures.
static void ignore(struct reply *reply, void *context) {
    (void)reply;
    (void)context;
}

void service_resume_sources(struct service *service) {
    struct ticket *search = ticket_create(service, TICKET_READ, (struct reply_to){ignore, NULL});
    if (search)
        ticket_store(search, STORE_LOAD_NEXT_LASTING, found);
}

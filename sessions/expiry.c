// Sessions are ended one after another, each by a compare-and-set that carries its last events. So
// all replicas can try at once, and the events are posted once.
#include "sessions/announce.h"
#include "sessions/curator.h"

static void load_due(void *context);

static void submit(struct service *service, enum store_verb verb, void (*done)(void *)) {
    struct store_op *op = &service->upkeep.expiry;
    op->verb = verb;
    op->now_ms = 0;
    op->done = done;
    op->context = service;
    store_submit(service->store, op);
}

static void finish(struct service *service) {
    store_op_fini(&service->upkeep.expiry);
    service->upkeep.expiring = false;
}

static void expire(void *context) {
    struct service *service = context;
    struct store_op *op = &service->upkeep.expiry;
    if (op->status.code != STATUS_OK ||
        !announce_expiry(op, curator_model(service, op->key.owner), &op->events, &op->status)) {
        finish(service);
        return;
    }
    buffer_fini(&op->state);
    submit(service, STORE_EXPIRE, load_due);
}

static void load_due(void *context) {
    struct service *service = context;
    struct store_op *op = &service->upkeep.expiry;
    store_op_fini(op);
    if (op->status.code == STATUS_OK || op->status.code == STATUS_CONFLICT)
        submit(service, STORE_LOAD_DUE, expire);
    else
        finish(service);
}

void expiry_run(struct service *service) {
    if (service->upkeep.expiring)
        return;
    service->upkeep.expiring = true;
    submit(service, STORE_SWEEP, load_due);
}

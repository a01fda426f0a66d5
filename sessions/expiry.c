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

static void expire(struct service *service) {
    struct store_op *op = &service->upkeep.expiry;
    if (!announce_expiry(op, curator_model(service, op->key.owner), &op->events, &op->status)) {
        finish(service);
        return;
    }
    buffer_fini(&op->state);
    thumbnails_forget(&service->thumbnails, op->record.epoch);
    submit(service, STORE_EXPIRE, load_due);
}

// Classes that can never be read must not keep everybody's sessions from expiring.
static void on_catalog_read(struct reply *reply, void *service) {
    if (reply->status.code == STATUS_OK || reply->status.code == STATUS_IO)
        expire(service);
    else
        finish(service);
}

// The last events have the labels of taught classes, which this process may not have read yet.
static void on_loaded(void *context) {
    struct service *service = context;
    const struct store_op *op = &service->upkeep.expiry;
    if (op->status.code != STATUS_OK || service->draining)
        finish(service);
    else if (curator_is_current(service, op->key.owner))
        expire(service);
    else
        curator_refresh(service, op->key.owner, (struct reply_to){on_catalog_read, service});
}

static void load_due(void *context) {
    struct service *service = context;
    struct store_op *op = &service->upkeep.expiry;
    store_op_fini(op);
    if (op->status.code == STATUS_OK || op->status.code == STATUS_CONFLICT)
        submit(service, STORE_LOAD_DUE, on_loaded);
    else
        finish(service);
}

void expiry_run(struct service *service) {
    if (service->upkeep.expiring)
        return;
    service->upkeep.expiring = true;
    submit(service, STORE_SWEEP, load_due);
}

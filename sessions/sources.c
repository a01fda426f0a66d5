// Tells the source keeper of the stored sessions that have a source, and of what any process does
// to them. They are the ones that never expire, so the store's index of expiry times leads to them.
#include <stdlib.h>

#include "base/log.h"
#include "sessions/ticket.h"

struct search {
    struct service *service;
    struct store_op op;
};

static void search(struct service *service, enum store_verb verb, struct store_key key,
                   void (*done)(void *search)) {
    struct search *search = service->draining ? NULL : malloc(sizeof *search);
    if (!search) {
        service->upkeep.doubts_sources = true;
        return;
    }
    *search = (struct search){service, {done, search, verb, .key = key}};
    store_submit(service->store, &search->op);
}

static void end_search(struct search *search) {
    enum status_code code = search->op.status.code;
    search->service->upkeep.doubts_sources |=
        code == STATUS_UNAVAILABLE || code == STATUS_NO_MEMORY;
    store_op_fini(&search->op);
    free(search);
}

static void on_loaded(void *context) {
    struct search *search = context;
    const struct source_keeper *keeper = &search->service->sources;
    const struct store_op *op = &search->op;
    struct state state = {0};
    struct status status;
    if (op->status.code == STATUS_NOT_FOUND || op->status.code == STATUS_EXPIRED)
        keeper->settled(keeper->context, op->key.owner, op->key.id, NULL);
    else if (op->status.code == STATUS_OK &&
             state_decode(&state, op->state.data, op->state.size, search->service->model, &status))
        keeper->settled(keeper->context, op->key.owner, op->key.id, &state.options);
    else if (op->status.code == STATUS_OK)
        log_warning("session \"%s\" has no camera: %s", op->key.id, status.detail);
    state_fini(&state);
    end_search(search);
}

void service_find_source(struct service *service, const char *owner, const char *id) {
    search(service, STORE_LOAD, store_key_of(owner, id), on_loaded);
}

static void on_listed(void *context) {
    struct search *search = context;
    const struct store_op *op = &search->op;
    for (size_t i = 0; op->status.code == STATUS_OK && i < op->entry_count; i++)
        service_find_source(search->service, op->entries[i].key.owner, op->entries[i].key.id);
    end_search(search);
}

static void heard(const struct record *notice, void *context) {
    struct service *service = context;
    if (notice)
        service_find_source(service, notice->owner, notice->name);
    else
        service->upkeep.doubts_sources = true;
}

// Only now does it listen, so the notices from before this process are passed over.
static void on_caught_up(const struct status *status, void *context) {
    (void)status;
    struct service *service = context;
    service->upkeep.sources = (struct notice_listener){NOTICE_SOURCE, heard, .context = service};
    service->upkeep.follows_sources = true;
    notice_listen(service, &service->upkeep.sources);
    search(service, STORE_LIST_LASTING, (struct store_key){0}, on_listed);
}

void service_follow_sources(struct service *service) {
    service->upkeep.start = (struct journal_waiter){on_caught_up, .context = service};
    journal_catch_up(service->journal, &service->upkeep.start);
}

void sources_run(struct service *service) {
    if (!service->upkeep.follows_sources || !service->upkeep.doubts_sources)
        return;
    service->upkeep.doubts_sources = false;
    service->sources.doubt(service->sources.context);
    search(service, STORE_LIST_LASTING, (struct store_key){0}, on_listed);
}

// A reading lists the records, has the engine study again what another model studied, and fits a
// catalog on a worker. A process keeps its own studies, so replicas with different models, as
// during an upgrade, do not undo each other's work.
#include "sessions/curator.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "proto/json_parse.h"
#include "sessions/batcher.h"

// In one reading, which bounds the wait after an upgrade. Later requests see to the rest.
enum { MAX_RESTUDIED = 8 };

static void on_record(const struct record *notice, void *context) {
    const struct service *service = context;
    struct account *account;
    SLIST_FOREACH (account, &service->accounts.all, link)
        if (account->curator && (!notice || (strcmp(notice->owner, account->owner) == 0 &&
                                             strstr(notice->name, CURATOR_EXAMPLE_PREFIX))))
            account->curator->stale = true;
}

void curators_listen(struct service *service) {
    service->record_listener =
        (struct notice_listener){.topic = NOTICE_RECORD, .heard = on_record, .context = service};
    notice_listen(service, &service->record_listener);
}

static void destroy_specimen(struct specimen *specimen) {
    if (specimen)
        specimen_fini(specimen);
    free(specimen);
}

void curator_destroy(struct curator *curator) {
    if (!curator)
        return;
    for (int i = 0; i < curator->specimen_count; i++)
        destroy_specimen(curator->specimens[i]);
    catalog_let_go(curator->account->catalog);
    json_decref(curator->labels);
    json_decref(curator->texts);
    free(curator);
}

const struct engine_info *curator_model(const struct service *service, const char *owner) {
    const struct account *account = accounts_find(&service->accounts, owner);
    return account && account->catalog ? &account->catalog->model : service->model;
}

bool curator_is_current(const struct service *service, const char *owner) {
    const struct account *account = accounts_find(&service->accounts, owner);
    return account && account->catalog && !account->curator->stale && !account->curator->reading;
}

void curator_store(struct curator *curator, int id, const struct specimen *specimen,
                   int64_t version,
                   void (*done)(const struct status *status, int64_t version, void *context),
                   void *context) {
    char name[sizeof CURATOR_EXAMPLE_PREFIX + 16];
    snprintf(name, sizeof name, CURATOR_EXAMPLE_PREFIX "%d", id);
    struct buffer bytes = {0};
    struct status status;
    if (specimen && !specimen_encode(specimen, &bytes, &status))
        done(&status, 0, context);
    else
        records_write(
            curator->service,
            &(struct record){curator->account->owner, name, bytes.data, bytes.size, version},
            SERVICE_MAX_EXAMPLES + 1, done, context);
    buffer_fini(&bytes);
}

// ---- A reading, which has a ticket of its own ----

static void start_reading(struct curator *curator);

// While the store is down or its records are unreadable, work goes on with an older catalog, and a
// single image with none. After any other failure, trying again gives the right result.
static bool can_do_without(const struct ticket *ticket, const struct status *failure) {
    struct status link;
    bool lasts = failure->code == STATUS_IO || !store_check(ticket->service->store, &link);
    return lasts && !ticket->afresh && (ticket->account->catalog || ticket->kind == TICKET_IMAGE);
}

static void serve(struct ticket *ticket, const struct reply *outcome) {
    if (outcome->status.code != STATUS_OK && !can_do_without(ticket, &outcome->status)) {
        ticket->reply.status = outcome->status;
        ticket->reply.code = outcome->code;
    }
    ticket_update_model(ticket);
    ticket->then(ticket);
}

static void on_read(struct reply *outcome, void *context) {
    struct curator *curator = context;
    curator->stale |= outcome->status.code != STATUS_OK;
    for (struct ticket *ticket; (ticket = TAILQ_FIRST(&curator->served));) {
        TAILQ_REMOVE(&curator->served, ticket, link);
        serve(ticket, outcome);
    }
    curator->reading = false;
    if (!TAILQ_EMPTY(&curator->waiting))
        start_reading(curator);
}

// On a worker.
static void fit(struct ticket *reading) {
    struct curator *curator = reading->account->curator;
    const char *labels[SERVICE_MAX_LABELS];
    int count = (int)json_array_size(curator->labels);
    for (int i = 0; i < count; i++)
        labels[i] = json_string_value(
            json_object_get(curator->texts, json_string_value(json_array_get(curator->labels, i))));
    curator->fitted = catalog_create(reading->service->model, labels, count, curator->specimens,
                                     curator->specimen_count, &reading->reply.status);
}

static void publish(struct ticket *reading) {
    struct account *account = reading->account;
    struct curator *curator = account->curator;
    if (curator->fitted) {
        curator->fitted->serial = account->catalog ? account->catalog->serial + 1 : 1;
        catalog_let_go(account->catalog);
        account->catalog = curator->fitted;
        curator->unfitted = false;
    }
    ticket_answer(reading);
}

static void restudy_next(struct ticket *reading);

// If the record has changed or gone, the study simply is not stored.
static void on_restored(const struct status *status, int64_t version, void *reading) {
    (void)status;
    (void)version;
    restudy_next(reading);
}

static void restudied(struct ticket *reading) {
    const struct specimen *specimen = reading->studied;
    reading->account->curator->unfitted = true;
    if (ticket_has_failed(reading))
        restudy_next(reading);
    else
        curator_store(reading->account->curator, specimen->id, specimen, specimen->version,
                      on_restored, reading);
}

static void restudy_next(struct ticket *reading) {
    struct curator *curator = reading->account->curator;
    const struct engine_info *model = reading->service->model;
    if (reading->reply.status.code == STATUS_NO_MEMORY) {
        ticket_answer(reading);
        return;
    }
    if (ticket_has_failed(reading)) {
        log_warning("example %d of a taught class cannot be studied: %s", reading->studied->id,
                    reading->reply.status.detail);
        reading->reply = (struct reply){0};
    }
    int last_id = reading->studied ? reading->studied->id : 0;
    for (int i = 0; i < curator->specimen_count && model->is_teachable; i++) {
        struct specimen *next = curator->specimens[i];
        if (next->id <= last_id || specimen_is_studied(next, model))
            continue;
        if (curator->restudied++ < MAX_RESTUDIED) {
            batcher_study(reading, next, restudied);
            return;
        }
        curator->stale = true;
    }
    if (curator->unfitted)
        ticket_work(reading, true, fit, publish);
    else
        ticket_answer(reading);
}

static bool check_labels(const json_t *all, struct status *status) {
    const json_t *labels = json_object_get(all, "labels");
    bool sound = json_integer_value(json_object_get(all, "version")) == CURATOR_LABELS_VERSION &&
                 json_is_integer(json_object_get(all, "last_example_id")) &&
                 json_array_size(labels) <= SERVICE_MAX_LABELS;
    for (size_t i = 0; i < json_array_size(labels); i++)
        sound &= json_is_string(json_array_get(labels, i));
    return sound || FAIL(status, STATUS_IO,
                         "the list of taught classes is damaged, or a newer visd wrote it");
}

static bool take_labels(struct curator *curator, const struct record *record,
                        struct status *status) {
    json_t *all = NULL;
    bool ok = !record || (json_parse(&all, record->bytes, record->size, 0, NULL, status) &&
                          check_labels(all, status));
    json_t *labels = json_object_get(all, "labels");
    for (size_t i = 0; ok && i < json_array_size(labels); i++) {
        json_t *label = json_array_get(labels, i);
        ok = json_object_get(curator->texts, json_string_value(label)) ||
             json_object_set(curator->texts, json_string_value(label), label) == 0 ||
             FAIL_MEMORY(status);
    }
    if (ok) {
        curator->unfitted |= labels != curator->labels && !json_equal(labels, curator->labels);
        json_decref(curator->labels);
        curator->labels = json_incref(labels);
        curator->labels_version = record ? record->version : 0;
        curator->last_example_id = (int)json_integer_value(json_object_get(all, "last_example_id"));
    }
    json_decref(all);
    return ok;
}

// NULL if it is damaged. If memory runs out, that also fails `status`.
static struct specimen *read_specimen(const struct curator *curator, const struct record *record,
                                      struct status *status) {
    struct specimen *specimen = calloc(1, sizeof *specimen);
    struct status cause;
    if ((specimen || FAIL_MEMORY(&cause)) &&
        specimen_decode(specimen, record->bytes, record->size, &cause) &&
        ((size_t)specimen->facts.class_id - CATALOG_FIRST_ID < json_array_size(curator->labels) ||
         FAIL(&cause, STATUS_INVALID, "it has no label")))
        return specimen;
    if (cause.code == STATUS_NO_MEMORY)
        *status = cause;
    else
        log_warning("the record %s is left out: %s", record->name, cause.detail);
    destroy_specimen(specimen);
    return NULL;
}

// The one that is in memory, which then leaves its place; or else as read_specimen.
static struct specimen *take_specimen(struct curator *curator, const struct record *record,
                                      struct status *status) {
    struct specimen *specimen = read_specimen(curator, record, status);
    if (!specimen)
        return NULL;
    specimen->id = (int)strtol(record->name + strlen(CURATOR_EXAMPLE_PREFIX), NULL, 10);
    specimen->version = record->version;
    for (int i = 0; i < curator->specimen_count; i++) {
        struct specimen *known = curator->specimens[i];
        if (known && known->id == specimen->id &&
            known->facts.class_id == specimen->facts.class_id &&
            known->jpeg.size == specimen->jpeg.size &&
            specimen_is_studied(known, curator->service->model)) {
            curator->specimens[i] = NULL;
            destroy_specimen(specimen);
            return known;
        }
    }
    curator->unfitted = true;
    return specimen;
}

static int by_id(const void *first, const void *second) {
    const struct specimen *const *a = first, *const *b = second;
    return (*a)->id - (*b)->id;
}

// After a failure some are missing, until the next reading. No catalog is made of those.
static void take_specimens(struct curator *curator, const struct record *records, size_t count,
                           struct status *status) {
    struct specimen *taken[SERVICE_MAX_EXAMPLES];
    int taken_count = 0;
    for (size_t i = 0; i < count && taken_count < SERVICE_MAX_EXAMPLES; i++)
        if (strstr(records[i].name, CURATOR_EXAMPLE_PREFIX) &&
            (taken[taken_count] = take_specimen(curator, &records[i], status)))
            taken_count++;
    for (int i = 0; i < curator->specimen_count; i++) {
        curator->unfitted |= curator->specimens[i] != NULL;
        destroy_specimen(curator->specimens[i]);
    }
    qsort(taken, taken_count, sizeof(void *), by_id);
    memcpy(curator->specimens, taken, taken_count * sizeof(void *));
    curator->specimen_count = taken_count;
}

// A model whose own ids reach those of taught classes has none of them.
static void on_listed(const struct status *status, const struct record *records, size_t count,
                      void *context) {
    struct ticket *reading = context;
    struct curator *curator = reading->account->curator;
    const struct record *labels = NULL;
    count = model_leaves_ids(reading->service->model) ? count : 0;
    for (size_t i = 0; i < count; i++)
        labels = strcmp(records[i].name, CURATOR_LABELS_RECORD) == 0 ? &records[i] : labels;
    if (status->code != STATUS_OK) {
        ticket_fail_store(reading, status);
    } else if (take_labels(curator, labels, &reading->reply.status)) {
        take_specimens(curator, records, count, &reading->reply.status);
        restudy_next(reading);
        return;
    }
    ticket_answer(reading);
}

static void start_reading(struct curator *curator) {
    curator->reading = true;
    curator->stale = false;
    curator->restudied = 0;
    TAILQ_CONCAT(&curator->served, &curator->waiting, link);
    struct ticket *reading =
        ticket_create(curator->service, TICKET_READ, (struct reply_to){on_read, curator});
    if (!reading)
        return;
    reading->account = curator->account;
    records_list(curator->service, curator->account->owner, "classes/", on_listed, reading);
}

static struct curator *open_curator(struct service *service, struct account *account) {
    json_t *texts = account->curator ? NULL : json_object();
    if (texts && (account->curator = malloc(sizeof *account->curator))) {
        *account->curator = (struct curator){service, account, .texts = json_incref(texts),
                                             .stale = true, .unfitted = true};
        TAILQ_INIT(&account->curator->changes);
        TAILQ_INIT(&account->curator->waiting);
        TAILQ_INIT(&account->curator->served);
    }
    json_decref(texts);
    return account->curator;
}

void curator_await(struct ticket *ticket, bool afresh, void (*then)(struct ticket *)) {
    ticket->account = accounts_open(&ticket->service->accounts, ticket->key.owner);
    struct curator *curator =
        ticket->account ? open_curator(ticket->service, ticket->account) : NULL;
    ticket->then = then;
    ticket->afresh = afresh;
    if (!curator) {
        FAIL_MEMORY(&ticket->reply.status);
        then(ticket);
    } else if (afresh || curator->stale || !TAILQ_EMPTY(&curator->waiting)) {
        TAILQ_INSERT_TAIL(&curator->waiting, ticket, link);
        if (!curator->reading)
            start_reading(curator);
    } else if (curator->reading) {
        TAILQ_INSERT_TAIL(&curator->served, ticket, link);
    } else {
        ticket_update_model(ticket);
        then(ticket);
    }
}

void curator_refresh(struct service *service, const char *owner, struct reply_to to) {
    struct ticket *ticket = ticket_create(service, TICKET_READ, to);
    if (!ticket)
        return;
    ticket->key = store_key_of(owner, "");
    curator_await(ticket, true, ticket_answer);
}

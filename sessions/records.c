// In the journal a notice is its topic, a newline and its bytes.
#include "sessions/records.h"

#include <stdlib.h>
#include <string.h>

#include "sessions/ticket.h"

struct request {
    struct store_op op;
    void (*written)(const struct status *status, int64_t version, void *context);
    void (*listed)(const struct status *status, const struct record *records, size_t count,
                   void *context);
    void *context;
};

static const struct status no_memory = {STATUS_NO_MEMORY, "out of memory"};

void notice_attach(struct store_op *op, const char *topic) {
    buffer_printf(&op->notice, "%s\n", topic);
}

static void on_written(void *context) {
    struct request *request = context;
    request->written(&request->op.status, request->op.record.version, request->context);
    store_op_fini(&request->op);
    free(request);
}

void records_write(struct service *service, const struct record *record, int max_count,
                   void (*done)(const struct status *status, int64_t version, void *context),
                   void *context) {
    struct request *request = malloc(sizeof *request);
    if (!request) {
        done(&no_memory, 0, context);
        return;
    }
    *request = (struct request){{.verb = STORE_WRITE_RECORD,
                                 .key = store_key_of(record->owner, record->name),
                                 .record.version = record->version,
                                 .limit = max_count,
                                 .done = on_written,
                                 .context = request},
                                .written = done,
                                .context = context};
    struct store_op *op = &request->op;
    buffer_append(&op->state, record->bytes, record->size);
    notice_attach(op, NOTICE_RECORD);
    if (record->size > RECORD_MAX_BYTES || strlen(record->name) > SERVICE_MAX_NAME)
        FAIL(&op->status, STATUS_TOO_LARGE, "a record may have %d bytes, and its name %d",
             RECORD_MAX_BYTES, SERVICE_MAX_NAME);
    else if (op->state.failed || op->notice.failed)
        op->status = no_memory;
    op->task = (struct task){.done = on_written, .subject = request};
    if (op->status.code == STATUS_OK)
        store_submit(service->store, op);
    else
        workers_defer(service->pool, &op->task);
}

static struct record record_of(const struct store_entry *entry, const char *bytes) {
    return (struct record){entry->key.owner, entry->key.id, bytes, entry->size, entry->number};
}

static int by_version(const void *first, const void *second) {
    const struct record *a = first, *b = second;
    return (a->version > b->version) - (a->version < b->version);
}

static void on_listed(void *context) {
    struct request *request = context;
    struct store_op *op = &request->op;
    struct record *records = calloc(op->entry_count + 1, sizeof *records);
    size_t count = records && op->status.code == STATUS_OK ? op->entry_count : 0;
    for (size_t i = 0; i < count; i++)
        records[i] =
            record_of(&op->entries[i], (const char *)op->found.data + op->entries[i].start);
    if (records)
        qsort(records, count, sizeof *records, by_version);
    request->listed(records ? &op->status : &no_memory, records, count, request->context);
    free(records);
    store_op_fini(op);
    free(request);
}

void records_list(struct service *service, const char *owner, const char *prefix,
                  void (*done)(const struct status *status, const struct record *records,
                               size_t count, void *context),
                  void *context) {
    struct request *request = malloc(sizeof *request);
    if (!request) {
        done(&no_memory, NULL, 0, context);
        return;
    }
    *request = (struct request){{.verb = STORE_LIST_RECORDS,
                                 .key = store_key_of(owner, prefix),
                                 .done = on_listed,
                                 .context = request},
                                .listed = done,
                                .context = context};
    store_submit(service->store, &request->op);
}

void notice_send(struct service *service, const char *topic, const struct record *notice) {
    if (notice->size > NOTICE_MAX_BYTES)
        return;
    struct store_op content = {.key = store_key_of(notice->owner, notice->name)};
    notice_attach(&content, topic);
    buffer_append(&content.notice, notice->bytes, notice->size);
    journal_post(service->journal, &content);
}

static void take(const struct store_entry *entry, const char *bytes, void *context) {
    const struct notice_listener *listener = context;
    size_t length = strlen(listener->topic);
    if (strncmp(bytes, listener->topic, length) != 0 || bytes[length] != '\n')
        return;
    struct record notice = record_of(entry, bytes + length + 1);
    notice.size -= length + 1;
    listener->heard(&notice, listener->context);
}

static void lose(bool wiped, void *context) {
    (void)wiped;
    const struct notice_listener *listener = context;
    listener->heard(NULL, listener->context);
}

void notice_listen(struct service *service, struct notice_listener *listener) {
    listener->reader = (struct journal_reader){LANE_NOTICES, take, lose, .context = listener};
    journal_join(service->journal, &listener->reader);
}

void notice_unlisten(struct notice_listener *listener) {
    journal_leave(&listener->reader);
}

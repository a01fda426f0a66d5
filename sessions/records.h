// Small things that replicas share beside their sessions: records, which last, and notices, which
// do not. For the service's thread.
//
// A `done` is called once, never before its call has returned (unless there is no memory), and at
// the latest within service_destroy. What it is given lasts until it returns.
#pragma once

#include "sessions/service.h"
#include "sessions/store/journal.h"

enum { RECORD_MAX_BYTES = 256 << 10, NOTICE_MAX_BYTES = 256 << 10 };

// A record or a notice. Its name has up to SERVICE_MAX_NAME bytes.
struct record {
    const char *owner, *name;
    const void *bytes; // as handed out, a NUL follows them
    size_t size;
    int64_t version; // above that of all that was written or sent before it
};

// Writes a record, or deletes it if its size is 0. Fails with STATUS_CONFLICT unless its `version`
// is the stored one, 0 if there is none, or STORE_ANY_VERSION; and with STATUS_TOO_LARGE if the
// owner would have more than `max_count`. `done` gets the new version.
void records_write(struct service *service, const struct record *record, int max_count,
                   void (*done)(const struct status *status, int64_t version, void *context),
                   void *context);

// Reads the owner's records whose names begin with `prefix`, oldest version first.
void records_list(struct service *service, const char *owner, const char *prefix,
                  void (*done)(const struct status *status, const struct record *records,
                               size_t count, void *context),
                  void *context);

// The topic of the notice that each write sends. It has the record's owner, name and new version.
#define NOTICE_RECORD "record"

// Sends a notice to every process on the store, this one included. A topic is one word. It is lost
// if the store is out of reach, or if it is larger than NOTICE_MAX_BYTES.
void notice_send(struct service *service, const char *topic, const struct record *notice);

// Makes a write send one if it succeeds, under its own key.
void notice_attach(struct store_op *op, const char *topic);

struct notice_listener {
    const char *topic;
    // `notice` is NULL if some may have been missed. A process that has just started also hears
    // the last ones from before.
    void (*heard)(const struct record *notice, void *context);
    void *context;
    struct journal_reader reader; // private
};

// Borrows the listener until notice_unlisten or service_destroy.
void notice_listen(struct service *service, struct notice_listener *listener);
void notice_unlisten(struct notice_listener *listener);

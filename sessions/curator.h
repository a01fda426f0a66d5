// Keeps one owner's taught classes in step with the store. For the loop's thread.
//
// The store has a record for each example, and one for the labels, which hands out the ids. When
// any process has changed them, the owner's next request waits while they are read and fitted
// again.
#pragma once

#include "sessions/ticket.h"

#define CURATOR_LABELS_RECORD "classes/labels"
#define CURATOR_EXAMPLE_PREFIX "classes/example/"

enum { CURATOR_LABELS_VERSION = 1 };

// All but `changes` and `changing` is read-only to others, and holds still only within a callback.
struct curator {
    struct service *service;
    struct account *account;
    json_t *labels; // a list, by id; forgotten ones stay
    int64_t labels_version;
    int last_example_id;
    struct specimen *specimens[SERVICE_MAX_EXAMPLES]; // by rising id
    int specimen_count;

    struct ticket_list changes; // teaching.c makes them one at a time
    bool changing;

    json_t *texts; // every label that a catalog has pointed to
    bool stale, reading, unfitted;
    struct ticket_list waiting, served; // for the next reading, and for the one under way
    struct catalog *fitted;             // on its way from a worker
    int restudied;                      // in this reading
};

void curators_listen(struct service *service);
void curator_destroy(struct curator *curator);

// Opens the account of ticket->key.owner, and calls `then`, perhaps at once, when the ticket has
// the owner's catalog or has failed. Tickets keep their order. With `afresh` the store is asked
// anyway.
void curator_await(struct ticket *ticket, bool afresh, void (*then)(struct ticket *));

// Reads the owner's classes from the store, and answers with no more than a status.
void curator_refresh(struct service *service, const char *owner, struct reply_to to);

// Whether this process has the owner's classes, and has heard of no change to them since.
bool curator_is_current(const struct service *service, const char *owner);

// The owner's model as this process last knew it, until the next turn of the loop.
const struct engine_info *curator_model(const struct service *service, const char *owner);

// Writes an example's record; or, with no specimen, deletes it. `done` is as in records_write.
void curator_store(struct curator *curator, int id, const struct specimen *specimen,
                   int64_t version,
                   void (*done)(const struct status *status, int64_t version, void *context),
                   void *context);

// The service's insides. A ticket is one request on its way from service.c to its reply. Everything
// belongs to the loop's thread, apart from a ticket that is away at a worker.
#pragma once

#include "sessions/account.h"
#include "sessions/recall.h"
#include "sessions/records.h"
#include "sessions/state.h"
#include "sessions/tracking/thumbnails.h"
#include "sessions/upkeep.h"
#include "sessions/values/catalog.h"

TAILQ_HEAD(ticket_list, ticket);

struct service {
    struct engine *engine;
    const char *replay;
    enum preset preset;
    const struct engine_info *model;
    struct service_limits limits;
    struct source_keeper sources;
    struct store *store;
    struct journal *journal;
    struct events *events;
    struct upkeep upkeep;
    struct workers *pool;    // prepares and tracks frames
    struct workers *batcher; // runs the engine
    struct accounts accounts;

    void *sessions_by_key; // those that have work, as a tree for tsearch
    LIST_HEAD(, session) sessions;
    uv_timer_t timer; // runs while there are any
    LIST_HEAD(, service_lock) locks;
    LIST_HEAD(, viewer) viewers;
    struct thumbnails thumbnails;
    struct notice_listener record_listener, picture_listeners[2];
    struct ticket_list asking; // for the picture of a track, of other replicas

    struct statistics statistics;
    size_t bytes_in_flight;
    size_t recalled_bytes; // of those, what sessions keep of their last frames
    int unanswered;
    bool draining, checking_drained, caught_up;
    void (*drained)(void *context); // NULL once it has been called
    void *drained_context;
    struct task drain_check;
    struct journal_waiter last_read;
};

enum ticket_kind { TICKET_FRAME, TICKET_IMAGE, TICKET_PUT, TICKET_DELETE, TICKET_READ };

enum frame_stage {
    FRAME_NEW,
    FRAME_HASHING,   // away
    FRAME_PREPARING, // away
    FRAME_PREPARED,  // it waits for the gate to be done with the frame before
    FRAME_GATING,    // away
    FRAME_READY,     // under `rovis`, it waits for the track queries that the frame before leaves
    FRAME_QUEUED,    // away: at the batcher, or in the engine
    FRAME_DETECTED,  // it has its instances, or is to be carried
};

struct ticket {
    struct service *service;
    enum ticket_kind kind;
    struct store_key key;
    const struct service_lock *lock; // that its writer showed, or NULL
    struct reply_to to;
    struct reply reply;
    size_t charge; // its share of the bytes in flight

    struct account *account;         // its owner's; NULL before batcher_admit or curator_await
    struct catalog *catalog;         // held; NULL until the account has one
    const struct engine_info *model; // the catalog's, or else the service's
    bool afresh;                     // see curator_await

    struct task task;
    void (*work)(struct ticket *ticket); // on the pool
    void (*then)(struct ticket *ticket); // on the loop, after the pool, the engine or the store
    struct store_op op;

    struct session *session;
    TAILQ_ENTRY(ticket) link; // in the session's line, or among its held frames
    int64_t track_id;         // of a thumbnail that is asked for, or a track that is named
    json_t *changes;          // of a PUT, or of the one that this depends on
    struct buffer imported;   // of a PUT that replaces the session: a state
    struct state next;        // what the session becomes if the commit succeeds

    // Of a frame or an image.
    size_t account_charge;
    enum frame_stage stage;
    struct image_source source;
    struct image_info info;
    struct order_claim claim;
    bool from_source;
    const bool *withdrawn;
    bool restarts;              // it is expected to begin a new numbering
    struct order_step foreseen; // the place that it is expected to get; for the loop alone
    bool has_digest;
    struct digest digest;
    struct options options; // as they were when it was prepared
    struct image input;
    size_t input_charge; // the part of `charge` that preparing it added
    struct frame_recall recall;
    struct inquiry inquiry;
    struct store_record inquired; // of the state that the inquiry came from
    struct engine_job job;
    double arrived_ms; // on the steady clock
    struct result_timing timing;
    struct thumbnails cuts; // kept if the commit succeeds

    // Of teaching.
    struct lesson_plan *plan;
    struct specimen *studied; // the last that batcher_study was given
    struct study_hall *hall;  // while that is under way
    struct naming {
        int64_t epoch;
        int class_id;
    } naming; // of a PUT with a track_id
};

// Answers with STATUS_NO_MEMORY at once, and returns NULL, if there is no memory.
struct ticket *ticket_create(struct service *service, enum ticket_kind kind, struct reply_to to);

static inline bool ticket_has_failed(const struct ticket *ticket) {
    return ticket->reply.status.code != STATUS_OK;
}

// Takes up the owner's latest catalog. ticket_work does so too. Not for a ticket that is away.
void ticket_update_model(struct ticket *ticket);

// Reads what STORE_LOAD found into ticket->next, or fails the ticket. Safe on a worker.
bool ticket_decode_loaded(struct ticket *ticket);

// Adds to the ticket's bytes in flight, or fails it.
bool ticket_reserve(struct ticket *ticket, size_t bytes);

// Calls `work` on the pool and `then` on the loop. Urgent work goes first: it ends a ticket rather
// than beginning one.
void ticket_work(struct ticket *ticket, bool urgent, void (*work)(struct ticket *),
                 void (*then)(struct ticket *));

// Submits ticket->op, whose other fields the caller has set, and calls `then`.
void ticket_store(struct ticket *ticket, enum store_verb verb, void (*then)(struct ticket *));

// Fails the ticket with the store's reason.
void ticket_fail_store(struct ticket *ticket, const struct status *status);

void reply_fail_draining(struct reply *reply);

// Takes one from `unanswered`.
void service_count_answer(struct service *service);

// Sends ticket->reply on a later turn of the loop, and then frees the ticket.
void ticket_answer(struct ticket *ticket);

// What the pool runs.
void ticket_run_work(void *context, void *const *tickets, int count);

// A task's `done` that calls its ticket's `then`.
void ticket_resume(void *ticket);

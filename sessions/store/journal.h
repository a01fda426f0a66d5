// Follows the store's journal, and hands each new entry to those who read its lane. Every process
// sees every entry, its own too, in the same order. For the loop's thread.
#pragma once

#include "sessions/store/store.h"

// Its callbacks must not make another reader leave.
struct journal_reader {
    enum store_lane lane;
    void (*take)(const struct store_entry *entry, const char *bytes, void *context);
    // Entries were dropped before they could be read, or the whole store was `wiped`.
    void (*lose)(bool wiped, void *context);
    void *context;
    LIST_ENTRY(journal_reader) link; // private
};

struct journal_waiter {
    void (*done)(const struct status *status, void *context);
    void *context;
    uint64_t round; // private, as is the link; 0 unless it waits
    TAILQ_ENTRY(journal_waiter) link;
};

struct journal;

// It begins with all that the store still has.
struct journal *journal_create(struct store *store, struct status *status);

// Call it after store_close. Accepts NULL.
void journal_destroy(struct journal *journal);

void journal_join(struct journal *journal, struct journal_reader *reader);
void journal_leave(struct journal_reader *reader);

// Reads on now, rather than at its next look.
void journal_poll(struct journal *journal);

// Calls `done` once all that was posted before now has been handed out, or the store has failed.
void journal_catch_up(struct journal *journal, struct journal_waiter *waiter);

// Accepts one that does not wait.
void journal_stop_waiting(struct journal *journal, struct journal_waiter *waiter);

bool journal_is_awaited(const struct journal *journal);

// How far it has read.
const struct store_journal *journal_marks(const struct journal *journal);

// Posts an operation's `events` and `notice` under its key, and takes them over. While the store is
// out of reach they are lost.
void journal_post(struct journal *journal, struct store_op *content);

// A claim, through the store, to be the one process that does some work. It keeps asking for the
// lease, and renews it once it has it; a process that dies loses it within LEASE_LAPSE_MS. For the
// loop's thread.
#pragma once

#include "sessions/store/store.h"

enum { LEASE_LAPSE_MS = 6000 };

// What the store last said.
struct lease_news {
    struct status status; // STATUS_CONFLICT if another process has it
    bool held;            // it stays so for a while when the store is out of reach
    int64_t since;        // a serial of the journal, from when it was first asked for
    const char *note;     // its last holder's; empty if there is none or the store has failed
};

struct lease_terms {
    enum store_lease_kind kind;
    struct store_key key;
    // Whether to have it now; if not, it is only watched. NULL for always.
    bool (*wants)(void *context);
    // Gives the note to leave with each renewal, and at the end. May be NULL.
    void (*write_note)(struct buffer *note, void *context);
    // After each answer. It may end the lease.
    void (*heard)(const struct lease_news *news, void *context);
    void *context;
};

struct lease;

struct lease *lease_begin(struct store *store, const struct lease_terms *terms,
                          struct status *status);

// Gives it up; `heard` is not called again. `ended`, if not NULL, is called once the store has
// answered that.
void lease_end(struct lease *lease, void (*ended)(void *context));

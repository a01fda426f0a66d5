// What the service keeps for each owner: a lane at the engine, and what counts towards the owner's
// limits. Owners are the names of keys, so they are few, and an account is never closed. For the
// loop's thread.
#pragma once

#include "base/workers.h"
#include "sessions/service.h"

struct account {
    SLIST_ENTRY(account) link;
    char owner[SERVICE_MAX_NAME + 1];
    struct task_lane lane;
    uint64_t image_turn; // single images take turns as if they were one session
    size_t bytes;
    struct curator *curator; // NULL before the owner's first request
    struct catalog *catalog; // the curator's latest, or NULL
};

// Zeroed, it has no accounts and no limits.
struct accounts {
    struct limit_keeper keeper;
    SLIST_HEAD(, account) all;
};

void accounts_fini(struct accounts *accounts);

struct owner_limits accounts_limits(const struct accounts *accounts, const char *owner);

// NULL if the owner has none yet.
struct account *accounts_find(const struct accounts *accounts, const char *owner);

// NULL if there is no memory.
struct account *accounts_open(struct accounts *accounts, const char *owner);

// Fails with STATUS_QUEUE_FULL when there is no room now, and STATUS_TOO_LARGE when there never
// will be.
bool account_reserve(const struct accounts *accounts, struct account *account, size_t bytes,
                     struct status *status);

// Accepts NULL.
void account_release(struct account *account, size_t bytes);

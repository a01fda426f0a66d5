// Keeps a session for one writer, among all processes. Frames that do not show the lock, changes
// and deletions get STATUS_CONFLICT. For the service's thread.
#pragma once

#include "sessions/service.h"
#include "sessions/store/lease.h"

struct service_lock {
    struct store_key key;
    // service_drain waits for every lock, and calls this to ask for it back. It may unlock.
    void (*draining)(void *context);
    void *context;

    struct lease *lease; // private, as is the rest
    struct reply_to to;
    LIST_ENTRY(service_lock) link;
};

// Borrows `lock` until service_unlock, or leaves the reason in `refusal`. The answer then says
// whether the store agrees; unlock it either way.
bool service_lock(struct service *service, struct service_lock *lock, struct reply_to to,
                  struct reply *refusal);

// Accepts a lock that is not held.
void service_unlock(struct service *service, struct service_lock *lock);

// The lock that is held on a session, or NULL.
const struct service_lock *lock_find(const struct service *service, const struct store_key *key);

// Whether a writer who shows `lock`, or NULL, may change a session.
bool lock_admits(const struct service *service, const struct store_key *key,
                 const struct service_lock *lock, struct reply *refusal);

// Says that another writer has the session. Returns false.
bool lock_refuse(const struct store_key *key, struct reply *refusal);

// For service_drain.
void lock_recall_all(struct service *service);

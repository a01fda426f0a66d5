// There are as few locks as videos, so a list will do. Each counts as an unanswered request. This
// process's writers are refused here, on arrival, and those of others by the store, at their
// commit.
#include "sessions/lock.h"

#include "sessions/ticket.h"

const struct service_lock *lock_find(const struct service *service, const struct store_key *key) {
    const struct service_lock *held;
    LIST_FOREACH (held, &service->locks, link)
        if (store_key_compare(&held->key, key) == 0)
            return held;
    return NULL;
}

bool lock_refuse(const struct store_key *key, struct reply *refusal) {
    refusal->code = "session_busy";
    return FAIL(&refusal->status, STATUS_CONFLICT,
                "session \"%s\" is busy with a video; wait for its last line, or close its "
                "connection to stop it",
                key->id);
}

bool lock_admits(const struct service *service, const struct store_key *key,
                 const struct service_lock *lock, struct reply *refusal) {
    const struct service_lock *held = lock_find(service, key);
    return !held || held == lock || lock_refuse(key, refusal);
}

// Only the first answer matters. If the lease is lost later, the store refuses this writer too.
static void heard(const struct lease_news *news, void *context) {
    struct service_lock *lock = context;
    struct reply_to to = lock->to;
    struct reply reply = {.status = news->status, .code = "store_unavailable"};
    if (news->status.code == STATUS_CONFLICT)
        lock_refuse(&lock->key, &reply);
    lock->to.done = NULL;
    if (to.done)
        to.done(&reply, to.context);
}

bool service_lock(struct service *service, struct service_lock *lock, struct reply_to to,
                  struct reply *refusal) {
    if (service->draining) {
        reply_fail_draining(refusal);
        return false;
    }
    if (!lock_admits(service, &lock->key, NULL, refusal))
        return false;
    struct lease_terms terms = {LEASE_VIDEO, lock->key, .heard = heard, .context = lock};
    lock->to = to;
    lock->lease = lease_begin(service->store, &terms, &refusal->status);
    if (!lock->lease)
        return false;
    LIST_INSERT_HEAD(&service->locks, lock, link);
    service->unanswered++;
    return true;
}

void service_unlock(struct service *service, struct service_lock *lock) {
    if (!lock->lease)
        return;
    lease_end(lock->lease, NULL);
    lock->lease = NULL;
    LIST_REMOVE(lock, link);
    service_count_answer(service);
}

void lock_recall_all(struct service *service) {
    for (struct service_lock *lock = LIST_FIRST(&service->locks), *next; lock; lock = next) {
        next = LIST_NEXT(lock, link);
        lock->draining(lock->context);
    }
}

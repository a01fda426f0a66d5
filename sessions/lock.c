// There are as few locks as videos, so a list will do. Each counts as an unanswered request.
#include "sessions/lock.h"

#include "sessions/ticket.h"

const struct service_lock *lock_find(const struct service *service, const struct store_key *key) {
    const struct service_lock *held;
    LIST_FOREACH (held, &service->locks, link)
        if (store_key_compare(&held->key, key) == 0)
            return held;
    return NULL;
}

bool lock_admits(const struct service *service, const struct store_key *key,
                 const struct service_lock *lock, struct reply *refusal) {
    const struct service_lock *held = lock_find(service, key);
    if (!held || held == lock)
        return true;
    refusal->code = "session_busy";
    return FAIL(&refusal->status, STATUS_CONFLICT,
                "session \"%s\" is busy with a video; wait for its last line, or close its "
                "connection to stop it",
                key->id);
}

bool service_lock(struct service *service, struct service_lock *lock, struct reply *refusal) {
    if (service->draining) {
        reply_fail_draining(refusal);
        return false;
    }
    if (!lock_admits(service, &lock->key, NULL, refusal))
        return false;
    lock->held = true;
    LIST_INSERT_HEAD(&service->locks, lock, link);
    service->unanswered++;
    return true;
}

void service_unlock(struct service *service, struct service_lock *lock) {
    if (!lock->held)
        return;
    lock->held = false;
    LIST_REMOVE(lock, link);
    service_count_answer(service);
}

void lock_recall_all(struct service *service) {
    for (struct service_lock *lock = LIST_FIRST(&service->locks), *next; lock; lock = next) {
        next = LIST_NEXT(lock, link);
        lock->draining(lock->context);
    }
}

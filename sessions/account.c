#include "sessions/account.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void accounts_fini(struct accounts *accounts) {
    for (struct account *account = SLIST_FIRST(&accounts->all), *next; account; account = next) {
        next = SLIST_NEXT(account, link);
        free(account);
    }
    SLIST_INIT(&accounts->all);
}

struct owner_limits accounts_limits(const struct accounts *accounts, const char *owner) {
    const struct limit_keeper *keeper = &accounts->keeper;
    return keeper->find ? keeper->find(keeper->context, owner) : (struct owner_limits){0};
}

struct account *accounts_find(const struct accounts *accounts, const char *owner) {
    struct account *account;
    SLIST_FOREACH (account, &accounts->all, link)
        if (strcmp(account->owner, owner) == 0)
            return account;
    return NULL;
}

struct account *accounts_open(struct accounts *accounts, const char *owner) {
    struct account *account = accounts_find(accounts, owner);
    if (account)
        return account;
    account = calloc(1, sizeof *account);
    if (!account)
        return NULL;
    snprintf(account->owner, sizeof account->owner, "%s", owner);
    SLIST_INSERT_HEAD(&accounts->all, account, link);
    return account;
}

bool account_reserve(const struct accounts *accounts, struct account *account, size_t bytes,
                     struct status *status) {
    size_t limit = accounts_limits(accounts, account->owner).max_bytes;
    if (limit > 0 && bytes > limit)
        return FAIL(status, STATUS_TOO_LARGE,
                    "decoded, this picture takes %zu bytes, and this key's limit is %zu", bytes,
                    limit);
    if (limit > 0 && account->bytes > limit - bytes)
        return FAIL(status, STATUS_QUEUE_FULL,
                    "this key has its limit of %zu bytes of pictures waiting; send again once one "
                    "is answered",
                    limit);
    account->bytes += bytes;
    return true;
}

void account_release(struct account *account, size_t bytes) {
    if (account)
        account->bytes -= bytes;
}

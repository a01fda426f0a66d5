// Keeps web pages out. Any page that a user opens can send requests to a daemon on their machine:
// directly, which shows in `Origin`, or by pointing its own name at this address (DNS rebinding),
// which shows in `Host`.
#pragma once

#include "base/status.h"

struct origin_policy {
    // Whether `Host` may be any IP address, or only a loopback one. An address cannot be rebound.
    bool any_address;
    // Or any name at all. That is safe where keys are asked for, since a page has none.
    bool any_name;
    // Served besides localhost: the name that it listens on, and those that a proxy passes on.
    const char *own_name;
    const char *const *names;
    int name_count;
    // The origins whose pages may use the daemon besides its own; "*" stands for all.
    const char *const *cors_origins;
    int cors_origin_count;
};

// Either header may be NULL: browsers always send `Host`, and `Origin` with anything that could
// change a session or be read by another site.
bool origin_check(const struct origin_policy *policy, const char *host, const char *origin,
                  struct status *status);

// Whether it is one of cors_origins.
bool origin_is_listed(const struct origin_policy *policy, const char *origin);

// Fails for a listed origin that is not written as browsers send it, and so could never match.
bool origin_check_policy(const struct origin_policy *policy, struct status *status);

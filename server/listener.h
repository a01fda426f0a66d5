// The listening socket, and what its address says about who can reach it.
#pragma once

#include <netinet/in.h>

#include "base/status.h"

struct listener {
    int socket; // not blocking; the caller's to close
    bool is_loopback;
    char url[INET6_ADDRSTRLEN + 48]; // with the port that was really given
};

// `host` is a name or an address of either family; port 0 takes any that is free. An address that
// other machines can reach is STATUS_FORBIDDEN without `allow_remote`, and is never bound.
bool listener_open(struct listener *listener, const char *host, int port, bool allow_remote,
                   struct status *status);

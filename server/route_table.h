// What a route is, and what the checks before its handler need to know of it.
#pragma once

#include "server/call.h"

enum route_trait {
    // Without one of these, the body must be empty.
    TAKES_JSON = 1 << 0,
    TAKES_IMAGE = 1 << 1,
    TAKES_VIDEO = 1 << 2,
    TAKES_STATE = 1 << 3,

    ANY_QUERY = 1 << 4, // the handler refuses the parameters that it does not know
    ANY_PHASE = 1 << 5, // answers while loading and draining too
    READINESS = 1 << 6, // fails once the daemon is told to stop, and while it has no store
    LIVENESS = 1 << 7,  // like readiness, fails once the device is lost, which only a restart cures

    // Who may ask.
    NEEDS_KEY = 0,      // and one that is not read-only, unless it is a GET
    PUBLIC = 1 << 8,    // needs nothing, and so must show nothing of any owner
    FOR_TOKEN = 1 << 9, // the token of session {id} will do, or any token if there is no {id}
    WRITES = 1 << 10,
    ONLY_READS = 1 << 11,
};

struct route {
    const char *method;
    const char *path; // a name in braces stands for one segment, and there may be two
    void (*handle)(const struct call *call);
    unsigned traits;
    const char *parameters[4]; // the only ones that its query may have, and then NULL
};

// The last has no method.
extern const struct route route_table[];

// The fixed limits of sessions and of teaching.
#pragma once

#include <stdint.h>

enum {
    SERVICE_MAX_NAME = 128,        // bytes in a session id, an owner or a restart token
    SERVICE_MAX_PAGE = 1000,       // sessions in one page of a list
    SERVICE_MAX_ENDED = 32,        // ended tracks that a session remembers
    SERVICE_RETRY_FRAMES = 8,      // how many of a session's last frames can be sent again
    SERVICE_GENERATED_TTL_S = 300, // the default ttl_s of a session with a generated id

    // Of what one owner teaches.
    SERVICE_MAX_LABEL = 64,    // bytes
    SERVICE_MAX_LABELS = 1000, // forgotten ones count, since they keep their ids
    SERVICE_MAX_EXAMPLES = 256,
    SERVICE_MAX_CLASS_EXAMPLES = 32,
};

// The highest frame number and time: the last integer that every JSON reader holds exactly.
#define SERVICE_MAX_NUMBER ((INT64_C(1) << 53) - 1)

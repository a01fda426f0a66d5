// What the service does unasked, once a second: it ends the sessions that have expired, and keeps
// the source keeper abreast of what other processes do. For the loop's thread.
#pragma once

#include "sessions/records.h"

// A write that gives a session a source, or changes or ends one that has one, sends this.
#define NOTICE_SOURCE "source"

struct upkeep {
    uv_timer_t timer;
    struct store_op expiry;
    bool expiring;
    struct journal_waiter start;
    struct notice_listener sources;
    bool follows_sources, doubts_sources;
};

// expiry.c: begins a round, unless the last is still under way.
void expiry_run(struct service *service);

// sources.c: looks at every source again if some news of them may have been lost.
void sources_run(struct service *service);

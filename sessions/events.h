// What has happened lately, in one history of bounded size that every subscriber reads at its own
// pace. A subscriber is only a place in that history, so a slow one holds no memory and delays
// nobody: it is told what it missed. For the loop's thread.
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/status.h"

enum event_type {
    EVENT_FRAME,
    EVENT_TRACK_STARTED,
    EVENT_TRACK_ENDED,
    EVENT_ZONE_ENTERED,
    EVENT_ZONE_LEFT,
    EVENT_ZONE_ALERT,
    EVENT_LINE_CROSSED,
    EVENT_SOURCE,
    EVENT_SESSION_ENDED,
    EVENT_MISSED, // never published: a subscriber gets it in the place of what it has lost
};

#define EVENT_BIT(type) (1u << (type))
enum { EVENTS_ALL = EVENT_BIT(EVENT_MISSED) - 1, EVENT_ID_SIZE = 40 };

const char *event_type_name(enum event_type type);

// Turns names with commas between them into a set of EVENT_BITs.
bool event_types_parse(const char *names, unsigned *types, struct status *status);

struct events;

// Frames may take half of `max_bytes`, and all other types the other half.
struct events *events_create(size_t max_bytes, struct status *status);

// Call it once nobody subscribes. Accepts NULL.
void events_destroy(struct events *events);

// Publishes {id, type, time, session} and the members of the object `fields`, which it takes over.
// With NULL, or no memory, subscribers miss the event.
void events_publish(struct events *events, const char *owner, const char *session,
                    enum event_type type, json_t *fields);

// The same for a frame's result as JSON, which names its session itself.
void events_publish_frame(struct events *events, const char *owner, const char *session,
                          const struct buffer *result);

// Texts are copied.
struct subscription {
    const char *owner, *session; // NULL for all
    unsigned types;              // EVENT_BITs
    const char *after;           // the id of the last event seen; NULL begins with the next one
    // There is something to read, where there may have been nothing. It is called in the middle
    // of publishing: it may read and unsubscribe, but must not publish or touch another subscriber.
    void (*wake)(void *context);
    void *context;
};

struct subscriber;

// Fails with STATUS_INVALID if `after` is no event's id.
struct subscriber *events_subscribe(struct events *events, const struct subscription *subscription,
                                    struct status *status);

// Accepts NULL.
void events_unsubscribe(struct subscriber *subscriber);

// Those that named this owner.
int events_count_subscribers(const struct events *events, const char *owner);

// Lasts until the next call of any function here.
struct event {
    enum event_type type;
    const char *id;    // NULL for EVENT_MISSED
    const char *json;  // on one line
    const char *owner; // NULL for EVENT_MISSED
};

// Takes the subscriber's next event. Returns false if there is none yet.
bool events_read(struct subscriber *subscriber, struct event *event);

// Whether events_read would give something other than EVENT_MISSED, at once or after that.
bool events_are_waiting(const struct subscriber *subscriber);

// The id of the latest event of any kind. To a subscriber that has read all of its own, it is the
// best `after` to come back with.
void events_latest_id(const struct events *events, char id[EVENT_ID_SIZE]);

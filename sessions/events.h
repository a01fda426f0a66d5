// What has happened lately, on any process that shares the store: a copy of its journal, of bounded
// size, that every subscriber reads at its own pace. A subscriber is only a place in that history,
// so a slow one holds no memory and delays nobody: it is told what it missed. For the loop's
// thread.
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
enum { EVENTS_ALL = EVENT_BIT(EVENT_MISSED) - 1, EVENT_ID_SIZE = 24 };

const char *event_type_name(enum event_type type);

// EVENT_MISSED if no type that is published has this name. Safe on any thread.
enum event_type event_type_find(const char *name, size_t length);

// Turns names with commas between them into a set of EVENT_BITs.
bool event_types_parse(const char *names, unsigned *types, struct status *status);

struct events;
struct journal;
struct store;
struct store_events;
struct store_key;

// Adds an event to those that a write will post. It will have {id, type, time, session} and the
// members of the object `fields`, which this takes over. NULL fails the lines. Safe on any thread.
void events_add(struct store_events *posted, const char *session, enum event_type type,
                json_t *fields);

struct events_config {
    struct store *store;
    struct journal *journal;
    size_t max_lane_bytes; // for frames, and as many again for all other types
    void (*session_ended)(const struct store_key *key, void *context);
    void *context;
};

struct events *events_create(const struct events_config *config, struct status *status);

// Call it once nobody subscribes. Accepts NULL.
void events_destroy(struct events *events);

// Posts an event that no write to its session goes with. It is lost if the store is out of reach.
void events_publish(struct events *events, const char *owner, const char *session,
                    enum event_type type, json_t *fields);

// Texts are copied.
struct subscription {
    const char *owner, *session; // NULL for all
    unsigned types;              // EVENT_BITs
    const char *after;           // the id of the last event seen; NULL begins with the next one
    // Called once, when the subscriber has its place, or cannot get one. It may unsubscribe.
    void (*placed)(const struct status *status, void *context);
    // There is something to read, where there may have been nothing. It is called in the middle
    // of publishing: it may read and unsubscribe, but must not publish or touch another subscriber.
    void (*wake)(void *context);
    void *context;
};

struct subscriber;

// Fails with STATUS_INVALID if `after` has not the form of an id. Frames are posted only while
// somebody subscribes to them, and for a minute after.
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

// The id for a serial of the journal.
void event_id_of(int64_t serial, char id[EVENT_ID_SIZE]);

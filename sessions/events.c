// The history is two queues, so that frames, which are large and many, cannot push out the rare
// events that people count on. A subscriber points at the next event that it wants in each.
//
// An id is a number drawn when the process starts, and the event's serial. So ids never repeat,
// and one from before a restart is known for what it is.
#include "sessions/events.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "sessions/json.h"
#include "sessions/session.h"

enum { LANE_FRAMES, LANE_OTHERS, LANE_COUNT, RUN_DIGITS = 16 };

static const char *const type_names[] = {
    [EVENT_FRAME] = "frame",
    [EVENT_TRACK_STARTED] = "track_started",
    [EVENT_TRACK_ENDED] = "track_ended",
    [EVENT_ZONE_ENTERED] = "zone_entered",
    [EVENT_ZONE_LEFT] = "zone_left",
    [EVENT_ZONE_ALERT] = "zone_alert",
    [EVENT_LINE_CROSSED] = "line_crossed",
    [EVENT_SOURCE] = "source",
    [EVENT_SESSION_ENDED] = "session_ended",
    [EVENT_MISSED] = "missed",
};

struct entry {
    STAILQ_ENTRY(entry) link;
    uint64_t serial;
    enum event_type type;
    size_t bytes;
    const char *owner, *session, *id, *json; // in `texts`
    char texts[];
};

struct subscriber {
    LIST_ENTRY(subscriber) link;
    struct store_key key; // a part that is empty matches all
    unsigned types;
    void (*wake)(void *context);
    void *context;

    struct entry *next[LANE_COUNT];
    const char *gap;   // why it has missed events, or NULL
    int64_t gap_count; // how many; -1 if that is not known
    char notice[96];
};

struct events {
    uint64_t run, serial;
    size_t max_lane_bytes;
    bool keeps_frames; // not before somebody has asked for them
    struct lane {
        STAILQ_HEAD(, entry) entries;
        size_t bytes;
        uint64_t last_dropped; // a serial
    } lanes[LANE_COUNT];
    LIST_HEAD(, subscriber) subscribers;
};

const char *event_type_name(enum event_type type) {
    return type_names[type];
}

static bool fail_type(const char *name, size_t length, struct status *status) {
    struct buffer known = {0};
    for (int type = 0; type < EVENT_MISSED; type++)
        buffer_printf(&known, "%s%s", type > 0 ? ", " : "", type_names[type]);
    FAIL(status, STATUS_INVALID, "types: unknown event type \"%.*s\"; the types are %s",
         (int)MIN(length, 64), name, known.failed ? "in the manual" : (char *)known.data);
    buffer_fini(&known);
    return false;
}

bool event_types_parse(const char *names, unsigned *types, struct status *status) {
    *types = 0;
    do {
        names += strspn(names, ", ");
        size_t length = strcspn(names, ", ");
        int type = 0;
        while (type < EVENT_MISSED &&
               (strncmp(type_names[type], names, length) != 0 || type_names[type][length]))
            type++;
        if (type == EVENT_MISSED)
            return fail_type(names, length, status);
        *types |= EVENT_BIT(type);
        names += length;
    } while (*names);
    return true;
}

struct events *events_create(size_t max_bytes, struct status *status) {
    uint64_t run = 0;
    if (!session_draw_random(&run, sizeof run, status))
        return NULL;
    struct events *events = calloc(1, sizeof *events);
    if (!events) {
        FAIL_MEMORY(status);
        return NULL;
    }
    events->run = run;
    events->max_lane_bytes = max_bytes / LANE_COUNT;
    for (int lane = 0; lane < LANE_COUNT; lane++)
        STAILQ_INIT(&events->lanes[lane].entries);
    return events;
}

static int lane_of(enum event_type type) {
    return type == EVENT_FRAME ? LANE_FRAMES : LANE_OTHERS;
}

static bool wants(const struct subscriber *subscriber, const struct entry *entry) {
    const struct store_key *key = &subscriber->key;
    return subscriber->types & EVENT_BIT(entry->type) &&
           (!key->id[0] || strcmp(key->id, entry->session) == 0) &&
           (!key->owner[0] || strcmp(key->owner, entry->owner) == 0);
}

static struct entry *first_wanted(const struct subscriber *subscriber, struct entry *entry) {
    while (entry && !wants(subscriber, entry))
        entry = STAILQ_NEXT(entry, link);
    return entry;
}

static void pass(struct subscriber *subscriber, const struct entry *entry) {
    subscriber->next[lane_of(entry->type)] = first_wanted(subscriber, STAILQ_NEXT(entry, link));
}

static void miss(struct subscriber *subscriber) {
    subscriber->gap = subscriber->gap ? subscriber->gap : "overflow";
    subscriber->gap_count += subscriber->gap_count >= 0;
}

static void drop_oldest(struct events *events, int lane_index) {
    struct lane *lane = &events->lanes[lane_index];
    struct entry *entry = STAILQ_FIRST(&lane->entries);
    struct subscriber *subscriber;
    LIST_FOREACH (subscriber, &events->subscribers, link) {
        if (subscriber->next[lane_index] == entry) {
            miss(subscriber);
            pass(subscriber, entry);
        }
    }
    STAILQ_REMOVE_HEAD(&lane->entries, link);
    lane->bytes -= entry->bytes;
    lane->last_dropped = MAX(lane->last_dropped, entry->serial);
    free(entry);
}

void events_destroy(struct events *events) {
    for (int lane = 0; events && lane < LANE_COUNT; lane++)
        while (!STAILQ_EMPTY(&events->lanes[lane].entries))
            drop_oldest(events, lane);
    free(events);
}

void events_latest_id(const struct events *events, char id[EVENT_ID_SIZE]) {
    snprintf(id, EVENT_ID_SIZE, "%0*" PRIx64 "-%" PRIu64, RUN_DIGITS, events->run, events->serial);
}

// Copies a text with its NUL, and moves `*place` past it.
static const char *keep(char **place, const char *text) {
    char *copy = *place;
    *place = stpcpy(copy, text) + 1;
    return copy;
}

// Makes the entry of the latest serial from a JSON object that has members. NULL without memory.
static struct entry *make_entry(const struct events *events, const struct entry *about,
                                const struct buffer *object) {
    char id[EVENT_ID_SIZE], now[JSON_TIME_SIZE], head[128];
    events_latest_id(events, id);
    json_format_time(clock_utc_ms(), now);
    snprintf(head, sizeof head, "{\"id\":\"%s\",\"type\":\"%s\",\"time\":\"%s\",", id,
             type_names[about->type], now);
    size_t bytes = sizeof *about + strlen(about->owner) + strlen(about->session) + strlen(id) + 3 +
                   strlen(head) + object->size;
    struct entry *entry = malloc(bytes);
    if (!entry)
        return NULL;
    char *place = entry->texts;
    *entry = (struct entry){.serial = events->serial, .type = about->type, .bytes = bytes};
    entry->owner = keep(&place, about->owner);
    entry->session = keep(&place, about->session);
    entry->id = keep(&place, id);
    entry->json = place;
    memcpy(stpcpy(place, head), object->data + 1, object->size); // from after "{" to the NUL
    return entry;
}

// `about` has only a type, an owner and a session. Without `object`, the event is lost.
static void append(struct events *events, const struct entry *about, const struct buffer *object) {
    int lane_index = lane_of(about->type);
    struct lane *lane = &events->lanes[lane_index];
    events->serial++;
    struct entry *entry = object ? make_entry(events, about, object) : NULL;
    if (entry) {
        while (lane->bytes > 0 && lane->bytes + entry->bytes > events->max_lane_bytes)
            drop_oldest(events, lane_index);
        STAILQ_INSERT_TAIL(&lane->entries, entry, link);
        lane->bytes += entry->bytes;
    } else {
        lane->last_dropped = events->serial;
    }
    for (struct subscriber *subscriber = LIST_FIRST(&events->subscribers), *next; subscriber;
         subscriber = next) {
        next = LIST_NEXT(subscriber, link);
        if (!wants(subscriber, about))
            continue;
        if (!entry)
            miss(subscriber);
        if (!subscriber->next[lane_index]) {
            subscriber->next[lane_index] = entry;
            subscriber->wake(subscriber->context);
        }
    }
}

void events_publish(struct events *events, const char *owner, const char *session,
                    enum event_type type, json_t *fields) {
    struct buffer text = {0};
    struct status no_memory;
    bool ok =
        json_write(json_join(json_pack("{s:s}", "session", session), fields), &text, &no_memory);
    append(events, &(struct entry){.type = type, .owner = owner, .session = session},
           ok ? &text : NULL);
    buffer_fini(&text);
}

void events_publish_frame(struct events *events, const char *owner, const char *session,
                          const struct buffer *result) {
    append(events, &(struct entry){.type = EVENT_FRAME, .owner = owner, .session = session},
           events->keeps_frames ? result : NULL);
}

static bool parse_id(const char *id, uint64_t *run, uint64_t *serial) {
    if (strspn(id, "0123456789abcdef") != RUN_DIGITS || id[RUN_DIGITS] != '-')
        return false;
    const char *digits = id + RUN_DIGITS + 1;
    *run = strtoull(id, NULL, 16);
    *serial = strtoull(digits, NULL, 10);
    return *digits && !digits[strspn(digits, "0123456789")];
}

// What is no longer in the history cannot be counted, and may have been of no interest.
static bool resume(struct events *events, struct subscriber *subscriber, const char *id,
                   struct status *status) {
    uint64_t run = 0, serial = 0;
    if (!parse_id(id, &run, &serial) || (run == events->run && serial > events->serial))
        return FAIL(status, STATUS_INVALID, "\"%.64s\" is not the id of an event", id);
    if (run != events->run) {
        subscriber->gap = "restart";
        serial = 0;
    }
    unsigned frames = EVENT_BIT(EVENT_FRAME);
    for (int lane = 0; lane < LANE_COUNT; lane++) {
        if (!(subscriber->types & (lane == LANE_FRAMES ? frames : ~frames)))
            continue;
        if (events->lanes[lane].last_dropped > serial)
            miss(subscriber);
        struct entry *entry = STAILQ_FIRST(&events->lanes[lane].entries);
        while (entry && entry->serial <= serial)
            entry = STAILQ_NEXT(entry, link);
        subscriber->next[lane] = first_wanted(subscriber, entry);
    }
    subscriber->gap_count = subscriber->gap ? -1 : 0;
    return true;
}

struct subscriber *events_subscribe(struct events *events, const struct subscription *subscription,
                                    struct status *status) {
    struct subscriber *subscriber = calloc(1, sizeof *subscriber);
    if (!subscriber) {
        FAIL_MEMORY(status);
        return NULL;
    }
    struct store_key *key = &subscriber->key;
    snprintf(key->owner, sizeof key->owner, "%s", subscription->owner ? subscription->owner : "");
    snprintf(key->id, sizeof key->id, "%s", subscription->session ? subscription->session : "");
    subscriber->types = subscription->types;
    subscriber->wake = subscription->wake;
    subscriber->context = subscription->context;
    if (subscription->after && !resume(events, subscriber, subscription->after, status)) {
        free(subscriber);
        return NULL;
    }
    events->keeps_frames |= (subscriber->types & EVENT_BIT(EVENT_FRAME)) != 0;
    LIST_INSERT_HEAD(&events->subscribers, subscriber, link);
    return subscriber;
}

void events_unsubscribe(struct subscriber *subscriber) {
    if (subscriber)
        LIST_REMOVE(subscriber, link);
    free(subscriber);
}

int events_count_subscribers(const struct events *events, const char *owner) {
    int count = 0;
    const struct subscriber *subscriber;
    LIST_FOREACH (subscriber, &events->subscribers, link)
        count += strcmp(subscriber->key.owner, owner) == 0;
    return count;
}

static struct event take_gap(struct subscriber *subscriber) {
    char count[24] = "null";
    if (subscriber->gap_count >= 0)
        snprintf(count, sizeof count, "%" PRId64, subscriber->gap_count);
    snprintf(subscriber->notice, sizeof subscriber->notice,
             "{\"type\":\"missed\",\"reason\":\"%s\",\"count\":%s}", subscriber->gap, count);
    subscriber->gap = NULL;
    subscriber->gap_count = 0;
    return (struct event){EVENT_MISSED, NULL, subscriber->notice, NULL};
}

bool events_read(struct subscriber *subscriber, struct event *event) {
    if (subscriber->gap) {
        *event = take_gap(subscriber);
        return true;
    }
    const struct entry *frame = subscriber->next[LANE_FRAMES];
    const struct entry *other = subscriber->next[LANE_OTHERS];
    const struct entry *entry = !frame || (other && other->serial < frame->serial) ? other : frame;
    if (!entry)
        return false;
    pass(subscriber, entry);
    *event = (struct event){entry->type, entry->id, entry->json, entry->owner};
    return true;
}

bool events_are_waiting(const struct subscriber *subscriber) {
    return subscriber->next[LANE_FRAMES] || subscriber->next[LANE_OTHERS];
}

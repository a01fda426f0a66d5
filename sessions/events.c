// The history is two queues, so that frames, which are large and many, cannot push out the rare
// events that people count on. A subscriber points at the next event that it wants in each.
//
// In the journal a frame is its result, and other events are lines: a type, a space and an object.
// An event's id is its serial, which also gives its time.
#include "sessions/events.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sessions/store/journal.h"
#include "sessions/store/lease.h"
#include "sessions/values/json.h"

enum { EVENT_LANES = LANE_FRAMES + 1, ID_DIGITS = 16 };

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
    int64_t serial;
    enum event_type type;
    size_t bytes;
    const char *owner, *session, *id, *json; // in `texts`
    char texts[];
};

struct subscriber {
    struct events *events;
    LIST_ENTRY(subscriber) link;
    struct store_key key;       // a part that is empty matches all
    struct subscription wishes; // without its texts
    int64_t after;              // or 0

    struct lease *frames; // has them posted
    int64_t frames_since;
    struct journal_waiter waiter;

    unsigned types; // none until it has its place
    struct entry *next[EVENT_LANES];
    const char *gap;   // why it has missed events, or NULL
    int64_t gap_count; // how many; -1 if that is not known
    char notice[96];
};

struct events {
    struct events_config config;
    struct lane {
        struct events *events;
        struct journal_reader reader;
        STAILQ_HEAD(, entry) entries;
        size_t bytes;
        int64_t last_dropped; // a serial
    } lanes[EVENT_LANES];
    LIST_HEAD(, subscriber) subscribers;
};

// ---- Types ----

const char *event_type_name(enum event_type type) {
    return type_names[type];
}

enum event_type event_type_find(const char *name, size_t length) {
    enum event_type type = 0;
    while (type < EVENT_MISSED &&
           (strncmp(type_names[type], name, length) != 0 || type_names[type][length]))
        type++;
    return type;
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
        enum event_type type = event_type_find(names, length);
        if (type == EVENT_MISSED)
            return fail_type(names, length, status);
        *types |= EVENT_BIT(type);
        names += length;
    } while (*names);
    return true;
}

// ---- Posting ----

void events_add(struct store_events *posted, const char *session, enum event_type type,
                json_t *fields) {
    struct status no_memory;
    json_t *object = json_join(json_pack("{s:s}", "session", session), fields);
    buffer_printf(&posted->lines, "%s ", type_names[type]);
    if (!json_write(object, &posted->lines, &no_memory))
        posted->lines.failed = true;
    buffer_append(&posted->lines, "\n", 1);
    posted->count++;
}

void events_publish(struct events *events, const char *owner, const char *session,
                    enum event_type type, json_t *fields) {
    struct store_op content = {.key = store_key_of(owner, session)};
    events_add(&content.events, session, type, fields);
    journal_post(events->config.journal, &content);
}

// ---- The history ----

static enum store_lane lane_of(enum event_type type) {
    return type == EVENT_FRAME ? LANE_FRAMES : LANE_EVENTS;
}

static bool wants_lane(const struct subscriber *subscriber, enum store_lane lane) {
    unsigned frames = EVENT_BIT(EVENT_FRAME);
    return subscriber->types & (lane == LANE_FRAMES ? frames : ~frames);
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

// What is no longer in the history cannot be counted, and may have been of no interest.
static void miss_some(struct subscriber *subscriber, bool wiped) {
    miss(subscriber);
    subscriber->gap = wiped ? "restart" : subscriber->gap;
    subscriber->gap_count = -1;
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

void event_id_of(int64_t serial, char id[EVENT_ID_SIZE]) {
    snprintf(id, EVENT_ID_SIZE, "%0*" PRId64, ID_DIGITS, serial);
}

void events_latest_id(const struct events *events, char id[EVENT_ID_SIZE]) {
    event_id_of(journal_marks(events->config.journal)->latest, id);
}

// Copies a text with its NUL, and moves `*place` past it.
static const char *keep(char **place, const char *text) {
    char *copy = *place;
    *place = stpcpy(copy, text) + 1;
    return copy;
}

// `about` has a serial, a type, an owner and a session. NULL without memory.
static struct entry *make_entry(const struct entry *about, const char *object, size_t size) {
    char id[EVENT_ID_SIZE], now[JSON_TIME_SIZE], head[128];
    event_id_of(about->serial, id);
    json_format_time(about->serial / 1000, now);
    snprintf(head, sizeof head, "{\"id\":\"%s\",\"type\":\"%s\",\"time\":\"%s\",", id,
             type_names[about->type], now);
    size_t bytes = sizeof *about + strlen(about->owner) + strlen(about->session) + strlen(id) + 3 +
                   strlen(head) + size;
    struct entry *entry = size > 0 ? malloc(bytes) : NULL;
    if (!entry)
        return NULL;
    char *place = entry->texts;
    *entry = (struct entry){.serial = about->serial, .type = about->type, .bytes = bytes};
    entry->owner = keep(&place, about->owner);
    entry->session = keep(&place, about->session);
    entry->id = keep(&place, id);
    entry->json = place;
    *(char *)mempcpy(stpcpy(place, head), object + 1, size - 1) = '\0'; // from after "{"
    return entry;
}

static void append(struct events *events, const struct entry *about, const char *object,
                   size_t size) {
    enum store_lane lane_index = lane_of(about->type);
    struct lane *lane = &events->lanes[lane_index];
    struct entry *entry = make_entry(about, object, size);
    if (entry) {
        while (lane->bytes > 0 && lane->bytes + entry->bytes > events->config.max_lane_bytes)
            drop_oldest(events, lane_index);
        STAILQ_INSERT_TAIL(&lane->entries, entry, link);
        lane->bytes += entry->bytes;
    } else {
        lane->last_dropped = about->serial;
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
            subscriber->wishes.wake(subscriber->wishes.context);
        }
    }
}

// A type that only a newer replica knows is passed over.
static void take(const struct store_entry *posted, const char *text, void *context) {
    struct events *events = ((struct lane *)context)->events;
    struct entry about = {.serial = posted->number,
                          .type = EVENT_FRAME,
                          .owner = posted->key.owner,
                          .session = posted->key.id};
    if (posted->lane == LANE_FRAMES) {
        append(events, &about, text, posted->size);
        return;
    }
    for (const char *end = text; (end = strchr(end, '\n')); end++)
        about.serial--;
    for (const char *end; (end = strchr(text, '\n')); text = end + 1) {
        const char *object = text + strcspn(text, "{\n");
        about.serial++;
        about.type = event_type_find(text, strcspn(text, " "));
        if (about.type != EVENT_MISSED)
            append(events, &about, object, (size_t)(end - object));
        if (about.type == EVENT_SESSION_ENDED)
            events->config.session_ended(&posted->key, events->config.context);
    }
}

static void lose(bool wiped, void *context) {
    struct lane *lane = context;
    enum store_lane index = lane->reader.lane;
    lane->last_dropped =
        MAX(lane->last_dropped, journal_marks(lane->events->config.journal)->dropped[index]);
    for (struct subscriber *subscriber = LIST_FIRST(&lane->events->subscribers), *next; subscriber;
         subscriber = next) {
        next = LIST_NEXT(subscriber, link);
        // A wipe is told to both lanes, and once is enough.
        if (wiped ? subscriber->types && index == LANE_EVENTS : wants_lane(subscriber, index)) {
            miss_some(subscriber, wiped);
            subscriber->wishes.wake(subscriber->wishes.context);
        }
    }
}

struct events *events_create(const struct events_config *config, struct status *status) {
    struct events *events = calloc(1, sizeof *events);
    if (!events) {
        FAIL_MEMORY(status);
        return NULL;
    }
    events->config = *config;
    for (int index = 0; index < EVENT_LANES; index++) {
        struct lane *lane = &events->lanes[index];
        *lane = (struct lane){events, .reader = {index, take, lose, .context = lane}};
        STAILQ_INIT(&lane->entries);
        journal_join(config->journal, &lane->reader);
    }
    return events;
}

void events_destroy(struct events *events) {
    for (int lane = 0; events && lane < EVENT_LANES; lane++)
        while (!STAILQ_EMPTY(&events->lanes[lane].entries))
            drop_oldest(events, lane);
    free(events);
}

// ---- Subscribers ----

// An id from before the journal, or beyond it, is another store's, or one that this store has lost.
static void resume(struct subscriber *subscriber) {
    const struct events *events = subscriber->events;
    const struct store_journal *marks = journal_marks(events->config.journal);
    int64_t after = subscriber->after;
    if (after < marks->born || after > marks->latest)
        miss_some(subscriber, true);
    if (after < subscriber->frames_since)
        miss_some(subscriber, false);
    for (int lane = 0; lane < EVENT_LANES; lane++) {
        if (!wants_lane(subscriber, lane))
            continue;
        if (events->lanes[lane].last_dropped > after)
            miss_some(subscriber, false);
        struct entry *entry = STAILQ_FIRST(&events->lanes[lane].entries);
        while (entry && entry->serial <= after)
            entry = STAILQ_NEXT(entry, link);
        subscriber->next[lane] = first_wanted(subscriber, entry);
    }
}

static void place(const struct status *status, void *context) {
    struct subscriber *subscriber = context;
    subscriber->types = status->code == STATUS_OK ? subscriber->wishes.types : 0;
    if (subscriber->types && subscriber->after > 0)
        resume(subscriber);
    subscriber->wishes.placed(status, subscriber->wishes.context);
}

// If the lease begins anew, it had lapsed, and frames were not posted meanwhile.
static void on_frames_leased(const struct lease_news *news, void *context) {
    struct subscriber *subscriber = context;
    int64_t since = subscriber->frames_since;
    subscriber->frames_since = news->since;
    if (since == 0 && !news->held) {
        place(&news->status, subscriber);
    } else if (since == 0) {
        journal_catch_up(subscriber->events->config.journal, &subscriber->waiter);
    } else if (since != news->since && subscriber->types) {
        miss_some(subscriber, false);
        subscriber->wishes.wake(subscriber->wishes.context);
    }
}

struct subscriber *events_subscribe(struct events *events, const struct subscription *subscription,
                                    struct status *status) {
    const char *after = subscription->after;
    if (after && (strspn(after, "0123456789") != ID_DIGITS || after[ID_DIGITS])) {
        FAIL(status, STATUS_INVALID, "\"%.64s\" is not the id of an event", after);
        return NULL;
    }
    struct subscriber *subscriber = malloc(sizeof *subscriber);
    if (!subscriber) {
        FAIL_MEMORY(status);
        return NULL;
    }
    *subscriber = (struct subscriber){
        .events = events,
        .key = store_key_of(subscription->owner, subscription->session),
        .wishes = *subscription,
        .after = after ? MAX(strtoll(after, NULL, 10), 1) : 0,
        .waiter = {place, .context = subscriber},
    };
    LIST_INSERT_HEAD(&events->subscribers, subscriber, link);
    if (!(subscription->types & EVENT_BIT(EVENT_FRAME))) {
        journal_catch_up(events->config.journal, &subscriber->waiter);
        return subscriber;
    }
    struct lease_terms terms = {LEASE_FRAMES, subscriber->key, .heard = on_frames_leased,
                                .context = subscriber};
    subscriber->frames = lease_begin(events->config.store, &terms, status);
    if (subscriber->frames)
        return subscriber;
    events_unsubscribe(subscriber);
    return NULL;
}

void events_unsubscribe(struct subscriber *subscriber) {
    if (!subscriber)
        return;
    if (subscriber->frames)
        lease_end(subscriber->frames, NULL);
    journal_stop_waiting(subscriber->events->config.journal, &subscriber->waiter);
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
    const struct entry *other = subscriber->next[LANE_EVENTS];
    const struct entry *entry = !frame || (other && other->serial < frame->serial) ? other : frame;
    if (!entry)
        return false;
    pass(subscriber, entry);
    *event = (struct event){entry->type, entry->id, entry->json, entry->owner};
    return true;
}

bool events_are_waiting(const struct subscriber *subscriber) {
    return subscriber->next[LANE_FRAMES] || subscriber->next[LANE_EVENTS];
}

// Server-sent events. A feed copies events from the history to its stream only while there is room,
// so the history alone absorbs a slow reader.
#include <stdlib.h>

#include "server/handlers.h"
#include "server/stream.h"

enum { BACKLOG_BYTES = 16 << 10 };

struct feed {
    struct request *request;
    const struct api *api;
    unsigned types;   // as asked for
    bool one_session; // it ends with that session
    struct store_key key;
    struct subscriber *subscriber;
    struct stream *stream; // NULL until the session has been looked up, and after its end
    uv_timer_t heartbeat;
};

static void release(uv_handle_t *heartbeat) {
    free(heartbeat->data);
}

static void discard(struct feed *feed) {
    events_unsubscribe(feed->subscriber);
    uv_close((uv_handle_t *)&feed->heartbeat, release);
}

// A message without data moves a client's Last-Event-ID and does nothing else. So one that has
// heard nothing for hours still comes back with an id that the history reaches.
static void write_place(const struct feed *feed, struct buffer *text) {
    char id[EVENT_ID_SIZE];
    events_latest_id(service_events(feed->api->service), id);
    buffer_printf(text, ": heartbeat\nid: %s\n\n", id);
}

static void write_event(const struct feed *feed, const struct event *event, struct buffer *text) {
    if (event->id)
        buffer_printf(text, "id: %s\n", event->id);
    if (event->type == EVENT_MISSED || feed->types & EVENT_BIT(event->type))
        buffer_printf(text, "event: %s\ndata: %s\n", event_type_name(event->type), event->json);
    buffer_append(text, "\n", 1);
}

static void end(void *context) {
    struct feed *feed = context;
    stream_end(feed->stream, NULL, 0);
    feed->stream = NULL;
    discard(feed);
}

// Sends what there is room for, and then a heartbeat if `beat` is set and nothing is left.
static void pump(struct feed *feed, bool beat) {
    for (bool more = true; more && feed->stream && stream_has_room(feed->stream);) {
        struct buffer text = {0};
        struct event event;
        more = events_read(feed->subscriber, &event);
        if (more)
            write_event(feed, &event, &text);
        else if (beat)
            write_place(feed, &text);
        if (text.size > 0 && !text.failed)
            stream_write(feed->stream, text.data, text.size);
        if (text.failed || (more && feed->one_session && event.type == EVENT_SESSION_ENDED))
            end(feed);
        buffer_fini(&text);
    }
}

static void on_ready(void *feed) {
    pump(feed, false);
}

static void on_heartbeat(uv_timer_t *timer) {
    pump(timer->data, true);
}

static void begin(struct feed *feed) {
    feed->stream = stream_open(feed->request, "text/event-stream",
                               (struct stream_writer){BACKLOG_BYTES, on_ready, end, feed});
    if (!feed->stream) {
        discard(feed);
        return;
    }
    uint64_t period_ms = feed->api->config->heartbeat_ms;
    uv_timer_start(&feed->heartbeat, on_heartbeat, period_ms, period_ms);
    pump(feed, true);
}

// A client that comes back to a session that has ended meanwhile still gets its last events.
static void on_looked_up(struct reply *reply, void *context) {
    struct feed *feed = context;
    enum status_code code = reply->status.code;
    bool is_gone = code == STATUS_NOT_FOUND || code == STATUS_EXPIRED;
    if ((is_gone && events_are_waiting(feed->subscriber)) || reply_check(reply, feed->request))
        begin(feed);
    else
        discard(feed);
}

static void on_placed(const struct status *status, void *context) {
    struct feed *feed = context;
    if (status->code == STATUS_OK && feed->one_session)
        service_get(feed->api->service, feed->key.owner, feed->key.id,
                    (struct reply_to){on_looked_up, feed});
    else
        on_looked_up(&(struct reply){.status = *status, .code = "store_unavailable"}, feed);
}

// The header wins, since a browser that reconnects sends its first URL again.
static bool read_wishes(const struct call *call, struct subscription *wishes,
                        struct status *status) {
    const char *after = request_header(call->request, "Last-Event-ID");
    if (!after || !*after)
        after = call_parameter(call, "last_event_id");
    wishes->after = after && *after ? after : NULL;
    const char *types = call_parameter(call, "types");
    return !types || event_types_parse(types, &wishes->types, status);
}

static bool subscribe(struct feed *feed, const struct call *call, struct status *status) {
    struct subscription wishes = {call->owner,         call->id,         EVENTS_ALL,
                                  .placed = on_placed, .wake = on_ready, .context = feed};
    if (!read_wishes(call, &wishes, status))
        return false;
    feed->types = wishes.types;
    wishes.types |= feed->one_session ? EVENT_BIT(EVENT_SESSION_ENDED) : 0;
    feed->subscriber = events_subscribe(service_events(call->api->service), &wishes, status);
    return feed->subscriber || FAIL_AT(status, "Last-Event-ID");
}

void handle_events(const struct call *call) {
    const struct api *api = call->api;
    if (events_count_subscribers(service_events(api->service), call->owner) >=
        api->config->max_subscribers) {
        problem_refuse(call->request, STATUS_UNAVAILABLE, "too_many_subscribers",
                       "the limit of %d event streams is reached; close one, or raise "
                       "--max-subscribers",
                       api->config->max_subscribers);
        return;
    }
    struct feed *feed = call_allocate(call, sizeof *feed);
    if (!feed)
        return;
    *feed = (struct feed){.request = call->request,
                          .api = api,
                          .one_session = call->id != NULL,
                          .key = call_key(call)};
    uv_timer_init(api->loop, &feed->heartbeat);
    feed->heartbeat.data = feed;

    struct status status;
    if (call->id && !service_check_id(call->id, &status))
        call_refuse(call, &status, "invalid_session_id");
    else if (!subscribe(feed, call, &status))
        call_refuse_invalid(call, &status, "invalid_parameter");
    if (!feed->subscriber)
        discard(feed);
}

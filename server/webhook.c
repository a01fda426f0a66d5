// libcurl says which sockets and which time to wait for, and the loop does the waiting. An event is
// tried again while the receiver may only be down or busy; one that it refuses is dropped, or it
// would block all those behind it.
#include "server/webhook.h"

#include <curl/curl.h>
#include <libavutil/crc.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/macros.h"
#include "base/version.h"
#include "proto/download.h"
#include "sessions/store/lease.h"

enum {
    POST_TIMEOUT_MS = 10000,
    FIRST_PAUSE_MS = 250,
    LONGEST_PAUSE_MS = 30000,
    MAX_ATTEMPTS = 16, // which take about five minutes
    CLOSING_MS = 3000,
};

static const char MISSED_ID[] = "\"missed\"";

struct webhook {
    struct events *events;
    struct lease *lease;
    struct subscriber *subscriber; // while it has the lease
    char done_id[EVENT_ID_SIZE];   // of the last event that was delivered or dropped
    CURLM *multi;
    CURL *curl; // one for all posts, which so share a connection
    struct curl_slist *headers;
    uv_timer_t curl_timer, pause, deadline;
    int holders; // those, and the lease

    bool busy; // with an event, which is on its way or waits for another attempt
    char id[EVENT_ID_SIZE];
    struct buffer body;
    int attempts;

    void (*closed)(void *context); // set by webhook_close
    void *closed_context;
};

bool webhook_check_url(const char *url, struct status *status) {
    CURLU *parsed = curl_url();
    char *scheme = NULL;
    bool ok = parsed && curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
              curl_url_get(parsed, CURLUPART_SCHEME, &scheme, 0) == CURLUE_OK &&
              (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0);
    curl_free(scheme);
    curl_url_cleanup(parsed);
    return ok || FAIL(status, STATUS_INVALID, "--webhook must be an http:// or https:// URL");
}

static void let_go(void *context) {
    struct webhook *webhook = context;
    if (--webhook->holders > 0)
        return;
    if (webhook->closed)
        webhook->closed(webhook->closed_context);
    free(webhook);
}

static void on_timer_closed(uv_handle_t *timer) {
    let_go(timer->data);
}

static void stop_posting(struct webhook *webhook) {
    events_unsubscribe(webhook->subscriber);
    webhook->subscriber = NULL;
    webhook->busy = false;
    uv_timer_stop(&webhook->pause);
    curl_multi_remove_handle(webhook->multi, webhook->curl);
}

static void destroy(struct webhook *webhook) {
    if (webhook->busy)
        log_warning("webhook: stopping with events that were not posted, from %s on", webhook->id);
    stop_posting(webhook);
    curl_easy_cleanup(webhook->curl);
    curl_multi_cleanup(webhook->multi);
    curl_slist_free_all(webhook->headers);
    buffer_fini(&webhook->body);
    if (webhook->lease)
        lease_end(webhook->lease, let_go);
    uv_close((uv_handle_t *)&webhook->curl_timer, on_timer_closed);
    uv_close((uv_handle_t *)&webhook->pause, on_timer_closed);
    uv_close((uv_handle_t *)&webhook->deadline, on_timer_closed);
}

static void attempt(uv_timer_t *pause) {
    struct webhook *webhook = pause->data;
    if (curl_multi_add_handle(webhook->multi, webhook->curl) != CURLM_OK) // no memory
        uv_timer_start(pause, attempt, LONGEST_PAUSE_MS, 0);
}

// One URL hears of every owner's sessions, so each event says whose it is. A name needs no
// escaping.
static bool set_body(struct webhook *webhook, const struct event *event) {
    struct buffer *body = &webhook->body;
    buffer_fini(body);
    if (event->owner)
        buffer_printf(body, "{\"owner\":\"%s\",%s", event->owner, event->json + 1);
    else
        buffer_printf(body, "%s", event->json);
    curl_easy_setopt(webhook->curl, CURLOPT_POSTFIELDS, body->data);
    return !body->failed;
}

static void post_next(void *context) {
    struct webhook *webhook = context;
    struct event event;
    if (webhook->busy || !events_read(webhook->subscriber, &event))
        return;
    if (event.type == EVENT_MISSED)
        log_warning("webhook: the receiver fell behind --event-history-bytes: %s", event.json);
    snprintf(webhook->id, sizeof webhook->id, "%s", event.id ? event.id : MISSED_ID);
    if (!set_body(webhook, &event)) {
        stop_posting(webhook); // until the lease is next heard of
        return;
    }
    webhook->busy = true;
    webhook->attempts = 0;
    attempt(&webhook->pause);
}

// Returns whether the event is done with, delivered or not.
static bool judge(struct webhook *webhook, CURLcode result) {
    long code = 0;
    curl_easy_getinfo(webhook->curl, CURLINFO_RESPONSE_CODE, &code);
    webhook->attempts++;
    if (code / 100 == 2) {
        if (webhook->attempts > 1)
            log_info("webhook: event %s went through at attempt %d", webhook->id,
                     webhook->attempts);
        return true;
    }
    char answer[32];
    snprintf(answer, sizeof answer, "status %ld", code);
    const char *cause = code > 0 ? answer : curl_easy_strerror(result);
    bool may_pass = code < 200 || code >= 500 || code == 408 || code == 429;
    if (!may_pass || webhook->attempts == MAX_ATTEMPTS) {
        log_warning("webhook: %s; dropping event %s", cause, webhook->id);
        return true;
    }
    if (webhook->attempts == 1)
        log_warning("webhook: %s; trying event %s again", cause, webhook->id);
    return false;
}

static uint64_t pause_ms(const struct webhook *webhook) {
    curl_off_t asked_s = 0;
    curl_easy_getinfo(webhook->curl, CURLINFO_RETRY_AFTER, &asked_s);
    double ms = MAX((double)(FIRST_PAUSE_MS << (webhook->attempts - 1)), (double)asked_s * 1000);
    return (uint64_t)MIN(ms, LONGEST_PAUSE_MS);
}

static void drive(struct webhook *webhook, curl_socket_t socket, int ready) {
    int count = 0;
    curl_multi_socket_action(webhook->multi, socket, ready, &count);
    const CURLMsg *message = curl_multi_info_read(webhook->multi, &count);
    if (!message)
        return;
    bool is_done = judge(webhook, message->data.result);
    curl_multi_remove_handle(webhook->multi, webhook->curl);
    if (is_done) {
        if (strcmp(webhook->id, MISSED_ID) != 0)
            memcpy(webhook->done_id, webhook->id, sizeof webhook->id);
        webhook->busy = false;
        post_next(webhook);
    } else {
        uv_timer_start(&webhook->pause, attempt, pause_ms(webhook), 0);
    }
    if (webhook->closed && !(is_done && webhook->busy))
        destroy(webhook);
}

static void on_curl_timer(uv_timer_t *timer) {
    drive(timer->data, CURL_SOCKET_TIMEOUT, 0);
}

static int set_curl_timer(CURLM *multi, long timeout_ms, void *context) {
    (void)multi;
    struct webhook *webhook = context;
    if (timeout_ms < 0)
        uv_timer_stop(&webhook->curl_timer);
    else // not at 0, which libuv would run again and again without a look at its sockets
        uv_timer_start(&webhook->curl_timer, on_curl_timer, (uint64_t)MAX(timeout_ms, 1), 0);
    return 0;
}

static void on_socket(uv_poll_t *poll, int error, int events) {
    uv_os_fd_t socket = -1;
    uv_fileno((uv_handle_t *)poll, &socket);
    drive(poll->data, socket,
          (error ? CURL_CSELECT_ERR : 0) | (events & UV_READABLE ? CURL_CSELECT_IN : 0) |
              (events & UV_WRITABLE ? CURL_CSELECT_OUT : 0));
}

static void release(uv_handle_t *poll) {
    free(poll);
}

// A socket that cannot be watched lets its post time out.
static int watch_socket(CURL *curl, curl_socket_t socket, int wish, void *context, void *slot) {
    (void)curl;
    struct webhook *webhook = context;
    uv_poll_t *poll = slot;
    if (wish == CURL_POLL_REMOVE) {
        if (poll)
            uv_close((uv_handle_t *)poll, release);
        return 0;
    }
    if (!poll) {
        poll = malloc(sizeof *poll);
        if (!poll || uv_poll_init_socket(webhook->pause.loop, poll, socket) != 0) {
            free(poll);
            return 0;
        }
        poll->data = webhook;
        curl_multi_assign(webhook->multi, socket, poll);
    }
    uv_poll_start(
        poll, (wish & CURL_POLL_IN ? UV_READABLE : 0) | (wish & CURL_POLL_OUT ? UV_WRITABLE : 0),
        on_socket);
    return 0;
}

static size_t ignore_body(char *bytes, size_t size, size_t count, void *context) {
    (void)bytes;
    (void)context;
    return size * count;
}

static bool configure(struct webhook *webhook, const char *url) {
    CURL *curl = webhook->curl = curl_easy_init();
    webhook->multi = curl_multi_init();
    webhook->headers = curl_slist_append(NULL, "Content-Type: application/json");
    if (!curl || !webhook->multi || !webhook->headers)
        return false;
    curl_multi_setopt(webhook->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(webhook->multi, CURLMOPT_SOCKETDATA, webhook);
    curl_multi_setopt(webhook->multi, CURLMOPT_TIMERFUNCTION, set_curl_timer);
    curl_multi_setopt(webhook->multi, CURLMOPT_TIMERDATA, webhook);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "visd/" VISD_VERSION);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, webhook->headers);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, ignore_body);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    // Or a post that times out would block the loop until its look-up of a name has ended.
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)POST_TIMEOUT_MS);
    download_trust_certificates(curl);
    return curl_easy_setopt(curl, CURLOPT_URL, url) == CURLE_OK;
}

static void write_note(struct buffer *note, void *context) {
    const struct webhook *webhook = context;
    buffer_printf(note, "%s", webhook->done_id);
}

static void on_placed(const struct status *status, void *webhook) {
    if (status->code == STATUS_OK)
        post_next(webhook);
    else
        stop_posting(webhook); // until the lease is next heard of
}

static void on_lease(const struct lease_news *news, void *context) {
    struct webhook *webhook = context;
    if (!news->held)
        stop_posting(webhook);
    if (webhook->subscriber || news->status.code != STATUS_OK)
        return;
    if (*news->note)
        snprintf(webhook->done_id, sizeof webhook->done_id, "%s", news->note);
    else
        event_id_of(news->since, webhook->done_id);
    struct subscription all_but_frames = {.types = EVENTS_ALL & ~EVENT_BIT(EVENT_FRAME),
                                          .after = webhook->done_id,
                                          .placed = on_placed,
                                          .wake = post_next,
                                          .context = webhook};
    struct status status;
    webhook->subscriber = events_subscribe(webhook->events, &all_but_frames, &status);
}

// The URL itself stays out of the store.
static bool claim(struct webhook *webhook, struct store *store, const char *url,
                  struct status *status) {
    struct lease_terms terms = {LEASE_WEBHOOK, .write_note = write_note, .heard = on_lease,
                                .context = webhook};
    snprintf(terms.key.id, sizeof terms.key.id, "%08x",
             av_crc(av_crc_get_table(AV_CRC_32_IEEE), 0, (const uint8_t *)url, strlen(url)));
    webhook->lease = lease_begin(store, &terms, status);
    webhook->holders += webhook->lease != NULL;
    return webhook->lease != NULL;
}

struct webhook *webhook_create(uv_loop_t *loop, struct service *service, const char *url,
                               struct status *status) {
    struct webhook *webhook = calloc(1, sizeof *webhook);
    if (!webhook) {
        FAIL_MEMORY(status);
        return NULL;
    }
    uv_timer_t *timers[] = {&webhook->curl_timer, &webhook->pause, &webhook->deadline};
    for (size_t i = 0; i < COUNT_OF(timers); i++) {
        uv_timer_init(loop, timers[i]);
        timers[i]->data = webhook;
        webhook->holders++;
    }
    webhook->events = service_events(service);
    if ((configure(webhook, url) || FAIL_MEMORY(status)) &&
        claim(webhook, service_store(service), url, status))
        return webhook;
    destroy(webhook);
    return NULL;
}

static void on_deadline(uv_timer_t *timer) {
    destroy(timer->data);
}

void webhook_close(struct webhook *webhook, double deadline_ms, void (*closed)(void *context),
                   void *context) {
    if (!webhook) {
        closed(context);
        return;
    }
    webhook->closed = closed;
    webhook->closed_context = context;
    double left_ms = webhook->busy ? deadline_ms - clock_steady_ms() : 0;
    uv_timer_start(&webhook->deadline, on_deadline, (uint64_t)CLAMP(left_ms, 0, CLOSING_MS), 0);
    if (uv_is_active((uv_handle_t *)&webhook->pause))
        uv_timer_start(&webhook->pause, attempt, 0, 0); // one last try
}

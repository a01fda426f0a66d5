// The sessions' options are the truth, and a feed follows them. It has one frame at the service at
// a time, and takes the camera's newest when that is answered. So the cameras get equal turns at
// the engine, nothing queues, and a frame that the engine has no time for is never converted.
//
// Every replica has a feed for every source, and the one that holds its lease has the camera. The
// lease's note is the camera's state, so any replica can tell that.
//
// The cameras file is applied as a client would apply it, by PUT and DELETE.
#include "server/cameras.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/redact.h"
#include "proto/camera.h"
#include "proto/json_parse.h"
#include "server/cameras_file.h"
#include "server/problem.h"
#include "sessions/store/lease.h"

struct feed {
    struct cameras *cameras;
    LIST_ENTRY(feed) link;
    char owner[SERVICE_MAX_NAME + 1], id[SERVICE_MAX_NAME + 1];
    char url[URL_SIZE]; // what the session asks for; empty for nothing
    struct camera_pace pace;
    bool promised;         // a PUT with a source is being committed
    struct status refusal; // why this process may not read `url`, if so
    bool refusal_is_told;

    struct lease *lease; // while there is a `url`
    enum { CLAIM_NONE, CLAIM_PENDING, CLAIM_OURS, CLAIM_THEIRS } claim;
    json_t *their_report; // if they have left one

    uv_async_t wake;
    struct camera *camera;
    bool outdated; // `camera` has been told to stop

    bool busy; // with a frame, which is on libuv's pool or at the service
    uv_work_t work;
    struct video_frame frame;
    struct status outcome; // of that frame
    bool was_failing;
};

struct cameras {
    struct cameras_config config;
    uv_loop_t *loop;
    struct service *service;
    const struct engine_info *model;
    json_t *listed; // the file as it was last applied, or NULL
    int unanswered; // requests made for the file
    LIST_HEAD(, feed) feeds;
    bool resumed, stopped;
};

static void advance(struct feed *feed);

// ---- One camera ----

static json_t *describe(const struct feed *feed, const struct camera_report *report) {
    static const char *const states[] = {[CAMERA_CONNECTING] = "connecting",
                                         [CAMERA_CONNECTED] = "connected",
                                         [CAMERA_DISCONNECTED] = "disconnected",
                                         [CAMERA_ENDED] = "stopped"};
    const char *state =
        feed->refusal.code == STATUS_FORBIDDEN ? "forbidden" : states[report->state];
    json_t *detail = report->cause.code != STATUS_OK ? json_from_bytes(report->cause.detail) : NULL;
    char url[URL_SIZE];
    redact_urls(feed->url, url, sizeof url);
    return json_pack("{s:s, s:s, s:o?, s:i, s:o?, s:I, s:I}", "url", url, "state", state, "detail",
                     detail, "attempt", report->attempt, "retry_in_ms",
                     report->attempt > 0 ? json_integer(report->retry_in_ms) : NULL, "frames_read",
                     (json_int_t)report->frames_read, "frames_dropped",
                     (json_int_t)report->frames_dropped);
}

static struct camera_report current_report(const struct feed *feed) {
    if (feed->refusal.code != STATUS_OK)
        return (struct camera_report){.state = CAMERA_ENDED, .cause = feed->refusal};
    return feed->camera && !feed->outdated ? camera_report(feed->camera)
                                           : (struct camera_report){.state = CAMERA_CONNECTING};
}

static void publish(const struct feed *feed, struct camera_report report) {
    events_publish(service_events(feed->cameras->service), feed->owner, feed->id, EVENT_SOURCE,
                   describe(feed, &report));
}

static void finish_frame(struct feed *feed) {
    bool is_failing = feed->outcome.code != STATUS_OK && !feed->outdated;
    if (is_failing && !feed->was_failing)
        log_warning("session \"%s\" is losing its camera's frames: %s", feed->id,
                    feed->outcome.detail);
    feed->was_failing = is_failing;
    image_fini(&feed->frame.image);
    feed->busy = false;
    advance(feed);
}

static void on_tracked(struct reply *reply, void *context) {
    struct feed *feed = context;
    feed->outcome = reply->status;
    finish_frame(feed);
}

static void take_frame(uv_work_t *work) {
    struct feed *feed = work->data;
    feed->outcome.code = STATUS_OK;
    camera_take(feed->camera, &feed->frame, &feed->outcome);
}

static void on_taken(uv_work_t *work, int cancelled) {
    (void)cancelled;
    struct feed *feed = work->data;
    if (feed->outdated || feed->outcome.code != STATUS_OK) {
        finish_frame(feed);
        return;
    }
    double age_ms = clock_steady_ms() - feed->frame.time_ms;
    struct frame_request request = {.image = image_as_source(&feed->frame.image),
                                    .has_time = true,
                                    .time_ms = (double)(clock_utc_ms() - (int64_t)age_ms),
                                    .from_source = true};
    service_frame(feed->cameras->service, feed->owner, feed->id, &request,
                  (struct reply_to){on_tracked, feed});
}

// On the camera's thread.
static void wake(void *feed) {
    uv_async_send(&((struct feed *)feed)->wake);
}

static void on_woken(uv_async_t *handle) {
    advance(handle->data);
}

static void start_camera(struct feed *feed) {
    const struct cameras *cameras = feed->cameras;
    // One thread, since each further one delays every frame by another.
    struct camera_config config = {
        .url = feed->url,
        .limits = {.threads = 1, .max_pixels = service_limits(cameras->service)->max_pixels},
        .pace = feed->pace,
        .timeout_ms = cameras->config.timeout_ms,
        .never_ends = true,
        .wake = wake,
        .context = feed};
    feed->camera = camera_create(&config, &feed->refusal);
    if (feed->camera)
        publish(feed, (struct camera_report){.state = CAMERA_CONNECTING});
    else
        log_error("session \"%s\": %s", feed->id, feed->refusal.detail);
}

static void release(uv_handle_t *handle) {
    free(handle->data);
}

// Does what can be done now. It may close the feed.
static void advance(struct feed *feed) {
    if (feed->outdated) {
        if (feed->busy || camera_report(feed->camera).state != CAMERA_ENDED)
            return;
        camera_destroy(feed->camera);
        feed->camera = NULL;
        feed->outdated = false;
    }
    if (!feed->url[0] && !feed->promised) {
        LIST_REMOVE(feed, link);
        uv_close((uv_handle_t *)&feed->wake, release);
        return;
    }
    if (!feed->camera && feed->claim == CLAIM_OURS && feed->refusal.code == STATUS_OK)
        start_camera(feed);
    if (!feed->camera)
        return;
    bool has_frame = camera_report(feed->camera).has_frame; // first, so that its news precedes it
    for (struct camera_report news; camera_next_news(feed->camera, &news);)
        publish(feed, news);
    if (has_frame && !feed->busy) {
        feed->busy = true;
        uv_queue_work(feed->cameras->loop, &feed->work, take_frame, on_taken);
    }
}

// ---- Following the sessions ----

// A session's entry in a cameras file, or NULL.
static json_t *find_listed(const json_t *listed, const char *owner, const char *id) {
    json_t *camera = json_object_get(listed, id);
    return camera && strcmp(cameras_file_owner(camera), owner) == 0 ? camera : NULL;
}

static bool is_listed(const struct cameras *cameras, const char *owner, const char *id,
                      const char *url) {
    const char *listed =
        json_string_value(json_object_get(find_listed(cameras->listed, owner, id), "source"));
    return listed && strcmp(listed, url) == 0;
}

static struct feed *find_feed(const struct cameras *cameras, const char *owner, const char *id) {
    struct feed *feed;
    LIST_FOREACH (feed, &cameras->feeds, link)
        if (strcmp(feed->id, id) == 0 && strcmp(feed->owner, owner) == 0)
            return feed;
    return NULL;
}

static struct feed *add_feed(struct cameras *cameras, const char *owner, const char *id) {
    struct feed *feed = calloc(1, sizeof *feed);
    if (!feed)
        return NULL;
    feed->cameras = cameras;
    snprintf(feed->owner, sizeof feed->owner, "%s", owner);
    snprintf(feed->id, sizeof feed->id, "%s", id);
    uv_async_init(cameras->loop, &feed->wake, on_woken);
    feed->wake.data = feed->work.data = feed;
    LIST_INSERT_HEAD(&cameras->feeds, feed, link);
    return feed;
}

static bool takes_a_place(const struct feed *feed) {
    bool may_start = feed && (feed->claim == CLAIM_PENDING || feed->claim == CLAIM_OURS) &&
                     feed->refusal.code == STATUS_OK;
    return may_start || (feed && (feed->camera || feed->promised));
}

// Those that have a thread or are about to, apart from the file's and those listed in `except`.
static int count_cameras(const struct cameras *cameras, const json_t *except) {
    int count = 0;
    const struct feed *feed;
    LIST_FOREACH (feed, &cameras->feeds, link)
        count += takes_a_place(feed) && !find_listed(cameras->listed, feed->owner, feed->id) &&
                 !find_listed(except, feed->owner, feed->id);
    return count;
}

static bool is_allowed(const struct cameras_config *config, const struct url *url) {
    for (int i = 0; i < config->prefix_count; i++)
        if (url_is_under(url, &config->prefixes[i]))
            return true;
    return false;
}

// The file's cameras are trusted, and have their places kept for them.
static bool check_source(const struct cameras *cameras, const char *owner, const char *id,
                         const char *text, struct status *status) {
    struct url url;
    if (is_listed(cameras, owner, id, text))
        return true;
    if (!url_parse(&url, text, status))
        return false;
    if (!is_allowed(&cameras->config, &url))
        return FAIL(status, STATUS_FORBIDDEN,
                    "the source, on %s://%s:%d, is under no prefix that visd was given with "
                    "--allow-source",
                    url.scheme, url.host, url.port);
    int count = count_cameras(cameras, NULL) + (int)json_object_size(cameras->listed);
    return count < cameras->config.max_count || takes_a_place(find_feed(cameras, owner, id)) ||
           FAIL(status, STATUS_UNAVAILABLE,
                "the limit of %d cameras is reached; delete one, or raise --max-cameras",
                cameras->config.max_count);
}

static void stop_camera(struct feed *feed, bool publishes) {
    if (!feed->camera || feed->outdated)
        return;
    struct camera_report last = camera_report(feed->camera);
    if (publishes)
        publish(feed, (struct camera_report){.state = CAMERA_ENDED,
                                             .frames_read = last.frames_read,
                                             .frames_dropped = last.frames_dropped});
    camera_stop(feed->camera);
    feed->outdated = true;
}

// A camera that is running goes on. For any other, a place may have come free, or been taken.
static bool may_read(void *context) {
    struct feed *feed = context;
    struct status refusal = {STATUS_OK};
    if (!feed->camera || feed->outdated)
        check_source(feed->cameras, feed->owner, feed->id, feed->url, &refusal);
    feed->refusal = refusal;
    feed->refusal_is_told &= refusal.code != STATUS_OK;
    return refusal.code == STATUS_OK;
}

static void write_note(struct buffer *note, void *context) {
    struct camera_report report = current_report(context);
    struct status no_memory;
    json_write(describe(context, &report), note, &no_memory);
}

static void on_lease(const struct lease_news *news, void *context) {
    struct feed *feed = context;
    bool is_elsewhere = news->status.code == STATUS_CONFLICT;
    json_decref(feed->their_report);
    feed->their_report = NULL;
    struct status no_memory; // which costs only this note
    if (is_elsewhere)
        json_parse(&feed->their_report, news->note, strlen(news->note), 0, NULL, &no_memory);
    if (feed->claim == CLAIM_OURS && !news->held && feed->camera)
        log_warning("session \"%s\" has lost the lease on its camera", feed->id);
    if (!news->held)
        stop_camera(feed, false);
    else
        may_read(feed);
    feed->claim = is_elsewhere ? CLAIM_THEIRS : CLAIM_NONE;
    feed->claim = news->held ? CLAIM_OURS : feed->claim;
    if (news->status.code == STATUS_OK && feed->refusal.code != STATUS_OK &&
        !feed->refusal_is_told) {
        feed->refusal_is_told = true;
        log_warning("session \"%s\" has no camera: %s", feed->id, feed->refusal.detail);
        publish(feed, current_report(feed));
    }
    advance(feed);
}

static void claim(struct feed *feed) {
    struct lease_terms terms = {
        LEASE_CAMERA, store_key_of(feed->owner, feed->id), may_read, write_note, on_lease, feed};
    feed->lease = lease_begin(service_store(feed->cameras->service), &terms, &feed->refusal);
    feed->claim = CLAIM_PENDING; // only now, since may_read must not find it in a place already
}

// `options` is NULL if there is no session. The caller then advances the feed.
static void follow(struct feed *feed, const struct options *options) {
    const char *url = options ? options->source : "";
    if (options)
        feed->pace = (struct camera_pace){options->max_fps, options->mode == MODE_ORDERED};
    if (feed->camera)
        camera_set_pace(feed->camera, feed->pace);
    if (strcmp(url, feed->url) == 0)
        return;

    stop_camera(feed, options || feed->cameras->stopped); // nothing follows session_ended
    if (feed->lease)
        lease_end(feed->lease, NULL);
    json_decref(feed->their_report);
    feed->their_report = NULL;
    feed->lease = NULL;
    feed->claim = CLAIM_NONE;
    feed->refusal_is_told = false;
    snprintf(feed->url, sizeof feed->url, "%s", url);
    if (*url)
        claim(feed);
}

static bool admit(void *context, const char *owner, const char *id, const char *url,
                  struct reply *reply) {
    struct cameras *cameras = context;
    if (!check_source(cameras, owner, id, url, &reply->status)) {
        reply->code =
            reply->status.code == STATUS_FORBIDDEN ? "source_not_allowed" : "too_many_cameras";
        return false;
    }
    struct feed *feed = find_feed(cameras, owner, id);
    feed = feed ? feed : add_feed(cameras, owner, id);
    if (feed)
        feed->promised = true;
    return feed || FAIL_MEMORY(&reply->status);
}

static void settled(void *context, const char *owner, const char *id,
                    const struct options *options) {
    struct cameras *cameras = context;
    struct feed *feed = find_feed(cameras, owner, id);
    if (!feed && options && options->source[0])
        feed = add_feed(cameras, owner, id);
    if (!feed)
        return;
    follow(feed, cameras->stopped ? NULL : options);
    feed->promised = false;
    advance(feed);
}

static void doubt(void *context) {
    const struct cameras *cameras = context;
    const struct feed *feed;
    LIST_FOREACH (feed, &cameras->feeds, link)
        service_find_source(cameras->service, feed->owner, feed->id);
}

struct source_keeper cameras_keeper(struct cameras *cameras) {
    return (struct source_keeper){admit, settled, doubt, cameras};
}

bool cameras_describe(struct cameras *cameras, const char *owner, const char *id,
                      json_t **document) {
    const struct feed *feed = find_feed(cameras, owner, id);
    if (!feed || !feed->url[0])
        return false;
    struct camera_report report = current_report(feed);
    *document = feed->their_report ? json_incref(feed->their_report) : describe(feed, &report);
    return true;
}

bool cameras_is_elsewhere(const struct cameras *cameras, const char *owner, const char *id) {
    const struct feed *feed = find_feed(cameras, owner, id);
    return feed && feed->claim == CLAIM_THEIRS;
}

// ---- The file ----

// The stored sessions wait for the file, which may give them other sources.
static void resume_once(struct cameras *cameras) {
    if (cameras->unanswered > 0 || cameras->resumed)
        return;
    cameras->resumed = true;
    service_follow_sources(cameras->service);
}

static void on_applied(struct reply *reply, void *context) {
    struct cameras *cameras = context;
    if (reply->status.code != STATUS_OK && reply->status.code != STATUS_NOT_FOUND)
        log_error("%s: a camera's session was not changed: %s", cameras->config.file,
                  reply->status.detail);
    cameras->unanswered--;
    resume_once(cameras);
}

static struct reply_to expect_reply(struct cameras *cameras) {
    cameras->unanswered++;
    return (struct reply_to){on_applied, cameras};
}

// Options that the file no longer gives are reset. Those that clients have added stay.
static void put_listed(struct cameras *cameras, const char *id, json_t *options, json_t *before) {
    json_t *changes = json_object(), *value;
    bool ok = json_object_update(changes, options) == 0;
    const char *name;
    json_object_foreach (before, name, value)
        if (!json_object_get(options, name))
            ok = ok && json_object_set_new(changes, name, json_null()) == 0;
    json_object_del(changes, "owner");
    if (!access_knows(cameras->config.access, cameras_file_owner(options)))
        log_warning("no key is named \"%s\", so no client can see the camera \"%s\"; set its owner",
                    cameras_file_owner(options), id);
    if (ok)
        service_put(cameras->service, cameras_file_owner(options), id, changes,
                    expect_reply(cameras));
    else
        log_error("%s: the camera \"%s\" was not changed: out of memory", cameras->config.file, id);
    json_decref(changes);
}

static bool check_count(const struct cameras *cameras, json_t *listed, struct status *status) {
    int count = count_cameras(cameras, listed) + (int)json_object_size(listed);
    return count <= cameras->config.max_count ||
           FAIL(status, STATUS_TOO_LARGE, "%s: that makes %d cameras, and --max-cameras is %d",
                cameras->config.file, count, cameras->config.max_count);
}

static bool apply_file(struct cameras *cameras, struct status *status) {
    json_t *listed = cameras_file_load(cameras->config.file, cameras->model, status);
    if (!listed || !check_count(cameras, listed, status)) {
        json_decref(listed);
        return false;
    }
    json_t *before = cameras->listed, *options;
    const char *id;
    cameras->listed = listed;
    json_object_foreach (before, id, options)
        if (!find_listed(listed, cameras_file_owner(options), id))
            service_delete(cameras->service, cameras_file_owner(options), id,
                           expect_reply(cameras));
    json_object_foreach (listed, id, options)
        put_listed(cameras, id, options, find_listed(before, cameras_file_owner(options), id));
    json_decref(before);
    log_info("cameras in %s: %zu", cameras->config.file, json_object_size(listed));
    return true;
}

void cameras_reload(struct cameras *cameras) {
    struct status status;
    if (!apply_file(cameras, &status))
        log_error("%s; the cameras stay as they were", status.detail);
}

// ---- All of them ----

struct cameras *cameras_create(uv_loop_t *loop, const struct cameras_config *config,
                               struct status *status) {
    struct cameras *cameras = calloc(1, sizeof *cameras);
    if (cameras)
        *cameras = (struct cameras){.config = *config, .loop = loop};
    else
        FAIL_MEMORY(status);
    return cameras;
}

bool cameras_start(struct cameras *cameras, struct service *service,
                   const struct engine_info *model, struct status *status) {
    cameras->service = service;
    cameras->model = model;
    if (cameras->config.file && !apply_file(cameras, status))
        return false;
    resume_once(cameras);
    return true;
}

void cameras_stop(struct cameras *cameras) {
    cameras->stopped = true;
    for (struct feed *feed = LIST_FIRST(&cameras->feeds), *next; feed; feed = next) {
        next = LIST_NEXT(feed, link);
        follow(feed, NULL);
        advance(feed);
    }
}

void cameras_destroy(struct cameras *cameras) {
    if (cameras)
        json_decref(cameras->listed);
    free(cameras);
}

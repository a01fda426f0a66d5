// The thread decodes every frame as it arrives, since later ones depend on it. So nothing queues in
// the socket, and however slowly frames are taken, the one on offer is the newest.
#include "proto/camera.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/macros.h"
#include "proto/url.h"
#include "proto/video_picture.h"

enum {
    FIRST_RETRY_MS = 250,
    LAST_RETRY_MS = 8000,
    STEADY_MS = 5000, // a connection that lasts this long starts the back-off afresh
    NEWS_KEPT = 16,
};

static const double MAX_CLOCK_DRIFT = 1e-3; // of a camera's clock against ours

struct camera {
    struct camera_config config;
    char url[URL_SIZE];
    pthread_t thread;
    atomic_bool stopped;
    AVFrame *decoded; // the thread's
    AVFrame *taken;   // the taker's, as is the converter
    struct video_converter converter;

    pthread_mutex_t lock; // guards config.pace, and what follows
    pthread_cond_t changed;
    struct camera_report report;
    struct camera_report news[NEWS_KEPT];
    int64_t news_count, news_read;
    AVFrame *newest; // if report.has_frame
    struct video_frame newest_frame;
};

// What one connection knows of time.
struct connection {
    bool is_recording;
    int64_t frame_count;
    double started_ms; // on the steady clock
    double origin_ms;  // the steady clock at the stream's time 0
    double due_ms;     // the stream's time from which the next frame is kept
};

static void unlock_and_wake(struct camera *camera) {
    pthread_cond_broadcast(&camera->changed);
    pthread_mutex_unlock(&camera->lock);
    if (camera->config.wake)
        camera->config.wake(camera->config.context);
}

static void announce(struct camera *camera, enum camera_state state, const struct status *cause,
                     int attempt, int retry_in_ms) {
    pthread_mutex_lock(&camera->lock);
    camera->report.state = state;
    camera->report.cause = *cause;
    camera->report.attempt = attempt;
    camera->report.retry_in_ms = retry_in_ms;
    if (state != CAMERA_ENDED)
        camera->news[camera->news_count++ % NEWS_KEPT] = camera->report;
    unlock_and_wake(camera);
}

// Frames fall due at even steps, so the rate is right even if it does not divide the camera's.
static bool is_due(struct connection *connection, double time_ms, double max_fps) {
    double step_ms = 1e3 / max_fps;
    connection->due_ms = fmin(connection->due_ms, time_ms + step_ms); // the rate may have risen
    if (time_ms < connection->due_ms - step_ms / 4)
        return false;
    connection->due_ms = fmax(connection->due_ms, time_ms - step_ms / 2) + step_ms;
    return true;
}

// The camera's clock spaces the frames, being free of the network's jitter. Ours places them: no
// frame was made after it arrived.
static void place_in_time(struct connection *connection, struct video_frame *frame) {
    double latest_ms = clock_steady_ms() - frame->time_ms;
    if (connection->frame_count == 0)
        connection->origin_ms = latest_ms;
    else if (!connection->is_recording)
        connection->origin_ms =
            fmin(connection->origin_ms + frame->duration_ms * MAX_CLOCK_DRIFT, latest_ms);
    frame->time_ms += connection->origin_ms;
}

static void offer(struct camera *camera, struct connection *connection, struct video_frame *frame) {
    struct camera_report *report = &camera->report;
    double stream_ms = frame->time_ms;
    place_in_time(connection, frame);
    pthread_mutex_lock(&camera->lock);
    report->frames_read++;
    report->is_recording = connection->is_recording;
    if (!connection->is_recording && !is_due(connection, stream_ms, camera->config.pace.max_fps)) {
        report->frames_dropped++;
        pthread_mutex_unlock(&camera->lock);
        return;
    }
    while (report->has_frame && (camera->config.pace.waits || connection->is_recording) &&
           !camera->stopped)
        pthread_cond_wait(&camera->changed, &camera->lock);
    report->frames_dropped += report->has_frame;
    report->has_frame = true;
    av_frame_unref(camera->newest);
    av_frame_move_ref(camera->newest, camera->decoded);
    camera->newest_frame = *frame;
    unlock_and_wake(camera);
}

// Reads until the connection ends. `cause` is STATUS_OK after a whole recording.
static struct connection read_stream(struct camera *camera, struct status *cause) {
    struct video_remote remote = {camera->url, camera->config.timeout_ms, &camera->stopped};
    struct video_reader *reader = video_reader_connect(remote, camera->config.limits, cause);
    struct connection connection = {.is_recording = reader && video_reader_is_recording(reader),
                                    .started_ms = clock_steady_ms()};
    struct video_frame frame;
    while (reader && !camera->stopped &&
           video_reader_decode(reader, &frame, camera->decoded, cause)) {
        if (connection.frame_count == 0) {
            log_info("%s is connected", camera->url);
            announce(camera, CAMERA_CONNECTED, &(struct status){0}, 0, 0);
        }
        offer(camera, &connection, &frame);
        connection.frame_count++;
    }
    video_reader_destroy(reader);
    return connection;
}

static void pause_for(struct camera *camera, int duration_ms) {
    int64_t end_ms = (int64_t)clock_steady_ms() + duration_ms;
    struct timespec end = {end_ms / 1000, end_ms % 1000 * 1000000};
    pthread_mutex_lock(&camera->lock);
    while (!camera->stopped && pthread_cond_timedwait(&camera->changed, &camera->lock, &end) == 0) {
    }
    pthread_mutex_unlock(&camera->lock);
}

static void *run(void *context) {
    struct camera *camera = context;
    struct status cause = {0}, logged = {0};
    pthread_setname_np(pthread_self(), "visd-camera");
    for (int attempt = 0; !camera->stopped;) {
        struct connection last = read_stream(camera, &cause);
        bool is_final = last.is_recording || (attempt == 0 && last.frame_count == 0);
        if (camera->stopped || (is_final && !camera->config.never_ends))
            break;
        if (cause.code == STATUS_OK)
            status_set(&cause, STATUS_UNAVAILABLE, "the recording ended");
        bool was_steady = last.frame_count > 0 && clock_steady_ms() - last.started_ms > STEADY_MS;
        attempt = was_steady ? 1 : attempt + 1;
        int retry_in_ms = (int)fmin(ldexp(FIRST_RETRY_MS, attempt - 1), LAST_RETRY_MS);
        if (last.frame_count > 0 || strcmp(cause.detail, logged.detail) != 0)
            log_warning("%s is disconnected: %s; trying again", camera->url, cause.detail);
        logged = cause;
        announce(camera, CAMERA_DISCONNECTED, &cause, attempt, retry_in_ms);
        pause_for(camera, retry_in_ms);
    }
    announce(camera, CAMERA_ENDED, camera->stopped ? &(struct status){0} : &cause, 0, 0);
    return NULL;
}

static void release(struct camera *camera) {
    av_frame_free(&camera->decoded);
    av_frame_free(&camera->newest);
    av_frame_free(&camera->taken);
    video_converter_fini(&camera->converter);
    pthread_cond_destroy(&camera->changed);
    pthread_mutex_destroy(&camera->lock);
    free(camera);
}

struct camera *camera_create(const struct camera_config *config, struct status *status) {
    struct camera *camera = calloc(1, sizeof *camera);
    if (!camera) {
        FAIL_MEMORY(status);
        return NULL;
    }
    camera->config = *config;
    snprintf(camera->url, sizeof camera->url, "%s", config->url);
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(&camera->changed, &steady);
    pthread_condattr_destroy(&steady);
    pthread_mutex_init(&camera->lock, NULL);
    camera->decoded = av_frame_alloc();
    camera->newest = av_frame_alloc();
    camera->taken = av_frame_alloc();
    if (camera->decoded && camera->newest && camera->taken &&
        pthread_create(&camera->thread, NULL, run, camera) == 0)
        return camera;
    release(camera);
    FAIL(status, STATUS_NO_MEMORY, "there is no memory or thread for another camera");
    return NULL;
}

void camera_stop(struct camera *camera) {
    pthread_mutex_lock(&camera->lock);
    camera->stopped = true;
    pthread_cond_broadcast(&camera->changed);
    pthread_mutex_unlock(&camera->lock);
}

void camera_destroy(struct camera *camera) {
    if (!camera)
        return;
    camera_stop(camera);
    pthread_join(camera->thread, NULL);
    release(camera);
}

void camera_set_pace(struct camera *camera, struct camera_pace pace) {
    pthread_mutex_lock(&camera->lock);
    camera->config.pace = pace;
    pthread_cond_broadcast(&camera->changed);
    pthread_mutex_unlock(&camera->lock);
}

struct camera_report camera_report(struct camera *camera) {
    pthread_mutex_lock(&camera->lock);
    struct camera_report report = camera->report;
    pthread_mutex_unlock(&camera->lock);
    return report;
}

bool camera_next_news(struct camera *camera, struct camera_report *news) {
    pthread_mutex_lock(&camera->lock);
    camera->news_read = MAX(camera->news_read, camera->news_count - NEWS_KEPT);
    bool has_news = camera->news_read < camera->news_count;
    if (has_news)
        *news = camera->news[camera->news_read++ % NEWS_KEPT];
    pthread_mutex_unlock(&camera->lock);
    return has_news;
}

bool camera_wait(struct camera *camera, struct status *status) {
    pthread_mutex_lock(&camera->lock);
    while (!camera->report.has_frame && camera->report.state != CAMERA_ENDED)
        pthread_cond_wait(&camera->changed, &camera->lock);
    bool has_frame = camera->report.has_frame;
    if (!has_frame)
        *status = camera->report.cause;
    pthread_mutex_unlock(&camera->lock);
    return has_frame;
}

bool camera_take(struct camera *camera, struct video_frame *frame, struct status *status) {
    if (!camera_wait(camera, status))
        return false;
    pthread_mutex_lock(&camera->lock);
    av_frame_move_ref(camera->taken, camera->newest);
    *frame = camera->newest_frame;
    camera->report.has_frame = false;
    pthread_cond_broadcast(&camera->changed);
    pthread_mutex_unlock(&camera->lock);

    bool ok = video_converter_run(&camera->converter, camera->taken, &frame->image, status);
    av_frame_unref(camera->taken);
    return ok;
}

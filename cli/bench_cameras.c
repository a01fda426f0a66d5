// Simulated cameras, on one thread. Each has a session, and a connection for each frame in flight.
// A camera sends its next frame when an answer comes, so the rate is the most that the daemon
// gives.
#include <curl/curl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "cli/bench.h"
#include "proto/download.h"
#include "sessions/values/json.h"

enum { MAX_REPLY_BYTES = 64 << 20, CONNECT_TIMEOUT_S = 10, REPLY_TIMEOUT_S = 120, POLL_MS = 200 };

// A handle that makes one request after another.
struct line {
    CURL *curl;
    struct buffer reply;
    struct camera *camera;
    double sent_ms;
    bool busy;
};

struct camera {
    const struct clip *clip;
    char path[160]; // of its session; empty until that exists
    struct line *lines;
    int64_t next_frame;
    int busy_count;
    bool stumbled; // a frame failed, so no later one may name it in `after`
};

struct fleet {
    const struct bench *bench;
    CURLM *multi;
    struct curl_slist *headers;
    struct line control; // for all but frames
    struct camera *cameras;
    struct line *lines;
    int camera_count, in_flight, busy_count;

    struct timing timing;
    int64_t keyframes, instances, skipped, errors;
    struct status first_error;
    bool cut_off; // the daemon is out of reach
};

static volatile sig_atomic_t interrupted;

static void on_interrupt(int number) {
    (void)number;
    interrupted = true;
}

static size_t keep_reply(char *bytes, size_t size, size_t count, void *context) {
    struct buffer *reply = context;
    buffer_append(reply, bytes, size * count);
    return reply->failed || reply->size > MAX_REPLY_BYTES ? 0 : size * count;
}

static bool line_init(struct line *line, const struct fleet *fleet, struct status *status) {
    CURL *curl = line->curl = curl_easy_init();
    if (!curl)
        return FAIL_MEMORY(status);
    curl_easy_setopt(curl, CURLOPT_PRIVATE, line);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_PROXY, ""); // it would be timed too
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, fleet->headers);
    if (fleet->bench->flags->api_key) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, fleet->bench->flags->api_key);
    }
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep_reply);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &line->reply);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)REPLY_TIMEOUT_S);
    download_trust_certificates(curl);
    return true;
}

static void line_fini(struct line *line) {
    curl_easy_cleanup(line->curl);
    buffer_fini(&line->reply);
}

// `body` may be NULL, and is borrowed until the answer is in.
static void line_prepare(struct line *line, const char *base, const char *method, const char *path,
                         const struct buffer *body) {
    int length = (int)strlen(base);
    char url[PATH_MAX];
    snprintf(url, sizeof url, "%.*s%s", length - (base[length - 1] == '/'), base, path);
    curl_easy_setopt(line->curl, CURLOPT_URL, url);
    curl_easy_setopt(line->curl, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(line->curl, CURLOPT_HTTPGET, 1L);
    if (body) {
        curl_easy_setopt(line->curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body->size);
        curl_easy_setopt(line->curl, CURLOPT_POSTFIELDS, body->size ? (char *)body->data : "");
    }
    line->reply.size = 0;
}

// The answer's JSON (null for a 204), or NULL if the request failed.
static json_t *line_answer(const struct line *line, CURLcode result, struct status *status) {
    if (result != CURLE_OK) {
        status_set(status, STATUS_UNAVAILABLE, "%s", curl_easy_strerror(result));
        return NULL;
    }
    long code = 0;
    curl_easy_getinfo(line->curl, CURLINFO_RESPONSE_CODE, &code);
    json_t *answer =
        code == 204 ? json_null() : json_loadb((char *)line->reply.data, line->reply.size, 0, NULL);
    if (answer && code / 100 == 2)
        return answer;
    const char *detail = json_string_value(json_object_get(answer, "detail"));
    status_set(status, STATUS_INVALID, "the answer was %ld: %s", code,
               detail ? detail : "is that visd?");
    json_decref(answer);
    return NULL;
}

static json_t *ask(struct fleet *fleet, const char *method, const char *path,
                   const struct buffer *body, struct status *status) {
    struct line *line = &fleet->control;
    line_prepare(line, fleet->bench->flags->url, method, path, body);
    json_t *answer = line_answer(line, curl_easy_perform(line->curl), status);
    if (!answer)
        status_locate(status, "%s %s", method, path);
    return answer;
}

// The daemon draws the id, so no session of anybody's is touched, and one left behind expires.
static bool open_session(struct fleet *fleet, struct camera *camera, struct status *status) {
    struct buffer options = {0};
    json_t *session = json_write(json_incref(fleet->bench->options), &options, status)
                          ? ask(fleet, "POST", "/v1/sessions", &options, status)
                          : NULL;
    const char *id = json_string_value(json_object_get(session, "id"));
    if (id)
        snprintf(camera->path, sizeof camera->path, "/v1/sessions/%s", id);
    else if (session)
        status_set(status, STATUS_INVALID, "the new session has no id; is that visd?");
    json_decref(session);
    buffer_fini(&options);
    return id != NULL;
}

static bool fleet_init(struct fleet *fleet, const struct bench *bench, struct status *status) {
    const struct flags *flags = bench->flags;
    int count = flags->cameras ? (int)flags->cameras : bench->clip_count;
    int in_flight = (int)MAX(flags->in_flight, 1);
    *fleet = (struct fleet){.bench = bench,
                            .multi = curl_multi_init(),
                            .headers = curl_slist_append(NULL, "Expect:"), // spares a round trip
                            .cameras = calloc(count, sizeof *fleet->cameras),
                            .lines = calloc((size_t)count * in_flight, sizeof *fleet->lines),
                            .in_flight = in_flight};
    if (!fleet->multi || !fleet->headers || !fleet->cameras || !fleet->lines)
        return FAIL_MEMORY(status);
    fleet->camera_count = count;
    curl_multi_setopt(fleet->multi, CURLMOPT_MAXCONNECTS, (long)count * in_flight);

    bool ok = line_init(&fleet->control, fleet, status);
    for (ptrdiff_t i = 0; ok && i < count; i++) {
        struct camera *camera = &fleet->cameras[i];
        camera->clip = &bench->clips[i % bench->clip_count];
        camera->lines = fleet->lines + i * in_flight;
        for (int k = 0; ok && k < in_flight; k++) {
            camera->lines[k].camera = camera;
            ok = line_init(&camera->lines[k], fleet, status);
        }
        ok = ok && open_session(fleet, camera, status);
    }
    return ok;
}

static void fleet_fini(struct fleet *fleet) {
    for (int i = 0; i < fleet->camera_count * fleet->in_flight; i++)
        line_fini(&fleet->lines[i]);
    struct status ignored;
    for (int i = 0; !fleet->cut_off && i < fleet->camera_count && *fleet->cameras[i].path; i++)
        json_decref(ask(fleet, "DELETE", fleet->cameras[i].path, NULL, &ignored));
    line_fini(&fleet->control);
    curl_multi_cleanup(fleet->multi);
    curl_slist_free_all(fleet->headers);
    free(fleet->lines);
    free(fleet->cameras);
    timing_fini(&fleet->timing);
}

// A clip plays forwards and backwards, so that it has no cut.
static const struct buffer *frame_at(const struct clip *clip, int64_t number) {
    int period = MAX(2 * clip->count - 2, 1), place = (int)(number % period);
    return &clip->frames[MIN(place, period - place)];
}

static bool send_frame(struct fleet *fleet, struct camera *camera, struct status *status) {
    struct line *line = camera->lines;
    while (line->busy)
        line++;
    int64_t number = camera->next_frame++;
    char after[32] = "", path[256];
    if (camera->busy_count > 0)
        snprintf(after, sizeof after, "&after=%" PRId64, number - 1);
    snprintf(path, sizeof path, "%s/frames?frame=%" PRId64 "%s", camera->path, number, after);
    line_prepare(line, fleet->bench->flags->url, "POST", path, frame_at(camera->clip, number));
    if (curl_multi_add_handle(fleet->multi, line->curl) != CURLM_OK)
        return FAIL_MEMORY(status);
    line->sent_ms = clock_steady_ms();
    line->busy = true;
    camera->stumbled = false;
    camera->busy_count++;
    fleet->busy_count++;
    return true;
}

static void receive(struct fleet *fleet, struct line *line, CURLcode result) {
    double latency_ms = clock_steady_ms() - line->sent_ms;
    struct status status;
    json_t *answer = line_answer(line, result, &status);
    if (!answer) {
        status_locate(&status, "%s", line->camera->clip->name);
        if (fleet->errors++ == 0)
            fleet->first_error = status;
        line->camera->stumbled = true;
        fleet->cut_off |= result != CURLE_OK;
    } else if (json_is_true(json_object_get(answer, "skipped"))) {
        fleet->skipped++;
    } else {
        timing_add(&fleet->timing, latency_ms);
        fleet->keyframes += json_is_true(json_object_get(answer, "keyframe"));
        fleet->instances += (int64_t)json_array_size(json_object_get(answer, "instances"));
    }
    json_decref(answer);
    curl_multi_remove_handle(fleet->multi, line->curl);
    line->busy = false;
    line->camera->busy_count--;
    fleet->busy_count--;
}

// Waits until some frame is answered. One must be in flight.
static bool await_answers(struct fleet *fleet, struct status *status) {
    for (int before = fleet->busy_count, count;;) {
        CURLMcode code = curl_multi_perform(fleet->multi, &count);
        for (CURLMsg *message; (message = curl_multi_info_read(fleet->multi, &count));) {
            char *line;
            curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &line);
            receive(fleet, (struct line *)line, message->data.result);
        }
        if (fleet->busy_count < before)
            return true;
        if (code != CURLM_OK ||
            (code = curl_multi_poll(fleet->multi, NULL, 0, POLL_MS, NULL)) != CURLM_OK)
            return FAIL(status, STATUS_IO, "%s", curl_multi_strerror(code));
    }
}

// One frame from each camera, which is not timed: a new size takes planning.
static bool warm_up(struct fleet *fleet, struct status *status) {
    bool ok = true;
    for (int i = 0; ok && i < fleet->camera_count; i++)
        ok = send_frame(fleet, &fleet->cameras[i], status);
    while (ok && fleet->busy_count > 0)
        ok = await_answers(fleet, status);
    if (ok && fleet->errors > 0)
        *status = fleet->first_error;
    timing_fini(&fleet->timing);
    fleet->keyframes = fleet->instances = 0;
    return ok && fleet->errors == 0;
}

static bool feed(struct fleet *fleet, struct status *status) {
    for (int i = 0; i < fleet->camera_count && !interrupted && !fleet->cut_off; i++) {
        struct camera *camera = &fleet->cameras[i];
        while (camera->busy_count < (camera->stumbled ? 1 : fleet->in_flight) &&
               timing_admit(&fleet->timing, 1))
            if (!send_frame(fleet, camera, status))
                return false;
    }
    return true;
}

static json_t *describe(struct fleet *fleet) {
    struct timing *timing = &fleet->timing;
    double frames_per_s = timing_frames_per_s(timing), count = (double)MAX(timing_count(timing), 1);
    // clang-format off
    json_t *report = json_pack("{s:i, s:i, s:I, s:f, s:f, s:f, s:f, s:f, s:I, s:I}",
        "cameras", fleet->camera_count,
        "in_flight", fleet->in_flight,
        "frames", (json_int_t)timing_count(timing),
        "frames_per_s", round_to(frames_per_s, 2),
        "p50_ms", round_to(timing_percentile_ms(timing, 0.5), 2),
        "p99_ms", round_to(timing_percentile_ms(timing, 0.99), 2),
        "keyframe_share", round_to((double)fleet->keyframes / count, 3),
        "masks_per_frame", round_to((double)fleet->instances / count, 1),
        "skipped", (json_int_t)fleet->skipped,
        "errors", (json_int_t)fleet->errors);
    // clang-format on

    static const char *const facts[] = {"device", "precision", "threads", "resident_bytes"};
    struct status ignored;
    json_t *info = fleet->cut_off ? NULL : ask(fleet, "GET", "/v1/info", NULL, &ignored);
    for (size_t i = 0; i < COUNT_OF(facts); i++)
        json_object_set(report, facts[i], json_object_get(info, facts[i]));
    json_decref(info);
    return report;
}

static bool measure(struct fleet *fleet, json_t **report, struct status *status) {
    timing_init(&fleet->timing, fleet->bench->flags);
    bool ok = feed(fleet, status);
    while (ok && fleet->busy_count > 0)
        ok = await_answers(fleet, status) && feed(fleet, status);
    if (!ok)
        return false;
    if (fleet->timing.latencies.failed || !(*report = describe(fleet)))
        return FAIL_MEMORY(status);
    return fleet->errors == 0 || FAIL(status, STATUS_INVALID, "not every frame was served: %s",
                                      fleet->first_error.detail);
}

bool bench_cameras(const struct bench *bench, json_t **report, struct status *status) {
    // Ctrl-C ends the timing early, and a second one the program.
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt, .sa_flags = SA_RESETHAND},
              NULL);
    struct fleet fleet;
    bool ok = fleet_init(&fleet, bench, status) && warm_up(&fleet, status) &&
              measure(&fleet, report, status);
    fleet_fini(&fleet);
    return ok || FAIL_AT(status, "%s", bench->flags->url);
}

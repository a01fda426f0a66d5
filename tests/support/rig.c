#include "tests/support/rig.h"

#include <criterion/criterion.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

struct rig *rig_open(const char *state, struct service_limits limits) {
    struct status status;
    struct rig *rig = calloc(1, sizeof *rig);
    cr_assert(rig && uv_loop_init(&rig->loop) == 0);
    rig->owner = SERVICE_DEFAULT_OWNER;
    rig->engine = engine_create(&(struct engine_config){0}, &status);
    cr_assert(rig->engine);
    rig->service = service_create(
        &rig->loop, &(struct service_config){rig->engine, state, .limits = limits}, &status);
    cr_assert(rig->service, "%s", status.detail);
    return rig;
}

static void drained(void *context) {
    struct rig *rig = context;
    struct status status;
    size_t most = service_limits(rig->service)->max_bytes / 4 * 3; // the rest may be kept replies
    cr_assert(service_reserve(rig->service, most, &status), "%s", status.detail);
    service_destroy(rig->service);
}

void rig_close(struct rig *rig) {
    if (rig->service)
        service_drain(rig->service, drained, rig);
    uv_run(&rig->loop, UV_RUN_DEFAULT);
    cr_assert_eq(uv_loop_close(&rig->loop), 0);
    for (struct answer *answer = rig->answers, *older; answer; answer = older) {
        older = answer->older;
        cr_assert(answer->done);
        buffer_fini(&answer->reply.json);
        result_fini(&answer->reply.result);
        json_decref(answer->json);
        free(answer);
    }
    engine_destroy(rig->engine);
    free(rig);
}

static void take_reply(struct reply *reply, void *context) {
    struct answer *answer = context;
    cr_assert(!answer->done);
    answer->done = true;
    answer->place = ++answer->rig->answered;
    answer->reply = *reply;
    if (reply->json.size > 0)
        answer->json = json_loadb((char *)reply->json.data, reply->json.size, 0, NULL);
    *reply = (struct reply){0};
    image_fini(&answer->image);
}

struct reply_to rig_expect(struct rig *rig, struct answer **answer) {
    *answer = malloc(sizeof **answer);
    cr_assert(*answer);
    **answer = (struct answer){.rig = rig, .older = rig->answers};
    rig->answers = *answer;
    return (struct reply_to){take_reply, *answer};
}

struct answer *rig_wait(struct answer *answer) {
    while (!answer->done)
        uv_run(&answer->rig->loop, UV_RUN_ONCE);
    return answer;
}

void rig_idle(struct rig *rig, int ms) {
    for (double end_ms = clock_steady_ms() + ms; clock_steady_ms() < end_ms; usleep(1000))
        uv_run(&rig->loop, UV_RUN_NOWAIT);
}

void rig_wait_for_runs(struct rig *rig, int runs) {
    while (blob_engine_runs(rig->engine) < runs)
        rig_idle(rig, 1);
}

json_t *json_of(const char *text) {
    char *quoted = strdup(text);
    cr_assert(quoted);
    for (char *quote = quoted; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *json = json_loads(quoted, JSON_DECODE_ANY, NULL);
    cr_assert(json, "not JSON: %s", quoted);
    free(quoted);
    return json;
}

static struct answer *put(struct rig *rig, const char *id, json_t *changes) {
    struct answer *answer;
    service_put(rig->service, rig->owner, id, changes, rig_expect(rig, &answer));
    json_decref(changes);
    cr_assert(!answer->done);
    return rig_wait(answer);
}

struct answer *rig_put(struct rig *rig, const char *id, const char *options) {
    return put(rig, id, json_of(options));
}

struct answer *rig_create(struct rig *rig, const char *id, const char *options) {
    json_t *changes = json_of(options);
    json_object_update_missing_new(changes, json_of("{'size': 64}"));
    struct answer *answer = put(rig, id, changes);
    cr_assert(answer->reply.status.code == STATUS_OK, "%s", answer->reply.status.detail);
    cr_assert(answer->reply.created);
    return answer;
}

struct answer *rig_call(struct rig *rig,
                        void (*call)(struct service *, const char *, const char *, struct reply_to),
                        const char *id) {
    struct answer *answer;
    call(rig->service, rig->owner, id, rig_expect(rig, &answer));
    return rig_wait(answer);
}

struct image scene_paint(struct scene scene) {
    struct image image;
    struct status status;
    cr_assert(image_init(&image, scene.width ? scene.width : 96, scene.height ? scene.height : 64,
                         &status));
    memset(image.pixels, 0, (size_t)image.width * (size_t)image.height * 3);
    for (size_t i = 0; i < COUNT_OF(scene.patches); i++) {
        struct patch patch = scene.patches[i];
        uint8_t rgb[] = {patch.colour >> 16, patch.colour >> 8 & 255, patch.colour & 255};
        for (int y = patch.y; y < MIN(patch.y + patch.height, image.height); y++)
            for (int x = patch.x; x < MIN(patch.x + patch.width, image.width); x++)
                memcpy(image.pixels + ((size_t)y * image.width + x) * 3, rgb, sizeof rgb);
    }
    return image;
}

struct answer *rig_send(struct rig *rig, const char *id, struct scene scene, const char *format,
                        ...) {
    char query[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(query, sizeof query, format, arguments);
    va_end(arguments);

    struct answer *answer;
    struct reply_to to = rig_expect(rig, &answer);
    answer->image = scene_paint(scene);
    struct frame_request request = {.image = image_as_source(&answer->image)};
    struct status status;
    for (char *rest = query, *pair; (pair = strtok_r(rest, "& ", &rest));) {
        const char *name = strsep(&pair, "=");
        cr_assert(frame_request_parse(&request, name, pair, &status), "%s", status.detail);
    }
    service_frame(rig->service, rig->owner, id, &request, to);
    cr_assert(!answer->done);
    return answer;
}

static bool holds(json_t *actual, json_t *expected) {
    const char *key;
    json_t *value;
    size_t index;
    if (json_is_object(expected)) {
        json_object_foreach (expected, key, value)
            if (!holds(json_object_get(actual, key), value))
                return false;
        return json_is_object(actual);
    }
    if (!json_is_array(expected))
        return json_equal(actual, expected);
    json_array_foreach (expected, index, value)
        if (!holds(json_array_get(actual, index), value))
            return false;
    return json_is_array(actual) && json_array_size(actual) == json_array_size(expected);
}

void answer_check_json(struct answer *answer, int line, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    const struct reply *reply = &rig_wait(answer)->reply;
    cr_assert(reply->status.code == STATUS_OK, "line %d: %s", line, reply->status.detail);
    json_t *expected = json_of(text);
    cr_assert(holds(answer->json, expected), "line %d: %s lacks %s", line, (char *)reply->json.data,
              text);
    json_decref(expected);
}

void answer_check_failure(struct answer *answer, int line, enum status_code status,
                          const char *code) {
    const struct reply *reply = &rig_wait(answer)->reply;
    const char *actual = reply->code ? reply->code : "";
    cr_assert(reply->status.code == status && strcmp(actual, code ? code : "") == 0,
              "line %d: status %d, code \"%s\": %s", line, reply->status.code, actual,
              reply->status.detail);
    cr_assert_eq(reply->json.size, 0);
}

char *folder_create(void) {
    const char *parent = getenv("TMPDIR");
    char *folder = NULL;
    cr_assert(asprintf(&folder, "%s/visd-test-XXXXXX", parent ? parent : "/tmp") > 0);
    cr_assert(mkdtemp(folder));
    return folder;
}

static int remove_entry(const char *path, const struct stat *stat, int kind, struct FTW *place) {
    (void)stat;
    (void)kind;
    (void)place;
    return remove(path);
}

void folder_destroy(char *folder) {
    cr_assert_eq(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    free(folder);
}

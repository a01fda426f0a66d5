// Frame order, retries, restarts, both modes and turns at the engine, through the service.
#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#include "base/random.h"

#include "tests/support/pictures.h"
#include "tests/support/rig.h"

TestSuite(order, .timeout = 60);

static const struct service_limits usual;

// Different bytes for each variant.
static struct scene scene(int variant) {
    return (struct scene){.patches = {{PAINT_RED, 10 + variant, 12, 20, 30}}};
}

static const struct scene faulty = {.patches = {{PAINT_FAULT, 0, 0, 2, 2}}};

static void expect_conflict(struct answer *answer, const char *code, int64_t last_frame) {
    expect_failure(answer, STATUS_CONFLICT, code);
    cr_assert(answer->reply.has_last_frame);
    cr_assert_eq(answer->reply.last_frame, last_frame);
}

static void expect_retry(struct answer *retry, struct answer *original) {
    cr_assert(rig_wait(retry)->reply.retried, "%s", retry->reply.status.detail);
    cr_assert_str_eq((char *)retry->reply.json.data, (char *)rig_wait(original)->reply.json.data);
}

// Holds the engine on a frame of session "a".
static struct answer *jam(struct rig *rig) {
    int runs = blob_engine_runs(rig->engine);
    blob_engine_hold(rig->engine, true);
    struct answer *answer = rig_send(rig, "a", scene(0), "frame=0");
    rig_wait_for_runs(rig, runs + 1);
    return answer;
}

Test(order, after_holds_a_frame_until_its_turn) {
    struct rig *rig = rig_open("memory", (struct service_limits){.after_ms = 1000});
    rig_create(rig, "a", "{}");
    expect_json(rig_send(rig, "a", scene(0), "frame=0"), "{'frame': 0}");
    struct answer *two = rig_send(rig, "a", scene(2), "frame=2&after=1");
    rig_idle(rig, 20);
    cr_assert(!two->done);
    expect_json(rig_send(rig, "a", scene(1), "frame=1"), "{'frame': 1}");
    expect_json(two, "{'frame': 2}");
    expect_retry(rig_send(rig, "a", scene(2), "frame=2&after=1"), two);
    expect_conflict(rig_send(rig, "a", scene(9), "frame=2"), "frame_order", 2);
    expect_conflict(rig_send(rig, "a", scene(4), "frame=4&after=3"), "after_timeout", 2);
    expect_json(rig_send(rig, "a", scene(6), "frame=6"), "{'frame': 6}");
    expect_conflict(rig_send(rig, "a", scene(5), "frame=5"), "frame_order", 6);
    cr_assert_eq(blob_engine_frames(rig->engine), 4);
    rig_close(rig);
}

Test(order, after_does_not_time_out_behind_a_slow_engine) {
    struct rig *rig = rig_open("memory", (struct service_limits){.after_ms = 50});
    rig_create(rig, "a", "{}");
    jam(rig);
    struct answer *follower = rig_send(rig, "a", scene(1), "frame=1&after=0");
    rig_idle(rig, 200);
    blob_engine_hold(rig->engine, false);
    expect_json(follower, "{'frame': 1}");
    rig_close(rig);
}

Test(order, the_last_eight_frames_can_be_sent_again) {
    struct rig *rig = rig_open("memory", usual);
    rig_create(rig, "a", "{}");
    struct answer *firsts[10];
    for (int i = 0; i < 10; i++)
        firsts[i] = rig_send(rig, "a", scene(i), "frame=%d", 2 * i);
    expect_retry(rig_send(rig, "a", scene(9), "frame=18"), firsts[9]); // while it is in flight
    rig_put(rig, "a", "{'mask': 'none'}");
    for (int i = 2; i < 10; i++)
        expect_retry(rig_send(rig, "a", scene(i), "frame=%d", 2 * i), firsts[i]);
    expect_conflict(rig_send(rig, "a", scene(1), "frame=2"), "frame_order", 18);
    expect_json(rig_call(rig, service_get, "a"), "{'frames': 10}");
    cr_assert_eq(blob_engine_frames(rig->engine), 10);
    rig_close(rig);
}

Test(order, a_restart_ends_the_tracks_and_keeps_the_ids_rising) {
    struct rig *rig = rig_open("memory", usual);
    rig_create(rig, "a", "{}");
    expect_json(rig_send(rig, "a", scene(0), "frame=41&restart=boot1"), "{'started': [1]}");
    struct answer *second = rig_send(rig, "a", scene(1), "frame=1&after=0&restart=boot2");
    struct answer *first = rig_send(rig, "a", scene(0), "frame=0&restart=boot2");
    expect_json(first, "{'frame': 0, 'started': [2], 'ended': [1]}");
    expect_json(second, "{'frame': 1, 'started': [], 'ended': []}");
    expect_retry(rig_send(rig, "a", scene(0), "frame=0&restart=boot2"), first);
    expect_conflict(rig_send(rig, "a", scene(0), "frame=42&restart=boot1"), "stale_restart", 1);
    expect_json(rig_send(rig, "a", scene(0), " "), "{'frame': 2, 'started': []}");
    expect_json(rig_call(rig, service_get, "a"),
                "{'frames': 4, 'counts': {'tracks': {'person': 2}}, 'options': {'size': 64}}");
    rig_close(rig);
}

Test(order, a_refused_frame_changes_nothing) {
    struct rig *rig = rig_open("memory", (struct service_limits){.after_ms = 50});
    rig_create(rig, "a", "{}");
    jam(rig);
    struct image noise = picture_noise(64, 64, 1);
    struct buffer file = picture_to_png(&noise);
    struct frame_request cut = {.image = {.bytes = file.data, .size = file.size / 2},
                                .restart = "boot"};
    struct answer *damaged;
    service_frame(rig->service, SERVICE_DEFAULT_OWNER, "a", &cut, rig_expect(rig, &damaged));
    struct answer *mate = rig_send(rig, "a", scene(1), " ");
    struct answer *failed = rig_send(rig, "a", faulty, "frame=7");
    struct answer *orphan = rig_send(rig, "a", scene(2), "frame=8&after=7");
    expect_failure(damaged, STATUS_INVALID, "invalid_image");
    blob_engine_hold(rig->engine, false);
    expect_json(mate, "{'frame': 1, 'started': [], 'ended': []}");
    expect_failure(failed, STATUS_DEVICE, NULL);
    expect_conflict(orphan, "after_timeout", 1);
    image_fini(&noise);
    buffer_fini(&file);
    rig_close(rig);
}

Test(order, a_frame_that_was_started_early_takes_the_options_of_its_turn) {
    struct rig *rig = rig_open("memory", usual);
    rig_create(rig, "a", "{}");
    jam(rig);
    struct answer *failed = rig_send(rig, "a", faulty, "frame=1");
    struct answer *orphan = rig_send(rig, "a", scene(2), "frame=2&after=1");
    blob_engine_hold(rig->engine, false);
    expect_failure(failed, STATUS_DEVICE, NULL);
    rig_put(rig, "a", "{'classes': ['dog']}");
    expect_json(rig_send(rig, "a", scene(1), "frame=1"), "{'instances': []}");
    expect_json(orphan, "{'instances': []}");
    rig_close(rig);
}

Test(order, bad_parameters_are_named) {
    const char *pairs[][2] = {{"frame", ""},     {"frame", "1.5"},  {"after", "x"},
                              {"time_ms", "1s"}, {"time_ms", NULL}, {"size", "64"}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        struct status status;
        cr_assert(
            !frame_request_parse(&(struct frame_request){0}, pairs[i][0], pairs[i][1], &status));
        cr_assert(strstr(status.detail, pairs[i][0]));
    }
    struct rig *rig = rig_open("memory", usual);
    rig_create(rig, "a", "{}");
    const char *queries[] = {"frame=-1",
                             "frame=9007199254740992",
                             "frame=99999999999999999999",
                             "after=-1",
                             "frame=3&after=3",
                             "time_ms=nan",
                             "time_ms=1e99",
                             "restart="};
    for (size_t i = 0; i < COUNT_OF(queries); i++)
        expect_failure(rig_send(rig, "a", scene(0), "%s", queries[i]), STATUS_INVALID,
                       "invalid_parameter");
    expect_json(rig_send(rig, "a", scene(0), "frame=9007199254740991"), "{'started': [1]}");
    expect_conflict(rig_send(rig, "a", scene(0), " "), "frame_order", SERVICE_MAX_NUMBER);
    rig_close(rig);
}

Test(order, ordered_mode_pushes_back) {
    struct rig *rig = rig_open("memory", (struct service_limits){.max_waiting = 2});
    rig_create(rig, "a", "{}");
    jam(rig);
    rig_send(rig, "a", scene(1), " ");
    struct answer *last = rig_send(rig, "a", scene(2), " ");
    expect_failure(rig_send(rig, "a", scene(3), " "), STATUS_QUEUE_FULL, NULL);
    blob_engine_hold(rig->engine, false);
    expect_json(last, "{'frame': 2}");

    // Held frames leave room for the one that they wait for.
    rig_send(rig, "a", scene(4), "frame=4&after=3");
    last = rig_send(rig, "a", scene(5), "frame=5&after=4");
    expect_failure(rig_send(rig, "a", scene(6), "frame=6&after=5"), STATUS_QUEUE_FULL, NULL);
    rig_send(rig, "a", scene(3), "frame=3&after=2");
    expect_json(last, "{'frame': 5}");
    rig_close(rig);
}

Test(order, live_mode_keeps_the_newest_waiting_frame) {
    struct rig *rig = rig_open("memory", (struct service_limits){.max_waiting = 1});
    rig_create(rig, "a", "{'mode': 'live'}");
    jam(rig);
    struct answer *frames[31];
    for (int i = 1; i <= 30; i++) {
        frames[i] = rig_send(rig, "a", scene(i), "frame=%d&after=%d", i, i - 1);
        rig_idle(rig, i % 10 == 0 ? 20 : 0);
    }
    for (int i = 1; i < 30; i++)
        expect_json(frames[i], "{'frame': %d, 'skipped': true, 'instances': []}", i);
    blob_engine_hold(rig->engine, false);
    expect_json(frames[30], "{'frame': 30, 'instances': [{}]}");
    cr_assert_gt(frames[30]->reply.result.time_ms, 1e12);
    expect_json(rig_call(rig, service_get, "a"), "{'frames': 2}");
    rig_close(rig);
}

Test(order, live_mode_takes_a_burst_at_an_idle_session) {
    struct rig *rig = rig_open("memory", usual);
    rig_create(rig, "a", "{'mode': 'live'}");
    struct answer *frames[40];
    for (int i = 0; i < 40; i++)
        frames[i] = rig_send(rig, "a", scene(i), "restart=%d", i / 20);
    for (int i = 0; i < 40; i++)
        expect_json(frames[i], "{'session': 'a'}");
    expect_json(frames[10], "{'frame': null, 'skipped': true}");
    expect_json(frames[20], "{'frame': 0, 'ended': [1]}"); // a restart is never skipped
    expect_json(frames[39], "{'instances': [{'box': [49, 12, 20, 30]}]}");
    rig_close(rig);
}

Test(order, changes_take_effect_between_frames) {
    struct rig *rig = rig_open("memory", usual);
    rig_create(rig, "a", "{}");
    struct answer *before = jam(rig), *put, *deletion;
    json_t *changes = json_of("{'classes': ['dog']}");
    service_put(rig->service, SERVICE_DEFAULT_OWNER, "a", changes, rig_expect(rig, &put));
    json_decref(changes);
    struct answer *after = rig_send(rig, "a", scene(0), "frame=1&after=0");
    service_delete(rig->service, SERVICE_DEFAULT_OWNER, "a", rig_expect(rig, &deletion));
    struct answer *late = rig_send(rig, "a", scene(0), " ");
    struct answer *held = rig_send(rig, "a", scene(0), "after=70");
    blob_engine_hold(rig->engine, false);
    expect_json(before, "{'started': [1]}");
    expect_json(after, "{'instances': [], 'ended': [1]}");
    expect_failure(late, STATUS_NOT_FOUND, "session_not_found");
    expect_failure(held, STATUS_NOT_FOUND, "session_not_found");
    rig_close(rig);
}

Test(order, frames_share_batches_and_sessions_take_turns) {
    struct rig *rig = rig_open("memory", usual);
    rig_create(rig, "a", "{}");
    rig_create(rig, "b", "{}");
    jam(rig);
    struct answer *last = NULL;
    for (int i = 1; i <= 15; i++)
        last = rig_send(rig, "a", scene(i), " ");
    rig_idle(rig, 100);
    struct answer *single = rig_send(rig, "b", scene(0), " ");
    rig_idle(rig, 1000); // for it to be prepared
    blob_engine_hold_after(rig->engine, 2);
    expect_json(single, "{'frame': 0}"); // in the very next batch, though it came last
    blob_engine_hold(rig->engine, false);
    expect_json(last, "{'frame': 15}");
    cr_assert_lt(blob_engine_runs(rig->engine), blob_engine_frames(rig->engine));
    rig_close(rig);
}

// The rules for frames that are sent one at a time, in the plainest form.
struct model {
    int last_frame, boot, count;
    struct {
        int frame, variant;
        struct answer *answer;
    } done[64];
};

struct sent {
    int frame, variant, boot; // a frame of -1 has no number, and a variant of -1 fails
    struct answer *answer;
};

static void check_against(struct model *model, struct sent sent) {
    struct answer *answer = rig_wait(sent.answer);
    bool restarts = sent.boot > model->boot;
    if (answer->reply.status.code == STATUS_DEVICE) {
        cr_assert_lt(sent.variant, 0);
    } else if (sent.boot > 0 && sent.boot < model->boot) {
        expect_conflict(answer, "stale_restart", model->last_frame);
    } else if (restarts || sent.frame < 0 || sent.frame > model->last_frame) {
        if (restarts)
            *model = (struct model){.last_frame = -1, .boot = sent.boot};
        model->last_frame = sent.frame < 0 ? model->last_frame + 1 : sent.frame;
        expect_json(answer, "{'frame': %d, 'instances': [{'box': [%d, 12, 20, 30]}]}",
                    model->last_frame, 10 + sent.variant);
        cr_assert(!answer->reply.retried);
        model->done[model->count].frame = model->last_frame;
        model->done[model->count].variant = sent.variant;
        model->done[model->count++].answer = answer;
    } else {
        for (int i = MAX(model->count - SERVICE_RETRY_FRAMES, 0); i < model->count; i++) {
            if (model->done[i].frame == sent.frame && model->done[i].variant == sent.variant) {
                expect_retry(answer, model->done[i].answer);
                return;
            }
        }
        expect_conflict(answer, "frame_order", model->last_frame);
    }
}

// However many are in flight, frames are answered as if they had been sent one at a time.
Test(order, random_frames_agree_with_a_model) {
    enum { FRAMES = 60 };
    for (uint64_t seed = 0; seed < 20; seed++) {
        struct random random = {seed};
        struct rig *rig = rig_open("memory", (struct service_limits){.max_waiting = FRAMES});
        rig_create(rig, "a", "{}");
        struct sent sent[FRAMES];
        for (int i = 0, number = 0, boot = 0; i < FRAMES; i++) {
            bool reboots = random_below(&random, 25) == 0;
            boot += reboots;
            number = reboots ? 0 : number + random_below(&random, 3);
            struct sent *frame = &sent[i];
            int back = random_below(&random, 2) * random_below(&random, 12);
            frame->frame = reboots ? 0 : MAX(number - back, -1);
            frame->variant =
                !reboots && random_below(&random, 10) == 0 ? -1 : random_below(&random, 2);
            frame->boot = random_below(&random, 8) == 0 && !reboots ? MAX(boot - 1, 0) : boot;
            char query[64] = "";
            int length = frame->frame < 0 ? 0 : sprintf(query, "frame=%d", frame->frame);
            if (frame->boot > 0)
                sprintf(query + length, "&restart=%d", frame->boot);
            frame->answer = rig_send(rig, "a", frame->variant < 0 ? faulty : scene(frame->variant),
                                     "%s", query);
            if (random_below(&random, 6) == 0)
                rig_wait(sent[random_below(&random, i + 1)].answer);
        }
        struct model model = {.last_frame = -1};
        for (int i = 0; i < FRAMES; i++)
            check_against(&model, sent[i]);
        rig_close(rig);
    }
}

Test(order, a_chain_sent_in_any_order_runs_in_order) {
    enum { FRAMES = 17 };
    for (uint64_t seed = 0; seed < 20; seed++) {
        struct random random = {seed};
        struct rig *rig = rig_open("memory", (struct service_limits){.after_ms = 60000});
        rig_create(rig, "a", "{}");
        struct answer *answers[FRAMES] = {0};
        for (int sent = 0; sent < FRAMES;) {
            int i = random_below(&random, FRAMES);
            if (answers[i])
                continue;
            answers[i] = i == 0 ? rig_send(rig, "a", scene(0), "frame=0")
                                : rig_send(rig, "a", scene(i), "frame=%d&after=%d", i, i - 1);
            rig_idle(rig, random_below(&random, 2));
            sent++;
        }
        for (int i = 0; i < FRAMES; i++) {
            expect_json(answers[i], "{'frame': %d, 'instances': [{'track_id': 1}]}", i);
            cr_assert(i == 0 || answers[i]->place > answers[i - 1]->place);
        }
        rig_close(rig);
    }
}

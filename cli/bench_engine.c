// Times the engine in this process, on frames that are already decoded and resized: in full
// batches, and then one at a time, which also gives the profile.
#include <stdlib.h>

#include "base/clock.h"
#include "base/macros.h"
#include "cli/bench.h"
#include "cli/bench_profile.h"
#include "cli/model.h"
#include "sessions/tracking/link.h"
#include "sessions/tracking/unknown.h"
#include "sessions/values/json.h"

enum { MAX_IMAGES = 16 }; // spread over the clips, since the work grows with the objects in view

struct trial {
    struct engine *engine;
    struct profile profile;
    struct options options;
    struct image images[MAX_IMAGES];
    int image_count;
    struct engine_job *jobs, **batch;
    int64_t frames, instances; // so far
};

static bool load_image(const struct buffer *file, int short_side, struct image *image,
                       struct status *status) {
    struct image_source source = {.bytes = file->data, .size = file->size};
    struct image_info info;
    if (!image_probe(&source, INT64_MAX, &info, status))
        return false;
    int width, height;
    engine_input_size(info.width, info.height, short_side, &width, &height);
    return image_init(image, width, height, status) && image_load(&source, image, status);
}

static bool load_images(struct trial *trial, const struct bench *bench, struct status *status) {
    int share = MAX(MAX_IMAGES / bench->clip_count, 1);
    for (int i = 0; i < MIN(bench->clip_count, MAX_IMAGES); i++) {
        const struct clip *clip = &bench->clips[i];
        for (int k = 0, count = MIN(share, clip->count); k < count; k++)
            if (!load_image(&clip->frames[k * clip->count / count], trial->options.size,
                            &trial->images[trial->image_count++], status))
                return FAIL_AT(status, "%s", clip->name);
    }
    return true;
}

static bool trial_init(struct trial *trial, const struct bench *bench, struct status *status) {
    profile_init(&trial->profile);
    char folder[PATH_MAX] = "";
    struct engine_config config = model_config(bench->flags, folder);
    config.observer = &trial->profile.observer;
    if (!model_locate(bench->flags->model, folder, status) ||
        !(trial->engine = engine_create(&config, status)))
        return false;

    const struct engine_info *model = engine_info(trial->engine);
    trial->jobs = calloc(model->batch_size, sizeof *trial->jobs);
    trial->batch = calloc(model->batch_size, sizeof(void *));
    options_init(&trial->options, model);
    return ((trial->jobs && trial->batch) || FAIL_MEMORY(status)) &&
           options_apply(&trial->options, bench->options, OPTIONS_IMAGE, model, status) &&
           load_images(trial, bench, status);
}

static void trial_fini(struct trial *trial) {
    for (int i = 0; i < trial->image_count; i++)
        image_fini(&trial->images[i]);
    free(trial->batch);
    free(trial->jobs);
    engine_destroy(trial->engine);
    profile_fini(&trial->profile);
}

// Runs the next `count` images, and asks of them what a session would.
static bool run_batch(struct trial *trial, int count, struct status *status) {
    for (int i = 0; i < count; i++) {
        trial->jobs[i] =
            (struct engine_job){.image = &trial->images[trial->frames++ % trial->image_count],
                                .min_score = link_min_score(&trial->options),
                                .wanted = trial->options.classes};
        unknown_aim(&trial->jobs[i], &trial->options, engine_info(trial->engine), true);
        trial->batch[i] = &trial->jobs[i];
    }
    engine_run(trial->engine, trial->batch, count);
    bool ok = true;
    for (struct engine_job *job = trial->jobs; job < trial->jobs + count; job++) {
        if (job->status.code != STATUS_OK) {
            *status = job->status;
            ok = false;
        }
        trial->instances += job->instance_count;
        engine_job_fini(job);
    }
    return ok;
}

// Plans each size, and lets the memory of a full batch grow to fit it.
static bool warm_up(struct trial *trial, int batch_size, struct status *status) {
    for (int i = 0; i < trial->image_count; i++) {
        const struct image *image = &trial->images[i];
        if (i > 0 && image->width == image[-1].width && image->height == image[-1].height)
            continue;
        trial->frames = i;
        if (!run_batch(trial, batch_size, status))
            return false;
    }
    trial->frames = trial->instances = 0;
    return true;
}

struct pace {
    int frames;
    double frames_per_s, median_ms;
};

static bool time_batches(struct trial *trial, const struct flags *flags, int batch_size,
                         struct pace *pace, struct status *status) {
    struct timing timing;
    timing_init(&timing, flags);
    bool ok = true;
    while (ok && timing_admit(&timing, batch_size)) {
        double started_ms = clock_steady_ms();
        ok = run_batch(trial, batch_size, status);
        for (int i = 0; i < batch_size; i++)
            timing_add(&timing, clock_steady_ms() - started_ms);
    }
    pace->frames = (int)timing_count(&timing);
    pace->frames_per_s = timing_frames_per_s(&timing);
    pace->median_ms = timing_percentile_ms(&timing, 0.5);
    ok = ok && (!timing.latencies.failed || FAIL_MEMORY(status));
    timing_fini(&timing);
    return ok;
}

static bool measure(struct trial *trial, const struct flags *flags, json_t **report,
                    struct status *status) {
    const struct engine_info *model = engine_info(trial->engine);
    struct pace alone, batched;
    if (!warm_up(trial, model->batch_size, status) ||
        !time_batches(trial, flags, model->batch_size, &batched, status))
        return false;
    trial->profile.recording = true;
    if (!time_batches(trial, flags, 1, &alone, status))
        return false;

    // clang-format off
    *report = json_pack("{s:s, s:s, s:i, s:o, s:f, s:f, s:f, s:i, s:f}",
                        "device", model->device,
                        "precision", model->precision,
                        "threads", model->threads,
                        "input", json_sprintf("%dx%d", trial->images->width, trial->images->height),
                        "masks_per_frame", round_to((double)trial->instances / (double)trial->frames, 1),
                        "alone_p50_ms", round_to(alone.median_ms, 2),
                        "alone_frames_per_s", round_to(alone.frames_per_s, 2),
                        "batch_size", model->batch_size,
                        "batched_frames_per_s", round_to(batched.frames_per_s, 2));
    // clang-format on
    return (*report || FAIL_MEMORY(status)) &&
           profile_describe(&trial->profile, alone.frames, 1e3 / alone.frames_per_s, model->threads,
                            *report, status);
}

bool bench_engine(const struct bench *bench, json_t **report, struct status *status) {
    struct trial trial = {0};
    bool ok = trial_init(&trial, bench, status) && measure(&trial, bench->flags, report, status);
    trial_fini(&trial);
    return ok;
}

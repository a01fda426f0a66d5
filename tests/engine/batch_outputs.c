// batch-outputs FOLDER IMAGE fp32|bf16|int8: runs an image and its mirror through the engine on
// two threads, each alone and then as a full batch. Prints a line for each of the four results:
// the number of instances, and a checksum of all that they hold.
#include <libavutil/adler32.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "engine/engine.h"

enum { BATCH = 2 };

static bool print_result(struct engine_job *job, struct status *status) {
    AVAdler sum = 1;
    for (int i = 0; i < job->instance_count; i++) {
        const struct instance *instance = &job->instances[i];
        const struct mask *mask = &instance->mask;
        sum = av_adler32_update(sum, (const void *)instance, offsetof(struct instance, mask));
        sum = av_adler32_update(sum, (const void *)instance->embedding, sizeof instance->embedding);
        sum = av_adler32_update(sum, (const void *)mask->logits,
                                sizeof(float) * mask->width * mask->height);
    }
    printf("%d %08x\n", job->instance_count, (unsigned)sum);
    engine_job_fini(job);
    *status = job->status;
    return status->code == STATUS_OK;
}

static bool run(struct engine *engine, const struct image images[BATCH], int at_once,
                struct status *status) {
    struct engine_job jobs[BATCH] = {{.image = &images[0], .min_score = 0.1f},
                                     {.image = &images[1], .min_score = 0.1f}};
    struct engine_job *queue[BATCH] = {&jobs[0], &jobs[1]};
    for (int i = 0; i < BATCH; i += at_once)
        engine_run(engine, queue + i, at_once);
    return print_result(&jobs[0], status) && print_result(&jobs[1], status);
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    struct engine_config config = {.model_name = "", .model_folder = argv[1], .threads = BATCH};
    config.precision = strcmp(argv[3], "bf16") == 0   ? PRECISION_BF16
                       : strcmp(argv[3], "int8") == 0 ? PRECISION_INT8
                                                      : PRECISION_FP32;
    struct status status;
    struct buffer file = {0};
    struct image images[BATCH] = {0};
    struct engine *engine = engine_create(&config, &status);
    bool ok = engine && file_read(argv[2], SIZE_MAX, &file, &status) &&
              image_decode(file.data, file.size, INT32_MAX, &images[0], &status) &&
              image_init(&images[1], images[0].width, images[0].height, &status);
    for (ptrdiff_t i = 0, width = images[0].width; ok && i < width * images[0].height; i++)
        memcpy(images[1].pixels + 3 * i, images[0].pixels + 3 * (i + width - 1 - i % width * 2), 3);
    ok = ok && run(engine, images, 1, &status) && run(engine, images, BATCH, &status);
    if (!ok)
        fprintf(stderr, "%s\n", status.detail);
    image_fini(&images[1]);
    image_fini(&images[0]);
    buffer_fini(&file);
    engine_destroy(engine);
    return !ok;
}

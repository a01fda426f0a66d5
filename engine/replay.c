// One file for each picture, named by a hash of the pixels and the model. It holds every class down
// to a low score, so it serves nearly any options: a header, the instances as they lie in memory,
// and their logits. A file that does not fit, being damaged or of another version, is made again.
//
// What track queries find depends on all the frames before, so a job that has any is never kept.
// Nor is one for unknown objects, whose proposals depend on what it asks for.
#include "engine/replay.h"

#include <libavutil/hash.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

enum { REPLAY_FORMAT = 1, MAX_FILE_BYTES = 1 << 30, MAX_BATCH = 64, NAME_SIZE = 33 };

static const float RECORDED_MIN_SCORE = 0.04f;

struct header {
    char signature[8];
    uint32_t format, instance_bytes, instance_count;
    float min_score;
};

static const struct header usual_header = {.signature = {'V', 'I', 'S', 'D', 'P', 'L', 'A', 'Y'},
                                           .format = REPLAY_FORMAT,
                                           .instance_bytes = sizeof(struct instance)};

static bool name_file(const char *folder, const struct engine_info *model,
                      const struct image *image, char path[static PATH_MAX],
                      struct status *status) {
    struct AVHashContext *hash = NULL;
    if (av_hash_alloc(&hash, "murmur3") != 0)
        return FAIL_MEMORY(status);
    char about[256], name[NAME_SIZE];
    snprintf(about, sizeof about, "%s %s %dx%d", model->heads, model->precision, image->width,
             image->height);
    av_hash_init(hash);
    av_hash_update(hash, (const uint8_t *)about, strlen(about));
    av_hash_update(hash, image->pixels, image_as_source(image).size);
    av_hash_final_hex(hash, (uint8_t *)name, sizeof name);
    av_hash_freep(&hash);
    snprintf(path, PATH_MAX, "%s/%s", folder, name);
    return true;
}

static size_t logit_bytes(const struct mask *mask) {
    return (size_t)mask->width * (size_t)mask->height * sizeof *mask->logits;
}

static void encode(const struct engine_job *job, struct buffer *file) {
    struct header header = usual_header;
    header.instance_count = (uint32_t)job->instance_count;
    header.min_score = job->min_score;
    buffer_append(file, &header, sizeof header);
    for (int i = 0; i < job->instance_count; i++) {
        struct instance instance = job->instances[i];
        instance.mask.logits = NULL;
        buffer_append(file, &instance, sizeof instance);
    }
    for (int i = 0; i < job->instance_count; i++)
        buffer_append(file, job->instances[i].mask.logits, logit_bytes(&job->instances[i].mask));
}

static bool is_sound(const struct instance *instance, const struct engine_info *model) {
    return instance->class_index >= 0 && instance->class_index < model->class_count &&
           instance->mask.width > 0 && instance->mask.height > 0 && instance->score <= 1 &&
           instance->track == 0;
}

// Gives the job what it asks for. On success the job takes over the file's bytes, as its logits.
static bool decode(struct buffer *file, const struct engine_info *model, struct engine_job *job) {
    struct header header;
    if (file->size < sizeof header)
        return false;
    memcpy(&header, file->data, sizeof header);
    size_t offset = sizeof header + header.instance_count * sizeof(struct instance);
    if (memcmp(&header, &usual_header, offsetof(struct header, instance_count)) != 0 ||
        !(header.min_score <= job->min_score) || offset > file->size)
        return false;

    job->instances = calloc((size_t)header.instance_count + 1, sizeof *job->instances);
    bool ok = job->instances != NULL;
    for (size_t i = 0; ok && i < header.instance_count; i++) {
        struct instance *instance = &job->instances[job->instance_count];
        memcpy(instance, file->data + sizeof header + i * sizeof *instance, sizeof *instance);
        ok = is_sound(instance, model) && logit_bytes(&instance->mask) <= file->size - offset;
        instance->mask.logits = (const float *)(file->data + offset);
        offset += logit_bytes(&instance->mask);
        job->instance_count += ok && instance->score >= job->min_score &&
                               (!job->wanted || job->wanted[instance->class_index]);
    }
    if (!ok || offset != file->size) {
        engine_job_fini(job);
        return false;
    }
    job->logits = (float *)file->data;
    *file = (struct buffer){0};
    return true;
}

static bool recall(const char *folder, const struct engine_info *model, struct engine_job *job) {
    char path[PATH_MAX];
    struct buffer file = {0};
    struct status ignored;
    bool found = name_file(folder, model, job->image, path, &ignored) &&
                 file_read(path, MAX_FILE_BYTES, &file, &ignored) && decode(&file, model, job);
    buffer_fini(&file);
    return found;
}

// The job's result comes from the same bytes as a later run's will.
static void record(const char *folder, const struct engine_info *model,
                   const struct engine_job *whole, struct engine_job *job) {
    char path[PATH_MAX];
    struct buffer file = {0};
    struct status *status = &job->status;
    *status = whole->status;
    if (status->code != STATUS_OK || !name_file(folder, model, job->image, path, status) ||
        !file_make_folders(folder, 0777, status))
        return;
    encode(whole, &file);
    if (file.failed ||
        (file_write(path, file.data, file.size, status) && !decode(&file, model, job)))
        FAIL_MEMORY(status);
    buffer_fini(&file);
}

void replay_run(const char *folder, struct engine *engine, struct engine_job *const *jobs,
                int count) {
    const struct engine_info *model = engine_info(engine);
    for (int next = 0; next < count;) {
        struct engine_job wholes[MAX_BATCH], *batch[MAX_BATCH], *missing[MAX_BATCH];
        int size = 0;
        for (; next < count && size < MAX_BATCH; next++) {
            if (jobs[next]->track_count > 0 || jobs[next]->max_unknown > 0 ||
                jobs[next]->sought_count > 0 || jobs[next]->sitting) {
                batch[size] = jobs[next];
                missing[size++] = NULL;
                continue;
            }
            if (recall(folder, model, jobs[next]))
                continue;
            wholes[size] =
                (struct engine_job){.image = jobs[next]->image,
                                    .min_score = MIN(jobs[next]->min_score, RECORDED_MIN_SCORE)};
            batch[size] = &wholes[size];
            missing[size++] = jobs[next];
        }
        if (size > 0)
            engine_run(engine, batch, size);
        for (int i = 0; i < size; i++) {
            if (!missing[i])
                continue;
            record(folder, model, &wholes[i], missing[i]);
            engine_job_fini(&wholes[i]);
        }
    }
}

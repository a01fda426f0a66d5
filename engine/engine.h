// Pixels in, instances out. The engine holds the one copy of a model's weights and knows nothing
// of sessions: a frame's result depends on that frame alone, never on its batch-mates.
//
// One thread at a time may call engine_run. The info and engine_input_size are safe on any.
#pragma once

#include "base/box.h"
#include "base/status.h"
#include "engine/mask.h"
#include "proto/image.h"

enum {
    ENGINE_EMBEDDING_SIZE = 128,
    ENGINE_QUERY_SIZE = 256, // the widest query that a model may have
    ENGINE_CUE_COUNT = 12,
    ENGINE_SIDE_STEP = 32,
    ENGINE_UNKNOWN = -1, // the class index, and the class id, of an object of no known class
};

enum precision { PRECISION_AUTO, PRECISION_FP32, PRECISION_BF16, PRECISION_INT8 };

enum device_kind {
    DEVICE_CPU,
    DEVICE_AUTO, // the first GPU if it passes the self-check, and else the CPU
    DEVICE_CUDA,
};

struct device {
    enum device_kind kind;
    int ordinal; // which GPU, as CUDA counts them
};

struct engine_config {
    const char *model_name;   // as the user called it
    const char *model_folder; // holds config.json and model.safetensors
    const char *adapter_path; // NULL for the one built in
    struct device device;
    const char *cuda_plugin; // NULL for the one that came with the program
    bool rehearse;           // prepare a GPU for every size of batch now, and not when it comes
    enum precision precision;
    int threads;
    const struct step_observer *observer; // for profiling, else NULL; borrowed; see cpu/program.h
};

struct engine_class {
    int id; // the model's own
    const char *label;
};

// See looks.h and taught.h.
struct look;
struct sitting;
struct sought;
struct study;

// Lives as long as the engine.
struct engine_info {
    const char *model;
    const char *device;    // such as "cpu (avx512)" or "cuda:0 (NVIDIA L4)"
    const char *precision; // "fp32", "fp16", "bf16" or "int8"
    const char *heads;     // 64 hex digits that change with the base or the adapter
    int threads;
    int batch_size;                     // the most frames that one run gains from
    const struct engine_class *classes; // by rising id
    int class_count;
    const bool *forgotten; // by class index, or NULL: it was taught, and has no examples left
    float min_score;       // the default for starting a track, or for reporting from a single image
    bool needs_every_frame;       // its sessions' default is `keyframes: all`, and not `auto`
    bool has_track_queries;       // it can take engine_job.tracks
    bool has_unknown;             // it can take engine_job.max_unknown
    bool is_teachable;            // it can take engine_job.sought and engine_job.sitting
    const struct look *exemplars; // of its classes, which no taught class should be like
    int exemplar_count;
    // NULL until the device fails for good, and then why. Every later frame fails, and only a new
    // process can use the device again.
    const char *_Atomic fault;
};

// What ROVIS carries for a track from one frame to the next.
struct track_query {
    float values[ENGINE_QUERY_SIZE]; // instance.query, when the track was last seen well
    struct box box;                  // where the track was last seen, or is expected
};

struct instance {
    int class_index; // into engine_info.classes, or ENGINE_UNKNOWN
    float score;     // calibrated: about the chance that this is a real object, rightly outlined
    struct box box;  // the network's own, in fractions of the frame
    struct mask mask;
    float embedding[ENGINE_EMBEDDING_SIZE]; // of length 1; alike for one object in two frames
    float cues[ENGINE_CUE_COUNT];   // what the score was worked out from, for calibrating it
    float query[ENGINE_QUERY_SIZE]; // the decoder's output for it; zeros past the model's width
    int track;    // which of the job's track queries found it, from 1; 0 for a static query
    bool by_look; // it was found as one of a taught class, and its query is of no use for tracking
};

// One frame's way through the engine. The caller fills in the request and zeroes the rest.
struct engine_job {
    // The request. All of it is borrowed until engine_run returns.
    const struct image *image; // of the size that engine_input_size gave
    float min_score;           // instances that score less are left out
    const bool *wanted;        // by class index; NULL for all
    // Each gives at most one instance, of a wanted class and at least min_track_score.
    const struct track_query *tracks;
    int track_count;
    float min_track_score;
    // Up to this many objects of no known class are also looked for, and kept from
    // min_unknown_score on. They may overlap each other and known ones, or be parts of them, but
    // plain copies of a wanted and confident known one are left out. 0 costs nothing.
    int max_unknown;
    float min_unknown_score;
    bool tracks_answer_alone; // none adopts the answer of a static query; see models/detr_tracks.h
    // Taught classes, each reported if it is wanted. Their indices follow the engine's own. None
    // costs nothing.
    const struct sought *sought;
    int sought_count;
    // Or else the image is a view of an example, and the engine fills in `study`.
    const struct sitting *sitting;
    struct study *study;

    // The result.
    struct status status;       // STATUS_OK, or why this frame alone failed
    struct instance *instances; // by falling score; masks may overlap
    int instance_count;
    float *logits; // what the masks point into
};

struct engine;

struct engine *engine_create(const struct engine_config *config, struct status *status);
void engine_destroy(struct engine *engine);
const struct engine_info *engine_info(const struct engine *engine);

// Runs a batch of frames, of any sizes.
void engine_run(struct engine *engine, struct engine_job *const *jobs, int count);

// The least score with which a job keeps an instance.
float engine_job_min_score(const struct engine_job *job, const struct instance *instance);

// Frees a job's result.
void engine_job_fini(struct engine_job *job);

// The size to which a frame is stretched: the short side near `short_side` and the long side at
// most twice that, both multiples of ENGINE_SIDE_STEP.
void engine_input_size(int width, int height, int short_side, int *input_width, int *input_height);

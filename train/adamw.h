// AdamW (Loshchilov and Hutter, 2019) with a clipped gradient, its schedule, and checkpoints.
#pragma once

#include "proto/safetensors.h"

struct adamw {
    struct tensors *weights; // borrowed
    int64_t steps;           // taken so far
    struct tensors state;    // what a checkpoint holds: each weight's two moments, and a copy of it
    struct tensor **slots;   // of `state`, in the order of the weights
};

bool adamw_init(struct adamw *adamw, struct tensors *weights, struct status *status);
void adamw_fini(struct adamw *adamw);

// The share of the peak rate at a step: a short linear rise, then a cosine down to nothing.
float adamw_schedule(int64_t step, int64_t total_steps);

// `gradients` has one array for each weight, or NULL to leave that one alone. Only kernels decay.
// It fails, and changes nothing, if a gradient is not finite.
bool adamw_step(struct adamw *adamw, float *const *gradients, float rate, struct status *status);

// `recipe` says what is being trained and how. A checkpoint resumes only under its own recipe.
bool adamw_save(struct adamw *adamw, const char *path, const char *recipe, struct status *status);
bool adamw_resume(struct adamw *adamw, const char *path, const char *recipe, struct status *status);

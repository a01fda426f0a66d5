// The table of a vector instruction set, for a file that defines what the headers below ask for.
#pragma once

#include "engine/cpu/loops.h"
#include "engine/cpu/sampling_simd.h"
#include "engine/cpu/words_simd.h"

static void fill_with_vectors(struct kernels *kernels, const char *name) {
    fill_with_loops(kernels);
    kernels->name = name;
    kernels->attend = kernels->attend_bf16 = attend;
    kernels->attend_gradient = attend_gradient;
    kernels->product = product;
    kernels->multiply_words = multiply_words;
    kernels->multiply_floats = multiply_floats;
    kernels->sample = sample;
}

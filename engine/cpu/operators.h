// The operators that run on our own kernels. Each reads and writes any storage type and computes
// in fp32. Work is split so that the result does not depend on the number of threads.
#pragma once

#include <omp.h>
#include <string.h>

#include "engine/cpu/kernels.h"
#include "engine/graph/graph.h"

// One run of one node.
struct call {
    const struct node *node;
    void *out;
    const void *in[NODE_MAX_INPUTS];
    const struct kernels *kernels;
    char *scratch;        // a share for each thread
    size_t scratch_bytes; // of one share
};

struct cpu_operator {
    void (*run)(const struct call *call);
    size_t (*scratch_count)(const struct node *node); // floats for each thread; NULL for none
};

// NULL where the operator is oneDNN's, or is no step.
const struct cpu_operator *cpu_operator_for(enum op op);

extern const struct cpu_operator cpu_attention, cpu_resample, cpu_resample_gradient;
extern const struct cpu_operator cpu_window_attention, cpu_deformable_attention;
extern const struct cpu_operator cpu_gather, cpu_group_norm, cpu_product, cpu_mask_bias;

// Below this many elements, waking a second thread costs more than it saves.
enum { PARALLEL_MIN_COUNT = 1 << 16 };

static inline bool call_is_large(const struct call *call) {
    return shape_count(call->node->shape) >= PARALLEL_MIN_COUNT;
}

// The calling thread's share. Only for use inside the operator's own parallel region.
static inline float *call_scratch(const struct call *call) {
    return (float *)(call->scratch + omp_get_thread_num() * call->scratch_bytes);
}

static inline int lowest_of(enum type type) {
    return type == TYPE_S8 ? INT8_MIN : 0;
}

// `count` elements of an input as fp32: where they lie, or widened into `room`.
static inline const float *call_read(const struct call *call, int input, size_t first, size_t count,
                                     float *room) {
    const struct node *x = call->node->inputs[input];
    if (x->type == TYPE_F32)
        return (const float *)call->in[input] + first;
    if (x->type == TYPE_BF16)
        call->kernels->widen(room, (const uint16_t *)call->in[input] + first, count);
    else
        call->kernels->widen_bytes(room, (const uint8_t *)call->in[input] + first,
                                   lowest_of(x->type), x->scale.step, count);
    return room;
}

// The same, always into `room`.
static inline void call_copy(const struct call *call, int input, size_t first, size_t count,
                             float *room) {
    const float *values = call_read(call, input, first, count, room);
    if (values != room)
        memcpy(room, values, count * sizeof(float));
}

// Where to compute the elements from `first` on, before call_write: in place, or in `room`.
static inline float *call_target(const struct call *call, size_t first, float *room) {
    return call->node->type == TYPE_F32 ? (float *)call->out + first : room;
}

static inline void call_write(const struct call *call, size_t first, size_t count,
                              const float *values) {
    if (call->node->type == TYPE_BF16)
        call->kernels->narrow((uint16_t *)call->out + first, values, count);
    else if (type_is_integer(call->node->type))
        call->kernels->narrow_to_bytes((uint8_t *)call->out + first, values,
                                       lowest_of(call->node->type), call->node->scale.step, count);
    else if (values != (float *)call->out + first)
        memcpy((float *)call->out + first, values, count * sizeof(float));
}

// The few calls that differ between oneDNN 2 and 3, for onednn.c alone.
#pragma once

#include <dnnl.h>
#include <stdlib.h>

#include "engine/graph/graph.h"

#if DNNL_VERSION_MAJOR == 2 && DNNL_VERSION_MINOR >= 6
typedef dnnl_memory_desc_t layout;
#elif DNNL_VERSION_MAJOR == 3
typedef struct dnnl_memory_desc layout;
#else
#error "visd needs oneDNN 2.6 or later, or 3.x"
#endif

#if DNNL_CPU_THREADING_RUNTIME != DNNL_RUNTIME_OMP
#error "visd needs a oneDNN that was built for OpenMP, whose threads the two then share"
#endif

// A convolution, named as its forward pass names things. `bias` may be NULL.
struct conv_layouts {
    layout *x, *kernel, *bias, *y;
    dnnl_dims_t stride, padding;
};

#if DNNL_VERSION_MAJOR == 2

// An int8 result is steps * (sum + bias), and the steps are part of the primitive.
enum { STEPS_ARE_BUILT_IN = true, ARGUMENT_STEPS = DNNL_ARG_ATTR_OUTPUT_SCALES };

static inline dnnl_status_t layout_create(layout **made, int rank, const dnnl_dims_t dims,
                                          dnnl_data_type_t type, dnnl_format_tag_t order) {
    *made = malloc(sizeof **made);
    return *made ? dnnl_memory_desc_init_by_tag(*made, rank, dims, type, order)
                 : dnnl_out_of_memory;
}

static inline void layout_destroy(layout *made) {
    free(made);
}

static inline dnnl_status_t declare_steps(dnnl_primitive_attr_t attributes, const float *steps,
                                          int count) {
    return dnnl_primitive_attr_set_output_scales(attributes, count, 1 << 1, steps);
}

static inline dnnl_status_t append_sum(dnnl_post_ops_t fused, float factor, dnnl_data_type_t type) {
    return dnnl_post_ops_append_sum_v2(fused, factor, type);
}

static inline dnnl_status_t append_activation(dnnl_post_ops_t fused, dnnl_alg_kind_t kind) {
    return dnnl_post_ops_append_eltwise(fused, 1, kind, 0, 0);
}

static inline dnnl_status_t choose_conv(dnnl_primitive_desc_t *choice, dnnl_engine_t engine,
                                        enum op op, const struct conv_layouts *of,
                                        dnnl_primitive_attr_t attributes) {
    const dnnl_alg_kind_t direct = dnnl_convolution_direct;
    dnnl_convolution_desc_t conv;
    dnnl_status_t result;
    if (op == OP_CONV)
        result = dnnl_convolution_forward_desc_init(&conv, dnnl_forward_inference, direct, of->x,
                                                    of->kernel, of->bias, of->y, of->stride,
                                                    of->padding, of->padding);
    else if (op == OP_CONV_INPUT_GRADIENT)
        result = dnnl_convolution_backward_data_desc_init(&conv, direct, of->x, of->kernel, of->y,
                                                          of->stride, of->padding, of->padding);
    else
        result = dnnl_convolution_backward_weights_desc_init(
            &conv, direct, of->x, of->kernel, NULL, of->y, of->stride, of->padding, of->padding);
    return result == dnnl_success
               ? dnnl_primitive_desc_create(choice, &conv, attributes, engine, NULL)
               : result;
}

#else

// An int8 result is steps * sum + bias, and the steps come with each run.
enum { STEPS_ARE_BUILT_IN = false, ARGUMENT_STEPS = DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS };

static inline dnnl_status_t layout_create(layout **made, int rank, const dnnl_dims_t dims,
                                          dnnl_data_type_t type, dnnl_format_tag_t order) {
    return dnnl_memory_desc_create_with_tag(made, rank, dims, type, order);
}

static inline void layout_destroy(layout *made) {
    dnnl_memory_desc_destroy(made);
}

static inline dnnl_status_t declare_steps(dnnl_primitive_attr_t attributes, const float *steps,
                                          int count) {
    (void)steps;
    (void)count;
    return dnnl_primitive_attr_set_scales_mask(attributes, DNNL_ARG_WEIGHTS, 1 << 0);
}

static inline dnnl_status_t append_sum(dnnl_post_ops_t fused, float factor, dnnl_data_type_t type) {
    return dnnl_post_ops_append_sum(fused, factor, 0, type);
}

static inline dnnl_status_t append_activation(dnnl_post_ops_t fused, dnnl_alg_kind_t kind) {
    return dnnl_post_ops_append_eltwise(fused, kind, 0, 0);
}

static inline dnnl_status_t choose_conv(dnnl_primitive_desc_t *choice, dnnl_engine_t engine,
                                        enum op op, const struct conv_layouts *of,
                                        dnnl_primitive_attr_t attributes) {
    const dnnl_alg_kind_t direct = dnnl_convolution_direct;
    if (op == OP_CONV)
        return dnnl_convolution_forward_primitive_desc_create(
            choice, engine, dnnl_forward_inference, direct, of->x, of->kernel, of->bias, of->y,
            of->stride, NULL, of->padding, of->padding, attributes);
    if (op == OP_CONV_INPUT_GRADIENT)
        return dnnl_convolution_backward_data_primitive_desc_create(
            choice, engine, direct, of->x, of->kernel, of->y, of->stride, NULL, of->padding,
            of->padding, NULL, attributes);
    return dnnl_convolution_backward_weights_primitive_desc_create(
        choice, engine, direct, of->x, of->kernel, NULL, of->y, of->stride, NULL, of->padding,
        of->padding, NULL, attributes);
}

#endif

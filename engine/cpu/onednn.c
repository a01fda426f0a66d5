// Activations stay channels last, which oneDNN's fastest kernels take as they are. Only weights
// are reordered, once. Scratch is the caller's, since otherwise a primitive is tied to the thread
// that created it.
#include "engine/cpu/onednn.h"

#include <dnnl.h>
#include <dnnl_debug.h>
#include <math.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/macros.h"
#include "engine/graph/plan.h"
#include "engine/graph/rounding.h"

struct packed {
    LIST_ENTRY(packed) link;
    const struct tensor *kernel;
    dnnl_memory_desc_t plain, layout;
    dnnl_primitive_t reorder;
    void *data;
    struct rounded_kernel rounded; // for an 8-bit input; only its steps and bias are kept
    int users;
};

struct onednn {
    dnnl_engine_t engine;
    LIST_HEAD(, packed) packed;
};

struct onednn_conv {
    struct onednn *onednn;
    dnnl_primitive_t primitive;
    dnnl_memory_desc_t x, kernel, bias, y, scratch; // as the forward pass names them
    size_t scratch_bytes;
    struct packed *packed;

    // A kernel's gradient is made in the scratch, in oneDNN's layout, and then made plain.
    dnnl_memory_desc_t plain;
    dnnl_primitive_t unpack;
    size_t gradient_offset;
};

struct argument {
    int name;
    const dnnl_memory_desc_t *layout;
    const void *data; // NULL to leave it out
};

enum { MAX_ARGUMENTS = 5 };

static bool check(dnnl_status_t result, struct status *status) {
    if (result == dnnl_out_of_memory)
        return FAIL_MEMORY(status);
    return result == dnnl_success ||
           FAIL(status, STATUS_DEVICE, "oneDNN failed: %s", dnnl_status2str(result));
}

// A stream and memory objects are only small wrappers on a CPU. Making them here keeps a primitive
// free of state, so that threads can share it.
static bool execute(dnnl_engine_t engine, dnnl_primitive_t primitive,
                    const struct argument arguments[MAX_ARGUMENTS], struct status *status) {
    dnnl_stream_t stream = NULL;
    dnnl_exec_arg_t bound[MAX_ARGUMENTS] = {0};
    int count = 0;
    bool ok = check(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags), status);
    for (int i = 0; ok && i < MAX_ARGUMENTS; i++) {
        if (!arguments[i].data)
            continue;
        bound[count].arg = arguments[i].name;
        ok = check(dnnl_memory_create(&bound[count++].memory, arguments[i].layout, engine,
                                      (void *)arguments[i].data),
                   status);
    }
    ok = ok && check(dnnl_primitive_execute(primitive, stream, count, bound), status);
    for (int i = 0; i < count; i++)
        dnnl_memory_destroy(bound[i].memory);
    dnnl_stream_destroy(stream);
    return ok;
}

static bool create_reorder(dnnl_primitive_t *reorder, dnnl_engine_t engine,
                           const dnnl_memory_desc_t *from, const dnnl_memory_desc_t *to,
                           struct status *status) {
    dnnl_primitive_desc_t choice = NULL;
    bool ok = check(dnnl_reorder_primitive_desc_create(&choice, from, engine, to, engine, NULL),
                    status) &&
              check(dnnl_primitive_create(reorder, choice), status);
    dnnl_primitive_desc_destroy(choice);
    return ok;
}

static bool pack(dnnl_engine_t engine, struct packed *packed, const void *values,
                 struct status *status) {
    struct argument arguments[MAX_ARGUMENTS] = {{DNNL_ARG_FROM, &packed->plain, values},
                                                {DNNL_ARG_TO, &packed->layout, packed->data}};
    return execute(engine, packed->reorder, arguments, status);
}

static bool pack_with_gain(dnnl_engine_t engine, struct packed *packed, const float *gain,
                           struct status *status) {
    const struct tensor *kernel = packed->kernel;
    float *scaled = malloc(kernel->count * sizeof(float));
    if (!scaled)
        return FAIL_MEMORY(status);
    size_t row_count = kernel->count / kernel->dims[0];
    for (int row = 0; row < kernel->dims[0]; row++) {
#pragma omp simd
        for (size_t i = row * row_count; i < (row + 1) * row_count; i++)
            scaled[i] = kernel->data[i] * gain[row];
    }
    bool ok = pack(engine, packed, scaled, status);
    free(scaled);
    return ok;
}

static bool is_int8(const struct node *node) {
    return node->op == OP_CONV && type_is_integer(node->inputs[CONV_X]->type);
}

static float step_of(const struct node *node) {
    return type_is_integer(node->type) ? node->scale.step : 1;
}

// oneDNN adds the bias to the integer sum, and then scales that to the result's own steps.
static bool round_kernel(struct rounded_kernel *rounded, const struct node *node,
                         struct status *status) {
    // 2 x 255 x 64 fits in 16 bits. For a signed input, oneDNN halves the weights itself.
    int limit = kernels_have_vnni() || node->inputs[CONV_X]->type == TYPE_S8 ? INT8_MAX : 64;
    if (!rounded_kernel_init(rounded, node, limit, status))
        return false;
    for (int i = 0; i < node->shape.channels; i++) {
        float step = copysignf(fmaxf(fabsf(rounded->steps[i]), 1e-30f), rounded->steps[i]);
        rounded->bias[i] /= step;
        rounded->steps[i] = step / step_of(node);
    }
    return true;
}

// The node's kernel in the given layout, or with NULL in any; NULL if it has not been packed so.
static struct packed *find_packed(const struct onednn *onednn, const struct node *node,
                                  const dnnl_memory_desc_t *layout) {
    struct packed *packed;
    LIST_FOREACH (packed, &onednn->packed, link)
        if (packed->kernel == node->inputs[CONV_KERNEL]->weight &&
            !packed->rounded.steps == !is_int8(node) &&
            (!layout || dnnl_memory_desc_equal(&packed->layout, layout)))
            break;
    return packed;
}

// Takes over `rounded`, which may be empty.
static bool pack_rounded(dnnl_engine_t engine, struct packed *packed, const struct node *node,
                         struct rounded_kernel *rounded, struct status *status) {
    packed->rounded = *rounded;
    *rounded = (struct rounded_kernel){0};
    bool ok = (packed->rounded.values || round_kernel(&packed->rounded, node, status)) &&
              pack(engine, packed, packed->rounded.values, status);
    free(packed->rounded.values);
    packed->rounded.values = NULL;
    return ok;
}

static bool share_packed(struct onednn_conv *conv, const struct node *node,
                         struct rounded_kernel *rounded, struct status *status) {
    if ((conv->packed = find_packed(conv->onednn, node, &conv->kernel))) {
        conv->packed->users++;
        return true;
    }
    const struct tensor *kernel = node->inputs[CONV_KERNEL]->weight;
    struct packed *packed = conv->packed = malloc(sizeof *packed);
    if (!packed)
        return FAIL_MEMORY(status);
    *packed =
        (struct packed){.kernel = kernel, .plain = conv->plain, .layout = conv->kernel, .users = 1};
    LIST_INSERT_HEAD(&conv->onednn->packed, packed, link);
    size_t bytes = dnnl_memory_desc_get_size(&packed->layout);
    if (!(packed->data = aligned_alloc(PLAN_ALIGNMENT, ROUND_UP(bytes, PLAN_ALIGNMENT))))
        return FAIL_MEMORY(status);

    dnnl_engine_t engine = conv->onednn->engine;
    const struct node *gain = node->inputs[CONV_GAIN];
    if (!create_reorder(&packed->reorder, engine, &packed->plain, &packed->layout, status))
        return false;
    if (is_int8(node))
        return pack_rounded(engine, packed, node, rounded, status);
    return gain ? pack_with_gain(engine, packed, gain->weight->data, status)
                : pack(engine, packed, kernel->data, status);
}

struct onednn *onednn_create(struct status *status) {
    struct onednn *onednn = calloc(1, sizeof *onednn);
    if (onednn ? check(dnnl_engine_create(&onednn->engine, dnnl_cpu, 0), status)
               : FAIL_MEMORY(status))
        return onednn;
    free(onednn);
    return NULL;
}

void onednn_destroy(struct onednn *onednn) {
    if (onednn)
        dnnl_engine_destroy(onednn->engine);
    free(onednn);
}

bool onednn_repack(struct onednn *onednn, struct status *status) {
    struct packed *packed;
    LIST_FOREACH (packed, &onednn->packed, link)
        if (packed->kernel->writable && !pack(onednn->engine, packed, packed->kernel->data, status))
            return false;
    return true;
}

static const dnnl_data_type_t data_types[] = {
    [TYPE_F32] = dnnl_f32, [TYPE_BF16] = dnnl_bf16, [TYPE_U8] = dnnl_u8, [TYPE_S8] = dnnl_s8};

// `dims` are in oneDNN's order: batch or outputs, channels, height, width.
static dnnl_memory_desc_t layout_of(int rank, const dnnl_dims_t dims, enum type type,
                                    dnnl_format_tag_t order) {
    dnnl_memory_desc_t layout = {0}; // left empty by a failure, which the next call then reports
    dnnl_memory_desc_init_by_tag(&layout, rank, dims, data_types[type], order);
    return layout;
}

static dnnl_memory_desc_t map_layout(const struct node *node) {
    struct shape shape = node->shape;
    return layout_of(4, (dnnl_dims_t){shape.batch, shape.channels, shape.height, shape.width},
                     node->type, dnnl_nhwc);
}

static bool describe(struct onednn_conv *conv, const struct node *node,
                     dnnl_convolution_desc_t *description, struct status *status) {
    const struct node *first = node->inputs[0];
    const struct node *x = node->op == OP_CONV                  ? first
                           : node->op == OP_CONV_INPUT_GRADIENT ? node
                                                                : node->inputs[1];
    const struct node *y = node->op == OP_CONV ? node : first;
    int size = node->window.size;
    dnnl_dims_t dims = {y->shape.channels, x->shape.channels, size, size};
    dnnl_dims_t stride = {node->window.stride, node->window.stride}, pad = {size / 2, size / 2};
    conv->x = map_layout(x);
    conv->y = map_layout(y);
    enum type plain = is_int8(node) ? TYPE_S8 : TYPE_F32;
    bool stays_plain = plain == TYPE_S8 || node->op == OP_CONV_KERNEL_GRADIENT;
    conv->plain = layout_of(4, dims, plain, dnnl_oihw);
    conv->kernel = layout_of(4, dims, stays_plain ? plain : first->type, dnnl_format_tag_any);
    if (node->inputs[CONV_BIAS] || is_int8(node))
        conv->bias = layout_of(1, dims, TYPE_F32, dnnl_x);

    const dnnl_alg_kind_t direct = dnnl_convolution_direct;
    if (node->op == OP_CONV)
        return check(dnnl_convolution_forward_desc_init(description, dnnl_forward_inference, direct,
                                                        &conv->x, &conv->kernel, &conv->bias,
                                                        &conv->y, stride, pad, pad),
                     status);
    if (node->op == OP_CONV_INPUT_GRADIENT)
        return check(dnnl_convolution_backward_data_desc_init(
                         description, direct, &conv->x, &conv->kernel, &conv->y, stride, pad, pad),
                     status);
    return check(dnnl_convolution_backward_weights_desc_init(description, direct, &conv->x,
                                                             &conv->kernel, NULL, &conv->y, stride,
                                                             pad, pad),
                 status);
}

static bool list_fused(dnnl_post_ops_t fused, const struct node *node, struct status *status) {
    const struct node *residual = node->inputs[CONV_RESIDUAL];
    if (residual) {
        dnnl_data_type_t type =
            residual->type == node->type ? dnnl_data_type_undef : data_types[residual->type];
        if (!check(dnnl_post_ops_append_sum_v2(fused, step_of(residual) / step_of(node), type),
                   status))
            return false;
    }
    dnnl_alg_kind_t activation = node->window.relu ? dnnl_eltwise_relu : dnnl_eltwise_gelu_erf;
    return (!node->window.relu && !node->window.gelu) ||
           check(dnnl_post_ops_append_eltwise(fused, 1, activation, 0, 0), status);
}

// `steps` are those of an int8 kernel, or NULL.
static bool create_primitive(struct onednn_conv *conv, const struct node *node, const float *steps,
                             struct status *status) {
    dnnl_convolution_desc_t description;
    dnnl_post_ops_t fused = NULL;
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_primitive_desc_t choice = NULL;
    bool ok =
        describe(conv, node, &description, status) && check(dnnl_post_ops_create(&fused), status) &&
        list_fused(fused, node, status) && check(dnnl_primitive_attr_create(&attributes), status) &&
        (!steps || check(dnnl_primitive_attr_set_output_scales(attributes, node->shape.channels,
                                                               1 << 1, steps),
                         status)) &&
        check(dnnl_primitive_attr_set_post_ops(attributes, fused), status) &&
        check(dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user),
              status) &&
        check(dnnl_primitive_desc_create(&choice, &description, attributes, conv->onednn->engine,
                                         NULL),
              status) &&
        check(dnnl_primitive_create(&conv->primitive, choice), status);
    if (ok) {
        bool gradient = node->op == OP_CONV_KERNEL_GRADIENT;
        conv->kernel = *dnnl_primitive_desc_query_md(
            choice, gradient ? dnnl_query_diff_weights_md : dnnl_query_weights_md, 0);
        conv->scratch = *dnnl_primitive_desc_query_md(choice, dnnl_query_scratchpad_md, 0);
        conv->scratch_bytes = ROUND_UP(dnnl_memory_desc_get_size(&conv->scratch), PLAN_ALIGNMENT);
    }
    dnnl_primitive_desc_destroy(choice);
    dnnl_primitive_attr_destroy(attributes);
    dnnl_post_ops_destroy(fused);
    return ok;
}

static bool prepare_unpacking(struct onednn_conv *conv, struct status *status) {
    conv->gradient_offset = conv->scratch_bytes;
    conv->scratch_bytes += dnnl_memory_desc_get_size(&conv->kernel);
    return create_reorder(&conv->unpack, conv->onednn->engine, &conv->kernel, &conv->plain, status);
}

// Rounding a kernel takes longer than all the rest, so a new size of input reuses its steps.
static bool prepare(struct onednn_conv *conv, const struct node *node, struct status *status) {
    if (node->op == OP_CONV_KERNEL_GRADIENT)
        return create_primitive(conv, node, NULL, status) && prepare_unpacking(conv, status);
    const struct packed *known = find_packed(conv->onednn, node, NULL);
    struct rounded_kernel rounded = {0};
    bool ok = (known || !is_int8(node) || round_kernel(&rounded, node, status)) &&
              create_primitive(conv, node, known ? known->rounded.steps : rounded.steps, status) &&
              share_packed(conv, node, &rounded, status);
    rounded_kernel_fini(&rounded);
    return ok;
}

struct onednn_conv *onednn_conv_create(struct onednn *onednn, const struct node *node,
                                       struct status *status) {
    struct onednn_conv *conv = calloc(1, sizeof *conv);
    if (conv)
        conv->onednn = onednn;
    if (conv ? prepare(conv, node, status) : FAIL_MEMORY(status))
        return conv;
    onednn_conv_destroy(conv);
    return NULL;
}

void onednn_conv_destroy(struct onednn_conv *conv) {
    if (!conv)
        return;
    if (conv->packed && --conv->packed->users == 0) {
        LIST_REMOVE(conv->packed, link);
        dnnl_primitive_destroy(conv->packed->reorder);
        rounded_kernel_fini(&conv->packed->rounded);
        free(conv->packed->data);
        free(conv->packed);
    }
    dnnl_primitive_destroy(conv->unpack);
    dnnl_primitive_destroy(conv->primitive);
    free(conv);
}

size_t onednn_conv_scratch_bytes(const struct onednn_conv *conv) {
    return conv->scratch_bytes;
}

bool onednn_conv_run(const struct onednn_conv *conv, const struct call *call,
                     struct status *status) {
    dnnl_engine_t engine = conv->onednn->engine;
    struct argument scratch = {DNNL_ARG_SCRATCHPAD, &conv->scratch, call->scratch};
    if (call->node->op == OP_CONV_KERNEL_GRADIENT) {
        const void *gradient = call->scratch + conv->gradient_offset;
        struct argument backward[MAX_ARGUMENTS] = {{DNNL_ARG_DIFF_DST, &conv->y, call->in[0]},
                                                   {DNNL_ARG_SRC, &conv->x, call->in[1]},
                                                   {DNNL_ARG_DIFF_WEIGHTS, &conv->kernel, gradient},
                                                   scratch};
        struct argument unpack[MAX_ARGUMENTS] = {{DNNL_ARG_FROM, &conv->kernel, gradient},
                                                 {DNNL_ARG_TO, &conv->plain, call->out}};
        return execute(engine, conv->primitive, backward, status) &&
               execute(engine, conv->unpack, unpack, status);
    }

    // oneDNN adds to what it finds in the result's place.
    if (call->in[CONV_RESIDUAL] && call->in[CONV_RESIDUAL] != call->out)
        memcpy(call->out, call->in[CONV_RESIDUAL], node_bytes(call->node));
    bool forward = call->node->op == OP_CONV;
    struct argument arguments[MAX_ARGUMENTS] = {
        {forward ? DNNL_ARG_SRC : DNNL_ARG_DIFF_SRC, &conv->x, forward ? call->in[0] : call->out},
        {forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, &conv->y, forward ? call->out : call->in[0]},
        {DNNL_ARG_WEIGHTS, &conv->kernel, conv->packed->data},
        {DNNL_ARG_BIAS, &conv->bias,
         is_int8(call->node) ? conv->packed->rounded.bias : call->in[CONV_BIAS]},
        scratch};
    return execute(engine, conv->primitive, arguments, status);
}

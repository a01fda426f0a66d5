// Activations stay channels last, which oneDNN's fastest kernels take as they are. Only weights
// are reordered, once. Scratch is always ours, since otherwise a primitive is tied to the thread
// that created it.
#include "engine/cpu/onednn.h"

#include <dnnl_debug.h>
#include <math.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/macros.h"
#include "engine/cpu/onednn_versions.h"
#include "engine/graph/plan.h"
#include "engine/graph/rounding.h"

enum {
    MAX_ARGUMENTS = 6,
    // oneDNN's cache keeps compiled code alive after its plan has gone. This many are enough for
    // like layers to share theirs, and for one size of input to share with the next.
    CACHED_PRIMITIVES = 192,
};

struct packed {
    LIST_ENTRY(packed) link;
    const struct tensor *kernel;
    dnnl_primitive_t reorder; // from the kernel's plain layout to that of `data`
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
    struct packed *packed;
    dnnl_primitive_t unpack; // makes a kernel's gradient plain

    // After oneDNN's own scratch comes a copy of the bias, or else that gradient as it is made.
    size_t spare_offset, scratch_bytes;
};

struct argument {
    int name;
    const void *data; // NULL to leave it out
};

static bool check(dnnl_status_t result, struct status *status) {
    if (result == dnnl_out_of_memory)
        return FAIL_MEMORY(status);
    return result == dnnl_success ||
           FAIL(status, STATUS_DEVICE, "oneDNN failed: %s", dnnl_status2str(result));
}

// It lives as long as the primitive.
static const layout *layout_of(dnnl_primitive_t primitive, int argument) {
    const_dnnl_primitive_desc_t choice = NULL;
    dnnl_primitive_get_primitive_desc(primitive, &choice);
    return dnnl_primitive_desc_query_md(choice, dnnl_query_exec_arg_md,
                                        argument == ARGUMENT_STEPS ? DNNL_ARG_BIAS : argument);
}

static size_t room_for(dnnl_primitive_t primitive, int argument) {
    return ROUND_UP(dnnl_memory_desc_get_size(layout_of(primitive, argument)), PLAN_ALIGNMENT);
}

// A stream and memory objects are only small wrappers on a CPU. Making them here keeps a primitive
// free of state, so that threads can share it.
static bool execute(dnnl_engine_t engine, dnnl_primitive_t primitive,
                    const struct argument arguments[MAX_ARGUMENTS], struct status *status) {
    dnnl_stream_t stream = NULL;
    dnnl_exec_arg_t bound[MAX_ARGUMENTS] = {0};
    int count = 0;
    bool ok = check(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags), status);
    for (const struct argument *next = arguments; ok && next < arguments + MAX_ARGUMENTS; next++) {
        if (!next->data)
            continue;
        bound[count].arg = next->name;
        ok = check(dnnl_memory_create(&bound[count++].memory, layout_of(primitive, next->name),
                                      engine, (void *)next->data),
                   status);
    }
    ok = ok && check(dnnl_primitive_execute(primitive, stream, count, bound), status) &&
         check(dnnl_stream_wait(stream), status);
    for (int i = 0; i < count; i++)
        dnnl_memory_destroy(bound[i].memory);
    dnnl_stream_destroy(stream);
    return ok;
}

static bool create_attributes(dnnl_primitive_attr_t *attributes, struct status *status) {
    return check(dnnl_primitive_attr_create(attributes), status) &&
           check(dnnl_primitive_attr_set_scratchpad_mode(*attributes, dnnl_scratchpad_mode_user),
                 status);
}

static bool create_reorder(dnnl_primitive_t *reorder, dnnl_engine_t engine, const layout *from,
                           const layout *to, struct status *status) {
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_primitive_desc_t choice = NULL;
    bool ok =
        create_attributes(&attributes, status) &&
        check(dnnl_reorder_primitive_desc_create(&choice, from, engine, to, engine, attributes),
              status) &&
        check(dnnl_primitive_create(reorder, choice), status);
    dnnl_primitive_desc_destroy(choice);
    dnnl_primitive_attr_destroy(attributes);
    return ok;
}

struct onednn *onednn_create(struct status *status) {
    struct onednn *onednn = calloc(1, sizeof *onednn);
    if ((onednn || FAIL_MEMORY(status)) &&
        check(dnnl_set_primitive_cache_capacity(CACHED_PRIMITIVES), status) &&
        check(dnnl_engine_create(&onednn->engine, dnnl_cpu, 0), status))
        return onednn;
    free(onednn);
    return NULL;
}

void onednn_destroy(struct onednn *onednn) {
    if (onednn)
        dnnl_engine_destroy(onednn->engine);
    free(onednn);
}

// ---- Packing kernels ----

static bool pack(dnnl_engine_t engine, struct packed *packed, const void *values,
                 struct status *status) {
    void *scratch = aligned_alloc(PLAN_ALIGNMENT,
                                  room_for(packed->reorder, DNNL_ARG_SCRATCHPAD) + PLAN_ALIGNMENT);
    struct argument arguments[MAX_ARGUMENTS] = {
        {DNNL_ARG_FROM, values}, {DNNL_ARG_TO, packed->data}, {DNNL_ARG_SCRATCHPAD, scratch}};
    bool ok = scratch ? execute(engine, packed->reorder, arguments, status) : FAIL_MEMORY(status);
    free(scratch);
    return ok;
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

// Leaves the steps and the bias as oneDNN takes them, for a result in its own steps.
static bool round_kernel(struct rounded_kernel *rounded, const struct node *node,
                         struct status *status) {
    // 2 x 255 x 64 fits in 16 bits. For a signed input, oneDNN halves the weights itself.
    int limit = kernels_have_vnni() || node->inputs[CONV_X]->type == TYPE_S8 ? INT8_MAX : 64;
    if (!rounded_kernel_init(rounded, node, limit, status))
        return false;
    for (int i = 0; i < node->shape.channels; i++) {
        float step = copysignf(fmaxf(fabsf(rounded->steps[i]), 1e-30f), rounded->steps[i]);
        rounded->bias[i] /= STEPS_ARE_BUILT_IN ? step : step_of(node);
        rounded->steps[i] = step / step_of(node);
    }
    return true;
}

// The node's kernel in the given layout, or with NULL in any; NULL if it has not been packed so.
static struct packed *find_packed(const struct onednn *onednn, const struct node *node,
                                  const layout *wanted) {
    struct packed *packed;
    LIST_FOREACH (packed, &onednn->packed, link)
        if (packed->kernel == node->inputs[CONV_KERNEL]->weight &&
            !packed->rounded.steps == !is_int8(node) &&
            (!wanted || dnnl_memory_desc_equal(layout_of(packed->reorder, DNNL_ARG_TO), wanted)))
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

static bool share_packed(struct onednn_conv *conv, const struct node *node, const layout *plain,
                         struct rounded_kernel *rounded, struct status *status) {
    const layout *wanted = layout_of(conv->primitive, DNNL_ARG_WEIGHTS);
    if ((conv->packed = find_packed(conv->onednn, node, wanted))) {
        conv->packed->users++;
        return true;
    }
    const struct tensor *kernel = node->inputs[CONV_KERNEL]->weight;
    struct packed *packed = conv->packed = malloc(sizeof *packed);
    if (!packed)
        return FAIL_MEMORY(status);
    *packed = (struct packed){.kernel = kernel, .users = 1};
    LIST_INSERT_HEAD(&conv->onednn->packed, packed, link);
    if (!(packed->data =
              aligned_alloc(PLAN_ALIGNMENT, room_for(conv->primitive, DNNL_ARG_WEIGHTS))))
        return FAIL_MEMORY(status);

    dnnl_engine_t engine = conv->onednn->engine;
    const struct node *gain = node->inputs[CONV_GAIN];
    if (!create_reorder(&packed->reorder, engine, plain, wanted, status))
        return false;
    if (is_int8(node))
        return pack_rounded(engine, packed, node, rounded, status);
    return gain ? pack_with_gain(engine, packed, gain->weight->data, status)
                : pack(engine, packed, kernel->data, status);
}

bool onednn_repack(struct onednn *onednn, struct status *status) {
    struct packed *packed;
    LIST_FOREACH (packed, &onednn->packed, link)
        if (packed->kernel->writable && !pack(onednn->engine, packed, packed->kernel->data, status))
            return false;
    return true;
}

// ---- Convolutions ----

static const dnnl_data_type_t data_types[] = {
    [TYPE_F32] = dnnl_f32, [TYPE_BF16] = dnnl_bf16, [TYPE_U8] = dnnl_u8, [TYPE_S8] = dnnl_s8};

// oneDNN lists dimensions as batch or outputs, channels, height, width, whatever their order.
static bool describe_map(layout **map, const struct node *node, struct status *status) {
    struct shape shape = node->shape;
    dnnl_dims_t dims = {shape.batch, shape.channels, shape.height, shape.width};
    return check(layout_create(map, 4, dims, data_types[node->type], dnnl_nhwc), status);
}

// `plain` is the layout in which we have the kernel, or want its gradient.
static bool describe(struct conv_layouts *layouts, layout **plain, const struct node *node,
                     struct status *status) {
    const struct node *first = node->inputs[0];
    const struct node *x = node->op == OP_CONV                  ? first
                           : node->op == OP_CONV_INPUT_GRADIENT ? node
                                                                : node->inputs[1];
    const struct node *y = node->op == OP_CONV ? node : first;
    int size = node->window.size, stride = node->window.stride;
    *layouts = (struct conv_layouts){.stride = {stride, stride}, .padding = {size / 2, size / 2}};
    dnnl_dims_t dims = {y->shape.channels, x->shape.channels, size, size};
    dnnl_data_type_t ours = is_int8(node) ? dnnl_s8 : dnnl_f32;
    bool keeps_type = is_int8(node) || node->op == OP_CONV_KERNEL_GRADIENT;
    bool biased = node->inputs[CONV_BIAS] || is_int8(node);
    return describe_map(&layouts->x, x, status) && describe_map(&layouts->y, y, status) &&
           check(layout_create(plain, 4, dims, ours, dnnl_oihw), status) &&
           check(layout_create(&layouts->kernel, 4, dims,
                               keeps_type ? ours : data_types[first->type], dnnl_format_tag_any),
                 status) &&
           (!biased || check(layout_create(&layouts->bias, 1, dims, dnnl_f32, dnnl_x), status));
}

static bool list_fused(dnnl_post_ops_t fused, const struct node *node, struct status *status) {
    const struct node *residual = node->inputs[CONV_RESIDUAL];
    if (residual) {
        dnnl_data_type_t type =
            residual->type == node->type ? dnnl_data_type_undef : data_types[residual->type];
        if (!check(append_sum(fused, step_of(residual) / step_of(node), type), status))
            return false;
    }
    dnnl_alg_kind_t activation = node->window.relu ? dnnl_eltwise_relu : dnnl_eltwise_gelu_erf;
    return (!node->window.relu && !node->window.gelu) ||
           check(append_activation(fused, activation), status);
}

// `steps` are those of an int8 kernel, or NULL.
static bool create_primitive(struct onednn_conv *conv, const struct node *node,
                             const struct conv_layouts *layouts, const float *steps,
                             struct status *status) {
    dnnl_post_ops_t fused = NULL;
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_primitive_desc_t choice = NULL;
    bool ok =
        check(dnnl_post_ops_create(&fused), status) && list_fused(fused, node, status) &&
        create_attributes(&attributes, status) &&
        (!steps || check(declare_steps(attributes, steps, node->shape.channels), status)) &&
        check(dnnl_primitive_attr_set_post_ops(attributes, fused), status) &&
        check(choose_conv(&choice, conv->onednn->engine, node->op, layouts, attributes), status) &&
        check(dnnl_primitive_create(&conv->primitive, choice), status);
    if (ok) {
        conv->spare_offset = room_for(conv->primitive, DNNL_ARG_SCRATCHPAD);
        conv->scratch_bytes = conv->spare_offset + node->shape.channels * sizeof(float);
    }
    dnnl_primitive_desc_destroy(choice);
    dnnl_primitive_attr_destroy(attributes);
    dnnl_post_ops_destroy(fused);
    return ok;
}

static bool prepare_unpacking(struct onednn_conv *conv, const layout *plain,
                              struct status *status) {
    const layout *made = layout_of(conv->primitive, DNNL_ARG_DIFF_WEIGHTS);
    if (!create_reorder(&conv->unpack, conv->onednn->engine, made, plain, status))
        return false;
    conv->spare_offset = MAX(conv->spare_offset, room_for(conv->unpack, DNNL_ARG_SCRATCHPAD));
    conv->scratch_bytes = conv->spare_offset + dnnl_memory_desc_get_size(made);
    return true;
}

// Rounding a kernel takes longer than all the rest, so a new size of input reuses its steps.
static bool prepare(struct onednn_conv *conv, const struct node *node,
                    const struct conv_layouts *layouts, const layout *plain,
                    struct status *status) {
    if (node->op == OP_CONV_KERNEL_GRADIENT)
        return create_primitive(conv, node, layouts, NULL, status) &&
               prepare_unpacking(conv, plain, status);
    const struct packed *known = find_packed(conv->onednn, node, NULL);
    struct rounded_kernel rounded = {0};
    bool ok = (known || !is_int8(node) || round_kernel(&rounded, node, status)) &&
              create_primitive(conv, node, layouts, known ? known->rounded.steps : rounded.steps,
                               status) &&
              share_packed(conv, node, plain, &rounded, status);
    rounded_kernel_fini(&rounded);
    return ok;
}

struct onednn_conv *onednn_conv_create(struct onednn *onednn, const struct node *node,
                                       struct status *status) {
    struct onednn_conv *conv = calloc(1, sizeof *conv);
    if (conv)
        conv->onednn = onednn;
    struct conv_layouts layouts = {0};
    layout *plain = NULL;
    bool ok = (conv || FAIL_MEMORY(status)) && describe(&layouts, &plain, node, status) &&
              prepare(conv, node, &layouts, plain, status);
    layout *made[] = {layouts.x, layouts.kernel, layouts.bias, layouts.y, plain};
    for (size_t i = 0; i < COUNT_OF(made); i++)
        layout_destroy(made[i]);
    if (ok)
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
    struct argument scratch = {DNNL_ARG_SCRATCHPAD, call->scratch};
    void *spare = call->scratch + conv->spare_offset;
    if (call->node->op == OP_CONV_KERNEL_GRADIENT) {
        struct argument backward[MAX_ARGUMENTS] = {{DNNL_ARG_DIFF_DST, call->in[0]},
                                                   {DNNL_ARG_SRC, call->in[1]},
                                                   {DNNL_ARG_DIFF_WEIGHTS, spare},
                                                   scratch};
        struct argument unpack[MAX_ARGUMENTS] = {
            {DNNL_ARG_FROM, spare}, {DNNL_ARG_TO, call->out}, scratch};
        return execute(engine, conv->primitive, backward, status) &&
               execute(engine, conv->unpack, unpack, status);
    }

    // oneDNN adds to what it finds in the result's place.
    if (call->in[CONV_RESIDUAL] && call->in[CONV_RESIDUAL] != call->out)
        memcpy(call->out, call->in[CONV_RESIDUAL], node_bytes(call->node));
    // Its SSE kernels fault on a bias that does not lie on 16 bytes, as one in a file need not.
    const struct rounded_kernel *rounded = &conv->packed->rounded;
    const float *bias = rounded->bias ? rounded->bias : call->in[CONV_BIAS];
    if (bias)
        bias = memcpy(spare, bias, call->node->shape.channels * sizeof(float));
    bool forward = call->node->op == OP_CONV;
    struct argument arguments[MAX_ARGUMENTS] = {
        {forward ? DNNL_ARG_SRC : DNNL_ARG_DIFF_DST, call->in[0]},
        {forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_SRC, call->out},
        {DNNL_ARG_WEIGHTS, conv->packed->data},
        {DNNL_ARG_BIAS, bias},
        {ARGUMENT_STEPS, STEPS_ARE_BUILT_IN ? NULL : rounded->steps},
        scratch};
    return execute(engine, conv->primitive, arguments, status);
}

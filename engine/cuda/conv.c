// Brings a convolution's operands into the form that the libraries want, and asks for all of it in
// one kernel. What they can fuse differs by GPU, so where they decline, they are asked for the bare
// sums, and a kernel of ours adds the rest.
#include "engine/cuda/conv.h"

#include "base/macros.h"
#include "engine/cuda/weights.h"
#include "engine/graph/plan.h"

static bool is_linear(const struct node *node) {
    return node->window.size == 1 && node->window.stride == 1;
}

// cuDNN's tensor-core kernels want channels in eights, and a picture has three.
static struct shape input_shape(const struct node *node) {
    struct shape shape = node->inputs[CONV_X]->shape;
    shape.channels = is_linear(node) ? shape.channels : ROUND_UP(shape.channels, 8);
    return shape;
}

// The scratch holds a copy of x, and then one of the residual or else the bare sums.
static size_t room_for_x(const struct node *node) {
    size_t bytes = shape_count(input_shape(node)) * type_bytes(node->inputs[CONV_X]->type);
    return ROUND_UP(bytes, PLAN_ALIGNMENT);
}

size_t conv_scratch_bytes(const struct node *node) {
    size_t widest = MAX(type_bytes(node->type), type_bytes(node->inputs[CONV_X]->type));
    return room_for_x(node) + ROUND_UP(shape_count(node->shape) * widest, PLAN_ALIGNMENT);
}

// Returns where `x` lies as `room` would hold it, and copies it there unless it does so already.
static void *stage(const struct launch *launch, struct view x, struct view room, bool must_move) {
    if (!must_move && x.data && x.stride == room.stride && x.format == room.format)
        return x.data;
    (x.count == room.count ? cuda_copy : cuda_pad_channels)(
        &(struct launch){.out = room, .in = {x}, .runs = launch->runs, .stream = launch->stream});
    return room.data;
}

static bool view_bias(struct holding *holding, const struct node *node, enum format format,
                      struct view *bias, struct status *status) {
    *bias = (struct view){0};
    return !node->inputs[CONV_BIAS] ||
           weights_view(holding, node->inputs[CONV_BIAS], format, bias, status);
}

static enum conv_outcome queue_fused(struct holding *holding, const struct launch *launch,
                                     struct conv conv, void *room, struct status *status) {
    const struct node *node = launch->node;
    struct view out = launch->out, residual = launch->in[CONV_RESIDUAL], bias;
    bool converts = out.format != conv.format && !(is_linear(node) && out.format == FORMAT_F32);
    if (converts || node->window.gelu) // cuBLASLt's GELU is not the exact one
        return CONV_DECLINED;
    if (!view_bias(holding, node, out.format, &bias, status))
        return CONV_FAILED;
    conv.to_format = out.format;
    conv.y = out.data;
    conv.bias = bias.data;
    conv.relu = node->window.relu;
    // cuBLASLt may add to its result in place. cuDNN's graphs make no such promise.
    if (node->inputs[CONV_RESIDUAL])
        conv.residual = stage(launch, residual, view_of(room, out.format, out.shape),
                              !is_linear(node) && residual.data == out.data);
    return (is_linear(node) ? conv_by_cublas : conv_by_cudnn)(holding, &conv, status);
}

static bool queue_apart(struct holding *holding, const struct launch *launch, struct conv conv,
                        void *room, struct status *status) {
    const struct node *node = launch->node;
    conv.to_format = conv.format;
    conv.y = room;
    enum conv_outcome outcome =
        (is_linear(node) ? conv_by_cublas : conv_by_cudnn)(holding, &conv, status);
    if (outcome == CONV_DECLINED)
        return FAIL(status, STATUS_DEVICE, "%s has no kernel for %s on %dx%dx%dx%d on this GPU",
                    is_linear(node) ? "cuBLASLt" : "cuDNN", node->inputs[CONV_KERNEL]->weight->name,
                    conv.from.batch, conv.from.height, conv.from.width, conv.from.channels);
    struct launch finish = *launch;
    finish.in[CONV_X] = view_of(room, conv.format, node->shape);
    if (outcome == CONV_FAILED ||
        !view_bias(holding, node, FORMAT_F32, &finish.in[CONV_BIAS], status))
        return false;
    cuda_finish_conv(&finish);
    return true;
}

bool conv_queue(struct holding *holding, const struct launch *launch, struct status *status) {
    const struct node *node = launch->node;
    struct conv conv = {.from = input_shape(node),
                        .to = node->shape,
                        .size = node->window.size,
                        .stride = node->window.stride,
                        .format = node->inputs[CONV_X]->type == TYPE_F32 ? FORMAT_F32
                                                                         : holding->gpu->half};
    if (!weights_kernel(holding, node, conv.format, conv.from.channels, &conv.kernel, status))
        return false;
    conv.x =
        stage(launch, launch->in[CONV_X], view_of(launch->scratch, conv.format, conv.from), false);
    conv.from.batch *= launch->runs;
    conv.to.batch *= launch->runs;

    void *room = (char *)launch->scratch + room_for_x(node) * launch->runs;
    enum conv_outcome outcome = queue_fused(holding, launch, conv, room, status);
    return outcome == CONV_DECLINED ? queue_apart(holding, launch, conv, room, status)
                                    : outcome == CONV_QUEUED;
}

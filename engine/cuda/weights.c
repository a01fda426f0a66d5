// The host arranges a weight in fp32, and a kernel rounds it to its format on the GPU.
#include "engine/cuda/weights.h"

#include <stdlib.h>

struct request {
    const struct node *node;
    enum format format;
    int channels;
};

static bool upload(struct gpu *gpu, const float *values, size_t count, enum format format,
                   void **weight, struct status *status) {
    struct shape shape = {1, 1, 1, (int)count};
    struct workspace wide = {0}, narrow = {0};
    bool ok = gpu_reserve(&narrow, count * format_bytes(format), status) &&
              gpu_reserve(&wide, count * sizeof(float), status) &&
              CUDA(status, cudaMemcpyAsync, wide.bytes, values, wide.size, cudaMemcpyHostToDevice,
                   gpu->stream);
    if (ok)
        cuda_copy(&(struct launch){.out = view_of(narrow.bytes, format, shape),
                                   .in = {view_of(wide.bytes, FORMAT_F32, shape)},
                                   .runs = 1,
                                   .stream = gpu->stream});
    ok = ok && gpu_check(cudaGetLastError(), "a kernel's launch", status) &&
         CUDA(status, cudaStreamSynchronize, gpu->stream);
    gpu_release(&wide);
    *weight = narrow.bytes;
    return ok;
}

static bool make_plain(struct gpu *gpu, const void *subject, void **value, struct status *status) {
    const struct request *request = subject;
    const struct tensor *tensor = request->node->weight;
    return upload(gpu, tensor->data, tensor->count, request->format, value, status);
}

static bool make_kernel(struct gpu *gpu, const void *subject, void **value, struct status *status) {
    const struct request *request = subject;
    const struct node *conv = request->node, *gain = conv->inputs[CONV_GAIN];
    size_t area = (size_t)conv->window.size * conv->window.size, padded = request->channels;
    size_t outputs = conv->shape.channels, inputs = conv->inputs[CONV_X]->shape.channels;
    float *arranged = calloc(outputs * area * padded, sizeof(float));
    if (!arranged)
        return FAIL_MEMORY(status);
    const float *next = conv->inputs[CONV_KERNEL]->weight->data;
    for (size_t out = 0; out < outputs; out++)
        for (size_t in = 0; in < inputs; in++)
            for (size_t tap = 0; tap < area; tap++)
                arranged[(out * area + tap) * padded + in] =
                    *next++ * (gain ? gain->weight->data[out] : 1);
    bool ok = upload(gpu, arranged, outputs * area * padded, request->format, value, status);
    free(arranged);
    return ok;
}

static void destroy(void *weight) {
    cudaFree(weight);
}

bool weights_view(struct holding *holding, const struct node *weight, enum format format,
                  struct view *view, struct status *status) {
    static const struct asset_kind kind = {make_plain, destroy};
    intptr_t key[ASSET_KEY_WORDS] = {(intptr_t)weight->weight, format};
    *view = view_of(NULL, format, weight->shape);
    view->stride = 0;
    return assets_take(holding, &kind, key, &(struct request){weight, format, 0}, &view->data,
                       status);
}

// The gain is no part of the key: a kernel always comes with the same one.
bool weights_kernel(struct holding *holding, const struct node *conv, enum format format,
                    int channels, void **kernel, struct status *status) {
    static const struct asset_kind kind = {make_kernel, destroy};
    intptr_t key[ASSET_KEY_WORDS] = {(intptr_t)conv->inputs[CONV_KERNEL]->weight, format, channels};
    return assets_take(holding, &kind, key, &(struct request){conv, format, channels}, kernel,
                       status);
}

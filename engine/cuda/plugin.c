// The plug-in's entry, and the GPU as a back end. CUDA's current device belongs to a thread, and an
// engine is loaded on one thread and run on another, so each call from visd names it again.
#include "engine/plugin.h"

#include <stdlib.h>

#include "base/macros.h"
#include "engine/cuda/batch.h"

enum {
    MAX_BATCH = 32,
    FREE_BYTES_PER_FRAME = 128 << 20, // which leaves most of a small GPU to weights and plans
    OLDEST_CAPABILITY = 75,
    OLDEST_WITH_BF16 = 80,
};

// A failure here would show in the next call.
static struct gpu *enter(struct backend *backend) {
    struct gpu *gpu = (struct gpu *)backend;
    cudaSetDevice(gpu->ordinal);
    return gpu;
}

static void destroy(struct backend *backend) {
    struct gpu *gpu = enter(backend);
    batch_release(gpu);
    gpu_release(&gpu->workspace);
    for (const struct tray *tray = gpu->trays; tray < gpu->trays + GPU_TRAYS; tray++) {
        if (tray->event)
            cudaEventDestroy(tray->event);
        if (tray->stream)
            cudaStreamDestroy(tray->stream);
    }
    if (gpu->cublas)
        cublasLtDestroy(gpu->cublas);
    if (gpu->cudnn)
        cudnnDestroy(gpu->cudnn);
    if (gpu->stream)
        cudaStreamDestroy(gpu->stream);
    free(gpu);
}

static struct routine *prepare(struct backend *backend, struct graph *graph, int threads,
                               struct status *status) {
    (void)threads;
    return (struct routine *)routine_create(enter(backend), graph, status);
}

static void forget(struct backend *backend, struct routine *routine) {
    enter(backend);
    routine_destroy((struct cuda_routine *)routine);
}

// Waits for all that is queued. A fault such as a bad address stays, and fails every later call.
static void recover(struct gpu *gpu) {
    struct status ignored;
    gpu_check(cudaDeviceSynchronize(), "", &ignored);
    gpu->backend.lost = !gpu_check(cudaDeviceSynchronize(), "", &ignored);
}

static bool reserve(struct backend *backend, struct workspace *memory, size_t size,
                    struct status *status) {
    struct gpu *gpu = enter(backend);
    if (gpu_reserve(memory, size, status))
        return true;
    recover(gpu);
    return false;
}

static void release(struct backend *backend, struct workspace *memory) {
    enter(backend);
    gpu_release(memory);
}

static int by_routine(const void *a, const void *b) {
    uintptr_t left = (uintptr_t)((const struct run *)a)->routine;
    uintptr_t right = (uintptr_t)((const struct run *)b)->routine;
    return (left > right) - (left < right);
}

static void run_all(struct backend *backend, struct run *runs, int count) {
    struct gpu *gpu = enter(backend);
    qsort(runs, count, sizeof *runs, by_routine);
    for (int first = 0, end = 0; first < count; first = end) {
        while (end < count && runs[end].routine == runs[first].routine)
            end++;
        struct status status;
        if (batch_run(gpu, runs + first, end - first, &status))
            continue;
        recover(gpu);
        for (int i = first; i < end; i++)
            *runs[i].status = status;
    }
}

static void resize(struct backend *backend, int batch_size) {
    batch_release(enter(backend));
    backend->batch_size = batch_size;
}

// ---- Opening ----

static bool find_device(int ordinal, struct cudaDeviceProp *device, struct status *status) {
    int count = 0, driver = 0;
    cudaError_t result = cudaGetDeviceCount(&count);
    cudaDriverGetVersion(&driver);
    if (driver == 0)
        return FAIL(status, STATUS_NOT_FOUND, "there is no NVIDIA driver");
    if (result == cudaErrorInsufficientDriver)
        return FAIL(status, STATUS_UNSUPPORTED,
                    "the NVIDIA driver is for CUDA %d.%d, and the plug-in needs %d; upgrade it",
                    driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    if (result != cudaErrorNoDevice && !gpu_check(result, "cudaGetDeviceCount", status))
        return false;
    if (ordinal >= count)
        return FAIL(status, STATUS_NOT_FOUND, "there is no GPU %d: CUDA sees %d", ordinal, count);
    return CUDA(status, cudaGetDeviceProperties, device, ordinal);
}

// fp16 has three more bits than bf16, and tensor cores on every GPU that the plug-in runs on.
static bool set_precision(struct gpu *gpu, const struct cudaDeviceProp *device,
                          enum precision precision, struct status *status) {
    int capability = 10 * device->major + device->minor;
    if (capability < OLDEST_CAPABILITY)
        return FAIL(status, STATUS_UNSUPPORTED,
                    "%s has compute capability %d.%d, and 7.5 is needed", device->name,
                    device->major, device->minor);
    if (precision == PRECISION_INT8)
        return FAIL(status, STATUS_UNSUPPORTED, "int8 is for the CPU; use --precision auto");
    if (precision == PRECISION_BF16 && capability < OLDEST_WITH_BF16)
        return FAIL(status, STATUS_UNSUPPORTED, "%s has no bf16; use --precision auto",
                    device->name);
    gpu->half = precision == PRECISION_BF16 ? FORMAT_BF16 : FORMAT_F16;
    gpu->backend.precision = precision == PRECISION_FP32   ? "fp32"
                             : precision == PRECISION_BF16 ? "bf16"
                                                           : "fp16";
    return true;
}

// Left alone, a thread that waits for the GPU spins, on a core that the workers need.
static bool start(struct gpu *gpu, struct status *status) {
    bool ok = CUDA(status, cudaSetDevice, gpu->ordinal) &&
              CUDA(status, cudaSetDeviceFlags, cudaDeviceScheduleBlockingSync) &&
              CUDA(status, cudaStreamCreateWithFlags, &gpu->stream, cudaStreamNonBlocking) &&
              CUDNN(status, cudnnCreate, &gpu->cudnn) &&
              CUDNN(status, cudnnSetStream, gpu->cudnn, gpu->stream) &&
              CUBLAS(status, cublasLtCreate, &gpu->cublas) &&
              gpu_reserve(&gpu->workspace, GPU_WORKSPACE_BYTES, status);
    for (struct tray *tray = gpu->trays; ok && tray < gpu->trays + GPU_TRAYS; tray++)
        ok = CUDA(status, cudaStreamCreateWithFlags, &tray->stream, cudaStreamNonBlocking) &&
             CUDA(status, cudaEventCreateWithFlags, &tray->event, cudaEventDisableTiming);
    size_t free_bytes = 0, total_bytes = 0;
    ok = ok && CUDA(status, cudaMemGetInfo, &free_bytes, &total_bytes);
    while (gpu->backend.batch_size > MAX((int)(free_bytes / FREE_BYTES_PER_FRAME), 1))
        gpu->backend.batch_size /= 2;
    return ok;
}

static struct backend *open_gpu(int ordinal, enum precision precision, struct status *status) {
    struct cudaDeviceProp device;
    if (!find_device(ordinal, &device, status))
        return NULL;
    struct gpu *gpu = malloc(sizeof *gpu);
    if (!gpu) {
        FAIL_MEMORY(status);
        return NULL;
    }
    *gpu = (struct gpu){.ordinal = ordinal,
                        .backend = {.batch_size = MAX_BATCH,
                                    .stacks = true,
                                    .destroy = destroy,
                                    .prepare = prepare,
                                    .forget = forget,
                                    .reserve = reserve,
                                    .release = release,
                                    .run = run_all,
                                    .resize = resize}};
    snprintf(gpu->backend.name, sizeof gpu->backend.name, "cuda:%d (%s)", ordinal, device.name);
    if (set_precision(gpu, &device, precision, status) && start(gpu, status))
        return &gpu->backend;
    destroy(&gpu->backend);
    return NULL;
}

__attribute__((visibility("default")))
const struct plugin visd_cuda_plugin_1 = {VISD_VERSION, PLUGIN_LAYOUT, open_gpu};

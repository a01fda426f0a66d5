// The CUDA runtime: memory, streams, events and graphs. New memory holds not-a-number, and under
// AddressSanitizer the host cannot touch the device's once a graph has run on it.
#include <sanitizer/asan_interface.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "tests/engine/cuda/emulator.h"

struct task {
    STAILQ_ENTRY(task) link;
    void (*work)(const void *data);
    size_t size;
    max_align_t data[];
};
STAILQ_HEAD(tasks, task);

struct CUgraph_st {
    struct tasks tasks;
    int users;
};

struct CUstream_st {
    LIST_ENTRY(CUstream_st) link;
    struct tasks tasks;
    uint64_t queued, done;
};

struct CUevent_st {
    cudaStream_t stream;
    uint64_t queued;
};

struct block {
    LIST_ENTRY(block) link;
    char *bytes;
    size_t size;
};

static LIST_HEAD(, CUstream_st) streams;
static LIST_HEAD(, block) blocks;
static size_t used_bytes;
static cudaStream_t capturing;
static cudaGraph_t captured;
static cudaError_t last_error, lasting_error;
static bool is_locked, has_graph;

void emulator_abort(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: the emulated GPU requires %s\n", file, line, condition);
    abort();
}

int emulator_setting(const char *name, int fallback) {
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : fallback;
}

// ---- The device ----

cudaError_t cudaDriverGetVersion(int *driverVersion) {
    *driverVersion = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = 1;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
    int capability = emulator_setting("EMULATED_CAPABILITY", 90);
    *prop = (struct cudaDeviceProp){"emulated", .major = capability / 10, .minor = capability % 10};
    return cudaSetDevice(device);
}

cudaError_t cudaSetDevice(int device) {
    REQUIRE(device == 0);
    return cudaSuccess;
}

cudaError_t cudaSetDeviceFlags(unsigned flags) {
    REQUIRE((flags & ~cudaDeviceMask) == 0);
    return cudaSuccess;
}

cudaError_t cudaGetLastError(void) {
    cudaError_t error = lasting_error ? lasting_error : last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorMemoryAllocation ? "out of memory"
                                              : "an illegal memory access was encountered";
}

// ---- Streams ----

static void append(struct tasks *tasks, void (*work)(const void *), const void *data, size_t size) {
    struct task *task = malloc(sizeof *task + size);
    *task = (struct task){.work = work, .size = size};
    memcpy(task->data, data, size);
    STAILQ_INSERT_TAIL(tasks, task, link);
}

void emulator_queue(cudaStream_t stream, void (*work)(const void *data), const void *data,
                    size_t size) {
    REQUIRE(stream && (!capturing || stream == capturing));
    append(capturing ? &captured->tasks : &stream->tasks, work, data, size);
    stream->queued += !capturing;
}

static void reach(const void *data) {
    const struct CUevent_st *event = data;
    for (cudaStream_t stream = event->stream; stream->done < event->queued; stream->done++) {
        struct task *task = STAILQ_FIRST(&stream->tasks);
        STAILQ_REMOVE_HEAD(&stream->tasks, link);
        task->work(task->data);
        free(task);
    }
}

static void lock_memory(bool locked) {
    struct block *block;
    if (locked != is_locked)
        LIST_FOREACH (block, &blocks, link)
            // NOLINTNEXTLINE(bugprone-branch-clone): both are nothing without the sanitizer
            locked ? ASAN_POISON_MEMORY_REGION(block->bytes, block->size)
                   : ASAN_UNPOISON_MEMORY_REGION(block->bytes, block->size);
    is_locked = locked;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    REQUIRE(!capturing);
    lock_memory(false);
    has_graph = false;
    reach(&(struct CUevent_st){stream, stream->queued});
    const char *sign = getenv("EMULATED_LOST_AT");
    if (sign && access(sign, F_OK) == 0)
        lasting_error = cudaErrorIllegalAddress;
    lock_memory(has_graph);
    return lasting_error;
}

cudaError_t cudaDeviceSynchronize(void) {
    cudaStream_t stream;
    LIST_FOREACH (stream, &streams, link)
        cudaStreamSynchronize(stream);
    return lasting_error;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
    REQUIRE(flags == cudaStreamNonBlocking);
    *pStream = calloc(1, sizeof **pStream);
    STAILQ_INIT(&(*pStream)->tasks);
    LIST_INSERT_HEAD(&streams, *pStream, link);
    return lasting_error;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    cudaDeviceSynchronize();
    LIST_REMOVE(stream, link);
    free(stream);
    return lasting_error;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    REQUIRE(flags == cudaEventDisableTiming);
    *event = calloc(1, sizeof **event);
    return lasting_error;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    free(event);
    return lasting_error;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    *event = (struct CUevent_st){stream, stream->queued};
    return lasting_error;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    REQUIRE(flags == cudaEventWaitDefault);
    emulator_queue(stream, reach, event, sizeof *event);
    return lasting_error;
}

// ---- Memory ----

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    *free = *total = (size_t)emulator_setting("EMULATED_FREE_MIB", 256) << 20;
    return lasting_error;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    REQUIRE(!capturing && size > 0);
    if (lasting_error)
        return lasting_error;
    if (used_bytes + size > (size_t)emulator_setting("EMULATED_LIMIT_MIB", 1 << 14) << 20)
        return last_error = cudaErrorMemoryAllocation;
    struct block *block = malloc(sizeof *block);
    REQUIRE(posix_memalign(devPtr, 256, size) == 0);
    *block = (struct block){.bytes = memset(*devPtr, 0xff, size), .size = size};
    LIST_INSERT_HEAD(&blocks, block, link);
    used_bytes += size;
    return cudaSuccess;
}

static struct block *block_at(const void *address) {
    struct block *block;
    LIST_FOREACH (block, &blocks, link)
        if ((uintptr_t)address - (uintptr_t)block->bytes < block->size)
            break;
    return block;
}

cudaError_t cudaFree(void *devPtr) {
    cudaDeviceSynchronize();
    lock_memory(false);
    struct block *block = block_at(devPtr);
    REQUIRE(block);
    LIST_REMOVE(block, link);
    used_bytes -= block->size;
    free(block);
    free(devPtr);
    return lasting_error;
}

cudaError_t cudaMallocHost(void **ptr, size_t size) {
    *ptr = memset(malloc(size), 0xff, size);
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *ptr) {
    cudaDeviceSynchronize();
    free(ptr);
    return lasting_error;
}

struct copy {
    void *to;
    const void *from;
    size_t size;
};

static void copy(const void *data) {
    const struct copy *copy = data;
    memcpy(copy->to, copy->from, copy->size);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    REQUIRE(!block_at(dst) == (kind == cudaMemcpyDeviceToHost));
    REQUIRE(!block_at(src) == (kind == cudaMemcpyHostToDevice));
    emulator_queue(stream, copy, &(struct copy){dst, src, count}, sizeof(struct copy));
    return lasting_error;
}

// ---- Graphs. An executable graph is the graph itself. ----

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    REQUIRE(!capturing && mode == cudaStreamCaptureModeThreadLocal);
    capturing = stream;
    captured = malloc(sizeof *captured);
    captured->users = 1;
    STAILQ_INIT(&captured->tasks);
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    REQUIRE(stream == capturing);
    capturing = NULL;
    *pGraph = captured;
    return lasting_error;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                 unsigned long long flags) {
    REQUIRE(flags == 0);
    graph->users++;
    *pGraphExec = (cudaGraphExec_t)graph;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    if (--graph->users > 0)
        return cudaSuccess;
    for (struct task *task; (task = STAILQ_FIRST(&graph->tasks)); free(task))
        STAILQ_REMOVE_HEAD(&graph->tasks, link);
    free(graph);
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
    return cudaGraphDestroy((cudaGraph_t)graphExec);
}

static void note_graph(const void *unused) {
    (void)unused;
    has_graph = true;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    const struct task *task;
    STAILQ_FOREACH(task, &((cudaGraph_t)graphExec)->tasks, link)
    emulator_queue(stream, task->work, task->data, task->size);
    emulator_queue(stream, note_graph, "", 0);
    return lasting_error;
}

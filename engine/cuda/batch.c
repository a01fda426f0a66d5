// Runs are cut into batches that fit the arena and a tray, and the batches take the trays in turn:
//
//     host            pack 0 | pack 1 |           unpack 0, pack 2 | ...
//     tray 0's stream        | up 0   |         | down 0           | up 2
//     tray 1's stream                 | up 1    |                  | down 1
//     the GPU's stream                | batch 0 | batch 1          | batch 2
//
// A batch is filled up to a power of two by repeating its last run.
#include "engine/cuda/batch.h"

#include <string.h>

#include "base/macros.h"

// For each frame of backend.batch_size. They grow only for a routine of which one run is larger.
// At 32 frames, a tray holds 8 pictures of the usual size, so a full batch is four in a row.
enum { ARENA_BYTES_PER_FRAME = 16 << 20, TRAY_BYTES_PER_FRAME = 512 << 10 };

// A small batch has few objects, and every bucket costs a capture.
enum { RUNS_PER_FRAME = 8 };

struct batch {
    const struct run *runs;
    int count, bucket;
};

static void release_tray(struct tray *tray) {
    if (tray->pinned)
        cudaFreeHost(tray->pinned);
    tray->pinned = NULL;
    gpu_release(&tray->device);
}

void batch_release(struct gpu *gpu) {
    gpu_release(&gpu->arena);
    for (int i = 0; i < GPU_TRAYS; i++)
        release_tray(&gpu->trays[i]);
}

static bool reserve_tray(struct tray *tray, size_t size, struct status *status) {
    if (tray->pinned && size <= tray->device.size)
        return true;
    release_tray(tray);
    return gpu_reserve(&tray->device, size, status) &&
           CUDA(status, cudaMallocHost, &tray->pinned, size);
}

// Returns the routine's largest bucket, or -1.
static int make_room(struct gpu *gpu, const struct cuda_routine *routine, struct status *status) {
    size_t frames = gpu->backend.batch_size;
    size_t arena_bytes = MAX(frames * ARENA_BYTES_PER_FRAME, routine->bytes);
    size_t tray_bytes = MAX(frames * TRAY_BYTES_PER_FRAME, routine->planned);
    gpu->arena_number += arena_bytes > gpu->arena.size;
    if (!gpu_reserve(&gpu->arena, arena_bytes, status))
        return -1;
    for (int i = 0; i < GPU_TRAYS; i++)
        if (!reserve_tray(&gpu->trays[i], tray_bytes, status))
            return -1;
    int bucket = 0;
    while (bucket + 1 < ROUTINE_BUCKETS && (size_t)2 << bucket <= frames * RUNS_PER_FRAME &&
           routine->bytes << (bucket + 1) <= gpu->arena.size &&
           routine->planned << (bucket + 1) <= tray_bytes)
        bucket++;
    return bucket;
}

static void pack(const struct cuda_routine *routine, struct batch batch, char *inbox) {
    size_t width = (size_t)1 << batch.bucket;
    for (int number = 0; number < GRAPH_MAX_PORTS; number++) {
        const struct crossing *port = &routine->ports[number];
        for (int i = 0; port->node && i < (int)width; i++) {
            void *buffer = batch.runs[MIN(i, batch.count - 1)].ports[number];
            bool is_input = port->node->op == OP_INPUT;
            size_t bytes = node_bytes(port->node);
            if (port->kept) // the filling keeps nothing
                ((void **)(inbox + port->table * width))[i] =
                    is_input || i < batch.count ? buffer : NULL;
            else if (is_input)
                memcpy(inbox + port->values * width + i * bytes, buffer, bytes);
        }
    }
}

// Waits for the batch that has the tray, if any, and hands out its results.
static bool unpack(const struct cuda_routine *routine, struct batch batch, const struct tray *tray,
                   struct status *status) {
    if (batch.count > 0 && !CUDA(status, cudaStreamSynchronize, tray->stream))
        return false;
    for (int number = 0; number < GRAPH_MAX_PORTS; number++) {
        const struct crossing *port = &routine->ports[number];
        if (!port->node || port->kept || port->node->op == OP_INPUT)
            continue;
        const char *values = (char *)tray->pinned + (port->values << batch.bucket);
        size_t bytes = node_bytes(port->node);
        for (int i = 0; i < batch.count; i++)
            memcpy(batch.runs[i].ports[number], values + i * bytes, bytes);
    }
    return true;
}

static bool copy(void *to, const void *from, size_t begin, size_t end, enum cudaMemcpyKind kind,
                 cudaStream_t stream, struct status *status) {
    return begin == end || CUDA(status, cudaMemcpyAsync, (char *)to + begin,
                                (const char *)from + begin, end - begin, kind, stream);
}

static bool hand_over(cudaStream_t from, cudaStream_t to, cudaEvent_t event,
                      struct status *status) {
    return CUDA(status, cudaEventRecord, event, from) &&
           CUDA(status, cudaStreamWaitEvent, to, event, cudaEventWaitDefault);
}

// The arena is busy with the batch before, so the bus ends at the tray, and the last step of the
// way is a copy within the GPU.
static bool send(struct gpu *gpu, struct cuda_routine *routine, struct batch batch,
                 const struct tray *tray, struct status *status) {
    size_t outbox = routine->outbox << batch.bucket, end = routine->planned << batch.bucket;
    char *arena = gpu->arena.bytes, *landing = tray->device.bytes;
    pack(routine, batch, tray->pinned);
    return copy(landing, tray->pinned, 0, outbox, cudaMemcpyHostToDevice, tray->stream, status) &&
           hand_over(tray->stream, gpu->stream, tray->event, status) &&
           copy(arena, landing, 0, outbox, cudaMemcpyDeviceToDevice, gpu->stream, status) &&
           routine_queue(routine, batch.bucket, status) &&
           copy(landing, arena, outbox, end, cudaMemcpyDeviceToDevice, gpu->stream, status) &&
           hand_over(gpu->stream, tray->stream, tray->event, status) &&
           copy(tray->pinned, landing, outbox, end, cudaMemcpyDeviceToHost, tray->stream, status);
}

static bool rehearse(struct gpu *gpu, struct cuda_routine *routine, const struct run *run,
                     int largest, struct status *status) {
    for (struct batch batch = {run, 1, 0}; batch.bucket <= largest; batch.bucket++)
        if (!routine->captures[batch.bucket] && !(send(gpu, routine, batch, gpu->trays, status) &&
                                                  unpack(routine, batch, gpu->trays, status)))
            return false;
    return true;
}

bool batch_run(struct gpu *gpu, const struct run *runs, int count, struct status *status) {
    struct cuda_routine *routine = (struct cuda_routine *)runs->routine;
    int largest = make_room(gpu, routine, status);
    if (largest < 0)
        return false;

    struct batch away[GPU_TRAYS] = {0};
    for (int done = 0, turn = 0, finished = 0; finished < count; turn = (turn + 1) % GPU_TRAYS) {
        struct batch *batch = &away[turn];
        if (!unpack(routine, *batch, &gpu->trays[turn], status))
            return false;
        finished += batch->count;
        *batch = (struct batch){runs + done, MIN(count - done, 1 << largest), 0};
        while (1 << batch->bucket < batch->count)
            batch->bucket++;
        done += batch->count;
        if (batch->count > 0 && !send(gpu, routine, *batch, &gpu->trays[turn], status))
            return false;
    }
    return !gpu->backend.rehearsing || rehearse(gpu, routine, runs, largest, status);
}

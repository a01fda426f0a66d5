// The CPU as a back end. A lone run takes all its threads; several run side by side, a thread each,
// which spares all waiting between operators. Both ways give the same bits.
#include "engine/backend.h"

#include <omp.h>
#include <stdlib.h>

struct cpu_backend {
    struct backend backend;
    struct cpu *cpu;
    struct workspace workspaces[]; // one for each thread
};

struct cpu_routine {
    struct routine routine;
    struct program *program;
};

static void shrink(struct backend *backend) {
    for (int i = 0; i < backend->batch_size; i++)
        workspace_fini(&((struct cpu_backend *)backend)->workspaces[i]);
}

static void destroy(struct backend *backend) {
    shrink(backend);
    cpu_destroy(((struct cpu_backend *)backend)->cpu);
    free(backend);
}

static struct routine *prepare(struct backend *backend, struct graph *graph, int threads,
                               struct status *status) {
    struct cpu_backend *own = (struct cpu_backend *)backend;
    struct program *program = program_create(own->cpu, graph, threads, status);
    struct cpu_routine *routine = program ? malloc(sizeof *routine) : NULL;
    if (routine)
        *routine = (struct cpu_routine){{graph}, program};
    else if (program && !FAIL_MEMORY(status))
        program_destroy(program);
    return (struct routine *)routine;
}

static void forget(struct backend *backend, struct routine *routine) {
    (void)backend;
    program_destroy(((struct cpu_routine *)routine)->program);
    free(routine);
}

static bool reserve(struct backend *backend, struct workspace *memory, size_t size,
                    struct status *status) {
    (void)backend;
    return workspace_reserve(memory, size, status);
}

static void release(struct backend *backend, struct workspace *memory) {
    (void)backend;
    workspace_fini(memory);
}

static void run_one(const struct run *run, struct workspace *workspace) {
    struct status status;
    const struct program *program = ((struct cpu_routine *)run->routine)->program;
    if (!program_run(program, PASS_FORWARD, workspace, run->ports, &status)) {
#pragma omp critical
        *run->status = status;
    }
}

static void run_all(struct backend *backend, struct run *runs, int count) {
    struct workspace *workspaces = ((struct cpu_backend *)backend)->workspaces;
    if (count == 1) {
        run_one(runs, workspaces);
        return;
    }
#pragma omp parallel for schedule(dynamic) num_threads(backend->batch_size)
    for (int i = 0; i < count; i++)
        run_one(&runs[i], &workspaces[omp_get_thread_num()]);
}

struct backend *backend_create_cpu(int threads, const struct step_observer *observer,
                                   struct status *status) {
    struct cpu_backend *own = calloc(1, sizeof *own + threads * sizeof *own->workspaces);
    if (!(own || FAIL_MEMORY(status)) || !(own->cpu = cpu_create(status))) {
        free(own);
        return NULL;
    }
    cpu_observe(own->cpu, observer);
    own->backend = (struct backend){.batch_size = threads,
                                    .destroy = destroy,
                                    .prepare = prepare,
                                    .forget = forget,
                                    .reserve = reserve,
                                    .release = release,
                                    .run = run_all,
                                    .shrink = shrink};
    snprintf(own->backend.name, sizeof own->backend.name, "cpu (%s)", cpu_name(own->cpu));
    return &own->backend;
}

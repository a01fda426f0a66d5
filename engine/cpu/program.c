// Walks a plan, handing each step to oneDNN or to one of our operators.
#include "engine/cpu/program.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/macros.h"
#include "engine/cpu/onednn.h"
#include "engine/cpu/winograd.h"
#include "engine/graph/plan.h"

struct cpu {
    struct kernels kernels;
    struct onednn *onednn;
    struct winograd_list winograds;
    const struct step_observer *observer;
};

struct program {
    struct cpu *cpu;
    struct graph *graph;
    struct plan plan;
    struct conv {
        struct onednn_conv *onednn;
        struct winograd *winograd;
    } * convs; // by step; both NULL for our other operators
    int threads;
    size_t share_bytes;   // of scratch, for each thread of our operators
    size_t scratch_bytes; // in all; it follows the arena
};

struct cpu *cpu_create(struct status *status) {
    struct cpu *cpu = malloc(sizeof *cpu);
    if (!cpu) {
        FAIL_MEMORY(status);
        return NULL;
    }
    *cpu = (struct cpu){kernels_for(kernels_best_isa()), onednn_create(status), {NULL}, NULL};
    if (cpu->onednn)
        return cpu;
    free(cpu);
    return NULL;
}

void cpu_destroy(struct cpu *cpu) {
    if (cpu)
        onednn_destroy(cpu->onednn);
    free(cpu);
}

const char *cpu_name(const struct cpu *cpu) {
    return cpu->kernels.name;
}

void cpu_observe(struct cpu *cpu, const struct step_observer *observer) {
    cpu->observer = observer;
}

bool cpu_has_bf16(void) {
    return kernels_best_isa() >= ISA_AVX512_BF16;
}

bool cpu_has_int8(void) {
    return kernels_best_isa() >= ISA_AVX2;
}

bool cpu_reload_weights(struct cpu *cpu, struct status *status) {
    return onednn_repack(cpu->onednn, status);
}

// oneDNN takes its number of threads from OpenMP, both when it plans and when it runs, and counts
// on getting them all. So whatever the OMP_ variables say, a team is whole, and has none inside it.
static int swap_threads(int threads) {
    int before = omp_get_max_threads();
    omp_set_dynamic(false);
    omp_set_max_active_levels(1);
    omp_set_num_threads(MIN(threads, omp_get_thread_limit()));
    return before;
}

static bool prepare_steps(struct program *program, struct status *status) {
    if (!(program->convs = calloc(program->plan.step_count + 1, sizeof *program->convs)))
        return FAIL_MEMORY(status);
    for (int i = 0; i < program->plan.step_count; i++) {
        const struct node *node = program->plan.steps[i];
        const struct cpu_operator *ours = cpu_operator_for(node->op);
        struct conv *conv = &program->convs[i];
        size_t count = 0;
        if (ours) {
            count = ours->scratch_count ? ours->scratch_count(node) : 0;
        } else if (winograd_suits(node)) {
            if (!(conv->winograd = winograd_share(&program->cpu->winograds, node, status)))
                return false;
            count = winograd_scratch_count(node);
        } else {
            if (!(conv->onednn = onednn_conv_create(program->cpu->onednn, node, status)))
                return false;
            program->scratch_bytes =
                MAX(program->scratch_bytes, onednn_conv_scratch_bytes(conv->onednn));
        }
        program->share_bytes =
            MAX(program->share_bytes, ROUND_UP(count * sizeof(float), PLAN_ALIGNMENT));
    }
    program->scratch_bytes = MAX(program->scratch_bytes, program->share_bytes * program->threads);
    return true;
}

struct program *program_create(struct cpu *cpu, struct graph *graph, int threads,
                               struct status *status) {
    struct program *program = graph ? malloc(sizeof *program) : NULL;
    if (!program) {
        graph_destroy(graph);
        FAIL_MEMORY(status);
        return NULL;
    }
    *program = (struct program){.cpu = cpu, .graph = graph, .threads = threads};
    int outer_threads = swap_threads(threads);
    bool ok = plan_init(&program->plan, graph, status) && prepare_steps(program, status);
    swap_threads(outer_threads);
    if (ok)
        return program;
    program_destroy(program);
    return NULL;
}

void program_destroy(struct program *program) {
    if (!program)
        return;
    for (int i = 0; program->convs && i < program->plan.step_count; i++) {
        onednn_conv_destroy(program->convs[i].onednn);
        winograd_release(program->convs[i].winograd);
    }
    free(program->convs);
    plan_fini(&program->plan);
    graph_destroy(program->graph);
    free(program);
}

const struct graph *program_graph(const struct program *program) {
    return program->graph;
}

bool workspace_reserve(struct workspace *workspace, size_t size, struct status *status) {
    enum { HUGE_PAGE = 2 << 20 }; // with small pages, a large map overflows the TLB
    if (workspace->bytes && size <= workspace->size)
        return true;
    workspace_fini(workspace);
    size = ROUND_UP(size + 1, HUGE_PAGE);
    // Not from the heap, where the advice would outlast it and swell whatever came to lie there.
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        return FAIL_MEMORY(status);
    madvise(bytes, size, MADV_HUGEPAGE);
    workspace->bytes = bytes;
    workspace->size = size;
    return true;
}

void workspace_fini(struct workspace *workspace) {
    if (workspace->bytes)
        munmap(workspace->bytes, workspace->size);
    *workspace = (struct workspace){0};
}

bool program_place_outputs(const struct program *const *programs, size_t count,
                           struct workspace *memory, void **ports, struct status *status) {
    struct space space = {0};
    for (size_t i = 0; i < count; i++)
        plan_place_outputs(programs[i]->graph, &space, &space, ports);
    if (!workspace_reserve(memory, space.used, status))
        return false;
    space = (struct space){memory->bytes, 0};
    for (size_t i = 0; i < count; i++)
        plan_place_outputs(programs[i]->graph, &space, &space, ports);
    return true;
}

static void *address_of(const struct node *node, const struct plan *plan, char *arena,
                        void *const *ports) {
    if (!node)
        return NULL;
    if (node->op == OP_WEIGHT)
        return node->weight->data;
    return node->port != NO_PORT ? ports[node->port] : arena + plan->offsets[node->index];
}

bool program_run(const struct program *program, enum pass pass, struct workspace *workspace,
                 void *const *ports, struct status *status) {
    const struct plan *plan = &program->plan;
    if (!workspace_reserve(workspace, plan->arena_bytes + program->scratch_bytes, status))
        return false;

    struct call call = {.kernels = &program->cpu->kernels,
                        .scratch = workspace->bytes + plan->arena_bytes,
                        .scratch_bytes = program->share_bytes};
    int first = pass == PASS_FORWARD ? 0 : plan->forward_steps;
    int end = pass == PASS_FORWARD ? plan->forward_steps : plan->step_count;
    int outer_threads = swap_threads(program->threads);
    const struct step_observer *observer = program->cpu->observer;
    bool ok = true;
    for (int i = first; ok && i < end; i++) {
        double started_ms = observer ? clock_steady_ms() : 0;
        call.node = plan->steps[i];
        call.out = address_of(call.node, plan, workspace->bytes, ports);
        for (int k = 0; k < NODE_MAX_INPUTS; k++)
            call.in[k] = address_of(call.node->inputs[k], plan, workspace->bytes, ports);
        if (program->convs[i].onednn)
            ok = onednn_conv_run(program->convs[i].onednn, &call, status);
        else if (program->convs[i].winograd)
            winograd_run(program->convs[i].winograd, &call);
        else
            cpu_operator_for(call.node->op)->run(&call);
        if (observer)
            observer->record(observer->context, call.node, clock_steady_ms() - started_ms);
    }
    swap_threads(outer_threads);
    return ok;
}

// stage-outputs FOLDER IMAGE OUT [TRACKS]: runs a Mask2Former in fp32 on an image at its own size,
// and saves each stage's result in the safetensors file OUT, channels last. TRACKS holds a tensor
// "tracks" of track queries. The engine's instances are saved too: a row for each, with its track,
// class, score, box, area and query.
#include <omp.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "engine/cpu/program.h"
#include "engine/models/mask2former_family.h"

enum { MAX_PORTS = 64, MAX_TRACKS = 64 };

struct probe {
    struct model model;
    struct image image;
    struct tensors given, results;
    const struct tensor *tracks;
    void *ports[MAX_PORTS];
    int port_count;
};

static void keep(struct probe *probe, struct graph *graph, const char *stem, int number,
                 struct node *x) {
    char name[32];
    snprintf(name, sizeof name, number < 0 ? "%s" : "%s.%d", stem, number);
    int dims[] = {x->shape.height, x->shape.width, x->shape.channels};
    probe->ports[probe->port_count] = tensors_add(&probe->results, name, 3, dims)->data;
    graph_output(graph, probe->port_count++, x);
}

static struct graph *build(struct probe *probe) {
    const struct mask2former_config *config = probe->model.own;
    struct graph *graph = graph_create(TYPE_F32);
    struct scope base = model_base_scope(&probe->model, graph);
    struct shape shape = {1, probe->image.height, probe->image.width, 3};
    probe->ports[probe->port_count++] = probe->image.pixels;
    struct node *stages[SWIN_STAGES], *blanks = NULL, *tracks = NULL;
    mask2former_backbone(&base, config, graph_input(graph, 0, TYPE_U8, shape), stages);
    struct mask2former_memory memory = mask2former_encode(&base, config, stages);
    for (int i = 0; i < SWIN_STAGES; i++)
        keep(probe, graph, "backbone", i, stages[i]);
    for (int i = 0; i < MASK2FORMER_LEVELS; i++)
        keep(probe, graph, "level", i, memory.values[i]);
    keep(probe, graph, "mask_features", -1, memory.mask_features);

    if (probe->tracks) {
        tracks = graph_weight(graph, probe->tracks);
        blanks = graph_scalar(graph, 0);
    }
    struct mask2former_queries queries = mask2former_begin(&base, config, tracks, blanks);
    for (int i = 0; i < config->decoder.layers; i++) {
        mask2former_refine(&base, config, &memory, i, &queries);
        keep(probe, graph, "queries", i, queries.values);
    }
    struct node *normed = mask2former_norm(&base, queries.values);
    struct node *embeddings = mask2former_mask_embeddings(&base, config, normed);
    keep(probe, graph, "classes", -1, mask2former_classes(&base, config, normed));
    keep(probe, graph, "masks", -1, graph_product(graph, embeddings, memory.mask_features));
    return graph;
}

static bool run_stages(struct probe *probe, struct status *status) {
    struct workspace workspace = {0};
    struct cpu *cpu = cpu_create(status);
    struct program *program = program_create(cpu, build(probe), omp_get_max_threads(), status);
    bool ok = program && program_run(program, PASS_FORWARD, &workspace, probe->ports, status);
    workspace_fini(&workspace);
    program_destroy(program);
    cpu_destroy(cpu);
    return ok;
}

static bool keep_instances(struct probe *probe, const struct engine_job *job,
                           struct status *status) {
    int width = probe->model.config.width, dims[] = {job->instance_count, 8 + width};
    float *row = tensors_add(&probe->results, "instances", 2, dims)->data;
    for (ptrdiff_t i = 0; i < job->instance_count; i++) {
        const struct instance *one = &job->instances[i];
        struct rle rle;
        if (!mask_render(&one->mask, probe->image.width, probe->image.height, &rle, status))
            return false;
        float area = (float)rle_area(&rle) / (float)(probe->image.width * probe->image.height);
        float facts[] = {(float)one->track, (float)one->class_index, one->score,      one->box.left,
                         one->box.top,      one->box.right,          one->box.bottom, area};
        row = mempcpy(mempcpy(row, facts, sizeof facts), one->query, width * sizeof(float));
        rle_fini(&rle);
    }
    return true;
}

static bool run_engine(struct probe *probe, const char *folder, struct status *status) {
    static struct track_query tracks[MAX_TRACKS];
    struct engine_job job = {.image = &probe->image, .tracks = tracks};
    for (ptrdiff_t i = 0; probe->tracks && i < MIN(probe->tracks->dims[0], MAX_TRACKS); i++) {
        int width = probe->tracks->dims[1];
        memcpy(tracks[job.track_count++].values, probe->tracks->data + i * width,
               width * sizeof(float));
    }
    struct engine_config config = {.model_name = "",
                                   .model_folder = folder,
                                   .precision = PRECISION_FP32,
                                   .threads = omp_get_max_threads()};
    struct engine *engine = engine_create(&config, status);
    if (!engine)
        return false;
    engine_run(engine, (struct engine_job *[]){&job}, 1);
    *status = job.status;
    bool ok = status->code == STATUS_OK && keep_instances(probe, &job, status);
    engine_job_fini(&job);
    engine_destroy(engine);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 4 && argc != 5)
        return 2;
    static struct probe probe;
    struct status status;
    struct buffer file = {0};
    bool ok = model_load_base(&probe.model, argv[1], &status) &&
              file_read(argv[2], SIZE_MAX, &file, &status) &&
              image_decode(file.data, file.size, INT32_MAX, &probe.image, &status) &&
              (argc == 4 || tensors_open(&probe.given, argv[4], &status));
    probe.tracks = tensors_find(&probe.given, "tracks");
    ok = ok && run_stages(&probe, &status) && run_engine(&probe, argv[1], &status) &&
         tensors_save(&probe.results, argv[3], &status);
    if (!ok)
        fprintf(stderr, "%s\n", status.detail);
    tensors_fini(&probe.results);
    tensors_fini(&probe.given);
    image_fini(&probe.image);
    buffer_fini(&file);
    model_fini(&probe.model);
    return !ok;
}

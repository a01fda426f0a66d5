// raw-outputs FOLDER IMAGE fp32|bf16: prints the base's class logits and box for each query, one
// query a line, for an image at its own size. The comparisons with transformers read it.
#include <omp.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "engine/cpu/program.h"
#include "engine/models/detr_family.h"

static void print_rows(const struct model *model, const float *classes, const float *boxes) {
    for (int query = 0; query < model->config.queries; query++) {
        for (int i = 0; i <= model->config.labels; i++)
            printf("%.9g ", *classes++);
        for (int i = 0; i < 4; i++)
            printf("%.9g%c", *boxes++, i < 3 ? ' ' : '\n');
    }
}

static bool run(struct cpu *cpu, struct model *model, const struct image *image,
                struct status *status) {
    int threads = omp_get_max_threads();
    struct graph *graph = model_encode_graph(model, image->width, image->height, true);
    struct program *encode = program_create(cpu, graph, threads, status);
    struct program *decode =
        encode ? program_create(cpu, model_decode_graph(model, graph, 0), threads, status) : NULL;
    struct workspace workspace = {0}, outputs = {0};
    void *ports[PORT_COUNT] = {[PORT_IMAGE] = image->pixels};
    bool ok = decode &&
              program_place_outputs((const struct program *[]){encode, decode}, 2, &outputs, ports,
                                    status) &&
              program_run(encode, PASS_FORWARD, &workspace, ports, status) &&
              program_run(decode, PASS_FORWARD, &workspace, ports, status);
    if (ok)
        print_rows(model, ports[PORT_CLASSES], ports[PORT_BOXES]);
    workspace_fini(&outputs);
    workspace_fini(&workspace);
    program_destroy(decode);
    program_destroy(encode);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    static struct model model;
    struct status status;
    struct buffer file = {0};
    struct image image = {0};
    struct cpu *cpu = cpu_create(&status);
    bool ok =
        cpu && model_load_base(&model, argv[1], &status) &&
        model_set_precision(&model, strcmp(argv[3], "bf16") == 0 ? PRECISION_BF16 : PRECISION_FP32,
                            &status) &&
        file_read(argv[2], SIZE_MAX, &file, &status) &&
        image_decode(file.data, file.size, INT32_MAX, &image, &status) &&
        run(cpu, &model, &image, &status);
    if (!ok)
        fprintf(stderr, "%s\n", status.detail);
    image_fini(&image);
    buffer_fini(&file);
    model_fini(&model);
    cpu_destroy(cpu);
    return !ok;
}

// A model's config.json. If it is accepted, its network is built, on weights that are made up to
// fit it, and planned. A large one gets no weights, and must fail for want of them.
#include <stdio.h>
#include <string.h>

#include "engine/graph/plan.h"
#include "engine/models/detr.h"
#include "engine/models/mask2former.h"
#include "engine/models/model.h"
#include "engine/models/swin.h"
#include "tests/fuzz/fuzz.h"

enum { MAX_WIDTH = 64, MAX_LAYERS = 3, RESNET_WIDTH = 2, WIDTH = 64, HEIGHT = 32 };

// No setting says how wide a ResNet is, so its kernels cannot be made up on the way.
static void add_resnet(struct tensors *tensors, const char *prefix) {
    static const char *const kernels[] = {"conv1", "conv2", "conv3", "downsample.0"};
    char name[128];
    snprintf(name, sizeof name, "%s.conv1.weight", prefix);
    REQUIRE(tensors_add(tensors, name, 4, (int[]){RESNET_WIDTH, 3, 7, 7}));
    for (int i = 0; i < 4 * 4; i++) {
        int side = i % 4 == 1 ? 3 : 1;
        snprintf(name, sizeof name, "%s.layer%d.0.%s.weight", prefix, i / 4 + 1, kernels[i % 4]);
        REQUIRE(tensors_add(tensors, name, 4, (int[]){RESNET_WIDTH, RESNET_WIDTH, side, side}));
    }
}

static struct node *build_detr(struct model *model, struct scope *base, struct node *image) {
    struct detr_config config;
    struct status status;
    REQUIRE(detr_config_parse(&config, model->json, &status));
    config.labels = model->config.labels;
    if (MAX(MAX(config.width, config.queries),
            MAX(config.encoder.feed_forward, config.decoder.feed_forward)) > MAX_WIDTH ||
        MAX(config.encoder.layers, config.decoder.layers) > MAX_LAYERS)
        base->random = NULL;
    add_resnet(base->tensors, "model.backbone.conv_encoder.model");
    struct node *features[FEATURE_ALL];
    detr_encode(base, &config, image, features, NULL, 0);
    return detr_decode(base, &config, features[FEATURE_MEMORY]).classes;
}

static bool is_small(const struct mask2former_config *config) {
    const struct swin_config *swin = &config->swin;
    int widths[] = {config->feature_width,
                    config->mask_width,
                    config->width,
                    config->queries,
                    config->encoder.feed_forward,
                    config->decoder.feed_forward,
                    swin->width << (SWIN_STAGES - 1),
                    (int)(swin->expansion * 8)};
    bool small = MAX(config->encoder.layers, config->decoder.layers) <= MAX_LAYERS;
    for (size_t i = 0; i < COUNT_OF(widths); i++)
        small &= widths[i] <= MAX_WIDTH && swin->depths[i % SWIN_STAGES] <= MAX_LAYERS;
    return small;
}

static struct node *build_mask2former(struct model *model, struct scope *base, struct node *image) {
    const struct mask2former_config *config = model->own;
    if (!is_small(config))
        base->random = NULL;
    add_resnet(base->tensors, "model.pixel_level_module.encoder");
    struct node *stages[SWIN_STAGES];
    mask2former_backbone(base, config, image, stages);
    struct mask2former_memory memory = mask2former_encode(base, config, stages);
    struct mask2former_queries queries = mask2former_begin(base, config, NULL, NULL);
    for (int i = 0; i < config->decoder.layers; i++)
        mask2former_refine(base, config, &memory, i, &queries);
    return mask2former_classes(base, config, mask2former_norm(base, queries.values));
}

static void check_plan(struct graph *graph) {
    struct plan plan = {0};
    struct status status;
    REQUIRE(plan_init(&plan, graph, &status));
    for (int i = 0; i < plan.step_count; i++) {
        const struct node *step = plan.steps[i];
        REQUIRE(step->port != NO_PORT ||
                plan.offsets[step->index] + node_bytes(step) <= plan.arena_bytes);
    }
    plan_fini(&plan);
}

static bool build(struct model *model) {
    struct graph *graph = graph_create(TYPE_F32);
    REQUIRE(graph);
    struct scope base = model_base_scope(model, graph);
    base.random = &(struct random){1};
    bool is_detr = strcmp(model->family->model_type, "detr") == 0;
    struct node *image = model_image_input(graph, WIDTH, HEIGHT);
    struct node *classes = (is_detr ? build_detr : build_mask2former)(model, &base, image);
    graph_output(graph, PORT_CLASSES, classes);
    bool ok = fuzz_verdict(!graph_failed(graph), &graph->status);
    if (ok) {
        REQUIRE(classes->shape.channels == model->config.labels + 1);
        check_plan(graph);
    }
    graph_destroy(graph);
    return ok;
}

FUZZ_TARGET(config) {
    struct model model = {0};
    struct status status;
    fuzz_file("model/config.json", (struct fuzz_input){data, size});
    REQUIRE(!fuzz_verdict(model_load_base(&model, fuzz_path("model"), &status), &status));
    bool ok = status.code == STATUS_NOT_FOUND && build(&model); // only the weights are missing
    model_fini(&model);
    return ok;
}

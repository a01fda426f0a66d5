#include "engine/backend.h"

#include "base/macros.h"
#include "engine/graph/plan.h"

// Returns the bytes of the outputs that are `kept`, or of the others. With NULL it only counts.
static size_t lay_out(struct routine *const *routines, int count, bool kept, char *memory,
                      void **ports) {
    size_t used = 0;
    for (int k = 0; k < count; k++) {
        const struct graph *graph = routines[k]->graph;
        for (int i = 0; i < graph->count; i++) {
            const struct node *node = graph->nodes[i];
            if (node->port == NO_PORT || node->op == OP_INPUT || graph_keeps(graph, node) != kept)
                continue;
            ports[node->port] = memory ? memory + used : NULL;
            used += ROUND_UP(node_bytes(node), PLAN_ALIGNMENT);
        }
    }
    return used;
}

bool backend_place_outputs(struct backend *backend, struct routine *const *routines, int count,
                           struct rack *rack, void **ports, struct status *status) {
    size_t host_bytes = lay_out(routines, count, false, NULL, ports);
    size_t device_bytes = lay_out(routines, count, true, NULL, ports);
    if (!workspace_reserve(&rack->host, host_bytes, status) ||
        !backend->reserve(backend, &rack->device, device_bytes, status))
        return false;
    lay_out(routines, count, false, rack->host.bytes, ports);
    lay_out(routines, count, true, rack->device.bytes, ports);
    return true;
}

void rack_fini(struct rack *rack, struct backend *backend) {
    workspace_fini(&rack->host);
    backend->release(backend, &rack->device);
}

#include "engine/backend.h"

#include "engine/graph/plan.h"

bool backend_place_outputs(struct backend *backend, struct routine *const *routines, int count,
                           struct rack *rack, void **ports, struct status *status) {
    struct space host = {0}, device = {0};
    for (int i = 0; i < count; i++)
        plan_place_outputs(routines[i]->graph, &device, &host, ports);
    if (!workspace_reserve(&rack->host, host.used, status) ||
        !backend->reserve(backend, &rack->device, device.used, status))
        return false;
    host = (struct space){rack->host.bytes, 0};
    device = (struct space){rack->device.bytes, 0};
    for (int i = 0; i < count; i++)
        plan_place_outputs(routines[i]->graph, &device, &host, ports);
    return true;
}

void rack_fini(struct rack *rack, struct backend *backend) {
    workspace_fini(&rack->host);
    backend->release(backend, &rack->device);
}

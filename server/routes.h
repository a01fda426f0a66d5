// The API as the transport sees it: the checks that come before any route of
// route_table.c. Belongs to the loop's thread.
#pragma once

#include <jansson.h>

#include "server/metrics.h"
#include "server/server.h"

// While it is leaving, it serves as usual and only says that it is not ready.
enum api_phase { API_LOADING, API_READY, API_LEAVING, API_DRAINING };

// What handlers work with. The server owns it, and moves it through the phases.
struct api {
    const struct server_config *config;
    uv_loop_t *loop;
    enum api_phase phase;
    const struct engine_info *model; // NULL while loading
    struct service *service;         // NULL while loading
    struct cameras *cameras;         // NULL while loading
    struct request_counts requests;
};

// Each route as "METHOD path". NULL if memory runs out.
json_t *routes_describe(void);

struct http_app routes_app(struct api *api);

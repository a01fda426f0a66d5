// The API as the transport sees it: one table of routes, and the checks that come before any of
// them. Belongs to the loop's thread.
#pragma once

#include <jansson.h>

#include "server/metrics.h"
#include "server/server.h"

enum api_phase { API_LOADING, API_READY, API_DRAINING };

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

// The parts of a struct http_app, whose context is a struct api.
void routes_admit(struct request *request, void *context);
void routes_handle(struct request *request, void *context);
void routes_sending(struct request *request, int code, void *context);

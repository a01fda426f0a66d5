// A request is resolved twice: on its headers, so that a refusal costs no upload, and again with
// its body, by when the daemon may have begun to drain. That takes microseconds, and leaves
// nothing to keep in between.
#include "server/routes.h"

#include <microhttpd.h>
#include <stdio.h>
#include <string.h>

#include "base/macros.h"
#include "server/cors.h"
#include "server/handlers.h"
#include "server/route_table.h"
#include "sessions/export.h"

json_t *routes_describe(void) {
    json_t *list = json_array();
    for (const struct route *route = route_table; route->method; route++)
        list = json_push(list, json_sprintf("%s %s", route->method, route->path));
    return list;
}

// A call, and the room for its decoded texts.
struct resolution {
    struct call call;
    const char *token; // the parameter that every route takes, or NULL
    struct status status;
    size_t text_size;
    char text[CALL_MAX_TEXT_BYTES];
};

// Returns the percent-decoded copy of `length` bytes, or NULL.
static const char *decode(struct resolution *resolution, const char *encoded, size_t length) {
    if (length >= sizeof resolution->text - resolution->text_size) {
        status_set(&resolution->status, STATUS_INVALID, "the URL is longer than %d bytes",
                   CALL_MAX_TEXT_BYTES);
        return NULL;
    }
    char *text = resolution->text + resolution->text_size;
    memcpy(text, encoded, length);
    text[length] = '\0';
    resolution->text_size += length + 1;
    size_t decoded_length = MHD_http_unescape(text);
    if (decoded_length == strlen(text))
        return text;
    status_set(&resolution->status, STATUS_INVALID, "\"%.*s\" holds a NUL byte",
               (int)MIN(length, 100), encoded);
    return NULL;
}

static bool add_parameter(const char *name, const char *value, void *context) {
    struct resolution *resolution = context;
    struct call *call = &resolution->call;
    struct status *status = &resolution->status;
    if (call->parameter_count == CALL_MAX_PARAMETERS)
        return FAIL(status, STATUS_INVALID, "more than %d parameters", CALL_MAX_PARAMETERS);

    name = decode(resolution, name, strlen(name));
    if (!name)
        return false;
    value = decode(resolution, value, strlen(value));
    if (!value)
        return FAIL_AT(status, "%.100s", name);
    bool is_token = strcmp(name, "token") == 0;
    if (is_token ? resolution->token : call_parameter(call, name))
        return FAIL(status, STATUS_INVALID, "the parameter \"%.100s\" is given twice", name);
    if (is_token)
        resolution->token = value;
    else
        call->parameters[call->parameter_count++] = (struct parameter){name, value};
    return true;
}

static bool check_parameter(const struct route *route, const char *name, struct status *status) {
    char known[128] = "";
    for (const char *const *each = route->parameters; *each; each++) {
        if (strcmp(*each, name) == 0)
            return true;
        size_t length = strlen(known);
        snprintf(known + length, sizeof known - length, "%s%s", length > 0 ? " and " : "", *each);
    }
    return FAIL(status, STATUS_INVALID, "unknown parameter \"%.100s\": this route takes %s%s", name,
                known[0] ? known : "none",
                route->traits & TAKES_JSON    ? ", and options go in a JSON body"
                : route->traits & TAKES_VIDEO ? ", and options belong to the session"
                                              : "");
}

static bool read_url(struct resolution *resolution, const struct route *route) {
    struct call *call = &resolution->call;
    const char *pattern = route->path, *path = request_path(call->request);
    const char **holes[] = {&call->id, &call->item};
    for (size_t i = 0; i < COUNT_OF(holes) && strchr(pattern, '{'); i++) {
        path += strcspn(pattern, "{");
        *holes[i] = decode(resolution, path, strcspn(path, "/"));
        if (!*holes[i])
            return false;
        path += strcspn(path, "/");
        pattern = strchr(pattern, '}') + 1;
    }
    if (!request_each_parameter(call->request, add_parameter, resolution))
        return false;
    for (int i = 0; i < call->parameter_count && !(route->traits & ANY_QUERY); i++)
        if (!check_parameter(route, call->parameters[i].name, &resolution->status))
            return false;
    return true;
}

static bool path_matches(const char *pattern, const char *path) {
    while (*pattern) {
        if (*pattern == '{' && *path && *path != '/') {
            pattern = strchr(pattern, '}') + 1;
            path += strcspn(path, "/");
        } else if (*pattern++ != *path++) {
            return false;
        }
    }
    return *path == '\0';
}

static const struct route *match_route(const struct request *request) {
    const char *method = request_method(request);
    const char *wanted = strcmp(method, "HEAD") == 0 ? "GET" : method; // the body is left out later
    for (const struct route *route = route_table; route->method; route++)
        if (strcmp(route->method, wanted) == 0 && path_matches(route->path, request_path(request)))
            return route;
    return NULL;
}

// Answers 404 or 405.
static void refuse_route(struct request *request) {
    const char *path = request_path(request), *method = request_method(request);
    char allowed[64] = "";
    for (const struct route *route = route_table; route->method; route++) {
        if (!path_matches(route->path, path))
            continue;
        size_t length = strlen(allowed);
        snprintf(allowed + length, sizeof allowed - length, "%s%s%s", length > 0 ? ", " : "",
                 route->method, strcmp(route->method, "GET") == 0 ? ", HEAD" : "");
    }
    if (!allowed[0]) {
        problem_refuse(request, STATUS_NOT_FOUND, "route_not_found",
                       "there is no route %.200s; GET /v1/info lists them", path);
        return;
    }
    struct status status;
    status_set(&status, STATUS_INVALID, "%.200s takes %s, not %.20s", path, allowed, method);
    struct problem problem = {.status = &status, .code = "method_not_allowed", .http_status = 405};
    problem_send(request, &problem);
    request_add_header(request, "Allow", allowed);
}

// Gives the call its owner, or refuses it.
static bool check_access(struct resolution *resolution, const struct route *route) {
    struct call *call = &resolution->call;
    bool for_token = route->traits & FOR_TOKEN, is_get = strcmp(route->method, "GET") == 0;
    struct access_wish wish = {
        .token = resolution->token,
        .session = for_token ? call->id : NULL,
        .any_token = for_token && !strchr(route->path, '{'),
        .writes = route->traits & WRITES || !(is_get || route->traits & ONLY_READS),
    };
    call->grant = access_admit(call->api->config->access, call->request, &wish);
    call->owner = call->grant ? call->grant->owner : NULL;
    return call->grant != NULL;
}

static bool is_shut(const struct route *route, enum api_phase phase) {
    if (route->traits & READINESS)
        return phase != API_READY;
    return !(route->traits & ANY_PHASE) && (phase == API_LOADING || phase == API_DRAINING);
}

// Returns the route of a request that passes every check, and answers any other.
static const struct route *resolve(struct resolution *resolution, struct request *request,
                                   const struct api *api) {
    struct call *call = &resolution->call;
    *call = (struct call){.request = request, .api = api};
    resolution->token = NULL;
    resolution->text_size = 0;
    if (!origin_check(&api->config->origins, request_header(request, "Host"),
                      request_header(request, "Origin"), &resolution->status)) {
        call_refuse(call, &resolution->status, NULL);
        return NULL;
    }
    if (cors_answer_preflight(request))
        return NULL;
    const struct route *route = match_route(request);
    if (!route) {
        refuse_route(request);
        return NULL;
    }

    bool is_readable = read_url(resolution, route);
    if (!(route->traits & PUBLIC) && !check_access(resolution, route))
        return NULL;
    if (is_shut(route, api->phase) && api->phase == API_LOADING)
        problem_refuse(request, STATUS_UNAVAILABLE, "loading",
                       "the model is loading; try again shortly");
    else if (is_shut(route, api->phase))
        call_refuse(call, problem_draining().status, problem_draining().code);
    else if (route->traits & (LIVENESS | READINESS) && api->model && api->model->fault)
        problem_refuse(request, STATUS_UNAVAILABLE, "device_lost", "%s", api->model->fault);
    else if (route->traits & READINESS &&
             !store_check(service_store(api->service), &resolution->status))
        call_refuse(call, &resolution->status, "store_unavailable");
    else if (!is_readable)
        call_refuse(call, &resolution->status, "invalid_parameter");
    else
        return route;
    return NULL;
}

static void admit(struct request *request, void *context) {
    const struct api *api = context;
    struct resolution resolution;
    const struct route *route = resolve(&resolution, request, api);
    if (route && route->traits & TAKES_IMAGE)
        request_take_body(request, api->config->max_image_bytes, "--max-image-bytes");
    else if (route && route->traits & TAKES_JSON)
        request_take_body(request, api->config->max_json_bytes, "--max-json-bytes");
    else if (route && route->traits & TAKES_STATE)
        request_take_body(request, EXPORT_MAX_BYTES, "");
    else if (route && route->traits & TAKES_VIDEO)
        admit_video(&resolution.call);
}

static void handle(struct request *request, void *context) {
    struct resolution resolution;
    const struct route *route = resolve(&resolution, request, context);
    if (route)
        route->handle(&resolution.call);
}

static void sending(struct request *request, int code, void *context) {
    static const struct route other = {.method = "other", .path = "other"};
    struct api *api = context;
    const struct route *route = match_route(request);
    route = route ? route : &other;
    metrics_count_request(&api->requests, route->method, route->path, code);
    cors_add_headers(request, &api->config->origins);
}

static bool may_go_on(const struct request *request, void *context) {
    const struct api *api = context;
    return access_holds(api->config->access, request);
}

static void ended(struct request *request, void *context) {
    (void)context;
    access_leave(request);
}

struct http_app routes_app(struct api *api) {
    return (struct http_app){admit, handle, sending, may_go_on, ended, api};
}

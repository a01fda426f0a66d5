#include "server/cors.h"

#include <string.h>

// A listed origin may do all that the API allows, so the answer is the same for every path. A wrong
// path or method then gets its own error, which the page can read, and not a failed preflight.
bool cors_answer_preflight(struct request *request) {
    if (strcmp(request_method(request), "OPTIONS") != 0 || !request_header(request, "Origin") ||
        !request_header(request, "Access-Control-Request-Method"))
        return false;
    request_reply(request, 204, NULL, NULL);
    request_add_header(request, "Access-Control-Allow-Methods", "GET, HEAD, POST, PUT, DELETE");
    const char *headers = request_header(request, "Access-Control-Request-Headers");
    if (headers) // libmicrohttpd drops a value that would break the line
        request_add_header(request, "Access-Control-Allow-Headers", headers);
    request_add_header(request, "Access-Control-Max-Age", "7200");
    return true;
}

void cors_add_headers(struct request *request, const struct origin_policy *policy) {
    if (policy->cors_origin_count == 0)
        return;
    request_add_header(request, "Vary", "Origin");
    const char *origin = request_header(request, "Origin");
    if (!origin || !origin_is_listed(policy, origin))
        return;
    request_add_header(request, "Access-Control-Allow-Origin", origin);
    request_add_header(request, "Access-Control-Expose-Headers",
                       "Allow, Location, Retry-After, WWW-Authenticate, " REQUEST_ID_HEADER
                       ", Inference-Header-Content-Length, Visd-Estimated-Frames");
}

// A request's id, and its line in the log. The line has the path but never the query or a header,
// which is where tokens and keys are.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "server/transport.h"
#include "sessions/service.h"

enum { MAX_PATH_BYTES = 300 };

// A proxy's or a client's id is kept, so that one search finds the request in every log.
void request_name(struct request *request) {
    char *id = request->label.id;
    const char *given = request_header(request, REQUEST_ID_HEADER);
    if (given && strlen(given) < REQUEST_ID_SIZE && service_is_id(given))
        snprintf(id, REQUEST_ID_SIZE, "%s", given);
    else
        snprintf(id, REQUEST_ID_SIZE, "%016" PRIx64, random_next(&request->http->ids));
}

struct request_label *request_label(struct request *request) {
    return &request->label;
}

void request_log_failure(const struct request *request, const char *detail) {
    log_write(LOG_LEVEL_ERROR, json_pack("{s:s}", "request_id", request->label.id), "%s %s: %s",
              request->method, request->path, detail);
}

void request_log_answer(const struct request *request) {
    enum request_logging logging = request->http->limits.logging;
    bool chosen =
        logging == LOG_ALL_REQUESTS || (logging == LOG_FAILED_REQUESTS && request->code >= 400);
    enum log_level level = chosen ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG;
    if (!log_is_wanted(level))
        return;
    const struct request_label *label = &request->label;
    double ms = round((clock_steady_ms() - request->started_ms) * 10) / 10;
    log_write(level,
              json_pack("{s:s, s:i, s:s*, s:s*, s:f}", "request_id", label->id, "status",
                        request->code, "code", label->code, "owner", label->owner, "ms", ms),
              "%.20s %.*s", request->method, MAX_PATH_BYTES, request->path);
}

#include "server/problem.h"

#include <microhttpd.h>
#include <stdarg.h>
#include <stdio.h>

static const struct {
    int http_status;
    const char *code;
} kinds[] = {
    [STATUS_INVALID] = {400, "invalid_request"},
    [STATUS_TOO_LARGE] = {413, "too_large"},
    [STATUS_UNSUPPORTED] = {415, "unsupported_format"},
    [STATUS_FORBIDDEN] = {403, "forbidden"},
    [STATUS_NOT_FOUND] = {404, "not_found"},
    [STATUS_EXPIRED] = {410, "session_expired"},
    [STATUS_CONFLICT] = {409, "conflict"},
    [STATUS_QUEUE_FULL] = {429, "queue_full"},
    [STATUS_UNAVAILABLE] = {503, "unavailable"},
    [STATUS_NO_MEMORY] = {503, "out_of_memory"},
    [STATUS_IO] = {500, "internal"},
    [STATUS_DEVICE] = {500, "engine_failed"},
};

void request_reply_json(struct request *request, int code, const char *content_type,
                        json_t *document) {
    struct buffer body = {0};
    struct status status;
    if (!json_write(document, &body, &status))
        body.failed = true;
    buffer_append(&body, "\n", 1);
    request_reply(request, code, content_type, &body);
}

static int http_status_of(const struct problem *problem) {
    return problem->http_status ? problem->http_status : kinds[problem->status->code].http_status;
}

static const char *code_of(const struct problem *problem) {
    return problem->code ? problem->code : kinds[problem->status->code].code;
}

struct problem problem_draining(void) {
    static const struct status status = {STATUS_UNAVAILABLE,
                                         "the daemon is stopping; try again once it has restarted"};
    return (struct problem){.status = &status, .code = "draining"};
}

json_t *problem_describe(struct problem problem) {
    const struct status *status = problem.status;
    int http_status = http_status_of(&problem);
    const char *code = code_of(&problem);
    // `error` is for clients that know no problem details, such as Triton's.
    json_t *detail = json_from_bytes(status->detail);
    json_t *document =
        json_pack("{s:s, s:s, s:i, s:s, s:O, s:O, s:o*}", "type", "about:blank", "title",
                  MHD_get_reason_phrase_for((unsigned)http_status), "status", http_status, "code",
                  code, "detail", detail, "error", detail, "last_frame", problem.last_frame);
    json_decref(detail);
    return document;
}

void problem_send(struct request *request, const struct problem *problem) {
    int http_status = http_status_of(problem);
    if (http_status == 500)
        request_log_failure(request, problem->status->detail);
    request_label(request)->code = code_of(problem);
    request_reply_json(request, http_status, "application/problem+json",
                       problem_describe(*problem));
    if (http_status == 429 || http_status == 503)
        request_add_header(request, MHD_HTTP_HEADER_RETRY_AFTER, "1");
}

void problem_refuse(struct request *request, enum status_code kind, const char *code,
                    const char *format, ...) {
    struct status status = {.code = kind};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(status.detail, sizeof status.detail, format, arguments);
    va_end(arguments);
    problem_send(request, &(struct problem){.status = &status, .code = code});
}

// Answers in JSON, and failures as problem details (RFC 9457). Belongs to the loop's thread.
#pragma once

#include "server/http.h"
#include "sessions/values/json.h"

struct problem {
    const struct status *status;
    const char *code;   // what clients switch on; static, or NULL for the status's own
    int http_status;    // 0 for the status's own
    json_t *last_frame; // NULL to leave it out; taken over
};

// The document, for where it is not a whole reply.
json_t *problem_describe(struct problem problem);

struct problem problem_draining(void);

void problem_send(struct request *request, const struct problem *problem);

// The same for a failure with no `struct status` yet. `code` may be NULL.
void problem_refuse(struct request *request, enum status_code kind, const char *code,
                    const char *format, ...) __attribute__((format(printf, 4, 5)));

// Answers with `document`, and takes it over. NULL stands for one that could not be built.
void request_reply_json(struct request *request, int code, const char *content_type,
                        json_t *document);

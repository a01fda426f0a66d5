// The route that makes a session token. It signs first, and hands the token out once the store has
// said that the session is there.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "server/handlers.h"

enum { USUAL_TTL_S = 3600, MAX_TTL_S = 7 * 24 * 3600 };

struct issue {
    struct request *request;
    json_t *answer;
};

static bool read_wish(const char *name, const json_t *value, struct grant *grant, double *ttl_s,
                      struct status *status) {
    if (strcmp(name, "ttl_s") == 0) {
        *ttl_s = json_number_value(value);
        return (*ttl_s >= 1 && *ttl_s <= MAX_TTL_S) ||
               FAIL(status, STATUS_INVALID, "ttl_s must be a number from 1 to %d", MAX_TTL_S);
    }
    if (strcmp(name, "read_only") != 0)
        return FAIL(status, STATUS_INVALID,
                    "unknown option \"%.100s\": a token takes ttl_s and read_only", name);
    grant->read_only |= json_is_true(value);
    return json_is_boolean(value) ||
           FAIL(status, STATUS_INVALID, "read_only must be true or false");
}

// Narrows the caller's own grant, or refuses the call.
static bool read_grant(const struct call *call, struct grant *grant) {
    struct status status;
    json_t *wishes = NULL, *value;
    if (!call_read_options(call, &wishes))
        return false;
    *grant = *call->grant;
    snprintf(grant->session, sizeof grant->session, "%s", call->id);
    double ttl_s = USUAL_TTL_S;
    bool ok = true;
    const char *name;
    json_object_foreach (wishes, name, value)
        ok = ok && read_wish(name, value, grant, &ttl_s, &status);
    json_decref(wishes);
    if (ok)
        grant->expires_at_ms = clock_utc_ms() + (int64_t)(ttl_s * 1e3);
    else
        call_refuse(call, &status, "invalid_option");
    return ok;
}

// NULL if memory runs out.
static json_t *describe(const struct grant *grant) {
    char token[TOKEN_SIZE], expiry[JSON_TIME_SIZE];
    struct status no_memory;
    if (!token_write(grant, token, &no_memory))
        return NULL;
    json_format_time(grant->expires_at_ms, expiry);
    return json_pack("{s:s, s:s, s:b, s:s}", "token", token, "session", grant->session, "read_only",
                     grant->read_only, "expires_at", expiry);
}

static void on_session_found(struct reply *reply, void *context) {
    struct issue *issue = context;
    if (reply_check(reply, issue->request)) {
        request_reply_json(issue->request, 200, "application/json", json_incref(issue->answer));
        request_add_header(issue->request, "Cache-Control", "no-store");
    }
    json_decref(issue->answer);
    free(issue);
}

void handle_token(const struct call *call) {
    struct grant grant;
    struct issue *issue = read_grant(call, &grant) ? call_allocate(call, sizeof *issue) : NULL;
    if (!issue)
        return;
    *issue = (struct issue){call->request, describe(&grant)};
    service_get(call->api->service, call->owner, call->id,
                (struct reply_to){on_session_found, issue});
}

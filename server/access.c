// A key travels only in a header, since URLs end up in logs and histories. What cannot send headers
// (EventSource, WebSocket, <img>) puts a session token in the URL, which is worth far less.
#include "server/access.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/log.h"
#include "server/problem.h"

struct visit {
    LIST_ENTRY(visit) link;
    struct grant grant;
};

bool access_init(struct access *access, const struct access_config *config, struct status *status) {
    *access = (struct access){.config = *config};
    if (!config->file)
        return true;
    if (!keys_load(&access->keys, config->file, status))
        return false;
    if (access->keys.count > 0)
        return true;
    keys_fini(&access->keys);
    return FAIL(status, STATUS_INVALID, "%s holds no key; each line is a name and then a key",
                config->file);
}

void access_fini(struct access *access) {
    keys_fini(&access->keys);
}

// The last key can be withdrawn like any other, and then nobody gets in.
void access_reload(struct access *access) {
    struct keys keys;
    struct status status;
    if (!keys_load(&keys, access->config.file, &status)) {
        log_error("%s; the keys stay as they were", status.detail);
        return;
    }
    keys_fini(&access->keys);
    access->keys = keys;
    log_info("keys in %s: %d", access->config.file, keys.count);
}

struct key_limits access_limits(const struct access *access, const char *owner) {
    return keys_limits(&access->keys, owner, access->config.limits);
}

static struct owner_limits find_limits(void *access, const char *owner) {
    struct key_limits limits = access_limits(access, owner);
    return (struct owner_limits){(int)limits.max_sessions, (size_t)limits.max_bytes};
}

struct limit_keeper access_limit_keeper(struct access *access) {
    return (struct limit_keeper){find_limits, access};
}

bool access_knows(const struct access *access, const char *owner) {
    return access->config.file ? keys_find_name(&access->keys, owner) != NULL
                               : strcmp(owner, SERVICE_DEFAULT_OWNER) == 0;
}

// ---- Who is asking ----

static bool read_key(const struct keys *keys, const char *secret, struct grant *grant,
                     struct status *status) {
    if (!key_digest(secret, strcspn(secret, " \t"), grant->key_digest, status))
        return false;
    const struct key *key = keys_find(keys, grant->key_digest);
    if (!key)
        return FAIL(status, STATUS_FORBIDDEN, "this key is wrong, or has been withdrawn");
    memcpy(grant->owner, key->name, sizeof grant->owner);
    grant->read_only = key->read_only;
    return true;
}

static bool is_token(const char *text) {
    return strncmp(text, TOKEN_PREFIX, strlen(TOKEN_PREFIX)) == 0;
}

// The URL's token wins, since a proxy's own login may have filled the header.
static bool read_grant(const struct keys *keys, const struct request *request, const char *token,
                       struct grant *grant, struct status *status) {
    static const char scheme[] = "Bearer ";
    if (token)
        return is_token(token) ? token_read(token, keys, grant, status)
                               : FAIL(status, STATUS_FORBIDDEN,
                                      "the parameter token takes a session token; a key goes in "
                                      "the header `Authorization: Bearer KEY`");
    const char *text = request_header(request, "Authorization");
    if (!text || strncasecmp(text, scheme, strlen(scheme)) != 0)
        return FAIL(status, STATUS_FORBIDDEN,
                    "send a key in the header `Authorization: Bearer KEY`");
    text += strlen(scheme);
    text += strspn(text, " ");
    return is_token(text) ? token_read(text, keys, grant, status)
                          : read_key(keys, text, grant, status);
}

static bool has_expired(const struct grant *grant) {
    return clock_utc_ms() >= grant->expires_at_ms;
}

// Whether the key behind a grant is there under the same name, and allows as much.
static bool is_backed(const struct keys *keys, const struct grant *grant) {
    const struct key *key = keys_find(keys, grant->key_digest);
    return key && strcmp(key->name, grant->owner) == 0 && (grant->read_only || !key->read_only);
}

static bool identify(const struct access *access, struct request *request, const char *token,
                     struct grant *grant) {
    *grant = (struct grant){.owner = SERVICE_DEFAULT_OWNER, .expires_at_ms = INT64_MAX};
    if (!access->config.file)
        return true;
    struct status status;
    struct problem problem = {.status = &status, .code = "unauthorized", .http_status = 401};
    if (!read_grant(&access->keys, request, token, grant, &status)) {
        if (status.code == STATUS_NO_MEMORY)
            problem = (struct problem){.status = &status};
    } else if (has_expired(grant)) {
        FAIL(&status, STATUS_FORBIDDEN, "this token has expired; ask for a new one");
        problem.code = "token_expired";
    } else if (!is_backed(&access->keys, grant)) {
        FAIL(&status, STATUS_FORBIDDEN, "the key that made this token has become read-only");
    } else {
        return true;
    }
    problem_send(request, &problem);
    request_add_header(request, "WWW-Authenticate", "Bearer realm=\"visd\"");
    return false;
}

// ---- Whether they may ----

static bool permit(const struct grant *grant, struct request *request,
                   const struct access_wish *wish) {
    bool is_own_session = wish->session && strcmp(wish->session, grant->session) == 0;
    if (grant->session[0] && !is_own_session && !wish->any_token)
        problem_refuse(request, STATUS_FORBIDDEN, "token_scope",
                       "this token is for watching%s session \"%s\"; all else needs a key",
                       grant->read_only ? "" : " and feeding", grant->session);
    else if (grant->read_only && wish->writes)
        problem_refuse(request, STATUS_FORBIDDEN, "read_only", "this %s is read-only",
                       grant->session[0] ? "token" : "key");
    else
        return true;
    return false;
}

// The visit itself is among those counted.
static bool has_room(const struct access *access, struct request *request, const char *owner) {
    int64_t most = access_limits(access, owner).max_requests, count = 0;
    if (most == 0)
        return true;
    const struct visit *visit;
    LIST_FOREACH (visit, &access->visits, link)
        count += strcmp(visit->grant.owner, owner) == 0;
    if (count > most)
        problem_refuse(request, STATUS_QUEUE_FULL, "key_limit",
                       "this key has its limit of %" PRId64 " requests and streams under way; send "
                       "again once one has ended",
                       most);
    return count <= most;
}

const struct grant *access_admit(struct access *access, struct request *request,
                                 const struct access_wish *wish) {
    struct grant grant;
    if (!identify(access, request, wish->token, &grant))
        return NULL;
    struct visit *visit = request_attachment(request);
    bool is_new = !visit;
    if (is_new) {
        visit = malloc(sizeof *visit);
        if (!visit) {
            problem_refuse(request, STATUS_NO_MEMORY, NULL, "out of memory");
            return NULL;
        }
        LIST_INSERT_HEAD(&access->visits, visit, link);
        request_attach(request, visit);
    }
    visit->grant = grant;
    request_label(request)->owner = visit->grant.owner;
    bool ok = permit(&grant, request, wish) && (!is_new || has_room(access, request, grant.owner));
    return ok ? &visit->grant : NULL;
}

bool access_holds(const struct access *access, const struct request *request) {
    const struct visit *visit = request_attachment(request);
    return !visit || !access->config.file ||
           (!has_expired(&visit->grant) && is_backed(&access->keys, &visit->grant));
}

void access_leave(struct request *request) {
    struct visit *visit = request_attachment(request);
    if (visit)
        LIST_REMOVE(visit, link);
    free(visit);
}

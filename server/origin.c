#include "server/origin.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

// Takes the name out of "name", "name:port" or "[address]:port". The port is not judged, since
// tunnels and containers change it.
static bool split_host(const char *host, char name[NI_MAXHOST]) {
    bool bracketed = host[0] == '[';
    const char *start = host + bracketed;
    size_t length = strcspn(start, bracketed ? "]" : ":");
    if (length == 0 || length >= NI_MAXHOST || (bracketed && start[length] != ']'))
        return false;
    snprintf(name, NI_MAXHOST, "%.*s", (int)length, start);

    const char *port = start + length + bracketed;
    return port[0] == '\0' || (port[0] == ':' && port[1 + strspn(port + 1, "0123456789")] == '\0');
}

static bool is_served(const struct origin_policy *policy, const char *name) {
    if (policy->any_name || strcasecmp(name, "localhost") == 0 ||
        strcasecmp(name, policy->own_name) == 0)
        return true;
    for (int i = 0; i < policy->name_count; i++)
        if (strcasecmp(name, policy->names[i]) == 0)
            return true;
    struct in_addr v4;
    if (inet_pton(AF_INET, name, &v4) == 1)
        return policy->any_address || ntohl(v4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    struct in6_addr v6;
    return inet_pton(AF_INET6, name, &v6) == 1 &&
           (policy->any_address || IN6_IS_ADDR_LOOPBACK(&v6));
}

// Either scheme will do, because TLS ends in a proxy.
static bool is_same_origin(const char *host, const char *origin) {
    if (strncmp(origin, "http://", 7) == 0)
        return strcasecmp(origin + 7, host) == 0;
    return strncmp(origin, "https://", 8) == 0 && strcasecmp(origin + 8, host) == 0;
}

bool origin_is_listed(const struct origin_policy *policy, const char *origin) {
    for (int i = 0; i < policy->cors_origin_count; i++)
        if (strcmp(policy->cors_origins[i], "*") == 0 ||
            strcasecmp(policy->cors_origins[i], origin) == 0)
            return true;
    return false;
}

static bool is_origin(const char *text) {
    const char *host = strstr(text, "://");
    char name[NI_MAXHOST];
    if (!host || host == text || strpbrk(host + 3, "/*,?#@ ") || !split_host(host + 3, name))
        return false;
    const char *port = strrchr(text, ':');
    return !(strncasecmp(text, "http:", 5) == 0 && strcmp(port, ":80") == 0) &&
           !(strncasecmp(text, "https:", 6) == 0 && strcmp(port, ":443") == 0);
}

bool origin_check_policy(const struct origin_policy *policy, struct status *status) {
    for (int i = 0; i < policy->cors_origin_count; i++) {
        const char *origin = policy->cors_origins[i];
        if (strcmp(origin, "*") != 0 && !is_origin(origin))
            return FAIL(status, STATUS_INVALID,
                        "--cors-origin: \"%.200s\" is not one origin, such as https://example.com "
                        "or http://localhost:5173: it has no path, final slash or default port",
                        origin);
    }
    return true;
}

bool origin_check(const struct origin_policy *policy, const char *host, const char *origin,
                  struct status *status) {
    char name[NI_MAXHOST];
    if (host && !(split_host(host, name) && is_served(policy, name)))
        return FAIL(status, STATUS_FORBIDDEN,
                    "the Host \"%.200s\" is not served here; use localhost, or give its name, "
                    "without the port, to --allow-host",
                    host);
    if (origin && !(host && is_same_origin(host, origin)) && !origin_is_listed(policy, origin))
        return FAIL(status, STATUS_FORBIDDEN,
                    "pages from the Origin \"%.200s\" may not use this daemon, unless it is given "
                    "to --cors-origin",
                    origin);
    return true;
}

#include "server/listener.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static bool is_loopback(const struct addrinfo *address) {
    if (address->ai_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address->ai_addr)->sin6_addr);
    in_addr_t bits = ntohl(((const struct sockaddr_in *)address->ai_addr)->sin_addr.s_addr);
    return bits >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

static bool describe(struct listener *listener) {
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[INET6_ADDRSTRLEN + 16], port[8];
    if (getsockname(listener->socket, (struct sockaddr *)&address, &size) != 0 ||
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return false;
    snprintf(listener->url, sizeof listener->url,
             address.ss_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s", host, port);
    return true;
}

static bool listen_at(struct listener *listener, const struct addrinfo *address,
                      struct status *status) {
    int on = 1; // SO_REUSEADDR lets a restart take the port while old connections time out
    listener->socket = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener->socket >= 0 &&
        setsockopt(listener->socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(listener->socket, address->ai_addr, address->ai_addrlen) == 0 &&
        listen(listener->socket, SOMAXCONN) == 0 && describe(listener))
        return true;

    status_set(status, STATUS_IO, "%s%s", strerror(errno),
               errno == EADDRINUSE ? "; choose another with --port (0 takes any free one)" : "");
    if (listener->socket >= 0)
        close(listener->socket);
    return false;
}

bool listener_open(struct listener *listener, const char *host, int port, bool allow_remote,
                   struct status *status) {
    char service[12];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *addresses = NULL;
    int error = getaddrinfo(host, service, &hints, &addresses);
    if (error != 0)
        return FAIL(status, STATUS_INVALID, "--host %s: %s", host, gai_strerror(error));

    listener->is_loopback = is_loopback(addresses);
    bool ok =
        listener->is_loopback || allow_remote
            ? listen_at(listener, addresses, status)
            : FAIL(status, STATUS_FORBIDDEN,
                   "other machines could reach it, and there are no keys; give --api-keys FILE "
                   "or --make-key FILE, or --allow-remote if the network is trusted");
    freeaddrinfo(addresses);
    return ok || FAIL_AT(status, "cannot listen on %s port %d", host, port);
}

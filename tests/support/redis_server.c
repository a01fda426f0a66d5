#include "tests/support/redis_server.h"

#include <criterion/criterion.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static bool is_listening(const struct sockaddr_in *address) {
    int probe = socket(AF_INET, SOCK_STREAM, 0);
    bool listens = connect(probe, (const struct sockaddr *)address, sizeof *address) == 0;
    close(probe);
    return listens;
}

struct redis_server redis_server_start(void) {
    // Bound but not listening, it keeps the port from other tests and not from the server.
    int holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
    struct sockaddr_in address = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    cr_assert(setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
              bind(holder, (struct sockaddr *)&address, size) == 0 &&
              getsockname(holder, (struct sockaddr *)&address, &size) == 0);
    char port[8];
    snprintf(port, sizeof port, "%d", ntohs(address.sin_port));

    struct redis_server server = {.pid = fork()};
    if (server.pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execlp("redis-server", "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "",
               "--requirepass", "p@ss", "--logfile", "/dev/null", NULL);
        _exit(1);
    }
    for (; !is_listening(&address); usleep(2000))
        cr_assert_eq(waitpid(server.pid, NULL, WNOHANG), 0, "redis-server did not start");
    close(holder);
    snprintf(server.url, sizeof server.url, "redis://:p%%40ss@127.0.0.1:%s/3", port);
    return server;
}

void redis_server_stop(const struct redis_server *server) {
    kill(server->pid, SIGKILL);
    waitpid(server->pid, NULL, 0);
}

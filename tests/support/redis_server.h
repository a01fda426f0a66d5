// A redis-server of the test's own, on loopback, that keeps nothing on disk.
#pragma once

#include <sys/types.h>

struct redis_server {
    pid_t pid;
    char url[64]; // with its password
};

struct redis_server redis_server_start(void);
void redis_server_stop(const struct redis_server *server);

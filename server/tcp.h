// What only the kernel knows of a connection. Its header for that clashes with libuv's.
#pragma once

#include <stdint.h>

// How many bytes the peer has sent or taken so far.
uint64_t tcp_count_bytes(int socket);

// A write waits while the kernel holds this much that has not left.
void tcp_limit_unsent(int socket, int max_bytes);

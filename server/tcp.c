#include "server/tcp.h"

#include <linux/tcp.h>
#include <netinet/in.h>

uint64_t tcp_count_bytes(int socket) {
    struct tcp_info info = {0};
    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_bytes_received + info.tcpi_bytes_acked;
}

void tcp_limit_unsent(int socket, int max_bytes) {
    setsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &max_bytes, sizeof max_bytes);
}

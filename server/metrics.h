// The daemon's numbers in Prometheus's text format. No label holds anything that a client wrote,
// so the number of series has a bound. Belongs to the loop's thread.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { METRICS_MAX_SERIES = 1024 }; // more than routes x statuses

// Zeroed, it has counted nothing.
struct request_counts {
    struct request_series {
        const char *method, *route;
        int status;
        uint64_t count;
    } series[METRICS_MAX_SERIES];
    int series_count;
};

// `method` and `route` are static, and are told apart by their addresses.
void metrics_count_request(struct request_counts *counts, const char *method, const char *route,
                           int status);

// 0 if the system does not say.
size_t metrics_resident_bytes(void);

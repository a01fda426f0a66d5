// A quota does not hide cores, it pauses the process. Threads that wait for each other at barriers
// suffer badly from that, so a fractional quota is rounded down.
#include "base/cores.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/macros.h"

// The `index`th number in a control file. Zero if there is none, as with the word "max".
static long read_number(const char *folder, const char *name, int index) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    struct buffer text = {0};
    struct status ignored;
    long number = 0;
    if (file_read(path, 64, &text, &ignored)) {
        char *cursor = (char *)text.data;
        for (int i = 0; i <= index; i++)
            number = strtol(cursor, &cursor, 10);
    }
    buffer_fini(&text);
    return number;
}

static int whole_cores(long quota_us, long period_us) {
    return quota_us > 0 && period_us > 0 ? (int)CLAMP(quota_us / period_us, 1, INT_MAX) : INT_MAX;
}

int cores_in_quota(const char *mount, const char *group) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s/", mount, group);
    int cores = INT_MAX;
    for (char *slash; (slash = strrchr(folder + strlen(mount), '/'));) {
        *slash = '\0';
        int v2 = whole_cores(read_number(folder, "cpu.max", 0), read_number(folder, "cpu.max", 1));
        int v1 = whole_cores(read_number(folder, "cpu.cfs_quota_us", 0),
                             read_number(folder, "cpu.cfs_period_us", 0));
        cores = MIN(cores, MIN(v1, v2));
    }
    return cores;
}

// Each line of /proc/self/cgroup is "id:controllers:group". Version 2 names no controllers.
static int cores_in_own_quota(void) {
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return INT_MAX;

    int cores = INT_MAX;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (!group)
            continue;
        char mount[256];
        snprintf(mount, sizeof mount, "/sys/fs/cgroup/%s", controllers);
        int allowed = cores_in_quota(mount, group);
        cores = MIN(cores, allowed);
    }
    fclose(file);
    return cores;
}

int cores_available(void) {
    cpu_set_t mask;
    int cores = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask)
                                                              : (int)sysconf(_SC_NPROCESSORS_ONLN);
    int allowed = cores_in_own_quota();
    return MAX(MIN(cores, allowed), 1);
}

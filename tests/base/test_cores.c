// The thread budget, on a cgroup tree made of plain files.
#include <criterion/criterion.h>
#include <ftw.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cores.h"
#include "base/file.h"

static char mount[] = "/tmp/visd-cores-XXXXXX";

static void make_mount(void) {
    cr_assert_not_null(mkdtemp(mount));
}

static int remove_entry(const char *path, const struct stat *about, int type, struct FTW *walk) {
    (void)about;
    (void)type;
    (void)walk;
    return remove(path);
}

static void remove_mount(void) {
    nftw(mount, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

TestSuite(cores, .init = make_mount, .fini = remove_mount, .timeout = 30);

static void put(const char *group, const char *name, const char *text) {
    char path[PATH_MAX];
    struct status status;
    snprintf(path, sizeof path, "%s%s", mount, group);
    cr_assert(file_make_folders(path, 0700, &status));
    snprintf(path, sizeof path, "%s%s/%s", mount, group, name);
    cr_assert(file_write(path, text, strlen(text), &status));
}

Test(cores, the_tightest_quota_above_a_group_counts) {
    cr_assert_eq(cores_in_quota(mount, "/pod/app"), INT_MAX);
    put("/pod/app", "cpu.max", "max 100000\n");
    cr_assert_eq(cores_in_quota(mount, "/pod/app"), INT_MAX);
    put("/pod/app", "cpu.max", "800000 100000\n");
    cr_assert_eq(cores_in_quota(mount, "/pod/app"), 8);
    put("/pod", "cpu.max", "175000 50000\n");
    cr_assert_eq(cores_in_quota(mount, "/pod/app"), 3);
    cr_assert_eq(cores_in_quota(mount, "/"), INT_MAX);
    put("", "cpu.max", "25000 100000\n");
    cr_assert_eq(cores_in_quota(mount, "/"), 1);
}

// A container on cgroup v1 sees its own group at the mount, under the host's name for it.
Test(cores, version_one_is_read_too) {
    put("", "cpu.cfs_period_us", "100000\n");
    put("", "cpu.cfs_quota_us", "-1\n");
    cr_assert_eq(cores_in_quota(mount, "/docker/1234"), INT_MAX);
    put("", "cpu.cfs_quota_us", "400000\n");
    cr_assert_eq(cores_in_quota(mount, "/docker/1234"), 4);
}

Test(cores, affinity_counts) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    cr_assert_eq(sched_setaffinity(0, sizeof one, &one), 0);
    cr_assert_eq(cores_available(), 1);
}

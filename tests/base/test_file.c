#include <criterion/criterion.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

TestSuite(file, .timeout = 60);

Test(file, only_a_plain_file_is_replaced) {
    char path[512];
    snprintf(path, sizeof path, "%s/visd-pipe-%d", file_temporary_folder(), getpid());
    cr_assert(mkfifo(path, 0600) == 0);
    struct status status;
    struct stat after;
    cr_expect(!file_write(path, "x", 1, &status));
    cr_expect(stat(path, &after) == 0 && S_ISFIFO(after.st_mode));
    unlink(path);
}

Test(file, an_endless_one_meets_the_limit) {
    struct buffer contents = {0};
    struct status status;
    cr_expect(!file_read("/dev/zero", 100000, &contents, &status));
    cr_expect(status.code == STATUS_TOO_LARGE);
    buffer_fini(&contents);
}

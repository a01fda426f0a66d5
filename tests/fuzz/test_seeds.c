// Replays the seeds, among which are the inputs that once failed. One whose name begins with "bad-"
// must be refused, and any other accepted, so that the fuzzers still start deep in their parsers.
#include <criterion/criterion.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "tests/fuzz/fuzz.h"

static void replay(const struct fuzz_target *target, const char *path) {
    struct buffer seed = {0};
    struct status status;
    cr_assert(file_read(path, 1 << 20, &seed, &status), "%s", status.detail);
    bool accepted = target->run(seed.data, seed.size);
    cr_expect_eq(accepted, !strstr(path, "/bad-"), "%s is %s", path,
                 accepted ? "accepted" : "refused");
    buffer_fini(&seed);
}

Test(fuzz, seeds_get_their_verdicts, .timeout = 120) {
    cr_assert(fuzz_targets);
    for (const struct fuzz_target *target = fuzz_targets; target; target = target->next) {
        char pattern[64];
        glob_t seeds;
        snprintf(pattern, sizeof pattern, "tests/fuzz/seeds/%s/*", target->name);
        cr_assert_eq(glob(pattern, 0, NULL, &seeds), 0, "nothing is in %s", pattern);
        for (size_t i = 0; i < seeds.gl_pathc; i++)
            replay(target, seeds.gl_pathv[i]);
        globfree(&seeds);
    }
}

#include "tests/fuzz/fuzz.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

const struct fuzz_target *fuzz_targets;

static const struct engine_class classes[] = {{1, "person"},         {2, "bicycle"}, {3, "car"},
                                              {10, "traffic light"}, {18, "dog"},    {1000, "mug"},
                                              {1001, "sock"}};

const struct engine_info fuzz_model = {
    .heads = "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb",
    .classes = classes,
    .class_count = COUNT_OF(classes),
    .forgotten = (const bool[COUNT_OF(classes)]){[COUNT_OF(classes) - 1] = true},
    .min_score = 0.5f,
    .has_track_queries = true,
    .has_unknown = true};

void fuzz_fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

bool fuzz_verdict(bool ok, const struct status *status) {
    if (!ok && (status->code == STATUS_OK || status->code == STATUS_NO_MEMORY || !*status->detail))
        fuzz_fail("a refusal with no cause", status->code, status->detail);
    return ok;
}

struct fuzz_input fuzz_take(struct fuzz_input *input, const char *separator) {
    const uint8_t *found = memmem(input->data, input->size, separator, strlen(separator));
    struct fuzz_input part = {input->data, found ? (size_t)(found - input->data) : input->size};
    size_t taken = part.size + (found ? strlen(separator) : 0);
    *input = (struct fuzz_input){input->data + taken, input->size - taken};
    return part;
}

char *fuzz_text(struct fuzz_input input) {
    char *text = strndup((const char *)input.data, input.size);
    REQUIRE(text);
    return text;
}

static char folder[PATH_MAX / 2];

static int remove_entry(const char *path, const struct stat *stat, int kind, struct FTW *place) {
    (void)stat, (void)kind, (void)place;
    return remove(path);
}

static void remove_folder(void) {
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *fuzz_path(const char *name) {
    static char path[PATH_MAX];
    if (!folder[0]) {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/visd-fuzz-XXXXXX", parent ? parent : "/tmp");
        REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
    }
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

// Without file_write's wait for the disk.
const char *fuzz_file(const char *name, struct fuzz_input contents) {
    const char *path = fuzz_path(name);
    char *parent = strndup(path, (size_t)(strrchr(path, '/') - path));
    struct status status;
    REQUIRE(parent && file_make_folders(parent, 0700, &status));
    free(parent);
    remove(path);
    FILE *file = fopen(path, "wbe");
    REQUIRE(file && fwrite(contents.data, 1, contents.size, file) == contents.size);
    REQUIRE(fclose(file) == 0);
    return path;
}

// A target gives any bytes to a parser, uses what that accepts, and aborts on a broken promise. It
// is a file here with one FUZZ_TARGET, and a folder of the same name in seeds/.
//
// `make fuzz` runs the targets under libFuzzer, and test_seeds.c replays the seeds in every check.
#pragma once

#include "base/buffer.h"
#include "engine/engine.h"

struct fuzz_target {
    const char *name;
    bool (*run)(const uint8_t *data, size_t size); // says whether the input was accepted
    const struct fuzz_target *next;
};

extern const struct fuzz_target *fuzz_targets;

#define FUZZ_TARGET(name)                                                                          \
    static bool run(const uint8_t *data, size_t size);                                             \
    __attribute__((constructor)) static void enrol(void) {                                         \
        static struct fuzz_target target;                                                          \
        target = (struct fuzz_target){#name, run, fuzz_targets};                                   \
        fuzz_targets = &target;                                                                    \
    }                                                                                              \
    static bool run(const uint8_t *data, size_t size)

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

// Returns `ok`. A refusal must blame the input, in words.
bool fuzz_verdict(bool ok, const struct status *status);

// What is left of an input.
struct fuzz_input {
    const uint8_t *data;
    size_t size;
};

// Takes the bytes before the next `separator`, or all that are left.
struct fuzz_input fuzz_take(struct fuzz_input *input, const char *separator);

// A copy with a NUL after it, for the caller to free.
char *fuzz_text(struct fuzz_input input);

// A path in a folder that goes when the process ends. It holds until the next call.
const char *fuzz_path(const char *name);

// Writes a file there, and returns its path.
const char *fuzz_file(const char *name, struct fuzz_input contents);

// The stand-in engine's classes, then the taught "mug", and "sock", which has been forgotten.
extern const struct engine_info fuzz_model;

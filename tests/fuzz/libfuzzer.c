// What libFuzzer calls. FUZZ_TARGET in the environment names the target.
//
// Most of our formats hold JSON, whose parser gives libFuzzer no coverage to steer by and refuses
// nearly every change of bytes. So half of the mutations replace a whole value, in any text that
// has one.
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "tests/fuzz/fuzz.h"

// NOLINTBEGIN(readability-identifier-naming)
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);
// NOLINTEND(readability-identifier-naming)

// clang-format off
static const char *const edges[] = {
    "null", "true", "false", "\"\"", "[]", "{}", "[[]]", "0", "-1", "1", "2", "3", "4", "7", "16",
    "32", "33", "64", "255", "256", "1000", "1024", "1025", "16384", "65535", "65536", "100000000",
    "2147483647", "2147483648", "-2147483648", "4294967295", "4294967296", "9007199254740991",
    "9007199254740992", "9223372036854775807", "-9223372036854775808", "18446744073709551615",
    "0.5", "1.0", "-0.0", "0.001", "1e-7", "5e-324", "1e39", "1e308", "-1e308"};
// clang-format on

struct span {
    size_t start, end;
};

// The first JSON value that follows a separator, from a random place on. It may be empty.
static struct span find_value(const uint8_t *data, size_t size, struct random *random) {
    for (size_t at = random_next(random) % (size + 1); at + 1 < size; at++) {
        json_error_t error;
        if (!data[at] || !strchr(":,[{=", data[at]))
            continue;
        json_t *value = json_loadb((const char *)data + at + 1, size - at - 1,
                                   JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &error);
        json_decref(value);
        if (value)
            return (struct span){at + 1, MIN(at + 1 + (size_t)error.position, size)};
    }
    return (struct span){0, 0};
}

// Appends what takes the place of `old`, and may move its end.
static void append_value(struct buffer *text, const uint8_t *data, size_t size, struct span *old,
                         struct random *random) {
    struct span other = find_value(data, size, random);
    uint8_t word[64];
    size_t length = old->end - old->start;
    int choice = random_below(random, 8);
    if (choice == 0) {
        buffer_append(text, data + other.start, other.end - other.start);
    } else if (choice == 1) {
        for (int copies = 2 << random_below(random, 5); copies-- > 0;) {
            buffer_append(text, data + old->start, length);
            buffer_append(text, ",", copies > 0);
        }
    } else if (choice == 2) { // nothing, for it and what follows up to a comma
        const uint8_t *comma = memchr(data + old->end, ',', size - old->end);
        old->end = comma ? (size_t)(comma + 1 - data) : old->end;
    } else if (choice == 3 && length > 2 && length < sizeof word && data[old->end - 1] == '"') {
        memcpy(word, data + old->start, length - 1);
        buffer_append(text, word, 1 + LLVMFuzzerMutate(word + 1, length - 2, sizeof word - 1));
        buffer_append(text, "\"", 1);
    } else if (choice == 4) {
        buffer_printf(text, "%d", random_below(random, 2 << random_below(random, 12)));
    } else {
        buffer_printf(text, "%s", edges[random_below(random, COUNT_OF(edges))]);
    }
}

// NOLINTNEXTLINE(readability-identifier-naming)
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    struct random random = {seed};
    struct span old = random_below(&random, 2) ? find_value(data, size, &random) : (struct span){0};
    if (old.end == 0)
        return LLVMFuzzerMutate(data, size, max_size);
    struct buffer text = {0};
    buffer_append(&text, data, old.start);
    append_value(&text, data, size, &old, &random);
    buffer_append(&text, data + old.end, size - old.end);
    if (text.size <= max_size)
        memcpy(data, text.data, size = text.size);
    buffer_fini(&text);
    return size;
}

// NOLINTNEXTLINE(readability-identifier-naming)
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *name = getenv("FUZZ_TARGET");
    const struct fuzz_target *target = fuzz_targets;
    while (name && target && strcmp(target->name, name) != 0)
        target = target->next;
    REQUIRE(name && target);
    target->run(data, size);
    return 0;
}

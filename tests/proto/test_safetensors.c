#include <criterion/criterion.h>
#include <libavutil/intreadwrite.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/macros.h"
#include "base/random.h"
#include "proto/safetensors.h"

TestSuite(safetensors, .timeout = 60);

static const float NUMBERS[] = {1, -2, 0.5f, 4};

static struct tensors sample(void) {
    struct tensors tensors = {0};
    struct random random = {1};
    const char *const names[] = {"scalar", "z.\"bias\"", "größe", "a.weight", "kernel"};
    for (int rank = 0; rank <= TENSOR_MAX_RANK; rank++) {
        struct tensor *tensor = tensors_add(&tensors, names[rank], rank, (int[]){3, 1, 2, 5});
        for (size_t i = 0; i < tensor->count; i++)
            tensor->data[i] = random_normal(&random);
    }
    cr_assert(tensors_set_note(&tensors, "note", "two\nlines"));
    return tensors;
}

// Saves the sample, and reads it back both as a set and as bytes.
static void save_sample(struct tensors *opened, struct buffer *file) {
    char path[] = "/tmp/visd-tensors-XXXXXX";
    close(mkstemp(path));
    struct tensors tensors = sample();
    struct status status;
    bool ok = tensors_save(&tensors, path, &status) && tensors_open(opened, path, &status) &&
              file_read(path, SIZE_MAX, file, &status);
    unlink(path);
    tensors_fini(&tensors);
    cr_assert(ok, "%s", status.detail);
}

Test(safetensors, come_back_as_they_were_saved) {
    struct tensors saved = sample(), opened = {0};
    struct buffer file = {0};
    save_sample(&opened, &file);
    tensors_release_pages(&opened);
    cr_assert_eq(opened.count, saved.count);
    for (int i = 0; i < saved.count; i++) {
        const struct tensor *a = saved.items[i], *b = tensors_find(&opened, a->name);
        cr_assert(b && b->rank == a->rank && b->count == a->count, "%s", a->name);
        cr_expect_arr_eq(b->dims, a->dims, sizeof a->dims);
        cr_expect_arr_eq(b->data, a->data, a->count * sizeof(float));
    }
    cr_expect_null(tensors_find(&opened, "a"));
    cr_expect_str_eq(tensors_note(&opened, "note"), "two\nlines");
    cr_expect_str_eq(tensors_note(&opened, "other"), "");
    buffer_fini(&file);
    tensors_fini(&opened);
    tensors_fini(&saved);
}

Test(safetensors, what_was_read_outlives_a_copy_over_its_file) {
    char path[] = "/tmp/visd-tensors-XXXXXX", before[TENSORS_HASH_SIZE], after[TENSORS_HASH_SIZE];
    close(mkstemp(path));
    struct tensors saved = sample(), read = {0};
    struct status status;
    cr_assert(tensors_save(&saved, path, &status) && tensors_read(&read, path, &status));
    cr_assert(truncate(path, 0) == 0 && unlink(path) == 0);
    cr_assert(tensors_hash(&saved, before) && tensors_hash(&read, after));
    cr_expect_str_eq(before, after);
    tensors_fini(&read);
    tensors_fini(&saved);
}

// `header` has ' for ". It is padded to `header_bytes`, and followed by NUMBERS.
static struct buffer file_with(const char *header, int header_bytes) {
    struct buffer file = {0};
    uint8_t length[8];
    AV_WL64(length, header_bytes);
    buffer_append(&file, length, sizeof length);
    buffer_printf(&file, "%-*s", header_bytes, header);
    for (size_t i = sizeof length; i < file.size; i++)
        file.data[i] = file.data[i] == '\'' ? '"' : file.data[i];
    buffer_append(&file, NUMBERS, sizeof NUMBERS);
    return file;
}

#define ENTRY(type, shape, offsets)                                                                \
    "{'dtype':'" type "','shape':[" shape "],'data_offsets':[" offsets "]}"

static void hash_of(const char *header, char hash[TENSORS_HASH_SIZE]) {
    struct buffer file = file_with(header, 256);
    struct tensors tensors = {0};
    struct status status;
    cr_assert(tensors_parse(&tensors, file.data, file.size, &status), "%s", status.detail);
    cr_assert(tensors_hash(&tensors, hash));
    tensors_fini(&tensors);
    buffer_fini(&file);
}

Test(safetensors, hash_by_names_and_values_alone) {
#define A ENTRY("F32", "2", "0,8")
#define B ENTRY("F32", "2", "8,16")
    char first[TENSORS_HASH_SIZE], other[TENSORS_HASH_SIZE];
    hash_of("{'a':" A ",'b':" B "}", first);
    cr_expect_eq(strspn(first, "0123456789abcdef"), 32);
    hash_of("{'b':" B ",'__metadata__':{'k':'v'},'n':" ENTRY("I64", "", "0,8") ",'a':" A "}",
            other);
    cr_expect_str_eq(first, other);
    hash_of("{'a':" B ",'b':" A "}", other);
    cr_expect_str_neq(first, other);
    hash_of("{'a':" A ",'c':" B "}", other);
    cr_expect_str_neq(first, other);
}

Test(safetensors, name_what_is_wrong_with_a_header) {
    static const struct {
        const char *header, *cause;
        int header_bytes;
    } cases[] = {
        {"[]", "not a safetensors file", 128},
        {"{'a':", "the header is damaged", 128},
        {"{'a':" A ",'a':" B "}", "duplicate", 128},
        {"{'a':7}", "tensor a: its entry in the header is damaged", 128},
        {"{'a':" ENTRY("F32", "1", "-4,0") "}", "is damaged", 128},
        {"{'a':" ENTRY("F32", "1", "8,4") "}", "is damaged", 128},
        {"{'a':" ENTRY("F32", "1", "0,4,8") "}", "is damaged", 128},
        {"{'a':" ENTRY("F32", "5", "0,20") "}", "tensor a: the file is cut short", 128},
        {"{'a':" ENTRY("I64", "3", "0,24") "}", "cut short", 128},
        {"{'a':" ENTRY("F32", "3", "0,16") "}", "its shape does not fit its bytes", 128},
        {"{'a':" ENTRY("F32", "-2,-2", "0,16") "}", "does not fit", 128},
        {"{'a':" ENTRY("F32", "4294967300", "0,16") "}", "does not fit", 128},
        {"{'a':" ENTRY("F32", "65536,65536,65536,65536", "0,0") "}", "does not fit", 128},
        {"{'a':" ENTRY("F32", "-1", "0,0") "}", "does not fit", 128},
        {"{'a':" ENTRY("F32", "4,null", "0,0") "}", "does not fit", 128},
        {"{'a':" A ",'b':" ENTRY("F16", "8", "0,16") "}", "tensors share their bytes", 128},
        {"{'a':" ENTRY("F32", "1,1,1,1,4", "0,16") "}", "more than 4 dimensions", 128},
        {"{'a':" ENTRY("F32", "4", "0,16") "}", "not aligned", 127},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer file = file_with(cases[i].header, cases[i].header_bytes);
        struct tensors tensors = {0};
        struct status status = {0};
        cr_expect_not(tensors_parse(&tensors, file.data, file.size, &status), "case %zu", i);
        cr_expect(strstr(status.detail, cases[i].cause), "case %zu: %s", i, status.detail);
        tensors_fini(&tensors);
        buffer_fini(&file);
    }
}

Test(safetensors, refuse_more_tensors_than_any_model_has) {
    struct buffer header = {0};
    for (int i = 0; i <= 16384; i++)
        buffer_printf(&header, "%c'%d':0", i > 0 ? ',' : '{', i);
    buffer_printf(&header, "}");
    struct buffer file = file_with((char *)header.data, (int)header.size);
    struct tensors tensors = {0};
    struct status status;
    cr_assert_not(tensors_parse(&tensors, file.data, file.size, &status));
    cr_expect_str_eq(status.detail, "it has more than 16384 tensors");
    buffer_fini(&file);
    buffer_fini(&header);
}

// Parses an exact copy, so that a sanitizer sees a read past its end.
static bool parses_within_bounds(const uint8_t *bytes, size_t size) {
    uint8_t *copy = memcpy(malloc(MAX(size, 1)), bytes, size);
    struct tensors tensors = {0};
    struct status status;
    bool ok = tensors_parse(&tensors, copy, size, &status);
    for (int i = 0; ok && i < tensors.count; i++) {
        const struct tensor *tensor = tensors.items[i];
        cr_assert(!tensor->data || ((uint8_t *)tensor->data >= copy &&
                                    (uint8_t *)(tensor->data + tensor->count) <= copy + size));
    }
    tensors_fini(&tensors);
    free(copy);
    return ok;
}

Test(safetensors, survive_any_cut_and_random_damage) {
    struct tensors opened = {0};
    struct buffer file = {0};
    save_sample(&opened, &file);
    for (size_t size = 1; size <= file.size; size++)
        cr_expect_eq(parses_within_bounds(file.data, size), size == file.size, "%zu bytes", size);

    struct random random = {2};
    int refused = 0;
    for (int round = 0; round < 1000; round++) {
        uint8_t *byte = &file.data[random_below(&random, (int)AV_RL64(file.data))], was = *byte;
        *byte = round % 2 ? (uint8_t)random_next(&random) : '0' + random_below(&random, 10);
        refused += !parses_within_bounds(file.data, file.size);
        *byte = was;
    }
    cr_expect_gt(refused, 500);
    buffer_fini(&file);
    tensors_fini(&opened);
}

Test(safetensors, widen_f16_and_bf16) {
    const uint16_t bits[] = {0xc100, 0x0001, 0x7bff, 0xfc00, 0x3f80, 0xc049, 0x0000, 0x7f80};
    const float wanted[] = {-2.5f, 0x1p-24f, 65504, -INFINITY, 1, -3.140625f, 0, INFINITY};
    struct buffer file =
        file_with("{'a':" ENTRY("F16", "2,2", "0,8") ",'b':" ENTRY("BF16", "4", "8,16") "}", 127);
    memcpy(file.data + 8 + 127, bits, sizeof bits);
    struct tensors tensors = {0};
    struct status status;
    cr_assert(tensors_parse(&tensors, file.data, file.size, &status), "%s", status.detail);
    cr_expect_arr_eq(tensors_find(&tensors, "a")->data, wanted, 4 * sizeof(float));
    cr_expect_arr_eq(tensors_find(&tensors, "b")->data, wanted + 4, 4 * sizeof(float));
    tensors_fini(&tensors);
    buffer_fini(&file);
}

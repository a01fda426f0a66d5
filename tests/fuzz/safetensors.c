// A whole file; or, if it begins with "{", a header, before which the length is put and after which
// bytes are made up. What is read is taken as an adapter, saved, and read again.
#include <stdlib.h>
#include <string.h>

#include "engine/models/teachable.h"
#include "proto/safetensors.h"
#include "tests/fuzz/fuzz.h"

enum { MADE_UP_BYTES = 32 << 10 }; // room for an added class

static void complete(struct buffer *file, const uint8_t *header, uint64_t size) {
    static uint8_t values[MADE_UP_BYTES];
    for (size_t i = 0; i < sizeof values && !values[sizeof values - 1]; i++)
        values[i] = (uint8_t)(i * i / 7 + i) | (i == sizeof values - 1);
    uint64_t padded = ROUND_UP(size, 8);
    buffer_append(file, &padded, sizeof padded);
    buffer_append(file, header, size);
    buffer_append(file, "        ", padded - size);
    buffer_append(file, values, sizeof values);
}

static void check_tensors(const struct tensors *tensors, size_t file_size) {
    size_t values = 0;
    for (int i = 0; i < tensors->count; i++) {
        const struct tensor *tensor = tensors->items[i];
        const int *dims = tensor->dims;
        REQUIRE(tensors_find(tensors, tensor->name) == tensor);
        REQUIRE((double)tensor->count == (double)dims[0] * dims[1] * dims[2] * dims[3]);
        values += tensor->data ? tensor->count : 0;
    }
    REQUIRE(2 * values <= file_size); // or a small file could ask for any amount of memory
}

static void use_as_adapter(struct tensors *tensors) {
    struct teachable teachable;
    struct status status;
    if (fuzz_verdict(teachable_init(&teachable, tensors, fuzz_model.classes, 3, &status), &status))
        for (int i = 0; i < teachable.added_count; i++)
            REQUIRE(teachable.classes[teachable.added[i].class_index].label);
    teachable_fini(&teachable);
    REQUIRE(tensors_set_note(tensors, "base", "x") && *tensors_note(tensors, "base") == 'x');
}

static void check_saving(const struct tensors *tensors) {
    char hash[TENSORS_HASH_SIZE], saved_hash[TENSORS_HASH_SIZE];
    struct tensors saved = {0};
    struct status status;
    const char *path = fuzz_path("saved.safetensors");
    REQUIRE(tensors_save(tensors, path, &status) && tensors_open(&saved, path, &status));
    REQUIRE(tensors_hash(tensors, hash) && tensors_hash(&saved, saved_hash));
    REQUIRE(strcmp(hash, saved_hash) == 0);
    tensors_fini(&saved);
}

FUZZ_TARGET(safetensors) {
    struct buffer file = {0};
    if (size > 0 && data[0] == '{')
        complete(&file, data, size);
    else
        buffer_append(&file, data, size);
    struct tensors tensors = {0};
    struct status status;
    bool ok = fuzz_verdict(tensors_parse(&tensors, file.data, file.size, &status), &status);
    if (ok) {
        check_tensors(&tensors, file.size);
        use_as_adapter(&tensors);
        check_saving(&tensors);
        REQUIRE(tensors_rename(&tensors, "a", (const char *const[][2]){{"b", "cc"}}, 1));
    }
    tensors_fini(&tensors);
    buffer_fini(&file);
    return ok;
}

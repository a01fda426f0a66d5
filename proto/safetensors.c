// The format is a 64-bit length, a JSON header of that length, then the tensors' bytes. Nothing in
// the header is trusted: every range is checked against the file and against its own shape.
#include "proto/safetensors.h"

#include <fcntl.h>
#include <libavutil/intfloat.h>
#include <libavutil/intreadwrite.h>
#include <libavutil/mem.h>
#include <libavutil/murmur3.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "proto/json_parse.h"

enum {
    LENGTH_BYTES = 8,
    MAX_HEADER_BYTES = 4 << 20,
    MAX_TENSORS = 1 << 14,
    MAX_READ_BYTES = 1 << 30
};

// What follows the header.
struct values {
    const uint8_t *bytes;
    size_t size;
    size_t claimed; // by the tensors so far
};

// Where `name` is, or where it belongs.
static int place_of(const struct tensors *tensors, const char *name) {
    int low = 0, high = tensors->count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (strcmp(tensors->items[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct tensor *tensors_find(const struct tensors *tensors, const char *name) {
    int place = place_of(tensors, name);
    bool found = place < tensors->count && strcmp(tensors->items[place]->name, name) == 0;
    return found ? tensors->items[place] : NULL;
}

static struct tensor *insert(struct tensors *tensors, const char *name, int rank, const int *dims) {
    struct tensor **items = reallocarray(tensors->items, tensors->count + 1, sizeof(void *));
    if (!items)
        return NULL;
    tensors->items = items;
    struct tensor *tensor = calloc(1, sizeof *tensor);
    if (!tensor || !(tensor->name = strdup(name))) {
        free(tensor);
        return NULL;
    }
    tensor->rank = rank;
    tensor->count = 1;
    for (int i = 0; i < TENSOR_MAX_RANK; i++) {
        tensor->dims[i] = i < rank ? dims[i] : 1;
        tensor->count *= tensor->dims[i];
    }
    int place = place_of(tensors, name);
    memmove(&items[place + 1], &items[place], (tensors->count++ - place) * sizeof(void *));
    return items[place] = tensor;
}

struct tensor *tensors_add(struct tensors *tensors, const char *name, int rank, const int *dims) {
    struct tensor *tensor = insert(tensors, name, rank, dims);
    if (!tensor)
        return NULL;
    tensor->writable = true;
    tensor->data = calloc(tensor->count, sizeof(float));
    return tensor->data ? tensor : NULL;
}

struct tensor *tensors_add_copy(struct tensors *tensors, const struct tensor *source) {
    struct tensor *copy = tensors_add(tensors, source->name, source->rank, source->dims);
    if (copy)
        memcpy(copy->data, source->data, source->count * sizeof(float));
    return copy;
}

struct tensor *tensors_add_view(struct tensors *tensors, const char *name, int rank,
                                const int *dims, float *data) {
    struct tensor *tensor = insert(tensors, name, rank, dims);
    if (tensor)
        tensor->data = data;
    return tensor;
}

static int by_name(const void *a, const void *b) {
    return strcmp((*(struct tensor *const *)a)->name, (*(struct tensor *const *)b)->name);
}

static bool replace(char **text, const char *from, const char *to) {
    const char *found = strstr(*text, from);
    char *changed;
    if (!found)
        return true;
    if (asprintf(&changed, "%.*s%s%s", (int)(found - *text), *text, to, found + strlen(from)) < 0)
        return false;
    free(*text);
    *text = changed;
    return true;
}

bool tensors_rename(struct tensors *tensors, const char *prefix, const char *const pairs[][2],
                    size_t pair_count) {
    bool ok = true;
    for (int i = 0; i < tensors->count; i++) {
        char **name = &tensors->items[i]->name;
        for (size_t k = 0; k < pair_count && strncmp(*name, prefix, strlen(prefix)) == 0; k++)
            ok &= replace(name, pairs[k][0], pairs[k][1]);
    }
    if (tensors->count > 0)
        qsort(tensors->items, tensors->count, sizeof(void *), by_name);
    return ok;
}

static float from_half(uint32_t bits) {
    uint32_t sign = bits >> 15 << 31, rest = (bits & 0x7fff) << 13;
    if (rest >> 23 == 31) // infinite, or not a number
        return av_int2float(sign | 0x7f800000 | rest);
    return av_int2float(sign | rest) * 0x1p112f; // the two exponents' biases differ by that
}

static bool widen(struct tensor *tensor, const uint8_t *bytes, bool half) {
    tensor->widened = true;
    tensor->data = calloc(tensor->count + 1, sizeof(float));
    for (size_t i = 0; tensor->data && i < tensor->count; i++) {
        uint32_t bits = AV_RL16(bytes + 2 * i);
        tensor->data[i] = half ? from_half(bits) : av_int2float(bits << 16);
    }
    return tensor->data != NULL;
}

static bool parse_entry(struct tensors *tensors, const char *name, json_t *entry,
                        struct values *values, struct status *status) {
    const char *type = json_string_value(json_object_get(entry, "dtype"));
    json_t *shape = json_object_get(entry, "shape"),
           *range = json_object_get(entry, "data_offsets");
    json_t *first = json_array_get(range, 0), *last = json_array_get(range, 1);
    json_int_t begin = json_integer_value(first), end = json_integer_value(last);
    if (!type || !json_is_array(shape) || json_array_size(range) != 2 || !json_is_integer(first) ||
        !json_is_integer(last) || begin < 0 || end < begin)
        return FAIL(status, STATUS_INVALID, "its entry in the header is damaged");
    if ((size_t)end > values->size)
        return FAIL(status, STATUS_INVALID, "the file is cut short");
    bool half = strcmp(type, "F16") == 0, narrow = half || strcmp(type, "BF16") == 0;
    if (!narrow && strcmp(type, "F32") != 0)
        return insert(tensors, name, 0, NULL) || FAIL_MEMORY(status);

    int rank = (int)json_array_size(shape), dims[TENSOR_MAX_RANK];
    if (rank > TENSOR_MAX_RANK)
        return FAIL(status, STATUS_UNSUPPORTED, "it has more than %d dimensions", TENSOR_MAX_RANK);
    double bytes = narrow ? 2 : 4; // exact up to the size of any file, and cannot overflow
    for (int i = 0; i < rank; i++) {
        const json_t *size = json_array_get(shape, i);
        json_int_t dim = json_is_integer(size) ? json_integer_value(size) : -1;
        dims[i] = (int)dim;
        bytes *= dim >= 0 && dim <= INT_MAX ? (double)dim : NAN;
    }
    if (bytes != (double)(end - begin))
        return FAIL(status, STATUS_INVALID, "its shape does not fit its bytes");
    // Or a small file could take any time to hash, and any memory to widen.
    if ((values->claimed += (size_t)(end - begin)) > values->size)
        return FAIL(status, STATUS_INVALID, "tensors share their bytes");
    const uint8_t *data = values->bytes + begin;
    if (!narrow && (uintptr_t)data % sizeof(float) != 0)
        return FAIL(status, STATUS_UNSUPPORTED,
                    "its bytes are not aligned; save the file again with a current safetensors");

    struct tensor *tensor = tensors_add_view(tensors, name, rank, dims, (float *)data);
    return (tensor && (!narrow || widen(tensor, data, half))) || FAIL_MEMORY(status);
}

bool tensors_parse(struct tensors *tensors, const uint8_t *bytes, size_t size,
                   struct status *status) {
    if (size <= LENGTH_BYTES || bytes[LENGTH_BYTES] != '{' || AV_RL64(bytes) > MAX_HEADER_BYTES)
        return FAIL(status, STATUS_UNSUPPORTED, "not a safetensors file");
    size_t header_bytes = AV_RL64(bytes), data_start = LENGTH_BYTES + header_bytes;
    if (data_start > size)
        return FAIL(status, STATUS_INVALID, "the file is cut short");

    json_error_t error;
    json_t *header;
    if (!json_parse(&header, bytes + LENGTH_BYTES, header_bytes, JSON_REJECT_DUPLICATES, &error,
                    status))
        return false;
    if (!header)
        return FAIL(status, STATUS_INVALID, "the header is damaged: %s", error.text);

    struct values values = {bytes + data_start, size - data_start, 0};
    bool ok = json_object_size(header) <= MAX_TENSORS ||
              FAIL(status, STATUS_TOO_LARGE, "it has more than %d tensors", MAX_TENSORS);
    const char *name;
    json_t *entry;
    json_object_foreach (header, name, entry) {
        if (strcmp(name, "__metadata__") != 0)
            ok = ok && (parse_entry(tensors, name, entry, &values, status) ||
                        FAIL_AT(status, "tensor %.200s", name));
        else if (json_is_object(entry))
            tensors->metadata = json_incref(entry);
    }
    json_decref(header);
    return ok;
}

bool tensors_open(struct tensors *tensors, const char *path, struct status *status) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return FAIL_FILE(status, path);
    struct stat facts;
    bool ok = fstat(file, &facts) == 0 || FAIL_FILE(status, path);
    if (ok && (!S_ISREG(facts.st_mode) || facts.st_size == 0))
        ok = FAIL(status, STATUS_UNSUPPORTED, "%s: not a safetensors file", path);
    void *mapping = ok ? mmap(NULL, facts.st_size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
    ok = ok && (mapping != MAP_FAILED || FAIL_FILE(status, path));
    close(file);
    if (!ok)
        return false;

    tensors->mapping = mapping;
    tensors->mapping_bytes = facts.st_size;
    return tensors_parse(tensors, mapping, facts.st_size, status) || FAIL_AT(status, "%s", path);
}

bool tensors_read(struct tensors *tensors, const char *path, struct status *status) {
    struct buffer *file = &tensors->contents;
    return file_read(path, MAX_READ_BYTES, file, status) &&
           (tensors_parse(tensors, file->data, file->size, status) || FAIL_AT(status, "%s", path));
}

static char *write_header(const struct tensors *tensors) {
    json_t *header = json_pack("{s:O*}", "__metadata__", tensors->metadata);
    json_int_t offset = 0;
    int failures = 0;
    for (int i = 0; i < tensors->count; i++) {
        const struct tensor *tensor = tensors->items[i];
        if (!tensor->data)
            continue;
        json_t *shape = json_array();
        for (int axis = 0; axis < tensor->rank; axis++)
            failures -= json_array_append_new(shape, json_integer(tensor->dims[axis]));
        json_int_t end = offset + (json_int_t)(tensor->count * sizeof(float));
        failures -= json_object_set_new(header, tensor->name,
                                        json_pack("{s:s, s:o, s:[II]}", "dtype", "F32", "shape",
                                                  shape, "data_offsets", offset, end));
        offset = end;
    }
    char *text = failures == 0 ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    return text;
}

bool tensors_save(const struct tensors *tensors, const char *path, struct status *status) {
    char *header = write_header(tensors);
    if (!header)
        return FAIL_MEMORY(status);
    int padded_bytes = (int)(strlen(header) + 7) / 8 * 8; // with spaces, to align the data
    uint8_t length[LENGTH_BYTES];
    AV_WL64(length, padded_bytes);

    struct buffer file = {0};
    buffer_append(&file, length, sizeof length);
    buffer_printf(&file, "%-*s", padded_bytes, header);
    for (int i = 0; i < tensors->count; i++)
        if (tensors->items[i]->data)
            buffer_append(&file, tensors->items[i]->data, tensors->items[i]->count * sizeof(float));
    bool ok = file.failed ? FAIL_MEMORY(status) : file_write(path, file.data, file.size, status);
    buffer_fini(&file);
    free(header);
    return ok;
}

void tensors_remove(struct tensors *tensors, const char *prefix) {
    int kept = 0;
    for (int i = 0; i < tensors->count; i++) {
        struct tensor *tensor = tensors->items[i];
        if (strncmp(tensor->name, prefix, strlen(prefix)) != 0) {
            tensors->items[kept++] = tensor;
            continue;
        }
        if (tensor->writable || tensor->widened)
            free(tensor->data);
        free(tensor->name);
        free(tensor);
    }
    tensors->count = kept;
}

void tensors_fini(struct tensors *tensors) {
    tensors_remove(tensors, "");
    free(tensors->items);
    json_decref(tensors->metadata);
    buffer_fini(&tensors->contents);
    if (tensors->mapping)
        munmap(tensors->mapping, tensors->mapping_bytes);
    *tensors = (struct tensors){0};
}

const char *tensors_note(const struct tensors *tensors, const char *key) {
    const char *value = json_string_value(json_object_get(tensors->metadata, key));
    return value ? value : "";
}

bool tensors_set_note(struct tensors *tensors, const char *key, const char *value) {
    if (!tensors->metadata)
        tensors->metadata = json_object();
    return json_object_set_new(tensors->metadata, key, json_string(value)) == 0;
}

bool tensors_hash(const struct tensors *tensors, char hash[TENSORS_HASH_SIZE]) {
    struct AVMurMur3 *hasher = av_murmur3_alloc();
    if (!hasher)
        return false;
    av_murmur3_init(hasher);
    for (int i = 0; i < tensors->count; i++) {
        const struct tensor *tensor = tensors->items[i];
        if (!tensor->data)
            continue;
        av_murmur3_update(hasher, (const uint8_t *)tensor->name, strlen(tensor->name));
        av_murmur3_update(hasher, (const uint8_t *)tensor->data, tensor->count * sizeof(float));
    }
    uint8_t digest[TENSORS_HASH_SIZE / 2];
    av_murmur3_final(hasher, digest);
    av_free(hasher);
    text_format_hex(digest, sizeof digest, hash);
    return true;
}

void tensors_release_pages(const struct tensors *tensors) {
    if (tensors->mapping)
        madvise(tensors->mapping, tensors->mapping_bytes, MADV_DONTNEED);
}

// A set of named fp32 tensors, read from or written to the safetensors format. F16 and BF16 are
// widened. Any thread may read a set that no thread is changing.
#pragma once

#include <jansson.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/status.h"

enum { TENSOR_MAX_RANK = 4 };

struct tensor {
    char *name;
    int rank;
    int dims[TENSOR_MAX_RANK]; // outermost first; 1 from `rank` on
    size_t count;
    float *data;   // NULL where the file holds another type
    bool writable; // made by tensors_add, and not a view of a file
    bool widened;  // a copy of what a file holds
};

// A zeroed set is empty and ready.
struct tensors {
    struct tensor **items; // by name; each keeps its address
    int count;
    json_t *metadata; // an object of strings, or NULL
    void *mapping;
    size_t mapping_bytes;
    struct buffer contents; // of a file that is read and not mapped
};

// Maps the file, which nobody may then write over.
bool tensors_open(struct tensors *tensors, const char *path, struct status *status);
// Keeps a copy of it instead.
bool tensors_read(struct tensors *tensors, const char *path, struct status *status);
// `bytes` are 4-byte aligned and outlive the set.
bool tensors_parse(struct tensors *tensors, const uint8_t *bytes, size_t size,
                   struct status *status);
// Leaves out the tensors that have no data.
bool tensors_save(const struct tensors *tensors, const char *path, struct status *status);
void tensors_fini(struct tensors *tensors);

struct tensor *tensors_find(const struct tensors *tensors, const char *name);
// Adds a tensor of zeros. NULL when out of memory.
struct tensor *tensors_add(struct tensors *tensors, const char *name, int rank, const int *dims);
struct tensor *tensors_add_copy(struct tensors *tensors, const struct tensor *source);
// Adds another name for values that outlive the set, or are its own.
struct tensor *tensors_add_view(struct tensors *tensors, const char *name, int rank,
                                const int *dims, float *data);
// In the names that begin with `prefix`, replaces each pair's first text by its second, in turn.
// False when out of memory.
bool tensors_rename(struct tensors *tensors, const char *prefix, const char *const pairs[][2],
                    size_t pair_count);
// Drops the tensors whose names begin with `prefix`.
void tensors_remove(struct tensors *tensors, const char *prefix);

// "" where there is no such entry.
const char *tensors_note(const struct tensors *tensors, const char *key);
bool tensors_set_note(struct tensors *tensors, const char *key, const char *value);

// 32 hex digits from the names and values (MurmurHash3), whatever their order in the file. It tells
// models apart; it is no defence against forgery.
enum { TENSORS_HASH_SIZE = 33 };
bool tensors_hash(const struct tensors *tensors, char hash[TENSORS_HASH_SIZE]);

// Gives the file's pages back to the system. They return when they are next read.
void tensors_release_pages(const struct tensors *tensors);

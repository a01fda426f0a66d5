// An example of a taught class as it is stored: a small picture, and what one model made of it.
// Safe on any thread.
#pragma once

#include "base/buffer.h"
#include "engine/example.h"

enum { SPECIMEN_HEADS_SIZE = 64 };

// A zeroed one holds nothing.
struct specimen {
    struct specimen_facts {
        int32_t class_id;
        int32_t width, height;           // of the picture
        struct box box;                  // in fractions of it
        char heads[SPECIMEN_HEADS_SIZE]; // that made the studies; zeros if none has
    } facts;
    struct buffer jpeg;
    struct study studies[EXAMPLE_VIEWS];

    int id;          // among its owner's
    int64_t version; // of its record
};

void specimen_fini(struct specimen *specimen);

// Takes the picture. The arguments are as example_cut's.
bool specimen_cut(struct specimen *specimen, const struct image *image, int width, int height,
                  struct box box, struct status *status);

bool specimen_is_studied(const struct specimen *specimen, const struct engine_info *model);

bool specimen_encode(const struct specimen *specimen, struct buffer *bytes, struct status *status);
// Studies that this visd cannot use are left out.
bool specimen_decode(struct specimen *specimen, const void *bytes, size_t size,
                     struct status *status);

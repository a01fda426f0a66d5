// A small picture of each track, in this process's memory only. Past a bound, those that were
// least recently pictured or asked for make room.
#pragma once

#include <sys/queue.h>

#include "sessions/tracking/tracks.h"

enum { THUMBNAIL_MAX_SIDE = 128, THUMBNAILS_MAX_BYTES = 32 << 20 };

// A zeroed struct is empty.
struct thumbnails {
    void *by_track; // a tree for tsearch
    TAILQ_HEAD(, thumbnail) by_age;
    size_t bytes;
};

void thumbnails_fini(struct thumbnails *thumbnails);

// Adds the pictures that are due after a frame of the session with this epoch. `image` is the frame
// at any size. One that cannot be made is left out.
void thumbnails_cut(struct thumbnails *cuts, int64_t epoch, const struct image *image,
                    const struct result *result, const struct tracks *tracks, bool with_scenes);

// Empties `cuts`, and keeps those that show their track better than before.
void thumbnails_keep(struct thumbnails *thumbnails, struct thumbnails *cuts);

// A JPEG that lasts until the next change, or NULL.
const struct buffer *thumbnails_find(struct thumbnails *thumbnails, int64_t epoch,
                                     int64_t track_id);

// Likewise the track in its surroundings, as an encoded specimen, if that was cut too.
const struct buffer *thumbnails_find_scene(struct thumbnails *thumbnails, int64_t epoch,
                                           int64_t track_id);

void thumbnails_forget(struct thumbnails *thumbnails, int64_t epoch);

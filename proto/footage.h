// Frames from whatever a user names: a video, a folder of images, or one image. Belongs to one
// thread at a time. Every failure names the file.
#pragma once

#include <sys/stat.h>

#include "proto/camera.h"

struct footage;

// `path` is borrowed.
struct footage *footage_create(const char *path, struct video_limits limits, struct status *status);
// Images in a given order. `paths` is borrowed.
struct footage *footage_create_list(char *const *paths, int count, struct video_limits limits,
                                    struct status *status);
// A video from a stranger, as in video_reader_create_sealed.
struct footage *footage_create_sealed(int file, const char *name, struct video_limits limits,
                                      struct status *status);
// A camera's frames, whose times count from the first that is read. `camera` is borrowed.
struct footage *footage_create_camera(struct camera *camera, struct status *status);
void footage_destroy(struct footage *footage);

// Images carry no time, so they follow each other at this rate. A video keeps its own times.
void footage_set_fps(struct footage *footage, double fps);

// Ends a camera's footage, even while another thread waits for its next frame. Is true if that is
// its only way to end.
bool footage_interrupt(struct footage *footage);

// About how many frames there are; 0 if that is not known.
int64_t footage_estimate_frames(const struct footage *footage);

// Whether `file` is one of those that the frames come from, under any of its names.
bool footage_reads(const struct footage *footage, const struct stat *file);

// Like video_reader_next, but the first image that cannot be read ends a folder.
bool footage_next(struct footage *footage, struct video_frame *frame, struct status *status);

// The next frame as a client would post it, appended to `bytes`: a JPEG, PNG or WebP file as it is
// and unchecked, and anything else as a JPEG.
bool footage_next_upload(struct footage *footage, struct buffer *bytes, struct status *status);

// A stand-in for the engine, whose results are known to the pixel. Linked before the library, it
// replaces engine_create, engine_destroy, engine_info and engine_run.
//
// Each connected blob of a pure colour, on black, white or grey, is an instance:
//
//     red     1 person      green   3 car               blue   18 dog
//     yellow  2 bicycle     cyan   10 traffic light
//
// All the yellow in a frame is one instance, however many pieces it has. The score follows the
// blob's brightness: 0.95 at 255, 0.54 at 200, 0.39 at 180 and 0 at 128; min_score is 0.5. The
// embedding follows the colour. Masks are exact when a frame needs no resizing, that is, when its
// sides are multiples of 32 and `size` is the shorter. A frame whose top left pixel is magenta
// fails with STATUS_DEVICE. Carried masks are not exact, so its default is `keyframes: all`.
//
// A job for unknown objects also gets each magenta blob as one, and, as a real engine may give, an
// unknown copy of each blue blob.
//
// To teaching, blobs look alike if they have one colour and are both wide, both tall or neither.
// Wide is more than twice as wide as tall.
//
// A query holds its blob's colour and area. As a track query it finds, with that blob's own score,
// the nearest blob of its colour that is from half to twice as large, and whose centre is within
// a third of the frame of the track's.
//
// Tests of a whole program steer it through the environment:
//
//     BLOB_ENGINE_DELAY_MS   each frame takes this long
//     BLOB_ENGINE_LOAD_MS    engine_create takes this long
//     BLOB_ENGINE_GATE       a path: while that file exists a run waits, having made <path>.held
//     BLOB_ENGINE_BATCH      engine_info.batch_size, 4 by default
//     BLOB_ENGINE_HEADS      one hex digit, of which engine_info.heads is made
//     BLOB_ENGINE_UNKNOWN    0 for a model that finds no unknown objects, and cannot be taught
//     BLOB_ENGINE_QUERIES    0 for a model without track queries
#pragma once

#include "engine/engine.h"

// Tests in the same process can also use these, from any thread.

// While it is held, a run waits before its first frame.
void blob_engine_hold(struct engine *engine, bool held);

// Holds it once it has finished this many runs in all.
void blob_engine_hold_after(struct engine *engine, int runs);

// How many runs have begun, and how many frames they were given.
int blob_engine_runs(const struct engine *engine);
int blob_engine_frames(const struct engine *engine);

// Fits the score of unknown objects, on strangers: objects of the categories that training hid, in
// images that it never saw.
#pragma once

#include "train/course.h"

// Gives the adapter score weights under which a proposal's score is its expected fit.
bool strangers_reset(struct tensors *adapter, struct status *status);

// Replaces those weights, and logs how many strangers are found. `engine` runs the same network.
bool strangers_calibrate(struct classroom *classroom, struct engine *engine, struct status *status);

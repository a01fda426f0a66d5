// The few macros that every folder uses.
#pragma once

#include <sys/param.h> // MIN and MAX

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CLAMP(value, low, high) MIN(MAX(value, low), high)
#define ROUND_UP(value, step) (((value) + (step)-1) / (step) * (step))

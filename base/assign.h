// The best one-to-one pairing of rows with columns. Safe on any thread.
#pragma once

#include "base/status.h"

// Chooses the pairs whose gains add up to the most. `gains` is rows x columns, by rows; a pair
// whose gain is not above 0 is never chosen. Writes each row's column, or -1.
bool assign_best(const float *gains, int rows, int columns, int *column_of_row,
                 struct status *status);

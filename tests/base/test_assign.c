#include <criterion/criterion.h>

#include "base/assign.h"
#include "base/macros.h"
#include "base/random.h"

TestSuite(assign, .timeout = 60);

enum { MOST = 6 };

static float best_by_search(const float *gains, int rows, int columns, unsigned taken) {
    if (rows == 0)
        return 0;
    float best = best_by_search(gains + columns, rows - 1, columns, taken);
    for (int i = 0; i < columns; i++)
        if (!(taken >> i & 1))
            best = fmaxf(best, gains[i] + best_by_search(gains + columns, rows - 1, columns,
                                                         taken | 1U << i));
    return best;
}

Test(assign, agrees_with_an_exhaustive_search) {
    for (uint64_t seed = 0; seed < 2000; seed++) {
        struct random random = {seed};
        int rows = random_below(&random, MOST + 1), columns = random_below(&random, MOST + 1);
        float gains[MOST * MOST];
        for (size_t i = 0; i < COUNT_OF(gains); i++) // whole gains make ties
            gains[i] = seed % 2 ? random_uniform(&random, -1, 2) : (float)random_below(&random, 3);

        int chosen[MOST];
        struct status status;
        cr_assert(assign_best(gains, rows, columns, chosen, &status));
        float total = 0;
        unsigned taken = 0;
        for (int row = 0; row < rows; row++) {
            if (chosen[row] < 0)
                continue;
            float gain = gains[row * columns + chosen[row]];
            cr_assert(gain > 0 && !(taken >> chosen[row] & 1), "seed %d", (int)seed);
            taken |= 1U << chosen[row];
            total += gain;
        }
        cr_assert_float_eq(total, best_by_search(gains, rows, columns, 0), 1e-4, "seed %d",
                           (int)seed);
    }
}

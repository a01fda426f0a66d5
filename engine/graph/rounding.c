#include "engine/graph/rounding.h"

#include <math.h>
#include <stdlib.h>

// What the input is like under each weight of a row.
struct row_input {
    size_t count;
    float *means;  // in the input's stored units
    float *shares; // what undoes the input's gain
    float kept;    // the share of the means that is still in the input
};

// Returns the step.
static float round_row(int8_t *values, const float *weights, struct row_input input, int limit,
                       float *mean_error) {
    float largest = 1e-20f, error = 0;
#pragma omp simd reduction(max : largest)
    for (size_t i = 0; i < input.count; i++) {
        float size = fabsf(weights[i] * input.shares[i]);
        largest = size > largest ? size : largest;
    }
    float step = largest / (float)limit, per_step = 1 / step;
#pragma omp simd reduction(+ : error)
    for (size_t i = 0; i < input.count; i++) {
        float weight = weights[i] * input.shares[i];
        int value = (int)(weight * per_step + copysignf(0.5f, weight));
        values[i] = (int8_t)value;
        error += (weight - (float)value * step * input.kept) * input.means[i];
    }
    *mean_error = error;
    return step;
}

static float weight_or(const struct node *node, int index, float absent) {
    return node ? node->weight->data[index] : absent;
}

bool rounded_kernel_init(struct rounded_kernel *rounded, const struct node *conv, int limit,
                         struct status *status) {
    const struct tensor *kernel = conv->inputs[CONV_KERNEL]->weight;
    const struct node *x = conv->inputs[CONV_X];
    int rows = kernel->dims[0];
    size_t count = kernel->count / rows, area = count / x->shape.channels;
    *rounded = (struct rounded_kernel){malloc(kernel->count), calloc(rows, sizeof(float)),
                                       calloc(rows, sizeof(float))};
    struct row_input input = {count, calloc(count, sizeof(float)), calloc(count, sizeof(float)),
                              x->scale.centred ? 0 : 1};
    bool ok = rounded->values && rounded->steps && rounded->bias && input.means && input.shares;
    for (size_t i = 0; ok && i < count; i++) {
        float gain = x->scale.gains ? x->scale.gains[i / area] : 1;
        input.means[i] = x->scale.means[i / area] * gain;
        input.shares[i] = 1 / gain;
    }
    for (int row = 0; ok && row < rows; row++) {
        float error, gain = weight_or(conv->inputs[CONV_GAIN], row, 1);
        float step = round_row(rounded->values + row * count, kernel->data + row * count, input,
                               limit, &error);
        rounded->steps[row] = gain * step * x->scale.step;
        rounded->bias[row] = gain * error + weight_or(conv->inputs[CONV_BIAS], row, 0);
    }
    free(input.means);
    free(input.shares);
    return ok || FAIL_MEMORY(status);
}

void rounded_kernel_fini(struct rounded_kernel *rounded) {
    free(rounded->values);
    free(rounded->steps);
    free(rounded->bias);
}

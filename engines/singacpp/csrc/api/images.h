/* Group normalisation and resizing, of channels-last images. */
#pragma once
#include "api/batchnorm.h"

/* Each of `batch` samples is a batch normalisation of its own: `plan` covers one sample, and has its `group` set.
   tables is [batch][BN_ROWS][channels]. The backward pass writes to it, and dx may be NULL. */
status groupnorm_forward(const batchnorm_plan *plan, int64_t batch, const float *x, const float *gamma,
                         const float *beta, float *tables, float *y);
status groupnorm_backward(const batchnorm_plan *plan, int64_t batch, float *tables, const float *x, const float *dy,
                          float *dx, float *dgamma, float *dbeta);

typedef struct {
    int64_t cell;
    float weight;
} resize_tap;

/* Output i is the weighted sum of the cells of taps[starts[i]] up to taps[starts[i + 1]], of which there may be none.
 */
typedef struct {
    int64_t input, output;
    const int64_t *starts;
    const resize_tap *taps;
} resize_axis;

/* With transposed taps, this is its own backward pass. */
status resize_images(int64_t batch, int64_t channels, const resize_axis *rows, const resize_axis *cols, const float *x,
                     float *y);

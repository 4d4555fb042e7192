/* Batch normalisation of `size` channels-last floats, with a residual sum and a relu on the way.

   The passes share a table, [BN_ROWS][channels], which puts both directions in the form of a line:
        y = scale · (x - centre) + shift
       dx = scale · (g + slope · (x - centre) + offset),  where g is the gradient at y.
   In a group, a channel of scale 0 has a gradient too. So there the scale multiplies only g.
   The centre is the mean rounded to a float. Taking it off first keeps a large mean from costing precision. */
#pragma once
#include "api/runtime.h"

enum { BN_CENTRE, BN_SCALE, BN_SHIFT, BN_SLOPE, BN_OFFSET, BN_EXCESS, BN_INVERSE_DEVIATION, BN_SIGN, BN_ROWS };

typedef struct {
    int64_t pixels, channels; /* of the batch that the statistics cover */
    double momentum, epsilon;
    bool batch_statistics, rectified;
    float negative_slope;
    int64_t group; /* if not 0, so many neighbouring channels share their statistics, and no running ones are kept */
} batchnorm_plan;

/* Fills the table but for its slope and offset. With batch statistics, reads x and moves the running values. */
status batchnorm_prepare(const batchnorm_plan *plan, const float *x, const float *gamma, const float *beta,
                         float *running_mean, float *running_var, float *table);

/* y = relu(the normalised x + addend). The addend may be NULL, and the relu is there if the plan is rectified. */
status batchnorm_apply(const batchnorm_plan *plan, int64_t size, const float *table, const float *x,
                       const float *addend, float *y);

/* Finds the parameters' gradients, and from them the table's slope and offset.
   If y is given, it tells which way the relu went, and g is stored. Otherwise the relu is worked out again from x. */
status batchnorm_sum_gradients(const batchnorm_plan *plan, int64_t size, float *table, const float *x, const float *y,
                               const float *dy, float *g, float *dgamma, float *dbeta);

/* Finds dx from a full table. `gradient` is dy if the relu is to be worked out again, and otherwise g. */
status batchnorm_input_gradient(const batchnorm_plan *plan, const float *table, const float *x, const float *gradient,
                                bool redo_relu, float *dx);

/* Batch and group normalisation of channels-last arrays, optionally fused with a residual sum and a relu.

   The passes share a table [BN_ROWS][channels] of coefficients, with which y and dx are both linear in x:
        y = scale · (x - centre) + shift
       dx = scale · (g + slope · (x - centre) + offset),  where g is the gradient before the relu.
   In group normalisation a channel of scale 0 still has a gradient, from the rest of its group. So there the scales are
   folded into the slope and the offset, and `scale` multiplies only g. */
#pragma once
#include "api/runtime.h"

enum {
    BN_CENTRE, /* the mean rounded to a float; subtracting it first keeps a large mean from costing precision */
    BN_SCALE,
    BN_SHIFT,
    BN_SLOPE,
    BN_OFFSET,
    BN_REMAINDER,         /* mean - centre */
    BN_INVERSE_DEVIATION, /* 1 / sqrt(variance + epsilon) */
    BN_SIGN,              /* of the scale, for pooling_forward */
    BN_ROWS,
};

typedef struct {
    int64_t pixels, channels; /* of the batch that the statistics cover */
    double momentum, epsilon;
    bool batch_statistics, rectified;
    float negative_slope;
    int64_t group; /* channels that share their statistics in group normalisation; 0 in batch normalisation */
} batchnorm_plan;

/* Fills every row of the table except the slope and the offset. With batch statistics, it computes them from x and
   updates the running ones, of which group normalisation has none. Otherwise it reads the running ones. */
status batchnorm_prepare(const batchnorm_plan *plan, const float *x, const float *gamma, const float *beta,
                         float *running_mean, float *running_var, float *table);

/* y = relu(the normalised x + addend), for `size` floats. `addend` may be NULL. The relu needs plan->rectified. */
status batchnorm_apply(const batchnorm_plan *plan, int64_t size, const float *table, const float *x,
                       const float *addend, float *y);

/* Computes dgamma and dbeta, and from them the table's slope and offset.
   If y is given, it supplies the relu's mask, and g gets the masked dy. Otherwise the mask is recomputed from x. */
status batchnorm_sum_gradients(const batchnorm_plan *plan, int64_t size, float *table, const float *x, const float *y,
                               const float *dy, float *g, float *dgamma, float *dbeta);

/* Computes dx from a complete table. `gradient` is dy if `redo_relu` is set, and otherwise the already masked g. */
status batchnorm_input_gradient(const batchnorm_plan *plan, const float *table, const float *x, const float *gradient,
                                bool redo_relu, float *dx);

/* Group normalisation treats each of `batch` samples as a batch normalisation of its own: `plan` covers one sample, and
   has its `group` set. `tables` is [batch][BN_ROWS][channels], and the backward pass writes to it. dx may be NULL. */
status groupnorm_forward(const batchnorm_plan *plan, int64_t batch, const float *x, const float *gamma,
                         const float *beta, float *tables, float *y);
status groupnorm_backward(const batchnorm_plan *plan, int64_t batch, float *tables, const float *x, const float *dy,
                          float *dx, float *dgamma, float *dbeta);

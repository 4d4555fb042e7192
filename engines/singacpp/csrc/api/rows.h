/* Layers that work on each row of a row-major matrix by itself. */
#pragma once
#include "api/runtime.h"

status softmax_forward(int64_t rows, int64_t cols, const float *x, float *y);
status softmax_backward(int64_t rows, int64_t cols, const float *y, const float *dy, float *dx);

/* gains[row] is 1 / the row's norm. */
status l2norm_forward(int64_t rows, int64_t cols, double epsilon, const float *x, float *y, double *gains);
status l2norm_backward(int64_t rows, int64_t cols, const float *y, double *gains, const float *dy, float *dx);

typedef struct {
    int64_t rows, cols;
    double epsilon;
    bool rms;
} layernorm_plan;

/* A row is normalised as (x - estimate - correction) · gain. */
typedef struct {
    float estimate, correction, gain;
} row_statistics;

/* scale and bias may be NULL, and so is a gradient that is not wanted. */
status layernorm_forward(const layernorm_plan *plan, const float *x, const float *scale, const float *bias, float *y,
                         row_statistics *statistics);
status layernorm_backward(const layernorm_plan *plan, const float *x, const float *scale, row_statistics *statistics,
                          const float *dy, float *dx, float *dscale, float *dbias);

/* The same in one pass with what comes before it: x = branch · mask + other. */
status residual_norm_forward(const layernorm_plan *plan, dropout_mask mask, const float *branch, const float *other,
                             float *x, const float *scale, const float *bias, float *y, row_statistics *statistics);

/* `passing`, unless it is NULL, is the gradient that x has from its other readers. dx gets the whole gradient of x,
   which is that of `other` too. dbranch needs dx. */
status residual_norm_backward(const layernorm_plan *plan, dropout_mask mask, const float *x, const float *scale,
                              row_statistics *statistics, const float *dy, const float *passing, float *dx,
                              float *dbranch, float *dscale, float *dbias);

/* y = x · (k + weight · Σ x²)^-beta, with the sum over the channels within `reach` < channels. A row is a pixel. */
typedef struct {
    int64_t pixels, channels, reach;
    float weight, beta, k;
} lrn_plan;

status lrn_forward(const lrn_plan *plan, const float *x, float *y);
status lrn_backward(const lrn_plan *plan, const float *x, const float *dy, float *dx);

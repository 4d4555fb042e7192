/* Layers that work on each row of a row-major matrix by itself. */
#pragma once
#include "api/runtime.h"

status softmax_forward(int64_t rows, int64_t cols, const float *x, float *y);
status softmax_backward(int64_t rows, int64_t cols, const float *y, const float *dy, float *dx);

/* y = x · gain. gains[row] = 1 / sqrt(Σ x² + epsilon) is saved for the backward pass. */
status l2norm_forward(int64_t rows, int64_t cols, double epsilon, const float *x, float *y, double *gains);
status l2norm_backward(int64_t rows, int64_t cols, const float *y, double *gains, const float *dy, float *dx);

typedef struct {
    int64_t rows, cols;
    double epsilon;
    bool rms;
} layernorm_plan;

/* A row is normalised as (x - estimate - correction) · gain. The mean is estimate + correction, and the gain is 1 /
   sqrt(variance + epsilon). */
typedef struct {
    float estimate, correction, gain;
} row_statistics;

/* y = the normalised x · scale + bias. scale and bias may be NULL. A gradient that is not wanted is NULL. */
status layernorm_forward(const layernorm_plan *plan, const float *x, const float *scale, const float *bias, float *y,
                         row_statistics *statistics);
status layernorm_backward(const layernorm_plan *plan, const float *x, const float *scale, row_statistics *statistics,
                          const float *dy, float *dx, float *dscale, float *dbias);

/* Layer normalisation fused with the dropout and the residual sum before it.
   It stores x = branch · mask + other too, and normalises that. */
status residual_norm_forward(const layernorm_plan *plan, dropout_mask mask, const float *branch, const float *other,
                             float *x, const float *scale, const float *bias, float *y, row_statistics *statistics);

/* `dskip`, unless NULL, is the gradient that reaches x from its other consumers. dx gets the total gradient of x, which
   is also the gradient of `other`. If dbranch is wanted, dx must not be NULL. */
status residual_norm_backward(const layernorm_plan *plan, dropout_mask mask, const float *x, const float *scale,
                              row_statistics *statistics, const float *dy, const float *dskip, float *dx,
                              float *dbranch, float *dscale, float *dbias);

/* y = x · (k + weight · Σ x²)^-beta, summed over the channels up to `reach` < channels away. A row is a pixel. */
typedef struct {
    int64_t pixels, channels, reach;
    float weight, beta, k;
} lrn_plan;

status lrn_forward(const lrn_plan *plan, const float *x, float *y);
status lrn_backward(const lrn_plan *plan, const float *x, const float *dy, float *dx);

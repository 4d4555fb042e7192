/* Losses and metrics, over row-major scores. A row whose `keep` is 0 is not read, and gets zeros. */
#pragma once
#include "api/runtime.h"

/* What the backward pass needs of a row: p = exp(x - max) / exp_sum, and mass = Σ w·t. */
typedef struct {
    float max, exp_sum, mass;
} softmax_summary;

typedef struct {
    int64_t rows, cols;
    double smoothing;
    const float *x;
    const int32_t *labels;      /* or NULL, if there are distributions */
    const float *distributions; /* like x */
    const int32_t *keep;        /* or NULL */
    const float *class_weights; /* or NULL */
    softmax_summary *summaries; /* written going forward */
} cross_entropy;

status cross_entropy_forward(const cross_entropy *problem, float *losses);
status cross_entropy_backward(const cross_entropy *problem, float scale, float *dx);

/* Both passes, with a scale of 1. dx may be x itself. */
status cross_entropy_with_gradient(const cross_entropy *problem, float *losses, float *dx);

/* The losses that compare each score with a target of its own. `keep` may be NULL. */
typedef enum { LOSS_SIGMOID_CROSS_ENTROPY, LOSS_SQUARED_ERROR } pointwise_loss;

status pointwise_loss_forward(pointwise_loss loss, int64_t rows, int64_t cols, const float *x, const float *target,
                              const int32_t *keep, float *losses);
status pointwise_loss_backward(pointwise_loss loss, int64_t rows, int64_t cols, const float *x, const float *target,
                               const int32_t *keep, float scale, float *dx);

status accuracy(int64_t rows, int64_t cols, const float *x, const int32_t *labels, float *hits);

/* 1 <= k <= cols. */
status top_k(int64_t rows, int64_t cols, int64_t k, const float *x, const float *target, float *hits);

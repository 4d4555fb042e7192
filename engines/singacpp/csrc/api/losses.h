/* Losses and metrics, over row-major scores. A row whose `keep` is 0 is not read, and gets zeros. */
#pragma once
#include "api/runtime.h"

/* What the backward pass needs from a row. The probabilities are exp(x - max) / exp_sum. mass = Σ w·t, for the class
   weights w and the smoothed targets t. */
typedef struct {
    float max, exp_sum, mass;
} softmax_summary;

typedef struct {
    int64_t rows, cols;
    double smoothing;
    const float *x;
    const int32_t *labels;      /* NULL if the targets are distributions */
    const float *distributions; /* the shape of x; NULL if the targets are labels */
    const int32_t *keep;        /* or NULL */
    const float *class_weights; /* or NULL */
    softmax_summary *summaries; /* one for each row, written by the forward pass */
} cross_entropy;

status cross_entropy_forward(const cross_entropy *problem, float *losses);
status cross_entropy_backward(const cross_entropy *problem, float scale, float *dx);

/* The forward and the backward pass in one, with a scale of 1. dx may be x itself. */
status cross_entropy_with_gradient(const cross_entropy *problem, float *losses, float *dx);

/* The losses that compare each score with a target of its own. `keep` may be NULL. */
typedef enum { LOSS_SIGMOID_CROSS_ENTROPY, LOSS_SQUARED_ERROR } pointwise_loss;

status pointwise_loss_forward(pointwise_loss loss, int64_t rows, int64_t cols, const float *x, const float *target,
                              const int32_t *keep, float *losses);
status pointwise_loss_backward(pointwise_loss loss, int64_t rows, int64_t cols, const float *x, const float *target,
                               const int32_t *keep, float scale, float *dx);

/* hits[row] is 1 if the label's score is the row's largest, and otherwise 0. The last of equal scores wins, and a row
   with a NaN gets 0. */
status accuracy(int64_t rows, int64_t cols, const float *x, const int32_t *labels, float *hits);

/* hits[row] counts the nonzero targets among the row's k largest scores, for 1 <= k <= cols. Ties and NaN are treated
   as in accuracy. */
status top_k(int64_t rows, int64_t cols, int64_t k, const float *x, const float *target, float *hits);

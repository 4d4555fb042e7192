/* Matrix products. */
#pragma once
#include "api/runtime.h"

/* c (rows x cols) = relu(a (rows x depth) times b (depth x cols) + bias). All are row-major, and a transposed operand
   is stored with its axes swapped. bias is NULL or has one value per column. */
status matmul(precision p, int64_t rows, int64_t cols, int64_t depth, const float *a, bool transpose_a, const float *b,
              bool transpose_b, const float *bias, bool relu, float *c);

/* The backward pass of y = relu(z + bias), for rows x cols matrices. Without a relu, y and dz are NULL. dbias, unless
   NULL, gets the column sums of dz. */
status bias_relu_backward(int64_t rows, int64_t cols, const float *dy, const float *y, float *dz, float *dbias);

typedef enum { DENSE_PLAIN, DENSE_RELU, DENSE_GELU, DENSE_TANH_GELU } dense_activation;

/* y = activation(x times the weights + bias). The weights are inputs x outputs, or the transpose of that. */
typedef struct {
    int64_t rows, inputs, outputs;
    bool transposed;
    dense_activation activation;
    precision precision;
} dense_plan;

/* bias may be NULL. With a GELU, `derivatives` gets its derivative at each output, unless it is NULL. */
status dense_forward(const dense_plan *plan, const float *x, const float *weights, const float *bias, float *y,
                     float *derivatives);

/* `saved` is y after a relu, the derivatives after a GELU, and otherwise NULL. An unwanted gradient is NULL. */
status dense_backward(const dense_plan *plan, const float *x, const float *weights, const float *saved, const float *dy,
                      float *dx, float *dweights, float *dbias);

/* Pooling of channels-last images. */
#pragma once
#include "api/runtime.h"

typedef struct {
    int64_t input, output, kernel, stride, pad;
} pooling_axis;

typedef struct {
    int64_t batch, channels;
    pooling_axis rows, cols;
    bool average, count_include_pad;
} pooling_plan;

/* The size of `choices`, in which max pooling records the cell that each output came from. */
int64_t pooling_choices_bytes(const pooling_plan *plan);

/* `choices` may be NULL. `signs` is NULL, or gives each channel 1, -1 or 0. Max pooling then picks the x with the
   largest sign · x, so that it can run before a batch normalisation whose scales have those signs. */
status pooling_forward(const pooling_plan *plan, const float *x, const float *signs, float *y, void *choices);

/* `table` and x are NULL, or the complete table and the input of a batch normalisation before the pooling. dx is then
   the gradient of that layer's input. */
status pooling_backward(const pooling_plan *plan, const void *choices, const float *dy, const float *table,
                        const float *x, float *dx);

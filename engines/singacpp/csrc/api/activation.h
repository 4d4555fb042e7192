/* Element-wise layers, on contiguous arrays of `size` floats that all have the same layout. */
#pragma once
#include "api/runtime.h"

typedef enum { ACTIVATION_NONE, ACTIVATION_RELU, ACTIVATION_SIGMOID, ACTIVATION_TANH } activation_mode;

/* `slope` is the relu's slope for negative inputs. The backward pass reads the output y, not the input. */
status activation_forward(activation_mode mode, float slope, int64_t size, const float *x, float *y);
status activation_backward(activation_mode mode, float slope, int64_t size, const float *y, const float *dy, float *dx);

/* y = gelu(x), in the tanh approximation if `by_tanh` is set. `derivatives`, unless NULL, gets gelu'(x). Either output
   may be x itself. */
status gelu_forward(bool by_tanh, int64_t size, const float *x, float *y, float *derivatives);
status gelu_backward(bool by_tanh, int64_t size, const float *x, const float *dy, float *dx);

/* y = the activation of the sum of `count` >= 2 arrays. The mode is none or relu. */
status merge_forward(activation_mode mode, float slope, int64_t size, int64_t count, float *const *terms, float *y);

/* y = x where x > 0, and slope · x elsewhere. Element i uses slopes[i % channels]. */
status prelu_forward(int64_t size, int64_t channels, const float *x, const float *slopes, float *y);
status prelu_backward(int64_t size, int64_t channels, const float *x, const float *slopes, const float *dy, float *dx,
                      float *dslopes);

/* Two-dimensional convolution. Images are row-major NHWC. Weights, and their gradient, are row-major
   (filters, channels / groups, rows, columns). No size is 0. */
#pragma once
#include "api/runtime.h"

/* Output i reads the inputs i * stride - pad + tap * dilation, for tap < kernel. */
typedef struct {
    int64_t input, output, kernel, stride, pad, dilation;
} conv_axis;

typedef struct {
    int64_t batch, channels, filters, groups;
    conv_axis rows, cols;
    precision precision; /* only CONV_DIRECT rounds */
} conv_shape;

/* WINOGRAD_MxK gives M x M outputs at a time from a K x K kernel, and needs a stride and a dilation of 1.
   DEPTHWISE needs as many groups as channels and as filters. DIRECT takes any shape. */
typedef enum {
    CONV_DIRECT,
    CONV_DEPTHWISE,
    CONV_WINOGRAD_2x3,
    CONV_WINOGRAD_4x3,
    CONV_WINOGRAD_2x5,
    CONV_WINOGRAD_4x5,
    CONV_WINOGRAD_2x7,
} conv_algorithm;

/* The forward pass needs the weights in a layout of its own. To convert them once for many calls, conv_pack them into
   conv_packed_floats() floats. */
int64_t conv_packed_floats(const conv_shape *shape, conv_algorithm algorithm);
status conv_pack(const conv_shape *shape, conv_algorithm algorithm, const float *weights, float *packed);

/* y = relu(x convolved with the weights + bias + addend). addend has the shape of y; it and bias may be NULL. */
status conv_forward(const conv_shape *shape, conv_algorithm algorithm, const float *x, const float *weights,
                    bool weights_are_packed, const float *bias, const float *addend, bool relu, float *y);

status conv_input_gradient(const conv_shape *shape, conv_algorithm algorithm, const float *dy, const float *weights,
                           float *dx);

status conv_weight_gradient(const conv_shape *shape, conv_algorithm algorithm, const float *x, const float *dy,
                            float *dweights);

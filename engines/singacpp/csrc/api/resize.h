/* Resizing of channels-last images. */
#pragma once
#include "api/runtime.h"

typedef struct {
    int64_t cell;
    float weight;
} resize_tap;

/* A linear map along one axis. Output i is the sum of taps[t].weight · x[taps[t].cell] for t in [starts[i], starts[i +
   1]), which may be empty. */
typedef struct {
    int64_t input, output;
    const int64_t *starts;
    const resize_tap *taps;
} resize_axis;

/* Applies one map down the images and another across them. With transposed taps, this is also the backward pass. */
status resize_images(int64_t batch, int64_t channels, const resize_axis *rows, const resize_axis *cols, const float *x,
                     float *y);

/* Direct convolution is a matrix product with the patches of the input, one row for each output pixel. Only a block of
   patches that fits in the cache exists at a time. A patch is ordered (kernel row, kernel column, channel). */
#pragma once
#include "convolution/algorithm.h"

/* Whether the image itself is the matrix of patches. */
INLINE bool is_pointwise(const conv_shape *s) {
    return kernel_taps(s) == 1 && s->rows.stride == 1 && s->cols.stride == 1 && s->rows.pad == 0 && s->cols.pad == 0;
}

/* Copies the patches of a range of output pixels, numbered across the whole batch, for `channels` channels from the one
   that x points to. It may write up to a vector past the end of each patch. */
void gather_patches(const conv_shape *s, const float *x, int64_t channels, range pixels, float *patches,
                    int64_t stride);

/* For prefetching: roughly the part of x that these output pixels read and earlier ones do not. */
lookahead patches_ahead(const conv_shape *s, const float *x, range pixels);

/* The transpose of gather_patches: adds patches into dx. It writes only `input_rows`, numbered across the batch. */
void scatter_patches(const conv_shape *s, const float *patches, int64_t stride, int64_t channels, range pixels,
                     range input_rows, float *dx);

/* Copies `channels` channels of each of `count` filters into a row that is ordered like a patch. `weights` points to
   the first of those channels in the first filter. */
void order_as_patches(const conv_shape *s, const float *weights, int64_t count, int64_t channels, float *rows);

status direct_input_gradient(const conv_shape *, conv_algorithm, const float *dy, const float *weights, float *dx);
status direct_weight_gradient(const conv_shape *, conv_algorithm, const float *x, const float *dy, float *dweights);

/* Winograd convolution (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks").

   The output is cut into square tiles. Transforming a tile's inputs, and each filter, gives span x span *positions*,
   and at each of them the convolution is a plain product of (tiles x channels) and (channels x filters). A task takes a
   block of tiles through transform, products and inverse transform while it is in the cache. */
#pragma once
#include "convolution/algorithm.h"

/* Calls function(span, kernel, ...) with both as constants. */
#define SPECIALIZE(algorithm, function, ...)                                                                           \
    ((algorithm) == CONV_WINOGRAD_2x3   ? function(4, 3, __VA_ARGS__)                                                  \
     : (algorithm) == CONV_WINOGRAD_4x3 ? function(6, 3, __VA_ARGS__)                                                  \
     : (algorithm) == CONV_WINOGRAD_2x5 ? function(6, 5, __VA_ARGS__)                                                  \
     : (algorithm) == CONV_WINOGRAD_4x5 ? function(8, 5, __VA_ARGS__)                                                  \
                                        : function(8, 7, __VA_ARGS__))

/* With up to this many channels times filters, the transformed weights stay in the cache, and it is the images that
   need prefetching. */
enum { FEW_WEIGHTS = 96 * 96 };

typedef struct {
    conv_shape shape;
    conv_algorithm algorithm;
    int64_t size, positions;   /* of a tile: its outputs along an axis, and its products */
    int64_t rows, cols, count; /* tiles down an image, across it, and in the batch */
} tiling;

tiling tile_output(const conv_shape *shape, conv_algorithm algorithm);

/* A transformed block: a value for each position, tile and channel, with the channels padded to whole vectors. */
typedef struct {
    float *data;
    int64_t position_stride, tile_stride;
} transformed;

/* Lays out a block of tiles in `memory`. A tile's positions are together, so a transform touches contiguous memory. */
INLINE transformed transformed_in(float *memory, int64_t positions, int64_t channels) {
    int64_t row = round_up(channels, LANES);
    row = row % 64 == 0 ? unaliased_stride(row) : row;
    return (transformed){memory, row, unaliased_stride(positions * row)};
}

INLINE int64_t transformed_floats(const tiling *t, int64_t tiles, int64_t channels) {
    return tiles * transformed_in(NULL, t->positions, channels).tile_stride;
}

/* The tiles x channels matrix at one position. */
INLINE matrix matrix_at_position(transformed s, int64_t position) {
    return row_major(s.data + position * s.position_stride, s.tile_stride);
}

/* For prefetching: the rows of the input, or of the output, that these tiles touch and earlier ones do not. Tiles past
   the end are ignored. */
lookahead input_ahead(const tiling *t, range tiles, const float *x);
lookahead output_ahead(const tiling *t, range tiles, const float *y);

/* Takes the part of the prefetching that falls to product number `index` of the `products` at a position. The two
   images alternate from one position to the next. */
INLINE lookahead take_images_ahead(const tiling *t, lookahead images[2], int64_t position, int64_t products,
                                   int64_t index) {
    return take_ahead(&images[position % 2], (t->positions - position + 1) / 2 * products - index);
}

/* Each of these transforms `count` channels, starting at the channel that x, dy or y points to. */
void transform_input(const tiling *t, range tiles, const float *x, int64_t count, transformed to);
void transform_output_gradient(const tiling *t, range tiles, const float *dy, int64_t count, transformed to);
void inverse_transform_output(const tiling *t, range tiles, transformed from, int64_t count, gemm_output y);

/* Untransformed weights. The taps of filter f and channel c start at data[f · filter_stride + c · channel_stride]. */
typedef struct {
    const float *data;
    int64_t filter_stride, channel_stride;
    bool reversed; /* whether to take the taps in the opposite order */
} filter_bank;

/* Filter f and channel c go to column f of row c, at each position. */
void transform_filters(const tiling *t, filter_bank weights, int64_t filters, int64_t channels, transformed to);

/* The transpose of transform_filters: turns a channels x filters gradient at each position into one at each tap. */
void inverse_transform_filter_gradient(const tiling *t, transformed from, int64_t channels, int64_t filters,
                                       transformed taps);

status winograd_weight_gradient(const conv_shape *, conv_algorithm, const float *x, const float *dy, float *dweights);

/* Transforms of filters and of their gradients, on vectors of filters. */
#include "runtime/transpose.h"
#include "winograd/toom_cook.h"
#include "winograd/winograd.h"

enum { MAX_TAPS = 7 * 7 };

/* Transforms the filter whose taps are `tap_step` vectors apart. */
INLINE void expand_filter(int span, int kernel, const vec *taps, int64_t tap_step, float *to, int64_t stride) {
    vec half[MAX_SPAN][MAX_SPAN], line[MAX_SPAN], result[MAX_SPAN];
    UNROLL
    for (int i = 0; i < kernel; i++) {
        UNROLL
        for (int j = 0; j < kernel; j++)
            line[j] = taps[(i * kernel + j) * tap_step];
        evaluate(span, kernel, line, half[i]);
        normalize(span, half[i]);
    }
    UNROLL
    for (int j = 0; j < span; j++) {
        UNROLL
        for (int i = 0; i < kernel; i++)
            line[i] = half[i][j];
        evaluate(span, kernel, line, result);
        normalize(span, result);
        UNROLL
        for (int i = 0; i < span; i++, to = (float *)opaque(to + stride))
            vec_store(to, result[i]);
    }
}

INLINE void expand_filters(int span, int kernel, filter_bank w, int64_t filters, int64_t channels, transformed to) {
    const int area = kernel * kernel;
    for (int64_t c = 0; c < channels; c++)
        for (int64_t f = 0; f < filters; f += LANES) {
            const float *source = w.data + f * w.filter_stride + c * w.channel_stride;
            vec taps[MAX_TAPS + LANES];
            UNROLL
            for (int tap = 0; tap < area; tap += LANES) {
                const float *lane = source + tap;
                UNROLL
                for (int i = 0; i < LANES; i++, lane = opaque(lane + w.filter_stride))
                    taps[tap + i] = f + i < filters ? vec_load_first(lane, area - tap) : vec_zero();
                vec_transpose(taps + tap);
            }
            expand_filter(span, kernel, w.reversed ? taps + area - 1 : taps, w.reversed ? -1 : 1,
                          to.data + c * to.tile_stride + f, to.position_stride);
        }
}

void transform_filters(const tiling *t, filter_bank weights, int64_t filters, int64_t channels, transformed to) {
    SPECIALIZE(t->algorithm, expand_filters, weights, filters, channels, to);
}

INLINE void inverse_transform_filter(int span, int kernel, const float *from, int64_t from_stride, float *to,
                                     int64_t to_stride) {
    vec half[MAX_SPAN][MAX_SPAN], line[MAX_SPAN], result[MAX_SPAN];
    UNROLL
    for (int j = 0; j < span; j++) {
        UNROLL
        for (int i = 0; i < span; i++, from = opaque(from + from_stride))
            line[i] = vec_load(from);
        normalize(span, line);
        combine(span, kernel, line, half[j]);
    }
    UNROLL
    for (int i = 0; i < kernel; i++) {
        UNROLL
        for (int j = 0; j < span; j++)
            line[j] = half[j][i];
        normalize(span, line);
        combine(span, kernel, line, result);
        UNROLL
        for (int j = 0; j < kernel; j++, to = (float *)opaque(to + to_stride))
            vec_store(to, result[j]);
    }
}

INLINE void inverse_transform_filters(int span, int kernel, transformed from, int64_t channels, int64_t filters,
                                      transformed taps) {
    for (int64_t c = 0; c < channels; c++)
        for (int64_t f = 0; f < filters; f += LANES)
            inverse_transform_filter(span, kernel, from.data + c * from.tile_stride + f, from.position_stride,
                                     taps.data + c * taps.tile_stride + f, taps.position_stride);
}

void inverse_transform_filter_gradient(const tiling *t, transformed from, int64_t channels, int64_t filters,
                                       transformed taps) {
    SPECIALIZE(t->algorithm, inverse_transform_filters, from, channels, filters, taps);
}

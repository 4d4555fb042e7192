/* Software prefetching, for memory that the hardware would fetch too late. */
#pragma once

#include "runtime/ranges.h"
#include "runtime/simd.h"

enum {
    ROWS_AHEAD = 6, /* how far to prefetch in a table that is read through a list of indices */
    STREAM_BYTES_AHEAD = 4096,
};

/* Prefetches a row, or only the start of a long one: the hardware continues from there. */
INLINE void prefetch_row(const float *row, int64_t width) {
    for (int64_t i = 0; i < min64(width, 8 * LINE_FLOATS); i += LINE_FLOATS)
        __builtin_prefetch(row + i, 0, 2);
}

/* For a memory-bound pass over a long array, where Intel's hardware prefetcher keeps too few lines in flight. */
INLINE void prefetch_stream(const float *at) {
    __builtin_prefetch((const void *)((uintptr_t)at + STREAM_BYTES_AHEAD), 0, 2);
}

INLINE vec stream_load(const float *from, int64_t count) {
    prefetch_stream(from);
    return vec_load_first(from, count);
}

INLINE void stream_store(float *to, vec value, int64_t count) {
    prefetch_stream(to);
    vec_store_first(to, value, count);
}

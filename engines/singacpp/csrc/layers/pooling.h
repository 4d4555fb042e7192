/* What the forward and the backward pass of pooling share. */
#pragma once
#include "api/pooling.h"
#include "runtime/ranges.h"
#include "runtime/vector_math.h"

/* The cells of a window that are not padding, along one axis. */
INLINE range window_cells(const pooling_axis *axis, int64_t window) {
    int64_t start = window * axis->stride - axis->pad;
    return (range){max64(start, 0), min64(start + axis->kernel, axis->input)};
}

/* The weight of each cell in a window's average, along one axis. */
INLINE float average_weight(const pooling_plan *plan, const pooling_axis *axis, int64_t window) {
    range real = window_cells(axis, window);
    int64_t padded = min64(axis->kernel, axis->input + 2 * axis->pad - window * axis->stride);
    return 1 / (float)(plan->count_include_pad ? padded : real.end - real.begin);
}

/* A *choice* is the row-major index of the maximum among a window's unpadded cells. Each output pixel's choices are
   padded to whole vectors. */

INLINE int64_t choice_bytes(const pooling_plan *plan) {
    return min64(plan->rows.kernel, plan->rows.input) * min64(plan->cols.kernel, plan->cols.input) <= 256 ? 1 : 4;
}

INLINE void store_choices(uint8_t *p, int64_t bytes, uvec cells) {
    if (bytes == 4) {
        memcpy(p, &cells, sizeof cells);
        return;
    }
#if defined(ISA_AVX512)
    _mm_storeu_si128((__m128i *)p, _mm512_cvtepi32_epi8((__m512i)cells));
#elif defined(ISA_AVX2)
    __m128i words =
        _mm_packus_epi32(_mm256_castsi256_si128((__m256i)cells), _mm256_extracti128_si256((__m256i)cells, 1));
    _mm_storeu_si64(p, _mm_packus_epi16(words, words));
#else
    UNROLL
    for (int i = 0; i < LANES; i++)
        p[i] = (uint8_t)cells[i];
#endif
}

INLINE uvec load_choices(const uint8_t *p, int64_t bytes) {
    if (bytes == 4) {
        uvec cells;
        memcpy(&cells, p, sizeof cells);
        return cells;
    }
#if defined(ISA_AVX512)
    return (uvec)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)p));
#elif defined(ISA_AVX2)
    return (uvec)_mm256_cvtepu8_epi32(_mm_loadu_si64(p));
#else
    return (uvec){p[0], p[1], p[2], p[3]};
#endif
}

/* Index arithmetic and compiler hints that every kernel uses. */
#pragma once
#include "api/runtime.h"

/* Forces inlining, so that constant arguments reach the function's loops and its arrays of vectors become registers. */
#define INLINE static inline __attribute__((always_inline))

/* Unrolls the next loop completely. Its trip count must be a constant once inlined. */
#if defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 64")
#endif

/* Marks a parameter that a callback does not need. */
#define UNUSED __attribute__((unused))

enum { CACHE_LINE = 64 };

INLINE int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t clamp64(int64_t n, int64_t low, int64_t high) { return max64(low, min64(n, high)); }
INLINE int64_t ceil_div(int64_t n, int64_t divisor) { return (n + divisor - 1) / divisor; }
INLINE int64_t round_up(int64_t n, int64_t multiple) { return ceil_div(n, multiple) * multiple; }

/* The indices [begin, end). */
typedef struct {
    int64_t begin, end;
} range;

/* Part `index` of [0, count) cut into `parts` nearly equal ranges, at multiples of `grain`. A part may be empty. */
INLINE range split_range(int64_t count, int64_t grain, int64_t parts, int64_t index) {
    int64_t grains = ceil_div(count, grain);
    return (range){min64(count, grains * index / parts * grain), min64(count, grains * (index + 1) / parts * grain)};
}

/* split_range for a range that need not start at 0. */
INLINE range subrange(range whole, int64_t grain, int64_t parts, int64_t index) {
    range part = split_range(whole.end - whole.begin, grain, parts, index);
    return (range){whole.begin + part.begin, whole.begin + part.end};
}

/* Returns *number % base, and divides *number by base. Repeated calls unpack a flat index, innermost axis first. */
INLINE int64_t next_digit(int64_t *number, int64_t base) {
    int64_t digit = *number % base;
    *number /= base;
    return digit;
}

/* Rounds a row of floats up to an odd number of cache lines, so that a column is spread over all the cache's sets. */
INLINE int64_t unaliased_stride(int64_t floats) {
    const int64_t line = CACHE_LINE / sizeof(float);
    return (ceil_div(floats, line) | 1) * line;
}

/* Hides a pointer's origin from the optimizer, which would otherwise spend a register on the address of each row. */
INLINE const float *opaque(const float *pointer) {
    __asm__("" : "+r"(pointer));
    return pointer;
}

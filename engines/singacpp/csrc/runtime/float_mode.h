/* The floating-point mode of kernels: round to nearest, no traps, and denormals (which are slow) flushed to zero. */
#pragma once
#include "runtime/common.h"

#if defined(__x86_64__)
#include <xmmintrin.h>

enum { KERNEL_FLOAT_MODE = 0x9FC0 }; /* MXCSR: flush to zero, every exception masked, denormals are zero */
enum { IEEE_FLOAT_MODE = 0x1F80 };   /* the same with denormals kept */
INLINE uint64_t float_mode(void) { return _mm_getcsr(); }
INLINE void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }

#elif defined(__aarch64__)

enum { KERNEL_FLOAT_MODE = 1 << 24, IEEE_FLOAT_MODE = 0 }; /* FPCR: flush to zero */
INLINE uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
INLINE void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }

#else

enum { KERNEL_FLOAT_MODE = 0, IEEE_FLOAT_MODE = 0 };
INLINE uint64_t float_mode(void) { return 0; }
INLINE void set_float_mode(uint64_t mode) { (void)mode; }

#endif

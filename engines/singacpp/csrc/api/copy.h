/* Moving arrays between layouts. */
#pragma once
#include "api/runtime.h"

enum { MAX_RANK = 64 }; /* NumPy's */

/* Copies an array of the given shape. The strides count bytes, as NumPy's do, and may be negative or, in the source, 0.
   No size is 0, and the two arrays do not overlap. */
status strided_copy(int rank, const int64_t *shape, const float *source, const int64_t *source_strides, float *target,
                    const int64_t *target_strides);

status fill(int64_t size, float value, float *target);

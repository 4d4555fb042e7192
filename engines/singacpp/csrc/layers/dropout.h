/* Dropout as a step of another kernel's task. */
#pragma once
#include "tensor/philox.h"

enum { DROPOUT_CHUNK = 1024 };

INLINE size_t dropout_scratch_bytes(void) { return sizeof(float) * philox_buffer_floats(DROPOUT_CHUNK); }

/* Some elements of y = x · mask + addend, for arrays that lie in the order of their words. `addend` may be NULL. */
void dropout_elements(const dropout_mask *mask, range elements, const float *x, const float *addend, float *y,
                      void *scratch);

/* Dropout as a step of another kernel's task. */
#pragma once
#include "tensor/philox.h"

enum { DROPOUT_CHUNK = 1024 };

INLINE size_t dropout_scratch_bytes(void) { return sizeof(float) * philox_buffer_floats(DROPOUT_CHUNK); }

/* Computes a range of y = x · mask + addend, where element i uses random word i. `addend` may be NULL. `scratch` needs
   dropout_scratch_bytes() bytes. */
void dropout_elements(const dropout_mask *mask, range elements, const float *x, const float *addend, float *y,
                      void *scratch);

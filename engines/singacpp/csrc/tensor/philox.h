/* Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). */
#pragma once
#include "api/random.h"
#include "runtime/double_math.h"

enum { PHILOX_BATCH = 4 * LANES }; /* words are made this many at a time */

/* The floats that a buffer needs for `count` words. */
INLINE int64_t philox_buffer_floats(int64_t count) { return round_up(count + 3, PHILOX_BATCH) + LANES; }

/* Generates `count` words of a draw, from word `first` on, as the bits of floats. Returns where they start in `buffer`.
   They can be read up to a whole vector. */
const float *philox_words(random_draw draw, int64_t first, int64_t count, float *buffer);

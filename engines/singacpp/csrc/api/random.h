/* Random arrays and dropout. */
#pragma once
#include "api/runtime.h"

typedef enum { RANDOM_UNIFORM, RANDOM_BERNOULLI, RANDOM_GAUSSIAN } random_distribution;

/* Uniform on [a, b), 1 with probability a and otherwise 0, or Gaussian with mean a and standard deviation b. */
status random_fill(random_draw draw, random_distribution distribution, double a, double b, int64_t size, float *y);

/* y = x · mask + addend. `addend` may be NULL. The arrays are [images][pixels][channels], but the random words are
   assigned in the logical order, [images][channels][pixels]. */
status dropout(dropout_mask mask, int64_t images, int64_t pixels, int64_t channels, const float *x, const float *addend,
               float *y);

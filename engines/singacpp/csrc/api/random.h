/* What is made from random words. */
#pragma once
#include "api/runtime.h"

typedef enum { RANDOM_UNIFORM, RANDOM_BERNOULLI, RANDOM_GAUSSIAN } random_distribution;

status random_fill(random_draw draw, random_distribution distribution, double a, double b, int64_t size, float *y);

/* y = x · mask + addend, which may be NULL. The arrays are [images][pixels][channels], and the words are counted as
   [images][channels][pixels]. */
status dropout(dropout_mask mask, int64_t images, int64_t pixels, int64_t channels, const float *x, const float *addend,
               float *y);

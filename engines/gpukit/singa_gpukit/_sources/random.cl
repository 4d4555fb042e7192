// Dropout and random arrays. A work-item makes one block of four words at a time.

#include "philox.h"

// Element 0 takes word number `skip` of the block whose 64-bit number is (first_low, first_high). `skip` is a multiple
// of PACK. This kernel is also the backward pass.
KERNEL void dropout(GLOBAL const Pack *RESTRICT x, GLOBAL Pack *RESTRICT y, int count, uint key_low, uint key_high,
                    uint call, uint stream, uint first_low, uint first_high, int skip, uint threshold, float gain) {
    FOR_SPAN (block, (skip + count + 3) / 4, (SPAN / 4)) {
        const uint low = first_low + block;
        uint words[4] = {low, first_high + (low < first_low ? 1u : 0u), call, stream};
        philox(words, key_low, key_high);
        UNROLL
        for (int n = 0; n < 4; n += PACK) {
            const int i = 4 * block + n - skip;
            if (i >= 0 && i < count) {
                const Pack in = x[i / PACK];
                STORE(y[i / PACK], j, in.at[j] * (words[n + j] >= threshold ? gain : 0.0f));
            }
        }
    }
}

enum Distribution { UNIFORM, BERNOULLI, GAUSSIAN };

FUNCTION float unit(uint word) { return (float)(word >> 8) * (1.0f / 16777216.0f); }

KERNEL void sample(GLOBAL float *RESTRICT y, int count, uint key_low, uint key_high, uint call, uint stream,
                   int distribution, float a, float b) {
    FOR_EACH (block, (count + 3) / 4) {
        uint words[4] = {(uint)block, 0u, call, stream};
        philox(words, key_low, key_high);
        UNROLL
        for (int j = 0; j < 4; j++) {
            const float u = unit(words[j]);
            float value;
            if (distribution == UNIFORM) {
                value = at_most(at_least(fma(b, u, a * (1.0f - u)), fmin(a, b)), fmax(a, b)); // b - a may overflow
            } else if (distribution == BERNOULLI) {
                value = u < a ? 1.0f : 0.0f;
            } else {
                const float radius = sqrt(-2.0f * log(1.0f - unit(words[j & 2]))), turns = 2.0f * unit(words[j | 1]);
                value = a + b * radius * (j & 1 ? sinpi(turns) : cospi(turns));
            }
            if (4 * block + j < count)
                y[4 * block + j] = value;
        }
    }
}

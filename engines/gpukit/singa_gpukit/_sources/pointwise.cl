// Layers that work element by element, and sums by channel. All work in packs.

#include "sweep.h"

KERNEL void fill(GLOBAL Pack *RESTRICT y, int count, float value) {
    FOR_PACKS (i, count)
        y[i] = pack_of(value);
}

// y = relu(a + b). b may be null.
KERNEL void add_rectify(GLOBAL const Pack *RESTRICT a, GLOBAL const Pack *RESTRICT b, GLOBAL Pack *RESTRICT y,
                        int count, float slope) {
    FOR_PACKS (i, count) {
        const Pack first = a[i], second = load_or(b, i, -0.0f);
        STORE(y[i], j, rectified(first.at[j] + second.at[j], slope));
    }
}

// y = relu(y + bias), in place, for y of (batch, channels, pixels). bias may be null.
KERNEL void bias_rectify(GLOBAL Pack *RESTRICT y, GLOBAL const float *RESTRICT bias, int count, int channels,
                         int pixels, float slope) {
    FOR_PACKS (i, count) {
        const Pack in = y[i];
        const uint first = (uint)(i * PACK) / (uint)pixels % (uint)channels, step = pixels == 1 ? 1u : 0u;
        STORE(y[i], j, rectified(bias ? in.at[j] + bias[first + j * step] : in.at[j], slope));
    }
}

KERNEL void relu_backward(GLOBAL const Pack *RESTRICT y, GLOBAL const Pack *RESTRICT dy, GLOBAL Pack *RESTRICT dx,
                          int count, float slope) {
    FOR_PACKS (i, count) {
        const Pack out = y[i], gradient = dy[i];
        STORE(dx[i], j, gated(gradient.at[j], out.at[j], slope));
    }
}

KERNEL void squash_forward(GLOBAL const Pack *RESTRICT x, GLOBAL Pack *RESTRICT y, int count, int is_tanh) {
    FOR_PACKS (i, count) {
        const Pack in = x[i];
        STORE(y[i], j, is_tanh ? tanh(in.at[j]) : sigmoid(in.at[j]));
    }
}

KERNEL void squash_backward(GLOBAL const Pack *RESTRICT y, GLOBAL const Pack *RESTRICT dy, GLOBAL Pack *RESTRICT dx,
                            int count, int is_tanh) {
    FOR_PACKS (i, count) {
        const Pack out = y[i], gradient = dy[i];
        STORE(dx[i], j, gradient.at[j] * (1.0f - out.at[j]) * (is_tanh ? 1.0f + out.at[j] : out.at[j]));
    }
}

// The tanh form of GELU has (1 + tanh(u)) / 2, which is sigmoid(2u), with 2u = x · (LINEAR + CUBIC · x²).
#define LINEAR 1.5957691216f
#define CUBIC  0.0713548163f

// The distribution function of the standard normal. Unlike erf and tanh, these forms keep their digits in the tail.
FUNCTION float normal_below(float x, int is_tanh) {
    return is_tanh ? sigmoid(x * (LINEAR + CUBIC * x * x)) : 0.5f * erfc(-0.7071067812f * x);
}

FUNCTION float gelu_slope(float x, int is_tanh) {
    const float below = normal_below(x, is_tanh), square = at_most(x * x, 1e4f); // beyond that the density is 0
    const float density = is_tanh ? below * normal_below(-x, is_tanh) * (LINEAR + 3.0f * CUBIC * square)
                                  : 0.3989422804f * exp(-0.5f * square);
    return below + x * density;
}

KERNEL void gelu_forward(GLOBAL const Pack *RESTRICT x, GLOBAL Pack *RESTRICT y, int count, int is_tanh) {
    FOR_PACKS (i, count) {
        const Pack in = x[i];
        STORE(y[i], j, in.at[j] * normal_below(in.at[j], is_tanh));
    }
}

KERNEL void gelu_backward(GLOBAL const Pack *RESTRICT x, GLOBAL const Pack *RESTRICT dy, GLOBAL Pack *RESTRICT dx,
                          int count, int is_tanh) {
    FOR_PACKS (i, count) {
        const Pack in = x[i], gradient = dy[i];
        STORE(dx[i], j, gradient.at[j] * gelu_slope(in.at[j], is_tanh));
    }
}

FUNCTION Pack slopes_of(GLOBAL const float *slopes, Share share) {
    Pack pack;
    FOR_PACK (j)
        pack.at[j] = slopes[share.channel * TEAM_CHANNELS + j % TEAM_CHANNELS];
    return pack;
}

KERNEL void prelu_forward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Pack *RESTRICT x,
                          GLOBAL const float *RESTRICT slopes, GLOBAL Pack *RESTRICT y) {
    const Share share = share_of(sweep);
    const Pack slope = slopes_of(slopes, share);
    FOR_SHARE (i, share) {
        const Pack in = x[i];
        STORE(y[i], j, in.at[j] <= 0.0f ? slope.at[j] * in.at[j] : in.at[j]);
    }
}

KERNEL void prelu_backward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Pack *RESTRICT x,
                           GLOBAL const float *RESTRICT slopes, GLOBAL const Pack *RESTRICT dy,
                           GLOBAL Pack *RESTRICT dx, GLOBAL float *RESTRICT partials) {
    ANY_ORDER
    SHARED float scratch[SCRATCH_SIZE];
    const Share share = share_of(sweep);
    const Pack slope = slopes_of(slopes, share);
    float sums[TEAM_CHANNELS] = {0.0f};
    FOR_SHARE (i, share) {
        const Pack in = x[i], gradient = dy[i];
        STORE(dx[i], j, in.at[j] <= 0.0f ? slope.at[j] * gradient.at[j] : gradient.at[j]);
        FOR_PACK (j)
            sums[j % TEAM_CHANNELS] += in.at[j] <= 0.0f ? in.at[j] * gradient.at[j] : 0.0f;
    }
    store_sums(partials, sums, share, scratch);
}

enum Term { SUM, ABS_SUM, SQUARE_SUM };

FUNCTION void add_up(GLOBAL float *partials, GLOBAL const Pack *x, int term, Share share,
                     SHARED_POINTER float *scratch) {
    ANY_ORDER
    float sums[TEAM_CHANNELS] = {0.0f};
    FOR_SHARE (i, share) {
        const Pack in = x[i];
        FOR_PACK (j)
            sums[j % TEAM_CHANNELS] += term == SUM ? in.at[j] : term == ABS_SUM ? fabs(in.at[j]) : in.at[j] * in.at[j];
    }
    store_sums(partials, sums, share, scratch);
}

KERNEL void sum_parts(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Pack *RESTRICT x, int term,
                      GLOBAL float *RESTRICT partials, int start) {
    SHARED float scratch[SCRATCH_SIZE];
    add_up(partials + start, x, term, share_of(sweep), scratch);
}

// Sweeps two matrices by row.
KERNEL void sum_pair(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Pack *RESTRICT a, GLOBAL const Pack *RESTRICT b,
                     GLOBAL float *RESTRICT a_sums, GLOBAL float *RESTRICT b_sums) {
    SHARED float scratch[SCRATCH_SIZE];
    const Share share = share_of(sweep);
    add_up(a_sums, a, SUM, share, scratch);
    add_up(b_sums, b, SUM, share, scratch);
}

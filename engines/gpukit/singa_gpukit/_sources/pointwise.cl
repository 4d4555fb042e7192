// Layers that work element by element, and sums by channel.

#include "sweep.h"

KERNEL void fill(GLOBAL float *RESTRICT y, int count, float value) {
    FOR_EACH (i, count)
        y[i] = value;
}

// y = relu(a + b). b may be null.
KERNEL void add_rectify(GLOBAL const float *RESTRICT a, GLOBAL const float *RESTRICT b, GLOBAL float *RESTRICT y,
                        int count, float slope) {
    FOR_EACH (i, count)
        y[i] = rectified(b ? a[i] + b[i] : a[i], slope);
}

// y = relu(y + bias), in place, for y of (batch, channels, pixels). bias may be null.
KERNEL void bias_rectify(GLOBAL float *RESTRICT y, GLOBAL const float *RESTRICT bias, int count, int channels,
                         int pixels, float slope) {
    FOR_EACH (i, count)
        y[i] = rectified(bias ? y[i] + bias[(uint)i / (uint)pixels % (uint)channels] : y[i], slope);
}

KERNEL void relu_backward(GLOBAL const float *RESTRICT y, GLOBAL const float *RESTRICT dy, GLOBAL float *RESTRICT dx,
                          int count, float slope) {
    FOR_EACH (i, count)
        dx[i] = gated(dy[i], y[i], slope);
}

KERNEL void squash_forward(GLOBAL const float *RESTRICT x, GLOBAL float *RESTRICT y, int count, int is_tanh) {
    FOR_EACH (i, count)
        y[i] = is_tanh ? tanh(x[i]) : sigmoid(x[i]);
}

KERNEL void squash_backward(GLOBAL const float *RESTRICT y, GLOBAL const float *RESTRICT dy, GLOBAL float *RESTRICT dx,
                            int count, int is_tanh) {
    FOR_EACH (i, count)
        dx[i] = dy[i] * (1.0f - y[i]) * (is_tanh ? 1.0f + y[i] : y[i]);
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

KERNEL void gelu_forward(GLOBAL const float *RESTRICT x, GLOBAL float *RESTRICT y, int count, int is_tanh) {
    FOR_EACH (i, count)
        y[i] = x[i] * normal_below(x[i], is_tanh);
}

KERNEL void gelu_backward(GLOBAL const float *RESTRICT x, GLOBAL const float *RESTRICT dy, GLOBAL float *RESTRICT dx,
                          int count, int is_tanh) {
    FOR_EACH (i, count)
        dx[i] = dy[i] * gelu_slope(x[i], is_tanh);
}

KERNEL void prelu_forward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const float *RESTRICT x,
                          GLOBAL const float *RESTRICT slopes, GLOBAL float *RESTRICT y) {
    const Share share = share_of(sweep);
    const float slope = slopes[share.channel];
    FOR_SHARE (i, share)
        y[i] = x[i] <= 0.0f ? slope * x[i] : x[i];
}

KERNEL void prelu_backward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const float *RESTRICT x,
                           GLOBAL const float *RESTRICT slopes, GLOBAL const float *RESTRICT dy,
                           GLOBAL float *RESTRICT dx, GLOBAL float *RESTRICT partials) {
    ANY_ORDER
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    const float slope = slopes[share.channel];
    float sum = 0.0f;
    FOR_SHARE (i, share) {
        dx[i] = x[i] <= 0.0f ? slope * dy[i] : dy[i];
        sum += x[i] <= 0.0f ? x[i] * dy[i] : 0.0f;
    }
    sum = team_sum(sum, share, scratch);
    if (share.leads)
        partials[slot_of(share)] = sum;
}

enum Term { SUM, ABS_SUM, SQUARE_SUM };

KERNEL void sum_parts(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const float *RESTRICT x, int term,
                      GLOBAL float *RESTRICT partials, int start) {
    ANY_ORDER
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    float sum = 0.0f;
    FOR_SHARE (i, share)
        sum += term == SUM ? x[i] : term == ABS_SUM ? fabs(x[i]) : x[i] * x[i];
    sum = team_sum(sum, share, scratch);
    if (share.leads)
        partials[start + slot_of(share)] = sum;
}

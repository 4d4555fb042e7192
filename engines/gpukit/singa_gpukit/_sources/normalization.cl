// Softmax and L2 normalization, which sweep a matrix by whole rows, and local response normalization.

#include "sweep.h"

#include "softmax.h"

KERNEL void row_dots(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const float *RESTRICT a, GLOBAL const float *RESTRICT b,
                     GLOBAL float *RESTRICT dots) {
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    const float sum = team_dot(a, b, share, scratch);
    if (share.leads)
        dots[share.channel] = sum;
}

KERNEL void softmax_forward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const float *RESTRICT x,
                            GLOBAL float *RESTRICT y) {
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    const Normalizer normalizer = normalizer_of(x, share, scratch);
    FOR_SHARE (i, share)
        y[i] = exp(log_probability(x[i], normalizer));
}

KERNEL void softmax_backward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const float *RESTRICT y,
                             GLOBAL const float *RESTRICT dy, GLOBAL float *RESTRICT dx) {
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    const float overlap = team_dot(y, dy, share, scratch);
    FOR_SHARE (i, share)
        dx[i] = y[i] * (dy[i] - overlap);
}

// The row is first divided by its largest element, whose square could overflow.
KERNEL void l2norm_forward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const float *RESTRICT x, float root_epsilon,
                           GLOBAL float *RESTRICT y, GLOBAL float *RESTRICT norms) {
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    float unit = root_epsilon, squares = 0.0f;
    FOR_SHARE (i, share)
        unit = fmax(unit, fabs(x[i]));
    unit = fmin(team_max(unit, share, scratch), 1e37f);
    FOR_SHARE (i, share) {
        const float scaled = x[i] / unit;
        {
            ANY_ORDER
            squares += scaled * scaled;
        }
    }
    const float length = sqrt(team_sum(squares, share, scratch) + (root_epsilon / unit) * (root_epsilon / unit));
    FOR_SHARE (i, share)
        y[i] = x[i] / unit / length;
    if (share.leads)
        norms[share.channel] = unit * length;
}

KERNEL void l2norm_backward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const float *RESTRICT y,
                            GLOBAL const float *RESTRICT norms, GLOBAL const float *RESTRICT dy,
                            GLOBAL float *RESTRICT dx) {
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    const float overlap = team_dot(y, dy, share, scratch), norm = norms[share.channel];
    FOR_SHARE (i, share)
        dx[i] = (dy[i] - y[i] * overlap) / norm;
}

// y = x · base^-beta. `bases` is null, or receives each base.
KERNEL void lrn_forward(GLOBAL const float *RESTRICT x, GLOBAL float *RESTRICT y, GLOBAL float *RESTRICT bases,
                        int count, int channels, int plane, int radius, float k, float gain, float beta) {
    FOR_EACH (i, count) {
        const int channel = i / plane % channels;
        float squares = 0.0f;
        for (int step = -min(radius, channel); step <= min(radius, channels - 1 - channel); step++)
            squares += x[i + step * plane] * x[i + step * plane];
        const float base = k + gain * squares;
        y[i] = x[i] * pow(base, -beta);
        if (bases)
            bases[i] = base;
    }
}

KERNEL void lrn_backward(GLOBAL const float *RESTRICT x, GLOBAL const float *RESTRICT y,
                         GLOBAL const float *RESTRICT bases, GLOBAL const float *RESTRICT dy, GLOBAL float *RESTRICT dx,
                         int count, int channels, int plane, int radius, float gain, float beta) {
    FOR_EACH (i, count) {
        const int channel = i / plane % channels;
        float sum = 0.0f;
        for (int step = -min(radius, channel); step <= min(radius, channels - 1 - channel); step++)
            sum += dy[i + step * plane] * y[i + step * plane] / bases[i + step * plane];
        dx[i] = dy[i] * pow(bases[i], -beta) - 2.0f * gain * beta * x[i] * sum;
    }
}

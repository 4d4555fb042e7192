// Batch normalization, with an optional sum and relu after it.

#include "sweep.h"

#include "moments.h"

KERNEL void measure_parts(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const float *RESTRICT x,
                          GLOBAL Moments *RESTRICT partials) {
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    const Moments moments = moments_of(x, true, share, scratch);
    if (share.leads)
        partials[slot_of(share)] = moments;
}

// Sweeps the partials by row. `fresh` is the weight of this batch in the running values.
KERNEL void combine_parts(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Moments *RESTRICT partials,
                          GLOBAL Statistics *RESTRICT statistics, GLOBAL float *RESTRICT mean,
                          GLOBAL float *RESTRICT variance, float count, float momentum, float fresh, float epsilon) {
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    const float center = partials[share.origin].center;
    float deviations = 0.0f, squares = 0.0f;
    FOR_SHARE (i, share)
        deviations += partials[i].count * (partials[i].center - center + partials[i].offset);
    const float offset = team_sum(deviations, share, scratch) / count;
    FOR_SHARE (i, share) {
        const float deviation = partials[i].center - center + partials[i].offset - offset;
        squares += partials[i].squares + partials[i].count * deviation * deviation;
    }
    squares = team_sum(squares, share, scratch);
    if (share.leads) {
        const Statistics found = {center, offset, 1.0f / sqrt(squares / count + epsilon)};
        statistics[share.channel] = found;
        mean[share.channel] = momentum * mean[share.channel] + fresh * (center + offset);
        variance[share.channel] = momentum * variance[share.channel] + fresh * squares / fmax(count - 1.0f, 1.0f);
    }
}

// `other` may be null. Without batch statistics, `mean` and `variance` are given, and `statistics` is written.
KERNEL void normalize_forward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const float *RESTRICT x,
                              GLOBAL const float *RESTRICT gamma, GLOBAL const float *RESTRICT beta,
                              GLOBAL const float *RESTRICT mean, GLOBAL const float *RESTRICT variance, float epsilon,
                              GLOBAL Statistics *RESTRICT statistics, GLOBAL const float *RESTRICT other, float slope,
                              GLOBAL float *RESTRICT y) {
    const Share share = share_of(sweep);
    Statistics s;
    if (mean) {
        s.center = mean[share.channel];
        s.offset = 0.0f;
        s.scale = 1.0f / sqrt(variance[share.channel] + epsilon);
        if (share.leads && share.part == 0)
            statistics[share.channel] = s;
    } else {
        s = statistics[share.channel];
    }
    const float gain = gamma[share.channel] * s.scale, shift = beta[share.channel];
    FOR_SHARE (i, share) {
        const float value = deviation_of(x[i], s) * gain + shift;
        y[i] = rectified(other ? value + other[i] : value, slope);
    }
}

// Partial sums of the gradients of gamma and beta. y is null if no relu follows.
KERNEL void gradient_parts(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const float *RESTRICT x,
                           GLOBAL const Statistics *RESTRICT statistics, GLOBAL const float *RESTRICT y, float slope,
                           GLOBAL const float *RESTRICT dy, GLOBAL float *RESTRICT gamma_parts,
                           GLOBAL float *RESTRICT beta_parts) {
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    const Statistics s = statistics[share.channel];
    float products = 0.0f, sum = 0.0f;
    FOR_SHARE (i, share) {
        const float gradient = y ? gated(dy[i], y[i], slope) : dy[i], deviation = deviation_of(x[i], s);
        {
            ANY_ORDER
            products += gradient * deviation;
            sum += gradient;
        }
    }
    products = team_sum(products, share, scratch);
    sum = team_sum(sum, share, scratch);
    if (share.leads) {
        gamma_parts[slot_of(share)] = products * s.scale;
        beta_parts[slot_of(share)] = sum;
    }
}

// `weight` is each value's weight in the statistics: 0 if they were constants. `dother` may be null.
KERNEL void normalize_backward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const float *RESTRICT x,
                               GLOBAL const Statistics *RESTRICT statistics, GLOBAL const float *RESTRICT y,
                               float slope, GLOBAL const float *RESTRICT dy, GLOBAL const float *RESTRICT gamma,
                               GLOBAL const float *RESTRICT dgamma, GLOBAL const float *RESTRICT dbeta, float weight,
                               GLOBAL float *RESTRICT dx, GLOBAL float *RESTRICT dother) {
    const Share share = share_of(sweep);
    const Statistics s = statistics[share.channel];
    const float gain = gamma[share.channel] * s.scale;
    const float level = weight * dbeta[share.channel], tilt = weight * dgamma[share.channel] * s.scale;
    FOR_SHARE (i, share) {
        const float gradient = y ? gated(dy[i], y[i], slope) : dy[i];
        dx[i] = gain * (weight == 0.0f ? gradient : gradient - level - deviation_of(x[i], s) * tilt);
        if (dother)
            dother[i] = gradient;
    }
}

// Batch normalization, with an optional sum and relu after it. Each pass has two kernels: one leaves partial results,
// an array (channels, parts), and every team of the next combines those of its channel for itself.

#include "sweep.h"

#include "moments.h"

// A team's cells of its channel's row of partial results.
#define FOR_PARTS(i, share, parts) \
    for (int i = share.channel * parts + share.rank; i < (share.channel + 1) * parts; i += share.team)

KERNEL void measure_parts(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Pack *RESTRICT x,
                          GLOBAL Moments *RESTRICT partials) {
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    const Moments moments = moments_of(x, true, share, scratch);
    if (share.leads)
        partials[slot_of(share)] = moments;
}

// `count` is the number of a channel's values.
FUNCTION Moments combined(GLOBAL const Moments *partials, int parts, float count, Share share,
                          SHARED_POINTER float *scratch) {
    const float center = partials[share.channel * parts].center;
    float deviations = 0.0f, squares = 0.0f;
    FOR_PARTS (i, share, parts)
        deviations += partials[i].count * (partials[i].center - center + partials[i].offset);
    const float offset = team_sum(deviations, share, scratch) / count;
    FOR_PARTS (i, share, parts) {
        const float deviation = partials[i].center - center + partials[i].offset - offset;
        squares += partials[i].squares + partials[i].count * deviation * deviation;
    }
    const Moments whole = {count, center, offset, team_sum(squares, share, scratch)};
    return whole;
}

// For parts so many that they should be combined only once. This sweeps them by row.
KERNEL void combine_parts(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Moments *RESTRICT partials, int parts,
                          float count, GLOBAL Moments *RESTRICT wholes) {
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    const Moments whole = combined(partials, parts, count, share, scratch);
    if (share.leads)
        wholes[share.channel] = whole;
}

// Without batch statistics, `parts` is 0. With them, `fresh` is this batch's weight in the new running values, which
// may lie where the old ones do. `other` may be null.
KERNEL void normalize_forward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Pack *RESTRICT x,
                              GLOBAL const float *RESTRICT gamma, GLOBAL const float *RESTRICT beta,
                              GLOBAL const float *mean, GLOBAL const float *variance, GLOBAL float *new_mean,
                              GLOBAL float *new_variance, GLOBAL const Moments *RESTRICT partials, int parts,
                              float count, float momentum, float fresh, float epsilon,
                              GLOBAL Statistics *RESTRICT statistics, GLOBAL const Pack *RESTRICT other, float slope,
                              GLOBAL Pack *RESTRICT y) {
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    const int c = share.channel;
    const bool writes = share.leads && share.part == 0;
    Statistics s;
    if (parts) {
        const Moments whole = combined(partials, parts, count, share, scratch);
        s.center = whole.center;
        s.offset = whole.offset;
        s.scale = 1.0f / sqrt(whole.squares / count + epsilon);
        if (writes) {
            new_mean[c] = momentum * mean[c] + fresh * (whole.center + whole.offset);
            new_variance[c] = momentum * variance[c] + fresh * whole.squares / fmax(count - 1.0f, 1.0f);
        }
    } else {
        s.center = mean[c];
        s.offset = 0.0f;
        s.scale = 1.0f / sqrt(variance[c] + epsilon);
    }
    if (writes)
        statistics[c] = s;
    const float gain = gamma[c] * s.scale, shift = beta[c];
    FOR_SHARE (i, share) {
        const Pack in = x[i], added = load_or(other, i, -0.0f);
        STORE(y[i], j, rectified(deviation_of(in.at[j], s) * gain + shift + added.at[j], slope));
    }
}

// The gradient before the relu that gave y, which is null if there is none.
FUNCTION Pack gradient_at(GLOBAL const Pack *dy, GLOBAL const Pack *y, int i, float slope) {
    const Pack out = load_or(y, i, 1.0f);
    Pack gradient = dy[i];
    FOR_PACK (j)
        gradient.at[j] = gated(gradient.at[j], out.at[j], slope);
    return gradient;
}

// Partial sums of the gradients of gamma and beta.
KERNEL void gradient_parts(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Pack *RESTRICT x,
                           GLOBAL const Statistics *RESTRICT statistics, GLOBAL const Pack *RESTRICT y, float slope,
                           GLOBAL const Pack *RESTRICT dy, GLOBAL float *RESTRICT gamma_parts,
                           GLOBAL float *RESTRICT beta_parts) {
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    const Statistics s = statistics[share.channel];
    float products = 0.0f, sum = 0.0f;
    FOR_SHARE (i, share) {
        const Pack in = x[i], gradient = gradient_at(dy, y, i, slope);
        FOR_PACK (j) {
            const float deviation = deviation_of(in.at[j], s);
            {
                ANY_ORDER
                products += gradient.at[j] * deviation;
                sum += gradient.at[j];
            }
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
KERNEL void normalize_backward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Pack *RESTRICT x,
                               GLOBAL const Statistics *RESTRICT statistics, GLOBAL const Pack *RESTRICT y, float slope,
                               GLOBAL const Pack *RESTRICT dy, GLOBAL const float *RESTRICT gamma,
                               GLOBAL const float *RESTRICT gamma_parts, GLOBAL const float *RESTRICT beta_parts,
                               int parts, float weight, GLOBAL float *RESTRICT dgamma, GLOBAL float *RESTRICT dbeta,
                               GLOBAL Pack *RESTRICT dx, GLOBAL Pack *RESTRICT dother) {
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    float products = 0.0f, sum = 0.0f;
    FOR_PARTS (i, share, parts) {
        products += gamma_parts[i];
        sum += beta_parts[i];
    }
    products = team_sum(products, share, scratch);
    sum = team_sum(sum, share, scratch);
    if (share.leads && share.part == 0) {
        dgamma[share.channel] = products;
        dbeta[share.channel] = sum;
    }
    const Statistics s = statistics[share.channel];
    const float gain = gamma[share.channel] * s.scale, level = weight * sum, tilt = weight * products * s.scale;
    FOR_SHARE (i, share) {
        const Pack in = x[i], g = gradient_at(dy, y, i, slope);
        STORE(dx[i], j, gain * (weight == 0.0f ? g.at[j] : g.at[j] - level - deviation_of(in.at[j], s) * tilt));
        if (dother)
            dother[i] = g;
    }
}

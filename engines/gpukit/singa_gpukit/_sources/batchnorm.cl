// Batch normalization, with an optional sum and relu after it. Each pass has two kernels: the first writes partial
// results as an array (channels, parts), and in the second each team combines the partial results of its own channel.

#include "sweep.h"

#include "moments.h"

// A work-item's cells of channel c's row of partial results.
#define FOR_PARTS(i, c, share, parts) for (int i = c * parts + share.rank; i < (c + 1) * parts; i += share.team)

KERNEL void measure_parts(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Pack *RESTRICT x,
                          GLOBAL Moments *RESTRICT partials) {
    SHARED float scratch[SCRATCH_SIZE];
    const Share share = share_of(sweep);
    Moments moments[TEAM_CHANNELS];
    measure(moments, x, true, share, scratch);
    if (share.leads) {
        FOR_CHANNELS (n, c, share)
            partials[slot_of(share, c)] = moments[n];
    }
}

// The moments of the team's whole channels, from those of their parts. A channel has `count` values.
FUNCTION void combine(Moments *combined, GLOBAL const Moments *partials, int parts, float count, Share share,
                      SHARED_POINTER float *scratch) {
    FOR_CHANNELS (n, c, share)
        combined[n] = partials[c * parts];
    if (parts == 1)
        return;
    float offsets[TEAM_CHANNELS] = {0.0f}, squares[TEAM_CHANNELS] = {0.0f};
    FOR_CHANNELS (n, c, share)
        FOR_PARTS (i, c, share, parts)
            offsets[n] += partials[i].count * (partials[i].center - combined[n].center + partials[i].offset);
    team_sums(offsets, share, scratch);
    FOR_CHANNELS (n, c, share) {
        combined[n].count = count;
        combined[n].offset = offsets[n] / count;
        FOR_PARTS (i, c, share, parts) {
            const float deviation = partials[i].center - combined[n].center + partials[i].offset - combined[n].offset;
            squares[n] += partials[i].squares + partials[i].count * deviation * deviation;
        }
    }
    team_sums(squares, share, scratch);
    FOR_CHANNELS (n, c, share)
        combined[n].squares = squares[n];
}

// Combines the parts once, where there are too many for each team to do so. This sweeps `partials` by row.
KERNEL void combine_parts(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Moments *RESTRICT partials, int parts,
                          float count, GLOBAL Moments *RESTRICT combined) {
    SHARED float scratch[SCRATCH_SIZE];
    const Share share = share_of(sweep);
    Moments own[TEAM_CHANNELS];
    combine(own, partials, parts, count, share, scratch);
    if (share.leads)
        combined[share.channel] = own[0];
}

// Without batch statistics, `parts` is 0. With them, `fresh` is this batch's weight in the new running statistics,
// which may overwrite the old ones. `other` is null, or is added before the relu.
KERNEL void normalize_forward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Pack *RESTRICT x,
                              GLOBAL const float *RESTRICT gamma, GLOBAL const float *RESTRICT beta,
                              GLOBAL const float *mean, GLOBAL const float *variance, GLOBAL float *new_mean,
                              GLOBAL float *new_variance, GLOBAL const Moments *RESTRICT partials, int parts,
                              float count, float momentum, float fresh, float epsilon,
                              GLOBAL Statistics *RESTRICT statistics, GLOBAL const Pack *RESTRICT other, float slope,
                              GLOBAL Pack *RESTRICT y) {
    SHARED float scratch[SCRATCH_SIZE];
    const Share share = share_of(sweep);
    const bool writes = share.leads && share.part == 0;
    Moments combined[TEAM_CHANNELS];
    if (parts)
        combine(combined, partials, parts, count, share, scratch);
    Statistics s[TEAM_CHANNELS];
    float gains[TEAM_CHANNELS], shifts[TEAM_CHANNELS];
    FOR_CHANNELS (n, c, share) {
        s[n].center = parts ? combined[n].center : mean[c];
        s[n].offset = parts ? combined[n].offset : 0.0f;
        s[n].scale = 1.0f / sqrt((parts ? combined[n].squares / count : variance[c]) + epsilon);
        gains[n] = gamma[c] * s[n].scale;
        shifts[n] = beta[c];
        if (writes)
            statistics[c] = s[n];
        if (writes && parts) {
            new_mean[c] = momentum * mean[c] + fresh * (s[n].center + s[n].offset);
            new_variance[c] = momentum * variance[c] + fresh * combined[n].squares / fmax(count - 1.0f, 1.0f);
        }
    }
    FOR_SHARE (i, share) {
        const Pack added = load_or(other, i, -0.0f);
        Pack values = x[i];
        FOR_PACK (j) {
            const int n = j % TEAM_CHANNELS;
            values.at[j] = rectified(deviation_of(values.at[j], s[n]) * gains[n] + shifts[n] + added.at[j], slope);
        }
        y[i] = values;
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
    SHARED float scratch[SCRATCH_SIZE];
    const Share share = share_of(sweep);
    Statistics s[TEAM_CHANNELS];
    FOR_CHANNELS (n, c, share)
        s[n] = statistics[c];
    float products[TEAM_CHANNELS] = {0.0f}, sums[TEAM_CHANNELS] = {0.0f};
    FOR_SHARE (i, share) {
        const Pack in = x[i], gradient = gradient_at(dy, y, i, slope);
        FOR_PACK (j) {
            const float deviation = deviation_of(in.at[j], s[j % TEAM_CHANNELS]);
            {
                ANY_ORDER
                products[j % TEAM_CHANNELS] += gradient.at[j] * deviation;
                sums[j % TEAM_CHANNELS] += gradient.at[j];
            }
        }
    }
    FOR_CHANNELS (n, c, share)
        products[n] *= s[n].scale;
    store_sums(gamma_parts, products, share, scratch);
    store_sums(beta_parts, sums, share, scratch);
}

// `weight` is each value's weight in the statistics: 0 if they were constants. `dother` may be null.
KERNEL void normalize_backward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Pack *RESTRICT x,
                               GLOBAL const Statistics *RESTRICT statistics, GLOBAL const Pack *RESTRICT y, float slope,
                               GLOBAL const Pack *RESTRICT dy, GLOBAL const float *RESTRICT gamma,
                               GLOBAL const float *RESTRICT gamma_parts, GLOBAL const float *RESTRICT beta_parts,
                               int parts, float weight, GLOBAL float *RESTRICT dgamma, GLOBAL float *RESTRICT dbeta,
                               GLOBAL Pack *RESTRICT dx, GLOBAL Pack *RESTRICT dother) {
    SHARED float scratch[SCRATCH_SIZE];
    const Share share = share_of(sweep);
    float products[TEAM_CHANNELS] = {0.0f}, sums[TEAM_CHANNELS] = {0.0f};
    FOR_CHANNELS (n, c, share) {
        FOR_PARTS (i, c, share, parts) {
            products[n] += gamma_parts[i];
            sums[n] += beta_parts[i];
        }
    }
    team_sums(products, share, scratch);
    team_sums(sums, share, scratch);
    Statistics s[TEAM_CHANNELS];
    float gains[TEAM_CHANNELS], mean_gradients[TEAM_CHANNELS], coefficients[TEAM_CHANNELS];
    FOR_CHANNELS (n, c, share) {
        s[n] = statistics[c];
        gains[n] = gamma[c] * s[n].scale;
        mean_gradients[n] = weight * sums[n];
        coefficients[n] = weight * products[n] * s[n].scale;
        if (share.leads && share.part == 0) {
            dgamma[c] = products[n];
            dbeta[c] = sums[n];
        }
    }
    FOR_SHARE (i, share) {
        const Pack in = x[i];
        Pack gradient = gradient_at(dy, y, i, slope);
        if (dother)
            dother[i] = gradient;
        FOR_PACK (j) {
            const int n = j % TEAM_CHANNELS;
            const float through_statistics =
                gradient.at[j] - mean_gradients[n] - deviation_of(in.at[j], s[n]) * coefficients[n];
            gradient.at[j] = gains[n] * (weight == 0.0f ? gradient.at[j] : through_statistics);
        }
        dx[i] = gradient;
    }
}

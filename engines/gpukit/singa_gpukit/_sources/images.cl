// Group normalization and resizing. A sweep's rows are the groups of each sample, and a pack lies within one plane.

#include "sweep.h"

#include "moments.h"

KERNEL void groupnorm_forward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Pack *RESTRICT x,
                              GLOBAL const float *RESTRICT gamma, GLOBAL const float *RESTRICT beta, int plane,
                              int channels, float epsilon, GLOBAL Statistics *RESTRICT statistics,
                              GLOBAL Pack *RESTRICT y) {
    SHARED float scratch[SCRATCH_SIZE];
    const Share share = share_of(sweep);
    Moments all[TEAM_CHANNELS]; // just one: a row is never swept by columns
    measure(all, x, true, share, scratch);
    const Moments moments = all[0];
    const Statistics s = {moments.center, moments.offset, 1.0f / sqrt(moments.squares / moments.count + epsilon)};
    if (share.leads)
        statistics[share.channel] = s;
    FOR_SHARE (i, share) {
        const int c = i * PACK / plane % channels;
        const Pack in = x[i];
        STORE(y[i], j, deviation_of(in.at[j], s) * s.scale * gamma[c] + beta[c]);
    }
}

// Each sample's part of the gradients of gamma and beta. This sweep has a row for each plane, and a group has `group`.
KERNEL void groupnorm_shares(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Pack *RESTRICT x,
                             GLOBAL const Statistics *RESTRICT statistics, int group, GLOBAL const Pack *RESTRICT dy,
                             GLOBAL float *RESTRICT gamma_shares, GLOBAL float *RESTRICT beta_shares) {
    SHARED float scratch[SCRATCH_SIZE];
    const Share share = share_of(sweep);
    const Statistics s = statistics[share.channel / group];
    float sum = 0.0f, products = 0.0f;
    FOR_SHARE (i, share) {
        const Pack in = x[i], out = dy[i];
        FOR_PACK (j) {
            const float normal = deviation_of(in.at[j], s) * s.scale;
            {
                ANY_ORDER
                sum += out.at[j];
                products += out.at[j] * normal;
            }
        }
    }
    sum = team_sum(sum, share, scratch);
    products = team_sum(products, share, scratch);
    if (share.leads) {
        gamma_shares[share.channel] = products;
        beta_shares[share.channel] = sum;
    }
}

KERNEL void groupnorm_backward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Pack *RESTRICT x,
                               GLOBAL const Statistics *RESTRICT statistics, int group, GLOBAL const Pack *RESTRICT dy,
                               GLOBAL const float *RESTRICT gamma_shares, GLOBAL const float *RESTRICT beta_shares,
                               GLOBAL const float *RESTRICT gamma, int plane, int channels, GLOBAL Pack *RESTRICT dx) {
    SHARED float scratch[SCRATCH_SIZE];
    const Share share = share_of(sweep);
    const Statistics s = statistics[share.channel];
    float sum = 0.0f, products = 0.0f;
    for (int at = share.channel * group + share.rank; at < (share.channel + 1) * group; at += share.team) {
        sum += gamma[at % channels] * beta_shares[at];
        products += gamma[at % channels] * gamma_shares[at];
    }
    const float count = (float)(group * plane), level = team_sum(sum, share, scratch) / count;
    const float tilt = team_sum(products, share, scratch) / count;
    FOR_SHARE (i, share) {
        const float gain = gamma[i * PACK / plane % channels];
        const Pack in = x[i], out = dy[i];
        STORE(dx[i], j,
              s.scale * (rounded_product(out.at[j], gain) - level - deviation_of(in.at[j], s) * s.scale * tilt));
    }
}

typedef struct {
    int cell;
    float weight;
} Tap;

// Row r of y has the taps from starts[r] up to starts[r + 1], and the starts of the columns follow those of the rows.
// With transposed taps, this is its own backward pass.
KERNEL void resize(GLOBAL const Divisor *RESTRICT size, GLOBAL const int *RESTRICT starts,
                   GLOBAL const Tap *RESTRICT taps, GLOBAL const float *RESTRICT x, int height, int width,
                   GLOBAL float *RESTRICT y, int count) {
    const Divisor rows = size[0], columns = size[1];
    FOR_EACH (i, count) {
        int plane = i;
        const int column = rows.size + take_digit(&plane, columns);
        const int row = take_digit(&plane, rows);
        float sum = 0.0f;
        ROLLED
        for (int down = starts[row]; down < starts[row + 1]; down++) {
            const int line = (plane * height + taps[down].cell) * width;
            float along_line = 0.0f;
            ROLLED
            for (int along = starts[column]; along < starts[column + 1]; along++)
                along_line += taps[along].weight * x[line + taps[along].cell];
            sum += taps[down].weight * along_line;
        }
        y[i] = sum;
    }
}

KERNEL void add_bias(GLOBAL Pack *RESTRICT y, GLOBAL const float *RESTRICT bias, int count, int plane, int channels) {
    FOR_PACKS (i, count) {
        const Pack in = y[i];
        const float shift = bias[i * PACK / plane % channels];
        STORE(y[i], j, in.at[j] + shift);
    }
}

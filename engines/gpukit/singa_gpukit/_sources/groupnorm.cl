// Group normalization. A sweep's rows are the groups of each sample, and a pack lies within one plane.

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

// Each plane's contribution to the gradients of gamma and beta. This sweep has a row for each plane, and `group` planes
// make a group.
KERNEL void groupnorm_plane_sums(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Pack *RESTRICT x,
                                 GLOBAL const Statistics *RESTRICT statistics, int group,
                                 GLOBAL const Pack *RESTRICT dy, GLOBAL float *RESTRICT gamma_sums,
                                 GLOBAL float *RESTRICT beta_sums) {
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
        gamma_sums[share.channel] = products;
        beta_sums[share.channel] = sum;
    }
}

KERNEL void groupnorm_backward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Pack *RESTRICT x,
                               GLOBAL const Statistics *RESTRICT statistics, int group, GLOBAL const Pack *RESTRICT dy,
                               GLOBAL const float *RESTRICT gamma_sums, GLOBAL const float *RESTRICT beta_sums,
                               GLOBAL const float *RESTRICT gamma, int plane, int channels, GLOBAL Pack *RESTRICT dx) {
    SHARED float scratch[SCRATCH_SIZE];
    const Share share = share_of(sweep);
    const Statistics s = statistics[share.channel];
    float sum = 0.0f, products = 0.0f;
    for (int at = share.channel * group + share.rank; at < (share.channel + 1) * group; at += share.team) {
        sum += gamma[at % channels] * beta_sums[at];
        products += gamma[at % channels] * gamma_sums[at];
    }
    const float count = (float)(group * plane), mean_gradient = team_sum(sum, share, scratch) / count;
    const float mean_product = team_sum(products, share, scratch) / count;
    FOR_SHARE (i, share) {
        const float gain = gamma[i * PACK / plane % channels];
        const Pack in = x[i], out = dy[i];
        STORE(dx[i], j,
              s.scale * (rounded_product(out.at[j], gain) - mean_gradient -
                         deviation_of(in.at[j], s) * s.scale * mean_product));
    }
}

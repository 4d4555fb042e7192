// Layer normalization of the rows of a matrix. `scale` and `bias` may be null.

#include "sweep.h"

#include "moments.h"

KERNEL void layernorm_forward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Pack *RESTRICT x,
                              GLOBAL const Pack *RESTRICT scale, GLOBAL const Pack *RESTRICT bias, int rms,
                              float epsilon, GLOBAL Statistics *RESTRICT statistics, GLOBAL Pack *RESTRICT y) {
    SHARED float scratch[SCRATCH_SIZE];
    const Share share = share_of(sweep);
    Moments all[TEAM_CHANNELS]; // just one: a row is never swept by columns
    measure(all, x, !rms, share, scratch);
    const Moments moments = all[0];
    const Statistics s = {moments.center, moments.offset, 1.0f / sqrt(moments.squares / moments.count + epsilon)};
    if (share.leads)
        statistics[share.channel] = s;
    FOR_SHARE (i, share) {
        const Pack in = x[i], gain = load_or(scale, i - share.origin, 1.0f),
                   shift = load_or(bias, i - share.origin, 0.0f);
        STORE(y[i], j, deviation_of(in.at[j], s) * s.scale * gain.at[j] + shift.at[j]);
    }
}

KERNEL void layernorm_backward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Pack *RESTRICT x,
                               GLOBAL const Statistics *RESTRICT statistics, GLOBAL const Pack *RESTRICT scale, int rms,
                               GLOBAL const Pack *RESTRICT dy, GLOBAL Pack *RESTRICT dx) {
    SHARED float scratch[SCRATCH_SIZE];
    const Share share = share_of(sweep);
    const Statistics s = statistics[share.channel];
    float sum = 0.0f, products = 0.0f;
    FOR_SHARE (i, share) {
        const Pack in = x[i], out = dy[i], gain = load_or(scale, i - share.origin, 1.0f);
        FOR_PACK (j) {
            const float gradient = out.at[j] * gain.at[j], normal = deviation_of(in.at[j], s) * s.scale;
            {
                ANY_ORDER
                sum += gradient;
                products += gradient * normal;
            }
        }
    }
    sum = team_sum(sum, share, scratch);
    products = team_sum(products, share, scratch);
    const float count = (float)(share.part_size * PACK), mean_gradient = rms ? 0.0f : sum / count,
                mean_product = products / count;
    FOR_SHARE (i, share) {
        const Pack in = x[i], out = dy[i], gain = load_or(scale, i - share.origin, 1.0f);
        STORE(dx[i], j,
              s.scale * (rounded_product(out.at[j], gain.at[j]) - mean_gradient -
                         deviation_of(in.at[j], s) * s.scale * mean_product));
    }
}

// Partial sums of the gradients of the scale and the bias. This sweeps by column.
KERNEL void parameter_parts(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Pack *RESTRICT x,
                            GLOBAL const Statistics *RESTRICT statistics, GLOBAL const Pack *RESTRICT dy,
                            GLOBAL float *RESTRICT scale_parts, GLOBAL float *RESTRICT bias_parts) {
    SHARED float scratch[SCRATCH_SIZE];
    const Share share = share_of(sweep);
    float products[TEAM_CHANNELS] = {0.0f}, sums[TEAM_CHANNELS] = {0.0f};
    for (int row = share.outer_begin; row < share.outer_end; row += share.outer_step) {
        const int i = row * share.outer_stride + share.origin;
        const Statistics s = statistics[row];
        const Pack in = x[i], gradient = dy[i];
        FOR_CHANNELS (n, c, share) {
            products[n] += gradient.at[n] * (deviation_of(in.at[n], s) * s.scale);
            sums[n] += gradient.at[n];
        }
    }
    store_sums(scale_parts, products, share, scratch);
    store_sums(bias_parts, sums, share, scratch);
}

// The mean and the variance of a team's elements, for batch, layer and group normalization.

// The mean is held as center + offset, with a small offset: one float has too few digits where the mean is large.
typedef struct {
    float center, offset, scale;
} Statistics;

typedef struct {
    float count, center, offset, squares; // squares is the sum of the squared deviations from the mean
} Moments;

FUNCTION float deviation_of(float x, Statistics s) { return x - s.center - s.offset; }

// a · b, which the compiler cannot fuse into a following subtraction. A backward pass subtracts the mean of dy · gain
// from each dy · gain. Both must be rounded alike, or the norm of a single value gets a gradient that is not exactly 0.
FUNCTION float rounded_product(float a, float b) { return fma(a, b, 0.0f); }

// The moments of each of the team's channels. The first pass finds a center near the mean. The second, which reads from
// cache, sums the deviations from that center. If not `centered`, the mean is taken to be 0.
FUNCTION void measure(Moments *moments, GLOBAL const Pack *x, bool centered, Share share,
                      SHARED_POINTER float *scratch) {
    const float count = (float)(share.part_size * (PACK / TEAM_CHANNELS));
    float centers[TEAM_CHANNELS] = {0.0f}, deviations[TEAM_CHANNELS] = {0.0f}, squares[TEAM_CHANNELS] = {0.0f};
    FOR_SHARE (i, share) {
        ANY_ORDER
        const Pack in = x[i];
        FOR_PACK (j)
            centers[j % TEAM_CHANNELS] += in.at[j];
    }
    team_sums(centers, share, scratch);
    FOR_CHANNELS (n, c, share)
        centers[n] = centered ? centers[n] / count : 0.0f;
    FOR_SHARE (i, share) {
        const Pack in = x[i];
        FOR_PACK (j) {
            const float deviation = in.at[j] - centers[j % TEAM_CHANNELS];
            {
                ANY_ORDER
                deviations[j % TEAM_CHANNELS] += deviation;
                squares[j % TEAM_CHANNELS] += deviation * deviation;
            }
        }
    }
    team_sums(deviations, share, scratch);
    team_sums(squares, share, scratch);
    FOR_CHANNELS (n, c, share) {
        const float offset = centered ? deviations[n] / count : 0.0f;
        const Moments found = {count, centers[n], offset, at_least(squares[n] - count * offset * offset, 0.0f)};
        moments[n] = found;
    }
}

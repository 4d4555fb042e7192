// The mean and the variance of a team's elements, for batch norm and layer norm.

// The mean is held as center + offset, with a small offset: one float has too few digits where the mean is large.
typedef struct {
    float center, offset, scale;
} Statistics;

typedef struct {
    float count, center, offset, squares; // squares is the sum of the squared deviations from the mean
} Moments;

FUNCTION float deviation_of(float x, Statistics s) { return x - s.center - s.offset; }

// The first pass finds a center, and the second, which reads from cache, measures from there. If not `centered`, the
// mean is taken to be 0.
FUNCTION Moments moments_of(GLOBAL const Pack *x, bool centered, Share share, SHARED_POINTER float *scratch) {
    const float count = (float)(share.part_size * PACK);
    float sum = 0.0f, deviations = 0.0f, squares = 0.0f;
    FOR_SHARE (i, share) {
        ANY_ORDER
        const Pack in = x[i];
        FOR_PACK (j)
            sum += in.at[j];
    }
    sum = team_sum(sum, share, scratch);
    const float center = centered ? sum / count : 0.0f;
    FOR_SHARE (i, share) {
        const Pack in = x[i];
        FOR_PACK (j) {
            const float deviation = in.at[j] - center;
            {
                ANY_ORDER
                deviations += deviation;
                squares += deviation * deviation;
            }
        }
    }
    deviations = team_sum(deviations, share, scratch);
    squares = team_sum(squares, share, scratch);
    const float offset = centered ? deviations / count : 0.0f;
    const Moments moments = {count, center, offset, at_least(squares - count * offset * offset, 0.0f)};
    return moments;
}

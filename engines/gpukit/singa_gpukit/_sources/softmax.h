// The normalizer of a row's softmax: log p = x - peak - log_total.

typedef struct {
    float peak, log_total;
} Normalizer;

FUNCTION Normalizer normalizer_of(GLOBAL const float *x, Share share, SHARED_POINTER float *scratch) {
    float peak = -INFINITY, total = 0.0f, lost = 0.0f;
    FOR_SHARE (i, share)
        peak = fmax(peak, x[i]);
    peak = team_max(peak, share, scratch);
    FOR_SHARE (i, share) { // Kahan summation, or many tiny terms would be lost beside the peak's 1
        const float term = exp(x[i] - peak) - lost, sum = total + term;
        lost = sum - total - term;
        total = sum;
    }
    const Normalizer normalizer = {peak, log(team_sum(total, share, scratch))};
    return normalizer;
}

FUNCTION float log_probability(float x, Normalizer normalizer) { return x - normalizer.peak - normalizer.log_total; }

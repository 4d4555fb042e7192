/* Local response normalisation. Nothing is saved: the backward pass recomputes the sums.

   The values to sum over neighbouring channels are copied into a strip, with `reach` zeros on both sides of each pixel.
   A window's sum is then a few shifted loads, with no test for the edges. */
#include "api/rows.h"
#include "runtime/double_math.h"
#include "runtime/ranges.h"

enum { STRIP_FLOATS = 2048 };

typedef struct {
    lrn_plan plan;
    int64_t pitch, strip_pixels, strip_floats;
    const float *x, *dy;
    float *output;
} lrn;

INLINE float *in_strip(const lrn *n, float *strip, int64_t pixel, int64_t channel) {
    return strip + n->plan.reach + pixel * n->pitch + channel;
}

INLINE vec window_sum(const lrn *n, const float *middle) {
    vec sum = vec_load(middle);
    for (int64_t i = 1; i <= n->plan.reach; i++)
        sum += vec_load(middle - i) + vec_load(middle + i);
    return sum;
}

/* base^-beta. */
INLINE vec inverse_power(const lrn *n, vec base) {
    if (n->plan.beta == 0.75f) { /* the value that nearly every net uses */
        vec root = vec_sqrt(base);
        return 1 / (root * vec_sqrt(root));
    }
    return n->plan.beta == 0 ? vec_splat(1) : power_in_double(base, vec_splat(-n->plan.beta));
}

/* Handles one strip of pixels, which starts at element `start`. */
static void run_strip(const lrn *n, int64_t start, int64_t pixels, float *squares, float *cross_terms) {
    int64_t channels = n->plan.channels;
    for (int64_t i = 0; i < pixels; i++)
        for (int64_t c = 0; c < channels; c += LANES) {
            vec x = vec_load_first(n->x + start + i * channels + c, channels - c);
            vec_store(in_strip(n, squares, i, c), x * x);
        }
    for (int64_t i = 0; i < pixels; i++)
        for (int64_t c = 0; c < channels; c += LANES) {
            int64_t at = start + i * channels + c, count = channels - c;
            vec base = n->plan.k + n->plan.weight * window_sum(n, in_strip(n, squares, i, c));
            vec direct = vec_load_first((n->dy ? n->dy : n->x) + at, count) * inverse_power(n, base);
            vec_store_first(n->output + at, direct, count);
            if (n->dy)
                vec_store_first(in_strip(n, cross_terms, i, c), direct * (vec_load_first(n->x + at, count) / base),
                                count);
        }
    float factor = 2 * n->plan.weight * n->plan.beta;
    for (int64_t i = 0; n->dy && i < pixels; i++)
        for (int64_t c = 0; c < channels; c += LANES) {
            int64_t at = start + i * channels + c, count = channels - c;
            vec cross_gradient =
                factor * vec_load_first(n->x + at, count) * window_sum(n, in_strip(n, cross_terms, i, c));
            vec_store_first(n->output + at, vec_load_first(n->output + at, count) - cross_gradient, count);
        }
}

static void run_pixels(const void *context, range pixels, void *scratch) {
    const lrn n = *(const lrn *)context;
    float *strips = memset(scratch, 0, 2 * sizeof(float) * n.strip_floats);
    for (int64_t i = pixels.begin; i < pixels.end; i += n.strip_pixels)
        run_strip(&n, i * n.plan.channels, min64(n.strip_pixels, pixels.end - i), strips, strips + n.strip_floats);
}

/* Runs the forward pass if dy is NULL, and otherwise the backward pass. */
static status run(const lrn_plan *plan, const float *x, const float *dy, float *output) {
    int64_t pitch = round_up(plan->channels, LANES) + plan->reach, strip_pixels = ceil_div(STRIP_FLOATS, pitch);
    lrn n = {*plan, pitch, strip_pixels, plan->reach + strip_pixels * pitch, x, dy, output};
    return parallel_ranges(plan->pixels, 1, 3 * (double)pitch, run_pixels, &n, 2 * sizeof(float) * n.strip_floats);
}

status lrn_forward(const lrn_plan *plan, const float *x, float *y) { return run(plan, x, NULL, y); }

status lrn_backward(const lrn_plan *plan, const float *x, const float *dy, float *dx) { return run(plan, x, dy, dx); }

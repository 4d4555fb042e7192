#include "runtime/ranges.h"
#include "tensor/philox.h"

enum { CHUNK = 1024 };

typedef struct {
    random_draw draw;
    random_distribution distribution;
    double a, b;
    float *y;
} filling;

/* Scales the top 24 bits of each word to [0, 1), or to [-½, ½) if they were shifted down as signed numbers. */
INLINE vec fraction(ivec top_bits) { return __builtin_convertvector(top_bits, vec) * 0x1p-24f; }

INLINE vec unit(uvec words) { return fraction((ivec)(words >> 8)); }

/* sin(2π · turns) for |turns| <= ½, by its series. */
INLINE dvec sine_of_turns(dvec turns) {
    dvec angle = 2 * M_PI * turns, series = dvec_splat(1);
    UNROLL
    for (int n = 22; n > 0; n -= 2)
        series = dvec_fma(angle * angle * (-1. / (n * (n + 1))), series, dvec_splat(1));
    return angle * series;
}

/* The Box-Muller transform. Both lanes of a pair use the same two words, and an extra quarter turn gives one lane the
   cosine in place of the sine. */
INLINE vec gaussian(uvec words) {
    qvec first = (qvec)words & UINT32_MAX, second = (qvec)words >> 32;
    vec radius = vec_sqrt(-2 * in_double(dvec_log, 1 - unit((uvec)(first | first << 32))));
    uvec phase = (uvec)(second | second << 32) + (uvec)((qvec){0} + (1u << 30));
    return radius * in_double(sine_of_turns, fraction((ivec)phase >> 8));
}

INLINE vec sample(const filling *f, uvec words) {
    wide_vec u = widen(f->distribution == RANDOM_GAUSSIAN ? gaussian(words) : unit(words));
    if (f->distribution == RANDOM_BERNOULLI) {
        qvec one = (qvec)dvec_splat(1);
        return narrow((dvec)((qvec)(u.low < f->a) & one), (dvec)((qvec)(u.high < f->a) & one));
    }
    double spread = f->distribution == RANDOM_GAUSSIAN ? f->b : f->b - f->a;
    return narrow(f->a + spread * u.low, f->a + spread * u.high);
}

static void fill_range(const void *context, range r, void *scratch) {
    const filling f = *(const filling *)context;
    for (int64_t first = r.begin; first < r.end; first += CHUNK) {
        int64_t count = min64(CHUNK, r.end - first);
        const float *words = philox_words(f.draw, first, round_up(count, 2), scratch);
        for (int64_t i = 0; i < count; i += LANES)
            vec_store_first(f.y + first + i, sample(&f, (uvec)vec_load(words + i)), count - i);
    }
}

status random_fill(random_draw draw, random_distribution distribution, double a, double b, int64_t size, float *y) {
    filling f = {draw, distribution, a, b, y};
    double cycles = distribution == RANDOM_GAUSSIAN ? 10 : 2;
    return parallel_ranges(size, PHILOX_BATCH, cycles, fill_range, &f, sizeof(float) * philox_buffer_floats(CHUNK));
}

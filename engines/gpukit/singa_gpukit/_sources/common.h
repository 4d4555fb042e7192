// What every program starts with. Indices are ints: the host declines arrays that are too large for them.

// The elements of [0, count) that fall to this work-item, when each work-group takes `span` of them.
#define FOR_SPAN(i, count, span) \
    for (int i = GROUP_ID * span + ITEM_ID, end_ = min((count), (GROUP_ID + 1) * span); i < end_; i += GROUP)

#define FOR_EACH(i, count) FOR_SPAN (i, count, SPAN)

// For jobs of few elements that each take long: they are spread over as many work-groups as can be.
#define THIN_SPAN               256
#define FOR_EACH_THIN(i, count) FOR_SPAN (i, count, THIN_SPAN)

// A size, with the constants that divide by it in one multiplication. GPUs have no instruction for integer division.
typedef struct {
    int size;
    uint magic, shift;
} Divisor;

// n / d.size, for n >= 0.
FUNCTION int quotient(int n, Divisor d) { return (int)((mul_hi((uint)n, d.magic) + (uint)n) >> d.shift); }

// Removes the last digit from the mixed-radix number *n, and returns it.
FUNCTION int take_digit(int *n, Divisor radix) {
    int rest = quotient(*n, radix), digit = *n - rest * radix.size;
    *n = rest;
    return digit;
}

// `value`, times `slope` where `sign` is not positive. A slope of 0 gives 0 even for infinity, and 1 changes nothing.
FUNCTION float gated(float value, float sign, float slope) {
    return sign <= 0.0f ? (slope == 0.0f ? 0.0f : slope * value) : value;
}

FUNCTION float rectified(float x, float slope) { return gated(x, x, slope); }

FUNCTION float sign_of(float x) { return x > 0.0f ? 1.0f : x < 0.0f ? -1.0f : fabs(x); }

FUNCTION float sigmoid(float x) { return 1.0f / (1.0f + exp(-x)); }

// Unlike fmax and clamp, these two let a NaN in x through.
FUNCTION float at_least(float x, float low) { return x < low ? low : x; }
FUNCTION float at_most(float x, float high) { return x > high ? high : x; }

// NumPy's maximum and minimum: a NaN on either side comes through.
FUNCTION float larger(float a, float b) { return a > b || a != a ? a : b; }
FUNCTION float smaller(float a, float b) { return a < b || a != a ? a : b; }

// What every program starts with. Indices are ints: the host declines arrays that are too large for them.

// The elements of [0, count) that fall to this work-item, when each work-group takes `span` of them.
#define FOR_SPAN(i, count, span) \
    for (int i = GROUP_ID * span + ITEM_ID, end_ = min((count), (GROUP_ID + 1) * span); i < end_; i += GROUP)

#define FOR_EACH(i, count) FOR_SPAN (i, count, SPAN)

// For few elements that each take long. A short span spreads them over more work-groups.
#define THIN_SPAN               256
#define FOR_EACH_THIN(i, count) FOR_SPAN (i, count, THIN_SPAN)

// Neighbouring floats that move between memory and registers in one instruction. A GPU needs that to keep enough bytes
// in flight. The host builds a program with a PACK of 4 where the sizes allow.
typedef struct ALIGNED(4 * PACK) {
    float at[PACK];
} Pack;

// One pack keeps enough bytes in flight, so unrolling a loop over packs would only cost registers.
#if PACK > 1
#define ROLLED_IF_PACKED ROLLED
#else
#define ROLLED_IF_PACKED
#endif

// As FOR_EACH, for the packs of `count` floats.
#define FOR_PACKS(i, count) \
    ROLLED_IF_PACKED        \
    FOR_SPAN (i, (count) / PACK, (SPAN / PACK))

#define FOR_PACK(j) \
    UNROLL          \
    for (int j = 0; j < PACK; j++)

// Writes a whole pack, whose float number j is `value`.
#define STORE(target, j, value)    \
    do {                           \
        Pack pack_;                \
        FOR_PACK (j)               \
            pack_.at[j] = (value); \
        target = pack_;            \
    } while (0)

FUNCTION Pack pack_of(float value) {
    Pack pack;
    FOR_PACK (j)
        pack.at[j] = value;
    return pack;
}

// array[i], or a pack of `absent` if the array is null.
FUNCTION Pack load_or(GLOBAL const Pack *array, int i, float absent) {
    Pack pack = pack_of(absent);
    if (array)
        pack = array[i];
    return pack;
}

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

#include "arrays/map_functions.h"

#include "runtime/special_functions.h"

INLINE vec on_vectors(map_function function, vec a, vec b, vec c) {
    switch (function) {
    case MAP_NEGATIVE:
        return -a;
    case MAP_ABS:
        return vec_abs(a);
    case MAP_SIGN:
        return vec_sign(a);
    case MAP_SIGNBIT:
        return vec_indicator((ivec)a < 0);
    case MAP_FLOOR:
        return vec_floor(a);
    case MAP_CEIL:
        return -vec_floor(-a);
    case MAP_ROUND:
        return vec_round(a);
    case MAP_TRUNC:
        return vec_copysign(vec_floor(vec_abs(a)), a);
    case MAP_SQRT:
        return vec_sqrt(a);
    case MAP_ADD:
        return a + b;
    case MAP_SUBTRACT:
        return a - b;
    case MAP_MULTIPLY:
        return a * b;
    case MAP_DIVIDE:
        return a / b;
    case MAP_MAXIMUM:
        return vec_max(a, b);
    case MAP_MINIMUM:
        return vec_min(a, b);
    case MAP_COPYSIGN:
        return vec_copysign(a, b);
    case MAP_LESS:
        return vec_indicator(a < b);
    case MAP_LESS_EQUAL:
        return vec_indicator(a <= b);
    case MAP_EQUAL:
        return vec_indicator(a == b);
    case MAP_NOT_EQUAL:
        return vec_indicator(a != b);
    case MAP_WHERE:
        return vec_select(a != 0, b, c);
    case MAP_EXP:
        return vec_exp(a);
    case MAP_EXPM1:
        return vec_expm1(a);
    case MAP_LOG:
        return vec_log(a);
    case MAP_LOG1P:
        return vec_log1p(a);
    case MAP_ERF:
        return vec_erf(a);
    case MAP_SIGMOID:
        return vec_sigmoid(a);
    case MAP_SIN:
        return vec_sine(a, false);
    case MAP_COS:
        return vec_sine(a, true);
    case MAP_TANH:
        return vec_tanh(a);
    case MAP_POW:
        return vec_pow(a, b);
    default:
        return a;
    }
}

/* Python's a % b, which has the sign of b. */
static float modulo(float a, float b) {
    float rest = fmodf(a, b);
    return rest == 0 ? copysignf(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

/* Python's a // b. Flooring a / b would be one too high where the division rounds up to a whole number. */
static float floor_divide(float a, float b) {
    if (b == 0)
        return a / b;
    float rest = fmodf(a, b);
    float nearly_whole = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    float below = floorf(nearly_whole);
    return nearly_whole == 0 ? copysignf(0, a / b) : nearly_whole - below > 0.5f ? below + 1 : below;
}

static float on_numbers(map_function function, float a, float b) {
    switch (function) {
    case MAP_TAN:
        return tanf(a);
    case MAP_ASIN:
        return asinf(a);
    case MAP_ACOS:
        return acosf(a);
    case MAP_ATAN:
        return atanf(a);
    case MAP_SINH:
        return sinhf(a);
    case MAP_COSH:
        return coshf(a);
    case MAP_ASINH:
        return asinhf(a);
    case MAP_ACOSH:
        return acoshf(a);
    case MAP_ATANH:
        return atanhf(a);
    case MAP_FLOOR_DIVIDE:
        return floor_divide(a, b);
    case MAP_REMAINDER:
        return modulo(a, b);
    case MAP_ATAN2:
        return atan2f(a, b);
    case MAP_HYPOT:
        return hypotf(a, b);
    default:
        return nextafterf(a, b);
    }
}

/* `function` must be a constant, so that the switch in on_vectors folds away. */
INLINE void on_groups(map_function function, int64_t count, map_operand a, map_operand b, map_operand c, float *y) {
    for (float *end = y + count; y < end; y += MAP_GROUP, a.data += a.step, b.data += b.step, c.data += c.step) {
        UNROLL
        for (int i = 0; i < MAP_GROUP; i += LANES)
            vec_store(y + i, on_vectors(function, vec_load(a.data + i), vec_load(b.data + i), vec_load(c.data + i)));
    }
}

void map_apply(map_function function, int64_t count, const map_operand *a, const map_operand *b, const map_operand *c,
               float *y) {
    UNROLL
    for (int each = MAP_POSITIVE; each <= MAP_POW; each++)
        if (function == (map_function)each) {
            on_groups((map_function)each, count, *a, *b, *c, y);
            return;
        }
    for (int64_t i = 0; i < count; i++)
        y[i] = on_numbers(function, a->data[a->step ? i : 0], b->data[b->step ? i : 0]);
}

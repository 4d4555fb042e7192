#include "api/tensor.h"
#include "runtime/float_mode.h"
#include "runtime/ranges.h"
#include "runtime/special_functions.h"

typedef struct {
    elementwise_op op;
    int64_t cols;
    const float *a, *b;
    int64_t b_row_stride, b_col_stride;
    float alpha, beta;
    float *y;
} operation;

INLINE vec apply(elementwise_op op, vec a, vec b, float alpha, float beta) {
    switch (op) {
    case OP_ABS:
        return vec_abs(a);
    case OP_EXP:
        return in_double(dvec_exp, a);
    case OP_LOG:
        return in_double(dvec_log, a);
    case OP_SIGMOID:
        return in_double(dvec_sigmoid, a);
    case OP_SIGN:
        return vec_sign(a);
    case OP_SQRT:
        return vec_sqrt(a);
    case OP_SQUARE:
        return a * a;
    case OP_TANH:
        return vec_copysign(in_double(dvec_tanh, a), a);
    case OP_CLAMP:
        return vec_min(vec_max(a, vec_splat(alpha)), vec_splat(beta));
    case OP_ADD:
        return a + b;
    case OP_SUB:
        return a - b;
    case OP_RSUB:
        return b - a;
    case OP_MUL:
        return a * b;
    case OP_DIV:
        return a / b;
    case OP_RDIV:
        return b / a;
    case OP_POW:
        return vec_pow(a, b);
    case OP_LT:
        return vec_indicator(a < b);
    case OP_LE:
        return vec_indicator(a <= b);
    case OP_GT:
        return vec_indicator(a > b);
    case OP_GE:
        return vec_indicator(a >= b);
    case OP_AXPBY:
        return alpha * a + beta * b;
    }
    __builtin_unreachable();
}

/* `op` is a constant. */
INLINE void apply_range(elementwise_op op, const operation *o, range r) {
    for (int64_t row = r.begin / o->cols; row * o->cols < r.end; row++) {
        int64_t start = row * o->cols, end = min64(o->cols, r.end - start);
        const float *b = o->b + row * o->b_row_stride;
        vec repeated = vec_splat(*b);
        for (int64_t j = max64(r.begin - start, 0); j < end; j += LANES) {
            vec a = vec_load_first(o->a + start + j, end - j);
            vec y = apply(op, a, o->b_col_stride ? vec_load_first(b + j, end - j) : repeated, o->alpha, o->beta);
            vec_store_first(o->y + start + j, y, end - j);
        }
    }
}

/* Kept out of line, so that no arithmetic can move across the changes of mode around it. */
__attribute__((noinline)) static void dispatch_range(const operation *shared, range r) {
    const operation o = *shared;
    UNROLL
    for (int op = OP_ABS; op <= OP_AXPBY; op++)
        if (o.op == (elementwise_op)op)
            apply_range((elementwise_op)op, &o, r);
}

static void run_range(const void *context, range r, UNUSED void *scratch) {
    set_float_mode(IEEE_FLOAT_MODE);
    dispatch_range(context, r);
    set_float_mode(KERNEL_FLOAT_MODE);
}

status elementwise(elementwise_op op, int64_t rows, int64_t cols, const float *a, const float *b, int64_t b_row_stride,
                   int64_t b_col_stride, float alpha, float beta, float *y) {
    operation o = {op, cols, a, b ? b : &beta, b_row_stride, b_col_stride, alpha, beta, y};
    bool is_slow = op == OP_EXP || op == OP_LOG || op == OP_SIGMOID || op == OP_TANH || op == OP_POW;
    return parallel_ranges(rows * cols, LINE_FLOATS, is_slow ? 4 : 0.4, run_range, &o, 0);
}

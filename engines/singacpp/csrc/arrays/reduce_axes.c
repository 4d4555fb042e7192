/* Vectors lie along the axis with the smallest stride, whether it is reduced or kept. A few elements at a time are
   combined in single precision, and those results in double. A long reduction is cut into pieces by its shape alone, so
   the bits do not depend on the number of threads. */
#include "arrays/cursor.h"
#include "runtime/double_math.h"
#include "runtime/ranges.h"
#include "runtime/workspace.h"

#include <stdlib.h>

enum {
    CHAINS = 4,                  /* independent results, which hide the latency of an addition */
    CHUNK = 16 * CHAINS * LANES, /* elements of a run that are combined in single precision */
    ROWS = 8,                    /* rows of a column that are combined in single precision */
    BAND = 1024,                 /* columns whose totals stay in L1 */
    PIECE_FLOATS = 32 * 1024,
    MIN_PIECE_ROWS = 128,
};

typedef struct {
    const reduction_plan *plan;
    const float *x;
    float *y;
    bool along;              /* whether vectors lie along a reduced axis */
    int64_t outputs, length; /* how many results there are, and how many elements go into each */
    int64_t groups, pieces;  /* a work item is one piece of one group; a group is an output, or a band of them */
    double *partials;        /* [pieces][outputs], if there are several pieces */
} reduction;

/* In the inlined functions of this file, `op` must be a constant. */
INLINE float identity(reduction_op op) { return op == REDUCTION_SUM ? 0 : op == REDUCTION_MAX ? -INFINITY : INFINITY; }

INLINE vec combine(reduction_op op, vec a, vec b) {
    return op == REDUCTION_SUM ? a + b : op == REDUCTION_MAX ? vec_max(a, b) : vec_min(a, b);
}

INLINE double combine_numbers(reduction_op op, double a, double b) {
    double chosen = op == REDUCTION_MAX ? (a > b ? a : b) : (a < b ? a : b);
    return op == REDUCTION_SUM ? a + b : __builtin_expect(a != a, 0) ? a : chosen;
}

INLINE dvec combine_doubles(reduction_op op, dvec a, dvec b) {
    return op == REDUCTION_SUM ? a + b : dvec_select((qvec)((op == REDUCTION_MAX ? a > b : a < b) | (a != a)), a, b);
}

INLINE float combine_lanes(reduction_op op, vec v) {
    UNROLL
    for (int half = LANES / 2; half > 0; half /= 2)
        v = combine(op, v, vec_swap_lanes(v, half));
    return v[0];
}

INLINE vec load(reduction_op op, const float *x, int64_t stride, int64_t count) {
    if (stride == 1)
        return vec_load_padded(x, count, identity(op));
    vec v = vec_splat(identity(op));
    UNROLL
    for (int i = 0; i < LANES; i++)
        if (i < count)
            v[i] = x[i * stride];
    return v;
}

INLINE float reduce_run(reduction_op op, const float *x, int64_t stride, int64_t count) {
    if (count < LANES) {
        double total = *x;
        for (int64_t i = 1; i < count; i++)
            total = combine_numbers(op, total, x[i * stride]);
        return (float)total;
    }
    vec chains[CHAINS];
    UNROLL
    for (int k = 0; k < CHAINS; k++)
        chains[k] = vec_splat(identity(op));
    int64_t i = 0;
    for (; stride == 1 && i + CHAINS * LANES <= count; i += CHAINS * LANES) {
        UNROLL
        for (int k = 0; k < CHAINS; k++)
            chains[k] = combine(op, chains[k], vec_load(x + i + k * LANES));
    }
    vec all = combine(op, combine(op, chains[0], chains[1]), combine(op, chains[2], chains[3]));
    for (; i < count; i += LANES)
        all = combine(op, all, load(op, x + i * stride, stride, count - i));
    return combine_lanes(op, all);
}

INLINE void store(const reduction *r, int64_t piece, int64_t output, double total) {
    if (r->partials)
        r->partials[piece * r->outputs + output] = total;
    else
        r->y[output] = (float)total;
}

/* Reduces one piece of each of some outputs, with vectors along the reduced axis. */
INLINE void reduce_along(reduction_op op, const reduction *r, int64_t piece, range outputs) {
    const walk *reduced = &r->plan->reduced;
    range elements = split_range(r->length, CHUNK, r->pieces, piece);
    cursor kept, c;
    cursor_start(&kept, &r->plan->kept, outputs.begin);
    for (int64_t output = outputs.begin; output < outputs.end; output++, cursor_advance(&kept, 0, 1)) {
        if (reduced->depth == 1 && r->length <= CHUNK) { /* short rows cannot afford the bookkeeping below */
            r->y[output] = reduce_run(op, r->x + kept.offset, reduced->loops[0].stride, r->length);
            continue;
        }
        double total = identity(op);
        cursor_start(&c, reduced, elements.begin);
        for (int64_t left = elements.end - elements.begin, count; left > 0; left -= count) {
            count = min64(min64(left, CHUNK), cursor_run(&c));
            const float *x = r->x + kept.offset + c.offset;
            total = combine_numbers(op, total, reduce_run(op, x, reduced->loops[0].stride, count));
            cursor_advance(&c, 0, count);
        }
        store(r, piece, output, total);
    }
}

/* Combines up to ROWS rows of a band into its totals. */
INLINE void add_rows(reduction_op op, const float *const *rows, int64_t count, int64_t stride, int64_t cols,
                     wide_vec *totals) {
    for (int64_t j = 0; j < cols; j += LANES, totals++) {
        vec v = load(op, rows[0] + j * stride, stride, cols - j);
        for (int64_t i = 1; i < count; i++)
            v = combine(op, v, load(op, rows[i] + j * stride, stride, cols - j));
        wide_vec w = widen(v);
        *totals = (wide_vec){combine_doubles(op, totals->low, w.low), combine_doubles(op, totals->high, w.high)};
    }
}

/* Reduces one piece of each of some bands of outputs, with vectors along the kept axis. */
INLINE void reduce_across(reduction_op op, const reduction *r, int64_t piece, range bands) {
    loop across = r->plan->kept.loops[0];
    range elements = split_range(r->length, ROWS, r->pieces, piece);
    for (int64_t band = bands.begin; band < bands.end; band++) {
        int64_t line = band, col = next_digit(&line, ceil_div(across.size, BAND)) * BAND;
        int64_t cols = min64(BAND, across.size - col), first = line * across.size + col;
        wide_vec totals[BAND / LANES];
        for (int64_t j = 0; j < cols; j += LANES)
            totals[j / LANES] = widen(vec_splat(identity(op)));
        cursor kept, c;
        cursor_start(&kept, &r->plan->kept, first);
        cursor_start(&c, &r->plan->reduced, elements.begin);
        for (int64_t left = elements.end - elements.begin; left > 0; left -= ROWS) {
            const float *rows[ROWS];
            for (int64_t i = 0, count = min64(left, ROWS); i < count;) {
                int64_t run = min64(count - i, cursor_run(&c));
                for (int64_t k = 0; k < run; k++)
                    rows[i++] = r->x + kept.offset + c.offset + k * c.walk->loops[0].stride;
                cursor_advance(&c, 0, run);
            }
            if (left >= ROWS && across.stride == 1)
                add_rows(op, rows, ROWS, 1, cols, totals);
            else
                add_rows(op, rows, min64(left, ROWS), across.stride, cols, totals);
        }
        if (r->partials)
            memcpy(r->partials + piece * r->outputs + first, totals, cols * sizeof(double));
        else
            for (int64_t j = 0; j < cols; j += LANES)
                vec_store_first(r->y + first + j, narrow(totals[j / LANES].low, totals[j / LANES].high), cols - j);
    }
}

static void reduce_items(const void *context, range items, UNUSED void *scratch) {
    const reduction *r = context;
    for (int64_t piece = items.begin / r->groups; piece * r->groups < items.end; piece++) {
        range groups = {max64(0, items.begin - piece * r->groups), min64(r->groups, items.end - piece * r->groups)};
        UNROLL
        for (int op = REDUCTION_SUM; op <= REDUCTION_MIN; op++) {
            if (r->plan->op == (reduction_op)op && r->along)
                reduce_along((reduction_op)op, r, piece, groups);
            else if (r->plan->op == (reduction_op)op)
                reduce_across((reduction_op)op, r, piece, groups);
        }
    }
}

static void join_pieces(const void *context, range outputs, UNUSED void *scratch) {
    const reduction r = *(const reduction *)context;
    for (int64_t piece = 1; piece < r.pieces; piece++)
        for (int64_t i = outputs.begin; i < outputs.end; i++)
            r.partials[i] = combine_numbers(r.plan->op, r.partials[i], r.partials[piece * r.outputs + i]);
    for (int64_t i = outputs.begin; i < outputs.end; i++)
        r.y[i] = (float)r.partials[i];
}

/* Ranks loops for vectorising. A single element leaves lanes idle, and any stride but 1 needs a gather. */
static int64_t vectorising_cost(loop l) { return l.size == 1 ? INT64_MAX : l.stride == 1 ? 0 : 1 + llabs(l.stride); }

status reduce_axes(const reduction_plan *p, const float *x, float *y) {
    loop across = p->kept.loops[0];
    reduction r = {p, x, y, .outputs = walk_length(&p->kept), .length = walk_length(&p->reduced)};
    r.along = vectorising_cost(p->reduced.loops[0]) < vectorising_cost(across);
    r.groups = r.along ? r.outputs : r.outputs / across.size * ceil_div(across.size, BAND);
    r.pieces = ceil_div(r.length, max64(MIN_PIECE_ROWS, PIECE_FLOATS / (r.along ? 1 : across.size)));
    if (r.pieces > 1 && !(r.partials = workspace_acquire(sizeof(double) * r.pieces * r.outputs)))
        return STATUS_NO_MEMORY;
    int64_t items = r.groups * r.pieces;
    status result = parallel_ranges(items, 1, 20 + 0.3 * r.outputs * r.length / items, reduce_items, &r, 0);
    if (result == STATUS_OK && r.partials)
        result = parallel_ranges(r.outputs, LINE_FLOATS, (double)r.pieces, join_pieces, &r, 0);
    workspace_release(r.partials);
    return result;
}

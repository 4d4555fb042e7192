/* A sum that is too long for one task is cut into pieces, whose partial sums are then added in order. */
#include "api/tensor.h"
#include "runtime/double_math.h"
#include "runtime/ranges.h"
#include "runtime/workspace.h"

enum { PIECE_FLOATS = 16384, BAND_COLS = 512, PIECE_ROWS = 64 };

typedef struct {
    reduce_op op;
    int64_t rows, cols, stride, pieces;
    const float *x;
    float *y;
    double *partials; /* [pieces][partial_stride] */
    int64_t sums, partial_stride;
} reduction;

INLINE void add_terms(reduce_op op, wide_vec *sum, const float *x, int64_t count) {
    vec v = vec_load_first(x, count);
    if (op == REDUCE_SQUARE_SUM)
        wide_add_product(sum, v, v);
    else
        wide_add(sum, op == REDUCE_ABS_SUM ? vec_abs(v) : v);
}

static void sum_row_pieces(const void *context, range items, UNUSED void *scratch) {
    const reduction r = *(const reduction *)context;
    for (int64_t item = items.begin; item < items.end; item++) {
        int64_t row = item / r.pieces, piece = item % r.pieces;
        const float *x = r.x + row * r.stride + piece * PIECE_FLOATS;
        int64_t count = min64(PIECE_FLOATS, r.cols - piece * PIECE_FLOATS), j = 0;
        wide_vec even = {0}, odd = {0}; /* two chains hide the adder's latency */
        for (; j + 2 * LANES <= count; j += 2 * LANES) {
            add_terms(r.op, &even, x + j, LANES);
            add_terms(r.op, &odd, x + j + LANES, LANES);
        }
        for (; j < count; j += LANES)
            add_terms(r.op, &even, x + j, count - j);
        r.partials[piece * r.partial_stride + row] = wide_total((wide_vec){even.low + odd.low, even.high + odd.high});
    }
}

/* An item is a piece of the rows, in a band of columns whose sums stay in L1. */
static void sum_column_pieces(const void *context, range items, UNUSED void *scratch) {
    enum { ROWS = 4 };
    const reduction r = *(const reduction *)context;
    int64_t bands = ceil_div(r.cols, BAND_COLS);
    for (int64_t item = items.begin; item < items.end; item++) {
        int64_t piece = item / bands, first = item % bands * BAND_COLS, cols = min64(BAND_COLS, r.cols - first);
        wide_vec *sums = (wide_vec *)(r.partials + piece * r.partial_stride + first);
        memset(sums, 0, ceil_div(cols, LANES) * sizeof *sums);
        range rows = split_range(r.rows, ROWS, r.pieces, piece);
        for (int64_t top = rows.begin; top < rows.end; top += ROWS)
            for (int64_t j = 0; j < cols; j += LANES) {
                wide_vec sum = sums[j / LANES];
                for (int64_t row = top; row < min64(top + ROWS, rows.end); row++)
                    add_terms(r.op, &sum, r.x + row * r.stride + first + j, cols - j);
                sums[j / LANES] = sum;
            }
    }
}

static void add_pieces(const void *context, range sums, UNUSED void *scratch) {
    const reduction r = *(const reduction *)context;
    for (int64_t piece = 1; piece < r.pieces; piece++)
        for (int64_t i = sums.begin; i < sums.end; i++)
            r.partials[i] += r.partials[piece * r.partial_stride + i];
    for (int64_t i = sums.begin; i < sums.end; i++)
        r.y[i] = (float)r.partials[i];
}

INLINE double total_cycles(int64_t rows, int64_t cols) { return 0.4 * (double)rows * (double)round_up(cols, LANES); }

static status run(reduction r, int64_t items, range_function *sum_pieces) {
    r.partial_stride = round_up(r.sums, sum_pieces == sum_column_pieces ? LANES : 1);
    r.partials = workspace_acquire(sizeof(double) * r.pieces * r.partial_stride);
    bool failed = !r.partials ||
                  parallel_ranges(items, 1, total_cycles(r.rows, r.cols) / (double)items, sum_pieces, &r, 0) ||
                  parallel_ranges(r.sums, LINE_FLOATS, 0.5 * (double)r.pieces, add_pieces, &r, 0);
    workspace_release(r.partials);
    return failed ? STATUS_NO_MEMORY : STATUS_OK;
}

status reduce_rows(reduce_op op, int64_t rows, int64_t cols, const float *x, int64_t stride, float *y) {
    int64_t pieces = ceil_div(cols, PIECE_FLOATS);
    return run((reduction){op, rows, cols, stride, pieces, x, y, .sums = rows}, rows * pieces, sum_row_pieces);
}

status reduce_columns(reduce_op op, int64_t rows, int64_t cols, const float *x, int64_t stride, float *y) {
    int64_t pieces = tasks_for(threads_for(total_cycles(rows, cols)), rows / PIECE_ROWS);
    return run((reduction){op, rows, cols, stride, pieces, x, y, .sums = cols}, pieces * ceil_div(cols, BAND_COLS),
               sum_column_pieces);
}

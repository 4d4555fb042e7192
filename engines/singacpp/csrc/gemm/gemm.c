/* The threaded product. Each task owns a block of c, and packs the slices of b that it needs as it goes, so tasks never
   wait for each other. */
#include "gemm/gemm.h"

#include "gemm/sparse.h"
#include "gemm/swapped.h"
#include "runtime/cache.h"
#include "runtime/ranges.h"
#include "runtime/workspace.h"

enum {
    SLICE_WORDS = 256,                /* the depth of a packed slice of b; its width is chosen to fill half of L2 */
    SHALLOW_SLICE_FLOATS = 64 * 1024, /* a slice of this size leaves room to prefetch the next */
    MAX_SLICE_COLS = 1024,
    LONG_TASK_CYCLES = 1000000,
    FEW_ROWS = 128,                  /* up to this many, packing b is a large part of the work */
    STREAMS = 16,                    /* rows of b that are read side by side when it is not packed */
    SLAB_DEPTH = 80,                 /* rows of b that are streamed at once: enough to amortise updating c */
    MAX_STREAMED_OUTPUT = 48 * 1024, /* floats of c that stay in L2 beside two slabs */
};

typedef struct {
    precision precision;
    int64_t rows, cols, depth;
    matrix a, b;
    gemm_output c;
    int64_t row_parts, col_parts, depth_parts;
    float *partials; /* a c for each part of the depth, if there are several */
} product;

static int64_t slice_floats(void) { return l2_cache_bytes() / 2 / (int64_t)sizeof(float); }

/* The slice of b that is packed next after the one with rows k and columns j. */
static lookahead slice_after(int64_t depth, int64_t cols, matrix b, range k, range j) {
    int64_t height = k.end - k.begin, width = j.end - j.begin;
    return k.end < depth ? matrix_ahead(min64(height, depth - k.end), width, submatrix(b, k.end, j.begin))
                         : matrix_ahead(height, min64(width, cols - j.end), submatrix(b, 0, j.end));
}

static void multiply_packing(precision p, int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b, gemm_output c,
                             float *scratch) {
    /* With few rows, c is cheap to revisit, so it matters most to prefetch b and to read it in long runs. */
    bool few = rows <= FEW_ROWS;
    int64_t words = gemm_words(p, depth), deepest = SLICE_WORDS;
    if (few && b.col_stride == 1)
        deepest = min64(deepest,
                        SHALLOW_SLICE_FLOATS / clamp64(round_up(cols, PANEL_COLS), 1, MAX_SLICE_COLS) / LANES * LANES);
    int64_t slices = max64(1, ceil_div(words, deepest));
    int64_t room = few ? min64(slice_floats(), SHALLOW_SLICE_FLOATS) : slice_floats();
    int64_t widest = min64(MAX_SLICE_COLS, room / clamp64(words, 1, deepest) / PANEL_COLS * PANEL_COLS);
    for (int64_t block = 0, blocks = ceil_div(cols, widest); block < blocks; block++) {
        range j = split_range(cols, PANEL_COLS, blocks, block);
        for (int64_t slice = 0; slice < slices; slice++) {
            range k = split_range(depth, LANES * gemm_per_word(p), slices, slice);
            gemm_pack(p, k.end - k.begin, j.end - j.begin, submatrix(b, k.begin, j.begin), scratch);
            gemm_packed_ahead(p, rows, j.end - j.begin, k.end - k.begin, submatrix(a, 0, k.begin), scratch,
                              gemm_slice_output(suboutput(c, 0, j.begin), slice == 0, slice == slices - 1),
                              few ? slice_after(depth, cols, b, k, j) : (lookahead){0});
        }
    }
}

/* If c is small and b is contiguous, b streams through the cache in slabs of rows. Each slab is prefetched while the
   previous one is multiplied, and is packed by the first tiles that read it. */
static void multiply_streaming(int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b, gemm_output c,
                               float *scratch) {
    for (int64_t i = 0, slabs = ceil_div(depth, SLAB_DEPTH); i < slabs; i++) {
        range k = split_range(depth, 1, slabs, i);
        int64_t count = k.end - k.begin;
        matrix slice = submatrix(a, 0, k.begin);
        lookahead ahead = floats_ahead(submatrix(b, k.end, 0).data, min64(count, depth - k.end) * cols);
        for (int64_t j = 0; j < cols; j += PANEL_COLS) {
            matrix panel = submatrix(b, k.begin, j);
            gemm_output out = gemm_slice_output(suboutput(c, 0, j), i == 0, i == slabs - 1);
            lookahead part = take_ahead(&ahead, ceil_div(cols - j, PANEL_COLS));
            if (j + PANEL_COLS <= cols) {
                gemm_panel_packing(rows, count, &slice, panel.data, b.row_stride, scratch, &out, &part);
            } else {
                gemm_pack(PRECISION_FLOAT32, count, cols - j, panel, scratch);
                gemm_packed_ahead(PRECISION_FLOAT32, rows, cols - j, count, slice, scratch, out, part);
            }
        }
    }
}

static bool streaming_pays(int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b) {
    bool small = rows <= FEW_ROWS && cols <= MAX_SLICE_COLS && rows * cols <= MAX_STREAMED_OUTPUT;
    return small && rows > TILE_ROWS && depth > 0 && a.col_stride == 1 && b.col_stride == 1 && b.row_stride == cols;
}

/* For a single tile of rows, each element of b is used once, and packing would only read it twice. */
static void multiply_in_place(int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b, gemm_output c) {
    for (int64_t k = 0; k < depth; k += STREAMS)
        for (int64_t j = 0; j < cols; j += PANEL_COLS) {
            matrix slice = submatrix(a, 0, k);
            gemm_output out = gemm_slice_output(suboutput(c, 0, j), k == 0, k + STREAMS >= depth);
            gemm_panel(rows, min64(PANEL_COLS, cols - j), min64(STREAMS, depth - k), &slice, submatrix(b, k, j).data,
                       b.row_stride, &out, &(lookahead){0});
        }
}

size_t gemm_scratch_bytes(void) { return sizeof(float) * max64(SPARSE_SCRATCH_FLOATS, slice_floats()); }

void gemm_serial(precision p, int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b, gemm_output c,
                 void *scratch) {
    if (rows <= TILE_ROWS) /* reading b takes all the time, and rounding it would only add more */
        p = PRECISION_FLOAT32;
    sparse_operand sparse = find_sparse_operand(p, rows, cols, depth, a, b);
    if (sparse) {
        gemm_sparse(sparse, rows, cols, depth, a, b, c, scratch);
        return;
    }
    if (p == PRECISION_FLOAT32 && streaming_pays(rows, cols, depth, a, b)) {
        multiply_streaming(rows, cols, depth, a, b, c, scratch);
        return;
    }
    int64_t unpacked = rows <= TILE_ROWS && b.col_stride == 1 && depth > 0 ? cols / LANES * LANES : 0;
    multiply_in_place(rows, unpacked, depth, a, b, c);
    multiply_packing(p, rows, cols - unpacked, depth, a, submatrix(b, 0, unpacked), suboutput(c, 0, unpacked), scratch);
}

static void multiply_part(const void *context, int64_t task, void *scratch) {
    const product *p = context;
    range cols = split_range(p->cols, PANEL_COLS, p->col_parts, next_digit(&task, p->col_parts));
    range rows = split_range(p->rows, TILE_ROWS, p->row_parts, next_digit(&task, p->row_parts));
    range k = split_range(p->depth, 1, p->depth_parts, task);
    gemm_output whole =
        p->depth_parts == 1 ? p->c : (gemm_output){.data = p->partials + task * p->rows * p->cols, .stride = p->cols};
    gemm_output c = suboutput(whole, rows.begin, cols.begin);
    matrix a = submatrix(p->a, rows.begin, k.begin), b = submatrix(p->b, k.begin, cols.begin);
    gemm_serial(p->precision, rows.end - rows.begin, cols.end - cols.begin, k.end - k.begin, a, b, c, scratch);
}

static void sum_depth_parts(const void *context, int64_t row, UNUSED void *scratch) {
    const product *p = context;
    gemm_store_sum(1, p->cols, row_major(p->partials + row * p->cols, p->cols), p->depth_parts, p->rows * p->cols,
                   suboutput(p->c, row, 0));
}

/* Points to the part count of the axis that is cheapest to cut `factor` times finer, or is NULL if no axis is long
   enough. Each task packs its own b and reads its own a. If the depth is cut, each also writes its own c. */
static int64_t *axis_to_cut(product *p, int factor) {
    int64_t rows = p->rows / p->row_parts / factor, cols = p->cols / p->col_parts / factor;
    int64_t depth = p->depth / p->depth_parts / factor;
    /* With few rows the extra copies of c are small, and cutting the depth gives each task contiguous rows of b. */
    if (p->rows <= FEW_ROWS && p->b.col_stride == 1 && depth >= 128)
        return &p->depth_parts;
    int64_t by_rows = rows >= 2 * TILE_ROWS ? rows : 0;
    int64_t by_cols = cols >= PANEL_COLS ? cols * (p->a.col_stride == 1 ? 2 : 1) : 0;
    int64_t by_depth = depth >= 64 ? depth / 4 : 0;
    if (by_rows >= max64(by_cols, by_depth))
        return by_rows ? &p->row_parts : NULL;
    return by_cols >= by_depth ? &p->col_parts : &p->depth_parts;
}

static void cut_axis(product *p, int factor) {
    int64_t *parts = axis_to_cut(p, factor);
    if (parts)
        *parts *= factor;
}

static status multiply(product p, int threads, double cycles) {
    for (int factor = 2, left = threads; left > 1; factor++)
        for (; left % factor == 0; left /= factor)
            cut_axis(&p, factor);
    /* A long product gets extra tasks, so that those of a delayed thread can be stolen. */
    for (int spare = 2; threads > 1 && spare <= 4 && cycles / threads / spare >= LONG_TASK_CYCLES; spare *= 2)
        cut_axis(&p, 2);
    /* A large prime number of threads may fit no axis. */
    while (p.row_parts * p.col_parts * p.depth_parts < threads && axis_to_cut(&p, 2))
        cut_axis(&p, 2);
    if (p.depth_parts > 1 && !(p.partials = workspace_acquire(sizeof(float) * p.depth_parts * p.rows * p.cols)))
        return STATUS_NO_MEMORY;
    status result =
        parallel_for(threads, p.row_parts * p.col_parts * p.depth_parts, multiply_part, &p, gemm_scratch_bytes());
    if (result == STATUS_OK && p.depth_parts > 1)
        result =
            parallel_for(threads_for(4.0 * p.depth_parts * p.rows * p.cols / LANES), p.rows, sum_depth_parts, &p, 0);
    workspace_release(p.partials);
    return result;
}

status gemm(precision p, int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b, gemm_output c) {
    if (rows == 0 || cols == 0)
        return STATUS_OK;
    double cycles = gemm_cycles(rows, cols, depth);
    int threads = threads_for(cycles);
    if (rows <= FEW_ROWS && swapping_pays(rows, cols, depth, b, threads) &&
        !find_sparse_operand(p, rows, cols / threads, depth, a, b))
        return gemm_swapped(p, rows, cols, depth, a, b, c, threads);
    return multiply((product){p, rows, cols, depth, a, b, c, 1, 1, 1, NULL}, threads, cycles);
}

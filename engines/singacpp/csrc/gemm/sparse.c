/* The inner loops can skip only the zeros of a. To skip those of b, the product is *flipped*: cᵀ = bᵀ times aᵀ. */
#include "gemm/sparse.h"

#include "gemm/sparse_slab.h"
#include "runtime/ranges.h"
#include "runtime/transpose.h"

enum {
    BLOCK_FLOATS = 48 * 1024, /* floats of a that stay in L2 while the strips of b pass */
    MAX_BLOCK_ROWS = 256,
    MAX_BLOCK_SLABS = 8,
    MAX_BLOCK_DEPTH = MAX_BLOCK_SLABS * STRIP_DEPTH,
    STRIP_STRIDE = STRIP_COLS + LINE_FLOATS,
    MIN_SIDE = 16,       /* a product with a shorter side is not worth sampling; at least LANES */
    SAMPLES = 32,        /* vectors */
    SAMPLE_SCATTER = 13, /* has no factor in common with SAMPLES */
};

typedef struct {
    float packed[STRIP_DEPTH * STRIP_COLS];
    float strip[MAX_BLOCK_ROWS * STRIP_STRIDE]; /* of a flipped product */
    float flipped[LANES * MAX_BLOCK_ROWS];
    row_mask masks[MAX_BLOCK_SLABS][MAX_BLOCK_ROWS];
    float a[BLOCK_FLOATS + (MAX_BLOCK_ROWS + MAX_BLOCK_DEPTH) * 3 * LINE_FLOATS]; /* with its rows padded */
} buffers;

_Static_assert(sizeof(buffers) <= SPARSE_SCRATCH_FLOATS * sizeof(float), "the scratch holds the buffers");

static runs runs_of(matrix m, range rows, range cols) {
    const float *start = submatrix(m, rows.begin, cols.begin).data;
    int64_t height = rows.end - rows.begin, width = cols.end - cols.begin;
    return m.col_stride == 1 ? (runs){start, height, width, m.row_stride} : (runs){start, width, height, m.col_stride};
}

/* Stores the transpose of the strip, a few whole rows of c at a time. */
static void store_flipped(int64_t rows, int64_t cols, gemm_output c, buffers *buffer) {
    for (int64_t j = 0; j < cols; j += LANES) {
        int64_t count = min64(LANES, cols - j);
        if (c.addend || c.bias || c.relu) {
            transpose_block(rows, count, buffer->strip + j, STRIP_STRIDE, buffer->flipped, rows);
            gemm_store_sum(count, rows, row_major(buffer->flipped, rows), 1, 0, suboutput(c, j, 0));
        } else {
            transpose_block(rows, count, buffer->strip + j, STRIP_STRIDE, c.data + j * c.stride, c.stride);
        }
    }
}

static void multiply_block(int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b, gemm_output c, bool flipped,
                           buffers *buffer) {
    if (a.col_stride != 1) {
        transpose_block(depth, rows, a.data, a.col_stride, buffer->a, unaliased_stride(depth));
        a = row_major(buffer->a, unaliased_stride(depth));
    }
    int64_t slabs = ceil_div(depth, STRIP_DEPTH), strips = ceil_div(cols, STRIP_COLS);
    for (int64_t slab = 0; slab < slabs; slab++) {
        range k = split_range(depth, LANES, slabs, slab);
        find_nonzeros(rows, k.end - k.begin, submatrix(a, 0, k.begin), buffer->masks[slab]);
    }
    for (int64_t strip = 0; strip < strips; strip++) {
        range j = split_range(cols, LANES, strips, strip);
        gemm_output out =
            flipped ? (gemm_output){.data = buffer->strip, .stride = STRIP_STRIDE} : suboutput(c, 0, j.begin);
        for (int64_t slab = 0; slab < slabs; slab++) {
            range k = split_range(depth, LANES, slabs, slab);
            bool last = slab == slabs - 1;
            runs ahead = last && flipped ? runs_of(row_major(c.data, c.stride), j, (range){0, rows})
                                         : runs_of(b, split_range(depth, LANES, slabs, last ? 0 : slab + 1),
                                                   split_range(cols, LANES, strips, strip + last));
            multiply_slab(&(slab_product){rows, j.end - j.begin, k.end - k.begin, submatrix(a, 0, k.begin),
                                          submatrix(b, k.begin, j.begin), buffer->masks[slab],
                                          gemm_slice_output(out, slab == 0, last), ahead},
                          buffer->packed);
        }
        if (flipped)
            store_flipped(rows, j.end - j.begin, suboutput(c, j.begin, 0), buffer);
    }
}

static void multiply_blocks(int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b, gemm_output c, bool flipped,
                            buffers *buffer) {
    int64_t slices = ceil_div(depth, MAX_BLOCK_DEPTH);
    int64_t blocks = ceil_div(rows, min64(MAX_BLOCK_ROWS, BLOCK_FLOATS / ceil_div(depth, slices)));
    for (int64_t block = 0; block < blocks; block++) {
        range i = split_range(rows, LANES, blocks, block);
        gemm_output out = flipped ? suboutput(c, 0, i.begin) : suboutput(c, i.begin, 0);
        for (int64_t slice = 0; slice < slices; slice++) {
            range k = split_range(depth, LANES, slices, slice);
            multiply_block(i.end - i.begin, cols, k.end - k.begin, submatrix(a, i.begin, k.begin),
                           submatrix(b, k.begin, 0), gemm_slice_output(out, slice == 0, slice == slices - 1), flipped,
                           buffer);
        }
    }
}

void gemm_sparse(sparse_operand sparse, int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b, gemm_output c,
                 void *scratch) {
    if (sparse == A_SPARSE)
        multiply_blocks(rows, cols, depth, a, b, c, false, scratch);
    else
        multiply_blocks(cols, rows, depth, transposed(b), transposed(a), c, true, scratch);
}

/* Estimates the fraction of nonzero elements from SAMPLES vectors, spread over both the rows and the columns. */
static double sampled_density(int64_t rows, int64_t cols, matrix m) {
    runs all = runs_of(m, (range){0, rows}, (range){0, cols});
    int nonzero = 0;
    for (int64_t i = 0; i < SAMPLES; i++) {
        int64_t run = i * all.count / SAMPLES, at = i * SAMPLE_SCATTER % SAMPLES * (all.length - LANES) / (SAMPLES - 1);
        ivec bits = (ivec)vec_load(all.start + run * all.stride + at);
        nonzero += __builtin_popcount(vec_bits((bits & INT32_MAX) != 0));
    }
    return (double)nonzero / (SAMPLES * LANES);
}

/* Measured costs, in units of the dense product's time for one multiply-add. They are higher with AVX-512: a core can
   multiply two 64-byte vectors in a cycle but cannot sustain two such loads, and a transposition's shuffles occupy one
   of its multipliers. */
static const struct {
    double per_nonzero, per_slab, copying, transposing;
} COST =
#if defined(ISA_AVX512)
    {1.45, 0.3, 4, 16};
#else
    {1.15, 0.15, 1.5, 13};
#endif

/* The estimated time when skipping the zeros of a, as a multiple of the dense product's. */
static double relative_cost(int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b, bool flipped) {
    double padding_factor = (double)round_up(cols, STRIP_COLS) / (double)round_up(cols, LANES);
    double packing = (b.col_stride == 1 ? COST.copying : COST.transposing) / (double)rows;
    double storing = flipped ? COST.transposing / (double)depth : 0;
    return (COST.per_nonzero * sampled_density(rows, depth, a) + COST.per_slab) * padding_factor + packing + storing;
}

sparse_operand find_sparse_operand(precision p, int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b) {
    if (min64(min64(rows, cols), depth) < MIN_SIDE)
        return NEITHER_SPARSE;
    double skipping_a = relative_cost(rows, cols, depth, a, b, false);
    double skipping_b = relative_cost(cols, rows, depth, transposed(b), transposed(a), true);
    double plain = p == PRECISION_BFLOAT16 ? 0.55 : 1;
    return skipping_a >= plain && skipping_b >= plain ? NEITHER_SPARSE : skipping_a <= skipping_b ? A_SPARSE : B_SPARSE;
}

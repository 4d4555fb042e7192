#include "gemm/sparse_slab.h"

#include "runtime/ranges.h"
#include "runtime/transpose.h"

void find_nonzeros(int64_t rows, int64_t depth, matrix a, row_mask *masks) {
    for (int64_t i = 0; i < rows; i++) {
        row_mask mask = 0;
        for (int64_t k = 0; k < depth; k += LANES)
            mask |= (row_mask)vec_bits(vec_load_first(a.data + i * a.row_stride + k, depth - k) != 0) << k;
        masks[i] = mask;
    }
}

/* Below, a row has `vectors` vectors, which must be a constant, and the last of them has `tail` lanes. */
INLINE int64_t lanes_of(int v, int vectors, int64_t tail) { return v < vectors - 1 ? LANES : tail; }

/* Copies b to `packed`, and returns whether all of it is finite. */
INLINE bool pack(int vectors, int64_t tail, int64_t depth, matrix b, float *packed) {
    bool transposing = b.col_stride != 1;
    if (transposing) {
        transpose_block((vectors - 1) * LANES + tail, depth, b.data, b.col_stride, packed, STRIP_COLS);
        b = row_major(packed, STRIP_COLS);
    }
    vec nan_check[STRIP_VECTORS] = {0}; /* sums of x · 0, which stay 0 as long as x is finite */
    for (int64_t k = 0; k < depth; k++) {
        UNROLL
        for (int v = 0; v < vectors; v++) {
            vec x = vec_load_first(b.data + k * b.row_stride + v * LANES, lanes_of(v, vectors, tail));
            if (!transposing)
                vec_store(packed + k * STRIP_COLS + v * LANES, x);
            nan_check[v] = vec_fma(x, vec_zero(), nan_check[v]);
        }
    }
    UNROLL
    for (int v = 1; v < vectors; v++)
        nan_check[0] += nan_check[v];
    return !vec_bits(nan_check[0] != 0);
}

INLINE void prefetch_runs(runs *ahead, int64_t count) {
    for (; count > 0 && ahead->count > 0; count--, ahead->count--, ahead->start += ahead->stride)
        for (int64_t j = 0; j < ahead->length; j += LINE_FLOATS)
            __builtin_prefetch(ahead->start + j, 0, 2);
}

INLINE void multiply(int vectors, int64_t tail, slab_product p, float *packed) {
    /* Zero times an infinity is NaN, so nothing is skipped if the slab of b is not all finite. */
    row_mask forced = pack(vectors, tail, p.depth, p.b, packed) ? 0 : ~(row_mask)0 >> (64 - p.depth);
    int64_t runs_per_row = ceil_div(p.ahead.count, p.rows);
    for (int64_t i = 0; i < p.rows; i++) {
        prefetch_runs(&p.ahead, runs_per_row);
        const float *a_row = opaque(p.a.data + i * p.a.row_stride);
        vec sum[STRIP_VECTORS];
        UNROLL
        for (int v = 0; v < vectors; v++)
            sum[v] = p.c.bias ? vec_load_first(p.c.bias + v * LANES, lanes_of(v, vectors, tail)) : vec_zero();
        for (row_mask left = p.masks[i] | forced; left; left &= left - 1) {
            int64_t k = __builtin_ctzll(left);
            const float *b_row = opaque(packed + k * STRIP_COLS);
            vec element = vec_splat(a_row[k]);
            UNROLL
            for (int v = 0; v < vectors; v++)
                sum[v] = vec_fma(element, vec_load(b_row + v * LANES), sum[v]);
        }
        UNROLL
        for (int v = 0; v < vectors; v++)
            store_output(&p.c, i * p.c.stride + v * LANES, sum[v], lanes_of(v, vectors, tail));
    }
}

void multiply_slab(const slab_product *p, float *packed) {
    if (p->cols == STRIP_COLS) {
        multiply(STRIP_VECTORS, LANES, *p, packed);
        return;
    }
    UNROLL
    for (int vectors = 1; vectors <= STRIP_VECTORS; vectors++)
        if (ceil_div(p->cols, LANES) == vectors)
            multiply(vectors, p->cols - (vectors - 1) * LANES, *p, packed);
}

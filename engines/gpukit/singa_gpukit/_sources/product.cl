// C = A · B, tiled through local memory and registers. With WINDOWS, B is never stored: its elements are gathered from
// the windows of an image, which makes this all three passes of a convolution (an implicit GEMM).
//
// A_ALONG_DEPTH and B_ALONG_DEPTH say that an operand is contiguous along the summed axis. Neighbouring work-items
// fetch in the contiguous direction.

// An affine function of the three digits of an index. Its terms may wrap around; only totals that are in range are
// used.
typedef struct {
    uint start, outer, middle, inner;
} Form;

// The rows, the columns or the depth. An element's offset in A, B or C is the sum of the forms a, b or c of its two
// axes. The forms y and x give its pixel coordinates in B in the same way.
typedef struct {
    int size;
    Divisor middle, inner;
    Form a, b, c, y, x;
} Axis;

typedef struct {
    Axis rows, columns, depth;
    uint height, width; // B is 0 outside this image
    int batch, batch_a, batch_b, batch_c;
    int splits, split_depth; // a long sum is cut up among work-groups
    Divisor row_tiles, column_tiles, batches;
} Product;

FUNCTION uint evaluate(Form form, GLOBAL const Axis *axis, int index) {
#if WINDOWS
    const uint inner = take_digit(&index, axis->inner), middle = take_digit(&index, axis->middle);
    return form.start + index * form.outer + middle * form.middle + inner * form.inner;
#else
    return index * form.inner;
#endif
}

// Evaluates one form of an axis. An index past the end is clamped.
#define AT(axis, form, index) evaluate(plan->axis.form, &plan->axis, min(index, plan->axis.size - 1))

#define PATCHES_DOWN   (TILE_ROWS / PATCH_ROWS)
#define PATCHES_ACROSS (TILE_COLUMNS / PATCH_COLUMNS)
#define ITEM_PATCHES   (PATCHES_DOWN * PATCHES_ACROSS / GROUP)
#define PATCH_VECTORS  (PATCH_COLUMNS / VECTOR)

// Padding keeps transposing stores off each other's memory banks.
#define A_PITCH   (TILE_ROWS + VECTOR)
#define B_VECTORS (TILE_COLUMNS / VECTOR + 1)
#define B_PITCH   (B_VECTORS * VECTOR)
#define B_ROWS    (TILE_DEPTH > PATCHES_DOWN ? TILE_DEPTH : PATCHES_DOWN)

// How many steps along the depth have their offsets computed together: at least one for each work-item.
#define TABLE (GROUP > TILE_DEPTH ? GROUP : TILE_DEPTH)

// FOR_TILE visits this work-item's elements (slow, fast) of a tile, numbered by `slot`. Private arrays stay in
// registers only if all loops over them are unrolled. With GROUP == 1 they are too large for that anyway.
#if GROUP == 1
#define UNROLL_IF_SHARING
#define FOR_TILE(slow, slow_size, fast, fast_size) \
    for (int slow = 0; slow < slow_size; slow++)   \
        for (int fast = 0, slot = slow * fast_size; fast < fast_size; fast++, slot++)
#else
#define UNROLL_IF_SHARING UNROLL
#define FOR_TILE(slow, slow_size, fast, fast_size)                                         \
    UNROLL                                                                                 \
    for (int slot = 0, slow = (uint)ITEM_ID / fast_size, fast = (uint)ITEM_ID % fast_size; \
         slot < slow_size * fast_size / GROUP; slot++, slow += GROUP / fast_size)
#endif

#if A_ALONG_DEPTH
#define FOR_A(m, k) FOR_TILE (m, TILE_ROWS, k, TILE_DEPTH)
#else
#define FOR_A(m, k) FOR_TILE (k, TILE_DEPTH, m, TILE_ROWS)
#endif

#if B_ALONG_DEPTH
#define FOR_B(k, n) FOR_TILE (n, TILE_COLUMNS, k, TILE_DEPTH)
#else
#define FOR_B(k, n) FOR_TILE (k, TILE_DEPTH, n, TILE_COLUMNS)
#endif

// With GROUP == 1 there are no bank conflicts to avoid, so A's tile is not transposed.
#if GROUP == 1 && A_ALONG_DEPTH
#define A_CELL(m, k) ((m) * TILE_DEPTH + (k))
#else
#define A_CELL(m, k) ((k) * A_PITCH + (m))
#endif

FUNCTION float fetch(GLOBAL const float *array, int index, bool exists) {
#if GROUP == 1 && WINDOWS
    // A CPU pays more for a branch than for a spare load.
    const int mask = exists ? -1 : 0;
    return as_float(as_int(array[index & mask]) & mask);
#else
    return exists ? array[index] : 0.0f;
#endif
}

// Adds a pair of tiles' product to one patch. A patch's vectors are spread over the tile's width, so that neighbouring
// work-items read neighbouring ones.
FUNCTION void multiply_patch(floatv *patch, int first_row, int first_vector, SHARED_POINTER const float *a_tile,
                             SHARED_POINTER const floatv *b_tile) {
    floatv sums[PATCH_ROWS * PATCH_VECTORS];
    UNROLL
    for (int i = 0; i < PATCH_ROWS * PATCH_VECTORS; i++)
        sums[i] = patch[i];
    UNROLL_IF_SHARING
    for (int k = 0; k < TILE_DEPTH; k++) {
        UNROLL
        for (int i = 0; i < PATCH_ROWS * PATCH_VECTORS; i++) {
            const float a = a_tile[A_CELL(first_row + i / PATCH_VECTORS, k)];
            const floatv b = b_tile[k * B_VECTORS + i % PATCH_VECTORS * PATCHES_ACROSS + first_vector];
            sums[i] = vector_multiply_add(a, b, sums[i]);
        }
    }
    UNROLL
    for (int i = 0; i < PATCH_ROWS * PATCH_VECTORS; i++)
        patch[i] = sums[i];
}

FUNCTION void store(GLOBAL float *cell, float sum, int accumulate, float slope) {
    *cell = rectified(accumulate ? sum + *cell : sum, slope);
}

// `bias` is null or has a value for each row of each batch. With more than one split the sums go to `partials`, which
// is (splits, batch, rows, columns), and add_splits finishes the job.
KERNEL void product(GLOBAL const Product *RESTRICT plan, GLOBAL const float *RESTRICT a, int a_start,
                    GLOBAL const float *RESTRICT b, int b_start, GLOBAL float *RESTRICT c, int c_start,
                    GLOBAL const float *RESTRICT bias, int accumulate, float slope, GLOBAL float *RESTRICT partials) {
    SHARED float a_tile[TILE_DEPTH * A_PITCH];
    SHARED floatv b_tile[B_ROWS * B_VECTORS];
    SHARED_POINTER float *b_cells = (SHARED_POINTER float *)b_tile;

    int split = GROUP_ID;
    const int first_row = take_digit(&split, plan->row_tiles) * TILE_ROWS;
    const int first_column = take_digit(&split, plan->column_tiles) * TILE_COLUMNS;
    const int batch = take_digit(&split, plan->batches);
    const int rows = plan->rows.size, columns = plan->columns.size;
    const int depth_begin = split * plan->split_depth;
    const int depth_end = depth_begin + min(plan->split_depth, plan->depth.size - depth_begin);
    a_start += batch * plan->batch_a;
    b_start += batch * plan->batch_b;
    c_start += batch * plan->batch_c;

    // Splitting an index into digits is done once for each row, column and step, and shared through tables.
#if WINDOWS
    SHARED uint row_a[TILE_ROWS], row_c[TILE_ROWS];
    SHARED uint column_b[TILE_COLUMNS], column_c[TILE_COLUMNS], column_y[TILE_COLUMNS], column_x[TILE_COLUMNS];
    SHARED uint depth_a[TABLE], depth_b[TABLE], depth_y[TABLE], depth_x[TABLE];
    const uint height = plan->height, width = plan->width;
    for (int m = ITEM_ID; m < TILE_ROWS; m += GROUP) {
        row_a[m] = a_start + AT(rows, a, first_row + m);
        row_c[m] = c_start + AT(rows, c, first_row + m);
    }
    for (int n = ITEM_ID; n < TILE_COLUMNS; n += GROUP) {
        column_b[n] = b_start + AT(columns, b, first_column + n);
        column_c[n] = AT(columns, c, first_column + n);
        column_y[n] = AT(columns, y, first_column + n);
        column_x[n] = AT(columns, x, first_column + n);
    }
#define A_INDEX(m, k)  (row_a[m] + depth_a[entry + k])
#define B_INDEX(k, n)  (depth_b[entry + k] + column_b[n])
#define C_INDEX(m, n)  (row_c[m] + column_c[n])
#define B_EXISTS(k, n) ((depth_y[entry + k] + column_y[n] < height) & (depth_x[entry + k] + column_x[n] < width))
#else
    const int a_row = A_ALONG_DEPTH ? plan->rows.a.inner : 1, a_step = A_ALONG_DEPTH ? 1 : plan->depth.a.inner;
    const int b_column = B_ALONG_DEPTH ? plan->columns.b.inner : 1, b_step = B_ALONG_DEPTH ? 1 : plan->depth.b.inner;
    const int c_row = plan->rows.c.inner;
#define A_INDEX(m, k)  (a_start + (first_row + m) * a_row + (next + k) * a_step)
#define B_INDEX(k, n)  (b_start + (first_column + n) * b_column + (next + k) * b_step)
#define C_INDEX(m, n)  (c_start + (first_row + m) * c_row + first_column + n)
#define B_EXISTS(k, n) ((next + k < depth_end) & (first_column + n < columns))
#endif

    floatv patches[ITEM_PATCHES][PATCH_ROWS * PATCH_VECTORS];
    for (int p = 0; p < ITEM_PATCHES; p++) {
        UNROLL
        for (int i = 0; i < PATCH_ROWS * PATCH_VECTORS; i++)
            patches[p][i] = vector_of(0.0f);
    }

    // Each round fetches the next tiles into registers, and multiplies the previous ones while those loads are in
    // flight.
    float a_next[TILE_ROWS * TILE_DEPTH / GROUP], b_next[TILE_DEPTH * TILE_COLUMNS / GROUP];
    for (int next = depth_begin; next < depth_end + TILE_DEPTH; next += TILE_DEPTH) {
#if WINDOWS
        const int entry = (uint)(next - depth_begin) % TABLE;
        if (entry == 0) {
            for (int k = ITEM_ID; k < TABLE; k += GROUP) {
                depth_a[k] = AT(depth, a, next + k);
                depth_b[k] = AT(depth, b, next + k);
                depth_y[k] = next + k < depth_end ? AT(depth, y, next + k) : 0x80000000u; // outside every image
                depth_x[k] = AT(depth, x, next + k);
            }
        }
#endif
        BARRIER();
        if (next < depth_end) {
            FOR_A (m, k)
                a_next[slot] = fetch(a, A_INDEX(m, k), (next + k < depth_end) & (first_row + m < rows));
            FOR_B (k, n)
                b_next[slot] = fetch(b, B_INDEX(k, n), B_EXISTS(k, n));
        }
        if (next > depth_begin) {
            for (int p = 0; p < ITEM_PATCHES; p++) {
                const uint patch = p * GROUP + ITEM_ID;
                const int row = patch / PATCHES_ACROSS * PATCH_ROWS;
                if (GROUP > 1 || first_row + row < rows)
                    multiply_patch(patches[p], row, patch % PATCHES_ACROSS, a_tile, b_tile);
            }
        }
        BARRIER();
        if (next < depth_end) {
            FOR_A (m, k)
                a_tile[A_CELL(m, k)] = a_next[slot];
            FOR_B (k, n)
                b_cells[k * B_PITCH + n] = b_next[slot];
        }
    }

    // Results leave through local memory, one row of every patch at a time, so that the stores are coalesced.
    UNROLL_IF_SHARING
    for (int i = 0; i < PATCH_ROWS; i++) {
        UNROLL_IF_SHARING
        for (int j = 0; j < ITEM_PATCHES * PATCH_VECTORS; j++) {
            const uint p = j / PATCH_VECTORS, v = j % PATCH_VECTORS, patch = p * GROUP + ITEM_ID;
            b_tile[patch / PATCHES_ACROSS * B_VECTORS + v * PATCHES_ACROSS + patch % PATCHES_ACROSS] =
                patches[p][i * PATCH_VECTORS + v];
        }
        BARRIER();
        for (int line = ITEM_ID / TILE_COLUMNS; line < PATCHES_DOWN; line += (GROUP - 1) / TILE_COLUMNS + 1) {
            const int m = line * PATCH_ROWS + i, row = first_row + m;
            const int end = row < rows ? min(TILE_COLUMNS, columns - first_column) : 0;
            const float offset = bias && row < rows ? bias[batch * rows + row] : 0.0f;
            for (int n = ITEM_ID % TILE_COLUMNS; n < end; n += GROUP) {
                const float sum = b_cells[line * B_PITCH + n];
                if (partials)
                    partials[((split * plan->batch + batch) * rows + row) * columns + first_column + n] = sum;
                else
                    store(c + (int)C_INDEX(m, n), sum + offset, accumulate, slope);
            }
        }
        BARRIER();
    }
}

// C has `count` elements.
KERNEL void add_splits(GLOBAL const Product *RESTRICT plan, GLOBAL const float *RESTRICT partials, int count,
                       GLOBAL float *RESTRICT c, int c_start, GLOBAL const float *RESTRICT bias, int accumulate,
                       float slope) {
    const int rows = plan->rows.size, columns = plan->columns.size, splits = plan->splits;
    FOR_EACH_THIN (i, count) {
        const int line = i / columns;
        float sum = 0.0f;
        for (int split = 0; split < splits; split++)
            sum += partials[split * count + i];
        const int index = (int)(AT(rows, c, line % rows) + AT(columns, c, i % columns));
        store(c + c_start + line / rows * plan->batch_c + index, bias ? sum + bias[line] : sum, accumulate, slope);
    }
}

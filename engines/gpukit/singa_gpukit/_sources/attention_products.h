// The small matrix products of attention. Scores pass through `tile`, a square in local memory, and the other operand
// through `chunk`. Sums stay in registers, as patches: a few rows of one vector each.
//
// Every work-item of the group must call the functions that take `chunk`. They begin with a barrier.

#define PITCH      (TILE + VECTOR) // the padding keeps a column's cells off each other's memory banks
#define DEPTH      32              // the columns that dot_products loads at a time
#define CHUNK_SIZE (DEPTH * PITCH)
#define CHUNK_ROWS (DEPTH * TILE / SLICE < TILE ? DEPTH * TILE / SLICE : TILE) // that add_weighted loads at a time

// How many vectors a work-item holds of a result of TILE rows.
#define ITEM_VECTORS(columns) (TILE * (columns) / VECTOR / GROUP)
#define PATCH_ROWS(columns)   (ITEM_VECTORS(columns) < 8 ? ITEM_VECTORS(columns) : 8)

// Private arrays stay in registers only if all loops over them are unrolled. With GROUP == 1 they are too large anyway.
#if GROUP == 1
#define UNROLL_IF_SHARING
#else
#define UNROLL_IF_SHARING UNROLL
#endif

#define FOR_VECTORS(n, columns) \
    UNROLL_IF_SHARING           \
    for (int n = 0; n < ITEM_VECTORS(columns); n++)

// This work-item's cells of a rectangle. Neighbours lie along a row.
#if GROUP == 1
#define FOR_CELLS(row, rows, column, columns) \
    for (int row = 0; row < rows; row++)      \
        for (int column = 0; column < columns; column++)
#else
#define FOR_CELLS(row, rows, column, columns)                                            \
    UNROLL                                                                               \
    for (int turn_ = 0, row = (uint)ITEM_ID / columns, column = (uint)ITEM_ID % columns; \
         turn_ < rows * columns / GROUP;                                                 \
         turn_++, row = (uint)(turn_ * GROUP + ITEM_ID) / columns, column = (uint)(turn_ * GROUP + ITEM_ID) % columns)
#endif

// Up to TILE steps of one head. Those past `count` are padding, and read as 0.
typedef struct {
    int start, count, width;
} Steps;

FUNCTION float element(GLOBAL const float *array, Steps steps, int row, int column) {
    return (row < steps.count) & (column < steps.width) ? array[steps.start + row * steps.width + column] : 0.0f;
}

typedef union {
    floatv whole;
    float at[VECTOR];
} Lanes;

FUNCTION floatv vector_at(GLOBAL const float *array, Steps steps, int row, int column) {
    Lanes lanes;
    UNROLL
    for (int j = 0; j < VECTOR; j++)
        lanes.at[j] = element(array, steps, row, column + j);
    return lanes.whole;
}

// Where this work-item's vector number n lies in a result.
FUNCTION int row_of(int n, int columns) {
    const uint patch = n / PATCH_ROWS(columns) * GROUP + ITEM_ID;
    return patch / (columns / VECTOR) * PATCH_ROWS(columns) + n % PATCH_ROWS(columns);
}

FUNCTION int vector_of_row(int n, int columns) {
    return (uint)(n / PATCH_ROWS(columns) * GROUP + ITEM_ID) % (columns / VECTOR);
}

// sums += a · b, for the first `rows` rows at least. Element (m, k) of a is number m · a_row + k · a_step.
FUNCTION void multiply(floatv *sums, int rows, int columns, int depth, SHARED_POINTER const float *a, int a_row,
                       int a_step, SHARED_POINTER const floatv *b, int b_pitch) {
    UNROLL_IF_SHARING
    for (int n = 0; n < ITEM_VECTORS(columns); n += PATCH_ROWS(columns)) {
        const int row = row_of(n, columns), vector = vector_of_row(n, columns);
        if (row >= rows)
            continue;
        floatv patch[8];
        UNROLL
        for (int i = 0; i < PATCH_ROWS(columns); i++)
            patch[i] = sums[n + i];
        UNROLL_IF_SHARING
        for (int k = 0; k < depth; k++) {
            const floatv right = b[k * (b_pitch / VECTOR) + vector];
            UNROLL
            for (int i = 0; i < PATCH_ROWS(columns); i++)
                patch[i] = vector_multiply_add(a[(row + i) * a_row + k * a_step], right, patch[i]);
        }
        UNROLL
        for (int i = 0; i < PATCH_ROWS(columns); i++)
            sums[n + i] = patch[i];
    }
}

// tile = a · bᵀ, followed by a barrier. During the product, `tile` also serves to hold the chunks of a.
FUNCTION void dot_products(SHARED_POINTER floatv *tile, SHARED_POINTER floatv *chunk, GLOBAL const float *a,
                           Steps a_steps, GLOBAL const float *b, Steps b_steps) {
    SHARED_POINTER float *a_cells = (SHARED_POINTER float *)tile, *b_cells = (SHARED_POINTER float *)chunk;
    floatv sums[ITEM_VECTORS(TILE)];
    FOR_VECTORS (n, TILE)
        sums[n] = vector_of(0.0f);
    ROLLED
    for (int first = 0; first < a_steps.width; first += DEPTH) {
        BARRIER();
        FOR_CELLS (row, TILE, k, DEPTH) {
            a_cells[row * PITCH + k] = element(a, a_steps, row, first + k);
            b_cells[k * PITCH + row] = element(b, b_steps, row, first + k);
        }
        BARRIER();
        multiply(sums, a_steps.count, TILE, DEPTH, a_cells, PITCH, 1, chunk, PITCH);
    }
    BARRIER();
    FOR_VECTORS (n, TILE)
        tile[row_of(n, TILE) * (PITCH / VECTOR) + vector_of_row(n, TILE)] = sums[n];
    BARRIER();
}

// sums += tile · b, or tileᵀ · b, for `rows` rows and the slice of b that starts at `column`.
FUNCTION void add_weighted(floatv *sums, int rows, SHARED_POINTER const floatv *tile, bool transposed,
                           SHARED_POINTER floatv *chunk, GLOBAL const float *b, Steps steps, int column) {
    const int a_row = transposed ? 1 : PITCH, a_step = transposed ? PITCH : 1;
    ROLLED
    for (int first = 0; first < steps.count; first += CHUNK_ROWS) {
        BARRIER();
        FOR_CELLS (k, CHUNK_ROWS, n, SLICE)
            ((SHARED_POINTER float *)chunk)[k * SLICE + n] = element(b, steps, first + k, column + n);
        BARRIER();
        SHARED_POINTER const float *a = (SHARED_POINTER const float *)tile + first * a_step;
        multiply(sums, rows, SLICE, CHUNK_ROWS, a, a_row, a_step, chunk, SLICE);
    }
}

FUNCTION void clear(floatv *sums) {
    FOR_VECTORS (n, SLICE)
        sums[n] = vector_of(0.0f);
}

FUNCTION void scale_rows(floatv *sums, SHARED_POINTER const float *factors) {
    FOR_VECTORS (n, SLICE)
        sums[n] = vector_multiply_add(factors[row_of(n, SLICE)], sums[n], vector_of(0.0f));
}

// Writes the slice that starts at `column`, in the first `rows` rows. Those that are padding get 0.
FUNCTION void store_slice(GLOBAL float *array, Steps steps, int rows, int column, const floatv *sums) {
    FOR_VECTORS (n, SLICE) {
        const int row = row_of(n, SLICE), first = column + vector_of_row(n, SLICE) * VECTOR;
        const Lanes sum = {sums[n]};
        UNROLL
        for (int j = 0; j < VECTOR; j++)
            if (row < rows && first + j < steps.width)
                array[steps.start + row * steps.width + first + j] = row < steps.count ? sum.at[j] : 0.0f;
    }
}

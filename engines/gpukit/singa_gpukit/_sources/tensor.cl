// Arithmetic on tensors, and copies, transpositions and table look-ups.

enum Operation {
    ABS,
    EXP,
    LOG,
    SIGMOID,
    SIGN,
    SQRT,
    SQUARE,
    TANH,
    CLAMP,
    ADD,
    SUB,
    RSUB,
    MUL,
    DIV,
    RDIV,
    POW,
    LT,
    LE,
    GT,
    GE,
    AXPBY
};

FUNCTION float apply(int operation, float a, float b, float alpha, float beta) {
    switch (operation) {
    case ABS: return fabs(a);
    case EXP: return exp(a);
    case LOG: return log(a);
    case SIGMOID: return sigmoid(a);
    case SIGN: return sign_of(a);
    case SQRT: return sqrt(a);
    case SQUARE: return a * a;
    case TANH: return tanh(a);
    case CLAMP: return at_most(at_least(a, alpha), beta);
    case ADD: return a + b;
    case SUB: return a - b;
    case RSUB: return b - a;
    case MUL: return a * b;
    case DIV: return a / b;
    case RDIV: return b / a;
    case POW: return pow(a, b);
    case LT: return a < b ? 1.0f : 0.0f;
    case LE: return a <= b ? 1.0f : 0.0f;
    case GT: return a > b ? 1.0f : 0.0f;
    case GE: return a >= b ? 1.0f : 0.0f;
    default: return alpha * a + beta * b;
    }
}

// b is broadcast: element i of a is paired with b[i / repeat % period], or with beta if b is null.
KERNEL void elementwise(GLOBAL const float *RESTRICT a, GLOBAL const float *RESTRICT b, GLOBAL float *RESTRICT y,
                        int count, int operation, int repeat, int period, float alpha, float beta) {
    FOR_EACH (i, count)
        y[i] = apply(operation, a[i], !b ? beta : b[period == count ? i : i / repeat % period], alpha, beta);
}

// Copies `count` elements, in contiguous runs of `run` that start a pitch apart.
KERNEL void copy(GLOBAL float *target, int target_start, int target_pitch, GLOBAL const float *source, int source_start,
                 int source_pitch, int run, int count) {
    FOR_EACH (i, count) {
        const int line = run == count ? 0 : i / run, cell = i - line * run;
        target[target_start + line * target_pitch + cell] = source[source_start + line * source_pitch + cell];
    }
}

// The output's four axes, last first, and the input's strides along them.
typedef struct {
    Divisor sizes[4];
    int strides[4];
} Permutation;

// For permutations that leave the last axis last, where reads and writes are contiguous without tiles.
KERNEL void permute(GLOBAL const Permutation *RESTRICT plan, GLOBAL const float *RESTRICT x, GLOBAL float *RESTRICT y,
                    int count) {
    const Permutation p = *plan;
    FOR_EACH (i, count) {
        int rest = i, source = 0;
        UNROLL
        for (int axis = 0; axis < 4; axis++)
            source += take_digit(&rest, p.sizes[axis]) * p.strides[axis];
        y[i] = x[source];
    }
}

// Matrices that are (rows, columns) in the input and (columns, rows) in the output, along two more axes.
typedef struct {
    int rows, columns, input_pitch, output_pitch;
    Divisor row_tiles, column_tiles, second_axis;
    int input_strides[2], output_strides[2];
} Transposition;

#define TILE 32

// Transposes a tile in local memory, so that reads and writes are both contiguous.
KERNEL void transpose(GLOBAL const Transposition *RESTRICT plan, GLOBAL const float *RESTRICT x,
                      GLOBAL float *RESTRICT y) {
    SHARED float tile[TILE][TILE + 1];
    const Transposition p = *plan;
    int first = GROUP_ID;
    const int top = take_digit(&first, p.row_tiles) * TILE, left = take_digit(&first, p.column_tiles) * TILE;
    const int second = take_digit(&first, p.second_axis);
    x += first * p.input_strides[0] + second * p.input_strides[1];
    y += first * p.output_strides[0] + second * p.output_strides[1];
    for (int i = ITEM_ID; i < TILE * TILE; i += GROUP)
        if (top + i / TILE < p.rows && left + i % TILE < p.columns)
            tile[i / TILE][i % TILE] = x[(top + i / TILE) * p.input_pitch + left + i % TILE];
    BARRIER();
    for (int i = ITEM_ID; i < TILE * TILE; i += GROUP)
        if (top + i % TILE < p.rows && left + i / TILE < p.columns)
            y[(left + i / TILE) * p.output_pitch + top + i % TILE] = tile[i % TILE][i / TILE];
}

KERNEL void gather(GLOBAL const int *RESTRICT ids, GLOBAL const float *RESTRICT table, GLOBAL float *RESTRICT y,
                   int count, int width) {
    FOR_EACH (i, count)
        y[i] = table[ids[i / width] * width + i % width];
}

// Row rows[r] of y becomes the sum of the rows order[bounds[r]], ..., order[bounds[r + 1] - 1] of `values`.
KERNEL void scatter(GLOBAL const int *RESTRICT rows, GLOBAL const int *RESTRICT bounds,
                    GLOBAL const int *RESTRICT order, GLOBAL const float *RESTRICT values, GLOBAL float *RESTRICT y,
                    int count, int width) {
    FOR_EACH (i, count) {
        const int r = i / width, column = i % width;
        float sum = 0.0f;
        for (int j = bounds[r]; j < bounds[r + 1]; j++)
            sum += values[order[j] * width + column];
        y[rows[r] * width + column] = sum;
    }
}

// Reductions over an axis, and copies with any strides.

enum Reduction { SUM, MAX, MIN };

FUNCTION float combine(int reduction, float a, float b) {
    return reduction == SUM ? a + b : reduction == MAX ? larger(a, b) : smaller(a, b);
}

FUNCTION float fold(int reduction, GLOBAL const float *x, int count, int step) {
    float value = reduction == SUM ? 0.0f : reduction == MAX ? -INFINITY : INFINITY;
    for (int j = 0; j < count; j++) {
        ANY_ORDER
        value = reduction == SUM ? value + x[j * step] : combine(reduction, value, x[j * step]);
    }
    return value;
}

// Reduces x, (outer, length, inner), to y, (outer, parts, inner), which has `count` elements. Each element reduces
// `part` values of the middle axis, with a `team` of work-items. The teams of `lanes` neighbouring elements are
// interleaved, so that their reads are coalesced.
KERNEL void reduce_axis(GLOBAL const float *RESTRICT x, GLOBAL float *RESTRICT y, int count, int length, int inner,
                        int part, int parts, int lanes, int team, int reduction) {
    const int rank = ITEM_ID / lanes % team;
    const int i = GROUP_ID * (GROUP / team) + ITEM_ID / (lanes * team) * lanes + ITEM_ID % lanes;
    const int line = i / inner, first = line % parts * part;
    const int terms = i < count ? (min(part, length - first) - rank + team - 1) / team : 0;
    x += terms ? (line / parts * length + first + rank) * inner + i % inner : 0;
    // With constant arguments, a CPU's compiler vectorises the commonest case.
    float value =
        reduction == SUM && team * inner == 1 ? fold(SUM, x, terms, 1) : fold(reduction, x, terms, team * inner);
#if GROUP > 1
    SHARED float scratch[GROUP];
    scratch[ITEM_ID] = value;
    for (int reach = team / 2; reach > 0; reach /= 2) {
        BARRIER();
        if (rank < reach)
            scratch[ITEM_ID] = value = combine(reduction, value, scratch[ITEM_ID + reach * lanes]);
    }
#endif
    if (rank == 0 && i < count)
        y[i] = value;
}

// One axis of a copy, and its strides in both arrays.
typedef struct {
    Divisor size;
    int target, source;
} CopyAxis;

// Adds the offsets of element number `index` of a block whose axes are listed last first.
FUNCTION void locate(int index, GLOBAL const CopyAxis *axes, int rank, int *target, int *source) {
    for (int axis = 0; axis < rank; axis++) {
        const int digit = take_digit(&index, axes[axis].size);
        *target += digit * axes[axis].target;
        *source += digit * axes[axis].source;
    }
}

KERNEL void copy_strided(GLOBAL const CopyAxis *RESTRICT axes, int rank, GLOBAL float *target, int target_start,
                         GLOBAL const float *source, int source_start, int count) {
    FOR_EACH (i, count) {
        int to = target_start, from = source_start;
        locate(i, axes, rank, &to, &from);
        target[to] = source[from];
    }
}

#define TILE 32

// For a target that is densest along axis 0, of size `columns`, and a source that is densest along axis 1, of size
// `rows`. In `axes` those two are counted in tiles, and each tile is transposed in local memory.
KERNEL void copy_transposed(GLOBAL const CopyAxis *RESTRICT axes, int rank, GLOBAL float *target, int target_start,
                            GLOBAL const float *source, int source_start, int columns, int rows) {
    SHARED float tile[TILE][TILE + 1];
    const CopyAxis across = axes[0], down = axes[1];
    int rest = GROUP_ID;
    const int left = take_digit(&rest, across.size) * TILE, top = take_digit(&rest, down.size) * TILE;
    locate(rest, axes + 2, rank - 2, &target_start, &source_start);
    for (int i = ITEM_ID; i < TILE * TILE; i += GROUP) {
        const int row = top + i % TILE, column = left + i / TILE;
        if (row < rows && column < columns)
            tile[i % TILE][i / TILE] = source[source_start + row * down.source + column * across.source];
    }
    BARRIER();
    for (int i = ITEM_ID; i < TILE * TILE; i += GROUP) {
        const int row = top + i / TILE, column = left + i % TILE;
        if (row < rows && column < columns)
            target[target_start + row * down.target + column * across.target] = tile[i / TILE][i % TILE];
    }
}

/* Any copy is treated as a stack of planes. A plane's columns lie along the target's innermost axis. If the source's
   innermost axis is another one, the rows lie along that. So each plane is either copied row by row or transposed, in
   tiles that stay in the cache. */
#include "api/copy.h"
#include "runtime/parallel.h"
#include "runtime/transpose.h"

#include <stdlib.h>

enum { TILE_FLOATS = 4096, TILE_SIDE = 64 };

typedef struct {
    int64_t size, source_stride, target_stride;
} axis;

typedef struct {
    const float *source;
    float *target;
    axis cols, rows, stack[MAX_RANK];
    int stack_rank;
    int64_t tile_rows, tile_cols, tiles, tasks;
} copy;

static bool is_transposition(axis rows, axis cols) {
    return cols.target_stride == 1 && cols.source_stride != 1 && rows.source_stride == 1;
}

static void copy_tile(axis rows, axis cols, const float *source, float *target) {
    if (is_transposition(rows, cols)) {
        transpose_block(cols.size, rows.size, source, cols.source_stride, target, rows.target_stride);
        return;
    }
    for (int64_t i = 0; i < rows.size; i++) {
        const float *from = source + i * rows.source_stride;
        float *to = target + i * rows.target_stride;
        if (cols.source_stride == 1 && cols.target_stride == 1)
            for (int64_t j = 0; j < cols.size; j += LANES)
                vec_store_first(to + j, vec_load_first(from + j, cols.size - j), cols.size - j);
        else
            for (int64_t j = 0; j < cols.size; j++)
                to[j * cols.target_stride] = from[j * cols.source_stride];
    }
}

static void copy_tiles(const void *context, int64_t task, UNUSED void *scratch) {
    const copy *c = context;
    int64_t across = ceil_div(c->cols.size, c->tile_cols), down = ceil_div(c->rows.size, c->tile_rows);
    range tiles = split_range(c->tiles, 1, c->tasks, task);
    for (int64_t tile = tiles.begin; tile < tiles.end; tile++) {
        int64_t col = tile % across * c->tile_cols, row = tile / across % down * c->tile_rows;
        int64_t from = row * c->rows.source_stride + col * c->cols.source_stride;
        int64_t to = row * c->rows.target_stride + col * c->cols.target_stride;
        int64_t plane = tile / across / down;
        for (int i = 0; i < c->stack_rank; plane /= c->stack[i++].size) {
            from += plane % c->stack[i].size * c->stack[i].source_stride;
            to += plane % c->stack[i].size * c->stack[i].target_stride;
        }
        axis rows = c->rows, cols = c->cols;
        rows.size = min64(c->tile_rows, rows.size - row);
        cols.size = min64(c->tile_cols, cols.size - col);
        copy_tile(rows, cols, c->source + from, c->target + to);
    }
}

/* Inserts an axis among `count` that are sorted from the target's innermost outwards. */
static void insert_axis(axis *axes, int count, axis a) {
    for (; count > 0 && llabs(axes[count - 1].target_stride) > llabs(a.target_stride); count--)
        axes[count] = axes[count - 1];
    axes[count] = a;
}

/* Merges each axis into the previous one if they are contiguous in both arrays. Returns how many axes are left. */
static int join_axes(axis *axes, int count) {
    int last = 0;
    for (int i = 1; i < count; i++) {
        axis *inner = &axes[last];
        if (axes[i].source_stride == inner->size * inner->source_stride &&
            axes[i].target_stride == inner->size * inner->target_stride)
            inner->size *= axes[i].size;
        else
            axes[++last] = axes[i];
    }
    return count ? last + 1 : 0;
}

status strided_copy(int rank, const int64_t *shape, const float *source, const int64_t *source_strides, float *target,
                    const int64_t *target_strides) {
    const int64_t item = sizeof(float);
    axis axes[MAX_RANK];
    int count = 0;
    for (int i = 0; i < rank; i++)
        if (shape[i] > 1)
            insert_axis(axes, count++, (axis){shape[i], source_strides[i] / item, target_strides[i] / item});
    for (count = join_axes(axes, count); count < 2; count++)
        axes[count] = (axis){1, 0, 0};

    int row_axis = 1;
    for (int i = 2; i < count; i++)
        if (is_transposition(axes[i], axes[0]))
            row_axis = i;
    copy c = {.source = source, .target = target, .cols = axes[0], .rows = axes[row_axis]};
    int64_t planes = 1;
    for (int i = 1; i < count; i++)
        if (i != row_axis) {
            c.stack[c.stack_rank++] = axes[i];
            planes *= axes[i].size;
        }

    int64_t widest = is_transposition(c.rows, c.cols) ? TILE_FLOATS / min64(c.rows.size, TILE_SIDE) : TILE_FLOATS;
    c.tile_cols = min64(c.cols.size, round_up(widest, LANES));
    c.tile_rows = round_up(max64(1, TILE_FLOATS / c.tile_cols), c.tile_cols <= TILE_SIDE ? LANES : 1);
    c.tiles = planes * ceil_div(c.rows.size, c.tile_rows) * ceil_div(c.cols.size, c.tile_cols);
    int threads = threads_for(0.4 * (double)(planes * c.rows.size * c.cols.size));
    c.tasks = min64(c.tiles, 8 * threads);
    return parallel_for(threads, c.tasks, copy_tiles, &c, 0);
}

status fill(int64_t size, float value, float *target) {
    for (int64_t i = 0; i < size; i++)
        target[i] = value;
    return STATUS_OK;
}

/* Reading and adding to the rows of a matrix by index. */
#include "api/tensor.h"
#include "runtime/prefetch.h"
#include "runtime/ranges.h"
#include "runtime/simd.h"

typedef struct {
    int64_t count, width, row_stride, col_stride;
    const int32_t *ids;
    const float *source;
    float *y;
} indexing;

static void gather_range(const void *context, range items, UNUSED void *scratch) {
    const indexing g = *(const indexing *)context;
    for (int64_t i = items.begin; i < items.end; i++) {
        const float *row = g.source + g.ids[i] * g.row_stride;
        if (g.col_stride == 1 && i + ROWS_AHEAD < items.end)
            prefetch_row(g.source + g.ids[i + ROWS_AHEAD] * g.row_stride, g.width);
        if (g.col_stride == 1)
            memcpy(g.y + i * g.width, row, g.width * sizeof *row);
        else
            for (int64_t j = 0; j < g.width; j++)
                g.y[i * g.width + j] = row[j * g.col_stride];
    }
}

status gather_rows(int64_t count, int64_t width, const int32_t *ids, const float *table, int64_t row_stride,
                   int64_t col_stride, float *y) {
    indexing g = {count, width, row_stride, col_stride, ids, table, y};
    return parallel_ranges(count, 1, 20 + 0.4 * (double)width, gather_range, &g, 0);
}

/* A task owns some rows of y and looks through all the ids, so the order of each sum is fixed. */
static void scatter_range(const void *context, range rows, UNUSED void *scratch) {
    const indexing s = *(const indexing *)context;
    memset(s.y + rows.begin * s.width, 0, (rows.end - rows.begin) * s.width * sizeof(float));
    for (int64_t i = 0; i < s.count; i++) {
        if (s.ids[i] < rows.begin || s.ids[i] >= rows.end)
            continue;
        float *y = s.y + s.ids[i] * s.width;
        for (int64_t j = 0; j < s.width; j += LANES) {
            vec value = vec_load_first(s.source + i * s.width + j, s.width - j);
            vec_store_first(y + j, vec_load_first(y + j, s.width - j) + value, s.width - j);
        }
    }
}

status scatter_rows(int64_t count, int64_t rows, int64_t width, const int32_t *ids, const float *values, float *y) {
    indexing s = {.count = count, .width = width, .ids = ids, .source = values, .y = y};
    double cycles = 0.4 * (double)width * (double)(rows + count);
    /* With more tasks, scanning the ids would be most of each one's work. */
    int64_t max_tasks = max64(1, (int64_t)(cycles / (4. * (double)count + 1)));
    return parallel_ranges(rows, ceil_div(rows, max_tasks), cycles / (double)rows, scatter_range, &s, 0);
}

#include "api/losses.h"
#include "layers/row_math.h"
#include "runtime/ranges.h"

typedef struct {
    int64_t cols, k;
    const float *x, *target;
    const int32_t *labels;
    float *hits;
} metric;

/* A comparison with NaN fails, so a row that has one is never a hit. */
static bool is_last_maximum(const float *x, int64_t cols, int64_t label) {
    ivec beaten = {0};
    for (int64_t j = 0; j <= label; j += LANES)
        beaten |= ~(vec_load_padded(x + j, label + 1 - j, -INFINITY) <= x[label]);
    for (int64_t j = label + 1; j < cols; j += LANES)
        beaten |= ~(vec_load_first(x + j, cols - j) < x[label]) & vec_first_lanes(cols - j);
    return !vec_bits(beaten);
}

static void accuracy_rows(const void *context, range rows, UNUSED void *scratch) {
    const metric *m = context;
    for (int64_t row = rows.begin; row < rows.end; row++)
        m->hits[row] = is_last_maximum(m->x + row * m->cols, m->cols, m->labels[row]);
}

status accuracy(int64_t rows, int64_t cols, const float *x, const int32_t *labels, float *hits) {
    metric m = {.cols = cols, .x = x, .labels = labels, .hits = hits};
    return parallel_ranges(rows, 1, row_cycles(cols, 0.25), accuracy_rows, &m, 0);
}

INLINE bool is_worse(const float *x, int64_t a, int64_t b) { return x[a] < x[b] || (x[a] == x[b] && a < b); }

/* Inserts a column at or below `place` in a heap of k columns that has the lowest score at its root. */
static void sift_down(const float *x, int64_t *heap, int64_t k, int64_t place, int64_t column) {
    for (int64_t child; (child = 2 * place + 1) < k; place = child) {
        child += child + 1 < k && is_worse(x, heap[child + 1], heap[child]);
        if (!is_worse(x, heap[child], column))
            break;
        heap[place] = heap[child];
    }
    heap[place] = column;
}

static int64_t count_hits(const float *x, const float *target, int64_t cols, int64_t k, int64_t *heap) {
    for (int64_t j = k - 1; j >= 0; j--) {
        if (isnan(x[j]))
            return 0;
        sift_down(x, heap, k, j, j);
    }
    for (int64_t first = k; first < cols; first += LANES) {
        if (!vec_bits(~(vec_load_first(x + first, cols - first) < x[heap[0]])))
            continue;
        for (int64_t j = first; j < min64(first + LANES, cols); j++) {
            if (isnan(x[j]))
                return 0;
            if (x[j] >= x[heap[0]])
                sift_down(x, heap, k, 0, j);
        }
    }
    int64_t hits = 0;
    for (int64_t i = 0; i < k; i++)
        hits += target[heap[i]] != 0;
    return hits;
}

static void top_k_rows(const void *context, range rows, void *scratch) {
    const metric *m = context;
    for (int64_t row = rows.begin; row < rows.end; row++)
        m->hits[row] = (float)count_hits(m->x + row * m->cols, m->target + row * m->cols, m->cols, m->k, scratch);
}

status top_k(int64_t rows, int64_t cols, int64_t k, const float *x, const float *target, float *hits) {
    metric m = {.cols = cols, .k = k, .x = x, .target = target, .hits = hits};
    return parallel_ranges(rows, 1, row_cycles(cols, 2), top_k_rows, &m, sizeof(int64_t) * k);
}

#include "gemm/tile.h"

void gemm_panel(int64_t rows, int64_t cols, int64_t depth, const matrix *a, const float *b, int64_t b_stride,
                const gemm_output *c, const lookahead *ahead) {
    panel_of_any_width(PRECISION_FLOAT32, rows, cols, depth, a, b, b_stride, c, ahead);
}

void gemm_panel_packing(int64_t rows, int64_t depth, const matrix *a, const float *b, int64_t b_stride, float *packed,
                        const gemm_output *c, const lookahead *ahead) {
    prefetcher idle = prefetcher_for(&(lookahead){0}, depth, b);
    tile_packing(PRECISION_FLOAT32, TILE_ROWS, PANEL_VECTORS, 0, PANEL_COLS, depth, a, b, b_stride, c, &idle, true,
                 packed);
    matrix rest = submatrix(*a, TILE_ROWS, 0);
    gemm_output out = suboutput(*c, TILE_ROWS, 0);
    gemm_panel(rows - TILE_ROWS, PANEL_COLS, depth, &rest, packed, PANEL_COLS, &out, ahead);
}

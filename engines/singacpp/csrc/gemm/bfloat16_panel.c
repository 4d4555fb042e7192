#include "gemm/tile.h"

void gemm_bfloat16_panel(int64_t rows, int64_t cols, int64_t depth, const matrix *a, const float *b, int64_t b_stride,
                         const gemm_output *c, const lookahead *ahead) {
    panel_of_any_width(PRECISION_BFLOAT16, rows, cols, depth, a, b, b_stride, c, ahead);
}

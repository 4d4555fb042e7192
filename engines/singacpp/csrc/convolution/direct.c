/* The forward pass of direct convolution: y = patches times weights. */
#include "convolution/direct.h"

#include "runtime/ranges.h"

enum { PATCH_BLOCK_FLOATS = 6144, PIXEL_GRAIN = 12, SMALL_WEIGHTS = 64 * 1024 };

static int64_t patch_floats(const conv_shape *s) { return kernel_taps(s) * group_channels(s); }

static int64_t packed_group_floats(const conv_shape *s) {
    return gemm_packed_floats(s->precision, patch_floats(s), group_filters(s));
}

static int64_t packed_floats(const conv_shape *s, UNUSED conv_algorithm algorithm) {
    return s->groups * packed_group_floats(s);
}

typedef struct {
    const conv_shape *shape;
    const float *weights;
    float *packed;
} packing;

static void pack_panel(const void *context, int64_t task, void *scratch) {
    const packing *job = context;
    const conv_shape *s = job->shape;
    int64_t filters = group_filters(s), depth = patch_floats(s), panels = ceil_div(filters, PANEL_COLS);
    int64_t group = task / panels, first = task % panels * PANEL_COLS, count = min64(PANEL_COLS, filters - first);
    order_as_patches(s, job->weights + (group * filters + first) * depth, count, group_channels(s), scratch);
    gemm_pack(s->precision, depth, count, transposed(row_major(scratch, depth)),
              job->packed + group * packed_group_floats(s) + gemm_packed_floats(s->precision, depth, first));
}

static status pack(const conv_shape *s, conv_algorithm algorithm, const float *weights, float *packed) {
    packing job = {s, weights, packed};
    return parallel_for(threads_for(1.5 * packed_floats(s, algorithm)),
                        s->groups * ceil_div(group_filters(s), PANEL_COLS), pack_panel, &job,
                        sizeof(float) * min64(PANEL_COLS, group_filters(s)) * patch_floats(s));
}

typedef struct {
    const conv_shape *shape;
    const float *x, *packed;
    gemm_output y;
    int64_t pixel_parts, filter_parts, block_pixels;
} convolution;

/* What to prefetch for a block of pixels: the larger of its input and its output. With large weights it is nothing, so
   that the product prefetches the weights instead. */
static lookahead next_block(const convolution *job, range pixels) {
    const conv_shape *s = job->shape;
    if (patch_floats(s) * s->filters > SMALL_WEIGHTS)
        return (lookahead){0};
    if (s->filters > s->channels * s->rows.stride * s->cols.stride)
        return floats_ahead(job->y.data + pixels.begin * s->filters, (pixels.end - pixels.begin) * s->filters);
    return patches_ahead(s, job->x, pixels);
}

static void convolve_part(const void *context, int64_t task, void *scratch) {
    const convolution *job = context;
    const conv_shape *s = job->shape;
    int64_t channels = group_channels(s), depth = patch_floats(s), stride = unaliased_stride(depth + LANES - 1);
    range pixels = split_range(output_pixels(s), TILE_ROWS, job->pixel_parts, task / job->filter_parts);
    range filters = split_range(group_filters(s), PANEL_COLS, job->filter_parts, task % job->filter_parts);
    for (int64_t first = pixels.begin; first < pixels.end; first += job->block_pixels) {
        range block = {first, min64(first + job->block_pixels, pixels.end)};
        lookahead ahead = next_block(job, (range){block.end, min64(block.end + job->block_pixels, output_pixels(s))});
        for (int64_t group = 0; group < s->groups; group++) {
            const float *x = job->x + group * channels;
            if (!is_pointwise(s))
                gather_patches(s, x, channels, block, scratch, stride);
            gemm_packed_ahead(
                s->precision, block.end - first, filters.end - filters.begin, depth,
                is_pointwise(s) ? row_major(x + first * s->channels, s->channels) : row_major(scratch, stride),
                job->packed + group * packed_group_floats(s) + gemm_packed_floats(s->precision, depth, filters.begin),
                suboutput(job->y, first, group * group_filters(s) + filters.begin),
                take_ahead(&ahead, s->groups - group));
        }
    }
}

static status forward(const conv_shape *s, conv_algorithm algorithm, const float *x, const float *weights, bool packed,
                      gemm_output y) {
    if (!packed)
        return pack_and_forward(s, algorithm, x, weights, y);
    int64_t pixels = output_pixels(s), stride = unaliased_stride(patch_floats(s) + LANES - 1);
    int threads = threads_for((double)pixels * packed_floats(s, algorithm) / LANES);
    /* A block of small patches fits in L1. Large patches mean large weights, which take more pixels to amortise. */
    int64_t block = max64(PATCH_BLOCK_FLOATS / stride / PIXEL_GRAIN * PIXEL_GRAIN, patch_floats(s) > 512 ? 96 : 48);
    task_grid parts = balanced_grid(threads, pixels, block, 16 * block, ceil_div(group_filters(s), PANEL_COLS));
    convolution job = {s, x, weights, y, parts.rows, parts.cols, block};
    return parallel_for(threads, parts.rows * parts.cols, convolve_part, &job,
                        sizeof(float) * min64(block, pixels) * stride);
}

const conv_passes direct_passes = {packed_floats, pack, forward, direct_input_gradient, direct_weight_gradient};

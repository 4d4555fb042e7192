/* The forward pass, and the input gradient, which is the forward pass of dy through the reversed filters. */
#include "winograd/winograd.h"

#include "runtime/ranges.h"
#include "runtime/workspace.h"
#include "winograd/packed_weights.h"

enum {
    CHUNK_FILTERS = 64, /* multiplied and transformed back together */
    /* Weights up to this size are cheaper to transform on every core than to share, given enough tiles for each. */
    PRIVATE_WEIGHT_FLOATS = 640 * 1024,
    PRIVATE_TILES = 48,
};

static int64_t packed_floats(const conv_shape *s, conv_algorithm algorithm) {
    tiling t = tile_output(s, algorithm);
    return packed_weight_floats(&t);
}

typedef struct {
    tiling tiling;
    filter_bank weights;
    const float *packed; /* NULL if each thread packs for itself, at the start of its scratch */
    const float *x;
    gemm_output y;
    task_grid parts; /* of the tiles and of the filters */
    int64_t block_tiles, filter_grain;
} convolution;

static filter_bank forward_bank(const conv_shape *s, const float *weights) {
    return (filter_bank){weights, group_channels(s) * kernel_taps(s), kernel_taps(s), false};
}

static status pack(const conv_shape *s, conv_algorithm algorithm, const float *weights, float *packed) {
    tiling t = tile_output(s, algorithm);
    return pack_weights(&t, forward_bank(s, weights), packed);
}

/* Multiplies transformed inputs by the transformed weights of a chunk of filters, at every position. */
static void multiply_chunk(const tiling *t, const float *packed, int64_t tiles, transformed inputs, int64_t group,
                           range filters, transformed products, lookahead ahead[2]) {
    int64_t depth = group_channels(&t->shape), count = 0;
    /* The chunk may start and end inside a panel. */
    transformed panels[CHUNK_FILTERS / PANEL_COLS + 1];
    int64_t edges[CHUNK_FILTERS / PANEL_COLS + 2] = {filters.begin};
    for (; edges[count] < filters.end; count++) {
        panels[count] = panel_at(t, packed, group, edges[count]);
        edges[count + 1] = min64(round_up(edges[count] + 1, PANEL_COLS), round_up(filters.end, LANES));
    }
    for (int64_t position = 0; position < t->positions; position++) {
        matrix a = matrix_at_position(inputs, position);
        for (int64_t i = 0; i < count; i++) {
            gemm_output c = {.data = products.data + position * products.position_stride + (edges[i] - filters.begin),
                             .stride = products.tile_stride};
            lookahead part =
                depth * group_filters(&t->shape) > FEW_WEIGHTS
                    ? floats_ahead(matrix_at_position(panels[i], position + 1).data, panels[i].position_stride)
                    : take_images_ahead(t, ahead, position, count, i);
            gemm_panel(tiles, edges[i + 1] - edges[i], depth, &a, matrix_at_position(panels[i], position).data,
                       panels[i].tile_stride, &c, &part);
        }
    }
}

static int64_t private_floats(const convolution *job) { return job->packed ? 0 : packed_weight_floats(&job->tiling); }

static void pack_privately(const void *context, UNUSED int64_t task, void *scratch) {
    const convolution *job = context;
    if (!job->packed)
        pack_weights_serially(&job->tiling, job->weights, scratch);
}

static void convolve_block(const void *context, int64_t task, void *scratch) {
    const convolution *job = context;
    const tiling *t = &job->tiling;
    int64_t channels = group_channels(&t->shape), all_filters = group_filters(&t->shape);
    range filters = split_range(all_filters, job->filter_grain, job->parts.cols, next_digit(&task, job->parts.cols));
    int64_t group = next_digit(&task, t->shape.groups);
    range tiles = split_range(t->count, 2, job->parts.rows, task);
    if (tiles.begin == tiles.end)
        return;
    const float *packed = job->packed ? job->packed : scratch;
    transformed inputs = transformed_in((float *)scratch + private_floats(job), t->positions, channels);
    transformed products = transformed_in(inputs.data + transformed_floats(t, job->block_tiles, channels), t->positions,
                                          min64(CHUNK_FILTERS, all_filters));
    transform_input(t, tiles, job->x + group * channels, channels, inputs);
    lookahead ahead[2] = {input_ahead(t, (range){tiles.end, tiles.end + job->block_tiles}, job->x),
                          output_ahead(t, tiles, job->y.data)};
    for (int64_t first = filters.begin; first < filters.end; first += CHUNK_FILTERS) {
        range chunk = {first, min64(first + CHUNK_FILTERS, filters.end)};
        multiply_chunk(t, packed, tiles.end - tiles.begin, inputs, group, chunk, products, ahead);
        inverse_transform_output(t, tiles, products, chunk.end - first,
                                 suboutput(job->y, 0, group * all_filters + first));
    }
}

static int threads_for_products(const tiling *t) {
    return threads_for((double)t->count * packed_weight_floats(t) / LANES);
}

static status convolve(convolution job) {
    const tiling *t = &job.tiling;
    const conv_shape *s = &t->shape;
    int64_t channels = group_channels(s), filters = group_filters(s);
    int threads = threads_for_products(t);
    /* Blocks are larger if the weights do not fit in L2, since each block reads them again. They are also larger with
       very few channels, to amortise the calls. */
    int64_t block = channels * filters > 128 * 128 || channels * filters <= 16 * 16 ? 48 : 24;
    job.parts = balanced_grid(ceil_div(threads, s->groups), t->count, block * 2 / 3, block, ceil_div(filters, LANES));
    job.filter_grain = job.parts.cols <= filters / PANEL_COLS ? PANEL_COLS : LANES;
    job.block_tiles = 2 * ceil_div(ceil_div(t->count, 2), job.parts.rows);
    int64_t scratch = transformed_floats(t, job.block_tiles, channels) +
                      transformed_floats(t, job.block_tiles, min64(CHUNK_FILTERS, filters));
    return parallel_for_prepared(threads, job.parts.rows * s->groups * job.parts.cols, pack_privately, convolve_block,
                                 &job, sizeof(float) * (private_floats(&job) + scratch));
}

static status pack_and_convolve(convolution job) {
    const tiling *t = &job.tiling;
    int64_t floats = packed_weight_floats(t);
    if (floats <= PRIVATE_WEIGHT_FLOATS && t->count >= PRIVATE_TILES * threads_for_products(t))
        return convolve(job);
    float *packed = workspace_acquire(sizeof(float) * floats);
    job.packed = packed;
    status result = packed ? pack_weights(t, job.weights, packed) : STATUS_NO_MEMORY;
    if (result == STATUS_OK)
        result = convolve(job);
    workspace_release(packed);
    return result;
}

static status forward(const conv_shape *s, conv_algorithm algorithm, const float *x, const float *weights, bool packed,
                      gemm_output y) {
    convolution job = {.tiling = tile_output(s, algorithm), .weights = forward_bank(s, weights), .x = x, .y = y};
    if (!packed)
        return pack_and_convolve(job);
    job.packed = weights;
    return convolve(job);
}

static conv_axis reversed_axis(conv_axis a) {
    return (conv_axis){a.output, a.input, a.kernel, 1, a.kernel - 1 - a.pad, 1};
}

static status input_gradient(const conv_shape *s, conv_algorithm algorithm, const float *dy, const float *weights,
                             float *dx) {
    conv_shape reversed = {
        s->batch, s->filters, s->channels, s->groups, reversed_axis(s->rows), reversed_axis(s->cols), s->precision};
    filter_bank bank = {weights, kernel_taps(s), group_channels(s) * kernel_taps(s), true};
    return pack_and_convolve((convolution){.tiling = tile_output(&reversed, algorithm),
                                           .weights = bank,
                                           .x = dy,
                                           .y = {.data = dx, .stride = s->channels}});
}

const conv_passes winograd_passes = {packed_floats, pack, forward, input_gradient, winograd_weight_gradient};

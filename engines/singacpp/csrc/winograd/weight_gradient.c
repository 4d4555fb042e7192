/* At each position, the gradient of the transformed weights is the transposed inputs times the transformed dy. A task
   sums that over a range of the tiles for one piece of the channels and filters, and transforms it back once. */
#include "runtime/parallel.h"
#include "runtime/workspace.h"
#include "winograd/winograd.h"

enum {
    BLOCK_TILES = 32,
    PIECE_SIDE = 128,
    MAX_PARTIAL_TILES = 4096, /* bounds the rounding error of a running sum, which the last transform magnifies */
};

typedef struct {
    tiling tiling;
    const float *x, *dy;
    float *partials;
    int64_t partial_count, block_tiles;
    int64_t piece_channels, piece_filters;
} gradient;

static void multiply_block(const tiling *t, int64_t tiles, transformed inputs, int64_t channels, transformed outputs,
                           int64_t filters, transformed sums, bool accumulate, lookahead ahead[2]) {
    for (int64_t position = 0; position < t->positions; position++) {
        matrix a = transposed(matrix_at_position(inputs, position)), b = matrix_at_position(outputs, position);
        for (int64_t f = 0; f < filters; f += PANEL_COLS) {
            float *sum = sums.data + position * sums.position_stride + f;
            gemm_output c = {.data = sum, .stride = sums.tile_stride, .addend = accumulate ? sum : NULL};
            lookahead part = channels * filters > FEW_WEIGHTS
                                 ? floats_ahead(sums.data + (position + 1) * sums.position_stride + f * channels,
                                                channels * PANEL_COLS)
                                 : take_images_ahead(t, ahead, position, ceil_div(filters, PANEL_COLS), f / PANEL_COLS);
            gemm_panel(channels, min64(PANEL_COLS, round_up(filters - f, LANES)), tiles, &a, b.data + f, b.row_stride,
                       &c, &part);
        }
    }
}

static void sum_piece(const void *context, int64_t task, void *scratch) {
    const gradient *job = context;
    const tiling *t = &job->tiling;
    const conv_shape *s = &t->shape;
    int64_t all_channels = group_channels(s), all_filters = group_filters(s), width = round_up(all_filters, LANES);
    int64_t filter = next_digit(&task, ceil_div(all_filters, job->piece_filters)) * job->piece_filters;
    int64_t channel = next_digit(&task, ceil_div(all_channels, job->piece_channels)) * job->piece_channels;
    int64_t group = next_digit(&task, s->groups), partial = task;
    int64_t channels = min64(job->piece_channels, all_channels - channel),
            filters = min64(job->piece_filters, all_filters - filter);

    /* Always use the layout of a full piece: padding can make a narrower block larger than a full one. */
    transformed inputs = transformed_in(scratch, t->positions, job->piece_channels);
    transformed outputs =
        transformed_in(inputs.data + job->block_tiles * inputs.tile_stride, t->positions, job->piece_filters);
    transformed sums = {outputs.data + job->block_tiles * outputs.tile_stride,
                        unaliased_stride(channels * round_up(filters, LANES)), round_up(filters, LANES)};
    range tiles = split_range(t->count, 1, job->partial_count, partial);
    for (int64_t i = 0, blocks = ceil_div(tiles.end - tiles.begin, job->block_tiles); i < blocks; i++) {
        range block = subrange(tiles, 1, blocks, i);
        transform_input(t, block, job->x + group * all_channels + channel, channels, inputs);
        transform_output_gradient(t, block, job->dy + group * all_filters + filter, filters, outputs);
        range next = {block.end, block.end + job->block_tiles};
        lookahead ahead[2] = {input_ahead(t, next, job->x), output_ahead(t, next, job->dy)};
        multiply_block(t, block.end - block.begin, inputs, channels, outputs, filters, sums, i > 0, ahead);
    }
    float *taps = job->partials + partial * partial_gradient_floats(s) +
                  (group * kernel_taps(s) * all_channels + channel) * width + filter;
    inverse_transform_filter_gradient(t, sums, channels, filters, (transformed){taps, all_channels * width, width});
}

/* The size of the pieces, in whole vectors, when `count` is cut evenly into pieces of at most `largest`. */
static int64_t piece_size(int64_t count, int64_t largest) {
    return round_up(ceil_div(count, ceil_div(count, largest)), LANES);
}

status winograd_weight_gradient(const conv_shape *s, conv_algorithm algorithm, const float *x, const float *dy,
                                float *dweights) {
    gradient job = {.tiling = tile_output(s, algorithm), .x = x, .dy = dy};
    const tiling *t = &job.tiling;
    int64_t channels = group_channels(s), filters = group_filters(s);
    int threads = threads_for((double)t->count * t->positions * s->channels * ceil_div(filters, LANES));
    job.block_tiles = min64(t->count, BLOCK_TILES);
    /* Each piece transforms its own channels and filters, so use the largest pieces that keep all threads busy. */
    int64_t pieces = 0;
    for (int64_t side = PIECE_SIDE; side >= LANES && pieces * ceil_div(t->count, BLOCK_TILES) < threads; side /= 2) {
        job.piece_channels = piece_size(channels, side);
        job.piece_filters = piece_size(filters, side);
        pieces = s->groups * ceil_div(channels, job.piece_channels) * ceil_div(filters, job.piece_filters);
    }
    job.partial_count = partial_gradient_count(threads, pieces, t->count, 4 * BLOCK_TILES, MAX_PARTIAL_TILES);
    job.partials = workspace_acquire(sizeof(float) * job.partial_count * partial_gradient_floats(s));
    int64_t scratch = transformed_floats(t, job.block_tiles, job.piece_channels) +
                      transformed_floats(t, job.block_tiles, job.piece_filters) +
                      t->positions * unaliased_stride(job.piece_channels * job.piece_filters);
    status result = STATUS_NO_MEMORY;
    if (job.partials)
        result = parallel_for(threads, job.partial_count * pieces, sum_piece, &job, sizeof(float) * scratch);
    if (result == STATUS_OK)
        result = sum_partial_gradients(s, job.partials, job.partial_count, dweights);
    workspace_release(job.partials);
    return result;
}

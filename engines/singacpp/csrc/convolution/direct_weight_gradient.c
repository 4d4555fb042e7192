/* The weight gradient is the transposed patches times dy. A task sums over a range of the pixels, for one piece of the
   weights that is small enough to stay in the cache: some filters, some kernel rows and some channels. */
#include "convolution/direct.h"
#include "runtime/ranges.h"
#include "runtime/workspace.h"

enum {
    BLOCK_PIXELS = 96,
    PIECE_FILTERS = 256,
    PIECE_PATCH_FLOATS = 320,
    MAX_PARTIAL_PIXELS = 512 * BLOCK_PIXELS, /* bounds the rounding error of a running sum */
};

typedef struct {
    const conv_shape *shape;
    const float *x, *dy;
    float *partials;
    int64_t partial_count;
    int64_t tap_parts; /* 1 for whole patches, the kernel's height for its rows, or its area for single taps */
    int64_t channel_parts, filter_parts;
} gradient;

/* Narrows an axis to one tap. */
static void keep_tap(conv_axis *a, int64_t tap) {
    a->pad -= tap * a->dilation;
    a->kernel = 1;
}

static int64_t patch_stride(const gradient *job) {
    const conv_shape *s = job->shape;
    int64_t channels = job->channel_parts == 1 ? group_channels(s) : PIECE_PATCH_FLOATS;
    return unaliased_stride(kernel_taps(s) / job->tap_parts * channels + LANES - 1);
}

static void sum_piece(const void *context, int64_t task, void *scratch) {
    const gradient *job = context;
    conv_shape s = *job->shape;
    range filters = split_range(group_filters(&s), PANEL_COLS, job->filter_parts, next_digit(&task, job->filter_parts));
    range channels = split_range(group_channels(&s), LANES, job->channel_parts, next_digit(&task, job->channel_parts));
    int64_t taps = kernel_taps(&s), first_tap = next_digit(&task, job->tap_parts) * (taps / job->tap_parts);
    int64_t group = next_digit(&task, s.groups), partial = task, width = round_up(group_filters(&s), LANES);
    float *sums = job->partials + partial * partial_gradient_floats(&s) +
                  ((group * taps + first_tap) * group_channels(&s) + channels.begin) * width + filters.begin;
    if (job->tap_parts > 1)
        keep_tap(&s.rows, first_tap / s.cols.kernel);
    if (job->tap_parts == taps)
        keep_tap(&s.cols, first_tap % s.cols.kernel);

    const float *x = job->x + group * group_channels(&s) + channels.begin;
    matrix dy = row_major(job->dy + group * group_filters(&s) + filters.begin, s.filters);
    int64_t stride = patch_stride(job), cols = filters.end - filters.begin, count = channels.end - channels.begin;
    float *patches = scratch, *packed_dy = patches + BLOCK_PIXELS * stride;
    range pixels = split_range(output_pixels(&s), 1, job->partial_count, partial);
    for (int64_t i = 0, blocks = ceil_div(pixels.end - pixels.begin, BLOCK_PIXELS); i < blocks; i++) {
        range block = subrange(pixels, 1, blocks, i);
        gather_patches(&s, x, count, block, patches, stride);
        int64_t depth = block.end - block.begin;
        matrix a = transposed(row_major(patches, stride)), b = submatrix(dy, block.begin, 0);
        range next = {block.end, min64(block.end + depth, output_pixels(&s))};
        lookahead ahead = {0};
        if (count == s.channels && s.channels * s.rows.stride * s.cols.stride > s.filters)
            ahead = patches_ahead(&s, x, next);
        else if (cols == s.filters)
            ahead = floats_ahead(submatrix(dy, next.begin, 0).data, (next.end - next.begin) * cols);
        bool rounds = s.precision == PRECISION_BFLOAT16, in_place = !rounds && s.filters <= 64 && cols % LANES == 0;
        if (!in_place)
            gemm_pack(s.precision, depth, cols, b, packed_dy);
        gemm_output sum = {.data = sums, .stride = width, .addend = i ? sums : NULL};
        if (rounds) { /* the patches have to be converted, which gemm_packed does */
            gemm_packed_ahead(s.precision, kernel_taps(&s) * count, round_up(cols, LANES), depth, a, packed_dy, sum,
                              ahead);
            continue;
        }
        for (int64_t f = 0; f < cols; f += PANEL_COLS) {
            int64_t panel_cols = min64(PANEL_COLS, round_up(cols - f, LANES));
            gemm_output c = suboutput(sum, 0, f);
            lookahead part = take_ahead(&ahead, ceil_div(cols - f, PANEL_COLS));
            gemm_panel(kernel_taps(&s) * count, panel_cols, depth, &a, in_place ? b.data + f : packed_dy + f * depth,
                       in_place ? b.row_stride : panel_cols, &c, &part);
        }
    }
}

status direct_weight_gradient(const conv_shape *s, UNUSED conv_algorithm algorithm, const float *x, const float *dy,
                              float *dweights) {
    int64_t channels = group_channels(s), filters = group_filters(s), pixels = output_pixels(s);
    int threads = threads_for((double)pixels * partial_gradient_floats(s) / LANES);
    gradient job = {.shape = s, .x = x, .dy = dy};
    job.tap_parts = kernel_taps(s) * channels <= PIECE_PATCH_FLOATS   ? 1
                    : s->cols.kernel * channels <= PIECE_PATCH_FLOATS ? s->rows.kernel
                                                                      : kernel_taps(s);
    job.channel_parts = ceil_div(channels, PIECE_PATCH_FLOATS);
    job.filter_parts = ceil_div(filters, PIECE_FILTERS);
    int64_t pieces = s->groups * job.tap_parts * job.channel_parts * job.filter_parts;
    job.partial_count = partial_gradient_count(threads, pieces, pixels, 2 * BLOCK_PIXELS, MAX_PARTIAL_PIXELS);
    job.partials = workspace_acquire(sizeof(float) * job.partial_count * partial_gradient_floats(s));
    size_t scratch = sizeof(float) * BLOCK_PIXELS * (patch_stride(&job) + PIECE_FILTERS);
    status result =
        job.partials ? parallel_for(threads, job.partial_count * pieces, sum_piece, &job, scratch) : STATUS_NO_MEMORY;
    if (result == STATUS_OK)
        result = sum_partial_gradients(s, job.partials, job.partial_count, dweights);
    workspace_release(job.partials);
    return result;
}

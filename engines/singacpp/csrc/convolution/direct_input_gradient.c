/* The gradient of the patches is dy times the transposed weights; adding them up where they overlap gives dx.
   A task owns some rows and channels of dx, and computes every patch that touches them. */
#include "convolution/direct.h"
#include "runtime/ranges.h"
#include "runtime/workspace.h"

enum { CHUNK_CHANNELS = 64, BLOCK_PIXELS = 48 };

typedef struct {
    const conv_shape *shape;
    const float *dy, *weights;
    float *dx, *packed;
    int64_t chunk_channels, group_chunks; /* each chunk of a group's channels has its own packed weights */
    task_grid parts;
} gradient;

typedef struct {
    int64_t group, first, channels; /* first counts from the start of the group */
    float *packed;
} chunk;

static int64_t packed_chunk_floats(const conv_shape *s, int64_t channels) {
    return gemm_packed_floats(s->precision, group_filters(s), kernel_taps(s) * channels);
}

static chunk chunk_at(const gradient *job, int64_t index) {
    int64_t first = index % job->group_chunks * job->chunk_channels;
    return (chunk){index / job->group_chunks, first, min64(job->chunk_channels, group_channels(job->shape) - first),
                   job->packed + index * packed_chunk_floats(job->shape, job->chunk_channels)};
}

static void pack_chunk(const void *context, int64_t task, void *scratch) {
    const gradient *job = context;
    const conv_shape *s = job->shape;
    chunk c = chunk_at(job, task);
    int64_t filters = group_filters(s), taps = kernel_taps(s);
    order_as_patches(s, job->weights + (c.group * filters * group_channels(s) + c.first) * taps, filters, c.channels,
                     scratch);
    gemm_pack(s->precision, filters, taps * c.channels, row_major(scratch, taps * c.channels), c.packed);
}

/* The output rows whose windows reach some input rows, both numbered across the whole batch. */
static range rows_reaching(const conv_axis *a, range inputs) {
    int64_t first = inputs.begin, last = inputs.end - 1, reach = (a->kernel - 1) * a->dilation;
    return (range){first / a->input * a->output +
                       clamp64(ceil_div(first % a->input + a->pad - reach, a->stride), 0, a->output),
                   last / a->input * a->output + min64((last % a->input + a->pad) / a->stride + 1, a->output)};
}

static void clear(float *dx, int64_t pixels, int64_t channels, int64_t stride) {
    if (channels == stride)
        memset(dx, 0, sizeof(float) * pixels * channels);
    else
        for (int64_t i = 0; i < pixels; i++)
            for (int64_t c = 0; c < channels; c += LANES)
                vec_store_first(dx + i * stride + c, vec_zero(), channels - c);
}

static void chunk_gradient(const gradient *job, chunk c, range rows, float *patches) {
    const conv_shape *s = job->shape;
    int64_t filters = group_filters(s), cols = kernel_taps(s) * c.channels, stride = unaliased_stride(cols);
    int64_t first_input = rows.begin * s->cols.input, inputs = (rows.end - rows.begin) * s->cols.input;
    matrix dy = row_major(job->dy + c.group * filters, s->filters);
    float *dx = job->dx + c.group * group_channels(s) + c.first;
    if (is_pointwise(s)) {
        gemm_packed(s->precision, inputs, cols, filters, submatrix(dy, first_input, 0), c.packed,
                    (gemm_output){.data = dx + first_input * s->channels, .stride = s->channels});
        return;
    }
    clear(dx + first_input * s->channels, inputs, c.channels, s->channels);
    range outputs = rows_reaching(&s->rows, rows);
    int64_t first = outputs.begin * s->cols.output, pixels = (outputs.end - outputs.begin) * s->cols.output;
    for (int64_t i = 0, blocks = ceil_div(pixels, BLOCK_PIXELS); i < blocks; i++) {
        range block = split_range(pixels, 12, blocks, i);
        block.begin += first, block.end += first;
        gemm_packed(s->precision, block.end - block.begin, cols, filters, submatrix(dy, block.begin, 0), c.packed,
                    (gemm_output){.data = patches, .stride = stride});
        scatter_patches(s, patches, stride, c.channels, block, rows, dx);
    }
}

static void gradient_part(const void *context, int64_t task, void *scratch) {
    const gradient *job = context;
    const conv_shape *s = job->shape;
    /* Cut between images if possible, since no patch then belongs to two tasks. */
    int64_t grain = job->parts.rows <= s->batch ? s->rows.input : 1;
    range rows = split_range(s->batch * s->rows.input, grain, job->parts.rows, task / job->parts.cols);
    range chunks = split_range(s->groups * job->group_chunks, 1, job->parts.cols, task % job->parts.cols);
    for (int64_t i = chunks.begin; i < chunks.end; i++)
        chunk_gradient(job, chunk_at(job, i), rows, scratch);
}

status direct_input_gradient(const conv_shape *s, UNUSED conv_algorithm algorithm, const float *dy,
                             const float *weights, float *dx) {
    int64_t channels = min64(group_channels(s), is_pointwise(s) ? 4 * CHUNK_CHANNELS : CHUNK_CHANNELS);
    int64_t group_chunks = ceil_div(group_channels(s), channels), chunks = s->groups * group_chunks;
    int64_t packed_floats = chunks * packed_chunk_floats(s, channels), cols = kernel_taps(s) * channels;
    int threads = threads_for((double)output_pixels(s) * packed_floats / LANES);
    /* A band of rows is tall enough that few patches are computed twice, and that it has a few blocks of patches. */
    int64_t band = max64(min64(s->rows.input, 8 * (s->rows.kernel - 1) * s->rows.dilation),
                         ceil_div(2 * BLOCK_PIXELS, s->cols.output) * s->rows.stride);
    gradient job = {s,
                    dy,
                    weights,
                    dx,
                    workspace_acquire(sizeof(float) * packed_floats),
                    channels,
                    group_chunks,
                    balanced_grid(threads, s->batch * s->rows.input, band, max64(2 * band, s->rows.input), chunks)};
    status result = STATUS_NO_MEMORY;
    if (job.packed)
        result = parallel_for(threads_for(1.5 * packed_floats), chunks, pack_chunk, &job,
                              sizeof(float) * group_filters(s) * cols);
    if (result == STATUS_OK)
        result = parallel_for(threads, job.parts.rows * job.parts.cols, gradient_part, &job,
                              sizeof(float) * BLOCK_PIXELS * unaliased_stride(cols));
    workspace_release(job.packed);
    return result;
}

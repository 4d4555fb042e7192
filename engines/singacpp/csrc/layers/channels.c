#include "layers/channels.h"

enum { MIN_WIDTH = 32, MAX_WIDTH = 512, MIN_PART_ROWS = 16, PART_FLOATS = 1 << 17 };

grid grid_for(int64_t size, int64_t channels, double cycles) {
    int64_t width = channels;
    while ((width % LANES || width < MIN_WIDTH) && 2 * width <= min64(MAX_WIDTH, size / 8))
        width *= 2;
    int threads = threads_for(cycles * (double)size);
    /* Each part has a table and partial sums, which other cores must fetch. So only long passes get extra parts. */
    int64_t parts =
        tasks_for(threads, min64(size / width / MIN_PART_ROWS, threads * ceil_div(size, threads * PART_FLOATS)));
    return (grid){size, channels, width, round_up(width, LANES), parts, threads};
}

void grid_spread(const grid *g, int rows, const float *values, float *table) {
    for (int row = 0; row < rows; row++, values += g->channels, table += g->stride) {
        for (int64_t column = 0; column < g->width; column += g->channels)
            memcpy(table + column, values, g->channels * sizeof *values);
        memset(table + g->width, 0, (g->stride - g->width) * sizeof *table);
    }
}

void grid_total(const grid *g, double *partials) {
    for (int64_t part = 1; part < g->parts; part++)
        for (int64_t i = 0; i < 2 * g->stride; i++)
            partials[i] += partials[part * grid_partial_doubles(g) + i];
    for (double *sums = partials; sums < partials + 2 * g->stride; sums += g->stride)
        for (int64_t column = g->channels; column < g->width; column += g->channels)
            for (int64_t channel = 0; channel < g->channels; channel++)
                sums[channel] += sums[column + channel];
}

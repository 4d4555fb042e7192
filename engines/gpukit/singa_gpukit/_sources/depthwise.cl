// Convolution with a few channels in each group, where a matrix product's tiles would be nearly empty.

#include "sweep.h"
#include "window.h"

typedef struct {
    Window window;
    Divisor groups, group_channels, group_filters;
} Depthwise;

KERNEL void convolve(GLOBAL const Depthwise *RESTRICT plan, GLOBAL const float *RESTRICT x,
                     GLOBAL const float *RESTRICT weight, GLOBAL const float *RESTRICT bias, GLOBAL float *RESTRICT y,
                     int count, float slope) {
    const Depthwise p = *plan;
    const Slide down = p.window.y, along = p.window.x;
    FOR_EACH (i, count) {
        int rest = i;
        const int left = take_digit(&rest, along.output) * along.stride.size - along.pad;
        const int top = take_digit(&rest, down.output) * down.stride.size - down.pad;
        const int member = take_digit(&rest, p.group_filters), first_plane = rest * p.group_channels.size;
        const int filter = take_digit(&rest, p.groups) * p.group_filters.size + member;
        int tap = filter * p.group_channels.size * down.kernel_size * along.kernel_size;
        float sum = 0.0f;
        ROLLED
        for (int plane = first_plane; plane < first_plane + p.group_channels.size; plane++)
            ROLLED
        for (int r = 0, row = top; r < down.kernel_size; r++, row += down.dilation)
            ROLLED
        for (int s = 0, column = left; s < along.kernel_size; s++, column += along.dilation, tap++)
            if (row >= 0 && row < down.input.size && column >= 0 && column < along.input.size)
                sum += weight[tap] * x[(plane * down.input.size + row) * along.input.size + column];
        y[i] = rectified(bias ? sum + bias[filter] : sum, slope);
    }
}

// The window whose tap number `tap` lies on `cell`, or -1 if there is none.
FUNCTION int window_over(int cell, int tap, Slide slide) {
    int window = cell + slide.pad - tap * slide.dilation;
    return window >= 0 && take_digit(&window, slide.stride) == 0 && window < slide.output.size ? window : -1;
}

KERNEL void input_gradient(GLOBAL const Depthwise *RESTRICT plan, GLOBAL const float *RESTRICT dy,
                           GLOBAL const float *RESTRICT weight, GLOBAL float *RESTRICT dx, int count) {
    const Depthwise p = *plan;
    const Slide down = p.window.y, along = p.window.x;
    FOR_EACH (i, count) {
        int rest = i;
        const int column = take_digit(&rest, along.input), row = take_digit(&rest, down.input);
        const int channel = take_digit(&rest, p.group_channels), first_plane = rest * p.group_filters.size;
        const int first_filter = take_digit(&rest, p.groups) * p.group_filters.size;
        float sum = 0.0f;
        ROLLED
        for (int f = 0; f < p.group_filters.size; f++) {
            const int taps = ((first_filter + f) * p.group_channels.size + channel) * down.kernel_size;
            ROLLED
            for (int r = 0; r < down.kernel_size; r++) {
                const int y = window_over(row, r, down);
                ROLLED
                for (int s = 0; y >= 0 && s < along.kernel_size; s++) {
                    const int x = window_over(column, s, along);
                    if (x >= 0)
                        sum += weight[(taps + r) * along.kernel_size + s] *
                               dy[((first_plane + f) * down.output.size + y) * along.output.size + x];
                }
            }
        }
        dx[i] = sum;
    }
}

// Sweeps dy by filter, and writes partial sums (filters, weights of a filter, parts).
KERNEL void weight_gradient(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const Depthwise *RESTRICT plan,
                            GLOBAL const float *RESTRICT dy, GLOBAL const float *RESTRICT x,
                            GLOBAL float *RESTRICT partials) {
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    const Depthwise p = *plan;
    const Slide down = p.window.y, along = p.window.x;
    const int weights = p.group_channels.size * down.kernel_size * along.kernel_size;
    for (int tap = 0; tap < weights; tap++) {
        const int line = tap / along.kernel_size, channel = line / down.kernel_size;
        const int right = tap % along.kernel_size * along.dilation - along.pad;
        const int below = line % down.kernel_size * down.dilation - down.pad;
        float sum = 0.0f;
        FOR_SHARE (i, share) {
            int rest = i;
            const int column = take_digit(&rest, along.output) * along.stride.size + right;
            const int row = take_digit(&rest, down.output) * down.stride.size + below;
            const int plane = quotient(rest, p.group_filters) * p.group_channels.size + channel;
            if (row >= 0 && row < down.input.size && column >= 0 && column < along.input.size)
                sum += dy[i] * x[(plane * down.input.size + row) * along.input.size + column];
        }
        sum = team_sum(sum, share, scratch);
        if (share.leads)
            partials[(share.channel * weights + tap) * share.parts + share.part] = sum;
    }
}

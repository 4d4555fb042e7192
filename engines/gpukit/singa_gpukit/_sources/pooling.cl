// Pooling. The backward passes gather for each input cell, so that they need no atomics and repeat bit for bit.

#include "sweep.h"
#include "window.h"

typedef struct {
    int begin, end;
} Range;

// The input cells of a window, without the padding.
FUNCTION Range cells_of(int window, Slide slide) {
    const int start = window * slide.stride.size - slide.pad;
    const Range cells = {max(start, 0), min(start + slide.kernel_size, slide.input.size)};
    return cells;
}

FUNCTION Range windows_over(int cell, Slide slide) {
    const int padded = cell + slide.pad;
    const Range windows = {quotient(max(padded - slide.kernel_size + slide.stride.size, 0), slide.stride),
                           min(quotient(padded, slide.stride) + 1, slide.output.size)};
    return windows;
}

// The windows that an input cell lies in.
typedef struct {
    int plane;
    Range rows, columns;
} Cover;

FUNCTION Cover cover_of(int cell, Window w) {
    Cover cover;
    cover.columns = windows_over(take_digit(&cell, w.x.input), w.x);
    cover.rows = windows_over(take_digit(&cell, w.y.input), w.y);
    cover.plane = cell;
    return cover;
}

// The divisor of a window's average, along one axis.
FUNCTION float window_size(int window, Slide slide, int include_pad) {
    const Range cells = cells_of(window, slide);
    const int room = slide.input.size + 2 * slide.pad - window * slide.stride.size;
    return (float)(include_pad ? min(slide.kernel_size, room) : cells.end - cells.begin);
}

// `winners` is null, or receives the index in x of each maximum.
KERNEL void max_forward(GLOBAL const Window *RESTRICT plan, GLOBAL const float *RESTRICT x, GLOBAL float *RESTRICT y,
                        GLOBAL int *RESTRICT winners, int count) {
    const Window w = *plan;
    FOR_EACH (i, count) {
        int plane = i;
        const Range columns = cells_of(take_digit(&plane, w.x.output), w.x);
        const Range rows = cells_of(take_digit(&plane, w.y.output), w.y);
        int winner = (plane * w.y.input.size + rows.begin) * w.x.input.size + columns.begin;
        float best = -INFINITY;
        ROLLED
        for (int row = rows.begin; row < rows.end; row++) {
            const int line = (plane * w.y.input.size + row) * w.x.input.size;
            ROLLED
            for (int cell = line + columns.begin; cell < line + columns.end; cell++) {
                const float value = x[cell];
                const bool wins = !(value <= best) & (best == best); // a NaN wins, and is never beaten
                winner = wins ? cell : winner;
                best = wins ? value : best;
            }
        }
        y[i] = best;
        if (winners)
            winners[i] = winner;
    }
}

KERNEL void max_backward(GLOBAL const Window *RESTRICT plan, GLOBAL const float *RESTRICT dy,
                         GLOBAL const int *RESTRICT winners, GLOBAL float *RESTRICT dx, int count) {
    const Window w = *plan;
    FOR_EACH (i, count) {
        const Cover over = cover_of(i, w);
        float sum = 0.0f;
        ROLLED
        for (int row = over.rows.begin; row < over.rows.end; row++) {
            const int line = (over.plane * w.y.output.size + row) * w.x.output.size;
            ROLLED
            for (int window = line + over.columns.begin; window < line + over.columns.end; window++) {
                const float gradient = dy[window];
                sum += winners[window] == i ? gradient : 0.0f;
            }
        }
        dx[i] = sum;
    }
}

// For windows that do not overlap, so that a cell is in one at most.
KERNEL void max_backward_disjoint(GLOBAL const Window *RESTRICT plan, GLOBAL const float *RESTRICT dy,
                                  GLOBAL const int *RESTRICT winners, GLOBAL float *RESTRICT dx, int count) {
    const Window w = *plan;
    FOR_EACH (i, count) {
        const Cover over = cover_of(i, w);
        const int window = (over.plane * w.y.output.size + over.rows.end - 1) * w.x.output.size + over.columns.end - 1;
        const float gradient = dy[window];
        dx[i] = winners[window] == i ? gradient : 0.0f;
    }
}

KERNEL void average_forward(GLOBAL const Window *RESTRICT plan, GLOBAL const float *RESTRICT x,
                            GLOBAL float *RESTRICT y, int count, int include_pad) {
    const Window w = *plan;
    FOR_EACH (i, count) {
        int plane = i;
        const int across = take_digit(&plane, w.x.output), down = take_digit(&plane, w.y.output);
        const Range columns = cells_of(across, w.x), rows = cells_of(down, w.y);
        float sum = 0.0f;
        ROLLED
        for (int row = rows.begin; row < rows.end; row++) {
            float row_sum = 0.0f;
            ROLLED
            for (int column = columns.begin; column < columns.end; column++)
                row_sum += x[(plane * w.y.input.size + row) * w.x.input.size + column];
            sum += row_sum;
        }
        y[i] = sum / (window_size(down, w.y, include_pad) * window_size(across, w.x, include_pad));
    }
}

KERNEL void average_backward(GLOBAL const Window *RESTRICT plan, GLOBAL const float *RESTRICT dy,
                             GLOBAL float *RESTRICT dx, int count, int include_pad) {
    const Window w = *plan;
    FOR_EACH (i, count) {
        const Cover over = cover_of(i, w);
        float sum = 0.0f;
        ROLLED
        for (int row = over.rows.begin; row < over.rows.end; row++)
            ROLLED
        for (int column = over.columns.begin; column < over.columns.end; column++)
            sum += dy[(over.plane * w.y.output.size + row) * w.x.output.size + column] /
                   (window_size(row, w.y, include_pad) * window_size(column, w.x, include_pad));
        dx[i] = sum;
    }
}

// An average over whole planes. One work-item for each output, as above, would not give coalesced reads.
KERNEL void global_average(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const float *RESTRICT x,
                           GLOBAL float *RESTRICT y) {
    ANY_ORDER
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    float sum = 0.0f;
    FOR_SHARE (i, share)
        sum += x[i];
    sum = team_sum(sum, share, scratch);
    if (share.leads)
        y[share.channel] = sum / share.part_size;
}

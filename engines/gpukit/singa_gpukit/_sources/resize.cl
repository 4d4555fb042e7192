// Resizing images. Each output is a weighted sum of inputs, with separate taps for its row and its column.

typedef struct {
    int cell;
    float weight;
} Tap;

// `size` is y's height and width. Row r of y has the taps from starts[r] up to starts[r + 1]. The starts of the columns
// follow those of the rows. With transposed taps, this kernel is also the backward pass.
KERNEL void resize(GLOBAL const Divisor *RESTRICT size, GLOBAL const int *RESTRICT starts,
                   GLOBAL const Tap *RESTRICT taps, GLOBAL const float *RESTRICT x, int height, int width,
                   GLOBAL float *RESTRICT y, int count) {
    const Divisor rows = size[0], columns = size[1];
    FOR_EACH (i, count) {
        int plane = i;
        const int column = rows.size + take_digit(&plane, columns);
        const int row = take_digit(&plane, rows);
        float sum = 0.0f;
        ROLLED
        for (int down = starts[row]; down < starts[row + 1]; down++) {
            const int line = (plane * height + taps[down].cell) * width;
            float along_line = 0.0f;
            ROLLED
            for (int along = starts[column]; along < starts[column + 1]; along++)
                along_line += taps[along].weight * x[line + taps[along].cell];
            sum += taps[down].weight * along_line;
        }
        y[i] = sum;
    }
}

// What a recurrent layer does between its matrix products. A work-item takes one unit of one sequence.
//
// Arrays over time are (batch, steps, ...). The states h and c are (directions, batch, hidden), and change in place.

enum Cell { TANH, RELU, LSTM, GRU };

typedef struct {
    int cell, gates, skip;
    int batch, steps, directions;
    Divisor hidden;
} Recurrent;

// The indices of one unit's values at one step, in the arrays of each shape.
typedef struct {
    int unit, state, history, gate, output;
    bool ended;
} Indices;

FUNCTION Indices indices_of(Recurrent p, int i, int direction, int step, GLOBAL const int *lengths) {
    const int hidden = p.hidden.size, sequence = quotient(i, p.hidden), row = sequence * p.steps + step;
    Indices at;
    at.unit = i - sequence * hidden;
    at.state = direction * p.batch * hidden + i;
    at.history = row * hidden + at.unit;
    at.gate = row * p.gates * hidden + at.unit;
    at.output = (row * p.directions + direction) * hidden + at.unit;
    at.ended = lengths && step >= lengths[sequence];
    return at;
}

// Each gate has an input part a = W·x + bW, and a recurrent part b = R·h + bR. On entry `gates` holds W·x, unless the
// input skips W, and `feedback` holds R·h.
//
// In training, this saves the gates' values in `gates`, and the state before the step in `past_h`. `memory` gets an
// LSTM's c before the step, or the b of a GRU's third gate.
KERNEL void step_forward(GLOBAL const Recurrent *RESTRICT plan, int direction, int step,
                         GLOBAL const int *RESTRICT lengths, GLOBAL const float *RESTRICT x,
                         GLOBAL const float *RESTRICT weights, int bias_start, GLOBAL const float *RESTRICT feedback,
                         GLOBAL float *RESTRICT gates, GLOBAL float *RESTRICT h, GLOBAL float *RESTRICT c,
                         GLOBAL float *RESTRICT y, GLOBAL float *RESTRICT past_h, GLOBAL float *RESTRICT memory) {
    const Recurrent p = *plan;
    const int hidden = p.hidden.size;
    FOR_EACH_THIN (i, p.batch * hidden) {
        const Indices at = indices_of(p, i, direction, step, lengths);
        if (past_h)
            past_h[at.history] = at.ended ? 0.0f : h[at.state];
        if (at.ended) {
            y[at.output] = 0.0f;
            continue;
        }
        float a[4] = {0.0f}, b[4] = {0.0f}, value[4] = {0.0f}, remembered = 0.0f, output;
        UNROLL
        for (int g = 0; g < 4; g++) {
            if (g < p.gates) {
                const int bias = bias_start + g * hidden + at.unit;
                a[g] = (p.skip ? x[at.history] : gates[at.gate + g * hidden]) + weights[bias];
                b[g] = feedback[(i - at.unit) * p.gates + g * hidden + at.unit] + weights[bias + p.gates * hidden];
            }
        }
        if (p.cell == LSTM) {
            value[0] = sigmoid(a[0] + b[0]);
            value[1] = sigmoid(a[1] + b[1]);
            value[2] = tanh(a[2] + b[2]);
            value[3] = sigmoid(a[3] + b[3]);
            remembered = c[at.state];
            c[at.state] = value[1] * remembered + value[0] * value[2];
            output = value[3] * tanh(c[at.state]);
        } else if (p.cell == GRU) {
            value[0] = sigmoid(a[0] + b[0]);
            value[1] = sigmoid(a[1] + b[1]);
            value[2] = tanh(a[2] + value[0] * b[2]);
            remembered = b[2];
            output = (1.0f - value[1]) * value[2] + value[1] * h[at.state];
        } else {
            output = value[0] = p.cell == TANH ? tanh(a[0] + b[0]) : rectified(a[0] + b[0], 0.0f);
        }
        y[at.output] = h[at.state] = output;
        if (memory)
            memory[at.history] = remembered;
        UNROLL
        for (int g = 0; g < 4; g++)
            if (past_h && g < p.gates)
                gates[at.gate + g * hidden] = value[g];
    }
}

// Writes the gradients of a and of b; db is null where they are equal. In dh it leaves the previous state's
// gradient, less the term through R, which the host adds with a product. dy may be null.
KERNEL void step_backward(GLOBAL const Recurrent *RESTRICT plan, int direction, int step,
                          GLOBAL const int *RESTRICT lengths, GLOBAL const float *RESTRICT gates,
                          GLOBAL const float *RESTRICT past_h, GLOBAL const float *RESTRICT memory,
                          GLOBAL const float *RESTRICT dy, GLOBAL float *RESTRICT dh, GLOBAL float *RESTRICT dc,
                          GLOBAL float *RESTRICT da, GLOBAL float *RESTRICT db) {
    const Recurrent p = *plan;
    const int hidden = p.hidden.size;
    FOR_EACH_THIN (i, p.batch * hidden) {
        const Indices at = indices_of(p, i, direction, step, lengths);
        float value[4] = {0.0f}, d[4] = {0.0f};
        if (!at.ended) {
            UNROLL
            for (int g = 0; g < 4; g++)
                if (g < p.gates)
                    value[g] = gates[at.gate + g * hidden];
            const float doutput = dy ? dh[at.state] + dy[at.output] : dh[at.state];
            dh[at.state] = p.cell == GRU ? doutput * value[1] : 0.0f;
            if (p.cell == LSTM) {
                const float squashed = tanh(value[1] * memory[at.history] + value[0] * value[2]);
                const float dcell = dc[at.state] + doutput * value[3] * (1.0f - squashed * squashed);
                d[0] = dcell * value[2] * value[0] * (1.0f - value[0]);
                d[1] = dcell * memory[at.history] * value[1] * (1.0f - value[1]);
                d[2] = dcell * value[0] * (1.0f - value[2] * value[2]);
                d[3] = doutput * squashed * value[3] * (1.0f - value[3]);
                dc[at.state] = dcell * value[1];
            } else if (p.cell == GRU) {
                d[2] = doutput * (1.0f - value[1]) * (1.0f - value[2] * value[2]);
                d[1] = doutput * (past_h[at.history] - value[2]) * value[1] * (1.0f - value[1]);
                d[0] = d[2] * memory[at.history] * value[0] * (1.0f - value[0]);
            } else {
                d[0] = p.cell == TANH ? doutput * (1.0f - value[0] * value[0]) : gated(doutput, value[0], 0.0f);
            }
        }
        UNROLL
        for (int g = 0; g < 4; g++) {
            if (g < p.gates) {
                da[at.gate + g * hidden] = d[g];
                if (db)
                    db[at.gate + g * hidden] = g == 2 ? d[g] * value[0] : d[g];
            }
        }
    }
}

// Copies x with zeros past each sequence's end. A NaN there would reach the weights' gradient as 0 · NaN.
KERNEL void clear_padding(GLOBAL const float *RESTRICT x, GLOBAL const int *RESTRICT lengths, GLOBAL float *RESTRICT y,
                          int count, int steps, int inputs) {
    FOR_EACH (i, count)
        y[i] = i / inputs % steps < lengths[i / inputs / steps] ? x[i] : 0.0f;
}

// The input's gradient where it skips W: the sum over the gates.
KERNEL void add_gates(GLOBAL const float *RESTRICT da, GLOBAL float *RESTRICT dx, int count, int gates, int hidden,
                      int accumulate) {
    FOR_EACH (i, count) {
        float sum = accumulate ? dx[i] : 0.0f;
        for (int g = 0; g < gates; g++)
            sum += da[(i / hidden * gates + g) * hidden + i % hidden];
        dx[i] = sum;
    }
}

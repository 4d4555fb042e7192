/* Passes over a channels-last array that read per-channel coefficients, or take per-channel sums.

   The array is read front to back as a grid whose rows each hold several pixels, so that a row fills whole vectors
   whatever the channel count. The coefficients are repeated to the width of a row. */
#pragma once
#include "runtime/double_math.h"
#include "runtime/ranges.h"

typedef struct {
    int64_t size, channels;
    int64_t width;  /* of a row, a multiple of the channels; the last row may be shorter */
    int64_t stride; /* the width, rounded up to whole vectors */
    int64_t parts;  /* tasks, each a range of rows */
    int threads;
} grid;

/* The grid for a pass that spends about `cycles` on each element. */
grid grid_for(int64_t size, int64_t channels, double cycles);

/* Repeats each row of values[rows][channels] into table[rows][stride]. */
void grid_spread(const grid *g, int rows, const float *values, float *table);

/* The elements of one part. */
INLINE range grid_part(const grid *g, int64_t part) { return split_range(g->size, g->width, g->parts, part); }

/* Processes the vector of `count` valid lanes that starts at element `at`, in column `column` of its row. */
typedef void grid_visitor(const void *context, int64_t at, int64_t column, int64_t count);

INLINE void grid_visit(const grid *g, int64_t part, grid_visitor *visit, const void *context) {
    range r = grid_part(g, part);
    for (int64_t at = r.begin, width = g->width; at < r.end; at += width) {
        int64_t length = min64(width, r.end - at), column = 0;
        for (; column + LANES <= length; column += LANES)
            visit(context, at + column, column, LANES);
        if (column < length)
            visit(context, at + column, column, length - column);
    }
}

/* The two sums that a pass can take. */
typedef struct {
    vec first, second;
} terms;

/* Like a grid_visitor, but returns the terms to add up. Invalid lanes may hold anything. */
typedef terms grid_term(const void *context, int64_t at, int64_t column, int64_t count);

/* The doubles that each part needs: a row for each of its two sums, and a row for their latest terms, in float. */
INLINE int64_t grid_partial_doubles(const grid *g) { return 3 * g->stride; }

INLINE size_t grid_sums_bytes(const grid *g) { return sizeof(double) * g->parts * grid_partial_doubles(g); }

/* Adds up the terms of one part into its partial sums. A few rows at a time are summed in float, and those sums in
   double. Going down the columns would keep the sums in registers, but loses more by defeating the prefetcher. */
INLINE void grid_sum(const grid *g, int64_t part, grid_term *term, const void *context, double *partials) {
    enum { ROWS_IN_FLOAT = 16 };
    int64_t width = g->width, vectors = g->stride / LANES;
    wide_vec *sums = memset(partials + part * grid_partial_doubles(g), 0, sizeof(double) * grid_partial_doubles(g));
    terms *latest = (terms *)(sums + 2 * vectors);
    range r = grid_part(g, part);
    for (int64_t at = r.begin; at < r.end;) {
        for (int row = 0; row < ROWS_IN_FLOAT && at < r.end; row++, at += width) {
            int64_t length = min64(width, r.end - at), column = 0;
            terms *sum = latest;
            for (; column + LANES <= length; column += LANES, sum++) {
                terms t = term(context, at + column, column, LANES);
                sum->first += t.first, sum->second += t.second;
            }
            if (column < length) {
                terms t = term(context, at + column, column, length - column);
                ivec exists = vec_first_lanes(length - column);
                sum->first += vec_where(exists, t.first), sum->second += vec_where(exists, t.second);
            }
        }
        for (int64_t v = 0; v < vectors; v++) {
            wide_add(&sums[v], latest[v].first);
            wide_add(&sums[vectors + v], latest[v].second);
            latest[v] = (terms){0};
        }
    }
}

/* Adds up the parts, and leaves each channel's two totals at partials[channel] and partials[stride + channel]. */
void grid_total(const grid *g, double *partials);

/* The mask is never stored: the backward pass is the forward pass on dy, with the same draw. */
#include "layers/dropout.h"

#include "runtime/prefetch.h"
#include "runtime/ranges.h"
#include "runtime/transpose.h"

enum { TILE_PIXELS = 256, TILE_CHANNELS = 16 };

typedef struct {
    dropout_mask mask;
    int64_t pixels, channels;
    const float *x, *addend;
    float *y;
} masking;

/* If `words` is NULL, every element is kept. */
INLINE void mask_run(const masking *m, const float *words, int64_t at, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        vec mask = vec_splat(m->mask.scale);
        if (words)
            mask = vec_where((uvec)vec_load_first(words + i, count - i) >= m->mask.threshold, mask);
        vec y = stream_load(m->x + at + i, count - i) * mask;
        stream_store(m->y + at + i, m->addend ? y + stream_load(m->addend + at + i, count - i) : y, count - i);
    }
}

void dropout_elements(const dropout_mask *mask, range elements, const float *x, const float *addend, float *y,
                      void *scratch) {
    const masking m = {*mask, 1, 1, x, addend, y};
    for (int64_t at = elements.begin; at < elements.end; at += DROPOUT_CHUNK) {
        int64_t count = min64(DROPOUT_CHUNK, elements.end - at);
        if (m.mask.threshold)
            mask_run(&m, philox_words(m.mask.draw, at, count, scratch), at, count);
        else
            mask_run(&m, NULL, at, count);
    }
}

static void mask_range(const void *context, range r, void *scratch) {
    const masking *m = context;
    dropout_elements(&m->mask, r, m->x, m->addend, m->y, scratch);
}

/* Generates a tile's random words, starting at word `first`, and transposes them into tile[pixel][channel]. */
static void make_tile(const masking *m, int64_t first, int64_t pixels, int64_t channels, float *buffer, float *tile) {
    if (pixels == m->pixels) { /* whole planes follow one another */
        const float *words = philox_words(m->mask.draw, first, channels * pixels, buffer);
        transpose_block(channels, pixels, words, pixels, tile, TILE_CHANNELS);
        return;
    }
    for (int64_t c = 0; c < channels; c++)
        memcpy(buffer + c * pixels, philox_words(m->mask.draw, first + c * m->pixels, pixels, tile),
               pixels * sizeof(float));
    transpose_block(channels, pixels, buffer, pixels, tile, TILE_CHANNELS);
}

/* For channels-last images. A strip is up to TILE_PIXELS pixels of one image. */
static void mask_strips(const void *context, range strips, void *scratch) {
    const masking m = *(const masking *)context;
    float *tile = scratch, *buffer = tile + TILE_PIXELS * TILE_CHANNELS;
    int64_t per_image = ceil_div(m.pixels, TILE_PIXELS);
    for (int64_t strip = strips.begin; strip < strips.end; strip++) {
        int64_t image = strip / per_image * m.pixels * m.channels, first = strip % per_image * TILE_PIXELS;
        int64_t pixels = min64(TILE_PIXELS, m.pixels - first);
        for (int64_t c = 0; c < m.channels; c += TILE_CHANNELS) {
            int64_t channels = min64(TILE_CHANNELS, m.channels - c);
            make_tile(&m, image + c * m.pixels + first, pixels, channels, buffer, tile);
            for (int64_t i = 0; i < pixels; i++)
                mask_run(&m, tile + i * TILE_CHANNELS, image + (first + i) * m.channels + c, channels);
        }
    }
}

status dropout(dropout_mask mask, int64_t images, int64_t pixels, int64_t channels, const float *x, const float *addend,
               float *y) {
    masking m = {mask, pixels, channels, x, addend, y};
    if (pixels == 1 || channels == 1)
        return parallel_ranges(images * pixels * channels, PHILOX_BATCH, 2, mask_range, &m, dropout_scratch_bytes());
    double cycles = 2.5 * (double)(min64(pixels, TILE_PIXELS) * channels);
    return parallel_ranges(images * ceil_div(pixels, TILE_PIXELS), 1, cycles, mask_strips, &m,
                           2 * sizeof(float) * philox_buffer_floats(TILE_PIXELS * TILE_CHANNELS));
}

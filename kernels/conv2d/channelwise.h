/* Depthwise filters, and groups of a few channels. As products they would leave most lanes idle,
 * so here the lanes are neighbouring channels, whichever group those belong to. */
#pragma once
#include "cpu_gemm/activation.h"
#include "cpu_gemm/scratch.h"
#include "taps.h"
#include "threads.h"

enum { CHANNEL_VECTORS = 4, CHANNELS_AT_A_TIME = 128 };

static int suits_channelwise(const struct product *product) {
    int64_t group = product->a.group_channels;
    int fills_vectors = LANES / 2 % group == 0 && product->a.channels > group;
    return fills_vectors && product->n == group && product->k <= MAX_DEPTH;
}

/* Each lane gets one channel of its own group. */
INLINE vector spread(vector channels, int64_t group, int64_t channel) {
#define OWN_NUMBER(i) (i)
    lane_numbers numbers = ((lane_numbers){EACH_LANE(OWN_NUMBER)} & (int)-group) + (int)channel;
#ifdef __clang__
    return __builtin_shufflevector(channels, numbers);
#else
    return __builtin_shuffle(channels, numbers);
#endif
}

/* Up to CHANNEL_VECTORS vectors of one output pixel. `input` and `filters` are those of the first
 * tap that meets the image. */
INLINE void convolve_channels(const struct left *a, int64_t height, int64_t width,
                              const scalar *input, const scalar *filters, int64_t filter_stride,
                              const scalar *bias, scalar *out, int vectors, int lanes) {
    int64_t step_x = a->x.dilation * a->channels, step_y = a->y.dilation * a->x.input * a->channels;
    int64_t group = a->group_channels;
    vector sums[CHANNEL_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++)
        sums[v] = bias ? load_some(bias + v * LANES, lanes) : (vector){0};
    for (int64_t y = 0; y < height; y++)
        for (int64_t x = 0; x < width; x++) {
            const scalar *pixel = input + y * step_y + x * step_x;
            const scalar *filter = filters + (y * a->x.taps + x) * group * filter_stride;
            vector met[CHANNEL_VECTORS];
            UNROLLED for (int v = 0; v < vectors; v++) met[v] = load_some(pixel + v * LANES, lanes);
            if (group == 1)
                UNROLLED for (int v = 0; v < vectors; v++)
                    sums[v] += met[v] * load(filter + v * LANES);
            else
                for (int64_t channel = 0; channel < group; channel++, filter += filter_stride)
                    UNROLLED for (int v = 0; v < vectors; v++)
                        sums[v] += spread(met[v], group, channel) * load(filter + v * LANES);
        }
    UNROLLED for (int v = 0; v < vectors; v++) store_some(out + v * LANES, sums[v], lanes);
}

static void convolve_line(const struct product *product, int64_t line, struct range channels,
                          const scalar *filters, int64_t filter_stride) {
    const struct left *a = &product->a;
    int64_t top = origin(&a->y, line % a->y.output), image = line / a->y.output;
    struct range down = taps_inside(&a->y, top);
    int64_t input_line = image * a->y.input + top + down.start * a->y.dilation;
    scalar *first_out = product->c + line * a->x.output * a->channels + channels.start;
    for (int64_t x = 0; x < a->x.output; x++) {
        struct range across = taps_inside(&a->x, origin(&a->x, x));
        int64_t pixel = input_line * a->x.input + origin(&a->x, x) + across.start * a->x.dilation;
        const scalar *input = a->data + pixel * a->channels + channels.start;
        int64_t tap = down.start * a->x.taps + across.start;
        const scalar *filter = filters + tap * a->group_channels * filter_stride;
        scalar *out = first_out + x * a->channels;
        for (int64_t j = 0, left = channels.count; left > 0; left = channels.count - j) {
            const scalar *bias = product->bias ? product->bias + channels.start + j : NULL;
#define CONVOLVE(vectors, lanes)                                                               \
    convolve_channels(a, down.count, across.count, input + j, filter + j, filter_stride, bias, \
                      out + j, vectors, lanes), j += vectors * LANES
            if (left >= CHANNEL_VECTORS * LANES)
                CONVOLVE(CHANNEL_VECTORS, LANES);
            else if (left >= 2 * LANES)
                CONVOLVE(2, LANES);
            else
                CONVOLVE(1, least(left, LANES));
        }
    }
    activate_block(product, (struct range){line * a->x.output, a->x.output}, channels);
}

static void convolve_lines(const void *pointer, int thread, int threads) {
    const struct product *product = pointer;
    int64_t lines = product->m / product->a.x.output, count = product->a.channels;
    int64_t depth = product->k;
    int64_t width = round_up(even_size(count, CHANNELS_AT_A_TIME, LANES), LANES);
    scalar *filters = own_scratch()->panels;
    struct range all = {0, count};
    FOR_EACH_PART(channels, all, width) {
        const scalar *weights = product->b + channels.start * depth;
        copy_transposed(filters, width, weights, depth, channels.count, depth);
        int64_t end = start_of_part(lines, thread + 1, threads);
        for (int64_t line = start_of_part(lines, thread, threads); line < end; line++)
            convolve_line(product, line, channels, filters, width);
    }
}

static void convolve_channelwise(const struct product *product) {
    double vectors = (double)product->m * product->k * divide_up(product->a.channels, LANES);
    run_on_threads(threads_for(vectors, 4000), convolve_lines, product);
}

/* Depthwise filters, and groups of a few channels. As products they would leave most lanes idle,
 * so here a vector holds the outputs of as many neighbouring groups as fit. */
#pragma once
#include "cpu_gemm/activation.h"
#include "cpu_gemm/scratch.h"
#include "taps.h"
#include "threads.h"

enum {
    PIXELS = 4,                                  /* at a time, where none touches the padding */
    SHARED_VECTORS = VECTOR_BYTES == 64 ? 2 : 1, /* for each of those pixels */
    PIXEL_VECTORS = 4,                           /* for a pixel that is computed alone */
    VECTORS_AT_A_TIME = 128 / LANES,
};

static int suits_channelwise(const struct product *product) {
    const struct left *a = &product->a;
    int two_fit = max64(a->group_channels, product->n) <= LANES / 2;
    return two_fit && a->channels > a->group_channels && product->k <= MAX_DEPTH;
}

/* How groups lie in a vector. */
struct lanes {
    int groups, inputs, outputs;
    lane_numbers first_input; /* of each output's group */
};

/* A tile: some vectors of some pixels of one output row. `input` and `filters` point at the
 * first tap that lies inside the image. */
struct patch {
    const scalar *input, *filters, *bias;
    scalar *out;
    int64_t height, width; /* in taps */
    int64_t filter_stride;
    int inputs, outputs; /* the lanes in use */
};

INLINE vector pick_lanes(vector from, lane_numbers numbers) {
#ifdef __clang__
    return __builtin_shufflevector(from, numbers & (LANES - 1));
#else
    return __builtin_shuffle(from, numbers);
#endif
}

/* `pixels` and `vectors` are constants. */
INLINE void convolve_patch(const struct product *product, struct patch patch,
                           lane_numbers first_input, int pixels, int vectors) {
    const struct left *a = &product->a;
    int64_t step_x = a->x.dilation * a->channels, step_y = a->y.dilation * a->x.input * a->channels;
    int64_t step_pixel = a->x.stride * a->channels, group = a->group_channels;
    int is_depthwise = group == 1 && product->n == 1;
    vector sums[PIXELS][PIXEL_VECTORS], met[PIXELS][PIXEL_VECTORS];
#define FOR_EACH_SUM \
    UNROLLED for (int i = 0; i < pixels; i++) UNROLLED for (int v = 0; v < vectors; v++)
    int outputs = patch.outputs;
    FOR_EACH_SUM sums[i][v] = patch.bias ? load_some(patch.bias + v * outputs, outputs) : splat(0);
    for (int64_t y = 0; y < patch.height; y++) {
        const scalar *input = patch.input + y * step_y;
        const scalar *filter = patch.filters + y * a->x.taps * group * patch.filter_stride;
        for (int64_t x = 0; x < patch.width; x++, input += step_x) {
            FOR_EACH_SUM
                met[i][v] = load_some(input + i * step_pixel + v * patch.inputs, patch.inputs);
            if (is_depthwise) {
                FOR_EACH_SUM sums[i][v] += met[i][v] * load(filter + v * LANES);
                filter += patch.filter_stride;
                continue;
            }
            for (int channel = 0; channel < group; channel++, filter += patch.filter_stride)
                FOR_EACH_SUM sums[i][v] +=
                    pick_lanes(met[i][v], first_input + channel) * load(filter + v * outputs);
        }
    }
    FOR_EACH_SUM store_some(patch.out + i * product->c_stride + v * outputs, sums[i][v], outputs);
}

/* Goes through `groups` groups, with up to `vectors` at a time. */
INLINE void convolve_pixels(const struct product *product, const struct lanes *lanes,
                            struct patch patch, int64_t groups, int pixels, int vectors) {
    patch.inputs = lanes->inputs, patch.outputs = lanes->outputs;
    while (groups > 0) {
        int done = groups >= vectors * lanes->groups ? vectors : 1;
        if (groups < lanes->groups)
            patch.inputs = groups * product->a.group_channels, patch.outputs = groups * product->n;
        if (done == 1)
            convolve_patch(product, patch, lanes->first_input, pixels, 1);
        else
            convolve_patch(product, patch, lanes->first_input, pixels, vectors);
        groups -= done * lanes->groups;
        patch.input += done * patch.inputs;
        patch.filters += done * patch.outputs, patch.out += done * patch.outputs;
        if (patch.bias)
            patch.bias += done * patch.outputs;
    }
}

static void convolve_line(const struct product *product, const struct lanes *lanes, int64_t line,
                          struct range groups, const scalar *filters, int64_t filter_stride) {
    const struct left *a = &product->a;
    struct range columns = {groups.start * product->n, groups.count * product->n};
    int64_t top = origin(&a->y, line % a->y.output), image = line / a->y.output;
    struct range down = taps_inside(&a->y, top);
    int64_t input_line = image * a->y.input + top + down.start * a->y.dilation;
    struct patch patch = {.height = down.count, .filter_stride = filter_stride};
    patch.bias = product->bias ? product->bias + columns.start : NULL;
    for (int64_t x = 0; x < a->x.output;) {
        int64_t left = origin(&a->x, x);
        struct range across = taps_inside(&a->x, left);
        int64_t pixel = input_line * a->x.input + left + across.start * a->x.dilation;
        int64_t tap = down.start * a->x.taps + across.start;
        patch.width = across.count;
        patch.input = a->data + pixel * a->channels + groups.start * a->group_channels;
        patch.filters = filters + tap * a->group_channels * filter_stride;
        patch.out = product->c + (line * a->x.output + x) * product->c_stride + columns.start;
        if (left >= 0 && is_inside(&a->x, origin(&a->x, x + PIXELS - 1))) {
            convolve_pixels(product, lanes, patch, groups.count, PIXELS, SHARED_VECTORS);
            x += PIXELS;
        } else {
            convolve_pixels(product, lanes, patch, groups.count, 1, PIXEL_VECTORS);
            x += 1;
        }
    }
    activate_block(product, (struct range){line * a->x.output, a->x.output}, columns);
}

static void convolve_lines(const void *pointer, int thread, int threads) {
    const struct product *product = pointer;
    int64_t group = product->a.group_channels, n = product->n, depth = product->k;
    struct lanes lanes = {.groups = LANES / max64(group, n)};
    lanes.inputs = lanes.groups * group, lanes.outputs = lanes.groups * n;
    lanes.first_input = own_numbers() / (int)n * (int)group;
    struct range all = {0, product->a.channels / group};
    int64_t count = even_size(all.count, VECTORS_AT_A_TIME * lanes.groups, 2 * lanes.groups);
    int64_t width = round_up(count * n, LANES), lines = product->m / product->a.x.output;
    scalar *filters = own_scratch()->panels;
    FOR_EACH_PART(groups, all, count) {
        const scalar *weights = product->b + groups.start * n * depth;
        copy_transposed(filters, width, weights, depth, groups.count * n, depth);
        int64_t end = start_of_part(lines, thread + 1, threads);
        for (int64_t line = start_of_part(lines, thread, threads); line < end; line++)
            convolve_line(product, &lanes, line, groups, filters, width);
    }
}

static void convolve_channelwise(const struct product *product) {
    double vectors = (double)product->m * product->k * divide_up(product->a.channels, LANES);
    run_on_threads(threads_for(vectors, 4000), convolve_lines, product);
}

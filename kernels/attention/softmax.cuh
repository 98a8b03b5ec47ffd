// The online softmax of a thread's two rows. Four neighbouring lanes share them, and each has two
// columns in every eight: element i is in the row i / 2 % 2, as in a wgmma accumulator.
#pragma once

DEVICE float infinity() { return __int_as_float(0x7f800000); }

DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// The factor that turns a score into an exponent of 2. An infinite scale stands for 1 / sqrt(d).
DEVICE float exponent_scale(float scale, int d) {
    return (scale == infinity() ? rsqrtf(d) : scale) * 1.44269504f;
}

// The index of a row's jth element in the accumulator.
DEVICE constexpr int element(int row, int j) { return j / 2 * 4 + 2 * row + j % 2; }

DEVICE void mask_keys_after(int last_visible, int row, float (&scores)[BN / 2]) {
    last_visible -= lane() % 4 * 2;
#pragma unroll
    for (int j = 0; j < BN / 4; j++)
        if (j / 2 * 8 + j % 2 > last_visible)
            scores[element(row, j)] = -infinity();
}

struct Softmax {
    float row_max[2];     // the highest score so far, before it is scaled
    float row_sum[2];  // this lane's share of the sum of weights
    float rescale[2];  // the factor by which the last step scaled the earlier weights

    // Turns scores into weights. row_max starts at the lowest finite number, so that scores of
    // -inf get the weight 0 even if a step has no others.
    DEVICE void step(float (&scores)[BN / 2], float scale, bool is_first) {
#pragma unroll
        for (int row = 0; row < 2; row++) {
            float even = scores[element(row, 0)], odd = scores[element(row, 1)];
#pragma unroll
            for (int j = 2; j < BN / 4; j += 2) {
                even = fmaxf(even, scores[element(row, j)]);
                odd = fmaxf(odd, scores[element(row, j + 1)]);
            }
            float maximum = fmaxf(even, odd);
            maximum = fmaxf(maximum, __shfl_xor_sync(~0u, maximum, 1));
            maximum = fmaxf(maximum, __shfl_xor_sync(~0u, maximum, 2));
            maximum = fmaxf(maximum, is_first ? -3.40282347e38f : row_max[row]);
            if (!is_first)
                rescale[row] = fast_exp2((row_max[row] - maximum) * scale);
            row_max[row] = maximum;
        }
        // One fused multiply-add gives an exponent, but that is off by the rounding error of
        // row_max * scale. Below 1,024 the error is at most 2^-15. Above, row_max is subtracted
        // first.
        float offset[] = {__fmul_rn(row_max[0], scale), __fmul_rn(row_max[1], scale)};
        if (__any_sync(~0u, fmaxf(fabsf(offset[0]), fabsf(offset[1])) >= 1024)) {
#pragma unroll
            for (int i = 0; i < BN / 2; i++)
                scores[i] -= row_max[i / 2 % 2];
            offset[0] = offset[1] = 0;
        }
#pragma unroll
        for (int i = 0; i < BN / 2; i++)
            scores[i] = fast_exp2(fmaf(scores[i], scale, -offset[i / 2 % 2]));
#pragma unroll
        for (int row = 0; row < 2; row++) {
            row_sum[row] = is_first ? -0.f : row_sum[row] * rescale[row];
#pragma unroll
            for (int j = 0; j < BN / 4; j++)
                row_sum[row] += scores[element(row, j)];
        }
    }

    DEVICE float total_row_sum(int row) const {
        const float half = row_sum[row] + __shfl_xor_sync(~0u, row_sum[row], 1);
        return half + __shfl_xor_sync(~0u, half, 2);
    }
};

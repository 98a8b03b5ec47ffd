// The running softmax of a thread's two rows. Four neighbouring lanes share them, and each has two
// columns in every eight: element i is in the row i / 2 % 2, as the tensor cores leave it.
#pragma once

DEVICE float infinity() { return __int_as_float(0x7f800000); }

DEVICE float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// What turns a score into an exponent of 2. An infinite scale stands for 1 / sqrt(d).
DEVICE float exponent_scale(float scale, int d) {
    return (scale == infinity() ? rsqrtf(d) : scale) * 1.44269504f;
}

// Where a row's jth element is.
DEVICE constexpr int element(int row, int j) { return j / 2 * 4 + 2 * row + j % 2; }

DEVICE void hide_keys_after(int last_seen, int row, float (&scores)[BN / 2]) {
    last_seen -= lane() % 4 * 2;
#pragma unroll
    for (int j = 0; j < BN / 4; j++)
        if (j / 2 * 8 + j % 2 > last_seen)
            scores[element(row, j)] = -infinity();
}

struct Softmax {
    float top[2];     // the highest score so far, before it is scaled
    float weight[2];  // this lane's share of the sum of weights
    float shrink[2];  // what the last step did to the earlier weights

    // Turns scores into weights. Every row sees a job's first key, so `top` is finite.
    DEVICE void step(float (&scores)[BN / 2], float scale, bool is_first) {
#pragma unroll
        for (int row = 0; row < 2; row++) {
            float even = scores[element(row, 0)], odd = scores[element(row, 1)];
#pragma unroll
            for (int j = 2; j < BN / 4; j += 2) {
                even = fmaxf(even, scores[element(row, j)]);
                odd = fmaxf(odd, scores[element(row, j + 1)]);
            }
            float most = fmaxf(even, odd);
            most = fmaxf(most, __shfl_xor_sync(~0u, most, 1));
            most = fmaxf(most, __shfl_xor_sync(~0u, most, 2));
            if (!is_first) {
                most = fmaxf(most, top[row]);
                shrink[row] = power_of_two((top[row] - most) * scale);
            }
            top[row] = most;
        }
        // One fused multiply-add gives an exponent, but that is off by the rounding error of
        // top * scale. Below 1,024 the error is at most 2^-15. Above, `top` is subtracted first.
        float offset[] = {__fmul_rn(top[0], scale), __fmul_rn(top[1], scale)};
        if (__any_sync(~0u, fmaxf(fabsf(offset[0]), fabsf(offset[1])) >= 1024)) {
#pragma unroll
            for (int i = 0; i < BN / 2; i++)
                scores[i] -= top[i / 2 % 2];
            offset[0] = offset[1] = 0;
        }
#pragma unroll
        for (int i = 0; i < BN / 2; i++)
            scores[i] = power_of_two(fmaf(scores[i], scale, -offset[i / 2 % 2]));
#pragma unroll
        for (int row = 0; row < 2; row++) {
            weight[row] = is_first ? -0.f : weight[row] * shrink[row];
#pragma unroll
            for (int j = 0; j < BN / 4; j++)
                weight[row] += scores[element(row, j)];
        }
    }

    DEVICE float whole_weight(int row) const {
        const float half = weight[row] + __shfl_xor_sync(~0u, weight[row], 1);
        return half + __shfl_xor_sync(~0u, half, 2);
    }
};

/* exp and GELU of each lane, for `scalar` = float. NaN gives NaN, and the tails end in zero
 * rather than in subnormal numbers, which are slow. The coefficients are minimax fits. */
#pragma once
#include "vector.h"

_Static_assert(sizeof(scalar) == sizeof(float), "these functions are fitted to float");

typedef int32_t lane_integers __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t lane_bits __attribute__((vector_size(VECTOR_BYTES)));

/* Both give y where either is NaN. That is x86's rule, but only clang turns a select into it. */
#if VECTOR_BYTES == 64 && !defined(__clang__)
INLINE vector larger(vector x, vector y) { return __builtin_ia32_maxps512_mask(x, y, x, -1, 4); }
INLINE vector smaller(vector x, vector y) { return __builtin_ia32_minps512_mask(x, y, x, -1, 4); }
#elif VECTOR_BYTES == 32
INLINE vector larger(vector x, vector y) { return __builtin_ia32_maxps256(x, y); }
INLINE vector smaller(vector x, vector y) { return __builtin_ia32_minps256(x, y); }
#else
INLINE vector larger(vector x, vector y) { return choose(x > y, x, y); }
INLINE vector smaller(vector x, vector y) { return choose(x < y, x, y); }
#endif

/* Adding this rounds a number to an integer, and leaves that in the sum's lowest bits. */
#define ROUNDER 0x1.8p23f

/* exp_of for x up to 89, which saves an instruction. */
INLINE vector exp_of_bounded(vector x) {
    /* e^x = 2^(n-1) * 2e^r. So 2^(n-1) is finite where e^x is, and zero at the lower bound. */
    x = larger(splat(-87.5f), x);
    vector rounded = x * 1.44269504f + (ROUNDER + 126), n = rounded - (ROUNDER + 126);
    vector r = x - n * 0.693359375f + n * 2.12194440e-4f; /* ln 2, in two parts */
    vector p = (1.6578265e-2f * r + 8.379635e-2f) * r + 3.3335307e-1f;
    p = ((p * r + 9.9998295e-1f) * r + 1.9999994f) * r + 2;
    return p * (vector)((lane_bits)rounded << 23);
}

/* e^x, within 2e-7 of its value: 2 units in the last place, or 2.2 without FMA. Below
 * x = -86.98, where e^x is 2e-38, it is 0. */
INLINE vector exp_of(vector x) { return exp_of_bounded(smaller(splat(89), x)); }

/* 2^x, for x from -125 to 127. */
INLINE vector power_of_two(vector x) {
    vector rounded = x + ROUNDER, r = x - (rounded - ROUNDER);
    vector p = (1.3269435e-3f * r + 9.671297e-3f) * r + 5.5507112e-2f;
    p = ((p * r + 2.4022247e-1f) * r + 6.93147e-1f) * r + 1;
    return (vector)((lane_bits)p + ((lane_bits)rounded << 23));
}

/* |x|, or 0 from the limit on. */
INLINE vector magnitude_below(vector x, float limit) {
    vector magnitude = (vector)((lane_bits)x & 0x7fffffff);
    return choose(magnitude < limit, magnitude, splat(0));
}

/* x times the normal distribution at x. That is max(x, 0) - |x| * tail(|x|), in which nothing
 * cancels. The error is under 2e-7 * |x|, and down to x = -13 under 2e-5 of the value too. */
INLINE vector gelu_of(vector x) {
    vector a = magnitude_below(x, 13);
    vector above = ((1.3839439e-2f * a + 1.0571691e-1f) * a + 3.3750916e-1f) * a + 0.5f;
    vector below = (3.4704473e-2f * a + 2.6454467e-1f) * a + 8.8666064e-1f;
    below = (below * a + 1.4729012f) * a + 1;
    return larger(splat(0), x) - a * above / below * power_of_two(a * a * -0.72134752f);
}

/* x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715 x^3))), in the same form.
 * The errors are as above, with the tail ending at x = -9.9. */
INLINE vector gelu_tanh_of(vector x) {
    vector a = magnitude_below(x, 9.9f);
    return larger(splat(0), x) - a / (1 + power_of_two(a * (a * a * 0.10294324f + 2.3022082f)));
}

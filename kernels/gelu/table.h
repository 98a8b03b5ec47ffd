/* GELU for AVX-512, where one instruction looks up sixteen entries in a table of 32. */
#pragma once
#include "functions.h"

/* Column k holds the minimax polynomial in r, from its constant up, for the normal distribution's
 * tail beyond (k + r) / 5, with |r| up to 1/2. */
static const float TAIL[5][32] __attribute__((aligned(64))) = {
    {5.e-1f, 4.2074028e-1f, 3.4457827e-1f, 2.7425313e-1f, 2.118554e-1f, 1.5865526e-1f,
     1.1506967e-1f, 8.075666e-2f, 5.4799292e-2f, 3.593032e-2f, 2.2750132e-2f, 1.3903447e-2f,
     8.197536e-3f, 4.661188e-3f, 2.55513e-3f, 1.3498978e-3f, 6.8713777e-4f, 3.3692914e-4f,
     1.5910849e-4f, 7.2347975e-5f, 3.16712e-5f, 1.3345725e-5f, 5.4125308e-6f, 2.1124479e-6f,
     7.933247e-7f, 2.8664996e-7f, 9.964355e-8f, 3.332015e-8f, 1.0717469e-8f, 3.3156993e-9f,
     9.865706e-10f, 2.8230984e-10f},
    {-7.978844e-2f, -7.8208536e-2f, -7.3654026e-2f, -6.664492e-2f, -5.793831e-2f, -4.8394162e-2f,
     -3.883724e-2f, -2.994552e-2f, -2.21842e-2f, -1.579005e-2f, -1.0798206e-2f, -7.094923e-3f,
     -4.4789044e-3f, -2.7165888e-3f, -1.5830835e-3f, -8.86363e-4f, -4.7681213e-4f, -2.464397e-4f,
     -1.2237753e-4f, -5.8387566e-5f, -2.676496e-5f, -1.17880045e-5f, -4.988172e-6f,
     -2.0280088e-6f, -7.9218296e-7f, -2.973092e-7f, -1.072058e-7f, -3.714114e-8f, -1.2362865e-8f,
     -3.953756e-9f, -1.2148631e-9f, -3.5865058e-10f},
    {-3.143732e-7f, 1.5644038e-3f, 2.9460783e-3f, 3.998383e-3f, 4.6350914e-3f, 4.839378e-3f,
     4.6604252e-3f, 4.192378e-3f, 3.5494517e-3f, 2.8421807e-3f, 2.159636e-3f, 1.5608831e-3f,
     1.074943e-3f, 7.063194e-4f, 4.4327337e-4f, 2.6591768e-4f, 1.5258728e-4f, 8.3795174e-5f,
     4.406006e-5f, 2.2190032e-5f, 1.0707689e-5f, 4.95194e-6f, 2.1953344e-6f, 9.3316396e-7f,
     3.80387e-7f, 1.4871979e-7f, 5.5775974e-8f, 2.0068454e-8f, 6.9281527e-9f, 2.2950812e-9f,
     7.2961437e-10f, 2.2260725e-10f},
    {5.337247e-4f, 4.999148e-4f, 4.1201254e-4f, 2.842383e-4f, 1.3912181e-4f, 3.6501416e-7f,
     -1.13383685e-4f, -1.9109e-4f, -2.3017944e-4f, -2.35432e-4f, -2.1574722e-4f, -1.8155474e-4f,
     -1.4215917e-4f, -1.04405735e-4f, -7.2301744e-5f, -4.738264e-5f, -2.9462866e-5f,
     -1.741772e-5f, -9.804719e-6f, -5.261664e-6f, -2.6945304e-6f, -1.3178319e-6f, -6.159441e-7f,
     -2.7527662e-7f, -1.17692316e-7f, -4.8156096e-8f, -1.8863966e-8f, -7.0765585e-9f,
     -2.5429359e-9f, -8.7553736e-10f, -2.8888816e-10f, -9.136499e-11f},
    {-4.078867e-6f, -1.613652e-5f, -2.7653343e-5f, -3.4106284e-5f, -3.6486857e-5f, -3.211016e-5f,
     -2.4084587e-5f, -1.4519871e-5f, -5.159263e-6f, 2.3381417e-6f, 7.1964264e-6f, 9.555485e-6f,
     9.8575865e-6f, 8.82452e-6f, 7.1187847e-6f, 5.2925643e-6f, 3.6621211e-6f, 2.376299e-6f,
     1.4525991e-6f, 8.396314e-7f, 4.6007068e-7f, 2.39477e-7f, 1.1854296e-7f, 5.588856e-8f,
     2.5115279e-8f, 1.0769838e-8f, 4.4097535e-9f, 1.7249805e-9f, 6.4489636e-10f, 2.305659e-10f,
     7.886198e-11f, 2.5810364e-11f},
};

/* Only the lowest five bits of an index count. */
INLINE vector look_up(const float *table, lane_integers index) {
#ifdef __clang__
    return __builtin_ia32_vpermi2varps512(load(table), index, load(table + LANES));
#else
    return __builtin_shuffle(load(table), load(table + LANES), index);
#endif
}

/* Like gelu_of, its error is under 2e-7 * |x|. But it is only within 5e-5 of the value in the
 * tail, and ends that at x = -6.25, where GELU is -1.3e-9. */
INLINE vector gelu_by_table(vector x) {
    vector a = magnitude_below(x, 6.25f);
    vector rounded = a * 5 + ROUNDER, r = a * 5 - (rounded - ROUNDER);
    vector tail = look_up(TAIL[4], (lane_integers)rounded);
    for (int power = 3; power >= 0; power--)
        tail = tail * r + look_up(TAIL[power], (lane_integers)rounded);
    return larger(splat(0), x) - a * tail;
}

// The activations, for results of 16 bits.
#pragma once

enum Activation { NONE, RELU, GELU, GELU_TANH };  // in the order of the configs' option

// Unlike fmaxf, it keeps a NaN.
__device__ inline float relu(float x) {
    asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
    return x;
}

// gelu(x) = relu(x) - |x| * P(X > |x|). The polynomial is a minimax fit of that tail's logarithm
// up to 6, and leaves a relative error of 4e-5 in it. Beyond, the term is under 1e-8.
__device__ inline float gelu(float x) {
    float t = fminf(fabsf(x), 6), tail = 2.29899940e-05f;
    tail = fmaf(tail, t, -6.11101344e-04f);
    tail = fmaf(tail, t, 7.19559506e-03f);
    tail = fmaf(tail, t, -5.11855144e-02f);
    tail = fmaf(tail, t, -4.61271485e-01f);
    tail = fmaf(tail, t, -1.15017469e+00f);
    tail = fmaf(tail, t, -1.00006467e+00f);
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(tail));
    return fmaf(-t, tail, relu(x));
}

// With the hardware's tanh, as in cuBLAS.
__device__ inline float gelu_tanh(float x) {
    float inner = x * fmaf(x * x, 0.7978845608f * 0.044715f, 0.7978845608f), half = 0.5f * x;
    asm("tanh.approx.f32 %0, %0;" : "+f"(inner));
    return fmaf(half, inner, half);
}

template <int Count>
__device__ __forceinline__ void activate(float (&values)[Count], int activation) {
    auto apply = [&](auto function) {
#pragma unroll
        for (int i = 0; i < Count; i++)
            values[i] = function(values[i]);
    };
    if (activation == RELU)
        apply([](float x) { return relu(x); });
    else if (activation == GELU)
        apply([](float x) { return gelu(x); });
    else if (activation == GELU_TANH)
        apply([](float x) { return gelu_tanh(x); });
}

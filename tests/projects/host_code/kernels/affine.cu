#include <cuda_fp16.h>

namespace ops {
enum class Activation : signed char { Identity = -3, Relu = 7 };
enum Sign { PLUS = 10, MINUS = 20 };

struct Term {
    char unused;
    double weight;
};

struct Params {
    bool is_biased;
    const float *__restrict__ x;
    const float *bias;
    short step = 1;  // which the config leaves as it is
    Term terms[2];
    dim3 shape;
    __half shift;
    Activation activation;
};

__global__ void affine(Sign sign, Params p, float *out, float4 limits) {
    size_t count = size_t(p.shape.x) * p.shape.y * p.shape.z;
    size_t first = blockIdx.x * blockDim.x + threadIdx.x;
    for (size_t i = first; i < count; i += size_t(p.step) * gridDim.x * blockDim.x) {
        float value = p.x[i] * p.terms[0].weight + p.terms[1].weight + __half2float(p.shift);
        if (p.is_biased)
            value += p.bias[i % p.shape.x];
        if (p.activation == Activation::Relu && value < 0)
            value = 0;
        out[i] = (sign == PLUS ? value : -value) * limits.w + limits.x;
    }
}
}

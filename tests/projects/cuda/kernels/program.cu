#include <iostream>
#include <vector>

namespace {
__global__ void saxpy(int n, float a, const float *x, float *y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] += a * x[i];
}
}

int main() {
    std::vector<float> ones(1 << 20, 1.0f);
    float *x;
    cudaMalloc(&x, ones.size() * sizeof(float));
    saxpy<<<4096, 256>>>(ones.size(), 2.0f, x, x);
    std::cout << cudaGetErrorString(cudaDeviceSynchronize()) << '\n';
}

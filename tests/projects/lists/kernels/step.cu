__global__ void step(float **weights, const float *const *gradients, const int *lengths,
                     float rate) {
    long i = (long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < lengths[blockIdx.y])
        weights[blockIdx.y][i] -= rate * gradients[blockIdx.y][i];
}

namespace {
__constant__ float taps[8];
}
static __constant__ int count = 1;
struct Output {
    float gain, offset;
    float *values;
};
namespace config {
__constant__ Output output = {1, 3, nullptr};
}
__constant__ int shifts[2];

// It first waits, so that a call on another stream has the time to overwrite the constants.
__global__ void filter(const float *x, long n, long cycles) {
    for (long start = clock64(); clock64() - start < cycles;) {}
    for (long i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        float sum = taps[7];  // which no call reaches, so it must be zero
        for (int k = 0; k < count; k++)
            sum += taps[k] * x[i + k];
        config::output.values[i] = sum * config::output.gain + config::output.offset + shifts[1];
    }
}

/* A CUDA driver whose memory is the host's, and whose every kernel is `total += x` on floats.
 *
 * Its clock makes blocks of 64 threads the fastest, and grids of 4 blocks. A launch fails on a
 * total above 1000, which only repeated launches reach if nothing restores the memory. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static double now;
static __thread void *current;

int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDriverGetVersion(int *version) { return *version = 99000, 0; }
int cuDeviceGetName(char *name, int size, int device) { return strcpy(name, "Host GPU"), 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = &now, 0; }
int cuCtxGetCurrent(void **context) { return *context = current, 0; }
int cuCtxPushCurrent_v2(void *context) { return current = context, 0; }
int cuCtxPopCurrent_v2(void **context) { return current = NULL, 0; }
int cuMemAlloc_v2(void **address, size_t size) { return *address = malloc(size), 0; }
int cuMemFree_v2(void *address) { return free(address), 0; }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), 0; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), 0; }
int cuMemcpyDtoDAsync_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), 0; }
int cuEventCreate(double **event, unsigned flags) { return *event = malloc(sizeof now), 0; }
int cuEventRecord(double *event, void *stream) { return *event = now, 0; }
int cuEventElapsedTime(float *ms, double *start, double *stop) { return *ms = *stop - *start, 0; }

int cuMemsetD8Async(void *address, unsigned char value, size_t size, void *stream) {
    return memset(address, value, size), now += 1, 0;
}

int cuDeviceGetAttribute(int *value, int which, int device) {
    enum { L2_BYTES = 38, MAJOR_CAPABILITY = 75, SHARED_BYTES = 97 };
    *value = which == MAJOR_CAPABILITY ? 9 : which == L2_BYTES || which == SHARED_BYTES ? 4096 : 0;
    return 0;
}

int cuLaunchKernel(void *function, unsigned blocks, unsigned gy, unsigned gz, unsigned threads,
                   unsigned by, unsigned bz, unsigned shared, void *stream, void **parameters) {
    const float *x = *(float **)parameters[0];
    float *total = *(float **)parameters[1];
    for (int32_t i = 0; i < *(int32_t *)parameters[2]; i++)
        if ((total[i] += x[i]) > 1000)
            return 700;
    now += 0.01 * (1 + (threads != 64) + (blocks != 4));
    return 0;
}

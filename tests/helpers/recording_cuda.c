/* Has the driver's interface, as its own header declares it, and only reports what it is asked. */
#include <cuda.h>
#include <stdio.h>
#include <string.h>

void (*report)(const char *text, const char *symbol, void **parameters);
int capability = 90, driver_version = 13000, largest_cluster = 16, libraries;

static struct {
    const void *image;
    char symbol[400];
} kernels[4096];
static int kernel_count;
static CUcontext current;
CUstream last_stream;

static unsigned long long mix(unsigned long long hash, const void *bytes, size_t count) {
    while (count--)
        hash = (hash ^ *(const unsigned char *)bytes++) * 1099511628211u;
    return hash;
}

CUresult cuDeviceGetCount(int *count) { return *count = 1, 0; }
CUresult cuDriverGetVersion(int *version) { return *version = driver_version, 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, 0; }
CUresult cuCtxGetDevice(CUdevice *device) { return *device = 0, 0; }
CUresult cuDeviceGetName(char *name, int size, CUdevice d) {
    return strcpy(name, "NVIDIA H100 PCIe"), 0;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice d) {
    return *context = (void *)8, 0;
}
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = current, 0; }
CUresult cuCtxSetCurrent(CUcontext context) { return current = context, 0; }
CUresult cuOccupancyMaxActiveClusters(int *count, CUfunction f, const CUlaunchConfig *c) {
    CUlaunchAttributeValue size = c->attrs[0].value;
    return *count = size.clusterDim.x * size.clusterDim.y * size.clusterDim.z <= largest_cluster, 0;
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *count, CUfunction f, int t, size_t s) {
    return *count = 2, 0;
}
CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) { return *context = (void *)8, 0; }
CUresult cuCtxGetId(CUcontext context, unsigned long long *id) { return *id = largest_cluster, 0; }
/* Addresses below 4 GiB stand for the CPU's memory. */
CUresult cuPointerGetAttribute(void *value, CUpointer_attribute which, CUdeviceptr address) {
    if (which != CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
        return 0;
    return *(CUdeviceptr *)value = address, address >> 32 ? 0 : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuLibraryUnload(CUlibrary library) { return libraries--, 0; }
CUresult cuMemAlloc(CUdeviceptr *address, size_t size) { return *address = 1ull << 60, 0; }
CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream s) {
    return cuMemAlloc(address, size);
}
CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    return *function = (void *)kernel, 0;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    *value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR            ? capability / 10
             : which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR          ? capability % 10
             : which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT              ? 132
             : which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? 232448
                                                                              : 0;
    return 0;
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *code, CUjit_option *a, void **b,
                           unsigned c, CUlibraryOption *d, void **e, unsigned f) {
    return libraries++, *library = (void *)code, 0;
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
    kernels[kernel_count].image = library;
    strcpy(kernels[kernel_count].symbol, name);
    return *kernel = (void *)&kernels[kernel_count++], 0;
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream) {
    char text[100];
    sprintf(text, "fill %zu with %d", count, value);
    return report(text, NULL, NULL), 0;
}

CUresult cuMemsetD2D8Async(CUdeviceptr address, size_t pitch, unsigned char value, size_t width,
                           size_t height, CUstream stream) {
    char text[200];
    sprintf(text, "rows %llu %zu %zu %zu with %d", address, pitch, width, height, value);
    return report(text, NULL, NULL), 0;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction function, void **parameters,
                          void **extra) {
    __typeof__(&kernels[0]) kernel = (void *)function;
    char text[400], *end = text;
    last_stream = c->hStream;
    end += sprintf(end, "%llx %u,%u,%u %u,%u,%u %u", mix(1, kernel->image, 512), c->gridDimX,
                   c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ,
                   c->sharedMemBytes);
    for (CUlaunchAttribute *each = c->attrs; each < c->attrs + c->numAttrs; each++)
        if (each->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            end +=
                sprintf(end, " cluster %u,%u", each->value.clusterDim.x, each->value.clusterDim.y);
        else if (each->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            end += sprintf(end, " early %d", each->value.programmaticStreamSerializationAllowed);
        else if (each->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
            end += sprintf(end, " cooperative %d", each->value.cooperative);
    return report(text, kernel->symbol, parameters), 0;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream stream,
                        void **parameters, void **extra) {
    return cuLaunchKernelEx(&(CUlaunchConfig){gx, gy, gz, bx, by, bz, shared, stream}, function,
                            parameters, extra);
}

static CUresult encode(CUtensorMap *map, unsigned long long hash, const long *rest, int rank,
                       const cuuint64_t *sizes, const cuuint64_t *strides,
                       const cuuint32_t *steps) {
    hash = mix(mix(mix(mix(hash, rest, 6 * sizeof *rest), sizes, 8 * rank), strides, 8 * rank - 8),
               steps, 4 * rank);
    memset(map, 0xff, sizeof *map);
    memcpy(map, &hash, sizeof hash);
    return (size_t)map % 64 ? CUDA_ERROR_INVALID_VALUE : 0;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *sizes, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave a, CUtensorMapSwizzle b,
                                CUtensorMapL2promotion c, CUtensorMapFloatOOBfill d) {
    return encode(map, mix(1, box, 4 * rank), (long[]){type, (long)address, a, b, c, d}, rank,
                  sizes, strides, steps);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                 void *address, const cuuint64_t *sizes, const cuuint64_t *strides,
                                 const int *lower, const int *upper, cuuint32_t channels,
                                 cuuint32_t pixels, const cuuint32_t *steps,
                                 CUtensorMapInterleave a, CUtensorMapSwizzle b,
                                 CUtensorMapL2promotion c, CUtensorMapFloatOOBfill d) {
    unsigned long long hash = mix(mix(channels << 16 | pixels, lower, 8), upper, 8);
    return encode(map, hash, (long[]){type, (long)address, a, b, c, d}, rank, sizes, strides,
                  steps);
}

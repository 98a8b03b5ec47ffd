/* As much of libamdhip64 as the runtime uses, compiled against HIP's own declarations. Device
   memory is the host's. Modules and launches go to Python, which runs the emulator. */
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

hipError_t (*load_module)(hipModule_t *, const void *, int device);
hipError_t (*find_function)(hipFunction_t *, hipModule_t, const char *);
hipError_t (*launch)(hipFunction_t, const unsigned *geometry, hipStream_t, void **, int device);
void (*note_memory)(void *, size_t); /* a size of 0 frees it */

const size_t layout[] = {sizeof(hipDeviceProp_t), offsetof(hipDeviceProp_t, sharedMemPerBlock),
                         offsetof(hipDeviceProp_t, gcnArchName), offsetof(hipDeviceProp_t, name)};
const int unfit[] = {hipErrorInvalidImage, hipErrorNoBinaryForGpu, hipErrorInvalidKernelFile,
                     hipErrorInvalidSource, hipErrorSharedObjectInitFailed};

char architectures[2][32]; /* Python fills them in */
static _Thread_local int current;
int modules; /* that are loaded */

hipError_t hipInit(unsigned flags) { return flags ? hipErrorInvalidValue : hipSuccess; }
hipError_t hipRuntimeGetVersion(int *version) { return *version = 70152802, hipSuccess; }
hipError_t hipGetDeviceCount(int *count) { return *count = 2, hipSuccess; }
hipError_t hipGetDevice(int *device) { return *device = current, hipSuccess; }
hipError_t hipSetDevice(int device) { return current = device, hipSuccess; }
hipError_t hipStreamSynchronize(hipStream_t stream) { return hipSuccess; }

const char *hipGetErrorName(hipError_t error) {
    return error == hipErrorInvalidDevice    ? "hipErrorInvalidDevice"
           : error == hipErrorNoBinaryForGpu ? "hipErrorNoBinaryForGpu"
                                             : "hipErrorLaunchFailure";
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
    if (device < 0 || device > 1)
        return hipErrorInvalidDevice;
    *properties = (hipDeviceProp_t){.name = "An emulated Instinct", .sharedMemPerBlock = 65536};
    properties->multiProcessorCount = 3, properties->clockRate = 2000; /* in kHz */
    strcpy(properties->gcnArchName, architectures[device]);
    return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    hipError_t error = load_module(module, image, current);
    return modules += error == hipSuccess, error;
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    return find_function(function, module, name);
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z,
                                 unsigned i, unsigned j, unsigned k, unsigned shared,
                                 hipStream_t stream, void **parameters, void **extra) {
    const unsigned geometry[] = {x, y, z, i, j, k, shared};
    return extra ? hipErrorInvalidValue : launch(function, geometry, stream, parameters, current);
}

hipError_t hipMallocAsync(void **memory, size_t size, hipStream_t stream) {
    note_memory(*memory = memset(aligned_alloc(256, (size + 255) / 256 * 256), 0xff, size), size);
    return hipSuccess;
}

hipError_t hipFreeAsync(void *memory, hipStream_t stream) {
    return note_memory(memory, 0), free(memory), hipSuccess;
}

hipError_t hipMalloc(void **memory, size_t size) { return hipMallocAsync(memory, size, NULL); }
hipError_t hipFree(void *memory) { return hipFreeAsync(memory, NULL); }
hipError_t hipDeviceSynchronize(void) { return hipSuccess; }

hipError_t hipMemsetD8Async(hipDeviceptr_t to, unsigned char value, size_t size, hipStream_t s) {
    return memset(to, value, size), hipSuccess;
}

hipError_t hipMemcpyHtoD(hipDeviceptr_t to, SOURCE_OF_UPLOADS from, size_t size);
hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t to, SOURCE_OF_UPLOADS from, size_t size, hipStream_t s) {
    (void)s;
    return hipMemcpyHtoD(to, from, size);
}
hipError_t hipMemcpyHtoD(hipDeviceptr_t to, SOURCE_OF_UPLOADS from, size_t size) {
    return memcpy(to, from, size), hipSuccess;
}

hipError_t hipMemcpyDtoH(void *to, hipDeviceptr_t from, size_t size) {
    return memcpy(to, from, size), hipSuccess;
}

hipError_t hipMemcpyParam2D(const hip_Memcpy2D *copy) {
    if (copy->srcMemoryType != hipMemoryTypeHost || copy->dstMemoryType != hipMemoryTypeDevice)
        return hipErrorInvalidValue;
    for (size_t row = 0; row < copy->Height; row++)
        memcpy((char *)copy->dstDevice + row * copy->dstPitch,
               (const char *)copy->srcHost + row * copy->srcPitch, copy->WidthInBytes);
    return hipSuccess;
}

hipError_t hipModuleUnload(hipModule_t module) { return modules--, hipSuccess; }

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode) { return hipSuccess; }

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus *status) {
    return *status = hipStreamCaptureStatusNone, hipSuccess;
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
    return *event = malloc(sizeof(clock_t)), hipSuccess;
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    return *(clock_t *)event = clock(), hipSuccess;
}

hipError_t hipEventElapsedTime(float *milliseconds, hipEvent_t start, hipEvent_t stop) {
    *milliseconds = 1e3f * (*(clock_t *)stop - *(clock_t *)start) / CLOCKS_PER_SEC;
    return hipSuccess;
}

hipError_t hipEventSynchronize(hipEvent_t event) { return hipSuccess; }
hipError_t hipEventDestroy(hipEvent_t event) { return free(event), hipSuccess; }

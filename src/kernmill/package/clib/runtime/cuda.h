/* An NVIDIA GPU, through its driver, which is loaded at the first call. Numbers are from cuda.h. */

enum {
    KM_OUT_OF_MEMORY = 2,
    KM_INVALID_CLUSTER_SIZE = 912,
    KM_MULTIPROCESSORS = 16,
    KM_CAPABILITY_MAJOR = 75,
    KM_CAPABILITY_MINOR = 76,
    KM_MAX_SHARED_OPTIN = 97,
    KM_MAX_DYNAMIC_SHARED = 8,
    KM_NON_PORTABLE_CLUSTER = 14,
    KM_LARGEST_PORTABLE_CLUSTER = 8,
    KM_LAST_FAULTY_DRIVER = 13010, /* see tensor_maps.py */
};

/* The functions that the engine does not call itself. */
#define KM_DRIVER(X)                                                                               \
    X(cuInit, unsigned)                                                                            \
    X(cuDriverGetVersion, int *)                                                                   \
    X(cuGetErrorName, int, const char **)                                                          \
    X(cuDeviceGet, int *, int)                                                                     \
    X(cuDeviceGetName, char *, int, int)                                                           \
    X(cuDeviceGetAttribute, int *, int, int)                                                       \
    X(cuDevicePrimaryCtxRetain, void **, int)                                                      \
    X(cuCtxGetCurrent, void **)                                                                    \
    X(cuCtxSetCurrent, void *)                                                                     \
    X(cuCtxPushCurrent_v2, void *)                                                                 \
    X(cuCtxPopCurrent_v2, void **)                                                                 \
    X(cuCtxGetId, void *, unsigned long long *)                                                    \
    X(cuStreamGetCtx, void *, void **)                                                             \
    X(cuCtxGetDevice, int *)                                                                       \
    X(cuLibraryLoadData, void **, const void *, void *, void *, unsigned, void *, void *,          \
      unsigned)                                                                                    \
    X(cuLibraryGetKernel, void **, void *, const char *)                                           \
    X(cuKernelGetFunction, void **, void *)                                                        \
    X(cuKernelSetAttribute, int, int, void *, int)                                                 \
    X(cuOccupancyMaxActiveClusters, int *, void *, const km_launch_config *)                       \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int *, void *, int, size_t)                     \
    X(cuMemAllocAsync, uint64_t *, size_t, void *)                                                 \
    X(cuMemFreeAsync, uint64_t, void *)

#define KM_FIELD(name, ...) int (*name)(__VA_ARGS__);
static struct {
    KM_DRIVER(KM_FIELD)
    km_gpu engine; /* without a device's own limits */
    int version;
    char error[300];
} km_cuda;

static int km_cuda_error(const char *function, int result) {
    const char *name = NULL;
    km_cuda.cuGetErrorName(result, &name);
    return km_error(result == KM_OUT_OF_MEMORY ? KM_STATUS_NO_MEMORY : KM_STATUS_DEVICE_ERROR,
                    "%s failed: %s (%d)", function, name ? name : "", result);
}

#define KM_CALL(function, ...)                                                                     \
    do {                                                                                           \
        int failed = km_cuda.function(__VA_ARGS__);                                                \
        if (failed)                                                                                \
            return km_cuda_error(#function, failed);                                               \
    } while (0)

static int km_open_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return km_error(KM_STATUS_DEVICE_ERROR, "no usable NVIDIA driver: %s", dlerror());
#define KM_FIND_AS(field, name)                                                                    \
    if (!(km_cuda.field = (__typeof__(km_cuda.field))dlsym(library, #name)))                       \
        return km_error(KM_STATUS_DEVICE_ERROR,                                                    \
                        "the NVIDIA driver is older than CUDA 12.0: no " #name);
#define KM_FIND(name, ...) KM_FIND_AS(name, name)
    KM_DRIVER(KM_FIND)
    KM_FIND_AS(engine.launch, cuLaunchKernel)
    KM_FIND_AS(engine.launch_ex, cuLaunchKernelEx)
    KM_FIND_AS(engine.set_bytes, cuMemsetD8Async)
    KM_FIND_AS(engine.set_rows, cuMemsetD2D8Async)
    KM_FIND_AS(engine.encode_map, cuTensorMapEncodeTiled)
    KM_FIND_AS(engine.encode_im2col, cuTensorMapEncodeIm2col)
    KM_CALL(cuInit, 0);
    KM_CALL(cuDriverGetVersion, &km_cuda.version);
    km_cuda.engine.has_faulty_tensor_maps = km_cuda.version <= KM_LAST_FAULTY_DRIVER;
    return KM_STATUS_OK;
}

static void km_start_driver(void) {
    if (km_open_driver())
        snprintf(km_cuda.error, sizeof km_cuda.error, "%.299s", km_thread.message);
}

typedef struct {
    km_device device;
    km_gpu engine;
    int major, minor, multiprocessors;
    _Atomic bool is_known;
} km_cuda_device;

/* Except for `a` targets, a cubin runs on later GPUs of its major version, PTX on all later. */
static km_form km_gpu_form(const km_device *device, const char *need) {
    const km_cuda_device *gpu = (const km_cuda_device *)device;
    int wanted, own = 10 * gpu->major + gpu->minor;
    char suffix = 0;
    if (sscanf(need, "sm_%d%c", &wanted, &suffix) < 1 || wanted > own)
        return KM_NOT;
    if (suffix)
        return suffix == 'a' && wanted == own ? KM_AS_BINARY : KM_NOT;
    return wanted / 10 == gpu->major ? KM_AS_BINARY : KM_AS_PTX;
}

static int km_find_kernel(km_symbol *symbol) {
    km_image *image = symbol->image;
    void *kernel = NULL, *loaded;
    int failed = 0;
    if (*image->error)
        return km_error(KM_STATUS_NO_VARIANT, "%s", image->error);
    if (image->cuda > km_cuda.version)
        return km_error(KM_STATUS_NO_VARIANT,
                        "needs a driver for CUDA %d.%d%s or later, and this one is for CUDA %d.%d",
                        image->cuda / 1000, image->cuda % 1000 / 10,
                        image->cuda == 13000 ? " (release 580)" : "", km_cuda.version / 1000,
                        km_cuda.version % 1000 / 10);
    if (!image->loaded)
        failed =
            km_cuda.cuLibraryLoadData(&image->loaded, image->start, NULL, NULL, 0, NULL, NULL, 0);
    failed = failed ? failed : km_cuda.cuLibraryGetKernel(&kernel, image->loaded, symbol->name);
    failed =
        failed ? failed : km_cuda.cuKernelGetFunction(&loaded, kernel); /* forces the lazy load */
    if (!failed) {
        symbol->loaded = kernel;
        return KM_STATUS_OK;
    }
    int status = km_cuda_error("loading a kernel", failed);
    /* Invalid image, no image for this GPU, bad PTX, no JIT, PTX too new, JIT off, bad source. */
    if (failed != 200 && failed != 209 && failed != 218 && (failed < 221 || failed > 223) &&
        failed != 300)
        return status;
    snprintf(image->error, sizeof image->error, "%.80s; a newer driver may take it",
             km_thread.message);
    return km_error(KM_STATUS_NO_VARIANT, "%s", image->error);
}

/* Finds how many blocks run at the same time in the current context. */
static int km_count_resident_blocks(const km_cuda_device *gpu, void *kernel,
                                    km_function *function) {
    const int64_t *geometry = function->geometry, *lengths = geometry + KM_CLUSTER;
    void *own;
    int count = 0;
    KM_CALL(cuKernelGetFunction, &own, kernel);
    if (km_volume(lengths) == 1) {
        KM_CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor, &count, own,
                (int)km_volume(geometry + KM_BLOCK), (size_t)geometry[KM_SHARED]);
        function->resident_blocks = (int64_t)count * gpu->multiprocessors;
        return KM_STATUS_OK;
    }
    km_launch_attribute cluster = {.id = KM_CLUSTER_DIMENSION};
    km_launch_config config = {.attributes = &cluster, .attribute_count = 1};
    for (int k = KM_BLOCK; k <= KM_SHARED; k++)
        config.geometry[k] = (unsigned)geometry[k];
    for (int axis = 0; axis < 3; axis++) /* the answer has to hold for any grid */
        config.geometry[KM_GRID + axis] = cluster.value[axis] = (unsigned)lengths[axis];
    int failed = km_cuda.cuOccupancyMaxActiveClusters(&count, own, &config);
    if (failed && failed != KM_INVALID_CLUSTER_SIZE)
        return km_cuda_error("cuOccupancyMaxActiveClusters", failed);
    function->resident_blocks = failed ? 0 : count * km_volume(lengths);
    return KM_STATUS_OK;
}

static int km_gpu_load(const km_kept_route *route, int variant, km_symbol *symbol,
                       km_function *function) {
    const km_program *program = route->engine.program;
    const km_cuda_device *gpu = (const km_cuda_device *)route->site.device;
    km_list launches = KM_ITEMS(km_variant, program, program->variants)[variant].launches;
    int64_t cluster = km_volume(function->geometry + KM_CLUSTER);
    int device = gpu->device.number, shared = (int)function->geometry[KM_SHARED];
    int status = symbol->loaded ? KM_STATUS_OK : km_find_kernel(symbol);
    if (status)
        return status;
    if (shared > symbol->shared[device]) {
        KM_CALL(cuKernelSetAttribute, KM_MAX_DYNAMIC_SHARED, shared, symbol->loaded, device);
        symbol->shared[device] = shared;
    }
    if (cluster > KM_LARGEST_PORTABLE_CLUSTER)
        KM_CALL(cuKernelSetAttribute, KM_NON_PORTABLE_CLUSTER, 1, symbol->loaded, device);
    if (cluster > 1 ||
        KM_ITEMS(km_launch_entry, program, launches)[function->launch].is_cooperative) {
        void *popped;
        KM_CALL(cuCtxPushCurrent_v2, route->site.context);
        status = km_count_resident_blocks(gpu, symbol->loaded, function);
        km_cuda.cuCtxPopCurrent_v2(&popped);
        if (!status && function->resident_blocks < cluster)
            return km_error(KM_STATUS_NO_VARIANT,
                            "the GPU has no room for a cluster of %d of its blocks", (int)cluster);
    }
    function->address = status ? NULL : symbol->loaded;
    return status;
}

static void km_gpu_release(uint64_t address, void *stream) {
    km_cuda.cuMemFreeAsync(address, stream);
}

static int km_gpu_allocate(uint64_t *address, const km_buffer *buffer, void *stream) {
    KM_CALL(cuMemAllocAsync, address, (size_t)buffer->bytes, stream);
    return KM_STATUS_OK;
}

static int km_gpu_explain_launch(const km_call *call, int result) {
    (void)call;
    return km_cuda_error("the launch", result);
}

static int km_describe_gpu(km_cuda_device *gpu, int number) {
    int most_shared;
    gpu->device = (km_device){number, "", "", &gpu->engine, km_gpu_form, km_gpu_load,
                              km_gpu_allocate, km_gpu_release, km_gpu_explain_launch};
    KM_CALL(cuDeviceGetName, gpu->device.model, sizeof gpu->device.model, number);
    KM_CALL(cuDeviceGetAttribute, &gpu->major, KM_CAPABILITY_MAJOR, number);
    KM_CALL(cuDeviceGetAttribute, &gpu->minor, KM_CAPABILITY_MINOR, number);
    KM_CALL(cuDeviceGetAttribute, &most_shared, KM_MAX_SHARED_OPTIN, number);
    KM_CALL(cuDeviceGetAttribute, &gpu->multiprocessors, KM_MULTIPROCESSORS, number);
    snprintf(gpu->device.architecture, sizeof gpu->device.architecture, "sm_%d",
             10 * gpu->major + gpu->minor);
    gpu->engine = km_cuda.engine;
    gpu->engine.most_blocks[0] = INT32_MAX;
    gpu->engine.most_blocks[1] = gpu->engine.most_blocks[2] = UINT16_MAX;
    gpu->engine.most_threads = INT64_MAX;
    gpu->engine.most_shared_bytes = most_shared;
    gpu->is_known = true;
    return KM_STATUS_OK;
}

/* The device of the thread's context. Without one it is GPU 0, as in the CUDA runtime. */
static int km_find_cuda(const km_kernel *kernel, km_site *site) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static km_cuda_device gpus[KM_MAX_DEVICES];
    void *context;
    int number, status = KM_STATUS_OK;
    pthread_once(&once, km_start_driver);
    if (*km_cuda.error)
        return km_error(KM_STATUS_DEVICE_ERROR, "%s", km_cuda.error);
    KM_CALL(cuCtxGetCurrent, &context);
    if (!context) {
        KM_CALL(cuDeviceGet, &number, 0);
        KM_CALL(cuDevicePrimaryCtxRetain, &context, number);
        KM_CALL(cuCtxSetCurrent, context);
    }
    KM_CALL(cuCtxGetDevice, &number);
    if (number < 0 || number >= KM_MAX_DEVICES)
        return km_error(KM_STATUS_DEVICE_ERROR, "only the first %d GPUs are served",
                        KM_MAX_DEVICES);
    if (!gpus[number].is_known) {
        pthread_mutex_lock(&km_loading);
        status = gpus[number].is_known ? KM_STATUS_OK : km_describe_gpu(&gpus[number], number);
        pthread_mutex_unlock(&km_loading);
    }
    site->device = &gpus[number].device;
    if (!status && kernel->checks_room) {
        KM_CALL(cuStreamGetCtx, site->stream, &site->context);
        KM_CALL(cuCtxGetId, site->context, &site->context_number);
    }
    return status;
}

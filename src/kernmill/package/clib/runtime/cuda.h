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
    KM_COOPERATIVE = 2,
    KM_CLUSTER_DIMENSION = 4,
    KM_STREAM_SERIALIZATION = 6,
    KM_PROMOTING_128_BYTES = 2,
    /* Drivers up to CUDA 13.1 set a bit that the descriptor of a small tensor must not have. */
    KM_LAST_FAULTY_DRIVER = 13010,
    KM_SMALL_BYTES = 128 << 10,
    KM_FAULTY_BIT = 1 << 21,
};

typedef struct {
    unsigned id;
    _Alignas(8) unsigned value[16];
} km_attribute;

typedef struct {
    unsigned grid[3], block[3], shared;
    void *stream;
    km_attribute *attributes;
    unsigned attribute_count;
} km_config;

typedef struct {
    _Alignas(128) uint64_t words[16];
} km_tensor_map;

#define KM_MAP km_tensor_map *, int, unsigned, void *, const uint64_t *, const uint64_t *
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
    X(cuOccupancyMaxActiveClusters, int *, void *, const km_config *)                              \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int *, void *, int, size_t)                     \
    X(cuLaunchKernelEx, const km_config *, void *, void **, void **)                               \
    X(cuTensorMapEncodeTiled, KM_MAP, const unsigned *, const unsigned *, int, int, int, int)      \
    X(cuTensorMapEncodeIm2col, KM_MAP, const int *, const int *, unsigned, unsigned,               \
      const unsigned *, int, int, int, int)                                                        \
    X(cuMemAllocAsync, uint64_t *, size_t, void *)                                                 \
    X(cuMemFreeAsync, uint64_t, void *)                                                            \
    X(cuMemsetD8Async, uint64_t, unsigned char, size_t, void *)

#define KM_FIELD(name, ...) int (*name)(__VA_ARGS__);
static struct {
    KM_DRIVER(KM_FIELD)
    int version;
    char error[300];
} km_cuda;

static int km_cuda_error(const char *function, int result) {
    const char *name = NULL;
    km_cuda.cuGetErrorName(result, &name);
    return km_error(result == KM_OUT_OF_MEMORY ? KM_NO_MEMORY : KM_DEVICE_ERROR,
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
        return km_error(KM_DEVICE_ERROR, "no usable NVIDIA driver: %s", dlerror());
#define KM_FIND(name, ...)                                                                         \
    if (!(km_cuda.name = (int (*)(__VA_ARGS__))dlsym(library, #name)))                             \
        return km_error(KM_DEVICE_ERROR, "the NVIDIA driver is older than CUDA 12.0: no " #name);
    KM_DRIVER(KM_FIND)
    KM_CALL(cuInit, 0);
    KM_CALL(cuDriverGetVersion, &km_cuda.version);
    return KM_OK;
}

static void km_start_driver(void) {
    if (km_open_driver())
        snprintf(km_cuda.error, sizeof km_cuda.error, "%.299s", km_message);
}

typedef struct {
    km_device device;
    int major, minor, max_shared, multiprocessors;
    _Atomic bool is_known;
} km_gpu;

/* Except for `a` targets, a cubin runs on later GPUs of its major version, PTX on all later. */
static km_route km_gpu_route(const km_device *device, const char *need) {
    const km_gpu *gpu = (const km_gpu *)device;
    int wanted, own = 10 * gpu->major + gpu->minor;
    char suffix = 0;
    if (sscanf(need, "sm_%d%c", &wanted, &suffix) < 1 || wanted > own)
        return KM_NOT;
    if (suffix)
        return suffix == 'a' && wanted == own ? KM_AS_BINARY : KM_NOT;
    return wanted / 10 == gpu->major ? KM_AS_BINARY : KM_AS_PTX;
}

static int km_find_kernel(km_function *function) {
    km_image *image = function->image;
    void *kernel = NULL, *loaded;
    int failed = 0;
    if (*image->error)
        return km_error(KM_NO_VARIANT, "%s", image->error);
    if (image->cuda > km_cuda.version)
        return km_error(KM_NO_VARIANT,
                        "needs a driver for CUDA %d.%d%s or later, and this one is for CUDA %d.%d",
                        image->cuda / 1000, image->cuda % 1000 / 10,
                        image->cuda == 13000 ? " (release 580)" : "", km_cuda.version / 1000,
                        km_cuda.version % 1000 / 10);
    if (!image->loaded)
        failed =
            km_cuda.cuLibraryLoadData(&image->loaded, image->start, NULL, NULL, 0, NULL, NULL, 0);
    failed = failed ? failed : km_cuda.cuLibraryGetKernel(&kernel, image->loaded, function->symbol);
    failed =
        failed ? failed : km_cuda.cuKernelGetFunction(&loaded, kernel); /* forces the lazy load */
    if (!failed) {
        function->loaded = kernel;
        return KM_OK;
    }
    int status = km_cuda_error("loading a kernel", failed);
    /* Invalid image, no image for this GPU, bad PTX, no JIT, PTX too new, JIT off, bad source. */
    if (failed != 200 && failed != 209 && failed != 218 && (failed < 221 || failed > 223) &&
        failed != 300)
        return status;
    snprintf(image->error, sizeof image->error, "%.80s; a newer driver may take it",
             km_message);
    return KM_NO_VARIANT;
}

static int km_prepare_kernel(int device, km_launch *launch) {
    km_function *function = launch->function;
    const int64_t *cluster = launch->at.cluster;
    int status = function->loaded ? KM_OK : km_find_kernel(function);
    if (status)
        return status;
    if (launch->at.shared > function->shared[device]) {
        KM_CALL(cuKernelSetAttribute, KM_MAX_DYNAMIC_SHARED, (int)launch->at.shared,
                function->loaded, device);
        function->shared[device] = (int)launch->at.shared;
    }
    if (cluster[0] * cluster[1] * cluster[2] > KM_LARGEST_PORTABLE_CLUSTER)
        KM_CALL(cuKernelSetAttribute, KM_NON_PORTABLE_CLUSTER, 1, function->loaded, device);
    return KM_OK;
}

enum { KM_MAX_ATTRIBUTES = 3 };

static km_config km_configure(const km_geometry *at, km_attribute *attributes, void *stream) {
    km_attribute cluster = {.id = KM_CLUSTER_DIMENSION};
    km_config config = {.shared = (unsigned)at->shared, .stream = stream, .attributes = attributes};
    for (int axis = 0; axis < 3; axis++) {
        config.grid[axis] = (unsigned)at->grid[axis];
        config.block[axis] = (unsigned)at->block[axis];
        cluster.value[axis] = (unsigned)at->cluster[axis];
    }
    if (at->cluster[0] != 1 || at->cluster[1] != 1 || at->cluster[2] != 1)
        attributes[config.attribute_count++] = cluster;
    if (at->starts_early)
        attributes[config.attribute_count++] =
            (km_attribute){.id = KM_STREAM_SERIALIZATION, .value = {1}};
    if (at->is_cooperative)
        attributes[config.attribute_count++] = (km_attribute){.id = KM_COOPERATIVE, .value = {1}};
    return config;
}

/* Fills in `blocks`, for the current context. */
static int km_get_occupancy(const km_gpu *gpu, const km_launch *launch, km_occupancy *query) {
    km_attribute attributes[KM_MAX_ATTRIBUTES];
    km_config config = km_configure(&launch->at, attributes, NULL);
    void *function;
    int count = 0;
    KM_CALL(cuKernelGetFunction, &function, launch->function->loaded);
    if (query->cluster == 1) {
        KM_CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor, &count, function, (int)query->threads,
                query->shared);
        query->blocks = (int64_t)count * gpu->multiprocessors;
        return KM_OK;
    }
    int failed = km_cuda.cuOccupancyMaxActiveClusters(&count, function, &config);
    if (failed && failed != KM_INVALID_CLUSTER_SIZE)
        return km_cuda_error("cuOccupancyMaxActiveClusters", failed);
    query->blocks = failed ? 0 : count * (int64_t)query->cluster;
    return KM_OK;
}

/* Asks in the stream's context, since a green context has only some of the multiprocessors. */
static int km_check_occupancy(const km_gpu *gpu, const km_launch *launch) {
    const km_geometry *at = &launch->at;
    int64_t cluster = at->cluster[0] * at->cluster[1] * at->cluster[2];
    unsigned long long number;
    void *context;
    if (cluster == 1 && !at->is_cooperative)
        return KM_OK;
    KM_CALL(cuStreamGetCtx, launch->stream, &context);
    KM_CALL(cuCtxGetId, context, &number);
    km_occupancy query = {number, (uint64_t)(at->block[0] * at->block[1] * at->block[2]),
                          (uint64_t)at->shared, (uint64_t)cluster, 0};
    uint64_t hash = query.context + query.threads + query.shared + query.cluster;
    km_occupancy *kept = &launch->function->occupancy[hash % KM_KEPT_OCCUPANCIES];
    if (memcmp(kept, &query, sizeof query - sizeof query.blocks)) {
        KM_CALL(cuCtxPushCurrent_v2, context);
        int status = km_get_occupancy(gpu, launch, &query);
        km_cuda.cuCtxPopCurrent_v2(&context);
        if (status)
            return status;
        *kept = query;
    }
    if (kept->blocks < cluster)
        return km_error(KM_NO_VARIANT, "the GPU has no room for a cluster of %d of its blocks",
                        (int)cluster);
    if (at->is_cooperative && kept->blocks < km_blocks(launch))
        return km_error(KM_NO_VARIANT,
                        "a cooperative launch needs room for all its blocks at once, and the GPU "
                        "has room for %d",
                        (int)kept->blocks);
    return KM_OK;
}

static int km_gpu_load(const km_device *device, km_launch *launch, const char *const *needs) {
    const int64_t *grid = launch->at.grid;
    (void)needs;
    if (grid[0] > INT32_MAX || grid[1] > UINT16_MAX || grid[2] > UINT16_MAX)
        return km_error(KM_NO_VARIANT, "its grid is past CUDA's limit");
    if (launch->at.shared > ((const km_gpu *)device)->max_shared)
        return km_error(KM_NO_VARIANT, "needs more shared memory than the GPU has");
    pthread_mutex_lock(&km_loading);
    int status = km_prepare_kernel(device->number, launch);
    status = status ? status : km_check_occupancy((const km_gpu *)device, launch);
    pthread_mutex_unlock(&km_loading);
    return status;
}

static void km_gpu_release(uint64_t address, void *stream) {
    km_cuda.cuMemFreeAsync(address, stream);
}

static int km_gpu_allocate(uint64_t *address, size_t bytes, bool is_zeroed, void *stream) {
    KM_CALL(cuMemAllocAsync, address, bytes, stream);
    int failed = is_zeroed ? km_cuda.cuMemsetD8Async(*address, 0, bytes, stream) : 0;
    if (failed)
        km_gpu_release(*address, stream);
    return failed ? km_cuda_error("cuMemsetD8Async", failed) : KM_OK;
}

/* The driver takes the innermost axis first. */
static int km_encode_map(km_tensor_map *map, const km_descriptor *of, uint64_t address) {
    uint64_t sizes[KM_MAX_RANK] = {0}, strides[KM_MAX_RANK] = {0}, bytes = (uint64_t)of->itemsize;
    unsigned box[KM_MAX_RANK] = {0}, steps[KM_MAX_RANK] = {1, 1, 1, 1, 1},
             rank = (unsigned)of->rank;
    unsigned box_rank = 0;
    while (box_rank < KM_MAX_RANK && of->block[box_rank])
        box_rank++;
    for (unsigned axis = 0; axis < box_rank; axis++)
        box[axis] = (unsigned)of->block[box_rank - 1 - axis];
    for (unsigned axis = 0; axis < rank; axis++)
        strides[axis] = bytes *= sizes[axis] = (uint64_t)of->shape[rank - 1 - axis];
    void *tensor = (void *)(uintptr_t)address;
    if (of->has_windows) {
        const int64_t *size = of->windows, *stride = size + 2, *padding = size + 4;
        int lower[] = {(int)-padding[1], (int)-padding[0]};
        int upper[] = {(int)(padding[1] - size[1] + 1), (int)(padding[0] - size[0] + 1)};
        steps[1] = (unsigned)stride[1], steps[2] = (unsigned)stride[0];
        KM_CALL(cuTensorMapEncodeIm2col, map, of->type, rank, tensor, sizes, strides, lower, upper,
                box[0], box[1], steps, 0, of->swizzle, KM_PROMOTING_128_BYTES, 0);
    } else {
        KM_CALL(cuTensorMapEncodeTiled, map, of->type, rank, tensor, sizes, strides, box, steps, 0,
                of->swizzle, KM_PROMOTING_128_BYTES, 0);
    }
    if (bytes <= KM_SMALL_BYTES && km_cuda.version <= KM_LAST_FAULTY_DRIVER)
        map->words[1] &= ~(uint64_t)KM_FAULTY_BIT;
    return KM_OK;
}

static int km_gpu_launch(km_launch *launch, void *stream) {
    void *arguments[KM_MAX_PARAMETERS];
    km_tensor_map maps[KM_MAX_DESCRIPTORS];
    for (int position = 0; position < launch->count; position++)
        arguments[position] = &launch->values[position];
    for (int each = 0; each < launch->descriptor_count; each++) {
        const km_descriptor *descriptor = &launch->descriptors[each];
        int status = km_encode_map(&maps[each], descriptor, launch->values[descriptor->position]);
        if (status)
            return status;
        arguments[descriptor->position] = &maps[each];
    }
    km_attribute attributes[KM_MAX_ATTRIBUTES];
    km_config config = km_configure(&launch->at, attributes, stream);
    KM_CALL(cuLaunchKernelEx, &config, launch->function->loaded, arguments, NULL);
    return KM_OK;
}

static int km_describe_gpu(km_gpu *gpu, int number) {
    gpu->device = (km_device){
        number, "", "", km_gpu_route, km_gpu_load, km_gpu_allocate, km_gpu_release, km_gpu_launch};
    KM_CALL(cuDeviceGetName, gpu->device.model, sizeof gpu->device.model, number);
    KM_CALL(cuDeviceGetAttribute, &gpu->major, KM_CAPABILITY_MAJOR, number);
    KM_CALL(cuDeviceGetAttribute, &gpu->minor, KM_CAPABILITY_MINOR, number);
    KM_CALL(cuDeviceGetAttribute, &gpu->max_shared, KM_MAX_SHARED_OPTIN, number);
    KM_CALL(cuDeviceGetAttribute, &gpu->multiprocessors, KM_MULTIPROCESSORS, number);
    snprintf(gpu->device.architecture, sizeof gpu->device.architecture, "sm_%d",
             10 * gpu->major + gpu->minor);
    gpu->is_known = true;
    return KM_OK;
}

/* The device of the thread's context. Without one it is GPU 0, as in the CUDA runtime. */
static int km_find_cuda(const km_device **device) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static km_gpu gpus[KM_MAX_DEVICES];
    void *context;
    int number, status = KM_OK;
    pthread_once(&once, km_start_driver);
    if (*km_cuda.error)
        return km_error(KM_DEVICE_ERROR, "%s", km_cuda.error);
    KM_CALL(cuCtxGetCurrent, &context);
    if (!context) {
        KM_CALL(cuDeviceGet, &number, 0);
        KM_CALL(cuDevicePrimaryCtxRetain, &context, number);
        KM_CALL(cuCtxSetCurrent, context);
    }
    KM_CALL(cuCtxGetDevice, &number);
    if (number < 0 || number >= KM_MAX_DEVICES)
        return km_error(KM_DEVICE_ERROR, "only the first %d GPUs are served", KM_MAX_DEVICES);
    if (!gpus[number].is_known) {
        pthread_mutex_lock(&km_loading);
        status = gpus[number].is_known ? KM_OK : km_describe_gpu(&gpus[number], number);
        pthread_mutex_unlock(&km_loading);
    }
    *device = &gpus[number].device;
    return status;
}

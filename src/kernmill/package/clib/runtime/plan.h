/* What a kernel's generated code describes, and what a device has to provide. */

enum { KM_OK, KM_BAD_ARGUMENT, KM_NO_VARIANT, KM_NO_MEMORY, KM_DEVICE_ERROR };
enum { KM_MAX_DEVICES = 64, KM_MAX_RANK = 5, KM_KEPT_OCCUPANCIES = 7 };

static _Thread_local char km_message[4200];
static _Thread_local const char *km_last_variant;
static pthread_mutex_t km_loading = PTHREAD_MUTEX_INITIALIZER;

__attribute__((format(printf, 2, 3))) static int km_error(int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(km_message, sizeof km_message, format, arguments);
    va_end(arguments);
    return status;
}

typedef struct {
    const unsigned char *start, *end;
    int cuda; /* the oldest version whose driver takes it */
    void *loaded;
    char error[120]; /* why the driver refused it; it is not tried again */
} km_image;

/* How many blocks of a kernel run at the same time, and what that depends on. */
typedef struct {
    uint64_t context, threads, shared, cluster;
    int64_t blocks;
} km_occupancy;

typedef struct {
    km_image *image;
    const char *symbol;
    void *_Atomic loaded;
    int shared[KM_MAX_DEVICES]; /* its current shared memory limit on each GPU */
    km_occupancy occupancy[KM_KEPT_OCCUPANCIES];
} km_function;

typedef struct {
    int position, type, itemsize, swizzle, rank;
    bool has_windows;
    int64_t shape[KM_MAX_RANK], block[KM_MAX_RANK], windows[6];
} km_descriptor;

typedef struct {
    int number;
    km_function *binary, *ptx;
    int64_t grid[3], block[3], cluster[3], shared;
    bool starts_early, is_cooperative;
} km_geometry;

typedef struct {
    km_geometry at;
    km_function *function;
    void *stream;
    int count, descriptor_count;
    uint64_t values[KM_MAX_PARAMETERS];
    short scratch[KM_MAX_PARAMETERS]; /* the workspace whose address is passed, or -1 */
    km_descriptor descriptors[KM_MAX_DESCRIPTORS];
} km_launch;

typedef struct {
    int count, scratch_count;
    km_launch launches[KM_MAX_LAUNCHES];
    struct {
        size_t bytes;
        bool is_zeroed;
    } scratch[KM_MAX_SCRATCH];
} km_plan;

KM_HELPER int km_add_scratch(km_plan *plan, km_int bytes, bool is_zeroed) {
    plan->scratch[plan->scratch_count].bytes = (size_t)bytes;
    plan->scratch[plan->scratch_count].is_zeroed = is_zeroed;
    return plan->scratch_count++;
}

KM_HELPER km_launch *km_add_launch(km_plan *plan, km_geometry geometry) {
    km_launch *launch = &plan->launches[plan->count++];
    launch->at = geometry;
    launch->count = launch->descriptor_count = 0;
    return launch;
}

KM_HELPER km_int km_blocks(const km_launch *launch) {
    return (km_int)launch->at.grid[0] * launch->at.grid[1] * launch->at.grid[2];
}

KM_HELPER void km_pass(km_launch *launch, uint64_t value) {
    launch->scratch[launch->count] = -1;
    launch->values[launch->count++] = value;
}

KM_HELPER void km_pass_scratch(km_launch *launch, int scratch) {
    launch->scratch[launch->count++] = (short)scratch;
}

/* Makes a descriptor of the tensor that was passed last. */
KM_HELPER void km_describe(km_launch *launch, km_descriptor descriptor) {
    descriptor.position = launch->count - 1;
    launch->descriptors[launch->descriptor_count++] = descriptor;
}

typedef struct km_device km_device;
typedef enum { KM_NOT, KM_AS_BINARY, KM_AS_PTX } km_route;

struct km_device {
    int number;
    char model[256], architecture[32];
    km_route (*route)(const km_device *, const char *need);
    /* KM_NO_VARIANT lets the next variant be tried. */
    int (*load)(const km_device *, km_launch *, const char *const *needs);
    int (*allocate)(uint64_t *address, size_t bytes, bool is_zeroed, void *stream);
    void (*release)(uint64_t address, void *stream);
    int (*launch)(km_launch *, void *stream);
};

typedef struct {
    const char *id, *target;
    int choice;     /* of compiled-in options */
    uint64_t zeros; /* a bit for each axis that may be empty */
    bool has_ptx;
    const char *const *needs;
} km_variant;

typedef struct {
    const char *model, *architecture;
    int choice;
    const char *const *targets;
} km_table;

/* Cached for each device: how it runs each variant, and how near each table's device is. */
typedef struct {
    km_route *routes;
    double *nearness;
} km_device_fit;

/* For one choice of types and one kind of device. */
typedef struct {
    const char *name;
    int variant_count, table_count;
    const km_variant *variants;
    const km_table *tables;
    bool (*has_choice)(void *call, int choice);
    const int *(*leaf)(void *call, int table); /* ends with -1 */
    bool (*suits)(void *call, int variant);
    const char *(*plan)(void *call, int variant, km_plan *); /* returns why not, or NULL */
    km_device_fit *_Atomic fits[KM_MAX_DEVICES];
} km_kernel;

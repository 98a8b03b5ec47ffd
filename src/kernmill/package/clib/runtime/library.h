/* What the generated tables describe, and what a device has to provide. */

typedef enum {
    KM_STATUS_OK,
    KM_STATUS_BAD_ARGUMENT,
    KM_STATUS_NO_VARIANT,
    KM_STATUS_NO_MEMORY,
    KM_STATUS_DEVICE_ERROR,
} km_public_status;

enum { KM_MAX_DEVICES = 64, KM_ROUTE_LISTS = 64, KM_KEPT_CALLS = 16 };

static _Thread_local struct {
    const char *variant;
    unsigned number; /* 0 until its first call */
    int status;      /* of the message */
    char message[4200];
} km_thread;

static pthread_mutex_t km_loading = PTHREAD_MUTEX_INITIALIZER;

__attribute__((format(printf, 2, 3))) static int km_error(int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(km_thread.message, sizeof km_thread.message, format, arguments);
    va_end(arguments);
    return km_thread.status = status;
}

typedef struct {
    const unsigned char *start, *end;
    int cuda; /* the oldest version whose driver takes it */
    void *loaded;
    char error[120]; /* why the driver refused it; it is not tried again */
} km_image;

/* A function in an image. */
typedef struct {
    km_image *image;
    const char *name;
    void *loaded;
    int shared[KM_MAX_DEVICES]; /* its current shared memory limit on each GPU */
} km_symbol;

/* Lists of strings end with NULL. */
typedef const char *const *km_texts;

typedef struct {
    km_texts texts;
    const km_register *registers; /* of their values; -1 for one that is never computed */
} km_conditions;

/* Options are given as in a route: the position of each value, or -1 if it is not compiled in. */
typedef struct {
    const char *id, *target;
    km_texts needs;
    const int32_t *options;
    km_conditions guards;
    km_symbol *const *symbols[2]; /* of each launch: as a binary, and as PTX (or NULL) */
} km_variant_facts;

typedef struct {
    const char *model, *architecture;
    const int32_t *options;
    km_texts targets;
} km_table_facts;

typedef struct km_kept_route km_kept_route;

/* For one choice of types and one kind of device. Its lists are in the program's order. */
typedef struct {
    const char *name;
    const km_program *program;
    km_texts arguments, types, sizes;
    km_texts options; /* says for each which values it takes */
    km_conditions requirements;
    km_register first_size;
    int size_count;
    bool checks_room; /* a launch has clusters or is cooperative */
    const km_variant_facts *variants;
    const km_table_facts *tables;
    km_kept_route *_Atomic routes[KM_ROUTE_LISTS]; /* lists that only grow */
} km_kernel;

typedef enum { KM_NOT, KM_AS_BINARY, KM_AS_PTX } km_form;
typedef struct km_device km_device;

/* Functions that return an int give a public status, and have set the message unless that is 0. */
struct km_device {
    int number;
    char model[256], architecture[32];
    const km_gpu *gpu; /* NULL for the CPU */
    km_form (*form)(const km_device *, const char *need);
    /* Runs under km_loading. KM_STATUS_NO_VARIANT lets the next variant be tried. */
    int (*load)(const km_kept_route *, int variant, km_symbol *, km_function *);
    int (*allocate)(uint64_t *address, const km_buffer *, void *stream);
    void (*release)(uint64_t address, void *stream);
    int (*explain_launch)(const km_call *, int result);
};

/* Where a call runs. The context is set only for a kernel that `checks_room`, since a green context
   has only some of a GPU's multiprocessors. */
typedef struct {
    const km_device *device;
    void *stream, *context;
    unsigned long long context_number;
} km_site;

struct km_kept_route {
    km_route engine;
    const km_kernel *kernel;
    km_site site; /* without a stream */
    km_kept_route *next;
    /* The state of earlier calls, so that a repeated one skips the decision. A thread always tries
       the same one, and each has a cache line to itself. */
    struct {
        km_call *call;
        _Atomic bool is_taken;
        char padding[55];
    } kept[KM_KEPT_CALLS];
    int32_t numbers[]; /* the options, and the candidates of both forms */
};

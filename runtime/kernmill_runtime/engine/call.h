/* What a caller gives the engine, and the state of a call. */

typedef enum {
    KM_DECIDED,
    KM_WRONG_SCALAR, /* it does not fit its type */
    KM_WRONG_SHAPE,
    KM_NEEDS_COPY,   /* no kernel can use an array as it lies */
    KM_MAY_OVERLAP,  /* a written tensor may overlap itself or another */
    KM_UNMET,        /* `requires` */
    KM_NO_VARIANT,   /* none takes the call as it is; one may take copies */
    KM_UNDECIDED,    /* a number or a rank is too large, or an expression is left to Python */
    KM_LOAD_FAILED,
} km_status;

/* One for each argument, in the signature's order. A scalar needs only its number. */
typedef struct {
    uint64_t address;
    const int64_t *shape;
    const int64_t *strides; /* NULL if it is contiguous in the layout that the route is for */
    int rank;               /* -1 for an output or an optional tensor that is not passed */
    int has_byte_strides;   /* otherwise they count elements */
    km_number number;
} km_argument;

/* The functions of CUDA's driver, or their counterparts in HIP, and the device's limits. */
typedef struct {
    int (*launch)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  void *, void **, void **);
    int (*launch_ex)(const void *, void *, void **, void **);
    int (*set_bytes)(uint64_t, unsigned char, size_t, void *);
    int (*set_rows)(uint64_t, size_t, unsigned char, size_t, size_t, void *); /* may be NULL */
    int (*encode_map)(void *, unsigned, unsigned, uint64_t, const uint64_t *, const uint64_t *,
                      const unsigned *, const unsigned *, int, unsigned, int, int);
    int (*encode_im2col)(void *, unsigned, unsigned, uint64_t, const uint64_t *, const uint64_t *,
                         const int *, const int *, unsigned, unsigned, const unsigned *, int,
                         unsigned, int, int);
    int64_t most_blocks[3], most_threads; /* along each axis of a grid */
    int64_t most_shared_bytes;
    int has_faulty_tensor_maps; /* see tensor_maps.py */
} km_gpu;

#define KM_MAX_BYTES (INT64_C(1) << 62) /* as in call.py */
#define KM_MAX_PREFIX 4

/* A launch's function, for the geometry with which it was loaded. */
typedef struct km_function {
    void *address; /* a CPU entry or a CUfunction; NULL if the device refuses the launch */
    int prefix_count;
    uint64_t prefix[KM_MAX_PREFIX]; /* parameters that a wrapper takes before the launch's own */
    int64_t resident_blocks;        /* for a cooperative launch: how many fit at once */
    /* `load` may raise the shared memory here, if the function can also have that much. */
    int64_t geometry[KM_GEOMETRY];
    int launch, is_ptx;
    struct km_function *next;
} km_function;

/* A program, and all that is decided once for a device, the arrays' dtypes and the options. */
typedef struct km_route {
    const km_program *program;
    const int32_t *options;
    int tree; /* or -1 */
    /* The variants that fit the options: those that run as binaries, and those that run as PTX if
       they have it. Each list is in the untuned order. */
    const int32_t *candidates[2];
    int candidate_counts[2];
    const km_gpu *gpu; /* NULL on the CPU */
    /* Loads a binary. `function` comes with its geometry, launch and is_ptx, and with the other
       fields zero. Returns 0 on an error other than a refusal. Threads may call it at once. */
    int (*load)(struct km_route *, int variant, km_function *function);
    /* These are set by km_open_route, for each variant. */
    km_function **functions; /* lists that only grow */
    uint8_t *forms;          /* bit 0: it is a candidate as a binary; bit 1: as PTX */
} km_route;

/* The array that holds a tensor. */
typedef struct {
    int rank; /* as it was passed */
    int has_strides, has_byte_strides;
    int64_t shape[KM_MAX_RANK], strides[KM_MAX_RANK];
    int64_t low, high; /* the offsets of its first byte, and past its last; equal if it is empty */
    /* Its strides in elements, with lacking axes restored and leading ones broadcast. They are
       kept only if they differ from the contiguous ones. */
    int is_strided;
    int64_t steps[KM_MAX_RANK];
} km_array;

typedef struct {
    int rank; /* -1 if no array with this `*` size is passed */
    int64_t shape[KM_MAX_RANK];
} km_leading;

#define KM_TENSOR_MAP_RANK 5 /* as in cuda.h */

/* All that a tensor map is encoded from. Axes are innermost first, and unused fields are zero. */
typedef struct {
    uint64_t address;
    int32_t type, item_bytes, swizzle, rank, has_strides, is_im2col;
    uint64_t sizes[KM_TENSOR_MAP_RANK], strides[KM_TENSOR_MAP_RANK], block[KM_TENSOR_MAP_RANK];
    uint64_t windows[6];
} km_map_fields;

typedef struct {
    km_map_fields fields;
    uint64_t words[16];
} km_kept_map;

typedef struct {
    km_route *route;
    const km_program *program;
    const km_declaration *declarations;
    int argument_count;
    km_array *arrays; /* one for each argument */
    /* On a GPU, the tensor map that was last used in each place among a launch's descriptors. */
    km_kept_map *maps;
    int map_count;
    km_value *registers;
    uint8_t *has_run;          /* for each block */
    km_status reading;         /* what reading the arguments gave */
    int is_decided;            /* for the arrays and registers as they are now */
    uint64_t decisions;        /* counts them, so that a caller can tell a repeated one */
    const km_variant *variant; /* NULL if there is nothing to write */
    int variant_number, is_ptx;
    int64_t largest_cluster;
    /* A bit for each argument: the outputs to allocate, and of the tensors that are not empty those
       to clear, those that were passed, and those that were passed and are written. */
    uint64_t missing, zeroed, passed, written;
    uint64_t shape_hash; /* of the passed arrays, for a caller that keeps facts about shapes */
    int32_t lacking_sizes;
    km_leading leading[KM_MAX_LEADING_SIZES];
    const km_function *functions[KM_MAX_LAUNCHES]; /* NULL for a launch with an empty grid */
} km_call;

static inline size_t km_register_count(const km_program *p) {
    return (size_t)p->input_count + KM_COUNT(p, p->constants) + KM_COUNT(p, p->instructions);
}

static inline size_t km_map_capacity(const km_route *route) {
    return route->gpu ? KM_MAX_DESCRIPTORS : 0;
}

static inline size_t km_call_bytes(const km_route *route) {
    const km_program *program = route->program;
    return sizeof(km_call) + km_map_capacity(route) * sizeof(km_kept_map) +
           KM_COUNT(program, program->arguments) * sizeof(km_array) +
           km_register_count(program) * sizeof(km_value) + KM_COUNT(program, program->blocks);
}

/* `memory` must be aligned to 8 bytes. It needs no cleaning up. */
static inline km_call *km_start(km_route *route, void *memory) {
    const km_program *program = route->program;
    km_call *call = memory;
    call->route = route;
    call->program = program;
    call->declarations = KM_ITEMS(km_declaration, program, program->arguments);
    call->argument_count = KM_COUNT(program, program->arguments);
    call->maps = (km_kept_map *)(call + 1);
    call->map_count = 0;
    call->arrays = (km_array *)(call->maps + km_map_capacity(route));
    call->registers = (km_value *)(call->arrays + call->argument_count);
    call->has_run = (uint8_t *)(call->registers + km_register_count(program));
    call->is_decided = 0;
    call->decisions = 0;
    memset(call->arrays, 0,
           (char *)(call->registers + program->input_count) - (char *)call->arrays);
    for (int i = 0; i < program->option_count; i++)
        call->registers[i] = km_integer(route->options[i]);
    memcpy(call->registers + program->input_count, KM_ITEMS(char, program, program->constants),
           KM_COUNT(program, program->constants) * sizeof(km_value));
    return call;
}

#define KM_FOR_EACH_BIT(i, mask)                                                                   \
    for (uint64_t left_##i = (mask), i; left_##i && (i = __builtin_ctzll(left_##i), 1);            \
         left_##i &= left_##i - 1)

static inline km_value *km_registers_of(const km_call *call, int argument) {
    return &call->registers[call->declarations[argument].first_register];
}

static inline int64_t km_read(const km_call *call, km_register number) {
    return call->registers[number].integer;
}

typedef enum { KM_FAILS, KM_PASSES, KM_CANNOT_TELL } km_outcome;

static inline km_outcome km_check_all(const km_call *call, km_list list, int are_counts) {
    const km_register *listed = KM_ITEMS(km_register, call->program, list);
    for (int i = 0; i < KM_COUNT(call->program, list); i++) {
        km_value value = call->registers[listed[i]];
        if (value.tag == KM_ERROR || (are_counts && value.tag == KM_INTEGER && value.integer < 0))
            return KM_FAILS;
        if (are_counts ? value.tag != KM_INTEGER : value.tag == KM_UNKNOWN)
            return KM_CANNOT_TELL;
    }
    return KM_PASSES;
}

static km_outcome km_run_stage(km_call *call, const km_stage *stage) {
    const km_program *program = call->program;
    const km_instruction *code = KM_ITEMS(km_instruction, program, program->instructions);
    const int32_t *numbers = KM_ITEMS(int32_t, program, stage->blocks);
    km_value *results =
        call->registers + program->input_count + KM_COUNT(program, program->constants);
    for (int i = 0, count = KM_COUNT(program, stage->blocks); i < count; i++) {
        if (call->has_run[numbers[i]])
            continue;
        km_block block = KM_ITEMS(km_block, program, program->blocks)[numbers[i]];
        km_execute(code + block.start, code + block.end, call->registers, results + block.start);
        call->has_run[numbers[i]] = 1;
    }
    km_value condition = call->registers[stage->condition];
    if (condition.tag == KM_UNKNOWN)
        return KM_CANNOT_TELL;
    if (condition.tag == KM_ERROR || !km_is_true(condition))
        return KM_FAILS;
    km_outcome outcome = km_check_all(call, stage->counts, 1);
    return outcome == KM_PASSES ? km_check_all(call, stage->values, 0) : outcome;
}

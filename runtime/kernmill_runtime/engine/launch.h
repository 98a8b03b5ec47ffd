/* Clears memory, encodes tensor maps and runs the launches of a decided call. */

/* These follow cuda.h. */
enum { KM_COOPERATIVE = 2, KM_CLUSTER_DIMENSION = 4, KM_PROGRAMMATIC_STREAM_SERIALIZATION = 6 };
enum { KM_PROMOTING_128_BYTES = 2 };
typedef struct {
    _Alignas(128) uint64_t words[16];
} km_tensor_map;
typedef struct {
    _Alignas(8) unsigned id;
    unsigned padding, value[16];
} km_launch_attribute;
typedef struct {
    unsigned geometry[7];
    void *stream;
    km_launch_attribute *attributes;
    unsigned attribute_count;
} km_launch_config;

/* As in tensor_maps.py. */
#define KM_SMALL_TENSOR_BYTES (128 << 10)
#define KM_FAULTY_BIT (UINT64_C(1) << 21)

static inline int km_clear(const km_gpu *gpu, uint64_t address, int64_t bytes, void *stream) {
    if (bytes && !gpu)
        memset((void *)(uintptr_t)address, 0, bytes);
    return bytes && gpu ? gpu->set_bytes(address, 0, bytes, stream) : 0;
}

/* Clears a row of `width` bytes at each position of the axes from `first` up to `end`. */
static int km_clear_rows(const km_gpu *gpu, uint64_t address, int64_t width,
                         const km_sorted_axes *axes, int first, int end, void *stream) {
    int status = 0, last = end - 1;
    if (first == end)
        return km_clear(gpu, address, width, stream);
    if (gpu && first == last)
        return gpu->set_rows(address, axes->strides[last], 0, width, axes->lengths[last], stream);
    for (int64_t k = 0; !status && k < axes->lengths[last]; k++, address += axes->strides[last])
        status = km_clear_rows(gpu, address, width, axes, first, last, stream);
    return status;
}

static __attribute__((noinline)) int km_clear_output(const km_call *call, int i, void *stream) {
    km_sorted_axes axes;
    int first;
    int64_t width = km_split_into_rows(call, i, &axes, &first);
    uint64_t start = km_registers_of(call, i)->bits + call->arrays[i].low;
    return km_clear_rows(call->route->gpu, start, width, &axes, first, axes.count, stream);
}

/* Reads a list of registers from its last item to its first. Returns how many it has. */
static int km_read_reversed(const km_call *call, km_list list, uint64_t *values) {
    int count = KM_COUNT(call->program, list);
    for (int k = 0; k < count; k++)
        values[k] = km_read(call, KM_ITEMS(km_register, call->program, list)[count - 1 - k]);
    return count;
}

static int km_encode_map(const km_gpu *gpu, const km_map_fields *fields, km_tensor_map *map) {
    const uint64_t *sizes = fields->sizes, item = fields->item_bytes;
    uint64_t strides[KM_TENSOR_MAP_RANK] = {0};
    unsigned box[KM_TENSOR_MAP_RANK], steps[KM_TENSOR_MAP_RANK] = {1, 1, 1, 1, 1};
    int rank = fields->rank, status;
    double extent = (double)item * sizes[0];
    for (int k = 0; k < rank - 1; k++) {
        strides[k] = fields->has_strides ? fields->strides[k] * item
                                         : sizes[k] * (k ? strides[k - 1] : item);
        extent += ((double)sizes[k + 1] - 1) * strides[k];
    }
    for (int k = 0; k < KM_TENSOR_MAP_RANK; k++)
        box[k] = (unsigned)fields->block[k];
    if (fields->is_im2col) {
        enum { BESIDE, ABOVE, ACROSS, DOWN, WIDTH, HEIGHT };
        const uint64_t *w = fields->windows;
        int lower[2] = {(int)-w[BESIDE], (int)-w[ABOVE]};
        int upper[2] = {(int)(w[BESIDE] - w[WIDTH] + 1), (int)(w[ABOVE] - w[HEIGHT] + 1)};
        steps[1] = (unsigned)w[ACROSS];
        steps[2] = (unsigned)w[DOWN];
        status = gpu->encode_im2col(map, fields->type, rank, fields->address, sizes, strides, lower,
                                    upper, box[0], box[1], steps, 0, fields->swizzle,
                                    KM_PROMOTING_128_BYTES, 0);
    } else {
        status = gpu->encode_map(map, fields->type, rank, fields->address, sizes, strides, box,
                                 steps, 0, fields->swizzle, KM_PROMOTING_128_BYTES, 0);
    }
    if (!status && gpu->has_faulty_tensor_maps && extent <= KM_SMALL_TENSOR_BYTES)
        map->words[1] &= ~KM_FAULTY_BIT;
    return status;
}

/* Gives the map for a launch's descriptor number `i`. The driver is not asked if the fields are
   those that this place had last time, or those of an earlier descriptor of this launch. */
static int km_find_map(km_call *call, int i, const km_descriptor *descriptor, uint64_t address,
                       km_tensor_map *map) {
    km_map_fields fields = {.address = address, .type = descriptor->type,
                            .item_bytes = descriptor->item_bytes, .swizzle = descriptor->swizzle};
    fields.rank = km_read_reversed(call, descriptor->shape, fields.sizes);
    fields.has_strides = km_read_reversed(call, descriptor->strides, fields.strides) != 0;
    km_read_reversed(call, descriptor->block, fields.block);
    if ((fields.is_im2col = KM_COUNT(call->program, descriptor->windows) == 6))
        km_read_reversed(call, descriptor->windows, fields.windows);
    int same = i < call->map_count ? i : i - 1, status = 0;
    while (same >= 0 && memcmp(&call->maps[same].fields, &fields, sizeof fields))
        same--;
    if (same >= 0)
        memcpy(map, call->maps[same].words, sizeof *map);
    else
        status = km_encode_map(call->route->gpu, &fields, map);
    if (!status && same != i) {
        call->maps[i].fields = fields;
        memcpy(call->maps[i].words, map, sizeof *map);
        call->map_count += i == call->map_count;
    }
    return status;
}

/* Writes the parameters to `buffer`, and replaces them by the function's own arguments. */
static void km_pack(const km_program *program, const km_launch_entry *launch, void **pointers,
                    char *buffer) {
    const km_field *fields = KM_ITEMS(km_field, program, launch->fields);
    memset(buffer, 0, launch->packed_bytes);
    for (int k = 0; k < KM_COUNT(program, launch->fields); k++)
        memcpy(buffer + fields[k].offset, pointers[k], fields[k].bytes);
    for (int k = 0; k < KM_COUNT(program, launch->starts); k++)
        pointers[k] = buffer + KM_ITEMS(int32_t, program, launch->starts)[k];
}

static __attribute__((noinline)) int km_launch_on_gpu(km_call *call, const km_launch_entry *launch,
                                                      void *function, void **pointers,
                                                      void *stream) {
    const km_gpu *gpu = call->route->gpu;
    km_tensor_map maps[KM_MAX_DESCRIPTORS];
    for (int i = 0; i < KM_COUNT(call->program, launch->descriptors); i++) {
        const km_descriptor *descriptor =
            &KM_ITEMS(km_descriptor, call->program, launch->descriptors)[i];
        int status =
            km_find_map(call, i, descriptor, *(uint64_t *)pointers[descriptor->position], &maps[i]);
        if (status)
            return status;
        pointers[descriptor->position] = &maps[i];
    }
    _Alignas(16) char packed[KM_MAX_PACKED_BYTES];
    if (launch->packed_bytes)
        km_pack(call->program, launch, pointers, packed);
    unsigned g[KM_GEOMETRY], *c = g + KM_CLUSTER, count = 0;
    km_launch_attribute attributes[3];
    for (int k = 0; k < KM_GEOMETRY; k++)
        g[k] = (unsigned)km_read(call, launch->geometry[k]);
    if ((c[0] | c[1] | c[2]) > 1)
        attributes[count++] = (km_launch_attribute){KM_CLUSTER_DIMENSION, 0, {c[0], c[1], c[2]}};
    /* The build has not seen the machine code that a driver makes from PTX. */
    if (launch->starts_early && !call->is_ptx)
        attributes[count++] = (km_launch_attribute){KM_PROGRAMMATIC_STREAM_SERIALIZATION, 0, {1}};
    if (launch->is_cooperative)
        attributes[count++] = (km_launch_attribute){KM_COOPERATIVE, 0, {1}};
    if (!count)
        return gpu->launch(function, g[0], g[1], g[2], g[3], g[4], g[5], g[6], stream, pointers,
                           NULL);
    km_launch_config config = {
        {g[0], g[1], g[2], g[3], g[4], g[5], g[6]}, stream, attributes, count};
    return gpu->launch_ex(&config, function, pointers, NULL);
}

/* Every buffer must have been placed, and on a GPU its context must be current. Returns 0, or the
   status of the entry or of the driver's function that failed. */
static inline int km_launch(km_call *call, void *stream) {
    const km_program *program = call->program;
    const km_variant *variant = call->variant;
    const km_gpu *gpu = call->route->gpu;
    int status = 0;
    if (!variant)
        return 0;
    KM_FOR_EACH_BIT(i, call->zeroed)
        status = status ? status : km_clear_output(call, i, stream);
    for (int i = 0; !status && i < KM_COUNT(program, variant->workspaces); i++) {
        const km_workspace *own = &KM_ITEMS(km_workspace, program, variant->workspaces)[i];
        if (own->is_zeroed)
            status = km_clear(gpu, km_read(call, own->address), km_read(call, own->bytes), stream);
    }
    for (int i = 0; !status && i < KM_COUNT(program, variant->launches); i++) {
        const km_launch_entry *launch = &KM_ITEMS(km_launch_entry, program, variant->launches)[i];
        const km_register *parameters = KM_ITEMS(km_register, program, launch->parameters);
        const km_function *function = call->functions[i];
        void *pointers[KM_MAX_PREFIX + KM_MAX_PARAMETERS], **next = pointers;
        if (!function)
            continue;
        for (int k = 0; k < function->prefix_count; k++)
            *next++ = (void *)&function->prefix[k];
        for (int k = 0, count = KM_COUNT(program, launch->parameters); k < count; k++)
            *next++ = &call->registers[parameters[k]];
        status = gpu ? km_launch_on_gpu(call, launch, function->address, pointers, stream)
                     : ((int (*)(void **))function->address)(pointers);
    }
    return status;
}

/* The layout of a program, which ../compiler writes. A program serves one kernel with one choice of
   types, on any machine. It is made of little-endian 32-bit words, and is trusted: whoever reads
   one from a file checks its digest first.

   Registers are numbered: first the inputs, then the constants, then one for each instruction. The
   first inputs hold the options, each as the position of its value among its choices. */

#define KM_VERSION 4 /* as in programs.py */

#define KM_MAX_ARGUMENTS 64
#define KM_MAX_RANK 16
#define KM_MAX_LEADING_SIZES 4 /* different `*` sizes in a signature */
#define KM_MAX_LEADING_AXES 3  /* after merging */
#define KM_MAX_WORKSPACES 64
#define KM_MAX_LAUNCHES 64
#define KM_MAX_PARAMETERS 128
#define KM_MAX_DESCRIPTORS 16
#define KM_MAX_PACKED_BYTES 4096

typedef int32_t km_register;
typedef int32_t km_list; /* the offset of a word that counts the items, which follow it */

#define KM_COUNT(program, list) (((const int32_t *)(program))[list])
#define KM_ITEMS(type, program, list) ((const type *)((const int32_t *)(program) + (list) + 1))

typedef struct {
    uint16_t op, series_length; /* this many from here on have `op`, and are in its block */
    uint32_t a, b, c;           /* the operands' offsets in bytes from the first register */
} km_instruction;

typedef struct {
    int32_t start, end; /* of its instructions */
} km_block;

/* It passes if its condition is true, no count is negative, and no count or value has failed. */
typedef struct {
    km_list blocks; /* the numbers of those that compute its registers, in order */
    km_register condition;
    km_list counts, values;
} km_stage;

enum {
    KM_SCALAR = 1, KM_WRITTEN = 2, KM_OUTPUT = 4, KM_STRIDED = 8, KM_BROADCAST = 16, KM_ZEROED = 32,
    KM_READ = 64, /* instructions read the scalar's value, or the tensor's strides */
};

/* An argument's input registers. A tensor's lengths, one for each declared axis, are followed by as
   many strides. */
enum {
    KM_CELL,  /* what a launch is passed: an address, or a scalar's bits */
    KM_VALUE, /* a scalar's value, or whether a tensor was passed */
    KM_ALIGNMENT,
    KM_LEADING_SIZES,
    KM_LEADING_STRIDES = KM_LEADING_SIZES + KM_MAX_LEADING_AXES,
    KM_LENGTHS = KM_LEADING_STRIDES + KM_MAX_LEADING_AXES,
};

typedef struct {
    km_register length;
    int32_t optional_size; /* the bit of its size if it is marked with `?`, else 0 */
} km_axis;

typedef struct {
    int32_t flags;
    km_register first_register;
    int32_t format, item_bytes;
    int32_t largest_alignment; /* that the program tests */
    int32_t leading_size;      /* the number of its `*` size, or -1 */
    int32_t shown_size;        /* the bit of the `?` size that its rank can show to be lacking */
    km_register is_transposed; /* or -1 */
    km_list axes;
    km_list in_place; /* the arguments whose memory it may reuse */
} km_declaration;

/* A split, or a leaf if `then` is -1. */
typedef struct {
    km_register size, bound;
    int32_t then, otherwise;
    km_list variants;
} km_branch;

typedef struct {
    km_stage sizes;
    km_list branches; /* the first is the root */
} km_tree;

typedef struct {
    km_register address, bytes;
    int32_t is_zeroed;
} km_workspace;

/* Its lists hold registers, outermost axis first. Without `strides`, the tensor is contiguous. */
typedef struct {
    int32_t position, type, item_bytes, swizzle;
    km_list shape, strides, block, windows;
} km_descriptor;

typedef struct {
    int32_t offset, bytes;
} km_field;

enum { KM_GRID = 0, KM_BLOCK = 3, KM_SHARED = 6, KM_CLUSTER = 7, KM_GEOMETRY = 10 };

typedef struct {
    km_register geometry[KM_GEOMETRY];
    int32_t starts_early, is_cooperative;
    km_list parameters; /* registers */
    km_list descriptors;
    /* For a function that takes structs, the parameters are first written to one buffer. Each has
       a field there, and each of the function's own arguments starts at one of `starts`. */
    int32_t packed_bytes;
    km_list fields, starts;
} km_launch_entry;

typedef struct {
    km_stage suits, guards, plan; /* each may run only after those before it */
    km_list workspaces, launches;
    int32_t has_ptx;
    km_list alignments; /* for each argument, what it needs if it is allocated */
} km_variant;

typedef struct {
    int32_t version, words, input_count;
    km_list constants, instructions, blocks;
    int32_t option_count;
    km_list arguments;
    km_stage sizes, requirements;
    /* Those of the manifest's tables and variants that have the program's types, in order. */
    km_list trees, variants;
} km_program;

/* NULL unless these bytes are a whole program of this version. They must be aligned for words. */
static inline const km_program *km_open_program(const void *bytes, size_t size) {
    const km_program *program = bytes;
    int is_whole = size >= sizeof *program && (size_t)program->words * 4 == size;
    return is_whole && program->version == KM_VERSION ? program : NULL;
}

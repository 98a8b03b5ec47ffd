"""Builds a copy of a library that records the blocks it runs and the values it compares.

`verify/traced_library.py` reads the records, and has their layout too.
"""

from collections.abc import Sequence

from .compiler_info import CompilerInfo
from .languages import ASSEMBLY, language_of

_FLAGS = ("-O0", "-g", "-fno-lto", "-Wno-error", "-fno-sanitize=undefined", "-U_FORTIFY_SOURCE")
_CALLBACKS = r"""
#line 1 "<trace>"
#ifdef __cplusplus
extern "C" {
#endif
#ifdef __clang__
#define KERNMILL_UNTRACED __attribute__((no_sanitize("coverage")))
#else
#define KERNMILL_UNTRACED __attribute__((no_sanitize_coverage))
#endif
#define KERNMILL_CALLER ((unsigned long)__builtin_return_address(0) - kernmill_origin)
struct kernmill_site { double kernmill_gap, kernmill_seen; };
static struct kernmill_records {
    long kernmill_steps;
    unsigned char kernmill_blocks[1 << 20];
    struct kernmill_site kernmill_sites[4096];
} *kernmill_trace;
static unsigned long kernmill_origin;

KERNMILL_UNTRACED __attribute__((visibility("default")))
void kernmill_entry_trace(void *kernmill_to) {
    kernmill_trace = (struct kernmill_records *)kernmill_to;
    kernmill_origin = (unsigned long)&kernmill_entry_trace;
}
KERNMILL_UNTRACED void __sanitizer_cov_trace_pc(void) {
    if (!kernmill_trace) return;
    kernmill_trace->kernmill_blocks[KERNMILL_CALLER % (1 << 20)] = 1;
    if (--kernmill_trace->kernmill_steps < 0) __builtin_trap();
}
/* Keeps the difference between the operands that is nearest to zero. */
KERNMILL_UNTRACED static void kernmill_compared(unsigned long kernmill_at, double kernmill_gap) {
    if (!kernmill_trace) return;
    struct kernmill_site *kernmill_it = &kernmill_trace->kernmill_sites[kernmill_at / 4 % 4096];
    double kernmill_least = __builtin_fabs(kernmill_it->kernmill_gap);
    if (!kernmill_it->kernmill_seen || __builtin_fabs(kernmill_gap) < kernmill_least)
        kernmill_it->kernmill_gap = kernmill_gap;
    kernmill_it->kernmill_seen = 1;
}
#define KERNMILL_COMPARISON(name, type, as) \
    KERNMILL_UNTRACED void __sanitizer_cov_trace_##name(type kernmill_a, type kernmill_b) { \
        kernmill_compared(KERNMILL_CALLER, (double)(as)kernmill_a - (double)(as)kernmill_b); \
    }
#define KERNMILL_COMPARISONS(bytes, type, as) \
    KERNMILL_COMPARISON(cmp##bytes, type, as) KERNMILL_COMPARISON(const_cmp##bytes, type, as)
KERNMILL_COMPARISONS(1, __UINT8_TYPE__, __INT8_TYPE__)
KERNMILL_COMPARISONS(2, __UINT16_TYPE__, __INT16_TYPE__)
KERNMILL_COMPARISONS(4, __UINT32_TYPE__, __INT32_TYPE__)
KERNMILL_COMPARISONS(8, __UINT64_TYPE__, __INT64_TYPE__)
KERNMILL_COMPARISON(cmpf, float, float)
KERNMILL_COMPARISON(cmpd, double, double)
/* The table has the number of labels, their width, and then the labels. */
KERNMILL_UNTRACED void __sanitizer_cov_trace_switch(__UINT64_TYPE__ kernmill_a, void *kernmill_b) {
    __INT64_TYPE__ *kernmill_table = (__INT64_TYPE__ *)kernmill_b;
    for (long kernmill_i = 0; kernmill_i < kernmill_table[0]; kernmill_i++)
        kernmill_compared(KERNMILL_CALLER + 1028 * (unsigned long)kernmill_i,
            (double)(__INT64_TYPE__)kernmill_a - (double)kernmill_table[2 + kernmill_i]);
}
#ifdef __cplusplus
}
#endif
"""


def tracing_flags(compiler: CompilerInfo) -> list[str]:
    # clang would leave out the blocks whose coverage follows from that of others.
    kinds = "trace-pc,trace-cmp" + ("" if compiler.name.startswith("gcc") else ",no-prune")
    return [*_FLAGS, f"-fsanitize-coverage={kinds}"]


def with_callbacks(paths: Sequence[str], texts: Sequence[str]) -> list[str]:
    """Appends the callbacks to the first source that is not assembly."""
    first = next((n for n, path in enumerate(paths) if language_of(path) != ASSEMBLY), None)
    return [text + _CALLBACKS if number == first else text for number, text in enumerate(texts)]

"""The C++ that kernmill adds: passing pointers to existing types, and catching exceptions."""

from collections.abc import Sequence

from kernmill_runtime.cpu import THROWN

# This follows the user's source and its macros, so all names are long enough not to collide.
POINTERS = """\
#include <type_traits>
template <class KernmillHeld, bool kernmill_is_opaque> struct kernmill_alike {
    KernmillHeld *kernmill_address;
    template <class KernmillTo> static constexpr bool kernmill_fits() {
        return std::is_same<KernmillTo, KernmillHeld>::value ||
               (sizeof(KernmillTo) == sizeof(KernmillHeld) &&
                (kernmill_is_opaque ||
                 (std::is_integral<KernmillTo>::value && std::is_integral<KernmillHeld>::value &&
                  (std::is_signed<KernmillTo>::value == std::is_signed<KernmillHeld>::value ||
                   std::is_same<KernmillTo, char>::value))));
    }
    template <class KernmillTo, class = typename std::enable_if<kernmill_fits<
        typename std::conditional<std::is_void<KernmillTo>::value, KernmillHeld,
            typename std::remove_cv<typename std::remove_all_extents<KernmillTo>::type>::type
        >::type>()>::type>
    operator KernmillTo *() const { return (KernmillTo *)kernmill_address; }
};
struct kernmill_exactly {
    template <bool, class KernmillHeld>
    static KernmillHeld *kernmill_pass(KernmillHeld *kernmill_it) { return kernmill_it; }
};
struct kernmill_loosely {
    template <bool kernmill_is_opaque, class KernmillHeld>
    static kernmill_alike<KernmillHeld, kernmill_is_opaque>
    kernmill_pass(KernmillHeld *kernmill_it) { return {kernmill_it}; }
};"""

# A parameter that takes a copy is refused, since the function could not write to it.
REFERENCES = """\
template <class KernmillHeld> struct kernmill_reference {
    KernmillHeld *kernmill_address;
    operator KernmillHeld *() const { return kernmill_address; }
    operator KernmillHeld &() const { return *kernmill_address; }
    operator KernmillHeld &&() const = delete;
};"""

_EXCEPTION_WRAPPER = """\
#include <exception>
static thread_local char message[4096];
static thread_local unsigned position;
static void keep(const char *text) {
    unsigned length = 0;
    for (; text && text[length] && length + 1 < sizeof message; length++)
        message[length] = text[length];
    message[length] = 0;
    position = 0;
}
template <int (*call)(void **), int status> static int catching(void **args) {
    if (__builtin_expect(!args, 0))
        return message[position] ? (unsigned char)message[position++] : 0;
    try {
        return call(args);
    } catch (const std::exception &error) {
        keep(error.what());
    } catch (const char *text) {
        keep(text);
    } catch (...) {
        keep("one that is no std::exception");
    }
    return status;
}
"""


def pointer_policy(launch: int, call: str) -> str:
    """Defines kernmill_way_LAUNCH, the class that converts the pointers in `call`.

    Pointers keep their exact types, which overloads and template deduction need. They are converted
    only if the function takes nothing but another type with the same bytes: rows of an array, `long
    long`, or its own float16 type.
    """
    takes = f"kernmill_takes_{launch}"
    return (
        f"template <class KernmillWay, class = void> struct {takes} : std::false_type {{}};\n"
        f"template <class KernmillWay>\n"
        f"struct {takes}<KernmillWay, decltype(void({call}))> : std::true_type {{}};\n"
        f"typedef std::conditional<std::conditional<{takes}<kernmill_exactly>::value,\n"
        f"    std::false_type, {takes}<kernmill_loosely>>::type::value,\n"
        f"    kernmill_loosely, kernmill_exactly>::type kernmill_way_{launch};"
    )


def exception_wrappers(entries: Sequence[tuple[str, str]]) -> str:
    """The source of exported entries that turn a C++ exception into a status, which the
    runtime's `status_error` decodes. It is a separate unit, since exceptions also pass through C
    sources. `entries` pairs each exported name with the function that it calls."""
    return _EXCEPTION_WRAPPER + "".join(
        f'extern "C" int {inner}(void **);\n'
        f'extern "C" __attribute__((visibility("default"))) int {outer}(void **args) {{\n'
        f"    return catching<{inner}, {THROWN + number}>(args);\n}}\n"
        for number, (outer, inner) in enumerate(entries)
    )

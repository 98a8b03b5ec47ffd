"""The C++ that kernmill adds: passing pointers to existing types, and catching exceptions."""

from collections.abc import Sequence

from kernmill_runtime.cpu import THROWN

# These come after the user's text, and so after its macros. Hence the long names.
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

_CATCHER = """\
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


def way_to_pass(launch: int, call: str) -> str:
    """Defines kernmill_way_LAUNCH. `call` passes its pointers through KernmillWay.

    Pointers keep their own types, which overloads and deduction need, unless the function takes
    only others that hold the same: rows of an array, `long long`, or its own type for a float16.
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


def catcher(entries: Sequence[tuple[str, str]]) -> str:
    """A unit of its own, since C sources pass exceptions on too. `entries` pairs each exported
    name with the one that it calls. The runtime's `status_error` is the other side."""
    return _CATCHER + "".join(
        f'extern "C" int {inner}(void **);\n'
        f'extern "C" __attribute__((visibility("default"))) int {outer}(void **args) {{\n'
        f"    return catching<{inner}, {THROWN + number}>(args);\n}}\n"
        for number, (outer, inner) in enumerate(entries)
    )

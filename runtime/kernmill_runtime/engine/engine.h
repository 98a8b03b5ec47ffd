/* Evaluates a kernel's compiled dispatch, and launches the variant that it chooses. It needs only
   the C library, takes no lock, and may be called from any thread. A call goes:

       km_call *call = km_start(route, memory);   with km_call_bytes(route) of memory
       km_decide(call, arguments)                 must give KM_DECIDED
       km_find_buffer and km_place                for each buffer that has to be allocated
       km_launch(call, stream)

   A km_call serves one call at a time. It can be used again from km_decide on, which then skips
   its work if the shapes, strides, alignments and deciding scalars are those of the last call.
   It also keeps the last launch's tensor maps, and encodes only those whose fields have changed.

   The Python in this package is the specification. Whatever km_decide decides, it decides as Python
   does; for all other calls it gives a reason, and has changed nothing. */

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || __SIZEOF_POINTER__ != 8
#error "the engine is for little-endian 64-bit machines"
#endif

#include "numbers.h"
#include "program.h"

#include "operations.h"

#include "call.h"

#include "binaries.h"
#include "layouts.h"
#include "overlap.h"

#include "decision.h"
#include "launch.h"
#include "openmp.h"
